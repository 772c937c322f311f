#include "peer.h"

#include "election.h"
#include "event.h"
#include "monitor.h"
#include "select.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define REDIAL_US MS(200)
#define RETRY_US MS(1000)
#define DOUBT_MS 500

/* Takes the last comma-separated field off the end. */
static struct str cut_last(struct str *text)
{
    size_t at = text->size;
    while (at > 0 && text->data[at - 1] != ',')
        at--;
    const struct str last = {text->data + at, text->size - at};
    text->size = at == 0 ? 0 : at - 1;
    return last;
}

/* The name is whatever the other fields leave, so it may hold commas. */
bool hello_parse(struct hello *out, struct str text)
{
    int64_t port = 0, master_port = 0;
    out->host = str_cut(&text, ',');
    if (!str_is_host(out->host) || !str_to_int(str_cut(&text, ','), 1, UINT16_MAX, &port) ||
        !str_to_id(str_cut(&text, ','), out->id) ||
        !str_to_int(str_cut(&text, ','), 0, EPOCH_MAX, &out->current_epoch) || text.size == 0 ||
        !str_to_int(cut_last(&text), 0, EPOCH_MAX, &out->config_epoch) ||
        !str_to_int(cut_last(&text), 1, UINT16_MAX, &master_port))
        return false;
    out->master_host = cut_last(&text);
    out->name = text;
    out->port = (uint16_t)port;
    out->master_port = (uint16_t)master_port;
    return str_is_host(out->master_host) && out->name.size > 0;
}

static int64_t announced_port(const struct sentinel *s)
{
    return s->settings.announce_port != 0 ? s->settings.announce_port : s->settings.port;
}

static const char *announced_host(const struct sentinel *s, const struct link *l)
{
    return s->settings.announce_ip != NULL ? s->settings.announce_ip : l->local_ip;
}

void hello_write(struct buf *out, const struct group *g, const struct link *l)
{
    const struct sentinel *s = g->sentinel;
    const struct address *master = &g->master->address;
    buf_printf(out, "%s,%" PRId64 ",%s,%" PRId64 ",%s,%s,%u,%" PRId64, announced_host(s, l),
               announced_port(s), s->id, s->current_epoch, g->name, address_host(master),
               master->port, g->config_epoch);
}

/* A hello with our id is an echo, unless it gives an address that we never announce. */
static void check_twin(struct group *g, const struct hello *hello)
{
    struct sentinel *s = g->sentinel;
    const struct node *n;
    EACH (n, g->nodes)
        if (hello->port == announced_port(s) && str_is(hello->host, announced_host(s, &n->hellos)))
            return;
    s->twin_us = s->now_us;
    if (s->twin != NULL)
        return;
    s->twin = must_copy(str_of(brief("%.*s:%u", QUOTED(hello->host), hello->port).text));
    event_log(s, LOG_LEVEL_WARNING,
              "duplicate id %s: the sentinel at %s uses it too; remove \"sentinel myid\" from the "
              "file of one and restart it",
              s->id, s->twin);
}

static struct member *hello_sender(struct group *g, const struct hello *hello, bool vouched,
                                   const struct node *via)
{
    struct member *m, *squatter = NULL;
    char ip[IP_SIZE];
    EACH (m, g->members) {
        if (same_id(m->peer->id, hello->id) &&
            address_is(&m->peer->address, hello->host, hello->port))
            return m;
        if (!m->confirmed && m->relayed_us == 0)
            squatter = m;
    }
    /* Another group of this name may still be greeting an address that is now our replica's. */
    const bool foreign = via != NULL && via != g->master && g->fitness == FIT_SOUND &&
                         node_find(g, hello->master_host, hello->master_port) == NULL;
    if (foreign || (!g->sentinel->settings.resolve_hostnames && !str_to_ip(hello->host, ip)))
        return NULL;
    m = member_add(g, hello->id, hello->host, hello->port);
    if (m == NULL && vouched && squatter != NULL) {
        member_remove(squatter);
        m = member_add(g, hello->id, hello->host, hello->port);
    }
    return m;
}

