/* sim [-j JOBS] [-x] FIRST COUNT   runs that many seeds; with -x, only until one fails
 * sim -t SEED | -w SEED            prints a seed's timeline; -w adds every message
 * sim -r                           measures the critical path and the idle cost
 * Seeds run in child processes, so that one that crashes or hangs is reported like any other. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { JOBS_MAX = 64, ROWS = 512, SEEDS_SHOWN = 8, SEED_LIMIT_S = 60 };

struct row {
    char name[48];
    int64_t count;
    int64_t seeds[SEEDS_SHOWN]; /* of a failure: the smallest, in order */
    char detail[sizeof world.detail];
};

/* Shared with one worker. */
struct tally {
    int64_t seed, done;
    struct row counts[ROWS], failures[ROWS];
};

static struct tally *tally;

static struct row *find_row(struct row rows[ROWS], struct str name)
{
    size_t hash = 0;
    name.size = (size_t)least((int64_t)name.size, sizeof rows->name - 1);
    for (size_t i = 0; i < name.size; i++)
        hash = hash * 31 + (unsigned char)name.data[i];
    while (rows[hash % ROWS].name[0] && !str_equal(name, rows[hash % ROWS].name))
        hash++;
    memcpy(rows[hash % ROWS].name, name.data, name.size);
    return &rows[hash % ROWS];
}

void sim_count(struct str what)
{
    if (tally)
        find_row(tally->counts, what)->count++;
}

static void add_failure(struct tally *t, const char *name, int64_t seed, const char *detail)
{
    struct row *row = find_row(t->failures, str_of(name));
    int64_t i = least(row->count++, SEEDS_SHOWN);
    for (; i > 0 && row->seeds[i - 1] > seed; i--)
        if (i < SEEDS_SHOWN)
            row->seeds[i] = row->seeds[i - 1];
    if (i < SEEDS_SHOWN)
        row->seeds[i] = seed;
    if (i == 0)
        snprintf(row->detail, sizeof row->detail, "%s", detail);
}

struct run {
    int64_t end, jobs;
    bool stop_early;
};

static pid_t start_worker(struct tally *t, const struct run *run)
{
    const pid_t pid = fork();
    if (pid != 0)
        return pid;
    for (tally = t; t->seed < run->end; t->seed += run->jobs) {
        alarm(SEED_LIMIT_S);
        scenario_run((uint64_t)t->seed, TRACE_NOTHING);
        t->done++;
        if (world.failure)
            add_failure(t, world.failure, t->seed, world.detail);
        if (world.failure && run->stop_early)
            break;
    }
    exit(EXIT_SUCCESS);
}

static void merge(struct tally *into, const struct tally *from)
{
    into->done += from->done;
    for (int i = 0; i < ROWS; i++) {
        const struct row *count = &from->counts[i], *failure = &from->failures[i];
        if (count->count > 0)
            find_row(into->counts, str_of(count->name))->count += count->count;
        for (int k = 0; k < least(failure->count, SEEDS_SHOWN); k++)
            add_failure(into, failure->name, failure->seeds[k], failure->detail);
        if (failure->count > SEEDS_SHOWN)
            find_row(into->failures, str_of(failure->name))->count += failure->count - SEEDS_SHOWN;
    }
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct row *)a)->name, ((const struct row *)b)->name);
}

static int summarise(struct tally *t, double took_s)
{
    int64_t failed = 0;
    qsort(t->counts, ROWS, sizeof *t->counts, by_name);
    qsort(t->failures, ROWS, sizeof *t->failures, by_name);
    for (const struct row *row = t->counts; row < t->counts + ROWS; row++)
        if (row->count > 0)
            printf("%10lld  %s\n", (long long)row->count, row->name);
    for (const struct row *row = t->failures; row < t->failures + ROWS; row++) {
        if (row->count == 0)
            continue;
        failed += row->count;
        printf("FAIL %s, %lld times: seed", row->name, (long long)row->count);
        for (int i = 0; i < least(row->count, SEEDS_SHOWN); i++)
            printf(" %lld", (long long)row->seeds[i]);
        printf("\n     %s\n", row->detail);
    }
    printf("%lld seeds, %lld failed, in %.1f s\n", (long long)t->done, (long long)failed, took_s);
    if (failed > 0)
        puts("For a timeline: make sim SEED=n, and WIRE=1 for every message");
    return failed > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_seeds(int64_t first, const struct run *run)
{
    const int64_t start_ns = sim_real_ns();
    pid_t workers[JOBS_MAX] = {0};
    struct tally *tallies = mmap(NULL, (size_t)run->jobs * sizeof *tallies, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (tallies == MAP_FAILED)
        abort();
    for (int i = 0; i < run->jobs; i++) {
        tallies[i].seed = first + i;
        if ((workers[i] = start_worker(&tallies[i], run)) < 0)
            abort();
    }
    int status;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        for (int i = 0; i < run->jobs; i++) {
            struct tally *t = &tallies[i];
            if (workers[i] != pid || status == 0)
                continue;
            add_failure(t, "crash", t->seed,
                        WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a sanitizer's report");
            t->done++;
            t->seed += run->jobs;
            if (!run->stop_early && t->seed < run->end && (workers[i] = start_worker(t, run)) < 0)
                abort();
        }
    }
    for (int i = 1; i < run->jobs; i++)
        merge(tallies, &tallies[i]);
    return summarise(tallies, (double)(sim_real_ns() - start_ns) / 1e9);
}

static int replay(int64_t seed, enum trace trace)
{
    scenario_run((uint64_t)seed, trace);
    if (world.failure)
        printf("FAIL %s: seed %lld: %s\n", world.failure, (long long)seed, world.detail);
    else
        printf("seed %lld passed\n", (long long)seed);
    return world.failure ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int64_t number(const char *text, int64_t min, int64_t max)
{
    int64_t value;
    if (!str_to_int(str_of(text), min, max, &value)) {
        fputs("usage: sim [-j JOBS] [-x] FIRST COUNT | -t SEED | -w SEED | -r\n", stderr);
        exit(2);
    }
    return value;
}

int main(int argc, char **argv)
{
    struct run run = {.jobs = 1};
    for (int option; (option = getopt(argc, argv, "j:xt:w:r")) != -1;) {
        if (option == 't' || option == 'w')
            return replay(number(optarg, 0, NEVER), option == 't' ? TRACE_TIMELINE : TRACE_WIRE);
        if (option == 'r')
            return report_run();
        if (option == 'x')
            run.stop_early = true;
        else
            run.jobs = number(option == 'j' ? optarg : NULL, 1, JOBS_MAX);
    }
    const int64_t first = number(argc - optind == 2 ? argv[optind] : NULL, 0, NEVER);
    run.end = first + number(argv[optind + 1], 1, NEVER);
    return run_seeds(first, &run);
}
