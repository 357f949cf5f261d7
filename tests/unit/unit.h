/* What all suites share. A suite is one file of TEST()s, and each test runs in its own process. */
#ifndef CAIRN_TESTS_UNIT_H
#define CAIRN_TESTS_UNIT_H

#include "base/bytes.h"
#include "base/error.h"

#include <check.h>
#include <stdlib.h>

void unit_register(const TTest *test, int rounds);

/* Runs the body `rounds` times, with `round` counting from 0. */
#define TEST_ROUNDS(name, rounds)                                                                  \
    static void name(int round);                                                                   \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static const TTest test = {#name, name, __FILE__, __LINE__};                               \
        unit_register(&test, (int)(rounds));                                                       \
    }                                                                                              \
    static void name(__attribute__((unused)) int round)
#define TEST(name) TEST_ROUNDS(name, 1)

/* For hot loops: ck_assert() makes a system call even when it passes. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s is false", #condition);                                               \
    } while (0)

#define ASSERT_STATUS(actual, expected)                                                            \
    ck_assert_str_eq(cairn_status_name(actual), cairn_status_name(expected))
#define ASSERT_OK(actual) ASSERT_STATUS(actual, CAIRN_OK)
#define ASSERT_CONTAINS(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

/* Spaces in `hex` are ignored. */
void assert_hex(struct slice bytes, const char *hex);

/* One repeatable stream a process. */
void random_seed(uint64_t seed);
uint32_t random_below(uint32_t bound);
bool one_in(uint32_t odds);

#endif
