/* Votes, majorities and mandates, on a sentinel with a real state file and no network. */
#include "election.h"
#include "harness_base.h"
#include "peer.h"
#include "suites.h"

#include <poll.h>
#include <stdio.h>

enum { MASTER_PORT = 7000, PEERS_MAX = 6 };

static struct sentinel sentinel;
static struct os *os;
static struct group *group;
static struct member *members[PEERS_MAX];
static int wake_fd;
static struct net *net;

static const char *id(int peer)
{
    return textf("%040d", peer + 1);
}

static void load(void)
{
    struct buf errors = {0};
    const struct config_source source = {.path = textf("%s/sentinel.conf", harness_folder())};
    sentinel_init(&sentinel, os, net);
    sentinel.settings.log_level = LOG_LEVEL_WARNING + 1;
    ck_assert_msg(config_load(&sentinel, &source, &errors), "%s", errors.data);
    group = group_find(&sentinel, str_of("a"));
    size_t count = 0;
    struct member *m;
    EACH (m, group->members) {
        m->peer->verified = m->peer->link.open = true;
        members[count++] = m;
    }
}

static void start(int peers, int quorum)
{
    FILE *file = fopen(textf("%s/sentinel.conf", harness_folder()), "w");
    ck_assert_ptr_nonnull(file);
    for (int g = 0; g < 2; g++) {
        fprintf(file, "sentinel monitor %c 127.0.0.1 %d %d\n", 'a' + g, MASTER_PORT + g, quorum);
        for (int i = 0; i < peers; i++)
            fprintf(file, "sentinel known-sentinel %c 127.0.0.1 %d %s\n", 'a' + g, 8000 + i, id(i));
    }
    fclose(file);
    os = os_create();
    wake_fd = os_listen(os);
    net = net_create(&(struct net_options){.os = os, .wake_fd = wake_fd});
    load();
}

static void save(uint64_t ticket)
{
    while (config_saved(&sentinel, ticket) != SAVE_DONE) {
        config_step(&sentinel);
        poll(&(struct pollfd){.fd = wake_fd, .events = POLLIN}, 1, 100);
        os_dispatch(os);
    }
}

static struct ballot ask(int port, int64_t epoch, const char *candidate)
{
    sentinel_tick(&sentinel);
    return election_answer(&sentinel, str_of("127.0.0.1"), port, epoch, str_of(candidate));
}

/* The peer answers our latest question. */
static void answers(int peer, enum phase phase, bool down, const char *leader, int64_t epoch)
{
    struct member *m = members[peer];
    sentinel_tick(&sentinel);
    m->sent_us = m->opinion_us = m->answered_us = m->phase_us = sentinel.now_us;
    m->view =
        (struct view){.asked_us = sentinel.now_us, .watches = true, .agrees = true, .phase = phase};
    memcpy(m->view.run_id, group->master->run_id, ID_SIZE);
    m->says_down = down;
    m->vote_epoch = epoch;
    m->backs_us = strcmp(leader, sentinel.id) == 0;
    snprintf(m->voted_for, ID_SIZE, "%s", leader);
}

static void stand(struct group *g)
{
    sentinel_tick(&sentinel);
    g->attempt.stage = STAGE_ELECTING;
    election_stand(g);
}

TEST(the_first_candidate_of_an_epoch_gets_the_only_vote)
{
    start(2, 2);
    ck_assert_str_eq(ask(MASTER_PORT, 5, id(0)).leader, id(0));
    answers(0, PHASE_IDLE, false, "", 0);
    ck_assert_str_eq(ask(MASTER_PORT, 5, id(1)).leader, id(0));
    ck_assert_int_eq(ask(MASTER_PORT, 4, id(1)).epoch, 5);
    ck_assert_str_eq(ask(MASTER_PORT, 6, id(1)).leader, id(1));
    ck_assert_int_eq(sentinel.current_epoch, 6);
}

TEST(votes_for_different_masters_are_independent)
{
    start(2, 2);
    ck_assert_str_eq(ask(MASTER_PORT, 9, id(0)).leader, id(0));
    const struct ballot other = ask(MASTER_PORT + 1, 3, id(1));
    ck_assert_str_eq(other.leader, id(1));
    ck_assert_int_eq(other.epoch, 3);
}

