/* Telling a crash from silence, and both from a healthy master that only looks bad. */
#include "suites.h"
#include "support_drill.h"

TEST_EACH(fail_fast_decides_whether_a_crash_waits_for_down_after, 6)
{
    static const struct {
        const char *fail_fast, *append_only;
        bool at_once;
    } cases[] = {{"auto", "no", true}, {"auto", "yes", false}, {"yes", "no", true},
                 {"yes", "yes", true}, {"no", "no", false},    {"no", "yes", false}};
    const struct cluster *c =
        CLUSTER(.down_after_ms = PATIENT_MS,
                .master_config = textf("fail-fast %s", cases[_i].fail_fast),
                .server_config = textf("appendonly %s", cases[_i].append_only));
    node_kill(c->server[0]);
    if (!cases[_i].at_once) {
        AWAIT(is_flagged(c->sentinel[0], c->server[0], "disconnected"));
        assert_master_stays(c, c->server[0]);
        ck_assert_int_eq(times_logged(c, "+sdown"), 0);
        tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    }
    cluster_await_failover(c, 0, c->server[0]);
}

TEST(a_clean_shutdown_counts_as_a_crash_and_loses_nothing_replicated)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    replicate_key(c, c->server[0], "k");
    node_stop(c->server[0]);
    ck_assert(has_key(cluster_await_settled(c, 0), "k"));
}

TEST(a_frozen_master_is_replaced_but_never_before_down_after)
{
    const struct cluster *c = CLUSTER(.down_after_ms = 2000);
    struct watch *events = watch_start(c->sentinel[0]);
    /* Silence counts from a PING, which may have been waiting since the master last answered. */
    const double answered_ms = clock_ms();
    must(c->server[0], "PING");
    node_freeze(c->server[0]);
    ck_assert_double_ge(watch_await(events, "+switch-master", NULL)->at_ms - answered_ms, 2000);
    cluster_await_settled(c, 0);
}

TEST(stalls_shorter_than_down_after_do_not_add_up)
{
    const struct cluster *c = CLUSTER(.down_after_ms = 3000);
    for (int stall = 0; stall < 3; stall++) {
        node_freeze(c->server[0]);
        sleep_ms(1800);
        node_thaw(c->server[0]);
        for (int i = 0; i < c->sentinels; i++)
            AWAIT(text_is(master_field(c->sentinel[i], MASTER, "last-ping-sent"), "0"));
    }
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
    ck_assert_ptr_eq(cluster_settled(c, 0), c->server[0]);
}

TEST(dropped_connections_are_not_a_crash)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    struct conn *conn = node_connect(c->server[0]);
    for (int round = 0; round < 20; round++) {
        conn_ask(conn, "CLIENT KILL TYPE replica");
        conn_ask(conn, "CLIENT KILL TYPE normal");
        conn_ask(conn, "CLIENT KILL TYPE pubsub");
        sleep_ms(3 * round);
    }
    cluster_await_discovery(c);
    await_settled_on(c, c->server[0]);
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
}

TEST(refused_connections_are_not_a_crash_while_a_replica_is_linked)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    struct conn *conn = node_connect(c->server[0]);
    replica_detach(c->server[1]);
    if (conn_ask(conn, "CONFIG SET port %d", port_reserve())->type != REPLY_STATUS)
        harness_skip("this server cannot change its port");
    conn_ask(conn, "CLIENT KILL TYPE normal");
    conn_ask(conn, "CLIENT KILL TYPE pubsub");
    AWAIT(is_flagged(c->sentinel[0], c->server[0], "disconnected"));
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
    node_kill(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
}

TEST(a_master_busy_with_a_script_gets_it_killed)
{
    const struct cluster *c =
        CLUSTER(.replicas = NONE, .sentinels = 1, .server_config = "lua-time-limit 50");
    struct conn *conn = node_connect(c->server[0]);
    conn_set_limit(conn, AWAIT_LIMIT_MS);
    ck_assert(text_has(conn_ask(conn, "EVAL \"while true do end\" 0")->text, "killed"));
    await_logged(c, "-sdown master");
}

