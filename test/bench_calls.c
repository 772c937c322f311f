/* Everything else that users call: how long one call takes, and how much later the first write
 * comes when a master crashes while every sentinel is flooded with that call.
 * Calls that change a master are aimed at a spare one, never at the one that is to fail. */
#define _GNU_SOURCE /* sched_setaffinity */
#include "bench.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum {

    CALLS = 10,
    ROUNDS = 40,
    ROUND_MS = HELLO_PERIOD_MS / ROUNDS,
    RESTARTS = 5,
    STOCK_INDEX = 2,
    TRIALS_MAX = 9,
    NICEST = 19,
    FLOOD_DEPTH = 8,
    FLOOD_LEAD_MS = 100,
    CAP_MS = 10000,
    CALL_LIMIT_MS = 60000,
    BUFFER_BYTES = 65536,
};

enum route { ON_ONE_CONNECTION, ON_A_NEW_CONNECTION, BY_HTTP, BY_THE_STATUS_COMMAND };

struct call {
    const char *label;
    enum route route;
    const char *command;
    const char *undo; /* is not timed; it lets the command do its whole work again */
};

struct caller {
    const struct call *call;
    const struct node *sentinel;
    int metrics_port;
    struct conn *conn;
    pthread_t thread;
    atomic_bool stopping;
};

struct stage {
    const struct side *side;
    const struct cluster *cluster;
    int metrics_port[SENTINELS_MAX];
    struct call calls[CALLS];
    int crashes;
    struct figure calm[TRIALS_MAX]; /* the outage with no flood, in each trial */
};

static bool is_ours_alone(const struct call *call)
{
    return call->route == BY_HTTP || call->route == BY_THE_STATUS_COMMAND;
}

static void expect_answer(struct conn *conn, const char *command)
{
    const enum reply_type type = conn_skip(conn);
    if (type == REPLY_NONE || type == REPLY_ERROR)
        harness_fail("%s %s", command, type == REPLY_NONE ? "got no answer" : "was refused");
}

static void exchange(struct conn *conn, const char *command)
{
    conn_send(conn, "%s", command);
    expect_answer(conn, command);
}

static struct conn *open_or_fail(const struct caller *caller, int port)
{
    /* Closing with a reset keeps a flood from using up the ports. */
    const struct linger reset = {.l_onoff = 1};
    struct conn *conn = conn_open(caller->sentinel->address, port, CALL_LIMIT_MS);
    if (!conn)
        harness_fail("%s: cannot connect", caller->call->label);
    setsockopt(conn_fd(conn), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return conn;
}

static void fetch_metrics(struct conn *conn)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    char buffer[BUFFER_BYTES];
    struct pollfd input = {.fd = conn_fd(conn), .events = POLLIN};
    bool found = false;
    conn_send_raw(conn, request, strlen(request));
    for (ssize_t got = 0; poll(&input, 1, CALL_LIMIT_MS) == 1 &&
                          (got = recv(input.fd, buffer, sizeof buffer - 1, 0)) > 0;) {
        buffer[got] = '\0';
        found = found || text_has(buffer, " 200 OK\r\n");
    }
    if (!found)
        harness_fail("/metrics was not served");
}

static const char *address_of(const struct node *node)
{
    return textf("%s:%d", node->address, node->port);
}

static void call_once(const struct caller *caller)
{
    struct conn *conn = NULL;
    switch (caller->call->route) {
    case ON_ONE_CONNECTION:
        exchange(caller->conn, caller->call->command);
        break;
    case ON_A_NEW_CONNECTION:
        conn = open_or_fail(caller, caller->sentinel->port);
        exchange(conn, caller->call->command);
        break;
    case BY_HTTP:
        conn = open_or_fail(caller, caller->metrics_port);
        fetch_metrics(conn);
        break;
    case BY_THE_STATUS_COMMAND:
        /* 1 is an answer too: the spare master has no replica. */
        if (run(ARGV(our_program(), "status", address_of(caller->sentinel))).status > 1)
            harness_fail("sentinel status got no answer");
        break;
    }
    conn_close(conn);
}

