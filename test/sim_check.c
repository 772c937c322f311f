/* The invariants. Each is stated above the code that checks it, under the name that a failure
 * gives. They watch bytes on the wire, logged events, the disk and the model servers. From the
 * sentinel's own state they take only its epochs, its master, its quorum, and what its attempt
 * claims to be.
 *
 * A majority is of the sentinels that really exist, less any that an operator's RESET has had
 * this one forget. The one exemption from voting is an
 * operator's SENTINEL FAILOVER with FORCE or with the master out of reach. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

#define FRESH_US MS(1010) /* how long an answer may justify a role change */
#define QUIET_US SECONDS(5)
#define NAME(object) ((object)->process.name)

static int64_t to_int(struct str text)
{
    int64_t number = -1;
    str_to_int(text, 0, INT64_MAX, &number);
    return number;
}

static struct set *set_named(struct str name)
{
    const int64_t index = name.size > 1 ? to_int((struct str){name.data + 1, name.size - 1}) : -1;
    return index >= 0 && index < world.set_count ? &world.sets[index] : NULL;
}

static int sentinel_with_id(struct str id)
{
    for (int i = 0; i < world.sentinel_count; i++)
        if (str_equal(id, world.sentinels[i].id))
            return i;
    return -1;
}

static struct epoch *epoch_of(struct set *set, int64_t number)
{
    struct epoch *e;
    EACH (e, set->epochs)
        if (e->number == number)
            return e;
    e = must_alloc(sizeof *e);
    *e = (struct epoch){.next = set->epochs, .number = number, .opened_us = world.now_us};
    e->leader = -1;
    for (int i = 0; i < SIM_SENTINELS; i++)
        e->votes[i] = -1;
    return set->epochs = e;
}

static int64_t majority(struct os *os, const struct set *set)
{
    const struct member *m;
    int known = 1;
    EACH (m, sentinel_group(os, set)->members)
        known += m->confirmed;
    return (world.reset ? known : world.sentinel_count) / 2 + 1;
}

/* Whether no fault has touched a process or its connections since then. */
static bool undisturbed(const struct net *p, int64_t since_us)
{
    return p->running && p->disturbed_us < since_us;
}

/* ---- Epochs ----
 * epoch-order: the current, config and vote epochs never go back while a sentinel runs, nor on its
 * disk; after a restart they are at least what the disk held. */

static void rise(const struct os *os, int64_t *highest, int64_t epoch, const char *which)
{
    if (epoch < *highest)
        sim_fail("epoch-order", "%s: its %s went from %lld to %lld", NAME(os), which,
                 (long long)*highest, (long long)epoch);
    *highest = epoch;
}

void check_saved(struct os *os)
{
    for (struct str rest = buf_str(&os->disk); rest.size > 0;) {
        struct str line = str_cut(&rest, '\n');
        str_cut(&line, ' ');
        const struct str key = str_cut(&line, ' ');
        if (str_equal(key, "current-epoch"))
            rise(os, &os->disk_current_epoch, to_int(line), "saved current epoch");
        const bool config = str_equal(key, "config-epoch");
        if (!config && !str_equal(key, "leader-epoch"))
            continue;
        struct conduct *c = &set_named(str_cut(&line, ' '))->conduct[os->index];
        rise(os, config ? &c->disk_config_epoch : &c->disk_vote_epoch, to_int(line),
             config ? "saved config epoch" : "saved vote epoch");
    }
}

void check_started(struct os *os)
{
    os->current_epoch = os->disk_current_epoch;
    for (struct set *set = world.sets; set < world.sets + world.set_count; set++) {
        struct conduct *c = &set->conduct[os->index];
        *c = (struct conduct){.config_epoch = c->disk_config_epoch,
                              .disk_config_epoch = c->disk_config_epoch,
                              .vote_epoch = c->disk_vote_epoch,
                              .disk_vote_epoch = c->disk_vote_epoch};
    }
    check_turn(os);
}

