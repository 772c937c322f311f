/* The simulator: fixed seeds, and scripted scenarios that each run under many timings. */
#include "select.h"
#include "sim.h"
#include "suites.h"

#include <stdlib.h>

enum { BATCHES = 8, BATCH_SEEDS = 500, TIMINGS = 100 };

TEST_EACH(fixed_seeds_keep_every_invariant, BATCHES)
{
    for (int seed = _i * BATCH_SEEDS + 1; seed <= (_i + 1) * BATCH_SEEDS; seed++) {
        scenario_run((uint64_t)seed, TRACE_NOTHING);
        ck_assert_msg(!world.failure, "%s: %s; see make sim SEED=%d", world.failure, world.detail,
                      seed);
    }
}

/* Orderings that come up once in a hundred thousand seeds. */
TEST(seeds_with_rare_orderings_keep_every_invariant)
{
    static const int seeds[] = {14387,  25344,  69982,  146835, 252328, 51790,      196697,
                                197653, 205545, 231235, 258328, 297521, 325685,     408681,
                                471362, 730364, 770780, 785827, 885607, 982458,     442178,
                                527734, 852954, 989558, 229751, 273240, 1000246090, 1000491231};
    for (size_t i = 0; i < COUNT(seeds); i++) {
        scenario_run((uint64_t)seeds[i], TRACE_NOTHING);
        ck_assert_msg(!world.failure, "%s; see make sim SEED=%d", world.detail, seeds[i]);
    }
}

TEST(a_seed_replays_exactly_whatever_ran_before)
{
    uint64_t chance[TIMINGS];
    for (int i = 0; i < TIMINGS; i++) {
        scenario_run((uint64_t)i, TRACE_NOTHING);
        chance[i] = world.chance ^ (uint64_t)world.now_us;
    }
    for (int i = TIMINGS - 1; i >= 0; i--) {
        scenario_run((uint64_t)i, TRACE_NOTHING);
        ck_assert_uint_eq(world.chance ^ (uint64_t)world.now_us, chance[i]);
    }
}

/* ---- So many masters that their routine gives way to failovers ---- */

enum { MANY = 150 };

static void start_many(int seed)
{
    sim_begin((uint64_t)seed, TRACE_NOTHING);
    world_build(3, MANY, 2, false);
    world.jitter_us = sim_spread(10, 2000);
    world_start();
    settle(sim_between(MS(100), SECONDS(2)));
    world.faults = 2;
}

static void assert_moved(int count)
{
    ck_assert_msg(!world.failure, "%s: %s", world.failure, world.detail);
    for (int i = 0; i < MANY; i++) {
        const struct server *expected = &world.sets[i].servers[i < count];
        ck_assert(server_leads(expected));
        for (int k = 0; k < world.sentinel_count; k++)
            ck_assert_int_eq(
                sentinel_group(&world.sentinels[k], &world.sets[i])->master->address.port,
                expected->process.port);
    }
}

TEST_EACH(of_many_masters_those_that_fail_together_move_and_no_others, 4)
{
    start_many(_i);
    for (int i = 0; i < MANY / 2; i++) {
        if (_i % 2 == 0)
            crash_server(world.sets[i].servers, NEVER, false);
        else
            freeze_server(world.sets[i].servers, world.now_us + SECONDS(5));
    }
    sim_run(world.now_us + SECONDS(2));
    assert_moved(MANY / 2);
    world_free();
}

TEST_EACH(a_master_that_keeps_dropping_its_links_hides_no_other_masters_silence, 2)
{
    start_many(_i);
    struct server *restless = world.sets[MANY - 1].servers;
    freeze_server(world.sets->servers, world.now_us + SECONDS(5));
    for (int ms = 0; ms < 2000; ms += 20) {
        process_reset(&restless->process, 100);
        sim_run(world.now_us + MS(20));
    }
    assert_moved(1);
    world_free();
}

TEST_EACH(among_many_masters_silence_is_found_within_a_fifth_more_than_down_after, 2)
{
    const int64_t down_after_ms = _i == 0 ? 500 : 1000;
    start_many(_i);
    struct set *set = world.sets;
    for (int i = 0; i < 20; i++, set++) {
        const struct group *g = sentinel_group(world.sentinels, set);
        operator_say(&world.sentinels->process, "SENTINEL SET %s down-after-milliseconds %d",
                     set->name, (int)down_after_ms);
        sim_run(world.now_us + sim_between(MS(200), MS(400)));
        const struct node *master = g->master;
        const int64_t frozen_us = world.now_us;
        set->down_after_ms = down_after_ms;
        freeze_server(set->servers, frozen_us + SECONDS(5));
        while (master == g->master && master->down_us == 0 && !world.failure)
            sim_run(world.now_us + MS(1));
        ck_assert_msg(!world.failure, "%s: %s", world.failure, world.detail);
        ck_assert_int_ge(world.now_us - frozen_us, MS(down_after_ms - 5));
        ck_assert_int_le(world.now_us - frozen_us, MS(down_after_ms * 6 / 5 + 5));
    }
    world_free();
}

