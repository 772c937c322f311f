#include "monitor.h"

#include "election.h"
#include "event.h"
#include "peer.h"
#include "select.h"

#include <stdio.h>
#include <stdlib.h>

#define GLANCE_US MS(500)
#define COMPLAINT_LIFE_US MS(3000)
#define RETRY_US MS(1000)
#define URGENT_REDIAL_US MS(60)
#define STALL_US MS(3000)
#define OVERRULE_US MS(5000)
#define MASTERLESS_US MS(500) /* longer than a switchover leaves a group without a master */

enum { WORDS_MAX = 8, INFO_CACHE_BYTES = 2 << 20 };

enum field_type {
    FIELD_ID,
    FIELD_NUMBER,
    FIELD_NUMBER_OR_NONE,
    FIELD_FLAG,
    FIELD_HOST,
    FIELD_ROLE
};

static const struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    const char *yes; /* the value that sets a flag */
} fields[] = {
    {"run_id", FIELD_ID, offsetof(struct info, run_id), NULL},
    {"uptime_in_seconds", FIELD_NUMBER, offsetof(struct info, uptime_s), NULL},
    {"loading", FIELD_FLAG, offsetof(struct info, loading), "1"},
    {"rdb_last_load_keys_loaded", FIELD_NUMBER, offsetof(struct info, loaded_keys), NULL},
    {"aof_enabled", FIELD_FLAG, offsetof(struct info, aof), "1"},
    {"role", FIELD_ROLE, offsetof(struct info, role), NULL},
    {"master_host", FIELD_HOST, offsetof(struct info, master_host), NULL},
    {"master_port", FIELD_NUMBER, offsetof(struct info, master_port), NULL},
    {"master_link_status", FIELD_FLAG, offsetof(struct info, link_up), "up"},
    {"master_sync_in_progress", FIELD_FLAG, offsetof(struct info, syncing), "1"},
    {"master_link_down_since_seconds", FIELD_NUMBER_OR_NONE, offsetof(struct info, link_down_s),
     NULL},
    {"slave_repl_offset", FIELD_NUMBER, offsetof(struct info, offset), NULL},
    {"slave_priority", FIELD_NUMBER, offsetof(struct info, priority), NULL},
    {"replica_announced", FIELD_FLAG, offsetof(struct info, unannounced), "0"},
    {"master_replid", FIELD_ID, offsetof(struct info, replid), NULL},
    {"master_replid2", FIELD_ID, offsetof(struct info, replid2), NULL},
    {"master_repl_offset", FIELD_NUMBER, offsetof(struct info, offset), NULL},
    {"second_repl_offset", FIELD_NUMBER_OR_NONE, offsetof(struct info, fork_offset), NULL},
};

static bool parse_field(struct info *out, const struct field *field, struct str value)
{
    void *place = (char *)out + field->offset;
    switch (field->type) {
    case FIELD_ID:
        return str_equal(value, "0000000000000000000000000000000000000000") ||
               str_to_id(value, place);
    case FIELD_NUMBER:
    case FIELD_NUMBER_OR_NONE:
        return str_to_int(value, field->type == FIELD_NUMBER ? 0 : -1, INT64_MAX / 2, place);
    case FIELD_FLAG:
        *(bool *)place = str_equal(value, field->yes);
        return true;
    case FIELD_HOST:
        snprintf(place, sizeof out->master_host, "%.*s", (int)value.size, value.data);
        return true;
    case FIELD_ROLE:
        out->role = str_equal(value, "master") ? ROLE_MASTER : ROLE_REPLICA;
        return out->role == ROLE_MASTER || str_equal(value, "slave");
    }
    return false;
}

static void parse_replica(struct info *out, struct str line, info_replica_fn *replica, void *owner)
{
    struct str host = {0};
    int64_t port = 0, offset = 0;
    bool online = false;
    while (line.size > 0) {
        struct str value = str_cut(&line, ',');
        const struct str key = str_cut(&value, '=');
        if (str_equal(key, "ip"))
            host = value;
        else if (str_equal(key, "port"))
            str_to_int(value, 1, UINT16_MAX, &port);
        else if (str_equal(key, "offset"))
            str_to_int(value, 0, INT64_MAX, &offset);
        else if (str_equal(key, "state"))
            online = str_equal(value, "online");
        else if (str_equal(key, "type") && str_equal(value, "rdb-channel"))
            return;
    }
    out->replica_count += online;
    if (port != 0 && str_is_host(host) && replica != NULL)
        replica(owner, host, (uint16_t)port, offset);
}

