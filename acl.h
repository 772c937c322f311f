/* Users: their passwords, and the commands and channels that they may use. Only hashes of
 * passwords are kept, and they are compared in constant time. */
#ifndef ACL_H
#define ACL_H

#include "sentinel.h"

enum { SHA256_SIZE = 32 };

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

#endif
