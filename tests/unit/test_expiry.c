/* The maximum age, in virtual time. */
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define MAX_AGE_S 3200
#define PERIOD_S 100 /* of the sweeps, at that age */
#define TURN_UNITS 8

_Static_assert((FAKE_UNIX_S + MAX_AGE_S) % PERIOD_S == 36, "no sweep comes as the first expire");

static void start(uint64_t disk_pages)
{
    fixture_configure(1024, disk_pages);
    fixture.config.max_age_s = MAX_AGE_S;
    fixture.config.turn_units = TURN_UNITS;
    fixture_open();
}

/* Moves both clocks, and gives the store no turn. */
static void pass_s(uint32_t seconds)
{
    fixture.now_ns += seconds * NS_PER_S;
    fixture.calendar_s += seconds;
}

static void count_listed(void *count, const struct cairn_info *info, uint64_t tag)
{
    (void)info, (void)tag;
    ++*(uint32_t *)count;
}

static uint32_t count_all_listed(void)
{
    uint32_t count = 0;
    struct error error;
    ASSERT_OK(
        store_list(fixture.store, fixture.keyspace, &(uint64_t){0}, count_listed, &count, &error));
    return count;
}

TEST_ROUNDS(no_request_sees_an_object_from_its_maximum_age_on, 8)
{
    struct wait pin;
    start(round < 4 ? 2048 : 0);
    put_prefix(1, 4);
    ASSERT_OK(change_begin(&pin, PIN, CAIRN_SCOPE_LAYOUT, 0));
    ASSERT_OK(wait_end(&pin));
    pass_s(MAX_AGE_S - 1);
    ck_assert_uint_eq(look_up(1, HOLD_MS_MAX).hit.tokens, 4 * BLOCK_TOKENS);
    ASSERT_OK(get(RANGE(1, 1, 4)));
    fixture_settle();
    pass_s(1);
    /* Each kind of request is the first once, so that none relies on another to read the clock. */
    for (int step = 0; step < 4; step++) {
        int kind = (round + step) % 4;
        if (kind == 0)
            ck_assert_uint_eq(look_up(1, 0).diagnosis.lost_tokens[MISS_DELETED], 4 * BLOCK_TOKENS);
        else if (kind == 1)
            ASSERT_STATUS(get(RANGE(1, 1)), CAIRN_MISS);
        else
            ck_assert_uint_eq(kind == 2 ? count_present(RANGE(1, 1, 4)) : count_all_listed(), 0);
    }
    ck_assert_uint_eq(STATS.objects, 6);
    pass_s(PERIOD_S);
    fixture_settle();
    ck_assert_uint_eq(STATS.expired_objects, 6);
    ck_assert_uint_eq(STATS.objects + STATS.pinned_objects + STATS.ram_bytes, 0);
    ck_assert_uint_eq(fake_disk.used_pages + fake_disk.tables[TABLE_PAYLOADS].count, 0);
}

TEST(a_repeated_put_renews_only_an_object_that_has_expired)
{
    start(2048);
    put_prefix(1, 4);
    ASSERT_OK(flush());
    pass_s(MAX_AGE_S - 1);
    put_prefix(1, 6);
    pass_s(1);
    ck_assert_uint_eq(hit_blocks(1), 0);
    ck_assert_uint_eq(count_present(RANGE(1, 6, 1, SNAPSHOT_0)), 1);
    /* The snapshot that was behind expired blocks serves again once they are back. */
    ASSERT_OK(put(RANGE(1, 1, 4)));
    ck_assert_uint_eq(hit_blocks(1), 6);
    ASSERT_OK(flush());
    pass_s(PERIOD_S);
    fixture_restart();
    ck_assert_uint_eq(hit_blocks(1), 6);
    ck_assert_uint_eq(info_of(RANGE(1, 1)).stored_at_s, FAKE_UNIX_S + MAX_AGE_S);
    ck_assert_uint_eq(STATS.objects, 8);
}

TEST(a_copy_expires_when_its_original_does)
{
    start(2048);
    ASSERT_STATUS(put(RANGE(1, 1, .origin.stored_at_s = FAKE_UNIX_S - MAX_AGE_S)), CAIRN_VOIDED);
    ASSERT_OK(put(RANGE(1, 1, .origin.stored_at_s = FAKE_UNIX_S - MAX_AGE_S + 1)));
    ck_assert_uint_eq(count_present(RANGE(1, 1)), 1);
    pass_s(1);
    ck_assert_uint_eq(count_present(RANGE(1, 1)), 0);
}

TEST(a_copy_from_a_clock_that_is_ahead_counts_as_new)
{
    start(2048);
    ASSERT_OK(put(RANGE(1, 1, .origin.stored_at_s = FAKE_UNIX_S + 1000)));
    ck_assert_uint_eq(info_of(RANGE(1, 1)).stored_at_s, FAKE_UNIX_S);
}

TEST(no_step_of_the_clock_makes_an_object_younger)
{
    start(2048);
    put_prefix(1, 2);
    pass_s(MAX_AGE_S - 10);
    fixture.calendar_s -= 100 * (int64_t)MAX_AGE_S;
    put_prefix(2, 2);
    ck_assert_uint_eq(hit_blocks(1) + hit_blocks(2), 4);
    pass_s(10);
    ck_assert_uint_eq(hit_blocks(1), 0);
    ck_assert_uint_eq(hit_blocks(2), 2);
    fixture.calendar_s += 101 * (int64_t)MAX_AGE_S;
    ck_assert_uint_eq(hit_blocks(2), 0);
    fixture.calendar_s -= MAX_AGE_S;
    ck_assert_uint_eq(hit_blocks(2), 0);
}

