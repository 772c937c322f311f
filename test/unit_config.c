/* Loading, SET and what a save writes, on real files but with no sockets. */
#include "acl.h"
#include "group.h"
#include "harness_base.h"
#include "suites.h"

#include <stdlib.h>
#include <string.h>

#define MONITOR "sentinel monitor m 10.0.0.1 6379 2\n"
#define APART "sentinel state-config-file state\n"
#define ID_A "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
#define ID_B "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"
#define ID_C "cccccccccccccccccccccccccccccccccccccccc"

static const char *in_folder(const char *name)
{
    return textf("%s/%s", harness_folder(), name);
}

static void put(const char *name, const char *text)
{
    file_put(in_folder(name), "%s", text);
}

static const char *take(struct buf *b)
{
    const char *text = textf("%s", buf_str(b).data);
    buf_free(b);
    return text;
}

static void discard(void *object)
{
    struct sentinel *s = object;
    struct os *os = s->os;
    harness_cancel(s);
    sentinel_free(s);
    os_destroy(os);
    free(s);
}

static struct sentinel *try_load(const char *folder, const char *name, const char *options,
                                 const char **errors)
{
    struct sentinel *s = must_calloc(sizeof(*s));
    struct buf text = {0};
    sentinel_init(s, os_create(), NULL);
    harness_defer(discard, s);
    const bool good = config_load(s, &(struct config_source){name, folder, str_of(options)}, &text);
    ck_assert(good == (text.size == 0));
    s->settings.log_level = LOG_LEVEL_WARNING + 1;
    *errors = take(&text);
    return s;
}

static struct sentinel *load_with(const char *options)
{
    const char *errors;
    struct sentinel *s = try_load(harness_folder(), "conf", options, &errors);
    ck_assert_str_eq(errors, "");
    return s;
}

static struct sentinel *load(const char *text)
{
    put("conf", text);
    return load_with("");
}

static const char *errors_of(const char *text)
{
    const char *errors;
    put("conf", text);
    try_load(harness_folder(), "conf", "", &errors);
    return errors;
}

static const char *render(struct sentinel *s)
{
    struct buf out = {0};
    config_render(s, &out);
    return take(&out);
}

static void save(struct sentinel *s)
{
    file_put(config_state_path(s), "%s", render(s));
}

static struct sentinel *restart(struct sentinel *s)
{
    save(s);
    return load_with("");
}

static struct group *group(const struct sentinel *s, const char *name)
{
    return group_find(s, str_of(name));
}

/* The error, or "". */
static const char *set(struct sentinel *s, struct group *g, const char *line)
{
    struct words w = {0};
    struct buf error = {0};
    ck_assert(words_split(&w, str_of(line)));
    const bool good = config_set(s, g, w.word, w.count, &error);
    ck_assert(good == (error.size == 0));
    words_free(&w);
    return take(&error);
}

static void fail_over(struct group *g, const char *host, int64_t epoch)
{
    group_set_master(g, node_add(g, str_of(host), 6379));
    g->config_epoch = g->vote_epoch = epoch;
    g->sentinel->current_epoch = most(g->sentinel->current_epoch, epoch);
}

static const char *or_none(const char *text)
{
    return text != NULL ? text : "(none)";
}

static void describe_node(struct buf *out, const struct node *n)
{
    buf_printf(out, "  node %s %u ip=%s run=%s aof=%d deposed=%d\n", n->address.host,
               n->address.port, n->address.ip, n->run_id, n->had_aof, n->was_master);
}

static void describe_group(struct buf *out, const struct group *g)
{
    const struct group_settings *t = &g->settings;
    const struct rename *r;
    const struct node *n;
    const struct member *m;
    buf_printf(out,
               "group %s epochs=%lld,%lld numbers=%lld,%lld,%lld,%lld,%lld switches=%d,%d,%d\n",
               g->name, (long long)g->config_epoch, (long long)g->vote_epoch, (long long)t->quorum,
               (long long)t->down_after_ms, (long long)t->failover_timeout_ms,
               (long long)t->parallel_syncs, (long long)t->reboot_down_after_ms, (int)t->fail_fast,
               t->fence, t->promote_stale);
    buf_printf(out, "  auth %s %s\n", or_none(t->auth_user), or_none(t->auth_pass));
    for (const char *const *name = WORDS("CONFIG", "SLAVEOF"); *name != NULL; name++)
        EACH (r, t->renames)
            if (strcmp(r->from, *name) == 0 && strcmp(r->from, r->to) != 0)
                buf_printf(out, "  rename %s %s\n", r->from, r->to);
    for (size_t i = 0; i < HISTORY_IDS; i++)
        if (g->history.ids[i][0] != '\0')
            buf_printf(out, "  history %zu %s\n", i, g->history.ids[i]);
    describe_node(out, g->master);
    EACH (n, g->nodes)
        if (n != g->master)
            describe_node(out, n);
    EACH (m, g->members)
        buf_printf(out, "  member %s %u %s vouched=%d stock=%d\n", m->peer->address.host,
                   m->peer->address.port, m->peer->id, m->peer->vouched, m->peer->stock);
}

