/* Selection and lineage, on groups made of recorded facts alone. */
#include "select.h"
#include "suites.h"

#include <stdio.h>

#define NOW_US MS(1000000000)

enum { NODES = 8, MASTER_PORT = 7000, DOWN_AFTER_MS = 1000 };

static const char PRESENT[] = "present", ANCESTOR[] = "ancestor", FOREIGN[] = "foreign";
static char loopback[] = "127.0.0.1";

static struct sentinel sentinel;
static struct group group;
static struct node nodes[NODES];
static size_t node_count;

static void set_id(char id[ID_SIZE], const char *text)
{
    snprintf(id, ID_SIZE, "%s", text);
}

/* A replica that followed the master until it crashed a moment ago. */
static struct node *replica(int64_t priority, int64_t offset)
{
    struct node *n = &nodes[node_count];
    *n = (struct node){.group = &group,
                       .address = {&sentinel, loopback, "127.0.0.1",
                                   (uint16_t)(MASTER_PORT + node_count), false, NULL, 0},
                       .commands = {.open = true},
                       .info = {.role = ROLE_REPLICA,
                                .offset = offset,
                                .fork_offset = -1,
                                .priority = priority,
                                .master_port = MASTER_PORT,
                                .master_host = "127.0.0.1",
                                .keys = 1},
                       .info_asked_us = NOW_US,
                       .info_us = NOW_US};
    snprintf(n->run_id, ID_SIZE, "run%zu", node_count);
    memcpy(n->info.run_id, n->run_id, ID_SIZE);
    set_id(n->info.replid, PRESENT);
    if (node_count++ > 0)
        n[-1].next = n;
    return n;
}

static void crashed_master(void)
{
    sentinel = (struct sentinel){.now_us = NOW_US};
    group = (struct group){
        .sentinel = &sentinel, .settings.down_after_ms = DOWN_AFTER_MS, .history.alive_us = NOW_US};
    set_id(group.history.ids[0], PRESENT);
    set_id(group.history.ids[1], ANCESTOR);
    node_count = 0;
    group.nodes = group.master = replica(100, 0);
    group.master->info.role = ROLE_MASTER;
    group.master->commands.open = false;
    group.master->down_us = NOW_US;
}

static struct node *restarted(struct node *n, enum role role, const char *replid, bool has_keys)
{
    set_id(n->info.run_id, "restarted");
    set_id(n->info.replid, replid);
    n->info.role = role;
    n->info.link_down_s = -1;
    n->info.keys = has_keys;
    n->commands.open = true;
    return n;
}

static struct node *branched(struct node *n, int64_t last_offset)
{
    n->info.role = ROLE_MASTER;
    set_id(n->info.replid, "branch");
    set_id(n->info.replid2, PRESENT);
    n->info.fork_offset = last_offset + 1;
    return n;
}

static const struct criteria FRESH = {NOW_US, false}, FORCED = {NOW_US, true};

static enum verdict verdict(const struct node *n)
{
    return select_judge(n, FRESH);
}

static struct choice best(void)
{
    return select_best(&group, FRESH);
}

TEST(priority_then_offset_then_run_id_decide)
{
    crashed_master();
    struct node *first = replica(100, 50), *second = replica(100, 50);
    ck_assert_ptr_eq(best().preferred, first);
    second->info.offset = 51;
    ck_assert_ptr_eq(best().preferred, second);
    first->info.priority = 99;
    ck_assert_ptr_eq(best().preferred, first);
}

TEST(the_fullest_serves_before_the_preferred)
{
    crashed_master();
    struct node *preferred = replica(1, 50), *fullest = replica(100, 60);
    ck_assert_ptr_eq(best().fullest, fullest);
    ck_assert_ptr_eq(best().preferred, preferred);
    preferred->info.offset = 60;
    ck_assert_ptr_eq(best().fullest, preferred);
}

TEST(each_filter_gives_its_reason)
{
    crashed_master();
    replica(100, 1)->down_us = NOW_US;
    replica(100, 1)->commands.open = false;
    replica(100, 1)->info_asked_us = NOW_US - 1;
    replica(0, 1);
    replica(100, 1)->info.link_down_s = 10 * DOWN_AFTER_MS / 1000 + 3;
    replica(100, 1)->info.loading = true;
    replica(100, 1)->alias = true;
    const enum verdict expected[] = {VERDICT_DOWN,          VERDICT_DISCONNECTED, VERDICT_NO_INFO,
                                     VERDICT_PRIORITY_ZERO, VERDICT_TOO_OLD,      VERDICT_LOADING,
                                     VERDICT_ALIAS};
    for (size_t i = 0; i < COUNT(expected); i++)
        ck_assert_str_eq(select_reason(verdict(&nodes[i + 1])), select_reason(expected[i]));
    ck_assert_ptr_null(best().fullest);
}

