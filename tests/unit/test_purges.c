/* What purges, pins and flushes cost in turns, and what holds while they are under way. */
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define TURN_UNITS 8

static void start_with_prompts(uint32_t prompts, uint32_t blocks)
{
    fixture_configure(1024, 2048);
    fixture.config.turn_units = TURN_UNITS;
    fixture_open();
    for (uint32_t prompt = 1; prompt <= prompts; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, blocks)));
    ASSERT_OK(flush());
}

/* No turn may change more objects than its budget. */
static unsigned count_turns(enum change change, enum cairn_scope kind, uint64_t hash)
{
    struct wait wait;
    unsigned turns = 0;
    ASSERT_OK(change_begin(&wait, change, kind, hash));
    for (fixture.takes_single_turns = true; !wait.done; turns++) {
        struct store_stats before = STATS;
        fixture.job_count > 0 ? fixture_step_job(0) : fixture_run();
        REQUIRE(before.objects - STATS.objects <= TURN_UNITS &&
                before.nodes - STATS.nodes <= TURN_UNITS);
        REQUIRE(STATS.pinned_objects <= before.pinned_objects + TURN_UNITS &&
                before.pinned_objects <= STATS.pinned_objects + TURN_UNITS);
    }
    fixture.takes_single_turns = false;
    ASSERT_OK(wait.waiter.status);
    return turns;
}

TEST(a_small_change_takes_few_turns_in_a_large_tree)
{
    start_with_prompts(4, 40);
    ck_assert_uint_gt(count_turns(PIN, CAIRN_SCOPE_LAYOUT, 0), 160 / TURN_UNITS);
    ck_assert_uint_lt(count_turns(PIN, CAIRN_SCOPE_TO, prompt_hash(1, 4)), 12);
    ck_assert_uint_lt(count_turns(UNPIN, CAIRN_SCOPE_TO, prompt_hash(1, 4)), 12);
    ck_assert_uint_gt(count_turns(UNPIN, CAIRN_SCOPE_LAYOUT, 0), 160 / TURN_UNITS);
    ck_assert_uint_lt(count_turns(PURGE, CAIRN_SCOPE_FROM, prompt_hash(1, 40)), 8);
    ck_assert_uint_gt(count_turns(PURGE, CAIRN_SCOPE_FROM, prompt_hash(2, 1)), 40 / TURN_UNITS);
    ck_assert_uint_eq(STATS.objects, 119);
    ck_assert_uint_gt(count_turns(PURGE, CAIRN_SCOPE_LAYOUT, 0), 119 / TURN_UNITS);
    ck_assert_uint_eq(STATS.objects + STATS.nodes + fake_disk.used_pages, 0);
}

TEST(a_layout_is_empty_from_the_start_of_its_purge_and_later_puts_survive)
{
    struct wait wait;
    struct request early;
    start_with_prompts(4, 40);
    request_claim(&early, RANGE(5, 1), true);
    ASSERT_OK(change_begin(&wait, PURGE, CAIRN_SCOPE_LAYOUT, 0));
    ck_assert_uint_eq(count_present(RANGE(1, 1, 40)), 0);
    ck_assert_uint_eq(tenant_info(keyspace_info(fixture.keyspace)->tenant)->bytes, 0);
    fixture.takes_single_turns = true;
    request_finish(&early);
    ASSERT_STATUS(early.statuses[0], CAIRN_VOIDED);
    ASSERT_OK(put(RANGE(1, 1)));
    ck_assert_uint_gt(STATS.objects, 40);
    /* However many objects go, the commit has only a few changes. */
    ck_assert_uint_lt(fixture.store->disk.commits.committed.entry_count, 10);
    fixture.takes_single_turns = false;
    ASSERT_OK(wait_end(&wait));
    ck_assert_uint_eq(wait.waiter.tally.objects, 160);
    ASSERT_OK(flush());
    fixture_restart();
    ck_assert(STATS.objects == 1 && STATS.damaged_objects == 0);
    ASSERT_OK(get(RANGE(1, 1)));
}

TEST(a_job_waits_for_a_slow_disk_but_not_for_a_broken_one)
{
    struct wait wait;
    start_with_prompts(1, BLOCKS_MAX);
    fixture.config.turn_units = 1;
    fixture_restart();
    ASSERT_OK(change_begin(&wait, PURGE, CAIRN_SCOPE_FROM, prompt_hash(1, 1)));
    fixture_run();
    ck_assert_uint_gt(STATS.objects, BLOCKS_MAX - BACKLOG_TURNS);
    ASSERT_STATUS(put(RANGE(1, 1, 1, SNAPSHOT_0)), CAIRN_VOIDED);
    fake_disk.faults = FAULT_COMMIT;
    ASSERT_STATUS(wait_end(&wait), CAIRN_DISK_ERROR);
    ck_assert_uint_eq(STATS.objects, 0);
    ASSERT_OK(put(RANGE(1, 1, 1, SNAPSHOT_0)));
}

