#include "harness.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum {
    DEFAULT_DOWN_AFTER_MS = 1000,
    GROUPS_CHECKED_IN_DETAIL = 8,
    DISCOVERY_MS_PER_GROUP = 200,
    STARTING_MAX = 8,
};

static char *keep(const char *text)
{
    const size_t bytes = strlen(text) + 1;
    return memcpy(must_calloc(bytes), text, bytes);
}

static const char *make_folder(const char *parent, const char *name)
{
    const char *path = keep(textf("%s/%s", parent, name));
    if (mkdir(path, 0755) == -1)
        harness_fail("cannot make %s: %s", path, strerror(errno));
    return path;
}

const char *group_name(int group)
{
    return group == 0 ? MASTER : textf("master%d", group);
}

struct node *cluster_server(const struct cluster *cluster, int group, int index)
{
    for (int i = 0; i < cluster->servers; i++)
        if (cluster->server[i]->group == group && index-- == 0)
            return cluster->server[i];
    harness_fail("group %d has too few servers", group);
}

struct node *cluster_node_at(const struct cluster *cluster, int port)
{
    for (int i = 0; i < cluster->servers; i++)
        if (cluster->server[i]->port == port)
            return cluster->server[i];
    for (int i = 0; i < cluster->sentinels; i++)
        if (cluster->sentinel[i]->port == port)
            return cluster->sentinel[i];
    return NULL;
}

/* `place` counts round the network hosts. */
static struct node *new_node(const struct cluster *cluster, const char *name, const char *program,
                             int place)
{
    const struct cluster_options *options = &cluster->options;
    const char *loopback = options->ipv6 ? "::1" : "127.0.0.1";
    struct node *node = must_calloc(sizeof *node);
    node->name = keep(name);
    node->program = program;
    node->group = NONE;
    node->host = options->hosts ? 1 + place % options->hosts : 0;
    node->address = node->host ? host_address(node->host) : loopback;
    node->port = port_reserve();
    node->folder = make_folder(cluster->folder, name);
    node->config = keep(textf("%s/%s.conf", node->folder, name));
    node->log = keep(textf("%s/%s.log", cluster->folder, name));
    node_configure(node, "port %d\nbind %s\ndir %s", node->port, node->address, node->folder);
    if (node->host)
        node_configure(node, "protected-mode no");
    return node;
}

static void free_node(struct node *node)
{
    free((void *)node->name);
    free((void *)node->folder);
    free((void *)node->config);
    free((void *)node->log);
    free(node);
}

struct node *cluster_add_server(struct cluster *cluster, const struct node *master)
{
    const struct cluster_options *options = &cluster->options;
    const int index = cluster->servers;
    struct node *node = new_node(cluster, textf("server%d", index), options->server_program, index);
    cluster->server = must_realloc(cluster->server, (size_t)(index + 1) * sizeof(struct node *));
    cluster->server[cluster->servers++] = node;
    node->kind = NODE_SERVER;
    node->password = options->server_password;
    /* Without rdb-del-sync-files, a replica would restart from the file of its last full sync. */
    node_configure(node, "save \"\"\nappendonly no\nrdb-del-sync-files yes\n"
                         "repl-diskless-sync-delay 0");
    if (node->password)
        node_configure(node, "requirepass \"%s\"\nmasterauth \"%s\"", node->password,
                       node->password);
    if (master) {
        node->group = master->group;
        node_configure(node, "replicaof %s %d", master->address, master->port);
    }
    if (options->server_config)
        node_configure(node, "%s", options->server_config);
    return node;
}

static void configure_group(const struct cluster *cluster, const struct node *node, int group)
{
    const struct cluster_options *options = &cluster->options;
    const struct node *master = cluster_server(cluster, group, 0);
    const char *name = group_name(group);
    node_configure(node, "sentinel monitor %s %s %d %d", name, master->address, master->port,
                   options->quorum);
    if (options->down_after_ms)
        node_configure(node, "sentinel down-after-milliseconds %s %d", name,
                       options->down_after_ms);
    if (options->failover_timeout_ms)
        node_configure(node, "sentinel failover-timeout %s %d", name, options->failover_timeout_ms);
    if (options->server_password)
        node_configure(node, "sentinel auth-pass %s \"%s\"", name, options->server_password);
    for (const char *line = options->master_config; line && *line; line += strspn(line, "\n")) {
        const int word = (int)strcspn(line, " \n");
        const int length = (int)strcspn(line, "\n");
        node_configure(node, "sentinel %.*s %s%.*s", word, line, name, length - word, line + word);
        line += length;
    }
}

struct node *cluster_add_sentinel(struct cluster *cluster, enum node_kind kind)
{
    const struct cluster_options *options = &cluster->options;
    const int index = cluster->sentinels;
    if (index == SENTINELS_MAX)
        harness_fail("too many sentinels");
    struct node *node = new_node(cluster, textf("sentinel%d", index),
                                 kind == NODE_STOCK ? options->stock_program : options->our_program,
                                 index + (options->apart ? cluster->servers : 0));
    cluster->sentinel[cluster->sentinels++] = node;
    node->kind = kind;
    node->password = options->sentinel_password;
    if (node->password)
        node_configure(node, "requirepass \"%s\"", node->password);
    for (int group = 0; group < options->masters; group++)
        configure_group(cluster, node, group);
    if (options->sentinel_config)
        node_configure(node, "%s", options->sentinel_config);
    return node;
}

