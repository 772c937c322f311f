/* The queue of events, chance, processes and TCP. A cut drops segments, which the sender repeats
 * ever more slowly unless it has reset the connection. The kernel of a frozen process still accepts
 * connections and bytes, and what arrived before a reset can still be read. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define START_US SECONDS(1000)
#define RETRY_MIN_US MS(200)
#define RETRY_MAX_US MS(3200)
#define WAKING_US 10

/* A segment is a number of bytes, or one of these. */
enum { SEGMENT_ACCEPT = -1, SEGMENT_REFUSE = -2, SEGMENT_END = -3, SEGMENT_RESET = -4 };

struct event {
    int64_t when_us, order;
    sim_action *action;
    void *object;
    int64_t value;
};

struct world world;

static struct event *heap;
static size_t heap_size, heap_capacity;
static int64_t next_order;
static struct end *ends_made;
static int64_t blocks;

/* In the build of make sim-blocks, every basic block of the daemon calls this. */
void count_block(void) __asm__("__sanitizer_cov_trace_pc");
__attribute__((used)) void count_block(void)
{
    blocks++;
}

/* ---- The queue ---- */

static bool precedes(const struct event *a, const struct event *b)
{
    return a->when_us != b->when_us ? a->when_us < b->when_us : a->order < b->order;
}

void sim_at(int64_t when_us, sim_action *action, void *object, int64_t value)
{
    if (heap_size == heap_capacity) {
        heap_capacity = heap_capacity * 2 + 256;
        heap = must_resize(heap, heap_capacity * sizeof *heap);
    }
    const struct event event = {most(when_us, world.now_us), next_order++, action, object, value};
    size_t i = heap_size++;
    for (; i > 0 && precedes(&event, &heap[(i - 1) / 2]); i = (i - 1) / 2)
        heap[i] = heap[(i - 1) / 2];
    heap[i] = event;
}

