/* One store on test doubles. */
#include "tests/unit/store_fixture.h"

#include "base/xxh3.h"

#define POOL_PAGES_MAX 2048
#define AWAIT_STEPS_MAX 100000

static const char LAYOUT[] =
    "{\"name\":\"rig\",\"unit_tokens\":16,\"groups\":["
    "{\"kind\":\"attention\",\"block_tokens\":16,\"bytes\":8000},"
    "{\"kind\":\"recurrent\",\"block_tokens\":16,\"shards\":2},{\"kind\":\"blob\"}]}";
static const struct cairn_shard_size SLOTS[SLOT_COUNT] = {
    {0, 0, 8000}, {1, 0, 1000}, {1, 1, 500}, {2, 0, 0}};

struct fixture fixture;
struct fake_disk fake_disk;
static _Alignas(PAGE_BYTES) uint8_t pool[POOL_PAGES_MAX * PAGE_BYTES];

static uint64_t fake_monotonic_ns(struct clock *clock)
{
    (void)clock;
    return fixture.now_ns;
}

static uint64_t fake_unix_s(struct clock *clock)
{
    (void)clock;
    return (uint64_t)(FAKE_UNIX_S + fixture.calendar_s);
}

static void fake_submit(struct executor *executor, struct job *job)
{
    (void)executor;
    REQUIRE(fixture.job_count < FAKE_JOBS_MAX);
    fixture.jobs[fixture.job_count++] = (struct fake_job){job};
}

static void keep_warning(const char *text)
{
    error_set(&fixture.warning, "%s", text);
}

void fixture_configure(uint64_t ram_pages, uint64_t disk_pages)
{
    static struct clock fake_clock = {fake_monotonic_ns, fake_unix_s};
    static struct executor fake_executor = {fake_submit, 64};
    REQUIRE(ram_pages <= POOL_PAGES_MAX);
    fake_disk_init(&fake_disk);
    fixture.config = (struct store_config){.pool = pool,
                                           .pool_bytes = ram_pages * PAGE_BYTES,
                                           .entries_max = UINT64_MAX,
                                           .seed = fixture.config.seed,
                                           .clock = &fake_clock,
                                           .warn = keep_warning,
                                           .disk = disk_pages ? &fake_disk.disk : NULL,
                                           .executor = &fake_executor,
                                           .disk_bytes = disk_pages * PAGE_BYTES,
                                           .inline_bytes_max = PAGE_BYTES};
}

enum cairn_status fixture_open_layout(struct tenant *tenant, struct keyspace **keyspace)
{
    struct error error;
    struct slice json = {(const uint8_t *)LAYOUT, strlen(LAYOUT)};
    return store_open_text(fixture.store, tenant, json, &SLOTS[SNAPSHOT_0], 2, keyspace, &error);
}

void fixture_open(void)
{
    struct error error;
    fixture.config.seed++;
    ASSERT_OK(store_create(&fixture.config, &fixture.store, &error));
    ASSERT_OK(fixture_open_layout(NULL, &fixture.keyspace));
    fixture_settle();
}

void fixture_start(uint64_t ram_pages, uint64_t disk_pages)
{
    fixture_configure(ram_pages, disk_pages);
    fixture_open();
}

void fixture_cut_power(void)
{
    fake_disk.faults = FAULT_NO_POWER;
    fixture_settle();
    store_destroy(fixture.store);
    fake_disk_cut_power(&fake_disk);
    memset(pool, 0, fixture.config.pool_bytes);
}

void fixture_restart(void)
{
    fixture_cut_power();
    fixture_open();
}

void fixture_run(void)
{
    for (unsigned turns = 0; (fixture.wake_ns = store_run(fixture.store)) <= fixture.now_ns &&
                             !fixture.takes_single_turns;
         turns++)
        REQUIRE(turns < AWAIT_STEPS_MAX);
}

void fixture_step_job(size_t index)
{
    REQUIRE(index < fixture.job_count);
    struct fake_job *entry = &fixture.jobs[index];
    struct job *job = entry->job;
    if (entry->has_worked) {
        memmove(entry, entry + 1, (--fixture.job_count - index) * sizeof *entry);
        job->done(job);
    } else {
        entry->has_worked = true;
        job->work(job);
    }
    fixture_run();
}

void fixture_settle(void)
{
    for (fixture_run(); fixture.job_count > 0;)
        fixture_step_job(0);
}

void fixture_pass_ms(uint64_t ms)
{
    fixture.now_ns += ms * NS_PER_MS;
    fixture_run();
}

