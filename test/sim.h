/* A deterministic world for the shipped logic: hosts, TCP, disks, model servers and writers, on
 * one queue of events. One seed decides everything. Times are microseconds on the world's clock.
 *
 *     sim_net.c       the queue, chance, the timeline, processes, and net.h
 *     sim_os.c        sentinels as processes, and os.h
 *     sim_server.c    the model server: commands, pauses and restarts
 *     sim_replica.c   its replication
 *     sim_world.c     building a world, its writers and its operator
 *     sim_faults.c    what a seed does to that world
 *     sim_check.c     the invariants
 *     sim_main.c      running many seeds; sim_report.c measures; sim_model.c serves a test */
#ifndef SIM_H
#define SIM_H

#include "group.h"

#define SECONDS(count) MS((count)*1000)

enum {
    SIM_HOSTS = 16,
    SIM_SENTINELS = 7,
    SIM_SET_SIZE = 5, /* servers in one replica set */
    SIM_WRITERS = 2,  /* for each set */
    SENTINEL_PORT = 26379,
    SERVER_PORT = 30000,
};

/* ---- Processes and connections ---- */

/* A process, which is all that net.h needs to know. */
struct net {
    char name[12];
    int host;
    uint16_t port;
    bool running;
    int64_t life;         /* counts its deaths, so that stale events can be ignored */
    int64_t frozen_us;    /* until when */
    int64_t disturbed_us; /* the end of the last fault that touched it or its connections */
    int64_t wake_us, timer_us;
    conn_handler *accept;
    void *owner;
    void (*turn)(struct net *process); /* runs after its handlers */
    bool timed;                        /* counts these three */
    int64_t runs, cpu_ns, blocks;
    struct end *ends, *ready, *ready_last, *dirty, *dirty_last;
};

/* An is-master-down-by-addr or a get-master-addr-by-name between sentinels. */
struct question {
    struct question *next;
    struct set *set;
    int64_t number, asked_us;
    int64_t
        reply_end; /* how many bytes the asker must read to have the reply; 0 until it is sent */
    bool opinion, down;
    const struct server *named;
    int leader; /* a sentinel's index, or -1 */
    int64_t epoch;
};

/* One end of a connection. It lasts until the world ends. */
struct end {
    struct conn conn;
    struct end *other, *next, *next_ready, *next_dirty, *next_made;
    struct net *process;
    int host;
    uint16_t port;
    bool dialler, established, closed, aborted, deaf, ready, dirty;
    bool opening, refusing, ending; /* news for the handler */
    bool stalled, stalled_end;      /* the way here is cut, and the sender is retrying */
    struct buf flight;              /* sent to this end and not yet read */
    size_t arrived, stalled_bytes;  /* of `flight` */
    int64_t arrival_us, retry_us, dialled_us;

    size_t tapped;                   /* of conn.out, seen by the checks */
    int64_t messages, written, read; /* whole messages and bytes sent, and bytes received */
    struct question *questions, *last_question, *unanswered; /* of a dialler, oldest first */
};

/* ---- Servers ---- */

/* Writes form a tree, and a server's data is one of them with its ancestors. 0 is no data. */
struct write {
    int parent, depth;
};

/* The replication stream is a tree too. An entry is a write, a published message, or neither. */
struct entry {
    int parent, write;
    int64_t end; /* the offset after it */
    char *message;
    bool wants_ack;
};

/* What a server holds, in memory, in an RDB file or on its way to a replica. */
struct image {
    int64_t replid, offset;
    int head, data;
};

struct session {
    struct session *next;
    struct server *server;
    struct end *end;
    bool subscribed, resp3, postponed;
    int64_t write_offset, wait_count, wait_us; /* WAIT blocks it until `wait_us`, unless 0 */
    bool replica, online;
    int64_t acked, snapshot_us;
};

enum persistence { PERSIST_NOTHING, PERSIST_RDB, PERSIST_AOF };
enum upstream_state { UPSTREAM_IDLE, UPSTREAM_ASKING, UPSTREAM_SYNCING, UPSTREAM_UP };

struct upstream {
    char host[24]; /* "" for a master */
    int port;
};

struct server {
    struct net process;
    struct set *set;
    struct session *sessions;
    int64_t run_id, priority, load_us, sync_us;
    enum persistence persistence;
    bool rewrites;    /* CONFIG REWRITE works */
    bool loaded_keys; /* from a snapshot */

