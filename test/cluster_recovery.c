/* Never stuck: leaders that die or freeze, stalls, and a group that is left with no master. */
#include "suites.h"
#include "support_drill.h"
#include "support_proxy.h"

#include <glob.h>

/* Well short of stock's 30 s of tilt, and of the default failover-timeout. */
enum { PROMPTLY_MS = 20000 };

/* The others still vote, but their quorum is out of reach, so they never stand. */
static void let_only_the_first_stand(const struct cluster *c)
{
    for (int i = 1; i < c->sentinels; i++)
        must(c->sentinel[i], "SENTINEL SET " MASTER " quorum %d", c->sentinels + 1);
}

static void let_all_stand(const struct cluster *c)
{
    tell_sentinels(c, "SENTINEL SET " MASTER " quorum %d", c->options.quorum);
}

TEST_EACH(another_finishes_for_a_leader_that_simulates_a_crash, 2)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    struct node *leader = c->sentinel[0];
    let_only_the_first_stand(c);
    must(leader, "SENTINEL SIMULATE-FAILURE crash-after-%s", _i ? "promotion" : "election");
    node_kill(c->server[0]);
    node_await_exit(leader);
    const bool first = server_is_master(c->server[1]);
    ck_assert_int_eq(first + server_is_master(c->server[2]), _i);
    if (_i)
        must(c->server[first ? 1 : 2], "SET early 1");
    let_all_stand(c);
    const struct node *master = cluster_await_settled(c, 0);
    ck_assert(!_i || has_key(master, "early"));
    node_start(leader);
    await_settled_on(c, master);
    assert_master_stays(c, master);
}

static void lose(struct node *leader, bool freeze)
{
    (freeze ? node_freeze : node_kill)(leader);
}

static void bring_back(struct node *leader)
{
    (leader->frozen ? node_thaw : node_start)(leader);
}

TEST_EACH(votes_given_to_a_lost_candidate_do_not_block_the_next, 2)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const char *candidate = sentinel_id(c->sentinel[0]);
    for (int i = 1; i < c->sentinels; i++)
        ck_assert_str_eq(ask_vote(c->sentinel[i], c->server[0], 1, candidate), candidate);
    lose(c->sentinel[0], _i);
    crash_and_settle(c, c->server[0]);
    ck_assert_int_gt(config_epoch(c->sentinel[1]), 1);
}

TEST_EACH(a_leader_lost_at_any_step_is_replaced_and_stands_down_on_return, 10)
{
    static const struct {
        int server;
        void (*hold)(struct proxy *proxy, const char *part);
        const char *command;
    } steps[] = {{1, proxy_hold_before, "INFO"},
                 {1, proxy_hold_before, WIRE_PROMOTE},
                 {1, proxy_hold_after, WIRE_PROMOTE},
                 {2, proxy_hold_before, "SLAVEOF"},
                 {2, proxy_hold_after, "SLAVEOF"}};
    const int step = _i / 2;
    struct cluster *c = CLUSTER_NEW(.replicas = 3, .down_after_ms = PATIENT_MS);
    replica_prefer(c->server[1]);
    struct proxy *proxy = proxy_front(c->server[steps[step].server]);
    cluster_start(c);
    replicate_key(c, c->server[0], "k");
    steps[step].hold(proxy, steps[step].command);
    node_kill(c->server[0]);
    struct node *leader = sentinel_greeting(c, proxy_await_catch(proxy));
    lose(leader, _i % 2);

    const struct node *master = cluster_await_settled(c, 0);
    replicate_key(c, master, "later");
    const int64_t epoch = config_epoch(c->sentinel[leader == c->sentinel[0]]);
    proxy_release(proxy);
    bring_back(leader);
    await_settled_on(c, master);
    assert_master_stays(c, master);
    ck_assert_int_eq(config_epoch(leader), epoch);
    ck_assert(has_key(master, "k") && has_key(master, "later"));
}

