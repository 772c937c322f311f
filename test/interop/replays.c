/* What the clients and launchers that cannot be installed send, and what they need in return. */
#include "test/suites.h"
#include "test/support_mixed.h"
#include "test/support_pattern.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Patterns see a reply on one line: each value after its type, and "end" after each list.
 * {master} is the port of the present master. */
#define GMA "SENTINEL get-master-addr-by-name " MASTER
#define ADDRESS "^\\* \\$127.0.0.1 \\${master} end $"
#define OK "^\\+OK $"
#define PONG "^\\+PONG $"
#define TOLERATED "^(\\+OK|-ERR)"
#define HELLO(type, protocol)                                                                      \
    "^" type " \\$server \\$[a-z]+ \\$version \\$([7-9]|[1-9][0-9])\\.[0-9]+\\.[0-9]+ "            \
    "\\$proto :" protocol " \\$id :[0-9]+ \\$mode \\$sentinel \\$modules \\* end $"
#define RECORD(type, port, flags)                                                                  \
    type " \\$name \\$[^ ]+ \\$ip \\$127.0.0.1 \\$port \\$" port " \\$runid \\$[0-9a-f]{40} "      \
         "\\$flags \\$" flags " (\\$[^ ]* )+end "
#define MASTER_RECORD(type) RECORD(type, "{master}", "master")
#define PEERS(type) "^\\* (" RECORD(type, "[0-9]+", "sentinel(,master_down)?") "){2}end $"
#define FOLLOWER(type)                                                                             \
    type " (\\$[^ ]* ){9}\\$slave (\\$[^ ]* ){20}\\$master-link-status \\$ok "                     \
         "\\$master-host \\$127.0.0.1 \\$master-port \\${master} "
#define SWITCH(type)                                                                               \
    "^" type " \\$message \\$\\+switch-master \\$" MASTER " 127.0.0.1 [0-9]+ 127.0.0.1 {master} "  \
    "end"
#define NEW_REPLICA " \\$slave [^ ]+ 127.0.0.1 [0-9]+ @ " MASTER " 127.0.0.1 {master} end"

enum { STEPS_MAX = 12 };

struct step {
    const char *command, *reply;
};

