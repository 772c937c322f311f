#include "reconcile.h"

#include "election.h"
#include "event.h"
#include "monitor.h"
#include "peer.h"
#include "select.h"

#include <inttypes.h>

#define UNVOTED_US MS(8000)   /* stock's time for news of an unvoted failover to arrive */
#define DEFERENCE_US MS(1000) /* others leave repointing to the leader for this long */
#define REORDER_US MS(1000)
#define FENCE_MIN_US MS(2000)
#define FENCE_LEAD_US MS(1400) /* one PING period, and the probe */
#define FENCE_PROBE_US MS(250)

static void on_rewrite(void *owner, struct reply *reply)
{
    struct node *n = owner;
    const bool failed = reply->value.type == RESP_ERROR;
    if (failed && !n->rewrite_failed)
        event_log(n->group->sentinel, LOG_LEVEL_WARNING, "the role of %s:%u was not saved: %.*s",
                  n->address.host, n->address.port, QUOTED(reply->value.text));
    n->rewrite_failed = failed;
}

static void drop_clients(struct node *n)
{
    monitor_send(n, &n->commands, NULL, WORDS("CLIENT", "KILL", "TYPE", "normal"));
    monitor_send(n, &n->commands, NULL, WORDS("CLIENT", "KILL", "TYPE", "pubsub"));
}

static void on_order(void *owner, struct reply *reply)
{
    struct node *n = owner;
    const bool refused = reply->value.type == RESP_ERROR;
    if (!refused && n->owes_kill)
        drop_clients(n);
    n->owes_kill = refused;
    n->balked_us = refused ? n->group->sentinel->now_us : 0;
    monitor_note(n, reply);
}

static void follow(struct node *n, const char *host, const char *port)
{
    monitor_send(n, &n->commands, on_order, WORDS("SLAVEOF", host, port));
}

/* A pipeline, not MULTI, so that a refused extra cannot block the change. Once a server has
 * refused the change itself, its clients are dropped only after it has obeyed. */
void reconcile_order(struct node *n, const struct node *upstream)
{
    sentinel_tick(n->group->sentinel);
    if (upstream == NULL)
        follow(n, "NO", "ONE");
    else if (upstream == n)
        follow(n, "127.0.0.1", "0");
    else
        follow(n, address_host(&upstream->address), decimal(upstream->address.port).text);
    if (!n->owes_kill && (upstream != NULL || n->info.role != ROLE_MASTER))
        drop_clients(n);
    if (upstream != n)
        monitor_send(n, &n->commands, on_rewrite, WORDS("CONFIG", "REWRITE"));
    monitor_resample(n);
    n->ordered_us = n->group->sentinel->now_us;
}

static void on_pause(void *owner, struct reply *reply)
{
    struct node *n = owner;
    n->may_not_pause = reply->value.type == RESP_ERROR;
    monitor_note(n, reply);
}

void reconcile_pause(struct node *n, bool pause)
{
    if (pause) {
        monitor_send(n, &n->commands, on_pause,
                     WORDS("CLIENT", "PAUSE", decimal(PAUSE_LEASE_US / 1000).text, "WRITE"));
        monitor_resample(n);
    } else {
        monitor_send(n, &n->commands, NULL, WORDS("CLIENT", "UNPAUSE"));
    }
}

/* Whether we can see that a replica-to-be is not in its role. */
static bool astray(const struct node *n)
{
    return n != n->group->master && !n->alias && n->down_us == 0 && !n->info.loading &&
           link_vouches(&n->commands, n->info_asked_us) && select_upstream(n) != n->group->master;
}

/* A master that no epoch we know has deposed may be someone's unvoted failover. So may one that
 * was deposed and has been promoted again. */
static bool rogue(const struct node *n)
{
    const bool continues =
        same_id(n->info.replid2, n->group->history.ids[0]) && same_id(n->run_id, n->info.run_id);
    return n != n->group->master && n->info.role == ROLE_MASTER &&
           (continues || (!n->was_master && same_id(n->run_id, n->info.run_id)));
}