TEST_EACH(a_rush_does_not_hold_up_the_repeat_of_a_stuck_ping, 2)
{
    start_many(_i);
    const struct group *g = sentinel_group(world.sentinels, world.sets);
    operator_say(&world.sentinels->process, "SENTINEL SET m0 down-after-milliseconds 100");
    sim_run(world.now_us + MS(500));
    ((struct end *)g->master->hellos.conn)->stalled = true;
    while (g->master->hellos.pending == 0 && !world.failure)
        sim_run(world.now_us + MS(1));
    ck_assert_int_ne(g->master->commands.silent_us, 0);
    sentinel_rush(g->sentinel);
    for (const int64_t end_us = world.now_us + MS(300);
         world.now_us < end_us && g->master->down_us == 0 && !world.failure;)
        sim_run(world.now_us + 10);
    ck_assert_msg(!world.failure, "%s: %s", world.failure, world.detail);
    ck_assert_int_eq(g->master->down_us, 0);
    world_free();
}

/* ---- Scripted scenarios ---- */

struct setting {
    int sentinels, quorum;
    enum persistence persistence;
};

static void wait_ms(int64_t ms)
{
    sim_run(world.now_us + MS(ms));
}

static int64_t in_ms(int64_t ms)
{
    return world.now_us + MS(ms);
}

/* Server r[i] and sentinel s[i] share host i, and r[0] is the master. TIMING=n in the environment
 * prints that one's timeline. */
static void play(struct setting setting, void (*script)(struct server *r, struct os *s))
{
    int64_t shown = -1;
    str_to_int(str_of(getenv("TIMING")), 0, TIMINGS, &shown);
    for (int seed = 0; seed < TIMINGS; seed++) {
        sim_begin((uint64_t)seed, seed == shown ? TRACE_TIMELINE : TRACE_NOTHING);
        world_build(setting.sentinels, 1, 3, false);
        world.jitter_us = sim_spread(10, 2000);
        world.sets->quorum = setting.quorum;
        world.sets->write_period_us = MS(50);
        for (int i = 0; i < world.server_count; i++)
            world.servers[i].persistence = setting.persistence;
        world_start();
        settle(sim_between(MS(100), SECONDS(2)));
        world.faults = 2;
        script(world.servers, world.sentinels);
        settle(SECONDS(1));
        ck_assert_msg(!world.failure, "timing %d: %s: %s", seed, world.failure, world.detail);
        world_free();
    }
}

/* The master answers all that is waiting, and stalls again before it can be asked anything more. */
static void stall_twice(struct server *r, struct os *s)
{
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL SET m0 down-after-milliseconds 10000");
    r->set->down_after_ms = 10000;
    world.jitter_us = 0; /* or a second connection could overtake the first */
    wait_ms(sim_between(1000, 11000));
    for (int i = 0; i < 2; i++) {
        freeze_server(r, in_ms(8500));
        sim_run(in_ms(8500) + 50);
        for (int k = 0; k < world.sentinel_count; k++)
            ck_assert_int_eq(sentinel_group(&s[k], r->set)->master->down_us, 0);
    }
}

TEST(a_ping_is_waiting_for_a_stalled_master_whichever_link_took_the_first)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, stall_twice);
}

static void promote_a_restarted_replica(struct server *r, struct os *s)
{
    (void)s;
    crash_server(&r[2], in_ms(300), false);
    wait_ms(200);
    crash_server(&r[0], NEVER, false);
    wait_ms(150);
    repoint_by_hand(&r[2], NULL);
}

TEST(a_replica_promoted_by_hand_after_a_restart_is_no_stranger)
{
    play((struct setting){3, 2, PERSIST_AOF}, promote_a_restarted_replica);
}

static void force_on_both_sides(struct server *r, struct os *s)
{
    isolate(world.sentinel_count == 4 ? 1U << 1 | 1U << 3 : 1U << 1, in_ms(3000));
    crash_server(&r[0], NEVER, false);
    r->set->planned = true;
    operator_say(&s[1].process, "SENTINEL FAILOVER m0 FORCE");
    operator_say(&s[2].process, "SENTINEL FAILOVER m0 FORCE");
}

TEST(two_masters_of_one_epoch_become_one_whatever_the_quorum)
{
    play((struct setting){3, 3, PERSIST_AOF}, force_on_both_sides);
}

TEST(two_masters_of_one_epoch_become_one_after_a_tie)
{
    play((struct setting){4, 3, PERSIST_AOF}, force_on_both_sides);
}

static void freeze_the_master_of_a_dispute(struct server *r, struct os *s)
{
    world.latency_us = MS(2);
    force_on_both_sides(r, s);
    const struct group *g = sentinel_group(&s[2], r->set);
    for (const int64_t end_us = in_ms(6000); g->attempt.cause != CAUSE_DISPUTE;
         sim_run(world.now_us + 20))
        if (world.now_us > end_us || world.failure)
            return;
    struct server *master = sim_server_at(g->master->address.port);
    const int64_t epoch = g->attempt.epoch;
    freeze_server(master, in_ms(600));
    wait_ms(500);
    ck_assert(r->set->master_epoch != epoch || r->set->master != master);
}

