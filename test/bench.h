/* make bench: each drill runs once on our sentinels and once on stock ones, in a process of its
 * own, and reports figures that bench.c prints side by side.
 *
 * Unless a drill says otherwise: one master, two replicas, three sentinels, quorum 2,
 * down-after-milliseconds 1000, no persistence, loopback, and the fault lands at a random moment.
 * With many masters, each has one replica, servers run at hz 1 and down-after is 5000. */
#ifndef BENCH_H
#define BENCH_H

#include "harness.h"

/* ---- Drills and their figures (bench.c) ---- */

struct side {
    bool stock;
    int masters; /* for drills that run at several sizes */
};

/* The kind of sentinel under test, for cluster_options.stock. */
#define STOCK_OF(side) ((side)->stock ? (unsigned)ALL_STOCK : 0U)

enum bound { NO_TARGET, AT_MOST, AT_LEAST, AT_MOST_OF_STOCK, AT_LEAST_OF_STOCK };

struct target {
    enum bound bound;
    double limit;
};
#define TARGET(bound, limit) ((struct target){bound, limit})

/* `capped` marks a drill that was given up: the true figure is worse than `value`. */
struct figure {
    double value;
    bool capped;
};
#define EXACTLY(number) ((struct figure){(double)(number), false})

void report(const char *label, struct figure figure, const char *unit, struct target target);
/* For a drill that times both sides in its run on ours. */
void report_of_stock(const char *label, struct figure figure, const char *unit,
                     struct target target);

enum { SAMPLES_MAX = 1024 };
struct samples {
    struct figure sample[SAMPLES_MAX];
    int count;
};
void samples_add(struct samples *samples, struct figure figure);
struct figure percentile(const struct samples *samples, int percent); /* by nearest rank */

void sleep_up_to_ms(int longest_ms);

/* ---- Failovers of one master (bench_failover.c) ---- */

struct outage {
    struct figure to_write, to_agreement; /* in ms from the fault */
    double fault_ms;
};
/* Strikes the group's master, once a writer runs, and waits no longer than the cap. */
struct outage time_outage(const struct cluster *cluster, int group, void (*strike)(struct node *),
                          int cap_ms);
/* The same, that far into a period of hellos, which start at multiples of their length. */
enum { HELLO_PERIOD_MS = 2000, ANY_PHASE = -1 };
struct outage time_outage_at(const struct cluster *cluster, int group,
                             void (*strike)(struct node *), int cap_ms, int phase_ms);
/* Makes every dead or frozen server of the group a replica again, and waits for that. */
void restore_group(const struct cluster *cluster, int group);

void drill_crash(const struct side *side);
void drill_patient(const struct side *side);
void drill_freeze(const struct side *side);
void drill_second(const struct side *side);
void drill_healthy(const struct side *side);
void drill_candidate(const struct side *side);
void drill_stall(const struct side *side);
void drill_planned(const struct side *side);
void drill_deposed(const struct side *side);
void drill_empty(const struct side *side);
void drill_cut(const struct side *side);

/* ---- Size and many masters (bench_scale.c) ---- */

/* A cluster of that many masters, not started. */
struct cluster *sized_cluster(int masters, unsigned stock);
/* Writes into each config what discovery would find, which spares stock a minute. */
void introduce_members(const struct cluster *cluster);

void drill_size(const struct side *side);
void drill_idle(const struct side *side);
void drill_mass_crash(const struct side *side);
void drill_mass_freeze(const struct side *side);
void drill_mass_mixed(const struct side *side);

/* ---- Load from clients (bench_clients.c, bench_calls.c) ---- */

#define LOOK_UP "SENTINEL GET-MASTER-ADDR-BY-NAME " MASTER

void drill_lookups(const struct side *side);
/* Crashes the group's master under 5,000 subscribers. */
struct broadcast {
    struct outage outage;
    struct figure to_last, spread; /* to the last subscriber, from the crash and from the first */
};
struct broadcast time_broadcast(const struct cluster *cluster, int group, int cap_ms, int phase_ms);
void drill_single(const struct side *side);
void drill_calls(const struct side *side);

#endif
