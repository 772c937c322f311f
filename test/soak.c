/* make soak: random faults under a writer that audits every acknowledged write.
 *
 * Three hosts each hold a server and a sentinel. An episode is one fault, its repair, the group's
 * return to one master, and an audit, so each lost write belongs to one fault. Asynchronous
 * replication explains a loss only if the fault took the master away, and then only of a write
 *  - that this master acknowledged in that episode,
 *  - that no live, reachable replica was seen to hold from before the fault, and
 *  - that came before the master was due to be fenced or demoted.
 * Any other loss, or a group that does not settle, fails the run. The seed fixes the faults. */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MEMBERS = 3,
    DOWN_AFTER_MS = 1000,
    FENCE_DUE_MS = 2000, /* max(down-after, 2 s) */
    MARGIN_MS = 500,     /* for a busy machine */
    QUIET_MS_MAX = 1000,
    SAMPLE_MS = 10,
};

struct plan {
    int duration_s;
    uint64_t seed;
    bool cuts;
};

struct episode {
    const struct cluster *cluster;
    struct writer *writer;
    struct node *master, *replica, *sentinel; /* the last two are picked by chance */
    int hold_ms;
    double start_ms, fault_ms;
    const struct node *unreachable; /* a replica that the fault has taken away too */
    int64_t newest_held;            /* the last write from before the fault seen on a replica */
    int exposed_ms; /* how long after the fault the master may still acknowledge in vain; or 0 */
    const char *remark;
};

struct fault {
    const char *name;
    void (*strike)(struct episode *episode); /* and repair */
    int hold_ms_max;
    bool is_cut;
};

struct tally {
    int episodes, failovers, lost, unexplained;
    double longest_gap_ms;
};

/* Replication keeps order, so a replica that holds one write of the episode holds the earlier. */
static void sample_replicas(struct episode *episode, struct acks acks)
{
    for (int i = 0; i < MEMBERS; i++) {
        const struct node *server = episode->cluster->server[i];
        if (server == episode->master || server == episode->unreachable)
            continue;
        const struct reply *holdings = writer_holdings(episode->writer, server);
        for (int n = acks.count - 1; n >= 0 && acks.ack[n].number > episode->newest_held; n--)
            if (acks.ack[n].sent_ms < episode->fault_ms &&
                holdings_include(holdings, acks.ack[n].number))
                episode->newest_held = acks.ack[n].number;
    }
}

/* Lets a fault of the master last, while looking at what the replicas have. */
static void hold(struct episode *episode, int exposed_ms)
{
    episode->exposed_ms = exposed_ms + MARGIN_MS;
    const int recent = writer_count(episode->writer) - QUIET_MS_MAX;
    do {
        const void *mark = scratch_mark();
        sample_replicas(episode, writer_acks(episode->writer, recent > 0 ? recent : 0));
        scratch_release(mark);
        sleep_ms(SAMPLE_MS);
    } while (clock_ms() < episode->fault_ms + episode->hold_ms);
}

static void kill_master(struct episode *episode)
{
    node_kill(episode->master);
    hold(episode, 0);
    node_start(episode->master);
}

static void kill_master_with_a_replica_behind(struct episode *episode)
{
    episode->unreachable = episode->replica;
    node_freeze(episode->replica);
    sleep_ms(episode->hold_ms / 4.0);
    episode->fault_ms = clock_ms();
    node_kill(episode->master);
    node_thaw(episode->replica);
    hold(episode, 0);
    node_start(episode->master);
}

static void freeze_master(struct episode *episode)
{
    node_freeze(episode->master);
    hold(episode, episode->hold_ms);
    node_thaw(episode->master);
}

static void cut_master(struct episode *episode)
{
    hosts_isolate(HOST(episode->master->host));
    hold(episode, FENCE_DUE_MS);
    hosts_heal();
}

static void cut_master_one_way(struct episode *episode)
{
    hosts_cut_one_way(HOST(episode->master->host), ~HOST(episode->master->host));
    hold(episode, FENCE_DUE_MS);
    hosts_heal();
}

static void cut_replica(struct episode *episode)
{
    hosts_isolate(HOST(episode->replica->host));
    sleep_ms(episode->hold_ms);
    hosts_heal();
}

static void kill_for(struct node *node, int duration_ms)
{
    node_kill(node);
    sleep_ms(duration_ms);
    node_start(node);
}

static void freeze_for(struct node *node, int duration_ms)
{
    node_freeze(node);
    sleep_ms(duration_ms);
    node_thaw(node);
}

