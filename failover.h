/* Changing the master: a leader's stages from election to announcement. Every role change is sent
 * under a fresh mandate, and no stage needs its leader to survive: whatever it leaves behind is a
 * group with one master or none, which the next leader can finish. */
#ifndef FAILOVER_H
#define FAILOVER_H

#include "group.h"

void failover_step(struct group *g);
/* SENTINEL FAILOVER, to `target` or, with NULL, the best replica. Returns the text of an error; or
 * NULL, and client_answer() is then called from a later step, within a few seconds. */
const char *failover_request(struct group *g, struct node *target, bool force, uint64_t client_id);
/* Ends any attempt and plan, releasing a paused master and a waiting client. */
void failover_cancel(struct group *g);
/* Stock's word for the stage, for the failover-state field. */
const char *failover_stage_name(enum stage stage);

#endif
