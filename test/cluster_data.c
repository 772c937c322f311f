/* Lineage: who may be promoted, who may be overwritten, and what becomes of a master that returns.
 */
#include "suites.h"
#include "support_drill.h"

/* The sentinels wait out a crash, so the restarted process is what they have to judge. */
#define WAITING .down_after_ms = PATIENT_MS, .master_config = "fail-fast no"
#define APPEND_ONLY "appendonly yes\nappendfsync always"
#define WITHHOLD_COPIES "repl-diskless-sync yes\nrepl-diskless-sync-delay 600"

/* With Redis 7's own default, so that a replica cannot copy it before anyone has looked. */
static void restart_master(struct node *master)
{
    node_configure(master, "repl-diskless-sync yes\nrepl-diskless-sync-delay 5");
    node_restart(master);
}

/* It may still be sending a replica its first copy. */
static void save(const struct node *server)
{
    AWAIT(ask(server, "SAVE")->type == REPLY_STATUS);
}

static void need_ids_in_files(const struct cluster *c)
{
    if (node_info_number(c->server[0], "redis_version") < 7)
        harness_skip("before 7.0, a master that starts from a file cannot be told from a stranger");
}

static void restart_as_master(struct node *server)
{
    node_kill(server);
    node_unconfigure(server, "^replicaof");
    node_start(server);
}

static void assert_all_have(const struct cluster *c, const char *key)
{
    cluster_await_settled(c, 0);
    for (int i = 0; i < c->servers; i++)
        ck_assert_msg(!c->server[i]->pid || c->server[i]->group != 0 || has_key(c->server[i], key),
                      "%s lacks %s", c->server[i]->name, key);
}

/* ---- A master that comes back ---- */

TEST_EACH(a_master_that_restarts_with_less_follows_a_replica, 2 * FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i / 2, WAITING);
    replicate_key(c, c->server[0], "old");
    if (_i % 2)
        save(c->server[0]);
    replicate_key(c, c->server[0], "new");
    restart_master(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    assert_all_have(c, "new");
}

TEST(a_supervisor_that_restarts_a_master_at_once_loses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    replicate_key(c, c->server[0], "k");
    restart_master(c->server[0]);
    assert_all_have(c, "k");
}

TEST(a_master_that_came_back_empty_while_no_sentinel_ran_is_still_found_out)
{
    const struct cluster *c = ON_FLAVOUR(0, WAITING);
    replicate_key(c, c->server[0], "k");
    for (int i = 0; i < c->sentinels; i++)
        node_stop(c->sentinel[i]);
    restart_master(c->server[0]);
    for (int i = 0; i < c->sentinels; i++)
        node_start(c->sentinel[i]);
    assert_all_have(c, "k");
}

TEST(a_restarted_master_stays_if_no_reachable_node_holds_more)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = 1000);
    replicate_key(c, c->server[0], "k");
    node_kill(c->server[1]);
    node_kill(c->server[2]);
    node_restart(c->server[0]);
    await_fresh_look(c, c->server[0]);
    AWAIT(text_is(master_field(c->sentinel[0], MASTER, "flags"), "master"));
    node_start(c->server[1]);
    await_settled_on(c, c->server[0]);
    assert_master_stays(c, c->server[0]);
}

TEST_EACH(a_master_that_restarts_from_its_append_only_file_stays, FLAVOURS)
{
    const struct cluster *c =
        ON_FLAVOUR(_i, .down_after_ms = PATIENT_MS, .server_config = APPEND_ONLY);
    replicate_key(c, c->server[0], "shared");
    replica_detach(c->server[1]);
    replica_detach(c->server[2]);
    must(c->server[0], "SET only-here 1");
    node_restart(c->server[0]);
    await_logged(c, "+reboot");
    assert_master_stays(c, c->server[0]);
    replica_attach(c->server[1]);
    replica_attach(c->server[2]);
    assert_all_have(c, "only-here");
    ck_assert_ptr_eq(cluster_master(c, 0), c->server[0]);
}

