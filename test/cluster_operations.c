/* What operators and their platforms do to a group: addresses that are reused, renamed or
 * translated, volumes that vanish, and servers that are slow without being dead. */
#include "suites.h"
#include "support_drill.h"
#include "support_proxy.h"

#include <string.h>

#define DEBUGGABLE "enable-debug-command yes"

enum { SETTLE_MS = 5000 }; /* two rounds of hellos, and the reconciler's wait */

static void move_server(struct node *server, const char *address, int port)
{
    node_unconfigure(server, "^port\\|^bind");
    node_configure(server, "port %d\nbind %s", port, address);
    server->address = address;
    server->port = port;
}

/* ---- Two groups with one name ---- */

TEST(groups_do_not_merge_when_an_address_passes_from_one_to_the_other)
{
    const struct cluster *first = CLUSTER(0);
    struct cluster *second = CLUSTER(0);
    replicate_key(first, first->server[0], "first");
    replicate_key(second, second->server[0], "second");
    crash_and_settle(first, first->server[0]);

    struct node *heir = cluster_add_server(second, second->server[0]);
    move_server(heir, heir->address, first->server[0]->port);
    freeze_sentinels(first);
    node_start(heir);
    AWAIT(has_key(heir, "second"));
    thaw_sentinels(first);

    HOLDS_FOR(2 * SETTLE_MS, has_key(second->server[0], "second"));
    assert_master_stays(second, second->server[0]);
    ck_assert_int_eq(peer_count(second->sentinel[0]), 2);
    ck_assert_int_eq(peer_count(first->sentinel[0]), 2);
}

TEST(a_master_that_one_sentinel_is_told_to_watch_instead_keeps_its_data)
{
    struct cluster *c = CLUSTER(.sentinel_password = "secret");
    struct node *other = cluster_add_server(c, NULL);
    node_start(other);
    must(other, "SET other 1");
    replicate_key(c, c->server[0], "ours");
    must(c->sentinel[0], "SENTINEL REMOVE " MASTER);
    must(c->sentinel[0], "SENTINEL MONITOR " MASTER " %s 2", address_words(other));
    HOLDS_FOR(SETTLE_MS, has_key(other, "other"));
}

/* ---- A volume that is lost ---- */

TEST(a_master_that_lost_its_append_only_file_is_not_saved_by_one_early_write)
{
    const struct cluster *c =
        CLUSTER(.down_after_ms = PATIENT_MS, .server_config = "appendonly yes");
    struct node *master = c->server[0];
    for (int i = 0; i < 100; i++)
        must(master, "SET key%d 1", i);
    replicate_key(c, master, "precious");
    hasten_sentinels(c);
    await_fresh_look(c, master);
    node_configure(master, "repl-diskless-sync yes\nrepl-diskless-sync-delay 5");
    node_kill(master);
    run_shell("rm -r %s/appendonly*", master->folder);
    freeze_sentinels(c);
    node_start(master);
    must(master, "SET early 1");
    thaw_sentinels(c);
    ck_assert(has_key(cluster_await_settled(c, 0), "precious"));
}

/* ---- Slow, not dead ---- */

/* The id and address of the sentinel's connection for commands. */
static const char *commands_link(struct conn *server)
{
    const char *list = conn_ask(server, "CLIENT LIST")->text, *line = strstr(list, "-cmd ");
    ck_assert_ptr_nonnull(line);
    while (line > list && line[-1] != '\n')
        line--;
    return textf("%.*s", (int)(strstr(line, " laddr") - line), line);
}

TEST(a_master_that_answers_slowly_but_within_down_after_stays)
{
    const struct cluster *c = CLUSTER(.down_after_ms = 10000, .server_config = DEBUGGABLE);
    struct conn *hog = node_connect(c->server[0]);
    for (int i = 0; i < 4; i++)
        conn_ask(hog, "DEBUG SLEEP 4");
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
}

/* A busy server takes one round of its loop to accept a connection and another to answer on it. */
TEST_EACH(a_slow_server_keeps_the_connection_on_which_it_will_answer_first, 2)
{
    const struct cluster *c =
        CLUSTER(.sentinels = 1, .down_after_ms = 10000, .server_config = DEBUGGABLE);
    struct conn *hog = node_connect(c->server[_i]);
    const char *link = commands_link(hog);
    conn_ask(hog, "DEBUG SLEEP 7");
    await_fresh_look(c, c->server[_i]);
    ck_assert_str_eq(commands_link(hog), link);
}

/* Behind a proxy, the next connection can open and be just as quiet. */
TEST_EACH(a_connection_that_a_cut_has_left_quiet_is_replaced_long_before_down_after, 2)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .down_after_ms = PATIENT_MS);
    struct proxy *proxy = proxy_front(c->server[0]);
    cluster_start(c);
    for (int lost = 0; lost <= _i; lost++) {
        proxy_hold_before(proxy, "PING");
        proxy_await_catch(proxy);
    }
    AWAIT(text_is(master_field(c->sentinel[0], MASTER, "last-ping-sent"), "0"));
    ck_assert_int_eq(times_logged(c, "+sdown"), 0);
}

TEST(a_planned_failover_during_a_short_stall_loses_nothing)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS, .server_config = DEBUGGABLE);
    struct conn *client = node_connect(c->server[0]);
    static const char commands[] = "DEBUG SLEEP 1.5\r\nSET acknowledged 1\r\n";
    conn_send_raw(client, commands, sizeof commands - 1);
    sleep_ms(100); /* for the master to be inside the first of them */
    ask(c->sentinel[0], "SENTINEL FAILOVER " MASTER);
    conn_read(client);
    const bool acknowledged = conn_read(client)->type == REPLY_STATUS;
    ck_assert(!acknowledged || has_key(cluster_await_settled(c, 0), "acknowledged"));
}