void peer_hello(struct sentinel *s, struct str text, enum hello_source source,
                const struct node *via)
{
    struct hello hello;
    if (!hello_parse(&hello, text))
        return;
    struct group *g = via != NULL ? via->group : group_find(s, hello.name);
    if (g == NULL || !str_equal(hello.name, g->name))
        return;
    if (same_id(hello.id, s->id)) {
        check_twin(g, &hello);
        return;
    }
    struct member *m = hello_sender(g, &hello, source != HELLO_FROM_ANYONE, via);
    if (m == NULL)
        return;
    m->hello_us = s->now_us;
    if (source == HELLO_THROUGH_SERVER)
        m->relayed_us = s->now_us;
    if (source != HELLO_FROM_ANYONE && !m->peer->vouched) {
        m->peer->vouched = true;
        if (m->confirmed)
            config_changed(s);
        if (m->peer->complaint != NULL)
            link_close(&m->peer->link);
    }
    if (m->peer->link.refused) {
        m->peer->link.lost_us = s->now_us; /* it is back, so dial it now */
        s->watch_us = 0;
    }
    if (!m->confirmed || !election_see_epoch(s, hello.current_epoch))
        return;
    if (m->reserved && s->now_us >= g->reset_us + RESET_BLANK_US) {
        m->reserved = false;
        event_member(m, LOG_LEVEL_NOTICE, "+sentinel", NULL);
    }
    if (hello.config_epoch < g->config_epoch || hello.config_epoch > s->current_epoch)
        return;
    struct node *named = node_find(g, hello.master_host, hello.master_port);
    if (hello.config_epoch == g->config_epoch && named == g->master)
        return;
    m->hint_us = s->now_us;
    group_wake(g);
    if (hello.config_epoch > g->config_epoch && named != NULL && !m->peer->verified &&
        source != HELLO_FROM_ANYONE) {
        g->rumour = named;
        g->rumour_epoch = hello.config_epoch;
        g->rumour_us = s->now_us;
    }
}

static void complain(struct peer *p, char *complaint)
{
    if (p->complaint == NULL)
        event_log(p->address.sentinel, LOG_LEVEL_WARNING, "cannot verify sentinel %s at %s:%u: %s",
                  p->id, p->address.host, p->address.port, complaint);
    free(p->complaint);
    p->complaint = complaint;
}

static const char *password(const struct sentinel *s)
{
    return s->settings.sentinel_pass != NULL ? s->settings.sentinel_pass : s->settings.requirepass;
}

static void on_id(void *owner, struct reply *reply)
{
    struct peer *p = owner;
    p->verified = reply->value.type == RESP_STRING && str_equal(reply->value.text, p->id);
    if (reply->value.type == RESP_ERROR) {
        complain(p, link_complaint(reply, password(p->address.sentinel)));
    } else if (!p->verified) {
        complain(p, must_copy(str_of("another sentinel answers there")));
    } else {
        free(p->complaint);
        p->complaint = NULL;
    }
    sentinel_wake(p->address.sentinel);
}

static void on_version(void *owner, struct reply *reply)
{
    struct peer *p = owner;
    const bool stock = !str_has(reply->value.text, "\nsentinel_version:");
    if (!p->verified || p->stock == stock)
        return;
    p->stock = stock;
    config_changed(p->address.sentinel);
}

static void on_pong(void *owner, struct reply *reply)
{
    struct peer *p = owner;
    struct sentinel *s = p->address.sentinel;
    const bool valid = p->verified && str_equal(reply->value.text, "PONG");
    if (valid && s->now_us > p->link.silent_us + p->ping_period_us / 2)
        sentinel_wake(s);
    link_ponged(&p->link, valid);
    s->watch_us = 0;
}

