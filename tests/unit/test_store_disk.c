/* The disk tier while the store runs: write-behind, flush, promotion, limits and failures. */
#include "tests/unit/store_fixture.h"

#include <stdio.h>

static const enum fault WRITE_FAULTS[] = {FAULT_WRITE, FAULT_SYNC, FAULT_COMMIT,
                                          FAULT_COMMIT_APPLIED, FAULT_NO_POWER};

static void start_with_prefix_on_disk(uint64_t ram_pages, uint32_t blocks)
{
    fixture_start(ram_pages, 1024);
    put_prefix(1, blocks);
    ASSERT_OK(flush());
    fixture_restart();
}

TEST(plain_puts_that_outrun_the_disk_wait_and_all_reach_it)
{
    fixture_start(16, 1024);
    ASSERT_OK(put(RANGE(1, 1, 8)));
    struct request request;
    request_claim(&request, RANGE(1, 9, .wait_ms = 100), true);
    fixture_pass_ms(100);
    request_finish(&request);
    ASSERT_STATUS(request.statuses[0], CAIRN_FULL);
    ASSERT_OK(put(RANGE(1, 9, 16)));
    ASSERT_OK(flush());
    fixture_restart();
    ASSERT_OK(get(RANGE(1, 1, 24)));
}

TEST_ROUNDS(no_wait_puts_need_no_disk_and_their_drops_are_counted, EVICTIONS)
{
    fixture_configure(16, 1024);
    fixture.config.eviction = round;
    fixture_open();
    ASSERT_OK(put(RANGE(1, 1, 24, .no_wait = true)));
    ck_assert_uint_eq(STATS.disk_written_bytes, 0);
    ck_assert_uint_eq(STATS.dropped_unwritten + STATS.objects, 24);
    /* The tree policy takes a run of blocks without a snapshot at once. */
    ck_assert(round == EVICTION_TREE ? STATS.objects <= 8 : STATS.objects == 8);
}

TEST(a_flush_keeps_no_wait_objects_from_being_dropped)
{
    fixture_start(16, 1024);
    ASSERT_OK(put(RANGE(1, 1, 8, .no_wait = true)));
    struct wait wait;
    wait_begin(&wait, true);
    ASSERT_STATUS(put(RANGE(2, 1, .no_wait = true)), CAIRN_FULL);
    ASSERT_OK(wait_end(&wait));
    fixture_restart();
    ASSERT_OK(get(RANGE(1, 1, 8)));
}

TEST(a_lookup_prefetches_only_when_it_holds)
{
    start_with_prefix_on_disk(64, 4);
    ck_assert_uint_eq(hit_blocks(1), 4);
    ck_assert_uint_eq(fixture.job_count, 0);
    look_up(1, 1000);
    fixture_settle();
    ck_assert_uint_eq(STATS.disk_read_bytes, 4 * 8000 + 1000 + 500);
    ck_assert(info_of(RANGE(1, 4)).flags & CAIRN_INFO_IN_RAM);
}

TEST(a_lookup_prefetches_a_hit_that_nearly_fills_the_pool)
{
    start_with_prefix_on_disk(36, 16);
    look_up(1, 1000);
    fixture_settle();
    ck_assert_uint_eq(STATS.disk_read_bytes, 16 * 8000 + 1000 + 500);
}

TEST(write_behind_keeps_to_one_job_while_a_read_is_under_way)
{
    start_with_prefix_on_disk(256, 1);
    look_up(1, 1000);
    ck_assert_uint_eq(fixture.job_count, 1);
    ASSERT_OK(put(RANGE(2, 1, 4)));
    ck_assert_uint_eq(fixture.job_count, 2);
    fixture_step_job(0);
    fixture_step_job(0);
    ck_assert(fixture.job_count == 2 && fixture.jobs[1].job->kind == JOB_WRITE);
}

