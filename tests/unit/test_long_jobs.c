/* Long chains, eviction and holds do a bounded amount of work in each turn. Work is counted. */
#include "storage/index/chain_walk.h"
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define LONG_BLOCKS 8192
#define ITEMS_MAX 2048
#define TURN_UNITS 32
#define TURNS_MAX 100000
#define SNAPSHOT_PAGES 2
#define ATTENTION_PAGES 2

/* A put of attention blocks or of one blob. It moves no bytes, so the pool need not exist. */
static struct long_put {
    uint64_t hashes[LONG_BLOCKS];
    struct batch_entry entries[ITEMS_MAX];
    uint8_t statuses[ITEMS_MAX];
    struct batch batch;
    struct batch_results results;
    struct claim *claim;
    bool is_ready;
} request;

/* The most that one turn has changed, since the last start_store(). */
static uint64_t most_nodes_changed;
static uint64_t most_evictions;
static uint64_t most_looks;
static uint64_t looks; /* at objects, by eviction: see count_looks() */

static void start_store(uint64_t ram_pages, enum eviction eviction)
{
    fixture_configure(1, 0);
    fixture.config.pool_bytes = ram_pages * PAGE_BYTES;
    fixture.config.turn_units = TURN_UNITS;
    fixture.config.eviction = eviction;
    fixture_open();
}

static uint64_t evictions(struct store_stats stats)
{
    return stats.ram_evictions + stats.disk_evictions + stats.quota_evictions;
}

static void note_work_since(struct store_stats before)
{
    struct store_stats after = STATS;
    most_nodes_changed =
        MAX(most_nodes_changed, MAX(before.nodes, after.nodes) - MIN(before.nodes, after.nodes));
    most_evictions = MAX(most_evictions, evictions(after) - evictions(before));
}

/* False if the store asks for no further turn. */
static bool take_turn(void)
{
    struct store_stats before = STATS;
    uint64_t looks_before = looks;
    bool goes_on = store_run(fixture.store) <= fixture.now_ns;
    most_looks = MAX(most_looks, looks - looks_before);
    note_work_since(before);
    return goes_on;
}

static void take_turns(void)
{
    for (unsigned turns = 0; take_turn(); turns++)
        REQUIRE(turns < TURNS_MAX);
}

/* The chain ends with the last of the blocks. */
static void plan(uint32_t prompt, uint32_t first_block, uint32_t count)
{
    free(request.batch.chain_digests);
    request.batch = (struct batch){.chained = true,
                                   .chain = {.hashes = (uint8_t *)request.hashes,
                                             .hash_bytes = sizeof *request.hashes,
                                             .count = first_block + count - 1},
                                   .count = count,
                                   .entries = request.entries};
    for (uint32_t i = 0; i < request.batch.chain.count; i++)
        request.hashes[i] = (uint64_t)prompt << 32 | i;
    for (uint32_t i = 0; i < count; i++)
        request.entries[i] =
            (struct batch_entry){.end_token = (first_block + i) * BLOCK_TOKENS, .bytes = 8000};
    request.batch.chain_digests = chain_digests_create(&request.batch.chain);
}

static void plan_blob(uint64_t pages)
{
    plan(UINT32_MAX, 1, 1);
    request.batch.chained = false;
    request.entries[0] = (struct batch_entry){
        .group = 2, .hash = {(uint8_t *)request.hashes, 8}, .bytes = pages * PAGE_BYTES};
}

static void replace_hash(uint32_t block)
{
    request.hashes[block - 1] = ~request.hashes[block - 1];
    free(request.batch.chain_digests);
    request.batch.chain_digests = chain_digests_create(&request.batch.chain);
}

static void on_ready(void *context)
{
    (void)context;
    request.is_ready = true;
}

/* Like an engine's, it does not wait. */
static void begin_put(void)
{
    struct store_stats before = STATS;
    struct claim_options options = {.write = true, .no_wait = true, .ready = on_ready};
    request.is_ready = false;
    request.results = (struct batch_results){.statuses = request.statuses};
    request.claim =
        store_claim(fixture.store, fixture.keyspace, &request.batch, &options, &request.results);
    REQUIRE(request.claim);
    note_work_since(before);
}

/* The status of the first entry. */
static enum cairn_status put_planned(void)
{
    begin_put();
    take_turns();
    REQUIRE(request.is_ready);
    claim_finish(request.claim);
    return request.statuses[0];
}