static int64_t count_keys(struct str line)
{
    int64_t keys = 1;
    str_cut(&line, '=');
    str_to_int(str_cut(&line, ','), 1, INT64_C(1) << 40, &keys);
    return keys;
}

static bool is_numbered(struct str key, const char *stem)
{
    const size_t size = strlen(stem);
    return key.size > size && key.data[size] >= '0' && key.data[size] <= '9' &&
           str_starts(key, stem);
}

bool info_parse(struct info *out, struct str text, info_replica_fn *replica, void *owner)
{
    *out = (struct info){.priority = 100, .fork_offset = -1};
    while (text.size > 0) {
        struct str value = str_cut(&text, '\n');
        if (value.size > 0 && value.data[value.size - 1] == '\r')
            value.size--;
        const struct str key = str_cut(&value, ':');
        if (is_numbered(key, "db"))
            out->keys += count_keys(value);
        if (is_numbered(key, "slave"))
            parse_replica(out, value, replica, owner);
        for (size_t i = 0; i < COUNT(fields) && value.size > 0 && key.size > 0; i++)
            if (key.data[0] == fields[i].name[0] && str_equal(key, fields[i].name) &&
                !parse_field(out, &fields[i], value))
                return false;
    }
    out->link_down_s = least(out->link_down_s, INT32_MAX);
    out->uptime_s = least(out->uptime_s, INT32_MAX);
    return out->role != ROLE_UNKNOWN && out->run_id[0] != '\0' && out->master_port <= UINT16_MAX;
}

/* The first of a series is kept, as the likeliest cause of the rest. */
void monitor_note(void *owner, struct reply *reply)
{
    struct node *n = owner;
    struct sentinel *s = n->group->sentinel;
    const struct str text = reply->value.text;
    if (reply->value.type != RESP_ERROR || str_starts(text, "LOADING") ||
        str_starts(text, "MASTERDOWN"))
        return;
    if (str_starts(text, "DENIED") || str_starts(text, "ERR max number of clients"))
        n->refused_us = s->now_us;
    n->complaint_us = s->now_us;
    if (n->complaint != NULL)
        return;
    n->complaint = link_complaint(reply, n->group->settings.auth_pass);
    event_log(s, LOG_LEVEL_WARNING, "%s:%u of %s refuses us: %s", n->address.host, n->address.port,
              n->group->name, n->complaint);
}

void monitor_send(struct node *n, struct link *l, reply_handler *handler, const char *const words[])
{
    const char *renamed[WORDS_MAX + 1] = {0};
    const struct rename *r;
    for (size_t i = 0; i < WORDS_MAX && words[i] != NULL; i++)
        renamed[i] = words[i];
    EACH (r, n->group->settings.renames)
        if (str_is(str_of(words[0]), r->from))
            renamed[0] = r->to;
    link_send(l, handler != NULL ? handler : monitor_note, n, renamed);
}

static struct node *discover(struct group *g, struct str host, uint16_t port)
{
    char ip[IP_SIZE];
    struct node *n = node_find(g, host, port);
    const bool resetting = g->reset_us != 0 && g->sentinel->now_us < g->reset_us + RESET_BLANK_US;
    if (resetting || (n != NULL && !n->reserved))
        return n;
    if (n == NULL && (g->sentinel->settings.resolve_hostnames || str_to_ip(host, ip)))
        n = node_add(g, host, port);
    if (n != NULL) {
        n->reserved = false;
        config_changed(g->sentinel);
        event_node(n, LOG_LEVEL_NOTICE, "+slave", NULL);
    }
    return n;
}

struct listing {
    struct node *node;
    int64_t asked_us;
    struct info info; /* as far as it has been read, which includes the run id */
};

static void on_listed(void *owner, struct str host, uint16_t port, int64_t offset)
{
    struct listing *listing = owner;
    struct node *n = listing->node;
    const bool trusted = n->run_id[0] == '\0' || same_id(n->run_id, listing->info.run_id);
    struct node *replica = n == n->group->master && trusted ? discover(n->group, host, port)
                                                            : node_find(n->group, host, port);
    n->foreign_replicas |= replica == NULL;
    if (replica != NULL && n == n->group->master) {
        replica->acked_offset = offset;
        replica->listed_us = listing->asked_us;
    }
}

/* Past a budget, INFO-CACHE has only the replication section of each server. */
static void cache_info(struct node *n, struct str text)
{
    struct sentinel *s = n->group->sentinel;
    s->info_bytes -= str_of(n->info_text).size;
    for (struct str rest = text; s->info_bytes + text.size > INFO_CACHE_BYTES && rest.size > 0;) {
        const struct str section = str_cut(&rest, '#');
        if (str_starts(section, " Replication") && section.data != text.data) {
            text = (struct str){section.data - 1, section.size + 1};
            break;
        }
    }
    free(n->info_text);
    n->info_text = must_copy(text);
    s->info_bytes += strlen(n->info_text);
}

