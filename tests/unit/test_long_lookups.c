/* Lookups that take several turns. A tiny budget makes short chains count as long. */
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define UNITS 128 /* hashes in a chain */
#define UNIT_TOKENS 8
#define OBJECT_BYTES 100
#define TURNS_MAX 100000

#define GROUP(kind, block, more)                                                                   \
    "{\"kind\":\"" kind "\",\"bytes\":100,\"block_tokens\":" #block more "}"
#define LAYOUT(align, groups)                                                                      \
    "{\"name\":\"long\",\"unit_tokens\":8,\"align_tokens\":" #align ",\"groups\":[" groups "]}"

static const char *const LAYOUTS[] = {
    LAYOUT(16, GROUP("attention", 16, "") "," GROUP("recurrent", 16, "")),
    LAYOUT(8, GROUP("recurrent", 16, ",\"shards\":2") "," GROUP("attention", 32, "")),
    LAYOUT(32, GROUP("attention", 16, ",\"lookahead\":true") "," GROUP(
                   "attention", 32, "") "," GROUP("recurrent", 32, "")),
    LAYOUT(16, GROUP("attention", 16, "") "," GROUP("window", 16,
                                                    ",\"window_tokens\":48,\"lookahead\":true")),
    LAYOUT(16, GROUP("recurrent", 16, "") "," GROUP("chunked", 16, ",\"chunk_tokens\":64")),
    LAYOUT(16, GROUP("attention", 16, ",\"shards\":2")),
};

static uint64_t hashes[UNITS + 1]; /* the last is a key outside the chain */
static const struct cairn_chain CHAIN = {
    .hashes = (uint8_t *)hashes, .hash_bytes = sizeof *hashes, .count = UNITS};

static struct asking {
    struct lookup_waiter waiter;
    struct lookup_answer answer;
    uint8_t resumable[UNITS / 8];
    bool is_done;
} asking;

