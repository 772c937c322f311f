/* Users and their rules, and the hash under their passwords. */
#include "acl.h"
#include "harness_base.h"
#include "suites.h"

#include <string.h>

static struct sentinel sentinel;

static void finish(void *s)
{
    acl_free(s);
}

static void start(void)
{
    acl_init(&sentinel);
    harness_defer(finish, &sentinel);
}

static const char *taken(struct buf *b)
{
    const char *text = textf("%s", buf_str(b).data);
    buf_free(b);
    return text;
}

/* Applies "NAME RULE..." and returns the error, or "". */
static const char *apply(bool loading, const char *line)
{
    struct words w = {0};
    struct buf error = {0};
    ck_assert(words_split(&w, str_of(line)));
    const bool applied = (loading ? acl_load : acl_set)(&sentinel, w.word, w.count, &error);
    ck_assert(applied == (error.size == 0));
    words_free(&w);
    return taken(&error);
}

static const struct user *user(const char *name)
{
    return acl_find(&sentinel, str_of(name));
}

static const char *described(const char *name)
{
    struct buf line = {0};
    acl_describe(user(name), &line);
    return taken(&line);
}

static const char *written(void)
{
    struct buf lines = {0};
    acl_write(&sentinel, &lines);
    return taken(&lines);
}

static bool admits(const char *name, const char *password)
{
    return acl_admits(user(name), str_of(password));
}

static bool allows(const char *name, const char *command)
{
    return user(name)->allowed[command_find(str_of(command)) - command_table];
}