/* Everything that must survive a restart, read from the structures and not through a save. */
static const char *describe(const struct sentinel *s)
{
    const struct settings *t = &s->settings;
    struct buf out = {0};
    buf_printf(&out, "%s epoch=%lld names=%d,%d announce=%s,%lld peers=%s,%s\n", s->id,
               (long long)s->current_epoch, t->resolve_hostnames, t->announce_hostnames,
               or_none(t->announce_ip), (long long)t->announce_port, or_none(t->sentinel_user),
               or_none(t->sentinel_pass));
    for (size_t i = 0; i < s->group_count; i++)
        describe_group(&out, s->groups[i]);
    return take(&out);
}

TEST(defaults_are_those_of_stock)
{
    const struct sentinel *s = load(MONITOR);
    const struct group_settings *t = &group(s, "m")->settings;
    ck_assert(s->settings.port == 26379 && s->settings.maxclients == 10000);
    ck_assert(s->settings.deny_scripts_reconfig && s->settings.protection == PROTECTION_DEFAULT);
    ck_assert(t->quorum == 2 && t->down_after_ms == 30000 && t->failover_timeout_ms == 180000);
    ck_assert(t->parallel_syncs == 1 && t->fence && t->fail_fast == FAIL_FAST_AUTO);
    ck_assert_uint_eq(strspn(s->id, "0123456789abcdef"), 40);
    ck_assert_str_ne(s->id, load(MONITOR)->id);
}

TEST(a_file_loads_the_same_however_it_was_saved)
{
#define LINES(end)                                                                                 \
    "sentinel myid " ID_A end "# it's a comment" end "sentinel monitor m db 6379 2" end            \
    "sentinel auth-pass m Pw" end "sentinel resolve-hostnames yes"
    static const char *const forms[] = {
        LINES("\n"),
        LINES("\r\n") "\r\n",
        LINES("\r"),
        "\xef\xbb\xbf" LINES(" \t\n\n\t"),
        "SENTINEL Resolve-Hostnames YES\nSentinel\tAUTH-PASS\t'm'\t\"\\x50w\"\n"
        "sentinel MONITOR \"m\" db  6379 2 \nsentinel myid " ID_A,
    };
    const char *clean = describe(load(LINES("\n") "\n"));
    ck_assert(text_has(clean, "auth (none) Pw") && text_has(clean, "node db 6379"));
    for (size_t i = 0; i < COUNT(forms); i++) {
        ck_assert_str_eq(describe(load(forms[i])), clean);
        ck_assert_str_eq(describe(restart(load(forms[i]))), clean);
    }
}