static void hold_planned(void)
{
    store_exists(fixture.store, fixture.keyspace, &request.batch, HOLD_MS_MAX, &request.results);
}

static void put_in_chunks(uint32_t prompt, uint32_t blocks)
{
    for (uint32_t block = 1; block <= blocks; block += 128) {
        plan(prompt, block, MIN(128, blocks + 1 - block));
        REQUIRE(put_planned() == CAIRN_OK);
    }
}

static void stop_store(void)
{
    free(request.batch.chain_digests);
    request.batch.chain_digests = NULL;
    store_destroy(fixture.store);
}

static struct node *planned_node(uint32_t block)
{
    return tree_find(&fixture.keyspace->tree,
                     (struct slice){(uint8_t *)&request.hashes[block - 1], 8});
}

TEST(a_chunk_neither_reads_nor_updates_the_start_of_its_long_prefix)
{
    start_store(4 * LONG_BLOCKS, EVICTION_TREE);
    put_in_chunks(1, LONG_BLOCKS - 1);
    plan(1, LONG_BLOCKS, 1);
    static uint32_t times[LONG_BLOCKS];
    for (uint32_t block = 1; block < LONG_BLOCKS; block++)
        times[block] = planned_node(block)->policy.passed_time;
    /* Only a walk over these would notice, since the digests are those of the right chain. */
    memset(request.hashes, 0, (LONG_BLOCKS - 2 * CHAIN_DIGEST_HASHES) * sizeof *request.hashes);
    ASSERT_OK(put_planned());
    plan(1, LONG_BLOCKS, 1);
    uint32_t updated = 0;
    for (uint32_t block = 1; block < LONG_BLOCKS; block++)
        updated += times[block] != planned_node(block)->policy.passed_time;
    ck_assert(updated > 0 && updated <= LONG_BLOCKS / 8);
    stop_store();
}

TEST_ROUNDS(a_long_chain_that_contradicts_the_tree_anywhere_is_refused, 5)
{
    static const uint32_t WRONG_BLOCKS[] = {1, 256, 257, 2048, 2099};
    start_store(4 * LONG_BLOCKS, EVICTION_TREE);
    put_in_chunks(1, 2100);
    plan(1, 2101, 1);
    replace_hash(WRONG_BLOCKS[round]);
    ASSERT_STATUS(put_planned(), CAIRN_WRONG_POSITION);
    take_turns();
    ck_assert_uint_eq(STATS.nodes, 2100);
    plan(1, 2101, 1);
    ASSERT_OK(put_planned());
    stop_store();
}

TEST(a_checked_prefix_is_forgotten_with_its_node)
{
    start_store(64, EVICTION_TREE);
    plan(1, 300, 1);
    ASSERT_OK(put_planned());
    const struct node *node = planned_node(CHAIN_DIGEST_HASHES);
    ck_assert_ptr_eq(index_checked_prefix(&fixture.store->index, node)->node, node);
    store_delete(fixture.store, fixture.keyspace, &request.batch, &request.results);
    ck_assert_ptr_null(index_checked_prefix(&fixture.store->index, node)->node);
    stop_store();
}

TEST_ROUNDS(many_ancestors_come_and_go_over_several_turns, 2)
{
    start_store(64, EVICTION_TREE);
    plan(1, LONG_BLOCKS, 1);
    if (round == 0) {
        ASSERT_OK(put_planned());
        ck_assert_uint_eq(STATS.nodes, LONG_BLOCKS);
    } else {
        for (begin_put(); STATS.nodes < LONG_BLOCKS / 2;)
            ck_assert(take_turn());
    }
    ck_assert_uint_le(most_nodes_changed, TURN_UNITS + 1);
    struct store_stats before = STATS;
    if (round == 0)
        store_delete(fixture.store, fixture.keyspace, &request.batch, &request.results);
    else
        claim_drop(request.claim);
    note_work_since(before);
    take_turns();
    ck_assert_uint_eq(STATS.nodes, 0);
    ck_assert_uint_le(most_nodes_changed, LONG_BLOCKS / 8);
    stop_store();
}

