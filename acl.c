#include "acl.h"

#include <stdlib.h>

enum { BLOCK_SIZE = 64, HASH_DIGITS = 2 * SHA256_SIZE };

struct acl {
    struct user *users, *fallback;
    size_t count;
    bool edited;
};

const struct category acl_categories[] = {
    {"keyspace", 0},
    {"read", 0},
    {"write", 0},
    {"set", 0},
    {"sortedset", 0},
    {"list", 0},
    {"hash", 0},
    {"string", 0},
    {"bitmap", 0},
    {"hyperloglog", 0},
    {"geo", 0},
    {"stream", 0},
    {"pubsub", TRAIT_PUBSUB},
    {"admin", TRAIT_ADMIN},
    {"fast", TRAIT_FAST},
    {"slow", TRAIT_SLOW},
    {"blocking", 0},
    {"dangerous", TRAIT_DANGEROUS},
    {"connection", TRAIT_CONNECTION},
    {"transaction", 0},
    {"scripting", 0},
};
const size_t acl_category_count = COUNT(acl_categories);

/* Stock has these and we do not, so rules that name them hold as they are. */
static const char absent_commands[] =
    "acl|dryrun acl|genpass acl|load acl|log acl|save client|caching client|getredir client|pause "
    "client|reply client|trackinginfo client|unblock client|unpause command|getkeys "
    "command|getkeysandflags reset spublish ssubscribe sunsubscribe ";

static uint32_t rotate(uint32_t word, int bits)
{
    return word >> bits | word << (32 - bits);
}

/* FIPS 180-4, section 6.2.2. */
static void sha256_block(uint32_t state[8], const uint8_t block[BLOCK_SIZE])
{
    static const uint32_t k[64] = {
        0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4,
        0xab1c5ed5, 0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe,
        0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f,
        0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
        0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc,
        0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b,
        0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116,
        0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
        0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
        0xc67178f2};
    uint32_t w[64] = {0}, v[8];
    for (int i = 0; i < BLOCK_SIZE; i++)
        w[i / 4] = w[i / 4] << 8 | block[i];
    for (int t = 16; t < 64; t++)
        w[t] = w[t - 16] + (rotate(w[t - 15], 7) ^ rotate(w[t - 15], 18) ^ w[t - 15] >> 3) +
               w[t - 7] + (rotate(w[t - 2], 17) ^ rotate(w[t - 2], 19) ^ w[t - 2] >> 10);
    memcpy(v, state, sizeof v);
    for (int t = 0; t < 64; t++) {
        const uint32_t t1 = v[7] + (rotate(v[4], 6) ^ rotate(v[4], 11) ^ rotate(v[4], 25)) +
                            ((v[4] & v[5]) ^ (~v[4] & v[6])) + k[t] + w[t];
        const uint32_t t2 = (rotate(v[0], 2) ^ rotate(v[0], 13) ^ rotate(v[0], 22)) +
                            ((v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]));
        memmove(v + 1, v, sizeof v - sizeof *v);
        v[4] += t1;
        v[0] = t1 + t2;
    }
    for (int i = 0; i < 8; i++)
        state[i] += v[i];
}