TEST(each_fault_is_named_with_its_file_and_line)
{
    static const char *const cases[][2] = {
        {"requirepas hunter2", "did you mean 'requirepass'"},
        {"prot 1", "did you mean 'port'"},
        {"syslog-enable yes", "did you mean 'syslog-enabled'"},
        {"sentinal monitor a 1.1.1.1 1 1", "did you mean 'sentinel'"},
        {"monitor a 1.1.1.1 1 1", "did you mean 'sentinel monitor'"},
        {"sentinel down-after-miliseconds m 5", "'sentinel down-after-milliseconds'"},
        {"sentinel port 1", "did you mean 'port'"},
        {"sentinel save 1", "unknown directive 'sentinel save'"},
        {"sentinel quorum m 1", "unknown directive"},
        {"sentinel", "unknown directive"},
        {"frobnicate yes", "unknown directive 'frobnicate'"},
        {"requirepass \"hunter2", "unbalanced quotes"},
        {"requirepass hunter2 more", "wrong number of arguments"},
        {"sentinel auth-pass hunter2", "wrong number of arguments"},
        {"sentinel auth-pass other hunter2", "names the master 'other'"},
        {"port 65536", "from 0 to 65535"},
        {"port", "wrong number of arguments"},
        {"protected-mode \"\"", "one of yes|no"},
        {"unixsocketperm 799", "invalid value"},
        {"bind 1.1.1.1,2.2.2.2", "invalid value"},
        {"sentinel fail-fast m maybe", "one of auto|yes|no"},
        {"sentinel down-after-milliseconds m 0", "from 1 to"},
        {"sentinel monitor m 1.1.1.1 1 1", "duplicate master name"},
        {"sentinel monitor a 1.1.1.1 1", "NAME HOST PORT QUORUM"},
        {"sentinel monitor a 1.1.1.1 0 1", "the port"},
        {"sentinel monitor a 1.1.1.1 1 0", "the quorum"},
        {"sentinel monitor \"\" 1.1.1.1 1 1", "name must not be empty"},
        {"sentinel monitor a db 1 1", "resolve-hostnames yes"},
        {"sentinel monitor a \"x\\ny\" 1 1", "'x?y' is not an IP address"},
        {"sentinel myid abc", "40 letters or digits"},
        {"sentinel current-epoch -1", "an epoch"},
        {"sentinel notification-script m /no/such", "not executable"},
        {"include missing", "missing: No such file"},
        {"include */a.conf", "not in its folder"},
        {"tls-port 26379", "TLS is not supported"},
        {"tls-replication yes", "TLS is not supported"},
        {"user a >hunter2 frobnicate", ""},
        {"#@ format 2", "later version"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *errors = errors_of(textf(MONITOR "%s\n", cases[i][0]));
        ck_assert_msg(text_has(errors, "/conf:2: ") && text_has(errors, cases[i][1]) &&
                          text_count(errors, "\n") == 1 && !text_has(errors, "hunter2"),
                      "'%s' gave '%s'", cases[i][0], errors);
    }
}

TEST(all_faults_are_listed_in_order_and_none_causes_another)
{
    put("more", "\nloglevel loud\n");
    const char *errors = errors_of("sentinel parallel-syncs m x\nsentinel monitor m 1.1.1.1 x 2\n"
                                   "include more\nport x\nsentinel auth-pass m fine\n");
    ck_assert_int_eq(text_count(errors, "\n"), 4);
    for (const char *const *at = WORDS("conf:1:", "conf:2:", "more:2:", "conf:4:"); *at; at++)
        ck_assert_ptr_nonnull(errors = strstr(errors, *at));
}

TEST(a_file_that_includes_itself_is_refused)
{
    ck_assert(text_has(errors_of("include conf\ninclude conf\ninclude conf\n"), "too deeply"));
}

TEST(a_wildcard_includes_files_in_order)
{
    put("b.inc", "port 2\n");
    put("a.inc", "port 1\ntimeout 9\n");
    const struct sentinel *s = load("include *.inc\ninclude *.none\n");
    ck_assert(s->settings.port == 2 && s->settings.timeout_s == 9);
}

TEST(server_directives_are_kept_and_ignored)
{
    const char *text = "acllog-max-len 128\nlatency-tracking-info-percentiles 50 99 99.9\nhz 10\n"
                       "enable-debug-command no\nrepl-timeout 60\nsave \"\"\ntls-port 0\n"
                       "tls-cert-file /a\ntls-replication no\nlocale-collate \"\"\n#@notours\n";
    ck_assert(strncmp(render(load(text)), text, strlen(text)) == 0);
}

TEST(directives_of_servers_are_told_by_their_first_word)
{
    ck_assert_str_eq(errors_of("server_cpulist 0\nCLUSTER-anything-new 1\n"), "");
    ck_assert(text_has(errors_of("replicaof 10.0.0.1 6379\n"), "unknown directive"));
}

TEST(a_save_keeps_comments_and_order_and_is_stable)
{
    struct sentinel *s = load("# first\nsentinel parallel-syncs m 1\n\n  PORT  7\n" MONITOR
                              "# last\nsentinel auth-pass m old\n");
    ck_assert_str_eq(set(s, group(s, "m"), "auth-pass new quorum 3 failover-timeout 9"), "");
    fail_over(group(s, "m"), "10.0.0.2", 4);
    const char *head = "# first\nsentinel parallel-syncs m 1\n\n  PORT  7\n"
                       "sentinel monitor m 10.0.0.2 6379 3\n# last\nsentinel auth-pass m new\n";
    ck_assert(strncmp(render(s), head, strlen(head)) == 0);
    ck_assert_int_eq(text_count(render(s), "monitor"), 1);
    s = restart(s);
    ck_assert_str_eq(render(restart(s)), render(s));
}

TEST(our_own_settings_are_written_only_when_they_differ)
{
    struct sentinel *s = load(MONITOR "sentinel fence m no\n");
    ck_assert(text_has(render(s), "sentinel fence m no\n"));
    ck_assert_str_eq(set(s, group(s, "m"), "fence yes fail-fast auto promote-stale no"), "");
    const char *text = render(s);
    ck_assert(!text_has(text, "fence") && !text_has(text, "fail-fast") && !text_has(text, "stale"));
}

TEST(a_set_with_one_bad_argument_changes_nothing)
{
    static const char *const cases[][2] = {
        {"parallel-syncs 0", "ERR Invalid argument '0' for SENTINEL SET 'parallel-syncs'"},
        {"auth-pass", "ERR Unknown option or number of arguments for SENTINEL SET 'auth-pass'"},
        {"port 1", "ERR Unknown option or number of arguments for SENTINEL SET 'port'"},
        {"auth-pass-file /x", "ERR Unknown option"},
        {"auth-pass \"a\\x00b\"", "ERR Invalid argument"},
        {"rename-command \"\" b", "ERR Invalid argument '' for SENTINEL SET 'rename-command'"},
        {"notification-script /bin/sh", "ERR Reconfiguration of scripts path is denied"},
    };
    struct sentinel *s = load(MONITOR);
    const char *before = describe(s);
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *error = set(s, group(s, "m"), textf("quorum 5 %s", cases[i][0]));
        ck_assert_msg(text_has(error, cases[i][1]), "'%s' gave '%s'", cases[i][0], error);
    }
    ck_assert_str_eq(set(s, NULL, "announce-ip 1.1.1.1 announce-port x"),
                     "ERR Invalid value 'x' to SENTINEL CONFIG SET 'announce-port'");
    ck_assert_str_eq(set(s, NULL, "deny-scripts-reconfig no"),
                     "ERR Invalid argument 'deny-scripts-reconfig' to SENTINEL CONFIG SET");
    ck_assert_str_eq(describe(s), before);
}

