#include "link.h"

#include "sentinel.h"

#include <stdlib.h>

#define DIAL_TIMEOUT_US MS(1000)
#define PATIENCE_US MS(500)
#define BLINK_US MS(100)
#define LOOKUP_US MS(1000)

enum { SCOUT_ROOM = 64 }; /* descriptors that scouts leave to links and peers */

static void on_lookup(void *owner, int error, const char *ip)
{
    struct link *l = owner;
    struct address *a = l->address;
    char before[IP_SIZE];
    sentinel_tick(a->sentinel);
    a->lookup = NULL;
    a->looked_up_us = a->sentinel->now_us;
    memcpy(before, a->ip, IP_SIZE);
    if (error == 0 && str_to_ip(str_of(ip), a->ip) && strcmp(before, a->ip) != 0)
        config_changed(a->sentinel);
    l->notify(l->owner, LINK_ANSWERED);
}

void address_init(struct address *a, struct sentinel *s, struct str host, uint16_t port)
{
    *a = (struct address){.sentinel = s, .host = must_copy(host), .port = port};
    a->named = !str_to_ip(host, a->ip);
}

void address_free(struct address *a)
{
    if (a->lookup != NULL)
        os_cancel(a->lookup);
    free(a->host);
}

bool address_is(const struct address *a, struct str host, int64_t port)
{
    char ip[IP_SIZE];
    return port == a->port &&
           (str_is(host, a->host) || (str_to_ip(host, ip) && strcmp(ip, a->ip) == 0));
}

const char *address_host(const struct address *a)
{
    return a->ip[0] == '\0' || a->sentinel->settings.announce_hostnames ? a->host : a->ip;
}

struct brief address_text(const struct address *a)
{
    return endpoint(address_host(a), a->port);
}

static void recall_scout(struct link *l)
{
    if (l->scout != NULL)
        net_close(l->scout);
    l->scout = NULL;
    l->overtaken = false;
}

static void forget_connection(struct link *l)
{
    struct sentinel *s = l->address->sentinel;
    recall_scout(l);
    if (l->lost_us == 0)
        l->lost_us = s->now_us;
    if (l->silent_us == 0)
        l->silent_us = s->now_us;
    l->conn = NULL;
    l->open = false;
    l->first = l->pending = 0;
    l->scan = (struct resp_scan){0};
    l->pinged_us = 0;
    l->ping_waits = false;
}

void link_close(struct link *l)
{
    if (l->conn == NULL)
        return;
    net_close(l->conn);
    forget_connection(l);
    l->notify(l->owner, LINK_CHANGED);
}

void link_free(struct link *l)
{
    if (l->conn != NULL)
        net_close(l->conn);
    recall_scout(l);
    free(l->requests);
}

static void deliver(struct link *l, struct str message)
{
    const int64_t now_us = l->address->sentinel->now_us;
    struct reply reply = {.rest = message};
    reply.value = resp_next(&reply.rest);
    struct str inside = reply.rest;
    /* SUBSCRIBE is answered by a push too. */
    if (reply.value.type == RESP_PUSH && l->on_push != NULL &&
        str_equal(resp_next(&inside).text, "message")) {
        reply.rest = inside;
        l->on_push(l->owner, &reply);
        return;
    }
    if (l->pending == 0) {
        link_close(l);
        return;
    }
    const struct request request = l->requests[l->first];
    l->first = --l->pending == 0 ? 0 : l->first + 1;
    l->waiting_us = l->pending == 0 ? 0 : now_us;
    if (reply.value.type != RESP_ERROR)
        l->lost_us = 0;
    reply.asked_us = request.asked_us;
    /* Follows a fall at once and a rise slowly, so that queues and stalls hardly count. */
    l->round_trip_us = least(now_us - request.asked_us, l->round_trip_us * 9 / 8 + 100);
    if (request.handler != NULL)
        request.handler(request.owner, &reply);
}