/* announces-promoted: the first time that any sentinel names a master for an epoch, that epoch has
 * a leader and the server has really been a master since the epoch was opened.
 * one-master: all name the same server for it, unless a leader had no votes.
 * false-failover: the master changes only if the operator asked, or a fault gave cause. Stalls of
 * under 0.7 x down-after, lost connections, pauses, and faults of sentinels or replicas give none.
 */
static void announce(const struct os *os, struct set *set, struct server *v, int64_t number)
{
    struct epoch *e = epoch_of(set, number);
    if (number == 0)
        e->master = set->servers;
    if (e->master == v)
        return;
    if (e->master && !e->unvoted)
        sim_fail("one-master", "%s names %s for epoch %lld, which went to %s", NAME(os), NAME(v),
                 (long long)number, NAME(e->master));
    if (e->leader < 0 || v->master_us < e->opened_us)
        sim_fail("announces-promoted", "%s names %s for epoch %lld", NAME(os), NAME(v),
                 (long long)number);
    if (!set->harmed && !set->planned && v != set->master)
        sim_fail("false-failover", "%s replaced the healthy %s", NAME(os), NAME(set->master));
    e->master = v;
    if (number > set->master_epoch) {
        memmove(set->replids + 1, set->replids, sizeof set->replids - sizeof *set->replids);
        /* Nobody can recognise the id of a master that died before they heard of it. */
        const bool unseen =
            !set->master->process.running && set->conduct[os->index].named != set->master;
        set->replids[0] = server_leads(set->master) && !unseen ? set->master->now.replid : -1;
        set->master = v;
        set->master_epoch = number;
        v->lesser = false;
        COVER("masters announced");
    }
}

void check_turn(struct os *os)
{
    const struct sentinel *s = &os->sentinel;
    rise(os, &os->current_epoch, s->current_epoch, "current epoch");
    /* Measuring many masters needs no checks, and must not pay for them at each turn. */
    for (size_t i = 0; i < s->group_count && (s->group_count < 10 || os->turns == 0); i++) {
        const struct group *g = s->groups[i];
        struct set *set = s->group_count < 10 ? &world.sets[i] : set_named(str_of(g->name));
        struct conduct *c = &set->conduct[os->index];
        struct server *named = sim_server_at(g->master->address.port);
        if (!named)
            sim_fail("announces-promoted", "%s names no server at all", NAME(os));
        else if (named != c->named || g->config_epoch != c->config_epoch)
            announce(os, set, named, g->config_epoch);
        c->named = named;
        rise(os, &c->config_epoch, g->config_epoch, "config epoch");
        rise(os, &c->vote_epoch, g->vote_epoch, "vote epoch");
    }
}

/* ---- Votes ----
 * one-vote: a sentinel gives one vote for each master and epoch, across restarts. A vote is given
 * when it is sent in a reply or, for itself, when it is counted.
 * vote-saved: by then its disk has that epoch. */

static void cast(const struct os *os, struct set *set, int candidate, int64_t number)
{
    int *vote = &epoch_of(set, number)->votes[os->index];
    if (*vote >= 0 && *vote != candidate)
        sim_fail("one-vote", "%s voted for s%d and s%d in epoch %lld", NAME(os), *vote, candidate,
                 (long long)number);
    if (set->conduct[os->index].disk_vote_epoch < number)
        sim_fail("vote-saved", "%s gave a vote in epoch %lld that is not on its disk", NAME(os),
                 (long long)number);
    *vote = candidate;
}

/* Whether an answer can still justify anything: it was asked for in the last second and after the
 * asker's last long stall, on a connection that the asker has not seen close. */
static bool fresh(const struct os *os, const struct end *e, int64_t asked_us)
{
    return e && !e->closed && asked_us >= most(os->resumed_us, world.now_us - FRESH_US);
}

/* Whether the fresh votes that it has read, with its own once saved, are a majority and a quorum.
 * They must have been asked for at or after `since_us`. */
static bool has_mandate(struct os *os, struct set *set, int64_t number, int64_t since_us)
{
    const struct conduct *c = &set->conduct[os->index];
    const int own = epoch_of(set, number)->votes[os->index];
    int64_t votes = c->disk_vote_epoch >= number && (own < 0 || own == os->index);
    for (const struct heard *h = c->heard; h < c->heard + world.sentinel_count; h++)
        votes += h->vote_epoch == number && h->vote_asked_us >= since_us &&
                 fresh(os, h->vote_end, h->vote_asked_us);
    return votes >= majority(os, set) && votes >= sentinel_group(os, set)->settings.quorum;
}