TEST(a_master_that_lost_its_append_only_file_is_replaced)
{
    const struct cluster *c =
        ON_FLAVOUR(0, .down_after_ms = PATIENT_MS, .server_config = APPEND_ONLY);
    replicate_key(c, c->server[0], "k");
    node_kill(c->server[0]);
    run_shell("rm -r '%s'/appendonly*", c->server[0]->folder);
    restart_master(c->server[0]);
    assert_all_have(c, "k");
}

/* Leaves it answering -LOADING for twenty seconds, or until key-load-delay is 0. */
static void restart_slowly(struct node *master)
{
    node_configure(master, "key-load-delay 10000\nloading-process-events-interval-bytes 1024");
    restart_master(master);
    ck_assert(text_has(ask(master, "GET k")->text, "LOADING"));
}

static void save_many_keys(const struct cluster *c)
{
    if (must(c->server[0], "CONFIG GET loading-process-events-interval-bytes")->count == 0)
        harness_skip("this server cannot be made to answer while it loads a small file");
    must(c->server[0], "EVAL \"for i=1,2000 do redis.call('SET','key'..i,"
                       "redis.sha1hex(i)..redis.sha1hex(-i)) end\" 0");
    replicate_key(c, c->server[0], "k");
    save(c->server[0]);
}

TEST_EACH(a_loading_master_is_replaced_by_a_replica_that_holds_as_much, FLAVOURS)
{
    const struct cluster *c =
        ON_FLAVOUR(_i, .down_after_ms = 3000, .master_config = "fail-fast no");
    save_many_keys(c);
    replicate_key(c, c->server[0], "unsaved");
    restart_slowly(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    ck_assert_int_eq(node_info_number(c->server[0], "loading"), 1);
    must(c->server[0], "CONFIG SET key-load-delay 0");
    assert_all_have(c, "unsaved");
}

TEST(a_reboot_period_limits_the_wait_for_a_loading_master)
{
    const struct cluster *c = ON_FLAVOUR(0, WAITING);
    tell_sentinels(c, "SENTINEL SET " MASTER " master-reboot-down-after-period 1000");
    save_many_keys(c);
    restart_slowly(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    ck_assert_int_eq(node_info_number(c->server[0], "loading"), 1);
}

TEST(a_loading_master_is_waited_for_if_no_replica_holds_its_data)
{
    const struct cluster *c = ON_FLAVOUR(0, .replicas = 1, .down_after_ms = PATIENT_MS);
    save_many_keys(c);
    node_kill(c->server[1]);
    restart_slowly(c->server[0]);
    node_start(c->server[1]);
    await_fresh_look(c, c->server[1]);
    tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 500");
    assert_master_stays(c, c->server[0]);
    ask(c->server[0], "CONFIG SET key-load-delay 0");
    assert_all_have(c, "k");
}

/* ---- A deposed master ---- */

TEST_EACH(a_deposed_master_that_thaws_is_demoted_and_its_clients_dropped, FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i, .down_after_ms = 1000);
    struct conn *client = node_connect(c->server[0]);
    struct conn *subscriber = node_connect(c->server[0]);
    conn_ask(client, "SET k v");
    conn_ask(subscriber, "SUBSCRIBE news");
    node_freeze(c->server[0]);
    const struct node *master = cluster_await_settled(c, 0);
    replicate_key(c, master, "new");
    node_thaw(c->server[0]);
    assert_all_have(c, "new");
    conn_read(client);
    conn_read(subscriber);
    ck_assert(conn_is_closed(client) && conn_is_closed(subscriber));
}

TEST(a_deposed_master_is_demoted_only_with_a_majority)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    const struct node *master = crash_and_settle(c, c->server[0]);
    node_kill(c->sentinel[1]);
    node_kill(c->sentinel[2]);
    node_start(c->server[0]);
    await_fresh_look(c, c->server[0]);
    HOLDS_FOR(QUIET_MS, server_is_master(c->server[0]));
    node_start(c->sentinel[1]);
    await_settled_on(c, master);
}

