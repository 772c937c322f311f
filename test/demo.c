/* make demo: one failover on loopback, told as a timeline. */
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>

enum { LINES_MAX = 512, WARM_UP_MS = 1000, AFTERMATH_MS = 100 };

struct line {
    double at_ms;
    int order;
    const char *who, *text;
};

struct timeline {
    const struct cluster *cluster;
    struct watch *watch[SENTINELS_MAX];
    struct line line[LINES_MAX];
    int lines;
};

static void note(struct timeline *timeline, double at_ms, const char *who, const char *text)
{
    const int order = timeline->lines;
    if (order < LINES_MAX)
        timeline->line[timeline->lines++] = (struct line){at_ms, order, who, text};
}

static int by_time(const void *one, const void *other)
{
    const struct line *a = one;
    const struct line *b = other;
    if (a->at_ms == b->at_ms)
        return a->order - b->order;
    return a->at_ms < b->at_ms ? -1 : 1;
}

/* Prints the notes, merged with what the sentinels have published since the last call. */
static void tell(struct timeline *timeline, double zero_ms)
{
    sleep_ms(AFTERMATH_MS);
    for (int i = 0; i < timeline->cluster->sentinels; i++) {
        const struct event *event = NULL;
        for (int n = 0; (event = watch_event(timeline->watch[i], n)); n++)
            if (event->at_ms >= zero_ms)
                note(timeline, event->at_ms, timeline->cluster->sentinel[i]->name,
                     textf("%s %s", event->channel, event->text));
        watch_clear(timeline->watch[i]);
    }
    qsort(timeline->line, (size_t)timeline->lines, sizeof timeline->line[0], by_time);
    for (int i = 0; i < timeline->lines; i++) {
        const struct line *line = &timeline->line[i];
        printf("%9.1f ms  %-10s %s\n", line->at_ms - zero_ms, line->who, line->text);
    }
    timeline->lines = 0;
}

static const struct node *crash_the_master(struct timeline *timeline, struct writer *writer)
{
    struct node *old = timeline->cluster->server[0];
    printf("\nKilling the master.\n");
    const double crash_ms = clock_ms();
    node_kill(old);
    double agreed_ms = crash_ms;
    for (int i = 0; i < timeline->cluster->sentinels; i++) {
        const double at_ms = watch_await(timeline->watch[i], "+switch-master", NULL)->at_ms;
        agreed_ms = at_ms > agreed_ms ? at_ms : agreed_ms;
    }
    const struct node *master = cluster_await_failover(timeline->cluster, 0, old);
    const double resumed_ms = writer_await(writer, crash_ms, master)->acked_ms;
    cluster_await_settled(timeline->cluster, 0);
    note(timeline, crash_ms, "demo", textf("kill -9 the master on port %d", old->port));
    note(timeline, resumed_ms, "writer", textf("first write on port %d", master->port));
    tell(timeline, crash_ms);
    printf("\nOutage, from the kill to the first write on the new master: %.1f ms\n"
           "Every sentinel had named it after %.1f ms.\n",
           resumed_ms - crash_ms, agreed_ms - crash_ms);
    return master;
}

static void bring_it_back(struct timeline *timeline, const struct node *master)
{
    struct node *old = timeline->cluster->server[0];
    printf("\nBringing the old master back.\n");
    const double start_ms = clock_ms();
    node_start(old);
    AWAIT(server_follows(old, master));
    note(timeline, start_ms, "demo", textf("start port %d again, as an empty master", old->port));
    note(timeline, clock_ms(), "demo", textf("it is a replica of port %d", master->port));
    tell(timeline, start_ms);
}

static void demonstrate(const void *unused)
{
    (void)unused;
    static struct timeline timeline;
    printf("Starting a master, two replicas and three sentinels on 127.0.0.1.\n");
    const struct cluster *cluster = CLUSTER(0);
    timeline.cluster = cluster;
    for (int i = 0; i < cluster->servers; i++)
        printf("  %-10s port %d\n", i == 0 ? "master" : "replica", cluster->server[i]->port);
    for (int i = 0; i < cluster->sentinels; i++) {
        printf("  %-10s port %d\n", cluster->sentinel[i]->name, cluster->sentinel[i]->port);
        timeline.watch[i] = watch_start(cluster->sentinel[i]);
    }
    printf("A client finds the master through the sentinels and writes once a millisecond.\n");
    struct writer *writer = WRITER(cluster, .interval_ms = 1);
    sleep_ms(WARM_UP_MS);

    const struct node *master = crash_the_master(&timeline, writer);
    bring_it_back(&timeline, master);
    writer_stop(writer);
    printf("\n%d writes were acknowledged, and %d of them lost.\n", writer_count(writer),
           writer_lost(writer, master).count);
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    return attempt(demonstrate, NULL) == ATTEMPT_DONE ? EXIT_SUCCESS : EXIT_FAILURE;
}