/* Records the process as one of ours, and as up to date at `synced_us` unless that is 0. */
static void remember(struct node *n, int64_t synced_us)
{
    const bool up_to_date = synced_us != 0;
    const bool had_aof = up_to_date && !n->info.loading ? n->info.aof : n->had_aof;
    const bool was_master = n->was_master && !up_to_date;
    if (!same_id(n->run_id, n->info.run_id) || had_aof != n->had_aof || was_master != n->was_master)
        config_changed(n->group->sentinel);
    memcpy(n->run_id, n->info.run_id, ID_SIZE);
    n->had_aof = had_aof;
    n->was_master = was_master;
    n->synced_us = most(n->synced_us, synced_us);
}

static void push_id(struct history *h, const char *id)
{
    if (id[0] == '\0' || same_id(id, h->ids[0]))
        return;
    size_t kept = 1;
    while (kept < HISTORY_IDS - 1 && !same_id(id, h->ids[kept]))
        kept++;
    memmove(h->ids[1], h->ids[0], kept * sizeof h->ids[0]);
    memcpy(h->ids[0], id, ID_SIZE);
}

/* Whether a demoted master still holds the history, under whatever id. A switchover tells it to
 * copy no one; an operator can demote it before we have judged its restart. */
static bool kept_its_own(const struct node *m)
{
    if (m->info.master_port == 0)
        return same_id(m->run_id, m->info.run_id) || is_aof_member(m);
    return m->demoted && !has_connected(&m->info) && !m->info.syncing && is_aof_member(m) &&
           !select_master_lacks(m->group);
}

static void learn_from_replica(struct node *n)
{
    struct group *g = n->group;
    char *id = g->history.ids[0];
    const struct node *upstream = select_upstream(n);
    if (id[0] == '\0' && has_connected(&n->info) && (n == g->master || upstream == g->master))
        memcpy(id, n->info.replid, ID_SIZE);
    if (n == g->master && kept_its_own(n))
        push_id(&g->history, n->info.replid);
    if (!select_related(n) && select_holding(n) == HOLDS_SUCCESSOR)
        memcpy(g->history.renamed, n->info.replid, ID_SIZE);
    const bool up_to_date = n->info.link_up && same_id(n->info.replid, id);
    if (!select_stranger(n) && !select_newcomer(n))
        remember(n, up_to_date ? n->info_us : 0);
    const struct str host = str_of(n->info.master_host);
    if (n == g->master && up_to_date && upstream == NULL && str_is_host(host) &&
        n->info.master_port > 0)
        discover(g, host, (uint16_t)n->info.master_port);
}

/* One run id is one node: the master's address stands for it, or else the first that answers. */
static void mark_aliases(struct group *g)
{
    struct node *n, *first;
    EACH (n, g->nodes) {
        n->alias = n != g->master && same_id(n->info.run_id, g->master->info.run_id);
        for (first = g->nodes; first != n && n != g->master; first = first->next)
            n->alias |= first->commands.open && same_id(n->info.run_id, first->info.run_id);
    }
}

/* A full copy does not know the id that its own id continues. Any other holder's word will do. */
static void inherit(struct info *to, const struct info *from)
{
    if (to->replid2[0] != '\0' || from->replid2[0] == '\0' || !same_id(to->replid, from->replid))
        return;
    memcpy(to->replid2, from->replid2, ID_SIZE);
    to->fork_offset = from->fork_offset;
}

static void take_info(struct node *n, struct info *info)
{
    struct node *other;
    const int64_t now_us = n->group->sentinel->now_us;
    const bool known = n->info.role != ROLE_UNKNOWN, master = info->role == ROLE_MASTER;
    const bool turned = known && n->info.role != info->role;
    if (known && !same_id(n->info.run_id, info->run_id)) {
        n->rebooted_us = now_us;
        n->demoted = false;
        n->balked_us = 0;
        event_node(n, LOG_LEVEL_NOTICE, "+reboot", NULL);
    } else if (turned) {
        n->demoted = !master;
    }
    if (turned)
        event_node(n, LOG_LEVEL_VERBOSE,
                   master == (n == n->group->master) ? "+role-change" : "-role-change",
                   master ? "new reported role is master" : "new reported role is slave");
    if (n->info.role != info->role || n->info.master_port != info->master_port ||
        strcmp(n->info.master_host, info->master_host) != 0)
        n->role_us = now_us;
    EACH (other, n->group->nodes) {
        inherit(info, &other->info);
        inherit(&other->info, info);
    }
    n->info = *info;
    n->info_us = now_us;
    mark_aliases(n->group);
    if (!master)
        learn_from_replica(n);
}

