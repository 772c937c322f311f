# make test                       every test/unit_*.c and test/cluster_*.c
# make test FILES=cluster_failover  these files only
# make test TEST=frozen           tests whose names match this regular expression
# make test JOBS=1 KEEP=1         one at a time, keeping each test's folder
# make test-sanitize              the same under AddressSanitizer and UBSan
# make demo                       one failover, with its timeline
# make soak DURATION=1200 SEED=7  random faults for that many seconds, auditing every write
# make bench                      every drill, on us and on stock
# make bench DRILLS='crash freeze'  these drills; "quick" is all but those with many masters
# make bench ONLY=ours            or ONLY=stock
# make bench STOCK=valkey9        stock is redis6, redis8 or valkey9 rather than the system's
#
# SENTINEL, REDIS_SERVER and STOCK_SENTINEL choose the programs. Code that several test files share
# goes in test/support_*.c. A unit test is also linked with the daemon, less its main.

FILES ?= $(basename $(notdir $(sort $(wildcard test/cluster_*.c test/unit_*.c))))
TEST_PROGRAMS = $(FILES:%=$(BUILD)/test/%)
TEST_HEADERS = $(wildcard test/*.h)
TEST_COMPILE = $(CC) $(STD) $(WARNINGS) -I. $(CPPFLAGS) $(CFLAGS) -pthread
TEST_LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^
CHECK_CFLAGS = $$(pkg-config --cflags check 2>/dev/null)
CHECK_LIBS = $$(pkg-config --libs check)

HARNESS = $(BUILD)/test/libharness.a
TEST_SUPPORT = $(BUILD)/test/libsupport.a
test_objects = $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard $(1))))

SENTINEL ?= $(abspath $(PROGRAM))
REDIS_SERVER ?= $(abspath $(BUILD)/bin/redis-server)
TEST_ENV = SENTINEL='$(SENTINEL)' REDIS_SERVER='$(REDIS_SERVER)'
# The daemon is built only when it is the program under test.
TESTED = $(if $(filter $(abspath $(PROGRAM)),$(SENTINEL)),$(PROGRAM))

SANITIZE = -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all

DURATION ?= 60

.PHONY: test test-sanitize demo bench soak setup-check setup-servers setup-hosts
.PRECIOUS: $(BUILD)/test/%.o

test: $(TEST_PROGRAMS) $(if $(filter cluster_%,$(FILES)),$(TESTED) setup-servers setup-hosts)
	@$(TEST_ENV) sh test/run.sh $(TEST_PROGRAMS)

test-sanitize:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitize \
		PROGRAM=$(BUILD)/sanitize/sentinel CFLAGS='$(SANITIZE)'

demo: $(BUILD)/test/demo $(TESTED) setup-servers
	@$(TEST_ENV) $<

soak: $(BUILD)/test/soak $(TESTED) setup-servers setup-hosts
	@$(TEST_ENV) $< $(DURATION) $(SEED)

bench: $(BUILD)/test/bench $(TESTED) setup-servers setup-hosts
	@sh test/setup.sh $(BUILD) $(STOCK)
	@$(TEST_ENV) $< $(ONLY:%=-o %) $(STOCK:%=-s %) $(DRILLS)

setup-check setup-servers setup-hosts:
	@sh test/setup.sh $(BUILD) $(@:setup-%=%)

$(BUILD)/test/%.o: test/%.c $(HEADERS) $(TEST_HEADERS)
	@mkdir -p $(@D)
	$(TEST_COMPILE) $(CHECK_CFLAGS) -c -o $@ $<

$(call test_objects,test/main.c test/support_*.c test/unit_*.c test/cluster_*.c): | setup-check

$(HARNESS): $(call test_objects,test/harness_*.c)
$(TEST_SUPPORT): $(call test_objects,test/main.c test/support_*.c)
$(HARNESS) $(TEST_SUPPORT):
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/test/unit_%: $(BUILD)/test/unit_%.o $(filter-out $(BUILD)/sentinel.o,$(OBJECTS)) \
		$(TEST_SUPPORT) $(HARNESS)
	$(TEST_LINK) $(CHECK_LIBS)

$(BUILD)/test/cluster_%: $(BUILD)/test/cluster_%.o $(TEST_SUPPORT) $(HARNESS)
	$(TEST_LINK) $(CHECK_LIBS)

$(BUILD)/test/demo: $(BUILD)/test/demo.o $(HARNESS)
$(BUILD)/test/soak: $(BUILD)/test/soak.o $(HARNESS)
$(BUILD)/test/bench: $(call test_objects,test/bench*.c) $(HARNESS)
$(BUILD)/test/demo $(BUILD)/test/soak $(BUILD)/test/bench:
	$(TEST_LINK)