/* Whether it takes up one of the `parallel-syncs`. One that cannot even connect soon stops. */
static bool syncing(const struct node *n)
{
    const struct group *g = n->group;
    const bool copying = n->info.syncing || n->info.loading;
    const int64_t limit_ms =
        copying ? g->settings.failover_timeout_ms : g->sentinel->tuning.repoint_timeout_ms;
    if (n == g->master || n->alias || n->down_us != 0 || n->commands.refused)
        return false;
    if (n->ordered_us > n->info_asked_us && n->ordered_us > g->switched_us)
        return link_responsive(&n->commands);
    return select_upstream(n) == g->master && !n->info.link_up &&
           !due(g->sentinel, n->role_us + MS(limit_ms));
}

static void put_in_role(struct node *n)
{
    struct group *g = n->group;
    struct sentinel *s = g->sentinel;
    const bool leading = g->repointing_us != 0, master = n->info.role == ROLE_MASTER;
    const struct node *upstream = select_upstream(n);
    const struct member *m;
    if (n->stray_us == 0)
        n->stray_us = leading ? g->switched_us : s->now_us;
    int64_t since_us = n->stray_us + (leading || master ? 0 : DEFERENCE_US);
    if (n->ordered_us > g->switched_us && n->ordered_us > n->role_us)
        since_us = most(since_us, n->ordered_us + REORDER_US);
    if (!due(s, since_us))
        return;
    since_us = most(since_us, n->commands.dialled_us);
    const int64_t sample_us = most(since_us, s->now_us - ANSWER_LIFE_US);
    const enum consent consent = election_consent(g, since_us);
    bool ready = monitor_sample(g->master, sample_us, ANSWER_LIFE_US / 2);
    ready &= monitor_sample(n, sample_us, ANSWER_LIFE_US / 2);
    ready &= master || leading || monitor_sample_replicas(g, sample_us, NEVER);
    EACH (m, g->members)
        ready &= master || m->view.phase != PHASE_REPOINTING || !m->peer->verified;
    const bool doubtful = !leading && (rogue(n) || (upstream != NULL && rogue(upstream)));
    const bool backed =
        consent == CONSENT_ALL ||
        (leading && g->repointing_unvoted && peer_ask_all(g, sample_us)) ||
        (consent == CONSENT_MAJORITY && (!doubtful || due(s, n->stray_us + UNVOTED_US)));
    if (!ready || !backed)
        return;
    n->repoint = leading && !n->was_master && !master ? REPOINT_SENT : REPOINT_NONE;
    event_node(n, LOG_LEVEL_NOTICE,
               n->repoint == REPOINT_SENT ? "+slave-reconf-sent"
               : master || leading        ? "+convert-to-slave"
                                          : "+fix-slave-config",
               NULL);
    reconcile_order(n, g->master);
}

static void report_progress(struct node *n)
{
    if (n->repoint == REPOINT_SENT && select_upstream(n) == n->group->master) {
        n->repoint = REPOINT_SYNCING;
        event_node(n, LOG_LEVEL_NOTICE, "+slave-reconf-inprog", NULL);
    }
    if (n->repoint == REPOINT_SYNCING && !syncing(n)) {
        n->repoint = REPOINT_DONE;
        event_node(n, LOG_LEVEL_NOTICE,
                   n->info.link_up ? "+slave-reconf-done" : "-slave-reconf-sent-timeout", NULL);
    }
}

static void quarantine(struct node *n)
{
    const bool foreign = astray(n) && select_stranger(n);
    if (foreign == n->quarantined || (!foreign && !n->commands.open))
        return;
    n->quarantined = foreign;
    if (foreign && n->info.role == ROLE_REPLICA) {
        n->run_id[0] = '\0'; /* if it comes back, it is as a newcomer */
        config_changed(n->group->sentinel);
    }
    event_node(n, LOG_LEVEL_WARNING, foreign ? "+quarantine" : "-quarantine",
               foreign ? "#it holds data that is not this group's, and is left alone" : NULL);
}