TEST(a_master_busy_with_a_script_that_cannot_be_killed_is_replaced)
{
    const struct cluster *c = CLUSTER(.server_config = "lua-time-limit 50");
    conn_send(node_connect(c->server[0]), "EVAL \"redis.call('SET','k',1) while true do end\" 0");
    cluster_await_failover(c, 0, c->server[0]);
}

TEST(a_replica_that_answers_masterdown_is_up_and_can_be_promoted)
{
    const struct cluster *c =
        CLUSTER(.replicas = 1, .server_config = "replica-serve-stale-data no");
    replica_detach(c->server[1]);
    ck_assert(text_has(ask(c->server[1], "GET k")->text, "MASTERDOWN"));
    HOLDS_FOR(2500, !is_flagged(c->sentinel[0], c->server[1], "s_down"));
    node_kill(c->server[0]);
    await_settled_on(c, c->server[1]);
}

TEST(a_master_whose_writes_are_paused_is_left_alone_and_can_be_switched)
{
    const struct cluster *c = CLUSTER(0);
    must(c->server[0], "CLIENT PAUSE %d WRITE", PATIENT_MS);
    /* Past the next hello, which the pause blocks, and a down-after beyond it. */
    HOLDS_FOR(4000, !is_flagged(c->sentinel[0], c->server[0], "s_down"));
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
    must(c->sentinel[0], "SENTINEL FAILOVER " MASTER);
    must(cluster_await_failover(c, 0, c->server[0]), "SET k v");
    cluster_await_settled(c, 0);
}

TEST(a_master_that_refuses_our_password_is_reported_and_not_replaced)
{
    const struct cluster *c = CLUSTER(.server_password = "first-secret");
    struct node *master = c->server[0];
    must(master, "CONFIG SET requirepass second-secret");
    master->password = "second-secret";
    must(master, "CLIENT KILL TYPE normal");
    await_logged(c, "WRONGPASS");
    HOLDS_FOR(3000, times_logged(c, "+try-failover") == 0);
    assert_master_stays(c, master);
    const struct outcome status = status_of(c->sentinel[0]);
    ck_assert(text_has(status.out, "WRONGPASS") || text_has(status.out, "NOAUTH"));
    ck_assert_int_eq(times_logged(c, "-secret"), 0);
}

/* It lacks RESP3, or was dialled after the password changed. */
TEST_EACH(a_subscribed_link_that_is_refused_carries_no_ping, 2)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .replicas = NONE, .down_after_ms = PATIENT_MS,
                                    .server_password = "first-secret",
                                    .server_config = _i == 0 ? "rename-command HELLO \"\"" : "");
    struct node *master = c->server[0];
    cluster_start(c);
    if (_i == 1) {
        must(master, "CONFIG SET requirepass second-secret");
        master->password = "second-secret";
        AWAIT(must(master, "CLIENT KILL TYPE pubsub")->integer == 1);
    }
    AWAIT(commands_rejected(master, "publish") >= 3);
    ck_assert_int_eq(commands_rejected(master, "ping") + commands_rejected(master, "role"), 0);
    ck_assert_str_eq(master_field(c->sentinel[0], MASTER, "flags"), "master");
}

TEST_EACH(a_master_that_denies_us_a_command_is_reported_and_not_replaced, 2)
{
    const struct cluster *c = CLUSTER(.server_config = "user watcher on >pw allchannels +@all",
                                      .master_config = "auth-user watcher\nauth-pass pw");
    hasten_sentinels(c);
    must(c->server[0], "ACL SETUSER watcher -%s", _i ? "info" : "ping");
    await_logged(c, "NOPERM");
    HOLDS_FOR(3000, times_logged(c, "+try-failover") == 0);
    ck_assert(text_has(status_of(c->sentinel[0]).out, "NOPERM"));
}