/* majority: +elected-leader needs a mandate.
 * one-leader: an epoch has one leader with a mandate. */
static void elected(struct os *os, struct set *set)
{
    const struct attempt *a = &sentinel_group(os, set)->attempt;
    struct conduct *c = &set->conduct[os->index];
    struct epoch *e = epoch_of(set, a->epoch);
    c->led_epoch = a->epoch;
    c->unvoted = a->unvoted && set->planned;
    if (c->unvoted) {
        COVER("leaders on the operator's word");
        e->unvoted = set->forced = true;
        set->harmed |= !undisturbed(&c->named->process, world.now_us - QUIET_US);
    } else if (!has_mandate(os, set, a->epoch, 0)) {
        sim_fail("majority", "%s leads epoch %lld without the votes", NAME(os),
                 (long long)a->epoch);
    } else if (e->leader >= 0 && e->leader != os->index && !e->unvoted) {
        sim_fail("one-leader", "s%d and %s lead epoch %lld", e->leader, NAME(os),
                 (long long)a->epoch);
    } else if (c->disk_vote_epoch >= a->epoch) {
        cast(os, set, os->index, a->epoch);
    }
    e->leader = os->index;
}

/* quorum: +odown needs that many sentinels, itself among them, whose last answer said down. */
static void objectively_down(struct os *os, struct set *set)
{
    struct conduct *c = &set->conduct[os->index];
    int64_t agreeing = 1;
    for (int i = 0; i < world.sentinel_count; i++)
        agreeing += c->heard[i].down;
    if (agreeing < sentinel_group(os, set)->settings.quorum)
        sim_fail("quorum", "%s calls %s objectively down with %lld", NAME(os), set->name,
                 (long long)agreeing);
    c->odown = true;
}

void check_logged(struct os *os, struct str line)
{
    if (line.size == 0 || (line.data[0] != '+' && line.data[0] != '-'))
        return;
    const struct str name = str_cut(&line, ' '), kind = str_cut(&line, ' ');
    struct set *set = str_equal(kind, "master") ? set_named(str_cut(&line, ' ')) : NULL;
    if (world.faults > 0)
        sim_count(name);
    if (!str_has(name, "sdown") && !str_has(name, "role-change"))
        fault_milestone(os);
    if (!set)
        return;
    struct conduct *c = &set->conduct[os->index];
    if (str_equal(name, "+odown")) {
        objectively_down(os, set);
    } else if (str_equal(name, "+elected-leader")) {
        elected(os, set);
    } else if (str_equal(name, "+try-failover")) {
        epoch_of(set, sentinel_group(os, set)->attempt.epoch);
        c->stood_us = world.now_us;
        c->demoted = NULL;
        c->odown = sentinel_group(os, set)->odown_us != 0 && c->odown;
        for (int i = 0; i < set->size; i++)
            c->data[i] = set->servers[i].loading_us > world.now_us ? 0 : set->servers[i].now.data;
    }
}

/* ---- Role changes, checked as they are handed to the network ---- */

/* Whether a server is beyond doubt fit to be promoted: a replica of the set's master that has not
 * restarted since it was in sync, with a priority. */
static bool surely_eligible(const struct server *v)
{
    return v->process.running && v->steady && !server_leads(v) && v->priority > 0 &&
           v->synced_with == v->set->master && v->loading_us <= world.now_us;
}

/* reconfirms: a leader promotes or demotes only with a mandate asked for after it dialled that
 * server. */
static void check_mandate(struct os *os, struct server *v, const struct end *e)
{
    const struct conduct *c = &v->set->conduct[os->index];
    if (!c->unvoted && !has_mandate(os, v->set, c->led_epoch, e->dialled_us))
        sim_fail("reconfirms", "%s changes the role of %s without fresh votes for epoch %lld",
                 NAME(os), NAME(v), (long long)c->led_epoch);
}