TEST(a_dispute_is_not_settled_for_a_master_that_has_stopped_answering)
{
    play((struct setting){3, 2, PERSIST_AOF}, freeze_the_master_of_a_dispute);
}

static void restart_empty_behind_a_cut(struct server *r, struct os *s)
{
    isolate(1U << 0, in_ms(5000));
    crash_sentinel(&s[1], NEVER, false);
    crash_server(&r[0], in_ms(2000), false);
    repoint_by_hand(&r[1], NULL);
}

TEST(sentinels_come_to_agree_on_a_master_that_came_back_with_less)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, restart_empty_behind_a_cut);
}

static void ask_for_a_replica_that_is_behind(struct server *r, struct os *s)
{
    crash_server(&r[2], in_ms(400), false);
    wait_ms(300);
    server_write(&r[0]);
    process_flush(&r[0].process);
    wait_ms(10);
    crash_server(&r[0], NEVER, false);
    wait_ms(500);
    const int data = r[1].now.data;
    r->set->planned = true;
    operator_say(&s[1].process, "SENTINEL FAILOVER m0 TO %s %d", sim_ip(2), r[2].process.port);
    wait_ms(5000);
    ck_assert(server_leads(&r[2]));
    ck_assert(data_includes(r[2].now.data, data));
}

TEST(a_named_replica_catches_up_before_it_replaces_a_dead_master)
{
    play((struct setting){3, 2, PERSIST_AOF}, ask_for_a_replica_that_is_behind);
}

static void reset_during_an_outage(struct server *r, struct os *s)
{
    world.reset = true;
    crash_server(&r[0], NEVER, false);
    operator_say(&s[1].process, "SENTINEL RESET *");
    wait_ms(1);
    isolate(1U << 0, in_ms(7000));
    for (int i = 1; i < world.sentinel_count; i++)
        world.sentinels[i].disk_broken_us = in_ms(6000);
    while (r->set->master == r && !world.failure)
        wait_ms(100);
    wait_ms(200);
    ck_assert_ptr_nonnull(sentinel_group(&s[1], r->set)->members->next);
}

TEST(a_reset_forgets_no_member_before_a_master_could_have_relayed_it)
{
    play((struct setting){3, 2, PERSIST_AOF}, reset_during_an_outage);
}

static void crash_twice(struct server *r, struct os *s)
{
    (void)s;
    crash_server(&r[0], in_ms(30), false);
    wait_ms(20);
    r->sync_us = sim_spread(300, MS(600));
    freeze_server(&r[2], in_ms(1800));
    while (r[1].state != UPSTREAM_UP)
        wait_ms(1);
    server_write(&r[0]);
    process_flush(&r[0].process);
    wait_ms(10);
    const int data = r[1].now.data;
    crash_server(&r[0], NEVER, false);
    settle(0);
    ck_assert(data_includes(r->set->master->now.data, data));
}

TEST(a_replica_that_copied_a_restarted_master_outranks_one_that_did_not)
{
    play((struct setting){3, 2, PERSIST_AOF}, crash_twice);
}

static void crash_in_a_loop(struct server *r, struct os *s)
{
    (void)s;
    r[1].persistence = r[2].persistence = PERSIST_NOTHING;
    r->sync_us = SECONDS(5);
    const int behind = 1 + sim_below(2);
    end_reset(r[behind].link);
    freeze_server(&r[behind], in_ms(50));
    server_write(&r[0]);
    process_flush(&r[0].process);
    wait_ms(10);
    const int data = r[3 - behind].now.data;
    for (int left = 2 + sim_below(4); left >= 0; left--) {
        crash_server(&r[0], left > 0 ? in_ms(20) : NEVER, false);
        wait_ms(150);
    }
    wait_ms(3000);
    ck_assert_ptr_ne(r->set->master, r);
    ck_assert(data_includes(r->set->master->now.data, data));
}

TEST(a_master_that_restarts_again_and_again_before_it_dies_is_replaced)
{
    play((struct setting){3, 2, PERSIST_AOF}, crash_in_a_loop);
}

static void return_while_sentinels_are_frozen(struct server *r, struct os *s)
{
    world.latency_us = MS(20);
    crash_server(&r[1], NEVER, false);
    crash_server(&r[2], in_ms(1500), false);
    sentinel_freeze(&s[1], in_ms(3000));
    sentinel_freeze(&s[2], in_ms(3000));
    r[0].sync_us = MS(900);
    wait_ms(4000);
}

TEST(a_replica_that_is_just_back_is_not_taken_for_one_cut_off)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, return_while_sentinels_are_frozen);
}