TEST(included_lines_options_and_password_files_are_not_copied)
{
    put("inc", MONITOR "sentinel auth-pass m secret1\nuser a on >secret2\n");
    put("pass", "\xef\xbb\xbfsecret3\r\n");
    put("conf", "include inc\nsentinel sentinel-pass-file pass\nrequirepass-file pass\n");
    struct sentinel *s = load_with("sentinel sentinel-user secret4\n");
    ck_assert_str_eq(s->settings.sentinel_pass, "secret3");
    ck_assert_str_eq(s->settings.requirepass, "secret3");
    fail_over(group(s, "m"), "10.0.0.2", 4);
    ck_assert(!text_has(render(s), "secret") && !text_has(render(s), "monitor"));
    s = restart(s);
    ck_assert_str_eq(group(s, "m")->master->address.host, "10.0.0.2");
    ck_assert_str_eq(group(s, "m")->settings.auth_pass, "secret1");
}

TEST(an_empty_or_missing_password_file_is_an_error)
{
    ck_assert(text_has(errors_of("requirepass-file pass\n"), "No such file"));
    put("pass", "\n");
    ck_assert(text_has(errors_of("requirepass-file pass\n"), "empty"));
}

TEST(an_option_wins_over_the_file_and_leaves_its_line_alone)
{
    put("conf", MONITOR "sentinel parallel-syncs m 2\nport 1\n");
    struct sentinel *s = load_with("sentinel parallel-syncs m 3\nport 2\n");
    ck_assert(group(s, "m")->settings.parallel_syncs == 3 && s->settings.port == 2);
    s = restart(s);
    ck_assert(group(s, "m")->settings.parallel_syncs == 2 && s->settings.port == 1);
}

