#include "client.h"

#include "acl.h"
#include "command.h"
#include "group.h"
#include "status.h"

#include <stdlib.h>

enum {
    SLICE_REQUESTS = 64,        /* from one client, before the next has a turn */
    PAUSE_BYTES = 256 << 10,    /* of unsent output, at which its requests wait */
    PAUSE_HELD_BYTES = 4 << 20, /* the same for output that waits for a save */
    QUICK_BYTES = 80,
    CHANNEL_BUCKETS = 256,
    CROWD_CLIENTS = 256,
    PROBATION_SEATS = 16,
    HTTP_SEATS = 16,
    SPARE_SOCKETS = PROBATION_SEATS + HTTP_SEATS + 8,
    PEER_ID_PREFIX = 8,
};

#define PROBATION_US MS(500)
#define LINGER_US MS(10000) /* for an HTTP exchange, or the last replies */
#define REST_US MS(60)
#define CHORE_US MS(100) /* the least time between walks over all clients or all links */

/* Each lane has its own share of a turn, so no flood can starve the peers or the failovers. The
 * last also rests between turns, in proportion to their length, while a failover is starting. */
enum lane { LANE_PEERS, LANE_OTHERS, LANE_COSTLY, LANES };
static const int64_t lane_share_us[LANES] = {MS(5), MS(1), MS(1)};

struct held {
    struct held *next;
    uint64_t ticket;
    const char *otherwise;
    size_t reply_size;
    struct buf bytes; /* the reply, and those that follow it */
};

struct queue {
    struct client *first, *last;
    int64_t spent_us;  /* in this turn */
    int64_t rested_us; /* when it may next be served */
};

struct clients {
    struct client *all;
    struct client *parked; /* waiting for a save or for client_answer() */
    struct queue lanes[LANES];
    struct client *seats[PROBATION_SEATS + HTTP_SEATS];
    struct topic *channels[CHANNEL_BUCKETS], *patterns;
    struct client_stats stats;
    struct words words;
    int64_t capacity, measured_us;
    int64_t sweep_us;
};

static const char no_room[] = "ERR max number of clients reached";
static const char denied[] =
    "DENIED This sentinel is in protected mode and has no password, so it serves only its own "
    "host. Set requirepass, or set 'protected-mode no', in its configuration file.";

static struct topic **topic_list(struct clients *all, enum topic_kind kind, struct str name)
{
    const uint32_t bucket = str_digest(0, name) % CHANNEL_BUCKETS;
    return kind == TOPIC_PATTERN ? &all->patterns : &all->channels[bucket];
}

static struct topic *topic_find(struct clients *all, enum topic_kind kind, struct str name)
{
    struct topic *t;
    EACH (t, *topic_list(all, kind, name))
        if (str_same(t->name, name))
            break;
    return t;
}

static struct topic *topic_add(struct clients *all, enum topic_kind kind, struct str name)
{
    struct topic **list = topic_list(all, kind, name), *t = must_alloc(sizeof *t + name.size);
    *t = (struct topic){*list, list, NULL, kind, {memcpy(t + 1, name.data, name.size), name.size}};
    if (t->next != NULL)
        t->next->link = &t->next;
    all->stats.topics[kind]++;
    return *list = t;
}

static struct subscription **subscription_place(struct client *c, const struct topic *t)
{
    struct subscription **at = &c->subscriptions;
    while (*at != NULL && (*at)->topic != t)
        at = &(*at)->next;
    return at;
}