static void lose_the_target_of_a_switchover(struct server *r, struct os *s)
{
    world.jitter_us = MS(3);
    r->set->planned = true;
    operator_say(&s->process, "SENTINEL FAILOVER m0 TO %s %d", sim_ip(2), r[2].process.port);
    while (server_leads(r))
        sim_run(world.now_us + 10);
    crash_sentinel(s, in_ms(1), false);
    while (r->set->master_epoch == 0 && !world.failure)
        sim_run(world.now_us + 100);
    freeze_server(r, in_ms(100));
    settle(SECONDS(1));
    check_end(r->set);
}

TEST(a_master_that_is_promoted_in_place_is_not_replaced_on_old_opinions)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, lose_the_target_of_a_switchover);
}

static void point_the_master_at_its_predecessor(struct server *r, struct os *s)
{
    crash_server(&r[2], NEVER, false);
    operator_say(&r->process, "SAVE");
    wait_ms(10);
    crash_server(&r[0], in_ms(300), false);
    while (r->set->master == r)
        wait_ms(1);
    server_write(&r[1]);
    repoint_by_hand(&r[1], &r[0]);
    for (int i = 0; i < world.sentinel_count; i++)
        sentinel_freeze(&s[i], in_ms(2500));
    wait_ms(10000);
    ck_assert(server_leads(r->set->master));
}

TEST(old_data_will_do_once_the_master_has_copied_it)
{
    play((struct setting){3, 2, PERSIST_RDB}, point_the_master_at_its_predecessor);
}

/* The sentinel that was away meets the newest master first, and only then hears of the one before.
 */
static void miss_a_switchover_and_half_of_the_next(struct server *r, struct os *s)
{
    r->set->planned = true;
    crash_sentinel(&s[0], in_ms(700), false);
    operator_say(&s[2].process, "SENTINEL FAILOVER m0 TO %s %d", sim_ip(2), r[2].process.port);
    wait_ms(200);
    operator_say(&s[2].process, "SENTINEL FAILOVER m0 TO %s %d", sim_ip(0), r[0].process.port);
    while (!server_leads(r) && !world.failure)
        sim_run(world.now_us + 10);
    crash_sentinel(&s[2], in_ms(4000), false);
    settle(SECONDS(1));
    check_end(r->set);
}

TEST(ids_learned_out_of_order_lose_no_write)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, miss_a_switchover_and_half_of_the_next);
}

/* Broken disks hold off the election until the only server that knew both ids has restarted. */
static void swap_by_hand_and_restart_the_new_master(struct server *r, struct os *s)
{
    operator_say(&r[2].process, "SAVE");
    wait_ms(200);
    for (int i = 0; i < world.sentinel_count; i++) {
        s[i].disk_broken_us = in_ms(5000);
        sentinel_freeze(&s[i], in_ms(150));
    }
    const int data = r[2].now.data;
    repoint_by_hand(&r[2], NULL);
    wait_ms(100);
    server_write(&r[0]);
    repoint_by_hand(&r[0], &r[2]);
    wait_ms(3500);
    ck_assert(r[1].now.replid == r[2].now.replid && r[1].replid2 == 0);
    r[2].sync_us = r[0].sync_us = SECONDS(5);
    crash_server(&r[2], in_ms(100), false);
    while (r->set->master_epoch == 0 && !world.failure)
        wait_ms(100);
    ck_assert(data_includes(r->set->master->now.data, data));
}

TEST(a_full_copy_of_the_history_under_a_new_id_outranks_an_old_snapshot)
{
    play((struct setting){3, 2, PERSIST_RDB}, swap_by_hand_and_restart_the_new_master);
}

/* Only the leader knows of the promotion. By the time it can tell, its choice has restarted from an
 * old snapshot, and the rest have carried on under an id that it never saw. */
static void lose_the_promoted_behind_a_frozen_leader(struct server *r, struct os *s, bool voted)
{
    world.latency_us = sim_spread(100, MS(20));
    r[1].persistence = PERSIST_RDB;
    r[1].priority = 50;
    r->set->planned = true;
    operator_say(&r[1].process, "SAVE");
    wait_ms(500);
    crash_server(&r[0], in_ms(1400), false);
    wait_ms(900);
    if (!voted)
        operator_say(&s[1].process, "SENTINEL FAILOVER m0");
    while (r->set->master == r && !world.failure)
        sim_run(world.now_us + 10);
    for (int i = 0; i < world.sentinel_count; i++)
        if (r->set->conduct[i].named != r)
            sentinel_freeze(&s[i], in_ms(sim_between(2000, 2300)));
    crash_server(r->set->master, in_ms(1000), false);
    wait_ms(5000);
}

static void lose_the_operators_choice(struct server *r, struct os *s)
{
    lose_the_promoted_behind_a_frozen_leader(r, s, false);
}

TEST(the_operators_word_does_not_cover_a_master_that_has_restarted)
{
    play((struct setting){3, 2, PERSIST_AOF}, lose_the_operators_choice);
}

static void lose_the_voters_choice(struct server *r, struct os *s)
{
    lose_the_promoted_behind_a_frozen_leader(r, s, true);
}

TEST(a_peer_that_has_yet_to_judge_a_restarted_master_gives_no_consent)
{
    play((struct setting){3, 2, PERSIST_AOF}, lose_the_voters_choice);
}

