/* The model server's clients and commands. cluster_model.c compares it with a real one. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

enum { WORDS_MAX = 6, WRITE_BYTES = 27, GETACK_BYTES = 37, PUBLISH_BYTES = 50 };

#define LITERAL(text) ((struct str){text, sizeof(text) - 1})
#define CHANNEL "$18\r\n__sentinel__:hello\r\n"

static void reply(struct session *c, const char *text)
{
    buf_add(&c->end->conn.out, str_of(text));
    net_send(&c->end->conn);
}

static void reply_int(struct session *c, int64_t number)
{
    reply(c, ":");
    buf_add_int(&c->end->conn.out, number);
    reply(c, "\r\n");
}

/* It stays in the list, inert, until the end of the turn. */
void session_close(struct session *c)
{
    net_close(&c->end->conn);
    c->subscribed = c->replica = c->online = false;
}

/* ---- INFO ---- */

static void add_number(struct buf *text, const char *before, int64_t number)
{
    buf_add(text, str_of(before));
    buf_add_int(text, number);
}

static void add_id(struct buf *text, const char *before, int64_t id)
{
    char digits[ID_SIZE - 1];
    memset(digits, '0', sizeof digits);
    uint64_t bits = (uint64_t)id * 0x9e3779b97f4a7c15U;
    for (int i = 0; i < 16; i++, bits >>= 4)
        digits[i] = "0123456789abcdef"[bits & 15];
    buf_add(text, str_of(before));
    buf_add(text, (struct str){digits, sizeof digits});
}

static void add_upstream(struct buf *text, const struct server *v)
{
    buf_add(text, LITERAL("\r\nrole:slave\r\nmaster_host:"));
    buf_add(text, str_of(v->upstream.host));
    add_number(text, "\r\nmaster_port:", v->upstream.port);
    buf_add(text, LITERAL("\r\nmaster_link_status:"));
    buf_add(text, str_of(v->state == UPSTREAM_UP ? "up" : "down"));
    add_number(text, "\r\nmaster_sync_in_progress:", v->state == UPSTREAM_SYNCING);
    add_number(text, "\r\nslave_repl_offset:", v->resumable ? v->now.offset : 1);
    if (v->state != UPSTREAM_UP)
        add_number(text, "\r\nmaster_link_down_since_seconds:",
                   v->link_down_us ? world.now_us / SECONDS(1) - v->link_down_us / SECONDS(1) : -1);
    add_number(text, "\r\nslave_priority:", v->priority);
}

static void add_replicas(struct buf *text, const struct server *v)
{
    int count = 0;
    const struct session *c;
    EACH (c, v->sessions)
        count += c->replica;
    add_number(text, "\r\nconnected_slaves:", count);
    count = 0;
    EACH (c, v->sessions) {
        if (!c->replica)
            continue;
        add_number(text, "\r\nslave", count++);
        buf_add(text, LITERAL(":ip="));
        buf_add(text, str_of(sim_ip(c->end->other->host)));
        add_number(text, ",port=", c->end->other->port);
        add_number(text,
                   c->online ? ",state=online,offset=" : ",state=wait_bgsave,offset=", c->acked);
        buf_add(text, LITERAL(",lag=0"));
    }
}

static void run_info(struct session *c, bool everything)
{
    static struct buf text;
    const struct server *v = c->server;
    const bool loading = v->loading_us > world.now_us;
    /* While it reads its own file at start-up, it has yet to learn what that holds. */
    const bool blank = loading && v->loading_us == v->started_us + v->load_us;
    text.size = 0;
    add_id(&text, "run_id:", v->run_id);
    add_number(&text, "\r\nloading:", loading);
    add_number(&text, "\r\naof_enabled:", v->persistence == PERSIST_AOF);
    if (!world.old_servers)
        add_number(&text, "\r\nrdb_last_load_keys_loaded:", v->loaded_keys);
    if (everything)
        add_number(&text, "\r\nsync_full:", v->full_syncs);
    if (server_leads(v))
        buf_add(&text, LITERAL("\r\nrole:master"));
    else
        add_upstream(&text, v);
    add_replicas(&text, v);
    add_id(&text, "\r\nmaster_replid:", blank && v->resumable ? -v->run_id : v->now.replid);
    add_id(&text, "\r\nmaster_replid2:", blank ? 0 : v->replid2);
    add_number(&text, "\r\nmaster_repl_offset:", blank ? 0 : v->now.offset);
    add_number(&text, "\r\nsecond_repl_offset:", blank ? -1 : v->fork_offset);
    buf_add(&text, str_of(v->now.data ? "\r\ndb0:keys=1,expires=0,avg_ttl=0\r\n" : "\r\n"));
    resp_add_string(&c->end->conn.out, buf_str(&text));
    net_send(&c->end->conn);
}

