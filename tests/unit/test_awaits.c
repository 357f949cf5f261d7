/* Awaits, checked against lookups and probes while random layouts fill in a random order. */
#include "tests/unit/store_fixture.h"

#include <stdio.h>

#define UNIT 4
#define UNITS 40 /* more than an await has triggers */
#define GROUPS_MAX 4
#define AWAITERS 12
#define AWAITED_ENTRIES 3
#define LAYOUTS_PER_ROUND 12
#define STEPS 1200

/* The second prompt forks from the first in the middle. */
static uint64_t hashes[2][UNITS];
static const struct layout *layout;
static unsigned late_hits;
static unsigned late_batches;

static struct awaiter {
    struct await *await; /* NULL once it is done */
    struct cairn_chain chain;
    int64_t limit_tokens;
    struct batch batch; /* empty if it waits for a hit */
    struct batch_entry entries[AWAITED_ENTRIES];
    uint32_t seen_entries;
    uint32_t wanted_tokens;
} awaiters[AWAITERS];

static int write_group(char *text, size_t room, bool is_first)
{
    static const char *const KINDS[] = {
        "\"attention\"",
        "\"attention\",\"lookahead\":true",
        "\"recurrent\"",
        "\"window\",\"window_tokens\":21",
        "\"window\",\"window_tokens\":9,\"lookahead\":true",
        "\"chunked\",\"chunk_tokens\":32",
    };
    const char *kind = KINDS[random_below(COUNT_OF(KINDS))];
    unsigned block = UNIT << random_below(3);
    return snprintf(text, room, "%s{\"kind\":%s,\"block_tokens\":%u,\"shards\":%u,\"bytes\":8}",
                    is_first ? "" : ",", kind, block, 1 + random_below(2));
}

static void open_random_layout(void)
{
    char json[1024];
    int at = snprintf(json, sizeof json, "{\"name\":\"watched\",\"unit_tokens\":%d,%s\"groups\":[",
                      UNIT, one_in(2) ? "\"align_tokens\":4," : "");
    for (uint32_t i = 0, count = 1 + random_below(GROUPS_MAX); i < count; i++)
        at += write_group(json + at, sizeof json - at, i == 0);
    at += snprintf(json + at, sizeof json - at, "]}");
    struct error error;
    struct slice text = {(const uint8_t *)json, (size_t)at};
    ck_assert_msg(store_open_text(fixture.store, NULL, text, NULL, 0, &fixture.keyspace, &error) ==
                      CAIRN_OK,
                  "%s: %s", json, error.text);
    layout = keyspace_info(fixture.keyspace)->layout;
}

static struct cairn_chain chain_of(uint32_t prompt, uint32_t units)
{
    return (struct cairn_chain){(const uint8_t *)hashes[prompt], sizeof(uint64_t), units};
}

static struct batch_entry random_entry(uint32_t prompt)
{
    uint32_t group = random_below(layout->group_count);
    uint32_t step = one_in(4) ? layout_end_step(layout, group) : layout->groups[group].block_tokens;
    uint32_t end_token = step * (1 + random_below(UNITS * UNIT / step));
    struct slice hash = {(const uint8_t *)&hashes[prompt][end_token / UNIT - 1], sizeof(uint64_t)};
    return (struct batch_entry){group, random_below(layout->groups[group].shards), end_token,
                                .hash = hash, 8};
}

static void on_ready(void *is_ready)
{
    *(bool *)is_ready = true;
}

static void change_an_object(void)
{
    uint32_t prompt = one_in(4);
    struct batch_entry entry = random_entry(prompt);
    struct batch batch = {!one_in(5), chain_of(prompt, UNITS), 1, &entry};
    uint8_t status;
    struct batch_results results = {&status};
    if (one_in(25)) {
        store_delete(fixture.store, fixture.keyspace, &batch, &results);
        return;
    }
    bool is_ready = false;
    struct claim_options options = {.write = true, .ready = on_ready, .context = &is_ready};
    struct claim *claim = store_claim(fixture.store, fixture.keyspace, &batch, &options, &results);
    fixture_run();
    REQUIRE(claim && is_ready);
    claim_finish(claim);
    REQUIRE(status == CAIRN_OK);
}

static void on_done(void *context)
{
    struct awaiter *awaiter = context;
    REQUIRE(awaiter->await);
    awaiter->await = NULL;
}

static void start_awaiting(struct awaiter *awaiter)
{
    uint32_t prompt = one_in(4);
    *awaiter = (struct awaiter){.chain = chain_of(prompt, one_in(2) ? UNITS : random_below(UNITS))};
    awaiter->limit_tokens = one_in(2) ? INT64_MAX : (int64_t)random_below(UNITS * UNIT) - 1;
    uint32_t tokens = one_in(3) ? 0 : random_below((UNITS + 2) * UNIT);
    uint32_t most = hit_ceiling(layout, awaiter->chain.count * UNIT, awaiter->limit_tokens);
    awaiter->wanted_tokens = tokens ? MIN(tokens, most) : most;
    if (one_in(3)) {
        awaiter->batch = (struct batch){one_in(2), chain_of(prompt, UNITS),
                                        1 + random_below(AWAITED_ENTRIES), awaiter->entries};
        for (uint32_t i = 0; i < awaiter->batch.count; i++)
            awaiter->entries[i] = random_entry(prompt);
    }
    struct await_options options = {awaiter->batch.count ? &awaiter->batch : NULL,
                                    &awaiter->chain,
                                    awaiter->limit_tokens,
                                    tokens,
                                    on_done,
                                    awaiter};
    REQUIRE(awaiter->await = store_await(fixture.store, fixture.keyspace, &options));
}

