/* What reaches a disk that cannot take everything, or may not, and what reads get meanwhile. */
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#include <stdio.h>

#define RAM_PAGES 384
#define PREFIX_PAGES (RAM_PAGES / 4)
#define PAGE_MS 4 /* that the disk takes to write a page */
#define DAY_MS UINT64_C(86400000)
#define PUT_OBJECTS_MAX 256
#define SNAPSHOT_GROUP 0
#define BLOCK_GROUP 1

static uint64_t disk_busy_until_ns;

/* Every object has one page, and goes to an extent. */
static void open_layout(uint32_t shards)
{
    char json[512];
    struct error error;
    snprintf(json, sizeof json,
             "{\"name\":\"m\",\"unit_tokens\":16,\"groups\":["
             "{\"kind\":\"recurrent\",\"block_tokens\":16,\"bytes\":4096,\"shards\":%u},"
             "{\"kind\":\"attention\",\"block_tokens\":16,\"bytes\":4096,\"shards\":%u}]}",
             shards, shards);
    ASSERT_OK(store_open_text(fixture.store, NULL, (struct slice){(uint8_t *)json, strlen(json)},
                              NULL, 0, &fixture.keyspace, &error));
}

static void start(uint32_t shards, uint64_t pages_per_day)
{
    fixture_configure(RAM_PAGES, FAKE_PAGES_MAX);
    fixture.config.inline_bytes_max = 0;
    fixture.config.write_bytes_per_day = pages_per_day * PAGE_BYTES;
    fixture_open();
    open_layout(shards);
}

static void restart(uint32_t shards)
{
    fixture_restart();
    open_layout(shards);
}

/* Runs the jobs as a disk would that writes a page in PAGE_MS, and does all else at once. */
static void pass_ms(uint64_t ms)
{
    for (; ms > 0; ms--) {
        fixture_pass_ms(1);
        for (size_t i = 0; i < fixture.job_count;) {
            uint64_t pages = fake_disk.used_pages;
            bool is_write = fixture.jobs[i].job->kind == JOB_WRITE;
            if (is_write && fixture.now_ns < disk_busy_until_ns) {
                i++;
                continue;
            }
            fixture_step_job(i);
            if (is_write)
                disk_busy_until_ns =
                    fixture.now_ns + (fake_disk.used_pages - pages) * PAGE_MS * NS_PER_MS;
            i = 0;
        }
    }
}

/* One rank's blocks from `first` to `last`, and perhaps snapshots. */
struct piece {
    uint32_t prompt;
    uint32_t first;
    uint32_t last;
    uint32_t shard;
    uint32_t snapshot;       /* the block that it follows; 0: none */
    uint32_t snapshot_every; /* so many blocks */
    bool is_plain;
    bool is_get;
};

struct call {
    uint64_t hashes[PUT_OBJECTS_MAX];
    struct batch_entry entries[PUT_OBJECTS_MAX];
    uint8_t statuses[PUT_OBJECTS_MAX];
    struct batch batch;
    struct batch_results results;
    struct claim_options options;
    struct claim *claim;
    bool is_ready;
};

static void note_ready(void *call)
{
    ((struct call *)call)->is_ready = true;
}

static void add_entry(struct call *call, uint32_t group, uint32_t shard, uint32_t block)
{
    call->entries[call->batch.count++] = (struct batch_entry){
        .group = group, .shard = shard, .end_token = block * BLOCK_TOKENS, .bytes = PAGE_BYTES};
}

static void call_init(struct call *call, struct piece piece)
{
    uint32_t blocks = MAX(piece.last, piece.snapshot);
    *call = (struct call){.batch = {.chained = true,
                                    .chain = {(uint8_t *)call->hashes, 8, blocks},
                                    .entries = call->entries},
                          .results.statuses = call->statuses,
                          .options = {.write = !piece.is_get,
                                      .no_wait = !piece.is_plain && !piece.is_get,
                                      .wait_ms = 60000,
                                      .ready = note_ready,
                                      .context = call}};
    for (uint32_t i = 0; i < blocks; i++)
        call->hashes[i] = (uint64_t)(i + 1) << 32 | piece.prompt;
    for (uint32_t block = MAX(1, piece.first); block <= piece.last; block++) {
        add_entry(call, BLOCK_GROUP, piece.shard, block);
        if (piece.snapshot_every && block % piece.snapshot_every == 0)
            add_entry(call, SNAPSHOT_GROUP, piece.shard, block);
    }
    if (piece.snapshot)
        add_entry(call, SNAPSHOT_GROUP, piece.shard, piece.snapshot);
}

