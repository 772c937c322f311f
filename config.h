/* Settings and saved state. One table drives loading, SET, GET and saving. */
#ifndef CONFIG_H
#define CONFIG_H

#include "text.h"

struct sentinel;
struct group;
struct line;

enum fail_fast { FAIL_FAST_AUTO, FAIL_FAST_YES, FAIL_FAST_NO };
enum protection { PROTECTION_DEFAULT, PROTECTION_YES, PROTECTION_NO };
enum supervisor { SUPERVISOR_NONE, SUPERVISOR_AUTO, SUPERVISOR_SYSTEMD, SUPERVISOR_UPSTART };

struct rename {
    struct rename *next;
    char *from, *to;
};

enum { GROUP_SETTINGS = 14, GLOBAL_SETTINGS = 7 };

/* Where a setting's value came from, which decides how it is saved. */
struct origin {
    uint32_t given;    /* a digest of the last value that came from a file we only read, or 0 */
    uint32_t shadowed; /* the last line before that one in the file that we rewrite, or 0 */
    uint32_t line;     /* the last line after it there, or 0 */
};

/* Strings are NULL when unset. */
struct group_settings {
    int64_t quorum, down_after_ms, failover_timeout_ms, parallel_syncs, reboot_down_after_ms;
    char *auth_user, *auth_pass, *notification_script, *client_reconfig_script;
    struct rename *renames;
    enum fail_fast fail_fast;
    bool fence, promote_stale;

    /* The rest is private to loading and saving. */
    char *auth_pass_file;
    struct origin origins[GROUP_SETTINGS];
    struct line *mention; /* its monitor line in a file that we only read, or any there */
    bool absent, stale, recalled, tied; /* see load.c */
};

struct settings {
    int64_t port, announce_port, maxclients, timeout_s;
    char *announce_ip, *sentinel_user, *sentinel_pass, *requirepass;
    enum protection protection;
    bool resolve_hostnames, announce_hostnames, deny_scripts_reconfig;
    int log_level; /* an enum log_level, or one more for silence */

    int64_t metrics_port, backlog, keepalive_s, ready_fd, unixsocket_mode;
    char *bind; /* addresses, each after a space */
    char *source_ip, *unixsocket, *dir, *pidfile, *logfile, *syslog_ident, *run_as;
    char *aclfile, *state_file, *requirepass_file, *sentinel_pass_file;
    int syslog_facility; /* 0 for user, then local0 to local7 */
    enum supervisor supervisor;
    bool daemonize, syslog;
    struct origin origins[GLOBAL_SETTINGS];
};

void config_init(struct sentinel *s);
void config_free(struct sentinel *s);
void config_init_group(struct group *g);
void config_free_group(struct group *g);

struct config_source {
    const char *path;   /* NULL for options alone */
    const char *folder; /* where relative paths start until there is a `dir`; NULL leaves them */
    struct str options; /* more lines, from the command line */
};

/* Reads the configuration and the state, and makes an id if there is none. Changes no file. On
 * failure `errors` has a line "FILE:LINE: cause" for each fault. */
bool config_load(struct sentinel *s, const struct config_source *source, struct buf *errors);
/* Announces what was loaded and asks for the first save, whose ticket it returns. */
uint64_t config_start(struct sentinel *s);
/* Reads the password files again. One that cannot be read is logged, and its password stays. */
void config_reload(struct sentinel *s);
const char *config_path(const struct sentinel *s);       /* "" if there is none */
const char *config_state_path(const struct sentinel *s); /* the file that we save */
/* Whether that file still holds what config_load() read. */
bool config_state_current(struct sentinel *s);

/* SENTINEL SET for a group, or SENTINEL CONFIG SET if `g` is NULL; `words` start at the first
 * option. Applies all and emits +set, or none, giving stock's error with its "ERR ". The caller
 * then asks for a save. */
bool config_set(struct sentinel *s, struct group *g, const struct str *words, size_t count,
                struct buf *error);
/* SENTINEL CONFIG GET: appends a name and a value, as RESP strings, for each setting that matches
 * any of the patterns. Returns the number of pairs. */
size_t config_get(const struct sentinel *s, const struct str *patterns, size_t count,
                  struct buf *out);

struct save_stats {
    int64_t count, errors; /* of finished saves, and the failures among them */
    int64_t last_us, max_us, sum_us;
};

struct save_stats config_save_stats(const struct sentinel *s);
/* Appends what a save would write now. */
void config_render(struct sentinel *s, struct buf *out);

enum save_state { SAVE_PENDING, SAVE_DONE, SAVE_FAILED };

enum haste {
    HASTE_NONE,
    HASTE_SOON,    /* the more groups there are, the more such changes are batched */
    HASTE_AWAITED, /* at once, unless among many groups that would delay a failover */
    HASTE_URGENT,
};

/* Has the state saved, with retries until that succeeds. Returns a ticket for config_saved(). */
uint64_t config_save(struct sentinel *s, enum haste haste);
/* The same, for a change that nobody waits for. */
void config_changed(struct sentinel *s);
/* Ticket 0 is always done. SAVE_FAILED also stands for a save that has taken over two seconds; it
 * turns into SAVE_DONE once a later save succeeds. */
enum save_state config_saved(const struct sentinel *s, uint64_t ticket);
/* Why saves are failing or stalled at present, or NULL. */
const char *config_trouble(const struct sentinel *s);
/* Starts the next save. When one ends, wakes each group whose attempt is at STAGE_ELECTING. */
void config_step(struct sentinel *s);

#endif