TEST(info_from_an_earlier_connection_does_not_count)
{
    crashed_master();
    replica(100, 1)->commands.dialled_us = NOW_US + 1;
    ck_assert_int_eq(verdict(&nodes[1]), VERDICT_NO_INFO);
}

TEST(age_runs_back_from_the_last_evidence_of_the_master)
{
    crashed_master();
    group.history.alive_us = 0;
    replica(100, 9)->info.link_down_s = 500;
    replica(100, 5)->info.link_down_s = 600;
    ck_assert_int_eq(verdict(&nodes[1]), VERDICT_ELIGIBLE);
    ck_assert_int_eq(verdict(&nodes[2]), VERDICT_TOO_OLD);
}

TEST_EACH(a_replica_that_got_no_further_is_no_evidence_of_the_master, 2)
{
    crashed_master();
    group.history.alive_us = 0;
    struct node *late = replica(100, 5), *fullest = replica(100, 9);
    late->info.link_up = _i == 0;
    fullest->info.link_down_s = 60;
    ck_assert_ptr_eq(best().fullest, fullest);
}

TEST(a_later_id_is_evidence_of_the_master_whatever_its_offset)
{
    crashed_master();
    group.history.alive_us = 0;
    replica(0, 100);
    struct node *stale = replica(100, 900);
    set_id(stale->info.replid, ANCESTOR);
    stale->info.link_down_s = 86400;
    ck_assert_int_eq(verdict(stale), VERDICT_TOO_OLD);
}

TEST(an_empty_replica_needs_force_or_promote_stale)
{
    crashed_master();
    struct node *empty = restarted(replica(100, 0), ROLE_REPLICA, "random", false);
    ck_assert_int_eq(verdict(empty), VERDICT_NO_HISTORY);
    ck_assert_int_eq(select_judge(empty, FORCED), VERDICT_ELIGIBLE);
    group.settings.promote_stale = true;
    ck_assert_ptr_eq(best().fullest, empty);
    struct node *holder = replica(200, 1);
    ck_assert_ptr_eq(best().fullest, holder);
    ck_assert_ptr_eq(best().preferred, holder);
}

TEST(an_ancestor_comes_after_a_current_holder_whatever_its_offset)
{
    crashed_master();
    struct node *behind = replica(100, 900);
    set_id(behind->info.replid, ANCESTOR);
    ck_assert_ptr_eq(best().fullest, behind);
    struct node *current = replica(100, 100);
    ck_assert_ptr_eq(best().fullest, current);
}

/* One that we saw up to date a moment ago. */
static struct node *holding(const char *replid, int64_t offset)
{
    struct node *n = replica(100, offset);
    n->synced_us = NOW_US;
    set_id(n->info.replid, replid);
    return n;
}

TEST_EACH(a_replica_that_missed_several_ids_will_do_within_the_age_limit, 2)
{
    crashed_master();
    set_id(group.history.ids[_i == 0 ? 2 : HISTORY_IDS - 1], "remote");
    struct node *behind = holding("remote", 800), *remote = holding("remote", 900);
    ck_assert_ptr_eq(best().fullest, remote);
    remote->synced_us -= MS(10 * DOWN_AFTER_MS + 1001);
    ck_assert_ptr_eq(best().fullest, behind);
    struct node *nearer = holding(ANCESTOR, 100);
    ck_assert_ptr_eq(best().fullest, nearer);
}

TEST_EACH(a_replica_that_missed_several_ids_long_ago_is_not_chosen_and_holds_no_master_down, 2)
{
    crashed_master();
    set_id(group.history.ids[2], "remote");
    struct node *remote = holding("remote", 900);
    remote->info.master_port = 1;
    ck_assert_int_eq(verdict(remote), VERDICT_ELIGIBLE);
    remote->synced_us = _i == 0 ? 0 : NOW_US - MS(60000);
    ck_assert_int_eq(verdict(remote), VERDICT_NO_HISTORY);
    restarted(group.master, ROLE_MASTER, "random", false);
    ck_assert(!select_master_lacks(&group));
}

TEST(a_returning_master_lacks_an_ancestor_only_if_its_own_data_is_older)
{
    crashed_master();
    set_id(group.history.ids[2], "remote");
    set_id(group.history.ids[3], "first");
    holding("remote", 900);
    restarted(group.master, ROLE_MASTER, "random", true);
    ck_assert(select_master_lacks(&group));
    set_id(group.master->info.replid2, "first");
    ck_assert(select_master_lacks(&group));
    set_id(group.master->info.replid2, ANCESTOR);
    ck_assert(!select_master_lacks(&group));
}

