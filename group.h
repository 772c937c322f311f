/* What we know of each monitored master: its servers (nodes) and the other sentinels that watch
 * it (members). Fields marked "saved" survive a restart. */
#ifndef GROUP_H
#define GROUP_H

#include "link.h"
#include "sentinel.h"

enum { NODES_MAX = 128, MEMBERS_MAX = 32, HISTORY_IDS = 16 };

#define RESET_BLANK_US MS(150) /* how long the lists stay empty after RESET */

enum role { ROLE_UNKNOWN, ROLE_MASTER, ROLE_REPLICA };

/* What a server's INFO says. Ids are "" when absent or all zeros. */
struct info {
    enum role role;
    char run_id[ID_SIZE], replid[ID_SIZE], replid2[ID_SIZE];
    int64_t offset;
    int64_t fork_offset; /* the first byte that does not belong to replid2 */
    int64_t priority, keys, uptime_s;
    int64_t loaded_keys; /* from a snapshot; 0 before Redis 7.0 */
    int64_t link_down_s; /* -1 if it has not connected since it became a replica */
    int64_t master_port, replica_count;
    char master_host[HOST_BYTES_MAX + 1];
    bool link_up, syncing, loading, aof, unannounced;
};

enum repoint { REPOINT_NONE, REPOINT_SENT, REPOINT_SYNCING, REPOINT_DONE };

struct node {
    struct node *next;
    struct group *group;
    struct address address; /* saved, with the last good IP of a name */
    struct link commands, hellos;

    struct info info;
    char *info_text;                           /* for INFO-CACHE, or NULL */
    int64_t info_sent_us;                      /* the last request */
    int64_t info_settled_us, info_answered_us; /* of the last reply, even an error: asked, came */
    int64_t info_asked_us, info_us;            /* when `info` was requested, and when it came */
    int64_t role_us;                           /* since when it has had this role and master */
    int64_t glanced_us, hello_sent_us, hello_heard_us;
    int64_t down_us;      /* since when it is subjectively down, or 0 */
    int64_t synced_us;    /* when last seen up to date, as master or connected replica */
    int64_t acked_offset; /* by the master's last INFO; -1 if that did not list it */
    int64_t listed_us;    /* when we asked for the last one that did */
    int64_t rebooted_us, script_killed_us;

    char run_id[ID_SIZE]; /* saved: the process last seen as a replica, or accepted as master */
    bool had_aof;         /* saved: when last seen up to date */
    bool was_master;      /* saved: deposed, and not yet seen up to date as a replica */

    char *complaint; /* the server's last refusal, until it is cured; or NULL */
    int64_t complaint_us, probed_us;
    int64_t refused_us; /* when it last turned down PING for who we are, or 0 */
    bool busy, killing_script, counted_down, owes_kill;
    bool may_not_pause, may_not_replicate, rewrite_failed;
    bool demoted;          /* it went from master to replica without a restart */
    bool foreign_replicas; /* it feeds servers that we do not know */
    bool reserved;         /* hidden by RESET */
    bool alias;            /* another address of an earlier node */
    bool quarantined;      /* it holds someone else's data, so we leave it alone */

    int64_t stray_us;   /* since when it could have been put in its role, or 0 */
    int64_t ordered_us; /* our last role change */
    int64_t balked_us;  /* when it last turned one down, or 0 */
    enum repoint repoint;
};

/* Another sentinel, and the one link to it that all groups share. */
struct peer {
    struct peer *next;
    struct address address;
    struct link link;
    char id[ID_SIZE];
    size_t users;
    int64_t ping_period_us; /* each group's step lowers it to that group's down-after */
    char named_host[HOST_BYTES_MAX + 1]; /* the master in the record that it sent last */
    int64_t named_port;
    char *complaint; /* why it is not verified, or NULL */
    bool verified;   /* it has given its announced id on the open connection */
    bool vouched;    /* saved: configured, or heard through a server or with our password */
    bool stock;      /* saved: it runs stock Sentinel, as far as we last saw */
};

