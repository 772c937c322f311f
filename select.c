#include "select.h"

/* INFO gives ages in whole seconds, and we glance at replicas once a second. */
#define SYNC_SLACK_US MS(4000)
#define AGES_SLACK_US MS(2000) /* two such ages, compared */

/* Whether its INFO still speaks for it. */
static bool reachable(const struct node *n)
{
    return !n->alias && link_vouches(&n->commands, n->info_asked_us) && n->down_us == 0;
}

struct node *select_upstream(const struct node *n)
{
    const struct info *info = &n->info;
    struct node *master = n->group->master;
    if (info->role != ROLE_REPLICA)
        return NULL;
    struct node *upstream = node_find(n->group, str_of(info->master_host), info->master_port);
    /* It may know the master by an address that we do not; the master's list then tells. */
    const int64_t unlisted_us = master->info_asked_us - n->listed_us;
    if (upstream == NULL && n->listed_us > most(n->role_us, n->group->switched_us) &&
        unlisted_us < MS(n->group->settings.failover_timeout_ms))
        return master;
    return upstream != NULL && same_id(upstream->info.run_id, master->info.run_id) ? master
                                                                                   : upstream;
}

/* Whether it runs the same process as when we last knew it for one of ours. */
static bool unchanged(const struct node *n)
{
    return n->run_id[0] == '\0' || same_id(n->run_id, n->info.run_id);
}

/* Whether a reachable replica has gone further in the history from which `n` branched off. */
static bool overtaken(const struct node *n)
{
    const struct node *other;
    EACH (other, n->group->nodes)
        if (other != n && reachable(other) && other->info.role == ROLE_REPLICA &&
            same_id(other->info.replid, n->info.replid2) &&
            other->info.offset >= n->info.fork_offset)
            return true;
    return false;
}

/* Whether the master may have carried the history on under an id that we never recorded. It takes
 * a new one when it restarts from its append-only file, and again when its first replica comes. */
static bool renames_history(const struct node *m)
{
    if (m->info.role != ROLE_MASTER)
        return m->info.role == ROLE_UNKNOWN && m->had_aof;
    return unchanged(m) ? m->info.offset == 0 && same_id(m->info.replid, m->group->history.ids[0])
                        : is_aof_member(m);
}

/* Whether it branched off from such a master, under the id that it or its replica last showed. */
static bool continues_renamed(const struct node *n)
{
    const struct node *m = n->group->master;
    return same_id(n->info.replid2, n->group->history.renamed) ||
           (same_id(n->info.replid2, m->info.replid) && renames_history(m));
}

/* How many ids the history has had since this one; HISTORY_IDS if it is none of them. */
static int64_t age(const struct group *g, const char *id)
{
    int64_t i = 0;
    while (i < HISTORY_IDS && !same_id(id, g->history.ids[i]))
        i++;
    return i;
}

static int64_t data_age(const struct node *n)
{
    return least(age(n->group, n->info.replid), age(n->group, n->info.replid2));
}

/* Whether it has data that its ids do not tie to the history. */
static bool unaccounted(const struct node *n)
{
    return n->info.keys > 0 && !select_related(n);
}

/* Whether we ourselves saw it up to date, at most that long before the master last answered. */
static bool synced_within(const struct node *n, int64_t span_us)
{
    return n->synced_us != 0 && n->synced_us >= n->group->history.alive_us - span_us;
}

static int64_t age_limit_us(const struct group *g)
{
    return 10 * MS(g->settings.down_after_ms) + MS(1000);
}

/* Whether a replica of the master, with ids that we never saw, has the history under a new name.
 * One that was in sync can only have them from a restart or a promotion that we missed. Offsets
 * carry on through a promotion, but begin at 0 in a master that came back empty. */
static bool copies_renamed(const struct node *n)
{
    const struct group *g = n->group;
    const struct node *m = g->master;
    const bool promoted = m->info_asked_us < g->switched_us && g->history.offset > 0 &&
                          n->info.offset >= g->history.offset;
    const bool restarted = m->info.role == ROLE_MASTER && m->had_aof && unchanged(m);
    return unaccounted(n) &&
           (renames_history(m) || ((promoted || restarted) && synced_within(n, SYNC_SLACK_US)));
}

bool select_newcomer(const struct node *n)
{
    const struct node *m = n->group->master;
    return n->run_id[0] == '\0' && m->run_id[0] != '\0' && has_connected(&n->info) &&
           select_upstream(n) == m && unaccounted(n) && !same_id(n->info.replid, m->info.replid);
}

