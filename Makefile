VERSION = 1.0.0

CFLAGS ?= -O2 -g
BUILD ?= build
PROGRAM ?= sentinel

STD = -std=c11 -D_XOPEN_SOURCE=700 -D_DEFAULT_SOURCE -D_FILE_OFFSET_BITS=64 \
	-DSENTINEL_VERSION='"$(VERSION)"'
WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wvla -Wundef \
	-Wmissing-prototypes -Wstrict-prototypes -Wwrite-strings

SOURCES = $(sort $(wildcard *.c))
HEADERS = $(wildcard *.h)
OBJECTS = $(SOURCES:%.c=$(BUILD)/%.o)

.PHONY: all clean
all: $(PROGRAM)

$(PROGRAM): $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(OBJECTS) -pthread

$(BUILD)/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(STD) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -c -o $@ $<

clean:
	rm -rf $(BUILD) $(PROGRAM)

-include $(sort $(wildcard test/*.mk))
