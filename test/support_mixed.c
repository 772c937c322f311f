#include "support_mixed.h"

#include <check.h>
#include <string.h>

void mixed_set_kind(const struct cluster *cluster, struct node *sentinel, enum node_kind kind)
{
    sentinel->kind = kind;
    sentinel->program =
        kind == NODE_STOCK ? cluster->options.stock_program : cluster->options.our_program;
}

void mixed_appoint(const struct cluster *cluster, const struct node *leader)
{
    for (int i = 0; i < cluster->sentinels; i++)
        must(cluster->sentinel[i], "SENTINEL SET " MASTER " quorum %d",
             cluster->sentinel[i] == leader ? cluster->options.quorum : cluster->sentinels + 1);
}

struct node *mixed_fail_over(struct cluster *cluster, const struct node *leader, enum fault fault)
{
    struct node *old = cluster_await_settled(cluster, 0);
    const int64_t old_epoch = text_number(master_field(leader, MASTER, "config-epoch"));
    const char *written = must(old, "INCR failovers")->text;
    cluster_await_settled(cluster, 0);
    mixed_appoint(cluster, leader);
    struct watch *events[SENTINELS_MAX] = {0};
    for (int i = 0; i < cluster->sentinels; i++)
        events[i] = watch_start(cluster->sentinel[i]);

    if (fault == FAULT_CRASH)
        node_kill(old);
    else if (fault == FAULT_FREEZE)
        node_freeze(old);
    else /* Stock refuses while its last INFO from the replicas is over five seconds old. */
        AWAIT(text_is(ask(leader, "SENTINEL FAILOVER " MASTER)->text, "OK"));

    struct node *promoted = cluster_await_failover(cluster, 0, old);
    const char *change =
        textf(MASTER " %s %d %s %d", old->address, old->port, promoted->address, promoted->port);
    for (int i = 0; i < cluster->sentinels; i++)
        ck_assert_str_eq(watch_await(events[i], "+switch-master", NULL)->text, change);
    const char *epoch = master_field(leader, MASTER, "config-epoch");
    ck_assert_int_gt(text_number(epoch), old_epoch);
    for (int i = 0; i < cluster->sentinels; i++) {
        const struct node *sentinel = cluster->sentinel[i];
        ck_assert_str_eq(master_field(sentinel, MASTER, "config-epoch"), epoch);
        ck_assert_int_eq(watch_count(events[i], "+promoted-slave", NULL), sentinel == leader);
        watch_stop(events[i]);
        must(sentinel, "SENTINEL SET " MASTER " quorum %d", cluster->options.quorum);
    }
    ck_assert_str_eq(must(promoted, "GET failovers")->text, written);
    return promoted;
}

static int64_t saved_number(const struct node *sentinel, const char *directive)
{
    const char *line = strstr(file_text(sentinel->config), directive);
    ck_assert_msg(line != NULL, "%s has not saved \"%s\"", sentinel->name, directive);
    return text_number(line + strlen(directive));
}

static const char *identity(const struct node *sentinel)
{
    must(sentinel, "SENTINEL FLUSHCONFIG");
    const struct reply *master = must(sentinel, "SENTINEL MASTER " MASTER);
    return textf("id %s, master %s, config epoch %s, current epoch %lld, voted in %lld, "
                 "%s replicas, %s peers, quorum %s, down after %s",
                 must(sentinel, "SENTINEL MYID")->text, reply_field(master, "port"),
                 reply_field(master, "config-epoch"),
                 (long long)saved_number(sentinel, "sentinel current-epoch "),
                 (long long)saved_number(sentinel, "sentinel leader-epoch " MASTER " "),
                 reply_field(master, "num-slaves"), reply_field(master, "num-other-sentinels"),
                 reply_field(master, "quorum"), reply_field(master, "down-after-milliseconds"));
}

/* Valkey keeps a peer's master_down flag long after a failover. */
static bool hears(const struct node *sentinel, const struct node *peer)
{
    const char *flags = member_field(sentinel, MASTER, peer, "flags");
    return text_is(flags, "sentinel") || text_is(flags, "sentinel,master_down");
}

void mixed_roll(struct cluster *cluster, enum node_kind kind)
{
    for (int i = 0; i < cluster->sentinels; i++) {
        struct node *sentinel = cluster->sentinel[i];
        const char *before = identity(sentinel);
        ck_assert_int_eq(node_stop(sentinel), 0);
        mixed_set_kind(cluster, sentinel, kind);
        node_start(sentinel);
        ck_assert_str_eq(identity(sentinel), before);
        for (int k = 0; k < cluster->sentinels; k++)
            AWAIT(k == i ||
                  (hears(sentinel, cluster->sentinel[k]) && hears(cluster->sentinel[k], sentinel)));
    }
}