void sha256(struct str text, uint8_t digest[SHA256_SIZE])
{
    uint32_t state[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                         0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
    const size_t padded = (text.size + 8) / BLOCK_SIZE * BLOCK_SIZE + BLOCK_SIZE;
    uint8_t block[BLOCK_SIZE];
    for (size_t i = 0; i < padded; i++) {
        uint8_t byte = i == text.size ? 0x80 : 0;
        if (i < text.size)
            byte = (uint8_t)text.data[i];
        else if (i >= padded - 8)
            byte = (uint8_t)((uint64_t)text.size * 8 >> 8 * (padded - 1 - i));
        block[i % BLOCK_SIZE] = byte;
        if (i % BLOCK_SIZE == BLOCK_SIZE - 1)
            sha256_block(state, block);
    }
    for (int i = 0; i < SHA256_SIZE; i++)
        digest[i] = (uint8_t)(state[i / 4] >> (24 - 8 * (i % 4)));
}

static struct str hash_password(struct str password, char hex[HASH_DIGITS])
{
    uint8_t digest[SHA256_SIZE];
    sha256(password, digest);
    for (int i = 0; i < HASH_DIGITS; i++)
        hex[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    return (struct str){hex, HASH_DIGITS};
}

/* Whether it can stand in a list. */
static bool is_word(struct str text)
{
    for (size_t i = 0; i < text.size; i++)
        if (strchr(" \t\r\n\v\f", text.data[i]) != NULL)
            return false;
    return true;
}

/* Finds the item that reads `word` after its first `skipped` bytes. */
static const char *list_find(struct str list, size_t skipped, struct str word)
{
    while (list.size > 0) {
        const struct str item = str_cut(&list, ' ');
        if (str_same(str_skip(item, skipped), word))
            return item.data;
    }
    return NULL;
}

static bool list_remove(struct buf *list, size_t skipped, struct str word)
{
    const char *item = list_find(buf_str(list), skipped, word);
    if (item == NULL)
        return false;
    const size_t start = (size_t)(item - list->data), size = skipped + word.size + 1;
    list->size -= size;
    memmove(list->data + start, item + size, list->size - start + 1);
    return true;
}

static void list_add(struct buf *list, struct str word)
{
    if (list_find(buf_str(list), 0, word) != NULL)
        return;
    buf_add(list, word);
    buf_put(list, " ");
}

const struct category *acl_category(struct str name)
{
    for (size_t i = 0; i < acl_category_count; i++)
        if (str_is(name, acl_categories[i].name))
            return &acl_categories[i];
    return NULL;
}

/* Each of these applies one kind of rule, and returns the cause of a failure or NULL. */

static const char *set_password(struct user *u, struct str rule)
{
    char hex[HASH_DIGITS];
    const char sign = rule.data[0];
    struct str hash = str_skip(rule, 1);
    if (sign == '>' || sign == '<')
        hash = hash_password(hash, hex);
    bool valid = hash.size == HASH_DIGITS;
    for (size_t i = 0; valid && i < hash.size; i++)
        valid = hash.data[i] != '\0' && strchr("0123456789abcdef", hash.data[i]) != NULL;
    if (!valid)
        return "The password hash must be exactly 64 characters and contain only lowercase "
               "hexadecimal characters";
    if (sign == '>' || sign == '#')
        list_add(&u->hashes, hash);
    else if (!list_remove(&u->hashes, 0, hash))
        return "The password you are trying to remove from the user does not exist";
    u->nopass = u->borrowed = false;
    return NULL;
}

static const char *set_pattern(struct buf *list, struct str rule, const char *everything,
                               const char *needless)
{
    if (!is_word(rule))
        return "Syntax error";
    if (str_equal(rule, everything))
        buf_free(list);
    else if (list_find(buf_str(list), 0, str_of(everything)) != NULL)
        return needless;
    list_add(list, rule);
    return NULL;
}

static const char *set_commands(struct user *u, struct str typed)
{
    static const char unknown[] = "Unknown command or category name in ACL";
    char folded[64];
    if (typed.size > sizeof folded)
        return unknown;
    for (size_t i = 0; i < typed.size; i++)
        folded[i] = lower(typed.data[i]);
    const struct str rule = {folded, typed.size}, name = str_skip(rule, 1);
    const struct command *command = command_find(name);
    const bool all = str_equal(name, "@all");
    const struct category *category =
        str_starts(name, "@") ? acl_category(str_skip(name, 1)) : NULL;
    if (!all && command == NULL && category == NULL &&
        list_find(str_of(absent_commands), 0, name) == NULL)
        return unknown;
    for (size_t i = 0; i < command_count; i++)
        if (all || (command != NULL && command_covers(command, &command_table[i])) ||
            (category != NULL && (category->trait & command_table[i].traits) != 0))
            u->allowed[i] = typed.data[0] == '+';
    if (all)
        buf_free(&u->rules);
    list_remove(&u->rules, 1, name);
    list_add(&u->rules, rule);
    return NULL;
}

static bool set_switch(struct user *u, struct str rule)
{
    if (str_is(rule, "on") || str_is(rule, "off")) {
        u->enabled = str_is(rule, "on");
    } else if (str_is(rule, "nopass") || str_is(rule, "resetpass")) {
        buf_free(&u->hashes);
        u->nopass = str_is(rule, "nopass");
        u->borrowed = false;
    } else if (str_is(rule, "resetkeys")) {
        buf_free(&u->keys);
    } else if (str_is(rule, "resetchannels")) {
        buf_free(&u->channels);
    } else {
        return false;
    }
    return true;
}

static const char *set_rule(struct user *u, struct str rule)
{
    /* Those that stand for nothing concern data, of which we have none. */
    static const char *const shorthands[][2] = {
        {"reset", "off resetpass resetkeys resetchannels -@all"},
        {"allkeys", "~*"},
        {"allchannels", "&*"},
        {"allcommands", "+@all"},
        {"nocommands", "-@all"},
        {"sanitize-payload", ""},
        {"skip-sanitize-payload", ""},
        {"alldbs", ""},
        {"resetdbs", ""},
        {"clearselectors", ""},
    };
    for (size_t i = 0; i < COUNT(shorthands); i++) {
        if (!str_is(rule, shorthands[i][0]))
            continue;
        for (struct str rest = str_of(shorthands[i][1]); rest.size > 0;)
            set_rule(u, str_cut(&rest, ' '));
        return NULL;
    }
    if (rule.size == 0 || set_switch(u, rule) || str_starts(rule, "db="))
        return NULL;
    switch (rule.data[0]) {
    case '>':
    case '<':
    case '#':
    case '!':
        return set_password(u, rule);
    case '+':
    case '-':
        return set_commands(u, rule);
    case '%':
    case '~':
        if (!glob_match(str_of("~*"), rule, true) && !glob_match(str_of("%[rw]~*"), rule, true) &&
            !glob_match(str_of("%[rw][rw]~*"), rule, true))
            return "Syntax error";
        return set_pattern(&u->keys, rule, "~*",
                           "Adding a pattern after the * pattern (or the 'allkeys' flag) is not "
                           "valid and does not have any effect. Try 'resetkeys' to start with an "
                           "empty list of patterns");
    case '&':
        return set_pattern(&u->channels, rule, "&*",
                           "Adding a pattern after the * pattern (or the 'allchannels' flag) is "
                           "not valid and does not have any effect. Try 'resetchannels' to start "
                           "with an empty list of channels");
    case '(':
        return "Selectors are not supported; give the user one set of rules";
    default:
        return "Syntax error";
    }
}

static void clear(struct user *u)
{
    buf_free(&u->hashes);
    buf_free(&u->keys);
    buf_free(&u->channels);
    buf_free(&u->rules);
}

static struct user duplicate(const struct user *u)
{
    struct user copy = *u;
    struct buf *lists[] = {&copy.hashes, &copy.keys, &copy.channels, &copy.rules};
    for (size_t i = 0; i < COUNT(lists); i++) {
        const struct str list = buf_str(lists[i]);
        *lists[i] = (struct buf){0};
        buf_add(lists[i], list);
    }
    return copy;
}

static struct user *insert(struct acl *acl, struct str name)
{
    struct user *u = must_alloc(sizeof *u), **at = &acl->users;
    u->name = must_copy(name);
    while (*at != NULL && strcmp((*at)->name, u->name) < 0)
        at = &(*at)->next;
    u->next = *at;
    acl->count++;
    return *at = u;
}

/* Applies all of the rules or none. On failure it returns the cause, and `at` is the word. */
static const char *change(struct sentinel *s, const struct str *words, size_t count, bool loading,
                          size_t *at)
{
    struct user *u = acl_find(s, words[0]);
    *at = 0;
    if (!is_word(words[0]))
        return "Usernames can't contain spaces or null characters";
    if (u == NULL && s->acl->count == USERS_MAX)
        return "Too many users";
    if (u != NULL && loading && u->loaded)
        return "Duplicate user found. A user can only be defined once in config files";
    struct user draft = u != NULL ? duplicate(u) : (struct user){0};
    if (u == NULL || loading)
        set_rule(&draft, str_of("reset"));
    for (*at = 1; *at < count; ++*at) {
        const char *cause = set_rule(&draft, words[*at]);
        if (draft.hashes.size + draft.keys.size + draft.channels.size > USER_RULE_BYTES_MAX)
            cause = "Too many passwords and patterns";
        if (cause != NULL) {
            clear(&draft);
            return cause;
        }
    }
    if (u == NULL)
        u = insert(s->acl, words[0]);
    draft.name = u->name;
    draft.next = u->next;
    draft.loaded = true;
    clear(u);
    *u = draft;
    return NULL;
}

bool acl_load(struct sentinel *s, const struct str *words, size_t count, struct buf *error)
{
    size_t at = 0;
    const char *cause = count > 0 ? change(s, words, count, true, &at) : "A user needs a name";
    if (cause == NULL)
        return true;
    /* Anything but a command rule could be a mistyped password. */
    if (at > 0 && (str_starts(words[at], "+") || str_starts(words[at], "-")))
        buf_printf(error, "rule '%.*s': ", (int)words[at].size, words[at].data);
    else if (at > 0)
        buf_printf(error, "rule %zu: ", at);
    buf_put(error, cause);
    return false;
}

bool acl_set(struct sentinel *s, const struct str *words, size_t count, struct buf *error)
{
    size_t at;
    const char *cause = change(s, words, count, false, &at);
    if (cause == NULL)
        s->acl->edited = true;
    else if (at == 0)
        buf_printf(error, "ERR %s", cause);
    else
        buf_printf(error, "ERR Error in ACL SETUSER modifier '%.*s': %s", (int)words[at].size,
                   words[at].data, cause);
    return cause == NULL;
}

void acl_remove(struct sentinel *s, struct user *u)
{
    UNLINK(struct user, s->acl->users, u);
    s->acl->count--;
    s->acl->edited = true;
    clear(u);
    free(u->name);
    free(u);
}

void acl_require_password(struct sentinel *s, const char *password)
{
    struct user *u = acl_default(s);
    char hex[HASH_DIGITS];
    const struct str text = str_of(password), hash = hash_password(text, hex);
    const bool repeated =
        u->hashes.size == HASH_DIGITS + 1 && list_find(buf_str(&u->hashes), 0, hash) != NULL;
    if (!u->nopass && !u->borrowed && !repeated)
        return;
    buf_free(&u->hashes);
    if (text.size > 0)
        list_add(&u->hashes, hash);
    u->borrowed = text.size > 0;
    u->nopass = !u->borrowed;
}

static void describe_list(struct buf *out, const char *prefix, const struct buf *list)
{
    for (struct str rest = buf_str(list); rest.size > 0;) {
        const struct str item = str_cut(&rest, ' ');
        if (*prefix != '\0')
            buf_printf(out, " %s%.*s", prefix, (int)item.size, item.data);
        else
            buf_add_word(out, item);
    }
}

void acl_describe(const struct user *u, struct buf *out)
{
    buf_put(out, "user");
    buf_add_word(out, str_of(u->name));
    buf_printf(out, " %s%s", u->enabled ? "on" : "off", u->nopass ? " nopass" : "");
    describe_list(out, "#", &u->hashes);
    describe_list(out, "", &u->keys);
    if (!str_equal(buf_str(&u->channels), "&* "))
        buf_put(out, " resetchannels");
    describe_list(out, "", &u->channels);
    describe_list(out, "", &u->rules);
}

void acl_write(const struct sentinel *s, struct buf *out)
{
    const struct user *u;
    EACH (u, s->acl->users) {
        /* requirepass alone says this much, and must stay free to change. */
        if (u->borrowed && u->enabled && str_equal(buf_str(&u->rules), "+@all ") &&
            str_equal(buf_str(&u->channels), "&* "))
            continue;
        /* A password from a file is never saved: it replaces nopass again at the next start. */
        struct user saved = *u;
        if (u->borrowed && s->settings.requirepass_file != NULL) {
            saved.hashes = (struct buf){0};
            saved.nopass = true;
        }
        acl_describe(&saved, out);
        buf_put(out, "\n");
    }
}

bool acl_admits(const struct user *u, struct str password)
{
    char hex[HASH_DIGITS];
    bool found = false;
    hash_password(password, hex);
    for (size_t start = 0; u != NULL && start < u->hashes.size; start += HASH_DIGITS + 1) {
        volatile int difference = 0;
        for (size_t i = 0; i < HASH_DIGITS; i++)
            difference |= hex[i] ^ u->hashes.data[start + i];
        found |= difference == 0;
    }
    return u != NULL && u->enabled && (found || u->nopass);
}

bool acl_allows_topic(const struct user *u, enum topic_kind kind, struct str name)
{
    for (struct str rest = buf_str(&u->channels); rest.size > 0;) {
        const struct str allowed = str_skip(str_cut(&rest, ' '), 1);
        if (str_equal(allowed, "*") ||
            (kind == TOPIC_PATTERN
                 ? str_same(allowed, name)
                 : name.size <= TOPIC_BYTES_MAX && glob_match(allowed, name, false)))
            return true;
    }
    return false;
}

struct user *acl_first(const struct sentinel *s)
{
    return s->acl->users;
}

struct user *acl_find(const struct sentinel *s, struct str name)
{
    struct user *u = s->acl->users;
    while (u != NULL && !str_equal(name, u->name))
        u = u->next;
    return u;
}

struct user *acl_default(const struct sentinel *s)
{
    return s->acl->fallback;
}

bool acl_is_open(const struct sentinel *s)
{
    return acl_default(s)->enabled && acl_default(s)->nopass;
}

bool acl_edited(const struct sentinel *s)
{
    return s->acl->edited;
}

void acl_init(struct sentinel *s)
{
    s->acl = must_alloc(sizeof *s->acl);
    s->acl->fallback = insert(s->acl, str_of("default"));
    for (struct str rest = str_of("on nopass ~* &* +@all"); rest.size > 0;)
        set_rule(s->acl->fallback, str_cut(&rest, ' '));
}

void acl_free(struct sentinel *s)
{
    while (s->acl->users != NULL)
        acl_remove(s, s->acl->users);
    free(s->acl);
}
