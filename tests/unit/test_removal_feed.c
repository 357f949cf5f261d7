/* The feed of removals: what it reports, when it says that it has lost track, and its limits. */
#include "storage/index/keyspaces.h"
#include "tests/unit/store_fixture.h"

#include <stdio.h>

static struct removal_reading reader;

static enum cairn_status read_from(struct keyspace *keyspace, struct removal_reading *reading)
{
    static uint64_t last_id;
    struct error error;
    VECTOR_FREE(&reading->removals);
    reading->new_feed_id = ++last_id;
    return store_read_removals(fixture.store, keyspace, reading, &error);
}

/* The number of removals, or -1 for a loss. */
static int read_page(struct removal_reading *reading)
{
    ASSERT_OK(read_from(fixture.keyspace, reading));
    return reading->has_lost ? -1 : (int)reading->removals.count;
}

static void put_and_delete(uint32_t count)
{
    while (count > 0) {
        struct range range = RANGE(1, 1, MIN(count, BLOCKS_MAX));
        REQUIRE(put(range) == CAIRN_OK);
        delete_objects(range);
        count -= range.count;
    }
}

TEST(a_reader_may_be_just_as_far_behind_as_the_ring_is_long)
{
    fixture_start(256, 0);
    struct removal_reading slower = {0};
    struct removal_reading fast = {0};
    read_page(&slower);
    put_and_delete(1);
    read_page(&reader);
    put_and_delete(FEED_REMOVALS_MAX);
    read_page(&fast);
    ck_assert_int_eq(read_page(&slower), -1);
    ck_assert_int_eq(read_page(&slower), 0);
    for (int page = 0; page < FEED_REMOVALS_MAX / FEED_PAGE_REMOVALS_MAX; page++) {
        ck_assert_int_eq(read_page(&reader), FEED_PAGE_REMOVALS_MAX);
        ck_assert_uint_eq(reader.removals.items[0].end_token, BLOCK_TOKENS);
    }
    ck_assert_int_eq(read_page(&reader), 0);
    reader.position++;
    ck_assert_int_eq(read_page(&reader), -1);
}

TEST(there_is_no_feed_before_the_first_reader_or_long_after_the_last)
{
    fixture_start(256, 0);
    put_and_delete(1);
    ck_assert_ptr_null(fixture.keyspace->removal_feed);
    read_page(&reader);
    put_and_delete(FEED_REMOVALS_MAX);
    ck_assert_ptr_nonnull(fixture.keyspace->removal_feed);
    put_and_delete(1);
    ck_assert_ptr_null(fixture.keyspace->removal_feed);
    ck_assert_int_eq(read_page(&reader), -1);
}

TEST(an_object_that_only_leaves_ram_is_no_removal_unless_its_drive_has_failed)
{
    fixture_configure(16, 1024);
    fake_disk_add_drives(&fake_disk, 2);
    fixture_open();
    read_page(&reader);
    ASSERT_OK(put(RANGE(1, 1, 32)));
    ASSERT_OK(flush());
    ck_assert_uint_gt(STATS.ram_evictions, 0);
    ck_assert_int_eq(read_page(&reader), 0);

    fake_disk.disk.unavailable_drives = fake_disk.broken_drives = drive_bit(1);
    fixture_run();
    ck_assert_int_eq(read_page(&reader), -1);
    uint32_t present = count_present(RANGE(1, 1, 32));
    ASSERT_OK(put(RANGE(2, 1, 1, BLOB, .bytes = 16 * PAGE_BYTES)));
    uint32_t gone = present - count_present(RANGE(1, 1, 32));
    ck_assert_uint_gt(gone, 0);
    ck_assert_int_eq(read_page(&reader), (int)gone);

    fake_disk_mend_drives(&fake_disk);
    for (int second = 0; second < 60; second++) {
        fixture_pass_ms(1000);
        fixture_settle();
    }
    ck_assert_uint_eq(count_present(RANGE(1, 1, 32)), 32);
    ck_assert_int_eq(read_page(&reader), -1);
}

static unsigned woken_count;

static void count_woken(struct feed_waiter *waiter)
{
    (void)waiter;
    woken_count++;
}

static bool await_at_reader(struct feed_waiter *waiter)
{
    *waiter = (struct feed_waiter){
        .feed_id = reader.feed_id, .position = reader.position, .done = count_woken};
    return store_await_removal(fixture.store, fixture.keyspace, waiter);
}

TEST(waiters_are_woken_over_several_turns_and_can_leave_at_any_time)
{
    static struct feed_waiter waiters[3 * TURN_UNITS_DEFAULT];
    fixture_start(256, 0);
    ck_assert(!await_at_reader(waiters));
    read_page(&reader);
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        ck_assert(await_at_reader(&waiters[i]));
    store_cancel_await_removal(&waiters[1]);
    ASSERT_OK(put(RANGE(1, 1, 1)));
    ck_assert_uint_eq(woken_count, 0);

    removal_feed_end(fixture.keyspace->removal_feed);
    store_cancel_await_removal(&waiters[2]);
    store_run(fixture.store);
    ck_assert(woken_count > 0 && woken_count <= TURN_UNITS_DEFAULT);
    fixture_settle();
    ck_assert_uint_eq(woken_count, COUNT_OF(waiters) - 2);

    read_page(&reader);
    put_and_delete(1);
    ck_assert(!await_at_reader(waiters));
}

static enum cairn_status follow(unsigned tenant_number, unsigned layout_number)
{
    char text[128];
    struct slice slice = {(const uint8_t *)text, 0};
    slice.bytes = (size_t)snprintf(text, sizeof text, "t%u", tenant_number);
    struct tenant *tenant = store_tenant(fixture.store, slice);
    slice.bytes = (size_t)snprintf(
        text, sizeof text, "{\"name\":\"l%u\",\"unit_tokens\":16,\"groups\":[{\"kind\":\"blob\"}]}",
        layout_number);
    struct keyspace *keyspace;
    struct error error;
    ASSERT_OK(store_open_text(fixture.store, tenant, slice, NULL, 0, &keyspace, &error));
    return read_from(keyspace, &(struct removal_reading){0});
}

TEST(feeds_are_limited_for_each_tenant_and_in_all_and_idle_ones_give_way)
{
    fixture_start(16, 0);
    unsigned tenants = (FEEDS_MAX - RESERVED_FEEDS) / TENANT_FEEDS_MAX;
    for (unsigned tenant = 0; tenant < tenants; tenant++) {
        for (unsigned layout = 0; layout < TENANT_FEEDS_MAX; layout++)
            ASSERT_OK(follow(tenant, layout));
        ASSERT_STATUS(follow(tenant, TENANT_FEEDS_MAX), CAIRN_LIMIT);
    }
    for (unsigned i = 0; i < RESERVED_FEEDS / TENANT_RESERVED_FEEDS; i++, tenants++) {
        for (unsigned layout = 0; layout < TENANT_RESERVED_FEEDS; layout++)
            ASSERT_OK(follow(tenants, layout));
        ASSERT_STATUS(follow(tenants, TENANT_RESERVED_FEEDS), CAIRN_LIMIT);
    }
    ASSERT_STATUS(follow(tenants, 0), CAIRN_LIMIT);
    ASSERT_OK(follow(0, 0));
    fixture_pass_ms(FEED_IDLE_MS + 1);
    ASSERT_OK(follow(tenants, 0));
}
