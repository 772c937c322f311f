/* Groups in which our sentinels and stock ones work together, or take each other's place. */
#ifndef SUPPORT_MIXED_H
#define SUPPORT_MIXED_H

#include "harness.h"

enum fault { FAULT_CRASH, FAULT_FREEZE, FAULT_PLANNED, FAULTS };

/* Chooses the program for a sentinel's next start. */
void mixed_set_kind(const struct cluster *cluster, struct node *sentinel, enum node_kind kind);
/* Gives every other sentinel a quorum that cannot be met, so that they vote but never stand. */
void mixed_appoint(const struct cluster *cluster, const struct node *leader);
/* Has that sentinel replace the master, checks that all agree on the result and that the data is
 * there, and returns the new master. */
struct node *mixed_fail_over(struct cluster *cluster, const struct node *leader, enum fault fault);
/* Moves every sentinel to the other kind, one at a time, and checks that each keeps its id, its
 * epochs, its master and its members. */
void mixed_roll(struct cluster *cluster, enum node_kind kind);

#endif
