/* RESP2, RESP3 and inline commands: bytes in, values out, and back. Reading takes two steps and
 * allocates nothing: resp_scan() finds where a message ends, and resp_next() walks it. */
#ifndef RESP_H
#define RESP_H

#include "text.h"

enum { RESP_DEPTH_MAX = 8, RESP_REPLY_BYTES_MAX = 1 << 20 };
enum { RESP_REQUEST_BYTES_MAX = 1 << 16, RESP_REQUEST_WORDS_MAX = 1024 };
enum { RESP_STRANGER_BYTES_MAX = 1 << 14, RESP_STRANGER_WORDS_MAX = 10 }; /* before AUTH */

enum resp_type {
    RESP_NULL,
    RESP_STATUS,
    RESP_ERROR,
    RESP_INTEGER,
    RESP_STRING,
    RESP_ARRAY,
    RESP_MAP,
    RESP_PUSH,
};

struct resp_value {
    enum resp_type type;
    struct str text; /* of a status, an error or a string; otherwise empty */
    int64_t number;  /* an integer, or how many values follow inside (two per pair of a map) */
};

enum resp_status { RESP_PARTIAL, RESP_COMPLETE, RESP_INVALID };

/* Progress through one message. All zeros is its start. */
struct resp_scan {
    size_t size;     /* of the whole values so far */
    size_t searched; /* no line ends between `size` and here */
    uint32_t depth, left[RESP_DEPTH_MAX];
};

/* Looks for the end of the reply that starts `input`. Call it again with the same bytes and more:
 * the result does not depend on how they were split, and the total work is linear. On
 * RESP_COMPLETE the reply is the first `scan->size` bytes; zero the scan before the next one. */
enum resp_status resp_scan(struct resp_scan *scan, struct str input, size_t bytes_max);

/* Takes the next value from a complete message, entering aggregates; RESP_NULL past the end. */
struct resp_value resp_next(struct str *message);

/* resp_scan() for a request: an array of strings, or a line. On RESP_COMPLETE `out` holds its
 * words, perhaps none, which may point into `input`. On RESP_INVALID `error` gets stock's cause. */
enum resp_status resp_request(struct resp_scan *scan, struct str input, bool authenticated,
                              struct words *out, struct buf *error);

/* A type byte, a number and a line end. */
void resp_add_header(struct buf *out, char type, int64_t number);
void resp_add_array(struct buf *out, size_t count);
void resp_add_string(struct buf *out, struct str text);
/* A request whose words end with NULL. */
void resp_add_command(struct buf *out, const char *const words[]);
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
/* A number as a string. */
void resp_add_decimal(struct buf *out, int64_t number);
/* A status ('+') or an error ('-'). Line breaks become spaces. */
void resp_add_line(struct buf *out, char type, struct str text);
/* A map ('%') of `count` pairs, a set ('~') or a push ('>'); in RESP2, an array. */
void resp_add_aggregate(struct buf *out, bool resp3, char type, size_t count);
/* In RESP2, the null string ('$') or array ('*'). */
void resp_add_null(struct buf *out, bool resp3, char type);
/* Text for people to read; in RESP2, a string. */
void resp_add_verbatim(struct buf *out, bool resp3, struct str text);

#endif