TEST_ROUNDS(a_purge_voids_a_put_that_is_between_its_turns, 2)
{
    start_store(LONG_BLOCKS + SNAPSHOT_PAGES, EVICTION_TREE);
    put_in_chunks(1, LONG_BLOCKS / ATTENTION_PAGES);
    if (round == 0)
        plan(2, LONG_BLOCKS / ATTENTION_PAGES, 1);
    else
        plan_blob(LONG_BLOCKS);
    begin_put();
    ck_assert(take_turn() && take_turn() && !request.is_ready);
    purge_layout();
    ck_assert(request.is_ready);
    claim_finish(request.claim);
    ASSERT_STATUS(request.statuses[0], CAIRN_VOIDED);
    take_turns();
    ck_assert_uint_eq(STATS.nodes + STATS.ram_bytes + STATS.claims, 0);
    stop_store();
}

TEST(a_claim_leaves_the_end_of_a_large_batch_to_the_next)
{
    start_store(8 * LONG_BLOCKS, EVICTION_TREE);
    plan(1, 1, ITEMS_MAX);
    ASSERT_OK(put_planned());
    ck_assert_uint_eq(STATS.nodes, CLAIM_ITEMS_MAX);
    for (uint32_t i = 0; i < ITEMS_MAX; i++)
        ck_assert_int_eq(request.statuses[i], i < CLAIM_ITEMS_MAX ? CAIRN_OK : CAIRN_AGAIN);
    stop_store();
}

enum shortage { OF_RAM, OF_QUOTA, OF_ENTRIES, SHORTAGES };

TEST_ROUNDS(a_put_that_does_not_wait_gets_much_room_over_several_turns, SHORTAGES *EVICTIONS)
{
    enum { BLOCKS = 4096, PAGES = BLOCKS * ATTENTION_PAGES };
    enum shortage shortage = round / EVICTIONS;
    start_store(shortage == OF_RAM ? PAGES : 2 * PAGES, round % EVICTIONS);
    for (uint32_t prompt = 0; prompt < 4; prompt++)
        put_in_chunks(prompt, BLOCKS / 4);
    if (shortage == OF_QUOTA)
        store_set_quota(fixture.store, keyspace_info(fixture.keyspace)->tenant,
                        PAGES / 2 * PAGE_BYTES);
    if (shortage == OF_ENTRIES)
        fixture.store->config.entries_max = BLOCKS;
    plan_blob(shortage == OF_RAM ? PAGES / 2 : 1);
    ASSERT_OK(put_planned());
    ck_assert_uint_ge(evictions(STATS), BLOCKS / 2);
    ck_assert_uint_le(most_evictions, TURN_UNITS);
    stop_store();
}

TEST_ROUNDS(a_smaller_disk_is_reached_over_several_turns, EVICTIONS)
{
    fixture_configure(64, 2048);
    fixture.config.eviction = round;
    fixture.config.turn_units = TURN_UNITS;
    fixture_open();
    for (uint32_t prompt = 0; prompt < 8; prompt++)
        put_prefix(prompt, BLOCKS_MAX);
    ASSERT_OK(flush());
    fixture_cut_power();
    struct error error;
    fixture.config.disk_bytes /= 8;
    ASSERT_OK(store_create(&fixture.config, &fixture.store, &error));
    take_turns();
    fixture_settle();
    ck_assert_uint_le(STATS.disk_bytes, fixture.config.disk_bytes);
    ck_assert_uint_gt(STATS.disk_evictions, 4 * TURN_UNITS);
    ck_assert_uint_le(most_evictions, TURN_UNITS);
    stop_store();
}

/* These stand between the evictor and the real policy, and count the objects that it looks at. */
static bool (*real_may_evict)(const struct eviction_goal *goal, const struct object *object);
static bool (*real_choose)(struct policy *policy, enum tier tier, struct eviction_goal *goal);

static bool count_look(const struct eviction_goal *goal, const struct object *object)
{
    looks++;
    return real_may_evict(goal, object);
}

static bool choose_and_count(struct policy *policy, enum tier tier, struct eviction_goal *goal)
{
    real_may_evict = goal->may_evict;
    goal->may_evict = count_look;
    bool has_seen_all = real_choose(policy, tier, goal);
    goal->may_evict = real_may_evict;
    return has_seen_all;
}

static void count_looks(void)
{
    real_choose = fixture.store->index.policy->choose_victims;
    fixture.store->index.policy->choose_victims = choose_and_count;
}

enum { HELD_PROMPTS = LONG_BLOCKS / 16, NO_PROMPT = HELD_PROMPTS };