static void destroy(void *object)
{
    struct cluster *cluster = object;
    for (int i = 0; i < cluster->sentinels; i++) {
        struct node *node = cluster->sentinel[i];
        if (node->kind == NODE_OURS)
            node_stop(node);
        node_kill(node);
        free_node(node);
    }
    for (int i = 0; i < cluster->servers; i++)
        node_signal(cluster->server[i], SIGKILL);
    for (int i = 0; i < cluster->servers; i++) {
        node_await_exit(cluster->server[i]);
        free_node(cluster->server[i]);
    }
    free((void *)cluster->options.server_program);
    free((void *)cluster->options.stock_program);
    free((void *)cluster->options.our_program);
    free((void *)cluster->folder);
    free((void *)cluster->server);
    free(cluster);
}

void cluster_stop(struct cluster *cluster)
{
    harness_finish_through(cluster);
}

static int or_default(int value, int fallback)
{
    if (value == NONE)
        return 0;
    return value ? value : fallback;
}

static struct cluster_options with_defaults(struct cluster_options options)
{
    options.masters = or_default(options.masters, 1);
    options.replicas = or_default(options.replicas, 2);
    options.sentinels = or_default(options.sentinels, 3);
    options.quorum = or_default(options.quorum, options.sentinels / 2 + 1);
    options.down_after_ms = or_default(options.down_after_ms, DEFAULT_DOWN_AFTER_MS);
    options.server_program =
        keep(options.server_program ? options.server_program : server_program());
    options.stock_program = keep(options.stock_program ? options.stock_program : stock_program());
    options.our_program = keep(options.our_program ? options.our_program : our_program());
    return options;
}

struct cluster *cluster_new(struct cluster_options options)
{
    static int made;
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
    if (options.ipv6 && !text_has(file_text("/proc/net/if_inet6"), " lo\n"))
        harness_skip("this machine has no IPv6 loopback");
    if (options.hosts)
        hosts_create(options.hosts);

    struct cluster *cluster = must_calloc(sizeof *cluster);
    cluster->options = with_defaults(options);
    cluster->folder = make_folder(harness_folder(), textf("cluster%d", made++));
    harness_defer(destroy, cluster);
    for (int group = 0; group < cluster->options.masters; group++) {
        struct node *master = cluster_add_server(cluster, NULL);
        master->group = group;
        for (int i = 0; i < cluster->options.replicas; i++)
            cluster_add_server(cluster, master);
    }
    for (int i = 0; i < cluster->options.sentinels; i++)
        cluster_add_sentinel(cluster, options.stock >> (unsigned)i & 1U ? NODE_STOCK : NODE_OURS);
    return cluster;
}

static const struct node *first_master_of(const struct cluster *cluster, const struct node *server)
{
    return server->group == NONE ? server : cluster_server(cluster, server->group, 0);
}

/* A few at a time: a thousand starting at once would starve the rest of the machine. */
static void start_servers_in_role(const struct cluster *cluster, bool masters)
{
    for (int next = 0; next < cluster->servers;) {
        struct node *starting[STARTING_MAX];
        int count = 0;
        for (; next < cluster->servers && count < STARTING_MAX; next++) {
            struct node *server = cluster->server[next];
            if (!server->pid && (first_master_of(cluster, server) == server) == masters) {
                node_spawn(server, NULL);
                starting[count++] = server;
            }
        }
        while (count > 0)
            node_await_up(starting[--count]);
    }
}

void cluster_start_servers(struct cluster *cluster)
{
    /* Masters first, because a replica that finds no master waits a second to try again. */
    start_servers_in_role(cluster, true);
    start_servers_in_role(cluster, false);
    for (int i = 0; i < cluster->servers; i++) {
        const struct node *master = first_master_of(cluster, cluster->server[i]);
        if (master != cluster->server[i])
            server_await_sync(cluster->server[i], master);
    }
}

void cluster_start_sentinels(struct cluster *cluster)
{
    for (int i = 0; i < cluster->sentinels; i++)
        if (!cluster->sentinel[i]->pid)
            node_spawn(cluster->sentinel[i], NULL);
    for (int i = 0; i < cluster->sentinels; i++)
        node_await_up(cluster->sentinel[i]);
}

struct cluster *cluster_start(struct cluster *cluster)
{
    cluster_start_servers(cluster);
    cluster_start_sentinels(cluster);
    cluster_await_discovery(cluster);
    return cluster;
}

static bool is_live(struct node *node)
{
    return node_is_running(node) && !node->frozen;
}

static bool has_reached(const struct reply *records, const struct node *member)
{
    const struct reply *record = reply_find(records, "port", textf("%d", member->port));
    if (member->kind != NODE_SERVER)
        return text_is(reply_field(record, "flags"), "sentinel");
    return text_is(reply_field(record, "flags"), "slave") &&
           text_is(reply_field(record, "master-link-status"), "ok");
}

