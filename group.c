/* The lifetime of the sentinel's groups, nodes and members, and the step that drives them. */
#include "group.h"

#include "client.h"
#include "election.h"
#include "event.h"
#include "failover.h"
#include "monitor.h"
#include "peer.h"
#include "reconcile.h"

#include <stdlib.h>

#define LATE_US MS(20)
#define STALL_US MS(250)
#define RUSH_US MS(150)
#define SERVING_US MS(500)
#define FIRST_STEP_US MS(2) /* so that dialling does not hold up the save that MONITOR awaits */

struct node *node_find(const struct group *g, struct str host, int64_t port)
{
    struct node *n;
    if (g->master != NULL && address_is(&g->master->address, host, port))
        return g->master;
    EACH (n, g->nodes)
        if (address_is(&n->address, host, port))
            return n;
    return NULL;
}

static bool make_room(struct group *g)
{
    struct node *n, *deadest = NULL;
    size_t count = 0;
    EACH (n, g->nodes) {
        count++;
        if (n != g->master && n != g->fence.node && n->commands.lost_us != 0 && !n->commands.open &&
            (deadest == NULL || n->commands.lost_us < deadest->commands.lost_us))
            deadest = n;
    }
    if (count == NODES_MAX && deadest != NULL)
        node_remove(deadest);
    return count < NODES_MAX || deadest != NULL;
}

struct node *node_add(struct group *g, struct str host, uint16_t port)
{
    struct node *n = node_find(g, host, port), **last = &g->nodes;
    if (n != NULL || !make_room(g))
        return n;
    while (*last != NULL)
        last = &(*last)->next;
    n = *last = must_alloc(sizeof *n);
    n->group = g;
    address_init(&n->address, g->sentinel, host, port);
    monitor_init_node(n);
    group_wake(g);
    return n;
}

void node_remove(struct node *n)
{
    struct group *g = n->group;
    UNLINK(struct node, g->nodes, n);
    if (g->plan.target == n || g->attempt.target == n || g->attempt.heir == n)
        failover_cancel(g);
    if (g->rumour == n)
        g->rumour = NULL;
    if (g->fence.node == n)
        g->fence.node = NULL;
    g->sentinel->links_down -= n->counted_down;
    g->sentinel->info_bytes -= str_of(n->info_text).size;
    link_free(&n->commands);
    link_free(&n->hellos);
    address_free(&n->address);
    free(n->info_text);
    free(n->complaint);
    free(n);
}

bool node_listed(const struct node *n)
{
    return n != n->group->master && !n->reserved && !n->alias;
}

static struct peer *peer_acquire(struct sentinel *s, const char *id, struct str host, uint16_t port)
{
    struct peer *p;
    EACH (p, s->peers)
        if (strcmp(p->id, id) == 0 && address_is(&p->address, host, port))
            return p;
    p = must_alloc(sizeof *p);
    p->next = s->peers;
    s->peers = p;
    str_to_id(str_of(id), p->id);
    address_init(&p->address, s, host, port);
    peer_init(p);
    return p;
}

struct member *member_add(struct group *g, const char *id, struct str host, uint16_t port)
{
    struct member **last = &g->members;
    size_t count = 0;
    for (; *last != NULL; last = &(*last)->next, count++)
        if (strcmp((*last)->peer->id, id) == 0 && address_is(&(*last)->peer->address, host, port))
            return *last;
    if (count == MEMBERS_MAX)
        return NULL;
    struct member *m = *last = must_alloc(sizeof *m);
    m->group = g;
    m->peer = peer_acquire(g->sentinel, id, host, port);
    m->peer->users++;
    group_wake(g);
    return m;
}

struct member *member_find(const struct group *g, struct str id)
{
    struct member *m = g->members;
    while (m != NULL && !str_equal(id, m->peer->id))
        m = m->next;
    return m;
}

/* Its peer may be in the middle of a reply, and is freed by the next step. */
void member_remove(struct member *m)
{
    struct group *g = m->group;
    UNLINK(struct member, g->members, m);
    if (g->retiring == m)
        g->retiring = NULL;
    link_forget(&m->peer->link, m);
    m->peer->users--;
    m->peer->ping_period_us = NEVER;
    group_wake(g);
    free(m);
}

bool member_listed(const struct member *m)
{
    return m->confirmed && !m->reserved;
}

static void free_unused_peers(struct sentinel *s)
{
    for (struct peer **at = &s->peers; *at != NULL;) {
        struct peer *p = *at;
        if (p->users > 0) {
            at = &p->next;
            continue;
        }
        *at = p->next;
        link_free(&p->link);
        address_free(&p->address);
        free(p->complaint);
        free(p);
    }
}

