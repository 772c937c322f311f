/* What the libFuzzer targets share. They run the daemon's own code on files held in memory, and
 * never step it, so nothing is connected to, looked up, run or written. */
#ifndef FUZZ_H
#define FUZZ_H

#include "sentinel.h"

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Each target defines this. */
void fuzz_one(struct str input);

_Noreturn void fuzz_fail(const char *file, int line, const char *what);
bool fuzz_same(struct str a, struct str b);
bool fuzz_is_inside(struct str part, struct str whole);

/* What os_read_file() finds. With no `saved_path` nothing has been saved yet. */
struct os {
    struct str config; /* at FUZZ_CONFIG_PATH */
    struct str other;  /* at every other path; absent if empty */
    const char *saved_path;
    struct str saved;
    uint64_t chance;
};

#define FUZZ_CONFIG_PATH "/sentinel.conf"

#endif
