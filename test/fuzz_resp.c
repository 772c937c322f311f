/* Replies and requests read the same however their bytes are split, and what we write reads back.
 * The first byte of the input chooses the size of the pieces. */
#include "fuzz.h"
#include "resp.h"

#include <stdlib.h>
#include <string.h>

enum reader { REPLY, SMALL_REPLY, REQUEST, STRANGER_REQUEST, READERS };
enum { SMALL_REPLY_BYTES_MAX = 64 };

static void describe_reply(struct buf *out, struct str message)
{
    struct str rest = message;
    for (int64_t left = 1; left > 0; left--) {
        REQUIRE(rest.size > 0);
        const struct resp_value value = resp_next(&rest);
        REQUIRE(fuzz_is_inside(value.text, message));
        resp_add_header(out, (char)('a' + value.type), value.number);
        resp_add_string(out, value.text);
        if (value.type == RESP_ARRAY || value.type == RESP_MAP || value.type == RESP_PUSH)
            left += value.number;
    }
    REQUIRE(rest.size == 0);
}

static void describe_request(struct buf *out, const struct words *words)
{
    struct buf written = {0}, line = {0};
    struct words again = {0};
    resp_add_array(&written, words->count);
    for (size_t i = 0; i < words->count; i++) {
        resp_add_string(&written, words->word[i]);
        buf_add_word(&line, words->word[i]);
    }
    struct resp_scan scan = {0};
    REQUIRE(resp_scan(&scan, buf_str(&written), written.size) == RESP_COMPLETE);
    REQUIRE(scan.size == written.size);
    REQUIRE(words_split(&again, buf_str(&line)) && again.count == words->count);
    for (size_t i = 0; i < words->count; i++)
        REQUIRE(fuzz_same(again.word[i], words->word[i]));
    buf_add(out, buf_str(&written));
    words_free(&again);
    buf_free(&written);
    buf_free(&line);
}

/* Each call sees a new copy of just the bytes so far, as when a buffer grows and moves. */
static enum resp_status read_some(enum reader reader, struct resp_scan *scan, struct str bytes,
                                  struct words *words, struct buf *out)
{
    char *copy = must_resize(NULL, bytes.size);
    const struct str input = {memcpy(copy, bytes.data, bytes.size), bytes.size};
    const bool request = reader == REQUEST || reader == STRANGER_REQUEST;
    const size_t bytes_max = reader == REPLY ? RESP_REPLY_BYTES_MAX : SMALL_REPLY_BYTES_MAX;
    const enum resp_status status = request
                                        ? resp_request(scan, input, reader == REQUEST, words, out)
                                        : resp_scan(scan, input, bytes_max);
    if (status == RESP_COMPLETE) {
        REQUIRE(scan->size > 0 && scan->size <= input.size);
        if (request)
            describe_request(out, words);
        else
            describe_reply(out, (struct str){input.data, scan->size});
    }
    free(copy);
    return status;
}

static struct buf read_all(enum reader reader, struct str input, size_t piece)
{
    struct buf out = {0};
    struct words words = {0};
    struct resp_scan scan = {0};
    enum resp_status status = RESP_PARTIAL;
    size_t start = 0;
    for (size_t end = 0; end < input.size && status != RESP_INVALID;) {
        end = input.size - end > piece ? end + piece : input.size;
        do {
            status = read_some(reader, &scan, (struct str){input.data + start, end - start}, &words,
                               &out);
            if (status == RESP_COMPLETE) {
                start += scan.size;
                scan = (struct resp_scan){0};
            }
        } while (status == RESP_COMPLETE && start < end);
    }
    buf_printf(&out, "status %d after %zu", status, start);
    words_free(&words);
    return out;
}

void fuzz_one(struct str input)
{
    if (input.size == 0)
        return;
    const size_t piece = 1 + (uint8_t)input.data[0] % 16U;
    const struct str stream = {input.data + 1, input.size - 1};
    for (enum reader reader = 0; reader < READERS; reader++) {
        struct buf whole = read_all(reader, stream, stream.size);
        struct buf split = read_all(reader, stream, piece);
        REQUIRE(fuzz_same(buf_str(&whole), buf_str(&split)));
        buf_free(&whole);
        buf_free(&split);
    }
}