TEST(a_get_of_more_than_one_claim_reads_the_next_ahead)
{
    start_with_prefix_on_disk(32, 16);
    struct request request;
    request_claim(&request, RANGE(1, 1, 16), false);
    fixture_settle();
    ASSERT_STATUS(request.statuses[4], CAIRN_AGAIN);
    ck_assert_uint_eq(STATS.disk_read_bytes, 8 * 8000);
    request_finish(&request);
}

TEST(a_held_hit_may_be_larger_than_the_ram)
{
    start_with_prefix_on_disk(8, 20);
    ck_assert_uint_eq(look_up(1, 5000).hit.tokens, 20 * BLOCK_TOKENS);
    ASSERT_OK(get(RANGE(1, 1, 20)));
    ck_assert_uint_eq(STATS.holds_broken, 0);
}

TEST_ROUNDS(a_damaged_payload_is_reported_and_dropped, 2)
{
    start_with_prefix_on_disk(64, 1);
    struct range range = RANGE(1, 1, 1, round == 0 ? ATTENTION : SNAPSHOT_0);
    if (range.slot == ATTENTION)
        fake_disk.pages[1][5] ^= 1;
    else
        fake_disk.tables[TABLE_PAYLOADS].all[0].value.data[999] ^= 1;
    ASSERT_STATUS(get(range), CAIRN_CORRUPT);
    ASSERT_CONTAINS(fixture.warning.text, "checksum");
    ck_assert_uint_eq(hit_blocks(1), 0);
    ASSERT_OK(put(range));
    ck_assert_uint_eq(hit_blocks(1), 1);
}

TEST(every_piece_of_a_large_object_is_checked)
{
    fixture_start(1024, 2048);
    struct range blob = RANGE(1, 1, 1, BLOB, 2 * MIB + 5);
    ASSERT_OK(put(blob));
    ASSERT_OK(flush());
    fixture_restart();
    ASSERT_OK(get(blob));
    fixture_restart();
    fake_disk.pages[2 * MIB / PAGE_BYTES][4] ^= 1;
    ASSERT_STATUS(get(blob), CAIRN_CORRUPT);
}

TEST(the_disk_limit_evicts_the_oldest_prompts)
{
    fixture_start(16, 64);
    for (uint32_t prompt = 1; prompt <= 20; prompt++) {
        put_prefix(prompt, 4);
        ASSERT_OK(flush());
        ck_assert_uint_le(STATS.disk_bytes, 64 * PAGE_BYTES);
    }
    fixture_restart();
    ck_assert_uint_eq(hit_blocks(1), 0);
    for (uint32_t prompt = 16; prompt <= 20; prompt++)
        ck_assert_uint_eq(hit_blocks(prompt), 4);
}

TEST(an_object_that_is_accepted_fits_beside_the_layout_records)
{
    fixture_configure(64, 16);
    fixture.config.inline_bytes_max = UINT64_MAX;
    fixture_open();
    uint64_t bytes = 16 * PAGE_BYTES;
    while (put(RANGE(1, 1, 1, BLOB, bytes)) == CAIRN_TOO_LARGE)
        bytes -= 50;
    ASSERT_OK(flush());
    ck_assert(info_of(RANGE(1, 1, 1, BLOB)).flags & CAIRN_INFO_ON_DISK);
}

static enum cairn_status open_other_layout(unsigned number, struct error *error)
{
    char json[2048];
    int bytes = snprintf(
        json, sizeof json,
        "{\"name\":\"other\",\"identity\":\"%01000u\",\"groups\":[{\"kind\":\"blob\"}]}", number);
    struct keyspace *keyspace;
    enum cairn_status status = store_open_text(
        fixture.store, NULL, (struct slice){(uint8_t *)json, bytes}, NULL, 0, &keyspace, error);
    if (status == CAIRN_OK)
        fixture.keyspace = keyspace;
    return status;
}