/* The operator may have taken a master that RESET hides out of the group. Behind a fence, though,
 * it may be the very server that the fence waits for. */
static bool ours_to_repoint(const struct node *n)
{
    const bool taken = n->reserved && n->info.role == ROLE_MASTER && n->group->fence.node == NULL;
    return astray(n) && !n->quarantined && !taken;
}

/* Every sentinel takes strays in the same order, so together they keep to `parallel-syncs`. */
static int64_t strays_ahead(const struct node *n)
{
    const struct node *other;
    int64_t count = 0;
    EACH (other, n->group->nodes)
        count += ours_to_repoint(other) && !other->was_master && other->balked_us == 0 &&
                 other->info.role == ROLE_REPLICA && !syncing(other) &&
                 link_responsive(&other->commands) &&
                 strcmp(other->info.run_id, n->info.run_id) < 0;
    return count;
}

static void repoint(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct node *n;
    int64_t slots = g->settings.parallel_syncs;
    bool unfinished = false;
    EACH (n, g->nodes) {
        quarantine(n);
        report_progress(n);
        if (syncing(n)) {
            monitor_sample(n, 0, backoff_us(s, most(n->role_us, n->ordered_us), REORDER_US));
            slots -= !n->was_master;
            unfinished = true;
        }
    }
    EACH (n, g->nodes) {
        const bool stray = ours_to_repoint(n);
        const bool queued = n->info.role == ROLE_REPLICA && !n->was_master;
        if (stray && !syncing(n) && (!queued || strays_ahead(n) < slots)) {
            put_in_role(n);
            slots -= syncing(n) && !n->was_master;
        } else if (n->commands.open) {
            n->stray_us = 0;
        }
        unfinished |= stray && n->balked_us == 0 && link_responsive(&n->commands);
    }
    if (g->repointing_us == 0)
        return;
    const bool late = due(s, g->repointing_us + MS(g->settings.failover_timeout_ms));
    if (unfinished && !late)
        return;
    if (unfinished)
        event_node(g->master, LOG_LEVEL_WARNING, "+failover-end-for-timeout", NULL);
    event_node(g->master, LOG_LEVEL_WARNING, "+failover-end", NULL);
    g->repointing_us = 0;
    EACH (n, g->nodes)
        n->repoint = REPOINT_NONE;
    group_wake(g);
}

static int64_t fence_window_us(const struct group *g)
{
    return most(MS(g->settings.down_after_ms), FENCE_MIN_US);
}

/* Silent as a cut makes it: we had it, and its host does not say that the process is gone. */
static bool cut_off(const struct group *g, const struct link *l)
{
    const bool answering =
        l->open && (l->waiting_us == 0 || !due(g->sentinel, l->dialled_us + FENCE_PROBE_US));
    return l->valid_us != 0 && !l->refused && !answering &&
           link_silent(l, fence_window_us(g) - FENCE_LEAD_US);
}

/* Whether this replica, and enough sentinels to promote it, went silent together. */
static bool could_be_promoted(const struct node *n)
{
    const struct group *g = n->group;
    const int64_t lost_us = n->commands.silent_us, window_us = fence_window_us(g);
    const struct member *m;
    int64_t lost = 0;
    if (n == g->master || n->alias || n->info.priority == 0 || !cut_off(g, &n->commands) ||
        n->synced_us == 0 || n->synced_us < n->commands.valid_us - window_us)
        return false;
    EACH (m, g->members)
        lost += m->confirmed && cut_off(g, &m->peer->link) &&
                imaxabs(m->peer->link.silent_us - lost_us) <= window_us;
    return lost >= election_headcount(g).needed;
}

