/* The main of every test program.
 *     PROGRAM           runs all its tests
 *     PROGRAM NAME...   runs these; NAME.2 is one run of a TEST_EACH
 *     PROGRAM --list    names them all */
#include "harness_base.h"
#include "suites.h"

#include <stdio.h>
#include <stdlib.h>

enum { TESTS_MAX = 1024, TEST_LIMIT_S = 180 };
enum result { PASSED, FAILED, SKIPPED, RESULTS };

static struct {
    const TTest *test;
    int runs;
} tests[TESTS_MAX];
static int test_count;

void suites_register(const TTest *test, int runs)
{
    if (test_count == TESTS_MAX)
        harness_fail("too many tests in one file");
    tests[test_count].test = test;
    tests[test_count++].runs = runs;
}

static void fail_the_test(const char *message)
{
    ck_abort_msg("%s", message);
}

static void set_up(void)
{
    harness_on_failure(fail_the_test);
}

static enum result report(TestResult *result, const char *file, const char *name, double took_ms)
{
    if (tr_rtype(result) != CK_PASS) {
        harness_print_logs();
        printf("FAIL %s %s: %s:%d: %s\n", file, name, tr_lfile(result), tr_lno(result),
               tr_msg(result));
        return FAILED;
    }
    if (harness_skip_reason()) {
        printf("skip %s %s: %s\n", file, name, harness_skip_reason());
        return SKIPPED;
    }
    printf("ok   %s %s (%.1f s)\n", file, name, took_ms / 1000);
    return PASSED;
}

static enum result run_one(const TTest *test, int run, const char *name)
{
    TCase *tcase = tcase_create(test->name);
    tcase_add_checked_fixture(tcase, set_up, harness_finish);
    tcase_set_timeout(tcase, TEST_LIMIT_S);
    tcase_add_loop_test(tcase, test, run, run + 1);
    Suite *suite = suite_create(test->file);
    suite_add_tcase(suite, tcase);
    SRunner *runner = srunner_create(suite);

    const double start_ms = clock_ms();
    harness_folder();
    srunner_run_all(runner, CK_SILENT);
    TestResult **results = srunner_results(runner);
    const enum result result = report(results[0], test->file, name, clock_ms() - start_ms);
    harness_remove_folder();
    free((void *)results);
    srunner_free(runner);
    return result;
}

static bool is_wanted(int argc, char **argv, const TTest *test, const char *name)
{
    for (int i = 1; i < argc; i++)
        if (text_is(argv[i], name) || text_is(argv[i], test->name))
            return true;
    return argc == 1;
}

int main(int argc, char **argv)
{
    const bool listing = argc == 2 && text_is(argv[1], "--list");
    int total[RESULTS] = {0};
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; i < test_count; i++) {
        const TTest *test = tests[i].test;
        for (int run = 0; run < tests[i].runs; run++) {
            const char *name = tests[i].runs == 1 ? test->name : textf("%s.%d", test->name, run);
            if (listing)
                puts(name);
            else if (is_wanted(argc, argv, test, name))
                total[run_one(test, run, name)]++;
        }
    }
    if (listing)
        return EXIT_SUCCESS;
    printf("%d passed, %d failed, %d skipped\n", total[PASSED], total[FAILED], total[SKIPPED]);
    return total[FAILED] || total[PASSED] + total[SKIPPED] == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
