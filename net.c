/* poll() costs time for every socket it is given, so sockets are kept in three tiers, and one
 * array holds them in that order. Each turn polls a prefix of it: always the busy tier, the idle
 * tier every few milliseconds and whenever we sleep, and the patient tier twice a second. */
#define _GNU_SOURCE /* accept4 */
#include "net.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    FEW_SOCKETS = 128, /* up to this many are polled on every turn */
    IDLE_SCAN_US = 3000,
    PATIENT_SCAN_US = 500000,
    BUSY_US = 20000, /* a client stays busy this long after its last request */
    ACCEPT_REST_US = 100000,
    ACCEPTS_PER_TURN = 64,
    IDLE_WRITES_PER_TURN = 256,
    READ_BYTES = 32768,
};

enum tier { TIER_BUSY, TIER_IDLE, TIER_PATIENT, TIERS };
enum kind { KIND_WAKE, KIND_LISTENER, KIND_ACCEPTED, KIND_DIALLED };

struct socket {
    struct conn conn;
    struct net *net;
    struct socket *next_queued, *next_ready, *next_closed;
    int64_t active_us;
    size_t slot;
    int fd, error;
    short events;
    enum kind kind;
    enum tier tier;
    bool connecting, deaf, blocked, queued, closed;
};

struct queue {
    struct socket *first, *last;
};

