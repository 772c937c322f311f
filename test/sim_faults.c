/* What a seed does: it picks a world, lets it settle, strikes it, and waits for it to settle again.
 * Most seeds strike once or twice, and one in two hundred many times. From STORM_SEEDS on, every
 * seed strikes several times within a few seconds. */
#include "select.h"
#include "sim.h"

/* After the last fault ends, every recoverable set settles within this and three down-afters: TCP
 * takes 4 s to notice, a stray server is found by an INFO within 10 s, and is given 8 s more. */
#define SETTLE_US SECONDS(25)
#define STORM_SEEDS 1000000000

static struct set *any_set(void)
{
    return &world.sets[sim_below(world.set_count)];
}

static struct os *any_sentinel(void)
{
    return &world.sentinels[sim_below(world.sentinel_count)];
}

static struct server *any_server(struct set *set)
{
    return &set->servers[sim_below(set->size)];
}

static struct server *any_replica(struct set *set)
{
    const int64_t master = set->master - set->servers;
    return &set->servers[(master + 1 + sim_below(set->size - 1)) % set->size];
}

/* Picks when a fault ends: often near a timeout, sometimes at once, sometimes much later. */
static int64_t pick_end(void)
{
    const int64_t down_us = MS(world.sets->down_after_ms);
    const int64_t lasts_us = sim_percent(30)   ? sim_spread(MS(1), down_us)
                             : sim_percent(90) ? sim_between(down_us, down_us + MS(1500))
                                               : sim_spread(SECONDS(2), SECONDS(14));
    return world.now_us + lasts_us;
}

static void disturb(struct net *p, int64_t until_us)
{
    p->disturbed_us = most(p->disturbed_us, until_us);
    if (until_us != NEVER)
        world.calm_us = most(world.calm_us, until_us);
}

static void disturb_server(struct server *v, int64_t until_us)
{
    disturb(&v->process, until_us);
    v->set->harmed |= server_leads(v) || v == v->set->master || v->set->planned;
}

static void disturb_everything(int64_t until_us)
{
    world.silenced = true;
    for (int i = 0; i < world.server_count; i++)
        disturb_server(&world.servers[i], until_us);
    for (int i = 0; i < world.sentinel_count; i++)
        disturb(&world.sentinels[i].process, until_us);
}

/* ---- Servers ---- */

static void revive_server(void *object, int64_t unused)
{
    (void)unused;
    struct server *v = object;
    if (world.off_us[v->process.host] > world.now_us) {
        sim_at(world.off_us[v->process.host], revive_server, v, 0);
        return;
    }
    server_start(v);
    disturb(&v->process, most(world.now_us, v->loading_us));
}

void crash_server(struct server *v, int64_t until_us, bool silently)
{
    if (!v->process.running)
        return;
    NOTE(v->process.name, "CRASHES with write %d", v->now.data);
    disturb_server(v, until_us);
    server_kill(v, silently);
    if (until_us != NEVER)
        sim_at(until_us, revive_server, v, 0);
}

void freeze_server(struct server *v, int64_t until_us)
{
    if (!v->process.running)
        return;
    NOTE(v->process.name, "FREEZES for %lld ms", (long long)(until_us - world.now_us) / 1000);
    v->process.frozen_us = most(v->process.frozen_us, until_us);
}

static void master_crashes(void)
{
    crash_server(any_set()->master, sim_percent(30) ? NEVER : pick_end(), false);
}

static void masters_crash(void)
{
    for (int i = 0; i < world.set_count; i++)
        crash_server(world.sets[i].master, pick_end(), false);
}

static void replica_crashes(void)
{
    crash_server(any_replica(any_set()), sim_percent(10) ? NEVER : pick_end(), false);
}

static void set_crashes(void)
{
    struct set *set = any_set();
    for (int i = 0; i < set->size; i++)
        crash_server(&set->servers[i], pick_end(), false);
}

static void server_freezes(void)
{
    struct server *v = sim_percent(70) ? any_set()->master : any_replica(any_set());
    const int64_t until_us = pick_end();
    world.silenced = true;
    disturb_server(v, until_us);
    freeze_server(v, until_us);
}

/* Too short to count as down, unless it follows other trouble. */
static void master_stalls(void)
{
    struct server *v = any_set()->master;
    const int64_t down_us = MS(v->set->down_after_ms);
    const int64_t until_us = world.now_us + sim_between(1, down_us * 7 / 10);
    if (v->process.disturbed_us > world.now_us - down_us)
        disturb_server(v, until_us);
    disturb(&v->process, until_us);
    freeze_server(v, until_us);
}

