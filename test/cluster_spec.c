/* What defines a sentinel: it discovers, judges, elects, chooses, fails over and notifies. */
#include "suites.h"
#include "support_drill.h"

#include <string.h>

/* ---- Links and discovery ---- */

TEST(replicas_and_peers_are_found_from_the_master_alone)
{
    struct cluster *c = CLUSTER(0);
    struct watch *events = watch_start(c->sentinel[0]);
    hasten_sentinels(c);
    struct node *replica = cluster_add_server(c, c->server[0]);
    struct node *peer = cluster_add_sentinel(c, NODE_OURS);
    node_start(replica);
    node_start(peer);
    const char *group = textf("@ " MASTER " %s", address_words(c->server[0]));
    watch_await(events, "+slave",
                textf("slave 127.0.0.1:%d %s %s", replica->port, address_words(replica), group));
    watch_await(events, "+sentinel",
                textf("sentinel %s %s %s", sentinel_id(peer), address_words(peer), group));
    cluster_await_discovery(c);
    ck_assert_str_eq(master_field(peer, MASTER, "num-slaves"), "3");
    ck_assert_int_eq(peer_count(peer), 3);
}

static int links_named(const struct node *node, const char *kind, const struct node *sentinel,
                       const char *suffix)
{
    return text_count(must(node, "CLIENT LIST TYPE %s", kind)->text,
                      textf("name=sentinel-%.8s-%s ", sentinel_id(sentinel), suffix));
}

TEST(each_server_gets_a_command_link_and_a_subscribed_link)
{
    const struct cluster *c = CLUSTER(0);
    for (int i = 0; i < c->servers; i++) {
        const struct node *server = c->server[i];
        AWAIT(reply_at(must(server, "PUBSUB NUMSUB __sentinel__:hello"), 1)->integer == 3);
        for (int j = 0; j < c->sentinels; j++) {
            AWAIT(links_named(server, "normal", c->sentinel[j], "cmd") == 1);
            AWAIT(links_named(server, "pubsub", c->sentinel[j], "pubsub") == 1);
        }
    }
}

TEST(info_is_read_again_without_being_asked_for)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = 1);
    const struct node *sentinel = c->sentinel[0];
    const struct node *replica = c->server[1];
    ck_assert_str_eq(master_field(sentinel, MASTER, "runid"), node_info(c->server[0], "run_id"));
    ck_assert_str_eq(member_field(sentinel, MASTER, replica, "runid"),
                     node_info(replica, "run_id"));
    ck_assert_int_eq(text_number(member_field(sentinel, MASTER, replica, "master-port")),
                     c->server[0]->port);
    replicate_key(c, c->server[0], "k");
    const int64_t offset = node_info_number(replica, "slave_repl_offset");
    must(replica, "CONFIG SET replica-priority 7");
    AWAIT(text_is(member_field(sentinel, MASTER, replica, "slave-priority"), "7"));
    ck_assert_int_ge(text_number(member_field(sentinel, MASTER, replica, "slave-repl-offset")),
                     offset);
}

TEST(hellos_keep_coming_on_every_server_and_our_own_are_ignored)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = 1);
    const struct node *sentinel = c->sentinel[0];
    const char *hello = textf("127.0.0.1,%d,%s,0," MASTER ",127.0.0.1,%d,0", sentinel->port,
                              sentinel_id(sentinel), c->server[0]->port);
    replica_detach(c->server[1]); /* or it would repeat those of its master */
    for (int i = 0; i < c->servers; i++) {
        struct conn *conn = node_connect(c->server[i]);
        conn_ask(conn, "SUBSCRIBE __sentinel__:hello");
        for (int heard = 0; heard < 2; heard++)
            ck_assert_str_eq(reply_at(conn_read(conn), 2)->text, hello);
    }
    ck_assert_int_eq(peer_count(sentinel), 0);
    ck_assert_int_eq(times_logged(c, "duplicate id"), 0);
}

