/* What the tree policy does that takes a fake disk or a fake clock to see. */
#include "storage/eviction/tree/ghosts.h"
#include "storage/eviction/tree/internal.h"
#include "tests/unit/store_fixture.h"

/* One request for each slot, as an engine makes them. */
static void put_at_once(struct range range)
{
    struct request request;
    request_claim(&request, range, true);
    request_finish(&request);
    for (uint32_t i = 0; i < request.batch.count; i++)
        REQUIRE(request.statuses[i] == CAIRN_OK);
}

static void resume_prompt(uint32_t prompt)
{
    store_release_hold(fixture.store, fixture.keyspace, look_up(prompt, 1000).hold);
}

static struct node *node_at(uint32_t prompt, uint32_t block)
{
    uint64_t hash = prompt_hash(prompt, block);
    return tree_find(&fixture.keyspace->tree, (struct slice){(uint8_t *)&hash, sizeof hash});
}

static bool is_on_disk(struct range range)
{
    return info_of(range).flags & CAIRN_INFO_ON_DISK;
}

TEST(when_the_disk_lags_plain_puts_go_first_and_a_prefix_from_its_start)
{
    enum { BLOCKS = 16, BUSY = 10 };
    fixture_start(128, 1024);
    /* These fill the window of writes, so all that follows has to queue. */
    for (uint32_t prompt = 100; prompt < 100 + BUSY; prompt++)
        put_at_once(RANGE(prompt, 1, 1, BLOB, 3 * PAGE_BYTES));
    put_at_once(RANGE(99, 1, 1, BLOB, 2 * PAGE_BYTES));
    put_at_once(RANGE(1, 1, BLOCKS, .no_wait = true));
    put_at_once(RANGE(2, 1));
    fixture_settle();

    /* The writes took the pages of an empty disk in turn. */
    uint64_t first_pages[BLOCKS + 1];
    for (uint32_t block = 0; block <= BLOCKS; block++) {
        struct node *node = block ? node_at(1, block) : node_at(2, 1);
        first_pages[block] =
            extent_list_items(&node_find_object(node, ATTENTION)->disk)->first_page;
    }
    for (uint32_t block = 1; block <= BLOCKS; block++)
        ck_assert_uint_lt(first_pages[block - 1], first_pages[block]);
}

TEST(a_hit_is_durable_before_the_inner_snapshots_that_were_put_earlier)
{
    enum { BLOCKS = 16 };
    fixture_start(128, 1024);
    for (uint32_t prompt = 100; prompt < 108; prompt++)
        put_at_once(RANGE(prompt, 1, 1, BLOB, 4 * PAGE_BYTES));
    for (enum slot slot = SNAPSHOT_0; slot <= SNAPSHOT_1; slot++)
        put_at_once(RANGE(1, 1, BLOCKS, slot, .no_wait = true));
    put_at_once(RANGE(1, 1, BLOCKS, .no_wait = true));
    while (!is_on_disk(RANGE(1, BLOCKS)) || !is_on_disk(RANGE(1, 1)))
        fixture_step_job(0);
    fixture_restart();
    ck_assert_uint_eq(hit_blocks(1), BLOCKS);
    ck_assert_uint_lt(count_present(RANGE(1, 1, BLOCKS, SNAPSHOT_1)), BLOCKS / 2);
}

TEST(uses_reach_the_disk_by_themselves_and_outlast_a_power_cut)
{
    enum { PROMPTS = 20, HOT = 1 };
    fixture_start(256, 1024);
    for (uint32_t prompt = 1; prompt <= PROMPTS; prompt++) {
        put_prefix(prompt, 2);
        resume_prompt(HOT);
    }
    ASSERT_OK(flush());
    resume_prompt(HOT + 1);
    ck_assert_uint_eq(fixture.job_count, 0);
    fixture_pass_ms(5000);
    fixture_settle();
    fixture.config.disk_bytes = 32 * PAGE_BYTES;
    fixture_restart();
    ck_assert_uint_eq(hit_blocks(HOT), 2);
    ck_assert_uint_eq(hit_blocks(HOT + 1), 2);
    ck_assert_uint_eq(hit_blocks(HOT + 2), 0);
}

