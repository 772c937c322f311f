/* Loading: reads every line first, then applies them in passes, so that their order is free. */
#include "acl.h"
#include "event.h"
#include "peer.h"
#include "store.h"

#include <errno.h>
#include <stdlib.h>

enum { INCLUDE_DEPTH_MAX = 16 };

enum pass {
    PASS_READ,
    PASS_GLOBALS,
    PASS_GIVEN_MASTERS,
    PASS_REMOVED,
    PASS_OUR_MASTERS,
    PASS_MOVED,
    PASS_GROUPS,
    PASS_OVERRIDES,
    PASS_LAST,
};

struct file {
    struct file *next;
    char *path;
};

struct loader {
    struct sentinel *s;
    struct store *store;
    struct buf *errors;
    struct file *files;
    struct line **tail;
    int depth;
    bool too_deep;
    bool ours_rewritten; /* the file that we rewrite has been saved before */

    struct line *line; /* the present one, */
    struct words words;
    const struct str *arg; /* and what follows its directive and the master's name */
    size_t count;
    struct group *g;
};

enum place { PLACE_BARE, PLACE_SENTINEL, PLACE_COMMENT };

struct directive {
    const char *name;
    enum place place;
    enum pass pass;
    bool for_group;
    size_t min, max; /* arguments */
    const char *usage;
    void (*apply)(struct loader *ld);
};

/* The first words of the directives of Redis and Valkey servers. */
static const char SERVER_WORDS[] =
    "acl acllog active activedefrag activerehashing always aof appenddirname appendfilename "
    "appendfsync appendonly array auto availability bgsave bio busy client cluster commandlog "
    "crash databases dbfilename debug disable dual dynamic enable events extended gopher hash "
    "hide hll hz ignore import io jemalloc key latency lazyexpire lazyfree lfu list loadmodule "
    "locale log lookahead lua masterauth masteruser max maxmemory min mptcp no notify oom "
    "prefetch primaryauth primaryuser proc propagation proto rdb rdbchecksum rdbcompression rdma "
    "rename repl replica sanitize save server set shutdown slave slot slowlog socket stop stream "
    "tls tracking unixsocketgroup use vset watchdog zset";

static void read_file(struct loader *ld, const char *path, enum source source);

/* Notes the first fault of the present line. */
PRINTF(2, 3) static bool fail(struct loader *ld, const char *format, ...)
{
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    if (ld->line->error == NULL)
        ld->line->error = text.data;
    else
        buf_free(&text);
    return false;
}

/* The caller frees the result. */
static char *locate(const struct store *store, const char *path)
{
    struct buf full = {0};
    if (path[0] != '/' && store->folder != NULL)
        buf_printf(&full, "%s/", strcmp(store->folder, "/") != 0 ? store->folder : "");
    buf_put(&full, path);
    return full.data;
}

static bool take_int(struct loader *ld, size_t i, const char *what, int64_t min, int64_t max,
                     int64_t *out)
{
    return str_to_int(ld->arg[i], min, max, out) ||
           fail(ld, "%s must be a whole number from %lld to %lld, not '%s'", what, (long long)min,
                (long long)max, ld->arg[i].data);
}

static bool take_id(struct loader *ld, size_t i, char id[ID_SIZE])
{
    return str_to_id(ld->arg[i], id) || fail(ld, "an id must be 40 letters or digits");
}