static void on_link(void *owner, enum link_event event)
{
    struct peer *p = owner;
    struct sentinel *s = p->address.sentinel;
    p->verified &= p->link.open;
    if (!p->link.open || p->address.named)
        s->watch_us = 0;
    if (event == LINK_CHANGED)
        sentinel_wake(s);
    if (event != LINK_DIALLED)
        return;
    if (p->vouched && s->settings.sentinel_user != NULL && password(s) != NULL)
        link_send(&p->link, NULL, p, WORDS("AUTH", s->settings.sentinel_user, password(s)));
    else if (p->vouched && password(s) != NULL)
        link_send(&p->link, NULL, p, WORDS("AUTH", password(s)));
    link_send(&p->link, NULL, p,
              WORDS("CLIENT", "SETNAME", brief("sentinel-%.8s-cmd", s->id).text));
    link_send(&p->link, on_id, p, WORDS("SENTINEL", "MYID"));
    link_send(&p->link, on_version, p, WORDS("INFO", "server"));
}

void peer_init(struct peer *p)
{
    p->link = (struct link){.address = &p->address, .owner = p, .notify = on_link};
    p->ping_period_us = NEVER;
}

void peer_reconnect(struct sentinel *s)
{
    struct peer *p;
    EACH (p, s->peers)
        link_close(&p->link);
}

void peer_step_link(struct peer *p)
{
    struct sentinel *s = p->address.sentinel;
    if (p->link.open && !p->verified && p->link.pending == 0 &&
        due(s, p->link.dialled_us + RETRY_US))
        link_close(&p->link);
    link_step(&p->link, p->complaint != NULL ? RETRY_US : REDIAL_US);
    p->ping_period_us = least(p->ping_period_us, MS(s->tuning.ping_ms));
    if (link_ping_due(&p->link, p->ping_period_us))
        link_send(&p->link, on_pong, p, WORDS("PING"));
}

bool peer_fresh(const struct member *m, int64_t asked_us, int64_t since_us)
{
    const struct group *g = m->group;
    return m->confirmed && m->peer->verified && link_vouches(&m->peer->link, asked_us) &&
           asked_us >= most(since_us, most(g->switched_us, g->sentinel->resumed_us));
}

bool peer_holds_out(const struct member *m)
{
    return m->behind_us != 0 && peer_fresh(m, m->behind_us, 0) && !m->view.suspects &&
           m->view.asked_us >= m->behind_us + RETRY_US;
}

/* What we read of a peer's record of a master or a sentinel. */
struct record {
    struct str ip, port, run_id, flags, silent_ms, state, down_after_ms, epoch, quorum;
};

/* Takes the `size` values of a flat record from `rest`. Missing fields are empty. */
static struct record read_record(struct str *rest, int64_t size)
{
    struct record r = {0};
    const struct {
        const char *name;
        struct str *value;
    } fields[] = {
        {"ip", &r.ip},
        {"port", &r.port},
        {"runid", &r.run_id},
        {"flags", &r.flags},
        {"last-ping-sent", &r.silent_ms},
        {"failover-state", &r.state},
        {"down-after-milliseconds", &r.down_after_ms},
        {"config-epoch", &r.epoch},
        {"quorum", &r.quorum},
    };
    for (; size > 0 && rest->size > 0; size -= 2) {
        const struct str name = resp_next(rest).text, value = resp_next(rest).text;
        for (size_t i = 0; i < COUNT(fields); i++)
            if (str_equal(name, fields[i].name))
                *fields[i].value = value;
    }
    return r;
}

static void take_address(struct peer *p, struct str host, struct str port)
{
    snprintf(p->named_host, sizeof p->named_host, "%.*s", (int)host.size,
             host.size > 0 ? host.data : "");
    p->named_port = 0;
    str_to_int(port, 1, UINT16_MAX, &p->named_port);
}