TEST(peers_mesh_with_one_link_each_however_many_masters_they_share)
{
    const struct cluster *c = CLUSTER(.masters = 8, .replicas = NONE);
    for (int i = 0; i < c->sentinels; i++) {
        const struct node *sentinel = c->sentinel[i];
        AWAIT(node_info_number(sentinel, "connected_clients") == 3); /* two peers, and we */
        ck_assert_int_eq(text_count(must(sentinel, "CLIENT LIST")->text, " sub=0 psub=0 "),
                         text_count(must(sentinel, "CLIENT LIST")->text, " sub="));
        ck_assert_str_eq(member_field(sentinel, MASTER, c->sentinel[(i + 1) % 3], "link-refcount"),
                         "8");
    }
}

/* ---- Deciding that the master is down ---- */

TEST(a_silent_replica_or_peer_is_marked_down_and_nothing_more)
{
    const struct cluster *c = CLUSTER(0);
    struct watch *events = watch_start(c->sentinel[0]);
    struct node *const silent[] = {c->server[1], c->sentinel[1]};
    for (int i = 0; i < COUNT_OF(silent); i++) {
        const char *instance = textf("%s @", address_words(silent[i]));
        node_freeze(silent[i]);
        watch_await(events, "+sdown", instance);
        ck_assert(is_flagged(c->sentinel[0], silent[i], "s_down"));
        node_thaw(silent[i]);
        watch_await(events, "-sdown", instance);
    }
    ck_assert_int_eq(watch_count(events, "+odown", NULL), 0);
    ck_assert_int_eq(times_logged(c, "+try-failover"), 0);
}

TEST(each_sentinel_applies_its_own_quorum)
{
    const struct cluster *c = CLUSTER(.replicas = NONE);
    struct watch *lenient = watch_start(c->sentinel[0]);
    must(c->sentinel[1], "SENTINEL SET " MASTER " quorum 3");
    must(c->sentinel[2], "SENTINEL SET " MASTER " down-after-milliseconds %d", PATIENT_MS);
    node_freeze(c->server[0]);
    watch_await(lenient, "+odown",
                textf("master " MASTER " %s #quorum 2/2", address_words(c->server[0])));
    AWAIT(is_flagged(c->sentinel[1], c->server[0], "s_down"));
    HOLDS_FOR(QUIET_MS, !is_flagged(c->sentinel[1], c->server[0], "o_down"));
    for (int i = 0; i < c->sentinels; i++) {
        const struct reply *opinion = must(c->sentinel[i], "SENTINEL is-master-down-by-addr %s 0 *",
                                           address_words(c->server[0]));
        ck_assert_int_eq(reply_at(opinion, 0)->integer, i < 2);
    }
    node_thaw(c->server[0]);
    watch_await(lenient, "-odown", MASTER);
}

TEST(one_opinion_is_not_a_quorum)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    must(c->sentinel[0], "SENTINEL SET " MASTER " down-after-milliseconds 500");
    node_freeze(c->server[0]);
    AWAIT(is_flagged(c->sentinel[0], c->server[0], "s_down"));
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(times_logged(c, "+odown"), 0);
}

TEST_EACH(a_peer_with_other_settings_is_reported, 2)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .stock = _i ? 4 : 0);
    struct watch *events = watch_start(c->sentinel[0]);
    const struct node *peer = c->sentinel[2];
    hasten_sentinels(c);
    must(peer, "SENTINEL SET " MASTER " down-after-milliseconds 7000");
    watch_await(events, "+config-mismatch", address_words(peer));
    node_await_log(c->sentinel[0], "7000");
    must(peer, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    watch_await(events, "-config-mismatch", address_words(peer));
    ck_assert_int_eq(watch_count(events, "+config-mismatch", NULL), 1);
}

/* ---- Electing a leader ---- */

