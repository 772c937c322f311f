# make test-ship              the static, cross and installed builds, and the files in contrib/
# make test-ship TEST=chroot  tests whose names match this regular expression

SHIP = $(abspath $(BUILD)/ship)
SHIP_BUILDS = $(addprefix $(SHIP)/,clang clang-musl aarch64 arm tarball clone)

.PHONY: test-ship setup-ship

test-ship: $(BUILD)/test/ship $(PROGRAM) $(STATIC) $(SHIP_BUILDS:%=%/built) setup-servers setup-hosts
	@$(TEST_ENV) SHIP='$(SHIP)' STATIC='$(abspath $(STATIC))' sh test/run.sh $<

setup-ship:
	@sh test/ship_setup.sh

$(STATIC): | $(if $(filter test-ship,$(MAKECMDGOALS)),setup-ship)

$(SHIP)/%/built: $(SOURCES) $(HEADERS) $(MANUALS) $(EXAMPLES) Makefile test/ship_build.sh | setup-ship
	@MAKE='$(MAKE)' sh test/ship_build.sh $* $(@D) $(DIST)
	@touch $@

$(BUILD)/test/ship.o: | setup-check

$(BUILD)/test/ship: $(BUILD)/test/ship.o $(BUILD)/test/libsupport.a $(BUILD)/test/libharness.a
	$(TEST_LINK) $(CHECK_LIBS)