static const struct replay {
    const char *client;
    struct step steps[STEPS_MAX]; /* before and after the failover, each time on a new connection */
    const char *subscribe, *event;
} replays[] = {
    {"go-redis",
     {{"hello 3", HELLO("%", "3")},
      {"client setname app", OK},
      {"client setinfo LIB-NAME go-redis(,go1.24)", TOLERATED},
      {GMA, ADDRESS},
      {"sentinel sentinels " MASTER, PEERS("%")},
      {"sentinel replicas " MASTER, FOLLOWER("%")},
      {"sentinel get-master-addr-by-name other", "^_ $"}},
     "subscribe +switch-master +replica-reconf-done",
     SWITCH(">")},
    {"Jedis",
     {{"CLIENT SETINFO LIB-NAME jedis", TOLERATED}, {GMA, ADDRESS}},
     "SUBSCRIBE +switch-master",
     SWITCH("\\*")},
    {"Lettuce",
     {{"HELLO 3 AUTH default any SETNAME app", HELLO("%", "3")},
      {"CLIENT MAINT_NOTIFICATIONS on", TOLERATED},
      {GMA, ADDRESS},
      {"SENTINEL MASTER " MASTER, "^" MASTER_RECORD("%") "$"},
      {"SENTINEL REPLICAS " MASTER, FOLLOWER("%")}},
     "PSUBSCRIBE *",
     "^> \\$pmessage \\$\\* \\$\\+slave" NEW_REPLICA},
    {"Redisson",
     {{"PING", PONG},
      {"CLIENT SETNAME app", OK},
      {GMA, ADDRESS},
      {"SENTINEL SLAVES " MASTER, FOLLOWER("\\*")},
      {"SENTINEL SENTINELS " MASTER, PEERS("\\*")}},
     NULL,
     NULL},
    {"StackExchange.Redis",
     {{"HELLO 3", HELLO("%", "3")},
      {"SENTINEL MASTERS", "^\\* " MASTER_RECORD("%") "end $"},
      {"INFO replication", "^[=$] $"},
      {"INFO server", " redis_version:[0-9]+\\.[0-9]+\\.[0-9]+ .*redis_mode:sentinel .*run_id:"},
      {"PING", PONG},
      {GMA, ADDRESS},
      {"SENTINEL REPLICAS " MASTER, FOLLOWER("%")},
      {"SENTINEL SENTINELS " MASTER, PEERS("%")}},
     "SUBSCRIBE +switch-master +sentinel __Booksleeve_MasterChanged",
     SWITCH(">")},
    {"redis-client",
     {{"HELLO 3", HELLO("%", "3")},
      {"CLIENT SETNAME app", OK},
      {GMA, ADDRESS},
      {"SENTINEL sentinels " MASTER, PEERS("%")},
      {"SENTINEL replicas " MASTER, FOLLOWER("%")}},
     NULL,
     NULL},
    {"Predis 3",
     {{"HELLO 2 SETNAME predis", HELLO("\\*", "2")},
      {"CLIENT SETINFO LIB-NAME predis", TOLERATED},
      {GMA, ADDRESS},
      {"SENTINEL slaves " MASTER, FOLLOWER("\\*")},
      {"SENTINEL sentinels " MASTER, PEERS("\\*")}},
     NULL,
     NULL},
    {"phpredis",
     {{"PING", PONG},
      {"SENTINEL ckquorum " MASTER, "^\\+OK 3 usable Sentinels\\."},
      {"SENTINEL flushconfig", OK},
      {"SENTINEL myid", "^\\$[0-9a-f]{40} $"},
      {"SENTINEL master " MASTER, "^" MASTER_RECORD("\\*") "$"},
      {"SENTINEL master other", "^-ERR No such master with that name $"},
      {"SENTINEL get-master-addr-by-name other", "^\\*-1 $"},
      {"SENTINEL reset other", "^:0 $"},
      {GMA, ADDRESS}},
     NULL,
     NULL},
    {"redis-rs",
     {{"CLIENT SETINFO LIB-NAME redis-rs", TOLERATED},
      {"ROLE", "^\\* \\$sentinel \\* \\$" MASTER " end end $"},
      {"SENTINEL MASTERS", "^\\* " MASTER_RECORD("\\*") "end $"},
      {"SENTINEL SLAVES " MASTER, FOLLOWER("\\*")}},
     NULL,
     NULL},
    {"rueidis",
     {{"HELLO 3", HELLO("%", "3")},
      {"CLIENT TRACKING ON OPTIN", OK},
      {"CLIENT NO-EVICT ON", OK},
      {"CLIENT NO-TOUCH ON", OK},
      {"CLIENT CAPA redirect", OK},
      {"UNSUBSCRIBE +sentinel", "^> \\$unsubscribe \\$\\+sentinel :0 end $"},
      {"PING", PONG},
      {"SUBSCRIBE +reboot", "^> \\$subscribe \\$\\+reboot :1 end $"},
      {"SENTINEL SENTINELS " MASTER, PEERS("%")},
      {GMA, ADDRESS},
      {"SENTINEL REPLICAS " MASTER, FOLLOWER("%")},
      {"PING", PONG}},
     "SUBSCRIBE +sentinel +slave -sdown +sdown +switch-master +reboot",
     SWITCH(">")},
};

static const char *one_line(const struct reply *reply)
{
    ck_assert_msg(reply->type != REPLY_NONE, "no reply: %s", reply->text);
    return pattern_replace(reply_lines(reply, false), "(\n)", " ");
}

static bool fits(const char *text, const char *pattern, const struct node *master)
{
    return pattern_matches(pattern_replace(pattern, "(\\{master})", textf("%d", master->port)),
                           text);
}