/* Takes the call as far as it goes without waiting. True once it has ended, and all is `ok`. */
static bool call_advance(struct call *call)
{
    while (call->batch.count > 0) {
        if (!call->claim)
            call->claim = store_claim(fixture.store, fixture.keyspace, &call->batch, &call->options,
                                      &call->results);
        fixture_run();
        if (!call->is_ready)
            return false;
        claim_finish(call->claim);
        call->claim = NULL;
        call->is_ready = false;
        uint32_t left = 0;
        for (uint32_t i = 0; i < call->batch.count; i++) {
            REQUIRE(call->statuses[i] == CAIRN_OK || call->statuses[i] == CAIRN_AGAIN);
            if (call->statuses[i] == CAIRN_AGAIN)
                call->entries[left++] = call->entries[i];
        }
        call->batch.count = left;
    }
    fixture_run();
    return true;
}

/* Returns how many milliseconds it has waited. */
static uint64_t move(struct piece piece)
{
    struct call call;
    uint64_t ms = 0;
    for (call_init(&call, piece); !call_advance(&call); ms++)
        pass_ms(1);
    return ms;
}
#define MOVE(...) move((struct piece){__VA_ARGS__})

static uint32_t hit_of(uint32_t prompt, uint32_t blocks)
{
    struct call call;
    struct lookup lookup;
    struct error error;
    call_init(&call, (struct piece){prompt, .snapshot = blocks});
    REQUIRE(store_lookup(
                fixture.store, fixture.keyspace,
                &(struct survey_question){.chain = &call.batch.chain, .limit_tokens = INT64_MAX},
                &lookup, &error) == CAIRN_OK);
    return lookup.hit.tokens / BLOCK_TOKENS;
}

/* ---- Puts with wait=False that outrun the disk ---- */

static const struct traffic {
    uint32_t shards;
    uint32_t overload;   /* times what the disk takes */
    uint32_t chunks;     /* of each turn */
    uint32_t lag_chunks; /* by which the last rank is behind the first */
    uint32_t turns;      /* of each prompt */
    bool snapshot_is_first;
    enum eviction eviction;
} TRAFFIC[] = {
    {1, 8, 1, 0, 1},  {2, 8, 1, 1, 1},       {8, 8, 1, 1, 1, true},
    {16, 8, 1, 0, 1}, {2, 8, 4, 2, 1, true}, {8, 3, 2, 1, 1},
    {1, 32, 4, 0, 1}, {2, 8, 2, 1, 3},       {16, 2, 5, 2, 1},
};

/* Two prompts at a time. */
static void offer_chunk(const struct traffic *traffic, uint32_t blocks, uint32_t step)
{
    uint32_t pieces = traffic->chunks * traffic->turns;
    for (uint32_t i = 0; i < 2 * traffic->shards; i++) {
        uint32_t shard = i / 2;
        uint32_t lag = shard * traffic->lag_chunks / MAX(1, traffic->shards - 1);
        if (step < lag)
            continue;
        uint32_t piece = (step - lag) % pieces;
        uint32_t chunk = piece % traffic->chunks;
        uint32_t prompt = (step - lag) / pieces * 2 + i % 2;
        uint32_t turn_end = (piece - chunk + traffic->chunks) * blocks / pieces;
        if (traffic->snapshot_is_first && chunk == 0)
            MOVE(prompt, .shard = shard, .snapshot = turn_end);
        MOVE(prompt, piece * blocks / pieces + 1, (piece + 1) * blocks / pieces, shard);
        if (!traffic->snapshot_is_first && chunk == traffic->chunks - 1)
            MOVE(prompt, .shard = shard, .snapshot = turn_end);
    }
}

