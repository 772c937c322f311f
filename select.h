/* Lineage: what a server holds of the group's data, whether it may be promoted or overwritten, and
 * which is best. Pure functions of the group's recorded facts. */
#ifndef SELECT_H
#define SELECT_H

#include "group.h"

/* From least to most. */
enum holding {
    HOLDS_NOTHING,
    HOLDS_UNPROVEN, /* a member's data by all signs, but not by its ids */
    HOLDS_ANCESTOR, /* the history up to an earlier change of master, or its restart */
    HOLDS_CURRENT,
    HOLDS_SUCCESSOR, /* all of it that is left, continued under an id that we have yet to accept */
};

enum verdict {
    VERDICT_ELIGIBLE,
    VERDICT_ALIAS,
    VERDICT_DOWN,
    VERDICT_DISCONNECTED,
    VERDICT_NO_INFO,
    VERDICT_LOADING,
    VERDICT_REFUSES,
    VERDICT_STRANGER,
    VERDICT_PRIORITY_ZERO,
    VERDICT_NO_HISTORY,
    VERDICT_DEPOSED,
    VERDICT_RESTARTED,
    VERDICT_BRANCHED,
    VERDICT_TOO_OLD,
};

struct criteria {
    int64_t since_us; /* older INFO does not count */
    bool force;       /* a node without the group's data will do */
};

struct choice {
    struct node *fullest;   /* has the most data, and so serves first; NULL if none is eligible */
    struct node *preferred; /* by priority, then offset, then run id */
};

static inline bool same_id(const char *a, const char *b)
{
    return a[0] != '\0' && strcmp(a, b) == 0;
}

static inline bool has_connected(const struct info *info)
{
    return info->role == ROLE_REPLICA && (info->link_up || info->link_down_s >= 0);
}

/* Whether it has keys and an append-only file, at the address of a member that had one. */
static inline bool is_aof_member(const struct node *n)
{
    return n->had_aof && n->info.aof && n->info.keys > 0;
}

enum holding select_holding(const struct node *n);
/* The node that a replica copies, or NULL if it is none of ours. */
struct node *select_upstream(const struct node *n);
/* Whether its ids tie it to the group's history, however remotely. */
bool select_related(const struct node *n);
/* Whether it has data that is not the group's, and so must never be overwritten. */
bool select_stranger(const struct node *n);
/* Whether it has been pointed at the master, but still has only the data that it brought. The mark
 * of one is that we have no run id for it, so none is to be recorded. */
bool select_newcomer(const struct node *n);
/* Whether a replica lost its link while the master's process was running. If it lacks that one's
 * ids, it was copying some other server. */
bool select_outlasted(const struct node *n);
/* Whether a replica was up to date when the master last answered. */
bool select_in_sync(const struct node *n);
/* Whether a reachable replica has data that the process at the master's address lacks. */
bool select_master_lacks(const struct group *g);

enum verdict select_judge(const struct node *n, struct criteria criteria);
const char *select_reason(enum verdict verdict);
/* The recorded master takes part only while it says that it is a replica. */
struct choice select_best(const struct group *g, struct criteria criteria);

#endif