/* ---- Commands ---- */

void server_write(struct server *v)
{
    v->now.data = data_add(v->now.data);
    stream_add(v, (struct entry){.write = v->now.data}, WRITE_BYTES + v->now.data % 16);
}

void server_deliver(struct server *v, const char *message)
{
    struct session *c;
    EACH (c, v->sessions) {
        if (!c->subscribed)
            continue;
        reply(c, c->resp3 ? ">3\r\n$7\r\nmessage\r\n" CHANNEL : "*3\r\n$7\r\nmessage\r\n" CHANNEL);
        resp_add_string(&c->end->conn.out, str_of(message));
    }
}

static void run_publish(struct session *c, struct str text)
{
    struct server *v = c->server;
    char *message = must_copy(text);
    int count = 0;
    const struct session *other;
    EACH (other, v->sessions)
        count += other->subscribed;
    server_deliver(v, message);
    reply_int(c, count);
    if (server_leads(v))
        stream_add(v, (struct entry){.message = message}, PUBLISH_BYTES + (int64_t)text.size);
    else
        free(message);
}

static void finish_wait(struct session *c)
{
    int count = 0;
    const struct session *other;
    EACH (other, c->server->sessions)
        count += other->online && other->acked >= c->write_offset;
    if (count >= c->wait_count || c->wait_us <= world.now_us) {
        c->wait_us = 0;
        reply_int(c, count);
    } else {
        process_wake(&c->server->process, c->wait_us);
    }
}

static void run_wait(struct session *c, const struct str word[])
{
    int64_t limit_ms = 0;
    if (!server_leads(c->server)) {
        reply(c, "-ERR WAIT cannot be used with replica instances.\r\n");
        return;
    }
    str_to_int(word[1], 0, INT32_MAX, &c->wait_count);
    str_to_int(word[2], 0, INT32_MAX, &limit_ms);
    c->wait_us = limit_ms ? world.now_us + MS(limit_ms) : NEVER;
    finish_wait(c);
    if (c->wait_us != 0 && c->server->paused_us == 0)
        stream_add(c->server, (struct entry){.wants_ack = true}, GETACK_BYTES);
}

static void end_waits(struct server *v)
{
    struct session *c;
    EACH (c, v->sessions)
        if (c->wait_us != 0)
            session_close(c);
}

static void run_slaveof(struct session *c, const struct str word[])
{
    struct server *v = c->server;
    const char *sender = c->end->other->process->name;
    int64_t port;
    if (str_is(word[1], "no") && str_is(word[2], "one")) {
        NOTE(v->process.name, "SLAVEOF NO ONE from %s, at write %d", sender, v->now.data);
        if (!server_leads(v))
            replica_promote(v);
    } else if (!str_to_int(word[2], 0, UINT16_MAX, &port)) {
        reply(c, "-ERR Invalid master port\r\n");
        return;
    } else if (str_is(word[1], v->upstream.host) && port == v->upstream.port) {
        reply(c, "+OK Already connected to specified master\r\n");
        return;
    } else {
        NOTE(v->process.name, "SLAVEOF %s from %s, at write %d",
             sim_server_at(port) ? sim_server_at(port)->process.name : "nothing", sender,
             v->now.data);
        end_waits(v);
        replica_follow(v, word[1], (int)port);
    }
    reply(c, "+OK\r\n");
}

static void run_kill(struct session *c, bool subscribers)
{
    int count = 0;
    struct session *other;
    EACH (other, c->server->sessions) {
        if (other != c && !other->end->closed && !other->replica &&
            other->subscribed == subscribers) {
            session_close(other);
            count++;
        }
    }
    if (!subscribers)
        writers_drop(c->server);
    reply_int(c, count);
}