enum phase { PHASE_IDLE, PHASE_ELECTING, PHASE_LEADING, PHASE_REPOINTING };

/* A member's own word about the group, heard over our link. */
struct view {
    int64_t asked_us; /* 0 if it has never answered */
    bool watches;     /* it knows the group; if not, the rest is zero */
    bool agrees;      /* it names our master */
    bool disputes;    /* it names another server under our epoch */
    bool suspects;    /* it flags its master as down, or is waiting in vain and soon may */
    enum phase phase;
    int64_t epoch, down_after_ms, quorum;
    char run_id[ID_SIZE]; /* the process that it has accepted as master */
};

struct member {
    struct member *next;
    struct group *group;
    struct peer *peer;
    bool confirmed;    /* verified at least once; only these are saved, listed, or vote */
    bool reserved;     /* hidden by RESET */
    bool differs;      /* its down-after-milliseconds or quorum is not ours */
    int64_t joined_us; /* when it was confirmed, until it has taken a silent member's place */
    int64_t hello_us, relayed_us; /* its last hello, and the last through a server */
    int64_t hello_sent_us, hint_us, down_us;

    int64_t sent_us, answered_us; /* our last question, and the end of its last answer */
    struct view view, draft;
    int64_t phase_us;
    int64_t behind_us;  /* the first view in a row that had an older epoch than ours, or 0 */
    int64_t opinion_us; /* when we asked for `says_down` and the vote */
    bool says_down, backs_us;
    char voted_for[ID_SIZE];
    int64_t vote_epoch;
    int64_t misses_us; /* when it last agreed that the member being retired is gone */
};

/* The master's offset some time ago: `old` is between one and two spans old, or 0. */
struct mark {
    int64_t old, young, young_us;
};

/* The lineage of the group's data. */
struct history {
    char ids[HISTORY_IDS][ID_SIZE]; /* saved: replication ids, the present one first; or "" */
    char renamed[ID_SIZE];          /* a later one that only a replica has shown us; or "" */
    int64_t offset;                 /* the master's, when last seen */
    struct mark recent, aged;       /* spans: 2 s, and 10 x down-after */
    int64_t alive_us;               /* when a sound master last answered */
    bool unshared; /* begun afresh with a restarted master that no peer has yet named */
};

/* Whether the process at the master's address deserves to be the master. */
enum fitness { FIT_UNPROVEN, FIT_SOUND, FIT_LOADING, FIT_LESSER, FIT_REPLICA };

enum stage {
    STAGE_IDLE,
    STAGE_ELECTING,
    STAGE_SELECTING,
    STAGE_CATCHING_UP, /* these three make a switchover */
    STAGE_PAUSED,
    STAGE_DEMOTING,
    STAGE_PROMOTING,
};

enum cause { CAUSE_NONE, CAUSE_DOWN, CAUSE_PLANNED, CAUSE_DISPUTE };

/* A switchover that is wanted, by the operator or because a better replica is catching up. */
struct plan {
    int64_t since_us, until_us; /* 0 if there is none */
    struct node *target;        /* or NULL for the best */
    uint64_t client_id;         /* who waits for the answer, or 0 */
    bool by_operator, force;
};

/* Our own run for leader, and what we do if we win. */
struct attempt {
    enum stage stage;
    enum cause cause;
    int64_t epoch;
    int64_t stood_us, stage_us, round_us;
    int64_t goal_offset, goal_us; /* what the target must reach, and when that was set */
    struct node *target;
    struct node *heir;    /* a better replica that has less data, and so must wait; or NULL */
    struct node *paused;  /* by us, or NULL */
    char run_id[ID_SIZE]; /* of the target, when promoted */
    bool unvoted;         /* the operator's word stands in for a majority */
};

struct fence {
    struct node *node; /* whose writes we hold, or NULL */
    int64_t cut_us;    /* when the other side last looked able to fail over */
    int64_t renewed_us;
    int64_t probe_us, probed_us, probe_offset;
};

