/* libFuzzer's entry, and the operating system as the targets see it. */
#include "fuzz.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one((struct str){(const char *)data, size});
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: broken: %s\n", file, line, what);
    abort();
}

bool fuzz_same(struct str a, struct str b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool fuzz_is_inside(struct str part, struct str whole)
{
    return part.size == 0 ||
           (part.data >= whole.data && part.data + part.size <= whole.data + whole.size);
}

int os_read_file(struct os *os, const char *path, struct buf *out)
{
    if (os->saved_path != NULL && strcmp(path, os->saved_path) == 0)
        buf_add(out, os->saved);
    else if (strcmp(path, FUZZ_CONFIG_PATH) == 0)
        buf_add(out, os->config);
    else if (os->other.size > 0)
        buf_add(out, os->other);
    else
        return ENOENT;
    return 0;
}

void os_match_files(struct os *os, const char *pattern, struct buf *out)
{
    if (os->other.size > 0)
        buf_add(out, (struct str){pattern, strlen(pattern) + 1});
}

uint64_t os_random(struct os *os)
{
    os->chance = os->chance * 6364136223846793005U + 1442695040888963407U;
    return os->chance;
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

bool os_can_execute(struct os *os, const char *path)
{
    return true;
}

int64_t os_now_us(struct os *os)
{
    return 1;
}

int64_t os_wall_ms(struct os *os)
{
    return 1;
}

struct os_facts os_facts(struct os *os)
{
    return (struct os_facts){0};
}

void os_log(struct os *os, enum log_level level, struct str line)
{
}

void os_crash(struct os *os)
{
    fuzz_fail(__FILE__, __LINE__, "parsing ended the process");
}

void os_save(struct os *os, const char *path, struct buf *content, os_done *done, void *owner)
{
    fuzz_fail(__FILE__, __LINE__, "parsing wrote a file");
}

struct os_job *os_resolve(struct os *os, const char *host, os_done *done, void *owner)
{
    fuzz_fail(__FILE__, __LINE__, "parsing looked up a name");
}

void os_cancel(struct os_job *job)
{
}

int64_t os_spawn(struct os *os, char *const argv[], os_done *done, void *owner)
{
    fuzz_fail(__FILE__, __LINE__, "parsing ran a program");
}

void os_kill(struct os *os, int64_t pid)
{
}
/* NOLINTEND(misc-unused-parameters) */