TEST(a_vote_waits_for_the_disk_and_survives_a_restart)
{
    start(2, 2);
    const struct ballot ballot = ask(MASTER_PORT, 7, id(0));
    ck_assert_int_eq(config_saved(&sentinel, ballot.ticket), SAVE_PENDING);
    save(ballot.ticket);
    sentinel_free(&sentinel);
    load();
    ck_assert_str_eq(ask(MASTER_PORT, 7, id(1)).leader, "*");
    ck_assert_str_eq(ask(MASTER_PORT, 8, id(1)).leader, id(1));
}

TEST(opinions_strangers_and_absurd_epochs_get_no_vote)
{
    start(2, 2);
    ck_assert_str_eq(ask(MASTER_PORT, 5, "*").leader, "*");
    ck_assert_str_eq(ask(MASTER_PORT, 5, id(5)).leader, "*");
    ck_assert_str_eq(ask(MASTER_PORT, INT64_MAX, id(0)).leader, "*");
    ck_assert_str_eq(ask(MASTER_PORT + 9, 5, id(0)).leader, "*");
    ck_assert_int_eq(sentinel.current_epoch, 0);
}

TEST(a_voter_stands_by_a_leader_that_may_still_be_acting)
{
    start(2, 2);
    ask(MASTER_PORT, 1, id(0));
    answers(0, PHASE_LEADING, true, "", 0);
    ck_assert_str_eq(ask(MASTER_PORT, 2, id(1)).leader, id(0));
    members[0]->peer->link.refused = true;
    ck_assert_str_eq(ask(MASTER_PORT, 2, id(1)).leader, id(1));
}

TEST_EACH(a_leader_needs_a_majority_and_the_quorum, PEERS_MAX + 1)
{
    static const int64_t majority[] = {1, 2, 2, 3, 3, 4, 4};
    start(_i, 1);
    ck_assert_int_eq(election_headcount(group).needed, majority[_i]);
    group->settings.quorum = 5;
    ck_assert_int_eq(election_headcount(group).needed, 5);
}

TEST(objective_down_takes_a_quorum_of_fresh_opinions)
{
    start(4, 3);
    answers(0, PHASE_IDLE, true, "", 0);
    sentinel_tick(&sentinel);
    group->master->down_us = sentinel.now_us;
    answers(1, PHASE_IDLE, true, "", 0);
    election_step(group);
    ck_assert_int_eq(group->odown_us, 0);
    answers(2, PHASE_IDLE, true, "", 0);
    election_step(group);
    ck_assert_int_ne(group->odown_us, 0);
    members[2]->peer->link.open = false;
    election_step(group);
    ck_assert_int_eq(group->odown_us, 0);
}

TEST(our_own_vote_counts_only_once_saved)
{
    start(2, 2);
    stand(group);
    answers(0, PHASE_IDLE, true, sentinel.id, 1);
    ck_assert_int_eq(election_mandate(group, 0), MANDATE_PENDING);
    save(group->vote_ticket);
    answers(0, PHASE_IDLE, true, sentinel.id, 1);
    ck_assert_int_eq(election_mandate(group, 0), MANDATE_HELD);
}

TEST(a_mandate_must_be_renewed_after_a_stall)
{
    start(2, 2);
    stand(group);
    save(group->vote_ticket);
    answers(0, PHASE_IDLE, true, sentinel.id, 1);
    sentinel_tick(&sentinel);
    sentinel.resumed_us = sentinel.now_us;
    ck_assert_int_eq(election_mandate(group, 0), MANDATE_PENDING);
    answers(0, PHASE_IDLE, true, id(1), 2);
    answers(1, PHASE_IDLE, true, id(1), 2);
    ck_assert_int_eq(election_mandate(group, 0), MANDATE_LOST);
}

TEST(groups_that_fail_together_share_an_epoch_but_never_reuse_one)
{
    start(2, 2);
    struct group *other = group_find(&sentinel, str_of("b"));
    stand(group);
    stand(other);
    ck_assert_int_eq(other->attempt.epoch, group->attempt.epoch);
    stand(other);
    ck_assert_int_eq(other->attempt.epoch, group->attempt.epoch + 1);
}