static struct event take_event(void)
{
    const struct event first = heap[0], last = heap[--heap_size];
    size_t i = 0;
    for (size_t child = 1; child < heap_size; i = child, child = 2 * i + 1) {
        if (child + 1 < heap_size && precedes(&heap[child + 1], &heap[child]))
            child++;
        if (!precedes(&heap[child], &last))
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    return first;
}

void sim_run(int64_t until_us)
{
    while (!world.failure && heap_size > 0 && heap[0].when_us <= until_us) {
        const struct event event = take_event();
        world.now_us = event.when_us;
        event.action(event.object, event.value);
    }
    if (!world.failure)
        world.now_us = most(world.now_us, until_us);
}

void sim_begin(uint64_t seed, enum trace trace)
{
    world = (struct world){.chance = seed, .now_us = START_US, .trace = trace, .latency_us = 100};
    world.chance = sim_random();
    heap_size = 0;
}

void sim_end(void)
{
    while (ends_made) {
        struct end *e = ends_made;
        ends_made = e->next_made;
        while (e->questions) {
            struct question *q = e->questions;
            e->questions = q->next;
            free(q);
        }
        buf_free(&e->conn.in);
        buf_free(&e->conn.out);
        buf_free(&e->flight);
        free(e);
    }
}

int64_t sim_real_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* ---- Chance ---- */

uint64_t sim_random(void)
{
    uint64_t z = world.chance += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

int64_t sim_between(int64_t low, int64_t high)
{
    return low + (int64_t)(((sim_random() >> 32) * (uint64_t)(high - low + 1)) >> 32);
}

int64_t sim_spread(int64_t low, int64_t high)
{
    int doublings = 0;
    while (low << (doublings + 1) < high)
        doublings++;
    const int64_t from = low << sim_below(doublings + 1);
    return sim_between(from, least(2 * from, high));
}

int sim_below(int bound)
{
    return (int)sim_between(0, bound - 1);
}

bool sim_percent(int percent)
{
    return sim_below(100) < percent;
}

/* ---- The timeline ---- */

void sim_note(const char *who, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    printf("%10.3f  %-8s ", (double)(world.now_us - START_US) / 1000, who);
    vprintf(format, args);
    putchar('\n');
    fflush(stdout);
    va_end(args);
}

void sim_fail(const char *invariant, const char *format, ...)
{
    if (world.failure)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(world.detail, sizeof world.detail, format, args);
    va_end(args);
    world.failure = invariant;
    NOTE("BROKEN", "%s: %s", invariant, world.detail);
}

/* Shows RESP as words, without the lengths. */
static void note_bytes(const struct end *e)
{
    struct buf text = {0};
    for (struct str rest = buf_str(&e->conn.out); rest.size > 0;) {
        const struct str line = str_cut(&rest, '\n');
        if (line.size > 1 && line.data[0] == '*')
            buf_add(&text, str_of("| "));
        else if (line.size > 1 && line.data[0] != '$')
            buf_printf(&text, "%.*s ", (int)line.size - 1, line.data);
    }
    if (text.size > 0 && e->conn.out.data[0] != '\0')
        sim_note(e->process->name, "  > %s %s", e->other->process->name, text.data);
    buf_free(&text);
}

/* ---- Addresses ---- */

bool sim_reaches(int from_host, int to_host)
{
    return world.cut_us[from_host][to_host] <= world.now_us &&
           world.off_us[from_host] <= world.now_us && world.off_us[to_host] <= world.now_us;
}

int sim_host(struct str ip_or_name)
{
    const size_t prefix = str_starts(ip_or_name, "10.0.0.") ? 7
                          : str_starts(ip_or_name, "host")  ? 4
                                                            : 0;
    int64_t number = 0;
    if (prefix > 0)
        str_to_int((struct str){ip_or_name.data + prefix, ip_or_name.size - prefix}, 1, SIM_HOSTS,
                   &number);
    return (int)number - 1;
}

const char *sim_ip(int host)
{
    static char ips[SIM_HOSTS][20];
    if (ips[host][0] == '\0')
        snprintf(ips[host], sizeof ips[host], "10.0.0.%d", host + 1);
    return ips[host];
}

struct server *sim_server_at(int64_t port)
{
    const int64_t index = port - SERVER_PORT;
    return index >= 0 && index < world.server_count ? &world.servers[index] : NULL;
}

struct os *sim_sentinel_at(int64_t port)
{
    const int64_t index = port - SENTINEL_PORT;
    return index >= 0 && index < world.sentinel_count ? &world.sentinels[index] : NULL;
}

/* ---- Processes ---- */

bool process_live(const struct net *p)
{
    return p->running && p->frozen_us <= world.now_us;
}

static void dispatch(struct end *e)
{
    struct conn *conn = &e->conn;
    if (e->opening && !e->closed) {
        e->opening = false;
        conn->handler(conn, CONN_OPENED);
    }
    if (e->arrived > 0 && !e->closed && !e->deaf) {
        buf_add(&conn->in, (struct str){e->flight.data, e->arrived});
        buf_drop(&e->flight, e->arrived);
        e->read += (int64_t)e->arrived;
        e->arrived = 0;
        if (e->questions)
            check_read(sim_sentinel_at(e->process->port), e);
        conn->handler(conn, CONN_INPUT);
    }
    if ((e->ending || e->refusing) && !e->closed) {
        e->closed = true;
        conn->handler(conn, e->refusing ? CONN_REFUSED : CONN_LOST);
    }
}

static void run_process(void *object, int64_t when_us)
{
    struct net *p = object;
    if (when_us != p->timer_us || !p->running)
        return;
    const int64_t wake_us = most(p->wake_us, p->frozen_us);
    p->timer_us = p->wake_us = NEVER;
    if (wake_us > world.now_us) {
        process_wake(p, wake_us);
        return;
    }
    const int64_t began_ns = p->timed ? sim_real_ns() : 0, blocks_before = blocks;
    process_flush(p);
    while (p->ready) {
        struct end *e = p->ready;
        p->ready = e->next_ready;
        e->ready = false;
        dispatch(e);
    }
    p->turn(p);
    if (p->timed) {
        p->cpu_ns += sim_real_ns() - began_ns;
        p->blocks += blocks - blocks_before;
        p->runs++;
    }
}

void process_wake(struct net *p, int64_t when_us)
{
    p->wake_us = least(p->wake_us, most(when_us, world.now_us + WAKING_US));
    if (p->wake_us < p->timer_us) {
        p->timer_us = p->wake_us;
        sim_at(p->timer_us, run_process, p, p->timer_us);
    }
}

static void make_ready(struct end *e)
{
    struct net *p = e->process;
    if (!e->ready) {
        e->ready = true;
        e->next_ready = NULL;
        *(p->ready ? &p->ready_last->next_ready : &p->ready) = e;
        p->ready_last = e;
    }
    process_wake(p, world.now_us);
}

/* ---- Segments ---- */

static int64_t delay_us(int from, int to)
{
    int64_t delay = from == to ? 20 : world.latency_us;
    if (world.jitter_us > 0)
        delay += sim_between(0, world.jitter_us);
    if (from != to && most(world.slow_us[from], world.slow_us[to]) > world.now_us)
        delay += sim_spread(MS(5), MS(600));
    return delay;
}

static void arrive(void *object, int64_t segment);

static void transmit(struct end *to, int64_t segment)
{
    to->arrival_us = most(to->arrival_us, world.now_us + delay_us(to->other->host, to->host));
    sim_at(to->arrival_us, arrive, to, segment);
}

static void receive(struct end *e, size_t bytes, bool ends)
{
    if (e->closed) {
        if (!ends && !e->other->closed)
            transmit(e->other, SEGMENT_RESET);
        return;
    }
    e->arrived += bytes;
    e->ending |= ends;
    make_ready(e);
}

static void retransmit(void *object, int64_t unused)
{
    (void)unused;
    struct end *e = object;
    if (e->other->aborted)
        return;
    if (!sim_reaches(e->other->host, e->host)) {
        e->retry_us = least(e->retry_us * 2, RETRY_MAX_US);
        sim_at(world.now_us + e->retry_us, retransmit, e, 0);
        return;
    }
    if (e->process)
        e->process->disturbed_us = most(e->process->disturbed_us, world.now_us);
    e->stalled = false;
    receive(e, e->stalled_bytes, e->stalled_end);
    e->stalled_bytes = 0;
}

static void arrive(void *object, int64_t segment)
{
    struct end *e = object;
    if (segment == SEGMENT_ACCEPT || segment == SEGMENT_REFUSE) {
        if (e->closed)
            return;
        e->established = e->opening = segment == SEGMENT_ACCEPT;
        e->refusing = !e->established;
        net_send(&e->conn);
        make_ready(e);
        return;
    }
    /* Bytes that nobody acknowledges are sent again, and so answered with a reset again. */
    if (segment == SEGMENT_RESET) {
        if (sim_reaches(e->other->host, e->host))
            receive(e, 0, true);
        else if (!e->closed)
            sim_at(world.now_us + RETRY_MAX_US, arrive, e, segment);
        return;
    }
    const size_t bytes = (size_t)most(segment, 0);
    if (!e->stalled && sim_reaches(e->other->host, e->host)) {
        receive(e, bytes, segment == SEGMENT_END);
        return;
    }
    e->stalled_bytes += bytes;
    e->stalled_end |= segment == SEGMENT_END;
    if (!e->stalled) {
        e->stalled = true;
        e->retry_us = RETRY_MIN_US;
        sim_at(world.now_us + e->retry_us, retransmit, e, 0);
    }
}

static void attach(struct end *e, struct net *p, conn_handler *handler, void *owner)
{
    e->process = p;
    e->conn.handler = handler;
    e->conn.owner = owner;
    e->next = p->ends;
    p->ends = e;
}

static void knock(void *object, int64_t wait_us)
{
    struct end *e = object;
    if (e->other->closed)
        return;
    if (!sim_reaches(e->host, e->other->host) || !sim_reaches(e->other->host, e->host)) {
        sim_at(world.now_us + wait_us, knock, e, least(wait_us * 2, SECONDS(4)));
        return;
    }
    struct server *server = sim_server_at(e->port);
    struct os *sentinel = sim_sentinel_at(e->port);
    struct net *p = server ? &server->process : sentinel ? &sentinel->process : NULL;
    if (!p || !p->running || p->host != e->host) {
        transmit(e->other, SEGMENT_REFUSE);
        return;
    }
    attach(e, p, p->accept, p->owner);
    e->established = e->opening = true;
    transmit(e->other, SEGMENT_ACCEPT);
    make_ready(e);
}

static void write_out(struct end *e)
{
    struct buf *out = &e->conn.out;
    if (world.trace == TRACE_WIRE)
        note_bytes(e);
    buf_add(&e->other->flight, buf_str(out));
    int64_t size = (int64_t)out->size;
    if (world.splits && size > 1 && sim_percent(20)) {
        const int64_t part = sim_between(1, size - 1);
        transmit(e->other, part);
        e->other->arrival_us += sim_spread(20, 500);
        size -= part;
    }
    transmit(e->other, size);
    buf_drop(out, out->size);
    e->tapped = 0;
}

void process_flush(struct net *p)
{
    while (p->dirty) {
        struct end *e = p->dirty;
        p->dirty = e->next_dirty;
        e->dirty = false;
        if (e->closed || !e->established)
            continue;
        if (e->conn.out.size > 0)
            write_out(e);
        if (e->conn.wants_drained) {
            e->conn.wants_drained = false;
            e->conn.handler(&e->conn, CONN_DRAINED);
            process_wake(p, world.now_us);
        }
    }
}

void process_kill(struct net *p, bool silently)
{
    struct end *e;
    EACH (e, p->ends) {
        if (silently)
            e->closed = e->aborted = true;
        net_close(&e->conn);
    }
    p->ends = p->ready = p->dirty = NULL;
    p->running = false;
    p->frozen_us = 0;
    p->life++;
}

void end_reset(struct end *e)
{
    e->ending = true;
    e->other->process->disturbed_us = most(e->other->process->disturbed_us, world.now_us);
    make_ready(e);
    transmit(e->other, SEGMENT_END);
}

void process_reset(struct net *p, int percent)
{
    struct end *e;
    EACH (e, p->ends)
        if (!e->closed && e->established && sim_percent(percent))
            end_reset(e);
}

/* ---- net.h ---- */

static struct end *make_end(int host, uint16_t port)
{
    struct end *e = must_alloc(sizeof *e);
    e->host = host;
    e->port = port;
    e->dialled_us = world.now_us;
    e->next_made = ends_made;
    ends_made = e;
    return e;
}

struct conn *net_connect(struct net *net, const char *ip, uint16_t port, conn_handler *handler,
                         void *owner)
{
    const int host = sim_host(str_of(ip));
    struct end *near = make_end(net->host, net->port);
    struct end *far = make_end(host < 0 ? net->host : host, port);
    near->other = far;
    far->other = near;
    near->dialler = true;
    attach(near, net, handler, owner);
    sim_at(world.now_us + delay_us(near->host, far->host), knock, far, SECONDS(1));
    return &near->conn;
}

void net_send(struct conn *conn)
{
    struct end *e = (struct end *)conn;
    struct net *p = e->process;
    if (e->dirty || e->closed)
        return;
    e->dirty = true;
    e->next_dirty = NULL;
    *(p->dirty ? &p->dirty_last->next_dirty : &p->dirty) = e;
    p->dirty_last = e;
}

/* Work takes no time here, so all of a turn's output leaves at once anyway. */
void net_flush(struct net *net)
{
    (void)net;
}

void net_set_deaf(struct conn *conn, bool deaf)
{
    struct end *e = (struct end *)conn;
    e->deaf = deaf;
    if (!deaf && e->arrived > 0)
        make_ready(e);
}

void net_close(struct conn *conn)
{
    struct end *e = (struct end *)conn;
    if (e->closed)
        return;
    e->closed = true;
    e->aborted = e->dialler;
    if (e->other->process)
        transmit(e->other, SEGMENT_END);
}

uint16_t net_address(const struct conn *conn, bool local, char ip[IP_SIZE])
{
    const struct end *e = (const struct end *)conn;
    if (!local)
        e = e->other;
    memcpy(ip, sim_ip(e->host), strlen(sim_ip(e->host)) + 1);
    return e->port;
}

int64_t net_room(const struct net *net)
{
    (void)net;
    return 1000000;
}
