#include "election.h"

#include "event.h"
#include "monitor.h"
#include "peer.h"
#include "select.h"

#include <inttypes.h>

/* Longer than ANSWER_LIFE_US: a silent leader has stopped acting before anyone replaces it. */
#define SILENT_LEADER_US MS(2500)
#define TURN_US MS(15)
#define EPOCH_LEAP_MAX ((int64_t)1 << 32)

/* A sentinel that we hear through the servers but cannot verify has no vote, yet others may count
 * it, so we do too. One id counts once. */
static bool counts(const struct member *m)
{
    const struct sentinel *s = m->group->sentinel;
    const struct member *other;
    if (m->confirmed)
        return true;
    EACH (other, m->group->members)
        if (other->confirmed && same_id(other->peer->id, m->peer->id))
            return false;
    return m->relayed_us != 0 &&
           s->now_us < most(m->relayed_us, s->resumed_us) + peer_hello_life_us(s);
}

static bool usable(const struct member *m)
{
    return m->confirmed && m->peer->verified && m->down_us == 0 &&
           link_responsive(&m->peer->link) && (m->view.watches || m->view.asked_us == 0);
}

struct headcount election_headcount(const struct group *g)
{
    struct headcount count = {.total = 1, .usable = 1};
    const struct member *m;
    EACH (m, g->members) {
        count.total += counts(m);
        count.usable += usable(m);
    }
    count.needed = most(count.total / 2 + 1, g->settings.quorum);
    return count;
}

bool election_see_epoch(struct sentinel *s, int64_t epoch)
{
    if (epoch > least(s->current_epoch + EPOCH_LEAP_MAX, EPOCH_MAX))
        return false;
    if (epoch > s->current_epoch) {
        s->current_epoch = epoch;
        config_changed(s);
        event_emit(s, NULL, LOG_LEVEL_WARNING, "+new-epoch", "%" PRId64, epoch);
    }
    return true;
}

/* The latest time at which we know that a member may have been acting as leader, or 0. */
static int64_t acting_us(const struct member *m)
{
    const struct group *g = m->group;
    if (g->vote_epoch > g->config_epoch && same_id(g->voted_for, m->peer->id) &&
        m->view.asked_us < g->voted_us)
        return g->voted_us;
    if (m->view.phase != PHASE_ELECTING && m->view.phase != PHASE_LEADING)
        return 0;
    /* Stock goes on calling itself a candidate for long after it has lost. */
    const int64_t limit_ms = m->view.phase == PHASE_LEADING
                                 ? g->settings.failover_timeout_ms
                                 : g->sentinel->tuning.election_timeout_ms;
    return due(g->sentinel, m->phase_us + MS(limit_ms)) ? 0 : m->view.asked_us;
}

static bool may_be_acting(struct member *m)
{
    struct sentinel *s = m->group->sentinel;
    const int64_t seen_us = acting_us(m);
    if (seen_us == 0 || m->peer->link.refused || due(s, seen_us + SILENT_LEADER_US))
        return false;
    const int64_t began_us = most(m->phase_us, m->group->voted_us);
    peer_ask(m, began_us, backoff_us(s, began_us - MS(8), MS(100)));
    return true;
}

const struct member *election_rival(struct group *g)
{
    struct member *m, *rival = NULL;
    EACH (m, g->members)
        if (may_be_acting(m) && (rival == NULL || m->view.phase == PHASE_LEADING))
            rival = m;
    return rival;
}

static void vote(struct group *g, const char *id, int64_t epoch)
{
    struct sentinel *s = g->sentinel;
    s->shared_epoch = epoch;
    g->vote_epoch = epoch;
    g->voted_us = s->now_us;
    memcpy(g->voted_for, id, ID_SIZE);
    g->vote_ticket = config_save(s, HASTE_URGENT);
    event_emit(s, g, LOG_LEVEL_WARNING, "+vote-for-leader", "%s %" PRId64, id, epoch);
}

static bool may_vote(struct group *g, struct str candidate, int64_t epoch)
{
    struct member *m;
    bool member = false;
    EACH (m, g->members) {
        if (str_equal(candidate, m->peer->id))
            member |= m->confirmed;
        else if (same_id(g->voted_for, m->peer->id) && g->vote_epoch > g->config_epoch &&
                 may_be_acting(m))
            return false;
    }
    return member && epoch > most(g->vote_epoch, g->config_epoch) &&
           g->attempt.stage <= STAGE_ELECTING && config_trouble(g->sentinel) == NULL &&
           election_see_epoch(g->sentinel, epoch);
}

struct ballot election_answer(struct sentinel *s, struct str host, int64_t port, int64_t epoch,
                              struct str candidate)
{
    struct ballot ballot = {.leader = "*"};
    char id[ID_SIZE];
    const bool asks_vote = str_to_id(candidate, id);
    bool first = true;
    /* The question names only an address. If several groups share it, all must agree. */
    for (struct group *g = NULL; (g = group_at(s, host, port, g)) != NULL;) {
        ballot.down |= monitor_master_down(g);
        g->nudged_us = s->now_us;
        if (g->master->down_us != 0 || asks_vote)
            group_wake(g);
        if (!asks_vote)
            continue;
        if (may_vote(g, candidate, epoch))
            vote(g, id, epoch);
        const bool backs = g->vote_epoch == epoch && same_id(g->voted_for, id);
        if (backs)
            g->voted_us = s->now_us;
        if (first || !backs) {
            ballot.leader = g->voted_for[0] != '\0' ? g->voted_for : "*";
            ballot.epoch = g->vote_epoch;
        }
        ballot.ticket = (uint64_t)most((int64_t)ballot.ticket, (int64_t)g->vote_ticket);
        first = false;
    }
    return ballot;
}

