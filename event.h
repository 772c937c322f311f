/* Telling the world: the log, published events and the operator's scripts. Control characters
 * never reach the log unescaped. */
#ifndef EVENT_H
#define EVENT_H

#include "group.h"

void event_init(struct sentinel *s);
void event_free(struct sentinel *s);
/* Starts, retries and times out scripts. */
void event_step(struct sentinel *s);

PRINTF(3, 4) void event_log(struct sentinel *s, enum log_level level, const char *format, ...);

/* Each of these logs an event and publishes it on the channel `name`. A warning about a group
 * also runs its notification script. `g` may be NULL. */
PRINTF(5, 6)
void event_emit(struct sentinel *s, const struct group *g, enum log_level level, const char *name,
                const char *format, ...);
/* The text is the instance as stock describes it, then a space and `detail` unless that is NULL. */
void event_node(const struct node *n, enum log_level level, const char *name, const char *detail);
void event_member(const struct member *m, enum log_level level, const char *name,
                  const char *detail);

/* Queues the client-reconfig script for a move from `old` to the group's present master. */
void event_reconfigure_clients(const struct group *g, const struct node *old, bool led);

/* A script that runs or waits. */
struct script {
    struct script *next;
    struct sentinel *sentinel;
    char *argv[9];    /* ends with NULL */
    int64_t pid;      /* 0 while it waits */
    int64_t start_us; /* when it started, or when it may */
    int runs;
    bool killed;
};

struct scripts {
    struct script *queue; /* oldest first */
    int64_t count, running;
    int64_t wake_us;
};

#endif
