/* One scripted run, again and again: the Nth allocation or the Nth disk call fails, for every N. */
#include "tests/unit/store_fixture.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIVE_MAX 4096
#define EXIT_NOT_REACHED 77
#define QUICK_STRIDE 7 /* among the allocations */
#define BLOCKS 3
#define PROMPTS 2

enum victim { ALLOCATION, EVERY_LATER_ALLOCATION, DISK_CALL, APPLIED_COMMIT, VICTIMS };

static enum victim victim;
static unsigned calls_left; /* up to and with the one that fails; 0: none will */
static bool has_failed;
static bool is_over;
static unsigned pauses; /* the doubles' own allocations do not count */
static void *live[LIVE_MAX];
static size_t live_count;

static bool is_turn(void)
{
    bool fails = !is_over && calls_left > 0 && --calls_left == 0;
    has_failed |= fails;
    return fails;
}

static bool allocation_fails(void)
{
    return pauses == 0 && victim <= EVERY_LATER_ALLOCATION &&
           (is_turn() || (victim == EVERY_LATER_ALLOCATION && has_failed && !is_over));
}

static void *note(void *memory)
{
    if (memory && pauses == 0) {
        REQUIRE(live_count < LIVE_MAX);
        live[live_count++] = memory;
    }
    return memory;
}