/* A host and a port. A name that we saved loads even if names have since been turned off. */
static bool take_address(struct loader *ld, size_t i, uint16_t *port)
{
    char ip[IP_SIZE];
    int64_t number = 0;
    if (!str_is_host(ld->arg[i]))
        return fail(ld, "'%s' is not an IP address or a host name", ld->arg[i].data);
    if (!str_to_ip(ld->arg[i], ip) && !ld->s->settings.resolve_hostnames &&
        !(ld->ours_rewritten && ld->line->source != SOURCE_GIVEN))
        fail(ld, "the host name '%s' needs 'sentinel resolve-hostnames yes'", ld->arg[i].data);
    if (!take_int(ld, i + 1, "the port", 1, UINT16_MAX, &number))
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool has_digest(struct str word, uint32_t digest)
{
    int64_t number;
    return str_to_int(word, digest, digest, &number);
}

/* ---- Settings ---- */

static bool check_value(struct loader *ld, const struct setting *t)
{
    int64_t number;
    if (t->type == TYPE_BIND ? ld->count == 0 : ld->count != (t->type == TYPE_RENAME ? 2U : 1U))
        return fail(ld, "wrong number of arguments for '%s'", t->name);
    if (setting_accepts(t, ld->arg, ld->count))
        return true;
    if (t->type == TYPE_INT)
        return take_int(ld, 0, t->name, t->min, t->max, &number);
    if (t->choices != NULL)
        return fail(ld, "%s must be one of %s, not '%s'", t->name,
                    t->choices + (t->choices[0] == '|'), ld->arg[0].data);
    return fail(ld, "invalid value for '%s'", t->name);
}

/* Keeps the first given line about a master, to record that it was removed. */
static void note_mention(struct loader *ld)
{
    if (ld->line->source != SOURCE_GIVEN || ld->g == NULL || ld->g->settings.mention != NULL)
        return;
    ld->g->settings.mention = ld->line;
    ld->line->fate = FATE_MENTION;
}

static void note_given(struct sentinel *s, struct group *g, const struct setting *t)
{
    struct origin *origin = setting_origin(s, g, t);
    if (origin != NULL)
        *origin = (struct origin){.given = setting_digest(s, g, t),
                                  .shadowed = (uint32_t)most(origin->shadowed, origin->line)};
}

static void assign(struct loader *ld, const struct setting *t, const struct str *values,
                   size_t count)
{
    struct origin *origin = setting_origin(ld->s, ld->g, t);
    if (ld->line->source == SOURCE_STATE && origin->given != 0)
        return;
    setting_assign(ld->s, ld->g, t, values, count);
    if (ld->line->source == SOURCE_GIVEN) {
        note_given(ld->s, ld->g, t);
    } else if (ld->line->source == SOURCE_IN_PLACE) {
        origin->line = ld->line->number;
        ld->line->setting = t;
        ld->line->fate = FATE_SETTING;
    }
}

static void load_setting(struct loader *ld)
{
    const struct setting *t = ld->line->setting;
    if (!check_value(ld, t))
        return;
    if (t->flags & SCRIPT && ld->arg[0].size > 0) {
        char *path = locate(ld->store, ld->arg[0].data);
        if (!os_can_execute(ld->s->os, path))
            fail(ld, "the script %s does not exist or is not executable", path);
        free(path);
    }
    assign(ld, t, ld->arg, ld->count);
}

/* What cannot be set at run time applies at once, since it says where the other files are. */
static void load_process_setting(struct loader *ld)
{
    const struct setting *t = ld->line->setting;
    if (!check_value(ld, t))
        return;
    setting_assign(ld->s, NULL, t, ld->arg, ld->count);
    if (t->offset == offsetof(struct settings, dir) && ld->s->settings.dir != NULL) {
        char *folder = locate(ld->store, ld->s->settings.dir);
        free(ld->store->folder);
        free(ld->s->settings.dir);
        ld->store->folder = folder;
        ld->s->settings.dir = must_copy(str_of(folder));
    }
}

static void add_user(struct loader *ld, const struct str *words, size_t count)
{
    struct buf cause = {0};
    if (!acl_load(ld->s, words, count, &cause))
        fail(ld, "%s", buf_str(&cause).data);
    buf_free(&cause);
}

static void load_user(struct loader *ld)
{
    if (ld->line->source == SOURCE_IN_PLACE)
        ld->line->fate = FATE_USER;
    if (!ld->store->users_replaced)
        add_user(ld, ld->arg, ld->count);
}

static void load_override(struct loader *ld)
{
    const struct str digest = ld->arg[0];
    const struct setting *t = setting_find(ld->arg[1]);
    if (str_equal(ld->arg[1], "user") && has_digest(digest, ld->store->users_digest)) {
        ld->store->users_replaced = true;
        if (ld->count > 2)
            add_user(ld, ld->arg + 2, ld->count - 2);
    }
    if (t == NULL || !(t->flags & SETTABLE) || ld->count < 3 ||
        (t->flags & FOR_GROUP && (ld->g = group_find(ld->s, ld->arg[2])) == NULL))
        return;
    ld->arg += ld->g != NULL ? 3 : 2;
    ld->count -= ld->g != NULL ? 3 : 2;
    const struct origin *origin = setting_origin(ld->s, ld->g, t);
    if (origin->line == 0 && has_digest(digest, origin->given) &&
        ((t->type == TYPE_RENAME && ld->count == 0) || check_value(ld, t)))
        setting_assign(ld->s, ld->g, t, ld->arg, ld->count);
}

/* ---- Masters ----
 * While loading, a group is `absent` if it was removed; `recalled` if our own record of it
 * supersedes given state; `stale` if the operator has since named another master; and `tied` if its
 * comment lines are current. */

static void move_master(struct group *g, struct str host, uint16_t port)
{
    struct node *old = g->master;
    group_set_master(g, node_add(g, host, port));
    if (g->master != old)
        node_remove(old);
}

static void recall(struct group *g, struct str host, uint16_t port)
{
    g->settings.recalled = address_is(&g->master->address, host, port);
    g->settings.stale = !g->settings.recalled;
}

static uint32_t declared(const struct group *g)
{
    return g != NULL && g->settings.mention != NULL ? g->settings.mention->declares : 0;
}

static void load_monitor(struct loader *ld)
{
    struct group *g = group_find(ld->s, ld->arg[0]);
    int64_t quorum;
    uint16_t port = 1;
    if (ld->arg[0].size == 0 || strlen(ld->arg[0].data) != ld->arg[0].size) {
        fail(ld, "a master's name must not be empty or hold a zero byte");
        return;
    }
    /* A faulty line still adds its master, so that the lines about it raise no false errors. */
    const struct str host = take_address(ld, 1, &port) ? ld->arg[1] : str_of("0.0.0.0");
    take_int(ld, 3, "the quorum", 1, INT32_MAX, &quorum);
    if (g != NULL && (!g->settings.absent || declared(g) != 0)) {
        if (ld->line->source == SOURCE_STATE)
            recall(g, host, port);
        else
            fail(ld, "duplicate master name '%s'", g->name);
        return;
    }
    ld->g = g = g != NULL ? g : group_add(ld->s, ld->arg[0], host, port);
    g->settings.absent = false;
    move_master(g, host, port);
    ld->line->group = must_copy(ld->arg[0]);
    assign(ld, setting_table, ld->arg + 3, 1);
    if (ld->line->source == SOURCE_GIVEN)
        ld->line->declares = str_digest(port, host);
    note_mention(ld);
}

static void load_removed(struct loader *ld)
{
    struct group *g = group_find(ld->s, ld->arg[0]);
    if (!has_digest(ld->arg[1], declared(g)) || ld->arg[0].size == 0)
        return;
    if (g == NULL)
        g = group_add(ld->s, ld->arg[0], str_of("0.0.0.0"), 1);
    g->settings.absent = true;
}

static void load_moved(struct loader *ld)
{
    uint16_t port = 0;
    if (!take_address(ld, 1, &port))
        return;
    if (has_digest(ld->arg[0], declared(ld->g)))
        move_master(ld->g, ld->arg[1], port);
    recall(ld->g, ld->arg[1], port);
}

/* ---- State ---- */

static bool outdated(const struct loader *ld)
{
    return ld->line->source == SOURCE_GIVEN ? ld->g->settings.recalled : ld->g->settings.stale;
}

static void raise_epoch(struct loader *ld, int64_t *epoch)
{
    int64_t number = 0;
    take_int(ld, 0, "an epoch", 0, EPOCH_MAX, &number);
    *epoch = most(*epoch, number);
    ld->s->current_epoch = most(ld->s->current_epoch, number);
}

static void load_current_epoch(struct loader *ld)
{
    raise_epoch(ld, &ld->s->current_epoch);
}

static void load_leader_epoch(struct loader *ld)
{
    raise_epoch(ld, &ld->g->vote_epoch);
}

static void load_config_epoch(struct loader *ld)
{
    if (!outdated(ld))
        raise_epoch(ld, &ld->g->config_epoch);
}

static void load_myid(struct loader *ld)
{
    if (ld->line->source != SOURCE_GIVEN && ld->store->id_given)
        return;
    take_id(ld, 0, ld->s->id);
    ld->store->id_given = ld->line->source == SOURCE_GIVEN;
}

/* Stock saves members that it has marked invalid with port 0, and sentinels without an id. */
static void load_replica(struct loader *ld)
{
    uint16_t port = 0;
    if (!str_equal(ld->arg[1], "0") && take_address(ld, 0, &port) && !outdated(ld) &&
        node_add(ld->g, ld->arg[0], port) == NULL)
        fail(ld, "a master can have at most %d replicas", NODES_MAX - 1);
}

static void load_sentinel(struct loader *ld)
{
    char id[ID_SIZE];
    uint16_t port = 0;
    if (ld->count < 3 || str_equal(ld->arg[1], "0") || !take_address(ld, 0, &port) ||
        !take_id(ld, 2, id) || outdated(ld) || strcmp(id, ld->s->id) == 0 ||
        member_find(ld->g, ld->arg[2]) != NULL)
        return;
    struct member *m = member_add(ld->g, id, ld->arg[0], port);
    if (m == NULL)
        fail(ld, "a master can have at most %d other sentinels", MEMBERS_MAX);
    else
        m->confirmed = m->peer->vouched = true;
}

static struct node *find_node(const struct loader *ld, size_t i)
{
    int64_t port = 0;
    str_to_int(ld->arg[i + 1], 1, UINT16_MAX, &port);
    return node_find(ld->g, ld->arg[i], port);
}

static void load_history(struct loader *ld)
{
    struct group *g = ld->g;
    int64_t epoch;
    g->settings.tied = !outdated(ld) && find_node(ld, 1) == g->master &&
                       str_to_int(ld->arg[0], g->config_epoch, g->config_epoch, &epoch);
    for (size_t i = 0; i < HISTORY_IDS && i + 3 < ld->count && g->settings.tied; i++)
        str_to_id(ld->arg[i + 3], g->history.ids[i]);
}

static void load_node(struct loader *ld)
{
    struct node *n = find_node(ld, 0);
    if (n == NULL || !ld->g->settings.tied)
        return;
    str_to_id(ld->arg[2], n->run_id);
    if (n->address.named)
        str_to_ip(ld->arg[3], n->address.ip);
    n->had_aof = str_equal(ld->arg[4], "yes");
    n->was_master = str_equal(ld->arg[5], "yes");
}

static void load_peer(struct loader *ld)
{
    const struct member *m = member_find(ld->g, ld->arg[0]);
    if (m == NULL || !ld->g->settings.tied)
        return;
    m->peer->vouched = str_equal(ld->arg[1], "yes");
    m->peer->stock = str_equal(ld->arg[2], "yes");
}

static void load_format(struct loader *ld)
{
    int64_t format;
    ld->line->generated = true;
    if (!str_to_int(ld->arg[0], 1, STORE_FORMAT, &format))
        fail(ld, "the state was saved in format %s, by a later version", ld->arg[0].data);
}

/* ---- Lines ---- */

static void load_include(struct loader *ld)
{
    struct buf paths = {0};
    struct line *line = ld->line;
    char *path = locate(ld->store, ld->arg[0].data);
    const char *wildcard = strpbrk(ld->arg[0].data, "*?[");
    if (wildcard != NULL && strchr(wildcard, '/') != NULL)
        fail(ld, "a wildcard can stand only in the file's name, not in its folder's");
    else if (wildcard != NULL)
        os_match_files(ld->s->os, path, &paths);
    else
        buf_put(&paths, path);
    if (++ld->depth > INCLUDE_DEPTH_MAX)
        ld->too_deep = !fail(ld, "includes are nested too deeply; does a file include itself?");
    for (struct str rest = buf_str(&paths); rest.size > 0 && !ld->too_deep; ld->line = line)
        read_file(ld, str_cut(&rest, '\0').data, SOURCE_GIVEN);
    ld->depth--;
    buf_free(&paths);
    free(path);
}

static void refuse_tls(struct loader *ld)
{
    if (!str_is(ld->arg[0], "0") && !str_is(ld->arg[0], "no"))
        fail(ld, "TLS is not supported, and plain text is never used in its place: remove this "
                 "line and encrypt with a tunnel such as WireGuard or stunnel, or keep stock "
                 "Sentinel");
}

static const struct directive DIRECTIVES[] = {
    {"include", PLACE_BARE, PASS_READ, false, 1, 1, "PATH", load_include},
    {"user", PLACE_BARE, PASS_LAST, false, 1, SIZE_MAX, "NAME RULE...", load_user},
    {"tls-port", PLACE_BARE, PASS_READ, false, 1, 1, "0", refuse_tls},
    {"tls-replication", PLACE_BARE, PASS_READ, false, 1, 1, "no", refuse_tls},
    {"monitor", PLACE_SENTINEL, PASS_OUR_MASTERS, false, 4, 4, "NAME HOST PORT QUORUM",
     load_monitor},
    {"myid", PLACE_SENTINEL, PASS_GLOBALS, false, 1, 1, "ID", load_myid},
    {"current-epoch", PLACE_SENTINEL, PASS_GLOBALS, false, 1, 1, "EPOCH", load_current_epoch},
    {"config-epoch", PLACE_SENTINEL, PASS_GROUPS, true, 1, 1, "NAME EPOCH", load_config_epoch},
    {"leader-epoch", PLACE_SENTINEL, PASS_GROUPS, true, 1, 1, "NAME EPOCH", load_leader_epoch},
    {"known-replica", PLACE_SENTINEL, PASS_GROUPS, true, 2, 2, "NAME HOST PORT", load_replica},
    {"known-slave", PLACE_SENTINEL, PASS_GROUPS, true, 2, 2, "NAME HOST PORT", load_replica},
    {"known-sentinel", PLACE_SENTINEL, PASS_GROUPS, true, 2, 3, "NAME HOST PORT ID", load_sentinel},
    {"format", PLACE_COMMENT, PASS_READ, false, 1, 1, "", load_format},
    {"removed", PLACE_COMMENT, PASS_REMOVED, false, 2, 2, "", load_removed},
    {"master", PLACE_COMMENT, PASS_MOVED, true, 3, 3, "", load_moved},
    {"over", PLACE_COMMENT, PASS_OVERRIDES, false, 2, SIZE_MAX, "", load_override},
    {"group", PLACE_COMMENT, PASS_LAST, true, 3, SIZE_MAX, "", load_history},
    {"node", PLACE_COMMENT, PASS_LAST, true, 6, SIZE_MAX, "", load_node},
    {"peer", PLACE_COMMENT, PASS_LAST, true, 3, SIZE_MAX, "", load_peer},
};

static const struct directive *directive_of(const struct setting *t)
{
    static const struct directive kinds[] = {
        {"", PLACE_BARE, PASS_READ, false, 0, SIZE_MAX, "", load_process_setting},
        {"", PLACE_BARE, PASS_GLOBALS, false, 0, SIZE_MAX, "", load_setting},
        {"", PLACE_SENTINEL, PASS_GROUPS, true, 1, SIZE_MAX, "NAME VALUE", load_setting},
    };
    return &kinds[t->flags & FOR_GROUP ? 2 : (t->flags & SETTABLE) != 0];
}

static enum place place_of(struct str first_word)
{
    if (str_equal(first_word, "#@"))
        return PLACE_COMMENT;
    return str_is(first_word, "sentinel") ? PLACE_SENTINEL : PLACE_BARE;
}

/* Whether a word is at most that many slips of the hand from a name. */
static bool resembles(const char *word, const char *name, int slips)
{
    while (*word != '\0' && (*word | ' ') == *name)
        word++, name++;
    if (*word == '\0' || *name == '\0')
        return strlen(word) + strlen(name) <= (size_t)slips;
    return slips > 0 &&
           (resembles(word + 1, name, slips - 1) || resembles(word, name + 1, slips - 1) ||
            resembles(word + 1, name + 1, slips - 1) ||
            (word[0] == name[1] && word[1] == name[0] && resembles(word + 2, name + 2, slips - 1)));
}

static bool suggest(struct loader *ld, struct str word, const char *name, bool prefixed)
{
    if (!resembles(word.data, name, strlen(name) > 5 ? 2 : 1))
        return false;
    return !fail(ld, "unknown directive '%s'; did you mean '%s%s'?", word.data,
                 prefixed ? "sentinel " : "", name);
}

static void judge_unknown(struct loader *ld, enum place place, struct str word)
{
    bool near = place == PLACE_BARE && suggest(ld, word, "sentinel", false), of_server = false;
    for (const struct setting *t = setting_table + 1; t < setting_table + setting_count; t++)
        near |= suggest(ld, word, t->name, t->flags & PREFIXED);
    for (const struct directive *d = DIRECTIVES; d->place != PLACE_COMMENT; d++)
        near |= suggest(ld, word, d->name, d->place == PLACE_SENTINEL);

    char *family = must_copy((struct str){word.data, strcspn(word.data, "-_")});
    for (struct str rest = str_of(SERVER_WORDS); rest.size > 0 && place == PLACE_BARE;)
        of_server |= str_is(str_cut(&rest, ' '), family);
    free(family);
    if (near || !of_server)
        fail(ld, "unknown directive '%s%s'", place == PLACE_SENTINEL ? "sentinel " : "", word.data);
    else if (ld->store->ignored.size < 1000)
        buf_add_word(&ld->store->ignored, word);
}

/* Finds what the present line is. Comments and ignored lines are left with no directive. */
static void classify(struct loader *ld)
{
    struct line *l = ld->line;
    const char *start = l->text + strspn(l->text, " \t\f\v\r");
    if (start[0] == '#' && start[1] != '@')
        return;
    if (!words_split(&ld->words, str_of(start))) {
        if (start[0] != '#')
            fail(ld, "unbalanced quotes");
        return;
    }
    if (ld->words.count == 0)
        return;
    const enum place place = place_of(ld->words.word[0]);
    const struct str name = ld->words.word[place != PLACE_BARE && ld->words.count > 1];
    for (size_t i = 0; i < COUNT(DIRECTIVES) && l->directive == NULL; i++)
        if (DIRECTIVES[i].place == place && str_is(name, DIRECTIVES[i].name))
            l->directive = &DIRECTIVES[i];
    if (l->directive != NULL || start[0] == '#')
        return;
    l->setting = setting_find(name);
    if (l->setting != NULL && l->setting != setting_table &&
        (place == PLACE_SENTINEL) == ((l->setting->flags & PREFIXED) != 0))
        l->directive = directive_of(l->setting);
    else
        judge_unknown(ld, place, name);
}

/* Finds the master that the present line names. False if the line does not apply. */
static bool find_group(struct loader *ld, struct str name)
{
    struct line *l = ld->line;
    ld->g = group_find(ld->s, name);
    if (ld->g == NULL) {
        /* What we saved about a master goes quietly when the operator takes out its line. */
        l->fate = FATE_DROP;
        const bool ours = l->source == SOURCE_STATE || (l->generated && l->setting == NULL);
        return !ours && l->directive->place != PLACE_COMMENT &&
               fail(ld, "no 'sentinel monitor' line names the master '%s'", name.data);
    }

    l->group = must_copy(name);
    note_mention(ld);
    return true;
}

static void apply(struct loader *ld, struct line *l)
{
    const struct directive *d = l->directive;
    ld->line = l;
    ld->g = NULL;
    words_split(&ld->words, str_of(l->text));
    const size_t head = 1 + (place_of(ld->words.word[0]) != PLACE_BARE);
    const size_t first = head + d->for_group;
    if (ld->words.count < first + d->min || ld->words.count - first > d->max) {
        if (d->place == PLACE_COMMENT)
            return;
        fail(ld, "wrong number of arguments: expected '%s%s %s'", head > 1 ? "sentinel " : "",
             ld->words.word[head - 1].data, d->usage);
        return;
    }
    if (l->setting == NULL && d->place != PLACE_BARE)
        l->fate = FATE_DROP;
    ld->arg = ld->words.word + first;
    ld->count = ld->words.count - first;
    if (!d->for_group || find_group(ld, ld->words.word[head]))
        d->apply(ld);
}

static void read_text(struct loader *ld, const char *path, struct str text, enum source source)
{
    struct file *file = must_alloc(sizeof(*file));
    *file = (struct file){ld->files, must_copy(str_of(path))};
    ld->files = file;
    if (memchr(text.data, '\0', text.size) != NULL) {
        buf_printf(ld->errors, "%s:1: the file holds zero bytes; save it as UTF-8 text\n", path);
        return;
    }
    const char ending = str_has(text, "\n") ? '\n' : '\r';
    bool generated = false;
    text = str_unmarked(text);
    for (uint32_t number = 1; text.size > 0; number++) {
        struct str row = str_cut(&text, ending);
        while (row.size > 0 && row.data[row.size - 1] == '\r')
            row.size--;
        struct line *l = ld->line = *ld->tail = must_alloc(sizeof(*l) + row.size + 1);
        ld->tail = &l->next;
        *l = (struct line){.file = file->path, .number = number, .source = source};
        l->fate = source == SOURCE_IN_PLACE ? FATE_COPY : FATE_DROP;
        l->generated = generated;
        memcpy(l->text, row.data, row.size);
        classify(ld);
        if (l->directive == NULL || l->directive->pass != PASS_READ)
            continue;
        if (source == SOURCE_STATE && l->directive->place != PLACE_COMMENT)
            fail(ld, "this belongs in the configuration; the state file is ours to overwrite");
        else
            apply(ld, l);
        generated = l->generated;
    }
}

static void read_file(struct loader *ld, const char *path, enum source source)
{
    struct buf text = {0};
    const int error = os_read_file(ld->s->os, path, &text);
    const uint32_t digest = str_digest(0, buf_str(&text));
    if (error != 0 && ld->depth > 0)
        fail(ld, "cannot read %s: %s", path, strerror(error));
    else if (error != 0 && (error != ENOENT || source != SOURCE_STATE))
        buf_printf(ld->errors, "%s: %s\n", path, strerror(error));
    else if (source == SOURCE_STATE && text.size > 0 && digest == ld->store->loaded_digest)
        buf_printf(ld->errors, "%s: state-config-file must not be the configuration\n", path);
    else
        read_text(ld, path, buf_str(&text), source);
    if (source != SOURCE_GIVEN)
        ld->store->loaded_digest = digest;
    buf_free(&text);
}

bool config_state_current(struct sentinel *s)
{
    struct buf text = {0};
    os_read_file(s->os, s->store->path, &text);
    const bool current = str_digest(0, buf_str(&text)) == s->store->loaded_digest;
    buf_free(&text);
    return current;
}

/* ---- Passwords ---- */

/* Takes the first line of a file as a given password. True if that changed it. */
static bool read_password(struct sentinel *s, struct group *g, const char *name, const char *file,
                          struct buf *errors)
{
    if (file == NULL)
        return false;
    const struct setting *t = setting_find(str_of(name));
    const uint32_t before = setting_digest(s, g, t);
    struct buf text = {0};
    char *path = locate(s->store, file);
    const int error = os_read_file(s->os, path, &text);
    const struct str password = str_first_line(&text);
    if (error != 0 || password.size == 0) {
        buf_printf(errors, "%s: cannot read the %s-file: %s\n", path, name,
                   error != 0 ? strerror(error) : "its first line is empty");
    } else {
        setting_assign(s, g, t, &password, 1);
        note_given(s, g, t);
    }
    free(path);
    buf_free(&text);
    return setting_digest(s, g, t) != before;
}

static void read_passwords(struct sentinel *s, struct buf *errors)
{
    bool changed = read_password(s, NULL, "requirepass", s->settings.requirepass_file, errors);
    changed |= read_password(s, NULL, "sentinel-pass", s->settings.sentinel_pass_file, errors);
    if (changed)
        peer_reconnect(s);
    for (size_t i = 0; i < s->group_count; i++) {
        struct group *g = s->groups[i];
        if (read_password(s, g, "auth-pass", g->settings.auth_pass_file, errors))
            group_reconfigured(g, true);
    }
}

void config_reload(struct sentinel *s)
{
    struct buf errors = {0};
    read_passwords(s, &errors);
    if (s->settings.requirepass_file != NULL)
        acl_require_password(s, s->settings.requirepass);
    for (struct str rest = buf_str(&errors); rest.size > 0;) {
        const struct str error = str_cut(&rest, '\n');
        event_log(s, LOG_LEVEL_WARNING, "%.*s", (int)error.size, error.data);
    }
    buf_free(&errors);
    sentinel_wake(s);
}

/* ---- The whole ---- */

static void read_aclfile(struct loader *ld)
{
    struct line *const *first = ld->tail;
    char *path = locate(ld->store, ld->s->settings.aclfile);
    read_file(ld, path, SOURCE_GIVEN);
    EACH (ld->line, *first)
        if (ld->line->directive != NULL && ld->line->directive->apply != load_user)
            fail(ld, "an aclfile holds only 'user' lines");
    free(path);
}

/* Decides which file we rewrite, and reads it if that is a state file. */
static void read_state(struct loader *ld)
{
    const struct settings *settings = &ld->s->settings;
    struct line *l;
    if (settings->state_file == NULL && ld->store->config_path != NULL) {
        ld->store->path = must_copy(str_of(ld->store->config_path));
        return;
    }
    EACH (l, ld->store->lines) {
        l->source = SOURCE_GIVEN;
        l->fate = FATE_DROP;
    }
    const struct brief name = brief("sentinel-%d.state", (int)settings->port);
    ld->store->path = locate(ld->store, settings->state_file ? settings->state_file : name.text);
    read_file(ld, ld->store->path, SOURCE_STATE);
}

static void survey(struct loader *ld)
{
    const struct settings *settings = &ld->s->settings;
    const struct line *l;
    bool given =
        settings->aclfile != NULL || settings->state_file != NULL || ld->store->config_path == NULL;
    uint32_t digest = 1;
    EACH (l, ld->store->lines) {
        ld->ours_rewritten |= l->generated && l->source != SOURCE_GIVEN;
        if (l->directive != NULL && l->directive->apply == load_user) {
            digest = str_digest(digest, str_of(l->text));
            given |= l->source != SOURCE_IN_PLACE;
        }
    }
    ld->store->users_digest = given ? digest : 0;
}

static void run_pass(struct loader *ld, enum pass pass)
{
    struct line *l;
    EACH (l, ld->store->lines) {
        if (l->directive == NULL)
            continue;
        const bool early = l->directive->pass == PASS_OUR_MASTERS && l->source == SOURCE_GIVEN;
        if ((early ? PASS_GIVEN_MASTERS : l->directive->pass) == pass)
            apply(ld, l);
    }
}

/* Reports the faults in the order of their lines, and frees what no save needs. */
static void finish(struct loader *ld)
{
    for (struct line **at = &ld->store->lines, *l; (l = *at) != NULL;) {
        for (char *c = l->error; c != NULL && *c != '\0'; c++)
            if ((unsigned char)*c < ' ')
                *c = '?';
        if (l->error != NULL)
            buf_printf(ld->errors, "%s:%lu: %s\n", l->file, (unsigned long)l->number, l->error);
        l->file = NULL;
        if (l->fate != FATE_DROP) {
            at = &l->next;
        } else {
            *at = l->next;
            line_free(l);
        }
    }
    for (struct file *file; (file = ld->files) != NULL; free(file)) {
        ld->files = file->next;
        free(file->path);
    }
    words_free(&ld->words);
}

bool config_load(struct sentinel *s, const struct config_source *source, struct buf *errors)
{
    struct store *store = s->store;
    struct loader ld = {.s = s, .store = store, .errors = errors, .tail = &store->lines};
    const size_t errors_before = errors->size;
    store->folder = source->folder != NULL ? must_copy(str_of(source->folder)) : NULL;
    if (source->path != NULL) {
        store->config_path = locate(store, source->path);
        read_file(&ld, store->config_path, SOURCE_IN_PLACE);
    }
    if (source->options.size > 0)
        read_text(&ld, "command line", source->options, SOURCE_GIVEN);
    if (s->settings.aclfile != NULL)
        read_aclfile(&ld);
    read_state(&ld);
    survey(&ld);
    for (enum pass pass = PASS_GLOBALS; pass <= PASS_LAST; pass++) {
        if (pass == PASS_OVERRIDES)
            read_passwords(s, errors);
        run_pass(&ld, pass);
    }
    acl_require_password(s, s->settings.requirepass);
    for (size_t i = s->group_count; i-- > 0;)
        if (s->groups[i]->settings.absent)
            group_remove(s->groups[i]);
    for (size_t i = strlen(s->id); i < ID_SIZE - 1; i++)
        s->id[i] = "0123456789abcdef"[os_random(s->os) % 16];
    finish(&ld);
    return errors->size == errors_before;
}
