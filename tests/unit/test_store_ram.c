/* The store without a disk: placement, claims, voiding, eviction, holds and listing. */
#include "storage/index/holds.h"
#include "tests/unit/store_fixture.h"

TEST(a_hit_needs_every_group_and_shard_at_one_boundary)
{
    fixture_start(64, 0);
    put_prefix(1, 2);
    ASSERT_OK(put(RANGE(1, 3, 2)));
    ASSERT_OK(put(RANGE(1, 4, 1, SNAPSHOT_0)));
    ck_assert_uint_eq(hit_blocks(1), 2);
    ck_assert_uint_eq(look_up(1, 0).hit.attention_tokens, 4 * BLOCK_TOKENS);
    ASSERT_OK(put(RANGE(1, 4, 1, SNAPSHOT_1)));
    ck_assert_uint_eq(hit_blocks(1), 4);
    ck_assert_uint_eq(hit_blocks(1 + FORK), 2);
}

TEST(an_object_is_placed_before_its_ancestors_arrive)
{
    fixture_start(64, 0);
    ASSERT_OK(put(RANGE(1, 3)));
    struct cairn_info info = info_of(RANGE(1, 3));
    ck_assert_uint_eq(info.end_token, 3 * BLOCK_TOKENS);
    ck_assert_mem_eq(info.parent, &(uint64_t){prompt_hash(1, 2)}, 8);
    delete_objects(RANGE(1, 3));
    ck_assert_uint_eq(STATS.nodes, 0);
}

TEST(a_bare_key_is_placed_by_a_later_chain)
{
    fixture_start(64, 0);
    ASSERT_OK(put(RANGE(1, 3, .bare = true)));
    ck_assert_uint_eq(info_of(RANGE(1, 3)).end_token, 0);
    look_up(1, 0);
    ck_assert_uint_eq(info_of(RANGE(1, 3)).end_token, 3 * BLOCK_TOKENS);
}

TEST(a_chain_that_contradicts_the_tree_is_refused)
{
    fixture_start(64, 0);
    ASSERT_OK(put(RANGE(0, 2, .hashes = (uint64_t[]){1, 2})));
    ASSERT_STATUS(put(RANGE(0, 1, .hashes = (uint64_t[]){2})), CAIRN_WRONG_POSITION);
    ASSERT_STATUS(put(RANGE(0, 3, .hashes = (uint64_t[]){7, 2, 8})), CAIRN_WRONG_POSITION);
    ASSERT_STATUS(put(RANGE(0, 3, .hashes = (uint64_t[]){7, 7, 8})), CAIRN_WRONG_POSITION);
    ASSERT_STATUS(put(RANGE(0, 3, .hashes = (uint64_t[]){7, 8, 7})), CAIRN_WRONG_POSITION);
    ck_assert_uint_eq(STATS.nodes, 2);
}

TEST(a_refused_size_is_explained)
{
    fixture_start(64, 0);
    struct request request;
    request_claim(&request, RANGE(1, 1, .bytes = 4096), true);
    request_finish(&request);
    ASSERT_STATUS(request.statuses[0], CAIRN_WRONG_SIZE);
    ASSERT_CONTAINS(request.results.reason.text, "4096 bytes, but the layout's objects have 8000");
    ASSERT_STATUS(put(RANGE(1, 1, 1, BLOB, 65 * PAGE_BYTES)), CAIRN_TOO_LARGE);
}

TEST(the_first_commit_wins)
{
    fixture_start(64, 0);
    struct request slow, fast, reader;
    request_claim(&slow, RANGE(1, 1), true);
    request_claim(&fast, RANGE(1, 1), true);
    request_finish(&fast);
    request_finish(&slow);
    ASSERT_OK(slow.statuses[0]);
    request_claim(&reader, RANGE(1, 1), false);
    request_finish(&reader);
    ck_assert_uint_eq(reader.stamps[0], fast.stamps[0]);
    ck_assert_uint_eq(STATS.ram_bytes, 2 * PAGE_BYTES);
}

TEST(a_delete_voids_only_the_earlier_puts_of_its_key)
{
    fixture_start(64, 0);
    struct request request;
    request_claim(&request, RANGE(1, 1, 2), true);
    delete_objects(RANGE(1, 1));
    request_finish(&request);
    ASSERT_STATUS(request.statuses[0], CAIRN_VOIDED);
    ASSERT_OK(request.statuses[1]);
    ASSERT_OK(put(RANGE(1, 1)));
}

