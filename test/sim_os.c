/* Sentinels as processes, and os.h: a clock, a disk that holds one file, and a resolver. */
#include "client.h"
#include "sim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define CONFIG_PATH "/sentinel.conf"

enum { TURNS_PER_SECOND_MAX = 20000 };

struct group *sentinel_group(struct os *os, const struct set *set)
{
    return group_find(&os->sentinel, str_of(set->name));
}

static void commit(struct os *os, struct os_job *job)
{
    buf_free(&os->disk);
    os->disk = job->content;
    job->content = (struct buf){0};
    check_saved(os);
}

static void finish_jobs(struct os *os)
{
    for (struct os_job **at = &os->jobs; *at;) {
        struct os_job *job = *at;
        if (job->due_us > world.now_us) {
            at = &job->next;
            continue;
        }
        *at = job->next;
        /* A save can also fail at its last step, when the new file is already in place. */
        if (job->save && (job->error == 0 || sim_percent(20)))
            commit(os, job);
        if (job->done)
            job->done(job->owner, job->error, job->text);
        buf_free(&job->content);
        free(job);
    }
}

static void watch_for_spinning(struct os *os)
{
    if (world.now_us - os->turns_since_us > SECONDS(1)) {
        os->turns_since_us = world.now_us;
        os->turns = 0;
    }
    if (++os->turns > TURNS_PER_SECOND_MAX + 10 * world.set_count)
        sim_fail("spins", "%s took %lld turns in a second", os->process.name, (long long)os->turns);
}

static void take_turn(struct net *process)
{
    struct os *os = sim_sentinel_at(process->port);
    finish_jobs(os);
    process_wake(process, sentinel_step(&os->sentinel) - os->clock_us);
    const struct os_job *job;
    EACH (job, os->jobs)
        process_wake(process, job->due_us);
    for (struct end *e = process->dirty; e; e = e->next_dirty)
        if (!e->closed)
            check_sent(os, e);
    check_turn(os);
    watch_for_spinning(os);
    if (world.victim == os)
        fault_ambush(os);
    if (process_live(process))
        process_flush(process);
}

void sentinel_start(struct os *os)
{
    struct net *p = &os->process;
    NOTE(p->name, "starts");
    p->running = true;
    p->accept = client_accept;
    p->owner = &os->sentinel;
    p->turn = take_turn;
    p->timer_us = p->wake_us = NEVER;
    os->resumed_us = world.now_us;

    struct buf errors = {0};
    os->sentinel = (struct sentinel){0};
    sentinel_init(&os->sentinel, os, p);
    if (config_load(&os->sentinel, &(struct config_source){.path = CONFIG_PATH}, &errors)) {
        config_start(&os->sentinel);
        check_started(os);
    } else {
        sim_fail("saved-file-loads", "%s: %s", p->name, errors.data);
    }
    buf_free(&errors);
    process_wake(p, world.now_us);
}

/* A save that is under way leaves the old file or the new one. */
void sentinel_kill(struct os *os, bool silently)
{
    process_kill(&os->process, silently);
    const enum trace trace = world.trace;
    world.trace = TRACE_NOTHING;
    sentinel_free(&os->sentinel);
    world.trace = trace;
    while (os->jobs) {
        struct os_job *job = os->jobs;
        os->jobs = job->next;
        if (job->save && job->error == 0 && sim_percent(40))
            commit(os, job);
        buf_free(&job->content);
        free(job);
    }
}

void sentinel_freeze(struct os *os, int64_t until_us)
{
    os->process.frozen_us = most(os->process.frozen_us, until_us);
    if (until_us - world.now_us > SECONDS(1))
        os->resumed_us = os->process.frozen_us;
    process_wake(&os->process, until_us);
}

/* ---- os.h ---- */

int64_t os_now_us(struct os *os)
{
    return world.now_us + os->clock_us;
}

int64_t os_wall_ms(struct os *os)
{
    return world.now_us / 1000 + os->wall_ms;
}

uint64_t os_random(struct os *os)
{
    (void)os;
    return sim_random();
}

struct os_facts os_facts(struct os *os)
{
    return (struct os_facts){.pid = os->index + 1, .system = "Simulated"};
}

void os_log(struct os *os, enum log_level level, struct str line)
{
    if (!os->process.running)
        return;
    if (level >= LOG_LEVEL_NOTICE || world.trace == TRACE_WIRE)
        NOTE(os->process.name, "%.*s", (int)line.size, line.data);
    check_logged(os, line);
}

void os_crash(struct os *os)
{
    sim_fail("crash", "%s ended itself", os->process.name);
}

int os_read_file(struct os *os, const char *path, struct buf *out)
{
    if (!str_equal(str_of(path), CONFIG_PATH))
        return ENOENT;
    buf_add(out, buf_str(&os->disk));
    return 0;
}

void os_match_files(struct os *os, const char *pattern, struct buf *out)
{
    (void)os, (void)pattern, (void)out;
}

bool os_can_execute(struct os *os, const char *path)
{
    (void)os, (void)path;
    return false;
}

int64_t os_spawn(struct os *os, char *const argv[], os_done *done, void *owner)
{
    (void)os, (void)argv, (void)done, (void)owner;
    return -ENOENT;
}

void os_kill(struct os *os, int64_t pid)
{
    (void)os, (void)pid;
}

static struct os_job *add_job(struct os *os, int64_t due_us, os_done *done, void *owner)
{
    struct os_job *job = must_alloc(sizeof *job), **at = &os->jobs;
    *job = (struct os_job){.done = done, .owner = owner, .due_us = due_us};
    while (*at)
        at = &(*at)->next;
    return *at = job;
}

void os_save(struct os *os, const char *path, struct buf *content, os_done *done, void *owner)
{
    (void)path;
    const int64_t takes_us = os->save_us + (world.jitter_us ? sim_between(0, os->save_us) : 0);
    struct os_job *job = add_job(os, most(world.now_us, os->disk_slow_us) + takes_us, done, owner);
    job->save = true;
    job->error = os->disk_broken_us > world.now_us ? ENOSPC : 0;
    job->content = *content;
    *content = (struct buf){0};
    if (world.trace == TRACE_WIRE)
        sim_note(os->process.name, "  saves, for %lld us", (long long)(job->due_us - world.now_us));
    fault_milestone(os);
}

struct os_job *os_resolve(struct os *os, const char *host, os_done *done, void *owner)
{
    const int number = sim_host(str_of(host));
    struct os_job *job = add_job(os, most(world.now_us, os->names_slow_us) + 300, done, owner);
    if (number < 0 || os->names_broken_us > world.now_us)
        job->error = EAGAIN;
    snprintf(job->text, sizeof job->text, "%s", job->error ? "no answer" : sim_ip(number));
    return job;
}

void os_cancel(struct os_job *job)
{
    job->done = NULL;
}