TEST(an_object_that_a_new_layout_crowds_out_does_not_block_the_disk)
{
    fixture_configure(64, 16);
    fixture.config.inline_bytes_max = UINT64_MAX;
    fixture_open();
    struct keyspace *keyspace = fixture.keyspace;
    ASSERT_OK(put(RANGE(2, 1, 1, SNAPSHOT_0)));
    ASSERT_OK(flush());
    struct request large;
    for (uint64_t bytes = 16 * PAGE_BYTES;; bytes -= 50) {
        request_claim(&large, RANGE(1, 1, 1, BLOB, bytes), true);
        if (large.statuses[0] == CAIRN_PENDING)
            break;
        request_finish(&large);
    }
    struct error error;
    ASSERT_OK(open_other_layout(0, &error));
    fixture.keyspace = keyspace;
    fixture_settle();
    request_finish(&large);
    ASSERT_OK(put(RANGE(3, 1, 1, SNAPSHOT_0)));
    ASSERT_STATUS(flush(), CAIRN_DISK_ERROR);
    ck_assert(!STATS.disk_failing);
    ck_assert_uint_eq(STATS.dropped_unwritten, 1);
    fixture_restart();
    ASSERT_OK(get(RANGE(2, 1, 1, SNAPSHOT_0)));
    ASSERT_OK(get(RANGE(3, 1, 1, SNAPSHOT_0)));
}

TEST(empty_layouts_neither_break_the_disk_limit_nor_evict_objects)
{
    fixture_start(16, 16);
    put_prefix(1, 1);
    struct error error;
    for (unsigned i = 0; i < 100; i++) {
        ASSERT_OK(open_other_layout(i, &error));
        fixture_settle();
        ck_assert_uint_le(STATS.disk_bytes, 16 * PAGE_BYTES);
    }
    fixture_restart();
    ck_assert_uint_eq(hit_blocks(1), 1);
}

static void put_small_blob(void)
{
    struct request request;
    request_init(&request, RANGE(1, 1, 1, BLOB, 8));
    request.entries[0].group = 0;
    request_submit(&request, true);
    request_finish(&request);
}

TEST(layouts_are_evicted_at_their_share_of_the_disk_but_not_before_they_are_written)
{
    fixture_start(64, 16);
    struct error error;
    for (unsigned i = 0; i < 100; i++) {
        ASSERT_OK(open_other_layout(i, &error));
        put_small_blob();
        ASSERT_OK(flush());
    }
    uint64_t layouts = STATS.layouts;
    fixture_restart();
    ck_assert_uint_eq(STATS.damaged_objects, 0);
    enum cairn_status status = CAIRN_OK;
    for (unsigned i = 0; i <= layouts && (status = open_other_layout(100 + i, &error)) == CAIRN_OK;
         i++)
        put_small_blob();
    ck_assert_uint_eq(STATS.dropped_unwritten, 0);
    ASSERT_STATUS(status, CAIRN_LIMIT);
    ASSERT_CONTAINS(error.text, "--disk");
}

TEST_ROUNDS(a_failing_disk_leaves_a_ram_cache_and_is_taken_back, COUNT_OF(WRITE_FAULTS))
{
    fixture_start(16, 1024);
    fake_disk.faults = WRITE_FAULTS[round];
    ASSERT_OK(put(RANGE(1, 1, 24, .bare = true)));
    ASSERT_STATUS(flush(), CAIRN_DISK_ERROR);
    ck_assert(STATS.disk_failing);
    ASSERT_CONTAINS(fixture.warning.text, "injected fault");
    struct range whole_pool = RANGE(2, 1, 1, BLOB, 16 * PAGE_BYTES);
    ASSERT_OK(put(whole_pool));

    fake_disk.faults = 0;
    fixture_pass_ms(1000);
    fixture_settle();
    ck_assert(!STATS.disk_failing);
    ck_assert_uint_eq(STATS.unwritten_objects, 0);
    ASSERT_STATUS(flush(), CAIRN_DISK_ERROR); /* tells of the plain puts that were dropped */
    ASSERT_OK(flush());
    fixture_restart();
    ASSERT_OK(get(whole_pool));
}