static uint64_t objects_in_hits(const struct traffic *traffic, uint32_t blocks, uint32_t prompts)
{
    uint64_t objects = 0;
    for (uint32_t prompt = 0; prompt < prompts; prompt++) {
        objects += hit_of(prompt, blocks);
        for (uint32_t turn = 1; turn <= traffic->turns; turn++)
            objects +=
                hit_of(prompt, turn * blocks / traffic->turns) == turn * blocks / traffic->turns;
    }
    return objects * traffic->shards;
}

/* No put is refused, the disk is kept busy, and it gets whole prefixes. */
TEST_ROUNDS(what_an_outrun_disk_gets_belongs_to_hits, COUNT_OF(TRAFFIC))
{
    enum { DISK_PAGES = 4 * RAM_PAGES };
    const struct traffic *traffic = &TRAFFIC[round];
    uint32_t blocks = PREFIX_PAGES / traffic->shards - 1;
    /* Ranks that lag keep more prompts open. */
    blocks /= traffic->lag_chunks > 0 ? 2 : 1;
    uint32_t pieces = traffic->chunks * traffic->turns;
    uint32_t step_ms = 2 * (blocks + 1) * traffic->shards * PAGE_MS / traffic->overload / pieces;
    uint32_t steps = DISK_PAGES * PAGE_MS / step_ms;
    start(traffic->shards, 0);
    for (uint32_t step = 0; step < steps; step++) {
        offer_chunk(traffic, blocks, step);
        pass_ms(step_ms);
    }
    ck_assert_uint_gt(STATS.dropped_unwritten, 0);
    pass_ms(RAM_PAGES * PAGE_MS);
    restart(traffic->shards);
    uint64_t useful = objects_in_hits(traffic, blocks, steps / pieces * 2 + 2);
    ck_assert_uint_ge(useful, DISK_PAGES * 8 / 10);
    ck_assert_uint_ge(useful * 10, STATS.objects * 9);
}

/* The server writes in order until it sees that it is outrun. */
TEST_ROUNDS(the_prefixes_that_were_begun_before_an_overload_are_finished, 8)
{
    uint32_t shards = 1U << round % 4;
    bool is_large = round >= 4; /* one prefix is all that may be chosen */
    uint32_t pages = is_large ? RAM_PAGES / 2 : RAM_PAGES / 4;
    uint32_t blocks = pages / shards - 1;
    start(shards, 0);
    for (uint32_t prompt = 0; prompt < 16; prompt += 2) {
        for (uint32_t i = 0; i < 2 * shards; i++) {
            uint32_t shard = is_large ? i % shards : i / 2;
            uint32_t writer = is_large ? i / shards : i % 2;
            MOVE(prompt + writer, 1, blocks, shard);
        }
        for (uint32_t i = 0; i < 2 * shards; i++)
            MOVE(prompt + 1 - i % 2, .shard = i / 2, .snapshot = blocks);
        pass_ms(2 * pages * PAGE_MS / 8);
    }
    ck_assert_uint_gt(STATS.dropped_unwritten, 0);
    pass_ms(RAM_PAGES * PAGE_MS);
    restart(shards);
    uint64_t whole = 0;
    for (uint32_t prompt = 0; prompt < 16; prompt++)
        whole += hit_of(prompt, blocks) == blocks;
    ck_assert_uint_ge(whole, 2);
    ck_assert_uint_eq(STATS.objects, whole * pages);
}

TEST(a_disk_that_hangs_leaves_half_of_the_ram_a_cache)
{
    start(1, 0);
    for (uint32_t prompt = 0; prompt < 20; prompt++) {
        uint32_t blocks = prompt < 3 ? RAM_PAGES / 3 : RAM_PAGES / 2 - 1;
        ck_assert_uint_eq(MOVE(prompt, 1, blocks, .snapshot = blocks), 0);
        ck_assert_uint_eq(hit_of(prompt, blocks), blocks);
        fixture_pass_ms(100);
    }
}

TEST(what_is_left_after_an_overload_is_written_when_the_disk_has_time)
{
    start(1, 0);
    for (uint32_t prompt = 0; prompt < 12; prompt++)
        MOVE(prompt, 1, 50, .snapshot = prompt < 11 ? 50 : 0);
    pass_ms(5000);
    ck_assert_uint_gt(STATS.dropped_unwritten, 0);
    ck_assert_uint_eq(STATS.unwritten_objects, 0);
}

/* ---- Reads while plain puts outrun the disk ---- */