static void on_record(void *owner, struct reply *reply)
{
    struct member *m = owner;
    struct view *view = &m->draft;
    const struct record r =
        read_record(&reply->rest, reply->value.type == RESP_ARRAY ? reply->value.number : 0);
    int64_t silent_ms = 0;
    *view = (struct view){.asked_us = reply->asked_us};
    take_address(m->peer, r.ip, r.port);
    str_to_id(r.run_id, view->run_id);
    str_to_int(r.silent_ms, 0, INT64_MAX, &silent_ms);
    str_to_int(r.down_after_ms, 0, INT64_MAX, &view->down_after_ms);
    str_to_int(r.quorum, 0, INT64_MAX, &view->quorum);
    view->watches = str_to_int(r.epoch, 0, EPOCH_MAX, &view->epoch);
    view->suspects =
        str_has(r.flags, "s_down") || silent_ms > least(view->down_after_ms / 2, DOUBT_MS);
    if (str_has(r.flags, "failover_in_progress"))
        view->phase = str_equal(r.state, "wait_start") ? PHASE_ELECTING
                      : str_starts(r.state, "reconf_") || str_starts(r.state, "update_")
                          ? PHASE_REPOINTING
                          : PHASE_LEADING;
}

/* A member's word moves the master. An address that is new to us gets our password, so for that
 * the member must be vouched for, unless our master copies that address or we have never reached
 * any server at all. */
static void follow(struct member *m, struct str host, uint16_t port)
{
    struct group *g = m->group;
    struct node *master = node_find(g, host, port);
    const bool lost = g->master->commands.valid_us == 0 && g->history.ids[0][0] == '\0';
    const struct info *info = &g->master->info;
    const bool copied = info->master_port == port && str_equal(host, info->master_host);
    if (master == NULL && (m->peer->vouched || copied || lost))
        master = node_add(g, host, port);
    if (master == NULL)
        return;
    if (master != g->master)
        event_member(m, LOG_LEVEL_WARNING, "+config-update-from", NULL);
    group_switch(g, master, m->view.epoch, false);
}

static void compare_settings(struct member *m)
{
    const struct group_settings *ours = &m->group->settings;
    const bool differs = m->view.watches && (m->view.down_after_ms != ours->down_after_ms ||
                                             m->view.quorum != ours->quorum);
    if (differs == m->differs)
        return;
    m->differs = differs;
    const struct brief detail =
        brief("#down-after-milliseconds %" PRId64 " (ours %" PRId64 ") quorum %" PRId64
              " (ours %" PRId64 ")",
              m->view.down_after_ms, ours->down_after_ms, m->view.quorum, ours->quorum);
    event_member(m, LOG_LEVEL_WARNING, differs ? "+config-mismatch" : "-config-mismatch",
                 differs ? detail.text : NULL);
}

/* Unvoted failovers can give one epoch two masters. We yield to the one that is up, then to the one
 * that more sentinels name, then to the lesser address, so that all choose alike. */
static bool outranked(const struct member *rival)
{
    const struct group *g = rival->group;
    const struct member *m;
    int64_t lead = -1;
    if (g->config_epoch == 0)
        return false;
    if (rival->view.suspects != (g->master->down_us != 0))
        return !rival->view.suspects;
    EACH (m, g->members) {
        if (peer_fresh(m, m->view.asked_us, 0))
            lead += m->view.disputes - m->view.agrees;
        else if (m->confirmed && link_responsive(&m->peer->link))
            return false;
    }
    const int order = strcmp(rival->peer->named_host, address_host(&g->master->address));
    if (lead != 0)
        return lead > 0;
    return order != 0 ? order < 0 : rival->peer->named_port < g->master->address.port;
}

/* While it repoints replicas, stock pairs the new epoch with the old address in its record, so the
 * address is then taken from this later reply. At other times that could be a later epoch's. */
