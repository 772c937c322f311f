#include "harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* How often the thread looks whether it should stop, and how soon it reconnects. */
enum { READ_LIMIT_MS = 50, RETRY_MS = 2 };

struct watch {
    const struct node *sentinel;
    pthread_t thread;
    atomic_bool subscribed, stopping;
    pthread_mutex_t lock; /* over the rest */
    struct event **event;
    int first, count;
};

static void record(struct watch *watch, const struct reply *channel, const struct reply *text)
{
    struct event *event = must_calloc(sizeof *event + channel->length + text->length + 2);
    char *strings = (char *)(event + 1);
    event->at_ms = clock_ms();
    event->channel = memcpy(strings, channel->text, channel->length);
    event->text = memcpy(strings + channel->length + 1, text->text, text->length);
    pthread_mutex_lock(&watch->lock);
    watch->event = must_realloc(watch->event, (size_t)(watch->count + 1) * sizeof(struct event *));
    watch->event[watch->count++] = event;
    pthread_mutex_unlock(&watch->lock);
}

static void listen_until_closed(struct watch *watch, struct conn *conn)
{
    conn_send(conn, "PSUBSCRIBE *");
    while (!watch->stopping && !conn_is_closed(conn)) {
        const struct reply *message = conn_read(conn);
        const char *kind = reply_at(message, 0)->text;
        if (text_is(kind, "psubscribe"))
            watch->subscribed = true;
        else if (text_is(kind, "pmessage"))
            record(watch, reply_at(message, 2), reply_at(message, 3));
        scratch_release(NULL);
    }
}

static void *listen_until_stopped(void *object)
{
    struct watch *watch = object;
    while (!watch->stopping) {
        struct conn *conn = node_open(watch->sentinel, READ_LIMIT_MS);
        if (conn)
            listen_until_closed(watch, conn);
        conn_close(conn);
        scratch_release(NULL);
        sleep_ms(RETRY_MS);
    }
    return NULL;
}

static void destroy(void *object)
{
    struct watch *watch = object;
    watch->stopping = true;
    pthread_join(watch->thread, NULL);
    for (int i = 0; i < watch->count; i++)
        free(watch->event[i]);
    free((void *)watch->event);
    free(watch);
}

struct watch *watch_start(const struct node *sentinel)
{
    struct watch *watch = must_calloc(sizeof *watch);
    watch->sentinel = sentinel;
    pthread_mutex_init(&watch->lock, NULL);
    if (pthread_create(&watch->thread, NULL, listen_until_stopped, watch) != 0)
        harness_fail("cannot start a thread");
    harness_defer(destroy, watch);
    WHILE_NOT (AWAIT_LIMIT_MS, watch->subscribed)
        harness_fail("cannot subscribe on %s", sentinel->name);
    return watch;
}

void watch_stop(struct watch *watch)
{
    harness_cancel(watch);
    destroy(watch);
}

void watch_clear(struct watch *watch)
{
    pthread_mutex_lock(&watch->lock);
    watch->first = watch->count;
    pthread_mutex_unlock(&watch->lock);
}

const struct event *watch_event(struct watch *watch, int index)
{
    pthread_mutex_lock(&watch->lock);
    index += watch->first;
    const struct event *event = index < watch->count ? watch->event[index] : NULL;
    pthread_mutex_unlock(&watch->lock);
    return event;
}

static bool matches(const struct event *event, const char *channel, const char *part)
{
    return (!channel || text_is(event->channel, channel)) && (!part || text_has(event->text, part));
}

const struct event *watch_find(struct watch *watch, const char *channel, const char *part)
{
    const struct event *event = NULL;
    for (int i = 0; (event = watch_event(watch, i)); i++)
        if (matches(event, channel, part))
            break;
    return event;
}

int watch_count(struct watch *watch, const char *channel, const char *part)
{
    int count = 0;
    const struct event *event = NULL;
    for (int i = 0; (event = watch_event(watch, i)); i++)
        count += matches(event, channel, part);
    return count;
}

const struct event *watch_await(struct watch *watch, const char *channel, const char *part)
{
    WHILE_NOT (AWAIT_LIMIT_MS, watch_find(watch, channel, part))
        harness_fail("%s never published %s %s", watch->sentinel->name,
                     channel ? channel : "anything", part ? part : "");
    return watch_find(watch, channel, part);
}