TEST_ROUNDS(reads_do_not_wait_while_plain_puts_do, 2 * EVICTIONS)
{
    enum { WRITERS = 4, BLOCKS = RAM_PAGES / 8 - 1, PROMPTS = 12 };
    static struct call writers[WRITERS];
    bool is_hot = round < EVICTIONS;
    fixture_configure(RAM_PAGES, FAKE_PAGES_MAX);
    fixture.config.inline_bytes_max = 0;
    fixture.config.eviction = round % EVICTIONS;
    fixture_open();
    open_layout(1);
    for (uint32_t prompt = 0; prompt < PROMPTS; prompt++)
        MOVE(prompt, 1, BLOCKS, .snapshot = BLOCKS, .is_plain = true);
    ASSERT_OK(flush());
    restart(1);
    /* The RAM is full, and prompt 0 is the last to have been read. */
    for (uint32_t prompt = PROMPTS; prompt-- > 0;)
        MOVE(prompt, 1, BLOCKS, .snapshot = BLOCKS, .is_get = true);
    uint64_t read_bytes = STATS.disk_read_bytes;
    for (uint32_t step = 0, next_prompt = PROMPTS; step < 300; step++) {
        for (struct call *writer = writers; writer < writers + WRITERS; writer++) {
            while (call_advance(writer))
                call_init(writer, (struct piece){next_prompt++, 1, BLOCKS, .snapshot = BLOCKS,
                                                 .is_plain = true});
        }
        pass_ms(10);
        if (step % 5 != 0)
            continue;
        uint64_t ms =
            MOVE(is_hot ? 0 : step / 5 % PROMPTS, 1, BLOCKS, .snapshot = BLOCKS, .is_get = true);
        ck_assert_uint_le(ms, is_hot ? 0 : 2);
    }
    ck_assert(is_hot == (STATS.disk_read_bytes == read_bytes));
    ck_assert_uint_ge(STATS.disk_written_bytes, 3000 / PAGE_MS * PAGE_BYTES * 8 / 10);
    ck_assert_uint_eq(STATS.dropped_unwritten + STATS.puts_full, 0);
}

/* ---- Wear ---- */

static uint64_t written_pages(void)
{
    return STATS.disk_written_bytes / PAGE_BYTES;
}

/* At once, and in chunks whose ends each look like the prompt's. */
TEST_ROUNDS(minor_snapshots_stay_off_the_disk_until_a_flush, 2)
{
    enum { BLOCKS = 40, KEPT = 3 }; /* the snapshots after blocks 16, 32 and 40 */
    start(1, 0);
    for (uint32_t first = 1, count = round ? 2 : BLOCKS; first < BLOCKS; first += count) {
        MOVE(1, first, first + count - 1, .snapshot_every = 1);
        pass_ms(20);
    }
    pass_ms(2000);
    ck_assert_uint_eq(written_pages(), BLOCKS + KEPT);
    ck_assert_uint_eq(STATS.withheld_objects, BLOCKS - KEPT);
    ck_assert_uint_eq(STATS.unwritten_objects, 0);
    ck_assert_uint_eq(hit_of(1, 5), 5);
    ASSERT_OK(flush());
    restart(1);
    ck_assert_uint_eq(STATS.objects, 2 * BLOCKS);
}

/* Gives the store only the turns that it asks for. */
static void idle_ms(uint64_t ms)
{
    uint64_t end_ns = fixture.now_ns + ms * NS_PER_MS;
    for (fixture_settle(); fixture.wake_ns <= end_ns; fixture_settle())
        fixture.now_ns = MAX(fixture.now_ns, fixture.wake_ns);
    fixture.now_ns = end_ns;
}

/* On a calm server, after an overload, and with a budget that has saved nothing. */
TEST_ROUNDS(an_idle_server_writes_a_prompts_end_within_a_second, 3)
{
    start(2, round == 2 ? 100 * DAY_MS / 1000 : 0);
    for (uint32_t i = 0; round == 1 && i < 24; i++)
        MOVE(100 + i / 2, 1, 30, i % 2, .snapshot = 30);
    idle_ms(700);
    for (uint32_t shard = 0; shard < 2; shard++)
        MOVE(1, 1, 9, shard, .snapshot = 9);
    idle_ms(1010);
    restart(2);
    ck_assert_uint_eq(hit_of(1, 9), 9);
}

