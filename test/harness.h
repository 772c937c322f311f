/* Real servers and sentinels for the cluster tests, the demo, the benchmark and the soak.
 * It shares no code with the daemon and does not depend on Check.
 *
 *     TEST(a_crashed_master_is_replaced)
 *     {
 *         struct cluster *c = CLUSTER(.down_after_ms = 500);
 *         struct watch *events = watch_start(c->sentinel[0]);
 *         node_kill(c->server[0]);
 *         struct node *promoted = cluster_await_failover(c, 0, c->server[0]);
 *         watch_await(events, "+switch-master", MASTER);
 *         ck_assert_str_eq(ask(promoted, "SET k v")->text, "OK");
 *     }
 *
 * Nothing needs freeing or stopping: results are scratch (harness_base.h), and clusters, children,
 * connections, watches and writers end with the test. No child outlives a test that dies.
 * Functions with "await" in their name fail the test after AWAIT_LIMIT_MS. */
#ifndef HARNESS_H
#define HARNESS_H

#include "harness_base.h"

#include <sys/types.h>

/* ---- Programs (harness_process.c) ---- */

const char *our_program(void);    /* $SENTINEL, or ./sentinel; absolute, like the next three */
const char *server_program(void); /* $REDIS_SERVER, or what test/setup.sh linked under build/ */
const char *stock_program(void);  /* $STOCK_SENTINEL, or the same server in sentinel mode */
/* The server of a flavour that test/setup.sh has fetched (redis6, redis8, valkey9), or of the
 * system's own (system). NULL if it is not there. It serves as a stock sentinel too. */
const char *flavour_program(const char *flavour);

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

struct outcome {
    int status; /* the exit status, or 128 + the signal */
    const char *out, *err;
};
/* Runs a program to its end, with no input. For variables, begin with "env", "NAME=value".
 * A sanitizer's report in its output fails the test. */
struct outcome run(const char *const argv[]);
struct outcome run_shell(const char *format, ...) PRINTF_LIKE(1, 2);

/* The same in the background. One that still runs when the test ends is killed. */
struct child;
struct child *child_start(const char *const argv[]);
pid_t child_pid(const struct child *child);
const char *child_output(const struct child *child); /* standard output so far */
struct outcome child_await(struct child *child);     /* for its exit; frees it */

/* What the above and nodes are made of. `host` is a network host, or 0; output is appended. */
pid_t process_start(const char *const argv[], int host, const char *out_path, const char *err_path);
bool process_ended(pid_t pid, int *status); /* reaps it if so */
void process_check_output(const char *name, const char *output);
double process_cpu_ms(pid_t pid);
int64_t process_resident_kb(pid_t pid);

/* For programs other than tests: calls `work` in a process and a folder of its own, and cleans up
 * after it, even on an interrupt, which then ends the caller too. A skip prints its reason. */
enum attempt_result { ATTEMPT_DONE, ATTEMPT_FAILED, ATTEMPT_SKIPPED };
enum attempt_result attempt(void (*work)(const void *argument), const void *argument);

/* A free port below the ephemeral range that no other test on the machine will be given. */
int port_reserve(void);

/* ---- A blocking RESP2 and RESP3 client (harness_client.c) ---- */

enum reply_type {
    REPLY_NONE = 0, /* no reply: refused, closed or timed out, as `text` says */
    REPLY_STATUS = '+',
    REPLY_ERROR = '-',
    REPLY_INTEGER = ':',
    REPLY_BULK = '$',
    REPLY_ARRAY = '*',
    REPLY_NULL = '_', /* also $-1 and *-1 */
    REPLY_DOUBLE = ',',
    REPLY_BOOLEAN = '#',
    REPLY_BIG_NUMBER = '(',
    REPLY_VERBATIM = '=', /* `text` is without the "txt:" */
    REPLY_MAP = '%',      /* keys and values alternate in `item`, and both count */
    REPLY_SET = '~',
    REPLY_PUSH = '>',
};

struct reply {
    enum reply_type type;
    const char *text; /* never NULL: "" for a list, the digits for an integer */
    size_t length;
    int64_t integer; /* text_number(text) */
    int count;
    const struct reply *item;
    const char *raw; /* the bytes as they came; terminated only for a whole reply */
    size_t raw_length;
};

