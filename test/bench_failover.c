/* The drills in which one master fails. The clock starts just before the signal is sent. */
#include "bench.h"

enum {
    CAP_MS = 10000,
    LONG_CAP_MS = 40000,
    PING_PERIOD_MS = 1000, /* stock's; a fault lands anywhere within it */
    BATCH = 5,
    KEYS = 1000,
};

static int runs(const struct side *side)
{
    return side->stock ? 1 : 5;
}

/* When a server other than `old` first took a write sent after that time, or 0. */
static double resumed_at_ms(struct writer *writer, double since_ms, const struct node *old)
{
    const struct ack *ack = writer_find(writer, since_ms, NULL);
    while (ack && ack->port == old->port)
        ack = writer_find(writer, ack->sent_ms, NULL);
    return ack ? ack->acked_ms : 0;
}

static struct figure time_to_write(struct writer *writer, double fault_ms, const struct node *old,
                                   int cap_ms)
{
    WHILE_NOT (fault_ms + cap_ms - clock_ms(), resumed_at_ms(writer, fault_ms, old) > 0)
        return (struct figure){cap_ms, true};
    return EXACTLY(resumed_at_ms(writer, fault_ms, old) - fault_ms);
}

static struct figure time_to_agreement(struct watch *const watches[], int count, const char *name,
                                       double fault_ms, int cap_ms)
{
    double last_ms = fault_ms;
    for (int i = 0; i < count; i++) {
        const struct event *event = NULL;
        WHILE_NOT (fault_ms + cap_ms - clock_ms(),
                   (event = watch_find(watches[i], "+switch-master", name)))
            return (struct figure){cap_ms, true};
        last_ms = event->at_ms > last_ms ? event->at_ms : last_ms;
    }
    return EXACTLY(last_ms - fault_ms);
}

struct outage time_outage(const struct cluster *cluster, int group, void (*strike)(struct node *),
                          int cap_ms)
{
    return time_outage_at(cluster, group, strike, cap_ms, ANY_PHASE);
}

struct outage time_outage_at(const struct cluster *cluster, int group,
                             void (*strike)(struct node *), int cap_ms, int phase_ms)
{
    struct node *old = NULL;
    AWAIT((old = cluster_master(cluster, group)));
    struct writer *writer =
        WRITER(cluster, .group = group, .interval_ms = 1, .contact_limit_ms = cap_ms);
    struct watch *watches[SENTINELS_MAX];
    for (int i = 0; i < cluster->sentinels; i++)
        watches[i] = watch_start(cluster->sentinel[i]);
    if (phase_ms == ANY_PHASE)
        sleep_up_to_ms(PING_PERIOD_MS / 10);
    else
        sleep_ms(HELLO_PERIOD_MS - (double)((int64_t)(clock_ms() - phase_ms) % HELLO_PERIOD_MS));

    const double fault_ms = clock_ms();
    struct outage outage = {.fault_ms = fault_ms};
    strike(old);
    outage.to_write = time_to_write(writer, fault_ms, old, cap_ms);
    outage.to_agreement = time_to_agreement(watches, cluster->sentinels,
                                            textf("%s ", group_name(group)), fault_ms, cap_ms);
    harness_finish_through(writer);
    return outage;
}

static void restart_as_replicas(const struct cluster *cluster, int group)
{
    struct node *master = NULL;
    AWAIT((master = cluster_master(cluster, group)));
    for (int i = 0; i < cluster->servers; i++) {
        struct node *server = cluster->server[i];
        if (server->group == group && (server->frozen || !server->pid)) {
            node_configure(server, "replicaof %s %d", master->address, master->port);
            node_restart(server);
        }
    }
}

void restore_group(const struct cluster *cluster, int group)
{
    restart_as_replicas(cluster, group);
    cluster_await_settled(cluster, group);
    cluster_await_discovery(cluster);
}

/* Several clusters are struck in turn and then restored together, since restoring is the slow
 * part. */
