/* Named pins, against a model that remembers each pin's objects. */
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#include <stdio.h>

#define BLOCKS 4
#define NAMES 5

static const uint32_t PROMPTS[] = {1, 1 + FORK, 2};

static struct cairn_named_pin described;

static enum cairn_status begin(struct wait *wait, __typeof__(store_set_pin) *change,
                               unsigned number, uint64_t hash, uint32_t duration_s)
{
    char name[16];
    struct pin_request request = {
        .name = {(uint8_t *)name, (size_t)snprintf(name, sizeof name, "pin %u", number)},
        .duration_s = duration_s,
        .quota = PIN_QUOTA_NONE,
        .boundaries = {(uint8_t *)&hash, sizeof hash, 1}};
    *wait = (struct wait){.waiter.done = wait_on_done};
    return change(fixture.store, fixture.keyspace, &request, &described, &wait->waiter,
                  &(struct error){{0}});
}

static enum cairn_status call(__typeof__(store_set_pin) *change, unsigned number, uint64_t hash,
                              uint32_t duration_s)
{
    struct wait wait;
    enum cairn_status status = begin(&wait, change, number, hash, duration_s);
    return status == CAIRN_OK ? wait_end(&wait) : status;
}

/* A bit for each object of each prompt; the shared ones have two. */
static uint64_t bit_of(size_t prompt, uint32_t block, enum slot slot)
{
    return UINT64_C(1) << ((prompt * BLOCKS + block - 1) * BLOB + slot);
}

static uint64_t objects_with(uint32_t flags)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < COUNT_OF(PROMPTS) * BLOCKS * BLOB; i++) {
        struct range range = RANGE(PROMPTS[i / BLOB / BLOCKS], i / BLOB % BLOCKS + 1, 1, i % BLOB);
        bits |= info_of(range).flags & flags ? UINT64_C(1) << i : 0;
    }
    return bits;
}

static uint64_t objects_of_hit(size_t prompt, uint32_t end)
{
    uint64_t bits = 0;
    for (size_t other = 0; other < COUNT_OF(PROMPTS); other++) {
        for (uint32_t block = 1; block <= end; block++) {
            if (prompt_hash(PROMPTS[prompt], block) != prompt_hash(PROMPTS[other], block))
                continue;
            bits |= bit_of(other, block, ATTENTION);
            if (block == end)
                bits |= bit_of(other, block, SNAPSHOT_0) | bit_of(other, block, SNAPSHOT_1);
        }
    }
    return bits;
}

static struct model_pin {
    uint64_t objects; /* 0: there is none */
    int64_t expires_s;
} pins[NAMES];

static void change_at_random(uint64_t stored, uint64_t *unnamed)
{
    size_t prompt = random_below(COUNT_OF(PROMPTS));
    uint32_t block = 1 + random_below(BLOCKS);
    unsigned number = random_below(NAMES);
    struct model_pin *pin = &pins[number];
    uint32_t duration_s = 10 * (1 + random_below(4));
    int64_t expires_s = fixture.calendar_s + duration_s;
    uint64_t hit = objects_of_hit(prompt, block);
    uint64_t hash = prompt_hash(PROMPTS[prompt], block);
    struct wait wait;
    if (one_in(3)) {
        bool is_whole = (hit & stored) == hit;
        REQUIRE(call(store_set_pin, number, hash, duration_s) ==
                (is_whole ? CAIRN_OK : CAIRN_MISS));
        *pin = is_whole ? (struct model_pin){hit, expires_s} : *pin;
        REQUIRE(!is_whole ||
                (described.objects == block + 2 && described.remaining_s == duration_s));
    } else if (one_in(5)) {
        REQUIRE(call(store_release_pin, number, 0, 0) == (pin->objects ? CAIRN_OK : CAIRN_MISS));
        pin->objects = 0;
    } else if (one_in(5)) {
        REQUIRE(call(store_renew_pin, number, 0, duration_s) ==
                (pin->objects ? CAIRN_OK : CAIRN_MISS));
        pin->expires_s = expires_s;
    } else if (one_in(6)) {
        *unnamed = *unnamed ? 0 : stored;
        REQUIRE(change_begin(&wait, *unnamed ? PIN : UNPIN, CAIRN_SCOPE_LAYOUT, 0) == CAIRN_OK);
        REQUIRE(wait_end(&wait) == CAIRN_OK);
    } else if (one_in(4)) {
        delete_objects(RANGE(PROMPTS[prompt], block, 1, random_below(BLOB)));
    } else if (one_in(10) && change_begin(&wait, PURGE, CAIRN_SCOPE_FROM, hash) == CAIRN_OK) {
        wait_end(&wait);
    } else if (one_in(30)) {
        purge_layout();
    } else if (one_in(3)) {
        fixture.calendar_s += 5;
        fixture_pass_ms(5000);
    } else {
        put_prefix(PROMPTS[prompt], block);
    }
}