TEST(a_value_that_was_set_stands_until_the_operator_edits_that_setting)
{
    struct sentinel *s = load(APART MONITOR "sentinel parallel-syncs m 2\n");
    ck_assert_str_eq(set(s, group(s, "m"), "parallel-syncs 3 failover-timeout 7 quorum 4"), "");
    const struct group_settings *t = &group(restart(s), "m")->settings;
    ck_assert(t->parallel_syncs == 3 && t->failover_timeout_ms == 7 && t->quorum == 4);
    s = load(APART MONITOR "sentinel parallel-syncs m 5\nsentinel failover-timeout m 8\n");
    t = &group(s, "m")->settings;
    ck_assert(t->parallel_syncs == 5 && t->failover_timeout_ms == 8 && t->quorum == 4);
}

TEST(an_edited_monitor_line_wins_over_the_state_but_the_vote_stays)
{
    struct sentinel *s = load(APART MONITOR);
    fail_over(group(s, "m"), "10.0.0.2", 4);
    save(s);
    const struct group *g = group(load(APART "sentinel monitor m 10.0.0.1 6379 3\n"), "m");
    ck_assert_str_eq(g->master->address.host, "10.0.0.2");
    ck_assert(g->config_epoch == 4 && g->settings.quorum == 3);
    g = group(load(APART "sentinel monitor m 10.0.0.2 6379 2\n"), "m");
    ck_assert(g->config_epoch == 4 && node_find(g, str_of("10.0.0.1"), 6379) != NULL);
    g = group(load(APART "sentinel monitor m 10.0.0.9 6379 2\n"), "m");
    ck_assert_str_eq(g->master->address.host, "10.0.0.9");
    ck_assert(g->config_epoch == 0 && g->vote_epoch == 4 && g->nodes->next == NULL);
    ck_assert_str_eq(g->sentinel->id, s->id);
    ck_assert_uint_eq(load(APART)->group_count, 0);
}

TEST(a_removed_master_returns_when_its_line_is_edited)
{
    struct sentinel *s = load(APART MONITOR "sentinel parallel-syncs m 2\n");
    group_remove(group(s, "m"));
    ck_assert_uint_eq(restart(restart(s))->group_count, 0);
    ck_assert_uint_eq(load(APART "sentinel monitor m 10.0.0.9 6379 2\n")->group_count, 1);
}

TEST(edits_still_reach_a_master_that_was_removed_and_added_again)
{
    struct sentinel *s = load(APART MONITOR "sentinel parallel-syncs m 2\n");
    group_remove(group(s, "m"));
    group_add(s, str_of("m"), str_of("10.0.0.5"), 1);
    save(s);
    const struct group *g =
        group(load(APART MONITOR "sentinel parallel-syncs m 2\nsentinel auth-pass m new\n"), "m");
    ck_assert(g->master->address.port == 1 && g->settings.parallel_syncs == 1);
    ck_assert_str_eq(g->settings.auth_pass, "new");
}

TEST(a_misspelt_name_added_to_a_saved_file_is_still_an_error)
{
    const char *saved = render(load(MONITOR));
    ck_assert(text_has(errors_of(textf("%ssentinel auth-pass n x\n", saved)), "master 'n'"));
    ck_assert_uint_eq(load(saved + strlen(MONITOR))->group_count, 0);
}

TEST(the_state_file_is_never_somebody_s_configuration)
{
    ck_assert(text_has(errors_of("sentinel state-config-file ./conf\n"), "must not be"));
    put("state", "port 6379\n");
    ck_assert(text_has(errors_of(APART), "state:1: this belongs in the configuration"));
}

TEST(state_moves_from_the_configuration_to_a_state_file)
{
    struct sentinel *s = load(MONITOR "sentinel known-sentinel m 10.0.0.7 1 " ID_B "\n");
    fail_over(group(s, "m"), "10.0.0.2", 4);
    struct sentinel *apart = load(textf("%s" APART, render(s)));
    ck_assert_str_eq(describe(apart), describe(s));
    member_remove(group(apart, "m")->members);
    ck_assert_str_eq(describe(restart(apart)), describe(apart));
}