TEST(a_promotion_that_lands_late_is_undone)
{
    struct cluster *c = CLUSTER_NEW(.down_after_ms = PATIENT_MS);
    struct node *chosen = c->server[1];
    replica_prefer(chosen);
    /* Or repointing it would close the connection on which the command is waiting. */
    node_configure(chosen, "rename-command CLIENT \"\"");
    struct proxy *proxy = proxy_front(chosen);
    cluster_start(c);
    let_only_the_first_stand(c);
    proxy_hold_before(proxy, WIRE_PROMOTE);
    node_kill(c->server[0]);
    proxy_await_catch(proxy);
    node_freeze(c->sentinel[0]);
    must(chosen, "CONFIG SET replica-priority 0");
    let_all_stand(c);
    await_settled_on(c, c->server[2]);
    replicate_key(c, c->server[2], "later");

    proxy_release(proxy);
    node_await_log(chosen, "MASTER MODE enabled");
    node_thaw(c->sentinel[0]);
    await_settled_on(c, c->server[2]);
    ck_assert(has_key(chosen, "later"));
}

TEST(a_live_stock_leader_is_given_time_to_finish)
{
    const struct cluster *c = CLUSTER(.stock = 1);
    let_only_the_first_stand(c);
    node_kill(c->server[0]);
    node_await_log(c->sentinel[0], "+elected-leader");
    let_all_stand(c);
    cluster_await_settled(c, 0);
    ck_assert_int_eq(times_logged(c, "+try-failover"), 1);
}

TEST_EACH(sentinels_that_stalled_take_fresh_samples_and_then_act, 2)
{
    const struct cluster *c = CLUSTER(0);
    struct watch *events = watch_start(c->sentinel[0]);
    freeze_sentinels(c);
    sleep_ms(3000);
    if (_i)
        node_kill(c->server[0]);
    thaw_sentinels(c);
    watch_await(events, "+tilt", NULL);
    AWAIT_FOR(PROMPTLY_MS, watch_find(events, "-tilt", NULL));
    if (!_i) {
        assert_master_stays(c, c->server[0]);
        ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
        node_kill(c->server[0]);
    }
    AWAIT_FOR(PROMPTLY_MS, cluster_settled(c, 0));
}

TEST(a_stall_of_the_whole_machine_causes_no_failover)
{
    const struct cluster *c = CLUSTER(0);
    node_freeze(c->server[0]);
    sleep_ms(200); /* so that a PING is waiting */
    freeze_sentinels(c);
    sleep_ms(3000);
    thaw_sentinels(c);
    node_thaw(c->server[0]);
    await_logged(c, "-tilt");
    assert_master_stays(c, c->server[0]);
}

TEST(a_stepped_wall_clock_neither_causes_nor_delays_a_failover)
{
    glob_t found;
    if (glob("/usr/lib/*/faketime/libfaketimeMT.so.1", 0, NULL, &found) != 0)
        harness_skip("libfaketime is not installed");
    const char *preload = textf("LD_PRELOAD=%s", found.gl_pathv[0]);
    globfree(&found);
    if (text_has(run(ARGV("ldd", our_program())).out, "libasan"))
        harness_skip("libfaketime cannot be loaded beside AddressSanitizer");
    const char *offset = textf("%s/offset", harness_folder());
    file_put(offset, "+0\n");
    struct cluster *c = CLUSTER_NEW(.sentinels = 1);
    cluster_start_servers(c);
    node_spawn(c->sentinel[0], ARGV("env", preload, textf("FAKETIME_TIMESTAMP_FILE=%s", offset),
                                    "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1",
                                    our_program(), c->sentinel[0]->config));
    cluster_start(c);
    file_put(offset, "+1d\n");
    assert_master_stays(c, c->server[0]);
    file_put(offset, "-1d\n");
    node_freeze(c->server[0]);
    AWAIT_FOR(PROMPTLY_MS, cluster_settled(c, 0));
}

TEST_EACH(a_group_whose_master_says_that_it_is_a_replica_gets_a_master, 2)
{
    const struct cluster *c = CLUSTER(0);
    replicate_key(c, c->server[0], "k");
    must(c->server[0], "REPLICAOF %s", _i ? address_words(c->server[1]) : "127.0.0.1 0");
    ck_assert(has_key(cluster_await_settled(c, 0), "k"));
}

TEST(sentinels_that_start_long_after_the_master_died_still_replace_it)
{
    enum { DOWN_AFTER_MS = 400 };
    const struct cluster *c = CLUSTER(.down_after_ms = DOWN_AFTER_MS);
    for (int i = 0; i < c->sentinels; i++)
        node_stop(c->sentinel[i]);
    node_kill(c->server[0]);
    AWAIT(node_info_number(c->server[1], "master_link_down_since_seconds") * 1000 >
          18 * DOWN_AFTER_MS);
    for (int i = 0; i < c->sentinels; i++)
        node_start(c->sentinel[i]);
    cluster_await_settled(c, 0);
}