struct net {
    struct net_options options;
    struct pollfd *fds;
    struct socket **sockets;
    size_t end[TIERS], capacity;
    struct queue urgent, leisurely; /* sockets with output */
    struct socket *closed;
    int64_t now_us, active_us, scanned_us[TIERS];
    bool notified; /* a handler ran, so the caller has work to do */
    char scratch[READ_BYTES];
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

static socklen_t make_address(union socket_address *e, const char *ip, uint16_t port)
{
    memset(e, 0, sizeof *e);
    if (inet_pton(AF_INET, ip, &e->v4.sin_addr) == 1) {
        e->v4.sin_family = AF_INET;
        e->v4.sin_port = htons(port);
        return sizeof e->v4;
    }
    e->v6.sin6_family = inet_pton(AF_INET6, ip, &e->v6.sin6_addr) == 1 ? AF_INET6 : AF_UNSPEC;
    e->v6.sin6_port = htons(port);
    return sizeof e->v6;
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static void place(struct net *net, struct socket *s, size_t slot)
{
    const bool writing = s->connecting || s->blocked;
    s->slot = slot;
    net->sockets[slot] = s;
    net->fds[slot].fd = s->fd;
    net->fds[slot].events = (short)((s->deaf ? 0 : POLLIN) | (writing ? POLLOUT : 0));
}

/* Crosses one boundary at a time, swapping with the socket beside it. TIERS is off the end. */
static void move(struct socket *s, enum tier tier)
{
    struct net *net = s->net;
    while (s->tier != tier) {
        const size_t slot = s->tier < tier ? --net->end[s->tier++] : net->end[--s->tier]++;
        place(net, net->sockets[slot], s->slot);
        place(net, s, slot);
    }
    place(net, s, s->slot);
}

static struct socket *adopt(struct net *net, int fd, enum kind kind, conn_handler *handler,
                            void *owner)
{
    if (net->end[TIER_PATIENT] == net->capacity) {
        net->capacity = net->capacity * 2 + 16;
        net->fds = must_resize(net->fds, net->capacity * sizeof *net->fds);
        net->sockets = must_resize(net->sockets, net->capacity * sizeof *net->sockets);
    }
    struct socket *s = must_alloc(sizeof *s);
    *s = (struct socket){.conn = {.handler = handler, .owner = owner},
                         .net = net,
                         .active_us = net->now_us,
                         .fd = fd,
                         .kind = kind,
                         .tier = TIERS,
                         .connecting = kind == KIND_DIALLED};
    place(net, s, net->end[TIER_PATIENT]);
    move(s, TIER_BUSY);
    return s;
}

/* Moves a socket with nothing to do out of the busy tier, and returns its empty buffers. */
static void rest(struct socket *s)
{
    if (s->closed || s->connecting || s->blocked || s->queued || s->conn.expecting)
        return;
    if (s->kind == KIND_ACCEPTED && s->net->now_us < s->active_us + BUSY_US)
        return;
    if (s->conn.in.size == 0)
        buf_free(&s->conn.in);
    if (s->conn.out.size == 0)
        buf_free(&s->conn.out);
    move(s, s->conn.patient ? TIER_PATIENT : TIER_IDLE);
}

static void notify(struct socket *s, enum conn_event event)
{
    s->net->notified = true;
    s->conn.handler(&s->conn, event);
}

static void fail(struct socket *s, int error)
{
    net_close(&s->conn);
    notify(s, s->connecting && error == ECONNREFUSED ? CONN_REFUSED : CONN_LOST);
}

void net_close(struct conn *conn)
{
    struct socket *s = (struct socket *)conn;
    if (s->closed)
        return;
    if (s->kind == KIND_DIALLED) {
        /* Reset, so that the kernel delivers no command after we have given up on it. */
        const struct linger at_once = {.l_onoff = 1};
        setsockopt(s->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    }
    if (s->kind != KIND_WAKE)
        close(s->fd);
    move(s, TIERS);
    s->closed = true;
    s->next_closed = s->net->closed;
    s->net->closed = s;
}

static void bury(struct net *net)
{
    for (struct socket **at = &net->closed; *at != NULL;) {
        struct socket *s = *at;
        if (s->queued) {
            at = &s->next_closed;
            continue;
        }
        *at = s->next_closed;
        buf_free(&s->conn.in);
        buf_free(&s->conn.out);
        free(s);
    }
}

void net_send(struct conn *conn)
{
    struct socket *s = (struct socket *)conn;
    if (s->queued || s->closed || s->blocked)
        return;
    if (conn->expecting)
        move(s, TIER_BUSY);
    struct queue *queue = s->tier == TIER_BUSY ? &s->net->urgent : &s->net->leisurely;
    *(queue->first == NULL ? &queue->first : &queue->last->next_queued) = s;
    queue->last = s;
    s->next_queued = NULL;
    s->queued = true;
}

void net_set_deaf(struct conn *conn, bool deaf)
{
    struct socket *s = (struct socket *)conn;
    if (s->closed || s->deaf == deaf)
        return;
    s->deaf = deaf;
    move(s, TIER_BUSY);
}

static bool write_some(struct socket *s)
{
    struct buf *out = &s->conn.out;
    const ssize_t sent = out->size == 0 ? 0 : send(s->fd, out->data, out->size, MSG_NOSIGNAL);
    buf_drop(out, (size_t)most(sent, 0));
    return sent >= 0 || errno == EAGAIN;
}

/* The sockets stay queued, so net_wait() sees to the rest, and to any failure. */
static void write_ahead(const struct queue *queue, size_t count)
{
    for (struct socket *s = queue->first; s != NULL && count > 0; s = s->next_queued, count--)
        if (!s->closed && !s->connecting)
            write_some(s);
}

void net_flush(struct net *net)
{
    write_ahead(&net->urgent, SIZE_MAX);
    write_ahead(&net->leisurely, IDLE_WRITES_PER_TURN);
}

static void write_out(struct socket *s)
{
    struct buf *out = &s->conn.out;
    if (!write_some(s)) {
        fail(s, errno);
        return;
    }
    s->blocked = out->size > 0;
    move(s, s->tier);
    if (out->size == 0 && (s->tier != TIER_BUSY || out->capacity > 4 * READ_BYTES))
        buf_free(out);
    if (out->size == 0 && s->conn.wants_drained) {
        s->conn.wants_drained = false;
        notify(s, CONN_DRAINED);
    }
}

/* Handlers may queue more; that waits for the next turn. */
static void flush(struct queue *queue, size_t count)
{
    const struct socket *last = queue->last;
    for (struct socket *s = NULL; count > 0 && s != last && queue->first != NULL; count--) {
        s = queue->first;
        queue->first = s->next_queued;
        s->queued = false;
        if (s->closed)
            continue;
        if (s->error != 0)
            fail(s, s->error);
        else if (!s->connecting)
            write_out(s);
    }
}

uint16_t net_address(const struct conn *conn, bool local, char ip[IP_SIZE])
{
    const int fd = ((const struct socket *)conn)->fd;
    union socket_address e = {0};
    socklen_t size = sizeof e;
    ip[0] = '\0';
    if ((local ? getsockname(fd, &e.any, &size) : getpeername(fd, &e.any, &size)) != 0)
        return 0;
    if (e.any.sa_family == AF_INET && inet_ntop(AF_INET, &e.v4.sin_addr, ip, IP_SIZE) != NULL)
        return ntohs(e.v4.sin_port);
    if (e.any.sa_family == AF_INET6 && inet_ntop(AF_INET6, &e.v6.sin6_addr, ip, IP_SIZE) != NULL)
        return ntohs(e.v6.sin6_port);
    return 0;
}

static int open_socket(const union socket_address *e)
{
    const int fd = socket(e->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && e->any.sa_family != AF_UNIX)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

struct conn *net_connect(struct net *net, const char *ip, uint16_t port, conn_handler *handler,
                         void *owner)
{
    union socket_address to, from;
    const socklen_t size = make_address(&to, ip, port);
    make_address(&from, net->options.source_ip != NULL ? net->options.source_ip : "", 0);
    const int fd = open_socket(&to);
    const bool bound =
        fd >= 0 && (from.any.sa_family != to.any.sa_family || bind(fd, &from.any, size) == 0);
    const int error = bound && connect(fd, &to.any, size) == 0 ? 0 : errno;
    struct socket *s = adopt(net, fd, KIND_DIALLED, handler, owner);
    s->error = error == EINPROGRESS ? 0 : error;
    net_send(&s->conn);
    return &s->conn;
}

static void finish_connecting(struct socket *s)
{
    int error = 0;
    socklen_t size = sizeof error;
    char here[IP_SIZE], there[IP_SIZE];
    getsockopt(s->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    /* Dialling a dead port on this host can connect the socket to itself, and so take the port. */
    if (error == 0 && net_address(&s->conn, true, here) == net_address(&s->conn, false, there) &&
        strcmp(here, there) == 0)
        error = here[0] != '\0' ? ECONNREFUSED : ECONNRESET;
    if (error != 0) {
        fail(s, error);
        return;
    }
    s->connecting = false;
    move(s, TIER_BUSY);
    net_send(&s->conn);
    notify(s, CONN_OPENED);
}

/* Accepted sockets inherit the listener's options. */
static bool start_listening(struct net *net, const union socket_address *e, socklen_t size,
                            conn_handler *handler, void *owner)
{
    const int fd = open_socket(e);
    if (fd < 0)
        return false;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (e->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    if (e->any.sa_family != AF_UNIX && net->options.keepalive_s > 0) {
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, net->options.keepalive_s);
    }
    if (bind(fd, &e->any, size) != 0 || listen(fd, net->options.backlog) != 0) {
        const int error = errno;
        close(fd);
        errno = error;
        return false;
    }
    adopt(net, fd, KIND_LISTENER, handler, owner)->conn.expecting = true;
    return true;
}

bool net_listen(struct net *net, const char *ip, uint16_t port, conn_handler *handler, void *owner)
{
    union socket_address e;
    const socklen_t size = make_address(&e, ip, port);
    return start_listening(net, &e, size, handler, owner);
}

bool net_listen_unix(struct net *net, const char *path, unsigned mode, conn_handler *handler,
                     void *owner)
{
    union socket_address e = {.local.sun_family = AF_UNIX};
    struct stat old;
    if (strlen(path) >= sizeof e.local.sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(e.local.sun_path, path, strlen(path) + 1);
    if (lstat(path, &old) == 0 && S_ISSOCK(old.st_mode))
        unlink(path);
    const mode_t mask = umask(0777);
    umask(mode != 0 ? ~mode & 0777 : mask);
    const bool listening = start_listening(net, &e, sizeof e.local, handler, owner);
    umask(mask);
    return listening;
}

static void accept_some(struct socket *listener)
{
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        const int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* Out of descriptors, it would stay readable and spin the loop. */
            net_set_deaf(&listener->conn, errno != EAGAIN && errno != ECONNABORTED);
            return;
        }
        const struct conn *c = &listener->conn;
        notify(adopt(listener->net, fd, KIND_ACCEPTED, c->handler, c->owner), CONN_OPENED);
    }
}

static void read_in(struct socket *s)
{
    const ssize_t got = recv(s->fd, s->net->scratch, READ_BYTES, 0);
    if (got > 0) {
        buf_add(&s->conn.in, (struct str){s->net->scratch, (size_t)got});
        if (s->kind == KIND_ACCEPTED || got == READ_BYTES)
            move(s, TIER_BUSY);
        notify(s, CONN_INPUT);
    } else if (got == 0 || errno != EAGAIN) {
        /* A client that has only shut its end can still be given what was queued in this turn. */
        if (s->kind == KIND_ACCEPTED)
            write_some(s);
        fail(s, ECONNRESET);
    }
}

static void serve(struct socket *s)
{
    s->active_us = s->net->now_us;
    if (s->kind == KIND_LISTENER) {
        accept_some(s);
    } else if (s->connecting) {
        finish_connecting(s);
    } else {
        if (s->events & ~POLLOUT)
            read_in(s);
        if ((s->events & POLLOUT) && !s->closed)
            write_out(s);
        rest(s);
    }
}

/* Tidies the busy tier. Returns when a resting listener must be woken, if before `until_us`. */
static int64_t tidy(struct net *net, int64_t until_us)
{
    for (size_t slot = net->end[TIER_BUSY]; slot-- > 0;) {
        struct socket *s = net->sockets[slot];
        if (s->kind == KIND_LISTENER && s->deaf) {
            net_set_deaf(&s->conn, net->now_us < s->active_us + ACCEPT_REST_US);
            until_us = least(until_us, s->active_us + ACCEPT_REST_US);
        }
        rest(s);
    }
    return until_us;
}

/* Chooses the last tier to poll on this turn, and shortens the sleep to suit. */
static enum tier choose_tier(struct net *net, int64_t *until_us)
{
    const int64_t idle_us = net->scanned_us[TIER_IDLE] + IDLE_SCAN_US;
    const int64_t patient_us =
        (net->scanned_us[TIER_PATIENT] / PATIENT_SCAN_US + 1) * PATIENT_SCAN_US;
    const bool few = net->end[TIER_PATIENT] <= FEW_SOCKETS;
    const bool patient = net->now_us >= patient_us && net->end[TIER_PATIENT] > net->end[TIER_IDLE];
    if (!few && !patient && net->now_us < idle_us) {
        /* poll() rounds up to a millisecond, which must not make the scan late. */
        *until_us = least(*until_us, most(idle_us - 999, net->now_us + 1));
        return TIER_BUSY;
    }
    *until_us = tidy(net, *until_us);
    if (few)
        return TIER_PATIENT;
    /* A poll() that may sleep costs several times as much as one that only looks. */
    if (patient || net->now_us < net->active_us + 1000)
        *until_us = 0;
    if (net->end[TIER_PATIENT] > net->end[TIER_IDLE])
        *until_us = least(*until_us, patient_us);
    return patient ? TIER_PATIENT : TIER_IDLE;
}

bool net_wait(struct net *net, int64_t until_us)
{
    bury(net);
    net->notified = false;
    flush(&net->urgent, SIZE_MAX);
    flush(&net->leisurely, IDLE_WRITES_PER_TURN);
    if (net->notified || net->leisurely.first != NULL)
        until_us = 0;

    net->now_us = os_now_us(net->options.os);
    const enum tier tier = choose_tier(net, &until_us);
    const int64_t sleep_ms = least(most(until_us - net->now_us + 999, 0) / 1000, 3600000);
    int count = poll(net->fds, (nfds_t)net->end[tier], (int)sleep_ms);
    net->now_us = os_now_us(net->options.os);
    for (size_t t = 0; t <= tier; t++)
        net->scanned_us[t] = net->now_us;

    struct socket *ready = NULL, **last = &ready;
    bool woken = false;
    for (size_t slot = 0; count > 0; slot++) {
        if (net->fds[slot].revents == 0)
            continue;
        struct socket *s = net->sockets[slot];
        count--;
        s->events = net->fds[slot].revents;
        woken |= s->kind == KIND_WAKE;
        *last = s;
        last = &s->next_ready;
        net->active_us = net->now_us;
    }
    *last = NULL;
    for (struct socket *s = ready; s != NULL; s = s->next_ready)
        if (!s->closed && s->kind != KIND_WAKE)
            serve(s);
    return woken;
}

int64_t net_room(const struct net *net)
{
    return net->options.sockets_max - (int64_t)net->end[TIER_PATIENT];
}

struct net *net_create(const struct net_options *options)
{
    struct net *net = must_alloc(sizeof *net);
    net->options = *options;
    adopt(net, options->wake_fd, KIND_WAKE, NULL, NULL)->conn.expecting = true;
    return net;
}

void net_destroy(struct net *net)
{
    while (net->end[TIER_PATIENT] > 0)
        net_close(&net->sockets[0]->conn);
    flush(&net->urgent, SIZE_MAX);
    flush(&net->leisurely, SIZE_MAX);
    bury(net);
    free(net->fds);
    free(net->sockets);
    free(net);
}
