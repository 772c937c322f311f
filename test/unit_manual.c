/* Keeps the manual in step with the daemon, in both directions. */
#include "acl.h"
#include "harness_base.h"
#include "store.h"
#include "suites.h"

#include <stdlib.h>
#include <string.h>

/* Each line that a script prints, sorted and once. */
static const char *lines_of(const char *script)
{
    const char *path = textf("%s/output", harness_folder());
    /* NOLINTNEXTLINE(cert-env33-c): the scripts are this file's own */
    ck_assert_int_eq(system(textf("{ %s; } | LC_ALL=C sort -u >'%s'", script, path)), 0);
    ck_assert_msg(*file_text(path) != '\0', "no output from: %s", script);
    return file_text(path);
}

static const char *sorted(const char *lines)
{
    const char *path = textf("%s/lines", harness_folder());
    file_put(path, "%s", lines);
    return lines_of(textf("cat '%s'", path));
}

static void check_within(const char *some, const char *all, const char *complaint)
{
    for (struct str rest = str_of(some); rest.size > 0;) {
        const struct str line = str_cut(&rest, '\n');
        ck_assert_msg(text_has(textf("\n%s", all), textf("\n%.*s\n", (int)line.size, line.data)),
                      "%s: %.*s", complaint, (int)line.size, line.data);
    }
}

static void check_same(const char *daemon, const char *manual)
{
    check_within(daemon, manual, "not in the manual");
    check_within(manual, daemon, "only in the manual");
}

/* A script that prints the heads of the items in one section of a page. */
static const char *items(const char *page, const char *section)
{
    return textf("sed -n '/^.Sh %s/,/^.Sh /s/^.It //p' man/%s", section, page);
}

TEST(the_manual_has_every_command_and_marks_the_guarded_ones)
{
    const char *names = "";
    for (const struct command *c = command_table; c < command_table + command_count; c++)
        if (c->run != NULL)
            names = textf("%s%s%s\n", names, c->name, c->traits & TRAIT_GUARDED ? "!" : "");
    check_same(sorted(names),
               lines_of(textf("%s | sed -E 's/^Ic //; s/ [A-Z][a-z] .*guarded$|( Pq guarded)$/!/; "
                              "s/ [A-Z][a-z] .*//' | tr 'A-Z ' 'a-z|'",
                              items("sentinel.7", "COMMANDS"))));
}

static const char *directive_name(const struct setting *t)
{
    return textf("%s%s", t->flags & PREFIXED ? "sentinel " : "", t->name);
}

/* The table of directives is private to load.c, so it is read from there. */
TEST(the_manual_has_every_directive)
{
    const char *names =
        lines_of("sed -nE 's/^ *\\{\"([a-z-]+)\", PLACE_([A-Z]+),.*/\\2 \\1/p' load.c | "
                 "sed 's/^BARE //; s/^SENTINEL/sentinel/; s/^COMMENT/#@/'");
    for (size_t i = 1; i < setting_count; i++) /* the quorum is part of the monitor line */
        names = textf("%s%s\n", names, directive_name(&setting_table[i]));
    check_same(sorted(names),
               lines_of("sed -nE 's/ (Ar|Cm) .*//; s/^.It Ic //p' man/sentinel.conf.5"));
}

static const char *default_of(const struct setting *t)
{
    if (t->choices == NULL)
        return textf("%lld", (long long)t->initial);
    struct str rest = str_of(t->choices), choice = {0};
    for (int64_t i = 0; i <= t->initial; i++)
        choice = str_cut(&rest, '|');
    return textf("%.*s", (int)choice.size, choice.data);
}

TEST(the_manual_gives_every_default)
{
    const char *page = file_text("man/sentinel.conf.5");
    for (const struct setting *t = setting_table + 1; t < setting_table + setting_count; t++) {
        if (t->type > TYPE_CHOICE)
            continue;
        const char *item = strstr(page, textf("\n.It Ic %s ", directive_name(t)));
        ck_assert_msg(item != NULL, "not in the manual: %s", t->name);
        const char *end = strstr(item + 1, "\n.It ");
        const char *text = textf("%.*s\n", end != NULL ? (int)(end - item) : -1, item);
        const char *value = default_of(t);
        /* These stand for "not set". */
        if (!text_has(text, "Default:") && (t->initial < 0 || *value == '\0' || *value == '0'))
            continue;
        ck_assert_msg(text_has(text, textf("Default: %s.\n", value)), "the default of %s is %s",
                      t->name, value);
    }
}

TEST(the_manual_has_every_event)
{
    check_same(lines_of("grep -ohE '\"[-+][a-z]{2}[a-z-]*\"' *.c | tr -d '\"'"),
               lines_of(textf("%s | tr ' ' '\\n' | grep '^[-+]'", items("sentinel.7", "EVENTS"))));
}

TEST(the_manual_has_every_metric)
{
    check_same(lines_of("sed -nE 's/^ *\\{\"([a-z_]+)\", \"[A-Z].*/\\1/p' status.c"),
               lines_of(textf("%s | cut -d' ' -f2", items("sentinel.8", "METRICS"))));
}

TEST(the_manual_gives_the_limits_that_the_headers_state)
{
    static const struct {
        const char *what;
        int value;
        const char *unit;
    } limits[] = {
        {"Replicas of a master", NODES_MAX - 1, ""},
        {"Peers of a master", MEMBERS_MAX, ""},
        {"Host name", HOST_BYTES_MAX, " bytes"},
        {"Request", RESP_REQUEST_BYTES_MAX >> 10, " KiB"},
        {"Words in a request", RESP_REQUEST_WORDS_MAX, ""},
        {"Request before login", RESP_STRANGER_BYTES_MAX >> 10, " KiB"},
        {"Words before login", RESP_STRANGER_WORDS_MAX, ""},
        {"Reply from a server or peer", RESP_REPLY_BYTES_MAX >> 20, " MiB"},
        {"Nesting of a reply", RESP_DEPTH_MAX, ""},
        {"Unsent events to a subscriber", SUBSCRIBER_BACKLOG_BYTES_MAX >> 20, " MiB"},
        {"Subscriptions of a client", SUBSCRIPTIONS_MAX, ""},
        {"Channel, pattern or client name", TOPIC_BYTES_MAX, " bytes"},
        {"Different channels, among all clients", CHANNELS_MAX, ""},
        {"Different patterns, among all clients", PATTERNS_MAX, ""},
        {"Users", USERS_MAX, ""},
        {"Rules of a user", USER_RULE_BYTES_MAX >> 10, " KiB"},
    };
    for (int i = 0; i < COUNT_OF(limits); i++) {
        const char *row =
            textf(".It %s Ta %d%s Ta ", limits[i].what, limits[i].value, limits[i].unit);
        ck_assert_msg(text_has(file_text("man/sentinel.7"), row), "not in the manual: %s", row);
    }
}