static void on_info(void *owner, struct reply *reply)
{
    struct listing listing = {.node = owner, .asked_us = reply->asked_us};
    struct node *n = owner, *other;
    n->info_answered_us = n->group->sentinel->now_us;
    n->info_settled_us = reply->asked_us;
    if (reply->value.type != RESP_STRING) {
        monitor_note(n, reply);
        return;
    }
    n->foreign_replicas = false;
    if (n == n->group->master)
        EACH (other, n->group->nodes)
            other->acked_offset = -1;
    if (!info_parse(&listing.info, reply->value.text, on_listed, &listing)) {
        reply->value = (struct resp_value){RESP_ERROR, str_of("its INFO cannot be read"), 0};
        monitor_note(n, reply);
        return;
    }
    n->info_asked_us = reply->asked_us;
    cache_info(n, reply->value.text);
    take_info(n, &listing.info);
}

void monitor_resample(struct node *n)
{
    n->info_sent_us = n->group->sentinel->now_us;
    monitor_send(n, &n->commands, on_info, WORDS("INFO"));
}

static bool info_pending(const struct node *n)
{
    return n->commands.conn != NULL && n->info_settled_us != n->info_sent_us;
}

static bool info_denied(const struct node *n)
{
    return n->commands.open && !info_pending(n) && n->info_asked_us != n->info_sent_us;
}

bool monitor_sample(struct node *n, int64_t since_us, int64_t period_us)
{
    struct sentinel *s = n->group->sentinel;
    since_us = most(since_us, s->resumed_us);
    if (n->commands.conn != NULL && !info_pending(n) &&
        (n->info_sent_us < since_us || due(s, n->info_answered_us + period_us)))
        monitor_resample(n);
    return n->info_asked_us >= since_us && link_vouches(&n->commands, n->info_asked_us);
}

bool monitor_awaited(const struct node *n)
{
    return !info_denied(n) && link_responsive(&n->commands);
}

/* With the master in doubt, a replica that only stalls gets more time: it may have the most. */
bool monitor_sample_replicas(struct group *g, int64_t since_us, int64_t period_us)
{
    bool awaited = false;
    struct node *n;
    EACH (n, g->nodes) {
        const struct link *l = &n->commands;
        if (n == g->master || monitor_sample(n, since_us, period_us) || n->down_us != 0)
            continue;
        awaited |= monitor_awaited(n) || (!group_sound(g) && l->open && l->waiting_us != 0 &&
                                          !due(g->sentinel, l->waiting_us + STALL_US));
    }
    return !awaited;
}

static void advance(struct mark *mark, int64_t offset, int64_t now_us, int64_t span_us)
{
    if (now_us >= mark->young_us + span_us)
        *mark = (struct mark){mark->young, offset, now_us};
}

/* Records that the sound master was alive at this offset. */
static void record_progress(struct group *g, int64_t offset, int64_t when_us)
{
    struct history *h = &g->history;
    h->offset = offset;
    h->alive_us = g->master->synced_us = when_us;
    advance(&h->recent, offset, when_us, MS(2000));
    advance(&h->aged, offset, when_us, 10 * MS(g->settings.down_after_ms));
}

/* ROLE is a cheap way to notice, between two INFOs, that the last one is out of date. */
static void on_role(void *owner, struct reply *reply)
{
    struct node *n = owner;
    struct group *g = n->group;
    struct str *rest = &reply->rest;
    if (reply->value.type != RESP_ARRAY || !link_vouches(&n->commands, reply->asked_us)) {
        monitor_note(n, reply);
        return;
    }
    const bool master = str_equal(resp_next(rest).text, "master");
    bool same = n->info.role == (master ? ROLE_MASTER : ROLE_REPLICA);
    if (master) {
        const int64_t offset = resp_next(rest).number;
        same &= resp_next(rest).number == n->info.replica_count;
        same &= (offset == 0) == (n->info.offset == 0); /* a first replica brings a new id */
        if (same && n == g->master && g->fitness == FIT_SOUND &&
            link_vouches(&n->commands, g->proven_us))
            record_progress(g, offset, g->sentinel->now_us);
    } else {
        same &= str_equal(resp_next(rest).text, n->info.master_host);
        same &= resp_next(rest).number == n->info.master_port;
        same &= str_equal(resp_next(rest).text, "connected") == n->info.link_up;
        if (same && n->info.link_up && same_id(n->info.replid, g->history.ids[0]))
            remember(n, g->sentinel->now_us);
        else if (n->info.link_up && select_upstream(n) == g->master)
            same = false;
    }
    if (!same && !info_pending(n))
        monitor_resample(n);
}