static void server_drops_clients(void)
{
    struct server *v = any_server(any_set());
    NOTE(v->process.name, "LOSES connections");
    disturb(&v->process, world.now_us);
    process_reset(&v->process, sim_percent(50) ? 100 : 40);
}

static void stranger_moves_in(void)
{
    struct server *v = any_replica(any_set());
    if (!v->process.running || server_leads(v) || v->set->planned || v->persistence == PERSIST_AOF)
        return;
    crash_server(v, pick_end(), false);
    NOTE(v->process.name, "will return as a STRANGER");
    v->stranger = true;
    v->configured = (struct upstream){0};
    v->now = v->saved = (struct image){.data = data_add(0)};
}

/* ---- Sentinels ---- */

static void revive_sentinel(void *object, int64_t unused)
{
    (void)unused;
    struct os *os = object;
    if (world.off_us[os->process.host] > world.now_us)
        sim_at(world.off_us[os->process.host], revive_sentinel, os, 0);
    else
        sentinel_start(os);
}

static bool can_spare_a_sentinel(void)
{
    int64_t left = -1, needed = world.sentinel_count / 2 + 1;
    for (int i = 0; i < world.sentinel_count; i++)
        left += world.sentinels[i].process.disturbed_us != NEVER;
    for (int i = 0; i < world.set_count; i++)
        needed = most(needed, world.sets[i].quorum);
    return left >= needed;
}

void crash_sentinel(struct os *os, int64_t until_us, bool silently)
{
    if (!os->process.running)
        return;
    NOTE(os->process.name, "CRASHES");
    sentinel_kill(os, silently);
    if (sim_percent(25) && can_spare_a_sentinel())
        until_us = NEVER;
    else
        sim_at(until_us, revive_sentinel, os, 0);
    disturb(&os->process, until_us);
}

static void freeze_sentinel(struct os *os, int64_t until_us)
{
    if (!os->process.running)
        return;
    NOTE(os->process.name, "FREEZES for %lld ms", (long long)(until_us - world.now_us) / 1000);
    disturb(&os->process, until_us);
    sentinel_freeze(os, until_us);
}

static void sentinel_crashes(void)
{
    crash_sentinel(any_sentinel(), pick_end(), false);
}

static void sentinels_crash(void)
{
    for (int i = 0; i < world.sentinel_count; i++)
        crash_sentinel(&world.sentinels[i], pick_end(), false);
}

static void sentinel_freezes(void)
{
    freeze_sentinel(any_sentinel(), pick_end());
}

static void sentinels_freeze(void)
{
    const int64_t until_us = pick_end();
    for (int i = 0; i < world.sentinel_count; i++)
        freeze_sentinel(&world.sentinels[i], until_us);
}

static void reset_sentinel(struct os *os)
{
    NOTE(os->process.name, "LOSES connections");
    disturb(&os->process, world.now_us);
    process_reset(&os->process, sim_percent(50) ? 100 : 40);
}

static void sentinel_drops_links(void)
{
    reset_sentinel(any_sentinel());
}

static void spoil(struct os *os, int64_t *until_us, const char *what)
{
    *until_us = most(*until_us, pick_end());
    NOTE(os->process.name, "its %s for %lld ms", what,
         (long long)(*until_us - world.now_us) / 1000);
    disturb(&os->process, *until_us);
}

static void spoil_disk(struct os *os)
{
    if (sim_percent(50))
        spoil(os, &os->disk_slow_us, "disk STALLS");
    else
        spoil(os, &os->disk_broken_us, "disk FAILS");
}

static void disks_fail(void)
{
    for (int count = 1 + sim_below(3); count > 0; count--)
        spoil_disk(any_sentinel());
}

static void names_fail(void)
{
    for (struct os *os = world.sentinels; os < world.sentinels + world.sentinel_count; os++) {
        if (sim_percent(50))
            spoil(os, &os->names_slow_us, "resolver STALLS");
        else
            spoil(os, &os->names_broken_us, "resolver FAILS");
    }
}

static void wall_clock_steps(void)
{
    struct os *os = any_sentinel();
    NOTE(os->process.name, "its wall clock STEPS");
    os->wall_ms += sim_between(-3600000, 3600000);
}

/* ---- The network ---- */

