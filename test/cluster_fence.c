/* Fencing: a master that is cut off with a minority stops taking writes, and no other ever does.
 * Unless a test sets them apart, host 1 has the master and the first sentinel, and hosts 2 and 3
 * each have a replica and a sentinel. */
#include "suites.h"
#include "support_drill.h"

/* Longer than a pause lasts unless it is renewed, and than fencing takes to begin. */
enum { PAST_A_LEASE_MS = 3000 };

/* The master on host 1, its replicas on 2 and 3, the first sentinel on 4, its peers on 5 and 6. */
#define APART .hosts = 6, .apart = true
#define REPLICA_HOSTS (HOST(2) | HOST(3))
#define PEER_HOSTS (HOST(5) | HOST(6))

static struct writer *write_beside_the_master(const struct cluster *c)
{
    return WRITER(c, .host = 1, .server = c->server[0]);
}

/* Returns how many writes had been acknowledged when they stopped. */
static int await_fence(const struct cluster *c, struct writer *writer)
{
    node_await_log(c->sentinel[0], "+fence");
    AWAIT(node_info_number(c->server[0], "blocked_clients") > 0);
    /* The writer may not yet have read the last answer from before the pause. */
    int count = 0;
    do {
        count = writer_count(writer);
        sleep_ms(300);
    } while (writer_count(writer) != count);
    return count;
}

TEST_EACH(a_master_cut_off_is_paused_until_it_is_demoted, FLAVOURS)
{
    const struct cluster *c = ON_FLAVOUR(_i, .hosts = 3);
    struct writer *writer = write_beside_the_master(c);
    hosts_isolate(HOST(1));
    const int acknowledged = await_fence(c, writer);
    AWAIT(named_port(c->sentinel[1], MASTER) != c->server[0]->port);
    HOLDS_FOR(PAST_A_LEASE_MS, writer_count(writer) == acknowledged);
    ck_assert_int_eq(must(c->server[0], "DBSIZE")->integer, 1);

    hosts_heal();
    ck_assert_ptr_ne(cluster_await_settled(c, 0), c->server[0]);
    node_await_log(c->sentinel[0], "-fence");
    ck_assert_int_eq(writer_count(writer), acknowledged);
    replicate_key(c, cluster_master(c, 0), "after");
}

TEST_EACH(a_cut_in_one_direction_fences_too, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3);
    const unsigned sides[] = {HOST(1), HOST(2) | HOST(3)};
    struct writer *writer = write_beside_the_master(c);
    hosts_cut_one_way(sides[_i], sides[!_i]);
    const int acknowledged = await_fence(c, writer);
    AWAIT(named_port(c->sentinel[1], MASTER) != c->server[0]->port);
    hosts_heal();
    ck_assert_ptr_ne(cluster_await_settled(c, 0), c->server[0]);
    ck_assert_int_eq(writer_count(writer), acknowledged);
}

TEST_EACH(a_cut_that_heals_in_part_does_not_release_a_deposed_master, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, APART);
    struct writer *writer = write_beside_the_master(c);
    hosts_isolate(HOST(1) | HOST(4));
    const int acknowledged = await_fence(c, writer);
    AWAIT(named_port(c->sentinel[1], MASTER) != c->server[0]->port);
    /* Either the replicas or the peers come back in reach, but not both. */
    const unsigned still_lost = _i ? REPLICA_HOSTS : PEER_HOSTS;
    freeze_sentinels(c);
    hosts_heal();
    hosts_cut(HOST(1) | HOST(4), still_lost);
    thaw_sentinels(c);
    HOLDS_FOR(2 * PAST_A_LEASE_MS, writer_count(writer) == acknowledged);
    hosts_heal();
    ck_assert_ptr_ne(cluster_await_settled(c, 0), c->server[0]);
    ck_assert_int_eq(writer_count(writer), acknowledged);
}

TEST(a_master_that_was_not_replaced_resumes_when_the_cut_heals)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3);
    struct writer *writer = write_beside_the_master(c);
    node_freeze(c->sentinel[2]);
    hosts_isolate(HOST(1));
    await_fence(c, writer);
    node_kill(c->sentinel[2]);
    hosts_heal();
    node_await_log(c->sentinel[0], "-fence");
    assert_nothing_lost(c, writer);
    ck_assert_ptr_eq(cluster_master(c, 0), c->server[0]);
}

