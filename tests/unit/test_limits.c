/* Prompts that are too large for the store, and chains that are too long for the index. */
#include "storage/index/budget.h"
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

/* A prefix of n blocks takes 2 n + 2 pages. */
enum { PAGES = 64, HOT_PROMPTS = 8, HOT_BLOCKS = 2, FITTING_BLOCKS = 31, LARGE = 100 };
enum limit { OF_RAM, OF_QUOTA, OF_DISK, OF_FAILING_DISK, LIMITS };

static void start_limited(enum limit limit)
{
    fixture_start(limit == OF_QUOTA  ? 4 * PAGES
                  : limit == OF_DISK ? PAGES / 4
                                     : PAGES,
                  limit == OF_DISK           ? PAGES + PAGES / 4
                  : limit == OF_FAILING_DISK ? 16 * PAGES
                                             : 0);
    if (limit == OF_QUOTA)
        store_set_quota(fixture.store, fixture.keyspace->info.tenant, PAGES * PAGE_BYTES);
    fake_disk.faults = limit == OF_FAILING_DISK ? FAULT_WRITE : 0;
}

static void put_prompts(bool are_read)
{
    for (uint32_t prompt = 1; prompt <= HOT_PROMPTS; prompt++) {
        put_prefix(prompt, HOT_BLOCKS);
        for (enum slot slot = SNAPSHOT_0; are_read && slot <= SNAPSHOT_1; slot++)
            ASSERT_OK(get(RANGE(prompt, HOT_BLOCKS, 1, slot)));
        if (are_read)
            ASSERT_OK(get(RANGE(prompt, 1, HOT_BLOCKS)));
    }
    fixture_settle();
}

static uint32_t count_hits(void)
{
    uint32_t count = 0;
    for (uint32_t prompt = 1; prompt <= HOT_PROMPTS; prompt++)
        count += hit_blocks(prompt) == HOT_BLOCKS;
    return count;
}

/* Each block with the whole chain, or with a chain that ends at it. */
static enum cairn_status put_blocks(uint32_t prompt, uint32_t blocks, bool grows)
{
    enum cairn_status status = CAIRN_OK;
    for (uint32_t block = 1; block <= blocks && status == CAIRN_OK; block++)
        status = put(RANGE(prompt, block, .chain_blocks = grows ? 0 : blocks));
    for (enum slot slot = SNAPSHOT_0; slot <= SNAPSHOT_1 && status == CAIRN_OK; slot++)
        status = put(RANGE(prompt, blocks, 1, slot));
    return status;
}

TEST_ROUNDS(a_prompt_that_is_larger_than_the_store_is_refused_and_evicts_nothing, 2 * LIMITS)
{
    start_limited(round % LIMITS);
    put_prompts(true);
    ASSERT_STATUS(put_blocks(LARGE, BLOCKS_MAX, round / LIMITS), CAIRN_TOO_LARGE);
    ck_assert_uint_eq(count_hits(), HOT_PROMPTS);
    ck_assert_uint_eq(STATS.puts_too_large, 1);
}

TEST_ROUNDS(a_prompt_that_just_fits_hits_and_one_block_more_is_refused, 2)
{
    start_limited(round);
    put_prompts(true);
    ASSERT_STATUS(put_blocks(LARGE, FITTING_BLOCKS + 1, false), CAIRN_TOO_LARGE);
    ASSERT_OK(put_blocks(LARGE + 1, FITTING_BLOCKS, false));
    ck_assert_uint_eq(hit_blocks(LARGE + 1), FITTING_BLOCKS);
}

TEST(a_growing_prompt_may_displace_what_has_had_no_hit)
{
    start_limited(OF_RAM);
    put_prompts(false);
    ASSERT_OK(put_blocks(LARGE, FITTING_BLOCKS, true));
    ck_assert_uint_eq(hit_blocks(LARGE), FITTING_BLOCKS);
}