bool client_subscribe(struct client *c, enum topic_kind kind, struct str name)
{
    struct clients *all = c->sentinel->clients;
    struct topic *t = topic_find(all, kind, name);
    struct subscription **at = subscription_place(c, t);
    if (*at != NULL)
        return true;
    const int64_t topics_max = kind == TOPIC_PATTERN ? PATTERNS_MAX : CHANNELS_MAX;
    if (c->subscribed[TOPIC_CHANNEL] + c->subscribed[TOPIC_PATTERN] == SUBSCRIPTIONS_MAX ||
        name.size > TOPIC_BYTES_MAX || (t == NULL && all->stats.topics[kind] == topics_max))
        return false;
    if (t == NULL)
        t = topic_add(all, kind, name);
    struct subscription *added = must_alloc(sizeof *added);
    *added = (struct subscription){NULL, t->subscriptions, &t->subscriptions, c, t};
    if (t->subscriptions != NULL)
        t->subscriptions->link = &added->next_in_topic;
    *at = t->subscriptions = added;
    c->subscribed[kind]++;
    return true;
}

static void leave(struct client *c, struct subscription **at)
{
    struct subscription *gone = *at;
    struct topic *t = gone->topic;
    *at = gone->next;
    *gone->link = gone->next_in_topic;
    if (gone->next_in_topic != NULL)
        gone->next_in_topic->link = gone->link;
    free(gone);
    c->subscribed[t->kind]--;
    if (t->subscriptions != NULL)
        return;
    *t->link = t->next;
    if (t->next != NULL)
        t->next->link = t->link;
    c->sentinel->clients->stats.topics[t->kind]--;
    free(t);
}

void client_unsubscribe(struct client *c, enum topic_kind kind, struct str name)
{
    struct subscription **at = subscription_place(c, topic_find(c->sentinel->clients, kind, name));
    if (*at != NULL)
        leave(c, at);
}

static size_t held_backlog(const struct client *c)
{
    return c->held != NULL ? c->held_bytes + c->last_held->bytes.size : 0;
}

static void deliver(const struct topic *t, struct str channel, struct str message)
{
    const bool pattern = t->kind == TOPIC_PATTERN;
    struct buf body = {0};
    resp_add_string(&body, str_of(pattern ? "pmessage" : "message"));
    if (pattern)
        resp_add_string(&body, t->name);
    resp_add_string(&body, channel);
    resp_add_string(&body, message);
    for (const struct subscription *u = t->subscriptions; u != NULL; u = u->next_in_topic) {
        struct client *c = u->client;
        if (c->conn == NULL || c->closing)
            continue;
        resp_add_aggregate(c->out, c->resp3, '>', pattern ? 4 : 3);
        buf_add(c->out, buf_str(&body));
        net_send(c->conn);
        if (c->conn->out.size + held_backlog(c) > SUBSCRIBER_BACKLOG_BYTES_MAX)
            client_drop(c);
    }
    buf_free(&body);
}

void client_publish(struct sentinel *s, const char *channel, struct str message)
{
    const struct str name = str_of(channel);
    const struct topic *t = topic_find(s->clients, TOPIC_CHANNEL, name);
    if (t != NULL)
        deliver(t, name, message);
    EACH (t, s->clients->patterns)
        if (glob_match(t->name, name, false))
            deliver(t, name, message);
}

static enum lane lane_of(const struct client *c)
{
    return c->urgent                               ? LANE_PEERS
           : c->costly || c->admission == FOR_HTTP ? LANE_COSTLY
                                                   : LANE_OTHERS;
}

static void enqueue(struct client *c)
{
    struct queue *q = &c->sentinel->clients->lanes[lane_of(c)];
    if (c->queued)
        return;
    *(q->first == NULL ? &q->first : &q->last->next_queued) = c;
    q->last = c;
    c->next_queued = NULL;
    c->queued = true;
}

static void park(struct client *c)
{
    if (c->parked)
        return;
    c->next_parked = c->sentinel->clients->parked;
    c->sentinel->clients->parked = c;
    c->parked = true;
}

static void expire_in(struct client *c, int64_t delay_us)
{
    struct clients *all = c->sentinel->clients;
    c->expires_us = c->sentinel->now_us + delay_us;
    all->sweep_us = least(all->sweep_us, c->expires_us);
}

static void unseat(struct client *c)
{
    struct clients *all = c->sentinel->clients;
    for (size_t i = 0; i < COUNT(all->seats); i++)
        if (all->seats[i] == c)
            all->seats[i] = NULL;
}