static void repeat_outage(const struct side *side, int rounds, void (*strike)(struct node *),
                          struct samples *to_write, struct samples *to_agreement)
{
    struct cluster *clusters[BATCH];
    for (int i = 0; i < BATCH; i++) {
        clusters[i] = CLUSTER_NEW(.stock = STOCK_OF(side));
        cluster_start_servers(clusters[i]);
        cluster_start_sentinels(clusters[i]);
    }
    for (int round = 0; round < rounds; round++) {
        const void *mark = scratch_mark();
        for (int i = 0; i < BATCH; i++)
            restart_as_replicas(clusters[i], 0);
        for (int i = 0; i < BATCH; i++)
            restore_group(clusters[i], 0);
        for (int i = 0; i < BATCH; i++) {
            if (side->stock)
                sleep_up_to_ms(PING_PERIOD_MS);
            const struct outage outage = time_outage(clusters[i], 0, strike, CAP_MS);
            samples_add(to_write, outage.to_write);
            samples_add(to_agreement, outage.to_agreement);
        }
        scratch_release(mark);
    }
}

void drill_crash(const struct side *side)
{
    static struct samples to_write, to_agreement;
    repeat_outage(side, side->stock ? 1 : 200 / BATCH, node_kill, &to_write, &to_agreement);
    report("to first write, median", percentile(&to_write, 50), "ms", TARGET(AT_MOST, 20));
    report("to first write, 99th percentile", percentile(&to_write, 99), "ms",
           TARGET(AT_MOST, 100));
    report("to first write, worst", percentile(&to_write, 100), "ms", TARGET(NO_TARGET, 0));
    report("to +switch-master on every sentinel, median", percentile(&to_agreement, 50), "ms",
           TARGET(AT_MOST, 25));
}

void drill_freeze(const struct side *side)
{
    static struct samples to_write, to_agreement;
    repeat_outage(side, side->stock ? 1 : 10 / BATCH, node_freeze, &to_write, &to_agreement);
    report("to first write, median", percentile(&to_write, 50), "ms", TARGET(AT_MOST, 1150));
    report("to first write, soonest", percentile(&to_write, 0), "ms", TARGET(AT_LEAST, 1000));
}

/* Each trial has a fresh cluster. */
static struct figure median_of(const struct side *side, struct cluster_options options,
                               struct figure (*trial)(const struct cluster *cluster))
{
    struct samples samples = {0};
    options.stock = STOCK_OF(side);
    for (int run = 0; run < runs(side); run++) {
        struct cluster *cluster = cluster_start(cluster_new(options));
        sleep_up_to_ms(PING_PERIOD_MS);
        samples_add(&samples, trial(cluster));
        cluster_stop(cluster);
    }
    return percentile(&samples, 50);
}

static const struct cluster_options usual = {0};

static struct figure one_crash(const struct cluster *cluster)
{
    return time_outage(cluster, 0, node_kill, LONG_CAP_MS).to_write;
}

void drill_patient(const struct side *side)
{
    const struct cluster_options options = {.down_after_ms = NONE};
    report("to first write", median_of(side, options, one_crash), "ms", TARGET(AT_MOST, 20));
}

static struct figure second_crash(const struct cluster *cluster)
{
    struct writer *writer = WRITER(cluster, .interval_ms = 1);
    double fault_ms = clock_ms();
    node_kill(cluster->server[0]);
    const struct figure first = time_to_write(writer, fault_ms, cluster->server[0], CAP_MS);
    if (first.capped)
        harness_fail("the first failover did not happen");
    struct node *promoted = cluster_node_at(cluster, writer_await(writer, clock_ms(), NULL)->port);
    sleep_ms(fault_ms + first.value + 1000 - clock_ms());
    fault_ms = clock_ms();
    node_kill(promoted);
    return time_to_write(writer, fault_ms, promoted, CAP_MS);
}

void drill_second(const struct side *side)
{
    report("to first write", median_of(side, usual, second_crash), "ms", TARGET(AT_MOST, 50));
}