static void kill_replica(struct episode *episode)
{
    kill_for(episode->replica, episode->hold_ms);
}

static void freeze_replica(struct episode *episode)
{
    freeze_for(episode->replica, episode->hold_ms);
}

static void kill_sentinel(struct episode *episode)
{
    kill_for(episode->sentinel, episode->hold_ms);
}

static void freeze_sentinel(struct episode *episode)
{
    freeze_for(episode->sentinel, episode->hold_ms);
}

static void switch_over(struct episode *episode)
{
    const struct reply *reply = ask(episode->sentinel, "SENTINEL FAILOVER " MASTER);
    if (reply->type == REPLY_STATUS)
        cluster_await_failover(episode->cluster, 0, episode->master);
    else
        episode->remark = reply->text;
}

static void kill_the_sentinel_in_a_switchover(struct episode *episode)
{
    ask(episode->sentinel, "SENTINEL FAILOVER " MASTER);
    sleep_ms(episode->hold_ms);
    kill_for(episode->sentinel, DOWN_AFTER_MS);
}

static const struct fault faults[] = {
    {"kill the master", kill_master, 2000, false},
    {"kill the master, a replica behind", kill_master_with_a_replica_behind, 2000, false},
    {"freeze the master", freeze_master, 3000, false},
    {"cut off the master's host", cut_master, 6000, true},
    {"cut the master's host one way", cut_master_one_way, 6000, true},
    {"cut off a replica's host", cut_replica, 4000, true},
    {"kill a replica", kill_replica, 2000, false},
    {"freeze a replica", freeze_replica, 3000, false},
    {"kill a sentinel", kill_sentinel, 2000, false},
    {"freeze a sentinel", freeze_sentinel, 3000, false},
    {"switchover", switch_over, 0, false},
    {"switchover, its sentinel killed", kill_the_sentinel_in_a_switchover, 10, false},
};

/* Why this loss should not have happened, or NULL. */
static const char *objection(const struct episode *episode, const struct ack *lost)
{
    if (lost->acked_ms < episode->start_ms)
        return "it had reached every replica in an earlier episode";
    if (!episode->exposed_ms)
        return "this fault must lose nothing";
    if (lost->number <= episode->newest_held)
        return "a live, reachable replica had it";
    if (lost->port != episode->master->port)
        return "the fault did not touch that server";
    if (lost->acked_ms > episode->fault_ms + episode->exposed_ms)
        return "the master should have been fenced or demoted by then";
    return NULL;
}

/* The numbers of the writes already accounted for, in order. */
struct ledger {
    int64_t *number;
    int count;
};

static struct tally audit(const struct episode *episode, const struct node *master,
                          struct ledger *ledger)
{
    struct tally tally = {.episodes = 1, .failovers = master != episode->master};
    const struct acks lost = writer_lost(episode->writer, master);
    int known = 0;
    for (int i = 0; i < lost.count; i++) {
        const struct ack *ack = &lost.ack[i];
        while (known < ledger->count && ledger->number[known] < ack->number)
            known++;
        if (known < ledger->count && ledger->number[known] == ack->number)
            continue;
        tally.lost++;
        const char *why = objection(episode, ack);
        if (why && tally.unexplained++ == 0)
            printf("UNEXPLAINED: write %" PRId64 ", acknowledged on port %d at %+.1f ms from the "
                   "fault, is lost, but %s\n",
                   ack->number, ack->port, ack->acked_ms - episode->fault_ms, why);
    }
    ledger->number = must_realloc(ledger->number, (size_t)lost.count * sizeof *ledger->number);
    for (ledger->count = 0; ledger->count < lost.count; ledger->count++)
        ledger->number[ledger->count] = lost.ack[ledger->count].number;
    tally.longest_gap_ms = writer_longest_gap_ms(episode->writer, episode->fault_ms);
    return tally;
}

/* Settled means that writes flow again, and that the same master stands before and after. */
static struct node *converge(const struct episode *episode)
{
    /* After a cut heals, TCP can keep the master silent for long enough to be replaced. */
    const double healed_ms = clock_ms();
    for (int i = 0; i < MEMBERS; i++) {
        const struct node *sentinel = episode->cluster->sentinel[i];
        AWAIT((double)text_number(master_field(sentinel, MASTER, "last-ok-ping-reply")) + 10 <
              clock_ms() - healed_ms);
    }
    for (;;) {
        struct node *master = NULL;
        AWAIT((master = cluster_settled(episode->cluster, 0)));
        writer_await(episode->writer, clock_ms(), NULL);
        cluster_await_discovery(episode->cluster);
        if (cluster_await_settled(episode->cluster, 0) == master)
            return master;
    }
}