TEST(what_we_noted_is_void_once_stock_has_moved_the_master)
{
#define NOTED                                                                                      \
    "#@ format 1\n#@ group m 4 10.0.0.1 6379 " ID_A "\n#@ node m 10.0.0.1 6379 " ID_B " - yes "    \
    "no\n"
    ck_assert(text_has(describe(load(MONITOR NOTED "sentinel config-epoch m 4\n")), ID_B));
    const struct sentinel *s = load(MONITOR NOTED "sentinel config-epoch m 6\n");
    ck_assert(!text_has(describe(s), ID_A) && !text_has(describe(s), ID_B));
    ck_assert_int_eq(s->current_epoch, 6);
}

TEST(no_sentinel_is_loaded_as_two_voters)
{
    const struct sentinel *s =
        load(MONITOR "sentinel known-sentinel m 10.0.0.6 1 " ID_A "\nsentinel myid " ID_A "\n"
                     "sentinel known-sentinel m 10.0.0.7 1 " ID_B "\n"
                     "sentinel known-sentinel m 10.0.0.8 1 " ID_B "\n");
    const struct member *m = group(s, "m")->members;
    ck_assert(m->confirmed && m->peer->vouched && m->next == NULL);
    ck_assert_str_eq(m->peer->id, ID_B);
}

/* The fixtures are never regenerated. */
TEST(a_state_file_of_format_1_loads_whole)
{
    const char *errors;
    struct buf users = {0};
    const struct sentinel *s = try_load("test/fixtures", "format-1.conf", "", &errors);
    ck_assert_str_eq(errors, "");
    ck_assert_str_eq(describe(s),
                     ID_A " epoch=9 names=1,0 announce=(none),7001 peers=(none),a b\n"
                          "group added epochs=0,0 numbers=1,30000,180000,1,0 switches=2,0,1\n"
                          "  auth (none) (none)\n"
                          "  node ::1 6380 ip=::1 run= aof=0 deposed=0\n"
                          "group main epochs=7,8 numbers=3,900,180000,1,0 switches=0,1,0\n"
                          "  auth (none) (none)\n"
                          "  rename CONFIG hidden\n"
                          "  history 0 " ID_B "\n"
                          "  history 1 " ID_C "\n"
                          "  node db2 6379 ip=10.0.0.2 run=" ID_B " aof=1 deposed=0\n"
                          "  node 10.0.0.1 6379 ip=10.0.0.1 run=" ID_C " aof=0 deposed=1\n"
                          "  member 10.0.0.7 26379 " ID_B " vouched=1 stock=0\n"
                          "  member 10.0.0.8 26379 " ID_C " vouched=0 stock=1\n");
    acl_write(s, &users);
    const char *text = take(&users);
    ck_assert(text_has(text, "user admin on") && !text_has(text, "viewer"));
}

static const char *pick(uint64_t *seed, const char *const choices[])
{
    int count = 0;
    while (choices[count] != NULL)
        count++;
    return choices[random_below(seed, count)];
}

#define NAMES WORDS("m", "n", "a b", "#x", "q\"\nport 1")
#define TEXTS WORDS("\"\"", "plain", "\"a b\"", "\"\\nport 1\"", "'\"'", "\"\\xff\\\\\"", "#")
#define HOSTS WORDS("10.0.0.1", "10.0.0.2", "::1", "db1", "db2")
#define IDS WORDS(ID_A, ID_B, ID_C)

static const char *random_setting(uint64_t *seed, const char *name)
{
    switch (random_below(seed, 5)) {
    case 0:
        return textf("%s %s %s", pick(seed, WORDS("auth-pass", "auth-user")), name,
                     pick(seed, TEXTS));
    case 1:
        return textf("rename-command %s %s %s", name, pick(seed, WORDS("CONFIG", "SLAVEOF")),
                     pick(seed, WORDS("CONFIG", "SLAVEOF", "\"a b\"")));
    case 2:
        return textf("%s %s %s", pick(seed, WORDS("fence", "fail-fast", "promote-stale")), name,
                     pick(seed, WORDS("yes", "no")));
    default:
        return textf("%s %s %s",
                     pick(seed, WORDS("down-after-milliseconds", "failover-timeout",
                                      "parallel-syncs", "master-reboot-down-after-period")),
                     name, pick(seed, WORDS("1", "500", "30000")));
    }
}