void drill_healthy(const struct side *side)
{
    const struct cluster *cluster = CLUSTER(.stock = STOCK_OF(side));
    struct node *master = cluster->server[0];
    struct watch *events = watch_start(cluster->sentinel[0]);
    WRITER(cluster, .interval_ms = 1);
    for (int run = 0; run < 5; run++) {
        sleep_up_to_ms(PING_PERIOD_MS / 2);
        node_freeze(master);
        sleep_ms(0.7 * cluster->options.down_after_ms);
        node_thaw(master);
        sleep_up_to_ms(PING_PERIOD_MS / 2);
        must(master, "CLIENT KILL TYPE normal");
        must(master, "CLIENT KILL TYPE pubsub");
        must(master, "CLIENT KILL TYPE replica");
        sleep_ms(PING_PERIOD_MS / 2.0);
    }
    sleep_ms(2 * PING_PERIOD_MS);
    report("failovers in 5 of each", EXACTLY(watch_count(events, "+switch-master", NULL)), "",
           TARGET(AT_MOST, 0));
}

static void set_quorum(const struct cluster *cluster, int first, int quorum)
{
    for (int i = first; i < cluster->sentinels; i++)
        must(cluster->sentinel[i], "SENTINEL SET " MASTER " quorum %d", quorum);
}

/* No signal can be aimed between a vote and the step after it. So a quorum that cannot be met holds
 * the sentinels back, while the drill collects the votes in sentinel 0's name. */
static struct figure lose_candidate(const struct cluster *cluster, void (*strike)(struct node *))
{
    struct node *master = cluster->server[0];
    struct writer *writer = WRITER(cluster, .interval_ms = 1);
    const char *id = must(cluster->sentinel[0], "SENTINEL MYID")->text;
    set_quorum(cluster, 0, cluster->sentinels + 1);
    node_kill(master);
    for (int i = 1; i < cluster->sentinels; i++)
        AWAIT(text_has(master_field(cluster->sentinel[i], MASTER, "flags"), "s_down"));
    for (int i = 1; i < cluster->sentinels; i++) {
        const struct reply *vote =
            must(cluster->sentinel[i], "SENTINEL is-master-down-by-addr %s %d 1 %s",
                 master->address, master->port, id);
        if (!text_is(reply_at(vote, 1)->text, id))
            harness_fail("%s did not vote for the candidate", cluster->sentinel[i]->name);
    }
    const double fault_ms = clock_ms();
    strike(cluster->sentinel[0]);
    set_quorum(cluster, 1, cluster->options.quorum);
    return time_to_write(writer, fault_ms, master, CAP_MS);
}

static struct figure dead_candidate(const struct cluster *cluster)
{
    return lose_candidate(cluster, node_kill);
}

static struct figure frozen_candidate(const struct cluster *cluster)
{
    return lose_candidate(cluster, node_freeze);
}

void drill_candidate(const struct side *side)
{
    report("dead, to first write", median_of(side, usual, dead_candidate), "ms",
           TARGET(AT_MOST, 2000));
    report("frozen, to first write", median_of(side, usual, frozen_candidate), "ms",
           TARGET(AT_MOST, 5000));
}

static struct figure crash_after_stall(const struct cluster *cluster)
{
    struct writer *writer = WRITER(cluster, .interval_ms = 1);
    for (int i = 0; i < cluster->sentinels; i++)
        node_freeze(cluster->sentinel[i]);
    sleep_ms(3000);
    for (int i = 0; i < cluster->sentinels; i++)
        node_thaw(cluster->sentinel[i]);
    const double fault_ms = clock_ms();
    node_kill(cluster->server[0]);
    return time_to_write(writer, fault_ms, cluster->server[0], 2 * CAP_MS);
}

void drill_stall(const struct side *side)
{
    report("to first write", median_of(side, usual, crash_after_stall), "ms",
           TARGET(AT_MOST, 1000));
}

/* Lets the group and the writer arrive at one master, and counts what that master lacks. */
static int count_lost(const struct cluster *cluster, struct writer *writer)
{
    const struct node *master = cluster_await_settled(cluster, 0);
    writer_await(writer, clock_ms(), master);
    writer_stop(writer);
    return writer_lost(writer, master).count;
}