TEST_EACH(a_deposed_master_that_restarts_with_its_data_is_demoted, 2 * FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i / 2, .master_config = "fail-fast yes",
                                         .server_config = _i % 2 ? APPEND_ONLY : NULL);
    replicate_key(c, c->server[0], "old");
    save(c->server[0]);
    replicate_key(c, crash_and_settle(c, c->server[0]), "new");
    node_start(c->server[0]);
    assert_all_have(c, "new");
}

TEST_EACH(a_deposed_master_with_old_data_is_not_promoted, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, .replicas = 1, .master_config = "fail-fast yes",
                                         .server_config = _i ? APPEND_ONLY : NULL);
    replicate_key(c, c->server[0], "old");
    save(c->server[0]);
    must(crash_and_settle(c, c->server[0]), "SET new 1");
    node_kill(c->server[1]);
    node_start(c->server[0]);
    await_fresh_look(c, c->server[0]);
    await_logged(c, "-failover-abort-no-good-slave");
    HOLDS_FOR(3000, times_logged(c, "+switch-master") == c->sentinels);
}

/* ---- Replicas that hold less ---- */

TEST_EACH(a_replica_that_restarted_empty_is_promoted_only_on_request, 2 * FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i / 2, .replicas = 1);
    struct node *replica = c->server[1];
    replicate_key(c, c->server[0], "k");
    node_kill(replica);
    node_kill(c->server[0]);
    node_start(replica);
    await_fresh_look(c, replica);
    await_passed_over(c, replica);
    assert_master_stays(c, c->server[0]);
    const struct outcome status = status_of(c->sentinel[0]);
    ck_assert_int_eq(status.status, 1);
    ck_assert(text_has(status.out, "history"));
    if (_i % 2)
        tell_sentinels(c, "SENTINEL SET " MASTER " promote-stale yes");
    else
        AWAIT(ask(c->sentinel[0], "SENTINEL FAILOVER " MASTER " FORCE")->type == REPLY_STATUS);
    await_settled_on(c, replica);
}

TEST(the_history_is_remembered_across_a_restart_of_every_sentinel)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = 1000);
    replicate_key(c, c->server[0], "k");
    for (int i = 0; i < c->sentinels; i++)
        node_stop(c->sentinel[i]);
    node_kill(c->server[0]);
    replica_prefer(c->server[1]);
    node_restart(c->server[1]);
    node_freeze(c->server[2]);
    for (int i = 0; i < c->sentinels; i++)
        node_start(c->sentinel[i]);
    await_passed_over(c, c->server[1]);
    assert_master_stays(c, c->server[0]);
    node_thaw(c->server[2]);
    assert_all_have(c, "k");
}

TEST_EACH(a_replica_that_restarted_from_disk_is_a_last_resort, 2)
{
    const struct cluster *c =
        ON_FLAVOUR(0, .replicas = 1, .server_config = _i ? APPEND_ONLY : NULL);
    struct node *replica = c->server[1];
    AWAIT(node_info_number(replica, "aof_rewrite_in_progress") == 0);
    replicate_key(c, c->server[0], "k");
    save(replica);
    node_kill(replica);
    node_kill(c->server[0]);
    node_start(replica);
    await_settled_on(c, replica);
    ck_assert(has_key(replica, "k"));
}

TEST(a_replica_that_kept_running_comes_before_one_restarted_from_disk)
{
    const struct cluster *c = ON_FLAVOUR(0, WAITING, .server_config = APPEND_ONLY);
    AWAIT(node_info_number(c->server[1], "aof_rewrite_in_progress") == 0);
    replicate_key(c, c->server[0], "old");
    node_kill(c->server[1]);
    replicate_key(c, c->server[0], "new");
    node_kill(c->server[0]);
    replica_prefer(c->server[1]);
    node_start(c->server[1]);
    await_fresh_look(c, c->server[1]);
    tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    await_settled_on(c, c->server[1]); /* by its priority, once it has caught up */
    assert_all_have(c, "new");
}