static void lose_sight_of_the_operators_choice(struct server *r, struct os *s)
{
    r[1].priority = 50;

    r->set->planned = true;
    crash_server(&r[0], in_ms(1000), false);
    wait_ms(500);
    operator_say(&s[1].process, "SENTINEL FAILOVER m0");
    while (r->set->master == r && !world.failure)
        sim_run(world.now_us + 10);
    const struct group *g = sentinel_group(&s[1], r->set);
    isolate(1U << 1, in_ms(4000));
    freeze_server(&r[1], in_ms(1500));
    wait_ms(1400);
    ck_assert_int_ne(g->master->down_us, 0);
    ck_assert(!g->repointing_unvoted);
}

TEST(the_operators_word_ends_when_its_master_is_found_down)
{
    play((struct setting){3, 2, PERSIST_AOF}, lose_sight_of_the_operators_choice);
}

static void replace_the_operators_choice_behind_its_back(struct server *r, struct os *s)
{
    r[1].priority = 50;
    r->set->planned = true;
    crash_server(&r[0], NEVER, false);
    wait_ms(500);
    operator_say(&s[1].process, "SENTINEL FAILOVER m0");
    while (r->set->master == r && !world.failure)
        sim_run(world.now_us + 10);
    sentinel_freeze(&s[1], in_ms(8000));
    freeze_server(&r[1], in_ms(7900));
    wait_ms(7800);
    ck_assert_ptr_eq(r->set->master, &r[2]);
    sentinel_freeze(&s[0], in_ms(220));
    sentinel_freeze(&s[2], in_ms(220));
    for (int ms = 0; ms < 500; ms++) {
        wait_ms(1);
        ck_assert(server_leads(&r[2]));
    }
}

TEST(a_leader_without_votes_hears_its_peers_before_it_repoints)
{
    play((struct setting){3, 2, PERSIST_AOF}, replace_the_operators_choice_behind_its_back);
}

static void snapshot_and_crash_at_the_promotion(struct server *r, struct os *s)
{
    world.latency_us = MS(2);
    r->set->planned = true;
    operator_say(&s[1].process, "SENTINEL FAILOVER m0 TO %s %d", sim_ip(2), r[2].process.port);
    while (r->set->master == r && !world.failure)
        sim_run(world.now_us + 10);
    r[2].saved = r[2].now;
    crash_server(&r[2], in_ms(3000), false);
    settle(0);
    ck_assert(!server_leads(&r[2]));
}

TEST(a_leader_remembers_the_id_that_it_saw_at_the_promotion)
{
    play((struct setting){3, 2, PERSIST_RDB}, snapshot_and_crash_at_the_promotion);
}

/* Only the leader sees the restart, and it saves nothing. */
static void lose_the_leader_of_a_switchover_after_a_restart(struct server *r, struct os *s)
{
    r[0].sync_us = MS(1);
    r[1].persistence = PERSIST_NOTHING;
    r->set->planned = r->set->forced = world.silenced = true;
    s[1].disk_broken_us = in_ms(6000);
    sentinel_freeze(&s[0], in_ms(6000));
    sentinel_freeze(&s[2], in_ms(6000));
    freeze_server(&r[2], in_ms(5900));
    crash_server(&r[0], in_ms(5), false);
    wait_ms(4000);
    const int data = r[1].now.data;
    operator_say(&s[1].process, "SENTINEL FAILOVER m0 FORCE");
    while (server_leads(r) && !world.failure)
        sim_run(world.now_us + 10);
    crash_sentinel(&s[1], in_ms(3000), false);
    settle(0);
    ck_assert(data_includes(r->set->master->now.data, data));
}

TEST(a_master_that_a_switchover_demoted_holds_the_history_though_we_missed_its_restart)
{
    play((struct setting){3, 2, PERSIST_AOF}, lose_the_leader_of_a_switchover_after_a_restart);
}

/* The frozen replica keeps the sentinels from accepting the restarted master. */
static void promote_the_copy_of_an_unproven_master(struct server *r, struct os *s)
{
    (void)s;
    r[1].persistence = PERSIST_NOTHING;
    r[0].sync_us = MS(1);
    freeze_server(&r[2], in_ms(2500));
    crash_server(&r[0], in_ms(5), false);
    wait_ms(10);
    while (r[1].state != UPSTREAM_UP)
        wait_ms(1);
    wait_ms(600);
    const int data = r[1].now.data;
    crash_server(&r[0], NEVER, false);
    repoint_by_hand(&r[1], NULL);
    settle(0);
    ck_assert(data_includes(r->set->master->now.data, data));
}

TEST(a_promoted_copy_of_a_master_that_was_never_accepted_is_no_stranger)
{
    play((struct setting){3, 2, PERSIST_AOF}, promote_the_copy_of_an_unproven_master);
}

