#include "text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

static void *checked(void *memory)
{
    if (memory == NULL) {
        fputs("sentinel: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *must_alloc(size_t size)
{
    return checked(calloc(1, size > 0 ? size : 1));
}

void *must_resize(void *memory, size_t size)
{
    return checked(realloc(memory, size > 0 ? size : 1));
}

char *must_copy(struct str text)
{
    char *copy = must_alloc(text.size + 1);
    return text.size > 0 ? memcpy(copy, text.data, text.size) : copy;
}

/* Makes room for more bytes and the terminator. */
static void buf_reserve(struct buf *b, size_t more)
{
    size_t needed = b->size + more + 1;
    if (needed <= b->capacity)
        return;
    b->capacity = needed > 2 * b->capacity ? needed + 32 : 2 * b->capacity;
    b->data = must_resize(b->data, b->capacity);
}

void buf_add(struct buf *b, struct str text)
{
    buf_reserve(b, text.size);
    if (text.size > 0)
        memcpy(b->data + b->size, text.data, text.size);
    b->size += text.size;
    b->data[b->size] = '\0';
}

void buf_add_int(struct buf *b, int64_t number)
{
    char digits[20], *end = digits + sizeof digits;
    const char *start = put_decimal(end, number);
    buf_add(b, (struct str){start, (size_t)(end - start)});
}

void buf_vprintf(struct buf *b, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    buf_reserve(b, 64);
    size_t size =
        (size_t)most(vsnprintf(b->data + b->size, b->capacity - b->size, format, args), 0);
    if (size >= b->capacity - b->size) {
        buf_reserve(b, size);
        vsnprintf(b->data + b->size, size + 1, format, again);
    }
    va_end(again);
    b->size += size;
}

void buf_printf(struct buf *b, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buf_vprintf(b, format, args);
    va_end(args);
}

struct brief brief(const char *format, ...)
{
    struct brief result;
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof result.text, format, args);
    va_end(args);
    return result;
}

struct brief decimal(int64_t number)
{
    struct brief result;
    char digits[21] = "", *end = digits + sizeof digits - 1;
    stpcpy(result.text, put_decimal(end, number));
    return result;
}

struct brief endpoint(const char *host, uint16_t port)
{
    return brief(strchr(host, ':') != NULL ? "[%s]:%u" : "%s:%u", host, port);
}

void buf_drop(struct buf *b, size_t leading_bytes)
{
    if (leading_bytes == 0)
        return;
    b->size -= leading_bytes;
    memmove(b->data, b->data + leading_bytes, b->size);
    b->data[b->size] = '\0';
}

void buf_free(struct buf *b)
{
    free(b->data);
    *b = (struct buf){0};
}

static int fold(char c, bool any_case)
{
    return (unsigned char)(any_case ? lower(c) : c);
}

bool str_is(struct str a, const char *b)
{
    for (size_t i = 0; i < a.size; i++)
        if (b[i] == '\0' || lower(a.data[i]) != lower(b[i]))
            return false;
    return b[a.size] == '\0';
}

bool str_has(struct str a, const char *part)
{
    while (a.size > 0 && !str_starts(a, part))
        a = str_skip(a, 1);
    return str_starts(a, part);
}

struct str str_cut(struct str *rest, char separator)
{
    const char *found = rest->size > 0 ? memchr(rest->data, separator, rest->size) : NULL;
    struct str head = {rest->data, found != NULL ? (size_t)(found - rest->data) : rest->size};
    *rest = str_skip(*rest, head.size + (found != NULL));
    return head;
}

struct str str_unmarked(struct str text)
{
    return str_skip(text, str_starts(text, "\xef\xbb\xbf") ? 3 : 0);
}

struct str str_first_line(const struct buf *file)
{
    const char *start = str_unmarked(buf_str(file)).data;
    return (struct str){start, strcspn(start, "\r\n")};
}

uint32_t str_digest(uint32_t digest, struct str text)
{
    digest ^= 2166136261U;
    for (size_t i = 0; i < text.size; i++)
        digest = (digest ^ (unsigned char)text.data[i]) * 16777619U;
    return digest != 0 ? digest : 1;
}

bool str_to_int(struct str text, int64_t min, int64_t max, int64_t *out)
{
    bool negative = text.size > 0 && text.data[0] == '-';
    int64_t value = 0;
    if (text.size == (size_t)negative)
        return false;
    for (size_t i = negative; i < text.size; i++) {
        int digit = text.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, negative ? -digit : digit, &value))
            return false;
    }
    if (value < min || value > max)
        return false;
    *out = value;
    return true;
}

/* Whether there are only letters, digits and the `others`. */
static bool made_of(struct str text, const char *others)
{
    for (size_t i = 0; i < text.size; i++) {
        int c = (unsigned char)text.data[i];
        if (!isalnum(c) && (c == '\0' || strchr(others, c) == NULL))
            return false;
    }
    return true;
}

bool str_to_id(struct str text, char out[ID_SIZE])
{
    if (text.size != ID_SIZE - 1 || !made_of(text, ""))
        return false;
    memcpy(out, text.data, text.size);
    out[text.size] = '\0';
    return true;
}

bool str_to_ip(struct str text, char out[IP_SIZE])
{
    char typed[IP_SIZE] = "";
    struct in6_addr binary;
    if (text.size == 0 || text.size >= IP_SIZE || !made_of(text, ".:"))
        return false;
    memcpy(typed, text.data, text.size);
    int family = strchr(typed, ':') != NULL ? AF_INET6 : AF_INET;
    return inet_pton(family, typed, &binary) == 1 &&
           inet_ntop(family, &binary, out, IP_SIZE) != NULL;
}

