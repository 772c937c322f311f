# make            ./sentinel; needs only a C11 compiler
# make static     ./sentinel-static, with musl
# make install    under $(DESTDIR)$(PREFIX); install-static installs the static build instead
# make dist       sentinel-$(VERSION).tar.gz
# make lint       formatting, static analysis, warnings as errors, scripts and manual
# The test targets are described at the top of each test/*.mk.

VERSION = 1.0.0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/sentinel

CFLAGS ?= -O2 -g
BUILD ?= build
PROGRAM ?= sentinel

STATIC ?= sentinel-static
STATIC_CC ?= musl-gcc
# Not position-independent: the relocations would take it past 256 KB.
STATIC_CFLAGS ?= -Os -flto=auto -fno-pie -fstack-protector-strong -fstack-clash-protection \
	-fno-asynchronous-unwind-tables -ffunction-sections -fdata-sections
STATIC_LDFLAGS ?= -static -no-pie -s \
	-Wl,--gc-sections,--build-id=none,-z,relro,-z,now,-z,noexecstack,-z,noseparate-code

STD = -std=c11 -D_XOPEN_SOURCE=700 -D_DEFAULT_SOURCE -D_FILE_OFFSET_BITS=64 \
	-DSENTINEL_VERSION='"$(VERSION)"'
WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wvla -Wundef \
	-Wmissing-prototypes -Wstrict-prototypes -Wwrite-strings

SOURCES = $(sort $(wildcard *.c))
HEADERS = $(wildcard *.h)
OBJECTS = $(SOURCES:%.c=$(BUILD)/%.o)
MANUALS = man/sentinel.8 man/sentinel.conf.5 man/sentinel.7
EXAMPLES = sentinel.conf $(wildcard contrib/*)
DIST = sentinel-$(VERSION)
DIST_FILES = $(SOURCES) $(HEADERS) Makefile README.md CHANGELOG.md LICENSE sentinel.conf \
	contrib docs man $(wildcard test .ci .clang-format .clang-tidy)

TEST_C = $(wildcard test/*.c test/*/*.c)
SCRIPTS = $(wildcard .ci/run test/*.sh test/*/*.sh) contrib/run contrib/sentinel.openrc

.PHONY: all static install install-static uninstall dist clean \
	lint lint-format lint-scripts lint-manual lint-warnings lint-tidy
all: $(PROGRAM)

$(PROGRAM): $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(OBJECTS) -pthread

$(BUILD)/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(STD) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -c -o $@ $<

static: $(STATIC)

$(STATIC): $(SOURCES) $(HEADERS) Makefile
	@command -v $(firstword $(STATIC_CC)) >/dev/null || { echo "Missing: $(STATIC_CC)" \
		"(on Debian: musl-tools; where musl is the system's libc: STATIC_CC=cc)" >&2; exit 1; }
	@mkdir -p $(@D)
	$(STATIC_CC) $(STD) $(WARNINGS) $(STATIC_CFLAGS) -pthread -o $@ $(SOURCES) $(STATIC_LDFLAGS)

install: $(PROGRAM)
install-static: $(STATIC)
install install-static:
	mkdir -p "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(DOCDIR)"
	install -m 755 $^ "$(DESTDIR)$(BINDIR)/sentinel"
	install -m 644 $(EXAMPLES) "$(DESTDIR)$(DOCDIR)"
	for page in $(MANUALS); do folder="$(DESTDIR)$(MANDIR)/man$${page##*.}"; \
		mkdir -p "$$folder" && install -m 644 $$page "$$folder" || exit; done

uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/sentinel"
	for page in $(notdir $(MANUALS)); do rm -f "$(DESTDIR)$(MANDIR)/man$${page##*.}/$$page"; done
	for file in $(notdir $(EXAMPLES)); do rm -f "$(DESTDIR)$(DOCDIR)/$$file"; done
	-rmdir "$(DESTDIR)$(DOCDIR)"

dist:
	rm -rf $(BUILD)/$(DIST)
	mkdir -p $(BUILD)/$(DIST)
	cp -R $(DIST_FILES) $(BUILD)/$(DIST)
	tar -czf $(DIST).tar.gz -C $(BUILD) $(DIST)
	rm -rf $(BUILD)/$(DIST)

lint: lint-format lint-scripts lint-manual lint-warnings lint-tidy

lint-format:
	@clang-format --dry-run -Werror $(SOURCES) $(HEADERS) $(TEST_C) $(wildcard test/*.h test/*/*.h)

lint-scripts:
	@shellcheck $(SCRIPTS)

# The pages refer to each other, and need not be installed.
lint-manual:
	@! mandoc -Tlint $(MANUALS) 2>&1 | grep -v 'referenced manual not found: Xr sentinel'

# Some of gcc's warnings come from its optimiser.
lint-warnings:
	@for cc in gcc clang; do \
		for file in $(SOURCES); do \
			$$cc $(STD) $(WARNINGS) -Werror -O2 -S -o /dev/null $$file || exit; done; \
		$$cc $(STD) $(WARNINGS) -Werror -I. -fsyntax-only $(SOURCES) $(TEST_C) || exit; done

lint-tidy:
	@printf '%s\n' $(SOURCES) $(TEST_C) | \
		xargs -P $(or $(JOBS),$$(nproc)) -I {} clang-tidy --quiet {} -- $(STD) -I.

clean:
	rm -rf $(BUILD) $(PROGRAM) $(STATIC) $(DIST).tar.gz

-include $(sort $(wildcard test/*.mk))
