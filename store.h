/* What config.c (the settings table), load.c and store.c (saving) share.
 *
 * We rewrite one file: the state file if there is one, or else the configuration file. Its lines
 * are "ours". All other lines are "given", and are never copied. What stock has no directive for
 * goes in comments that it keeps and ignores:
 *
 *     #@ format 1
 *     #@ over DIGEST SETTING...            replaces a given value, for as long as that has DIGEST
 *     #@ master NAME DIGEST HOST PORT      where a given master is now; DIGEST is of its address
 *     #@ removed NAME DIGEST               a given master that is no longer watched
 *     #@ group NAME EPOCH HOST PORT ID...  the history; void, like the next two, if stock moved on
 *     #@ node NAME HOST PORT RUN-ID IP HAD-AOF WAS-MASTER
 *     #@ peer NAME ID VOUCHED STOCK */
#ifndef STORE_H
#define STORE_H

#include "group.h"

enum { STORE_FORMAT = 1 };

enum setting_type {
    TYPE_INT,
    TYPE_OCTAL,
    TYPE_BOOL,
    TYPE_CHOICE,
    TYPE_TEXT,
    TYPE_RENAME,
    TYPE_BIND
};

enum setting_flag {
    FOR_GROUP = 1,
    PREFIXED = 2, /* its line starts with "sentinel" */
    SETTABLE = 4,
    SECRET = 8,
    SCRIPT = 16,
    HOST = 32,
    RECONNECTS = 64,
    UNKNOWN_TO_STOCK = 128,
};

struct setting {
    const char *name;
    size_t offset;
    enum setting_type type;
    unsigned flags;
    int64_t initial, min, max;
    const char *choices; /* separated by bars */
};

/* Those of a group come first, quorum leading, and then the global ones that can be set. */
extern const struct setting setting_table[];
extern const size_t setting_count;

/* In all of these `g` is NULL for a global setting. */
const struct setting *setting_find(struct str name);
struct origin *setting_origin(struct sentinel *s, struct group *g, const struct setting *t);
bool setting_accepts(const struct setting *t, const struct str *values, size_t count);
void setting_assign(struct sentinel *s, struct group *g, const struct setting *t,
                    const struct str *values, size_t count);
bool setting_is_initial(const struct sentinel *s, const struct group *g, const struct setting *t);
uint32_t setting_digest(const struct sentinel *s, const struct group *g, const struct setting *t);
/* Appends its lines: plain ones, or replacements for the given value with the digest `over`. */
void setting_write(struct buf *out, const struct sentinel *s, const struct group *g,
                   const struct setting *t, uint32_t over);

enum source { SOURCE_GIVEN, SOURCE_IN_PLACE, SOURCE_STATE };

/* What a save does with a line. */
enum fate { FATE_DROP, FATE_COPY, FATE_SETTING, FATE_USER, FATE_MENTION };

struct line {
    struct line *next;
    const struct directive *directive;
    const struct setting *setting;
    char *group; /* the master that it is about, or NULL */
    char *error;
    struct origin *origins; /* of a mentioned master that was removed, in case it is added again */
    const char *file;
    uint32_t number;
    uint32_t declares; /* of a given monitor line: the digest of its address */
    enum source source;
    enum fate fate;
    bool generated; /* it follows "#@ format" */
    char text[];
};

struct store {
    char *config_path, *path, *folder;
    uint32_t loaded_digest; /* of the file at `path` */
    struct line *lines;     /* those that a save needs */
    struct buf ignored;     /* directives, for the notice */
    bool id_given;
    uint32_t users_digest; /* of the operator's user lines, unless we may rewrite them all */
    bool users_replaced;

    uint64_t started, done, failed; /* the latest tickets to get so far */
    enum haste haste;               /* of the most pressing change since the last save began */
    bool saving, stalled;
    int64_t began_us, rest_us;
    struct buf trouble;
    struct save_stats stats;
};

void line_free(struct line *l);

#endif