/* Where ids cannot compare two servers, only the loss of most keys tells against one. */
static bool dwarfs(const struct node *n, const struct node *other)
{
    return 2 * other->info.keys < n->info.keys;
}

static bool dwarfed(const struct node *n)
{
    const struct node *other;
    EACH (other, n->group->nodes)
        if (reachable(other) && data_age(other) == 0 && dwarfs(other, n))
            return true;
    return false;
}

enum holding select_holding(const struct node *n)
{
    const struct group *g = n->group;
    const struct info *info = &n->info;
    /* What a replica got from the master is the group's, even if we never saw its id. */
    const bool follows = has_connected(info) && select_upstream(n) == g->master;
    const bool fed = follows && unchanged(g->master);
    /* Ids can change faster than a replica reconnects. Any will do, if we know the data's age. */
    const bool recent = has_connected(info) && synced_within(n, age_limit_us(g));
    const int64_t age_max = recent ? HISTORY_IDS - 1 : 1;

    if (same_id(info->replid, g->history.ids[0]))
        return HOLDS_CURRENT;
    /* We may have learned the ids out of order, so what a server says it continues comes first. */
    if (same_id(info->replid2, g->history.ids[0]))
        return fed || !overtaken(n) ? HOLDS_SUCCESSOR : HOLDS_UNPROVEN;
    if (age(g, info->replid) <= age_max)
        return HOLDS_ANCESTOR;
    if (age(g, info->replid2) <= age_max)
        return overtaken(n) ? HOLDS_UNPROVEN : HOLDS_ANCESTOR;
    if (continues_renamed(n))
        return overtaken(n) || dwarfed(n) ? HOLDS_UNPROVEN : HOLDS_SUCCESSOR;
    if (select_newcomer(n))
        return HOLDS_NOTHING;
    if (follows && copies_renamed(n) && !dwarfed(n))
        return HOLDS_SUCCESSOR;
    if ((fed && info->keys > 0) || is_aof_member(n))
        return HOLDS_UNPROVEN;
    return HOLDS_NOTHING;
}

bool select_related(const struct node *n)
{
    return data_age(n) < HISTORY_IDS || continues_renamed(n);
}

static bool foreign_master(const struct node *n)
{
    const struct info *info = &n->info;
    const bool same = same_id(n->run_id, info->run_id);
    if (info->role != ROLE_MASTER || !unaccounted(n) || (same && n->was_master))
        return false;
    /* A restart can lose the ids. We then go by the address, if nothing speaks of another group: a
     * server that counts the keys it loads from a snapshot also takes the ids from it. */
    const bool member = (n->was_master && info->loaded_keys <= 0) || is_aof_member(n);
    return !member || n->foreign_replicas || (info->fork_offset > 1 && !same);
}

bool select_stranger(const struct node *n)
{
    const struct info *info = &n->info;
    if (info->role != ROLE_REPLICA || !unaccounted(n))
        return foreign_master(n);
    const struct node *upstream = select_upstream(n);
    const bool copies_ours = upstream != NULL && !upstream->quarantined &&
                             !foreign_master(upstream) &&
                             (upstream->was_master || !has_connected(info) ||
                              same_id(info->replid, upstream->info.replid));
    return upstream != n->group->master && !copies_ours && !n->demoted;
}

/* When it was last known to be receiving the group's writes, or 0. */
static int64_t fed_until_us(const struct node *n)
{
    const struct info *info = &n->info;
    if (info->role == ROLE_MASTER)
        return n->was_master ? n->synced_us : n->info_us;
    if (info->link_up)
        return most(n->info_us, n->synced_us);
    if (info->link_down_s < 0)
        return n->synced_us;
    /* Whole seconds may overstate the age by one. */
    return most(n->synced_us, n->info_us - MS(1000) * most(info->link_down_s - 1, 0));
}

bool select_in_sync(const struct node *n)
{
    const struct history *h = &n->group->history;
    const enum holding holding = select_holding(n);
    return reachable(n) && has_connected(&n->info) && holding > HOLDS_NOTHING &&
           fed_until_us(n) >= h->alive_us - SYNC_SLACK_US &&
           (holding != HOLDS_CURRENT || n->info.offset >= h->recent.old);
}

