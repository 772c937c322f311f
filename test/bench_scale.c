/* What the sentinel costs at rest, and what it does when many masters fail together. */
#include "bench.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATIC_PROGRAM "./sentinel-static"

enum {
    MANY_DOWN_AFTER_MS = 5000,
    SETTLE_MS = 2000,
    STARTS = 3,
    IDLE_MS = 10000, /* one whole period of INFO */
    MASS_CAP_MS = 20000,
    SURVIVORS = 20, /* masters that stay up in a mass failure */
};

struct cluster *sized_cluster(int masters, unsigned stock)
{
    if (masters == 1)
        return CLUSTER_NEW(.stock = stock);
    return CLUSTER_NEW(.stock = stock, .masters = masters, .replicas = 1,
                       .down_after_ms = MANY_DOWN_AFTER_MS, .server_config = "hz 1");
}

static void introduce_group(const struct cluster *cluster, const struct node *sentinel, int group)
{
    for (int i = 1; i <= cluster->options.replicas; i++) {
        const struct node *replica = cluster_server(cluster, group, i);
        node_configure(sentinel, "sentinel known-replica %s %s %d", group_name(group),
                       replica->address, replica->port);
    }
    for (int i = 0; i < cluster->sentinels; i++) {
        const struct node *peer = cluster->sentinel[i];
        if (peer != sentinel)
            node_configure(sentinel, "sentinel known-sentinel %s %s %d %040d", group_name(group),
                           peer->address, peer->port, peer->port);
    }
}

void introduce_members(const struct cluster *cluster)
{
    for (int i = 0; i < cluster->sentinels; i++) {
        const struct node *sentinel = cluster->sentinel[i];
        node_configure(sentinel, "sentinel myid %040d", sentinel->port);
        for (int group = 0; group < cluster->options.masters; group++)
            introduce_group(cluster, sentinel, group);
    }
}

static struct figure resident_mb(const struct cluster *cluster)
{
    struct samples sizes = {0};
    for (int i = 0; i < cluster->sentinels; i++)
        samples_add(&sizes, EXACTLY((double)process_resident_kb(cluster->sentinel[i]->pid) / 1024));
    return percentile(&sizes, 100);
}

void drill_size(const struct side *side)
{
    const bool is_static = access(STATIC_PROGRAM, X_OK) == 0;
    const char *ours = is_static ? STATIC_PROGRAM : our_program();
    const char *remark = is_static ? "(ours static)" : "(for the target: make static)";
    const enum bound bound = is_static ? AT_MOST : NO_TARGET;
    struct stat file;
    if (stat(side->stock ? stock_program() : ours, &file) == -1)
        harness_fail("cannot find the program");
    report(textf("on disk %s", remark), EXACTLY((double)file.st_size / 1024), "KB",
           TARGET(bound, 256));
    const struct cluster *cluster = CLUSTER(.stock = STOCK_OF(side), .our_program = ours);
    sleep_ms(SETTLE_MS);
    report(textf("resident %s", remark), resident_mb(cluster), "MB", TARGET(bound, 1));
}

static double mean_cpu_ms(const struct cluster *cluster)
{
    double total_ms = 0;
    for (int i = 0; i < cluster->sentinels; i++)
        total_ms += process_cpu_ms(cluster->sentinel[i]->pid);
    return total_ms / cluster->sentinels;
}

/* Starts the sentinels from these files, which hold no state. */
static struct figure time_start(const struct cluster *cluster, const char *const configs[])
{
    for (int i = 0; i < cluster->sentinels; i++) {
        if (cluster->sentinel[i]->pid)
            node_kill(cluster->sentinel[i]);
        file_put(cluster->sentinel[i]->config, "%s", configs[i]);
    }
    sleep_ms(SETTLE_MS);
    const double start_ms = clock_ms();
    for (int i = 0; i < cluster->sentinels; i++)
        node_spawn(cluster->sentinel[i], NULL);
    WHILE_NOT (MASS_CAP_MS, cluster_is_discovered(cluster))
        return (struct figure){MASS_CAP_MS, true};
    return EXACTLY(clock_ms() - start_ms);
}

void drill_idle(const struct side *side)
{
    const bool one = side->masters == 1;
    const enum bound at_a_thousand = side->masters == 1000 ? AT_MOST : NO_TARGET;
    struct cluster *cluster = sized_cluster(side->masters, STOCK_OF(side));
    const char *configs[SENTINELS_MAX] = {0};
    struct samples starts = {0};
    cluster_start_servers(cluster);
    for (int i = 0; i < cluster->sentinels; i++)
        configs[i] = file_text(cluster->sentinel[i]->config);
    bool capped = false;
    while (starts.count < STARTS && !capped) {
        const struct figure start = time_start(cluster, configs);
        samples_add(&starts, start);
        capped = start.capped;
    }
    report("cold start to full discovery (cap 20 s)", percentile(&starts, capped ? 100 : 50), "ms",
           one ? TARGET(AT_MOST, 200) : TARGET(at_a_thousand, 5000));
    if (capped) {
        for (int i = 0; i < cluster->sentinels; i++)
            node_kill(cluster->sentinel[i]);
        cluster_stop(cluster);
        cluster = sized_cluster(side->masters, STOCK_OF(side));
        introduce_members(cluster);
        cluster_start(cluster);
    }

    sleep_ms(one ? SETTLE_MS : IDLE_MS);
    const double before_ms = mean_cpu_ms(cluster);
    sleep_ms(IDLE_MS);
    report("idle CPU", EXACTLY(100 * (mean_cpu_ms(cluster) - before_ms) / IDLE_MS), "%",
           TARGET(AT_MOST_OF_STOCK, 0.5));
    report("resident", resident_mb(cluster), "MB", TARGET(at_a_thousand, 15));
}