static void on_pong(void *owner, struct reply *reply)
{
    struct node *n = owner;
    const struct str text = reply->value.text;
    const bool valid =
        str_equal(text, "PONG") || str_starts(text, "LOADING") || str_starts(text, "MASTERDOWN");
    if (!link_vouches(&n->commands, reply->asked_us))
        return;
    link_ponged(&n->commands, valid);
    n->busy = str_starts(text, "BUSY");
    if (valid)
        n->refused_us = n->script_killed_us = 0;
    else if (str_starts(text, "NOAUTH") || str_starts(text, "NOPERM"))
        n->refused_us = n->group->sentinel->now_us;
    monitor_note(n, reply);
}

static void on_script_kill(void *owner, struct reply *reply)
{
    struct node *n = owner;
    n->killing_script = reply->value.type != RESP_ERROR;
    monitor_note(n, reply);
}

/* The arguments are invalid, so a server that would obey complains of those instead. */
static bool probe_denied(const struct reply *reply)
{
    return str_starts(reply->value.text, "NOPERM") || str_starts(reply->value.text, "ERR unknown");
}

static void on_pause_probe(void *owner, struct reply *reply)
{
    struct node *n = owner;
    n->may_not_pause = probe_denied(reply);
}

static void on_replicate_probe(void *owner, struct reply *reply)
{
    struct node *n = owner;
    n->may_not_replicate = probe_denied(reply);
    if (n->may_not_replicate)
        monitor_note(n, reply);
}

void monitor_probe_rights(struct node *n)
{
    n->probed_us = n->group->sentinel->now_us;
    monitor_send(n, &n->commands, on_pause_probe, WORDS("CLIENT", "PAUSE", "x", "WRITE"));
    monitor_send(n, &n->commands, on_replicate_probe, WORDS("SLAVEOF", "x", "x"));
}

void monitor_say_hello(struct node *n)
{
    struct buf hello = {0};
    hello_write(&hello, n->group, &n->hellos);
    monitor_send(n, &n->hellos, NULL, WORDS("PUBLISH", HELLO_CHANNEL, hello.data));
    n->hello_sent_us = n->group->sentinel->now_us;
    buf_free(&hello);
}

static void on_message(void *owner, struct reply *reply)
{
    struct node *n = owner;
    n->hello_heard_us = n->group->sentinel->now_us;
    if (str_equal(resp_next(&reply->rest).text, HELLO_CHANNEL))
        peer_hello(n->group->sentinel, resp_next(&reply->rest).text, HELLO_THROUGH_SERVER, n);
}

static void greet(struct node *n, struct link *l, const char *purpose)
{
    const struct group_settings *settings = &n->group->settings;
    if (settings->auth_pass != NULL && settings->auth_user != NULL)
        monitor_send(n, l, NULL, WORDS("AUTH", settings->auth_user, settings->auth_pass));
    else if (settings->auth_pass != NULL)
        monitor_send(n, l, NULL, WORDS("AUTH", settings->auth_pass));
    const struct brief name = brief("sentinel-%.8s-%s", n->group->sentinel->id, purpose);
    monitor_send(n, l, NULL, WORDS("CLIENT", "SETNAME", name.text));
}

static void on_commands_link(void *owner, enum link_event event)
{
    struct node *n = owner;
    group_wake(n->group);
    if (event == LINK_CHANGED && n == n->group->master &&
        n->commands.lost_us == n->group->sentinel->now_us)
        sentinel_rush(n->group->sentinel);
    if (event != LINK_DIALLED)
        return;
    greet(n, &n->commands, "cmd");
    if (n->group->settings.auth_user != NULL)
        monitor_probe_rights(n);
    monitor_resample(n);
}

/* Hellos go out on the subscribed link, which RESP3 allows. A write pause holds up PUBLISH and
 * all that follows it, and must not hold up PING or a role change. */
static void on_hellos_link(void *owner, enum link_event event)
{
    struct node *n = owner;
    const bool ponged = n->commands.replied_us == n->group->sentinel->now_us;
    if (event == LINK_CHANGED || n->hello_sent_us < n->group->hello_us || n->hellos.conn == NULL ||
        ponged)
        group_wake(n->group);
    if (n->hellos.conn == NULL && n->commands.silent_us != 0 && !n->commands.ping_waits)
        n->commands.pinged_us = 0; /* a PING was lost with it */
    /* The first goes out with the greeting. */
    if (event == LINK_CHANGED && n->hellos.open)
        monitor_say_hello(n);
    if (event != LINK_DIALLED)
        return;
    greet(n, &n->hellos, "pubsub");
    monitor_send(n, &n->hellos, NULL, WORDS("HELLO", "3"));
    monitor_send(n, &n->hellos, NULL, WORDS("SUBSCRIBE", HELLO_CHANNEL));
    n->hellos.conn->patient = true;
    n->hello_heard_us = n->group->sentinel->now_us;
}