static unsigned any_hosts(void)
{
    return (unsigned)sim_between(1, (1 << world.host_count) - 2);
}

static void cut(unsigned from, unsigned to, int64_t until_us)
{
    struct buf names[2] = {0};
    for (int a = 0; a < world.host_count; a++) {
        if (world.trace != TRACE_NOTHING && (from | to) >> a & 1)
            buf_printf(&names[to >> a & 1], " %d", a + 1);
        for (int b = 0; b < world.host_count; b++)
            if (a != b && from >> a & 1 && to >> b & 1)
                world.cut_us[a][b] = most(world.cut_us[a][b], until_us);
    }
    NOTE("network", "CUT from hosts%s to%s for %lld ms", names[0].size ? names[0].data : "",
         names[1].size ? names[1].data : "", (long long)(until_us - world.now_us) / 1000);
    buf_free(&names[0]);
    buf_free(&names[1]);
    disturb_everything(until_us);
}

void isolate(unsigned hosts, int64_t until_us)
{
    cut(hosts, ~hosts, until_us);
    cut(~hosts, hosts, until_us);
}

static void network_splits(void)
{
    isolate(any_hosts(), pick_end());
}

static void network_splits_one_way(void)
{
    const unsigned hosts = any_hosts();
    cut(hosts, ~hosts, pick_end());
}

static void paths_break(void)
{
    const unsigned one = any_hosts(), other = any_hosts() & ~one;
    const int64_t until_us = pick_end();
    cut(one, other, until_us);
    cut(other, one, until_us);
}

/* The case for fencing: a master, a sentinel and a writer on the small side of a long cut. */
static void master_is_cut_off(void)
{
    struct set *set = any_set();
    const int host = set->master->process.host;
    const int witness = world.sentinels->process.host == 0 && host < world.sentinel_count
                            ? host
                            : any_sentinel()->process.host;
    const int64_t limit_us = most(MS(set->down_after_ms), SECONDS(2));
    isolate(1U << host | 1U << witness, world.now_us + limit_us + sim_spread(MS(50), SECONDS(6)));
    set->fenced = set->master;
    set->fence_us = world.now_us + limit_us;
}

/* A replica, often the one with the best priority, misses the master's last writes. */
static void master_crashes_ahead(void)
{
    struct set *set = any_set();
    struct server *behind = any_replica(set), *other = any_replica(set);
    if (other->priority != 0 && other->priority < behind->priority)
        behind = other;
    if (!behind->link || behind->state != UPSTREAM_UP)
        return;
    NOTE(behind->process.name, "LAGS");
    struct end *link = behind->link;
    net_set_deaf(&link->conn, true);
    disturb(&behind->process, world.now_us);
    writers_try(set);
    sim_run(world.now_us + sim_spread(MS(1), MS(200)));
    crash_server(set->master, sim_percent(30) ? NEVER : pick_end(), false);
    if (!link->closed)
        end_reset(link);
}

static void host_slows(void)
{
    const int host = sim_below(world.host_count);
    world.slow_us[host] = most(world.slow_us[host], pick_end());
    NOTE("network", "host %d is SLOW for %lld ms", host + 1,
         (long long)(world.slow_us[host] - world.now_us) / 1000);
    disturb_everything(world.slow_us[host] + MS(600));
}

static void host_loses_power(void)
{
    const int host =
        sim_percent(60) ? any_set()->master->process.host : sim_below(world.host_count);
    const int64_t until_us = world.off_us[host] = most(world.off_us[host], pick_end());
    NOTE("network", "host %d is OFF for %lld ms", host + 1,
         (long long)(until_us - world.now_us) / 1000);
    disturb_everything(until_us);
    for (int i = 0; i < world.server_count; i++)
        if (world.servers[i].process.host == host)
            crash_server(&world.servers[i], until_us, true);
    for (int i = 0; i < world.sentinel_count; i++)
        if (world.sentinels[i].process.host == host)
            crash_sentinel(&world.sentinels[i], until_us, true);
}

/* ---- The operator ---- */

static void ask_for_switchover(struct set *set)
{
    const struct net *target = &any_replica(set)->process;
    set->planned = true;
    if (sim_percent(75))
        operator_say(&any_sentinel()->process, "SENTINEL FAILOVER %s", set->name);
    else
        operator_say(&any_sentinel()->process, "SENTINEL FAILOVER %s TO %s %d", set->name,
                     sim_ip(target->host), target->port);
}