static void start_store(const char *layout, enum eviction eviction)
{
    fixture_configure(1, 0);
    fixture.config.pool_bytes = 4 * UNITS * PAGE_BYTES; /* no bytes move, so it need not exist */
    fixture.config.turn_units = 1;
    fixture.config.eviction = eviction;
    fixture.config.seed = 1;
    fixture_open();
    struct error error;
    struct slice json = {.data = (const uint8_t *)layout, .bytes = strlen(layout)};
    ASSERT_OK(store_open_text(fixture.store, NULL, json, NULL, 0, &fixture.keyspace, &error));
    for (uint32_t i = 0; i < UNITS; i++)
        hashes[i] = i + 1;
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

enum action { PUT, PUT_BARE, DELETE };

/* The store may refuse it. A put takes at least one turn. */
static void change(enum action action, uint32_t group, uint32_t shard, uint32_t unit)
{
    struct batch_entry entry = {.group = group,
                                .shard = shard,
                                .end_token = unit * UNIT_TOKENS,
                                .hash = {.data = (uint8_t *)&hashes[unit - 1], .bytes = 8},
                                .bytes = OBJECT_BYTES};
    struct batch batch = {.chained = action == PUT, .chain = CHAIN, .count = 1, .entries = &entry};
    uint8_t status;
    struct batch_results results = {.statuses = &status};
    if (action == DELETE) {
        store_delete(fixture.store, fixture.keyspace, &batch, &results);
        return;
    }
    bool is_ready = false;
    struct claim_options options = {
        .write = true, .no_wait = true, .ready = set_flag, .context = &is_ready};
    struct claim *claim = store_claim(fixture.store, fixture.keyspace, &batch, &options, &results);
    unsigned turns = 0;
    while (!is_ready) {
        REQUIRE(turns++ < TURNS_MAX);
        store_run(fixture.store);
    }
    claim_finish(claim);
}

/* One object in `odds` is left out. 0: none. */
static void put_group(enum action action, uint32_t index, uint32_t first, uint32_t last,
                      uint32_t odds)
{
    const struct group *group = &fixture.keyspace->layout->groups[index];
    for (uint32_t unit = first; unit <= last; unit++) {
        bool is_wanted = unit * UNIT_TOKENS % group->block_tokens == 0 || unit == last;
        for (uint32_t shard = 0; is_wanted && shard < group->shards; shard++) {
            if (odds == 0 || !one_in(odds))
                change(action, index, shard, unit);
        }
    }
}

static void change_at_random(enum action action)
{
    const struct layout *layout = fixture.keyspace->layout;
    uint32_t group = random_below(layout->group_count);
    uint32_t shard = random_below(layout->groups[group].shards);
    change(action, group, shard, UNITS - random_below(one_in(2) ? UNITS : 8));
}

static void put_random_prompt(void)
{
    uint32_t linked = one_in(2) ? UNITS : UNITS / 2 + random_below(UNITS / 2);
    uint32_t bare = linked + (one_in(3) ? random_below(16) : 0);
    for (uint32_t i = 0; i < fixture.keyspace->layout->group_count; i++) {
        if (fixture.keyspace->groups.attention & group_bit(i))
            put_group(PUT, i, 1, linked, one_in(4) ? UNITS : 0);
        else
            put_group(PUT, i, 1, one_in(2) ? linked : random_below(linked), 4 * random_below(2));
        put_group(PUT_BARE, i, linked + 1, MIN(bare, UNITS), 0);
    }
    for (uint32_t count = random_below(3); count > 0; count--)
        change_at_random(DELETE);
}

static void note_answer(struct lookup_waiter *waiter, struct lookup_answer *answer)
{
    struct asking *asked = CONTAINER_OF(waiter, struct asking, waiter);
    ck_assert(!asked->is_done);
    asked->is_done = true;
    asked->answer = *answer;
    ASSERT_OK(answer->status);
    const struct lookup *lookup = &answer->lookup;
    uint32_t boundaries = lookup->hit.tokens / answer->keyspace->layout->align_tokens;
    if (waiter->question.resumable && boundaries > 0) /* the hit is the last one */
        REQUIRE(waiter->question.resumable[(boundaries - 1) / 8] >> (boundaries - 1) % 8 == 1);
    for (const struct run *run = lookup->runs; run < lookup->runs + lookup->run_count; run++) {
        uint32_t block = answer->keyspace->layout->groups[run->group].block_tokens;
        for (uint32_t i = 0; i < run->count; i++) {
            struct slice hash =
                chain_hash_at(waiter->question.chain, answer->keyspace->layout->unit_tokens,
                              run->first_token + i * block);
            const struct node *node = tree_find(&answer->keyspace->tree, hash);
            REQUIRE(node &&
                    node->groups[run->group].shards == answer->keyspace->shards_needed[run->group]);
            REQUIRE(waiter->question.hold_ms == 0 || node->groups[run->group].holds > 0);
        }
    }
}

static void prepare(struct asking *asked, uint32_t hold_ms)
{
    *asked = (struct asking){
        .waiter = {.question = {.chain = &CHAIN, .limit_tokens = INT64_MAX, .hold_ms = hold_ms},
                   .done = note_answer}};
}

static void prepare_at_random(void)
{
    prepare(&asking, one_in(3) ? 0 : 1000);
    asking.waiter.question.resumable = one_in(2) ? asking.resumable : NULL;
    asking.waiter.is_survey = one_in(3);
    asking.waiter.question.links_nothing = one_in(3);
    if (one_in(3))
        asking.waiter.question.limit_tokens = random_below(UNITS * UNIT_TOKENS);
}

static bool begin_asking(void)
{
    return store_begin_long_lookup(fixture.store, fixture.keyspace, &asking.waiter);
}

static void ask_at_once(void)
{
    const struct survey_question *question = &asking.waiter.question;
    struct lookup_answer *answer = &asking.answer;
    if (asking.waiter.is_survey)
        ASSERT_OK(store_survey(fixture.store, fixture.keyspace, question, &answer->lookup,
                               &answer->known_prefix, &answer->error));
    else
        ASSERT_OK(store_lookup(fixture.store, fixture.keyspace, question, &answer->lookup,
                               &answer->error));
}

/* Evicts about so many objects. */
static void squeeze(uint32_t objects)
{
    struct tenant *tenant = fixture.keyspace->info.tenant;
    uint64_t bytes = objects * quota_charge_bytes(OBJECT_BYTES);
    store_set_quota(fixture.store, tenant, tenant->info.bytes - MIN(bytes, tenant->info.bytes));
    change(PUT_BARE, 0, 0, UNITS + 1);
    store_set_quota(fixture.store, tenant, NO_QUOTA);
}

static void stop_store(void)
{
    fixture_pass_ms(2000);
    fixture_run();
    ck_assert_uint_eq(STATS.holds + fixture.store->holds.entry_count, 0);
    purge_layout();
    ck_assert_uint_eq(STATS.nodes, 0);
    store_destroy(fixture.store);
}

/* All that a client or an operator can see of a lookup, as numbers. */
struct outcome {
    VECTOR(uint64_t) numbers;
};

static void record(struct outcome *outcome, const uint32_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        VECTOR_PUSH(&outcome->numbers, numbers[i]);
}

static void record_lookup(struct outcome *outcome)
{
    const struct lookup *lookup = &asking.answer.lookup;
    const struct diagnosis *found = &lookup->diagnosis;
    const struct known_prefix *known = &asking.answer.known_prefix;
    struct store_stats stats = STATS;
    uint32_t numbers[] = {lookup->hit.tokens,
                          lookup->hit.attention_tokens,
                          lookup->hold != 0,
                          lookup->run_count,
                          found->limit_tokens,
                          found->possible_tokens,
                          found->first.cause,
                          found->first.group,
                          found->first.end_token,
                          found->contradicted_token,
                          found->start_unknown,
                          known->tokens,
                          known->branches,
                          known->bytes,
                          known->is_whole,
                          known->has_lost,
                          stats.lookups,
                          stats.lookup_tokens,
                          stats.hit_tokens,
                          stats.nodes,
                          fixture.store->holds.entry_count};
    record(outcome, numbers, COUNT_OF(numbers));
    record(outcome, lookup->hit.reach, LAYOUT_GROUPS_MAX);
    record(outcome, found->lost_tokens, MISS_CAUSES);
    for (size_t i = 0; i < resumable_bytes(fixture.keyspace->layout, lookup->hit.tokens); i++)
        VECTOR_PUSH(&outcome->numbers, asking.resumable[i]);
    for (const struct run *run = lookup->runs; run < lookup->runs + lookup->run_count; run++)
        record(outcome, (uint32_t[]){run->group, run->first_token, run->count}, 3);
}

/* What eviction takes next shows what the policy has heard. */
static void record_survivors(struct outcome *outcome)
{
    store_release_hold(fixture.store, fixture.keyspace, asking.answer.lookup.hold);
    fixture_run();
    squeeze(fixture.keyspace->info.objects / 2);
    for (uint32_t unit = 1; unit <= UNITS; unit++) {
        const struct node *node =
            tree_find(&fixture.keyspace->tree, chain_hash_at(&CHAIN, 1, unit));
        VECTOR_PUSH(&outcome->numbers, node ? node->object_count : 0);
    }
}

TEST_ROUNDS(a_long_lookup_in_a_quiet_store_equals_that_of_one_turn, COUNT_OF(LAYOUTS) * EVICTIONS)
{
    enum { SEEDS = 10 };
    unsigned long_count = 0;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        struct outcome outcomes[2] = {0};
        for (unsigned is_long = 0; is_long < 2; is_long++) {
            start_store(LAYOUTS[round / EVICTIONS], round % EVICTIONS);
            random_seed(seed * 100 + round);
            put_random_prompt();
            /* A fork, or a chain that contradicts the tree. */
            for (uint32_t i = one_in(3) ? UNITS - 1 - random_below(UNITS / 2) : UNITS; i < UNITS;
                 i += one_in(64) ? UNITS : 1)
                hashes[i] += UNITS;
            prepare_at_random();
            if (is_long && begin_asking())
                long_count++;
            else
                ask_at_once();
            fixture_run();
            record_lookup(&outcomes[is_long]);
            record_survivors(&outcomes[is_long]);
            stop_store();
        }
        for (size_t i = 0; i < outcomes[0].numbers.count; i++)
            ck_assert_msg(outcomes[0].numbers.items[i] == outcomes[1].numbers.items[i],
                          "seed %u, number %zu", seed, i);
        VECTOR_FREE(&outcomes[0].numbers);
        VECTOR_FREE(&outcomes[1].numbers);
    }
    ck_assert_uint_gt(long_count, SEEDS / 2);
}

