/* Building a world, and the people in it: writers and an operator. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>

static void build_set(struct set *set, int index, int size)
{
    snprintf(set->name, sizeof set->name, "m%d", index);
    set->servers = &world.servers[index * size];
    set->size = size;
    set->master = set->servers;
    set->quorum = world.sentinel_count / 2 + 1;
    set->down_after_ms = 1000;
    for (int i = 0; i < size; i++) {
        struct server *v = &set->servers[i];
        *v = (struct server){.set = set, .priority = 100, .rewrites = true, .sync_us = 300};
        v->load_us = 100;
        v->process.host = (index + i) % size;
        v->process.port = (uint16_t)(SERVER_PORT + index * size + i);
        snprintf(v->process.name, sizeof v->process.name, "r%d", index * size + i);
        if (i > 0) {
            snprintf(v->configured.host, sizeof v->configured.host, "%s", sim_ip(index % size));
            v->configured.port = set->servers->process.port;
        }
    }
}

/* Server rN listens on SERVER_PORT + N and sentinel sN on SENTINEL_PORT + N. */
void world_build(int sentinels, int sets, int set_size, bool apart)
{
    world.sentinel_count = sentinels;
    world.set_count = sets;
    world.server_count = sets * set_size;
    world.host_count = apart ? set_size + sentinels : (int)most(set_size, sentinels);
    world.backlog_bytes = 1 << 20;
    world.sets = must_alloc((size_t)sets * sizeof *world.sets);
    world.servers = must_alloc((size_t)world.server_count * sizeof *world.servers);
    for (int i = 0; i < sets; i++)
        build_set(&world.sets[i], i, set_size);
    for (int i = 0; i < sentinels; i++) {
        struct os *os = &world.sentinels[i];
        os->index = i;
        os->process.host = apart ? set_size + i : i;
        os->process.port = (uint16_t)(SENTINEL_PORT + i);
        os->clock_us = sim_between(0, SECONDS(100));
        os->wall_ms = 1700000000000;
        os->save_us = 500;
        snprintf(os->process.name, sizeof os->process.name, "s%d", i);
        snprintf(os->id, sizeof os->id, "%08x%032d", (unsigned)(sim_random() >> 32), i);
    }
    world.console =
        (struct net){.name = "operator", .running = true, .turn = process_flush, .timer_us = NEVER};
    world.console.wake_us = NEVER;
}

static void write_config(struct os *os)
{
    struct buf *file = &os->disk;
    buf_printf(file, "port %d\nprotected-mode no\nsentinel myid %s\n", os->process.port, os->id);
    if (world.named)
        buf_printf(file, "sentinel resolve-hostnames yes\nsentinel announce-hostnames %s\n",
                   world.announce_names ? "yes" : "no");
    for (const struct set *set = world.sets; set < world.sets + world.set_count; set++) {
        const struct net *master = &set->servers->process;
        buf_printf(file, "sentinel monitor %s %s%d %d %lld\n", set->name,
                   world.named ? "host" : "10.0.0.", master->host + 1, master->port,
                   (long long)set->quorum);
        buf_printf(file, "sentinel down-after-milliseconds %s %lld\n", set->name,
                   (long long)set->down_after_ms);
        for (int i = 0; i < world.sentinel_count && !world.cold; i++) {
            const struct os *peer = &world.sentinels[i];
            if (peer != os)
                buf_printf(file, "sentinel known-sentinel %s %s %d %s\n", set->name,
                           sim_ip(peer->process.host), peer->process.port, peer->id);
        }
    }
}

static void write_now(void *object, int64_t unused)
{
    (void)unused;
    struct set *set = object;
    writers_try(set);
    sim_at(world.now_us + sim_between(1, 2 * set->write_period_us), write_now, set, 0);
}

