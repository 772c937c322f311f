/* A configuration is refused with a cause, or else what we save from it loads again and means the
 * same. The input has up to three parts, separated by form feeds: the file, the content of any
 * other file that it names, and lines of words for SENTINEL SET and SENTINEL CONFIG SET. */
#include "fuzz.h"
#include "group.h"

#include <inttypes.h>
#include <stdio.h>

static bool load(struct sentinel *s, struct os *os, struct buf *errors)
{
    const struct config_source source = {.path = FUZZ_CONFIG_PATH, .options = str_of("")};
    sentinel_init(s, os, NULL);
    const bool loaded = config_load(s, &source, errors);
    REQUIRE(loaded || errors->size > 0);
    return loaded;
}

static struct buf meaning(const struct sentinel *s)
{
    struct buf out = {0};
    const struct str everything = str_of("*");
    buf_printf(&out, "%s %" PRId64 " %" PRId64 "\n", s->id, s->current_epoch, s->settings.port);
    buf_add_word(&out, str_of(s->settings.requirepass));
    config_get(s, &everything, 1, &out);
    for (size_t i = 0; i < s->group_count; i++) {
        const struct group *g = s->groups[i];
        const struct group_settings *set = &g->settings;
        const int64_t numbers[] = {g->master->address.port,
                                   g->config_epoch,
                                   g->vote_epoch,
                                   set->quorum,
                                   set->down_after_ms,
                                   set->failover_timeout_ms,
                                   set->parallel_syncs,
                                   set->fail_fast,
                                   set->fence};
        const char *const texts[] = {g->name, g->master->address.host, set->auth_user,
                                     set->auth_pass, set->notification_script};
        for (size_t k = 0; k < COUNT(numbers); k++)
            buf_printf(&out, " %" PRId64, numbers[k]);
        for (size_t k = 0; k < COUNT(texts); k++)
            buf_add_word(&out, str_of(texts[k]));
        size_t nodes = 0, members = 0;
        for (const struct node *n = g->nodes; n != NULL; n = n->next)
            nodes++;
        for (const struct member *m = g->members; m != NULL; m = m->next)
            members++;
        buf_printf(&out, " %zu %zu\n", nodes, members);
    }
    return out;
}

static void require_same(const char *what, struct buf before, struct buf after)
{
    if (!fuzz_same(buf_str(&before), buf_str(&after))) {
        fprintf(stderr, "before:\n%s\nafter:\n%s\n", before.data, after.data);
        fuzz_fail(__FILE__, __LINE__, what);
    }
    buf_free(&before);
    buf_free(&after);
}

/* A line that starts with the name of a master is for that master. */
static void apply(struct sentinel *s, struct str line)
{
    struct words words = {0};
    if (words_split(&words, line) && words.count >= 2) {
        struct group *g = group_find(s, words.word[0]);
        const size_t skipped = g != NULL;
        struct buf before = meaning(s), error = {0};
        if (config_set(s, g, words.word + skipped, words.count - skipped, &error))
            buf_free(&before);
        else
            require_same("a refused SET changes nothing", before, meaning(s));
        buf_free(&error);
    }
    words_free(&words);
}

void fuzz_one(struct str input)
{
    struct os os = {.config = str_cut(&input, '\f')};
    os.other = str_cut(&input, '\f');
    struct sentinel first, second;
    struct buf errors = {0}, saved = {0};
    if (load(&first, &os, &errors)) {
        while (input.size > 0)
            apply(&first, str_cut(&input, '\n'));
        config_render(&first, &saved);
        os.saved_path = config_state_path(&first);
        os.saved = buf_str(&saved);
        if (!load(&second, &os, &errors)) {
            fprintf(stderr, "%s\n%s", saved.data, errors.data);
            fuzz_fail(__FILE__, __LINE__, "what is saved loads again");
        }
        require_same("what is saved means the same", meaning(&first), meaning(&second));
        sentinel_free(&second);
    }
    sentinel_free(&first);
    buf_free(&errors);
    buf_free(&saved);
}
