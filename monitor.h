/* Watching servers: PING, INFO, discovery of replicas, the group's history, and whether a server
 * is subjectively down. */
#ifndef MONITOR_H
#define MONITOR_H

#include "group.h"

typedef void info_replica_fn(void *owner, struct str host, uint16_t port, int64_t offset);

/* Reads INFO, calling `replica` for each replica that it lists. False if the role or run id is
 * missing, or a field that we use is garbled. */
bool info_parse(struct info *out, struct str text, info_replica_fn *replica, void *owner);

void monitor_init_node(struct node *n);
void monitor_step(struct group *g);
/* Takes the master's last INFO as the group's history. If `afresh`, the old history has ended, and
 * whoever returns with it holds something that we must not overwrite. */
void monitor_accept(struct group *g, bool afresh);

/* Sends a command to a server, honouring rename-command. `handler` gets the node; NULL stands
 * for monitor_note(). */
void monitor_send(struct node *n, struct link *l, reply_handler *handler,
                  const char *const words[]);
/* A reply handler that logs a refusal and keeps it as the node's complaint. */
void monitor_note(void *owner, struct reply *reply);
/* Whether `n->info` was requested at or after `since_us`, on the open link. Asks if not, and
 * again `period_us` after each answer. */
bool monitor_sample(struct node *n, int64_t since_us, int64_t period_us);
/* Whether a sample that has not come yet is worth waiting for. */
bool monitor_awaited(const struct node *n);
/* Asks for INFO now, behind whatever has just been sent. */
void monitor_resample(struct node *n);
/* monitor_sample() for every replica. True once none is worth waiting for. */
bool monitor_sample_replicas(struct group *g, int64_t since_us, int64_t period_us);
/* Finds out, with no effect on the server, whether it would let us pause it and change its role.
 * The flags are current once a later sample has arrived. */
void monitor_probe_rights(struct node *n);
void monitor_say_hello(struct node *n);

/* Our opinion, as given to peers. A master that only refuses our credentials is not down. */
bool monitor_master_down(const struct group *g);

#endif