/* These accept any reply: what is missing is a REPLY_NONE, or "". */
const struct reply *reply_at(const struct reply *list, int index);
const struct reply *reply_get(const struct reply *record, const char *key);
const char *reply_field(const struct reply *record, const char *key);
/* The first record in the list that has this value in this field. */
const struct reply *reply_find(const struct reply *list, const char *key, const char *value);
/* The value on the "key:value" line of INFO's text. */
const char *info_field(const char *info, const char *key);

enum { REPLY_LIMIT_MS = 10000 };

struct conn;
/* NULL if it cannot connect in time, which is also the limit for each reply. An address that
 * starts with "/" is a Unix socket. The caller closes it. */
struct conn *conn_open(const char *address, int port, int limit_ms);
void conn_close(struct conn *conn);           /* accepts NULL */
void conn_close_at_finish(struct conn *conn); /* unless it is closed before */
void conn_set_limit(struct conn *conn, int limit_ms);
int conn_fd(const struct conn *conn);
bool conn_is_closed(const struct conn *conn); /* a read or write has found it so */

/* A command is formatted, then split at spaces. "Double quotes" keep a word together, and inside
 * them \n, \r, \t, \" and \\ are understood. */
const struct reply *conn_ask(struct conn *conn, const char *format, ...) PRINTF_LIKE(2, 3);
bool conn_send(struct conn *conn, const char *format, ...) PRINTF_LIKE(2, 3);
bool conn_send_raw(struct conn *conn, const void *bytes, size_t length);
const struct reply *conn_read(struct conn *conn);
enum reply_type conn_skip(struct conn *conn);   /* conn_read without the cost of building a reply */
const char *command_bytes(const char *command); /* as conn_send would send it */

/* ---- Nodes: one server or sentinel (harness_node.c) ---- */

enum node_kind { NODE_SERVER, NODE_OURS, NODE_STOCK };

struct node {
    enum node_kind kind;
    const char *name; /* server0, sentinel2 */
    const char *program;
    const char *address;
    int port;
    const char *folder, *config, *log; /* the log takes standard output and error */
    const char *user, *password;       /* what the harness logs in with; may be changed */
    int group;                         /* of a server */
    int host;                          /* its network host, or 0 */
    pid_t pid;                         /* 0 when it is not running */
    int status;                        /* of its last exit, as in struct outcome */
    bool frozen;
};

/* Appends lines to its config file, for the next start. */
void node_configure(const struct node *node, const char *format, ...) PRINTF_LIKE(2, 3);
/* Starts it on its config file as that now stands, and waits until it answers. */
void node_start(struct node *node);
/* The two halves of that. argv is a command line of your own, or NULL for the usual one. */
void node_spawn(struct node *node, const char *const argv[]);
void node_await_up(struct node *node);

void node_kill(struct node *node); /* SIGKILL; returns once it is gone */
int node_stop(struct node *node);  /* SIGTERM; returns its exit status */
int node_await_exit(struct node *node);
void node_restart(struct node *node); /* node_kill, node_start */
void node_freeze(struct node *node);  /* SIGSTOP; returns once it has stopped */
void node_thaw(struct node *node);
void node_signal(const struct node *node, int signal_number);
/* Fails the test if a sentinel of ours has crashed or a sanitizer has reported on it. */
bool node_is_running(struct node *node);