TEST(a_replica_not_yet_repointed_comes_after_one_that_holds_the_present_history)
{
    struct cluster *c =
        CLUSTER_NEW(.server_program = flavour(0), .replicas = 3, .down_after_ms = PATIENT_MS,
                    .master_config = "parallel-syncs 2");
    replica_prefer(c->server[1]);
    node_configure(c->server[2], "replica-priority 2");
    cluster_start(c);
    replica_detach(c->server[2]);
    node_kill(c->server[0]);
    AWAIT(server_follows(c->server[3], c->server[1]));
    replicate_key(c, c->server[1], "new");
    node_kill(c->server[1]);
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[1]), c->server[3]);
    replica_attach(c->server[2]);
    await_settled_on(c, c->server[2]); /* by its priority, once it has caught up */
    assert_all_have(c, "new");
}

static struct cluster *crash_with_the_preferred_replica_behind(int flavour_index, int timeout_ms)
{
    struct cluster *c = CLUSTER_NEW(.server_program = flavour(flavour_index),
                                    .down_after_ms = PATIENT_MS, .failover_timeout_ms = timeout_ms);
    replica_prefer(c->server[1]);
    cluster_start(c);
    replica_detach(c->server[1]);
    replicate_key(c, c->server[0], "last");
    node_kill(c->server[0]);
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[0]), c->server[2]);
    return c;
}

TEST_EACH(a_preferred_replica_that_is_behind_takes_over_once_it_has_caught_up, FLAVOURS)
{
    const struct cluster *c = crash_with_the_preferred_replica_behind(_i, 0);
    struct writer *writer = WRITER(c, 0);
    replica_attach(c->server[1]);
    await_settled_on(c, c->server[1]);
    assert_nothing_lost(c, writer);
    assert_all_have(c, "last");
}

TEST(a_preferred_replica_that_cannot_catch_up_is_given_up_with_a_reason)
{
    const struct cluster *c = crash_with_the_preferred_replica_behind(0, 2000);
    await_logged(c, "did not catch up");
    replica_attach(c->server[1]);
    await_settled_on(c, c->server[2]);
    assert_master_stays(c, c->server[2]);
}

TEST_EACH(a_group_that_lost_everything_carries_on, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = 1000);
    replicate_key(c, c->server[0], "k");
    for (int i = c->servers - 1; i >= 0; i--)
        node_kill(c->server[i]);
    await_logged(c, "+odown");
    for (int i = 0; i < c->servers; i++)
        node_start(c->server[_i ? c->servers - 1 - i : i]);
    struct node *master = cluster_await_settled(c, 0);
    replicate_key(c, master, "again");
    cluster_await_discovery(c);
    ck_assert(has_key(crash_and_settle(c, master), "again"));
}

TEST(a_group_that_lost_everything_after_a_failover_carries_on)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = 1000);
    replicate_key(c, c->server[0], "k");
    crash_and_settle(c, c->server[0]);
    node_kill(c->server[1]);
    node_kill(c->server[2]);
    for (int i = 0; i < c->servers; i++)
        node_start(c->server[i]);
    replicate_key(c, cluster_await_settled(c, 0), "again");
    assert_all_have(c, "again");
}

TEST(a_group_that_restarted_whole_from_disk_carries_on_with_its_data)
{
    const struct cluster *c = ON_FLAVOUR(0, WAITING);
    replicate_key(c, c->server[0], "k");
    for (int i = 0; i < c->servers; i++)
        save(c->server[i]);
    for (int i = 0; i < c->servers; i++)
        node_kill(c->server[i]);
    for (int i = c->servers - 1; i >= 0; i--)
        node_start(c->server[i]);
    assert_all_have(c, "k");
    cluster_await_discovery(c);
    tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    node_kill(cluster_await_settled(c, 0));
    assert_all_have(c, "k");
}

/* ---- Strangers ---- */