/* Sends the steps as one pipeline. The caller gets the connection. */
static struct conn *play(const struct replay *replay, const struct node *sentinel,
                         const struct node *master)
{
    struct conn *conn = node_connect(sentinel);
    const struct step *end = replay->steps;
    for (; end < replay->steps + STEPS_MAX && end->command; end++)
        conn_send(conn, "%s", end->command);
    for (const struct step *step = replay->steps; step < end; step++) {
        const char *text = one_line(conn_read(conn));
        ck_assert_msg(fits(text, step->reply, master), "%s: %s: %.900s", replay->client,
                      step->command, text);
    }
    return conn;
}

TEST_EACH(a_replayed_client_follows, COUNT_OF(replays))
{
    const struct replay *replay = &replays[_i];
    struct cluster *c = CLUSTER(0);
    struct conn *subscriber[] = {play(replay, c->sentinel[0], c->server[0]),
                                 play(replay, c->sentinel[1], c->server[0])};
    for (int i = 0; replay->subscribe && i < COUNT_OF(subscriber); i++)
        ck_assert(
            text_has(one_line(conn_ask(subscriber[i], "%s", replay->subscribe)), "subscribe"));

    const struct node *master = mixed_fail_over(c, c->sentinel[0], FAULT_CRASH);
    for (int i = 0; replay->subscribe && i < COUNT_OF(subscriber); i++)
        AWAIT(fits(one_line(conn_read(subscriber[i])), replay->event, master));
    cluster_await_settled(c, 0);
    for (int i = 0; i < COUNT_OF(subscriber); i++) {
        const struct node *sentinel = c->sentinel[i];
        AWAIT(fits(one_line(ask(sentinel, "SENTINEL SLAVES " MASTER)), FOLLOWER("\\*"), master));
        AWAIT(text_is(master_field(sentinel, MASTER, "flags"), "master") &&
              *master_field(sentinel, MASTER, "runid"));
        play(replay, sentinel, master);
    }
}

/* ---- Launchers ---- */

/* Starts a sentinel through a link of that name, with these words after its file. */
static void launch(struct node *sentinel, const char *name, const char *word, const char *next)
{
    const char *link = textf("%s/%s", sentinel->folder, name);
    unlink(link);
    ck_assert_int_eq(symlink(sentinel->program, link), 0);
    node_spawn(sentinel, ARGV(link, sentinel->config, word, next));
    node_await_up(sentinel);
}

static const char *fixed_id(int index)
{
    return textf("%040d", index + 1);
}

static void write_bitnami_chart_config(const struct cluster *c, int index, const char *script)
{
    const struct node *sentinel = c->sentinel[index];
    file_put(sentinel->config,
             "dir \"%s\"\nport %d\nbind 127.0.0.1\n"
             "sentinel monitor " MASTER " localhost %d 2\n"
             "sentinel down-after-milliseconds " MASTER " 1000\n"
             "sentinel failover-timeout " MASTER " 180000\nsentinel parallel-syncs " MASTER " 1\n"
             "# User-supplied sentinel configuration:\n# End of sentinel configuration\n"
             "sentinel auth-pass " MASTER " word\nrequirepass word\nsentinel myid %s\n"
             "sentinel client-reconfig-script " MASTER " %s\n",
             sentinel->folder, sentinel->port, c->server[0]->port, fixed_id(index), script);
    for (int i = 0; i < c->sentinels; i++)
        if (i != index)
            node_configure(sentinel, "sentinel known-sentinel " MASTER " localhost %d %s",
                           c->sentinel[i]->port, fixed_id(i));
    for (int i = 1; i < c->servers; i++)
        node_configure(sentinel, "sentinel known-replica " MASTER " localhost %d",
                       c->server[i]->port);
    node_configure(sentinel,
                   "\nsentinel announce-hostnames yes\nsentinel resolve-hostnames yes\n"
                   "sentinel announce-port %d\nsentinel announce-ip localhost",
                   sentinel->port);
}