static void on_address(void *owner, struct reply *reply)
{
    struct member *m = owner;
    struct group *g = m->group;
    struct peer *p = m->peer;
    if (m->draft.phase == PHASE_REPOINTING) {
        const struct str new_host = resp_next(&reply->rest).text;
        take_address(p, new_host, resp_next(&reply->rest).text);
    }
    const struct str host = str_of(p->named_host);
    const int64_t port = p->named_port;
    if (port == 0 || !str_is_host(host) || !m->draft.watches)
        m->draft = (struct view){.asked_us = reply->asked_us};
    if (m->draft.phase != m->view.phase)
        m->phase_us = g->sentinel->now_us;
    m->view = m->draft;
    if (m->view.epoch > g->config_epoch && election_see_epoch(g->sentinel, m->view.epoch))
        follow(m, host, (uint16_t)port);
    const char *run_id = g->master->info.run_id;
    m->view.agrees = node_find(g, host, port) == g->master || same_id(m->view.run_id, run_id) ||
                     same_id(m->view.run_id, g->master->run_id);
    g->history.unshared &= !same_id(m->view.run_id, run_id);
    m->view.disputes = m->view.watches && !m->view.agrees && m->view.epoch == g->config_epoch &&
                       m->view.phase == PHASE_IDLE;
    if (m->view.disputes && outranked(m))
        follow(m, host, (uint16_t)port);
    if (!m->view.watches || m->view.epoch >= g->config_epoch)
        m->behind_us = 0;
    else if (m->behind_us == 0 || !peer_fresh(m, m->behind_us, 0))
        m->behind_us = m->view.asked_us;

    compare_settings(m);
    group_wake(g);
}

static void on_opinion(void *owner, struct reply *reply)
{
    struct member *m = owner;
    const bool valid = reply->value.type == RESP_ARRAY && reply->value.number == 3;
    const struct resp_value down = resp_next(&reply->rest), leader = resp_next(&reply->rest),
                            epoch = resp_next(&reply->rest);
    m->answered_us = m->group->sentinel->now_us;
    m->opinion_us = reply->asked_us;
    m->says_down = valid && down.type == RESP_INTEGER && down.number == 1;
    m->backs_us = false;
    if (valid && epoch.type == RESP_INTEGER &&
        election_see_epoch(m->group->sentinel, epoch.number) &&
        str_to_id(leader.text, m->voted_for)) {
        m->vote_epoch = epoch.number;
        m->backs_us = same_id(m->voted_for, m->group->sentinel->id);
    }
    group_wake(m->group);
}

void peer_ask(struct member *m, int64_t since_us, int64_t period_us)
{
    struct group *g = m->group;
    struct sentinel *s = g->sentinel;
    struct link *l = &m->peer->link;
    const bool standing = g->attempt.stage != STAGE_IDLE;
    const bool stale = !peer_fresh(m, m->sent_us, since_us);
    const bool pending = link_vouches(l, m->sent_us) && m->opinion_us != m->sent_us;
    const bool vote_unasked = standing && m->sent_us < g->attempt.stood_us;
    if (!m->confirmed || !m->peer->verified || (pending && !vote_unasked) ||
        !(stale || vote_unasked || due(s, m->answered_us + period_us)))
        return;
    const struct address *master = &g->master->address;
    const int64_t epoch = standing ? g->attempt.epoch : s->current_epoch;
    m->sent_us = s->now_us;
    link_send(l, on_record, m, WORDS("SENTINEL", "MASTER", g->name));
    link_send(l, on_address, m, WORDS("SENTINEL", "GET-MASTER-ADDR-BY-NAME", g->name));
    /* Asking by address makes it search all its groups, so we do that only when it matters. */
    if (!standing && g->master->down_us == 0)
        link_send(l, on_opinion, m, WORDS("PING"));
    else
        link_send(l, on_opinion, m,
                  WORDS("SENTINEL", "IS-MASTER-DOWN-BY-ADDR", address_host(master),
                        decimal(master->port).text, decimal(epoch).text, standing ? s->id : "*"));
}

bool peer_ask_all(struct group *g, int64_t since_us)
{
    bool heard = true;
    struct member *m;
    EACH (m, g->members) {
        peer_ask(m, since_us, NEVER);
        heard &= !m->confirmed || peer_fresh(m, m->view.asked_us, since_us) ||
                 !link_responsive(&m->peer->link) || m->peer->complaint != NULL;
    }
    return heard;
}

