/* Who counts as a sentinel of the group, and what a sentinel that is unwell may do. */
#include "suites.h"
#include "support_drill.h"
#include "support_mounts.h"

#include <signal.h>
#include <unistd.h>

enum { BRISK_MS = 500, RETIREMENT_MS = 10 * BRISK_MS };

TEST(a_reset_while_the_master_is_away_does_not_prevent_its_failover)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    node_freeze(c->server[0]);
    tell_sentinels(c, "SENTINEL RESET *");
    sleep_ms(500);
    node_kill(c->server[0]);
    tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    cluster_await_settled(c, 0);
}

TEST(a_reset_does_not_make_a_minority_a_majority)
{
    const struct cluster *c = CLUSTER(.quorum = 1);
    node_freeze(c->sentinel[1]);
    node_freeze(c->sentinel[2]);
    node_kill(c->server[0]);
    must(c->sentinel[0], "SENTINEL RESET *");
    await_logged(c, "no majority: 1 of 3");
    HOLDS_FOR(3000, times_logged(c, "+elected-leader") == 0);
    node_thaw(c->sentinel[1]);
    cluster_await_settled(c, 0);
}

TEST(a_reset_under_a_live_master_forgets_only_the_dead)
{
    const struct cluster *c = CLUSTER(0);
    const struct node *sentinel = c->sentinel[0];
    node_kill(c->server[2]);
    node_kill(c->sentinel[2]);
    tell_sentinels(c, "SENTINEL RESET *");
    cluster_await_discovery(c);
    AWAIT(!text_has(file_text(sentinel->config), address_words(c->server[2])) &&
          !text_has(file_text(sentinel->config), address_words(c->sentinel[2])));
    ck_assert_int_eq(peer_count(sentinel), 1);
    ck_assert_str_eq(master_field(sentinel, MASTER, "num-slaves"), "1");
    crash_and_settle(c, c->server[0]);
}

/* The server was a replica, or the master. The sentinel that is left has no majority. */
TEST_EACH(a_server_that_a_reset_has_hidden_is_left_alone, 2)
{
    const struct cluster *c = CLUSTER(.replicas = 3);
    const struct node *sentinel = c->sentinel[0];
    struct node *master = c->server[0], *taken = c->server[_i == 0 ? 3 : 0];
    if (taken == master)
        master = crash_and_settle(c, taken);
    AWAIT(!text_has(master_field(sentinel, MASTER, "flags"), "failover_in_progress"));
    node_kill(c->sentinel[1]);
    node_kill(c->sentinel[2]);
    if (taken->pid == 0)
        node_start(taken);
    must(taken, "REPLICAOF NO ONE");
    must(taken, "SET kept 1");
    AWAIT(node_info_number(master, "connected_slaves") == 2);
    must(sentinel, "SENTINEL RESET *");
    AWAIT(text_number(master_field(sentinel, MASTER, "num-slaves")) == 2);
    node_kill(master);
    must(sentinel, "SENTINEL FAILOVER " MASTER " FORCE");
    ck_assert_ptr_ne(cluster_await_failover(c, 0, master), taken);
    HOLDS_FOR(QUIET_MS, server_is_master(taken) && has_key(taken, "kept"));
}

TEST_EACH(a_sentinel_given_another_master_of_the_same_name_is_left_to_it, 2)
{
    struct cluster *c = CLUSTER(0);
    const struct node *moved = c->sentinel[2];
    crash_and_settle(c, c->server[0]);
    struct node *other = cluster_add_server(c, NULL);
    node_start(other);
    if (_i == 1)
        must(other, "SET theirs 1");
    /* Until it has reached a server, it would take any peer's word. */
    node_freeze(c->sentinel[0]);
    node_freeze(c->sentinel[1]);
    must(moved, "SENTINEL REMOVE " MASTER);
    must(moved, "SENTINEL MONITOR " MASTER " %s 2", address_words(other));
    AWAIT(*master_field(moved, MASTER, "runid") != '\0');
    thaw_sentinels(c);
    hasten_sentinels(c);
    HOLDS_FOR(3 * QUIET_MS, config_epoch(moved) == 0 && role_changes(other) == 0);
}

