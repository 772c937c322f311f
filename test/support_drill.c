#include "support_drill.h"

#include <string.h>

const char *flavour(int index)
{
    static const char *const names[FLAVOURS] = {"system", "redis6", "redis8", "valkey9"};
    const char *only = env_or("FLAVOUR", NULL);
    if (only && index > 0)
        harness_skip("FLAVOUR is set");
    const char *name = only ? only : names[index];
    const char *program = flavour_program(name);
    if (!program && only)
        harness_fail("there is no %s: run test/setup.sh build %s", name, name);
    if (!program)
        harness_skip("test/setup.sh has not fetched %s", name);
    return program;
}

static bool is_live(const struct node *node)
{
    return node->pid && !node->frozen;
}

void tell_sentinels(const struct cluster *c, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *command = vtextf(format, arguments);
    va_end(arguments);
    for (int i = 0; i < c->sentinels; i++)
        if (is_live(c->sentinel[i]))
            must(c->sentinel[i], "%s", command);
}

static void each_sentinel(const struct cluster *c, void (*act)(struct node *node))
{
    for (int i = 0; i < c->sentinels; i++)
        act(c->sentinel[i]);
}

void kill_sentinels(const struct cluster *c)
{
    each_sentinel(c, node_kill);
}

void freeze_sentinels(const struct cluster *c)
{
    each_sentinel(c, node_freeze);
}

void thaw_sentinels(const struct cluster *c)
{
    each_sentinel(c, node_thaw);
}

void hasten_sentinels(const struct cluster *c)
{
    tell_sentinels(c, "SENTINEL DEBUG INFO-PERIOD 200");
}

static const char *field_of(const struct node *sentinel, const struct node *node, const char *key)
{
    return named_port(sentinel, MASTER) == node->port ? master_field(sentinel, MASTER, key)
                                                      : member_field(sentinel, MASTER, node, key);
}

static bool has_looked(const struct node *sentinel, const struct node *server, double since_ms)
{
    const double elapsed_ms = clock_ms() - since_ms;
    const int64_t age_ms = text_number(field_of(sentinel, server, "info-refresh"));
    return age_ms >= 0 && (double)age_ms + 1 < elapsed_ms;
}

void await_fresh_look(const struct cluster *c, const struct node *server)
{
    const double since_ms = clock_ms();
    for (int i = 0; i < c->sentinels; i++)
        if (is_live(c->sentinel[i]))
            AWAIT(has_looked(c->sentinel[i], server, since_ms));
}

int times_logged(const struct cluster *c, const char *part)
{
    int count = 0;
    for (int i = 0; i < c->sentinels; i++)
        count += text_count(node_log(c->sentinel[i]), part);
    return count;
}

void await_logged(const struct cluster *c, const char *part)
{
    WHILE_NOT (AWAIT_LIMIT_MS, times_logged(c, part) > 0)
        harness_fail("no sentinel logged \"%s\"", part);
}

void await_passed_over(const struct cluster *c, const struct node *replica)
{
    await_logged(c, textf("passed over %s:%d: ", replica->address, replica->port));
}

const char *sentinel_id(const struct node *sentinel)
{
    return must(sentinel, "SENTINEL MYID")->text;
}

struct node *sentinel_greeting(const struct cluster *c, const char *greeting)
{
    for (int i = 0; i < c->sentinels; i++)
        if (is_live(c->sentinel[i]) &&
            text_has(greeting, textf("sentinel-%.8s-", sentinel_id(c->sentinel[i]))))
            return c->sentinel[i];
    harness_fail("no sentinel began a link with %s", greeting);
}

int64_t config_epoch(const struct node *sentinel)
{
    return text_number(master_field(sentinel, MASTER, "config-epoch"));
}

int64_t peer_count(const struct node *sentinel)
{
    return text_number(master_field(sentinel, MASTER, "num-other-sentinels"));
}

bool is_flagged(const struct node *sentinel, const struct node *node, const char *flag)
{
    return text_has(field_of(sentinel, node, "flags"), flag);
}