/* A digest of the hits of a fixed series of requests. */
static uint64_t play(uint32_t pause_ms_max)
{
    uint64_t digest = 0;
    fixture_start(256, 0);
    random_seed(1);
    for (uint32_t i = 0; i < 2000; i++) {
        uint32_t prompt = 1 + random_below(1 + random_below(100));
        uint32_t blocks = hit_blocks(prompt);
        resume_prompt(prompt);
        if (blocks == 0)
            put_prefix(prompt, 2 + prompt % 7);
        digest = digest * 31 + blocks;
        fixture_pass_ms((uint64_t)i * 7919 % (pause_ms_max + 1));
    }
    ck_assert(STATS.ram_evictions > 1000 && STATS.hit_tokens > 0);
    store_destroy(fixture.store);
    return digest;
}

TEST(the_hits_are_the_same_at_any_speed)
{
    uint64_t at_once = play(0);
    ck_assert_uint_eq(play(10), at_once);
    ck_assert_uint_eq(play(3600 * 1000), at_once);
}

static uint64_t key_of(uint64_t number)
{
    uint64_t key = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return (key ^ key >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
}

TEST(ghosts_are_bounded_by_the_index_and_the_oldest_make_way)
{
    enum { ADDED = 1000000 };
    struct ghosts ghosts = {0};
    uint64_t displaced = 0;
    for (uint32_t i = 0; i < ADDED; i++)
        displaced +=
            ghosts_add(&ghosts, key_of(i), (struct ghost_info){5, 3, i}, 1000, i).class_id != 0;
    ck_assert_uint_eq(ghosts.capacity, 65536);
    ck_assert_uint_eq(ghosts.count + displaced, ADDED);
    ck_assert_uint_eq(ghosts_take(&ghosts, key_of(0)).class_id, 0);

    ghosts_add(&ghosts, key_of(0), (struct ghost_info){1, 0, ADDED}, 4 * 131072, ADDED);
    ck_assert_uint_eq(ghosts.capacity, 131072);
    struct ghost_info last = ghosts_take(&ghosts, key_of(ADDED - 1));
    ck_assert(last.class_id == 5 && last.bank == 3 && last.time == ADDED - 1);
    ck_assert_uint_eq(ghosts_take(&ghosts, key_of(ADDED - 1)).class_id, 0);
    free(ghosts.table);
    free(ghosts.old_table);
}

TEST(ghosts_move_to_a_larger_table_a_few_at_a_time_and_none_is_lost)
{
    enum { ADDED = 8000 };
    struct ghosts ghosts = {0};
    uint64_t displaced = 0;
    for (uint32_t i = 0; i < ADDED; i++) {
        size_t moved_before = ghosts.moved_count;
        uint64_t nodes = i < ADDED / 2 ? 1000 : 1000000;
        displaced +=
            ghosts_add(&ghosts, key_of(i), (struct ghost_info){5, 3, i}, nodes, i).class_id != 0;
        REQUIRE(ghosts.moved_count - moved_before <= 64);
    }
    ck_assert(ghosts.moved_count == 65536 && !ghosts.old_table);
    uint64_t found = 0;
    for (uint32_t i = 0; i < ADDED; i++)
        found += ghosts_take(&ghosts, key_of(i)).class_id != 0;
    ck_assert(found + displaced == ADDED && ghosts.count == 0);
    free(ghosts.table);
}

TEST(a_put_listed_from_its_end_is_one_request)
{
    enum { BLOCKS = 32 };
    fixture_start(128, 0);
    struct request request;
    request_init(&request, RANGE(1, 1, BLOCKS));
    for (uint32_t i = 0; i < BLOCKS / 2; i++) {
        struct batch_entry first = request.entries[i];
        request.entries[i] = request.entries[BLOCKS - 1 - i];
        request.entries[BLOCKS - 1 - i] = first;
    }
    request_submit(&request, true);
    request_finish(&request);
    ck_assert_uint_eq(node_at(1, BLOCKS)->policy.own_class,
                      end_class((struct prompt_history){0}, BLOCKS, BLOCKS));
    ck_assert(node_keyspace(node_at(1, 1))->costs.mean_branch_steps == BLOCKS);
}

/* How many stored prompts go on from where the store's knowledge of this one ends. */
static uint32_t branches_before(uint32_t prompt)
{
    struct request request;
    struct lookup lookup;
    struct known_prefix known;
    struct error error;
    request_init(&request, RANGE(prompt, BLOCKS_MAX));
    struct survey_question question = {.chain = &request.batch.chain, .limit_tokens = INT64_MAX};
    ASSERT_OK(store_survey(fixture.store, fixture.keyspace, &question, &lookup, &known, &error));
    return known.branches;
}

TEST_ROUNDS(a_known_prefix_counts_its_branches_under_either_policy, EVICTIONS)
{
    fixture_configure(128, 1024);
    fixture.config.eviction = round;
    fixture_open();
    for (uint32_t i = 0; i < 3; i++)
        put_prefix(1 + i * FORK, 4);
    ck_assert_uint_eq(branches_before(1 + 3 * FORK), 3);
    ASSERT_OK(flush());
    fixture_restart();
    ck_assert_uint_eq(branches_before(1 + 3 * FORK), 3);
    for (enum slot slot = ATTENTION; slot <= SNAPSHOT_1; slot++)
        delete_objects(RANGE(1, 3, 2, slot));
    ck_assert_uint_eq(branches_before(1 + 3 * FORK), 2);
}

enum { INTERLEAVED = 160, INTERLEAVED_BLOCKS = 4 };

/* Conversations that nearly fill the disk. Their blocks arrive in turn, they are last used in
 * another order, and they then all grow old. */
static void start_with_interleaved_prompts(void)
{
    fixture_start(2048, 1600);
    for (uint32_t block = 1; block <= INTERLEAVED_BLOCKS; block++) {
        for (uint32_t prompt = 1; prompt <= INTERLEAVED; prompt++)
            ASSERT_OK(put(RANGE(prompt, block, .chain_blocks = INTERLEAVED_BLOCKS)));
    }
    for (uint32_t prompt = 1; prompt <= INTERLEAVED; prompt++) {
        ASSERT_OK(put(RANGE(prompt, INTERLEAVED_BLOCKS, 1, SNAPSHOT_0)));
        ASSERT_OK(put(RANGE(prompt, INTERLEAVED_BLOCKS, 1, SNAPSHOT_1)));
    }
    for (uint32_t i = 0; i < INTERLEAVED; i++)
        resume_prompt(1 + i * 67 % INTERLEAVED);
    put_prefix(999, 1);
    for (uint32_t i = 0; i < 32 * INTERLEAVED; i++)
        ASSERT_OK(get(RANGE(999, 1)));
    ASSERT_OK(flush());
    REQUIRE(STATS.disk_evictions == 0);
}

static void put_large_objects(uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        ASSERT_OK(put(RANGE(1000 + i, 1, 1, BLOB, 128 * PAGE_BYTES)));
        ASSERT_OK(flush());
    }
}

