/* The runner of every suite. CK_RUN_CASE=NAME picks one test. */
#include "tests/unit/unit.h"

#include "base/text.h"

#include <errno.h>

/* Only a hang should reach this. */
#define TIMEOUT_S 120

static Suite *suite;
static uint64_t random_state;

void unit_register(const TTest *test, int rounds)
{
    if (!suite)
        suite = suite_create(program_invocation_short_name);
    TCase *test_case = tcase_create(test->name);
    tcase_set_timeout(test_case, TIMEOUT_S);
    tcase_add_loop_test(test_case, test, 0, rounds);
    suite_add_tcase(suite, test_case);
}

void assert_hex(struct slice bytes, const char *hex)
{
    char actual[2048];
    char expected[sizeof actual] = "";
    REQUIRE(2 * bytes.bytes < sizeof actual && strlen(hex) < sizeof expected);
    hex_format(actual, bytes.data, bytes.bytes);
    for (char *end = expected; *hex; hex++) {
        if (*hex != ' ')
            *end++ = *hex;
    }
    ck_assert_str_eq(actual, expected);
}

void random_seed(uint64_t seed)
{
    random_state = seed * UINT64_C(0x9e3779b97f4a7c15);
}

uint32_t random_below(uint32_t bound)
{
    random_state = random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((random_state >> 32) * bound >> 32);
}

bool one_in(uint32_t odds)
{
    return random_below(odds) == 0;
}

int main(void)
{
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