static bool knows_group(const struct cluster *cluster, const struct node *sentinel, int group)
{
    const char *name = group_name(group);
    const struct reply *master = ask(sentinel, "SENTINEL MASTER %s", name);
    const struct reply *replicas = ask(sentinel, "SENTINEL REPLICAS %s", name);
    const struct reply *peers = ask(sentinel, "SENTINEL SENTINELS %s", name);
    if (!text_is(reply_field(master, "flags"), "master") || !*reply_field(master, "runid"))
        return false;
    for (int i = 0; i < cluster->servers; i++) {
        struct node *server = cluster->server[i];
        if (server->group == group && server->port != reply_get(master, "port")->integer &&
            is_live(server) && !has_reached(replicas, server) &&
            node_info_number(server, "replica_announced") != 0)
            return false;
    }
    for (int i = 0; i < cluster->sentinels; i++) {
        struct node *peer = cluster->sentinel[i];
        if (peer != sentinel && is_live(peer) && !has_reached(peers, peer))
            return false;
    }
    return true;
}

/* Of many groups, INFO's counts stand for all but the last few. */
static bool knows_all(const struct cluster *cluster, const struct node *sentinel)
{
    const int groups = cluster->options.masters;
    const int first = groups > GROUPS_CHECKED_IN_DETAIL ? groups - GROUPS_CHECKED_IN_DETAIL : 0;
    const char *counts =
        textf("slaves=%d,sentinels=%d\r", cluster->options.replicas, cluster->sentinels);
    if (first > 0 && text_count(ask(sentinel, "INFO sentinel")->text, counts) < groups)
        return false;
    for (int group = first; group < groups; group++)
        if (!knows_group(cluster, sentinel, group))
            return false;
    return true;
}

bool cluster_is_discovered(const struct cluster *cluster)
{
    for (int i = 0; i < cluster->sentinels; i++)
        if (is_live(cluster->sentinel[i]) && !knows_all(cluster, cluster->sentinel[i]))
            return false;
    return true;
}

void cluster_await_discovery(const struct cluster *cluster)
{
    const int limit_ms = AWAIT_LIMIT_MS + DISCOVERY_MS_PER_GROUP * cluster->options.masters;
    WHILE_NOT (limit_ms, cluster_is_discovered(cluster))
        harness_fail("the sentinels did not discover every replica and each other");
}

struct node *cluster_master(const struct cluster *cluster, int group)
{
    int port = 0;
    for (int i = 0; i < cluster->sentinels; i++) {
        if (!is_live(cluster->sentinel[i]))
            continue;
        const int named = named_port(cluster->sentinel[i], group_name(group));
        if (port && named != port)
            return NULL;
        port = named;
    }
    struct node *master = cluster_node_at(cluster, port);
    return master && is_live(master) && server_is_master(master) ? master : NULL;
}

struct node *cluster_await_failover(const struct cluster *cluster, int group,
                                    const struct node *old)
{
    struct node *master = NULL;
    WHILE_NOT (AWAIT_LIMIT_MS, (master = cluster_master(cluster, group)) && master != old)
        harness_fail("the sentinels did not agree on a new master for %s", group_name(group));
    return master;
}

struct node *cluster_settled(const struct cluster *cluster, int group)
{
    struct node *master = cluster_master(cluster, group);
    for (int i = 0; master && i < cluster->servers; i++) {
        struct node *server = cluster->server[i];
        if (server->group == group && server != master && is_live(server) &&
            !server_follows(server, master))
            return NULL;
    }
    return master;
}

enum { SETTLE_ROUNDS = 20 };

/* Whether every live replica has reached that offset. */
static bool has_flowed(const struct cluster *cluster, const struct node *master, int64_t offset)
{
    for (int i = 0; i < cluster->servers; i++) {
        struct node *server = cluster->server[i];
        if (server->group == master->group && server != master && is_live(server) &&
            node_info_number(server, "slave_repl_offset") < offset)
            return false;
    }
    return true;
}

/* A failover that was already under way may move the master again, and the wait then starts over.
 */
struct node *cluster_await_settled(const struct cluster *cluster, int group)
{
    for (int round = 0; round < SETTLE_ROUNDS; round++) {
        struct node *master = NULL;
        WHILE_NOT (AWAIT_LIMIT_MS, (master = cluster_settled(cluster, group)))
            harness_fail("%s did not settle on one master, named and followed by all",
                         group_name(group));
        if (has_flowed(cluster, master, INT64_MAX))
            return master; /* it has no live replica */
        /* A link is up before the stream flows. A message that changes no key shows that it does.
         */
        ask(master, "PUBLISH harness sync");
        const int64_t offset = node_info_number(master, "master_repl_offset");
        WHILE_NOT (AWAIT_LIMIT_MS,
                   has_flowed(cluster, master, offset) || cluster_settled(cluster, group) != master)
            harness_fail("the replicas do not catch up with %s", master->name);
        if (has_flowed(cluster, master, offset) && cluster_settled(cluster, group) == master)
            return master;
    }
    harness_fail("%s keeps changing its master", group_name(group));
}
