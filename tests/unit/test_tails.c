/* How the tree policy treats tails, under an engine that stores its prompts' ends as vLLM does. */
#include "storage/eviction/tree/internal.h"
#include "tests/unit/store_fixture.h"

#include <stdio.h>

/* Lengths are in units, which have one token each. */
#define BLOCK_UNITS 4
#define UNITS_MAX 512
#define SNAPSHOT_PAGES 4

enum { ATTENTION_GROUP, SNAPSHOT_GROUP };

static struct {
    struct keyspace *keyspace;
    uint32_t lookahead_units;
    uint64_t hashes[UNITS_MAX];
    struct batch_entry entries[UNITS_MAX];
    struct batch batch;
} engine;

static void start_engine(uint64_t ram_pages, enum eviction eviction, bool has_lookahead)
{
    char json[256];
    struct error error;
    fixture_configure(ram_pages, 0);
    fixture.config.eviction = eviction;
    fixture_open();
    snprintf(json, sizeof json,
             "{\"name\":\"tails\",\"unit_tokens\":1,\"align_tokens\":1,\"groups\":["
             "{\"kind\":\"attention\",\"block_tokens\":%d,\"bytes\":4096,\"lookahead\":%s},"
             "{\"kind\":\"recurrent\",\"block_tokens\":%d,\"bytes\":%d}]}",
             BLOCK_UNITS, has_lookahead ? "true" : "false", BLOCK_UNITS, SNAPSHOT_PAGES * 4096);
    ASSERT_OK(store_open_text(fixture.store, NULL, (struct slice){(uint8_t *)json, strlen(json)},
                              NULL, 0, &engine.keyspace, &error));
    engine.lookahead_units = has_lookahead;
}

static uint64_t hash_at(uint32_t conversation, uint32_t units)
{
    return (uint64_t)conversation << 32 | units;
}

static struct node *node_at(uint32_t conversation, uint32_t units)
{
    uint64_t hash = hash_at(conversation, units);
    return tree_find(&engine.keyspace->tree, (struct slice){(uint8_t *)&hash, sizeof hash});
}

static void add_object(uint32_t group, uint32_t end_units)
{
    engine.entries[engine.batch.count++] =
        (struct batch_entry){.group = group,
                             .end_token = end_units,
                             .bytes = engine.keyspace->layout->groups[group].bytes};
}

static void note_ready(void *is_ready)
{
    *(bool *)is_ready = true;
}

static void move_objects(bool is_write)
{
    while (engine.batch.count > 0) {
        uint8_t statuses[UNITS_MAX];
        struct batch_results results = {.statuses = statuses};
        bool is_ready = false;
        struct claim_options options = {
            .write = is_write, .ready = note_ready, .context = &is_ready};
        struct claim *claim =
            store_claim(fixture.store, engine.keyspace, &engine.batch, &options, &results);
        fixture_await(&is_ready);
        claim_finish(claim);
        uint32_t left = 0;
        for (uint32_t i = 0; i < engine.batch.count; i++) {
            REQUIRE(statuses[i] == CAIRN_OK || statuses[i] == CAIRN_AGAIN);
            if (statuses[i] == CAIRN_AGAIN)
                engine.entries[left++] = engine.entries[i];
        }
        engine.batch.count = left;
    }
}

/* Loads the hit, stores the rest of the prompt, and returns the hit's length. */
static uint32_t serve(uint32_t conversation, uint32_t units)
{
    struct lookup lookup;
    struct error error;
    for (uint32_t i = 0; i < units; i++)
        engine.hashes[i] = hash_at(conversation, i + 1);
    engine.batch = (struct batch){.chained = true,
                                  .chain = {.hashes = (uint8_t *)engine.hashes,
                                            .hash_bytes = sizeof(uint64_t),
                                            .count = units},
                                  .entries = engine.entries};
    REQUIRE(store_lookup(fixture.store, engine.keyspace,
                         &(struct survey_question){
                             .chain = &engine.batch.chain, .limit_tokens = units, .hold_ms = 1000},
                         &lookup, &error) == CAIRN_OK);
    for (const struct run *run = lookup.runs; run < lookup.runs + lookup.run_count; run++) {
        for (uint32_t i = 0; i < run->count; i++)
            add_object(run->group, run->first_token + i * BLOCK_UNITS);
    }
    move_objects(false);
    store_release_hold(fixture.store, engine.keyspace, lookup.hold);

    uint32_t hit = lookup.hit.tokens;
    if (hit + engine.lookahead_units == units)
        return hit;
    for (uint32_t end = hit / BLOCK_UNITS * BLOCK_UNITS + BLOCK_UNITS; end < units;
         end += BLOCK_UNITS)
        add_object(ATTENTION_GROUP, end);
    add_object(SNAPSHOT_GROUP, units - engine.lookahead_units);
    add_object(ATTENTION_GROUP, units);
    move_objects(true);
    return hit;
}

/* Agents add a little to a long prompt in each turn, after pauses of very different lengths. */
static double hit_rate_of_agents(enum eviction eviction, bool has_lookahead)
{
    enum { AGENTS = 64, REQUESTS = 3000 };
    struct agent {
        uint32_t conversation, units, due;
    } agents[AGENTS] = {0};
    uint32_t conversations = 0;
    double served = 0;
    double asked = 0;
    start_engine(512, eviction, has_lookahead);
    random_seed(1);
    for (uint32_t request = 0; request < REQUESTS; request++) {
        struct agent *next = agents;
        for (struct agent *agent = agents; agent < agents + AGENTS; agent++)
            next = agent->due < next->due ? agent : next;
        next->units += random_below(6);
        if (next->conversation == 0 || next->units > UNITS_MAX || random_below(40) == 0) {
            next->conversation = ++conversations;
            next->units = 32 + random_below(32);
        }
        served += serve(next->conversation, next->units);
        asked += next->units;
        uint32_t doublings = random_below(5);
        if (random_below(2) == 0)
            doublings += random_below(5);
        next->due += (10 + random_below(10)) << doublings;
    }
    store_destroy(fixture.store);
    return served / asked;
}

TEST_ROUNDS(agents_hit_more_often_than_under_lru_with_or_without_a_lookahead, 2)
{
    double lru = hit_rate_of_agents(EVICTION_LRU, round);
    double tree = hit_rate_of_agents(EVICTION_TREE, round);
    ck_assert_double_gt(tree, lru);
}

TEST(the_tails_of_one_conversation_are_passed_ends_and_make_no_forks)
{
    start_engine(1024, EVICTION_TREE, false);
    serve(1, 41);
    ck_assert_uint_eq(serve(1, 43), 41);
    ck_assert_uint_eq(serve(1, 50), 43);
    ck_assert_uint_eq(node_at(1, 41)->policy.own_class, CLASS_PASSED);
    ck_assert_uint_eq(node_at(1, 43)->policy.own_class, CLASS_PASSED);
    ck_assert_uint_eq(class_turn(node_at(1, 50)->policy.own_class), 2);
    ck_assert_uint_eq(node_at(1, 50)->policy.up, 13);
}

TEST(a_conversation_whose_tail_was_evicted_goes_on_with_its_next_turn)
{
    start_engine(128, EVICTION_TREE, false);
    serve(1, 41);
    serve(1, 43);
    for (uint32_t other = 2; node_at(1, BLOCK_UNITS); other++) {
        REQUIRE(other < 1000);
        for (uint32_t units = 41; units < 50; units += 2)
            serve(other, units);
    }
    ck_assert_uint_eq(serve(1, 50), 0);
    ck_assert_uint_eq(class_turn(node_at(1, 50)->policy.own_class), 2);
}