static struct node *replace_sentinel(struct cluster *c, struct node *old)
{
    node_kill(old);
    struct node *successor = cluster_add_sentinel(c, NODE_OURS);
    node_start(successor);
    cluster_await_discovery(c);
    return successor;
}

TEST(sentinels_that_were_replaced_stop_counting)
{
    struct cluster *c = CLUSTER(.down_after_ms = BRISK_MS);
    struct node *last = replace_sentinel(c, replace_sentinel(c, c->sentinel[2]));
    AWAIT(peer_count(c->sentinel[0]) == 2 && peer_count(c->sentinel[1]) == 2);
    node_await_log(c->sentinel[0], "-sentinel");
    node_kill(last);
    crash_and_settle(c, cluster_await_settled(c, 0));
}

TEST_EACH(no_sentinel_is_dropped_for_silence_alone_or_beside_stock, 2)
{
    struct cluster *c = CLUSTER(.down_after_ms = BRISK_MS, .stock = _i ? 2 : 0);
    if (_i)
        replace_sentinel(c, c->sentinel[2]);
    else
        node_kill(c->sentinel[2]);
    AWAIT(text_number(member_field(c->sentinel[0], MASTER, c->sentinel[2], "s-down-time")) >
          RETIREMENT_MS + QUIET_MS);
    ck_assert_int_eq(peer_count(c->sentinel[0]), 2 + _i);
}

TEST(forgetting_the_dead_restores_a_majority)
{
    const struct cluster *c = CLUSTER(.sentinels = 4, .quorum = 2);
    const char *id = sentinel_id(c->sentinel[3]);
    node_kill(c->sentinel[2]);
    node_kill(c->sentinel[3]);
    node_kill(c->server[0]);
    await_logged(c, "no majority: 2 of 4");
    ck_assert_int_eq(ask(c->sentinel[0], "SENTINEL FORGET " MASTER " " ANY_ID)->type, REPLY_ERROR);
    tell_sentinels(c, "SENTINEL FORGET " MASTER " %s", id);
    cluster_await_settled(c, 0);
    AWAIT(!text_has(file_text(c->sentinel[0]->config), id));
}

TEST_EACH(a_sentinel_with_a_new_id_or_a_new_address_is_counted_once, 2)
{
    const struct cluster *c = CLUSTER(0);
    struct node *changed = c->sentinel[2];
    node_stop(changed);
    if (_i) {
        changed->port = port_reserve();
        node_configure(changed, "port %d", changed->port);
    } else {
        node_unconfigure(changed, "myid");
    }
    node_start(changed);
    const char *id = sentinel_id(changed);
    AWAIT(text_is(member_field(c->sentinel[0], MASTER, changed, "runid"), id) &&
          peer_count(c->sentinel[0]) == 2);
    cluster_await_discovery(c);
    node_kill(c->sentinel[1]);
    crash_and_settle(c, c->server[0]);
}

TEST(a_copied_id_is_reported_with_the_other_address)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 2, .sentinel_config = "sentinel myid " ANY_ID);
    cluster_start_servers(c);
    cluster_start_sentinels(c);
    for (int i = 0; i < 2; i++) {
        const char *other = textf("127.0.0.1:%d", c->sentinel[1 - i]->port);
        node_await_log(c->sentinel[i], "duplicate id " ANY_ID);
        node_await_log(c->sentinel[i], other);
        ck_assert(text_has(status_of(c->sentinel[i]).out, other));
    }
}

/* May need repeating, because a save that is under way frees a block when it ends. */
static bool fill_disk(const struct node *sentinel, const char *filler)
{
    run_shell("cat /dev/zero >>'%s'", filler);
    return ask(sentinel, "SENTINEL FLUSHCONFIG")->type == REPLY_ERROR;
}