void drill_planned(const struct side *side)
{
    struct samples stalls = {0};
    int lost = 0;
    for (int run = 0; run < runs(side); run++) {
        struct cluster *cluster = CLUSTER(.stock = STOCK_OF(side));
        struct writer *writer = WRITER(cluster, .interval_ms = 1.05);
        sleep_up_to_ms(PING_PERIOD_MS);
        const double start_ms = clock_ms();
        must(cluster->sentinel[0], "SENTINEL FAILOVER " MASTER);
        writer_await(writer, start_ms, cluster_await_failover(cluster, 0, cluster->server[0]));
        lost += count_lost(cluster, writer);
        samples_add(&stalls, EXACTLY(writer_longest_gap_ms(writer, start_ms)));
        cluster_stop(cluster);
    }
    report("acknowledged writes lost", EXACTLY(lost), "", TARGET(AT_MOST, 0));
    report("longest stall", percentile(&stalls, 50), "ms", TARGET(AT_MOST, 20));
}

/* From the moment that it first answers to its first refusal of a write. */
static struct figure time_taking_writes(const struct cluster *cluster,
                                        void (*strike)(struct node *),
                                        void (*revive)(struct node *))
{
    struct node *old = cluster->server[0];
    strike(old);
    cluster_await_failover(cluster, 0, old);
    cluster_await_settled(cluster, 0);
    sleep_up_to_ms(PING_PERIOD_MS);
    revive(old);
    const double start_ms = clock_ms();
    WHILE_NOT (2 * CAP_MS, text_has(ask(old, "SET late 1")->text, "READONLY"))
        return (struct figure){2 * CAP_MS, true};
    return EXACTLY(clock_ms() - start_ms);
}

static struct figure thawed(const struct cluster *cluster)
{
    return time_taking_writes(cluster, node_freeze, node_thaw);
}

static struct figure restarted(const struct cluster *cluster)
{
    return time_taking_writes(cluster, node_kill, node_start);
}

void drill_deposed(const struct side *side)
{
    report("thawed, takes writes for", median_of(side, usual, thawed), "ms", TARGET(AT_MOST, 150));
    report("restarted, takes writes for", median_of(side, usual, restarted), "ms",
           TARGET(AT_MOST, 150));
}

void drill_empty(const struct side *side)
{
    int64_t lost = 0;
    for (int run = 0; run < runs(side); run++) {
        struct cluster *cluster = CLUSTER(.stock = STOCK_OF(side));
        struct node *old = cluster->server[0];
        must(old, "EVAL \"for i = 1, %d do redis.call('SET', i, i) end\" 0", KEYS);
        cluster_await_settled(cluster, 0);
        sleep_up_to_ms(PING_PERIOD_MS);
        node_kill(old);
        sleep_ms(100);
        node_start(old);
        lost += KEYS - must(cluster_await_settled(cluster, 0), "DBSIZE")->integer;
        cluster_stop(cluster);
    }
    report(textf("keys lost, of %d", KEYS), EXACTLY((double)lost / runs(side)), "",
           TARGET(AT_MOST, 0));
}

void drill_cut(const struct side *side)
{
    const struct cluster *cluster = CLUSTER(.stock = STOCK_OF(side), .hosts = 3);
    struct writer *writer =
        WRITER(cluster, .interval_ms = 1, .host = 1, .sentinel = cluster->sentinel[0]);
    sleep_up_to_ms(PING_PERIOD_MS);
    const double cut_ms = clock_ms();
    hosts_isolate(HOST(1));
    sleep_ms(10000);
    const struct ack *last = writer_acks(writer, writer_count(writer) - 1).ack;
    const bool never_stopped = clock_ms() - last->acked_ms < PING_PERIOD_MS / 10.0;
    hosts_heal();
    report("writes stop after", (struct figure){last->acked_ms - cut_ms, never_stopped}, "ms",
           TARGET(AT_MOST, 2000));
    report("acknowledged writes lost", EXACTLY(count_lost(cluster, writer)), "",
           TARGET(NO_TARGET, 0));
}