void election_step(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const int64_t down_us = g->master->down_us, ask_us = MS(s->tuning.ask_ms);
    struct member *m;
    int64_t agreeing = monitor_master_down(g);
    for (m = g->members; m != NULL && agreeing > 0; m = m->next) {
        const bool agrees =
            m->says_down &&
            peer_fresh(m, m->opinion_us, most(down_us, s->now_us - ask_us - ANSWER_LIFE_US));
        agreeing += agrees;
        /* A peer that asks us has news of its own, so those that disagreed are asked again. */
        if (agrees || g->odown_us != 0)
            peer_ask(m, down_us, ask_us);
        else
            peer_ask(m, most(down_us, g->nudged_us * !m->says_down),
                     backoff_us(s, down_us, ask_us));
    }
    election_rival(g);
    const bool odown = agreeing >= g->settings.quorum;
    if (odown == (g->odown_us != 0))
        return;
    const struct brief detail = brief("#quorum %d/%d", (int)agreeing, (int)g->settings.quorum);
    g->odown_us = odown ? s->now_us : 0;
    event_node(g->master, LOG_LEVEL_WARNING, odown ? "+odown" : "-odown",
               odown ? detail.text : NULL);
}

/* Turns go by id among our own kind, and rotate with each epoch. Stock takes none. */
bool election_turn(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const struct member *m;
    int64_t rank = 0, count = 1, round_trip_us = 0;
    EACH (m, g->members) {
        if (!usable(m) || m->peer->stock)
            continue;
        rank += strcmp(m->peer->id, s->id) < 0;
        count++;
        round_trip_us = most(round_trip_us, m->peer->link.round_trip_us);
    }
    if (g->ready_us == 0)
        g->ready_us = s->now_us;
    const int64_t turn = (rank + g->vote_epoch) % count;
    return due(s, g->ready_us + turn * (TURN_US + 2 * least(round_trip_us, MS(200))));
}

/* A stock voter refuses any epoch below its process-wide one. Groups that fail together therefore
 * share an epoch, or their elections would keep spoiling each other. */
void election_stand(struct group *g)
{
    struct sentinel *s = g->sentinel;
    const bool share = s->shared_epoch == s->current_epoch &&
                       s->current_epoch > most(g->vote_epoch, g->config_epoch);
    g->attempt.epoch = least(s->current_epoch + !share, EPOCH_MAX);
    g->attempt.stood_us = s->now_us;
    election_see_epoch(s, g->attempt.epoch);
    event_node(g->master, LOG_LEVEL_WARNING, "+try-failover", NULL);
    if (g->attempt.epoch > g->vote_epoch)
        vote(g, s->id, g->attempt.epoch);
}

enum mandate election_mandate(struct group *g, int64_t since_us)
{
    struct sentinel *s = g->sentinel;
    const struct attempt *a = &g->attempt;
    struct member *m;
    if (g->vote_epoch != a->epoch || !same_id(g->voted_for, s->id))
        return MANDATE_LOST;
    const enum save_state own = config_saved(s, g->vote_ticket);
    int64_t votes = own == SAVE_DONE, awaited = own == SAVE_PENDING;
    bool contested = false;
    since_us = most(most(since_us, a->stood_us), s->now_us - ANSWER_LIFE_US);
    EACH (m, g->members) {
        if (m->view.phase == PHASE_LEADING && m->view.asked_us >= a->stood_us && may_be_acting(m))
            return MANDATE_LOST;
        peer_ask(m, since_us, ANSWER_LIFE_US / 4);
        contested |= m->vote_epoch >= a->epoch && !same_id(m->voted_for, s->id);
        /* One that has given its view but not yet its vote is waiting for its disk. */
        if (peer_fresh(m, m->opinion_us, since_us))
            votes += m->backs_us && m->vote_epoch == a->epoch;
        else
            awaited += m->confirmed && (link_responsive(&m->peer->link) ||
                                        peer_fresh(m, m->view.asked_us, m->sent_us));
    }
    const int64_t needed = election_headcount(g).needed;
    const bool by_default = a->unvoted && (a->stage > STAGE_ELECTING || !contested);
    if (votes >= needed || (by_default && (awaited == 0 || a->stage > STAGE_ELECTING)))
        return s->tilt_us == 0 ? MANDATE_HELD : MANDATE_PENDING;
    return votes + awaited >= needed || by_default ? MANDATE_PENDING : MANDATE_LOST;
}

enum consent election_consent(struct group *g, int64_t since_us)
{
    struct sentinel *s = g->sentinel;
    const int64_t period_us = backoff_us(s, since_us, ANSWER_LIFE_US / 2);
    struct member *m;
    int64_t consenting = 1;
    since_us = most(since_us, s->now_us - ANSWER_LIFE_US);
    EACH (m, g->members) {
        const struct view *view = &m->view;
        const bool accepts = m->peer->stock || same_id(view->run_id, g->master->run_id);
        const bool consents = peer_fresh(m, view->asked_us, since_us) && view->agrees && accepts &&
                              view->epoch <= g->config_epoch && !view->suspects;
        peer_ask(m, since_us, consents ? ANSWER_LIFE_US / 2 : period_us);
        consenting += consents;
    }
    const int64_t total = election_headcount(g).total;
    if (consenting <= total / 2 || s->tilt_us != 0 || election_rival(g) != NULL)
        return CONSENT_NONE;
    return consenting == total ? CONSENT_ALL : CONSENT_MAJORITY;
}