TEST(the_bitnami_chart_moves_a_paused_master_and_reads_the_file)
{
    struct cluster *c = CLUSTER_NEW(.server_password = "word", .sentinel_password = "word",
                                    .server_config = "replica-announce-ip localhost\n"
                                                     "bind 127.0.0.1 -::1");
    const char *script = textf("%s/reconfigure", c->folder);
    file_put(script, "#!/bin/sh\necho \"$4 $6 $7\" >>\"$0.out\"\n");
    ck_assert_int_eq(chmod(script, 0755), 0);
    cluster_start_servers(c);
    for (int i = 0; i < c->sentinels; i++) {
        write_bitnami_chart_config(c, i, script);
        node_configure(c->sentinel[i], "bind 127.0.0.1 -::1");
        launch(c->sentinel[i], "redis-server", "--sentinel", NULL);
    }
    cluster_await_discovery(c);

    must(c->server[0], "CLIENT PAUSE 22000 WRITE");
    AWAIT(text_is(ask(c->sentinel[0], "SENTINEL failover " MASTER)->text, "OK"));
    const struct node *master = cluster_await_failover(c, 0, c->server[0]);
    const char *words = textf("localhost %d\n", master->port);
    for (int i = 0; i < c->sentinels; i++) {
        ck_assert_str_eq(reply_at(must(c->sentinel[i], GMA), 0)->text, "localhost");
        AWAIT(text_is(run_shell("awk '/monitor/ { print $4, $5 }' %s", c->sentinel[i]->config).out,
                      words));
    }
    AWAIT(text_count(file_text(textf("%s.out", script)), textf("localhost %s", words)) == 3);
}

TEST(the_bitnami_image_starts_and_fails_over)
{
    struct cluster *c = CLUSTER_NEW(0);
    cluster_start_servers(c);
    for (int i = 0; i < c->sentinels; i++) {
        struct node *sentinel = c->sentinel[i];
        file_append(sentinel->config,
                    "protected-mode no\nloglevel notice\nacllog-max-len 128\ndaemonize yes\n"
                    "pidfile %s/pid\nlogfile \"\"\nsentinel deny-scripts-reconfig yes\n"
                    "requirepass \"a\\\\b $c\"\nSENTINEL resolve-hostnames yes\n"
                    "SENTINEL master-reboot-down-after-period " MASTER " 0",
                    sentinel->folder);
        sentinel->password = "a\\\\b $c";
        launch(sentinel, "redis-sentinel", "--daemonize", "no");
        ck_assert_int_eq(text_number(file_text(textf("%s/pid", sentinel->folder))), sentinel->pid);
    }
    cluster_await_discovery(c);
    mixed_fail_over(c, c->sentinel[0], FAULT_CRASH);
}

static void launch_redis_ha(const struct cluster *c, int index, const struct node *master)
{
    struct node *sentinel = c->sentinel[index];
    file_put(sentinel->config,
             "sentinel myid %s\nsentinel monitor " MASTER " 127.0.0.1 %d 2 \ndir \"%s\"\nport %d\n"
             "bind 127.0.0.1\n    sentinel down-after-milliseconds " MASTER " 1000\n"
             "    sentinel failover-timeout " MASTER " 180000\n    maxclients 10000\n"
             "    sentinel parallel-syncs " MASTER " 5\n"
             "sentinel announce-ip 127.0.0.1\nsentinel announce-port %d\n",
             fixed_id(index), master->port, sentinel->folder, sentinel->port, sentinel->port);
    launch(sentinel, "redis-sentinel", NULL, NULL);
}

