#include "harness_base.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LOG_LINES_SHOWN = 60, LOGS_SHOWN_MAX = 24, WALK_DESCRIPTORS = 16, READ_BYTES = 65536 };

struct block {
    struct block *older;
    max_align_t bytes[];
};

struct deferred {
    struct deferred *older;
    void (*cleanup)(void *object);
    void *object;
};

static _Thread_local struct block *newest_block;
static struct deferred *newest_deferred;
static void (*failure_handler)(const char *message);
static char folder[PATH_MAX];
static int logs_shown;

void harness_on_failure(void (*handler)(const char *message))
{
    failure_handler = handler;
}

void harness_fail(const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (failure_handler)
        failure_handler(message);
    harness_print_logs();
    printf("failed: %s\n", message);
    harness_remove_folder();
    fflush(stdout);
    _exit(1);
}

void harness_skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    file_put(textf("%s/skipped", harness_folder()), "%s", vtextf(format, arguments));
    va_end(arguments);
    harness_finish();
    fflush(stdout);
    _exit(0);
}

const char *harness_skip_reason(void)
{
    const char *reason = file_text(textf("%s/skipped", harness_folder()));
    return *reason ? reason : NULL;
}

const char *harness_folder(void)
{
    if (!*folder) {
        snprintf(folder, sizeof folder, "%s/sentinel-test.XXXXXX", env_or("TMPDIR", "/tmp"));
        /* Others may pass through it, for a sentinel that gives up root. */
        if (!mkdtemp(folder) || chmod(folder, 0711) == -1) {
            perror(folder);
            _exit(1);
        }
    }
    return folder;
}

static int print_log(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)type;
    (void)place;
    const char *suffix = strrchr(path, '.');
    if (!S_ISREG(status->st_mode) || status->st_size == 0 || !text_is(suffix, ".log"))
        return 0;
    /* In a large cluster, the sentinels' logs are the ones worth reading. */
    if (++logs_shown > LOGS_SHOWN_MAX && !text_has(path + strlen(folder), "sentinel"))
        return 0;
    const char *text = file_text(path);
    for (int extra = text_count(text, "\n") - LOG_LINES_SHOWN; extra > 0; extra--)
        text = strchr(text, '\n') + 1;
    printf("---- %s\n%s", path, text);
    return 0;
}

void harness_print_logs(void)
{
    logs_shown = 0;
    if (*folder)
        nftw(folder, print_log, WALK_DESCRIPTORS, FTW_PHYS);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    remove(path);
    return 0;
}

void harness_remove_folder(void)
{
    if (*folder && env_or("KEEP", NULL))
        printf("kept %s\n", folder);
    else if (*folder)
        nftw(folder, remove_entry, WALK_DESCRIPTORS, FTW_PHYS | FTW_DEPTH | FTW_MOUNT);
    *folder = '\0';
}

void harness_defer(void (*cleanup)(void *object), void *object)
{
    struct deferred *entry = must_calloc(sizeof *entry);
    *entry = (struct deferred){newest_deferred, cleanup, object};
    newest_deferred = entry;
}

void harness_cancel(const void *object)
{
    for (struct deferred **link = &newest_deferred; *link; link = &(*link)->older) {
        struct deferred *entry = *link;
        if (entry->object == object) {
            *link = entry->older;
            free(entry);
            return;
        }
    }
}

void harness_finish_through(const void *object)
{
    for (bool last = false; newest_deferred && !last;) {
        const struct deferred entry = *newest_deferred;
        last = entry.object == object;
        harness_cancel(entry.object);
        entry.cleanup(entry.object);
    }
}

void harness_finish(void)
{
    harness_finish_through(NULL);
}

void *must_realloc(void *old, size_t bytes)
{
    void *memory = realloc(old, bytes ? bytes : 1);
    if (!memory)
        harness_fail("out of memory");
    return memory;
}

void *must_calloc(size_t bytes)
{
    return memset(must_realloc(NULL, bytes), 0, bytes);
}

void *scratch(size_t bytes)
{
    struct block *block = must_calloc(sizeof *block + bytes);
    block->older = newest_block;
    newest_block = block;
    return block->bytes;
}

const void *scratch_mark(void)
{
    return newest_block;
}

void scratch_release(const void *mark)
{
    while (newest_block && newest_block != mark) {
        struct block *block = newest_block;
        newest_block = block->older;
        free(block);
    }
}

char *vtextf(const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    const size_t bytes = (size_t)vsnprintf(NULL, 0, format, copy) + 1;
    va_end(copy);
    char *text = scratch(bytes);
    vsnprintf(text, bytes, format, arguments);
    return text;
}

char *textf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = vtextf(format, arguments);
    va_end(arguments);
    return text;
}

bool text_is(const char *text, const char *expected)
{
    return text && strcmp(text, expected) == 0;
}

bool text_has(const char *text, const char *part)
{
    return text && strstr(text, part);
}

int text_count(const char *text, const char *part)
{
    int count = 0;
    for (const char *at = strstr(text, part); at && *part; at = strstr(at + strlen(part), part))
        count++;
    return count;
}

int64_t text_number(const char *text)
{
    char *end = NULL;
    const int64_t number = strtoll(text, &end, 10);
    return end == text ? -1 : number;
}

const char *env_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

const char *file_text(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return "";
    char *bytes = NULL;
    size_t length = 0;
    for (size_t got = READ_BYTES; got == READ_BYTES; length += got) {
        bytes = must_realloc(bytes, length + READ_BYTES);
        got = fread(bytes + length, 1, READ_BYTES, file);
    }
    fclose(file);
    const char *text = memcpy(scratch(length + 1), bytes, length);
    free(bytes);
    return text;
}

static void store(const char *path, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);
    if (!file || fputs(text, file) == EOF || fclose(file) == EOF)
        harness_fail("cannot write %s: %s", path, strerror(errno));
}

void file_put(const char *path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    store(path, "we", vtextf(format, arguments));
    va_end(arguments);
}

void file_append(const char *path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    store(path, "ae", vtextf(format, arguments));
    va_end(arguments);
}

int random_below(uint64_t *state, int bound)
{
    /* Knuth's 64-bit linear congruential generator, whose high bits are the good ones. */
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 33U) % (uint64_t)bound);
}

double clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

void sleep_ms(double duration_ms)
{
    const int64_t total_ns = (int64_t)(duration_ms * 1e6);
    struct timespec left = {total_ns / 1000000000, total_ns % 1000000000};
    while (total_ns > 0 && nanosleep(&left, &left) == -1 && errno == EINTR)
        continue;
}

struct patience patience_begin(double limit_ms)
{
    return (struct patience){clock_ms(), limit_ms, scratch_mark()};
}

bool patience_wait(const struct patience *patience)
{
    const double waited_ms = clock_ms() - patience->start_ms;
    if (waited_ms > patience->limit_ms)
        return false;
    scratch_release(patience->mark);
    sleep_ms(waited_ms < 380 ? 1 + waited_ms / 20 : 20);
    return true;
}
