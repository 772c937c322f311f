/* Figures that need a slow network or more masters than a machine can run. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>

enum { DRILLS = 101, IDLE_S = 10 };

static void await_settled(void)
{
    for (int i = 0; i < world.set_count && !world.failure; i++)
        while (check_unsettled(&world.sets[i]) && !world.failure)
            sim_run(world.now_us + MS(500));
}

static int by_value(const void *a, const void *b)
{
    const int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

struct drill {
    double first_ms, all_ms; /* medians, from the crash until one and all name the new master */
};

static struct drill crash_drill(int64_t latency_us, int64_t save_us)
{
    int64_t first_us[DRILLS] = {0}, all_us[DRILLS] = {0};
    for (int i = 0; i < DRILLS; i++) {
        sim_begin((uint64_t)i, TRACE_NOTHING);
        world_build(3, 1, 3, true);
        world.latency_us = latency_us;
        for (int k = 0; k < world.sentinel_count; k++)
            world.sentinels[k].save_us = save_us;
        world_start();
        await_settled();
        sim_run(world.now_us + sim_between(SECONDS(2), SECONDS(4)));
        const int64_t crash_us = world.now_us;
        world.sets->harmed = true;
        server_kill(world.servers, false);
        for (int moved = 0; moved < world.sentinel_count && !world.failure;) {
            sim_run(world.now_us + 50);
            moved = 0;
            for (int k = 0; k < world.sentinel_count; k++)
                moved += world.sets->conduct[k].named != world.servers;
            all_us[i] = world.now_us - crash_us;
            if (moved > 0 && first_us[i] == 0)
                first_us[i] = all_us[i];
            if (all_us[i] > SECONDS(30))
                sim_fail("settles", "no failover");
        }
        world_free();
        if (world.failure) {
            printf("FAIL %s: %s\n", world.failure, world.detail);
            exit(EXIT_FAILURE);
        }
    }
    qsort(first_us, DRILLS, sizeof *first_us, by_value);
    qsort(all_us, DRILLS, sizeof *all_us, by_value);
    const int middle = DRILLS / 2;
    return (struct drill){(double)first_us[middle] / 1000, (double)all_us[middle] / 1000};
}

/* The critical path is counted by making round trips, or saves, dearer and nothing else. */
static void report_crash(void)
{
    const struct drill near = crash_drill(50, 100), both = crash_drill(MS(10), MS(10));
    const struct drill far = crash_drill(MS(10), 100), farther = crash_drill(MS(20), 100);
    const struct drill slow = crash_drill(50, MS(10)), slower = crash_drill(MS(10), MS(12));
    const struct {
        const char *name;
        struct drill drill;
    } rows[] = {
        {"round trip 0.1 ms, save 0.1 ms", near},
        {"round trip 0.1 ms, save 10 ms", slow},
        {"round trip 20 ms, save 0.1 ms", far},
        {"round trip 20 ms, save 10 ms", both},
        {"round trip 40 ms, save 10 ms", crash_drill(MS(20), MS(10))},
        {"round trips on the critical path",
         {(farther.first_ms - far.first_ms) / 20, (farther.all_ms - far.all_ms) / 20}},
        {"saves on the critical path",
         {(slower.first_ms - both.first_ms) / 2, (slower.all_ms - both.all_ms) / 2}},
    };
    printf("A master crashes: median ms of %d, each process on its own host\n", DRILLS);
    printf("%-36s %12s %12s\n", "", "announced", "all agree");
    for (size_t i = 0; i < COUNT(rows); i++)
        printf("%-36s %12.1f %12.1f\n", rows[i].name, rows[i].drill.first_ms, rows[i].drill.all_ms);
}

static void report_idle(int masters)
{
    sim_begin(1, TRACE_NOTHING);
    world_build(3, masters, 2, false);
    world_start();
    await_settled();
    sim_run(world.now_us + MS(500));
    struct os *os = world.sentinels;
    int64_t messages = 0, bytes = 0;
    const struct end *e;
    EACH (e, os->process.ends) {
        messages -= e->messages;
        bytes -= e->written + e->read;
    }
    os->process.timed = true;
    sim_run(world.now_us + SECONDS(IDLE_S));
    EACH (e, os->process.ends) {
        messages += e->messages;
        bytes += e->written + e->read;
    }
    const double scale = 1.0 / IDLE_S / masters;
    printf("%8d %12.1f %12.1f %12.0f %14.0f", masters, (double)os->process.cpu_ns / 1000 * scale,
           (double)messages * scale, (double)bytes * scale, (double)os->process.runs / IDLE_S);
    if (os->process.blocks > 0)
        printf(" %10.0f blocks", (double)os->process.blocks * scale);
    putchar('\n');
    world_free();
}

int report_run(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    report_crash();
    printf("\nIdle, with one replica each and down-after 1000: one sentinel's cost per master and\n"
           "second. The time is this machine's, in handlers and steps, with no system calls.\n");
    printf("%8s %12s %12s %12s %14s\n", "masters", "us", "messages", "bytes", "wake-ups (all)");
    for (int masters = 100; masters <= 10000 && !world.failure; masters *= 10)
        report_idle(masters);
    if (world.failure)
        printf("FAIL %s: %s\n", world.failure, world.detail);
    return world.failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