static const char *hex_digest(struct str text)
{
    uint8_t digest[SHA256_SIZE];
    struct buf hex = {0};
    sha256(text, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        buf_printf(&hex, "%02x", digest[i]);
    return taken(&hex);
}

TEST(sha256_gives_the_standards_digests)
{
    ck_assert_str_eq(hex_digest(str_of("")),
                     "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    ck_assert_str_eq(hex_digest(str_of("abc")),
                     "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    ck_assert_str_eq(hex_digest(str_of("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq")),
                     "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    const char *million = memset(scratch(1000000), 'a', 1000000);
    ck_assert_str_eq(hex_digest((struct str){million, 1000000}),
                     "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");

    /* Every length of padding, against another implementation. */
    uint8_t digests[200][SHA256_SIZE];
    for (size_t size = 0; size < COUNT(digests); size++)
        sha256((struct str){million, size}, digests[size]);
    ck_assert_str_eq(hex_digest((struct str){(const char *)digests, sizeof digests}),
                     "752c007f38611cfbf5fa42cb1cea3d8e086491c844d0cc4defd632cb81423506");
}

TEST(every_command_is_found_by_its_name)
{
    for (size_t i = 0; i < command_count; i++) {
        ck_assert_ptr_eq(command_find(str_of(command_table[i].name)), &command_table[i]);
        ck_assert(i == 0 || strcmp(command_table[i - 1].name, command_table[i].name) < 0);
    }
    ck_assert_ptr_eq(command_find(str_of("PiNg")), command_find(str_of("ping")));
    ck_assert_ptr_null(command_find((struct str){"ping\0x", 6}));
}

TEST(passwords_are_added_and_removed_plain_or_hashed)
{
    start();
    ck_assert_str_eq(apply(false, textf("a >one #%s", hex_digest(str_of("two")))), "");
    ck_assert(!admits("a", "one"));
    ck_assert_str_eq(apply(false, "a on"), "");
    ck_assert(admits("a", "one") && admits("a", "two"));
    ck_assert(!admits("a", "") && !admits("a", "on") && !admits("nobody", "one"));
    ck_assert_str_eq(apply(false, textf("a <two !%s >three", hex_digest(str_of("one")))), "");
    ck_assert(!admits("a", "one") && !admits("a", "two") && admits("a", "three"));
    ck_assert_str_eq(apply(false, "a nopass"), "");
    ck_assert(admits("a", "anything"));
    ck_assert_str_eq(apply(false, "a resetpass"), "");
    ck_assert(!admits("a", "three") && !admits("a", ""));
}

TEST(later_command_rules_override_earlier_ones)
{
    start();
    ck_assert_str_eq(apply(false, "a +@all -@admin +SENTINEL|Master -client +client|id"), "");
    ck_assert(allows("a", "ping") && allows("a", "sentinel|master") && allows("a", "client|id"));
    ck_assert(!allows("a", "sentinel|masters") && !allows("a", "client|setname"));
    ck_assert_str_eq(apply(false, "a nocommands +sentinel -sentinel|set +@read +client|pause"), "");
    ck_assert(allows("a", "sentinel|masters") && !allows("a", "sentinel|set"));
    ck_assert(!allows("a", "ping"));
}

TEST(channels_match_by_glob_and_patterns_only_literally)
{
    start();
    ck_assert_str_eq(apply(false, "a &+s*"), "");
    ck_assert(acl_allows_topic(user("a"), TOPIC_CHANNEL, str_of("+sdown")));
    ck_assert(!acl_allows_topic(user("a"), TOPIC_CHANNEL, str_of("-sdown")));
    ck_assert(acl_allows_topic(user("a"), TOPIC_PATTERN, str_of("+s*")));
    ck_assert(!acl_allows_topic(user("a"), TOPIC_PATTERN, str_of("+sd*")));
    ck_assert_str_eq(apply(false, "a allchannels"), "");
    ck_assert(acl_allows_topic(user("a"), TOPIC_PATTERN, str_of("+sd*")));
}

TEST(a_rule_that_cannot_be_enforced_changes_nothing)
{
    static const char *const bad[] = {"secret", "+get",   "+@nothing",       "+sentinel|nothing",
                                      "#12",    "<other", "\"(+ping ~*)\"",  "+ping|argument",
                                      "%X~k",   "+",      "\"&a\\nuser b\"", "allchannels &x"};
    start();
    ck_assert_str_eq(apply(false, "a on >p +ping ~k %R~r alldbs db=0,1 sanitize-payload"), "");
    const char *before = described("a");
    for (size_t i = 0; i < COUNT(bad); i++) {
        ck_assert(text_has(apply(false, textf("a off >q +@all %s", bad[i])), "SETUSER modifier"));
        ck_assert_str_eq(described("a"), before);
        const char *error = apply(true, textf("b on %s", bad[i]));
        ck_assert(*error != '\0' && !text_has(error, "secret") && !text_has(error, "other"));
        ck_assert_ptr_null(user("b"));
    }
}

TEST(whatever_is_written_loads_as_the_same_user)
{
    static const char *const rules[] = {
        "on",        "off",       ">p",         ">q",     "nopass",         "reset",
        "+@all",     "-@all",     "-@admin",    "+@fast", "-@slow",         "+ping",
        "-ping",     "+client",   "-client|id", "&a*",    "'&\"q'",         "allchannels",
        "+sentinel", "-sentinel", "+@admin",    "~k",     "+sentinel|myid", "resetchannels"};
    uint64_t seed = 2;
    start();
    for (int round = 0; round < 1000; round++) {
        apply(false, textf("a %s", rules[random_below(&seed, COUNT_OF(rules))]));
        const char *saved = described("a") + strlen("user a");
        ck_assert_str_eq(apply(true, textf("b%s", saved)), "");
        ck_assert_str_eq(described("b") + strlen("user b"), saved);
        ck_assert_mem_eq(user("a")->allowed, user("b")->allowed, sizeof user("a")->allowed);
        acl_remove(&sentinel, acl_find(&sentinel, str_of("b")));
    }
}

TEST(requirepass_closes_an_open_default_user_and_is_not_written)
{
    start();
    ck_assert_str_eq(apply(true, "default on nopass ~* &* +@all"), "");
    acl_require_password(&sentinel, "old");
    ck_assert(!acl_is_open(&sentinel) && admits("default", "old"));
    acl_require_password(&sentinel, "new");
    ck_assert(admits("default", "new") && !admits("default", "old"));
    ck_assert_str_eq(written(), "");
    ck_assert(!acl_edited(&sentinel));
}

TEST(a_default_user_with_its_own_password_keeps_it)
{
    start();
    ck_assert_str_eq(apply(true, "default on >own +@all"), "");
    acl_require_password(&sentinel, "other");
    acl_require_password(&sentinel, NULL);
    ck_assert(admits("default", "own") && !admits("default", "other"));
    ck_assert(text_has(apply(true, "default on nopass"), "Duplicate user"));
}