static void restart_master_from_aof(void)
{
    restarted(group.master, ROLE_MASTER, "renamed", true)->commands.open = false;
    group.master->had_aof = group.master->info.aof = true;
}

TEST(a_copy_of_the_restarted_master_outranks_a_branch_from_before_the_restart)
{
    crashed_master();
    restart_master_from_aof();
    branched(replica(100, 900), 900);
    struct node *copy = holding("renamed", 10);
    ck_assert_ptr_eq(best().fullest, copy);
}

/* Either of the two may have been promoted since. */
TEST_EACH(a_copy_of_a_master_that_lost_most_keys_does_not_outrank_a_current_holder, 4)
{
    crashed_master();
    restart_master_from_aof();
    struct node *copy = holding("renamed", 10), *current = replica(100, 900);
    if (_i & 1)
        branched(current, 900);
    if (_i & 2)
        set_id(branched(copy, 10)->info.replid2, "renamed");
    current->info.keys = 99;
    copy->info.keys = 50;
    ck_assert_ptr_eq(best().fullest, copy);
    copy->info.keys = 49;
    ck_assert_ptr_eq(best().fullest, current);
}

TEST(a_new_id_at_a_replica_shows_that_a_master_with_an_append_only_file_restarted)
{
    crashed_master();
    group.master->info.offset = 900;
    struct node *left = replica(100, 900), *copy = holding("renamed", 10);
    ck_assert_ptr_eq(best().fullest, left);
    group.master->had_aof = true;
    ck_assert_ptr_eq(best().fullest, copy);
    copy->synced_us = 0; /* a newcomer, which has yet to drop its former group's data */
    ck_assert_ptr_eq(best().fullest, left);
}

TEST(a_full_copy_of_a_master_that_we_never_reached_counts_if_its_offset_carries_on)
{
    crashed_master();
    group.master->info.role = ROLE_REPLICA;
    group.switched_us = NOW_US;
    group.master->info_asked_us = NOW_US - 1;
    group.history.offset = 900;
    struct node *left = replica(100, 900), *copy = holding("promoted", 950);
    ck_assert_ptr_eq(best().fullest, copy);
    copy->info.offset = 50;
    ck_assert_ptr_eq(best().fullest, left);
    copy->info.offset = 950;
    copy->synced_us = 0;
    ck_assert_ptr_eq(best().fullest, left);
}

TEST_EACH(of_replicas_whose_ids_prove_nothing_the_one_that_was_fed_most_wins, 2)
{
    crashed_master();
    group.master->info.offset = 500;
    struct node *pair[] = {holding("unseen", 900), holding("unseen", 900)};
    restarted(pair[_i], ROLE_REPLICA, "random", true)->info.offset = 0;
    pair[_i]->had_aof = pair[_i]->info.aof = true;
    set_id(pair[_i]->info.run_id, "first in order");
    ck_assert_int_eq(verdict(pair[_i]), VERDICT_ELIGIBLE);
    ck_assert_ptr_eq(best().fullest, pair[!_i]);
}

TEST(a_copy_of_a_stranger_at_a_former_masters_address_is_a_stranger)
{
    crashed_master();
    struct node *former = restarted(replica(100, 900), ROLE_MASTER, FOREIGN, true);
    struct node *copy = holding(FOREIGN, 900);
    former->was_master = true;
    copy->info.master_port = former->address.port;
    ck_assert(!select_stranger(copy));
    former->info.loaded_keys = 1;
    ck_assert(select_stranger(former));
    ck_assert_int_eq(select_judge(copy, FORCED), VERDICT_STRANGER);
}

TEST_EACH(a_deposed_master_that_restarts_with_old_data_is_demoted_not_promoted, 2)
{
    crashed_master();
    struct node *old =
        restarted(replica(100, 900), _i ? ROLE_MASTER : ROLE_REPLICA, ANCESTOR, true);
    old->was_master = true;
    ck_assert_int_eq(verdict(old), VERDICT_DEPOSED);
    ck_assert(!select_stranger(old));
}

TEST(a_member_back_from_its_append_only_file_is_the_last_resort)
{
    crashed_master();
    struct node *n = restarted(replica(100, 0), ROLE_MASTER, "random", true);
    ck_assert(select_stranger(n));
    n->had_aof = n->info.aof = true;
    ck_assert(!select_stranger(n));
    ck_assert_ptr_eq(best().fullest, n);
    struct node *holder = replica(100, 1);
    ck_assert_ptr_eq(best().fullest, holder);
}