    struct upstream upstream, configured;
    struct image now, saved;
    int64_t replid2, fork_offset;
    int64_t backlog_from; /* the least offset that can continue; -1 with no backlog */
    bool resumable;       /* as a replica, it can ask to continue */
    struct end *link;
    enum upstream_state state;
    int64_t link_down_us; /* 0 if it has not been up since it became a replica */
    int64_t loading_us, paused_us, cron_us, full_syncs;

    /* The truth, for the checks. */
    bool stranger;     /* it holds someone else's data */
    bool lesser;       /* it came back as a master without writes that it had */
    bool reborn;       /* it came back as a master with no append-only file */
    bool steady;       /* it has been running, as a replica, since it was last in sync */
    int64_t master_us; /* when it was last a master; NEVER while it is one */
    int64_t died_us, started_us, pause_sent_us;
    struct server *synced_with;
    struct end *pauser;
};

struct writer {
    int host;
    struct server *server;
    int64_t life;
};

/* What one sentinel has read from another about a set. */
struct heard {
    const struct server *named; /* its master */
    int64_t asked_us;
    bool down;
    int64_t vote_asked_us, vote_epoch; /* the last vote for itself */
    const struct end *end, *vote_end;
};

/* What one sentinel has been seen to do about a set. */
struct conduct {
    struct server *named;
    int64_t config_epoch, vote_epoch; /* the highest seen since it started */
    int64_t disk_config_epoch, disk_vote_epoch;
    int64_t stood_us, led_epoch;
    bool odown, unvoted;
    struct server *demoted; /* in the present attempt */
    int data[SIM_SET_SIZE]; /* of each server, when it stood */
    struct heard heard[SIM_SENTINELS];
};

struct epoch {
    struct epoch *next;
    int64_t number, opened_us;
    int leader, votes[SIM_SENTINELS]; /* sentinels' indexes, or -1 */
    struct server *master;
    bool unvoted;
};

/* A master and its replicas. */
struct set {
    char name[12];
    struct server *servers;
    int size;
    int64_t quorum, down_after_ms;
    struct writer writers[SIM_WRITERS];
    int64_t write_period_us;

    struct conduct conduct[SIM_SENTINELS];
    struct epoch *epochs;
    struct server *master; /* of the highest epoch announced */
    int64_t master_epoch;
    int64_t replids[3]; /* of its last masters, the latest first */
    int last_write;
    bool forked;      /* an acknowledged write did not follow the one before it */
    bool harmed;      /* a fault gave cause to fail over, or could lose writes */
    bool planned;     /* the operator asked for a switchover */
    bool regressed;   /* a master has restarted without writes that it had */
    bool forced;      /* or a leader acted on the operator's word, with no majority */
    int64_t fence_us; /* from when a deposed `fenced` must take no write, or 0 */
    struct server *fenced;
};

/* ---- Sentinels ---- */

struct os_job {
    struct os_job *next;
    os_done *done; /* NULL once cancelled or called */
    void *owner;
    int64_t due_us;
    int error;
    char text[IP_SIZE];
    struct buf content;
    bool save;
};

/* A sentinel's process, and its machine. */
struct os {
    struct net process;
    struct sentinel sentinel;
    int index;
    char id[ID_SIZE];
    int64_t clock_us, wall_ms; /* added to the world's clock */
    struct buf disk;
    struct os_job *jobs;
    int64_t save_us;                      /* how long a save usually takes */
    int64_t disk_slow_us, disk_broken_us; /* until when */
    int64_t names_slow_us, names_broken_us;
    int64_t current_epoch, disk_current_epoch;
    int64_t resumed_us; /* the end of its last long stall */
    int64_t turns, turns_since_us;
};

/* ---- The world ---- */

enum trace { TRACE_NOTHING, TRACE_TIMELINE, TRACE_WIRE };

typedef void sim_action(void *object, int64_t value);

struct world {
    uint64_t chance;
    int64_t now_us;
    enum trace trace;
    const char *failure; /* the invariant that broke, or NULL */
    char detail[200];

    int host_count;
    int64_t latency_us, jitter_us;
    bool splits; /* segments may arrive in pieces */
    int64_t cut_us[SIM_HOSTS][SIM_HOSTS], slow_us[SIM_HOSTS], off_us[SIM_HOSTS]; /* until when */
    int64_t backlog_bytes;
    bool old_servers; /* they behave as Redis 6.2 does */
    bool named, announce_names, cold;

    struct os sentinels[SIM_SENTINELS];
    int sentinel_count;
    struct set *sets;
    int set_count;
    struct server *servers;
    int server_count;
    struct net console; /* the operator's */

