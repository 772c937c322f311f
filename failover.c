#include "failover.h"

#include "client.h"
#include "election.h"
#include "event.h"
#include "monitor.h"
#include "peer.h"
#include "reconcile.h"
#include "select.h"

#define ACCEPT_US MS(4000)   /* to answer SENTINEL FAILOVER */
#define STALL_US MS(2500)    /* before a silent master counts as unreachable for that */
#define CATCH_UP_US MS(5000) /* for the target of a switchover to get close, unpaused */
#define CLOSE_US MS(20)      /* how near in time it must be before writes are paused */
#define PAUSE_US MS(500)     /* for it to get the rest; well inside PAUSE_LEASE_US */
#define ORDER_US MS(1000)    /* for a server to change its role */
#define BALK_US MS(5000)     /* before a server that would not is tried again */
#define RESAMPLE_US MS(250)

static const char INPROG[] = "INPROG Failover already in progress";
static const char NOGOODSLAVE[] = "NOGOODSLAVE No suitable replica to promote";
static const char NOQUORUM[] =
    "NOQUORUM No majority of sentinels is reachable; FORCE overrides this";
static const char NOPERM[] =
    "NOPERM The master does not let us pause writes, so some could be lost; "
    "grant +client|pause +client|unpause, or use FORCE";

static void answer(struct group *g, const char *error)
{
    if (g->plan.client_id != 0)
        client_answer(g->sentinel, g->plan.client_id, error);
    g->plan.client_id = 0;
}

static void end_plan(struct group *g, const char *error)
{
    answer(g, error);
    g->plan = (struct plan){0};
}

static void end_attempt(struct group *g)
{
    if (g->attempt.paused != NULL)
        reconcile_pause(g->attempt.paused, false);
    g->attempt = (struct attempt){0};
    g->ready_us = 0;
    group_wake(g);
}

void failover_cancel(struct group *g)
{
    end_attempt(g);
    end_plan(g, INPROG);
}

/* Ends the attempt. A random, growing wait breaks any tie before the next. */
static void give_up(struct group *g, const char *event, const char *reason)
{
    struct sentinel *s = g->sentinel;
    const int64_t span_us = MS(25) << least(g->failures++, 4);
    event_node(g->master, LOG_LEVEL_WARNING, event, NULL);
    if (reason != NULL)
        event_log(s, LOG_LEVEL_WARNING, "%s: %s", g->name, reason);
    g->retry_us = s->now_us + (int64_t)(os_random(s->os) % (uint64_t)span_us);
    if (g->attempt.cause == CAUSE_PLANNED && !g->plan.by_operator)
        g->retry_us += ORDER_US;
    /* An operator's request is tried once, from the moment it is accepted. */
    if (g->plan.by_operator && g->plan.client_id == 0)
        end_plan(g, NULL);
    end_attempt(g);
}

static void enter(struct group *g, enum stage stage)
{
    sentinel_tick(g->sentinel);
    g->attempt.stage = stage;
    g->attempt.stage_us = g->attempt.round_us = g->sentinel->now_us;
}

/* Whether the master could take part in a switchover. */
static bool master_at_hand(const struct group *g)
{
    return group_sound(g) && link_responsive(&g->master->commands);
}

/* Samples every server that is worth waiting for, the master too unless it is down and no
 * answer is on its way that could show otherwise. */
static bool sample_all(struct group *g, int64_t since_us)
{
    struct node *m = g->master;
    const bool wanted = m->down_us == 0 || g->fitness == FIT_REPLICA ||
                        (g->fitness == FIT_UNPROVEN && m->commands.open);
    const bool master_done =
        !wanted || monitor_sample(m, since_us, RESAMPLE_US) || !monitor_awaited(m);
    return monitor_sample_replicas(g, since_us, RESAMPLE_US) && master_done;
}