TEST(a_sentinel_with_a_full_disk_answers_but_casts_no_vote)
{
    struct cluster *c = CLUSTER_NEW(.hosts = 1, .down_after_ms = PATIENT_MS);
    const struct node *full = c->sentinel[0];
    const char *config = file_text(full->config);
    const char *filler = textf("%s/filler", full->folder);
    mounts_begin();
    mounts_small_disk(full->folder);
    file_put(full->config, "%s", config);
    cluster_start(c);
    AWAIT(fill_disk(full, filler));
    const char *candidate = sentinel_id(c->sentinel[1]);
    ck_assert_str_eq(ask_vote(full, c->server[0], 1, candidate), "*");
    const struct outcome status = status_of(full);
    ck_assert(text_has(status.out, "No space left"));

    node_kill(c->sentinel[2]);
    node_kill(c->server[0]);
    await_logged(c, "+odown");
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(unlink(filler), 0);
    cluster_await_settled(c, 0);
}

/* Makes each of its fsync calls take this long, until the returned child is ended. */
static struct child *slow_down_disk(const struct node *sentinel, int delay_ms)
{
    const char *inject = textf("inject=fsync:delay_enter=%d", delay_ms * 1000);
    const char *status = textf("/proc/%d/status", (int)sentinel->pid);
    if (run(ARGV("strace", "-e", inject, "-o", "/dev/null", "true")).status != 0)
        harness_skip("strace cannot delay system calls here");
    struct child *tracer = child_start(
        ARGV("strace", "-f", "-e", "fsync", "-e", inject, "-p", textf("%d", (int)sentinel->pid)));
    WHILE_NOT (REPLY_LIMIT_MS, text_number(info_field(file_text(status), "TracerPid")) > 0)
        harness_skip("strace may not attach to a running process here");
    return tracer;
}

static void restore_disk(struct child *tracer)
{
    kill(child_pid(tracer), SIGKILL);
    child_await(tracer);
}

TEST(a_vote_waits_for_a_slow_disk)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .down_after_ms = PATIENT_MS);
    const struct node *voter = c->sentinel[0];
    const char *candidate = sentinel_id(c->sentinel[1]);
    must(voter, "SENTINEL FLUSHCONFIG");
    struct child *tracer = slow_down_disk(voter, 200);
    ck_assert_str_eq(ask_vote(voter, c->server[0], 7, candidate), candidate);
    ck_assert(text_has(file_text(voter->config), "sentinel leader-epoch " MASTER " 7\n"));
    restore_disk(tracer);
}

TEST(a_sentinel_with_a_stalled_disk_answers_casts_no_vote_and_holds_up_nobody)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const struct node *stalled = c->sentinel[0];
    struct child *tracer = slow_down_disk(stalled, PATIENT_MS);
    const struct node *master = crash_and_settle(c, c->server[0]);
    ck_assert_str_eq(ask_vote(stalled, master, 50, sentinel_id(c->sentinel[1])), "*");
    AWAIT(text_has(status_of(stalled).out, "state file"));
    restore_disk(tracer);
    AWAIT(text_has(file_text(stalled->config),
                   textf("monitor " MASTER " %s", address_words(master))));
}

TEST(peers_get_through_when_clients_have_used_up_maxclients)
{
    enum { MAXCLIENTS = 12 };
    const struct cluster *c = CLUSTER(.sentinel_config = "maxclients 12");
    const struct node *crowded = c->sentinel[0];
    must(crowded, "SENTINEL SET " MASTER " quorum 4"); /* it votes, but never stands */
    node_stop(c->sentinel[1]);
    node_stop(c->sentinel[2]);
    int admitted = 0;
    for (int i = 0; i < 2 * MAXCLIENTS; i++)
        admitted += conn_ask(node_connect(crowded), "SUBSCRIBE +odown")->type == REPLY_ARRAY;
    ck_assert_int_le(admitted, MAXCLIENTS);
    node_start(c->sentinel[1]);
    node_kill(c->server[0]);
    node_await_log(crowded, "+switch-master");
}