TEST_ROUNDS(a_growing_prompt_may_displace_what_has_had_no_hit_for_two_periods, 6)
{
    uint64_t period_ms = READ_PERIOD_NS / NS_PER_MS;
    start_limited(round % 2);
    put_prompts(true);
    fixture_pass_ms(period_ms);
    if (round / 2 == 2)
        put_prompts(true);
    fixture_pass_ms(round / 2 > 0 ? period_ms : 0);
    ASSERT_STATUS(put_blocks(LARGE, FITTING_BLOCKS, true),
                  round / 2 == 1 ? CAIRN_OK : CAIRN_TOO_LARGE);
}

TEST(another_tenants_large_prompts_do_not_stop_one_that_was_admitted)
{
    start_limited(OF_RAM);
    put_prompts(true);
    ASSERT_OK(put(RANGE(LARGE, 1, 16, .chain_blocks = 20)));
    struct keyspace *first = fixture.keyspace;
    struct tenant *other = store_tenant(fixture.store, (struct slice){(const uint8_t *)"b", 1});
    store_set_quota(fixture.store, other, 4 * PAGE_BYTES);
    ASSERT_OK(fixture_open_layout(other, &fixture.keyspace));
    for (uint32_t prompt = 1; prompt <= LARGE_PROMPTS_MAX; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1)));
    fixture.keyspace = first;
    ASSERT_OK(put(RANGE(LARGE, 17, 4)));
}

/* Its blocks take longer to arrive than any grace period lasts. */
TEST_ROUNDS(a_prompt_that_fills_the_store_hits_if_its_snapshot_comes_first, 4)
{
    enum { BLOCKS = PAGES - 4 };
    bool has_disk = round % 2, is_reversed = round / 2;
    fixture_start(has_disk ? PAGES / 4 : 2 * PAGES, has_disk ? 2 * PAGES + PAGES / 2 : 0);
    put_prompts(true);
    for (enum slot slot = SNAPSHOT_0; slot <= SNAPSHOT_1; slot++)
        ASSERT_OK(put(RANGE(LARGE, BLOCKS, 1, slot, .wait_ms = 1000)));
    for (uint32_t i = 0; i < BLOCKS; i++) {
        uint32_t block = is_reversed ? BLOCKS - i : i + 1;
        ASSERT_OK(put(RANGE(LARGE, block, .chain_blocks = BLOCKS, .wait_ms = 1000)));
    }
    ck_assert_uint_eq(hit_blocks(LARGE), BLOCKS);
}

TEST(a_prompt_whose_blocks_have_stopped_arriving_is_evicted)
{
    start_limited(OF_RAM);
    ASSERT_OK(put(RANGE(LARGE, 8, 1, SNAPSHOT_0)));
    ASSERT_OK(put(RANGE(LARGE, 1, 4, .chain_blocks = 8)));
    for (uint32_t prompt = 10; prompt < 40; prompt++)
        put_prefix(prompt, HOT_BLOCKS);
    ck_assert_uint_eq(count_present(RANGE(LARGE, 1, 4)), 0);
}

TEST(a_prompt_that_has_had_a_hit_may_grow)
{
    start_limited(OF_RAM);
    put_prompts(true);
    ASSERT_OK(put_blocks(LARGE, 16, false));
    ASSERT_OK(get(RANGE(LARGE, 1, 16)));
    put_prefix(LARGE, 24);
    ck_assert_uint_eq(hit_blocks(LARGE), 24);
}

TEST(a_prompt_that_is_larger_than_ram_hits_from_the_disk)
{
    fixture_start(16, 1024);
    put_prompts(true);
    ASSERT_OK(put_blocks(LARGE, BLOCKS_MAX, false));
    ck_assert_uint_eq(hit_blocks(LARGE), BLOCKS_MAX);
    ck_assert_uint_eq(count_hits(), HOT_PROMPTS);
}