/* Starts the servers and, once they replicate, the sentinels and the writers. */
void world_start(void)
{
    for (int i = 0; i < world.server_count; i++) {
        server_start(&world.servers[i]);
        world.servers[i].cron_us += server_leads(&world.servers[i]) ? 0 : sim_between(1, MS(900));
    }
    for (int i = 0; i < world.set_count; i++)
        server_write(world.sets[i].servers);
    for (int i = 0; i < world.server_count; i++)
        while (!server_leads(&world.servers[i]) && world.servers[i].state != UPSTREAM_UP)
            sim_run(world.now_us + MS(100));
    for (int i = 0; i < world.sentinel_count; i++) {
        write_config(&world.sentinels[i]);
        sentinel_start(&world.sentinels[i]);
    }
    for (int i = 0; i < world.set_count; i++)
        if (world.sets[i].write_period_us > 0)
            write_now(&world.sets[i], 0);
}

void world_free(void)
{
    for (int i = 0; i < world.sentinel_count; i++) {
        if (world.sentinels[i].process.running)
            sentinel_kill(&world.sentinels[i], true);
        buf_free(&world.sentinels[i].disk);
    }
    for (int i = 0; i < world.server_count; i++)
        server_kill(&world.servers[i], true);
    for (int i = 0; i < world.set_count; i++) {
        for (struct epoch *next, *e = world.sets[i].epochs; e; e = next) {
            next = e->next;
            free(e);
        }
    }
    for (int i = 1; i <= world.entry_count; i++)
        free(world.entries[i].message);
    free(world.entries);
    free(world.writes);
    free(world.servers);
    free(world.sets);
    sim_end();
}

/* ---- Writers ----
 * One asks any sentinel that it can reach, and stays with that server for as long as it can. Each
 * write that a server takes counts as acknowledged. Besides their own period, they strike just
 * before and after the commands where a write could do most harm. */

static bool reachable(const struct writer *w, const struct net *p)
{
    return p->running && sim_reaches(w->host, p->host) && sim_reaches(p->host, w->host);
}

static void try_writing(struct set *set, struct writer *w)
{
    if (!w->server || w->life != w->server->process.life || !reachable(w, &w->server->process)) {
        const struct os *os = &world.sentinels[sim_below(world.sentinel_count)];
        const bool answers = process_live(&os->process) && reachable(w, &os->process);
        w->server = answers ? set->conduct[os->index].named : NULL;
        if (!w->server || !reachable(w, &w->server->process))
            return;
        w->life = w->server->process.life;
    }
    struct server *v = w->server;
    if (!process_live(&v->process) || v->paused_us != 0 || v->loading_us > world.now_us)
        return;
    if (!server_leads(v) || v->stranger) {
        w->server = NULL;
        return;
    }
    server_write(v);
    check_write(v);
    process_wake(&v->process, world.now_us);
}

void writers_try(struct set *set)
{
    for (int i = 0; i < SIM_WRITERS && set->write_period_us > 0; i++)
        if (sim_percent(60))
            try_writing(set, &set->writers[i]);
}

void writers_drop(const struct server *v)
{
    for (int i = 0; i < SIM_WRITERS; i++)
        if (v->set->writers[i].server == v)
            v->set->writers[i].server = NULL;
}

/* ---- The operator ---- */

static void on_answer(struct conn *conn, enum conn_event event)
{
    if (event != CONN_INPUT)
        return;
    struct str rest = buf_str(&conn->in);
    const struct str line = str_cut(&rest, '\r');
    NOTE("operator", "%s answers %.*s", ((struct end *)conn)->other->process->name, (int)line.size,
         line.data);
    net_close(conn);
}

void operator_write(struct conn *conn, struct str command)
{
    struct words words = {0};
    words_split(&words, command);
    resp_add_array(&conn->out, words.count);
    for (size_t i = 0; i < words.count; i++)
        resp_add_string(&conn->out, words.word[i]);
    words_free(&words);
    net_send(conn);
    process_flush(&world.console);
}

void operator_say(const struct net *to, const char *format, ...)
{
    struct buf line = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&line, format, args);
    va_end(args);
    NOTE("operator", "tells %s: %s", to->name, line.data);
    world.console.host = to->host;
    operator_write(net_connect(&world.console, sim_ip(to->host), to->port, on_answer, NULL),
                   buf_str(&line));
    buf_free(&line);
}
