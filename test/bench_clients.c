/* The drills with many clients. Rates are per second of the sentinel's own processor time, so
 * they do not depend on how fast the load comes. */
#include "bench.h"

#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CLIENTS = 50,
    SUBSCRIBERS = 5000,
    IDLE_CLIENTS = 20,
    PIPELINE = 32,
    LOAD_MS = 2000,
    ROUNDS = 3,
    SHRINK_MS = 7000, /* stock takes some seconds to shrink the buffers of idle clients */
    BUFFER_BYTES = 16384,
};

struct load {
    const struct node *sentinel;
    int depth;
    double per_cpu_second;
};

static void watch_input(int epoll_fd, const struct conn *conn, uint32_t flags, int index)
{
    struct epoll_event event = {EPOLLIN | flags, {.u32 = (uint32_t)index}};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, conn_fd(conn), &event) == -1)
        harness_fail("cannot watch a connection");
}

/* Every reply is the same, so they are counted by length. */
static void *apply_load(void *object)
{
    struct load *load = object;
    const void *mark = scratch_mark();
    const size_t due = must(load->sentinel, LOOK_UP)->raw_length * (size_t)load->depth;
    const char *batch = "";
    for (int i = 0; i < load->depth; i++)
        batch = textf("%s%s", batch, command_bytes(LOOK_UP));
    const size_t batch_bytes = strlen(batch);
    const int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    struct conn *conn[CLIENTS];
    size_t received[CLIENTS] = {0};
    for (int i = 0; i < CLIENTS; i++) {
        conn[i] = node_open(load->sentinel, REPLY_LIMIT_MS);
        if (!conn[i])
            harness_fail("a client was refused");
        watch_input(epoll_fd, conn[i], 0, i);
        conn_send_raw(conn[i], batch, batch_bytes);
    }
    double answers = 0;
    const double cpu_before_ms = process_cpu_ms(load->sentinel->pid);
    for (const double end_ms = clock_ms() + LOAD_MS; clock_ms() < end_ms;) {
        struct epoll_event ready[CLIENTS];
        for (int n = epoll_wait(epoll_fd, ready, CLIENTS, LOAD_MS); n > 0; n--) {
            const uint32_t i = ready[n - 1].data.u32;
            char buffer[BUFFER_BYTES];
            const ssize_t got = recv(conn_fd(conn[i]), buffer, sizeof buffer, 0);
            if (got <= 0)
                harness_fail("a client was dropped");
            received[i] = (received[i] + (size_t)got) % due;
            if (received[i] == 0 && conn_send_raw(conn[i], batch, batch_bytes))
                answers += load->depth;
        }
    }
    load->per_cpu_second = answers * 1e3 / (process_cpu_ms(load->sentinel->pid) - cpu_before_ms);
    for (int i = 0; i < CLIENTS; i++)
        conn_close(conn[i]);
    close(epoll_fd);
    scratch_release(mark);
    return NULL;
}

static struct figure rate(const struct node *sentinel, int depth)
{
    struct samples rates = {0};
    for (int i = 0; i < ROUNDS; i++) {
        struct load load = {sentinel, depth, 0};
        apply_load(&load);
        samples_add(&rates, EXACTLY(load.per_cpu_second));
    }
    return percentile(&rates, 50);
}

static struct conn **subscribe_many(const struct node *sentinel)
{
    struct conn **conn = scratch(SUBSCRIBERS * sizeof(struct conn *));
    for (int i = 0; i < SUBSCRIBERS; i++) {
        conn[i] = node_connect(sentinel);
        conn_send(conn[i], "SUBSCRIBE +switch-master");
        /* A pause now and then, so that the listen queue cannot overflow. */
        for (int n = i + 1 - CLIENTS; (i + 1) % CLIENTS == 0 && n <= i; n++)
            if (conn_skip(conn[n]) != REPLY_ARRAY)
                harness_fail("subscriber %d was refused", n);
    }
    return conn;
}