bool str_is_host(struct str text)
{
    char ip[IP_SIZE];
    return (text.size > 0 && text.size <= HOST_BYTES_MAX && made_of(text, ".-_")) ||
           str_to_ip(text, ip);
}

/* Takes one character of a pattern, which a backslash may precede. */
static int glob_literal(struct str pattern, size_t *at, bool any_case)
{
    if (pattern.data[*at] == '\\' && *at + 1 < pattern.size)
        ++*at;
    return fold(pattern.data[(*at)++], any_case);
}

/* Takes one element other than a star, and says whether it matches the character. */
static bool glob_element(struct str pattern, size_t *at, int c, bool any_case)
{
    char kind = pattern.data[*at];
    if (kind != '?' && kind != '[')
        return glob_literal(pattern, at, any_case) == c;
    ++*at;
    if (kind == '?')
        return true;
    bool negated = *at < pattern.size && pattern.data[*at] == '^', found = false;
    for (*at += negated; *at < pattern.size && pattern.data[*at] != ']';) {
        int low = glob_literal(pattern, at, any_case), high = low;
        if (*at + 1 < pattern.size && pattern.data[*at] == '-' && pattern.data[*at + 1] != ']') {
            ++*at;
            high = glob_literal(pattern, at, any_case);
        }
        found |= c >= least(low, high) && c <= most(low, high);
    }
    *at += *at < pattern.size;
    return found != negated;
}

bool glob_match(struct str pattern, struct str text, bool any_case)
{
    size_t at = 0, after_star = 0, resume = 0;
    for (size_t i = 0; i < text.size;) {
        if (at < pattern.size && pattern.data[at] == '*') {
            after_star = ++at;
            resume = i;
        } else if (at < pattern.size &&
                   glob_element(pattern, &at, fold(text.data[i], any_case), any_case)) {
            i++;
        } else if (after_star > 0) {
            at = after_star;
            i = ++resume;
        } else {
            return false;
        }
    }
    while (at < pattern.size && pattern.data[at] == '*')
        at++;
    return at == pattern.size;
}

/* Takes one character, or the escape that stands for it, from within these quotes. */
static char unescape(struct str *rest, char quote)
{
    static const char letters[] = "nrtba", meanings[] = "\n\r\t\b\a";
    const char *p = rest->data;
    bool escape = p[0] == '\\' && rest->size > 1 && (quote == '"' || p[1] == quote);
    if (escape && rest->size > 3 && p[1] == 'x' && isxdigit((unsigned char)p[2]) &&
        isxdigit((unsigned char)p[3])) {
        *rest = str_skip(*rest, 4);
        return (char)strtol((char[]){p[2], p[3], '\0'}, NULL, 16);
    }
    *rest = str_skip(*rest, escape ? 2 : 1);
    const char *letter = escape ? memchr(letters, p[1], sizeof(letters) - 1) : NULL;
    return *(letter != NULL ? &meanings[letter - letters] : &p[escape]);
}

static bool at_word_end(struct str rest)
{
    return rest.size == 0 || isspace((unsigned char)rest.data[0]);
}

/* Copies one word to `*to`. A quote may open anywhere in it, and must close at its end. */
static bool take_word(struct str *rest, char **to)
{
    while (!at_word_end(*rest)) {
        char c = rest->data[0];
        *rest = str_skip(*rest, 1);
        if (c == '"' || c == '\'') {
            while (rest->size > 0 && rest->data[0] != c)
                *(*to)++ = unescape(rest, c);
            if (rest->size == 0)
                return false;
            *rest = str_skip(*rest, 1);
            return at_word_end(*rest);
        }
        *(*to)++ = c;
    }
    return true;
}

bool words_split(struct words *out, struct str line)
{
    out->count = 0;
    buf_reserve(&out->bytes, line.size);
    for (char *to = out->bytes.data; line.size > 0;) {
        if (at_word_end(line)) {
            line = str_skip(line, 1);
            continue;
        }
        const char *start = to;
        if (!take_word(&line, &to))
            return false;
        if (out->count == out->capacity) {
            out->capacity = 2 * out->capacity + 8;
            out->word = must_resize(out->word, out->capacity * sizeof(*out->word));
        }
        out->word[out->count++] = (struct str){start, (size_t)(to - start)};
        *to++ = '\0';
    }
    return true;
}

void words_free(struct words *w)
{
    free(w->word);
    buf_free(&w->bytes);
    *w = (struct words){0};
}

static bool is_plain(char c)
{
    return c > ' ' && c < 127 && c != '"' && c != '\'' && c != '\\';
}

void buf_add_word(struct buf *b, struct str word)
{
    size_t plain = 0;
    while (plain < word.size && is_plain(word.data[plain]))
        plain++;
    buf_reserve(b, word.size + 1);
    b->data[b->size++] = ' ';
    if (plain == word.size && plain > 0) {
        buf_add(b, word);
        return;
    }
    buf_put(b, "\"");
    for (size_t i = 0; i < word.size; i++)
        if (is_plain(word.data[i]) || word.data[i] == ' ')
            buf_add(b, (struct str){word.data + i, 1});
        else
            buf_printf(b, "\\x%02x", (unsigned char)word.data[i]);
    buf_put(b, "\"");
}
