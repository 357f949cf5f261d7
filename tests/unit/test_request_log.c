/* The logs of lookups that had a request id. */
#include "storage/index/request_log.h"
#include "tests/unit/unit.h"

#include <stdio.h>

static void add(struct request_log *log, struct request_log_pool *pool, unsigned first,
                unsigned count)
{
    struct lookup_record record = {0};
    for (unsigned number = first; number < first + count; number++) {
        snprintf(record.source.request_id, sizeof record.source.request_id, "cmpl-%u-x", number);
        request_log_add(log, pool, &record);
    }
}

static void count_record(void *count, const struct lookup_record *record)
{
    (void)record;
    ++*(size_t *)count;
}

static size_t steps;

static size_t matches(const struct request_log *log, const char *id)
{
    size_t count = 0;
    uint64_t cursor = 0;
    steps = 0;
    do {
        request_log_search(log, request_id_of(id), &cursor, count_record, &count);
        steps++;
    } while (cursor != 0);
    return count;
}

TEST(a_log_keeps_its_last_lookups_and_is_searched_in_steps)
{
    struct request_log_pool pool = {0};
    struct request_log log = {0};
    /* Its newest page then has one record, so it is as short as it gets. */
    add(&log, &pool, 0, 256 * 600 + 1);
    ck_assert_uint_eq(matches(&log, "153600"), 1);
    ck_assert_uint_eq(matches(&log, "53601"), 1);
    ck_assert_uint_ge(steps, REQUEST_LOG_LOOKUPS / REQUEST_SEARCH_STEP_LOOKUPS);
    ck_assert_uint_eq(matches(&log, "53000"), 0);
    ck_assert_uint_eq(matches(&log, "cmpl"), REQUEST_MATCHES_MAX);
    ck_assert_uint_eq(matches(&log, ""), 0);
    request_log_clear(&log);
    ck_assert_uint_eq(matches(&log, "153600"), 0);
    ck_assert_uint_eq(pool.lent_pages, 0);
}

TEST(a_busy_tenant_takes_only_from_longer_logs)
{
    struct request_log_pool pool = {0};
    struct request_log quiet = {0}, early = {0}, busy = {0};
    add(&quiet, &pool, 0, 20000);
    add(&early, &pool, 0, 100000);
    size_t lent_pages = pool.lent_pages;
    add(&busy, &pool, 0, 300000);
    ck_assert_uint_eq(pool.lent_pages, lent_pages);
    ck_assert_uint_eq(matches(&quiet, "0"), 1);
    ck_assert_uint_eq(matches(&early, "61000"), 1);
    ck_assert_uint_eq(matches(&early, "58000"), 0);
    ck_assert_uint_eq(matches(&busy, "261000"), 1);
    request_log_clear(&quiet);
    request_log_clear(&early);
    request_log_clear(&busy);
    ck_assert(LIST_EMPTY(&pool.borrowers));
}

TEST(a_search_survives_changes_and_any_cursor)
{
    struct request_log_pool pool = {0};
    struct request_log log = {0};
    add(&log, &pool, 0, 5000);
    size_t count = 0;
    uint64_t cursor = 0;
    request_log_search(&log, request_id_of("cmpl-7"), &cursor, count_record, &count);
    ck_assert_uint_ne(cursor, 0);
    request_log_clear(&log);
    add(&log, &pool, 7, 1);
    request_log_search(&log, request_id_of("cmpl-7"), &cursor, count_record, &count);
    ck_assert(count == 0 && cursor == 0);
    cursor = UINT64_MAX;
    request_log_search(&log, request_id_of("cmpl-7"), &cursor, count_record, &count);
    ck_assert(count == 1 && cursor == 0);
    request_log_clear(&log);
}