static void cast(struct episode *episode, const struct fault *fault, uint64_t *chance)
{
    const struct cluster *cluster = episode->cluster;
    int place = 0;
    while (cluster->server[place] != episode->master)
        place++;
    episode->replica = cluster->server[(place + 1 + random_below(chance, MEMBERS - 1)) % MEMBERS];
    episode->sentinel = cluster->sentinel[random_below(chance, MEMBERS)];
    episode->hold_ms = random_below(chance, fault->hold_ms_max + 1);
    episode->newest_held = -1;
}

static void add(struct tally *total, struct tally more)
{
    total->episodes += more.episodes;
    total->failovers += more.failovers;
    total->lost += more.lost;
    total->unexplained += more.unexplained;
    if (more.longest_gap_ms > total->longest_gap_ms)
        total->longest_gap_ms = more.longest_gap_ms;
}

static void print_tally(const char *name, struct tally tally)
{
    printf("%-36s %8d %9d %8d %11d %13.0f ms\n", name, tally.episodes, tally.failovers, tally.lost,
           tally.unexplained, tally.longest_gap_ms);
}

static void summarise(const struct tally tallies[], int acknowledged)
{
    struct tally total = {0};
    printf("\n%-36s %8s %9s %8s %11s %16s\n", "Fault", "episodes", "failovers", "lost",
           "unexplained", "longest outage");
    for (int i = 0; i < COUNT_OF(faults); i++) {
        print_tally(faults[i].name, tallies[i]);
        add(&total, tallies[i]);
    }
    print_tally("all", total);
    printf("%d writes were acknowledged.\n", acknowledged);
}

static void soak(const void *argument)
{
    const struct plan *plan = argument;
    const struct cluster *cluster =
        CLUSTER(.down_after_ms = DOWN_AFTER_MS, .hosts = plan->cuts ? MEMBERS : 0);
    struct writer *writer = WRITER(cluster, .interval_ms = 1);
    struct node *master = cluster->server[0];
    struct tally tallies[COUNT_OF(faults)] = {{0}};
    struct ledger ledger = {0};
    uint64_t chance = plan->seed;
    const double start_ms = clock_ms();
    double synced_ms = 0;
    bool explained = true;
    while (explained && clock_ms() - start_ms < plan->duration_s * 1e3) {
        const int choice = random_below(&chance, COUNT_OF(faults));
        const struct fault *fault = &faults[choice];
        if (fault->is_cut && !plan->cuts)
            continue;
        const void *mark = scratch_mark();
        struct episode episode = {cluster, writer, master, .start_ms = synced_ms, .remark = ""};
        cast(&episode, fault, &chance);
        sleep_ms(random_below(&chance, QUIET_MS_MAX));
        printf("%6.1f s  %s, %d ms\n", (clock_ms() - start_ms) / 1e3, fault->name, episode.hold_ms);
        episode.fault_ms = clock_ms();
        fault->strike(&episode);
        master = converge(&episode);
        synced_ms = clock_ms();
        cluster_await_settled(cluster, 0);
        const struct tally tally = audit(&episode, master, &ledger);
        printf("          master %s, outage %.0f ms, %d lost %s\n", master->name,
               tally.longest_gap_ms, tally.lost, episode.remark);
        add(&tallies[choice], tally);
        explained = tally.unexplained == 0;
        scratch_release(mark);
    }
    free(ledger.number);
    summarise(tallies, writer_count(writer));
    if (!explained)
        harness_fail("a loss is not explained by asynchronous replication");
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3 || text_number(argv[1]) <= 0 || text_number(argv[argc - 1]) < 0) {
        fprintf(stderr, "usage: soak SECONDS [SEED]\n");
        return 2;
    }
    const int64_t seed = argc == 3 ? text_number(argv[2]) : time(NULL);
    struct plan plan = {(int)text_number(argv[1]), (uint64_t)seed, true};
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("Soaking for %d s with seed %" PRIu64 ".\n", plan.duration_s, plan.seed);
    enum attempt_result result = attempt(soak, &plan);
    if (result == ATTEMPT_SKIPPED) {
        printf("Going on without cuts.\n");
        plan.cuts = false;
        result = attempt(soak, &plan);
    }
    printf("%s with seed %" PRIu64 ".\n", result == ATTEMPT_DONE ? "Passed" : "Failed", plan.seed);
    return result == ATTEMPT_DONE ? EXIT_SUCCESS : EXIT_FAILURE;
}