/* The master's id changes when its first replica comes. Only that replica shows the new one. */
static void promote_the_only_witness_of_an_id(struct server *r, struct os *s)
{
    r[2].persistence = PERSIST_NOTHING;
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL DEBUG INFO-PERIOD 500");
    crash_server(&r[1], NEVER, false);
    freeze_server(&r[2], in_ms(700));
    crash_server(&r[0], in_ms(5), false);
    wait_ms(690);
    for (int i = 0; i < world.sentinel_count; i++)
        sentinel_freeze(&s[i], in_ms(1500));
    wait_ms(1400);
    ck_assert_int_eq(r[2].now.replid, r[0].now.replid);
    crash_server(&r[0], NEVER, false);
    wait_ms(800);
    repoint_by_hand(&r[2], NULL);
    wait_ms(4000);
    ck_assert_ptr_eq(r->set->master, &r[2]);
}

TEST(a_copy_under_an_id_that_the_master_never_showed_us_is_no_stranger_once_promoted)
{
    play((struct setting){3, 2, PERSIST_AOF}, promote_the_only_witness_of_an_id);
}

static void lose_a_master_soon_after_a_swap_by_hand(struct server *r, struct os *s)
{
    (void)s;
    r[2].priority = 0;
    freeze_server(&r[2], in_ms(800));
    repoint_by_hand(&r[1], NULL);
    server_write(&r[0]); /* so that it needs a full copy, which knows no earlier id */
    repoint_by_hand(&r[0], &r[1]);
    wait_ms(520);
    crash_server(&r[1], NEVER, false);
    wait_ms(3000);
    ck_assert(server_leads(r->set->master));
    ck_assert_int_ne(r->set->master->now.data, 0);
    ck_assert(r->set->master->process.running);
}

TEST(the_server_that_our_master_was_made_to_copy_is_looked_at_at_once)
{
    play((struct setting){3, 2, PERSIST_RDB}, lose_a_master_soon_after_a_swap_by_hand);
}

/* The sentinels are still waiting for a replica, to judge the restart by. */
static void demote_a_master_that_was_never_accepted(struct server *r, struct os *s)
{
    (void)s;
    crash_server(&r[1], NEVER, false);
    freeze_server(&r[2], in_ms(1000));
    crash_server(&r[0], in_ms(5), false);
    wait_ms(400);
    server_write(&r[0]);
    const int written = r[0].now.data;
    repoint_by_hand(&r[0], &r[1]);
    wait_ms(5000);
    ck_assert(data_includes(r->set->master->now.data, written));
}

TEST(a_master_that_is_demoted_by_hand_just_after_its_restart_keeps_its_writes)
{
    play((struct setting){3, 2, PERSIST_AOF}, demote_a_master_that_was_never_accepted);
}

static void reset_behind_a_fence(struct server *r, struct os *s)
{
    const struct group *g = sentinel_group(s, r->set);
    world.reset = true;
    isolate(1U << 0, in_ms(12000));
    wait_ms(2500);
    process_reset(&r->process, 100); /* so that it lists no replica */
    wait_ms(500);
    operator_say(&s->process, "SENTINEL RESET *");
    wait_ms(8000);
    ck_assert_ptr_nonnull(g->fence.node);
    ck_assert_int_ne(r->paused_us, 0);
}

TEST(a_reset_lifts_no_fence)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, reset_behind_a_fence);
}

/* The fence stays until the server that was promoted beyond the cut is a replica again. */
static void reset_behind_a_fence_that_waits(struct server *r, struct os *s)
{
    world.reset = true;
    isolate(1U << 0, in_ms(4000));
    crash_sentinel(&s[1], NEVER, false);
    wait_ms(3000);
    repoint_by_hand(&r[2], NULL);
    process_reset(&r->process, 100);
    wait_ms(sim_between(100, 2000));
    operator_say(&s->process, "SENTINEL RESET *");
    operator_say(&s[2].process, "SENTINEL RESET *");
}

TEST(a_reset_keeps_no_fence_up)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, reset_behind_a_fence_that_waits);
}

static void reset_as_the_master_changes(struct server *r, struct os *s)
{
    world.reset = r->set->planned = true;
    operator_say(&s->process, "SENTINEL FAILOVER m0");
    for (int i = 0; i < 10000 && r->set->master == r; i++)
        sim_run(world.now_us + 100);
    ck_assert_ptr_ne(r->set->master, r);
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL RESET *");
    wait_ms(3000);
    for (int i = 0; i < 3; i++)
        ck_assert(&r[i] == r->set->master || r[i].upstream.port == r->set->master->process.port);
}

TEST(a_reset_as_the_master_changes_strands_no_replica)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, reset_as_the_master_changes);
}

/* The others forget both the sentinel and the replica beside it, and accept the empty master. */
static void promote_what_a_reset_made_the_others_forget(struct server *r, struct os *s)
{
    world.reset = true;
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL RESET *");
    wait_ms(10);
    isolate(1U << 1, in_ms(13000));
    s[0].disk_broken_us = in_ms(5000);
    crash_server(&r[0], in_ms(5), false);
    wait_ms(10000);
    ck_assert_ptr_null(member_find(sentinel_group(s, r->set), str_of(s[1].id)));
    r->set->planned = true;
    operator_say(&s[1].process, "SENTINEL FAILOVER m0");
    wait_ms(100);
    ck_assert_ptr_eq(r->set->master, &r[1]);
}