/* Restarts the server as an unrelated master that has a key from its first moment. */
static void become_a_stranger(struct cluster *c, struct node *server, bool with_history)
{
    struct node *donor = cluster_add_server(c, NULL);
    node_start(donor);
    must(donor, "SET theirs 1");
    if (with_history) {
        struct node *follower = cluster_add_server(c, donor);
        node_start(follower);
        server_await_sync(follower, donor);
        node_kill(follower);
    }
    save(donor);
    node_kill(donor);
    node_kill(server);
    run_shell("cp '%s/dump.rdb' '%s'", donor->folder, server->folder);
    server->group = NONE;
    restart_as_master(server);
}

TEST_EACH(a_stranger_at_a_replicas_address_is_reported_and_left_alone, FLAVOURS)
{
    struct cluster *c = ON_FLAVOUR(_i, .down_after_ms = PATIENT_MS);
    struct node *stranger = c->server[2];
    struct watch *events = watch_start(c->sentinel[0]);
    replicate_key(c, c->server[0], "ours");
    replica_prefer(stranger);
    become_a_stranger(c, stranger, false);
    watch_await(events, "+quarantine", address_words(stranger));
    ck_assert(text_has(status_of(c->sentinel[0]).out, "quarantin"));
    ck_assert_ptr_eq(crash_and_settle(c, c->server[0]), c->server[1]);
    HOLDS_FOR(QUIET_MS, has_key(stranger, "theirs") && role_changes(stranger) == 0);

    hasten_sentinels(c);
    must(stranger, "FLUSHALL");
    watch_await(events, "-quarantine", address_words(stranger));
    AWAIT(has_key(stranger, "ours"));
}

TEST_EACH(a_stranger_at_the_masters_address_is_neither_followed_nor_overwritten, 2)
{
    struct cluster *c = ON_FLAVOUR(0, WAITING);
    struct node *stranger = c->server[0];
    need_ids_in_files(c);
    replicate_key(c, stranger, "ours");
    node_configure(stranger, "repl-diskless-sync yes\nrepl-diskless-sync-delay 5");
    become_a_stranger(c, stranger, _i);
    cluster_await_failover(c, 0, stranger);
    assert_all_have(c, "ours");
    await_logged(c, "+quarantine");
    HOLDS_FOR(QUIET_MS, has_key(stranger, "theirs") && server_is_master(stranger));
}

/* Makes it the replica of another, larger group, and has our master withhold any further copy. */
static void add_newcomer(struct cluster *c, struct node *newcomer)
{
    struct node *master = c->server[0], *theirs = cluster_add_server(c, NULL);
    node_start(theirs);
    must(theirs, "MSET a 1 b 1 c 1 d 1");
    must(newcomer, "REPLICAOF %s", address_words(theirs));
    server_await_sync(newcomer, theirs);
    node_configure(master, WITHHOLD_COPIES);
    must(master, "CONFIG SET repl-diskless-sync yes");
    must(master, "CONFIG SET repl-diskless-sync-delay 600");
}

static void ask_for_a_copy(const struct node *newcomer, const struct node *master)
{
    must(newcomer, "REPLICAOF %s", address_words(master));
    AWAIT(text_has(ask(master, "INFO replication")->text, textf("port=%d,", newcomer->port)));
}

/* The newcomer is new to the sentinels, or a member that they have had in quarantine. The master
 * stays dead, or comes back from its append-only file; and the sentinels may restart meanwhile. */
TEST_EACH(a_newcomer_that_awaits_its_first_copy_is_not_promoted, 8)
{
    struct cluster *c = ON_FLAVOUR(0, .replicas = 1, .server_config = APPEND_ONLY);
    struct node *master = c->server[0], *newcomer = c->server[1];
    replicate_key(c, master, "ours");
    hasten_sentinels(c);
    freeze_sentinels(c);
    if (_i & 1) {
        node_kill(newcomer);
        newcomer = cluster_add_server(c, NULL);
        node_start(newcomer);
    }
    add_newcomer(c, newcomer);
    thaw_sentinels(c);
    for (int i = 0; i < c->sentinels && newcomer == c->server[1]; i++)
        node_await_log(c->sentinel[i], "+quarantine");
    ask_for_a_copy(newcomer, master);
    for (int i = 0; i < c->sentinels; i++)
        AWAIT(text_number(member_field(c->sentinel[i], MASTER, newcomer, "master-port")) ==
              master->port);
    for (int i = 0; i < c->sentinels && (_i & 4); i++)
        node_stop(c->sentinel[i]);
    node_kill(master);
    for (int i = 0; i < c->sentinels && (_i & 4); i++)
        node_start(c->sentinel[i]);
    if (_i & 2)
        node_start(master);
    else
        await_passed_over(c, newcomer);
    assert_master_stays(c, master);
}