/* Its memory is freed when its turn comes, so callers may be walking any list. */
static void forget(struct client *c)
{
    struct client_stats *stats = &c->sentinel->clients->stats;
    stats->connected -= c->admission == ADMITTED || c->admission == AS_PEER;
    stats->waiting -= c->waiting;
    c->conn = NULL;
    unseat(c);
    enqueue(c);
}

void client_drop(struct client *c)
{
    if (c->conn == NULL)
        return;
    net_close(c->conn);
    forget(c);
}

static void pop_held(struct client *c)
{
    struct held *h = c->held;
    c->held = h->next;
    c->held_bytes -= sizeof *h + (h->next != NULL ? h->bytes.size : 0);
    buf_free(&h->bytes);
    free(h);
}

static void destroy(struct client *c)
{
    while (c->subscriptions != NULL)
        leave(c, &c->subscriptions);
    while (c->held != NULL)
        pop_held(c);
    *c->link = c->next;
    if (c->next != NULL)
        c->next->link = c->link;
    free(c->name);
    free(c->library);
    free(c->library_version);
    free(c);
}

void client_close(struct client *c)
{
    c->closing = true;
    expire_in(c, LINGER_US);
    enqueue(c);
}

static void refuse(struct client *c, const char *error)
{
    c->sentinel->clients->stats.rejected++;
    resp_add_line(c->out, '-', str_of(error));
    client_close(c);
}

void client_hold(struct client *c, size_t start, uint64_t ticket, const char *otherwise)
{
    if (c->conn == NULL || config_saved(c->sentinel, ticket) == SAVE_DONE)
        return;
    struct held *h = must_alloc(sizeof *h);
    *h = (struct held){NULL, ticket, otherwise, c->out->size - start, {0}};
    buf_add(&h->bytes, (struct str){c->out->data + start, h->reply_size});
    c->out->data[c->out->size = start] = '\0';
    c->held_bytes += sizeof *h + (c->held != NULL ? start : 0);
    *(c->held == NULL ? &c->held : &c->last_held->next) = h;
    c->last_held = h;
    c->out = &h->bytes;
    park(c);
}

static void release(struct client *c)
{
    while (c->held != NULL) {
        const struct held *h = c->held;
        const enum save_state state = config_saved(c->sentinel, h->ticket);
        if (state == SAVE_PENDING)
            return;
        const size_t skipped = state == SAVE_FAILED ? h->reply_size : 0;
        if (state == SAVE_FAILED)
            buf_put(&c->conn->out, h->otherwise);
        buf_add(&c->conn->out, str_skip(buf_str(&h->bytes), skipped));
        pop_held(c);
        net_send(c->conn);
        enqueue(c);
    }
    c->out = &c->conn->out;
}

void client_wait(struct client *c)
{
    c->waiting = true;
    c->sentinel->clients->stats.waiting++;
    park(c);
}

void client_answer(struct sentinel *s, uint64_t client_id, const char *error)
{
    for (struct client *c = s->clients->parked; c != NULL; c = c->next_parked) {
        if (c->id != client_id || !c->waiting || c->conn == NULL)
            continue;
        resp_add_line(c->out, error != NULL ? '-' : '+', str_of(error != NULL ? error : "OK"));
        c->waiting = false;
        s->clients->stats.waiting--;
        net_send(c->conn);
        enqueue(c);
    }
}

bool client_admits(struct client *c, unsigned traits)
{
    struct sentinel *s = c->sentinel;
    const enum lane lane = lane_of(c);
    c->costly = (traits & (TRAIT_GUARDED | TRAIT_LONG)) != 0 && s->now_us < s->rush_us;
    if (c->admission == ON_PROBATION && !(traits & TRAIT_GREETING))
        refuse(c, no_room);
    const bool admitted = !c->closing && lane_of(c) == lane;
    s->clients->stats.commands += admitted;
    return admitted;
}