static void run_client(struct session *c, const struct str word[])
{
    struct server *v = c->server;
    int64_t pause_ms;
    if (str_is(word[1], "kill")) {
        run_kill(c, str_is(word[3], "pubsub"));
        return;
    }
    if (str_is(word[1], "pause")) {
        if (!str_to_int(word[2], 0, INT32_MAX, &pause_ms)) {
            reply(c, "-ERR timeout is not an integer or out of range\r\n");
            return;
        }
        if (v->paused_us == 0)
            NOTE(v->process.name, "paused by %s", c->end->other->process->name);
        if (world.now_us + MS(pause_ms) > v->paused_us) {
            v->paused_us = world.now_us + MS(pause_ms);
            v->pauser = c->end->other;
            v->pause_sent_us = world.now_us;
        }
    } else if (str_is(word[1], "unpause") && v->paused_us != 0) {
        NOTE(v->process.name, "unpaused by %s", c->end->other->process->name);
        v->paused_us = 0;
        writers_try(v->set);
        process_wake(&v->process, world.now_us);
    }
    reply(c, "+OK\r\n");
}

static void run_role(struct session *c)
{
    const struct server *v = c->server;
    struct buf *out = &c->end->conn.out;
    const struct session *other;
    size_t count = 0;
    if (!server_leads(v)) {
        reply(c, "*5\r\n$5\r\nslave\r\n");
        resp_add_string(out, str_of(v->upstream.host));
        reply_int(c, v->upstream.port);
        resp_add_string(out, str_of(v->state == UPSTREAM_UP ? "connected" : "connect"));
        reply_int(c, v->state == UPSTREAM_UP ? v->now.offset : -1);
        return;
    }
    reply(c, "*3\r\n$6\r\nmaster\r\n");
    reply_int(c, v->now.offset);
    EACH (other, v->sessions)
        count += other->online;
    resp_add_array(out, count);
    while (count-- > 0)
        reply(c, "*0\r\n");
}

/* The commands that a server turns down while it loads. */
static void run_loaded(struct session *c, const struct str word[])
{
    struct server *v = c->server;
    if (v->loading_us > world.now_us) {
        reply(c, "-LOADING Redis is loading the dataset in memory\r\n");
    } else if (str_is(word[0], "ping")) {
        reply(c, c->subscribed && !c->resp3 ? "*2\r\n$4\r\npong\r\n$0\r\n\r\n" : "+PONG\r\n");
    } else if (str_is(word[0], "slaveof")) {
        run_slaveof(c, word);
    } else if (str_is(word[0], "wait")) {
        run_wait(c, word);
    } else if (str_is(word[0], "script")) {
        reply(c, "-NOTBUSY No scripts in execution right now.\r\n");
    } else if (str_is(word[0], "save")) {
        v->saved = v->now;
        v->saved.replid = v->backlog_from < 0 && server_leads(v) ? 0 : v->now.replid;
        reply(c, "+OK\r\n");
    } else if (!str_is(word[0], "set")) {
        sim_fail("model", "the model server lacks %.*s", (int)word[0].size, word[0].data);
    } else if (server_leads(v)) {
        server_write(v);
        reply(c, "+OK\r\n");
    } else {
        reply(c, "-READONLY You can't write against a read only replica.\r\n");
    }
}

/* False if it must wait for a pause to end. */
static bool run_command(struct session *c, const struct str word[])
{
    struct server *v = c->server;
    const bool publishes = str_is(word[0], "publish");
    if (v->paused_us != 0 && (publishes || (str_is(word[0], "set") && server_leads(v))))
        return false;
    if (publishes) {
        run_publish(c, word[2]);
    } else if (str_is(word[0], "ping")) {
        run_loaded(c, word);
    } else if (str_is(word[0], "info")) {
        run_info(c, word[1].size > 0);
        if (world.faults > 0 && sim_percent(50))
            writers_try(v->set);
    } else if (str_is(word[0], "client")) {
        writers_try(v->set);
        run_client(c, word);
    } else if (str_is(word[0], "role")) {
        run_role(c);
    } else if (str_is(word[0], "hello")) {
        c->resp3 = true;
        reply(c, "%1\r\n$5\r\nproto\r\n:3\r\n");
    } else if (str_is(word[0], "subscribe")) {
        c->subscribed = true;
        reply(c, c->resp3 ? ">3\r\n" : "*3\r\n");
        reply(c, "$9\r\nsubscribe\r\n" CHANNEL ":1\r\n");
    } else if (str_is(word[0], "config")) {
        if (v->rewrites)
            v->configured = v->upstream;
        reply(c, v->rewrites ? "+OK\r\n" : "-ERR The server is running without a config file\r\n");
    } else {
        writers_try(v->set);
        run_loaded(c, word);
    }
    if (c->wait_us == 0)
        c->write_offset = v->now.offset;
    return true;
}