static void take_input(struct link *l, struct conn *conn)
{
    struct str input = buf_str(&conn->in);
    while (input.size > 0 && l->conn == conn) {
        const enum resp_status status = resp_scan(&l->scan, input, RESP_REPLY_BYTES_MAX);
        if (status == RESP_PARTIAL)
            break;
        if (status == RESP_INVALID) {
            link_close(l);
            return;
        }
        const struct str message = {input.data, l->scan.size};
        input = str_skip(input, message.size);
        l->scan = (struct resp_scan){0};
        deliver(l, message);
    }
    buf_drop(&conn->in, conn->in.size - input.size);
    conn->expecting = l->pending > 0;
}

static void on_conn(struct conn *conn, enum conn_event event)
{
    struct link *l = conn->owner;
    struct sentinel *s = l->address->sentinel;
    sentinel_tick(s);
    if (event == CONN_INPUT) {
        take_input(l, conn);
        l->notify(l->owner, LINK_ANSWERED);
        return;
    }
    const bool was_open = l->open, was_refused = l->refused;
    l->refused = event == CONN_REFUSED;
    if (event == CONN_OPENED) {
        l->open = true;
        l->round_trip_us = s->now_us - l->dialled_us;
        net_address(conn, true, l->local_ip);
    } else {
        forget_connection(l);
    }
    const bool changed = l->open != was_open || l->refused != was_refused;
    l->notify(l->owner, changed ? LINK_CHANGED : LINK_ANSWERED);
}

/* A name is looked up once a second while it does not answer, and every five otherwise. */
static void look_up(struct link *l)
{
    struct address *a = l->address;
    const int64_t period_us = l->waiting_us != 0 && !link_responsive(l) ? LOOKUP_US : 5 * LOOKUP_US;
    if (a->named && a->lookup == NULL && due_again(a->sentinel, a->looked_up_us, period_us))
        a->lookup = os_resolve(a->sentinel->os, a->host, on_lookup, l);
}

static void on_scout(struct conn *conn, enum conn_event event)
{
    struct link *l = conn->owner;
    sentinel_tick(l->address->sentinel);
    if (event == CONN_OPENED)
        return;
    if (event != CONN_INPUT)
        l->scout = NULL;
    recall_scout(l);
    l->overtaken = event != CONN_LOST && !str_starts(buf_str(&conn->in), "-ERR max");
    l->notify(l->owner, LINK_ANSWERED);
}

/* A slow server answers sooner on the old connection than on a new one; after a cut, TCP has backed
 * off and it answers later. So a quiet connection is kept until a new one overtakes it. */
static bool broken(struct link *l)
{
    struct sentinel *s = l->address->sentinel;
    const int64_t quiet_us = most(most(l->waiting_us, l->dialled_us), s->resumed_us) +
                             (l->open ? MS(s->tuning.link_timeout_ms) : DIAL_TIMEOUT_US);
    if (l->waiting_us == 0 || !due(s, quiet_us)) {
        recall_scout(l);
        return false;
    }
    if (!l->open || l->overtaken || due(s, quiet_us + l->slack_us))
        return true;
    /* One that has connected may have got only as far as a proxy. */
    const bool connected = l->scout != NULL && l->scout->out.size == 0;
    if (due(s, l->scouted_us + (connected ? 2 : 1) * DIAL_TIMEOUT_US) &&
        net_room(s->net) > SCOUT_ROOM) {
        recall_scout(l);
        l->scout = net_connect(s->net, l->dialled_ip, l->address->port, on_scout, l);
        l->scout->expecting = true;
        resp_add_command(&l->scout->out, WORDS("PING"));
        l->scouted_us = s->now_us;
        due(s, s->now_us + DIAL_TIMEOUT_US);
    }
    return false;
}

void link_step(struct link *l, int64_t redial_us)
{
    struct address *a = l->address;
    struct sentinel *s = a->sentinel;
    look_up(l);
    if (l->conn != NULL) {
        if (!broken(l) && (!a->named || strcmp(a->ip, l->dialled_ip) == 0))
            return;
        l->refused = false;
        link_close(l);
    }
    if (l->lost_us == 0)
        l->lost_us = l->silent_us = s->now_us;
    if (l->waiting_us == 0)
        l->waiting_us = s->now_us;
    /* Many dead servers together are dialled about a thousand times a second. */
    const int64_t pause_us = l->dialled_us < l->lost_us ? MS(1)
                                                        : most(backoff_us(s, l->lost_us, redial_us),
                                                               s->links_down * MS(1));
    if (a->ip[0] == '\0' || !due_again(s, l->dialled_us, pause_us))
        return;
    memcpy(l->dialled_ip, a->ip, IP_SIZE);
    l->dialled_us = s->now_us;
    l->conn = net_connect(s->net, a->ip, a->port, on_conn, l);
    due(s, s->now_us + DIAL_TIMEOUT_US);
    l->notify(l->owner, LINK_DIALLED);
}