    struct write *writes;
    struct entry *entries;
    int write_count, entry_count;
    int64_t ids;

    int faults;        /* injected so far */
    bool silenced;     /* some fault has made a server or a path silent */
    bool reset;        /* the operator has said SENTINEL RESET */
    int64_t calm_us;   /* when the last fault ends */
    int ambush;        /* a fault strikes at this many milestones from now, unless 0 */
    struct os *victim; /* of that fault, at the end of its present turn */
};

extern struct world world;

/* sim_net.c */
void sim_begin(uint64_t seed, enum trace trace);
void sim_end(void);
void sim_at(int64_t when_us, sim_action *action, void *object, int64_t value);
void sim_run(int64_t until_us); /* or until an invariant breaks */
int64_t sim_real_ns(void);      /* the machine's clock, for measuring only */
uint64_t sim_random(void);
int64_t sim_between(int64_t low, int64_t high); /* inclusive */
int64_t sim_spread(int64_t low, int64_t high);  /* each doubling is equally likely */
int sim_below(int bound);
bool sim_percent(int percent);
#define NOTE(...) (world.trace != TRACE_NOTHING ? sim_note(__VA_ARGS__) : (void)0)
PRINTF(2, 3) void sim_note(const char *who, const char *format, ...);
PRINTF(2, 3) void sim_fail(const char *invariant, const char *format, ...);
bool sim_reaches(int from_host, int to_host);
int sim_host(struct str ip_or_name); /* or -1 */
const char *sim_ip(int host);
struct server *sim_server_at(int64_t port); /* or NULL */
struct os *sim_sentinel_at(int64_t port);   /* or NULL */
void process_wake(struct net *p, int64_t when_us);
void end_reset(struct end *e);
void process_flush(struct net *p);
void process_kill(struct net *p, bool silently);
void process_reset(struct net *p, int percent); /* of its connections */
bool process_live(const struct net *p);         /* running, and not frozen */

/* sim_os.c */
void sentinel_start(struct os *os);
void sentinel_kill(struct os *os, bool silently);
void sentinel_freeze(struct os *os, int64_t until_us);
struct group *sentinel_group(struct os *os, const struct set *set);

/* sim_server.c */
void server_start(struct server *v);
void server_kill(struct server *v, bool silently);
void server_write(struct server *v);
void server_deliver(struct server *v, const char *message);
void session_close(struct session *c);
static inline bool server_leads(const struct server *v)
{
    return v->upstream.host[0] == '\0';
}

/* sim_replica.c */
void replica_follow(struct server *v, struct str host, int port);
void replica_promote(struct server *v);
void replica_step(struct server *v);
void replica_serve(struct session *c);
void stream_add(struct server *v, struct entry entry, int64_t bytes);
int data_add(int parent);
bool data_includes(int data, int part);

/* sim_world.c */
void world_build(int sentinels, int sets, int set_size, bool apart);
void world_start(void);
void world_free(void);
void writers_try(struct set *set);
void writers_drop(const struct server *v);
void operator_write(struct conn *conn, struct str command);
/* Sends an inline command from the process's own host, and logs the reply. */
PRINTF(2, 3) void operator_say(const struct net *to, const char *format, ...);

/* sim_faults.c */
void scenario_run(uint64_t seed, enum trace trace);
/* What scripted scenarios are made of. A fault that lasts until NEVER is for good. */
void settle(int64_t stable_us);
void crash_server(struct server *v, int64_t until_us, bool silently);
void crash_sentinel(struct os *os, int64_t until_us, bool silently);
void freeze_server(struct server *v, int64_t until_us);
void isolate(unsigned hosts, int64_t until_us);
void repoint_by_hand(struct server *v, const struct server *upstream); /* NULL promotes it */
void fault_milestone(struct os *os);
void fault_ambush(struct os *os);

/* sim_check.c */
void check_started(struct os *os);
void check_saved(struct os *os);
void check_logged(struct os *os, struct str line);
void check_sent(struct os *os, struct end *e);
void check_read(struct os *os, struct end *e);
void check_turn(struct os *os);
void check_write(struct server *v);
void check_overwrite(struct server *v, const struct server *from, int data);
void check_pause_expired(const struct server *v);
const char *check_unsettled(struct set *set); /* what is still wrong, or NULL */
bool check_recoverable(const struct set *set);
void check_end(const struct set *set);

/* sim_main.c and sim_report.c */
void sim_count(struct str what);
#define COVER(what) sim_count(str_of(what))
int report_run(void);

#endif