TEST(a_vote_goes_to_the_first_who_asks_and_is_on_disk_when_answered)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .down_after_ms = PATIENT_MS);
    struct node *voter = c->sentinel[0];
    const char *first = sentinel_id(c->sentinel[1]);
    const char *second = sentinel_id(c->sentinel[2]);
    ck_assert_str_eq(ask_vote(voter, c->server[0], 7, first), first);
    ck_assert(text_has(file_text(voter->config), "sentinel leader-epoch " MASTER " 7\n"));
    ck_assert_str_eq(ask_vote(voter, c->server[0], 7, second), first);
    ck_assert_str_eq(ask_vote(voter, c->server[0], 6, second), first);
    node_restart(voter);
    cluster_await_discovery(c);
    ck_assert_str_ne(ask_vote(voter, c->server[0], 7, second), second);
    AWAIT(text_is(ask_vote(voter, c->server[0], 8, second), second));
}

TEST(a_vote_for_one_master_leaves_the_others_free)
{
    const struct cluster *c = CLUSTER(.masters = 2, .replicas = NONE);
    for (int group = 0; group < 2; group++) {
        const char *candidate = sentinel_id(c->sentinel[1 + group]);
        ck_assert_str_eq(ask_vote(c->sentinel[0], c->server[group], 3, candidate), candidate);
    }
}

TEST(two_of_five_agree_that_the_master_is_down_but_cannot_replace_it)
{
    const struct cluster *c = CLUSTER(.sentinels = 5, .quorum = 2);
    for (int i = 2; i < 5; i++)
        node_kill(c->sentinel[i]);
    node_kill(c->server[0]);
    AWAIT(is_flagged(c->sentinel[0], c->server[0], "o_down"));
    await_logged(c, "no majority: 2 of 5");
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(times_logged(c, "+elected-leader"), 0);
    ck_assert(text_has(ask(c->sentinel[0], "SENTINEL CKQUORUM " MASTER)->text, "NOQUORUM"));
    node_start(c->sentinel[2]);
    cluster_await_failover(c, 0, c->server[0]);
}

TEST(a_sentinel_cut_off_with_a_replica_does_not_promote_it)
{
    const struct cluster *c = CLUSTER(.hosts = 3, .quorum = 1);
    hosts_isolate(HOST(3));
    node_await_log(c->sentinel[2], "no majority: 1 of 3");
    assert_master_stays(c, c->server[0]);
    hosts_heal();
    node_await_log(c->sentinel[2], "-odown");
    assert_master_stays(c, c->server[0]);
}

TEST(a_majority_is_not_enough_below_the_quorum)
{
    const struct cluster *c = CLUSTER(.quorum = 3);
    node_kill(c->sentinel[2]);
    node_kill(c->server[0]);
    AWAIT(is_flagged(c->sentinel[0], c->server[0], "s_down"));
    assert_master_stays(c, c->server[0]);
    node_start(c->sentinel[2]);
    cluster_await_failover(c, 0, c->server[0]);
}

TEST(masters_that_crash_together_all_move_and_the_rest_stay)
{
    enum { GROUPS = 6, CRASHED = 4 };
    const struct cluster *c =
        CLUSTER(.masters = GROUPS, .replicas = 1, .down_after_ms = PATIENT_MS);
    /* The first group can never finish, and must not hold up the others. */
    must(cluster_server(c, 0, 1), "CONFIG SET replica-priority 0");
    for (int group = 0; group < CRASHED; group++)
        node_kill(cluster_server(c, group, 0));
    for (int group = 1; group < CRASHED; group++)
        cluster_await_failover(c, group, cluster_server(c, group, 0));
    for (int group = CRASHED; group < GROUPS; group++)
        ck_assert_ptr_eq(cluster_settled(c, group), cluster_server(c, group, 0));
    ck_assert(!server_is_master(cluster_server(c, 0, 1)));
}

/* ---- Choosing the new master ---- */