static bool may_run(const struct client *c)
{
    return c->conn != NULL && !c->waiting && !c->closing && c->conn->out.size < PAUSE_BYTES &&
           held_backlog(c) < PAUSE_HELD_BYTES;
}

/* Takes the first request from `input` and runs it, if admitted. False if it is not all there. */
static bool run_request(struct client *c, struct str *input)
{
    struct clients *all = c->sentinel->clients;
    struct words *w = &all->words;
    struct buf error = {0};
    const enum resp_status status = resp_request(&c->scan, *input, c->authenticated, w, &error);
    if (status == RESP_INVALID) {
        resp_add_line(c->out, '-', str_of(brief("ERR Protocol error: %s", error.data).text));
        client_close(c);
        buf_free(&error);
    }
    if (status != RESP_COMPLETE)
        return false;
    const size_t size = c->scan.size;
    c->scan = (struct resp_scan){0};
    if (w->count == 0 || command_run(c, w->word, w->count))
        *input = str_skip(*input, size);
    return true;
}

/* Waits for the end of the headers: closing with unread input would reset the connection. */
static void run_http(struct client *c)
{
    struct str input = buf_str(&c->conn->in);
    if (str_has(input, "\n\r\n") || str_has(input, "\n\n")) {
        status_serve(c->sentinel, str_cut(&input, '\n'), c->out);
        client_close(c);
    } else if (input.size > RESP_STRANGER_BYTES_MAX) {
        client_drop(c);
    }
}

/* Runs requests until its slice or `until_us` ends. True if more may be ready. */
static bool run_slice(struct client *c, int64_t until_us)
{
    struct conn *conn = c->conn;
    struct str input = buf_str(&conn->in);
    const enum lane lane = lane_of(c);
    bool more = input.size > 0;
    for (int i = 0; more && i < SLICE_REQUESTS && may_run(c) && lane_of(c) == lane; i++) {
        const struct command *previous = c->command;
        const size_t written = conn->out.size;
        more = run_request(c, &input) && input.size > 0;
        /* The clock costs as much as a look-up, so a run of short answers goes untimed. */
        const bool quick = c->command == previous && previous != NULL &&
                           !(previous->traits & (TRAIT_GUARDED | TRAIT_PUBSUB)) &&
                           conn->out.size > written && conn->out.size < written + QUICK_BYTES;
        if (more && !quick && os_now_us(c->sentinel->os) >= until_us)
            break;
    }
    buf_drop(&conn->in, conn->in.size - input.size);
    return more;
}

static void serve(struct client *c, int64_t until_us)
{
    bool more = false;
    if (c->admission != FOR_HTTP)
        more = run_slice(c, until_us);
    else if (!c->closing)
        run_http(c);
    if (c->conn != NULL && c->closing && c->held == NULL && c->conn->out.size == 0)
        client_drop(c);
    if (c->conn == NULL)
        return;
    /* Such a subscriber can ask for little but PING, and polling thousands would slow everyone. */
    c->conn->patient = c->subscriptions != NULL && !c->resp3 &&
                       c->sentinel->clients->stats.connected > CROWD_CLIENTS;
    c->conn->wants_drained = c->conn->out.size >= (c->closing ? 1 : PAUSE_BYTES);
    /* A script may shut its end after its last request, and seeing that would cost it the reply. */
    const bool owed = c->waiting || (c->held != NULL && !c->urgent && c->conn->in.size == 0);
    net_set_deaf(c->conn, more || owed || c->closing);
    if (c->conn->out.size > 0)
        net_send(c->conn);
    if (more && may_run(c))
        enqueue(c);
}

static void serve_lane(struct sentinel *s, enum lane lane)
{
    struct queue *q = &s->clients->lanes[lane];
    while (q->first != NULL && q->spent_us < lane_share_us[lane] && q->rested_us <= s->now_us) {
        struct client *c = q->first;
        q->first = c->next_queued;
        c->queued = false;
        if (c->conn != NULL) {
            const int64_t began_us = os_now_us(s->os);
            serve(c, began_us + lane_share_us[lane] - q->spent_us);
            q->spent_us += os_now_us(s->os) - began_us;
            s->served_us = lane != LANE_PEERS ? began_us : s->served_us;
        } else if (!c->parked) {
            destroy(c);
        }
    }
}