static bool has_come_true(struct awaiter *awaiter)
{
    if (awaiter->batch.count == 0) {
        struct lookup lookup;
        struct error error;
        REQUIRE(store_lookup(fixture.store, fixture.keyspace,
                             &(struct survey_question){.chain = &awaiter->chain,
                                                       .limit_tokens = awaiter->limit_tokens},
                             &lookup, &error) == CAIRN_OK);
        return lookup.hit.tokens >= awaiter->wanted_tokens;
    }
    /* Each entry must have been present in its turn, and may be gone again. */
    uint8_t statuses[AWAITED_ENTRIES];
    store_exists(fixture.store, fixture.keyspace, &awaiter->batch, 0,
                 &(struct batch_results){statuses});
    while (awaiter->seen_entries < awaiter->batch.count &&
           statuses[awaiter->seen_entries] == CAIRN_OK)
        awaiter->seen_entries++;
    return awaiter->seen_entries == awaiter->batch.count;
}

static void check_awaiter(struct awaiter *awaiter)
{
    REQUIRE(has_come_true(awaiter) == !awaiter->await);
    late_hits += !awaiter->await && awaiter->batch.count == 0;
    late_batches += !awaiter->await && awaiter->batch.count > 0;
    if (awaiter->await && one_in(400)) {
        store_cancel_await(awaiter->await);
        awaiter->await = NULL;
    }
}

static void take_a_step(void)
{
    bool was_waiting[AWAITERS];
    for (size_t i = 0; i < AWAITERS; i++)
        was_waiting[i] = awaiters[i].await != NULL;
    change_an_object();
    fixture_run();
    uint64_t waiting = 0;
    for (size_t i = 0; i < AWAITERS; i++) {
        if (was_waiting[i]) {
            check_awaiter(&awaiters[i]);
        } else {
            start_awaiting(&awaiters[i]);
            fixture_run();
            REQUIRE(has_come_true(&awaiters[i]) == !awaiters[i].await);
        }
        waiting += awaiters[i].await != NULL;
    }
    REQUIRE(STATS.waiters == waiting);
}

TEST_ROUNDS(an_await_ends_at_the_very_put_that_makes_it_true, 16)
{
    random_seed(round + 1);
    for (uint32_t i = 0; i < UNITS; i++) {
        hashes[0][i] = i;
        hashes[1][i] = i < UNITS / 2 ? i : UNITS + i;
    }
    fixture_start(STEPS, 0);
    for (int i = 0; i < LAYOUTS_PER_ROUND; i++) {
        open_random_layout();
        for (int step = 0; step < STEPS; step++)
            take_a_step();
        for (struct awaiter *awaiter = awaiters; awaiter < awaiters + AWAITERS; awaiter++) {
            if (awaiter->await)
                store_cancel_await(awaiter->await);
            awaiter->await = NULL;
        }
        purge_layout();
    }
    ck_assert_uint_gt(late_hits, 100);
    ck_assert_uint_gt(late_batches, 100);
    ck_assert_uint_eq(STATS.waiters, 0);
    store_destroy(fixture.store);
}

static void count_call(void *calls)
{
    ++*(unsigned *)calls;
}

TEST(a_shard_that_is_declared_empty_is_no_longer_waited_for)
{
    static const char JSON[] = "{\"name\":\"stages\",\"unit_tokens\":16,\"groups\":["
                               "{\"kind\":\"attention\",\"block_tokens\":16,\"shards\":2}]}";
    struct slice json = {(const uint8_t *)JSON, strlen(JSON)};
    struct error error;
    fixture_start(16, 0);
    ASSERT_OK(store_open_text(fixture.store, NULL, json, &(struct cairn_shard_size){0, 0, 8000}, 1,
                              &fixture.keyspace, &error));
    ASSERT_OK(put(RANGE(1, 1)));
    uint64_t hash = prompt_hash(1, 1);
    struct cairn_chain chain = {(const uint8_t *)&hash, sizeof hash, 1};
    unsigned calls = 0;
    struct await_options options = {NULL, &chain, INT64_MAX, 0, count_call, &calls};
    ck_assert(store_await(fixture.store, fixture.keyspace, &options));
    fixture_run();
    ck_assert_uint_eq(calls, 0);
    ASSERT_OK(store_open_text(fixture.store, NULL, json, &(struct cairn_shard_size){0, 1, 0}, 1,
                              &fixture.keyspace, &error));
    fixture_run();
    ck_assert_uint_eq(calls, 1);
}
