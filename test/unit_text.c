#include "harness_base.h"
#include "suites.h"
#include "text.h"

#include <fnmatch.h>
#include <string.h>

/* The words between bars, or "unbalanced". */
static const char *split(const char *line)
{
    struct words w = {0};
    const bool balanced = words_split(&w, str_of(line));
    const char *joined = "";
    for (size_t i = 0; i < w.count; i++)
        joined = textf("%s%s%s", joined, i > 0 ? "|" : "", w.word[i].data);
    words_free(&w);
    return balanced ? joined : "unbalanced";
}

TEST(lines_are_split_as_stock_splits_them)
{
    static const char *const cases[][2] = {
        {"", ""},
        {" \t a \t b\r", "a|b"},
        {"\"a b\" 'c d' \"\" e", "a b|c d||e"},
        {"\"\\n\\t\\x41\\\"\\\\\\q\\x4\"", "\n\tA\"\\qx4"},
        {"'\\n\\''", "\\n'"},
        {"a\\n #b", "a\\n|#b"},
        {"a\"b c\"", "ab c"},
        {"\"a", "unbalanced"},
        {"'a", "unbalanced"},
        {"\"a\"b", "unbalanced"},
        {"\"a\\\"", "unbalanced"},
        {"\"a\\", "unbalanced"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        ck_assert_str_eq(split(cases[i][0]), cases[i][1]);
}

TEST(any_word_that_is_written_is_read_back_on_one_line)
{
    uint64_t seed = 1;
    struct words w = {0};
    for (int round = 0; round < 5000; round++) {
        char bytes[12];
        struct buf line = {0};
        const size_t size = (size_t)random_below(&seed, (int)sizeof(bytes));
        for (size_t i = 0; i < size; i++)
            bytes[i] = (char)(round % 2 ? random_below(&seed, 256)
                                        : "ax4 \"'\\\n"[random_below(&seed, 8)]);
        buf_add_word(&line, (struct str){bytes, size});
        ck_assert(strcspn(line.data, "\r\n") == line.size && words_split(&w, buf_str(&line)) &&
                  w.count == 1 && w.word[0].size == size &&
                  memcmp(w.word[0].data, bytes, size) == 0);
        buf_free(&line);
    }
    words_free(&w);
}

TEST(numbers_are_whole_and_in_range_or_refused)
{
    static const char *const bad[] = {
        "",
        "-",
        "+1",
        " 1",
        "1 ",
        "1x",
        "1.0",
        "0x1",
        "9223372036854775808",
        "-9223372036854775809",
    };
    static const int64_t good[] = {0, 7, -7, 1000, INT64_MAX, INT64_MIN};
    int64_t number = 42;
    for (size_t i = 0; i < COUNT(bad); i++)
        ck_assert_msg(!str_to_int(str_of(bad[i]), INT64_MIN, INT64_MAX, &number), "%s", bad[i]);
    ck_assert(!str_to_int(str_of("11"), 1, 10, &number) && !str_to_int(str_of("0"), 1, 9, &number));
    ck_assert_int_eq(number, 42);
    for (size_t i = 0; i < COUNT(good); i++) {
        struct buf text = {0};
        buf_add_int(&text, good[i]);
        ck_assert_str_eq(text.data, textf("%lld", (long long)good[i]));
        ck_assert(str_to_int(buf_str(&text), INT64_MIN, INT64_MAX, &number) && number == good[i]);
        buf_free(&text);
    }
}

TEST(addresses_are_checked_and_spelt_canonically)
{
    static const char *const bad[] = {"", "a b", "a,b", "a\nb", "a\"", "a:b"};
    char ip[IP_SIZE] = "kept";
    ck_assert(!str_to_ip(str_of("1.2.3"), ip) && !str_to_ip((struct str){"1.2.3.4\0x", 9}, ip));
    ck_assert_str_eq(ip, "kept");
    ck_assert(str_to_ip(str_of("FE80:0:0::01"), ip));
    ck_assert_str_eq(ip, "fe80::1");
    ck_assert(str_is_host(str_of("redis_0.svc-a.local")) && str_is_host(str_of("::1")));
    for (size_t i = 0; i < COUNT(bad); i++)
        ck_assert_msg(!str_is_host(str_of(bad[i])), "%s", bad[i]);
    ck_assert(!str_is_host(str_of(textf("%0256d", 0))));
}

TEST(a_buffer_grows_for_text_of_any_size)
{
    struct buf b = {0};
    size_t total = 0;
    for (int width = 1; width < 400; width++) {
        buf_printf(&b, "%*d", width, 7);
        total += (size_t)width;
        ck_assert(b.size == total && strlen(b.data) == total && b.data[total - 1] == '7');
    }
    buf_drop(&b, total - 2);
    ck_assert_str_eq(b.data, " 7");
    buf_free(&b);
}

TEST(globs_agree_with_fnmatch)
{
    static const char *const parts[] = {"a", "b", "*", "?", "[ab]", "[^a]", "[a-c]", "[-+]", "\\*"};
    uint64_t seed = 2;
    for (int round = 0; round < 20000; round++) {
        const char *pattern = "";
        char text[8] = "";
        for (int i = random_below(&seed, 6); i > 0; i--)
            pattern = textf("%s%s", pattern, parts[random_below(&seed, COUNT_OF(parts))]);
        for (int i = random_below(&seed, 6); i-- > 0;)
            text[i] = "aabc*+"[random_below(&seed, 6)];
        if (glob_match(str_of(pattern), str_of(text), false) != (fnmatch(pattern, text, 0) == 0))
            ck_abort_msg("'%s' against '%s'", pattern, text);
    }
    ck_assert(glob_match(str_of("A[B-D]*"), str_of("ace"), true));
    ck_assert(!glob_match(str_of("A*"), str_of("ace"), false));
}

TEST(a_glob_of_many_stars_ends)
{
    const char *pattern = "x";
    for (int i = 0; i < 200; i++)
        pattern = textf("*0%s", pattern);
    ck_assert(!glob_match(str_of(pattern), str_of(textf("%02000d", 0)), false));
}