TEST(interleaved_small_branches_leave_the_disk_in_long_runs)
{
    start_with_interleaved_prompts();
    put_large_objects(4);
    uint32_t evicted = 0;
    uint32_t runs = 0;
    for (uint32_t prompt = 1; prompt <= INTERLEAVED; prompt++) {
        bool is_evicted = !is_on_disk(RANGE(prompt, 1));
        evicted += is_evicted;
        runs += is_evicted && (prompt == 1 || is_on_disk(RANGE(prompt - 1, 1)));
    }
    ck_assert_uint_ge(evicted, 32);
    ck_assert_uint_le(runs, evicted / 8);
}

TEST(a_branch_in_use_does_not_follow_its_neighbours_off_the_disk)
{
    start_with_interleaved_prompts();
    for (uint32_t use = 0; use < 4; use++) {
        for (uint32_t prompt = 10; prompt <= INTERLEAVED; prompt += 10) {
            resume_prompt(prompt);
            ASSERT_OK(get(RANGE(prompt, 1, INTERLEAVED_BLOCKS)));
        }
    }
    put_large_objects(4);
    ck_assert_uint_gt(STATS.disk_evictions, 0);
    for (uint32_t prompt = 10; prompt <= INTERLEAVED; prompt += 10)
        ck_assert(is_on_disk(RANGE(prompt, INTERLEAVED_BLOCKS)));
}
