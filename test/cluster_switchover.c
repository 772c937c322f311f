/* SENTINEL FAILOVER: a planned change of master loses no write, or is refused with the cause. */
#include "suites.h"
#include "support_drill.h"
#include "support_proxy.h"

#include <string.h>

#define FAILOVER "SENTINEL FAILOVER " MASTER
#define LEAST_PRIVILEGE                                                                            \
    "user watcher on >pw allchannels +multi +slaveof +ping +exec +subscribe +config|rewrite "      \
    "+role +publish +info +client|setname +client|kill +script|kill"
#define AS_WATCHER "auth-user watcher\nauth-pass pw"

static void assert_refused(const struct reply *reply, const char *code)
{
    ck_assert_msg(reply->type == REPLY_ERROR && strncmp(reply->text, code, strlen(code)) == 0,
                  "expected %s, not %s", code, reply->text);
}

static int64_t full_syncs(const struct cluster *c)
{
    int64_t count = 0;
    for (int i = 0; i < c->servers; i++)
        count += node_info_number(c->server[i], "sync_full");
    return count;
}

/* The last failover may still be ending. */
static bool is_accepted(const struct node *sentinel, const char *command)
{
    const struct reply *reply = ask(sentinel, "%s", command);
    if (reply->type != REPLY_STATUS)
        assert_refused(reply, "INPROG");
    return text_is(reply->text, "OK");
}

TEST_EACH(switchovers_under_load_lose_nothing_and_copy_nothing, FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i, .down_after_ms = PATIENT_MS);
    const int64_t syncs = full_syncs(c);
    struct writer *writer = WRITER(c, .interval_ms = 1);
    const struct node *master = c->server[0];
    for (int round = 0; round < 3; round++) {
        struct conn *client = node_connect(master);
        conn_ask(client, "PING");
        AWAIT(is_accepted(c->sentinel[round], round == 1 ? FAILOVER " COORDINATED" : FAILOVER));
        master = cluster_await_failover(c, 0, master);
        ck_assert_int_eq(conn_ask(client, "PING")->type, REPLY_NONE);
        writer_await(writer, clock_ms(), master);
        cluster_await_settled(c, 0);
        cluster_await_discovery(c);
    }
    assert_nothing_lost(c, writer);
    ck_assert_int_eq(full_syncs(c), syncs);
    AWAIT(times_logged(c, "+elected-leader") >= 3);
    ck_assert_int_eq(times_logged(c, "+elected-leader"), 3);
}

TEST_EACH(a_lagging_target_is_waited_for, FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i, .replicas = 1, .down_after_ms = PATIENT_MS);
    struct writer *writer = WRITER(c, .interval_ms = 1);
    must(c->server[1], "CLIENT PAUSE 500 WRITE");
    writer_await(writer, clock_ms(), NULL);
    must(c->sentinel[0], FAILOVER);
    await_settled_on(c, c->server[1]);
    assert_nothing_lost(c, writer);
}

TEST(the_master_carries_on_if_the_target_cannot_catch_up)
{
    const struct cluster *c =
        ON_FLAVOUR(0, .replicas = 1, .down_after_ms = PATIENT_MS, .failover_timeout_ms = 3000);
    struct writer *writer = WRITER(c, 0);
    must(c->server[1], "CLIENT PAUSE %d WRITE", PATIENT_MS);
    writer_await(writer, clock_ms(), NULL);
    must(c->sentinel[0], FAILOVER);
    await_logged(c, "-failover-abort");
    writer_await(writer, clock_ms(), c->server[0]);
    must(c->server[1], "CLIENT UNPAUSE");
    assert_master_stays(c, c->server[0]);
    assert_nothing_lost(c, writer);
}

TEST(a_second_request_during_the_first_is_refused)
{
    const struct cluster *c = ON_FLAVOUR(0, .replicas = 1, .down_after_ms = PATIENT_MS);
    must(c->server[1], "CLIENT PAUSE %d WRITE", PATIENT_MS);
    must(c->server[0], "SET k v");
    must(c->sentinel[0], FAILOVER);
    assert_refused(ask(c->sentinel[0], FAILOVER), "INPROG");
    must(c->server[1], "CLIENT UNPAUSE");
    await_settled_on(c, c->server[1]);
    ck_assert(has_key(c->server[1], "k"));
}

TEST(the_named_target_wins_over_a_better_priority_and_stays)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    struct writer *writer = WRITER(c, 0);
    must(c->server[1], "CONFIG SET replica-priority 1");
    must(c->sentinel[0], FAILOVER " to %s", address_words(c->server[2]));
    await_settled_on(c, c->server[2]);
    assert_master_stays(c, c->server[2]);
    assert_nothing_lost(c, writer);
}

TEST(a_request_with_no_fit_target_is_refused_and_pauses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    const struct node *sentinel = c->sentinel[0];
    const char *const bad[] = {"TO",
                               "TO 127.0.0.1",
                               "TO 127.0.0.1 x",
                               "SOON",
                               textf("TO 127.0.0.1 %d", port_reserve()),
                               textf("TO %s", address_words(c->server[0]))};
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_refused(ask(sentinel, FAILOVER " %s", bad[i]), "");
    must(c->server[1], "CONFIG SET replica-priority 0");
    assert_refused(ask(sentinel, FAILOVER " TO %s", address_words(c->server[1])), "NOGOODSLAVE");
    node_kill(c->server[2]);
    assert_refused(ask(sentinel, FAILOVER), "NOGOODSLAVE");
    must(c->server[0], "SET k v");
    assert_master_stays(c, c->server[0]);
}