static struct choice choose(const struct group *g, int64_t since_us)
{
    const struct criteria criteria = {since_us, g->plan.force};
    struct node *named = g->plan.target;
    const struct choice best = select_best(g, criteria);
    if (named == NULL || g->attempt.cause == CAUSE_DOWN)
        return best;
    if (select_judge(named, criteria) != VERDICT_ELIGIBLE)
        return (struct choice){NULL, NULL};
    /* One that is behind waits its turn like any preferred replica, unless the loss is accepted. */
    const bool behind = !g->plan.force && best.fullest != NULL &&
                        (best.fullest->info.offset != named->info.offset ||
                         !same_id(best.fullest->info.replid, named->info.replid));
    return (struct choice){behind ? best.fullest : named, named};
}

/* Checks a plan against fresh facts, before any epoch is spent on it. */
static bool plan_ready(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const struct plan *plan = &g->plan;
    if (!plan->by_operator) {
        const struct node *heir = plan->target;
        return monitor_sample(plan->target, plan->since_us,
                              backoff_us(s, plan->since_us, RESAMPLE_US)) &&
               select_judge(heir, (struct criteria){.since_us = 0}) == VERDICT_ELIGIBLE &&
               select_upstream(heir) == g->master && heir->info.link_up && g->repointing_us == 0 &&
               heir->info.offset >= g->history.recent.old && master_at_hand(g) &&
               !g->master->may_not_pause;
    }
    const bool sampled = sample_all(g, plan->since_us), heard = peer_ask_all(g, plan->since_us);
    /* A master that only stalls will wake and acknowledge more writes. */
    const struct link *l = &g->master->commands;
    const bool stalls = !plan->force && g->master->down_us == 0 && l->open && !link_responsive(l) &&
                        !due(s, l->waiting_us + STALL_US);
    if (!sampled || !heard || stalls)
        return false;
    const struct headcount count = election_headcount(g);
    const struct member *rival = election_rival(g);
    const bool guarded = master_at_hand(g) && !plan->force;
    if (rival != NULL && rival->view.phase == PHASE_LEADING)
        end_plan(g, INPROG);
    else if (choose(g, plan->since_us).fullest == NULL)
        end_plan(g, NOGOODSLAVE);
    else if (guarded && count.usable < count.needed)
        end_plan(g, NOQUORUM);
    else if (guarded && g->master->may_not_pause)
        end_plan(g, NOPERM);
    return plan->since_us != 0;
}

/* Two masters under one epoch, after unvoted failovers or lost state: a new epoch settles it. */
static bool disputed(const struct group *g)
{
    const struct member *m;
    int64_t agreeing = 1, disputing = 0;
    EACH (m, g->members) {
        if (peer_fresh(m, m->view.asked_us, 0)) {
            agreeing += m->view.agrees;
            /* In epoch 0 the operator may be moving the sentinels to another master, one by one. */
            disputing += m->view.disputes && (m->view.suspects || g->config_epoch > 0);
        }
    }
    return disputing > 0 && master_at_hand(g) && agreeing >= election_headcount(g).needed;
}

/* Attempts are made until one has said why they cannot work. Later ones wait until they can. */
static bool worth_retrying(struct group *g)
{
    const struct headcount count = election_headcount(g);
    const int64_t since_us = g->master->down_us;
    if (g->failures == 0)
        return true;
    monitor_sample_replicas(g, since_us, backoff_us(g->sentinel, since_us, ORDER_US));
    return count.usable >= count.needed &&
           (g->explained_us < since_us ||
            select_best(g, (struct criteria){.since_us = 0}).fullest != NULL);
}

static enum cause find_cause(struct group *g)
{
    if (g->plan.since_us != 0 && due(g->sentinel, g->plan.until_us)) {
        if (!g->plan.by_operator)
            event_log(g->sentinel, LOG_LEVEL_WARNING,
                      "%s stays on %s:%u: the preferred replica %s:%u %s", g->name,
                      g->master->address.host, g->master->address.port,
                      g->plan.target->address.host, g->plan.target->address.port,
                      g->master->may_not_pause ? "cannot take over, as we may not pause writes"
                                               : "did not catch up within failover-timeout");
        end_plan(g, election_rival(g) != NULL ? INPROG : NOQUORUM);
    }
    if (g->plan.since_us != 0 && plan_ready(g))
        return CAUSE_PLANNED;
    if (g->odown_us != 0)
        return worth_retrying(g) ? CAUSE_DOWN : CAUSE_NONE;
    if (disputed(g))
        return CAUSE_DISPUTE;
    if (g->master->down_us == 0 && g->plan.since_us == 0)
        g->failures = 0;
    return CAUSE_NONE;
}