static void operator_fails_over(void)
{
    ask_for_switchover(any_set());
}

static void operators_fail_over(void)
{
    struct set *set = any_set();
    for (int count = 2 + sim_below(3); count > 0; count--)
        ask_for_switchover(set);
}

static void operator_forces(void)
{
    struct set *set = any_set();
    set->planned = set->forced = set->harmed = true;
    operator_say(&any_sentinel()->process, "SENTINEL FAILOVER %s FORCE", set->name);
}

static void operator_resets(void)
{
    const int only = sim_percent(50) ? sim_below(world.sentinel_count) : -1;
    world.reset = true;
    for (int i = 0; i < world.sentinel_count; i++) {
        if (only >= 0 && i != only)
            continue;
        disturb(&world.sentinels[i].process, world.now_us + MS(1));
        operator_say(&world.sentinels[i].process, "SENTINEL RESET *");
    }
}

static void operator_sets(void)
{
    const struct set *set = any_set();
    struct net *p = &any_sentinel()->process;
    disturb(p, world.now_us + MS(1));
    if (sim_percent(50))
        operator_say(p, "SENTINEL SET %s quorum %d", set->name, 1 + sim_below((int)set->quorum));
    else
        operator_say(p, "SENTINEL SET %s down-after-milliseconds %lld", set->name,
                     (long long)sim_between(set->down_after_ms, 2 * set->down_after_ms));
}

static void operator_pauses(void)
{
    struct server *v = any_set()->master;
    const int64_t until_us = pick_end();
    disturb(&v->process, until_us);
    operator_say(&v->process, "CLIENT PAUSE %lld WRITE",
                 (long long)(until_us - world.now_us) / 1000);
}

void repoint_by_hand(struct server *v, const struct server *upstream)
{
    if (v->stranger || (upstream && upstream->stranger))
        return;
    v->set->harmed = true;
    disturb(&v->process, world.now_us + MS(1));
    if (upstream)
        operator_say(&v->process, "SLAVEOF %s %d", sim_ip(upstream->process.host),
                     upstream->process.port);
    else
        operator_say(&v->process, "SLAVEOF NO ONE");
}

static void operator_promotes(void)
{
    struct set *set = any_set();
    if (sim_percent(60))
        crash_server(set->master, sim_percent(50) ? NEVER : pick_end(), false);
    repoint_by_hand(any_replica(set), NULL);
}

static void operator_swaps(void)
{
    struct set *set = any_set();
    struct server *replica = any_replica(set);
    repoint_by_hand(set->master, replica);
    if (sim_percent(70))
        repoint_by_hand(replica, NULL);
}

static void operator_misdirects(void)
{
    struct set *set = any_set();
    struct server *v = any_replica(set);
    repoint_by_hand(v, any_replica(set));
}

static void operator_saves(void)
{
    struct server *v = any_server(any_set());
    if (v->persistence == PERSIST_RDB && !v->stranger)
        operator_say(&v->process, "SAVE");
}

/* ---- Ambushes: faults that wait for a step of a failover ---- */

void fault_milestone(struct os *os)
{
    if (world.ambush > 0 && --world.ambush == 0)
        world.victim = os;
}

/* The victim's output from this turn is still unsent, and may or may not leave first. */
void fault_ambush(struct os *os)
{
    world.victim = NULL;
    world.faults++;
    COVER("fault: an ambush");
    if (sim_percent(50))
        process_flush(&os->process);
    const int kind = sim_below(100);
    const struct group *g = sentinel_group(os, any_set());
    struct server *target =
        g->attempt.target ? sim_server_at(g->attempt.target->address.port) : NULL;
    if (kind < 30)
        crash_sentinel(os, pick_end(), false);
    else if (kind < 55)
        freeze_sentinel(os, pick_end());
    else if (kind < 70)
        isolate(1U << os->process.host, pick_end());
    else if (kind < 80)
        reset_sentinel(os);
    else if (kind < 87 || !target)
        spoil_disk(os);
    else
        crash_server(target, pick_end(), false);
    if (sim_percent(25))
        world.ambush = (int)sim_spread(1, 40);
}

/* ---- Scenarios ---- */

