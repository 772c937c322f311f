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

enum { ID_SIZE = 41, IP_SIZE = 46, HOST_BYTES_MAX = 255 };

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

/* These abort when memory runs out. New memory from must_alloc() is zeroed. */
void *must_alloc(size_t size);
void *must_resize(void *memory, size_t size);
char *must_copy(struct str text);

void buf_add(struct buf *b, struct str text);
void buf_add_int(struct buf *b, int64_t number);
PRINTF(2, 3) void buf_printf(struct buf *b, const char *format, ...);
PRINTF(2, 0) void buf_vprintf(struct buf *b, const char *format, va_list args);
void buf_drop(struct buf *b, size_t leading_bytes);
void buf_free(struct buf *b);

bool str_is(struct str a, const char *b);     /* in any letter case */
bool str_has(struct str a, const char *part); /* exactly */
/* Takes from `rest` what precedes the separator, or all of it, and skips the separator. */
struct str str_cut(struct str *rest, char separator);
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

/* These are inline so that the length of a literal is counted when compiling. */

static inline struct str buf_str(const struct buf *b)
{
    return (struct str){b->data != NULL ? b->data : "", b->size};
}

/* NULL is empty. */
static inline struct str str_of(const char *text)
{
    return text != NULL ? (struct str){text, strlen(text)} : (struct str){"", 0};
}

static inline bool str_starts(struct str a, const char *start)
{
    size_t size = strlen(start);
    return size == 0 || (a.size >= size && memcmp(a.data, start, size) == 0);
}

static inline bool str_equal(struct str a, const char *b)
{
    return a.size == strlen(b) && (a.size == 0 || memcmp(a.data, b, a.size) == 0);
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
