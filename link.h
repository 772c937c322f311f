/* A connection that we keep up to a server or a peer: it finds the address, redials, matches
 * replies to requests and measures silence. A bad reply costs only the connection. */
#ifndef LINK_H
#define LINK_H

#include "net.h"
#include "os.h"
#include "resp.h"

struct sentinel;
struct link;

struct address {
    struct sentinel *sentinel;
    char *host;       /* as we were told it */
    char ip[IP_SIZE]; /* the last good one, or "" */
    uint16_t port;
    bool named; /* `host` needs looking up */
    struct os_job *lookup;
    int64_t looked_up_us;
};

struct reply {
    struct resp_value value;
    struct str rest; /* the values inside it, for resp_next() */
    int64_t asked_us;
};

typedef void reply_handler(void *owner, struct reply *reply);

struct request {
    reply_handler *handler;
    void *owner;
    int64_t asked_us;
};

enum link_event {
    LINK_DIALLED, /* queue the greeting now */
    LINK_CHANGED, /* opened, lost or refused; unanswered requests are forgotten */
    LINK_ANSWERED,
};

struct link {
    struct address *address;
    void *owner;
    void (*notify)(void *owner, enum link_event event);
    reply_handler *on_push; /* for published messages: the channel and the text */
    struct conn *conn;
    struct resp_scan scan;
    struct request *requests; /* unanswered, oldest first, from `first` */
    size_t first, pending, capacity;
    bool open;
    bool refused;       /* and not opened since */
    int64_t dialled_us; /* of the present or last connection */
    int64_t lost_us;    /* since when nothing has answered on a new connection, or 0 */
    int64_t waiting_us; /* since when we have expected bytes in vain, or 0 */
    int64_t round_trip_us;
    int64_t slack_us;   /* how much longer than usual it may be quiet, while a scout is too */
    struct conn *scout; /* a second connection, to tell a slow server from a broken path */
    int64_t scouted_us;
    bool overtaken; /* the scout has been answered, or refused */
    char dialled_ip[IP_SIZE], local_ip[IP_SIZE];

    int64_t pinged_us, replied_us, valid_us; /* the last PING, reply and valid reply, or 0 */
    int64_t silent_us;                       /* the first PING still without a valid reply, or 0 */
    bool ping_waits;                         /* on this connection, and so holds up the next */
};

void address_init(struct address *a, struct sentinel *s, struct str host, uint16_t port);
void address_free(struct address *a);
bool address_is(const struct address *a, struct str host, int64_t port);
/* The host that clients and peers are told: the name or the IP, by announce-hostnames. */
const char *address_host(const struct address *a);
struct brief address_text(const struct address *a); /* that, and the port */

/* Dials, redials at most `redial_us` apart, and replaces a connection that has gone quiet. */
void link_step(struct link *l, int64_t redial_us);
void link_close(struct link *l);
void link_free(struct link *l);
/* Queues a command whose words end with NULL. Without a connection it does nothing. */
void link_send(struct link *l, reply_handler *handler, void *owner, const char *const words[]);
/* Discards the replies that `owner` is waiting for. */
void link_forget(struct link *l, const void *owner);
/* A copy of an error's text that is safe to log. */
char *link_complaint(const struct reply *reply, const char *secret);

/* True, once per period, if the caller must now send PING; link_ponged() takes the outcome. If it
 * uses another link to the same process, it clears `ping_waits`. */
bool link_ping_due(struct link *l, int64_t period_us);
void link_ponged(struct link *l, bool valid);
/* True once PING has gone without a valid reply for longer than `limit_us`. */
bool link_silent(const struct link *l, int64_t limit_us);
/* The same, but once found silent at `down_us` it stays so until it answers. */
bool link_down(const struct link *l, int64_t down_us, int64_t limit_us);
/* Whether an answer is worth waiting for: not refused, and not keeping us waiting already. */
bool link_responsive(const struct link *l);
/* Whether the answer to a request made at `asked_us` came on the connection that is open now. */
bool link_vouches(const struct link *l, int64_t asked_us);
/* Down for longer than the moment it takes to reconnect after CLIENT KILL. */
bool link_disconnected(const struct link *l);

#endif
