# make test-interop               real clients, other server versions, and launchers
# make test-interop TEST=haproxy  tests whose names match this regular expression

INTEROP_PROGRAMS = $(patsubst %.c,$(BUILD)/%,$(sort $(wildcard test/interop/*.c)))

.PHONY: test-interop
test-interop: $(INTEROP_PROGRAMS) $(if $(filter $(abspath sentinel),$(SENTINEL)),$(PROGRAM))
	@sh test/interop/setup.sh $(BUILD)
	@$(TEST_ENV) sh test/run.sh $(INTEROP_PROGRAMS)

$(INTEROP_PROGRAMS:%=%.o): $(wildcard test/interop/*.h) | setup-check

$(INTEROP_PROGRAMS): %: %.o $(BUILD)/test/libsupport.a $(BUILD)/test/libharness.a
	$(TEST_LINK) $(CHECK_LIBS)
