#include "harness.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_INTERVAL_MS = 5,
    DEFAULT_CONTACT_LIMIT_MS = 200,
    STALL_MS = 100,         /* a write unanswered for so long starts the look-ups */
    WRITE_LIMIT_MS = 30000, /* and after so long it is given up */
    SHUN_MS = 1000,         /* a sentinel that did not answer is left alone for so long */
};

struct source {
    const struct node *sentinel;
    struct conn *conn;
    double shunned_until_ms;
};

struct writer {
    struct writer_options options;
    int id;
    pthread_t thread;
    atomic_bool stopping;

    /* The thread's own. */
    struct node target; /* the credentials of the group, and the address in use */
    struct conn *conn;
    struct source source[SENTINELS_MAX];
    int sources, turn;
    int64_t next_number;

    pthread_mutex_t lock; /* over the rest */
    struct ack *ack;
    int count, capacity;
};

/* The answer of the next sentinel in turn, or NULL. */
static const struct reply *look_up(struct writer *writer)
{
    if (!writer->sources)
        return NULL;
    writer->turn = (writer->turn + 1) % writer->sources;
    struct source *source = &writer->source[writer->turn];
    const double start_ms = clock_ms();
    if (start_ms < source->shunned_until_ms)
        return NULL;
    if (!source->conn)
        source->conn = node_open(source->sentinel, writer->options.contact_limit_ms);
    if (source->conn) {
        const struct reply *address = conn_ask(source->conn, "SENTINEL GET-MASTER-ADDR-BY-NAME %s",
                                               group_name(writer->options.group));
        if (address->count == 2)
            return address;
    }
    conn_close(source->conn);
    source->conn = NULL;
    if (clock_ms() - start_ms >= writer->options.contact_limit_ms)
        source->shunned_until_ms = clock_ms() + SHUN_MS;
    return NULL;
}

static void connect_to_master(struct writer *writer)
{
    if (!writer->options.server) {
        const struct reply *address = look_up(writer);
        if (!address)
            return;
        writer->target.address = address->item[0].text;
        writer->target.port = (int)address->item[1].integer;
    }
    writer->conn = node_open(&writer->target, writer->options.contact_limit_ms);
    if (writer->conn)
        conn_set_limit(writer->conn, (int)writer->options.interval_ms + 1);
}

static void record(struct writer *writer, struct ack ack)
{
    pthread_mutex_lock(&writer->lock);
    if (writer->count == writer->capacity) {
        writer->capacity = 2 * writer->capacity + 1;
        writer->ack = must_realloc(writer->ack, (size_t)writer->capacity * sizeof ack);
    }
    writer->ack[writer->count++] = ack;
    pthread_mutex_unlock(&writer->lock);
}

static bool write_once(struct writer *writer)
{
    struct ack ack = {writer->next_number++, clock_ms(), 0, writer->target.port};
    conn_send(writer->conn, "SETBIT audit:%d %lld 1", writer->id, (long long)ack.number);
    const struct reply *reply = NULL;
    while ((reply = conn_read(writer->conn))->type == REPLY_NONE) {
        if (conn_is_closed(writer->conn) || writer->stopping ||
            clock_ms() - ack.sent_ms > WRITE_LIMIT_MS)
            return false;
        const struct reply *address = clock_ms() - ack.sent_ms > STALL_MS ? look_up(writer) : NULL;
        if (address && address->item[1].integer != ack.port)
            return false;
    }
    ack.acked_ms = clock_ms();
    if (reply->type == REPLY_INTEGER)
        record(writer, ack);
    return reply->type == REPLY_INTEGER;
}

static void *write_until_stopped(void *object)
{
    struct writer *writer = object;
    if (!host_enter(writer->options.host))
        harness_fail("the writer cannot enter host %d", writer->options.host);
    while (!writer->stopping) {
        const double start_ms = clock_ms();
        if (!writer->conn)
            connect_to_master(writer);
        if (writer->conn && !write_once(writer)) {
            conn_close(writer->conn);
            writer->conn = NULL;
        }
        scratch_release(NULL);
        sleep_ms(start_ms + writer->options.interval_ms - clock_ms());
    }
    conn_close(writer->conn);
    for (int i = 0; i < writer->sources; i++)
        conn_close(writer->source[i].conn);
    return NULL;
}

void writer_stop(struct writer *writer)
{
    if (!atomic_exchange(&writer->stopping, true))
        pthread_join(writer->thread, NULL);
}