TEST(a_pause_runs_out_if_its_sentinel_dies)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3);
    struct writer *writer = write_beside_the_master(c);
    hosts_isolate(HOST(1));
    await_fence(c, writer);
    node_kill(c->sentinel[0]);
    writer_await(writer, clock_ms(), NULL);
}

TEST(a_sole_survivor_resumes_when_told_not_to_fence)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3);
    struct writer *writer = write_beside_the_master(c);
    hosts_isolate(HOST(1));
    await_fence(c, writer);
    must(c->sentinel[0], "SENTINEL SET " MASTER " fence no");
    node_await_log(c->sentinel[0], "-fence");
    writer_await(writer, clock_ms(), NULL);
}

TEST(two_of_five_fence_together_and_neither_lifts_the_others_pause_early)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 5, .sentinels = 5, .replicas = 3);
    struct writer *writer = write_beside_the_master(c);
    hosts_isolate(HOST(1) | HOST(2));
    const int acknowledged = await_fence(c, writer);
    AWAIT(named_port(c->sentinel[2], MASTER) != c->server[0]->port);
    hosts_heal();
    ck_assert_ptr_ne(cluster_await_settled(c, 0), c->server[0]);
    ck_assert_int_eq(writer_count(writer), acknowledged);
}

/* ---- What never pauses ---- */

/* Once the first sentinel has noticed the loss of this node. */
static void assert_never_paused(const struct cluster *c, const struct node *lost)
{
    AWAIT(is_flagged(c->sentinel[0], lost, "s_down"));
    struct conn *conn = node_connect(c->server[0]);
    HOLDS_FOR(PAST_A_LEASE_MS, conn_ask(conn, "SET k v")->type == REPLY_STATUS);
    ck_assert_int_eq(text_count(node_log(c->sentinel[0]), "+fence"), 0);
}

TEST(nothing_pauses_with_fencing_off)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3, .master_config = "fence no");
    hosts_isolate(HOST(1));
    assert_never_paused(c, c->sentinel[1]);
}

TEST(losing_only_sentinels_pauses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, APART);
    hosts_isolate(PEER_HOSTS);
    assert_never_paused(c, c->sentinel[1]);
}

TEST(losing_only_replicas_pauses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, APART);
    hosts_isolate(REPLICA_HOSTS);
    assert_never_paused(c, c->server[1]);
}

TEST(losing_too_few_to_elect_pauses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3);
    hosts_isolate(HOST(3));
    assert_never_paused(c, c->sentinel[2]);
}

TEST(losing_a_majority_that_is_below_the_quorum_pauses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3, .quorum = 3);
    hosts_isolate(HOST(1));
    assert_never_paused(c, c->sentinel[1]);
}

TEST(losing_replicas_that_cannot_be_promoted_pauses_nothing)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3, .server_config = "replica-priority 0");
    hosts_isolate(HOST(1));
    assert_never_paused(c, c->sentinel[1]);
}

TEST(replicas_that_the_master_still_feeds_are_not_lost)
{
    const struct cluster *c = ON_FLAVOUR(0, APART);
    hosts_cut(HOST(4), REPLICA_HOSTS | PEER_HOSTS);
    assert_never_paused(c, c->sentinel[1]);
}

TEST(processes_whose_hosts_refuse_connections_are_not_behind_a_cut)
{
    const struct cluster *c = ON_FLAVOUR(0, .hosts = 3);
    for (int i = 1; i < 3; i++) {
        node_kill(c->sentinel[i]);
        node_kill(c->server[i]);
    }
    assert_never_paused(c, c->sentinel[1]);
}

TEST_EACH(members_that_were_long_dead_do_not_count_as_just_lost, 2)
{
    const struct cluster *c = ON_FLAVOUR(0, APART, .down_after_ms = 500);
    const struct node *const lost[] = {c->sentinel[1], c->server[1]};
    const unsigned hosts[] = {PEER_HOSTS, REPLICA_HOSTS};
    hosts_isolate(hosts[_i]);
    AWAIT(text_number(member_field(c->sentinel[0], MASTER, lost[_i], "s-down-time")) > 8000);
    hosts_isolate(hosts[!_i]);
    assert_never_paused(c, lost[!_i]);
}