static void begin_calling(struct caller *caller, const struct stage *stage, int index,
                          const struct call *call)
{
    *caller = (struct caller){call, stage->cluster->sentinel[index], stage->metrics_port[index],
                              .conn = NULL};
    caller->conn = open_or_fail(caller, caller->sentinel->port);
}

/* Whether the scheduler puts caller and sentinel on one core makes a threefold difference to a
 * short call, so both sides are timed on one. */
static void confine(const struct stage *stage, const cpu_set_t *cores)
{
    sched_setaffinity(0, sizeof *cores, cores);
    sched_setaffinity(stage->cluster->sentinel[0]->pid, sizeof *cores, cores);
    sched_setaffinity(stage->cluster->sentinel[STOCK_INDEX]->pid, sizeof *cores, cores);
}

static void time_round(const struct caller *caller, struct samples *times)
{
    const double end_ms = clock_ms() + ROUND_MS;
    for (int i = 0; i < SAMPLES_MAX / ROUNDS && clock_ms() < end_ms; i++) {
        const double start_ms = clock_ms();
        call_once(caller);
        samples_add(times, EXACTLY(clock_ms() - start_ms));
        if (caller->call->undo)
            exchange(caller->conn, caller->call->undo);
    }
    sleep_ms(end_ms - clock_ms());
}

/* The machine's speed drifts by more than the two differ, so they take turns. */
static void time_call(const struct stage *stage, const struct call *call)
{
    const bool both = !is_ours_alone(call);
    const struct target target = TARGET(both ? AT_MOST_OF_STOCK : NO_TARGET, 1);
    struct caller ours;
    struct caller stock;
    struct samples our_times = {0};
    struct samples stock_times = {0};
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    confine(stage, &one);
    begin_calling(&ours, stage, 0, call);
    begin_calling(&stock, stage, STOCK_INDEX, call);
    for (int round = 0; round < ROUNDS; round++) {
        time_round(&ours, &our_times);
        if (both)
            time_round(&stock, &stock_times);
    }
    conn_close(ours.conn);
    conn_close(stock.conn);
    confine(stage, &all);
    report(call->label, percentile(&our_times, 50), "ms", target);
    if (both)
        report_of_stock(call->label, percentile(&stock_times, 50), "ms", target);
}

/* Stock has no command that only loads the file, so a restart is what the two share. */
static void time_loading(const struct stage *stage)
{
    struct node *sentinel = stage->cluster->sentinel[0];
    struct samples restarts = {0};
    struct samples checks = {0};
    for (int i = 0; i < RESTARTS; i++) {
        node_kill(sentinel);
        double start_ms = clock_ms();
        if (!stage->side->stock && run(ARGV(our_program(), "-t", sentinel->config)).status != 0)
            harness_fail("sentinel -t rejects the saved config");
        samples_add(&checks, EXACTLY(clock_ms() - start_ms));
        start_ms = clock_ms();
        node_start(sentinel);
        samples_add(&restarts, EXACTLY(clock_ms() - start_ms));
    }
    report("loading the config: start to first answer", percentile(&restarts, 50), "ms",
           TARGET(AT_MOST_OF_STOCK, 1));
    if (!stage->side->stock)
        report("sentinel -t", percentile(&checks, 50), "ms", TARGET(NO_TARGET, 0));
    cluster_await_discovery(stage->cluster);
    /* Slow calls can put a sentinel in TILT, which would be blamed on the first flood. */
    for (int i = 0; i < stage->cluster->sentinels; i++)
        AWAIT(node_info_number(stage->cluster->sentinel[i], "sentinel_tilt") != 1);
}

static void call_in_a_pipeline(const struct caller *caller)
{
    const struct call *call = caller->call;
    const char *batch = "";
    for (int i = 0; i < FLOOD_DEPTH; i++)
        batch =
            textf("%s%s", batch, command_bytes(i % 2 && call->undo ? call->undo : call->command));
    conn_send_raw(caller->conn, batch, strlen(batch));
    for (int i = 0; i < FLOOD_DEPTH; i++)
        expect_answer(caller->conn, call->command);
}