static void on_wait(void *owner, struct reply *reply)
{
    struct node *n = owner;
    /* Without WAIT, replicas acknowledge once a second of their own accord. */
    n->group->fence.probed_us =
        n->group->sentinel->now_us + (reply->value.type == RESP_ERROR ? MS(1500) : 0);
    group_wake(n->group);
}

/* Puts a hello in the replication stream and has the master collect acknowledgements. True once
 * its INFO shows who is past `probe_offset`, and so still with it. */
static bool probe(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct fence *f = &g->fence;
    struct node *m = g->master;
    if (f->probe_us == 0 || (f->probed_us == 0 && !link_vouches(&m->hellos, f->probe_us))) {
        *f = (struct fence){.probe_us = 0};
        if (!monitor_sample(m, s->now_us - FENCE_PROBE_US, NEVER) || !m->hellos.open)
            return false;
        monitor_say_hello(m);
        monitor_send(m, &m->hellos, on_wait,
                     WORDS("WAIT", decimal(m->info.replica_count).text, "150"));
        f->probe_us = s->now_us;
        f->probe_offset = m->info.offset;
    }
    return f->probed_us != 0 && due(s, f->probed_us) &&
           monitor_sample(m, f->probed_us, FENCE_PROBE_US);
}

/* Whether the other side of a cut could be replacing the master. */
static bool endangered(struct group *g)
{
    struct fence *f = &g->fence;
    const struct node *n;
    bool suspect = false, gone = false;
    EACH (n, g->nodes) {
        if (could_be_promoted(n)) {
            suspect = true;
            gone |= n->acked_offset <= f->probe_offset;
        }
    }
    if (f->node != NULL) {
        monitor_sample(f->node, 0, FENCE_PROBE_US);
        return gone;
    }
    const bool probed = suspect && g->fitness == FIT_SOUND && probe(g);
    if (!suspect || (probed && !gone && due(g->sentinel, f->probed_us + FENCE_PROBE_US)))
        *f = (struct fence){.probe_us = 0};
    return probed && gone;
}

/* Whether the fenced server is known to be still the master, or to be a replica at last. */
static bool settled(struct group *g)
{
    const struct fence *f = &g->fence;
    const struct node *n;
    if (f->node->info.role == ROLE_REPLICA || (f->node != g->master && f->node->commands.refused))
        return true;
    if (f->node != g->master || f->cut_us == g->sentinel->now_us)
        return false;
    const enum consent consent = election_consent(g, f->cut_us);
    /* The leader may be the last to come back in reach, so anything less than all must last. */
    bool calm = monitor_sample_replicas(g, f->cut_us, FENCE_PROBE_US) && election_rival(g) == NULL;
    EACH (n, g->nodes)
        calm &= !(astray(n) && rogue(n)) || n->quarantined;
    return consent == CONSENT_ALL || (calm && due(g->sentinel, f->cut_us + FENCE_MIN_US));
}

static void fence(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct fence *f = &g->fence;
    if (g->settings.fence && (f->node == NULL || f->node == g->master) && endangered(g)) {
        if (f->node == NULL)
            event_node(g->master, LOG_LEVEL_WARNING, "+fence", "#cut off from the majority");
        f->node = g->master;
        f->cut_us = s->now_us;
    }
    if (f->node == NULL)
        return;
    if (!g->settings.fence || settled(g)) {
        reconcile_pause(f->node, false);
        event_node(f->node, LOG_LEVEL_WARNING, "-fence", NULL);
        *f = (struct fence){.node = NULL};
    } else if (f->renewed_us < f->node->commands.dialled_us ||
               due(s, f->renewed_us + PAUSE_LEASE_US / 4)) {
        reconcile_pause(f->node, true);
        f->renewed_us = s->now_us;
        due(s, f->renewed_us + PAUSE_LEASE_US / 4);
    }
}

void reconcile_step(struct group *g)
{
    if (g->attempt.stage == STAGE_IDLE && group_sound(g))
        repoint(g);
    fence(g);
}
