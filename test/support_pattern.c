#include "support_pattern.h"

#include <check.h>
#include <regex.h>

static bool search(const char *pattern, const char *text, regmatch_t *last_group)
{
    enum { GROUPS_MAX = 8 };
    regex_t compiled;
    regmatch_t groups[GROUPS_MAX];
    ck_assert_int_eq(regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE), 0);
    const bool found = regexec(&compiled, text, GROUPS_MAX, groups, 0) == 0;
    if (found && last_group)
        *last_group = groups[compiled.re_nsub];
    regfree(&compiled);
    return found;
}

bool pattern_matches(const char *pattern, const char *text)
{
    return search(pattern, text, NULL);
}

const char *pattern_replace(const char *text, const char *pattern, const char *with)
{
    regmatch_t at;
    if (!search(pattern, text, &at))
        return text;
    return textf("%.*s%s%s", (int)at.rm_so, text, with,
                 pattern_replace(text + at.rm_eo, pattern, with));
}

const char *reply_lines(const struct reply *reply, bool types_only)
{
    if (reply->type == REPLY_NULL)
        return textf("%.*s\n", (int)reply->raw_length - 2, reply->raw);
    const char *text = textf("%c%s\n", reply->type, types_only ? "" : reply->text);
    for (int i = 0; i < reply->count; i++)
        text = textf("%s%s", text, reply_lines(reply_at(reply, i), types_only));
    return reply->count ? textf("%send\n", text) : pattern_replace(text, "(\r)", "");
}