/* One command on a connection of its own, logged in. */
const struct reply *ask(const struct node *node, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same, but an error or no reply fails the test. */
const struct reply *must(const struct node *node, const char *format, ...) PRINTF_LIKE(2, 3);
/* A connection, logged in, that is closed when the test ends if not before. */
struct conn *node_connect(const struct node *node);
/* As conn_open, logged in. Safe in any thread. */
struct conn *node_open(const struct node *node, int limit_ms);

const char *node_info(const struct node *node, const char *key); /* "" if absent */
int64_t node_info_number(const struct node *node, const char *key);
const char *node_log(const struct node *node); /* all of it, across restarts */
void node_await_log(const struct node *node, const char *part);

bool server_is_master(const struct node *server);
bool server_follows(const struct node *replica, const struct node *master); /* with its link up */
/* Waits until the replica follows the master and has all that the master has now. */
void server_await_sync(const struct node *replica, const struct node *master);

/* What a sentinel says about the master called `name`: GET-MASTER-ADDR-BY-NAME's port (or -1), a
 * field of SENTINEL MASTER, and a field of a member's record in REPLICAS or SENTINELS (or ""). */
int named_port(const struct node *sentinel, const char *name);
const char *master_field(const struct node *sentinel, const char *name, const char *key);
const char *member_field(const struct node *sentinel, const char *name, const struct node *member,
                         const char *key);

/* ---- Clusters (harness_cluster.c) ---- */

#define MASTER "mymaster" /* the name of group 0; then master1, master2, ... */
enum { NONE = -1, SENTINELS_MAX = 16, ALL_STOCK = (1 << SENTINELS_MAX) - 1 };

/* Zero gives the default. Strings must last as long as the cluster. */
struct cluster_options {
    int masters;             /* 1 */
    int replicas;            /* 2 for each master; or NONE */
    int sentinels;           /* 3; or NONE */
    int quorum;              /* a majority of them */
    int down_after_ms;       /* 1000; NONE leaves the line out */
    int failover_timeout_ms; /* the line is left out */
    unsigned stock;          /* bit i makes sentinel i a stock one; or ALL_STOCK */
    const char *server_program, *stock_program, *our_program;
    const char *server_config;     /* more lines for each server, which otherwise saves nothing */
    const char *sentinel_config;   /* more lines for each sentinel */
    const char *master_config;     /* "fence no\n..." gives "sentinel fence NAME no" for each */
    const char *server_password;   /* requirepass, masterauth and auth-pass */
    const char *sentinel_password; /* requirepass */
    bool ipv6;                     /* on ::1; skips the test if there is none */
    /* Makes network hosts 1 to `hosts`, or skips the test. Server i and sentinel i are both on
     * host 1 + i % hosts: with 3 they share in pairs. With `apart`, the sentinels continue from
     * the host after the last server's. Only for the first cluster of a test. */
    int hosts;
    bool apart;
};

struct cluster {
    struct cluster_options options; /* with the defaults filled in, and 0 for NONE */
    const char *folder;
    struct node **server; /* group by group, the first master before its replicas */
    int servers;
    struct node *sentinel[SENTINELS_MAX];
    int sentinels;
};

/* A running cluster, fully discovered: CLUSTER(.sentinels = 5, .quorum = 2), or CLUSTER(0). */
#define CLUSTER(...) cluster_start(cluster_new((struct cluster_options){__VA_ARGS__}))
/* One with its files written and nothing started, to adjust single nodes before cluster_start. */
#define CLUSTER_NEW(...) cluster_new((struct cluster_options){__VA_ARGS__})

struct cluster *cluster_new(struct cluster_options options);
struct cluster *cluster_start(struct cluster *cluster); /* the next three, in order */
void cluster_start_servers(struct cluster *cluster);    /* and waits for replication */
void cluster_start_sentinels(struct cluster *cluster);
/* Until every live sentinel has reached every server and every other sentinel. */
void cluster_await_discovery(const struct cluster *cluster);
bool cluster_is_discovered(const struct cluster *cluster);
/* Ends it early, with all that the test has begun since it was made. Our sentinels get SIGTERM, so
 * that a sanitizer can look for leaks. */
void cluster_stop(struct cluster *cluster);

/* More nodes, configured like the rest and not yet started. With no master, the server is a master
 * that belongs to no group (NONE). */
struct node *cluster_add_server(struct cluster *cluster, const struct node *master);
struct node *cluster_add_sentinel(struct cluster *cluster, enum node_kind kind);

const char *group_name(int group);
struct node *cluster_server(const struct cluster *cluster, int group, int index);
struct node *cluster_node_at(const struct cluster *cluster, int port); /* or NULL */

/* "Live" is running and not frozen. The server that all live sentinels name, if it is live and
 * says that it is a master; otherwise NULL. */
struct node *cluster_master(const struct cluster *cluster, int group);
/* Waits for that to be some server other than `old`. */
struct node *cluster_await_failover(const struct cluster *cluster, int group,
                                    const struct node *old);
/* The same server, if every other live server of the group follows it too. */
struct node *cluster_settled(const struct cluster *cluster, int group);
/* Waits for that, and for the replicas to catch up. */
struct node *cluster_await_settled(const struct cluster *cluster, int group);

/* ---- Network hosts (harness_hosts.c) ----
 * Each is a network namespace. The test moves into one more, which routes between them and is
 * never cut off, so `ask` reaches every node. A cut drops packets silently. */

enum { HOSTS_MAX = 16 };
#define HOST(number) (1U << (unsigned)(number)) /* sets of hosts: HOST(1) | HOST(4) */

void hosts_create(int count); /* before any thread is started; skips the test if not allowed */
const char *host_address(int host);
void hosts_isolate(unsigned set);             /* from all other hosts, both ways */
void hosts_cut(unsigned one, unsigned other); /* both ways */
void hosts_cut_one_way(unsigned from, unsigned to);
void hosts_heal(void);
bool host_enter(int host); /* moves the calling thread; 0 is the test's own place */

/* ---- Events (harness_watch.c) ---- */

struct event {
    double at_ms; /* clock_ms() on arrival */
    const char *channel, *text;
};

/* Records all that a sentinel publishes from now on. After the sentinel restarts it subscribes
 * again within a few milliseconds. Events last until the watch stops. */
struct watch;
struct watch *watch_start(const struct node *sentinel);
void watch_stop(struct watch *watch);
void watch_clear(struct watch *watch); /* hides the events so far from the functions below */
/* These match events on `channel` whose text contains `part`; NULL matches any. */
const struct event *watch_await(struct watch *watch, const char *channel, const char *part);
const struct event *watch_find(struct watch *watch, const char *channel, const char *part);
int watch_count(struct watch *watch, const char *channel, const char *part);
const struct event *watch_event(struct watch *watch, int index); /* in order; NULL past the end */

/* ---- The auditing writer (harness_writer.c) ----
 * A thread that writes as a client would: it asks the sentinels in turn for the master, and stays
 * with it until a write fails, or stalls while a sentinel names another. Write number n sets bit n
 * of one key, so any server can show which writes it holds. */

struct writer_options {
    int group;
    double interval_ms;          /* 5: between writes, and between look-ups during an outage */
    int contact_limit_ms;        /* 200: to connect, and for a sentinel to answer */
    int host;                    /* the network host that it runs on */
    const struct node *sentinel; /* ask only this one */
    const struct node *server;   /* ask none, and write only to this one */
};

struct ack {
    int64_t number; /* writes that were not acknowledged leave gaps */
    double sent_ms, acked_ms;
    int port;
};

struct acks {
    const struct ack *ack;
    int count;
};

/* Returns after the first acknowledged write: WRITER(c, .interval_ms = 1), or WRITER(c, 0). */
#define WRITER(cluster, ...) writer_start(cluster, (struct writer_options){__VA_ARGS__})

struct writer;
struct writer *writer_start(const struct cluster *cluster, struct writer_options options);
void writer_stop(struct writer *writer); /* its record can still be read, until the cluster stops */
int writer_count(struct writer *writer); /* of acknowledged writes */
struct acks writer_acks(struct writer *writer, int first); /* a copy, from that index on */
/* The first write sent after `since_ms` and acknowledged by this server (NULL: by any). */
const struct ack *writer_find(struct writer *writer, double since_ms, const struct node *server);
const struct ack *writer_await(struct writer *writer, double since_ms, const struct node *server);
double writer_longest_gap_ms(struct writer *writer, double since_ms);
/* The acknowledged writes that this server lacks. */
struct acks writer_lost(struct writer *writer, const struct node *server);
/* Which writes a server holds now, and whether one is among them. */
const struct reply *writer_holdings(const struct writer *writer, const struct node *server);
bool holdings_include(const struct reply *holdings, int64_t number);

#endif
