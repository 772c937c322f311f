/* RESP2, RESP3 and inline commands: bytes in, values out, and back. Reading takes two steps and
 * allocates nothing: resp_scan() finds where a message ends, and resp_next() walks it. */
#ifndef RESP_H
#define RESP_H

#include "text.h"

enum { RESP_DEPTH_MAX = 8, RESP_REPLY_BYTES_MAX = 1 << 20 };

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
    size_t size;
};

/* Looks for the end of the reply that starts `input`. Call it again with the same bytes and more:
 * the result does not depend on how they were split, and the total work is linear. On
 * RESP_COMPLETE the reply is the first `scan->size` bytes; zero the scan before the next one. */
enum resp_status resp_scan(struct resp_scan *scan, struct str input, size_t bytes_max);

/* Takes the next value from a complete message, entering aggregates; RESP_NULL past the end. */
struct resp_value resp_next(struct str *message);

void resp_add_array(struct buf *out, size_t count);
void resp_add_string(struct buf *out, struct str text);

#endif
