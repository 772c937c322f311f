/* Settings and saved state. One table drives loading, SET, GET and saving. */
#ifndef CONFIG_H
#define CONFIG_H

#include "text.h"

struct sentinel;
struct group;

enum fail_fast { FAIL_FAST_AUTO, FAIL_FAST_YES, FAIL_FAST_NO };
enum protection { PROTECTION_DEFAULT, PROTECTION_YES, PROTECTION_NO };

struct rename {
    struct rename *next;
    char *from, *to;
};

/* Strings are NULL when unset. */
struct group_settings {
    int64_t quorum, down_after_ms, failover_timeout_ms, parallel_syncs, reboot_down_after_ms;
    char *auth_user, *auth_pass, *notification_script, *client_reconfig_script;
    struct rename *renames;
    enum fail_fast fail_fast;
    bool fence, promote_stale;
};

struct settings {
    int64_t port, announce_port, maxclients, timeout_s;
    char *announce_ip, *sentinel_user, *sentinel_pass, *requirepass;
    enum protection protection;
    bool resolve_hostnames, announce_hostnames, deny_scripts_reconfig;
};

void config_init(struct sentinel *s);
void config_free(struct sentinel *s);
void config_init_group(struct group *g);
void config_free_group(struct group *g);

enum save_state { SAVE_PENDING, SAVE_DONE, SAVE_FAILED };

/* Asks for the state as it is now to be saved, and returns a ticket for config_saved(). Saves are
 * batched, and retried until one succeeds. */
uint64_t config_changed(struct sentinel *s);
/* Ticket 0 is always done. SAVE_FAILED also stands for a save that has taken over two seconds; it
 * turns into SAVE_DONE once a later save succeeds. */
enum save_state config_saved(const struct sentinel *s, uint64_t ticket);
/* Why saves are failing or stalled at present, or NULL. */
const char *config_trouble(const struct sentinel *s);
/* Starts the next save. When one ends, wakes each group whose attempt is at STAGE_ELECTING. */
void config_step(struct sentinel *s);

#endif
