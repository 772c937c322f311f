#define _GNU_SOURCE /* NOLINT: accept4, memmem */
#include "support_proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAIRS_MAX = 128, CHUNK_BYTES = 16384, GREETING_BYTES = 512, WAKE_MS = 10 };
enum trap { TRAP_BEFORE, TRAP_AFTER, TRAP_ANSWER };

struct pair {
    bool open, held;
    int client, server; /* the server is -1 when there is none */
    char greeting[GREETING_BYTES];
};

struct proxy {
    int listener, to_port;
    pthread_t thread;
    atomic_bool stopping;
    pthread_mutex_t lock; /* over the rest */
    struct pair pair[PAIRS_MAX];
    char *heard;
    size_t heard_bytes;

    enum trap trap;
    const char *part, *reply; /* `part` is NULL unless the trap is set */
    bool sprung;
    struct pair *caught; /* until it closes */
    char caught_greeting[GREETING_BYTES], kept[CHUNK_BYTES];
    size_t kept_bytes;
};

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void close_pair(struct proxy *proxy, struct pair *pair)
{
    close(pair->client);
    if (pair->server != -1)
        close(pair->server);
    pair->open = false;
    if (proxy->caught == pair)
        proxy->caught = NULL;
}

static void accept_pair(struct proxy *proxy)
{
    struct pair *pair = proxy->pair;
    while (pair->open)
        if (++pair == proxy->pair + PAIRS_MAX)
            return;
    const int client = accept4(proxy->listener, NULL, NULL, SOCK_CLOEXEC);
    if (client == -1)
        return;
    *pair = (struct pair){.open = true, .client = client, .server = -1};
    if (!proxy->to_port)
        return;
    const int on = 1;
    const struct sockaddr_in to = loopback(proxy->to_port);
    pair->server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(pair->client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(pair->server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(pair->server, (const struct sockaddr *)&to, sizeof to) == -1)
        close_pair(proxy, pair);
}

static void record(struct proxy *proxy, struct pair *pair, const char *bytes, size_t length)
{
    const size_t used = strlen(pair->greeting);
    const size_t room = GREETING_BYTES - 1 - used;
    memcpy(pair->greeting + used, bytes, length < room ? length : room);
    proxy->heard = must_realloc(proxy->heard, proxy->heard_bytes + length);
    memcpy(proxy->heard + proxy->heard_bytes, bytes, length);
    proxy->heard_bytes += length;
}

/* Whether the bytes are still to be passed on. */
static bool spring(struct proxy *proxy, struct pair *pair, const char *bytes, size_t length)
{
    proxy->part = NULL;
    proxy->sprung = true;
    proxy->caught = pair;
    memcpy(proxy->caught_greeting, pair->greeting, GREETING_BYTES);
    pair->held = proxy->trap != TRAP_ANSWER;
    proxy->kept_bytes = proxy->trap == TRAP_BEFORE ? length : 0;
    memcpy(proxy->kept, bytes, proxy->kept_bytes);
    if (proxy->trap == TRAP_ANSWER)
        send(pair->client, proxy->reply, strlen(proxy->reply), MSG_NOSIGNAL);
    return proxy->trap == TRAP_AFTER;
}

static void relay(struct proxy *proxy, struct pair *pair, int from)
{
    char bytes[CHUNK_BYTES];
    const ssize_t got = recv(from, bytes, sizeof bytes, 0);
    if (got <= 0) {
        close_pair(proxy, pair);
        return;
    }
    const size_t length = (size_t)got;
    if (from == pair->client) {
        record(proxy, pair, bytes, length);
        if (proxy->part && memmem(bytes, length, proxy->part, strlen(proxy->part)) &&
            !spring(proxy, pair, bytes, length))
            return;
    }
    if (pair->server != -1)
        send(from == pair->client ? pair->server : pair->client, bytes, length, MSG_NOSIGNAL);
}

static void *relay_until_stopped(void *object)
{
    struct proxy *proxy = object;
    struct pollfd entry[1 + 2 * PAIRS_MAX] = {{proxy->listener, POLLIN, 0}};
    pthread_mutex_lock(&proxy->lock);
    while (!proxy->stopping) {
        for (int i = 0; i < 2 * PAIRS_MAX; i++) {
            const struct pair *pair = &proxy->pair[i / 2];
            const int fd = i % 2 ? pair->server : pair->client;
            entry[1 + i] = (struct pollfd){pair->open && !pair->held ? fd : -1, POLLIN, 0};
        }
        pthread_mutex_unlock(&proxy->lock);
        poll(entry, COUNT_OF(entry), WAKE_MS);
        pthread_mutex_lock(&proxy->lock);
        for (int i = 0; i < 2 * PAIRS_MAX; i++) {
            struct pair *pair = &proxy->pair[i / 2];
            if (entry[1 + i].revents && pair->open && !pair->held)
                relay(proxy, pair, entry[1 + i].fd);
        }
        if (entry[0].revents)
            accept_pair(proxy);
    }
    pthread_mutex_unlock(&proxy->lock);
    return NULL;
}

static void destroy(void *object)
{
    struct proxy *proxy = object;
    proxy->stopping = true;
    pthread_join(proxy->thread, NULL);
    for (int i = 0; i < PAIRS_MAX; i++)
        if (proxy->pair[i].open)
            close_pair(proxy, &proxy->pair[i]);
    close(proxy->listener);
    free(proxy->heard);
    free(proxy);
}

struct proxy *proxy_start(int port, int to_port)
{
    struct proxy *proxy = must_calloc(sizeof *proxy);
    const struct sockaddr_in at = loopback(port);
    proxy->to_port = to_port;
    proxy->heard = must_calloc(1);
    proxy->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    pthread_mutex_init(&proxy->lock, NULL);
    if (proxy->listener == -1 ||
        bind(proxy->listener, (const struct sockaddr *)&at, sizeof at) == -1 ||
        listen(proxy->listener, PAIRS_MAX) == -1 ||
        pthread_create(&proxy->thread, NULL, relay_until_stopped, proxy) != 0)
        harness_fail("cannot start a proxy on port %d", port);
    harness_defer(destroy, proxy);
    return proxy;
}

struct proxy *proxy_front(const struct node *node)
{
    const int hidden = port_reserve();
    node_configure(node, "port %d\n%sannounce-port %d", hidden,
                   node->kind == NODE_SERVER ? "replica-" : "sentinel ", node->port);
    return proxy_start(node->port, hidden);
}

const char *proxy_heard(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    const char *heard = memcpy(scratch(proxy->heard_bytes + 1), proxy->heard, proxy->heard_bytes);
    pthread_mutex_unlock(&proxy->lock);
    return heard;
}

static void set_trap(struct proxy *proxy, enum trap trap, const char *part, const char *reply)
{
    pthread_mutex_lock(&proxy->lock);
    proxy->trap = trap;
    proxy->part = part;
    proxy->reply = reply;
    proxy->sprung = false;
    pthread_mutex_unlock(&proxy->lock);
}

void proxy_hold_before(struct proxy *proxy, const char *part)
{
    set_trap(proxy, TRAP_BEFORE, part, NULL);
}

void proxy_hold_after(struct proxy *proxy, const char *part)
{
    set_trap(proxy, TRAP_AFTER, part, NULL);
}

void proxy_answer(struct proxy *proxy, const char *part, const char *reply)
{
    set_trap(proxy, TRAP_ANSWER, part, reply);
}

static const char *caught_greeting(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    const char *greeting = proxy->sprung ? textf("%s", proxy->caught_greeting) : NULL;
    pthread_mutex_unlock(&proxy->lock);
    return greeting;
}

const char *proxy_await_catch(struct proxy *proxy)
{
    AWAIT(caught_greeting(proxy));
    return caught_greeting(proxy);
}

void proxy_release(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    if (proxy->caught) {
        send(proxy->caught->server, proxy->kept, proxy->kept_bytes, MSG_NOSIGNAL);
        proxy->caught->held = false;
    }
    pthread_mutex_unlock(&proxy->lock);
}

bool proxy_catch_is_closed(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    const bool closed = proxy->sprung && !proxy->caught;
    pthread_mutex_unlock(&proxy->lock);
    return closed;
}