static void on_event(struct conn *conn, enum conn_event event)
{
    struct client *c = conn->owner;
    struct sentinel *s = c->sentinel;
    sentinel_tick(s);
    c->active_us = s->now_us;
    if (event == CONN_LOST) {
        forget(c);
        return;
    }
    /* Until its turn, more input could only pile up, and the end of it would cost it the reply. */
    net_set_deaf(conn, true);
    enqueue(c);
    serve_lane(s, lane_of(c));
}

static struct client *create(struct conn *conn, enum admission admission)
{
    struct sentinel *s = conn->owner;
    struct clients *all = s->clients;
    struct client *c = must_alloc(sizeof *c);
    *c = (struct client){.next = all->all,
                         .link = &all->all,
                         .sentinel = s,
                         .conn = conn,
                         .out = &conn->out,
                         .user = acl_default(s),
                         .id = (uint64_t)++all->stats.accepted,
                         .opened_us = s->now_us,
                         .active_us = s->now_us,
                         .admission = admission,
                         .authenticated = acl_is_open(s)};
    if (c->next != NULL)
        c->next->link = &c->next;
    conn->handler = on_event;
    conn->owner = c;
    return all->all = c;
}

/* Gives it a free seat, or that of the longest sitter, so that silent callers lock no one out. */
static void seat(struct client *c, struct client **seats, size_t count, int64_t stay_us)
{
    struct client **best = seats;
    for (size_t i = 1; i < count && *best != NULL; i++)
        if (seats[i] == NULL || seats[i]->id < (*best)->id)
            best = &seats[i];
    if (*best != NULL)
        client_drop(*best);
    *best = c;
    expire_in(c, stay_us);
}

/* How many clients leave a descriptor for every link, connected or not. */
static int64_t capacity(struct sentinel *s)
{
    struct clients *all = s->clients;
    if (all->measured_us != 0 && s->now_us < all->measured_us + CHORE_US)
        return all->capacity;
    const struct node *n;
    const struct peer *p;
    all->measured_us = s->now_us;
    all->capacity = all->stats.connected + net_room(s->net) - SPARE_SOCKETS;
    for (size_t i = 0; i < COUNT(all->seats); i++)
        all->capacity += all->seats[i] != NULL;
    for (size_t i = 0; i < s->group_count; i++)
        EACH (n, s->groups[i]->nodes)
            all->capacity -= (n->commands.conn == NULL) + (n->hellos.conn == NULL);
    EACH (p, s->peers)
        all->capacity -= 1 + (p->link.conn == NULL);
    return all->capacity;
}

void client_accept(struct conn *conn, enum conn_event event)
{
    struct sentinel *s = conn->owner;
    struct clients *all = s->clients;
    (void)event;
    sentinel_tick(s);
    const bool room = all->stats.connected < least(s->settings.maxclients, capacity(s));
    struct client *c = create(conn, room ? ADMITTED : ON_PROBATION);
    all->stats.connected += room;
    if (s->settings.timeout_s > 0)
        all->sweep_us = least(all->sweep_us, s->now_us + MS(1000) * s->settings.timeout_s);
    if (s->settings.protection == PROTECTION_YES && c->authenticated && !client_is_local(c))
        refuse(c, denied);
    else if (!room && s->peers == NULL)
        refuse(c, no_room);
    else if (!room)
        seat(c, all->seats, PROBATION_SEATS, PROBATION_US);
}

void client_accept_http(struct conn *conn, enum conn_event event)
{
    struct sentinel *s = conn->owner;
    (void)event;
    sentinel_tick(s);
    seat(create(conn, FOR_HTTP), s->clients->seats + PROBATION_SEATS, HTTP_SEATS, LINGER_US);
}