TEST(a_planned_failover_passes_over_a_preferred_replica_that_is_not_connected)
{
    struct cluster *c = CLUSTER_NEW(.down_after_ms = PATIENT_MS);
    replica_prefer(c->server[1]);
    cluster_start(c);
    replica_detach(c->server[1]);
    replicate_key(c, c->server[0], "missed");
    must(c->sentinel[0], "SENTINEL FAILOVER " MASTER);
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[0]), c->server[2]);
}

/* ---- Replicas that know the master by another address ---- */

TEST(a_replica_that_reaches_the_master_by_another_address_is_left_alone)
{
    struct cluster *c = CLUSTER_NEW(0);
    const struct node *master = c->server[0], *replica = c->server[1];
    node_configure(master, "bind 127.0.0.1 127.0.0.2");
    cluster_start(c);
    must(replica, "REPLICAOF 127.0.0.2 %d", master->port);
    HOLDS_FOR(SETTLE_MS, role_changes(replica) == 1);
}

TEST(a_replica_that_names_a_former_master_on_the_same_port_is_repointed)
{
    struct cluster *c = CLUSTER_NEW(0);
    struct node *old = c->server[0], *next = c->server[1], *replica = c->server[2];
    move_server(next, "127.0.0.2", old->port);
    node_configure(next, "replica-announce-ip 127.0.0.2\nprotected-mode no");
    replica_prefer(next);
    cluster_start(c);
    must(c->sentinel[0], "SENTINEL FAILOVER " MASTER);
    await_logged(c, "+failover-end");
    AWAIT(server_follows(old, next) && server_follows(replica, next));
    freeze_sentinels(c);
    must(replica, "REPLICAOF localhost %d", old->port);
    AWAIT(server_follows(replica, old));
    thaw_sentinels(c);
    AWAIT(text_is(node_info(replica, "master_host"), next->address));
}

/* ---- A master that crashes or restarts at a bad moment ---- */

TEST(a_replica_with_more_is_waited_for_through_a_short_stall)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS, .server_config = DEBUGGABLE);
    replicate_key(c, c->server[0], "old");
    replica_detach(c->server[2]);
    replicate_key(c, c->server[0], "new");
    conn_send(node_connect(c->server[1]), "DEBUG SLEEP 1.2");
    node_kill(c->server[0]);
    ck_assert(has_key(cluster_await_failover(c, 0, c->server[0]), "new"));
}

TEST(an_empty_master_is_not_accepted_while_its_replica_stalls)
{
    const struct cluster *c =
        CLUSTER(.replicas = 1, .down_after_ms = PATIENT_MS, .server_config = DEBUGGABLE);
    replicate_key(c, c->server[0], "key");
    node_configure(c->server[0], "repl-diskless-sync yes\nrepl-diskless-sync-delay 5");
    conn_send(node_connect(c->server[1]), "DEBUG SLEEP 1.5");
    node_restart(c->server[0]);
    ck_assert(has_key(cluster_await_settled(c, 0), "key"));
}

TEST(an_empty_master_whose_replica_may_not_be_promoted_carries_on)
{
    struct cluster *c = CLUSTER_NEW(.replicas = 1);
    node_configure(c->server[1], "replica-priority 0");
    cluster_start(c);
    replicate_key(c, c->server[0], "key");
    node_configure(c->server[0], "repl-diskless-sync yes\nrepl-diskless-sync-delay 2");
    node_restart(c->server[0]);
    await_settled_on(c, c->server[0]);
    AWAIT(!is_flagged(c->sentinel[0], c->server[0], "s_down"));
}

/* ---- Files that are written anew at each start ---- */

/* Runs: no persistence, a snapshot, an append-only file; each without and with a demotion. */
TEST_EACH(a_group_restarted_in_its_first_roles_after_a_failover_gets_a_master, 6)
{
    const struct cluster *c =
        CLUSTER(.server_config = _i % 3 == 2 ? "appendonly yes" : "rdb-del-sync-files no");
    struct node *first = c->server[0];
    replicate_key(c, first, "key");
    if (_i % 3 == 1)
        AWAIT(ask(first, "SAVE")->type == REPLY_STATUS);
    const struct node *second = crash_and_settle(c, first);
    if (_i / 3) {
        node_start(first);
        cluster_await_settled(c, 0);
    }
    replicate_key(c, second, "later");
    hasten_sentinels(c);
    await_fresh_look(c, second);
    freeze_sentinels(c);
    for (int i = 0; i < c->servers; i++)
        node_kill(c->server[i]);
    for (int i = 0; i < c->servers; i++) {
        node_unconfigure(c->server[i], "^replicaof");
        if (_i % 3 == 0)
            run_shell("rm -f %s/*.rdb", c->server[i]->folder);
        if (i > 0)
            node_configure(c->server[i], "replicaof %s", address_words(first));
        node_start(c->server[i]);
        AWAIT(i == 0 || server_follows(c->server[i], first));
    }
    thaw_sentinels(c);
    must(cluster_await_settled(c, 0), "SET again 1");
}

/* ---- Addresses that never come back ---- */

TEST(a_new_replica_is_found_however_many_have_gone_before)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .replicas = 1);
    for (int i = 0; i < 127; i++)
        node_configure(c->sentinel[0], "sentinel known-replica " MASTER " 127.0.1.%d %d", i + 1,
                       c->server[0]->port);
    cluster_start_servers(c);
    cluster_start_sentinels(c);
    AWAIT(text_has(member_field(c->sentinel[0], MASTER, c->server[1], "flags"), "slave"));
}
