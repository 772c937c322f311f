/* Keeping servers in their roles. Every sentinel compares each server with what it should be and,
 * with a majority behind it, sends the next command. Repointing after a failover, demoting a
 * deposed master and fixing a stray replica are this one mechanism. A master that may have been
 * deposed behind a network cut is fenced until we know. */
#ifndef RECONCILE_H
#define RECONCILE_H

#include "group.h"

/* A pause expires by itself this long after we last renewed it. */
#define PAUSE_LEASE_US MS(2000)

void reconcile_step(struct group *g);
/* Makes `n` a replica of `upstream`, or a master if that is NULL; drops its clients, has it save
 * the role, and samples it. With `upstream` equal to `n` it stops being a master and copies no
 * one. The caller holds a mandate or consent. */
void reconcile_order(struct node *n, const struct node *upstream);
void reconcile_pause(struct node *n, bool pause);

#endif