void link_send(struct link *l, reply_handler *handler, void *owner, const char *const words[])
{
    if (l->conn == NULL)
        return;
    if (l->first + l->pending == l->capacity) {
        if (l->first <= l->pending) {
            l->capacity = l->capacity * 2 + 4;
            l->requests = must_resize(l->requests, l->capacity * sizeof *l->requests);
        }
        memmove(l->requests, l->requests + l->first, l->pending * sizeof *l->requests);
        l->first = 0;
    }
    struct sentinel *s = l->address->sentinel;
    l->requests[l->first + l->pending++] = (struct request){handler, owner, s->now_us};
    if (l->waiting_us == 0)
        l->waiting_us = s->now_us;
    due(s, l->waiting_us + MS(s->tuning.link_timeout_ms));
    resp_add_command(&l->conn->out, words);
    l->conn->expecting = true;
    net_send(l->conn);
}

void link_forget(struct link *l, const void *owner)
{
    for (size_t i = l->first; i < l->first + l->pending; i++)
        if (l->requests[i].owner == owner)
            l->requests[i].handler = NULL;
}

bool link_ping_due(struct link *l, int64_t period_us)
{
    struct sentinel *s = l->address->sentinel;
    if (l->conn == NULL || !due_again(s, l->pinged_us, period_us) || l->ping_waits)
        return false;
    l->pinged_us = s->now_us;
    l->ping_waits = true;
    if (l->silent_us == 0)
        l->silent_us = s->now_us;
    if (l->waiting_us == 0)
        l->waiting_us = s->now_us;
    return true;
}

void link_ponged(struct link *l, bool valid)
{
    l->replied_us = l->address->sentinel->now_us;
    l->ping_waits = false;
    if (l->pending == 0)
        l->waiting_us = 0;
    if (valid) {
        l->valid_us = l->replied_us;
        l->silent_us = 0;
    }
}

bool link_silent(const struct link *l, int64_t limit_us)
{
    struct sentinel *s = l->address->sentinel;
    if (l->silent_us == 0 || !due(s, l->silent_us + limit_us))
        return false;
    /* The reply may be waiting unread, so we look once more after the time is up. */
    return s->stepped_us >= l->silent_us + limit_us || due(s, s->now_us + 1);
}

bool link_down(const struct link *l, int64_t down_us, int64_t limit_us)
{
    return down_us > l->valid_us ? l->silent_us != 0 : link_silent(l, limit_us);
}

bool link_responsive(const struct link *l)
{
    struct sentinel *s = l->address->sentinel;
    const int64_t since_us = most(l->waiting_us, s->resumed_us);
    return !l->refused && (l->waiting_us == 0 || !due(s, since_us + PATIENCE_US));
}

bool link_vouches(const struct link *l, int64_t asked_us)
{
    return l->open && asked_us >= l->dialled_us;
}

bool link_disconnected(const struct link *l)
{
    const int64_t down_us = l->address->sentinel->now_us - l->lost_us;
    return !l->open && (l->refused || l->valid_us == 0 || down_us > BLINK_US);
}

char *link_complaint(const struct reply *reply, const char *secret)
{
    struct str rest = reply->value.text, text = rest;
    /* An unknown command's arguments are echoed after a comma, perhaps cut short. */
    if (str_has(text, "with args"))
        text = str_cut(&rest, ',');
    text.size = (size_t)least((int64_t)text.size, 200);
    const bool leaks = secret != NULL && secret[0] != '\0' && str_has(text, secret);
    rest = text;
    return must_copy(leaks ? str_cut(&rest, ' ') : text);
}
