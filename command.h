/* The commands. One table drives dispatch, arity, access rules, COMMAND and HELP. */
#ifndef COMMAND_H
#define COMMAND_H

#include "client.h"

enum { COMMANDS_MAX = 96 };

enum trait {
    TRAIT_PUBSUB = 1 << 0, /* these six are ACL categories */
    TRAIT_ADMIN = 1 << 1,
    TRAIT_FAST = 1 << 2,
    TRAIT_SLOW = 1 << 3,
    TRAIT_DANGEROUS = 1 << 4,
    TRAIT_CONNECTION = 1 << 5,
    TRAIT_NO_AUTH = 1 << 6,    /* anyone may run it */
    TRAIT_SUBSCRIBED = 1 << 7, /* a RESP2 subscriber may run it */
    TRAIT_GUARDED = 1 << 8,    /* protected mode keeps it from other hosts */
    TRAIT_GREETING = 1 << 9,   /* a peer opens with it */
    TRAIT_PARENT = 1 << 10,    /* it has subcommands */
    TRAIT_GROUP = 1 << 11,     /* its first argument must name a master */
    TRAIT_LONG = 1 << 12,      /* it goes through all masters */
};

struct call;

struct command {
    const char *name; /* in lower case; "parent|child" for a subcommand */
    void (*run)(const struct call *call);
    int arity; /* counting every word; negated if that is only the least */
    unsigned traits;
    const char *arguments, *summary;
};

/* Sorted by name, so subcommands follow their parent. */
extern const struct command command_table[];
extern const size_t command_count;

/* By its full name, in any letter case; or NULL. */
const struct command *command_find(struct str name);
/* Whether `other` is that command or one of its subcommands. */
bool command_covers(const struct command *command, const struct command *other);
/* Runs a request of at least one word. False, with no reply, if client_admits() says no. */
bool command_run(struct client *c, const struct str *words, size_t count);

#endif