TEST_EACH(the_id_that_a_first_replica_brings_is_saved_before_it_has_its_copy, FLAVOURS)
{
    struct cluster *c = ON_FLAVOUR(_i, .replicas = NONE, .server_config = WITHHOLD_COPIES);
    struct node *master = c->server[0], *replica = cluster_add_server(c, NULL);
    tell_sentinels(c, "SENTINEL DEBUG INFO-PERIOD 2000000000");
    node_start(replica);
    ask_for_a_copy(replica, master);
    AWAIT(text_has(file_text(c->sentinel[0]->config), node_info(master, "master_replid")));
}

/* A master with the key "ours", and its replica. No sentinel has started. */
static struct cluster *unwatched_pair(void)
{
    struct cluster *c =
        CLUSTER_NEW(.server_program = flavour(0), .replicas = 1, .server_config = APPEND_ONLY);
    cluster_start_servers(c);
    must(c->server[0], "SET ours 1");
    return c;
}

/* Waits until they have met, and have accepted the master. */
static void start_sentinels_on(struct cluster *c, const struct node *master)
{
    cluster_start_sentinels(c);
    for (int i = 0; i < c->sentinels; i++) {
        AWAIT(peer_count(c->sentinel[i]) == c->sentinels - 1);
        AWAIT(text_has(file_text(c->sentinel[i]->config), node_info(master, "master_replid")));
    }
}

TEST(new_sentinels_do_not_measure_a_master_against_a_newcomer)
{
    struct cluster *c = unwatched_pair();
    struct node *master = c->server[0], *newcomer = c->server[1];
    add_newcomer(c, newcomer);
    AWAIT(node_info_number(master, "uptime_in_seconds") >= 5);
    ask_for_a_copy(newcomer, master);
    start_sentinels_on(c, master);
    assert_master_stays(c, master);
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
    for (int i = 0; i < c->sentinels; i++)
        node_stop(c->sentinel[i]);
    node_kill(master);
    cluster_start_sentinels(c);
    await_passed_over(c, newcomer);
    assert_master_stays(c, master);
}

TEST(new_sentinels_do_not_take_the_replica_of_a_restarted_master_for_a_newcomer)
{
    struct cluster *c = unwatched_pair();
    struct node *master = c->server[0], *replica = c->server[1];
    server_await_sync(replica, master);
    node_configure(master, WITHHOLD_COPIES);
    node_restart(master);
    ask_for_a_copy(replica, master);
    start_sentinels_on(c, master);
    node_kill(master);
    ck_assert(has_key(cluster_await_failover(c, 0, master), "ours"));
}

TEST(a_replica_of_another_group_is_neither_promoted_nor_taken)
{
    struct cluster *c = ON_FLAVOUR(0, .replicas = 1);
    struct node *theirs = cluster_add_server(c, NULL);
    struct node *replica = c->server[1];
    node_start(theirs);
    must(theirs, "SET theirs 1");
    replicate_key(c, c->server[0], "ours");
    node_kill(replica);
    node_configure(replica, "replicaof %s", address_words(theirs));
    freeze_sentinels(c);
    node_start(replica);
    server_await_sync(replica, theirs);
    thaw_sentinels(c);
    await_logged(c, "+quarantine");
    node_kill(c->server[0]);
    await_passed_over(c, replica);
    assert_master_stays(c, c->server[0]);
    ck_assert(server_follows(replica, theirs));
}

