/* Non-blocking sockets on one poll() loop. With os.h, this is the only way to the operating
 * system; the simulator links its own version of both. Handlers run only inside net_wait(). */
#ifndef NET_H
#define NET_H

#include "os.h"

struct net;
struct conn;

enum conn_event {
    CONN_OPENED,  /* connected, or accepted: the handler and owner are then the listener's */
    CONN_INPUT,   /* `in` has grown; the handler drops what it has used */
    CONN_DRAINED, /* `out` has been written, and `wants_drained` was set */
    CONN_REFUSED, /* the host answered that nothing listens there */
    CONN_LOST,    /* closed, reset or unreachable */
};

/* After CONN_REFUSED or CONN_LOST the connection is gone and must not be used or closed. */
typedef void conn_handler(struct conn *conn, enum conn_event event);

struct conn {
    struct buf in, out;
    conn_handler *handler;
    void *owner;
    bool wants_drained;
    bool expecting; /* an answer is due: look for it on every turn */
    bool patient;   /* among many sockets, other input may wait half a second */
};

/* Never fails at once: the handler hears the outcome. Output may be queued before then. */
struct conn *net_connect(struct net *net, const char *ip, uint16_t port, conn_handler *handler,
                         void *owner);
/* Has `out` written before the loop next sleeps. Cheap, and safe to repeat. */
void net_send(struct conn *conn);
/* Writes what it can at once, ahead of work that holds up the loop. No handler runs. */
void net_flush(struct net *net);
/* Stops or resumes reading, to push back on a sender. */
void net_set_deaf(struct conn *conn, bool deaf);
/* Discards unsent output. No event follows; the memory stays valid until the next net_wait(). */
void net_close(struct conn *conn);
/* Gives one end's address and returns its port: "" and 0 for a Unix socket. */
uint16_t net_address(const struct conn *conn, bool local, char ip[IP_SIZE]);
/* How many more sockets the descriptor limit allows. */
int64_t net_room(const struct net *net);

/* The rest is for main() alone. Failures set errno. */

struct net_options {
    struct os *os;
    const char *source_ip; /* or NULL */
    int backlog, keepalive_s;
    int64_t sockets_max;
    int wake_fd; /* ends net_wait() when readable; -1 for none */
};

struct net *net_create(const struct net_options *options);
void net_destroy(struct net *net);
bool net_listen(struct net *net, const char *ip, uint16_t port, conn_handler *handler, void *owner);
bool net_listen_unix(struct net *net, const char *path, unsigned mode, conn_handler *handler,
                     void *owner);
/* Writes, sleeps until there is work or CLOCK_MONOTONIC reaches `until_us`, and runs handlers. It
 * may return early. True if `wake_fd` is readable. */
bool net_wait(struct net *net, int64_t until_us);

#endif