/* The last change of master. */
struct outcome {
    int64_t count, duration_sum_us; /* of all changes since we started */
    int64_t wall_ms, duration_us;   /* from the first sign of trouble, or the request */
    bool led;                       /* by us */
};

struct group {
    int64_t wake_us;
    size_t slot;                  /* in the agenda */
    struct group *next, **bucket; /* in `by_address` */
    struct sentinel *sentinel;
    char *name;
    struct group_settings settings;
    struct node *master;
    struct node *nodes; /* the master among them */
    struct member *members;

    int64_t config_epoch; /* saved */
    int64_t switched_us;  /* when we learned it */
    struct history history;
    enum fitness fitness;
    bool counted_down;
    bool master_excused; /* down, but only refusing us, or about to lose its script */
    int64_t proven_us;   /* when we asked for the last INFO that showed it sound */
    int64_t odown_us;    /* since when the master is objectively down, or 0 */
    int64_t nudged_us;   /* when a peer last asked whether it is down */
    int64_t reset_us;    /* a RESET that a live master has not yet confirmed, or 0 */
    int64_t hello_us;    /* when our hello last became news */
    struct node *rumour; /* a hello calls it the master of `rumour_epoch` */
    int64_t rumour_epoch, rumour_us;
    struct member *retiring;
    int64_t retiring_us;

    int64_t vote_epoch; /* saved */
    char voted_for[ID_SIZE];
    int64_t voted_us;
    uint64_t vote_ticket; /* of the save that holds the vote */
    int64_t ready_us;     /* since when we could stand, or 0 */
    int64_t retry_us, failures;
    int64_t explained_us; /* when we last led and found no replica to promote */

    struct plan plan;
    struct attempt attempt;
    int64_t repointing_us;   /* since when we, as leader, are repointing replicas; or 0 */
    bool repointing_unvoted; /* on the operator's word, until the master restarts or is down */
    struct fence fence;
    struct outcome outcome;
};

static inline bool group_sound(const struct group *g)
{
    return g->fitness == FIT_SOUND && g->master->down_us == 0;
}

struct group *group_find(const struct sentinel *s, struct str name);
/* The groups whose master has that address, one after another, starting from NULL. */
struct group *group_at(struct sentinel *s, struct str host, int64_t port,
                       const struct group *after);
/* Adds a group with default settings. The name must be new. Announces and saves nothing. */
struct group *group_add(struct sentinel *s, struct str name, struct str host, uint16_t port);
void group_announce(const struct group *g); /* +monitor */
void group_remove(struct group *g);
/* Has the group stepped before the loop next sleeps, unless it gives way to sentinel_rush(). */
void group_wake(struct group *g);
/* After its settings changed. `reconnect` if credentials or command names did. */
void group_reconfigured(struct group *g, bool reconnect);
/* Hides replicas and members until they are seen again; see monitor_step() and peer_step(). */
void group_reset(struct group *g);
/* Only records it. */
void group_set_master(struct group *g, struct node *master);
/* Makes `master` the master of `epoch`, ends any attempt of ours, and tells clients, peers and
 * scripts. */
void group_switch(struct group *g, struct node *master, int64_t epoch, bool led);

struct node *node_find(const struct group *g, struct str host, int64_t port);
/* Finds or adds a node. At NODES_MAX it drops the one that has been dead longest, or else gives
 * NULL. Announces and saves nothing. */
struct node *node_add(struct group *g, struct str host, uint16_t port);
void node_remove(struct node *n);
/* Whether it counts as a replica before clients. REPLICAS also omits `info.unannounced`. */
bool node_listed(const struct node *n);

/* Finds or adds an unconfirmed member; NULL past MEMBERS_MAX. Announces and saves nothing. */
struct member *member_add(struct group *g, const char *id, struct str host, uint16_t port);
struct member *member_find(const struct group *g, struct str id); /* the first, or NULL */
void member_remove(struct member *m);
bool member_listed(const struct member *m);

#endif