/* What one sentinel has announced. Groups from `failed` on are the survivors. */
struct moves {
    struct watch *watch;
    int failed, read, moved, false_failovers;
    double last_ms;
    bool *has_moved;
};

static void read_moves(struct moves *moves)
{
    for (const struct event *event; (event = watch_event(moves->watch, moves->read));
         moves->read++) {
        if (!text_is(event->channel, "+switch-master"))
            continue;
        const int group =
            text_has(event->text, MASTER) ? 0 : (int)text_number(event->text + strlen("master"));
        if (group >= moves->failed) {
            moves->false_failovers++;
        } else if (!moves->has_moved[group]) {
            moves->has_moved[group] = true;
            moves->moved++;
            moves->last_ms = event->at_ms;
        }
    }
}

static bool all_moved(struct moves moves[], int count)
{
    bool all = true;
    for (int i = 0; i < count; i++) {
        read_moves(&moves[i]);
        all = all && moves[i].moved == moves[i].failed;
    }
    return all;
}

static double first_down_ms(const struct moves moves[], int count)
{
    double first_ms = clock_ms();
    for (int i = 0; i < count; i++) {
        const struct event *down = watch_find(moves[i].watch, "+sdown", "master ");
        if (down && down->at_ms < first_ms)
            first_ms = down->at_ms;
    }
    return first_ms;
}

static void fail_together(int masters, unsigned stock, int signal_number)
{
    struct cluster *cluster = sized_cluster(masters + SURVIVORS, stock);
    introduce_members(cluster);
    cluster_start(cluster);
    struct moves moves[SENTINELS_MAX];
    int watched = 0;
    /* A stock member of a mixed group hears the news at its own pace, which is not ours to time. */
    for (int i = 0; i < cluster->sentinels; i++)
        if (cluster->sentinel[i]->kind == cluster->sentinel[0]->kind)
            moves[watched++] = (struct moves){watch_start(cluster->sentinel[i]), masters,
                                              .has_moved = scratch((size_t)masters * sizeof(bool))};
    sleep_ms(SETTLE_MS);
    sleep_up_to_ms(1000);

    const bool frozen = signal_number == SIGSTOP;
    const double zero_ms = clock_ms() + (frozen ? MANY_DOWN_AFTER_MS : 0);
    for (int group = 0; group < masters; group++)
        node_signal(cluster_server(cluster, group, 0), signal_number);
    WHILE_NOT (zero_ms + MASS_CAP_MS - clock_ms(), all_moved(moves, watched))
        break;
    struct samples times = {0};
    struct samples counts = {0};
    for (int i = 0; i < watched; i++) {
        const bool capped = moves[i].moved < masters;
        samples_add(&times,
                    (struct figure){capped ? MASS_CAP_MS : moves[i].last_ms - zero_ms, capped});
        samples_add(&counts, EXACTLY(moves[i].moved));
    }
    struct figure all = percentile(&times, 100);
    /* Down-after runs from the first unanswered PING, which can be a tenth of it after a freeze. */
    if (frozen) {
        report("to all moved, from freeze + down-after", all, "ms", TARGET(NO_TARGET, 0));
        all.value -= all.capped ? 0 : first_down_ms(moves, watched) - zero_ms;
    }
    report(frozen ? "to all moved, from the first +sdown" : "to all moved", all, "ms",
           TARGET(AT_MOST, masters <= 100 ? 500 : 10000));
    report("moved", percentile(&counts, 0), "", TARGET(AT_LEAST, masters));

    /* A survivor that went unheard in the rush would be failed over within down-after. */
    sleep_ms(zero_ms + MANY_DOWN_AFTER_MS + 1000 - clock_ms());
    all_moved(moves, watched);
    struct samples mistakes = {0};
    for (int i = 0; i < watched; i++)
        samples_add(&mistakes, EXACTLY(moves[i].false_failovers));
    report(textf("failovers among %d masters that stayed up", SURVIVORS),
           percentile(&mistakes, 100), "", TARGET(AT_MOST, 0));
    for (int i = 0; i < cluster->sentinels; i++)
        node_kill(cluster->sentinel[i]);
}

void drill_mass_crash(const struct side *side)
{
    fail_together(side->masters, STOCK_OF(side), SIGKILL);
}

void drill_mass_freeze(const struct side *side)
{
    fail_together(side->masters, STOCK_OF(side), SIGSTOP);
}

/* Stock's figure for this is the plain crash drill's. */
void drill_mass_mixed(const struct side *side)
{
    if (!side->stock)
        fail_together(side->masters, 1U << 2U, SIGKILL);
}