static void destroy(void *object)
{
    struct writer *writer = object;
    writer_stop(writer);
    free(writer->ack);
    free(writer);
}

struct writer *writer_start(const struct cluster *cluster, struct writer_options options)
{
    static int started;
    struct writer *writer = must_calloc(sizeof *writer);
    if (options.interval_ms <= 0)
        options.interval_ms = DEFAULT_INTERVAL_MS;
    if (options.contact_limit_ms <= 0)
        options.contact_limit_ms = DEFAULT_CONTACT_LIMIT_MS;
    writer->options = options;
    writer->id = started++;
    writer->target = options.server ? *options.server : *cluster_server(cluster, options.group, 0);
    for (int i = 0; i < cluster->sentinels && !options.server; i++)
        if (!options.sentinel || options.sentinel == cluster->sentinel[i])
            writer->source[writer->sources++].sentinel = cluster->sentinel[i];
    pthread_mutex_init(&writer->lock, NULL);
    if (pthread_create(&writer->thread, NULL, write_until_stopped, writer) != 0)
        harness_fail("cannot start a thread");
    harness_defer(destroy, writer);
    writer_await(writer, 0, NULL);
    return writer;
}

int writer_count(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    const int count = writer->count;
    pthread_mutex_unlock(&writer->lock);
    return count;
}

struct acks writer_acks(struct writer *writer, int first)
{
    pthread_mutex_lock(&writer->lock);
    const int count = writer->count > first ? writer->count - first : 0;
    struct ack *copy = scratch((size_t)count * sizeof *copy);
    for (int i = 0; i < count; i++)
        copy[i] = writer->ack[first + i];
    pthread_mutex_unlock(&writer->lock);
    return (struct acks){copy, count};
}

/* From the last write acknowledged before that time, if there is one. */
static struct acks acks_around(struct writer *writer, double since_ms)
{
    pthread_mutex_lock(&writer->lock);
    int first = writer->count > 0 ? writer->count - 1 : 0;
    while (first > 0 && writer->ack[first].acked_ms > since_ms)
        first--;
    pthread_mutex_unlock(&writer->lock);
    return writer_acks(writer, first);
}

const struct ack *writer_find(struct writer *writer, double since_ms, const struct node *server)
{
    const struct acks acks = acks_around(writer, since_ms);
    for (int i = 0; i < acks.count; i++)
        if (acks.ack[i].sent_ms > since_ms && (!server || acks.ack[i].port == server->port))
            return &acks.ack[i];
    return NULL;
}

const struct ack *writer_await(struct writer *writer, double since_ms, const struct node *server)
{
    WHILE_NOT (AWAIT_LIMIT_MS, writer_find(writer, since_ms, server))
        harness_fail("no write was acknowledged by %s", server ? server->name : "any server");
    return writer_find(writer, since_ms, server);
}

double writer_longest_gap_ms(struct writer *writer, double since_ms)
{
    const struct acks acks = acks_around(writer, since_ms);
    double longest_ms = 0;
    for (int i = 1; i < acks.count; i++) {
        const double gap_ms = acks.ack[i].acked_ms - acks.ack[i - 1].acked_ms;
        if (gap_ms > longest_ms)
            longest_ms = gap_ms;
    }
    return longest_ms;
}

const struct reply *writer_holdings(const struct writer *writer, const struct node *server)
{
    return ask(server, "GET audit:%d", writer->id);
}

bool holdings_include(const struct reply *holdings, int64_t number)
{
    const size_t byte = (size_t)number / CHAR_BIT;
    return holdings->type == REPLY_BULK && byte < holdings->length &&
           ((unsigned char)holdings->text[byte] & 0x80U >> (size_t)number % CHAR_BIT);
}

struct acks writer_lost(struct writer *writer, const struct node *server)
{
    const struct acks all = writer_acks(writer, 0);
    const struct reply *holdings = writer_holdings(writer, server);
    if (holdings->type != REPLY_BULK && holdings->type != REPLY_NULL)
        harness_fail("cannot audit %s: %s", server->name, holdings->text);
    struct ack *lost = scratch((size_t)all.count * sizeof *lost);
    int count = 0;
    for (int i = 0; i < all.count; i++)
        if (!holdings_include(holdings, all.ack[i].number))
            lost[count++] = all.ack[i];
    return (struct acks){lost, count};
}