const char *ask_vote(const struct node *sentinel, const struct node *master, int64_t epoch,
                     const char *candidate)
{
    const struct reply *ballot = must(sentinel, "SENTINEL is-master-down-by-addr %s %lld %s",
                                      address_words(master), (long long)epoch, candidate);
    return reply_at(ballot, 1)->text;
}

struct outcome status_of(const struct node *sentinel)
{
    return run(ARGV(our_program(), "status", textf("%s:%d", sentinel->address, sentinel->port)));
}

const char *address_words(const struct node *node)
{
    return textf("%s %d", node->address, node->port);
}

void replicate_key(const struct cluster *c, const struct node *master, const char *key)
{
    must(master, "SET %s 1", key);
    for (int i = 0; i < c->servers; i++)
        if (is_live(c->server[i]) && server_follows(c->server[i], master))
            AWAIT(has_key(c->server[i], key));
}

bool has_key(const struct node *server, const char *key)
{
    return ask(server, "EXISTS %s", key)->integer == 1;
}

/* The number after `name` in a line of INFO commandstats, or 0. */
static int64_t stat_in(const char *line, const char *name)
{
    const char *found = strstr(line, name);
    return found ? text_number(found + strlen(name)) : 0;
}

static const char *command_stats(const struct node *server, const char *command)
{
    return info_field(must(server, "INFO commandstats")->text, textf("cmdstat_%s", command));
}

static int64_t commands_obeyed(const struct node *server, const char *command)
{
    const char *line = command_stats(server, command);
    return stat_in(line, "calls=") - stat_in(line, "failed_calls=");
}

int64_t commands_rejected(const struct node *server, const char *command)
{
    return stat_in(command_stats(server, command), "rejected_calls=");
}

int64_t role_changes(const struct node *server)
{
    return commands_obeyed(server, "slaveof") + commands_obeyed(server, "replicaof");
}

void replica_detach(const struct node *replica)
{
    must(replica, "CONFIG SET masterauth detached");
    must(replica, "CLIENT KILL TYPE master");
}

void replica_attach(const struct node *replica)
{
    must(replica, "CONFIG SET masterauth \"\"");
}

void replica_prefer(const struct node *replica)
{
    node_configure(replica, "replica-priority 1");
}

void node_unconfigure(const struct node *node, const char *pattern)
{
    file_put(node->config, "%s", run(ARGV("grep", "-v", pattern, node->config)).out);
}

struct node *crash_and_settle(const struct cluster *c, struct node *master)
{
    node_kill(master);
    return cluster_await_settled(c, master->group);
}

void await_settled_on(const struct cluster *c, const struct node *master)
{
    WHILE_NOT (AWAIT_LIMIT_MS, cluster_settled(c, 0) == master)
        harness_fail("the group did not settle on %s", master->name);
}

void assert_master_stays(const struct cluster *c, const struct node *master)
{
    for (struct patience quiet = patience_begin(QUIET_MS); patience_wait(&quiet); sleep_ms(100)) {
        for (int i = 0; i < c->sentinels; i++)
            if (is_live(c->sentinel[i]) && named_port(c->sentinel[i], MASTER) != master->port)
                harness_fail("%s no longer names %s", c->sentinel[i]->name, master->name);
        for (int i = 0; i < c->servers; i++) {
            const struct node *server = c->server[i];
            if (server != master && server->group == 0 && is_live(server) &&
                server_is_master(server))
                harness_fail("%s became a master", server->name);
        }
    }
}

void assert_nothing_lost(const struct cluster *c, struct writer *writer)
{
    cluster_await_settled(c, 0);
    writer_await(writer, clock_ms(), NULL);
    writer_stop(writer);
    const struct acks lost = writer_lost(writer, cluster_await_settled(c, 0));
    if (lost.count > 0)
        harness_fail("%d acknowledged writes were lost, the first by port %d", lost.count,
                     lost.ack[0].port);
}