void monitor_init_node(struct node *n)
{
    n->commands = (struct link){.address = &n->address, .owner = n, .notify = on_commands_link};
    n->hellos = (struct link){
        .address = &n->address, .owner = n, .notify = on_hellos_link, .on_push = on_message};
    n->role_us = n->group->sentinel->now_us;
}

static bool hello_due(struct node *n)
{
    struct sentinel *s = n->group->sentinel;
    return n->hellos.open && n->hellos.pending == 0 &&
           (n->hello_sent_us < n->group->hello_us ||
            due_again(s, n->hello_sent_us, MS(s->tuning.hello_ms)));
}

/* Silence counts from a PING, so a master gets ten in down-after; one of many gets five. */
static int64_t ping_period_us(const struct node *n)
{
    const struct sentinel *s = n->group->sentinel;
    const int64_t count = n != n->group->master ? 1 : s->group_count <= FEW_GROUPS ? 10 : 5;
    return MS(least(most(n->group->settings.down_after_ms / count, 1), s->tuning.ping_ms));
}

/* A PING that is due with a hello goes just ahead of it, which wakes the server once, not twice.
 * A message on that link has shown that the server lets us in there, and speaks RESP3. Should the
 * link be stuck, the next PING takes the other one, well within down-after. */
static void ping(struct node *n)
{
    struct sentinel *s = n->group->sentinel;
    const int64_t period_us = ping_period_us(n);
    const bool healthy =
        n->commands.open && n->commands.silent_us == 0 && n->hello_heard_us > n->hellos.dialled_us;
    if (!link_ping_due(&n->commands, period_us))
        return;
    const bool shares =
        healthy && 5 * period_us <= MS(n->group->settings.down_after_ms) && hello_due(n);
    struct link *l = shares ? &n->hellos : &n->commands;
    n->commands.ping_waits = !shares;
    monitor_send(n, l, on_pong, WORDS("PING"));
    if (!info_pending(n) && s->now_us / GLANCE_US != n->glanced_us / GLANCE_US) {
        n->glanced_us = s->now_us;
        monitor_send(n, l, on_role, WORDS("ROLE"));
    }
    if (shares)
        monitor_say_hello(n);
}

static void step_hellos(struct node *n)
{
    const struct group *g = n->group;
    struct sentinel *s = g->sentinel;
    const struct member *m;
    const int64_t period_us = MS(s->tuning.hello_ms);
    /* An address can pass to a group of the same name, whose sentinels must not take us for peers.
     * Until we have seen any of the group's data, the configured master is all that we go by. */
    const bool first = n == g->master && n->run_id[0] == '\0' && g->history.ids[0][0] == '\0';
    bool ours = first || select_related(n) || select_upstream(n) == g->master;
    EACH (m, g->members)
        ours |= n->was_master && peer_holds_out(m) && same_id(m->view.run_id, n->info.run_id) &&
                !select_stranger(n);
    if (!ours || s->now_us > most(n->hello_heard_us, s->resumed_us) + 3 * period_us + RETRY_US)
        link_close(&n->hellos);
    if (n->hellos.conn != NULL || (ours && link_vouches(&n->commands, n->info_asked_us)))
        link_step(&n->hellos, RETRY_US);
    if (hello_due(n))
        monitor_say_hello(n);
}

static void step_node(struct node *n)
{
    struct group *g = n->group;
    struct sentinel *s = g->sentinel;
    struct link *l = &n->commands;
    const bool urgent = n == g->master || n->was_master;
    l->slack_us = MS(g->settings.down_after_ms);
    /* A new connection is the only way to try our credentials again. */
    if (n->refused_us > l->dialled_us && due(s, l->dialled_us + RETRY_US))
        link_close(l);
    /* If the master comes back empty, we must know before its replicas copy it. */
    const int64_t redial_us = n == g->master ? URGENT_REDIAL_US / 4 : URGENT_REDIAL_US;
    link_step(l, urgent && n->refused_us == 0 ? redial_us : RETRY_US);
    s->links_down += !l->open - n->counted_down;
    n->counted_down = !l->open;
    if (n->complaint != NULL && s->now_us > n->complaint_us + COMPLAINT_LIFE_US) {
        free(n->complaint);
        n->complaint = NULL;
    }
    if (l->conn == NULL)
        return;
    l->conn->patient = !urgent;
    ping(n);
    const int64_t info_period_us = n->info.loading  ? URGENT_REDIAL_US
                                   : info_denied(n) ? RETRY_US
                                                    : MS(s->tuning.info_ms);
    if (!info_pending(n) && due_again(s, n->info_sent_us, info_period_us))
        monitor_resample(n);
    if ((n->may_not_pause || n->may_not_replicate) &&
        due_again(s, n->probed_us, n->may_not_replicate ? RETRY_US : MS(s->tuning.info_ms)))
        monitor_probe_rights(n);
}