TEST(pins_take_room_from_a_prompt_unless_they_are_its_own_start)
{
    start_limited(OF_RAM);
    put_prefix(1, 12);
    struct wait wait;
    change_begin(&wait, PIN, CAIRN_SCOPE_LAYOUT, 0);
    ASSERT_OK(wait_end(&wait));
    ASSERT_STATUS(put_blocks(LARGE, 24, false), CAIRN_TOO_LARGE);
    ASSERT_OK(put(RANGE(1, 13, 12)));
}

TEST(what_is_stored_of_a_refused_prompt_is_put_again)
{
    start_limited(OF_RAM);
    put_prompts(true);
    ASSERT_OK(put(RANGE(1, 1, HOT_BLOCKS, .chain_blocks = BLOCKS_MAX)));
    uint64_t nodes = STATS.nodes;
    ASSERT_STATUS(put(RANGE(1, BLOCKS_MAX)), CAIRN_TOO_LARGE);
    ck_assert_uint_eq(STATS.nodes, nodes);
}

enum { ENTRIES = 256 };

static void start_with_entries(uint64_t disk_pages, enum eviction eviction)
{
    fixture_configure(512, disk_pages);
    fixture.config.entries_max = ENTRIES;
    fixture.config.eviction = eviction;
    fixture_open();
}

static struct range long_chain(uint32_t prompt)
{
    return RANGE(prompt, BLOCKS_MAX / 2, 1, SNAPSHOT_0, .wait_ms = 1000);
}

TEST_ROUNDS(long_chains_stay_within_the_budget_and_evict_only_their_own, 2 * EVICTIONS)
{
    start_with_entries(round / EVICTIONS ? 4096 : 0, round % EVICTIONS);
    put_prompts(false);
    struct keyspace *first = fixture.keyspace;
    struct tenant *other = store_tenant(fixture.store, (struct slice){(const uint8_t *)"b", 1});
    ASSERT_OK(fixture_open_layout(other, &fixture.keyspace));
    for (uint32_t prompt = 20; prompt < 60; prompt++) {
        ASSERT_OK(put(long_chain(prompt)));
        ck_assert_uint_le(STATS.index_entries, ENTRIES + 2);
    }
    ck_assert_uint_gt(STATS.index_evictions, 0);
    fixture_settle();
    fixture.keyspace = first;
    for (uint32_t prompt = 70; prompt < 80; prompt++)
        put_prefix(prompt, HOT_BLOCKS);
    ck_assert_uint_eq(count_hits(), HOT_PROMPTS);
}

TEST(a_chain_that_is_longer_than_the_index_is_refused)
{
    start_with_entries(0, EVICTION_TREE);
    fixture.store->config.entries_max = BLOCKS_MAX;
    put_prompts(false);
    ASSERT_STATUS(put(RANGE(LARGE, BLOCKS_MAX, 1, SNAPSHOT_0)), CAIRN_TOO_LARGE);
    ck_assert_uint_eq(count_hits(), HOT_PROMPTS);
}

TEST(a_large_node_counts_for_several_entries)
{
    ck_assert_uint_eq(entries_per_node(4, CAIRN_HASH_BYTES_MAX), 1);
    ck_assert_uint_eq(entries_per_node(LAYOUT_GROUPS_MAX, CAIRN_HASH_BYTES_MAX), 3);
}

TEST(the_default_budget_follows_the_tiers_and_keeps_what_a_start_has_found)
{
    struct store_config config = {.pool_bytes = 64 * MIB};
    fixture_configure(1, 0);
    config.warn = fixture.config.warn;
    struct index index = {.config = &config};
    ck_assert_uint_eq(budget_default_entries(&index), 458752);
    config.disk_bytes = GIB;
    ck_assert_uint_eq(budget_default_entries(&index), 1507328);
    index.node_entries = 5000000;
    ck_assert_uint_gt(budget_default_entries(&index), 5000000);
    ASSERT_CONTAINS(fixture.warning.text, "--max-entries");
    config.disk_bytes = 1024 * GIB;
    ck_assert_uint_eq(budget_default_entries(&index), DEFAULT_ENTRIES_MAX);
}