TEST_ROUNDS(an_object_is_pinned_for_as_long_as_a_whole_pin_needs_it, 12)
{
    uint64_t unnamed = 0;
    bool has_disk = round % 2;
    unsigned pinned_steps = 0;
    memset(pins, 0, sizeof pins);
    random_seed((uint64_t)round);
    fixture_configure(256, has_disk ? 2048 : 0);
    fixture.config.turn_units = round % 3;
    fixture_open();
    for (uint64_t step = 0, stored = 0; step < 400; step++) {
        change_at_random(stored, &unnamed);
        REQUIRE(!has_disk || flush() == CAIRN_OK);
        if (has_disk && one_in(20))
            fixture_restart();
        fixture_settle();
        stored = objects_with(CAIRN_INFO_IN_RAM | CAIRN_INFO_ON_DISK);
        unnamed &= stored;
        uint64_t named = 0, count = 0;
        for (struct model_pin *pin = pins; pin < pins + NAMES; pin++) {
            if (pin->objects & ~stored || pin->expires_s < fixture.calendar_s)
                pin->objects = 0;
            named |= pin->objects;
            count += pin->objects != 0;
        }
        REQUIRE(objects_with(CAIRN_INFO_NAMED_PIN) == named && STATS.named_pins == count);
        REQUIRE(objects_with(CAIRN_INFO_PINNED) == unnamed && STATS.damaged_objects == 0);
        REQUIRE((named | unnamed) ||
                STATS.pinned_bytes + fixture.store->index.pinned_nodes +
                        fixture.store->disk.space.pinned_bytes +
                        keyspace_info(fixture.keyspace)->tenant->info.named_pin_bytes ==
                    0);
        pinned_steps += count > 1;
    }
    ck_assert_uint_gt(pinned_steps, 20);
}

TEST(a_crash_at_any_turn_of_a_move_leaves_the_old_pin_or_the_new)
{
    enum { LONG = 40 };
    fixture_configure(512, 2048);
    fixture.config.turn_units = 1;
    fixture_open();
    put_prefix(1, 3);
    put_prefix(2, LONG);
    ASSERT_OK(flush());
    ASSERT_OK(call(store_set_pin, 0, prompt_hash(1, 3), 60));
    unsigned crashes = 0;
    for (; STATS.pinned_objects == 3 + 2; crashes++) {
        struct wait wait;
        fixture.takes_single_turns = true;
        ASSERT_OK(begin(&wait, store_set_pin, 0, prompt_hash(2, LONG), 60));
        for (unsigned i = 0; i < 3 * crashes; i++)
            fixture.job_count > 0 ? fixture_step_job(0) : fixture_run();
        if (!wait.done)
            store_cancel_wait(fixture.store, &wait.waiter);
        fixture.takes_single_turns = false;
        fixture_restart();
        REQUIRE(STATS.named_pins == 1 && (!wait.done || STATS.pinned_objects == LONG + 2));
    }
    ck_assert(crashes > LONG / 3 && STATS.pinned_objects == LONG + 2);
}