static void forget(uintptr_t address)
{
    for (size_t i = live_count; i-- > 0;) {
        if ((uintptr_t)live[i] == address)
            live[i] = live[--live_count];
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAPPED(void *, malloc, size_t bytes)
{
    return allocation_fails() ? NULL : note(__real_malloc(bytes));
}

WRAPPED(void *, calloc, size_t count, size_t bytes)
{
    return allocation_fails() ? NULL : note(__real_calloc(count, bytes));
}

WRAPPED(void *, realloc, void *old, size_t bytes)
{
    if (allocation_fails())
        return NULL;
    forget((uintptr_t)old);
    return note(__real_realloc(old, bytes));
}

WRAPPED(char *, strdup, const char *text)
{
    return allocation_fails() ? NULL : note(__real_strdup(text));
}

WRAPPED(void, free, void *memory)
{
    forget((uintptr_t)memory);
    __real_free(memory);
}

WRAPPED(void, claim_spans, const struct claim *claim, struct spans *spans)
{
    pauses++;
    __real_claim_spans(claim, spans);
    pauses--;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static struct disk inner;
static bool has_failed_read;

static struct disk *arm(unsigned faults)
{
    fake_disk.faults &= fake_disk.faults == FAULT_NO_POWER ? FAULT_NO_POWER : 0;
    if (victim == APPLIED_COMMIT && faults == FAULT_COMMIT && is_turn())
        fake_disk.faults |= fake_disk.faults ? 0 : FAULT_COMMIT_APPLIED;
    if (victim == DISK_CALL && is_turn()) {
        fake_disk.faults |= faults;
        has_failed_read = faults == FAULT_READ;
    }
    return &fake_disk.disk;
}

static enum cairn_status scan(struct disk *disk, record_fn *visit, void *context,
                              struct error *error)
{
    (void)disk;
    return inner.scan(arm(FAULT_READ), visit, context, error);
}

static void stage(struct disk *disk, enum table table, struct slice key, const struct spans *value)
{
    pauses++;
    inner.stage(disk, table, key, value);
    pauses--;
}

static void stage_prefix_removal(struct disk *disk, enum table table, struct slice prefix)
{
    pauses++;
    inner.stage_prefix_removal(disk, table, prefix);
    pauses--;
}

static enum cairn_status commit(struct disk *disk, struct error *error)
{
    (void)disk;
    return inner.commit(arm(FAULT_COMMIT), error);
}

static enum cairn_status read_payload(struct disk *disk, struct slice key, const struct spans *into,
                                      struct error *error)
{
    (void)disk;
    return inner.read_payload(arm(FAULT_READ), key, into, error);
}

static enum cairn_status move_extents(struct disk *disk, struct extent_run *run,
                                      struct error *error)
{
    (void)disk;
    return inner.move_extents(arm(run->write ? FAULT_WRITE : FAULT_READ), run, error);
}

static enum cairn_status sync_extents(struct disk *disk, struct error *error)
{
    (void)disk;
    return inner.sync_extents(arm(FAULT_SYNC), error);
}

static enum cairn_status repair(struct disk *disk, struct error *error)
{
    (void)disk;
    return inner.repair(arm(FAULT_REPAIR), error);
}

static void interpose(struct disk *disk)
{
    inner = *disk;
    disk->scan = scan;
    disk->stage = stage;
    disk->stage_prefix_removal = stage_prefix_removal;
    disk->commit = commit;
    disk->repair = repair;
    disk->read_payload = read_payload;
    disk->move_extents = move_extents;
    disk->sync_extents = sync_extents;
}

/* What was acknowledged. */
static enum fate { UNKNOWN, STORED, FLUSHED, DELETED } fates[PROMPTS][BLOCKS][SLOT_COUNT];

/* Only the injected failure may make a call fail. */
static bool succeeded(enum cairn_status status)
{
    REQUIRE(status == CAIRN_OK || has_failed);
    return status == CAIRN_OK;
}

static void on_ready(void *flag)
{
    *(bool *)flag = true;
}

static struct range range_of(uint32_t prompt, uint32_t block, enum slot slot)
{
    return RANGE(1 + prompt * FORK, 3 + block, 1, slot, slot == BLOB ? 5000 * (block + 1) : 0);
}

static enum cairn_status transfer(struct range range, bool is_write)
{
    struct request request;
    request_init(&request, range);
    request.is_write = is_write;
    struct claim_options options = {is_write, .wait_ms = 5000, .ready = on_ready,
                                    .context = &request.ready};
    request.claim =
        store_claim(fixture.store, fixture.keyspace, &request.batch, &options, &request.results);
    if (!request.claim)
        return CAIRN_NO_MEMORY;
    fixture_await(&request.ready);
    request_finish(&request);
    return request.statuses[0];
}

static void each_object(void (*visit)(struct range range, enum fate *fate))
{
    for (uint32_t i = 0; i < PROMPTS * BLOCKS * SLOT_COUNT; i++) {
        uint32_t prompt = i / SLOT_COUNT / BLOCKS;
        uint32_t block = i / SLOT_COUNT % BLOCKS;
        visit(range_of(prompt, block, i % SLOT_COUNT), &fates[prompt][block][i % SLOT_COUNT]);
    }
}

static void store_object(struct range range, enum fate *fate)
{
    *fate = succeeded(transfer(range, true)) ? STORED : UNKNOWN;
}

static void note_flushed(struct range range, enum fate *fate)
{
    (void)range;
    *fate = *fate == STORED ? FLUSHED : *fate;
}

static void note_doubtful(struct range range, enum fate *fate)
{
    (void)range;
    *fate = *fate == STORED ? UNKNOWN : *fate;
}

static void delete_some(struct range range, enum fate *fate)
{
    if (range.block != 4)
        return;
    struct request request;
    struct wait wait;
    request_init(&request, range);
    store_delete(fixture.store, fixture.keyspace, &request.batch, &request.results);
    wait_begin(&wait, false);
    *fate = succeeded(wait_end(&wait)) && succeeded(request.statuses[0]) ? DELETED : UNKNOWN;
}

static void check_object(struct range range, enum fate *fate)
{
    enum cairn_status status = transfer(range, false);
    REQUIRE(status != CAIRN_CORRUPT);
    if (*fate == DELETED)
        REQUIRE(status != CAIRN_OK);
    /* An object that cannot be read is dropped by design. */
    if (*fate == FLUSHED && status == CAIRN_DISK_ERROR && has_failed_read)
        *fate = UNKNOWN;
    if (*fate == FLUSHED &&
        !(has_failed_read && STATS.damaged_objects == 1 && status == CAIRN_MISS))
        REQUIRE(status == CAIRN_OK || (status != CAIRN_MISS && has_failed && !is_over));
    else if (*fate == FLUSHED)
        *fate = UNKNOWN;
}

/* A start that fails must leave the disk as good as it was. */
static void open_store(void)
{
    struct error error;
    fixture.config.seed++;
    fixture.store = NULL;
    if (!succeeded(store_create(&fixture.config, &fixture.store, &error)) ||
        !succeeded(fixture_open_layout(NULL, &fixture.keyspace))) {
        is_over = true;
        store_destroy(fixture.store);
        fixture_open();
    }
    fixture_settle();
    REQUIRE(STATS.damaged_objects == 0);
}

static void hold_and_watch(void)
{
    struct request request;
    struct lookup lookup;
    struct error error;
    bool has_fired = false;
    request_init(&request, range_of(0, 0, ATTENTION));
    struct await_options options = {&request.batch, .done = on_ready, .context = &has_fired};
    struct await *watch = store_await(fixture.store, fixture.keyspace, &options);
    store_exists(fixture.store, fixture.keyspace, &request.batch, 100, &request.results);
    succeeded(store_lookup(fixture.store, fixture.keyspace,
                           &(struct survey_question){.chain = &request.batch.chain,
                                                     .limit_tokens = INT64_MAX,
                                                     .hold_ms = 100},
                           &lookup, &error));
    fixture_settle();
    REQUIRE(has_fired || has_failed);
    if (watch && !has_fired)
        store_cancel_await(watch);
}

static bool change(enum change kind, enum cairn_scope scope, uint32_t block)
{
    struct wait wait;
    return succeeded(change_begin(&wait, kind, scope, prompt_hash(1 + FORK, block))) &&
           succeeded(wait_end(&wait));
}

static void pin_and_unpin(void)
{
    change(PIN, CAIRN_SCOPE_FROM, 2);
    if (change(UNPIN, CAIRN_SCOPE_FROM, 2))
        REQUIRE(STATS.pinned_objects == 0);
}

static bool is_purged;

static void note_purged(struct range range, enum fate *fate)
{
    (void)range;
    *fate = is_purged ? DELETED : UNKNOWN;
}

static void run_script(void)
{
    fixture_configure(16, 256);
    /* The tree policy is slow to create, and meets no disk. */
    fixture.config.eviction = victim == ALLOCATION ? EVICTION_TREE : EVICTION_LRU;
    interpose(&fake_disk.disk);
    open_store();
    succeeded(transfer(RANGE(1, 1), true));
    succeeded(transfer(RANGE(1, 2), true));
    each_object(store_object);
    each_object(succeeded(flush()) ? note_flushed : note_doubtful);
    pin_and_unpin();
    each_object(delete_some);
    hold_and_watch();
    each_object(check_object);
    fixture_settle();
    fixture_cut_power();
    open_store();
    hold_and_watch();
    each_object(check_object);
    fixture_settle();
    /* A failure before this point is judged by what the next start finds. */
    if (!has_failed) {
        is_purged = change(PURGE, CAIRN_SCOPE_FROM, 4) && change(PURGE, CAIRN_SCOPE_LAYOUT, 0);
        each_object(note_purged);
        fixture_settle();
    }

    is_over = true;
    fixture.config.eviction = EVICTION_LRU;
    fixture_restart();
    each_object(check_object);
    purge_layout();
    REQUIRE(flush() == CAIRN_OK);
    fixture_settle();
    REQUIRE(STATS.objects + STATS.nodes + STATS.ram_bytes + fake_disk.used_pages == 0);
    REQUIRE(fake_disk.tables[TABLE_RECORDS].count == 1 &&
            fake_disk.tables[TABLE_PAYLOADS].count == 0);
    store_destroy(fixture.store);
    REQUIRE(live_count == 0);
}

TEST_ROUNDS(any_call_may_fail, VICTIMS)
{
    victim = (enum victim)round;
    unsigned stride = victim >= DISK_CALL || getenv("CAIRN_TEST_FULL") ? 1 : QUICK_STRIDE;
    unsigned nth = 1;
    for (;; nth += stride) {
        int status = 0;
        pid_t child = fork();
        if (child == 0) {
            calls_left = nth;
            live_count = 0;
            run_script();
            _exit(has_failed ? EXIT_SUCCESS : EXIT_NOT_REACHED);
        }
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_REACHED)
            break;
        if (status != 0) {
            fprintf(stderr, "with call %u failing, the run ended with status %d\n", nth, status);
            exit(EXIT_FAILURE); /* the runner shows the child's message */
        }
    }
    printf("failed %u calls in turn\n", (nth - 1) / stride);
    ck_assert_uint_gt(nth, 5);
}
