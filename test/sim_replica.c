/* The model server's replication: ids, offsets, the backlog, partial and full resynchronisation.
 * Servers exchange fixed records over simulated TCP, so every fault applies to them too. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_US SECONDS(6) /* repl-timeout, for a master that does not answer SYNC */

enum word { WORD_SYNC, WORD_ACK, WORD_REFUSE, WORD_CONTINUE, WORD_FULL, WORD_IMAGE, WORD_ENTRY };

struct record {
    int64_t zero; /* which no command begins with */
    int64_t word;
    struct image image;
};

static void say(struct end *e, enum word word, struct image image)
{
    const struct record record = {0, word, image};
    buf_add(&e->conn.out, (struct str){(const char *)&record, sizeof record});
    net_send(&e->conn);
}

static bool hear(struct end *e, struct record *record)
{
    if (e->closed || e->conn.in.size < sizeof *record)
        return false;
    memcpy(record, e->conn.in.data, sizeof *record);
    buf_drop(&e->conn.in, sizeof *record);
    return true;
}

/* Makes room for element `count` of an array that doubles. */
static void *grown(void *array, int count, size_t size)
{
    return (count & (count - 1)) == 0 ? must_resize(array, ((size_t)count * 2 + 1) * size) : array;
}

int data_add(int parent)
{
    const int index = ++world.write_count;
    world.writes = grown(world.writes, index, sizeof *world.writes);
    world.writes[0] = (struct write){0};
    world.writes[index] = (struct write){parent, world.writes[parent].depth + 1};
    return index;
}

bool data_includes(int data, int part)
{
    while (data > part)
        data = world.writes[data].parent;
    return data == part;
}

/* ---- As a master ---- */

static void append(struct server *v, int index)
{
    v->now.head = index;
    v->now.offset = world.entries[index].end;
    v->backlog_from = most(v->backlog_from, v->now.offset - world.backlog_bytes);
    const struct session *c;
    EACH (c, v->sessions)
        if (c->online)
            say(c->end, WORD_ENTRY, v->now);
}

void stream_add(struct server *v, struct entry entry, int64_t bytes)
{
    if (v->backlog_from < 0) {
        free(entry.message);
        return;
    }
    const int index = ++world.entry_count;
    world.entries = grown(world.entries, index, sizeof *world.entries);
    entry.parent = v->now.head;
    entry.end = v->now.offset + bytes;
    world.entries[index] = entry;
    append(v, index);
}

static void drop_replicas(struct server *v)
{
    struct session *c;
    EACH (c, v->sessions)
        if (c->replica)
            session_close(c);
}

static void send_backlog(struct session *c, int head, int64_t offset)
{
    if (head == 0 || world.entries[head].end <= offset)
        return;
    send_backlog(c, world.entries[head].parent, offset);
    say(c->end, WORD_ENTRY, (struct image){.head = head});
}

static void answer_sync(struct session *c, struct image has)
{
    struct server *v = c->server;
    if (v->loading_us > world.now_us || (!server_leads(v) && v->state != UPSTREAM_UP)) {
        say(c->end, WORD_REFUSE, v->now);
        return;
    }
    c->replica = true;
    const bool related =
        has.replid == v->now.replid ||
        (has.replid != 0 && has.replid == v->replid2 && has.offset < v->fork_offset);
    if (related && v->backlog_from >= 0 && has.offset >= v->backlog_from &&
        has.offset <= v->now.offset) {
        say(c->end, WORD_CONTINUE, v->now);
        send_backlog(c, v->now.head, has.offset);
        c->online = true;
        return;
    }
    if (v->backlog_from < 0) {
        v->now.replid = ++world.ids;
        v->replid2 = 0;
        v->fork_offset = -1;
        v->backlog_from = v->now.offset;
    }
    v->full_syncs++;
    c->snapshot_us = world.now_us + v->sync_us;
}

void replica_serve(struct session *c)
{
    struct record record;
    while (hear(c->end, &record)) {
        if (record.word == WORD_SYNC)
            answer_sync(c, record.image);
        else
            c->acked = record.image.offset;
    }
    if (c->snapshot_us > world.now_us) {
        process_wake(&c->server->process, c->snapshot_us);
    } else if (c->snapshot_us != 0) {
        c->snapshot_us = 0;
        c->online = true;
        say(c->end, WORD_FULL, c->server->now);
        say(c->end, WORD_IMAGE, c->server->now);
    }
}

/* ---- As a replica ---- */

static void hang_up(struct server *v)
{
    if (v->link)
        net_close(&v->link->conn);
    if (v->state == UPSTREAM_UP)
        v->link_down_us = world.now_us;
    v->link = NULL;
    v->state = UPSTREAM_IDLE;
}

static void on_link(struct conn *conn, enum conn_event event);

