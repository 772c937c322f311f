/* A loopback relay that records what its clients send, and can catch one of them in the act: to
 * stop a leader at an exact step, to deliver a command late, or to answer it with rubbish. */
#ifndef SUPPORT_PROXY_H
#define SUPPORT_PROXY_H

#include "harness.h"

struct proxy;

/* Relays from one port to another until the test ends. With `to_port` 0 it listens in silence. */
struct proxy *proxy_start(int port, int to_port);
/* Takes over the port of a node that has not started, and moves the node behind it. */
struct proxy *proxy_front(const struct node *node);
/* All that clients have sent. */
const char *proxy_heard(struct proxy *proxy);

/* Each of these catches the next connection that sends `part`, and no other. */
void proxy_hold_before(struct proxy *proxy, const char *part); /* which is kept back */
void proxy_hold_after(struct proxy *proxy, const char *part);  /* whose reply is kept back */
void proxy_answer(struct proxy *proxy, const char *part, const char *reply);

/* Waits for the catch, and returns what that connection began with, which includes its name. */
const char *proxy_await_catch(struct proxy *proxy);
void proxy_release(struct proxy *proxy); /* delivers what was kept back */
bool proxy_catch_is_closed(struct proxy *proxy);

#endif