TEST(every_flush_that_waits_for_a_dropped_object_fails)
{
    fixture_start(2, 1024);
    fake_disk.faults = FAULT_WRITE;
    ASSERT_OK(put(RANGE(1, 1)));
    fixture_settle();
    struct wait waits[2];
    wait_begin(&waits[0], true);
    wait_begin(&waits[1], true);
    ASSERT_OK(put(RANGE(2, 1, .bare = true)));
    fake_disk.faults = 0;
    ASSERT_STATUS(wait_end(&waits[0]), CAIRN_DISK_ERROR);
    ASSERT_STATUS(wait_end(&waits[1]), CAIRN_DISK_ERROR);
}

TEST(a_flush_fails_if_a_no_wait_object_is_dropped_after_its_write_was_undone)
{
    fixture_start(64, 1024);
    ASSERT_OK(put(RANGE(1, 1, .no_wait = true)));
    ASSERT_OK(put(RANGE(2, 1, .no_wait = true)));
    fake_disk.faults = FAULT_WRITE;
    fixture_step_job(0);
    fixture_step_job(0);
    fake_disk.faults = 0;
    delete_objects(RANGE(1, 1));
    struct wait wait;
    wait_begin(&wait, true); /* the second object is still being written */
    fixture_settle();
    ASSERT_OK(put(RANGE(3, 1, 1, BLOB, 64 * PAGE_BYTES)));
    ASSERT_STATUS(wait_end(&wait), CAIRN_DISK_ERROR);
}

TEST(all_flushes_under_way_hear_of_an_earlier_loss)
{
    fixture_start(2, 1024);
    fake_disk.faults = FAULT_WRITE;
    ASSERT_OK(put(RANGE(1, 1)));
    ASSERT_OK(put(RANGE(2, 1)));
    fake_disk.faults = 0;
    struct wait waits[2];
    wait_begin(&waits[0], true);
    wait_begin(&waits[1], true);
    ASSERT_STATUS(wait_end(&waits[0]), CAIRN_DISK_ERROR);
    ASSERT_STATUS(wait_end(&waits[1]), CAIRN_DISK_ERROR);
    ASSERT_OK(flush());
}

TEST_ROUNDS(a_wait_that_begins_during_a_successful_retry_ends, 2)
{
    fixture_start(16, 1024);
    fake_disk.faults = FAULT_WRITE;
    ASSERT_OK(put(RANGE(1, 1)));
    fixture_settle();
    delete_objects(RANGE(1, 1));
    fake_disk.faults = 0;
    fixture_pass_ms(1000);
    ck_assert(STATS.disk_failing && fixture.job_count == 1);
    struct wait wait;
    wait_begin(&wait, round == 0);
    ASSERT_OK(wait_end(&wait));
}

TEST(a_delete_is_acknowledged_only_once_it_is_durable)
{
    start_with_prefix_on_disk(64, 2);
    fake_disk.faults = FAULT_COMMIT;
    delete_objects(RANGE(1, 2));
    struct wait wait;
    wait_begin(&wait, false);
    ASSERT_STATUS(wait_end(&wait), CAIRN_DISK_ERROR);
    fake_disk.faults = 0;
    wait_begin(&wait, false);
    ASSERT_OK(wait_end(&wait));
    fixture_restart();
    ck_assert_uint_eq(count_present(RANGE(1, 1, 2)), 1);
}

TEST(the_boundaries_of_many_long_chains_do_not_pile_up_in_one_commit)
{
    enum { CHAINS = 16 };
    fixture_configure(256, 4096);
    fixture.config.turn_units = 1; /* so that these chains count as long */
    fixture_open();
    for (uint32_t prompt = 1; prompt <= CHAINS; prompt++)
        ASSERT_OK(put(RANGE(prompt, BLOCKS_MAX)));
    const struct rows *records = &fake_disk.tables[TABLE_RECORDS];
    while (fixture.job_count > 0) {
        size_t count = records->count;
        fixture_step_job(0);
        ck_assert_uint_le(records->count - count, 2 * BLOCKS_MAX);
    }
    ck_assert_uint_gt(records->count, CHAINS * BLOCKS_MAX);
}