void monitor_accept(struct group *g, bool afresh)
{
    struct node *m = g->master, *n;
    struct history *h = &g->history;
    if (afresh) {
        memset(h->ids, 0, sizeof h->ids);
        h->unshared = m->run_id[0] != '\0' && g->members != NULL;
        EACH (n, g->nodes) {
            n->was_master = n->had_aof = false;
            if (m->run_id[0] == '\0' && select_outlasted(n))
                n->run_id[0] = '\0'; /* a newcomer, though we could not tell until now */
        }
    }
    if (m->info.replid[0] != '\0' && !same_id(m->info.replid, h->ids[0])) {
        push_id(h, m->info.replid2);
        push_id(h, m->info.replid);
        h->recent = h->aged = (struct mark){0};
        config_changed(g->sentinel);
    }
    h->renamed[0] = '\0';
    record_progress(g, m->info.offset, m->info_us);
    remember(m, m->info_us);
    g->proven_us = m->info_asked_us;
}

/* A member that could not reach the fuller server has accepted this process. If no failover comes
 * of our doubt, the process stays: a group that is divided over it would never recover. */
static bool overruled(struct group *g)
{
    const struct member *m;
    const int64_t since_us = g->master->down_us + OVERRULE_US;
    if (g->master->down_us == 0 || g->attempt.stage != STAGE_IDLE || !due(g->sentinel, since_us))
        return false;
    EACH (m, g->members)
        if (peer_fresh(m, m->view.asked_us, since_us) && !m->view.suspects &&
            m->view.epoch == g->config_epoch && same_id(m->view.run_id, g->master->info.run_id))
            return true;
    return false;
}

static enum fitness judge_master(struct group *g)
{
    struct node *m = g->master;
    const struct info *info = &m->info;
    if (!monitor_sample(m, g->switched_us, NEVER))
        return link_vouches(&m->commands, g->proven_us) && g->fitness == FIT_SOUND ? FIT_SOUND
                                                                                   : FIT_UNPROVEN;
    if (info->role == ROLE_REPLICA) {
        /* Only the server that it copies can tie the copy's id to the history. */
        struct node *upstream = select_upstream(m);
        if (upstream != NULL)
            monitor_sample(upstream, m->role_us, NEVER);
        return FIT_REPLICA;
    }
    if (g->proven_us == m->info_asked_us)
        return FIT_SOUND;
    const bool known = same_id(m->run_id, info->run_id);
    if (!known) {
        const int64_t since_us = most(m->commands.dialled_us, g->switched_us);
        const bool sampled = monitor_sample_replicas(
            g, since_us, backoff_us(g->sentinel, since_us - MS(100), RETRY_US));
        if (info->loading)
            return FIT_LOADING;
        if (select_master_lacks(g) && !overruled(g))
            return FIT_LESSER;
        /* A peer may know that the master has moved, and this is somebody else. */
        if (!sampled || (m->run_id[0] != '\0' && !peer_ask_all(g, since_us)))
            return FIT_UNPROVEN;
    }
    monitor_accept(g, !known && !select_related(m) && !is_aof_member(m));
    return FIT_SOUND;
}

static bool fails_fast(const struct group *g)
{
    return g->settings.fail_fast == FAIL_FAST_AUTO ? !g->master->had_aof
                                                   : g->settings.fail_fast == FAIL_FAST_YES;
}

/* A crash leaves evidence: our link closed, its port refuses, every reachable replica has lost it
 * too, and one of them was up to date. */
static bool crashed(struct group *g)
{
    const struct link *l = &g->master->commands;
    const struct node *n;
    if (!fails_fast(g) || l->valid_us == 0 || l->lost_us == 0)
        return false;
    if (!monitor_sample_replicas(g, l->lost_us, backoff_us(g->sentinel, l->lost_us, RETRY_US)))
        return false;
    bool witness = false;
    EACH (n, g->nodes) {
        if (n == g->master || n->info_asked_us < l->lost_us)
            continue;
        if (n->info.link_up && select_upstream(n) == g->master)
            return false;
        witness |= select_in_sync(n);
    }
    return l->refused && witness;
}