TEST(unfit_replicas_are_passed_over_each_with_its_reason)
{
    struct cluster *c = CLUSTER_NEW(.replicas = 4);
    for (int i = 1; i <= 3; i++)
        replica_prefer(c->server[i]);
    cluster_start(c);
    node_kill(c->server[1]);
    node_freeze(c->server[2]);
    must(c->server[3], "CONFIG SET replica-priority 0");
    ck_assert_ptr_eq(crash_and_settle(c, c->server[0]), c->server[4]);
    for (int i = 1; i <= 3; i++)
        await_passed_over(c, c->server[i]);
    await_logged(c, textf("%d: its priority is 0", c->server[3]->port));
}

TEST(a_replica_long_cut_off_from_its_master_is_not_promoted)
{
    enum { DOWN_AFTER_MS = 500, AGE_LIMIT_S = 10 * DOWN_AFTER_MS / 1000 };
    const struct cluster *c = CLUSTER(.replicas = 1, .down_after_ms = DOWN_AFTER_MS);
    replica_detach(c->server[1]);
    AWAIT(node_info_number(c->server[1], "master_link_down_since_seconds") > AGE_LIMIT_S + 3);
    node_kill(c->server[0]);
    await_passed_over(c, c->server[1]);
    assert_master_stays(c, c->server[0]);
}

TEST(with_no_eligible_replica_nothing_moves_until_there_is_one)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .server_config = "replica-priority 0");
    node_kill(c->server[0]);
    await_logged(c, "-failover-abort-no-good-slave");
    assert_master_stays(c, c->server[0]);
    must(c->server[1], "CONFIG SET replica-priority 1");
    await_settled_on(c, c->server[1]);
}

TEST(a_lost_election_does_not_keep_a_sentinel_from_saying_that_no_replica_is_eligible)
{
    const struct cluster *c =
        CLUSTER(.replicas = 1, .quorum = 1, .server_config = "replica-priority 0");
    node_freeze(c->sentinel[1]);
    node_freeze(c->sentinel[2]);
    node_kill(c->server[0]);
    node_await_log(c->sentinel[0], "-failover-abort-not-elected");
    node_thaw(c->sentinel[1]);
    node_thaw(c->sentinel[2]);
    node_await_log(c->sentinel[0], "-failover-abort-no-good-slave");
}

TEST_EACH(the_lowest_priority_number_wins, 2)
{
    const struct cluster *c = CLUSTER(0);
    must(c->server[1 + _i], "CONFIG SET replica-priority 99");
    node_kill(c->server[0]);
    await_settled_on(c, c->server[1 + _i]);
}

static int smallest_run_id(const struct cluster *c)
{
    return strcmp(node_info(c->server[1], "run_id"), node_info(c->server[2], "run_id")) < 0 ? 1 : 2;
}

TEST(the_largest_offset_wins_as_read_after_the_crash)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const int behind = smallest_run_id(c);
    replica_detach(c->server[behind]);
    replicate_key(c, c->server[0], "last");
    node_kill(c->server[0]);
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[0]), c->server[3 - behind]);
}

TEST(the_smallest_run_id_breaks_a_tie)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const int expected = smallest_run_id(c);
    /* Frozen first, so that both replicas have the whole of its last hello. */
    node_freeze(c->server[0]);
    const int64_t lead = node_info_number(c->server[expected], "slave_repl_offset") -
                         node_info_number(c->server[3 - expected], "slave_repl_offset");
    ck_assert_ptr_eq(crash_and_settle(c, c->server[0]),
                     c->server[lead >= 0 ? expected : 3 - expected]);
}

TEST(an_unannounced_replica_is_hidden_yet_can_be_promoted)
{
    struct cluster *c = CLUSTER_NEW(0);
    node_configure(c->server[1], "replica-announced no");
    replica_prefer(c->server[1]);
    cluster_start(c);
    for (int i = 0; i < c->sentinels; i++) {
        node_await_log(c->sentinel[i], textf("+slave slave 127.0.0.1:%d", c->server[1]->port));
        AWAIT(must(c->sentinel[i], "SENTINEL REPLICAS " MASTER)->count == 1);
    }
    node_kill(c->server[0]);
    await_settled_on(c, c->server[1]);
}