/* The prompts that are read fill the RAM, so the policy would evict the others first. */
TEST(a_disk_that_keeps_pace_gets_every_prompts_end)
{
    enum { BLOCKS = 7, HOT = RAM_PAGES / (BLOCKS + 1) - 1, PROMPTS = 200 };
    start(1, 0);
    for (uint32_t prompt = 0; prompt < HOT; prompt++)
        MOVE(prompt, 1, BLOCKS, .snapshot = BLOCKS, .is_plain = true);
    for (uint32_t prompt = HOT; prompt < HOT + PROMPTS; prompt++) {
        MOVE(prompt, 1, BLOCKS, .snapshot = BLOCKS);
        for (uint32_t i = 0; i < 8; i++, fixture_settle())
            MOVE((prompt * 8 + i) % HOT, 1, BLOCKS, .snapshot = BLOCKS, .is_get = true);
    }
    ck_assert_uint_eq(STATS.dropped_unwritten, 0);
}

TEST(a_minor_snapshot_that_is_read_while_the_disk_is_busy_is_written_later)
{
    start(1, 0);
    MOVE(1, 1, 15, .snapshot_every = 2);
    pass_ms(2000);
    MOVE(2, 1, RAM_PAGES / 2 - 1);
    MOVE(2, .snapshot = RAM_PAGES / 2 - 1);
    MOVE(3, 1, RAM_PAGES / 8, .snapshot = RAM_PAGES / 8);
    MOVE(1, 1, 8, .snapshot = 8, .is_get = true);
    pass_ms(3000);
    restart(1);
    ck_assert_uint_eq(hit_of(1, 8), 8);
}

TEST(a_plain_put_or_a_get_has_a_minor_snapshot_written)
{
    start(1, 0);
    MOVE(1, 1, 15, .snapshot_every = 2);
    pass_ms(2000);
    MOVE(1, .snapshot = 4, .is_plain = true);
    MOVE(1, 1, 8, .snapshot = 8, .is_get = true);
    pass_ms(2000);
    restart(1);
    /* The one after block 14 is not at the prompt's end, but it is the last. */
    for (uint32_t blocks = 1; blocks <= 15; blocks++)
        ck_assert_uint_eq(hit_of(1, blocks), blocks >= 14 ? 14 : MIN(8, blocks / 4 * 4));
}

TEST(the_loss_of_a_minor_snapshot_is_counted_and_fails_the_next_flush)
{
    start(1, 0);
    for (uint32_t prompt = 0; prompt < 8; prompt++) {
        MOVE(prompt, 1, 40, .snapshot_every = 1);
        pass_ms(2000);
    }
    ck_assert_uint_gt(STATS.dropped_withheld, 0);
    ck_assert_uint_eq(STATS.dropped_withheld, STATS.dropped_unwritten);
    ASSERT_STATUS(flush(), CAIRN_DISK_ERROR);
    ASSERT_OK(flush());
}

TEST(a_budget_is_spent_on_the_prefixes_that_are_used_again)
{
    enum { PAGES = 12, PROMPTS = 240, HOT_EVERY = 4, PAGES_PER_S = PAGES / HOT_EVERY };
    start(1, PAGES_PER_S * DAY_MS / 1000);
    for (uint32_t prompt = 0; prompt < PROMPTS; prompt++) {
        MOVE(prompt, 1, PAGES - 1, .snapshot = PAGES - 1);
        for (uint32_t age = 1; age <= MIN(prompt, 16); age *= 2) {
            if ((prompt - age) % HOT_EVERY == 0 && hit_of(prompt - age, PAGES - 1))
                MOVE(prompt - age, 1, PAGES - 1, .snapshot = PAGES - 1, .is_get = true);
        }
        for (int i = 0; i < 10; i++, fixture_settle())
            fixture_pass_ms(100);
        REQUIRE(written_pages() * NS_PER_S <= PAGES_PER_S * fixture.now_ns);
    }
    uint64_t pages = written_pages();
    ck_assert_uint_ge(pages, PAGES_PER_S * PROMPTS * 9 / 10);
    ck_assert_double_eq_tol(
        (double)STATS.wear_bytes_per_day / (double)STATS.wear_budget_bytes_per_day, 0.95, 0.06);
    ck_assert_uint_eq(STATS.dropped_withheld, STATS.dropped_unwritten);
    restart(1);
    uint64_t hot_pages = 0;
    for (uint32_t prompt = 0; prompt < PROMPTS; prompt += HOT_EVERY)
        hot_pages += hit_of(prompt, PAGES - 1) ? PAGES : 0;
    ck_assert_uint_ge(hot_pages, pages * 3 / 4);
}