TEST(a_sentinel_that_was_forgotten_can_lead_the_others_to_a_server_that_was_too)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, promote_what_a_reset_made_the_others_forget);
}

static void reset_on_both_sides_of_a_cut(struct server *r, struct os *s)
{
    world.reset = r->set->planned = true;
    isolate(1U << 1, in_ms(sim_between(3000, 15000)));
    crash_server(&r[2], NEVER, false);
    wait_ms(1100);
    operator_say(&s[1].process, "SENTINEL FAILOVER m0 FORCE");
    wait_ms(1500);
    ck_assert_ptr_eq(r->set->master, &r[1]);
    crash_server(&r[0], in_ms(5), false); /* so that it lists no replica */
    wait_ms(500);
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL RESET *");
}

TEST(a_reset_on_both_sides_of_a_cut_does_not_part_the_group_for_good)
{
    play((struct setting){3, 2, PERSIST_AOF}, reset_on_both_sides_of_a_cut);
}

/* The sentinel beside the master has never heard its peers through a server. */
static void forget_the_replicas_behind_a_cut(struct server *r, struct os *s)
{
    struct peer *p;
    world.reset = true;
    isolate(1U << 0, in_ms(7000));
    operator_say(&s->process, "SENTINEL RESET *");
    crash_server(&r[0], in_ms(5), false);
    wait_ms(6900);
    ck_assert_ptr_null(sentinel_group(s, r->set)->nodes->next);
    EACH (p, s->sentinel.peers)
        p->vouched = false;
    sentinel_freeze(s, in_ms(1000));
    repoint_by_hand(&r[0], r->set->master);
    process_reset(&r->process, 100);
}

TEST(any_members_word_will_do_for_an_address_that_our_master_copies)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, forget_the_replicas_behind_a_cut);
}

/* A replica is promoted by hand, and the master then crashes with all its writes in a snapshot. */
static void branch_off_before_a_snapshot(struct server *r, struct os *s, bool promotable)
{
    crash_server(&r[2], NEVER, false);
    r[1].priority = promotable ? 100 : 0;
    for (int i = 0; i < world.sentinel_count; i++)
        sentinel_freeze(&s[i], in_ms(300));
    wait_ms(20);
    repoint_by_hand(&r[1], NULL);
    wait_ms(promotable ? 100 : sim_below(100));
    if (!promotable)
        repoint_by_hand(&r[1], &r[1]);
    server_write(&r[0]);
    operator_say(&r->process, "SAVE");
    wait_ms(30);
    crash_server(&r[0], in_ms(50), false);
    wait_ms(3000);
    ck_assert_ptr_eq(r->set->master, r);
    ck_assert(group_sound(sentinel_group(s, r->set)));
}

static void branch_off_as_a_master(struct server *r, struct os *s)
{
    branch_off_before_a_snapshot(r, s, true);
}

static void branch_off_with_priority_0(struct server *r, struct os *s)
{
    branch_off_before_a_snapshot(r, s, false);
}

TEST_EACH(a_restarted_master_lacks_nothing_of_a_replica_that_branched_off_earlier, 2)
{
    play((struct setting){3, 2, PERSIST_RDB},
         _i == 0 ? branch_off_as_a_master : branch_off_with_priority_0);
}

static void lose_a_master_that_may_not_return_as_one(struct server *r, struct os *s)
{
    r[0].priority = 0;
    r[1].priority = 150;
    freeze_server(&r[0], in_ms(1600));
    r->set->harmed = true;
    while (r->set->master == r)
        wait_ms(1);
    wait_ms(400);
    crash_server(&r[2], NEVER, false);
    wait_ms(10000);
    const int64_t epoch = s->sentinel.current_epoch;
    wait_ms(5000);
    ck_assert_int_eq(s->sentinel.current_epoch, epoch);
}

TEST(no_epochs_are_spent_on_a_preferred_replica_that_cannot_be_promoted)
{
    play((struct setting){3, 2, PERSIST_AOF}, lose_a_master_that_may_not_return_as_one);
}

static void heal_just_before_down_after(struct server *r, struct os *s)
{
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL SET m0 down-after-milliseconds 4600");
    wait_ms(100);
    isolate(1U << 0, in_ms(sim_between(4300, 5100)));
    world.faults = 1;
    r->set->fenced = r;
    r->set->fence_us = in_ms(4600);
    wait_ms(8000);
}

TEST(a_fence_stands_until_the_other_side_has_heard_the_master_again)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, heal_just_before_down_after);
}

static void leave_only_a_stale_replica(struct server *r, struct os *s)
{
    (void)s;
    r[2].priority = 0;
    crash_server(&r[1], in_ms(4000), false);
    server_write(&r[0]);
    process_flush(&r[0].process);
    wait_ms(10);
    crash_server(&r[0], NEVER, false);
    while (r->set->master == r && !world.failure)
        wait_ms(100);
}

