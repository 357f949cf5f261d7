/*
 * Random operations against a model, with jobs in any order, disk faults, failing drives and power
 * cuts. Each seed runs with both eviction policies; CAIRN_TEST_SEEDS=N runs more, from
 * CAIRN_TEST_FIRST_SEED.
 */
#include "tests/unit/simulation/model.h"

bool always_interleaves;
bool mostly_cannot_wait;
bool is_roomy;
bool has_neighbour;
bool has_max_age;

static void take_step(uint32_t job_share)
{
    struct pending *pending = &pendings[random_below(WAITS)];
    excuse_open_transfers();
    if (fixture.job_count > 0 && random_below(100) < job_share)
        fixture_step_job(random_below((uint32_t)fixture.job_count));
    else if (!one_in(4))
        step_transfer(&transfers[random_below(REQUESTS)]);
    else if (one_in(5))
        fixture_pass_ms(random_below(800));
    else if (one_in(6))
        delete_some();
    else if (one_in(5) && !pending->is_active)
        begin_pending(pending);
    else if (one_in(6)) /* a read error drops its object by design */
        fake_disk.faults = one_in(3) ? 1U << random_below(has_neighbour ? 5 : 6) : 0;
    else if (fake_disk.disk.drives > 1 && one_in(6))
        break_or_mend_drive();
    else if (one_in(40))
        cut_power();
    else if (one_in(80))
        purge();
    else if (has_max_age && one_in(40))
        expire_all();
    else if (one_in(20))
        begin_tag_purge();
    else if (one_in(6))
        begin_change();
    else if (one_in(6))
        link_all();
    else if (one_in(8))
        begin_await();
    else if (one_in(3))
        hold_some();
    else if (one_in(4))
        check_policy();
    else
        check_lookup();
    fixture_run();
    check_tag_purge();
    for (size_t i = 0; i < WAITS; i++)
        collect_pending(&pendings[i]);
    collect_pending(&job.pending);
    check_await();
    check_pins();
    REQUIRE(own_info()->bytes <= MAX(quota_bytes, recovered_bytes));
    REQUIRE(STATS.ram_bytes <= fixture.config.pool_bytes &&
            STATS.disk_bytes <= fixture.config.disk_bytes);
    REQUIRE(fake_disk.used_pages * PAGE_BYTES <= STATS.disk_bytes);
}

static void finish_everything(void)
{
    end_await();
    fake_disk.faults = 0;
    await_all_drives();
    for (size_t i = 0; i < REQUESTS; i++) {
        if (transfers[i].request.claim)
            fixture_await(&transfers[i].request.ready);
        drop(&transfers[i].request);
    }
    for (size_t i = 0; i < WAITS; i++) {
        if (pendings[i].is_active)
            wait_end(&pendings[i].wait);
    }
    if (job.pending.is_active)
        wait_end(&job.pending.wait);
}

static int setting(const char *name, int usual)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : usual;
}

TEST_ROUNDS(random_operations_keep_the_promises, EVICTIONS *setting("CAIRN_TEST_SEEDS", 12))
{
    int seed = setting("CAIRN_TEST_FIRST_SEED", 0) + round / EVICTIONS;
    random_seed((uint64_t)seed);
    is_roomy = seed % 2 == 0;
    has_neighbour = is_roomy || seed % 6 == 1;
    has_max_age = seed % 7 % 2 == 1;
    fixture_configure(8 + random_below(60), has_neighbour ? 1024 : 24 + random_below(60));
    fake_disk_add_drives(&fake_disk, 1 + (unsigned)(seed + seed / 6) % FAKE_DRIVES_MAX);
    fixture.config.eviction = round % EVICTIONS;
    fixture.config.turn_units = seed % 4 == 0 ? 0 : seed % 4;
    if (!has_neighbour && one_in(3))
        fixture.config.entries_max = 10 + random_below(30);
    if (seed % 6 == 1 || seed % 12 == 3)
        quota_bytes = (8 + random_below(40)) * PAGE_BYTES;
    mostly_cannot_wait = seed % 5 >= 3;
    fixture.config.write_bytes_per_day = seed % 5 == 4 ? (uint64_t)(seed % 3 * 64 + 1) * MIB : 0;
    fixture_open();
    apply_quota();
    uint64_t empty_disk_bytes = STATS.disk_bytes * (has_neighbour ? 2 : 1);
    if (has_neighbour)
        as_neighbour(store_first_key);
    uint32_t job_share = 10 + random_below(70);
    fixture.takes_single_turns = always_interleaves = seed % 8 >= 4 || seed % 8 == 1;
    for (int step = 0; step < STEPS; step++)
        take_step(job_share);
    fixture.takes_single_turns = always_interleaves = false;
    ck_assert_uint_gt(fixture.last_stamp, 10);

    finish_everything();
    /* A purge of a tree with nodes removes its records by prefix, which would hide leaked ones. */
    for (size_t i = 0; seed % 3 != 0 && i < KEYS; i++)
        delete_objects(key_range(i));
    fixture_pass_ms(HOLD_MS_MAX);
    purge();
    if (has_neighbour)
        as_neighbour(purge_neighbour);
    fixture_pass_ms(HOLD_MS_MAX);
    fixture_settle();
    fixture_pass_ms(HOLD_MS_MAX);
    ASSERT_OK(flush());
    fixture_settle();
    struct store_stats stats = STATS;
    ck_assert_uint_eq(stats.objects + stats.nodes + stats.holds + stats.claims, 0);
    ck_assert_uint_eq(stats.ram_bytes + stats.unwritten_objects + stats.withheld_objects, 0);
    ck_assert_uint_eq(fixture.store->claims.arriving_bytes, 0);
    ck_assert_ptr_null(fixture.store->disk.writes.prefixes.by_end);
    ck_assert_uint_eq(
        stats.pinned_objects + stats.pinned_bytes + fixture.store->disk.space.pinned_bytes, 0);
    ck_assert_uint_eq(keyspace_info(fixture.keyspace)->objects + fixture.store->index.pinned_nodes,
                      0);
    ck_assert(TAILQ_EMPTY(&fixture.store->index.keyspaces.retired));
    for (uint32_t i = 0; i < LAYOUT_GROUPS_MAX; i++)
        ck_assert_mem_eq(&fixture.keyspace->group_usage[i], &(struct usage){0},
                         sizeof(struct usage));
    ck_assert_uint_eq(stats.disk_bytes, empty_disk_bytes);
    ck_assert_uint_eq(fake_disk.used_pages + fake_disk.tables[TABLE_PAYLOADS].count, 0);
    ck_assert_uint_eq(fake_disk.tables[TABLE_RECORDS].count, 1 + has_neighbour);
    if (fixture.config.eviction == EVICTION_TREE)
        check_policy_is_empty();
    store_destroy(fixture.store);
}
