/* Saving: what the file that we rewrite should hold, and when it is written. */
#include "store.h"

#include "acl.h"
#include "event.h"

#include <stdlib.h>

#define STALL_US MS(2000)
#define RETRY_US MS(1000)
#define REST_US 50 /* for each group, between saves that nobody waits for */

void line_free(struct line *l)
{
    free(l->group);
    free(l->error);
    free(l->origins);
    free(l);
}

static void put_words(struct buf *out, const char *directive, const char *const words[])
{
    buf_put(out, directive);
    for (; *words != NULL; words++)
        buf_add_word(out, str_of(*words));
}

static void put_line(struct buf *out, const char *directive, const char *const words[])
{
    put_words(out, directive, words);
    buf_put(out, "\n");
}

#define ADDRESS(a) (a).host, decimal((a).port).text

static const char *or_dash(const char *token)
{
    return token[0] != '\0' ? token : "-";
}

static const char *yes_or_no(bool flag)
{
    return flag ? "yes" : "no";
}

static void write_plain(struct buf *out, const struct sentinel *s, const struct group *g,
                        const struct setting *t, const struct origin *origin)
{
    if (g != NULL && t == setting_table)
        put_line(out, "sentinel monitor",
                 WORDS(g->name, ADDRESS(g->master->address), decimal(g->settings.quorum).text));
    else if (!setting_is_initial(s, g, t) || origin->given != 0 ||
             (origin->line != 0 && t->type != TYPE_TEXT && !(t->flags & UNKNOWN_TO_STOCK)))
        setting_write(out, s, g, t, 0);
}

/* Writes the settings that have no line in the file yet. */
static void write_settings(struct buf *out, struct sentinel *s, struct group *g)
{
    const struct setting *t = setting_table + (g != NULL ? 0 : GROUP_SETTINGS);
    for (int left = g != NULL ? GROUP_SETTINGS : GLOBAL_SETTINGS; left > 0; left--, t++) {
        const struct origin *origin = setting_origin(s, g, t);
        if (origin->line != 0)
            continue;
        if (origin->given == 0)
            write_plain(out, s, g, t, origin);
        else if (origin->given != setting_digest(s, g, t))
            setting_write(out, s, g, t, origin->given);
    }
}

static void write_extras(struct buf *out, const struct group *g)
{
    const struct node *n;
    const struct member *m;
    size_t ids = HISTORY_IDS;
    while (ids > 0 && g->history.ids[ids - 1][0] == '\0')
        ids--;
    put_words(out, "#@ group",
              WORDS(g->name, decimal(g->config_epoch).text, ADDRESS(g->master->address)));
    for (size_t i = 0; i < ids; i++)
        buf_add_word(out, str_of(or_dash(g->history.ids[i])));
    buf_put(out, "\n");
    EACH (n, g->nodes)
        if (!n->alias || n == g->master)
            put_line(out, "#@ node",
                     WORDS(g->name, ADDRESS(n->address), or_dash(n->run_id),
                           or_dash(n->address.named ? n->address.ip : ""), yes_or_no(n->had_aof),
                           yes_or_no(n->was_master)));
    EACH (m, g->members)
        if (m->confirmed && (!m->peer->vouched || m->peer->stock))
            put_line(out, "#@ peer",
                     WORDS(g->name, m->peer->id, yes_or_no(m->peer->vouched),
                           yes_or_no(m->peer->stock)));
}

static void write_group(struct buf *out, struct group *g)
{
    const struct line *mention = g->settings.mention;
    const struct node *n;
    const struct member *m;
    if (mention != NULL && mention->declares != 0)
        put_line(out, "#@ master",
                 WORDS(g->name, decimal(mention->declares).text, ADDRESS(g->master->address)));
    write_settings(out, g->sentinel, g);
    put_line(out, "sentinel config-epoch", WORDS(g->name, decimal(g->config_epoch).text));
    put_line(out, "sentinel leader-epoch", WORDS(g->name, decimal(g->vote_epoch).text));
    EACH (n, g->nodes)
        if (n != g->master && !n->alias)
            put_line(out, "sentinel known-replica", WORDS(g->name, ADDRESS(n->address)));
    EACH (m, g->members)
        if (m->confirmed)
            put_line(out, "sentinel known-sentinel",
                     WORDS(g->name, ADDRESS(m->peer->address), m->peer->id));
    write_extras(out, g);
}

static void write_users(struct buf *out, const struct sentinel *s)
{
    struct buf users = {0};
    if (s->store->users_digest != 0)
        buf_put(&users, "user\n"); /* replaces the given users even if none is left */
    acl_write(s, &users);
    for (struct str rest = buf_str(&users); rest.size > 0; buf_put(out, "\n")) {
        if (s->store->users_digest != 0)
            buf_printf(out, "#@ over %lu ", (unsigned long)s->store->users_digest);
        buf_add(out, str_cut(&rest, '\n'));
    }
    buf_free(&users);
}

static void check_mention(struct buf *out, const struct sentinel *s, struct line *l)
{
    struct group *g = group_find(s, str_of(l->group));
    if (g == NULL) {
        put_line(out, "#@ removed", WORDS(l->group, decimal(l->declares).text));
    } else if (g->settings.mention != l) { /* added again: the given lines will apply to it */
        g->settings.mention = l;
        memcpy(g->settings.origins, l->origins, sizeof(g->settings.origins));
    }
}

