/* Memory and bytes. Nothing here knows about sentinels or touches the operating system. */
#ifndef TEXT_H
#define TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EACH(item, list) for (item = (list); item != NULL; item = item->next)
#define PRINTF(text, first) __attribute__((format(printf, text, first)))
/* For "%.*s", to repeat someone's word in a message. */
#define QUOTED(word) (int)least((int64_t)(word).size, QUOTED_BYTES_MAX), (word).data
/* Takes an item out of the list that holds it. */
#define UNLINK(type, list, item)                                                                   \
    do {                                                                                           \
        type **place = &(list);                                                                    \
        while (*place != (item))                                                                   \
            place = &(*place)->next;                                                               \
        *place = (item)->next;                                                                     \
    } while (false)

enum { ID_SIZE = 41, IP_SIZE = 46, HOST_BYTES_MAX = 255, QUOTED_BYTES_MAX = 128 };

/* Borrowed bytes, with no terminator. */
struct str {
    const char *data;
    size_t size;
};

/* Owned bytes that grow. All zeros is empty; `data`, unless NULL, is terminated. */
struct buf {
    char *data;
    size_t size, capacity;
};

/* Short text by value, cut if it is longer. `brief(...).text` lasts to the end of the statement. */
struct brief {
    char text[HOST_BYTES_MAX + 16];
};

PRINTF(1, 2) struct brief brief(const char *format, ...);
struct brief decimal(int64_t number);
struct brief endpoint(const char *host, uint16_t port); /* an IPv6 address gets brackets */

/* These abort when memory runs out. New memory from must_alloc() is zeroed. */
void *must_alloc(size_t size);
void *must_resize(void *memory, size_t size);
char *must_copy(struct str text);

void buf_add(struct buf *b, struct str text);
void buf_add_int(struct buf *b, int64_t number); /* for long reports: decimal() is slower */
PRINTF(2, 3) void buf_printf(struct buf *b, const char *format, ...);
PRINTF(2, 0) void buf_vprintf(struct buf *b, const char *format, va_list args);
void buf_drop(struct buf *b, size_t leading_bytes);
void buf_free(struct buf *b);

bool str_is(struct str a, const char *b);     /* in any letter case */
bool str_has(struct str a, const char *part); /* exactly */
/* Takes from `rest` what precedes the separator, or all of it, and skips the separator. */
struct str str_cut(struct str *rest, char separator);
struct str str_unmarked(struct str text); /* less any byte-order mark */
/* The first line of a file, however it was saved. */
struct str str_first_line(const struct buf *file);
/* Continues a digest that starts at 0, and is never 0 afterwards. Saved state holds these. */
uint32_t str_digest(uint32_t digest, struct str text);
/* These leave `out` alone and return false unless all of the text is what they expect. */
bool str_to_int(struct str text, int64_t min, int64_t max, int64_t *out);
bool str_to_id(struct str text, char out[ID_SIZE]); /* 40 letters or digits */
bool str_to_ip(struct str text, char out[IP_SIZE]); /* IPv4 or IPv6, spelt canonically */
bool str_is_host(struct str text); /* an IP address, or what could be a host name */
/* Matches `*`, `?`, `[a-z]`, `[^a]` and `\`, in time bounded by the product of the sizes. */
bool glob_match(struct str pattern, struct str text, bool any_case);

/* The words of one line. All zeros is empty. Each word is also terminated. */
struct words {
    struct str *word;
    size_t count, capacity;
    struct buf bytes;
};

/* Splits a line as stock does, with "double quotes" and their escapes, and 'single quotes'. It
 * replaces what `out` held. False if the quotes are unbalanced. */
bool words_split(struct words *out, struct str line);
void words_free(struct words *w);
/* Appends a space and one word, quoted if words_split() needs that to read it back. */
void buf_add_word(struct buf *b, struct str word);

/* The rest is inline for speed: a literal's length, for one, is then known when compiling. */

static inline struct str buf_str(const struct buf *b)
{
    return (struct str){b->data != NULL ? b->data : "", b->size};
}

/* NULL is empty. */
static inline struct str str_of(const char *text)
{
    return text != NULL ? (struct str){text, strlen(text)} : (struct str){"", 0};
}

static inline void buf_put(struct buf *b, const char *text)
{
    buf_add(b, str_of(text));
}

static inline void buf_put_int(struct buf *b, const char *before, int64_t number)
{
    buf_put(b, before);
    buf_add_int(b, number);
}

static inline bool str_starts(struct str a, const char *start)
{
    size_t size = strlen(start);
    return size == 0 || (a.size >= size && memcmp(a.data, start, size) == 0);
}

static inline bool str_same(struct str a, struct str b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool str_equal(struct str a, const char *b)
{
    return str_same(a, (struct str){b, strlen(b)});
}

static inline struct str str_skip(struct str text, size_t count)
{
    return count > 0 ? (struct str){text.data + count, text.size - count} : text;
}

static inline char lower(char letter)
{
    return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

/* Writes up to 20 bytes backwards from `end`, and returns their start. */
static inline char *put_decimal(char *end, int64_t number)
{
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    do
        *--end = (char)('0' + rest % 10);
    while ((rest /= 10) > 0);
    if (number < 0)
        *--end = '-';
    return end;
}

static inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