static void serve(struct session *c)
{
    struct buf *in = &c->end->conn.in;
    if (c->replica || (in->size > 0 && in->data[0] == '\0')) {
        replica_serve(c);
        return;
    }
    if (c->wait_us != 0)
        finish_wait(c);
    while (in->size > 0 && c->wait_us == 0 && !c->end->closed) {
        struct resp_scan scan = {0};
        if (resp_scan(&scan, buf_str(in), RESP_REPLY_BYTES_MAX) != RESP_COMPLETE)
            return;
        struct str rest = {in->data, scan.size}, word[WORDS_MAX] = {0};
        const int64_t count = least(resp_next(&rest).number, WORDS_MAX);
        for (int i = 0; i < count; i++)
            word[i] = resp_next(&rest).text;
        if (!run_command(c, word))
            return;
        buf_drop(in, scan.size);
    }
}

/* ---- The process ---- */

static void expire_pause(struct server *v)
{
    if (v->paused_us == 0 || v->paused_us > world.now_us)
        return;
    NOTE(v->process.name, "its pause expires");
    check_pause_expired(v);
    v->paused_us = 0;
    writers_try(v->set);
}

static void on_client(struct conn *conn, enum conn_event event)
{
    if (event == CONN_OPENED) {
        struct server *v = conn->owner;
        struct session *c = must_alloc(sizeof *c);
        *c = (struct session){.next = v->sessions, .server = v, .end = (struct end *)conn};
        conn->owner = v->sessions = c;
    } else if (event == CONN_INPUT) {
        struct session *c = conn->owner;
        expire_pause(c->server);
        serve(c);
    } else {
        session_close(conn->owner);
    }
}

static void forget_closed(struct server *v)
{
    for (struct session **at = &v->sessions; *at;) {
        struct session *c = *at;
        if (c->end->closed) {
            *at = c->next;
            free(c);
        } else {
            at = &c->next;
        }
    }
}

static void take_turn(struct net *process)
{
    struct server *v = process->owner;
    expire_pause(v);
    replica_step(v);
    struct session *c;
    EACH (c, v->sessions)
        if (!c->end->closed && (c->end->conn.in.size > 0 || c->wait_us || c->snapshot_us))
            serve(c);
    forget_closed(v);
    if (v->paused_us != 0)
        process_wake(process, v->paused_us);
    if (v->loading_us > world.now_us)
        process_wake(process, v->loading_us);
    process_flush(process);
}

static void load_file(struct server *v)
{
    const int had = v->now.data;
    v->now = (struct image){.replid = ++world.ids};
    v->replid2 = 0;
    v->fork_offset = v->backlog_from = -1;
    v->resumable = false;
    if (v->persistence == PERSIST_AOF) {
        v->now.data = had;
    } else if (v->saved.replid == 0 || (server_leads(v) && world.old_servers)) {
        v->now.data = v->saved.data;
    } else if (server_leads(v)) {
        v->replid2 = v->saved.replid;
        v->now = (struct image){v->now.replid, v->saved.offset, v->saved.head, v->saved.data};
        v->backlog_from = v->now.offset;
        v->fork_offset = v->now.offset + 1;
    } else {
        v->now = v->saved;
        v->resumable = true;
    }
    v->set->regressed |= !data_includes(v->now.data, had) && v->master_us >= v->died_us;
    v->lesser = server_leads(v) && (v->lesser || !data_includes(v->now.data, had));
    v->loaded_keys = v->now.data != 0 && v->persistence != PERSIST_AOF;
    v->loading_us = v->now.data ? world.now_us + v->load_us : 0;
}

void server_start(struct server *v)
{
    struct net *p = &v->process;
    p->running = true;
    p->accept = on_client;
    p->owner = v;
    p->turn = take_turn;
    p->timer_us = p->wake_us = NEVER;
    v->run_id = ++world.ids;
    v->upstream = v->configured;
    v->started_us = v->cron_us = world.now_us;
    v->link_down_us = v->paused_us = v->full_syncs = 0;
    v->steady = false;
    v->reborn = p->life > 0 && server_leads(v) && v->persistence != PERSIST_AOF;
    if (server_leads(v))
        v->master_us = NEVER;
    load_file(v);
    NOTE(p->name, "starts as a %s with write %d", server_leads(v) ? "master" : "replica",
         v->now.data);
    process_wake(p, world.now_us);
}

void server_kill(struct server *v, bool silently)
{
    process_kill(&v->process, silently);
    forget_closed(v);
    v->link = NULL;
    v->state = UPSTREAM_IDLE;
    v->died_us = world.now_us;
    v->master_us = least(v->master_us, world.now_us);
}
