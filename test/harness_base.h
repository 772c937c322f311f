/* The bottom of the test harness: failing, scratch memory, text, files, time and waiting.
 * It needs no server, so unit tests may include it. Cluster tests include harness.h. */
#ifndef HARNESS_BASE_H
#define HARNESS_BASE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* ---- The run ---- */

/* Every failure in the harness ends here. The handler must not return; without one, the message
 * and the logs are printed, the folder is removed and the process exits with status 1. */
_Noreturn void harness_fail(const char *format, ...) PRINTF_LIKE(1, 2);
void harness_on_failure(void (*handler)(const char *message));

/* Ends the test as skipped, for something that this machine cannot do. */
_Noreturn void harness_skip(const char *format, ...) PRINTF_LIKE(1, 2);
/* Why a process that shared this folder skipped, or NULL. */
const char *harness_skip_reason(void);

/* The temporary folder of this test, made on first use. With KEEP set in the environment it is
 * never removed. */
const char *harness_folder(void);
/* Prints the end of every *.log file under the folder. */
void harness_print_logs(void);

/* harness_finish calls what was deferred, newest first; the test runner calls it after each test.
 * harness_cancel takes back the call for an object that has been cleaned up early. */
void harness_defer(void (*cleanup)(void *object), void *object);
void harness_cancel(const void *object);
void harness_finish(void);
void harness_finish_through(const void *object); /* stops after this one */
void harness_remove_folder(void);

/* ---- Scratch memory ----
 * Every string, reply and list that the harness returns is scratch: never free it. It lasts until
 * the test ends, or until scratch_release is given an earlier mark, as long loops should do.
 * Each thread has its own. */

void *scratch(size_t bytes); /* zeroed */
const void *scratch_mark(void);
void scratch_release(const void *mark);

/* realloc that fails the test, for memory that is not scratch. */
void *must_realloc(void *old, size_t bytes);
void *must_calloc(size_t bytes);

/* ---- Text and files ---- */

char *textf(const char *format, ...) PRINTF_LIKE(1, 2);
char *vtextf(const char *format, va_list arguments) PRINTF_LIKE(1, 0);
bool text_is(const char *text, const char *expected); /* false for NULL, as is text_has */
bool text_has(const char *text, const char *part);
int text_count(const char *text, const char *part);
/* The whole number that the text starts with, or -1. */
int64_t text_number(const char *text);
/* The value of an environment variable, or the fallback if it is unset or empty. */
const char *env_or(const char *name, const char *fallback);

const char *file_text(const char *path); /* "" if there is no such file */
void file_put(const char *path, const char *format, ...) PRINTF_LIKE(2, 3);
void file_append(const char *path, const char *format, ...) PRINTF_LIKE(2, 3);

/* ---- Chance ---- */

/* From 0 up to but not including `bound`. The same state gives the same sequence. */
int random_below(uint64_t *state, int bound);

/* ---- Time and waiting ---- */

double clock_ms(void); /* monotonic, with a fraction */
void sleep_ms(double duration_ms);

/* Limits are there to end a broken test, not to judge speed. */
enum { AWAIT_LIMIT_MS = 40000 };

/* Evaluates the condition until it is true, and fails the test at the limit. Scratch made by the
 * last evaluation is kept. */
#define AWAIT(condition) AWAIT_FOR(AWAIT_LIMIT_MS, condition)
#define AWAIT_FOR(limit_ms, condition)                                                             \
    WHILE_NOT (limit_ms, condition)                                                                \
    harness_fail("%s:%d: never became true: %s", __FILE__, __LINE__, #condition)

/* Fails the test unless the condition is true each time it is tried over the period. */
#define HOLDS_FOR(period_ms, condition)                                                            \
    for (struct patience holds_ = patience_begin(period_ms); patience_wait(&holds_);)              \
        if (!(condition))                                                                          \
    harness_fail("%s:%d: did not stay true: %s", __FILE__, __LINE__, #condition)

/* AWAIT with a statement of your own for the limit, which must leave the loop:
 *     WHILE_NOT(5000, done()) return false; */
#define WHILE_NOT(limit_ms, condition)                                                             \
    for (struct patience await_ = patience_begin(limit_ms); !(condition);)                         \
        if (!patience_wait(&await_))

struct patience {
    double start_ms, limit_ms;
    const void *mark;
};
struct patience patience_begin(double limit_ms);
/* Releases scratch and sleeps, 1 ms at first and 20 ms at most. False once the limit has passed. */
bool patience_wait(const struct patience *patience);

#endif
