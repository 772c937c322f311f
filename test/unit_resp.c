/* The codec: what it reads, what it refuses, and that splitting the bytes changes neither. */
#include "harness_base.h"
#include "resp.h"
#include "suites.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum reader { REPLY, REQUEST, STRANGER };

static void describe_reply(struct buf *out, struct str message)
{
    while (message.size > 0) {
        const struct resp_value v = resp_next(&message);
        buf_printf(out, "%c%.*s", "_+-:$*%>"[v.type], (int)v.text.size, v.text.data);
        if (v.type == RESP_INTEGER || v.type >= RESP_ARRAY)
            buf_printf(out, "%" PRId64, v.number);
        buf_add(out, str_of("|"));
    }
}

/* Reads one message, `step` more bytes at a time, from memory that moves and ends with them. */
static const char *decode(enum reader reader, struct str bytes, size_t step)
{
    struct resp_scan scan = {0};
    struct words words = {0};
    struct buf out = {0};
    enum resp_status status = RESP_PARTIAL;
    for (size_t size = 0; status == RESP_PARTIAL && size < bytes.size;) {
        size = bytes.size - size > step ? size + step : bytes.size;
        char *copy = memcpy(must_alloc(size), bytes.data, size);
        const struct str input = {copy, size};
        status = reader == REPLY ? resp_scan(&scan, input, 100)
                                 : resp_request(&scan, input, reader == REQUEST, &words, &out);
        if (status == RESP_COMPLETE && reader == REPLY)
            describe_reply(&out, (struct str){copy, scan.size});
        for (size_t i = 0; status == RESP_COMPLETE && i < words.count; i++)
            buf_printf(&out, "%.*s|", (int)words.word[i].size, words.word[i].data);
        free(copy);
    }
    const char *result =
        status == RESP_COMPLETE
            ? textf("%s %zu left", buf_str(&out).data, bytes.size - scan.size)
            : textf("%s%s", status == RESP_INVALID ? "!" : "?", buf_str(&out).data);
    words_free(&words);
    buf_free(&out);
    return result;
}

static const struct {
    enum reader reader;
    const char *bytes, *meaning;
} samples[] = {
    {REPLY, "+OK\r\n+next\r\n", "+OK| 7 left"},
    {REPLY, "-ERR no\r\n", "-ERR no| 0 left"},
    {REPLY, ":-9223372036854775808\r\n", ":-9223372036854775808| 0 left"},
    {REPLY, "$4\r\na\r\nb\r\n", "$a\r\nb| 0 left"},
    {REPLY, "*4\r\n$0\r\n\r\n$-1\r\n*-1\r\n*0\r\n:", "*4|$|_|_|*0| 1 left"},
    {REPLY, "%1\r\n=6\r\ntxt:ab\r\n~2\r\n#t\r\n_\r\n", "%2|$ab|*2|:1|_| 0 left"},
    {REPLY, ">3\r\n,1.5\r\n(12\r\n!2\r\nno\r\n", ">3|$1.5|$12|-no| 0 left"},
    {REPLY, "*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n:1\r\n",
     "*1|*1|*1|*1|*1|*1|*1|*1|:1| 0 left"},
    {REPLY, "*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n*1\r\n:1\r\n", "!"},
    {REPLY, "*2\r\n:1\r\n", "?"},
    {REPLY, "$101\r\n", "!"},
    {REPLY, "*101\r\n", "!"},
    {REPLY, "$-2\r\n", "!"},
    {REPLY, "$1\r\nab\r\n", "!"},
    {REPLY, "=3\r\ntxt\r\n", "!"},
    {REPLY, ":9223372036854775808\r\n", "!"},
    {REPLY, "+OK\n", "!"},
    {REPLY, "\n", "!"},
    {REPLY, "HTTP/1.1 400\r\n", "!"},
    {REQUEST, "*2\r\n$4\r\nPING\r\n$0\r\n\r\n*1", "PING|| 2 left"},
    {REQUEST, "*0\r\n", " 0 left"},
    {REQUEST, "*-1\r\n", " 0 left"},
    {REQUEST, "\r\nPING\r\n", " 6 left"},
    {REQUEST, "a  \"b c\\x41\" 'd'\nx", "a|b cA|d| 1 left"},
    {REQUEST, "\"a\r\n", "!unbalanced quotes in request"},
    {REQUEST, "*x\r\n", "!invalid multibulk length"},
    {REQUEST, "*1025\r\n", "!invalid multibulk length"},
    {REQUEST, "*1\r\n+a\r\n", "!expected '$', got '+'"},
    {REQUEST, "*1\r\n$-1\r\n", "!invalid bulk length"},
    {REQUEST, "*1\r\n$65537\r\n", "!invalid bulk length"},
    {REQUEST, "*11\r\n$16385\r\n", "?"},
    {STRANGER, "*11\r\n", "!unauthenticated multibulk length"},
    {STRANGER, "*1\r\n$16385\r\n", "!unauthenticated bulk length"},
};

