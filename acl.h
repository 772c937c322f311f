/* Users: their passwords, and the commands and channels that they may use. Only hashes of
 * passwords are kept, and they are compared in constant time. */
#ifndef ACL_H
#define ACL_H

#include "command.h"

enum { SHA256_SIZE = 32, USERS_MAX = 1024, USER_RULE_BYTES_MAX = 1 << 16 };

/* A list is words, each followed by a space. */
struct user {
    struct user *next;
    char *name;
    struct buf hashes;          /* list, in hexadecimal */
    struct buf keys, channels;  /* lists of rules as typed; there are no keys to guard */
    struct buf rules;           /* list of the command rules that made `allowed` */
    bool allowed[COMMANDS_MAX]; /* by place in the command table */
    bool enabled, nopass;
    bool borrowed; /* its one password is requirepass */
    bool loaded;
};

struct category {
    const char *name;
    unsigned trait; /* 0 if none of our commands is in it */
};

extern const struct category acl_categories[];
extern const size_t acl_category_count;
/* By name, or NULL. */
const struct category *acl_category(struct str name);

void sha256(struct str text, uint8_t digest[SHA256_SIZE]);

void acl_init(struct sentinel *s);
void acl_free(struct sentinel *s);

/* Takes a `user` line of the configuration or the aclfile: the name, then the rules. On failure it
 * changes nothing and appends the cause, which never holds a password, to `error`. */
bool acl_load(struct sentinel *s, const struct str *words, size_t count, struct buf *error);
/* Gives the default user this password, unless a `user` line gave it others. Call it after the
 * last acl_load(), and again when the password changes. NULL or "" is none. */
void acl_require_password(struct sentinel *s, const char *password);
/* Whether ACL SETUSER or DELUSER has changed the users. Until then, the loaded lines stand. */
bool acl_edited(const struct sentinel *s);
/* Appends the `user` lines, each with its newline, that replace the loaded ones. */
void acl_write(const struct sentinel *s, struct buf *out);

/* The users, sorted by name. */
struct user *acl_first(const struct sentinel *s);
struct user *acl_find(const struct sentinel *s, struct str name);
struct user *acl_default(const struct sentinel *s);
/* Whether a new connection is the default user with no password. */
bool acl_is_open(const struct sentinel *s);
/* ACL SETUSER: as acl_load(), but it adds to the user, and `error` is stock's whole text. */
bool acl_set(struct sentinel *s, const struct str *words, size_t count, struct buf *error);
/* No live client may still be that user. */
void acl_remove(struct sentinel *s, struct user *u);
/* Appends its line, as ACL LIST gives it. */
void acl_describe(const struct user *u, struct buf *out);
/* `u` may be NULL, which takes as long to refuse. */
bool acl_admits(const struct user *u, struct str password);
bool acl_allows_topic(const struct user *u, enum topic_kind kind, struct str name);

#endif
