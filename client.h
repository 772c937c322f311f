/* Connections that others make to us: admission, limits, fair turns, held replies and pub/sub. */
#ifndef CLIENT_H
#define CLIENT_H

#include "resp.h"
#include "sentinel.h"

enum {
    SUBSCRIBER_BACKLOG_BYTES_MAX = 8 << 20, /* past this, a subscriber is dropped */
    SUBSCRIPTIONS_MAX = 256,                /* for one client */
    TOPIC_BYTES_MAX = 256,
    CHANNELS_MAX = 16384, /* different ones, among all clients */
    PATTERNS_MAX = 1024,
};

enum topic_kind { TOPIC_CHANNEL, TOPIC_PATTERN, TOPIC_KINDS };

struct topic {
    struct topic *next, **link;
    struct subscription *subscriptions;
    enum topic_kind kind;
    struct str name;
};

struct subscription {
    struct subscription *next; /* of the same client */
    struct subscription *next_in_topic, **link;
    struct client *client;
    struct topic *topic;
};

enum admission {
    ADMITTED,
    ON_PROBATION, /* there is no room for it, unless it names itself as a peer */
    AS_PEER,
    FOR_HTTP,
};

struct client {
    struct client *next, **link;
    struct client *next_queued, *next_parked;
    struct sentinel *sentinel;
    struct conn *conn; /* NULL once dropped; the memory lasts until a later turn */
    struct buf *out;   /* where its next reply goes */
    struct held *held, *last_held;
    size_t held_bytes;
    struct resp_scan scan;
    struct subscription *subscriptions;
    struct user *user;
    const struct command *command; /* the last one, or NULL */
    char *name, *library, *library_version;
    uint64_t id;
    int64_t opened_us, active_us;
    int64_t expires_us; /* or 0 */
    enum admission admission;
    uint16_t subscribed[TOPIC_KINDS];
    bool authenticated, gave_password, resp3;
    bool urgent; /* it calls itself a sentinel */
    bool costly; /* its request gives way to a failover */
    bool queued, parked, waiting, closing;
};

struct client_stats {
    int64_t connected, waiting, accepted, rejected, commands, topics[TOPIC_KINDS];
};

/* Also sets up and frees the users of acl.c. */
void client_init(struct sentinel *s);
void client_free(struct sentinel *s);
/* The handler for listeners, whose owner is the sentinel. */
void client_accept(struct conn *conn, enum conn_event event);
/* The same for the listeners on metrics-port. */
void client_accept_http(struct conn *conn, enum conn_event event);
/* Releases replies whose save has ended, serves waiting requests and enforces timeouts. */
void client_step(struct sentinel *s);

void client_publish(struct sentinel *s, const char *channel, struct str message);
/* Ends a client's wait for failover_request(), with +OK if `error` is NULL. It may have left. */
void client_answer(struct sentinel *s, uint64_t client_id, const char *error);

/* The rest is for commands. */

/* The newest client, or NULL. The list includes dropped ones. */
struct client *client_first(const struct sentinel *s);
const struct client_stats *client_stats(const struct sentinel *s);
/* Whether a command with these traits may run now. If not, the client is refused or asks again. */
bool client_admits(struct client *c, unsigned traits);
bool client_is_local(const struct client *c);
/* Takes note of a new name, which may be a peer's. */
void client_named(struct client *c);
/* Turns what was added to `c->out` from `start` on into a reply that waits for a save, and that
 * `otherwise` replaces if the save fails. Later commands run; their replies wait behind it. */
void client_hold(struct client *c, size_t start, uint64_t ticket, const char *otherwise);
/* Runs no further command until client_answer(). */
void client_wait(struct client *c);
/* Closes the connection once its replies are written. */
void client_close(struct client *c);
void client_drop(struct client *c);
/* False past a limit. Subscribing twice, or leaving what was never joined, changes nothing. */
bool client_subscribe(struct client *c, enum topic_kind kind, struct str name);
void client_unsubscribe(struct client *c, enum topic_kind kind, struct str name);

#endif
