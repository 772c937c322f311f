/* Connections that others make to us: admission, limits, fair turns, held replies and pub/sub. */
#ifndef CLIENT_H
#define CLIENT_H

#include "sentinel.h"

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

#endif
