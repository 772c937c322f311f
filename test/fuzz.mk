# make fuzz                       each libFuzzer target for a few seconds, under ASan and UBSan
# make fuzz SECONDS=600 TARGETS='resp config'
#
# Each starts from its files in test/seeds and from what earlier runs left in $(BUILD)/fuzz, where a
# failing input is saved too. To replay one: $(BUILD)/fuzz/fuzz_resp FILE

SECONDS = 5
TARGETS = $(patsubst test/fuzz_%.c,%,$(sort $(wildcard test/fuzz_*.c)))
FUZZ_CC ?= clang

FUZZ = $(BUILD)/fuzz
FUZZ_DAEMON = $(patsubst %.c,$(FUZZ)/%.o,$(filter-out sentinel.c os%.c,$(SOURCES)))

.PHONY: fuzz setup-fuzz
.PRECIOUS: $(FUZZ)/%.o

fuzz: $(TARGETS:%=$(FUZZ)/fuzz_%)
	@sh test/fuzz.sh $(FUZZ) $(SECONDS) $(TARGETS)

setup-fuzz:
	@sh test/setup.sh $(BUILD) fuzzer

$(FUZZ)/%.o: %.c $(HEADERS) test/fuzz.h | setup-fuzz
	@mkdir -p $(@D)
	$(FUZZ_CC) $(STD) $(WARNINGS) -I. $(SANITIZE) -fsanitize=fuzzer-no-link -c -o $@ $<

# From an archive, a target takes only the files that it needs.
$(FUZZ)/libdaemon.a: $(FUZZ_DAEMON)
	@rm -f $@
	$(AR) rcs $@ $^

$(FUZZ)/fuzz_%: $(FUZZ)/test/fuzz_%.o $(FUZZ)/test/fuzz.o $(FUZZ)/libdaemon.a
	$(FUZZ_CC) $(SANITIZE) -fsanitize=fuzzer -o $@ $^