/* The index of the first group whose name is not less than `name`. */
static size_t group_index(const struct sentinel *s, struct str name)
{
    size_t low = 0, high = s->group_count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strncmp(s->groups[middle]->name, name.data, name.size) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct group *group_find(const struct sentinel *s, struct str name)
{
    const size_t i = name.size == 0 ? 0 : group_index(s, name);
    return i < s->group_count && str_equal(name, s->groups[i]->name) ? s->groups[i] : NULL;
}

static struct group **bucket(struct sentinel *s, const char *ip, int64_t port)
{
    return &s->by_address[1 + str_digest((uint16_t)port, str_of(ip)) % (ADDRESS_BUCKETS - 1)];
}

struct group *group_at(struct sentinel *s, struct str host, int64_t port, const struct group *after)
{
    char ip[IP_SIZE] = "";
    str_to_ip(host, ip);
    const bool among_names = after != NULL && after->master->address.named;
    struct group *const lists[] = {after != NULL ? after->next : *bucket(s, ip, port),
                                   among_names ? NULL : s->by_address[0]};
    struct group *g;
    for (size_t i = 0; i < COUNT(lists); i++)
        EACH (g, lists[i])
            if (address_is(&g->master->address, host, port))
                return g;
    return NULL;
}

void group_set_master(struct group *g, struct node *master)
{
    const struct address *a = &master->address;
    if (g->bucket != NULL)
        UNLINK(struct group, *g->bucket, g);
    g->master = master;
    g->bucket = a->named ? g->sentinel->by_address : bucket(g->sentinel, a->ip, a->port);
    g->next = *g->bucket;
    *g->bucket = g;
}

/* Moves a group up or down the heap, from its slot to where `wake_us` belongs. */
static void schedule(struct group *g, int64_t wake_us)
{
    struct group **heap = g->sentinel->agenda;
    const size_t count = g->sentinel->group_count;
    for (size_t to;; g->slot = to) {
        to = 2 * g->slot + 1;
        to += to + 1 < count && heap[to + 1]->wake_us < heap[to]->wake_us;
        if (g->slot > 0 && heap[(g->slot - 1) / 2]->wake_us > wake_us)
            to = (g->slot - 1) / 2;
        else if (to >= count || heap[to]->wake_us >= wake_us)
            break;
        heap[g->slot] = heap[to];
        heap[g->slot]->slot = g->slot;
    }
    heap[g->slot] = g;
    g->wake_us = wake_us;
}

struct group *group_add(struct sentinel *s, struct str name, struct str host, uint16_t port)
{
    struct group *g = must_alloc(sizeof *g);
    g->sentinel = s;
    g->name = must_copy(name);
    const size_t i = group_index(s, str_of(g->name));
    s->groups = must_resize(s->groups, (s->group_count + 1) * sizeof *s->groups);
    s->agenda = must_resize(s->agenda, (s->group_count + 1) * sizeof *s->agenda);
    memmove(s->groups + i + 1, s->groups + i, (s->group_count - i) * sizeof *s->groups);
    s->groups[i] = g;
    g->slot = s->group_count++;
    schedule(g, NEVER);
    config_init_group(g);
    group_set_master(g, node_add(g, host, port));
    schedule(g, s->now_us + FIRST_STEP_US);
    return g;
}

void group_announce(const struct group *g)
{
    event_node(g->master, LOG_LEVEL_WARNING, "+monitor",
               brief("quorum %d", (int)g->settings.quorum).text);
}

void group_remove(struct group *g)
{
    struct sentinel *s = g->sentinel;
    failover_cancel(g);
    s->masters_down -= g->counted_down;
    for (struct member *m = g->members, *next; m != NULL; m = next) {
        next = m->next;
        member_remove(m);
    }
    for (struct node *n = g->nodes, *next; n != NULL; n = next) {
        next = n->next;
        node_remove(n);
    }
    const size_t i = group_index(s, str_of(g->name));
    memmove(s->groups + i, s->groups + i + 1, (--s->group_count - i) * sizeof *s->groups);
    struct group *last = s->agenda[s->group_count];
    last->slot = g->slot;
    if (last != g)
        schedule(last, last->wake_us);
    UNLINK(struct group, *g->bucket, g);
    config_free_group(g);
    free(g->name);
    free(g);
}

/* Groups are stepped in the order in which they were woken, and at most once in a turn. */
void group_wake(struct group *g)
{
    struct sentinel *s = g->sentinel;
    s->watch_us = 0;
    if (g->wake_us > s->now_us + 1)
        schedule(g, s->now_us + 1);
}

void group_reconfigured(struct group *g, bool reconnect)
{
    struct node *n;
    struct member *m;
    EACH (n, g->nodes) {
        if (reconnect) {
            link_close(&n->commands);
            link_close(&n->hellos);
            n->balked_us = 0;
        }
    }
    EACH (m, g->members) {
        m->sent_us = 0;
        m->peer->ping_period_us = NEVER;
    }
    group_wake(g);
}

void group_reset(struct group *g)
{
    struct node *n;
    struct member *m;
    EACH (n, g->nodes)
        n->reserved = n != g->master;
    EACH (m, g->members)
        m->reserved = true;
    g->reset_us = g->sentinel->now_us;
    group_wake(g);
    event_node(g->master, LOG_LEVEL_WARNING, "+reset-master", NULL);
}

static void record_outcome(struct group *g, const struct node *old, bool led)
{
    struct sentinel *s = g->sentinel;
    const int64_t signs_us[] = {old->commands.silent_us, old->down_us, g->plan.since_us,
                                g->vote_epoch == g->config_epoch ? g->voted_us : 0};
    int64_t began_us = s->now_us;
    for (size_t i = 0; i < COUNT(signs_us); i++)
        if (signs_us[i] != 0)
            began_us = least(began_us, signs_us[i]);
    g->outcome.count++;
    g->outcome.wall_ms = os_wall_ms(s->os);
    g->outcome.duration_us = s->now_us - began_us;
    g->outcome.duration_sum_us += g->outcome.duration_us;
    g->outcome.led = led;
}

void group_switch(struct group *g, struct node *master, int64_t epoch, bool led)
{
    struct sentinel *s = g->sentinel;
    struct node *old = g->master, *n;
    g->config_epoch = epoch;
    s->current_epoch = most(s->current_epoch, epoch);
    g->switched_us = g->hello_us = s->now_us;
    g->odown_us = g->ready_us = g->retry_us = g->failures = g->repointing_us = 0;
    g->rumour = NULL;
    g->fitness = FIT_UNPROVEN;
    config_save(s, HASTE_URGENT);
    group_wake(g);
    if (master != old)
        record_outcome(g, old, led);
    failover_cancel(g);
    if (master == old)
        return;

    group_set_master(g, master);
    /* What we took for the master while the others moved on may have been anybody's server. */
    old->was_master = led || !g->history.unshared;
    if (!old->was_master) {
        g->history = (struct history){0};
        old->run_id[0] = '\0';
        old->had_aof = false;
    }
    g->history.unshared = false;
    /* The leader chose a process that we had seen before we voted, whatever it holds. */
    if (master->info_us != 0 &&
        (led || (g->vote_epoch == epoch && master->rebooted_us < g->voted_us)))
        memcpy(master->run_id, master->info.run_id, ID_SIZE);
    EACH (n, g->nodes) {
        n->reserved &= n->was_master && n != master;
        n->stray_us = 0;
        n->repoint = REPOINT_NONE;
    }
    /* The leader has just heard from it, whatever we last saw. */
    master->down_us = old->down_us = 0;
    master->alias = master->quarantined = master->was_master = false;
    if (master->commands.silent_us != 0)
        master->commands.silent_us = s->now_us;
    event_emit(s, g, LOG_LEVEL_WARNING, "+switch-master", "%s %s %u %s %u", g->name,
               address_host(&old->address), old->address.port, address_host(&master->address),
               master->address.port);
    EACH (n, g->nodes)
        if (node_listed(n))
            event_node(n, LOG_LEVEL_NOTICE, "+slave", NULL);
    event_reconfigure_clients(g, old, led);
}

static void group_step(struct group *g)
{
    struct sentinel *s = g->sentinel;
    s->due_us = NEVER;
    schedule(g, NEVER);
    monitor_step(g);
    election_step(g);
    failover_step(g);
    reconcile_step(g);
    peer_step(g);
    schedule(g, least(g->wake_us, s->due_us));
}

/* Until when a group gives way to other groups' failovers, or 0 if it has concerns of its own. */
static int64_t yields_until_us(const struct group *g)
{
    const struct sentinel *s = g->sentinel;
    const struct link *l = &g->master->commands;
    if (s->now_us >= s->rush_us || s->group_count <= FEW_GROUPS || !l->open || !group_sound(g) ||
        g->attempt.stage != STAGE_IDLE || g->plan.since_us != 0 || g->repointing_us != 0 ||
        g->fence.node != NULL || g->fence.probe_us != 0 ||
        (l->silent_us != 0 && !l->ping_waits)) /* its PING went with a hello, and may be stuck */
        return 0;
    return least(s->rush_us,
                 l->silent_us != 0 ? l->silent_us + MS(g->settings.down_after_ms) : NEVER);
}

static int64_t first_wake_us(const struct sentinel *s)
{
    return s->group_count > 0 ? s->agenda[0]->wake_us : NEVER;
}

static void watch(struct sentinel *s)
{
    struct peer *p;
    s->watch_us = s->due_us = NEVER;
    free_unused_peers(s);
    EACH (p, s->peers)
        peer_step_link(p);
    const int64_t began_us = s->now_us, peers_us = s->due_us;
    /* After that many, their traffic goes out and replies come in. Each such turn costs a poll() of
     * every master, so short ones are kept for when clients want their share. */
    const bool shared = s->group_count > FEW_GROUPS && s->now_us < s->served_us + SERVING_US;
    const int steps_max = shared ? FEW_GROUPS / 4 : FEW_GROUPS;
    for (int steps = 0; steps < steps_max && first_wake_us(s) <= began_us;) {
        struct group *g = s->agenda[0];
        const int64_t until_us = yields_until_us(g);
        if (until_us > s->now_us) {
            schedule(g, until_us);
        } else {
            group_step(g);
            steps++;
        }
    }
    s->watch_us = least(s->watch_us, least(peers_us, first_wake_us(s)));
}

static void excuse(struct link *l, int64_t since_us, int64_t gap_us)
{
    if (l->silent_us != 0 && l->silent_us >= since_us)
        l->silent_us = least(l->silent_us + gap_us, l->address->sentinel->now_us);
}

/* Time for which we were not running is nobody else's silence. After a short delay, only what the
 * last step queued may have left late. After a stall the servers may have stood still too. */
static void notice_delay(struct sentinel *s)
{
    const int64_t gap_us = s->now_us - s->stepped_us;
    s->delay_us = s->stepped_us == 0 ? 0 : most(s->now_us - most(s->planned_us, s->stepped_us), 0);
    s->delay_max_us = most(s->delay_max_us, s->delay_us);
    if (s->delay_us < LATE_US)
        return;
    const int64_t since_us = s->delay_us >= STALL_US ? 0 : s->stepped_us;
    struct node *n;
    struct peer *p;
    for (size_t i = 0; i < s->group_count; i++)
        EACH (n, s->groups[i]->nodes)
            excuse(&n->commands, since_us, gap_us);
    EACH (p, s->peers)
        excuse(&p->link, since_us, gap_us);
    if (s->delay_us >= STALL_US)
        s->resumed_us = s->now_us;
    if (gap_us >= MS(s->tuning.tilt_trigger_ms)) {
        s->tilt_us = s->now_us;
        event_emit(s, NULL, LOG_LEVEL_WARNING, "+tilt", "#tilt mode entered");
    }
}

int64_t sentinel_step(struct sentinel *s)
{
    sentinel_tick(s);
    notice_delay(s);
    const int64_t began_us = s->now_us;
    if (s->watch_us <= s->now_us)
        watch(s);
    s->due_us = NEVER;
    if (s->tilt_us != 0 && due(s, s->tilt_us + MS(s->tuning.tilt_ms))) {
        s->tilt_us = 0;
        event_emit(s, NULL, LOG_LEVEL_WARNING, "-tilt", "#tilt mode exited");
        sentinel_wake(s);
    }
    client_step(s);
    event_step(s);
    config_step(s);
    s->stepped_us = began_us;
    s->due_us = least(s->due_us, s->watch_us);
    return s->planned_us = s->due_us;
}

void sentinel_tick(struct sentinel *s)
{
    s->now_us = most(os_now_us(s->os), s->now_us + 1);
}

void sentinel_rush(struct sentinel *s)
{
    if (s->now_us >= s->rush_us + RUSH_US)
        s->rush_us = s->now_us + RUSH_US;
}

void sentinel_wake(struct sentinel *s)
{
    s->watch_us = 0;
    for (size_t i = 0; i < s->group_count; i++)
        group_wake(s->groups[i]);
}

void sentinel_init(struct sentinel *s, struct os *os, struct net *net)
{
    *s = (struct sentinel){.os = os, .net = net};
    s->tuning = (struct tuning){.info_ms = 10000,
                                .ping_ms = 1000,
                                .ask_ms = 500,
                                .hello_ms = 2000,
                                .default_down_after_ms = 30000,
                                .default_failover_timeout_ms = 180000,
                                .tilt_trigger_ms = 2000,
                                .tilt_ms = 100,
                                .repoint_timeout_ms = 10000,
                                .link_timeout_ms = 3000,
                                .election_timeout_ms = 2500,
                                .script_runtime_ms = 60000,
                                .script_retry_ms = 30000};
    sentinel_tick(s);
    s->started_us = s->now_us;
    config_init(s);
    event_init(s);
    client_init(s);
}

void sentinel_free(struct sentinel *s)
{
    while (s->group_count > 0)
        group_remove(s->groups[s->group_count - 1]);
    free_unused_peers(s);
    client_free(s);
    event_free(s);
    config_free(s);
    free(s->groups);
    free(s->agenda);
    free(s->twin);
}