/* Leaves no room for a put, and holds all prompts but one. */
static void fill_and_hold(enum shortage shortage, bool is_bare, enum eviction eviction,
                          uint32_t unheld_prompt)
{
    enum { BLOCKS = LONG_BLOCKS / HELD_PROMPTS, PAGES = LONG_BLOCKS * ATTENTION_PAGES };
    start_store(shortage == OF_RAM ? PAGES : 2 * PAGES, eviction);
    for (uint32_t prompt = 0; prompt < HELD_PROMPTS; prompt++) {
        plan(prompt, 1, BLOCKS);
        request.batch.chained = !is_bare;
        for (uint32_t i = 0; i < BLOCKS; i++)
            request.entries[i].hash = (struct slice){(uint8_t *)&request.hashes[i], 8};
        ASSERT_OK(put_planned());
        if (prompt != unheld_prompt)
            hold_planned();
    }
    if (shortage == OF_QUOTA)
        store_set_quota(fixture.store, keyspace_info(fixture.keyspace)->tenant, PAGES * PAGE_BYTES);
    if (shortage == OF_ENTRIES)
        fixture.store->config.entries_max = STATS.nodes + STATS.objects;
}

TEST_ROUNDS(a_store_whose_objects_are_all_held_is_searched_over_several_turns, 2 * EVICTIONS)
{
    fill_and_hold(OF_RAM, round / EVICTIONS, round % EVICTIONS, NO_PROMPT);
    count_looks();
    plan_blob(LONG_BLOCKS / 8);
    begin_put();
    ck_assert_uint_lt(looks, LONG_BLOCKS / 8);
    take_turns();
    claim_finish(request.claim);
    ASSERT_OK(request.statuses[0]);
    ck_assert_uint_gt(STATS.holds_broken, 0);
    ck_assert_uint_lt(most_looks, LONG_BLOCKS / 8);
    /* One search is enough for all its victims. */
    ck_assert_uint_lt(looks, 10 * LONG_BLOCKS);
    stop_store();
}

TEST_ROUNDS(no_hold_is_broken_while_anything_else_may_go, SHORTAGES * 2 * EVICTIONS)
{
    fill_and_hold(round / EVICTIONS / 2, round / EVICTIONS % 2, round % EVICTIONS,
                  HELD_PROMPTS - 2);
    plan_blob(8 * ATTENTION_PAGES);
    ASSERT_OK(put_planned());
    ck_assert_uint_gt(evictions(STATS), 0);
    ck_assert_uint_eq(STATS.holds_broken, 0);
    stop_store();
}

TEST_ROUNDS(eviction_for_a_quota_does_not_look_at_the_objects_of_other_tenants, EVICTIONS)
{
    enum { OWN_BLOCKS = 16 };
    start_store(4 * LONG_BLOCKS, round);
    put_in_chunks(1, LONG_BLOCKS);
    struct tenant *tenant =
        store_tenant(fixture.store, (struct slice){(const uint8_t *)"small", 5});
    ASSERT_OK(fixture_open_layout(tenant, &fixture.keyspace));
    store_set_quota(fixture.store, tenant, OWN_BLOCKS * ATTENTION_PAGES * PAGE_BYTES);
    put_in_chunks(1, OWN_BLOCKS / 2);
    put_in_chunks(3, OWN_BLOCKS / 2);
    count_looks();
    put_in_chunks(2, 1);
    ck_assert_uint_gt(STATS.quota_evictions, 0);
    ck_assert_uint_eq(STATS.objects - tenant->info.objects, LONG_BLOCKS);
    ck_assert_uint_lt(looks, LONG_BLOCKS / 8);
    stop_store();
}

/* As when the end of a chain is not written yet. */
TEST(evicting_above_a_busy_leaf_looks_at_each_node_a_few_times)
{
    enum { BLOCKS = 5000 };
    start_store(BLOCKS * ATTENTION_PAGES + SNAPSHOT_PAGES, EVICTION_TREE);
    put_in_chunks(1, BLOCKS);
    plan(1, BLOCKS, 1);
    struct object *leaf = node_object(planned_node(BLOCKS), 0);
    for (uint32_t block = BLOCKS / 2; block <= BLOCKS; block++)
        object_io_ref(&fixture.store->index, node_object(planned_node(block), 0));
    count_looks();
    plan_blob((BLOCKS / 2 - 1) * ATTENTION_PAGES + SNAPSHOT_PAGES);
    ASSERT_OK(put_planned());
    ck_assert(leaf->node != 0);
    ck_assert_uint_lt(looks, 10 * BLOCKS);
    stop_store();
}