TEST_EACH(without_a_majority_only_force_moves_a_live_master, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    struct writer *writer = WRITER(c, .sentinel = c->sentinel[0]);
    for (int i = 1; i < c->sentinels; i++)
        (_i ? node_freeze : node_kill)(c->sentinel[i]);
    assert_refused(ask(c->sentinel[0], FAILOVER), "NOQUORUM");
    assert_master_stays(c, c->server[0]);
    must(c->sentinel[0], FAILOVER " FORCE");
    const struct node *master = cluster_await_failover(c, 0, c->server[0]);
    assert_nothing_lost(c, writer);
    for (int i = 1; i < c->sentinels; i++)
        (_i ? node_thaw : node_start)(c->sentinel[i]);
    await_settled_on(c, master);
}

TEST_EACH(without_the_right_to_pause_only_force_moves_a_live_master, FLAVOURS)
{
    const struct cluster *c =
        ON_FLAVOUR(_i, .down_after_ms = PATIENT_MS, .server_config = LEAST_PRIVILEGE,
                   .master_config = AS_WATCHER);
    const struct reply *refusal = ask(c->sentinel[0], FAILOVER);
    assert_refused(refusal, "NOPERM");
    ck_assert(text_has(refusal->text, "pause") || text_has(refusal->text, "PAUSE"));
    ck_assert_ptr_eq(cluster_settled(c, 0), c->server[0]);
    must(c->sentinel[0], FAILOVER " FORCE");
    await_settled_on(c, cluster_await_failover(c, 0, c->server[0]));
}

TEST_EACH(the_documented_rights_are_enough_for_a_switchover, FLAVOURS)
{
    const struct cluster *c =
        ON_FLAVOUR(_i, .down_after_ms = PATIENT_MS, .master_config = AS_WATCHER,
                   .server_config = LEAST_PRIVILEGE " +client|pause +client|unpause +wait");
    struct writer *writer = WRITER(c, .interval_ms = 1);
    must(c->sentinel[0], FAILOVER);
    cluster_await_failover(c, 0, c->server[0]);
    assert_nothing_lost(c, writer);
}

TEST_EACH(with_the_master_unreachable_no_majority_is_needed, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = 1000);
    node_kill(c->sentinel[1]);
    node_kill(c->sentinel[2]);
    (_i ? node_freeze : node_kill)(c->server[0]);
    AWAIT(is_flagged(c->sentinel[0], c->server[0], "s_down"));
    must(c->sentinel[0], FAILOVER);
    cluster_await_settled(c, 0);
}

TEST(requests_to_every_sentinel_at_once_end_in_one_master)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    struct writer *writer = WRITER(c, .interval_ms = 1);
    struct conn *conn[3];
    for (int i = 0; i < 3; i++)
        conn[i] = node_connect(c->sentinel[i]);
    int accepted = 0;
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 3; i++)
            conn_send(conn[i], FAILOVER);
        for (int i = 0; i < 3; i++) {
            const struct reply *reply = conn_read(conn[i]);
            if (reply->type == REPLY_STATUS)
                accepted++;
            else
                assert_refused(reply, "INPROG");
        }
        for (int i = 0; i < 3; i++)
            AWAIT(!text_has(master_field(c->sentinel[i], MASTER, "flags"), "failover_in_progress"));
        writer_await(writer, clock_ms(), NULL);
        cluster_await_settled(c, 0);
    }
    ck_assert_int_gt(accepted, 0);
    assert_nothing_lost(c, writer);
}

TEST_EACH(a_sentinel_lost_at_any_step_leaves_one_master_and_loses_nothing, 12)
{
    static const struct {
        int server;
        void (*hold)(struct proxy *proxy, const char *part);
        const char *command;
    } steps[] = {{0, proxy_hold_before, WIRE_PAUSE},   {0, proxy_hold_after, WIRE_PAUSE},
                 {0, proxy_hold_before, WIRE_DEMOTE},  {0, proxy_hold_after, WIRE_DEMOTE},
                 {1, proxy_hold_before, WIRE_PROMOTE}, {1, proxy_hold_after, WIRE_PROMOTE}};
    const int step = _i / 2;
    struct cluster *c = CLUSTER_NEW(.server_program = flavour(0), .down_after_ms = 2000);
    struct node *leader = c->sentinel[0];
    replica_prefer(c->server[1]);
    struct proxy *proxy = proxy_front(c->server[steps[step].server]);
    cluster_start(c);
    struct writer *writer = WRITER(c, 0);
    steps[step].hold(proxy, steps[step].command);
    conn_send(node_connect(leader), FAILOVER);
    proxy_await_catch(proxy);
    (_i % 2 ? node_freeze : node_kill)(leader);
    writer_await(writer, clock_ms(), NULL);
    cluster_await_settled(c, 0);

    proxy_release(proxy);
    (_i % 2 ? node_thaw : node_start)(leader);
    sleep_ms(QUIET_MS); /* for whatever it or its late command may still do */
    assert_nothing_lost(c, writer);
}

TEST(a_target_that_dies_after_the_demotion_costs_no_write)
{
    struct cluster *c = CLUSTER_NEW(.server_program = flavour(0));
    replica_prefer(c->server[1]);
    struct proxy *proxy = proxy_front(c->server[1]);
    cluster_start(c);
    struct writer *writer = WRITER(c, .interval_ms = 1);
    proxy_hold_before(proxy, WIRE_PROMOTE);
    must(c->sentinel[0], FAILOVER);
    proxy_await_catch(proxy);
    node_kill(c->server[1]);
    proxy_release(proxy);
    assert_nothing_lost(c, writer);
}