void fixture_await(const bool *flag)
{
    fixture_run();
    for (unsigned steps = 0; !*flag; steps++) {
        REQUIRE(steps < AWAIT_STEPS_MAX && (fixture.job_count > 0 || fixture.wake_ns != NEVER_NS));
        if (fixture.job_count > 0)
            fixture_step_job(0);
        else
            fixture_pass_ms((fixture.wake_ns - fixture.now_ns) / NS_PER_MS);
    }
}

uint64_t prompt_hash(uint32_t prompt, uint32_t block)
{
    return (uint64_t)block << 32 | (block <= 2 ? prompt % FORK : prompt);
}

void request_init(struct request *request, struct range range)
{
    range.count = MAX(range.count, 1);
    uint32_t blocks = MAX(range.chain_blocks, range.block + range.count - 1);
    REQUIRE(range.block > 0 && blocks <= BLOCKS_MAX);
    *request = (struct request){range, .results.statuses = request->statuses};
    for (uint32_t i = 0; i < blocks; i++)
        request->hashes[i] = range.hashes ? range.hashes[i] : prompt_hash(range.prompt, i + 1);
    request->batch = (struct batch){.count = range.count, .entries = request->entries};
    request->batch.chained = !range.bare && range.slot != BLOB;
    if (request->batch.chained)
        request->batch.chain = (struct cairn_chain){(uint8_t *)request->hashes, 8, blocks};
    request->batch.origins = (struct slice){(uint8_t *)&request->range.origin, sizeof range.origin};
    const struct cairn_shard_size *slot = &SLOTS[range.slot];
    for (uint32_t i = 0; i < range.count; i++) {
        struct slice hash = {(uint8_t *)&request->hashes[range.block + i - 1], 8};
        request->entries[i] =
            (struct batch_entry){slot->group, slot->shard, (range.block + i) * BLOCK_TOKENS,
                                 .hash = hash, range.bytes ? range.bytes : slot->bytes};
    }
}

static void on_ready(void *context)
{
    struct request *request = context;
    REQUIRE(!request->ready);
    request->ready = true;
}

void request_submit(struct request *request, bool is_write)
{
    struct range range = request->range;
    request->is_write = is_write;
    struct claim_options options = {is_write, range.no_wait, range.wait_ms, range.start_sequence,
                                    on_ready, request};
    options.client_id = range.client_id;
    request->claim =
        store_claim(fixture.store, fixture.keyspace, &request->batch, &options, &request->results);
    REQUIRE(request->claim);
    fixture_run();
}

void request_claim(struct request *request, struct range range, bool is_write)
{
    request_init(request, range);
    request_submit(request, is_write);
}

static void make_payload(uint8_t *payload, const struct batch_entry *entry, uint32_t stamp)
{
    uint64_t word = XXH3_64bits_withSeed(entry->hash.data, entry->hash.bytes,
                                         (uint64_t)stamp << 8 | entry->group << 4 | entry->shard);
    for (uint64_t at = 0; at < entry->bytes; at += sizeof word, word += word << 8 | 1)
        memcpy(payload + at, &word, sizeof word);
    memcpy(payload, &stamp, sizeof stamp);
}

static void copy_spans(struct spans *spans, uint8_t *buffer, uint64_t bytes, bool into_spans)
{
    REQUIRE(spans->bytes >= bytes);
    for (uint64_t at = 0, step; at < bytes; at += step) {
        struct iovec span = spans->all[spans->first];
        step = MIN(span.iov_len, bytes - at);
        memcpy(into_spans ? span.iov_base : buffer + at, into_spans ? buffer + at : span.iov_base,
               step);
        spans_consume(spans, step);
    }
}

void request_finish(struct request *request)
{
    static uint8_t expected[sizeof pool];
    static uint8_t actual[sizeof pool];
    REQUIRE(request->ready);
    struct spans spans = {0};
    claim_spans(request->claim, &spans);
    for (uint32_t i = 0; i < request->batch.count; i++) {
        const struct batch_entry *entry = &request->entries[i];
        if (request->statuses[i] != CAIRN_PENDING)
            continue;
        if (request->is_write) {
            make_payload(expected, entry, request->stamps[i] = ++fixture.last_stamp);
            copy_spans(&spans, expected, entry->bytes, true);
            continue;
        }
        copy_spans(&spans, actual, entry->bytes, false);
        memcpy(&request->stamps[i], actual, sizeof *request->stamps);
        make_payload(expected, entry, request->stamps[i]);
        REQUIRE(memcmp(actual, expected, entry->bytes) == 0);
    }
    REQUIRE(spans.bytes == 0);
    spans_free(&spans);
    claim_finish(request->claim);
    request->claim = NULL;
    fixture_run();
}

