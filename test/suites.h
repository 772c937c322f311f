/* Each test/unit_*.c and test/cluster_*.c is a program of Check tests. A test registers itself,
 * and test/main.c runs it in a process and a temporary folder of its own:
 *
 *     TEST(a_vote_survives_a_restart)
 *     {
 *         ck_assert(...);
 *     }
 *
 * TEST_EACH(name, n) runs its body n times, with _i from 0 to n - 1, and counts as n tests. */
#ifndef SUITES_H
#define SUITES_H

#include <check.h>

void suites_register(const TTest *test, int runs);

#define TEST(name) TEST_EACH(name, 1)
#define TEST_EACH(name, runs)                                                                      \
    static const TTest *name;                                                                      \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        suites_register(name, runs);                                                               \
    }                                                                                              \
    START_TEST(name)

#endif