static struct diagnosis diagnose_planned(void)
{
    struct lookup lookup;
    struct error error;
    ASSERT_OK(store_lookup(
        fixture.store, fixture.keyspace,
        &(struct survey_question){.chain = &request.batch.chain, .limit_tokens = INT64_MAX},
        &lookup, &error));
    return lookup.diagnosis;
}

TEST_ROUNDS(a_long_lookup_finds_all_that_is_stored_of_its_chain, 4)
{
    static const uint32_t STORED_BLOCKS[] = {4095, 4096, 4097, LONG_BLOCKS};
    start_store(4 * LONG_BLOCKS, EVICTION_TREE);
    put_in_chunks(1, STORED_BLOCKS[round]);
    plan(1, LONG_BLOCKS, 1);
    struct diagnosis found = diagnose_planned();
    ck_assert_uint_eq(found.attention_tokens, STORED_BLOCKS[round] * BLOCK_TOKENS);
    ck_assert_uint_eq(found.lost_tokens[MISS_NO_SNAPSHOT], found.attention_tokens);
    ck_assert_uint_eq(found.lost_tokens[MISS_NEVER_STORED],
                      LONG_BLOCKS * BLOCK_TOKENS - found.attention_tokens);
    stop_store();
}

TEST(a_long_lookup_searches_far_beyond_an_unknown_hash_only_for_bare_objects)
{
    start_store(64, EVICTION_TREE);
    plan(1, 1, 1);
    ASSERT_OK(put_planned());
    /* A search that got this far would notice the contradiction. */
    plan(2, LONG_BLOCKS, 1);
    request.hashes[LONG_BLOCKS - 1] = (uint64_t)1 << 32;
    struct chain_walk walk;
    chain_walk_open(&walk, &fixture.store->index, fixture.keyspace, &request.batch.chain, false);
    ASSERT_OK(walk.end);
    chain_walk_close(&walk);

    plan(2, LONG_BLOCKS, 1);
    request.batch.chained = false;
    request.entries[0].hash = (struct slice){(uint8_t *)&request.hashes[LONG_BLOCKS - 1], 8};
    ASSERT_OK(put_planned());
    ck_assert_uint_eq(planned_node(LONG_BLOCKS)->end_token, 0);
    diagnose_planned();
    ck_assert_uint_eq(planned_node(LONG_BLOCKS)->end_token, LONG_BLOCKS * BLOCK_TOKENS);
    stop_store();
}

TEST(the_blocks_far_behind_a_hole_are_diagnosed_by_samples)
{
    start_store(4 * LONG_BLOCKS, EVICTION_TREE);
    put_in_chunks(1, 6000);
    plan(1, 10, 1);
    store_delete(fixture.store, fixture.keyspace, &request.batch, &request.results);
    plan(1, LONG_BLOCKS, 1);
    struct diagnosis found = diagnose_planned();
    /* The first sample that is unknown lies 94 * 64 blocks behind the ninth. */
    ck_assert_uint_eq(found.lost_tokens[MISS_DELETED], (94 * 64 - 1) * BLOCK_TOKENS);
    stop_store();
}

TEST(a_large_hold_ends_over_several_turns)
{
    start_store(4 * LONG_BLOCKS, EVICTION_TREE);
    put_in_chunks(1, LONG_BLOCKS);
    plan(1, LONG_BLOCKS, 1);
    for (uint32_t shard = 0; shard < 2; shard++) {
        request.entries[0].group = 1;
        request.entries[0].shard = shard;
        request.entries[0].bytes = shard == 0 ? 1000 : 500;
        ASSERT_OK(put_planned());
    }
    struct lookup lookup;
    struct error error;
    ASSERT_OK(store_lookup(fixture.store, fixture.keyspace,
                           &(struct survey_question){.chain = &request.batch.chain,
                                                     .limit_tokens = INT64_MAX,
                                                     .hold_ms = 1000},
                           &lookup, &error));
    ck_assert_uint_eq(lookup.hit.tokens, LONG_BLOCKS * BLOCK_TOKENS);
    store_release_hold(fixture.store, fixture.keyspace, lookup.hold);
    ck_assert(take_turn());
    ck_assert_uint_gt(fixture.store->holds.entry_count, LONG_BLOCKS / 2);
    take_turns();
    ck_assert_uint_eq(STATS.holds + STATS.holds_expired + STATS.holds_broken, 0);
    ck_assert_uint_eq(planned_node(1)->groups[0].holds, 0);
    stop_store();
}