TEST(a_promotion_is_adopted_only_if_it_lost_nothing)
{
    crashed_master();
    struct node *other = replica(1, 50), *promoted = branched(replica(100, 70), 50);
    ck_assert_ptr_eq(best().fullest, promoted);
    ck_assert_ptr_eq(best().preferred, promoted);
    other->info.offset = 51;
    ck_assert_int_eq(verdict(promoted), VERDICT_BRANCHED);
    other->info.offset = 50;
    set_id(promoted->info.run_id, "restarted");
    ck_assert_int_eq(verdict(promoted), VERDICT_RESTARTED);
}

TEST(a_stranger_is_never_chosen_even_by_force)
{
    crashed_master();
    struct node *n = restarted(replica(100, 900), ROLE_MASTER, FOREIGN, true);
    ck_assert_int_eq(select_judge(n, FORCED), VERDICT_STRANGER);
    n->was_master = true;
    ck_assert(!select_stranger(n));
    n->foreign_replicas = true;
    ck_assert(select_stranger(n));
    n->info.keys = 0;
    ck_assert(!select_stranger(n));
}

TEST(a_returning_master_lacks_only_what_a_reachable_replica_has)
{
    crashed_master();
    struct node *n = replica(100, 50);
    restarted(group.master, ROLE_MASTER, "random", false);
    ck_assert(select_master_lacks(&group));
    n->commands.open = false;
    ck_assert(!select_master_lacks(&group));
    n->commands.open = true;
    n->info.keys = 0;
    ck_assert(!select_master_lacks(&group));

    n->info.keys = group.master->info.keys = 1;
    branched(group.master, 49);
    ck_assert(select_master_lacks(&group));
    branched(group.master, 50);
    ck_assert(!select_master_lacks(&group));
}

TEST(a_replica_of_priority_0_holds_down_only_a_master_that_lost_most_keys)
{
    crashed_master();
    replica(0, 50)->info.keys = 100;
    branched(restarted(group.master, ROLE_MASTER, "random", true), 40)->info.keys = 50;
    ck_assert(!select_master_lacks(&group));
    group.master->info.keys = 49;
    ck_assert(select_master_lacks(&group));
    nodes[1].info.keys = 1;
    group.master->info.keys = 0;
    ck_assert(select_master_lacks(&group));
}

TEST(only_a_replica_that_kept_up_is_a_witness_to_a_crash)
{
    crashed_master();
    group.history.recent.old = 40;
    ck_assert(select_in_sync(replica(100, 40)));
    ck_assert(!select_in_sync(replica(100, 39)));
    replica(100, 40)->info.link_down_s = 8;
    ck_assert(!select_in_sync(&nodes[3]));
    ck_assert(!select_in_sync(restarted(replica(100, 40), ROLE_REPLICA, PRESENT, true)));
}

TEST(no_eligible_replica_is_ever_ahead_of_the_fullest)
{
    uint32_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        crashed_master();
        for (size_t i = 1; i < NODES; i++) {
            seed = seed * 1664525 + 1013904223;
            replica(seed >> 8 & 3, seed >> 16 & 3)->commands.open = seed >> 24 & 3;
        }
        const struct choice choice = best();
        for (size_t i = 1; i < NODES; i++) {
            if (nodes[i].info.priority == 0 || !nodes[i].commands.open)
                continue;
            ck_assert(choice.fullest->info.offset >= nodes[i].info.offset);
            ck_assert(choice.preferred->info.priority <= nodes[i].info.priority);
            ck_assert(choice.preferred->info.priority != 0 && choice.fullest->commands.open);
        }
    }
}

TEST(an_empty_replica_will_do_only_if_the_dead_master_was_last_seen_with_nothing)
{
    crashed_master();
    struct node *n = replica(100, 0), *master = group.master;
    set_id(n->info.replid, FOREIGN);
    n->info.keys = 0;
    ck_assert_int_eq(select_judge(n, (struct criteria){0}), VERDICT_NO_HISTORY);
    master->info.role = ROLE_REPLICA;
    master->info.master_port = 0;
    ck_assert_int_eq(select_judge(n, (struct criteria){0}), VERDICT_NO_HISTORY);
    set_id(master->info.replid, FOREIGN);
    master->info.keys = 0;
    ck_assert_int_eq(select_judge(n, (struct criteria){0}), VERDICT_ELIGIBLE);
    group.switched_us = NOW_US + 1; /* it has been promoted since */
    ck_assert_int_eq(select_judge(n, (struct criteria){0}), VERDICT_NO_HISTORY);
}