static void disturb(void)
{
    struct wait wait;
    uint32_t choice = random_below(32);
    if (choice < 24) {
        change_at_random(choice % 3);
    } else if (choice < 28) {
        squeeze(1 + random_below(8));
    } else if (choice < 30) {
        holds_break_oldest(&fixture.store->holds, 1);
    } else {
        struct scope scope = {.kind = choice == 30 ? CAIRN_SCOPE_FROM : CAIRN_SCOPE_LAYOUT,
                              .hash =
                                  chain_hash_at(&CHAIN, 1, UNITS - 4 * random_below(UNITS / 4))};
        struct fingerprint layout = fixture.keyspace->layout->fingerprint;
        wait = (struct wait){.waiter.done = wait_on_done};
        ASSERT_OK(
            store_purge(fixture.store, fixture.keyspace, scope, &wait.waiter, &wait.waiter.error));
        store_cancel_wait(fixture.store, &wait.waiter);
        fixture.keyspace = store_find(fixture.store, NULL, &layout);
    }
}

/* note_answer() has the checks. */
TEST_ROUNDS(a_long_hit_is_whole_whatever_happens_between_its_turns, COUNT_OF(LAYOUTS) * EVICTIONS)
{
    enum { SEEDS = 20 };
    unsigned hit_count = 0;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        start_store(LAYOUTS[round / EVICTIONS], round % EVICTIONS);
        random_seed(seed * 100 + round);
        put_random_prompt();
        prepare_at_random();
        uint32_t odds = 2U << random_below(7);
        bool has_begun = begin_asking();
        for (unsigned turns = 0; has_begun && !asking.is_done; turns++) {
            REQUIRE(turns < TURNS_MAX);
            if (one_in(odds))
                disturb();
            store_run(fixture.store);
        }
        hit_count += asking.answer.lookup.hit.tokens > 0;
        stop_store();
    }
    ck_assert_uint_gt(hit_count, SEEDS / 4);
}