/* quorum: a promotion that is not part of a switchover follows +odown.
 * switchover-loss: in a switchover without FORCE, the old master is no master any more and the
 * target has every write that it took, unless one of them has been struck since the leader stood.
 * lineage: the target is not a stranger, unless the master has made itself its copy; and is not
 * empty unless the data is lost already. fullest: no surely eligible replica, long undisturbed, had
 * all that the target has and more when the leader stood, and has it still. What a master wrote
 * after it came back from a snapshot, or empty, is not owed: that is the branch being abandoned.
 * Nor is what an operator gave up by swapping the master with the target, or what the master
 * got by being made the copy of a server whose ids do not continue the target's. */
static void check_promotion(struct os *os, struct server *v)
{
    const struct set *set = v->set;
    const struct conduct *c = &set->conduct[os->index];
    const struct server *old = c->demoted;
    const bool force = sentinel_group(os, set)->plan.force;
    const bool intact = undisturbed(&v->process, c->stood_us);
    COVER(old ? "switchovers" : server_leads(v) ? "adoptions" : "promotions");
    if (!old && !c->unvoted && !c->odown)
        sim_fail("quorum", "%s promotes %s with no +odown", NAME(os), NAME(v));
    if (force || !intact)
        return;
    if (old && old != v && undisturbed(&old->process, c->stood_us) && !set->forced &&
        (server_leads(old) || !data_includes(v->now.data, old->now.data)))
        sim_fail("switchover-loss", "%s promotes %s at write %d while %s is at %d", NAME(os),
                 NAME(v), v->now.data, NAME(old), old->now.data);
    const bool swapped = server_leads(v) && set->master->upstream.port == v->process.port;
    for (int i = 0; swapped && set->master->now.replid == v->now.replid && i < set->size; i++)
        v->set->servers[i].stranger &= set->servers[i].now.replid != v->now.replid;
    if (v->stranger)
        sim_fail("lineage", "%s promotes the stranger %s", NAME(os), NAME(v));
    const struct server *usurper = sim_server_at(set->master->upstream.port);
    const bool yielded = usurper && server_leads(usurper) && usurper->replid2 != v->now.replid &&
                         usurper->now.replid == set->master->now.replid;
    for (int i = 0; i < set->size && !swapped; i++) {
        const struct server *other = &set->servers[i];
        const bool calm = undisturbed(&other->process, c->stood_us - QUIET_US) &&
                          undisturbed(&os->process, c->stood_us - QUIET_US);
        if (calm && surely_eligible(other) && c->data[i] != v->now.data &&
            data_includes(c->data[i], v->now.data) && c->named == set->master &&
            !set->master->reborn && !(yielded && other->now.replid != v->now.replid) &&
            data_includes(other->now.data, c->data[i]))
            sim_fail(v->now.data ? "fullest" : "lineage",
                     "%s promotes %s at write %d although %s had %d", NAME(os), NAME(v),
                     v->now.data, NAME(other), c->data[i]);
    }
    if (v->now.data == 0 && set->master->now.data != 0 && !set->regressed &&
        server_leads(set->master))
        sim_fail("lineage", "%s promotes the empty %s", NAME(os), NAME(v));
}

/* consent: a server is made a replica only of the master that a majority has freshly named.
 * overwrites: never a stranger, unless Redis 6.2 makes it look like the former master whose address
 * it has, or the master has become its copy (one that is a replica is only a member that copied
 * it); and never a server, undisturbed since the master came
 * back with less, that has all the master has and more, unless it has priority 0 and the master is
 * not empty. */