static void drop(struct member *m, const char *event)
{
    if (m->confirmed) {
        event_member(m, LOG_LEVEL_NOTICE, event, NULL);
        config_changed(m->group->sentinel);
    }
    member_remove(m);
}

bool peer_forget(struct group *g, struct str id)
{
    const bool found = member_find(g, id) != NULL;
    for (struct member *m; (m = member_find(g, id)) != NULL;)
        drop(m, "-sentinel");
    return found;
}

/* One id is one member, and so is one address: a newcomer takes the place of whoever had either.
 * While both still answer with one id, the newcomer stays out, so that no vote counts twice. */
static void confirm(struct member *m)
{
    struct group *g = m->group;
    const struct address *at = &m->peer->address;
    struct member *old;
    EACH (old, g->members)
        if (old->confirmed && same_id(old->peer->id, m->peer->id) &&
            (old->peer->verified || (old->peer->vouched && !m->peer->vouched)))
            return;
    bool moved = false, replaces = false, vacancy = false;
    for (struct member *next = g->members; (old = next) != NULL;) {
        const bool same = same_id(old->peer->id, m->peer->id);
        next = old->next;
        vacancy |= old->confirmed && !(old->peer->verified && link_responsive(&old->peer->link));
        if (old == m || !(same || address_is(&old->peer->address, str_of(at->ip), at->port)))
            continue;
        moved |= same && old->confirmed;
        replaces |= old->confirmed;
        drop(old, same ? "-dup-sentinel" : "+sentinel-invalid-addr");
    }
    m->confirmed = true;
    m->joined_us = vacancy && !replaces ? g->sentinel->now_us : 0;
    config_changed(g->sentinel);
    if (moved)
        event_emit(g->sentinel, g, LOG_LEVEL_NOTICE, "+sentinel-address-switch",
                   "master %s %s %u ip %s port %u for %s", g->name,
                   address_host(&g->master->address), g->master->address.port, address_host(at),
                   at->port, m->peer->id);
    else
        event_member(m, LOG_LEVEL_NOTICE, "+sentinel", NULL);
}

static void on_members(void *owner, struct reply *reply)
{
    struct member *m = owner;
    const struct member *retiring = m->group->retiring;
    if (retiring == NULL || reply->value.type != RESP_ARRAY)
        return;
    for (int64_t i = 0; i < reply->value.number; i++) {
        const int64_t size = resp_next(&reply->rest).number;
        const struct record r = read_record(&reply->rest, size);
        if (str_equal(r.run_id, retiring->peer->id) && !str_has(r.flags, "s_down"))
            return;
    }
    m->misses_us = reply->asked_us;
    group_wake(m->group);
}

/* The first newcomer that arrived after a member fell silent, if that was long ago. */
static struct member *successor(struct member *gone)
{
    struct group *g = gone->group;
    const struct link *l = &gone->peer->link;
    struct member *m, *first = NULL;
    if (!gone->confirmed || gone->down_us == 0)
        return NULL;
    EACH (m, g->members) {
        if (m->confirmed && m->peer->stock)
            return NULL;
        if (m != gone && m->joined_us > l->valid_us &&
            (first == NULL || m->joined_us < first->joined_us))
            first = m;
    }
    const int64_t heard_us = most(l->silent_us, gone->hello_us);
    return first != NULL && due(g->sentinel, heard_us + 10 * MS(g->settings.down_after_ms)) ? first
                                                                                            : NULL;
}