TEST_ROUNDS(a_pin_from_a_clock_that_was_ahead_lasts_no_longer_than_its_duration, 2)
{
    fixture_start(512, 2048);
    fixture.calendar_s = 1000000;
    put_prefix(1, 3);
    ASSERT_OK(flush());
    ASSERT_OK(call(store_set_pin, 0, prompt_hash(1, 3), round == 0 ? 60 : 5));
    if (round == 1)
        ASSERT_OK(call(store_renew_pin, 0, 0, 60));
    fixture.calendar_s = 0;
    fixture_restart();
    fixture_pass_ms(60 * 1000);
    ck_assert_uint_eq(STATS.named_pins, 1);
    fixture_pass_ms(2000);
    ck_assert_uint_eq(STATS.named_pins + STATS.pinned_objects, 0);
}

TEST(a_pin_that_has_expired_cannot_be_renewed_before_it_is_removed)
{
    fixture_start(512, 0);
    put_prefix(1, 3);
    ASSERT_OK(call(store_set_pin, 0, prompt_hash(1, 3), 60));
    fixture.now_ns += 61 * NS_PER_S;
    ASSERT_STATUS(call(store_renew_pin, 0, 0, 60), CAIRN_MISS);
}

TEST(a_pin_has_its_objects_written_even_if_they_were_put_without_waiting)
{
    fixture_configure(512, 2048);
    fixture.config.write_bytes_per_day = 1;
    fixture_open();
    ASSERT_OK(put(RANGE(1, 1, 3, .no_wait = true)));
    for (enum slot slot = SNAPSHOT_0; slot <= SNAPSHOT_1; slot++)
        ASSERT_OK(put(RANGE(1, 3, 1, slot, .no_wait = true)));
    fixture_settle();
    ck_assert(!(info_of(RANGE(1, 3)).flags & CAIRN_INFO_ON_DISK));
    ASSERT_OK(call(store_set_pin, 0, prompt_hash(1, 3), 60));
    fixture_settle();
    fixture_restart();
    ck_assert_uint_eq(STATS.pinned_objects, 3 + 2);
}

TEST(a_flood_of_pins_leaves_room_for_a_purge)
{
    static struct wait waits[TENANT_JOBS_MAX + 1];
    fixture_start(512, 0);
    put_prefix(1, 3);
    unsigned count = 0;
    while (begin(&waits[count], store_set_pin, count, prompt_hash(1, 3), 60) == CAIRN_OK)
        count++;
    ck_assert_uint_gt(count, TENANT_JOBS_MAX / 2);
    ASSERT_OK(change_begin(&waits[count], PURGE, CAIRN_SCOPE_FROM, prompt_hash(1, 1)));
    ASSERT_OK(wait_end(&waits[count]));
}

TEST(a_quota_of_no_pins_stops_the_renewal_of_those_that_exist)
{
    struct wait wait = {.waiter.done = wait_on_done};
    uint64_t hash = prompt_hash(1, 3);
    struct pin_request request = {.name = {(const uint8_t *)"pin 0", 5},
                                  .duration_s = 60,
                                  .quota.count = 0,
                                  .boundaries = {(uint8_t *)&hash, sizeof hash, 1}};
    fixture_start(512, 0);
    put_prefix(1, 3);
    ASSERT_OK(call(store_set_pin, 0, hash, 60));
    for (int i = 0; i < 2; i++) {
        enum cairn_status status = (i == 0 ? store_renew_pin : store_set_pin)(
            fixture.store, fixture.keyspace, &request, &described, &wait.waiter,
            &(struct error){{0}});
        ASSERT_STATUS(status, CAIRN_LIMIT);
    }
}

TEST(an_object_that_is_deleted_while_a_pin_is_being_set_ends_the_pin)
{
    struct wait wait;
    fixture_configure(256, 0);
    fixture.config.turn_units = 1;
    fixture_open();
    put_prefix(1, 20);
    ASSERT_OK(begin(&wait, store_set_pin, 0, prompt_hash(1, 20), 60));
    for (fixture.takes_single_turns = true; STATS.pinned_objects < 10;)
        fixture_run();
    delete_objects(RANGE(1, 19));
    fixture.takes_single_turns = false;
    wait_end(&wait);
    fixture_settle();
    ck_assert_uint_eq(STATS.named_pins + STATS.pinned_objects, 0);
}