TEST(a_promoted_master_stays_if_only_a_replica_of_priority_0_has_more)
{
    play((struct setting){5, 3, PERSIST_RDB}, leave_only_a_stale_replica);
}

static void watch_a_healthy_replica(struct server *r, struct os *s)
{
    operator_say(&s->process, "SENTINEL SET m0 down-after-milliseconds 200");
    for (int i = 0; i < 12; i++) {
        wait_ms(1000);
        const struct node *n = sentinel_group(s, r->set)->nodes->next;
        ck_assert_int_eq(select_judge(n, (struct criteria){0}), VERDICT_ELIGIBLE);
    }
}

TEST(a_connected_replica_stays_eligible_between_two_infos)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, watch_a_healthy_replica);
}

static void lengthen_down_after(struct server *r, struct os *s)
{
    operator_say(&s->process, "SENTINEL SET m0 down-after-milliseconds 500");
    wait_ms(1000);
    const struct peer *p = sentinel_group(s, r->set)->members->peer;
    ck_assert_int_eq(p->ping_period_us, MS(500));
    operator_say(&s->process, "SENTINEL SET m0 down-after-milliseconds 1000");
    wait_ms(1000);
    ck_assert_int_eq(p->ping_period_us, MS(1000));
}

TEST(peers_are_pinged_less_often_again_when_down_after_is_raised)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, lengthen_down_after);
}

/* Gives the longest that any server has kept any sentinel waiting for PONG, in that time. */
static int64_t longest_silence_us(const struct set *set, int64_t duration_ms)
{
    const struct node *n;
    int64_t longest_us = 0;
    for (const int64_t until_us = in_ms(duration_ms); world.now_us < until_us && !world.failure;) {
        wait_ms(5);
        for (struct os *s = world.sentinels; s < world.sentinels + world.sentinel_count; s++) {
            EACH (n, sentinel_group(s, set)->nodes) {
                ck_assert_int_eq(n->down_us, 0);
                if (n->commands.silent_us != 0)
                    longest_us = most(longest_us, os_now_us(s) - n->commands.silent_us);
            }
        }
    }
    return longest_us;
}

static void lose_all_that_comes_on_subscribed_links(struct server *r, struct os *s)
{
    static const int64_t choices_ms[] = {200, 1000, 2500, 5000, 30000};
    const int64_t down_after_ms = choices_ms[sim_below(COUNT(choices_ms))];
    const struct node *n;
    for (int i = 0; i < world.sentinel_count; i++)
        operator_say(&s[i].process, "SENTINEL SET m0 down-after-milliseconds %d",
                     (int)down_after_ms);
    wait_ms(1000);
    for (int i = 0; i < world.sentinel_count; i++)
        EACH (n, sentinel_group(&s[i], r->set)->nodes)
            ((struct end *)n->hellos.conn)->stalled = true;
    const int64_t silence_us = longest_silence_us(r->set, 8000);
    ck_assert_int_gt(silence_us, MS(10)); /* so a PING did go that way */
    ck_assert_int_lt(silence_us, MS(down_after_ms / 5 + 10));
}

TEST(a_ping_that_is_stuck_with_a_hello_is_repeated_on_the_other_link)
{
    play((struct setting){3, 2, PERSIST_NOTHING}, lose_all_that_comes_on_subscribed_links);
}

static int in_transit(void)
{
    const struct node *n;
    int count = 0;
    for (int i = 0; i < world.sentinel_count; i++)
        EACH (n, sentinel_group(&world.sentinels[i], world.sets)->nodes)
            count += n->repoint == REPOINT_SENT || n->repoint == REPOINT_SYNCING;
    return count;
}

/* With samples always fresh, several replicas are ready to be repointed in the same step. */
TEST_EACH(parallel_syncs_holds_in_whatever_order_replicas_become_ready, 2)
{
    for (int seed = 0; seed < TIMINGS; seed++) {
        sim_begin((uint64_t)seed, TRACE_NOTHING);
        world_build(3, 1, 5, false);
        world.jitter_us = sim_spread(10, 2000);
        world_start();
        settle(MS(100));
        world.faults = 2;
        for (int i = 0; i < world.sentinel_count; i++) {
            world.sentinels[i].sentinel.tuning.info_ms = 1;
            sentinel_group(&world.sentinels[i], world.sets)->settings.parallel_syncs = 1 + _i;
        }
        crash_server(world.servers, NEVER, false);
        int peak = 0;
        for (const int64_t until_us = in_ms(100); world.now_us < until_us && !world.failure;) {
            sim_run(world.now_us + 20);
            peak = (int)most(peak, in_transit());
        }
        ck_assert_msg(!world.failure, "timing %d: %s: %s", seed, world.failure, world.detail);
        ck_assert_msg(peak >= 1 && peak <= 1 + _i, "timing %d: %d in transit", seed, peak);
        world_free();
    }
}