static void start_with_whole_prompt(void)
{
    start_store(LAYOUTS[0], EVICTION_TREE);
    put_group(PUT, 0, 1, UNITS, 0);
    change(PUT, 1, 0, 2);
    change(PUT, 1, 0, UNITS);
}

TEST(a_delete_at_any_stage_takes_a_long_hit_back_to_the_snapshot_before)
{
    for (unsigned turns = 0;; turns += 7) {
        start_with_whole_prompt();
        prepare(&asking, turns % 2 * 1000);
        ck_assert(begin_asking());
        for (unsigned i = 0; i < turns; i++)
            store_run(fixture.store);
        bool was_done = asking.is_done;
        change(DELETE, 0, 0, 4);
        fixture_run();
        ck_assert_uint_eq(asking.answer.lookup.hit.tokens, (was_done ? UNITS : 2) * UNIT_TOKENS);
        ck_assert_uint_eq(STATS.lookups, 1);
        stop_store();
        if (was_done && turns % 2)
            break;
    }
}

TEST(a_put_that_fills_a_hole_at_any_stage_gives_the_hit_before_or_after_it)
{
    enum { HOLE = 6, LATER_HOLE = UNITS - 8 };
    for (unsigned turns = 0; turns < UNITS / 2; turns += 2) {
        start_store(LAYOUTS[COUNT_OF(LAYOUTS) - 1], EVICTION_TREE);
        put_group(PUT, 0, 1, UNITS, 0);
        change(DELETE, 0, 0, HOLE);
        change(DELETE, 0, 0, LATER_HOLE);
        prepare(&asking, 0);
        ck_assert(begin_asking());
        for (unsigned i = 0; i < turns; i++)
            store_run(fixture.store);
        change(PUT, 0, 0, HOLE);
        fixture_run();
        uint32_t units = asking.answer.lookup.hit.tokens / UNIT_TOKENS;
        ck_assert_msg(units == HOLE - 2 || units == LATER_HOLE - 2, "a hit of %u units", units);
        stop_store();
    }
}

/* The turns of a lookup with a hold, beside another held prompt that loses a block. */
static unsigned count_turns_beside_removal(unsigned turns_before)
{
    enum { OTHER_UNITS = 2 };
    start_with_whole_prompt();
    for (uint32_t i = 0; i < OTHER_UNITS; i++)
        hashes[i] += UNITS;
    change(PUT, 0, 0, OTHER_UNITS);
    change(PUT, 1, 0, OTHER_UNITS);
    struct cairn_chain other = CHAIN;
    other.count = OTHER_UNITS;
    struct lookup held;
    ASSERT_OK(store_lookup(
        fixture.store, fixture.keyspace,
        &(struct survey_question){.chain = &other, .limit_tokens = INT64_MAX, .hold_ms = 1000},
        &held, &(struct error){0}));
    ck_assert_uint_ne(held.hold, 0);
    uint64_t other_hash = hashes[OTHER_UNITS - 1];
    for (uint32_t i = 0; i < OTHER_UNITS; i++)
        hashes[i] -= UNITS;

    prepare(&asking, 1000);
    ck_assert(begin_asking());
    unsigned turns = 0;
    for (; !asking.is_done; turns++) {
        if (turns == turns_before) {
            uint64_t own_hash = hashes[OTHER_UNITS - 1];
            hashes[OTHER_UNITS - 1] = other_hash;
            change(DELETE, 0, 0, OTHER_UNITS);
            hashes[OTHER_UNITS - 1] = own_hash;
        }
        store_run(fixture.store);
    }
    ck_assert_uint_eq(asking.answer.lookup.hit.tokens, UNITS * UNIT_TOKENS);
    stop_store();
    return turns;
}