static void *flood(void *object)
{
    struct caller *caller = object;
    while (!caller->stopping) {
        if (caller->call->route == ON_ONE_CONNECTION)
            call_in_a_pipeline(caller);
        else
            call_once(caller);
        scratch_release(NULL);
    }
    return NULL;
}

static void end_flood(void *object)
{
    struct caller *caller = object;
    caller->stopping = true;
    pthread_join(caller->thread, NULL);
    conn_close(caller->conn);
}

/* Returns what to give harness_finish_through to end it. */
static const void *begin_flood(const struct stage *stage, int index, const struct call *call)
{
    if (call->route == BY_THE_STATUS_COMMAND)
        return child_start(ARGV("sh", "-c", "while :; do \"$0\" status \"$1\"; done >/dev/null",
                                our_program(), address_of(stage->cluster->sentinel[index])));
    struct caller *caller = scratch(sizeof *caller);
    begin_calling(caller, stage, index, call);
    if (pthread_create(&caller->thread, NULL, flood, caller) != 0)
        harness_fail("cannot start a thread");
    harness_defer(end_flood, caller);
    return caller;
}

/* With one master it must be restored after each crash; with many, another is taken. */
static int next_victim(struct stage *stage)
{
    if (stage->side->masters > 1)
        return ++stage->crashes;
    restore_group(stage->cluster, 0);
    return 0;
}

/* Servers have hosts of their own in real use. Here a failover would mostly queue for a core behind
 * thousands of them, so those of the groups that will not be struck give way. */
static void demote_bystanders(const struct cluster *cluster, int victims)
{
    for (int i = 0; i < cluster->servers; i++)
        if (cluster->server[i]->group > victims)
            setpriority(PRIO_PROCESS, (id_t)cluster->server[i]->pid, NICEST);
}

static int trials(const struct stage *stage)
{
    if (stage->side->stock)
        return stage->side->masters > 1 ? 1 : 3;
    return stage->side->masters > 1 ? TRIALS_MAX : 5;
}

/* Among many servers, an outage depends on where in their periodic traffic the crash lands. So the
 * trials cover that period evenly, and each is compared with the calm one at the same point. */
static int phase_ms(const struct stage *stage, int trial)
{
    if (stage->side->masters == 1)
        return ANY_PHASE;
    return trial * 4 % TRIALS_MAX * HELLO_PERIOD_MS / TRIALS_MAX;
}

/* With no call, there is no flood. */
static void time_outages(struct stage *stage, const struct call *call, struct figure outages[])
{
    for (int trial = 0; trial < trials(stage); trial++) {
        const int group = next_victim(stage);
        const void *first = call ? begin_flood(stage, 0, call) : NULL;
        for (int i = 1; call && i < stage->cluster->sentinels; i++)
            begin_flood(stage, i, call);
        sleep_ms(FLOOD_LEAD_MS);
        outages[trial] =
            time_outage_at(stage->cluster, group, node_kill, CAP_MS, phase_ms(stage, trial))
                .to_write;
        if (first)
            harness_finish_through(first);
    }
}

/* False if the failovers were given up. */
static bool report_delay(const struct stage *stage, const char *cause,
                         const struct figure outages[])
{
    struct samples delays = {0};
    for (int trial = 0; trial < trials(stage); trial++) {
        const double delay_ms = outages[trial].value - stage->calm[trial].value;
        samples_add(&delays, (struct figure){delay_ms > 0 ? delay_ms : 0, outages[trial].capped});
    }
    report(textf("delay by %s", cause), percentile(&delays, 50), "ms", TARGET(AT_MOST, 50));
    return !percentile(&delays, 50).capped;
}