TEST_EACH(a_replica_that_restarts_as_a_master_empty_or_with_our_data_is_taken_back, 3)
{
    const struct cluster *c =
        ON_FLAVOUR(0, .down_after_ms = PATIENT_MS, .server_config = _i == 2 ? APPEND_ONLY : NULL);
    struct node *replica = c->server[2];
    AWAIT(node_info_number(replica, "aof_rewrite_in_progress") == 0);
    replicate_key(c, c->server[0], "old");
    if (_i == 1) {
        need_ids_in_files(c);
        save(replica);
    }
    restart_as_master(replica);
    replicate_key(c, c->server[0], "new");
    await_settled_on(c, c->server[0]);
    assert_all_have(c, "new");
}

TEST(one_server_under_two_addresses_is_never_told_to_follow_itself)
{
    struct cluster *c = CLUSTER_NEW(.server_program = flavour(0));
    struct node *twice = c->server[1];
    replica_prefer(twice);
    node_configure(twice, "bind 127.0.0.1 127.0.0.2");
    for (int i = 0; i < c->sentinels; i++)
        node_configure(c->sentinel[i], "sentinel known-replica " MASTER " 127.0.0.2 %d",
                       twice->port);
    cluster_start_servers(c);
    cluster_start_sentinels(c);
    for (int i = 0; i < c->sentinels; i++)
        AWAIT(peer_count(c->sentinel[i]) == 2 &&
              text_is(member_field(c->sentinel[i], MASTER, c->server[2], "flags"), "slave"));
    node_kill(c->server[0]);
    await_settled_on(c, twice);
    await_logged(c, "+failover-end");
    hasten_sentinels(c);
    HOLDS_FOR(2 * QUIET_MS, server_is_master(twice));
    ck_assert_int_eq(role_changes(twice), 1);
}

/* ---- Changes made by hand ---- */

TEST_EACH(a_promotion_by_hand_while_the_master_is_down_is_adopted, FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i, WAITING);
    replica_detach(c->server[2]);
    node_kill(c->server[0]);
    replica_attach(c->server[2]);
    must(c->server[1], "REPLICAOF NO ONE");
    must(c->server[1], "SET by-hand 1");
    await_fresh_look(c, c->server[1]);
    tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    await_settled_on(c, c->server[1]);
    assert_all_have(c, "by-hand");
    ck_assert_int_gt(config_epoch(c->sentinel[0]), 0);
}

TEST_EACH(roles_swapped_by_the_servers_own_failover_are_adopted, FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i, .down_after_ms = 1000);
    struct writer *writer = WRITER(c, 0);
    must(c->server[0], "FAILOVER TO %s", address_words(c->server[2]));
    AWAIT(ask(c->server[2], "SET by-hand 1")->type == REPLY_STATUS);
    await_settled_on(c, c->server[2]);
    assert_nothing_lost(c, writer);
    assert_all_have(c, "by-hand");
    ck_assert_int_gt(config_epoch(c->sentinel[0]), 0);
}

TEST_EACH(a_master_made_by_hand_or_by_a_restart_is_not_adopted_over_fuller_replicas, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, WAITING);
    struct node *upstart = c->server[1];
    if (_i)
        need_ids_in_files(c);
    replicate_key(c, c->server[0], "old");
    replica_detach(upstart);
    save(upstart);
    replicate_key(c, c->server[0], "last");
    node_kill(c->server[0]);
    replica_attach(upstart);
    if (_i)
        restart_as_master(upstart);
    else
        must(upstart, "REPLICAOF NO ONE");
    tell_sentinels(c, "SENTINEL SET " MASTER " down-after-milliseconds 1000");
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[0]), c->server[2]);
    assert_all_have(c, "last");
}

TEST(a_replica_promoted_beside_a_healthy_master_is_demoted)
{
    const struct cluster *c = ON_FLAVOUR(0, .down_after_ms = PATIENT_MS);
    hasten_sentinels(c);
    must(c->server[1], "REPLICAOF NO ONE");
    await_logged(c, "+convert-to-slave");
    await_settled_on(c, c->server[0]);
}
