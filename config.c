/* The settings table, and SET and GET on top of it. */
#include "event.h"
#include "peer.h"
#include "store.h"

#include <stdlib.h>

#define OF_GROUP(name, field, type, flags)                                                         \
    name, offsetof(struct group_settings, field), type, FOR_GROUP | PREFIXED | (flags)
#define GLOBAL(name, field, type, flags) name, offsetof(struct settings, field), type, flags
#define RANGE(first, low, high) .initial = (first), .min = (low), .max = (high)
#define CHOICES(first, all) .initial = (first), .choices = (all)
#define PLAIN .initial = 0
#define YES_OR_NO(first) CHOICES(first, "no|yes")
#define LONGEST_MS INT64_C(1000000000000)

const struct setting setting_table[] = {
    {OF_GROUP("quorum", quorum, TYPE_INT, SETTABLE), RANGE(1, 1, INT32_MAX)},
    {OF_GROUP("down-after-milliseconds", down_after_ms, TYPE_INT, SETTABLE),
     RANGE(30000, 1, LONGEST_MS)},
    {OF_GROUP("failover-timeout", failover_timeout_ms, TYPE_INT, SETTABLE),
     RANGE(180000, 1, LONGEST_MS)},
    {OF_GROUP("parallel-syncs", parallel_syncs, TYPE_INT, SETTABLE), RANGE(1, 1, INT32_MAX)},
    {OF_GROUP("master-reboot-down-after-period", reboot_down_after_ms, TYPE_INT, SETTABLE),
     RANGE(0, 0, LONGEST_MS)},
    {OF_GROUP("auth-user", auth_user, TYPE_TEXT, SETTABLE | RECONNECTS), PLAIN},
    {OF_GROUP("auth-pass", auth_pass, TYPE_TEXT, SETTABLE | RECONNECTS | SECRET), PLAIN},
    {OF_GROUP("auth-pass-file", auth_pass_file, TYPE_TEXT, 0), PLAIN},
    {OF_GROUP("notification-script", notification_script, TYPE_TEXT, SETTABLE | SCRIPT), PLAIN},
    {OF_GROUP("client-reconfig-script", client_reconfig_script, TYPE_TEXT, SETTABLE | SCRIPT),
     PLAIN},
    {OF_GROUP("rename-command", renames, TYPE_RENAME, SETTABLE | RECONNECTS), PLAIN},
    {OF_GROUP("fail-fast", fail_fast, TYPE_CHOICE, SETTABLE | UNKNOWN_TO_STOCK),
     CHOICES(FAIL_FAST_AUTO, "auto|yes|no")},
    {OF_GROUP("fence", fence, TYPE_BOOL, SETTABLE | UNKNOWN_TO_STOCK), YES_OR_NO(true)},
    {OF_GROUP("promote-stale", promote_stale, TYPE_BOOL, SETTABLE | UNKNOWN_TO_STOCK),
     YES_OR_NO(false)},

    {GLOBAL("resolve-hostnames", resolve_hostnames, TYPE_BOOL, PREFIXED | SETTABLE),
     YES_OR_NO(false)},
    {GLOBAL("announce-hostnames", announce_hostnames, TYPE_BOOL, PREFIXED | SETTABLE),
     YES_OR_NO(false)},
    {GLOBAL("announce-ip", announce_ip, TYPE_TEXT, PREFIXED | SETTABLE | HOST), PLAIN},
    {GLOBAL("announce-port", announce_port, TYPE_INT, PREFIXED | SETTABLE), RANGE(0, 0, 65535)},
    {GLOBAL("sentinel-user", sentinel_user, TYPE_TEXT, PREFIXED | SETTABLE | RECONNECTS), PLAIN},
    {GLOBAL("sentinel-pass", sentinel_pass, TYPE_TEXT, PREFIXED | SETTABLE | RECONNECTS | SECRET),
     PLAIN},
    {GLOBAL("loglevel", log_level, TYPE_CHOICE, SETTABLE),
     CHOICES(LOG_LEVEL_NOTICE, "debug|verbose|notice|warning|nothing")},

    {GLOBAL("sentinel-pass-file", sentinel_pass_file, TYPE_TEXT, PREFIXED), PLAIN},
    {GLOBAL("deny-scripts-reconfig", deny_scripts_reconfig, TYPE_BOOL, PREFIXED), YES_OR_NO(true)},
    {GLOBAL("state-config-file", state_file, TYPE_TEXT, PREFIXED), PLAIN},
    {GLOBAL("port", port, TYPE_INT, 0), RANGE(26379, 0, 65535)},
    {GLOBAL("metrics-port", metrics_port, TYPE_INT, 0), RANGE(0, 0, 65535)},
    {GLOBAL("bind", bind, TYPE_BIND, 0), PLAIN},
    {GLOBAL("bind-source-addr", source_ip, TYPE_TEXT, HOST), PLAIN},
    {GLOBAL("unixsocket", unixsocket, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("unixsocketperm", unixsocket_mode, TYPE_OCTAL, 0), RANGE(0, 0, 0777)},
    {GLOBAL("maxclients", maxclients, TYPE_INT, 0), RANGE(10000, 1, UINT32_MAX)},
    {GLOBAL("timeout", timeout_s, TYPE_INT, 0), RANGE(0, 0, INT32_MAX)},
    {GLOBAL("tcp-keepalive", keepalive_s, TYPE_INT, 0), RANGE(300, 0, INT32_MAX)},
    {GLOBAL("tcp-backlog", backlog, TYPE_INT, 0), RANGE(511, 0, INT32_MAX)},
    {GLOBAL("protected-mode", protection, TYPE_CHOICE, 0), CHOICES(PROTECTION_DEFAULT, "|yes|no")},
    {GLOBAL("requirepass", requirepass, TYPE_TEXT, SECRET), PLAIN},
    {GLOBAL("requirepass-file", requirepass_file, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("aclfile", aclfile, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("dir", dir, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("daemonize", daemonize, TYPE_BOOL, 0), YES_OR_NO(false)},
    {GLOBAL("supervised", supervisor, TYPE_CHOICE, 0),
     CHOICES(SUPERVISOR_NONE, "no|auto|systemd|upstart")},
    {GLOBAL("pidfile", pidfile, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("ready-fd", ready_fd, TYPE_INT, 0), RANGE(-1, 3, INT32_MAX)},
    {GLOBAL("run-as", run_as, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("logfile", logfile, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("syslog-enabled", syslog, TYPE_BOOL, 0), YES_OR_NO(false)},
    {GLOBAL("syslog-ident", syslog_ident, TYPE_TEXT, 0), PLAIN},
    {GLOBAL("syslog-facility", syslog_facility, TYPE_CHOICE, 0),
     CHOICES(1, "user|local0|local1|local2|local3|local4|local5|local6|local7")},
};

const size_t setting_count = COUNT(setting_table);

_Static_assert(sizeof(enum fail_fast) == sizeof(int), "a choice is stored as an int");

const struct setting *setting_find(struct str name)
{
    if (str_is(name, "primary-reboot-down-after-period"))
        name = str_of("master-reboot-down-after-period");
    for (size_t i = 0; i < setting_count; i++)
        if (str_is(name, setting_table[i].name))
            return &setting_table[i];
    return NULL;
}

struct origin *setting_origin(struct sentinel *s, struct group *g, const struct setting *t)
{
    size_t i = (size_t)(t - setting_table);
    if (g != NULL)
        return &g->settings.origins[i];
    return t->flags & SETTABLE ? &s->settings.origins[i - GROUP_SETTINGS] : NULL;
}

static void *field_of(const struct sentinel *s, const struct group *g, const struct setting *t)
{
    return (g != NULL ? (char *)&g->settings : (char *)&s->settings) + t->offset;
}

static bool is_number(const struct setting *t)
{
    return t->type <= TYPE_CHOICE;
}

static int64_t number_in(const void *field, const struct setting *t)
{
    if (t->type == TYPE_BOOL)
        return *(const bool *)field;
    return t->type == TYPE_CHOICE ? *(const int *)field : *(const int64_t *)field;
}

static void set_number(void *field, const struct setting *t, int64_t number)
{
    if (t->type == TYPE_BOOL)
        *(bool *)field = number != 0;
    else if (t->type == TYPE_CHOICE)
        *(int *)field = (int)number;
    else
        *(int64_t *)field = number;
}

static bool parse_number(const struct setting *t, struct str text, int64_t *out)
{
    if (t->type == TYPE_INT)
        return str_to_int(text, t->min, t->max, out);
    char *word = must_copy(text), *end = word;
    bool valid = false;
    if (t->type == TYPE_OCTAL) {
        *out = strtol(word, &end, 8);
        valid = *end == '\0' && *out >= t->min && *out <= t->max;
    }
    struct str rest = str_of(t->choices);
    for (int64_t i = 0; rest.size > 0 && !valid; i++) {
        valid = str_is(str_cut(&rest, '|'), word);
        *out = i;
    }
    free(word);
    return valid && text.size > 0;
}

static bool is_bind_address(struct str text)
{
    if (str_starts(text, "-"))
        str_cut(&text, '-');
    return str_equal(text, "*") || str_equal(text, "::*") || str_is_host(text);
}

bool setting_accepts(const struct setting *t, const struct str *values, size_t count)
{
    int64_t number;
    for (size_t i = 0; i < count; i++) {
        if (values[i].size == 0 ? t->type != TYPE_TEXT && t->type != TYPE_BIND
                                : memchr(values[i].data, '\0', values[i].size) != NULL)
            return false;
        if (values[i].size > 0 && ((t->type == TYPE_BIND && !is_bind_address(values[i])) ||
                                   (t->flags & HOST && !str_is_host(values[i]))))
            return false;
    }
    return !is_number(t) || parse_number(t, values[0], &number);
}

static void free_renames(struct rename **list)
{
    for (struct rename *r; (r = *list) != NULL; free(r)) {
        *list = r->next;
        free(r->from);
        free(r->to);
    }
}

/* A command that gets its own name back keeps its entry, which may override a given line. */
static void set_rename(struct rename **list, struct str from, struct str to)
{
    while (*list != NULL && !str_is(from, (*list)->from))
        list = &(*list)->next;
    if (*list == NULL) {
        *list = must_alloc(sizeof(**list));
        (*list)->from = must_copy(from);
    }
    free((*list)->to);
    (*list)->to = must_copy(to);
}

void setting_assign(struct sentinel *s, struct group *g, const struct setting *t,
                    const struct str *values, size_t count)
{
    void *field = field_of(s, g, t);
    struct buf text = {0};
    int64_t number = t->initial;
    if (is_number(t)) {
        parse_number(t, values[0], &number);
        set_number(field, t, number);
    } else if (t->type == TYPE_RENAME && count == 0) {
        free_renames(field);
    } else if (t->type == TYPE_RENAME) {
        set_rename(field, values[0], values[1]);
    } else {
        for (size_t i = 0; i < count; i++) {
            buf_put(&text, t->type == TYPE_BIND ? " " : "");
            buf_add(&text, values[i]);
        }
        free(*(char **)field);
        *(char **)field = text.size > 0 ? must_copy(buf_str(&text)) : NULL;
        buf_free(&text);
    }
}

bool setting_is_initial(const struct sentinel *s, const struct group *g, const struct setting *t)
{
    const void *field = field_of(s, g, t);
    if (t->type == TYPE_RENAME)
        return g->settings.renames == NULL;
    return is_number(t) ? number_in(field, t) == t->initial : *(char *const *)field == NULL;
}

/* `digits` holds the result if it is a number. */
static struct str value_of(const void *field, const struct setting *t, struct brief *digits)
{
    if (!is_number(t))
        return str_of(*(char *const *)field);
    int64_t number = number_in(field, t);
    if (t->choices == NULL) {
        *digits = decimal(number);
        return str_of(digits->text);
    }
    struct str rest = str_of(t->choices);
    while (number-- > 0)
        str_cut(&rest, '|');
    return str_cut(&rest, '|');
}

uint32_t setting_digest(const struct sentinel *s, const struct group *g, const struct setting *t)
{
    struct brief digits;
    const struct rename *r;
    uint32_t digest = 0;
    if (t->type != TYPE_RENAME)
        digest = str_digest(0, value_of(field_of(s, g, t), t, &digits));
    else
        EACH (r, g->settings.renames)
            digest = str_digest(str_digest(digest, str_of(r->from)), str_of(r->to));
    return digest;
}

static void begin_line(struct buf *out, const struct group *g, const struct setting *t,
                       uint32_t over)
{
    if (over != 0)
        buf_printf(out, "#@ over %lu ", (unsigned long)over);
    else if (t->flags & PREFIXED)
        buf_put(out, "sentinel ");
    buf_put(out, t->name);
    if (g != NULL)
        buf_add_word(out, str_of(g->name));
}

void setting_write(struct buf *out, const struct sentinel *s, const struct group *g,
                   const struct setting *t, uint32_t over)
{
    if (t->type != TYPE_RENAME) {
        struct brief digits;
        begin_line(out, g, t, over);
        buf_add_word(out, value_of(field_of(s, g, t), t, &digits));
        buf_put(out, "\n");
        return;
    }
    const struct rename *r;
    if (over != 0) { /* with no values, this empties the list */
        begin_line(out, g, t, over);
        buf_put(out, "\n");
    }
    EACH (r, g->settings.renames) {
        begin_line(out, g, t, over);
        buf_add_word(out, str_of(r->from));
        buf_add_word(out, str_of(r->to));
        buf_put(out, "\n");
    }
}

static void init_settings(const struct sentinel *s, struct group *g)
{
    for (const struct setting *t = setting_table; t < setting_table + setting_count; t++)
        if (is_number(t) && (g != NULL) == (t->flags & FOR_GROUP))
            set_number(field_of(s, g, t), t, t->initial);
}

static void free_settings(const struct sentinel *s, struct group *g)
{
    for (const struct setting *t = setting_table; t < setting_table + setting_count; t++)
        if (!is_number(t) && t->type != TYPE_RENAME && (g != NULL) == (t->flags & FOR_GROUP))
            free(*(char **)field_of(s, g, t));
}

void config_init(struct sentinel *s)
{
    s->store = must_alloc(sizeof(*s->store));
    init_settings(s, NULL);
}

void config_free(struct sentinel *s)
{
    struct store *store = s->store;
    for (struct line *l; (l = store->lines) != NULL; line_free(l))
        store->lines = l->next;
    free(store->config_path);
    free(store->path);
    free(store->folder);
    buf_free(&store->ignored);
    buf_free(&store->trouble);
    free(store);
    free_settings(s, NULL);
}

void config_init_group(struct group *g)
{
    init_settings(g->sentinel, g);
    g->settings.down_after_ms = g->sentinel->tuning.default_down_after_ms;
    g->settings.failover_timeout_ms = g->sentinel->tuning.default_failover_timeout_ms;
}

void config_free_group(struct group *g)
{
    struct line *mention = g->settings.mention;
    if (mention != NULL) {
        mention->origins = must_resize(mention->origins, sizeof(g->settings.origins));
        for (size_t i = 0; i < GROUP_SETTINGS; i++) {
            mention->origins[i] = g->settings.origins[i];
            mention->origins[i].line = 0;
        }
    }
    free_renames(&g->settings.renames);
    free_settings(g->sentinel, g);
}

static size_t words_of(const struct setting *t)
{
    return t->type == TYPE_RENAME ? 3 : 2;
}

static void check_script(struct sentinel *s, const struct setting *t, struct str value,
                         struct buf *error)
{
    char *path = must_copy(value);
    if (s->settings.deny_scripts_reconfig)
        buf_printf(error, "ERR Reconfiguration of scripts path is denied for security reasons. "
                          "Check the deny-scripts-reconfig configuration directive in your "
                          "Sentinel configuration");
    else if (value.size > 0 && !os_can_execute(s->os, path))
        buf_printf(error, "ERR %s script seems non existing or non executable",
                   t->name[0] == 'n' ? "Notification" : "Client reconfiguration");
    free(path);
}

/* The setting that `words` start with, if it can be set to the value that follows. */
static const struct setting *check_option(struct sentinel *s, bool for_group,
                                          const struct str *words, size_t count, struct buf *error)
{
    const struct setting *t = setting_find(words[0]);
    const size_t before = error->size;
    if (t != NULL && (t->flags & (SETTABLE | FOR_GROUP)) != (SETTABLE | (unsigned)for_group))
        t = NULL;
    if (for_group && (t == NULL || count < words_of(t))) {
        buf_printf(error, "ERR Unknown option or number of arguments for SENTINEL SET '%.*s'",
                   QUOTED(words[0]));
    } else if (t == NULL) {
        buf_printf(error, "ERR Invalid argument '%.*s' to SENTINEL CONFIG SET", QUOTED(words[0]));
    } else if (count < words_of(t)) {
        buf_printf(error, "ERR Missing argument '%.*s' value", QUOTED(words[0]));
    } else if (!setting_accepts(t, words + 1, words_of(t) - 1)) {
        struct str bad = words[words[1].size == 0 ? 1 : words_of(t) - 1];
        buf_printf(error,
                   for_group ? "ERR Invalid argument '%.*s' for SENTINEL SET '%.*s'"
                             : "ERR Invalid value '%.*s' to SENTINEL CONFIG SET '%.*s'",
                   QUOTED(bad), QUOTED(words[0]));
    } else if (t->flags & SCRIPT) {
        check_script(s, t, words[1], error);
    }
    return error->size == before ? t : NULL;
}

static void announce_set(const struct group *g, const struct setting *t, const struct str *words)
{
    struct buf detail = {0};
    buf_add(&detail, words[0]);
    for (size_t i = 1; i < words_of(t); i++) {
        buf_put(&detail, " ");
        buf_add(&detail, t->flags & SECRET ? str_of("******") : words[i]);
    }
    event_node(g->master, LOG_LEVEL_WARNING, "+set", detail.data);
    buf_free(&detail);
}

bool config_set(struct sentinel *s, struct group *g, const struct str *words, size_t count,
                struct buf *error)
{
    const struct setting *t;
    bool reconnect = false;
    for (size_t i = 0; i < count; i += words_of(t))
        if ((t = check_option(s, g != NULL, words + i, count - i, error)) == NULL)
            return false;
    for (size_t i = 0; i < count; i += words_of(t)) {
        t = setting_find(words[i]);
        setting_assign(s, g, t, words + i + 1, words_of(t) - 1);
        reconnect |= (t->flags & RECONNECTS) != 0;
        if (g != NULL)
            announce_set(g, t, words + i);
    }
    if (g != NULL) {
        group_reconfigured(g, reconnect);
        return true;
    }
    if (reconnect)
        peer_reconnect(s);
    sentinel_wake(s);
    return true;
}

size_t config_get(const struct sentinel *s, const struct str *patterns, size_t count,
                  struct buf *out)
{
    size_t pairs = 0;
    for (size_t i = 0; i < GLOBAL_SETTINGS; i++) {
        const struct setting *t = &setting_table[GROUP_SETTINGS + i];
        struct brief digits;
        bool wanted = false;
        for (size_t j = 0; j < count && !wanted; j++)
            wanted = glob_match(patterns[j], str_of(t->name), true);
        if (!wanted)
            continue;
        resp_add_string(out, str_of(t->name));
        resp_add_string(out, value_of(field_of(s, NULL, t), t, &digits));
        pairs++;
    }
    return pairs;
}