TEST(a_purge_voids_the_rest_of_an_earlier_put)
{
    fixture_start(64, 0);
    uint64_t start_sequence = store_sequence(fixture.store);
    put_prefix(1, 2);
    ck_assert_uint_eq(purge_layout(), 4);
    ASSERT_STATUS(put(RANGE(1, 3, .start_sequence = start_sequence)), CAIRN_VOIDED);
    ASSERT_OK(put(RANGE(1, 3)));
}

TEST(a_stalled_reader_keeps_its_bytes_through_a_delete_and_churn)
{
    fixture_start(8, 0);
    ASSERT_OK(put(RANGE(1, 1)));
    struct request reader;
    request_claim(&reader, RANGE(1, 1), false);
    delete_objects(RANGE(1, 1));
    ASSERT_OK(put(RANGE(2, 1, 20, .bare = true)));
    request_finish(&reader);
    ASSERT_OK(reader.statuses[0]);
}

TEST(a_put_waits_for_room_until_its_deadline)
{
    fixture_start(2, 0);
    struct request holder, impatient, patient;
    request_claim(&holder, RANGE(1, 1, .bare = true), true);
    request_claim(&impatient, RANGE(2, 1, .bare = true, .wait_ms = 100), true);
    request_claim(&patient, RANGE(3, 1, .bare = true, .wait_ms = 200), true);
    fixture_pass_ms(99);
    ck_assert(!impatient.ready);
    fixture_pass_ms(1);
    request_finish(&impatient);
    ASSERT_STATUS(impatient.statuses[0], CAIRN_FULL);
    request_finish(&holder);
    request_finish(&patient);
    ASSERT_OK(patient.statuses[0]);
}

TEST(without_evidence_the_least_recently_used_leaf_goes)
{
    fixture_start(16, 0);
    put_prefix(1, 4);
    ASSERT_OK(put(RANGE(1 + FORK, 3, 2)));
    for (enum slot slot = SNAPSHOT_0; slot <= SNAPSHOT_1; slot++)
        ASSERT_OK(put(RANGE(1 + FORK, 4, 1, slot)));
    ASSERT_OK(get(RANGE(1, 4)));
    ASSERT_OK(put(RANGE(3, 1, 2)));
    ck_assert_uint_eq(hit_blocks(1), 4);
    ck_assert_uint_eq(count_present(RANGE(1 + FORK, 4)), 0);
}

TEST(lru_takes_the_least_recently_used_key_wherever_it_is)
{
    fixture_configure(16, 0);
    fixture.config.eviction = EVICTION_LRU;
    fixture_open();
    ASSERT_OK(put(RANGE(1, 1, 4)));
    ASSERT_OK(put(RANGE(2, 1, 4)));
    ASSERT_OK(get(RANGE(1, 1, 2)));
    ASSERT_OK(put(RANGE(3, 1, 3)));
    ck_assert_uint_eq(count_present(RANGE(1, 1, 2)), 2);
    ck_assert_uint_eq(count_present(RANGE(1, 3, 2)) + count_present(RANGE(2, 1)), 0);
    ck_assert_uint_eq(count_present(RANGE(2, 2, 3)), 3);
}

TEST(the_whole_pool_serves_a_new_size)
{
    fixture_start(16, 0);
    ASSERT_OK(put(RANGE(1, 1, 16, SNAPSHOT_0, .bare = true)));
    ASSERT_OK(put(RANGE(2, 1, 1, BLOB, 16 * PAGE_BYTES)));
    ASSERT_OK(get(RANGE(2, 1, 1, BLOB, 16 * PAGE_BYTES)));
}

TEST_ROUNDS(a_hold_protects_a_hit_until_its_release_or_expiry, 2)
{
    fixture_start(12, 0);
    put_prefix(1, 2);
    uint64_t hold = look_up(1, 500).hold;
    fixture_pass_ms(499);
    ASSERT_OK(get(RANGE(1, 1, 2)));
    for (uint32_t prompt = 2; prompt <= 3; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, 3)));
    ck_assert_uint_eq(hit_blocks(1), 2);
    if (round == 0)
        store_release_hold(fixture.store, fixture.keyspace, hold);
    else
        fixture_pass_ms(1);
    for (uint32_t prompt = 4; prompt <= 5; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, 5)));
    ck_assert_uint_eq(hit_blocks(1), 0);
    ck_assert_uint_eq(STATS.holds_broken, 0);
}