static void stand_by(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct node *n;
    EACH (n, g->nodes)
        if (n->balked_us != 0 && due(s, n->balked_us + BALK_US))
            n->balked_us = 0;
    const enum cause cause = find_cause(g);
    const bool unvoted = cause == CAUSE_PLANNED && g->plan.by_operator &&
                         (g->plan.force || !(master_at_hand(g) || g->fitness == FIT_REPLICA));
    if (cause == CAUSE_NONE || election_rival(g) != NULL || s->tilt_us != 0 ||
        !due(s, g->retry_us) || (config_trouble(s) != NULL && !unvoted)) {
        g->ready_us = 0;
        return;
    }
    if (cause != CAUSE_PLANNED && !election_turn(g))
        return;
    g->attempt = (struct attempt){.cause = cause, .unvoted = unvoted};
    enter(g, STAGE_ELECTING);
    election_stand(g);
}

static void elect(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const enum mandate mandate = election_mandate(g, 0);
    sample_all(g, g->attempt.stood_us);
    if (mandate == MANDATE_HELD) {
        event_node(g->master, LOG_LEVEL_WARNING, "+elected-leader", NULL);
        if (s->crash_after_election)
            os_crash(s->os);
        answer(g, NULL);
        enter(g, STAGE_SELECTING);
        event_node(g->master, LOG_LEVEL_WARNING, "+failover-state-select-slave", NULL);
    } else if (mandate == MANDATE_LOST ||
               due(s, g->attempt.stood_us + MS(s->tuning.election_timeout_ms))) {
        const struct headcount count = election_headcount(g);
        const struct brief reason = brief("no majority: %d of %d, and %d are needed",
                                          (int)count.usable, (int)count.total, (int)count.needed);
        give_up(g, "-failover-abort-not-elected", count.usable < count.needed ? reason.text : NULL);
    }
}

/* Whether we may send `n` a role change now. The votes must postdate our connection to it. */
static bool authorized(struct group *g, const struct node *n)
{
    struct sentinel *s = g->sentinel;
    const enum mandate mandate = election_mandate(g, n->commands.dialled_us);
    const int64_t since_us = most(g->attempt.stage_us, s->resumed_us);
    if (mandate == MANDATE_LOST ||
        (mandate == MANDATE_PENDING && due(s, since_us + CATCH_UP_US + ORDER_US)))
        give_up(g, "-failover-abort-not-elected", "our mandate was not renewed");
    return mandate == MANDATE_HELD;
}

static void promote(struct group *g)
{
    struct node *target = g->attempt.target;
    event_node(target, LOG_LEVEL_NOTICE, "+failover-state-send-slaveof-noone", NULL);
    memcpy(g->attempt.run_id, target->info.run_id, ID_SIZE);
    reconcile_order(target, NULL);
    enter(g, STAGE_PROMOTING);
    event_node(target, LOG_LEVEL_NOTICE, "+failover-state-wait-promotion", NULL);
}

static const char *second_best(const struct node *n, const struct node *chosen)
{
    const bool comparable = same_id(n->info.replid, chosen->info.replid);
    if (chosen == n->group->plan.target)
        return "another was asked for";
    if (chosen->info.role == ROLE_MASTER)
        return "another is a master already";
    if (comparable && n->info.offset < chosen->info.offset)
        return "its offset is smaller";
    if (n->info.priority > chosen->info.priority)
        return "its priority is worse";
    return comparable ? "its run id is larger" : "its history is older or less certain";
}

static void explain(const struct group *g, const struct node *chosen)
{
    const struct criteria criteria = {g->attempt.stood_us, g->plan.force};
    const struct node *n;
    EACH (n, g->nodes) {
        if (n == g->master || n == chosen)
            continue;
        const enum verdict verdict = select_judge(n, criteria);
        const char *reason = verdict == VERDICT_ELIGIBLE && chosen != NULL ? second_best(n, chosen)
                                                                           : select_reason(verdict);
        event_log(g->sentinel, LOG_LEVEL_NOTICE, "%s: passed over %s:%u: %s", g->name,
                  n->address.host, n->address.port, reason);
    }
}

