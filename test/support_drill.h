/* Steps and questions that the tests of failover share. All concern the group called MASTER. */
#ifndef SUPPORT_DRILL_H
#define SUPPORT_DRILL_H

#include "harness.h"

enum {
    /* A down-after that outlasts every wait, so a failover under it was not due to silence. */
    PATIENT_MS = 2 * AWAIT_LIMIT_MS,
    /* How long to watch for something that would happen in milliseconds if it did at all. */
    QUIET_MS = 1500,
};

#define ANY_ID "0123456789abcdef0123456789abcdef01234567"
#define OTHER_ID "fedcba9876543210fedcba9876543210fedcba98"

/* How commands end on the wire, for a proxy to catch. */
#define WIRE_PAUSE "0\r\n$5\r\nWRITE\r\n"
#define WIRE_PROMOTE "$3\r\nONE\r\n"
#define WIRE_DEMOTE "127.0.0.1\r\n$1\r\n0\r\n"

/* ---- Flavours of server ----
 * TEST_EACH(name, FLAVOURS) passes flavour(_i) as the server program, and is skipped for those that
 * test/setup.sh has not fetched. Other tests pass flavour(0): the system's server, or the one that
 * $FLAVOUR names (redis6, redis8, valkey9), which is then the only one used. */
enum { FLAVOURS = 4 };
const char *flavour(int index);
#define ON_FLAVOUR(index, ...) CLUSTER(.server_program = flavour(index), __VA_ARGS__)

/* ---- Sentinels ---- */

/* must() on each live sentinel. */
void tell_sentinels(const struct cluster *c, const char *format, ...) PRINTF_LIKE(2, 3);
void kill_sentinels(const struct cluster *c);
void freeze_sentinels(const struct cluster *c);
void thaw_sentinels(const struct cluster *c);
/* Has them read INFO several times a second, for changes that close no connection. */
void hasten_sentinels(const struct cluster *c);
/* Until each live sentinel has read the server's INFO anew. */
void await_fresh_look(const struct cluster *c, const struct node *server);

int times_logged(const struct cluster *c, const char *part); /* by all sentinels together */
void await_logged(const struct cluster *c, const char *part);
void await_passed_over(const struct cluster *c, const struct node *replica);

const char *sentinel_id(const struct node *sentinel);
/* The live sentinel whose link to a server began with these bytes. */
struct node *sentinel_greeting(const struct cluster *c, const char *greeting);
int64_t config_epoch(const struct node *sentinel);
int64_t peer_count(const struct node *sentinel);
/* Whether the sentinel shows this flag on a node, be it master, replica or peer. */
bool is_flagged(const struct node *sentinel, const struct node *node, const char *flag);
/* Asks for a vote to replace `master`, and returns whom the answer names. */
const char *ask_vote(const struct node *sentinel, const struct node *master, int64_t epoch,
                     const char *candidate);
struct outcome status_of(const struct node *sentinel); /* runs "sentinel status" */
/* "HOST PORT", as events and commands give it. */
const char *address_words(const struct node *node);

/* ---- Servers ---- */

/* Sets a key on the master and waits until the replicas that follow it have it. */
void replicate_key(const struct cluster *c, const struct node *master, const char *key);
bool has_key(const struct node *server, const char *key);
int64_t role_changes(const struct node *server);
/* How often the server has turned that command away without running it. */
int64_t commands_rejected(const struct node *server, const char *command);
/* Breaks a replica's link to any master, while it goes on answering sentinels; and mends it. */
void replica_detach(const struct node *replica);
void replica_attach(const struct node *replica);
/* Makes it the one that sentinels choose, from its next start. */
void replica_prefer(const struct node *replica);
/* Removes the lines of a node's config file that match this regular expression. */
void node_unconfigure(const struct node *node, const char *pattern);

/* ---- Outcomes ---- */

/* Kills the master, and returns the new one once every live server follows it. */
struct node *crash_and_settle(const struct cluster *c, struct node *master);
/* Waits until the group has settled on this master. */
void await_settled_on(const struct cluster *c, const struct node *master);
/* For QUIET_MS, every live sentinel names this server and no other server of the group is master.
 */
void assert_master_stays(const struct cluster *c, const struct node *master);
/* Once the group has settled and takes writes again, its master holds every acknowledged one. */
void assert_nothing_lost(const struct cluster *c, struct writer *writer);

#endif