/* ---- Failing over and notifying ---- */

TEST_EACH(replicas_are_repointed_and_the_old_master_returns_as_one, 2)
{
    const struct cluster *c = CLUSTER(.ipv6 = _i == 1);
    struct node *old = c->server[0];
    replicate_key(c, old, "before");
    const struct node *master = crash_and_settle(c, old);
    for (int i = 0; i < c->sentinels; i++) {
        const struct reply *address =
            must(c->sentinel[i], "SENTINEL GET-MASTER-ADDR-BY-NAME " MASTER);
        ck_assert_str_eq(reply_at(address, 0)->text, master->address);
        AWAIT(is_flagged(c->sentinel[i], old, "slave"));
    }
    ck_assert(!text_has(file_text(master->config), "replicaof"));
    node_start(old);
    await_settled_on(c, master);
    ck_assert(has_key(old, "before"));
    ck_assert(text_has(file_text(old->config), textf("replicaof %s", address_words(master))));
}

static struct watch *leader_of(struct watch *const events[3])
{
    for (int i = 0; i < 3; i++)
        if (watch_find(events[i], "+failover-end", NULL))
            return events[i];
    return NULL;
}

/* Kills the master, and returns the leader's events once it has finished. */
static struct watch *watch_a_failover(const struct cluster *c, struct watch *events[3])
{
    for (int i = 0; i < 3; i++)
        events[i] = watch_start(c->sentinel[i]);
    node_kill(c->server[0]);
    AWAIT(leader_of(events));
    return leader_of(events);
}

TEST_EACH(parallel_syncs_bounds_the_replicas_in_transit, 2)
{
    const int allowed = 1 + _i;
    const struct cluster *c = CLUSTER(.replicas = 4, .down_after_ms = PATIENT_MS,
                                      .master_config = textf("parallel-syncs %d", allowed));
    struct watch *events[3];
    struct watch *leader = watch_a_failover(c, events);
    int in_transit = 0;
    int peak = 0;
    const struct event *event = NULL;
    for (int i = 0; (event = watch_event(leader, i)); i++) {
        in_transit += text_is(event->channel, "+slave-reconf-sent");
        in_transit -= text_is(event->channel, "+slave-reconf-done");
        peak = in_transit > peak ? in_transit : peak;
    }
    ck_assert_int_eq(peak, allowed);
    ck_assert_int_eq(watch_count(leader, "+slave-reconf-done", NULL), 3);
    cluster_await_settled(c, 0);
}