TEST(redis_ha_regenerates_every_file_and_fails_over_again)
{
    struct cluster *c = CLUSTER_NEW(0);
    cluster_start_servers(c);
    for (int i = 0; i < c->sentinels; i++)
        launch_redis_ha(c, i, c->server[0]);
    cluster_await_discovery(c);
    const struct node *master = mixed_fail_over(c, c->sentinel[0], FAULT_PLANNED);
    cluster_await_settled(c, 0);
    for (int i = 0; i < c->sentinels; i++) {
        node_kill(c->sentinel[i]);
        launch_redis_ha(c, i, master);
        cluster_await_discovery(c);
        AWAIT(text_is(master_field(c->sentinel[i], MASTER, "config-epoch"), "1"));
    }
    mixed_fail_over(c, c->sentinel[1], FAULT_CRASH);

    for (int i = 0; i < c->servers; i++)
        node_kill(c->server[i]);
    AWAIT(text_has(ask(c->sentinel[2], "sentinel failover " MASTER)->text, "NOGOODSLAVE"));
}

TEST(the_spotahome_operator_replaces_a_placeholder_and_resets)
{
    struct cluster *c = CLUSTER_NEW(.server_password = "word");
    const int placeholder = port_reserve();
    const char *healthy = "status=ok,address=127.0.0.1:{master},slaves=2,sentinels=3";
    cluster_start_servers(c);
    for (int i = 0; i < c->sentinels; i++) {
        struct node *sentinel = c->sentinel[i];
        file_put(sentinel->config,
                 "port %d\nbind 127.0.0.1\nsentinel monitor " MASTER " 127.0.0.1 %d 2\n"
                 "sentinel down-after-milliseconds " MASTER " 1000\n"
                 "sentinel failover-timeout " MASTER " 3000\nsentinel parallel-syncs " MASTER " 2",
                 sentinel->port, placeholder);
        launch(sentinel, "redis-server", "--sentinel", NULL);
        const struct reply *record = must(sentinel, "SENTINEL master " MASTER);
        ck_assert_str_eq(reply_at(record, 3)->text, "127.0.0.1");
        ck_assert_int_eq(reply_at(record, 5)->integer, placeholder);
        must(sentinel, "SENTINEL REMOVE " MASTER);
        must(sentinel, "SENTINEL MONITOR " MASTER " 127.0.0.1 %d 2", c->server[0]->port);
        must(sentinel, "SENTINEL SET " MASTER " auth-pass word");
        must(sentinel, "SENTINEL set " MASTER " down-after-milliseconds 1000");
        must(sentinel, "SENTINEL set " MASTER " failover-timeout 10000");
    }
    cluster_await_discovery(c);
    for (int i = 0; i < c->sentinels; i++) {
        const struct node *sentinel = c->sentinel[i];
        ck_assert(fits(must(sentinel, "INFO sentinel")->text, healthy, c->server[0]));
        ck_assert_str_eq(must(sentinel, "SENTINEL reset *")->raw, ":1\r\n");
        cluster_await_discovery(c);
        ck_assert(fits(must(sentinel, "INFO sentinel")->text, healthy, c->server[0]));
    }
    mixed_fail_over(c, c->sentinel[0], FAULT_PLANNED);
}

/* Only its paths, its addresses and its wish to run in the background are changed. */
TEST(debians_packaged_file_loads)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .quorum = 1);
    struct node *sentinel = c->sentinel[0];
    const char *cache = env_or("XDG_CACHE_HOME", textf("%s/.cache", env_or("HOME", "")));
    const char *text = file_text(textf("%s/sentinel-test/debian/etc/redis/sentinel.conf", cache));
    ck_assert(pattern_matches("^sentinel monitor " MASTER " 127.0.0.1 6379 2$", text));
    text = pattern_replace(text, "^sentinel monitor .* (6379)", textf("%d", c->server[0]->port));
    text = pattern_replace(text, "^port (26379)", textf("%d\nbind 127.0.0.1", sentinel->port));
    text = pattern_replace(text, "^(pidfile|logfile) (/.*/)", textf("%s/", sentinel->folder));
    text = pattern_replace(text, "^dir (/.*)", sentinel->folder);
    file_put(sentinel->config, "%s", pattern_replace(text, "^daemonize (yes)", "no"));
    cluster_start(c);
    must(sentinel, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    mixed_fail_over(c, sentinel, FAULT_CRASH);
}
