/* Clock, chance, log, disk, resolver and child processes. Nothing that the loop calls here
 * blocks: slow work runs beside it, and each `done` is called later, from the loop. */
#ifndef OS_H
#define OS_H

#include "text.h"

struct os;
struct os_job;

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_VERBOSE, LOG_LEVEL_NOTICE, LOG_LEVEL_WARNING };

int64_t os_now_us(struct os *os);  /* CLOCK_MONOTONIC */
int64_t os_wall_ms(struct os *os); /* for display only */
uint64_t os_random(struct os *os);
/* Logs one line, adding the time. Lines are dropped, and counted, if the log cannot keep up. */
void os_log(struct os *os, enum log_level level, struct str line);
/* Ends the process at once, for SENTINEL SIMULATE-FAILURE. */
void os_crash(struct os *os);

/* Appends a file to `out` and returns 0 or an errno. It blocks: for start-up and SIGHUP. */
int os_read_file(struct os *os, const char *path, struct buf *out);

/* `error` is 0 on success; `text` is the address that a look-up found. */
typedef void os_done(void *owner, int error, const char *text);

/* Replaces a file atomically and durably, keeping its mode. Takes `content`, leaving it empty. */
void os_save(struct os *os, const char *path, struct buf *content, os_done *done, void *owner);
/* Looks up a host name. No look-up waits for a save. */
struct os_job *os_resolve(struct os *os, const char *host, os_done *done, void *owner);
/* Ensures that an unfinished job's `done` is never called. */
void os_cancel(struct os_job *job);

#endif