static bool has_more(const struct node *n, const struct info *master)
{
    const enum holding holding = select_holding(n);
    if (holding < HOLDS_ANCESTOR || same_id(n->info.replid, master->replid) ||
        n->info.keys + master->keys == 0 || (n->info.role == ROLE_MASTER && !unchanged(n)))
        return false;
    if (same_id(n->info.replid, master->replid2))
        return n->info.offset >= master->fork_offset;
    /* Of a branch that was never announced, only the shared part counts. */
    if (holding == HOLDS_SUCCESSOR && same_id(n->info.replid2, master->replid2) &&
        select_upstream(n) != n->group->master)
        return n->info.fork_offset >= master->fork_offset;
    return holding != HOLDS_ANCESTOR || data_age(n) <= age(n->group, master->replid2);
}

bool select_outlasted(const struct node *n)
{
    const struct node *m = n->group->master;
    const int64_t started_us = m->info_us - MS(1000) * m->info.uptime_s;
    return has_connected(&n->info) && !n->info.link_up &&
           started_us + AGES_SLACK_US < n->info_us - MS(1000) * n->info.link_down_s;
}

bool select_master_lacks(const struct group *g)
{
    const struct node *m = g->master, *n;
    /* Ids cannot judge one that is back from its append-only file, or that we have never seen. It
     * is taken at its word, unless most of the keys are gone; and so is any, against a replica that
     * cannot take its place. */
    const bool unseen = m->run_id[0] == '\0' && m->info.keys > 0;
    const bool credible = unseen || is_aof_member(m);
    EACH (n, g->nodes)
        if (n != m && reachable(n) && has_more(n, &m->info) && !(unseen && select_outlasted(n)) &&
            ((!credible && n->info.priority > 0) || dwarfs(n, m)))
            return true;
    return false;
}

/* The age limit runs back from the last evidence that the master was alive. */
static bool too_old(const struct node *n)
{
    const struct group *g = n->group;
    const struct node *other;
    int64_t alive_us = g->history.alive_us;
    EACH (other, g->nodes) {
        /* A replica can go on believing in its link for a minute after the master has gone. */
        const bool no_further = other->info.offset <= n->info.offset;
        const bool deluded = other->info.link_up
                                 ? no_further || g->master->commands.refused
                                 : no_further && same_id(other->info.replid, n->info.replid);
        if (reachable(other) && other->info.role == ROLE_REPLICA && !deluded &&
            select_holding(other) >= HOLDS_CURRENT)
            alive_us = most(alive_us, fed_until_us(other));
    }
    const int64_t fed_us = fed_until_us(n);
    const bool known = fed_us != 0 || has_connected(&n->info);
    return known && fed_us < alive_us - age_limit_us(g);
}

static enum verdict judge_data(const struct node *n)
{
    const enum holding holding = select_holding(n);

    if (holding == HOLDS_NOTHING)
        return VERDICT_NO_HISTORY;
    /* A replica that has not connected since it started has only what it found on disk. */
    const bool from_disk =
        n->info.role == ROLE_MASTER ? !unchanged(n) : !has_connected(&n->info) && !n->demoted;
    if (from_disk && n->was_master)
        return VERDICT_DEPOSED;
    if (from_disk && n->info.role == ROLE_MASTER && !is_aof_member(n))
        return VERDICT_RESTARTED;
    if (n->info.role == ROLE_MASTER && overtaken(n))
        return VERDICT_BRANCHED;
    if (from_disk && (holding == HOLDS_ANCESTOR ||
                      (holding == HOLDS_CURRENT && n->info.offset < n->group->history.aged.old)))
        return VERDICT_TOO_OLD;
    return too_old(n) ? VERDICT_TOO_OLD : VERDICT_ELIGIBLE;
}

/* Whether the master was last seen as a replica, and neither it nor anyone in reach has data that
 * would do. */
static bool all_is_lost(const struct group *g)
{
    const struct node *n;
    EACH (n, g->nodes) {
        const bool copy = same_id(n->info.replid, g->master->info.replid) && n->info.priority == 0;
        if ((n == g->master || (reachable(n) && !copy)) && judge_data(n) == VERDICT_ELIGIBLE)
            return false;
    }
    return g->master->info.role == ROLE_REPLICA && g->master->info_asked_us >= g->switched_us;
}