TEST(a_clock_that_is_behind_at_the_start_costs_nothing_if_it_is_soon_corrected)
{
    start(2048);
    put_prefix(1, 2);
    ASSERT_OK(flush());
    fixture.calendar_s -= FAKE_UNIX_S;
    fixture_restart();
    pass_s(PERIOD_S - 1);
    fixture_settle();
    ck_assert_uint_eq(hit_blocks(1), 0);
    fixture.calendar_s += FAKE_UNIX_S;
    pass_s(PERIOD_S);
    fixture_settle();
    ck_assert_uint_eq(hit_blocks(1), 2);
}

TEST_ROUNDS(a_start_drops_what_is_too_old_or_stays_in_the_future, 3)
{
    const int64_t downtimes_s[] = {MAX_AGE_S - 3 * PERIOD_S, -2 * PERIOD_S, -(int64_t)FAKE_UNIX_S};
    start(2048);
    put_prefix(1, 2);
    pass_s(3 * PERIOD_S);
    put_prefix(2, 3);
    ASSERT_OK(flush());
    fixture.calendar_s += downtimes_s[round];
    fixture_restart();
    ck_assert_uint_eq(hit_blocks(1), round == 1 ? 2 : 0);
    ck_assert_uint_eq(hit_blocks(2), round == 0 ? 3 : 0);
    pass_s(round == 0 ? 0 : PERIOD_S);
    fixture_settle();
    ck_assert_uint_eq(STATS.objects, round == 0 ? 5 : round == 1 ? 4 : 0);
}

TEST(sweeps_come_once_a_period_in_small_turns_and_not_before_anything_has_expired)
{
    enum { OBJECTS = 400 };
    start(2048);
    for (uint32_t i = 0; i < OBJECTS; i++, pass_s(1))
        ASSERT_OK(put(RANGE(1 + i / 40, 1 + i % 40)));
    ASSERT_OK(flush());
    for (uint32_t second = OBJECTS; second < 2 * MAX_AGE_S; second++, pass_s(1)) {
        for (fixture.takes_single_turns = true;;) {
            struct store_stats before = STATS;
            fixture.job_count > 0 ? fixture_step_job(0) : fixture_run();
            REQUIRE(before.objects - STATS.objects <= TURN_UNITS);
            if (fixture.job_count == 0 && fixture.wake_ns > fixture.now_ns)
                break;
        }
        REQUIRE(fixture.wake_ns <= fixture.now_ns + NS_PER_S);
        REQUIRE(STATS.expired_objects + MAX_AGE_S + PERIOD_S > MIN(second, OBJECTS + MAX_AGE_S));
        REQUIRE(second >= MAX_AGE_S || fixture.keyspace->queued_jobs == 0);
    }
    ck_assert_uint_eq(STATS.expired_objects, OBJECTS);
    ck_assert_uint_eq(fixture.keyspace->queued_jobs, OBJECTS / PERIOD_S + 1);
    ck_assert_uint_eq(fake_disk.compactions, 0);
}

TEST_ROUNDS(an_old_copy_that_arrives_during_a_sweep_is_swept_in_time, 8)
{
    start(0);
    ASSERT_OK(put(RANGE(1, 1)));
    pass_s(MAX_AGE_S - 1);
    ASSERT_OK(put(RANGE(2, 1, BLOCKS_MAX)));
    pass_s(PERIOD_S);
    fixture.takes_single_turns = true;
    for (int i = 0; i < 4 + 2 * round; i++)
        fixture_run();
    ASSERT_OK(put(RANGE(3, 1, .origin.stored_at_s = FAKE_UNIX_S + 2 * PERIOD_S)));
    fixture.takes_single_turns = false;
    fixture_settle();
    ck_assert_uint_eq(STATS.expired_objects, 1);
    pass_s(3 * PERIOD_S);
    fixture_settle();
    ck_assert_uint_eq(STATS.expired_objects, 2);
}

TEST(no_turn_frees_a_whole_prompts_boundaries)
{
    start(2048);
    for (uint32_t prompt = 1; prompt <= 4; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, BLOCKS_MAX)));
    ASSERT_OK(flush());
    pass_s(MAX_AGE_S + PERIOD_S);
    fixture.takes_single_turns = true;
    for (uint64_t before; (before = STATS.nodes) > 0;) {
        fixture.job_count > 0 ? fixture_step_job(0) : fixture_run();
        REQUIRE(before - STATS.nodes <= TURN_UNITS);
    }
}

TEST(an_idle_store_takes_turns_until_it_has_given_all_empty_chunks_back)
{
    struct slab slab;
    start(2048);
    slab_init(&slab, fixture.store->index.arena, CHUNK_BYTES / 2, NULL);
    for (int i = 0; i < 10 * ARENA_TRIMS_MAX; i++)
        REQUIRE(slab_take(&slab));
    slab_clear(&slab);
    fixture_run();
    ck_assert(!arena_trim(fixture.store->index.arena));
}

TEST(the_lower_of_a_tenants_age_and_the_stores_counts)
{
    start(2048);
    struct tenant *tenant = keyspace_info(fixture.keyspace)->tenant;
    put_prefix(1, 2);
    pass_s(50);
    put_prefix(2, 2);
    store_set_max_age(fixture.store, tenant, 50);
    ck_assert_uint_eq(hit_blocks(1), 0);
    ck_assert_uint_eq(hit_blocks(2), 2);
    store_set_max_age(fixture.store, tenant, 2 * MAX_AGE_S);
    pass_s(MAX_AGE_S - 1);
    ck_assert_uint_eq(hit_blocks(2), 2);
    pass_s(1);
    ck_assert_uint_eq(hit_blocks(2), 0);
}