TEST(replicas_serve_reads_while_they_wait_behind_one_that_cannot_sync)
{
    struct cluster *c = CLUSTER_NEW(.replicas = 3, .down_after_ms = PATIENT_MS);
    replica_prefer(c->server[1]);
    cluster_start(c);
    replicate_key(c, c->server[0], "k");
    must(c->server[1], "ACL SETUSER default -psync -sync");
    node_kill(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    AWAIT(role_changes(c->server[2]) + role_changes(c->server[3]) > 0);
    struct conn *reader = node_connect(c->server[role_changes(c->server[2]) ? 3 : 2]);
    HOLDS_FOR(QUIET_MS, text_is(conn_ask(reader, "GET k")->text, "1"));
    must(c->server[1], "ACL SETUSER default +@all");
    await_settled_on(c, c->server[1]);
}

TEST(subscribers_see_every_step_in_order)
{
    static const char *const steps[] = {"+sdown",
                                        "+odown",
                                        "+new-epoch",
                                        "+try-failover",
                                        "+vote-for-leader",
                                        "+elected-leader",
                                        "+failover-state-select-slave",
                                        "+selected-slave",
                                        "+failover-state-send-slaveof-noone",
                                        "+failover-state-wait-promotion",
                                        "+promoted-slave",
                                        "+switch-master",
                                        "+slave-reconf-sent",
                                        "+slave-reconf-inprog",
                                        "+slave-reconf-done",
                                        "+failover-end"};
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    struct watch *events[3];
    struct watch *leader = watch_a_failover(c, events);
    int seen = 0;
    const struct event *event = NULL;
    for (int i = 0; seen < COUNT_OF(steps) && (event = watch_event(leader, i)); i++)
        seen += text_is(event->channel, steps[seen]);
    ck_assert_msg(seen == COUNT_OF(steps), "%s is missing or out of order", steps[seen]);

    const char *from = address_words(c->server[0]);
    const char *to = address_words(cluster_await_settled(c, 0));
    for (int i = 0; i < COUNT_OF(events); i++) {
        ck_assert_str_eq(watch_await(events[i], "+switch-master", NULL)->text,
                         textf(MASTER " %s %s", from, to));
        watch_await(events[i], "+slave", textf("%s @ " MASTER " %s", from, to));
        ck_assert_int_eq(watch_count(events[i], "+switch-master", NULL), 1);
        if (events[i] != leader)
            watch_await(events[i], "+config-update-from", NULL);
    }
}

TEST(a_sentinel_that_missed_a_failover_learns_the_higher_epoch)
{
    const struct cluster *c = CLUSTER(0);
    node_kill(c->sentinel[2]);
    const struct node *master = crash_and_settle(c, c->server[0]);
    node_start(c->server[0]);
    await_settled_on(c, master);
    node_start(c->sentinel[2]);
    await_settled_on(c, master);
    ck_assert_int_gt(config_epoch(c->sentinel[0]), 0);
    ck_assert_int_eq(config_epoch(c->sentinel[2]), config_epoch(c->sentinel[0]));
    ck_assert_int_eq(role_changes(master), 1);
}

TEST(identity_epoch_master_and_members_survive_a_restart)
{
    const struct cluster *c = CLUSTER(0);
    struct node *sentinel = c->sentinel[0];
    const struct node *master = crash_and_settle(c, c->server[0]);
    const char *id = sentinel_id(sentinel);
    const int64_t epoch = config_epoch(sentinel);
    AWAIT(text_has(file_text(sentinel->config),
                   textf("monitor " MASTER " %s", address_words(master))));
    kill_sentinels(c);
    for (int i = 1; i < c->servers; i++)
        node_kill(c->server[i]);
    node_start(sentinel);
    ck_assert_str_eq(sentinel_id(sentinel), id);
    ck_assert_int_eq(config_epoch(sentinel), epoch);
    ck_assert_int_eq(named_port(sentinel, MASTER), master->port);
    ck_assert_int_eq(peer_count(sentinel), 2);
    ck_assert_int_eq(must(sentinel, "SENTINEL REPLICAS " MASTER)->count, 2);
}

TEST_EACH(a_second_crash_is_handled_like_the_first, 2)
{
    const struct cluster *c = CLUSTER(.replicas = 3, .down_after_ms = PATIENT_MS);
    replicate_key(c, c->server[0], "k");
    node_kill(c->server[0]);
    struct node *second = cluster_await_failover(c, 0, c->server[0]);
    if (_i == 1)
        cluster_await_settled(c, 0);
    ck_assert(has_key(crash_and_settle(c, second), "k"));
}

TEST(a_second_crash_before_any_replica_is_repointed_is_survived)
{
    struct cluster *c = CLUSTER_NEW(.replicas = 3);
    replica_prefer(c->server[1]);
    cluster_start(c);
    replicate_key(c, c->server[0], "k");
    must(c->server[1], "ACL SETUSER default -psync -sync");
    node_kill(c->server[0]);
    ck_assert(has_key(crash_and_settle(c, cluster_await_failover(c, 0, c->server[0])), "k"));
}

TEST(a_replica_that_follows_the_wrong_server_is_put_right)
{
    const struct cluster *c = CLUSTER(0);
    hasten_sentinels(c);
    must(c->server[2], "REPLICAOF %s", address_words(c->server[1]));
    await_logged(c, "+fix-slave-config");
    await_settled_on(c, c->server[0]);
}