/* Drops replaced members one at a time, each when a majority misses it too. */
static void retire(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct member *m, *gone = NULL;
    EACH (m, g->members)
        if (successor(m) != NULL &&
            (gone == NULL || m->peer->link.valid_us < gone->peer->link.valid_us))
            gone = m;
    if (gone == NULL || g->attempt.stage != STAGE_IDLE)
        return;
    const bool ask = gone != g->retiring || due(s, g->retiring_us + RETRY_US);
    int64_t agreeing = 1;
    if (ask) {
        g->retiring = gone;
        g->retiring_us = s->now_us;
    }
    EACH (m, g->members) {
        if (ask && m->confirmed && m->peer->verified)
            link_send(&m->peer->link, on_members, m, WORDS("SENTINEL", "SENTINELS", g->name));
        agreeing += peer_fresh(m, m->misses_us, g->retiring_us);
    }
    if (agreeing > election_headcount(g).total / 2) {
        successor(gone)->joined_us = 0;
        drop(gone, "-sentinel");
    }
}

/* After RESET, members that a sound master has not relayed are forgotten at last, unless that
 * would hand the majority to what was a minority. */
static void drop_reserved_members(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct member *m;
    int64_t total = 1, seen = 1;
    const int64_t since_us = most(most(g->reset_us, g->switched_us), g->master->hellos.dialled_us);
    if (g->reset_us == 0 || !due(s, since_us + 2 * MS(s->tuning.hello_ms)) ||
        g->fitness != FIT_SOUND || g->master->commands.valid_us < since_us + MS(s->tuning.hello_ms))
        return;
    EACH (m, g->members) {
        total += m->confirmed;
        seen += member_listed(m);
    }
    if (seen <= total / 2)
        return;
    for (struct member *next = g->members; (m = next) != NULL;) {
        next = m->next;
        if (m->reserved)
            drop(m, "-sentinel");
    }
    g->reset_us = 0;
}

/* With its announcer out of our reach, a known server can prove its own promotion. */
static void check_rumour(struct group *g)
{
    struct node *n = g->rumour;
    if (n == NULL || !monitor_sample(n, g->rumour_us, NEVER))
        return;
    g->rumour = NULL;
    if (n != g->master && n->info.role == ROLE_MASTER && same_id(n->run_id, n->info.run_id) &&
        same_id(n->info.replid2, g->history.ids[0]))
        group_switch(g, n, g->rumour_epoch, false);
}

static void step_member(struct member *m)
{
    struct group *g = m->group;
    struct sentinel *s = g->sentinel;
    struct peer *p = m->peer;
    const int64_t down_after_us = MS(g->settings.down_after_ms);
    p->ping_period_us = least(p->ping_period_us, down_after_us);
    const bool down = link_down(&p->link, m->down_us, down_after_us);
    if (down != (m->down_us != 0)) {
        m->down_us = down ? s->now_us : 0;
        event_member(m, LOG_LEVEL_WARNING, down ? "+sdown" : "-sdown", NULL);
    }
    if (!p->verified)
        return;
    if (m->hello_sent_us < most(g->hello_us, p->link.dialled_us) ||
        due_again(s, m->hello_sent_us, MS(s->tuning.hello_ms))) {
        struct buf hello = {0};
        hello_write(&hello, g, &p->link);
        link_send(&p->link, NULL, m, WORDS("PUBLISH", HELLO_CHANNEL, hello.data));
        m->hello_sent_us = s->now_us;
        buf_free(&hello);
    }
    const int64_t period_us = MS(s->tuning.info_ms);
    peer_ask(m, most(m->hint_us, s->now_us / period_us * period_us),
             m->behind_us != 0 ? RETRY_US : NEVER);
}

void peer_step(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct member *m;
    EACH (m, g->members)
        if (!m->confirmed && m->peer->verified)
            confirm(m);
    for (struct member *next = g->members; (m = next) != NULL;) {
        next = m->next;
        if (m->confirmed)
            step_member(m);
        else if (due(s, most(m->hello_us, s->resumed_us) + peer_hello_life_us(s)))
            member_remove(m);
    }
    if (s->twin != NULL && s->now_us > s->twin_us + peer_hello_life_us(s)) {
        free(s->twin);
        s->twin = NULL;
    }
    check_rumour(g);
    retire(g);
    drop_reserved_members(g);
}