/* A master that is loading is given up for a replica that has all it was known to have. */
static bool loads_in_vain(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const struct node *n;
    const int64_t since_us = most(g->history.alive_us, s->started_us);
    const int64_t period_ms = g->settings.reboot_down_after_ms;
    if (period_ms > 0 && due(s, most(g->master->rebooted_us, since_us) + MS(period_ms)))
        return true;
    EACH (n, g->nodes)
        if (n != g->master && select_in_sync(n) && n->info.offset >= g->history.offset)
            return fails_fast(g) || due(s, since_us + MS(g->settings.down_after_ms + 1000));
    return false;
}

static bool master_unfit(struct group *g)
{
    const struct node *m = g->master;
    const int64_t grace_us = least(MS(g->settings.down_after_ms), MASTERLESS_US);
    switch (g->fitness) {
    case FIT_SOUND:
        return false;
    case FIT_LESSER:
        return true;
    case FIT_LOADING:
        return loads_in_vain(g);
    case FIT_REPLICA:
        return due(g->sentinel, most(m->role_us, g->switched_us) + grace_us);
    case FIT_UNPROVEN:
        break;
    }
    /* Our opinion stands until we know who is answering, unless we are not allowed to ask. */
    if (m->down_us == 0)
        return crashed(g);
    return !info_denied(m);
}

static bool excused(struct node *m)
{
    struct sentinel *s = m->group->sentinel;
    if (m->busy && m->script_killed_us == 0) {
        m->script_killed_us = s->now_us;
        m->killing_script = true;
        monitor_send(m, &m->commands, on_script_kill, WORDS("SCRIPT", "KILL"));
    }
    if (m->killing_script && m->script_killed_us != 0 &&
        !due(s, m->script_killed_us + 2 * RETRY_US))
        return true;
    return m->refused_us != 0 &&
           !due(s, m->refused_us + MS(m->group->settings.down_after_ms) + 2 * RETRY_US);
}

static bool silent(const struct node *n)
{
    return link_down(&n->commands, n->down_us, MS(n->group->settings.down_after_ms));
}

static void set_down(struct node *n, bool down)
{
    if (down == (n->down_us != 0))
        return;
    n->down_us = down ? n->group->sentinel->now_us : 0;
    if (down && n == n->group->master)
        sentinel_rush(n->group->sentinel);
    event_node(n, LOG_LEVEL_WARNING, down ? "+sdown" : "-sdown", NULL);
}

/* After RESET, replicas that a sound master does not list are forgotten at last, unless a fence
 * rests on them. A former master is kept until a majority names ours: it may be theirs, and the
 * only way to reach them. */
static bool may_forget(struct node *n)
{
    struct group *g = n->group;
    const int64_t since_us = g->reset_us + RESET_BLANK_US;
    if (n == g->attempt.target || g->fence.node != NULL || !due(g->sentinel, since_us) ||
        !monitor_sample(g->master, since_us, NEVER) || g->fitness != FIT_SOUND)
        return false;
    const struct headcount count = election_headcount(g);
    return !n->was_master ||
           (count.usable > count.total / 2 && election_consent(g, since_us) != CONSENT_NONE);
}

static void drop_reserved_nodes(struct group *g)
{
    for (struct node *n = g->nodes, *next; n != NULL; n = next) {
        next = n->next;
        if (n->reserved && may_forget(n)) {
            node_remove(n);
            config_changed(g->sentinel);
        }
    }
}

void monitor_step(struct group *g)
{
    struct node *n;
    EACH (n, g->nodes) {
        step_node(n);
        if (n != g->master)
            set_down(n, silent(n));
    }
    g->sentinel->masters_down += g->master->counted_down - g->counted_down;
    g->counted_down = g->master->counted_down;
    g->repointing_unvoted &=
        g->master->down_us == 0 && same_id(g->master->run_id, g->master->info.run_id);
    const enum fitness before = g->fitness;
    g->fitness = judge_master(g);
    if (g->fitness == FIT_LESSER && before != FIT_LESSER)
        event_log(g->sentinel, LOG_LEVEL_WARNING, "%s came back with less than a replica holds",
                  g->name);
    set_down(g->master, silent(g->master) || master_unfit(g));
    g->master_excused = silent(g->master) && excused(g->master);
    EACH (n, g->nodes)
        step_hellos(n);
    drop_reserved_nodes(g);
}

bool monitor_master_down(const struct group *g)
{
    return g->master->down_us != 0 && !g->master_excused && g->sentinel->tilt_us == 0;
}