static void check_repointing(struct os *os, struct server *v, const struct server *upstream)
{
    const struct conduct *c = &v->set->conduct[os->index];
    int64_t consenting = 1;
    for (const struct heard *h = c->heard; h < c->heard + world.sentinel_count; h++)
        consenting += h->named == upstream && fresh(os, h->end, h->asked_us);
    if (consenting < majority(os, v->set) && !c->unvoted)
        sim_fail("consent", "%s points %s at %s with %lld behind it", NAME(os), NAME(v),
                 NAME(upstream), (long long)consenting);
    const struct node *n =
        node_find(sentinel_group(os, v->set), str_of(sim_ip(v->process.host)), v->process.port);
    const bool lookalike = n->was_master && n->info.loaded_keys == 0;
    const bool original = v->stranger && server_leads(v) && upstream->replid2 != v->now.replid;
    if (original && !lookalike && v->process.running && v->started_us < world.now_us - FRESH_US)
        sim_fail("overwrites", "%s makes the stranger %s a replica", NAME(os), NAME(v));
    if (upstream->lesser && upstream->process.running && v->now.data != upstream->now.data &&
        v->steady && data_includes(v->now.data, upstream->now.data) &&
        (v->priority > 0 || upstream->now.data == 0) &&
        upstream->started_us < world.now_us - FRESH_US &&
        undisturbed(&v->process, upstream->died_us))
        sim_fail("overwrites", "%s points %s at %s, which came back with less", NAME(os), NAME(v),
                 NAME(upstream));
}

/* needless-fence: outside a switchover, writes are paused only after something has gone silent. */
static void check_pause(struct os *os, const struct server *v)
{
    if (sentinel_group(os, v->set)->attempt.stage == STAGE_IDLE && !world.silenced)
        sim_fail("needless-fence", "%s pauses %s", NAME(os), NAME(v));
}

static void sent_to_server(struct os *os, const struct end *e, const struct str word[])
{
    struct server *v = sim_server_at(e->other->port);
    if (str_is(word[0], "client") && str_is(word[1], "pause") && to_int(word[2]) > 0) {
        check_pause(os, v);
    } else if (!str_is(word[0], "slaveof") || str_is(word[2], "x")) {
        return;
    } else if (str_is(word[2], "one")) {
        check_mandate(os, v, e);
        check_promotion(os, v);
    } else if (to_int(word[2]) == 0) {
        check_mandate(os, v, e);
        v->set->conduct[os->index].demoted = v;
    } else {
        check_repointing(os, v, sim_server_at(to_int(word[2])));
    }
    fault_milestone(os);
}

/* ---- Reading the wire ---- */

static void sent_to_peer(struct end *e, const struct str word[])
{
    const bool opinion = str_is(word[1], "is-master-down-by-addr");
    if (!opinion && !str_is(word[1], "get-master-addr-by-name"))
        return;
    struct question *q = must_alloc(sizeof *q);
    *q = (struct question){.number = e->messages, .asked_us = world.now_us, .opinion = opinion};
    q->set = opinion ? sim_server_at(to_int(word[3]))->set : set_named(word[2]);
    *(e->questions ? &e->last_question->next : &e->questions) = q;
    e->last_question = q;
    if (!e->unanswered)
        e->unanswered = q;
}

static void replied(const struct os *os, const struct end *e, const struct resp_value value[])
{
    struct question *q = e->other->unanswered;
    if (!q || q->number != e->messages)
        return;
    e->other->unanswered = q->next;
    q->reply_end = e->written;
    q->named = q->opinion ? NULL : sim_server_at(to_int(value[1].text));
    q->down = q->opinion && value[0].number == 1;
    q->leader = q->opinion ? sentinel_with_id(value[1].text) : -1;
    q->epoch = value[2].number;
    if (q->leader >= 0 && q->leader != os->index)
        cast(os, q->set, q->leader, q->epoch);
}

void check_sent(struct os *os, struct end *e)
{
    const struct buf *out = &e->conn.out;
    while (e->tapped < out->size) {
        struct str message = {out->data + e->tapped, out->size - e->tapped};
        struct resp_scan scan = {0};
        struct resp_value value[4] = {0};
        struct str word[4];
        if (message.size == 14 && memcmp(message.data, "*1\r\n$4\r\nPING\r\n", 14) == 0) {
            scan.size = message.size;
        } else if (resp_scan(&scan, message, SIZE_MAX) != RESP_COMPLETE) {
            sim_fail("protocol", "%s wrote a broken message", NAME(os));
            return;
        }
        e->tapped += scan.size;
        e->written += (int64_t)scan.size;
        e->messages++;
        const int64_t count = message.data[0] == '*' ? resp_next(&message).number : 0;
        if (count < 2 && e->dialler)
            continue;
        for (int i = 0; i < 4; i++) {
            if (i < count)
                value[i] = resp_next(&message);
            word[i] = value[i].text;
        }
        if (!e->dialler)
            replied(os, e, value);
        else if (sim_server_at(e->other->port))
            sent_to_server(os, e, word);
        else
            sent_to_peer(e, word);
    }
}