static const char *random_global(uint64_t *seed)
{
    if (random_below(seed, 2))
        return textf("%s %s", pick(seed, WORDS("sentinel-pass", "sentinel-user")),
                     pick(seed, TEXTS));
    return pick(seed, WORDS("resolve-hostnames yes", "resolve-hostnames no", "announce-port 0",
                            "announce-port 9", "announce-ip ::1", "announce-ip \"\""));
}

static void change_members(uint64_t *seed, struct group *g)
{
    const char *id = pick(seed, IDS);
    struct member *m = member_add(g, id, str_of("10.0.0.7"), (uint16_t)id[0]);
    m->confirmed = true;
    m->peer->vouched = random_below(seed, 2);
    m->peer->stock = random_below(seed, 2);
    if (random_below(seed, 4) == 0)
        member_remove(m);
}

static void change_nodes(uint64_t *seed, struct group *g)
{
    struct node *n = node_add(g, str_of(pick(seed, HOSTS)), 6379);
    str_to_id(str_of(pick(seed, IDS)), n->run_id);
    str_to_id(str_of(pick(seed, IDS)), g->history.ids[random_below(seed, HISTORY_IDS)]);
    if (n->address.named)
        str_to_ip(str_of("10.1.1.1"), n->address.ip);
    n->had_aof = random_below(seed, 2);
    n->was_master = random_below(seed, 2);
    n->reserved = n != g->master && random_below(seed, 2);
}

static void change_something(uint64_t *seed, struct sentinel *s)
{
    const char *name = pick(seed, NAMES);
    struct group *g = group(s, name);
    const int kind = random_below(seed, 9);
    if (g == NULL)
        group_add(s, str_of(name), str_of(pick(seed, HOSTS)), 6379);
    else if (kind == 0)
        group_remove(g);
    else if (kind == 1)
        fail_over(g, pick(seed, HOSTS), s->current_epoch + 1);
    else if (kind == 2)
        change_members(seed, g);
    else if (kind == 3)
        change_nodes(seed, g);
    else if (kind == 4)
        ck_assert_str_eq(set(s, NULL, random_global(seed)), "");
    else if (kind == 5)
        ck_assert_str_eq(set(s, g, textf("quorum %d", 1 + random_below(seed, 3))), "");
    else
        ck_assert_str_eq(set(s, g, random_setting(seed, "")), "");
}

/* Spreads lines over the file, an included file and the options, which it returns. */
static const char *write_random_files(uint64_t *seed)
{
    const char *part[4] = {random_below(seed, 2) ? APART : "", "", "", ""};
    for (int i = 0; i < 12; i++) {
        const char *name = i % 2 ? "m" : "n";
        const char *line = i < 2   ? textf("monitor %s 10.0.0.1 6379 2", name)
                           : i < 9 ? random_setting(seed, name)
                                   : random_global(seed);
        const int place = random_below(seed, 4);
        part[place] = textf("%ssentinel %s\n", part[place], line);
    }
    put("conf", textf("%sinclude inc\n%s", part[0], part[2]));
    put("inc", part[1]);
    put("state", "");
    return part[3];
}

TEST(whatever_is_saved_loads_again_to_the_same_state)
{
    for (int round = 0; round < 500; round++) {
        const void *mark = scratch_mark();
        uint64_t seed = (uint64_t)round;
        const char *options = write_random_files(&seed);
        struct sentinel *s = load_with(options);
        for (int life = 0; life < 4; life++) {
            for (int i = random_below(&seed, 25); i > 0; i--)
                change_something(&seed, s);
            save(s);
            struct sentinel *again = load_with(options);
            ck_assert_msg(text_is(describe(again), describe(s)), "seed %d: saved\n%s\nloaded\n%s",
                          round, describe(s), describe(again));
            discard(s);
            s = again;
        }
        discard(s);
        scratch_release(mark);
    }
}

TEST(ten_thousand_masters_load_and_save)
{
    struct buf text = {0};
    for (int i = 0; i < 10000; i++)
        buf_printf(&text,
                   "sentinel monitor m%d 10.0.0.1 %d 2\nsentinel known-replica m%d 10.0.0.2 1\n"
                   "sentinel known-sentinel m%d 10.0.0.7 1 " ID_B "\n",
                   i, i + 1, i, i);
    struct sentinel *s = load(take(&text));
    ck_assert_uint_eq(s->group_count, 10000);
    ck_assert(text_is(describe(restart(s)), describe(s)));
}
