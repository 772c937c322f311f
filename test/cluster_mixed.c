/* Our sentinels beside stock ones, as during an upgrade or a rollback. */
#include "suites.h"
#include "support_mixed.h"

#include <string.h>

/* Stock can take a second to connect to a new master, and counts that as silence. */
#define STEADY .down_after_ms = 2000

/* Sentinel 0 is stock and sentinel 2 is ours in both. */
enum { ONE_OURS = 3, TWO_OURS = 1, STOCK_ONE = 0, OUR_ONE = 2 };

/* Eight variants: the mix, the leader's kind, and passwords. */
static void fail_over_mixed(int variant, enum fault fault)
{
    const bool two_ours = variant % 2;
    const bool ours_leads = variant / 2 % 2;
    const bool passwords = variant / 4;
    struct cluster *c = CLUSTER(STEADY, .stock = two_ours ? TWO_OURS : ONE_OURS,
                                .sentinel_password = passwords ? "between sentinels" : NULL,
                                .server_password = passwords ? "toward-servers" : NULL);
    const struct node *promoted =
        mixed_fail_over(c, c->sentinel[ours_leads ? OUR_ONE : STOCK_ONE], fault);
    node_thaw(c->server[0]);
    if (!node_is_running(c->server[0]))
        node_start(c->server[0]);
    ck_assert_ptr_eq(cluster_await_settled(c, 0), promoted);
}

TEST_EACH(a_mixed_group_replaces_a_crashed_master, 8)
{
    fail_over_mixed(_i, FAULT_CRASH);
}

TEST_EACH(a_mixed_group_replaces_a_frozen_master, 8)
{
    fail_over_mixed(_i, FAULT_FREEZE);
}

TEST_EACH(a_mixed_group_does_a_planned_failover, 8)
{
    fail_over_mixed(_i, FAULT_PLANNED);
}

TEST_EACH(a_mixed_group_fails_over_when_any_may_lead, 2)
{
    struct cluster *c =
        CLUSTER(STEADY, .stock = _i ? TWO_OURS : ONE_OURS, .failover_timeout_ms = 5000);
    node_kill(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    node_start(c->server[0]);
    ck_assert_ptr_ne(cluster_await_settled(c, 0), c->server[0]);
}

TEST_EACH(a_mixed_group_logs_in_as_a_named_user, 2)
{
    struct cluster *c = CLUSTER_NEW(STEADY, .stock = ONE_OURS,
                                    .sentinel_config = "user default off\n"
                                                       "user peer on >secret allchannels +@all\n"
                                                       "sentinel sentinel-user peer\n"
                                                       "sentinel sentinel-pass secret");
    for (int i = 0; i < c->sentinels; i++) {
        c->sentinel[i]->user = "peer";
        c->sentinel[i]->password = "secret";
    }
    cluster_start(c);
    mixed_fail_over(c, c->sentinel[_i ? OUR_ONE : STOCK_ONE], FAULT_CRASH);
}

TEST(a_live_stock_leader_is_given_time_to_finish)
{
    enum { LONGER_THAN_A_TAKEOVER_MS = 7000 };
    struct cluster *c = CLUSTER(STEADY, .stock = TWO_OURS);
    struct node *leader = c->sentinel[STOCK_ONE];
    struct watch *stock = watch_start(leader);
    struct watch *ours[] = {watch_start(c->sentinel[1]), watch_start(c->sentinel[2])};
    mixed_appoint(c, leader);
    /* Its promotion has no effect until the test delivers it. */
    must(leader, "SENTINEL SET " MASTER " rename-command SLAVEOF ECHO");
    node_kill(c->server[0]);
    const char *chosen = watch_await(stock, "+failover-state-wait-promotion", NULL)->text;
    const struct node *target = cluster_node_at(c, (int)text_number(strchr(chosen, ':') + 1));

    for (int i = 1; i < c->sentinels; i++)
        must(c->sentinel[i], "SENTINEL SET " MASTER " quorum 2");
    for (int i = 0; i < COUNT_OF(ours); i++)
        watch_await(ours[i], "+odown", NULL);
    HOLDS_FOR(LONGER_THAN_A_TAKEOVER_MS, !watch_find(ours[0], "+try-failover", NULL) &&
                                             !watch_find(ours[1], "+try-failover", NULL));

    must(leader, "SENTINEL SET " MASTER " rename-command SLAVEOF SLAVEOF");
    must(target, "REPLICAOF NO ONE");
    watch_await(stock, "+promoted-slave", NULL);
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[0]), target);
    ck_assert_ptr_eq(cluster_await_settled(c, 0), target);
    for (int i = 0; i < c->sentinels; i++)
        AWAIT(text_is(master_field(c->sentinel[i], MASTER, "config-epoch"), "1"));
}

TEST_EACH(a_rolling_upgrade_and_rollback_keeps_id_epochs_and_master, 2)
{
    struct cluster *c = CLUSTER(STEADY, .stock = ALL_STOCK, .replicas = 3,
                                .sentinel_password = _i ? "between sentinels" : NULL,
                                .server_password = _i ? "toward-servers" : NULL);
    mixed_fail_over(c, c->sentinel[0], FAULT_CRASH);
    mixed_roll(c, NODE_OURS);
    mixed_fail_over(c, c->sentinel[1], FAULT_CRASH);
    mixed_roll(c, NODE_STOCK);
    mixed_fail_over(c, c->sentinel[2], FAULT_CRASH);
}

TEST(a_stock_peer_with_another_down_after_is_reported)
{
    struct cluster *c = CLUSTER(STEADY, .stock = TWO_OURS);
    const struct node *peer = c->sentinel[STOCK_ONE];
    struct watch *events = watch_start(c->sentinel[OUR_ONE]);
    ck_assert(!text_has(node_log(c->sentinel[OUR_ONE]), "+config-mismatch"));
    must(peer, "SENTINEL SET " MASTER " down-after-milliseconds 4321");
    const char *text = watch_await(events, "+config-mismatch", NULL)->text;
    ck_assert_msg(text_has(text, must(peer, "SENTINEL MYID")->text) && text_has(text, "4321"),
                  "the peer or its value is missing from: %s", text);
    node_await_log(c->sentinel[OUR_ONE], "+config-mismatch");
}