enum verdict select_judge(const struct node *n, struct criteria criteria)
{
    const struct group *g = n->group;
    const bool named = criteria.force && g->plan.target == n;
    if (n->alias)
        return VERDICT_ALIAS;
    if (n->down_us != 0 && (n != g->master || g->fitness != FIT_REPLICA))
        return VERDICT_DOWN;
    if (!n->commands.open)
        return VERDICT_DISCONNECTED;
    if (!link_vouches(&n->commands, n->info_asked_us) || n->info_asked_us < criteria.since_us)
        return VERDICT_NO_INFO;
    if (n->info.loading)
        return VERDICT_LOADING;
    if (n->balked_us != 0 || n->may_not_replicate)
        return VERDICT_REFUSES;
    if (n->info.role == ROLE_REPLICA && n->info.priority == 0 && !named)
        return VERDICT_PRIORITY_ZERO;
    const enum verdict verdict = judge_data(n);
    if (verdict == VERDICT_ELIGIBLE || named)
        return VERDICT_ELIGIBLE;
    /* Once the recorded master has copied it, nothing is left to protect. */
    if (g->fitness == FIT_REPLICA && select_upstream(g->master) == n &&
        same_id(g->master->info.replid, n->info.replid) && n->info.role == ROLE_MASTER)
        return VERDICT_ELIGIBLE;
    if (select_stranger(n))
        return VERDICT_STRANGER;
    return criteria.force || g->settings.promote_stale || all_is_lost(g) ? VERDICT_ELIGIBLE
                                                                         : verdict;
}

const char *select_reason(enum verdict verdict)
{
    static const char *const reasons[] = {
        [VERDICT_ELIGIBLE] = "eligible",
        [VERDICT_ALIAS] = "it is another address of a server that we know",
        [VERDICT_DOWN] = "it is down",
        [VERDICT_DISCONNECTED] = "it is disconnected",
        [VERDICT_NO_INFO] = "it has not answered INFO lately",
        [VERDICT_LOADING] = "it is loading its data",
        [VERDICT_REFUSES] = "it refuses to change its role",
        [VERDICT_STRANGER] = "it holds data that is not this group's",
        [VERDICT_PRIORITY_ZERO] = "its priority is 0",
        [VERDICT_NO_HISTORY] = "it lacks the group's history",
        [VERDICT_DEPOSED] = "it is a former master that restarted with old data",
        [VERDICT_RESTARTED] = "it restarted as a master",
        [VERDICT_BRANCHED] = "it became a master without writes that a replica has",
        [VERDICT_TOO_OLD] = "it lost its link to the master too long ago",
    };
    return reasons[verdict];
}

/* Compares two eligible nodes, key by key; the greater key wins. */
static bool better(const struct node *a, const struct node *b, bool data_first)
{
    const struct node *nodes[] = {a, b};
    int64_t keys[2][9];
    for (size_t i = 0; i < 2; i++) {
        const struct info *info = &nodes[i]->info;
        const bool sound = judge_data(nodes[i]) == VERDICT_ELIGIBLE;
        const enum holding holding = select_holding(nodes[i]);
        const int64_t priority = info->role == ROLE_MASTER ? 0 : -info->priority;
        /* A successor that no id ties to the history has it from the master itself. */
        const int64_t ids_ago = data_age(nodes[i]) < HISTORY_IDS ? data_age(nodes[i]) : -1;
        const int64_t row[] = {sound,
                               !data_first && group_sound(a->group) && info->link_up,
                               data_first ? 0 : priority,
                               holding,
                               holding >= HOLDS_ANCESTOR ? -ids_ago : 0,
                               info->role == ROLE_MASTER && sound,
                               holding > HOLDS_NOTHING ? info->offset : info->keys > 0,
                               priority,
                               nodes[i] == nodes[i]->group->master};
        memcpy(keys[i], row, sizeof row);
    }
    for (size_t k = 0; k < COUNT(keys[0]); k++)
        if (keys[0][k] != keys[1][k])
            return keys[0][k] > keys[1][k];
    return strcmp(a->info.run_id, b->info.run_id) < 0;
}

struct choice select_best(const struct group *g, struct criteria criteria)
{
    struct choice choice = {0};
    struct node *n;
    EACH (n, g->nodes) {
        if ((n == g->master && g->fitness != FIT_REPLICA) ||
            select_judge(n, criteria) != VERDICT_ELIGIBLE)
            continue;
        if (choice.fullest == NULL || better(n, choice.fullest, true))
            choice.fullest = n;
        if (choice.preferred == NULL || better(n, choice.preferred, false))
            choice.preferred = n;
    }
    return choice;
}