TEST(consent_needs_a_majority_with_nobody_failing_over)
{
    start(2, 2);
    snprintf(group->master->run_id, ID_SIZE, "accepted");
    ck_assert_int_eq(election_consent(group, 1), CONSENT_NONE);
    answers(0, PHASE_IDLE, false, "", 0);
    ck_assert_int_eq(election_consent(group, 1), CONSENT_MAJORITY);
    answers(1, PHASE_LEADING, false, "", 0);
    ck_assert_int_eq(election_consent(group, 1), CONSENT_NONE);
    answers(1, PHASE_IDLE, false, "", 0);
    ck_assert_int_eq(election_consent(group, 1), CONSENT_ALL);
}

TEST(only_stock_consents_without_having_accepted_the_masters_process)
{
    start(2, 2);
    answers(0, PHASE_IDLE, false, "", 0);
    snprintf(group->master->run_id, ID_SIZE, "restarted");
    ck_assert_int_eq(election_consent(group, 1), CONSENT_NONE);
    members[0]->peer->stock = true;
    ck_assert_int_eq(election_consent(group, 1), CONSENT_MAJORITY);
}

TEST(a_hello_keeps_commas_in_the_name_and_refuses_garbage)
{
    struct hello hello;
    ck_assert(hello_parse(&hello, str_of(textf("::1,26379,%s,4,a,b,10.0.0.1,6379,3", id(0)))));
    ck_assert(str_equal(hello.name, "a,b") && str_equal(hello.master_host, "10.0.0.1"));
    ck_assert(hello.current_epoch == 4 && hello.config_epoch == 3 && hello.master_port == 6379);
    ck_assert(!hello_parse(&hello, str_of(textf("::1,0,%s,4,a,10.0.0.1,6379,3", id(0)))));
    ck_assert(!hello_parse(&hello, str_of(textf("::1,1,%s,-4,a,10.0.0.1,6379,3", id(0)))));
    ck_assert(!hello_parse(&hello, str_of(textf("::1,1,%s,4,10.0.0.1,6379,3", id(0)))));
    ck_assert(!hello_parse(&hello, str_of("")));
}

static int count_at(struct str host, int port)
{
    int count = 0, found = 0;
    for (size_t i = 0; i < sentinel.group_count; i++)
        count += address_is(&sentinel.groups[i]->master->address, host, port);
    for (struct group *g = NULL; (g = group_at(&sentinel, host, port, g)) != NULL; found++)
        ck_assert(address_is(&g->master->address, host, port));
    ck_assert_int_eq(found, count);
    return count;
}

TEST(groups_are_found_by_address_and_kept_in_order_as_they_come_move_and_go)
{
    static const char *const hosts[] = {"10.0.0.1", "10.0.0.2", "::1", "0::1", "db", "DB", "cache"};
    uint64_t seed = 1;
    int shared = 0;
    start(0, 1);
    for (int round = 0; round < 3000; round++) {
        const struct str name = str_of(textf("m%d", random_below(&seed, 100)));
        const struct str host = str_of(hosts[random_below(&seed, COUNT_OF(hosts))]);
        const uint16_t port = (uint16_t)(1 + random_below(&seed, 4));
        struct group *g = group_find(&sentinel, name);
        sentinel_tick(&sentinel);
        if (g == NULL)
            group_add(&sentinel, name, host, port);
        else if (random_below(&seed, 2) == 0)
            group_set_master(g, node_add(g, host, port));
        else
            group_remove(g);
        if ((g = group_find(&sentinel, name)) != NULL && g->master->address.named)
            str_to_ip(str_of(hosts[0]), g->master->address.ip);
        shared += count_at(host, port) > 1;
        for (size_t i = 0; i < sentinel.group_count; i++) {
            ck_assert_uint_eq(sentinel.agenda[i]->slot, i);
            ck_assert(i == 0 ||
                      sentinel.agenda[(i - 1) / 2]->wake_us <= sentinel.agenda[i]->wake_us);
        }
    }
    ck_assert_int_gt(shared, 100);
}