TEST(a_budget_holds_back_no_plain_put_and_no_flush_but_counts_them)
{
    start(1, 24000);
    MOVE(1, 1, 99, .snapshot = 99, .is_plain = true);
    MOVE(2, 1, 9, .snapshot = 9);
    pass_ms(2000);
    ck_assert_uint_eq(written_pages(), 100);
    ASSERT_OK(flush());
    MOVE(3, 1, 9, .snapshot = 9);
    for (uint64_t pages = 0; pages <= 125; pages++, fixture_settle()) {
        if (pages == 115)
            ck_assert_uint_eq(written_pages(), 110);
        fixture_pass_ms(DAY_MS / 24000);
    }
    ck_assert_uint_eq(written_pages(), 120);
}

TEST(unspent_budget_is_kept_for_an_hour_and_not_over_a_restart)
{
    start(1, 24 * 100);
    fixture_pass_ms(DAY_MS);
    for (uint32_t prompt = 0; prompt < 20; prompt++) {
        MOVE(prompt, 1, 9, .snapshot = 9);
        pass_ms(1000);
    }
    ck_assert_uint_eq(written_pages(), 100);
    fixture_pass_ms(DAY_MS);
    restart(1);
    MOVE(99, 1, 9, .snapshot = 9);
    pass_ms(2000);
    ck_assert_uint_eq(written_pages(), 0);
}

static uint64_t calendar_s;

static uint64_t read_calendar(struct clock *clock)
{
    (void)clock;
    return calendar_s;
}

/* The budget is a page a second, and the debt 100 pages. */
TEST_ROUNDS(a_debt_outlasts_a_crash_and_the_time_away_pays_it, 5)
{
    static const struct {
        int away_s;
        bool is_damaged;
        uint64_t left_pages;
    } CASES[] = {{0, false, 100}, {60, false, 40}, {9999}, {-500, false, 100}, {0, true}};
    static struct clock clock;
    fixture_configure(RAM_PAGES, FAKE_PAGES_MAX);
    clock = (struct clock){fixture.config.clock->monotonic_ns, read_calendar};
    fixture.config.clock = &clock;
    fixture.config.inline_bytes_max = 0;
    fixture.config.write_bytes_per_day = DAY_MS / 1000 * PAGE_BYTES;
    calendar_s = 1000;
    fixture_open();
    open_layout(1);
    MOVE(1, 1, 99, .snapshot = 99, .is_plain = true);
    fixture_settle();
    calendar_s += (uint64_t)CASES[round].away_s;
    fake_disk.debt[1] ^= CASES[round].is_damaged;
    restart(1);
    restart(1);
    MOVE(2, 1, 9, .snapshot = 9);
    idle_ms((CASES[round].left_pages + 9) * 1000);
    ck_assert_uint_eq(written_pages(), 0);
    idle_ms(2000);
    ck_assert_uint_eq(written_pages(), 10);
}

static uint64_t fake_process_written_bytes(void)
{
    return 100 * PAGE_BYTES;
}

TEST(the_writes_of_the_database_count_against_the_budget)
{
    fixture_configure(RAM_PAGES, FAKE_PAGES_MAX);
    fixture.config.write_bytes_per_day = 10 * DAY_MS / 1000 * PAGE_BYTES;
    fixture.config.process_written_bytes = fake_process_written_bytes;
    fixture_open();
    open_layout(1);
    MOVE(1, 1, 19, .snapshot = 19);
    pass_ms(11000);
    ck_assert_uint_eq(written_pages(), 0);
    ck_assert_uint_eq(STATS.wear_bytes, 100 * PAGE_BYTES);
    pass_ms(2000);
    ck_assert_uint_eq(written_pages(), 20);
}