/* Writes what takes the place of one of the operator's lines. */
static void rewrite_line(struct buf *out, struct sentinel *s, const struct line *l)
{
    struct group *g = l->group != NULL ? group_find(s, str_of(l->group)) : NULL;
    if (l->fate == FATE_SETTING) {
        if (l->group != NULL && g == NULL)
            return;
        const struct origin *origin = setting_origin(s, g, l->setting);
        if (origin->line == l->number)
            write_plain(out, s, g, l->setting, origin);
        if (l->number > origin->shadowed)
            return;
    }
    buf_put(out, l->text);
    buf_put(out, "\n");
}

void config_render(struct sentinel *s, struct buf *out)
{
    const struct store *store = s->store;
    struct line *l;
    struct buf removed = {0};
    const bool new_users = store->users_replaced || acl_edited(s);
    EACH (l, store->lines)
        if (l->fate == FATE_MENTION)
            check_mention(&removed, s, l);
    EACH (l, store->lines)
        if (l->fate != FATE_MENTION &&
            (l->fate != FATE_USER || !new_users || store->users_digest != 0))
            rewrite_line(out, s, l);
    buf_printf(out, "#@ format %d\n", STORE_FORMAT);
    buf_add(out, buf_str(&removed));
    buf_free(&removed);
    if (new_users)
        write_users(out, s);
    write_settings(out, s, NULL);
    if (!store->id_given)
        buf_printf(out, "sentinel myid %s\n", s->id);
    put_line(out, "sentinel current-epoch", WORDS(decimal(s->current_epoch).text));
    for (size_t i = 0; i < s->group_count; i++)
        write_group(out, s->groups[i]);
}

uint64_t config_save(struct sentinel *s, enum haste haste)
{
    s->store->haste = haste > s->store->haste ? haste : s->store->haste;
    return s->store->started + 1;
}

void config_changed(struct sentinel *s)
{
    config_save(s, HASTE_SOON);
}

enum save_state config_saved(const struct sentinel *s, uint64_t ticket)
{
    if (ticket <= s->store->done)
        return SAVE_DONE;
    return ticket <= s->store->failed || s->store->stalled ? SAVE_FAILED : SAVE_PENDING;
}

const char *config_trouble(const struct sentinel *s)
{
    return s->store->trouble.data;
}

struct save_stats config_save_stats(const struct sentinel *s)
{
    return s->store->stats;
}

const char *config_path(const struct sentinel *s)
{
    return str_of(s->store->config_path).data;
}

const char *config_state_path(const struct sentinel *s)
{
    return str_of(s->store->path).data;
}

/* Records how saving fares: `cause` is NULL if it works. Only a change is logged. */
static void report(struct sentinel *s, const char *cause)
{
    struct buf trouble = {0};
    if (cause != NULL)
        buf_printf(&trouble, "cannot save %s: %s", config_state_path(s), cause);
    if (!str_equal(buf_str(&s->store->trouble), buf_str(&trouble).data))
        event_log(s, LOG_LEVEL_WARNING, "%s",
                  cause != NULL ? trouble.data : "the state can be saved again");
    buf_free(&s->store->trouble);
    s->store->trouble = trouble;
    for (size_t i = 0; i < s->group_count; i++)
        if (s->groups[i]->attempt.stage == STAGE_ELECTING)
            group_wake(s->groups[i]);
}

static void on_saved(void *owner, int error, const char *text)
{
    struct sentinel *s = owner;
    struct store *store = s->store;
    (void)text;
    sentinel_tick(s);
    store->saving = store->stalled = false;
    store->stats.count++;
    store->stats.last_us = s->now_us - store->began_us;
    store->stats.sum_us += store->stats.last_us;
    store->stats.max_us = most(store->stats.max_us, store->stats.last_us);
    store->rest_us = s->now_us + (error != 0 ? RETRY_US : REST_US * (int64_t)s->group_count);
    if (error == 0) {
        store->done = store->started;
    } else {
        store->stats.errors++;
        store->failed = store->started;
        config_changed(s);
    }
    report(s, error != 0 ? strerror(error) : NULL);
}

static bool save_due(struct sentinel *s)
{
    const struct store *store = s->store;
    if (store->saving || store->haste == HASTE_NONE)
        return false;
    return store->haste == HASTE_URGENT ||
           ((store->haste == HASTE_AWAITED || due(s, store->rest_us)) &&
            (s->group_count <= FEW_GROUPS || due(s, s->rush_us)));
}

void config_step(struct sentinel *s)
{
    struct store *store = s->store;
    if (save_due(s)) {
        struct buf content = {0};
        net_flush(s->net);
        config_render(s, &content);
        store->haste = HASTE_NONE;
        store->saving = true;
        store->started++;
        store->began_us = s->now_us;
        os_save(s->os, config_state_path(s), &content, on_saved, s);
    }
    if (store->saving && !store->stalled && due(s, store->began_us + STALL_US)) {
        store->stalled = true;
        s->due_us = s->now_us; /* so that held replies are released */
        report(s, "the disk has not answered for two seconds");
    }
}

uint64_t config_start(struct sentinel *s)
{
    if (s->store->ignored.size > 0)
        event_log(s, LOG_LEVEL_NOTICE, "ignoring directives that mean nothing to a sentinel:%s",
                  s->store->ignored.data);
    event_log(s, LOG_LEVEL_NOTICE, "Sentinel ID is %s", s->id);
    for (size_t i = 0; i < s->group_count; i++) {
        const struct group *g = s->groups[i];
        if (g->settings.stale)
            event_log(s, LOG_LEVEL_WARNING,
                      "the configured address of %s has changed: its saved state is discarded",
                      g->name);
        group_announce(g);
    }
    return config_save(s, HASTE_URGENT);
}