static const struct fault {
    int weight;
    const char *name;
    void (*strike)(void);
} faults[] = {
    {18, "fault: a master crashes", master_crashes},
    {4, "fault: a master crashes ahead of a replica", master_crashes_ahead},
    {2, "fault: all masters crash", masters_crash},
    {4, "fault: a replica crashes", replica_crashes},
    {1, "fault: a whole set crashes", set_crashes},
    {7, "fault: a server freezes", server_freezes},
    {2, "fault: a master stalls", master_stalls},
    {3, "fault: a server loses connections", server_drops_clients},
    {1, "fault: a stranger moves in", stranger_moves_in},
    {4, "fault: a sentinel crashes", sentinel_crashes},
    {1, "fault: all sentinels crash", sentinels_crash},
    {3, "fault: a sentinel freezes", sentinel_freezes},
    {1, "fault: all sentinels freeze", sentinels_freeze},
    {2, "fault: a sentinel loses connections", sentinel_drops_links},
    {3, "fault: disks stall or fail", disks_fail},
    {1, "fault: resolvers stall or fail", names_fail},
    {1, "fault: a wall clock steps", wall_clock_steps},
    {5, "fault: a two-way cut", network_splits},
    {3, "fault: a one-way cut", network_splits_one_way},
    {3, "fault: a partial cut", paths_break},
    {2, "fault: a master is cut off with a sentinel", master_is_cut_off},
    {2, "fault: a slow host", host_slows},
    {3, "fault: a host loses power", host_loses_power},
    {11, "operator: FAILOVER", operator_fails_over},
    {4, "operator: several FAILOVERs", operators_fail_over},
    {1, "operator: FAILOVER FORCE", operator_forces},
    {2, "operator: RESET", operator_resets},
    {1, "operator: SET", operator_sets},
    {1, "operator: CLIENT PAUSE", operator_pauses},
    {2, "operator: promotes a replica", operator_promotes},
    {1, "operator: demotes the master", operator_swaps},
    {1, "operator: misdirects a replica", operator_misdirects},
};

static void strike(void)
{
    int total = 0;
    for (size_t i = 0; i < COUNT(faults); i++)
        total += faults[i].weight;
    const struct fault *fault = faults;
    for (int pick = sim_below(total); pick >= fault->weight; fault++)
        pick -= fault->weight;
    world.faults++;
    COVER(fault->name);
    fault->strike();
    if (world.ambush == 0 && sim_percent(35))
        world.ambush = (int)sim_spread(1, 40);
}

static void vary_set(struct set *set, int64_t down_after_ms)
{
    const enum persistence persistence = (enum persistence)sim_below(3);
    const bool ranked = sim_percent(25), rewrites = sim_percent(85);
    if (sim_percent(35))
        set->quorum = sim_between(1, world.sentinel_count);
    set->down_after_ms = down_after_ms;
    set->write_period_us = sim_spread(MS(40), MS(400));
    set->writers[0].host = set->servers->process.host;
    set->writers[1].host = sim_below(world.host_count);
    for (struct server *v = set->servers; v < set->servers + set->size; v++) {
        v->persistence = sim_percent(92) ? persistence : (enum persistence)sim_below(3);
        v->priority = ranked ? 50 * sim_between(sim_percent(70), 3) : 100;
        v->rewrites = rewrites;
        v->sync_us = sim_spread(MS(1), sim_percent(90) ? MS(50) : SECONDS(2));
        v->load_us = sim_spread(MS(1), sim_percent(90) ? MS(20) : SECONDS(2));
    }
}

static void pick_world(void)
{
    const int sentinels = sim_percent(82) ? 3 : sim_percent(60) ? 5 : (int)sim_between(4, 7);
    const int sets = sim_percent(92) ? 1 : (int)sim_between(2, 3);
    const int size = sim_percent(70) ? 3 : sim_percent(70) ? 2 : (int)sim_between(4, SIM_SET_SIZE);
    world_build(sentinels, sets, size, sim_percent(40));
    world.latency_us = sim_spread(50, sim_percent(90) ? MS(1) : MS(12));
    world.jitter_us = sim_percent(50) ? sim_spread(10, 2 * world.latency_us) : 0;
    world.splits = sim_percent(5);
    world.backlog_bytes = sim_percent(85) ? 1 << 20 : sim_spread(100, 5000);
    world.old_servers = sim_percent(15);
    world.named = sim_percent(8);
    world.announce_names = sim_percent(50);
    world.cold = sim_percent(10);
    int64_t down_after_ms = sim_percent(90) ? sim_between(500, 1500) : sim_spread(200, 5000);
    /* People choose round numbers, and with those PINGs fall due together with hellos. */
    if (down_after_ms % 3 == 0)
        down_after_ms = down_after_ms < 750 ? 500 : down_after_ms <= 1500 ? 1000 : 5000;
    for (int i = 0; i < sets; i++)
        vary_set(&world.sets[i], down_after_ms);
    for (int i = 0; i < sentinels; i++)
        world.sentinels[i].save_us = sim_spread(100, sim_percent(90) ? MS(2) : MS(30));
}