void client_named(struct client *c)
{
    struct sentinel *s = c->sentinel;
    struct str rest = str_of(c->name);
    const bool sentinel = str_equal(str_cut(&rest, '-'), "sentinel");
    const struct str id = str_cut(&rest, '-');
    c->urgent = sentinel && id.size == PEER_ID_PREFIX && str_equal(rest, "cmd");
    /* Each peer has room for one connection, which goes with its name. */
    if (c->admission == AS_PEER)
        client_close(c);
    if (c->admission != ON_PROBATION || !c->urgent)
        return;
    const struct peer *p;
    EACH (p, s->peers)
        if (memcmp(p->id, id.data, id.size) == 0)
            break;
    if (p == NULL)
        return;
    struct client *other;
    EACH (other, s->clients->all)
        if (other->admission == AS_PEER && str_equal(str_of(other->name), c->name))
            client_drop(other);
    unseat(c);
    c->admission = AS_PEER;
    c->expires_us = 0;
    s->clients->stats.connected++;
}

bool client_is_local(const struct client *c)
{
    char there[IP_SIZE], here[IP_SIZE];
    net_address(c->conn, false, there);
    net_address(c->conn, true, here);
    return strcmp(there, here) == 0 || str_starts(str_of(there), "127.") ||
           strcmp(there, "::1") == 0;
}

static void sweep(struct sentinel *s)
{
    struct client *c;
    const int64_t timeout_us = MS(1000) * s->settings.timeout_s;
    int64_t next_us = NEVER;
    EACH (c, s->clients->all) {
        int64_t end_us = c->expires_us;
        if (end_us == 0 && timeout_us > 0)
            end_us =
                timeout_us + (c->subscriptions != NULL || c->parked ? s->now_us : c->active_us);
        if (end_us == 0 || c->conn == NULL)
            continue;
        if (end_us <= s->now_us && c->admission == ON_PROBATION && !c->closing)
            refuse(c, no_room);
        else if (end_us <= s->now_us)
            client_drop(c);
        next_us = least(next_us, end_us);
    }
    s->clients->sweep_us = most(next_us, s->now_us + CHORE_US);
}

void client_step(struct sentinel *s)
{
    struct clients *all = s->clients;
    if (all->sweep_us <= s->now_us)
        sweep(s);
    for (struct client **at = &all->parked; *at != NULL;) {
        struct client *c = *at;
        if (c->conn != NULL)
            release(c);
        c->parked = c->conn != NULL && (c->held != NULL || c->waiting);
        if (c->parked) {
            at = &c->next_parked;
        } else {
            *at = c->next_parked;
            enqueue(c);
        }
    }
    for (enum lane lane = 0; lane < LANES; lane++) {
        struct queue *q = &all->lanes[lane];
        serve_lane(s, lane);
        if (lane == LANE_COSTLY && q->spent_us > 0 && s->now_us < s->rush_us)
            q->rested_us = os_now_us(s->os) + least(8 * q->spent_us, REST_US);
        q->spent_us = 0;
    }
    for (enum lane lane = 0; lane < LANES; lane++)
        if (all->lanes[lane].first != NULL)
            s->due_us = least(s->due_us, most(all->lanes[lane].rested_us, s->now_us));
    /* A save can be given up on between steps, with no event to say so. */
    due(s, least(all->sweep_us, all->parked != NULL ? s->now_us + CHORE_US : NEVER));
}

struct client *client_first(const struct sentinel *s)
{
    return s->clients->all;
}

const struct client_stats *client_stats(const struct sentinel *s)
{
    return &s->clients->stats;
}

void client_init(struct sentinel *s)
{
    s->clients = must_alloc(sizeof *s->clients);
    s->clients->sweep_us = NEVER;
    acl_init(s);
}

void client_free(struct sentinel *s)
{
    for (struct client *c = s->clients->all, *next; c != NULL; c = next) {
        next = c->next;
        if (c->conn != NULL)
            net_close(c->conn);
        destroy(c);
    }
    words_free(&s->clients->words);
    free(s->clients);
    acl_free(s);
}