static void ignore_pin(void *context, const struct cairn_named_pin *pin)
{
    (void)context, (void)pin;
}

/* The change is of the same name in even rounds. It finds no pin, and so does not wait for the job.
 */
TEST_ROUNDS(only_a_change_of_its_own_name_voids_a_pin_that_is_being_moved, 4)
{
    struct wait wait = {.waiter.done = wait_on_done};
    uint64_t hash = prompt_hash(1, 20);
    struct pin_request move = {.name = {(const uint8_t *)"pin 0", 5},
                               .duration_s = 60,
                               .quota = PIN_QUOTA_NONE,
                               .boundaries = {(uint8_t *)&hash, sizeof hash, 1},
                               .is_moved = true};
    fixture_configure(256, 0);
    fixture.config.turn_units = 1;
    fixture_open();
    put_prefix(1, 20);
    move.fence = store_find_pin(fixture.store, fixture.keyspace, move.name, ignore_pin, NULL);
    ASSERT_OK(store_set_pin(fixture.store, fixture.keyspace, &move, &described, &wait.waiter,
                            &(struct error){{0}}));
    for (fixture.takes_single_turns = true; STATS.pinned_objects < 10;)
        fixture_run();
    ASSERT_STATUS(call(round < 2 ? store_release_pin : store_renew_pin, round % 2, 0, 5),
                  CAIRN_MISS);
    fixture.takes_single_turns = false;
    ASSERT_STATUS(wait_end(&wait), round % 2 ? CAIRN_OK : CAIRN_VOIDED);
    fixture_settle();
    ck_assert_uint_eq(STATS.pinned_objects, round % 2 ? 20 + 2 : 0);
}

TEST(a_fence_tells_nothing_of_other_tenants_pins)
{
    struct slice name = {(const uint8_t *)"pin 0", 5};
    struct keyspace *other;
    fixture_start(256, 0);
    ASSERT_OK(fixture_open_layout(store_tenant(fixture.store, name), &other));
    ASSERT_STATUS(call(store_release_pin, 0, 0, 0), CAIRN_MISS);
    ck_assert_uint_eq(store_find_pin(fixture.store, fixture.keyspace, name, ignore_pin, NULL), 1);
    ck_assert_uint_eq(store_find_pin(fixture.store, other, name, ignore_pin, NULL), 0);
}

/* Returns the number of turns. */
static unsigned run_until_all_pins_have_ended(void)
{
    unsigned turns = 0;
    for (fixture.takes_single_turns = true; STATS.pinned_objects + STATS.named_pins > 0; turns++) {
        uint64_t before = STATS.named_pins;
        fixture_run();
        REQUIRE(before - STATS.named_pins <= TURN_UNITS_DEFAULT / 2 && turns < 10000);
    }
    fixture.takes_single_turns = false;
    return turns;
}

TEST_ROUNDS(ten_times_the_pins_end_in_ten_times_as_many_short_turns, 2)
{
    unsigned turns[2];
    fixture_start(256, 0);
    for (unsigned size = 0; size < 2; size++) {
        put_prefix(1, 8);
        for (unsigned i = 0; i < (size == 0 ? 1000 : 10000); i++)
            REQUIRE(call(store_set_pin, i, prompt_hash(1, 8), 60) == CAIRN_OK);
        if (round == 0)
            fixture.now_ns += 62 * NS_PER_S;
        fixture.takes_single_turns = true;
        if (round == 1)
            delete_objects(RANGE(1, 1));
        turns[size] = run_until_all_pins_have_ended();
    }
    ck_assert(turns[0] > 10 && turns[1] <= 11 * turns[0]);
    ck_assert_uint_eq(STATS.named_pins_expired, round == 0 ? 11000 : 0);
}