TEST(removing_a_held_object_of_another_prompt_does_not_restart_a_long_lookup)
{
    unsigned undisturbed = count_turns_beside_removal(TURNS_MAX);
    for (unsigned turns = 0; turns < undisturbed; turns += 7)
        ck_assert_uint_eq(count_turns_beside_removal(turns), undisturbed);
}

TEST(each_turn_of_a_long_lookup_does_a_bounded_part)
{
    enum { STEPS = 4, BLOCKS = UNITS / 2 };
    start_with_whole_prompt();
    change(DELETE, 1, 0, UNITS);
    change(PUT, 1, 0, UNITS / 2);
    prepare(&asking, 1000);
    ck_assert(begin_asking());
    unsigned turns = 0;
    for (uint32_t held = 0; !asking.is_done; turns++) {
        store_run(fixture.store);
        uint32_t before = held;
        held = 0;
        for (uint32_t unit = 2; unit <= UNITS; unit += 2)
            held +=
                tree_find(&fixture.keyspace->tree, chain_hash_at(&CHAIN, 1, unit))->groups[0].holds;
        ck_assert_uint_le(held, before + STEPS);
    }
    /* Two passes over the chain, one over its second half, and three over its first, of
     * which the policy's takes four times the turns. */
    ck_assert_uint_ge(turns, 11 * BLOCKS / STEPS / 2);
    ck_assert_uint_le(turns, 6 * BLOCKS / STEPS);
    ck_assert_uint_eq(asking.answer.lookup.hit.tokens, UNITS / 2 * UNIT_TOKENS);
    stop_store();
}

TEST(each_turn_of_a_long_lookup_lists_a_bounded_number_of_boundaries)
{
    enum { STEPS = 4, BLOCKS = UNITS / 2 };
    start_with_whole_prompt();
    put_group(PUT, 1, 1, UNITS, 0);
    prepare(&asking, 0);
    asking.waiter.question.resumable = asking.resumable;
    ck_assert(begin_asking());
    int listed = 0;
    while (!asking.is_done) {
        store_run(fixture.store);
        int before = listed;
        listed = 0;
        for (size_t i = 0; i < sizeof asking.resumable; i++)
            listed += __builtin_popcount(asking.resumable[i]);
        ck_assert_int_le(listed, before + STEPS);
    }
    ck_assert_int_eq(listed, BLOCKS);
    stop_store();
}

TEST(a_cancelled_lookup_leaves_nothing_and_the_next_is_answered)
{
    for (unsigned turns = 0; turns < UNITS - 8; turns += 7) {
        struct asking others[2];
        start_with_whole_prompt();
        prepare(&asking, 1000);
        ck_assert(begin_asking());
        for (unsigned i = 0; i < 2; i++) {
            prepare(&others[i], 0);
            ck_assert(store_begin_long_lookup(fixture.store, fixture.keyspace, &others[i].waiter));
        }
        for (unsigned i = 0; i < turns; i++)
            store_run(fixture.store);
        store_cancel_long_lookup(fixture.store, &others[0].waiter);
        store_cancel_long_lookup(fixture.store, &asking.waiter);
        fixture_run();
        ck_assert(!asking.is_done && !others[0].is_done);
        ck_assert_uint_eq(others[1].answer.lookup.hit.tokens, UNITS * UNIT_TOKENS);
        ck_assert_uint_eq(STATS.holds, 0);
        stop_store();
    }
}

TEST(a_long_lookup_reads_its_hit_from_the_disk)
{
    fixture_configure(4 * BLOCKS_MAX, 16 * BLOCKS_MAX);
    fixture.config.turn_units = 1;
    fixture_open();
    put_prefix(1, BLOCKS_MAX);
    ASSERT_OK(flush());
    uint64_t ram_bytes = STATS.ram_bytes;
    fixture_restart();
    ck_assert_uint_eq(STATS.ram_bytes, 0);
    for (uint32_t i = 0; i < BLOCKS_MAX; i++)
        hashes[i] = prompt_hash(1, i + 1);
    prepare(&asking, 1000);
    ck_assert(begin_asking());
    fixture_settle();
    ck_assert_uint_eq(asking.answer.lookup.hit.tokens, BLOCKS_MAX * BLOCK_TOKENS);
    ck_assert_uint_eq(STATS.ram_bytes, ram_bytes);
    store_destroy(fixture.store);
}