static void dial(struct server *v)
{
    if (v->upstream.port == 0)
        return;
    v->link = (struct end *)net_connect(&v->process, v->upstream.host, (uint16_t)v->upstream.port,
                                        on_link, v);
    v->state = UPSTREAM_ASKING;
    say(v->link, WORD_SYNC, v->resumable ? v->now : (struct image){0});
}

static void shift_id(struct server *v, int64_t replid)
{
    v->replid2 = v->now.replid;
    v->fork_offset = v->now.offset + 1;
    v->now.replid = replid;
    drop_replicas(v);
}

static void come_up(struct server *v)
{
    v->state = UPSTREAM_UP;
    v->resumable = v->steady = true;
    v->lesser = false;
    v->synced_with = sim_server_at(v->upstream.port);
    if (v->backlog_from < 0)
        v->backlog_from = v->now.offset;
    say(v->link, WORD_ACK, v->now);
}

static void load_image(struct server *v, struct image image)
{
    NOTE(v->process.name, "copies %s in full: write %d replaces %d", v->link->other->process->name,
         image.data, v->now.data);
    if (world.faults > 0)
        COVER("full resynchronisations");
    check_overwrite(v, sim_server_at(v->upstream.port), image.data);
    drop_replicas(v);
    v->stranger =
        sim_server_at(v->upstream.port)->stranger && (v->stranger || !v->set->master->stranger);
    for (struct server *copy = v->set->servers; copy < v->set->servers + v->set->size; copy++)
        copy->steady &= copy->synced_with != v || data_includes(image.data, copy->now.data);
    v->now = image;
    v->loaded_keys = image.data != 0;
    v->replid2 = 0;
    v->fork_offset = -1;
    v->backlog_from = image.offset;
    v->loading_us = world.now_us + v->load_us;
    if (v->persistence == PERSIST_RDB)
        v->saved = image;
    v->resumable = true;
    v->steady = false;
}

static void apply(struct server *v, int index)
{
    const struct entry *entry = &world.entries[index];
    if (entry->write != 0)
        v->now.data = entry->write;
    if (entry->message)
        server_deliver(v, entry->message);
    if (entry->wants_ack)
        say(v->link, WORD_ACK, v->now);
    append(v, index);
}

static void read_link(struct server *v)
{
    struct record record;
    while (v->link && v->loading_us <= world.now_us) {
        if (v->state == UPSTREAM_SYNCING && v->loading_us != 0) {
            v->loading_us = 0;
            come_up(v);
        }
        if ((v->state == UPSTREAM_UP && v->paused_us != 0) || !hear(v->link, &record))
            return;
        if (record.word == WORD_REFUSE) {
            hang_up(v);
        } else if (record.word == WORD_FULL) {
            v->state = UPSTREAM_SYNCING;
            v->loading_us = 0;
        } else if (record.word == WORD_IMAGE) {
            load_image(v, record.image);
        } else if (record.word == WORD_ENTRY) {
            apply(v, record.image.head);
        } else {
            NOTE(v->process.name, "continues from %s", v->link->other->process->name);
            if (record.image.replid != v->now.replid)
                shift_id(v, record.image.replid);
            come_up(v);
        }
    }
}

/* A link that was up is dialled again at once; after that, once a second. */
static void on_link(struct conn *conn, enum conn_event event)
{
    struct server *v = conn->owner;
    if (event == CONN_INPUT) {
        read_link(v);
    } else if (event == CONN_LOST || event == CONN_REFUSED) {
        if (v->state == UPSTREAM_SYNCING && v->loading_us != 0)
            come_up(v); /* it has the whole snapshot, and will finish loading that */
        const bool was_up = v->state == UPSTREAM_UP;
        hang_up(v);
        if (was_up)
            dial(v);
    }
}

void replica_step(struct server *v)
{
    read_link(v);
    if (v->cron_us <= world.now_us) {
        v->cron_us = world.now_us + SECONDS(1);
        if (v->state == UPSTREAM_ASKING && world.now_us > v->link->dialled_us + TIMEOUT_US)
            hang_up(v);
        if (v->state == UPSTREAM_UP)
            say(v->link, WORD_ACK, v->now);
        else if (!v->link && !server_leads(v) && v->loading_us <= world.now_us)
            dial(v);
    }
    process_wake(&v->process, v->cron_us);
}

void replica_follow(struct server *v, struct str host, int port)
{
    if (server_leads(v)) {
        v->resumable = true;
        v->steady = false;
        v->master_us = world.now_us;
    }
    hang_up(v);
    if (world.old_servers)
        drop_replicas(v);
    snprintf(v->upstream.host, sizeof v->upstream.host, "%.*s", (int)host.size, host.data);
    v->upstream.port = port;
    dial(v);
}

void replica_promote(struct server *v)
{
    hang_up(v);
    shift_id(v, ++world.ids);
    v->upstream = (struct upstream){0};
    v->link_down_us = 0;
    v->master_us = NEVER;
    v->lesser = v->reborn = false;
}