TEST(holds_by_exists_are_counted)
{
    fixture_start(12, 0);
    ASSERT_OK(put(RANGE(1, 1)));
    struct request request;
    request_init(&request, RANGE(1, 1));
    for (int i = 0; i < 2; i++)
        store_exists(fixture.store, fixture.keyspace, &request.batch, 500, &request.results);
    for (int i = 0; i < 2; i++) {
        ck_assert(info_of(RANGE(1, 1)).flags & CAIRN_INFO_HELD);
        store_release(fixture.store, fixture.keyspace, &request.batch, &request.results);
    }
    ck_assert(!(info_of(RANGE(1, 1)).flags & CAIRN_INFO_HELD));
}

TEST(holds_give_way_before_a_put_fails)
{
    fixture_start(6, 0);
    put_prefix(1, 2);
    look_up(1, 5000);
    ASSERT_OK(put(RANGE(2, 1)));
    ck_assert_uint_gt(STATS.holds_broken, 0);
}

TEST(holds_are_bounded)
{
    fixture_start(6, 0);
    put_prefix(1, 1);
    for (int i = 0; i < HOLDS_MAX + 3; i++)
        REQUIRE(look_up(1, 5000).hold != 0);
    ck_assert_uint_eq(STATS.holds, HOLDS_MAX);
    ck_assert_uint_eq(STATS.holds_broken, 3);
}

TEST(at_the_entry_limit_a_put_evicts_even_if_its_ancestors_are_missing)
{
    fixture_configure(256, 0);
    fixture.config.entries_max = 20;
    fixture_open();
    for (uint32_t prompt = 1; prompt <= 30; prompt++) {
        ASSERT_OK(put(RANGE(prompt, 1 + prompt % 3)));
        ck_assert_uint_lt(STATS.objects + STATS.nodes, 20 + 4);
    }
}

TEST(the_last_free_entry_admits_a_put_whose_ancestors_are_missing)
{
    fixture_configure(256, 0);
    fixture.config.entries_max = 9;
    fixture_open();
    ASSERT_OK(put(RANGE(1, 1, 2)));
    ASSERT_OK(put(RANGE(3, 1, 2)));
    ASSERT_OK(put(RANGE(2, 3)));
    ck_assert_uint_eq(info_of(RANGE(2, 3)).end_token, 3 * BLOCK_TOKENS);
}

TEST(holds_give_way_at_the_entry_limit)
{
    fixture_configure(256, 0);
    fixture.config.entries_max = 12;
    fixture_open();
    for (uint32_t prompt = 1; prompt <= 30; prompt++) {
        put_prefix(prompt, 2);
        look_up(prompt, 5000);
    }
    ck_assert_uint_eq(hit_blocks(30), 2);
}

TEST(a_full_index_still_serves_and_deletes_an_unplaced_object_by_its_chain)
{
    fixture_configure(256, 0);
    fixture.config.entries_max = 4;
    fixture_open();
    ASSERT_OK(put(RANGE(1, 8, 2, .bare = true)));
    ASSERT_OK(get(RANGE(1, 8, 2)));
    delete_objects(RANGE(1, 9));
    ck_assert_uint_eq(count_present(RANGE(1, 8, 2)), 1);
    ck_assert_uint_le(STATS.objects + STATS.nodes, 4);
}

TEST(flush_fails_without_a_disk)
{
    fixture_start(6, 0);
    ASSERT_STATUS(flush(), CAIRN_NO_DISK);
}

enum { LISTED_PROMPTS = 20 };

static void count_listed(void *context, const struct cairn_info *info, uint64_t tag)
{
    (void)tag;
    unsigned(*seen)[BLOCKS_MAX] = context;
    if (info->hash[0] < LISTED_PROMPTS)
        seen[info->hash[0]][info->end_token / BLOCK_TOKENS - 1]++;
}

TEST(a_listing_names_each_object_once_while_the_index_grows)
{
    fixture_start(2048, 0);
    for (uint32_t prompt = 0; prompt < LISTED_PROMPTS; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, BLOCKS_MAX, SNAPSHOT_0)));
    unsigned seen[LISTED_PROMPTS][BLOCKS_MAX] = {0};
    uint64_t cursor = 0;
    struct error error;
    ASSERT_OK(store_list(fixture.store, fixture.keyspace, &cursor, count_listed, seen, &error));
    ck_assert_uint_ne(cursor, 0);
    for (uint32_t prompt = 100; prompt < 200; prompt++)
        ASSERT_OK(put(RANGE(prompt, BLOCKS_MAX, 1, SNAPSHOT_0)));
    while (cursor != 0)
        ASSERT_OK(store_list(fixture.store, fixture.keyspace, &cursor, count_listed, seen, &error));
    for (size_t i = 0; i < LISTED_PROMPTS * BLOCKS_MAX; i++)
        REQUIRE(seen[i / BLOCKS_MAX][i % BLOCKS_MAX] == 1);
}