static enum cairn_status transfer(struct range range, bool is_write)
{
    enum cairn_status status = CAIRN_OK;
    uint32_t end = range.block + MAX(range.count, 1);
    range.wait_ms = 1000;
    for (range.count = 1; status == CAIRN_OK && range.block < end; range.block++) {
        struct request request;
        request_claim(&request, range, is_write);
        fixture_await(&request.ready);
        request_finish(&request);
        status = request.statuses[0];
    }
    return status;
}

enum cairn_status put(struct range range)
{
    return transfer(range, true);
}

enum cairn_status get(struct range range)
{
    return transfer(range, false);
}

void put_prefix(uint32_t prompt, uint32_t blocks)
{
    ASSERT_OK(put(RANGE(prompt, 1, blocks)));
    ASSERT_OK(put(RANGE(prompt, blocks, 1, SNAPSHOT_0)));
    ASSERT_OK(put(RANGE(prompt, blocks, 1, SNAPSHOT_1)));
}

void delete_objects(struct range range)
{
    struct request request;
    request_init(&request, range);
    store_delete(fixture.store, fixture.keyspace, &request.batch, &request.results);
    fixture_run();
}

uint32_t count_present(struct range range)
{
    uint32_t present = 0;
    uint32_t end = range.block + MAX(range.count, 1);
    for (; range.block < end; range.block++)
        present += info_of(range).hash_bytes > 0;
    return present;
}

static void keep_info(void *context, const struct cairn_info *info, uint64_t tag)
{
    (void)tag;
    *(struct cairn_info *)context = *info;
}

struct cairn_info info_of(struct range range)
{
    struct request request;
    struct cairn_info info = {0};
    range.count = 1;
    range.bare = true;
    request_init(&request, range);
    store_stat(fixture.store, fixture.keyspace, &request.batch, &request.results, keep_info, &info);
    return info;
}

struct lookup look_up(uint32_t prompt, uint32_t hold_ms)
{
    struct request request;
    struct lookup lookup;
    struct error error;
    request_init(&request, RANGE(prompt, BLOCKS_MAX));
    REQUIRE(store_lookup(fixture.store, fixture.keyspace,
                         &(struct survey_question){.chain = &request.batch.chain,
                                                   .limit_tokens = INT64_MAX,
                                                   .hold_ms = hold_ms},
                         &lookup, &error) == CAIRN_OK);
    fixture_run();
    return lookup;
}

uint32_t hit_blocks(uint32_t prompt)
{
    return look_up(prompt, 0).hit.tokens / BLOCK_TOKENS;
}

void wait_on_done(struct flush_waiter *waiter)
{
    CONTAINER_OF(waiter, struct wait, waiter)->done = true;
}

void wait_begin(struct wait *wait, bool is_flush)
{
    *wait = (struct wait){.waiter.done = wait_on_done};
    if (is_flush)
        store_flush_client(fixture.store, fixture.keyspace, 0, &wait->waiter);
    else
        store_await_commit(fixture.store, &wait->waiter);
    fixture_run();
}

enum cairn_status wait_end(struct wait *wait)
{
    fixture_await(&wait->done);
    return wait->waiter.status;
}

enum cairn_status flush(void)
{
    struct wait wait;
    wait_begin(&wait, true);
    return wait_end(&wait);
}

enum cairn_status change_begin(struct wait *wait, enum change change, enum cairn_scope kind,
                               uint64_t hash)
{
    struct scope scope = {.kind = kind, .hash = {(uint8_t *)&hash, sizeof hash}};
    const struct keyspace_info *info = keyspace_info(fixture.keyspace);
    struct error error;
    *wait = (struct wait){.waiter.done = wait_on_done};
    enum cairn_status status =
        change == PURGE ? store_purge(fixture.store, fixture.keyspace, scope, &wait->waiter, &error)
                        : store_pin(fixture.store, fixture.keyspace, scope, change == PIN,
                                    &wait->waiter, &error);
    fixture.keyspace = store_find(fixture.store, info->tenant, &info->layout->fingerprint);
    return status;
}

uint64_t purge_layout(void)
{
    struct wait wait;
    REQUIRE(change_begin(&wait, PURGE, CAIRN_SCOPE_LAYOUT, 0) == CAIRN_OK);
    store_cancel_wait(fixture.store, &wait.waiter);
    fixture_run();
    return wait.waiter.tally.objects;
}