void check_read(struct os *os, struct end *e)
{
    for (struct question *q; (q = e->questions) && q->reply_end && q->reply_end <= e->read;) {
        struct heard *h = &q->set->conduct[os->index].heard[e->other->port - SENTINEL_PORT];
        if (!q->opinion) {
            h->named = q->named;
            h->asked_us = q->asked_us;
            h->end = e;
        } else {
            h->down = q->down;
        }
        if (q->leader == os->index) {
            h->vote_epoch = q->epoch;
            h->vote_asked_us = q->asked_us;
            h->vote_end = e;
        }
        e->questions = q->next;
        free(q);
    }
}

/* ---- What the servers see ---- */

/* fence: when the only fault cuts a master off with one sentinel, and it is replaced, it takes no
 * write later than max(down-after, 2 s) after the cut: not even when the cut heals. */
void check_write(struct server *v)
{
    struct set *set = v->set;
    const int write = v->now.data;
    set->forked |= set->last_write != 0 && world.writes[write].parent != set->last_write;
    set->last_write = write;
    if (world.faults == 1 && v == set->fenced && v != set->master && world.now_us > set->fence_us)
        sim_fail("fence", "the deposed %s took write %d", NAME(v), write);
}

/* wiped: when the only fault is a master's crash, a replica that could be promoted does not copy
 * what came back with less, unless that won a race of under 300 ms, or down-after with an AOF. */
void check_overwrite(struct server *v, const struct server *from, int data)
{
    if (!from->lesser || data_includes(data, v->now.data))
        return;
    COVER("replicas that copied a master with less");
    if (world.faults == 1 && surely_eligible(v) && world.now_us > from->died_us + MS(300) &&
        undisturbed(&v->process, from->died_us - QUIET_US))
        sim_fail("wiped", "%s copied %s, which came back with less", NAME(v), NAME(from));
}

/* unpauses: a sentinel's pause runs out by itself only if it, the server or their connection has
 * been struck, or another sentinel's role change closed that connection. */
void check_pause_expired(const struct server *v)
{
    const struct net *sender = v->pauser->process;
    const int64_t since_us = v->pause_sent_us - QUIET_US;
    COVER("pauses that ran out");
    if (sender != &world.console && !v->pauser->closed && undisturbed(sender, since_us) &&
        undisturbed(&v->process, since_us))
        sim_fail("unpauses", "%s left %s paused", sender->name, NAME(v));
}

/* ---- The end ----
 * settles: within the bound, every running sentinel names the same server under the same epoch and
 * is not failing over; that server is a running master and is not paused; and every other running
 * server is its replica, with the link up. Left out are a stranger, a server that RESET has made
 * all forget, and one that all keep in quarantine because nothing ties it to the group any more:
 * RESET took what identified it, a master lost its data or its ids in a restart, or its own ids
 * are none of the last four masters'. */

static const struct node *node_of(struct os *os, const struct server *v)
{
    return node_find(sentinel_group(os, v->set), str_of(sim_ip(v->process.host)), v->process.port);
}

static bool forgotten(const struct server *v)
{
    for (struct os *os = world.sentinels; os < world.sentinels + world.sentinel_count; os++)
        if (world.reset && os->process.running && node_of(os, v))
            return false;
    return world.reset;
}