static void load_beside_subscribers(const struct node *sentinel)
{
    struct conn *idle[IDLE_CLIENTS];
    for (int i = 0; i < IDLE_CLIENTS; i++) {
        idle[i] = node_connect(sentinel);
        conn_ask(idle[i], "PING");
    }
    subscribe_many(sentinel);
    sleep_ms(SHRINK_MS);
    const struct figure resident = EXACTLY((double)process_resident_kb(sentinel->pid) / 1024);

    struct load load = {sentinel, 1, 0};
    struct samples waits = {0};
    pthread_t thread;
    if (pthread_create(&thread, NULL, apply_load, &load) != 0)
        harness_fail("cannot start a thread");
    for (int i = 0; i < IDLE_CLIENTS; i++) {
        sleep_ms(0.8 * LOAD_MS / IDLE_CLIENTS);
        const double start_ms = clock_ms();
        const bool capped = conn_ask(idle[i], LOOK_UP)->type == REPLY_NONE;
        samples_add(&waits, (struct figure){clock_ms() - start_ms, capped});
    }
    pthread_join(thread, NULL);
    report("per CPU-second, beside 5,000 idle subscribers", EXACTLY(load.per_cpu_second), "",
           TARGET(AT_LEAST_OF_STOCK, 0.8));
    report("an idle client's wait then, 95th percentile", percentile(&waits, 95), "ms",
           TARGET(AT_MOST, 5));
    report("resident with 5,000 subscribers", resident, "MB", TARGET(AT_MOST, 5));
}

void drill_lookups(const struct side *side)
{
    const struct cluster *cluster = CLUSTER(.stock = STOCK_OF(side));
    report("per CPU-second", rate(cluster->sentinel[0], 1), "", TARGET(AT_LEAST_OF_STOCK, 1));
    report("per CPU-second, pipelined 32 deep", rate(cluster->sentinel[0], PIPELINE), "",
           TARGET(AT_LEAST_OF_STOCK, 2));
    load_beside_subscribers(cluster->sentinel[1]);
}

struct audience {
    int epoll_fd, cap_ms;
    double first_ms, last_ms;
    bool capped;
};

/* Notes when each subscriber has something to read, without the cost of reading it. */
static void *await_broadcast(void *object)
{
    struct audience *audience = object;
    for (int left = SUBSCRIBERS; left > 0 && !audience->capped;) {
        static struct epoll_event ready[SUBSCRIBERS];
        const int count = epoll_wait(audience->epoll_fd, ready, SUBSCRIBERS, audience->cap_ms);
        audience->capped = count <= 0;
        audience->last_ms = clock_ms();
        if (left == SUBSCRIBERS && count > 0)
            audience->first_ms = audience->last_ms;
        left -= count;
        /* Waking for each subscriber would slow the sender. */
        sleep_ms(0.2);
    }
    return NULL;
}

struct broadcast time_broadcast(const struct cluster *cluster, int group, int cap_ms, int phase_ms)
{
    struct conn **conn = subscribe_many(cluster->sentinel[0]);
    struct audience audience = {.epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                                .cap_ms = cap_ms + HELLO_PERIOD_MS};
    for (int i = 0; i < SUBSCRIBERS; i++)
        watch_input(audience.epoll_fd, conn[i], EPOLLONESHOT, i);
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_broadcast, &audience) != 0)
        harness_fail("cannot start a thread");
    const struct outage outage = time_outage_at(cluster, group, node_kill, cap_ms, phase_ms);
    pthread_join(thread, NULL);
    for (int i = 0; i < SUBSCRIBERS && !audience.capped; i++)
        if (!text_is(reply_at(conn_read(conn[i]), 0)->text, "message"))
            harness_fail("subscriber %d did not get +switch-master", i);
    close(audience.epoll_fd);
    harness_finish_through(conn[0]);
    AWAIT(node_info_number(cluster->sentinel[0], "connected_clients") < CLIENTS);
    if (audience.capped)
        return (struct broadcast){outage, {cap_ms, true}, {cap_ms, true}};
    return (struct broadcast){outage, EXACTLY(audience.last_ms - outage.fault_ms),
                              EXACTLY(audience.last_ms - audience.first_ms)};
}