static void time_broadcasts(struct stage *stage)
{
    struct samples totals = {0};
    struct samples spreads = {0};
    struct figure outages[TRIALS_MAX] = {0};
    for (int trial = 0; trial < trials(stage); trial++) {
        const struct broadcast broadcast =
            time_broadcast(stage->cluster, next_victim(stage), CAP_MS, phase_ms(stage, trial));
        samples_add(&totals, broadcast.to_last);
        samples_add(&spreads, broadcast.spread);
        outages[trial] = broadcast.outage.to_write;
    }
    report("+switch-master, crash to last of 5,000", percentile(&totals, 50), "ms",
           TARGET(AT_MOST_OF_STOCK, 1));
    report("+switch-master, first to last of 5,000", percentile(&spreads, 50), "ms",
           TARGET(AT_MOST_OF_STOCK, 1));
    report_delay(stage, "5,000 subscribers", outages);
}

static void set_stage(struct stage *stage, const struct side *side, unsigned stock)
{
    struct cluster *cluster = sized_cluster(side->masters, stock);
    const struct node *spare = cluster_add_server(cluster, NULL);
    const struct node *extra = cluster_add_server(cluster, NULL);
    const struct call calls[CALLS] = {
        {"MASTERS", ON_ONE_CONNECTION, "SENTINEL MASTERS", NULL},
        {"REPLICAS", ON_ONE_CONNECTION, "SENTINEL REPLICAS " MASTER, NULL},
        {"INFO", ON_ONE_CONNECTION, "INFO", NULL},
        {"a connection per look-up", ON_A_NEW_CONNECTION, LOOK_UP, NULL},
        {"sentinel status", BY_THE_STATUS_COMMAND, NULL, NULL},
        {"/metrics", BY_HTTP, NULL, NULL},
        {"FLUSHCONFIG", ON_ONE_CONNECTION, "SENTINEL FLUSHCONFIG", NULL},
        {"SET", ON_ONE_CONNECTION, "SENTINEL SET spare parallel-syncs 2",
         "SENTINEL SET spare parallel-syncs 1"},
        {"MONITOR", ON_ONE_CONNECTION,
         textf("SENTINEL MONITOR extra %s %d 2", extra->address, extra->port),
         "SENTINEL REMOVE extra"},
        {"RESET", ON_ONE_CONNECTION, "SENTINEL RESET spare", NULL},
    };
    *stage = (struct stage){side, cluster, .crashes = 0};
    memcpy(stage->calls, calls, sizeof calls);
    for (int i = 0; i < cluster->sentinels; i++) {
        node_configure(cluster->sentinel[i], "sentinel monitor spare %s %d 2", spare->address,
                       spare->port);
        stage->metrics_port[i] = port_reserve();
        if (cluster->sentinel[i]->kind == NODE_OURS)
            node_configure(cluster->sentinel[i], "metrics-port %d", stage->metrics_port[i]);
    }
    introduce_members(cluster);
    cluster_start(cluster);
}

/* One group has a sentinel of each kind, so the run on ours gives both figures. */
void drill_single(const struct side *side)
{
    struct stage stage;
    if (side->stock)
        return;
    set_stage(&stage, side, 1U << (unsigned)STOCK_INDEX);
    for (int i = 0; i < CALLS; i++)
        time_call(&stage, &stage.calls[i]);
}

void drill_calls(const struct side *side)
{
    struct stage stage;
    set_stage(&stage, side, STOCK_OF(side));
    time_loading(&stage);

    struct samples calm = {0};
    demote_bystanders(stage.cluster, TRIALS_MAX * (CALLS + 2));
    sleep_ms(2 * HELLO_PERIOD_MS); /* for the restarts to be over */
    time_outages(&stage, NULL, stage.calm);
    for (int trial = 0; trial < trials(&stage); trial++)
        samples_add(&calm, stage.calm[trial]);
    report("crash to first write, undisturbed (cap 10 s)", percentile(&calm, 50), "ms",
           TARGET(NO_TARGET, 0));
    if (percentile(&calm, 50).capped)
        return;
    time_broadcasts(&stage);
    /* Stock's failovers vary by whole seconds, which would hide any delay. */
    for (int i = 0; i < CALLS && !side->stock; i++) {
        struct figure outages[TRIALS_MAX] = {0};
        time_outages(&stage, &stage.calls[i], outages);
        /* A failover that was given up leaves the cluster unfit for the next flood. */
        if (!report_delay(&stage, textf("a flood of %s", stage.calls[i].label), outages))
            break;
    }
}