static bool preserved(const struct server *v)
{
    const struct set *set = v->set;
    const struct server *source = sim_server_at(v->upstream.port);
    if (v->state == UPSTREAM_UP && source != set->master && server_leads(source) &&
        (preserved(source) || forgotten(source)))
        return true; /* it is a copy of one */
    bool recent = v->replid2 == set->master->now.replid;
    for (size_t i = 0; i < COUNT(set->replids); i++)
        recent |= v->replid2 != 0 && v->replid2 == set->replids[i];
    const bool branched =
        set->master->reborn || (v->synced_with && v->synced_with->reborn && server_leads(v));
    if (!set->regressed && !world.reset && !branched &&
        (recent || (v->persistence != PERSIST_RDB && v->replid2 == 0)))
        return false;
    for (struct os *os = world.sentinels; os < world.sentinels + world.sentinel_count; os++) {
        const struct node *n = os->process.running ? node_of(os, v) : NULL;
        if (n && !n->quarantined)
            return false;
    }
    return true;
}

/* An epoch is void if all that knew of it have died for good, or before they saved it. */
static void forget_void_epochs(struct set *set)
{
    const struct conduct *latest = NULL;
    for (int i = 0; i < world.sentinel_count; i++)
        if (world.sentinels[i].process.running &&
            (!latest || set->conduct[i].config_epoch > latest->config_epoch))
            latest = &set->conduct[i];
    if (latest) {
        set->regressed |= set->master != latest->named;
        set->master = latest->named;
        set->master_epoch = latest->config_epoch;
    }
}

const char *check_unsettled(struct set *set)
{
    forget_void_epochs(set);
    const struct server *master = set->master;
    if (!process_live(&master->process) || !server_leads(master) ||
        master->loading_us > world.now_us)
        return "settles: no master";
    if (master->paused_us != 0)
        return "settles: left paused";
    for (const struct server *v = set->servers; v < set->servers + set->size; v++) {
        if (v == master || !v->process.running || v->stranger || forgotten(v) || preserved(v))
            continue;
        if (server_leads(v))
            return "settles: two masters";
        if (v->upstream.port != master->process.port || v->state != UPSTREAM_UP || v->paused_us ||
            v->now.replid != master->now.replid)
            return "settles: a stray replica";
    }
    for (struct os *os = world.sentinels; os < world.sentinels + world.sentinel_count; os++) {
        if (!os->process.running)
            continue;
        const struct group *g = sentinel_group(os, set);
        const struct member *m;
        const struct node *n;
        int known = 1;
        if (set->conduct[os->index].named != master || g->config_epoch != set->master_epoch)
            return "settles: sentinels disagree";
        const struct node *heir = g->plan.target;
        const bool planning =
            g->plan.by_operator || (heir && heir->down_us == 0 && heir->info.link_up &&
                                    !heir->quarantined && heir->info.priority > 0);
        if (g->attempt.stage != STAGE_IDLE || planning || g->master->down_us != 0)
            return "settles: a sentinel is not at rest";
        EACH (m, g->members)
            known += m->confirmed;
        EACH (n, g->nodes)
            known += n->info.role != ROLE_UNKNOWN;
        if (world.faults == 0 && (known < world.sentinel_count + set->size || os->jobs))
            return "settles: discovery";
    }
    return NULL;
}

/* A set must settle unless its master is gone or unfit and no replica is surely eligible. One that
 * has copied a master which came back from a snapshot, or empty, is not; nor is such a master. */
bool check_recoverable(const struct set *set)
{
    const struct server *master = set->master;
    bool eligible =
        master->process.running && server_leads(master) && !master->stranger && !master->lesser;
    for (const struct server *v = set->servers; v < set->servers + set->size; v++)
        eligible |= (surely_eligible(v) && !forgotten(v) && !master->reborn && v->now.data != 0) ||
                    (v == master && v->process.running && v->priority > 0 && !server_leads(v) &&
                     v->started_us < v->master_us && !v->lesser);
    return eligible;
}

/* switchover-loss: if no fault could have lost writes, the master ends with every one. That covers
 * any number of operators' requests, and sentinels that die or freeze at any step. */
void check_end(const struct set *set)
{
    const bool lost = set->forked || !data_includes(set->master->now.data, set->last_write);
    if (lost && !set->harmed)
        sim_fail("switchover-loss", "%s lost an acknowledged write", set->name);
    if (lost)
        COVER("sets that lost writes to a fault");
}