static void describe_world(void)
{
    sim_note("world", "latency %lld+%lld us%s%s", (long long)world.latency_us,
             (long long)world.jitter_us, world.old_servers ? ", Redis 6.2" : "",
             world.named ? ", host names" : "");
    for (const struct os *os = world.sentinels; os < world.sentinels + world.sentinel_count; os++)
        sim_note(os->process.name, "is %.8s on host %d; a save takes %lld us", os->id,
                 os->process.host + 1, (long long)os->save_us);
    for (const struct server *v = world.servers; v < world.servers + world.server_count; v++)
        sim_note(v->process.name,
                 "of %s (quorum %lld, down-after %lld) on host %d: priority %lld%s%s", v->set->name,
                 (long long)v->set->quorum, (long long)v->set->down_after_ms, v->process.host + 1,
                 (long long)v->priority, (const char *[]){"", ", RDB", ", AOF"}[v->persistence],
                 v->rewrites ? "" : ", no CONFIG REWRITE");
}

static void describe_opinions(const struct set *set)
{
    static const char *const fitness[] = {"unproven", "sound", "loading", "lesser", "a replica, "};
    for (struct os *os = world.sentinels; os < world.sentinels + world.sentinel_count; os++) {
        const struct group *g = os->process.running ? sentinel_group(os, set) : NULL;
        for (const struct node *n = g ? g->nodes : NULL; n; n = n->next)
            sim_note(os->process.name, "thinks of r%d: %s%s%s", n->address.port - SERVER_PORT,
                     n == g->master   ? "the master, "
                     : n->quarantined ? "quarantined, "
                                      : "",
                     n == g->master ? fitness[g->fitness] : "",
                     n == g->master && g->fitness != FIT_REPLICA
                         ? ""
                         : select_reason(select_judge(n, (struct criteria){0})));
    }
}

/* Runs until every set has been settled for `stable_us`, or the bound has passed. */
void settle(int64_t stable_us)
{
    const int64_t bound_us = SETTLE_US + 3 * MS(world.sets->down_after_ms);
    world.calm_us = most(world.calm_us, world.now_us);
    for (int64_t since_us = world.now_us; !world.failure;) {
        sim_run(most(world.now_us + MS(20), world.calm_us));
        const bool late = world.now_us > world.calm_us + bound_us;
        bool settled = world.now_us >= world.calm_us;
        for (struct set *set = world.sets; set < world.sets + world.set_count; set++) {
            const char *trouble = check_unsettled(set);
            if (trouble && late && world.trace != TRACE_NOTHING)
                describe_opinions(set);
            if (trouble && late && check_recoverable(set))
                sim_fail(trouble, "%s did not settle", set->name);
            else if (trouble && late)
                COVER("sets left with nothing to promote");
            else if (trouble)
                settled = false;
        }
        if (!settled)
            since_us = NEVER;
        else if (late || world.now_us - (since_us = least(since_us, world.now_us)) >= stable_us)
            return;
    }
}

void scenario_run(uint64_t seed, enum trace trace)
{
    sim_begin(seed, trace);
    pick_world();
    if (trace != TRACE_NOTHING)
        describe_world();
    world_start();
    settle(0);
    operator_saves();
    sim_run(world.now_us + sim_spread(MS(10), sim_percent(85) ? MS(300) : SECONDS(3)));

    const bool nasty = sim_below(200) == 0;
    int64_t count = nasty ? sim_between(6, 25) : sim_percent(45) ? 1 : sim_spread(2, 4);
    const bool storm = seed >= STORM_SEEDS;
    if (storm)
        count = sim_between(4, 8);
    while (count-- > 0 && !world.failure) {
        strike();
        if (sim_percent(10))
            operator_saves();
        sim_run(world.now_us + sim_spread(100, count > 0 ? SECONDS(3) : MS(1)));
    }
    settle(nasty || sim_percent(1) ? SECONDS(12) : MS(100));
    for (int i = 0; i < world.set_count; i++)
        check_end(&world.sets[i]);
    world_free();
}