static void select_target(struct group *g)
{
    struct attempt *a = &g->attempt;
    if (!sample_all(g, a->stood_us))
        return;
    if (a->cause == CAUSE_DISPUTE && master_at_hand(g) && g->proven_us >= a->stood_us) {
        group_switch(g, g->master, a->epoch, true);
        return;
    }
    const bool switchover = a->cause == CAUSE_PLANNED && master_at_hand(g);
    const struct choice choice = choose(g, a->stood_us);
    struct node *target = switchover ? choice.preferred : choice.fullest;
    /* Without a switchover, only a master that is down, or the operator's word, will do. */
    if (!switchover && !a->unvoted && (a->cause != CAUSE_DOWN || g->odown_us == 0)) {
        give_up(g, "-failover-abort-not-elected", "the master's state changed meanwhile");
        return;
    }
    if (target != NULL && !authorized(g, target))
        return;
    explain(g, target);
    if (target == NULL) {
        g->explained_us = g->sentinel->now_us;
        give_up(g, "-failover-abort-no-good-slave", NULL);
        return;
    }
    a->target = target;
    a->heir = switchover || choice.preferred == target ? NULL : choice.preferred;
    event_node(target, LOG_LEVEL_WARNING, "+selected-slave", NULL);
    if (switchover)
        enter(g, STAGE_CATCHING_UP);
    else
        promote(g);
}

/* Whether the target has all that the master had when sampled at or after `since_us`. */
static bool caught_up(struct group *g, int64_t since_us)
{
    struct attempt *a = &g->attempt;
    if (a->goal_us < since_us) {
        if (!monitor_sample(g->master, since_us, NEVER))
            return false;
        a->goal_us = g->sentinel->now_us;
        a->goal_offset = g->master->info.offset;
    }
    const struct info *info = &a->target->info;
    const bool there =
        same_id(info->replid, g->master->info.replid) && info->offset >= a->goal_offset;
    return monitor_sample(a->target, a->stood_us,
                          there ? NEVER
                                : backoff_us(g->sentinel, a->goal_us, CLOSE_US / 4) - MS(1)) &&
           there;
}

static void demote(struct group *g)
{
    if (!authorized(g, g->master))
        return;
    reconcile_order(g->master, g->master);
    enter(g, STAGE_DEMOTING);
}

/* The master carries on, unless the operator has accepted the loss. */
static void fall_short(struct group *g, const char *reason)
{
    if (g->plan.force && master_at_hand(g))
        demote(g);
    else
        give_up(g, "-failover-abort-slave-timeout", reason);
}

/* Writes go on until the target closes a gap so quickly that the pause will be short. */
static void catch_up(struct group *g)
{
    struct sentinel *s = g->sentinel;
    struct attempt *a = &g->attempt;
    if (!master_at_hand(g) || g->master->may_not_pause || due(s, a->stage_us + CATCH_UP_US)) {
        fall_short(g, "the replica did not catch up, so the master carries on");
    } else if (authorized(g, g->master) && caught_up(g, a->round_us)) {
        const int64_t allowed_us =
            CLOSE_US + (s->now_us - a->stage_us) / 20 + 2 * a->target->commands.round_trip_us;
        if (s->now_us - a->goal_us > allowed_us) {
            a->round_us = s->now_us + 1;
            group_wake(g);
            return;
        }
        a->paused = g->master;
        enter(g, STAGE_PAUSED);
        reconcile_pause(g->master, true);
    }
}

static void drain(struct group *g)
{
    const struct attempt *a = &g->attempt;
    const struct link *l = &g->master->commands;
    if (due(g->sentinel, a->stage_us + PAUSE_US + 4 * least(l->round_trip_us, MS(100))) ||
        l->dialled_us > a->stage_us || g->master->may_not_pause)
        fall_short(g, "the replica did not catch up during the pause, so the master carries on");
    else if (caught_up(g, a->stage_us) && g->fitness == FIT_SOUND)
        demote(g);
}