TEST(a_subtree_needs_a_compaction_only_if_its_layout_may_have_evicted)
{
    start_with_prompts(1, 4);
    count_turns(PURGE, CAIRN_SCOPE_FROM, prompt_hash(1, 4));
    ck_assert_uint_eq(fake_disk.compactions, 0);
    fixture_restart();
    count_turns(PURGE, CAIRN_SCOPE_FROM, prompt_hash(1, 3));
    count_turns(PURGE, CAIRN_SCOPE_FROM, prompt_hash(1, 2));
    ck_assert_uint_eq(fake_disk.compactions, 1);
}

/* In a cluster such a purge succeeds if another member knows the boundary. */
TEST(a_purge_voids_a_put_that_has_yet_to_create_the_boundary)
{
    struct wait wait;
    start_with_prompts(1, 1);
    uint64_t start = store_sequence(fixture.store);
    ASSERT_OK(change_begin(&wait, PURGE, CAIRN_SCOPE_FROM, prompt_hash(2, 1)));
    ASSERT_STATUS(wait_end(&wait), CAIRN_MISS);
    ASSERT_STATUS(put(RANGE(2, 2, .start_sequence = start)), CAIRN_VOIDED);
    ASSERT_OK(put(RANGE(2, 2)));
}

static uint64_t queued_changes(void)
{
    return fixture.store->disk.commits.open.entry_count +
           fixture.store->disk.commits.committed.entry_count;
}

static void settle_with_few_changes_a_turn(void)
{
    fixture.takes_single_turns = true;
    do {
        uint64_t before = queued_changes();
        fixture.job_count > 0 ? fixture_step_job(0) : fixture_run();
        REQUIRE(queued_changes() <= before + 2 * TURN_UNITS);
        /* The layout, and then all of the prefix with its object. */
        size_t records = fake_disk.tables[TABLE_RECORDS].count;
        REQUIRE(STATS.objects == 0 || records == 1 || records == 1 + BLOCKS_MAX + 1);
    } while (fixture.job_count > 0 || fixture.wake_ns <= fixture.now_ns);
    fixture.takes_single_turns = false;
}

TEST(the_records_of_a_deep_objects_ancestors_come_and_go_a_few_in_each_turn)
{
    struct range snapshot = RANGE(1, BLOCKS_MAX, 1, SNAPSHOT_0);
    start_with_prompts(0, 0);
    uint64_t empty_bytes = STATS.disk_bytes;
    ASSERT_OK(put(snapshot));
    settle_with_few_changes_a_turn();
    fixture_restart();
    ck_assert_uint_eq(STATS.nodes, BLOCKS_MAX);
    fixture.takes_single_turns = true;
    delete_objects(snapshot);
    /* The object, its entry in the delete log, and nodes in the call and in one turn. */
    ck_assert_uint_le(queued_changes(), 2 + 2 * TURN_UNITS);
    settle_with_few_changes_a_turn();
    ck_assert(fake_disk.tables[TABLE_RECORDS].count == 1 && STATS.disk_bytes == empty_bytes);
    ck_assert_uint_eq(STATS.nodes, 0);
}

TEST(a_tenant_may_have_only_so_many_jobs)
{
    struct wait wait;
    start_with_prompts(1, 1);
    for (size_t i = 0; i < TENANT_JOBS_MAX; i++) {
        REQUIRE(change_begin(&wait, i % 2 ? PIN : UNPIN, CAIRN_SCOPE_LAYOUT, 0) == CAIRN_OK);
        store_cancel_wait(fixture.store, &wait.waiter);
    }
    ASSERT_STATUS(change_begin(&wait, PURGE, CAIRN_SCOPE_LAYOUT, 0), CAIRN_LIMIT);
    fixture_settle();
    ck_assert_uint_eq(STATS.pinned_objects, 1);
    ck_assert_uint_eq(purge_layout(), 1);
}

TEST(a_flush_protects_its_own_layouts_objects_a_few_in_each_turn)
{
    struct wait wait;
    struct keyspace *keyspaces[2];
    start_with_prompts(0, 0);
    fake_disk.faults = FAULT_WRITE;
    for (size_t i = 0; i < 2; i++) {
        struct tenant *tenant =
            store_tenant(fixture.store, (struct slice){(const uint8_t *)"other", 5 * i});
        ASSERT_OK(fixture_open_layout(tenant, &keyspaces[i]));
        fixture.keyspace = keyspaces[i];
        ASSERT_OK(put(RANGE(1, 1, 40, .no_wait = true)));
        fixture_settle();
    }
    const uint64_t *protected_bytes = &fixture.store->index.ram_class_bytes[RAM_UNWRITTEN];
    uint64_t chosen_bytes = *protected_bytes; /* the first layout's, before the disk failed */
    fixture.takes_single_turns = true;
    wait_begin(&wait, true);
    ck_assert_uint_eq(*protected_bytes - chosen_bytes, 2 * PAGE_BYTES * 2 * TURN_UNITS);
    fixture.takes_single_turns = false;
    fixture_run();
    ck_assert_uint_eq(*protected_bytes - chosen_bytes, 2 * PAGE_BYTES * 40);
}
