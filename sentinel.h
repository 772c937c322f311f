/* One sentinel: all of its state, and its clock. There are no globals.
 *
 * The logic is level-triggered. Replies and commands only record facts and wake a group; its step
 * then compares the facts with what should be, sends what is missing, and names through due() the
 * time at which it next needs to run. Times ending in _us are monotonic, and 0 means never. */
#ifndef SENTINEL_H
#define SENTINEL_H

#include "config.h"
#include "net.h"
#include "os.h"

#define MS(count) ((int64_t)(count)*1000)
#define NEVER (INT64_MAX / 2)
#define EPOCH_MAX (INT64_MAX / 2)

enum { ADDRESS_BUCKETS = 512 };
enum { FEW_GROUPS = 128 }; /* whose routine is too short to split up, thin out or hold back */

/* Periods that SENTINEL DEBUG shows and changes. */
struct tuning {
    int64_t info_ms, ping_ms, ask_ms, hello_ms, default_down_after_ms, default_failover_timeout_ms;
    int64_t tilt_trigger_ms, tilt_ms, repoint_timeout_ms, link_timeout_ms, election_timeout_ms;
    int64_t script_runtime_ms, script_retry_ms;
};

struct sentinel {
    struct os *os;
    struct net *net;
    struct settings settings;
    struct tuning tuning;
    struct store *store;     /* store.h */
    struct acl *acl;         /* acl.c */
    struct clients *clients; /* client.c */
    struct scripts *scripts; /* event.c */

    char id[ID_SIZE];
    int64_t current_epoch;
    int64_t shared_epoch;  /* opened by an election, so other groups' elections may use it too */
    struct group **groups; /* sorted by name */
    struct group **agenda; /* the same, as a heap by `wake_us` */
    struct group *by_address[ADDRESS_BUCKETS]; /* the same, by master; the first has all names */
    size_t group_count;
    struct peer *peers;
    char *twin;      /* the address of another sentinel that uses our id, or NULL */
    int64_t twin_us; /* when we last heard it */
    int64_t links_down, masters_down; /* how many are not connected, which slows our retries */
    size_t info_bytes;                /* kept for INFO-CACHE */

    int64_t now_us; /* strictly greater for each event, so that it also orders them */
    int64_t started_us;
    int64_t stepped_us; /* the previous step: whatever arrived before it has been read */
    int64_t due_us;     /* the earliest time named since the step began */
    int64_t watch_us;   /* when a group or peer next needs a step */
    int64_t rush_us;    /* until when other work gives way to failovers */
    int64_t served_us;  /* when a client other than a peer last had a turn */
    int64_t planned_us; /* when the next step should run at the latest */
    int64_t resumed_us; /* the end of the last stall: earlier answers justify nothing */
    int64_t tilt_us;    /* since when we only gather fresh samples, or 0 */
    int64_t delay_us, delay_max_us; /* how late the last step ran, and the latest ever */
    bool crash_after_election, crash_after_promotion;
    bool stopping;
};

/* Sets every default. Loading the configuration comes next. */
void sentinel_init(struct sentinel *s, struct os *os, struct net *net);
void sentinel_free(struct sentinel *s);
/* Does all that is due and returns when to be called again, unless an event comes first. */
int64_t sentinel_step(struct sentinel *s);
/* Reads the clock. Every handler that net.c or os.c calls begins with it, and so does any act that
 * must be told apart from what the same step did earlier. */
void sentinel_tick(struct sentinel *s);
/* Says that a failover may be starting. For a moment, costly clients and the routine of many other
 * groups give way to it; but never for more than half of the time. */
void sentinel_rush(struct sentinel *s);
/* Has every group stepped, after a change that concerns them all. */
void sentinel_wake(struct sentinel *s);

/* Whether a time has come. If not, the present step is repeated when it does. */
static inline bool due(struct sentinel *s, int64_t when_us)
{
    if (when_us > s->now_us)
        s->due_us = least(s->due_us, when_us);
    return when_us <= s->now_us;
}

/* due() for periodic work. Periods start at multiples of their length, so traffic is batched. */
static inline bool due_again(struct sentinel *s, int64_t last_us, int64_t period_us)
{
    period_us = most(period_us, 1);
    due(s, (s->now_us / period_us + 1) * period_us);
    return last_us == 0 || last_us / period_us != s->now_us / period_us;
}

/* How often to look at something that began at `since_us`: eagerly at first, then ever less. When
 * many masters fail together, eagerness would only take the processor from their failovers. */
static inline int64_t backoff_us(const struct sentinel *s, int64_t since_us, int64_t max_us)
{
    return least(most((s->now_us - since_us) / 4, MS(most(s->masters_down, 1))), max_us);
}

#endif