TEST(samples_read_the_same_however_they_are_split)
{
    for (size_t i = 0; i < COUNT(samples); i++)
        for (size_t step = 1; step <= strlen(samples[i].bytes); step++)
            ck_assert_str_eq(decode(samples[i].reader, str_of(samples[i].bytes), step),
                             samples[i].meaning);
}

TEST(damaged_messages_read_the_same_however_they_are_split)
{
    static const char alphabet[] = "*$%=:-\r\n\"019a ";
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        const void *mark = scratch_mark();
        char *bytes = textf("%s%s", samples[random_below(&seed, COUNT_OF(samples))].bytes,
                            samples[random_below(&seed, COUNT_OF(samples))].bytes);
        const struct str input = str_of(bytes);
        const enum reader reader = (enum reader)random_below(&seed, 3);
        for (int damage = random_below(&seed, 3); damage > 0; damage--)
            bytes[random_below(&seed, (int)input.size)] =
                alphabet[random_below(&seed, sizeof alphabet)];
        ck_assert_str_eq(decode(reader, input, 1 + (size_t)random_below(&seed, 5)),
                         decode(reader, input, input.size));
        scratch_release(mark);
    }
}

TEST(a_message_may_fill_its_limit_and_no_more)
{
    ck_assert(text_has(decode(REPLY, str_of(textf("+%097d\r\n", 0)), 7), " 0 left"));
    ck_assert_str_eq(decode(REPLY, str_of(textf("+%098d\r\n", 0)), 7), "!");
    const int line = RESP_REQUEST_BYTES_MAX - 1;
    ck_assert(text_has(decode(REQUEST, str_of(textf("%0*d\n", line, 0)), 999), " 0 left"));
    ck_assert_str_eq(decode(REQUEST, str_of(textf("%0*d\n", line + 1, 0)), 999),
                     "!too big inline request");
    ck_assert_str_eq(decode(STRANGER, str_of(textf("%0*d", RESP_STRANGER_BYTES_MAX, 0)), 999),
                     "!too big inline request");
    ck_assert_str_eq(decode(REQUEST, str_of(textf("*2\r\n$%d\r\n%0*d", line, line, 0)), 999),
                     "!too big request");
}

TEST_EACH(values_are_written_in_either_protocol, 2)
{
    struct buf out = {0};
    resp_add_aggregate(&out, _i, '%', 2);
    resp_add_null(&out, _i, '*');
    resp_add_verbatim(&out, _i, str_of("a\n"));
    resp_add_line(&out, '-', str_of("ERR a\r\n+OK"));
    resp_add_decimal(&out, INT64_MIN);
    ck_assert_str_eq(out.data,
                     textf("%s-ERR a  +OK\r\n$20\r\n-9223372036854775808\r\n",
                           _i ? "%2\r\n_\r\n=6\r\ntxt:a\n\r\n" : "*4\r\n*-1\r\n$2\r\na\n\r\n"));
    buf_free(&out);
}