/* Whether `n` has taken the role that we ordered. Gives up if it will not. */
static bool obeyed(struct group *g, struct node *n, enum role role)
{
    const bool sampled = monitor_sample(n, n->ordered_us, NEVER);
    if (sampled && n->info.role == role)
        return true;
    const int64_t since_us = most(g->attempt.stage_us, g->sentinel->resumed_us);
    if (sampled || n->commands.refused || due(g->sentinel, since_us + ORDER_US))
        give_up(g, "-failover-abort-slave-timeout", "a server did not change its role");
    return false;
}

static void await_demotion(struct group *g)
{
    struct attempt *a = &g->attempt;
    if (!obeyed(g, g->master, ROLE_REPLICA))
        return;
    if (a->paused != NULL)
        reconcile_pause(a->paused, false);
    a->paused = NULL;
    /* If the pause lapsed before our command landed, the next leader picks whoever has most. */
    const struct info *old = &g->master->info, *new = &a->target->info;
    const bool whole = same_id(new->replid, old->replid) && new->offset >= old->offset;
    if (!monitor_sample(a->target, whole || g->plan.force ? a->stood_us : g->master->info_us,
                        NEVER)) {
        if (!link_responsive(&a->target->commands))
            give_up(g, "-failover-abort-slave-timeout", "the replica stopped answering");
    } else if (!whole && !g->plan.force) {
        give_up(g, "-failover-abort-slave-timeout", "the master took writes after the pause");
    } else if (authorized(g, a->target)) {
        promote(g);
    }
}

static void await_promotion(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const struct attempt a = g->attempt;
    if (!obeyed(g, a.target, ROLE_MASTER))
        return;
    if (!same_id(a.run_id, a.target->info.run_id)) {
        give_up(g, "-failover-abort-slave-timeout", "the replica restarted");
        return;
    }
    if (!authorized(g, a.target))
        return;
    event_node(a.target, LOG_LEVEL_WARNING, "+promoted-slave", NULL);
    if (s->crash_after_promotion)
        os_crash(s->os);
    event_node(g->master, LOG_LEVEL_WARNING, "+failover-state-reconf-slaves", NULL);
    group_switch(g, a.target, a.epoch, true);
    monitor_accept(g, false);
    g->repointing_us = s->now_us;
    g->repointing_unvoted = a.unvoted;
    if (a.heir != NULL)
        g->plan = (struct plan){
            s->now_us, s->now_us + MS(g->settings.failover_timeout_ms), a.heir, 0, false, false};
}

static const struct {
    void (*step)(struct group *g);
    const char *name;
} stages[] = {
    [STAGE_IDLE] = {stand_by, "none"},
    [STAGE_ELECTING] = {elect, "wait_start"},
    [STAGE_SELECTING] = {select_target, "select_slave"},
    [STAGE_CATCHING_UP] = {catch_up, "select_slave"},
    [STAGE_PAUSED] = {drain, "select_slave"},
    [STAGE_DEMOTING] = {await_demotion, "send_slaveof_noone"},
    [STAGE_PROMOTING] = {await_promotion, "wait_promotion"},
};

const char *failover_stage_name(enum stage stage)
{
    return stages[stage].name;
}

void failover_step(struct group *g)
{
    enum stage before;
    do {
        before = g->attempt.stage;
        stages[before].step(g);
    } while (g->attempt.stage > before);
}

const char *failover_request(struct group *g, struct node *target, bool force, uint64_t client_id)
{
    const int64_t now_us = g->sentinel->now_us;
    if (g->attempt.stage != STAGE_IDLE || g->plan.by_operator)
        return INPROG;
    if (target == g->master && g->fitness != FIT_REPLICA)
        return NOGOODSLAVE;
    g->plan = (struct plan){now_us, now_us + ACCEPT_US, target, client_id, true, force};
    g->retry_us = 0;
    sentinel_rush(g->sentinel);
    monitor_probe_rights(g->master);
    group_wake(g);
    return NULL;
}
