/* Clock, chance, log, disk, resolver and child processes. Nothing that the loop calls here
 * blocks: slow work runs beside it, and each `done` is called later, from the loop. */
#ifndef OS_H
#define OS_H

#include "text.h"

struct os;
struct os_job;

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_VERBOSE, LOG_LEVEL_NOTICE, LOG_LEVEL_WARNING };

/* For INFO. */
struct os_facts {
    int64_t pid, user_us, system_us, children_user_us, children_system_us;
    char system[200]; /* name, release and machine */
};

int64_t os_now_us(struct os *os);  /* CLOCK_MONOTONIC */
int64_t os_wall_ms(struct os *os); /* for display only */
uint64_t os_random(struct os *os);
struct os_facts os_facts(struct os *os);
/* Logs one line, adding the time. Lines are dropped, and counted, if the log cannot keep up. */
void os_log(struct os *os, enum log_level level, struct str line);
/* Ends the process at once, for SENTINEL SIMULATE-FAILURE. */
void os_crash(struct os *os);

/* Appends a file to `out` and returns 0 or an errno. It blocks: for start-up and SIGHUP. */
int os_read_file(struct os *os, const char *path, struct buf *out);
/* Appends the paths that match a wildcard in the file name, in order, each ended by a zero byte. It
 * blocks too. */
void os_match_files(struct os *os, const char *pattern, struct buf *out);
bool os_can_execute(struct os *os, const char *path);

/* `error` is 0 on success; `text` is the address that a look-up found. */
typedef void os_done(void *owner, int error, const char *text);

/* Replaces a file atomically and durably, keeping its mode. Takes `content`, leaving it empty.
 * One save runs at a time. */
void os_save(struct os *os, const char *path, struct buf *content, os_done *done, void *owner);
/* Looks up a host name. No look-up waits for a save. */
struct os_job *os_resolve(struct os *os, const char *host, os_done *done, void *owner);
/* Ensures that an unfinished job's `done` is never called. */
void os_cancel(struct os_job *job);

/* Runs a program and returns its process id, or a negated errno. In the first case `done` gets as
 * `error` its exit status, or the negated signal that ended it. */
int64_t os_spawn(struct os *os, char *const argv[], os_done *done, void *owner);
void os_kill(struct os *os, int64_t pid); /* with its children */

/* The rest is for main() alone. Failures set errno. */

enum { OS_STOP = 1, OS_RELOAD = 2 };

struct os *os_create(void);
/* Gives the log a moment to drain. No `done` is called. */
void os_destroy(struct os *os);
/* `path` is NULL for standard output. Each batch opens it anew if it can, to follow a rotation. */
bool os_open_log(struct os *os, const char *path, bool to_syslog);
/* Creates the file if need be and keeps other sentinels from it, across os_save(). */
bool os_lock(struct os *os, const char *path);
bool os_resolve_now(const char *host, char ip[IP_SIZE]); /* it blocks */
/* Starts writing what has been logged. Call it before sleeping until `until_us`, and sleep until
 * the time that it returns instead. */
int64_t os_flush(struct os *os, int64_t until_us);
/* Readable when os_dispatch() has work. From this call on, signals are reported through it. */
int os_listen(struct os *os);
/* Calls `done` for finished work, and returns what signals have asked for: OS_STOP, OS_RELOAD. */
unsigned os_dispatch(struct os *os);

#endif
