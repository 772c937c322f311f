/* Each line is a user's name and rules. A refused line changes nothing, and the users that we save
 * load again with the same rights. */
#include "acl.h"
#include "fuzz.h"

#include <string.h>

static void take_line(struct sentinel *s, const struct words *words, bool as_command)
{
    struct buf before = {0}, after = {0}, error = {0};
    acl_write(s, &before);
    if (!(as_command ? acl_set : acl_load)(s, words->word, words->count, &error)) {
        acl_write(s, &after);
        REQUIRE(error.size > 0 && fuzz_same(buf_str(&before), buf_str(&after)));
    }
    buf_free(&before);
    buf_free(&after);
    buf_free(&error);
}

void fuzz_one(struct str input)
{
    struct sentinel first = {0}, second = {0};
    struct words words = {0};
    struct buf saved = {0}, again = {0}, error = {0};
    acl_init(&first);
    acl_init(&second);
    for (bool as_command = false; input.size > 0; as_command = true)
        if (words_split(&words, str_cut(&input, '\n')) && words.count > 0)
            take_line(&first, &words, as_command);

    acl_write(&first, &saved);
    for (struct str rest = buf_str(&saved); rest.size > 0;) {
        REQUIRE(words_split(&words, str_cut(&rest, '\n')) && words.count >= 2);
        REQUIRE(str_equal(words.word[0], "user"));
        REQUIRE(acl_load(&second, words.word + 1, words.count - 1, &error));
        const struct user *old = acl_find(&first, words.word[1]);
        const struct user *loaded = acl_find(&second, words.word[1]);
        REQUIRE(old != NULL && loaded != NULL);
        REQUIRE(old->enabled == loaded->enabled && old->nopass == loaded->nopass);
        REQUIRE(memcmp(old->allowed, loaded->allowed, sizeof old->allowed) == 0);
    }
    acl_write(&second, &again);
    REQUIRE(fuzz_same(buf_str(&saved), buf_str(&again)));

    acl_free(&first);
    acl_free(&second);
    words_free(&words);
    buf_free(&saved);
    buf_free(&again);
}
