/* A flush fails for the clients whose puts were lost, and for no others. */
#include "client/api/receipts.h"
#include "tests/unit/store_fixture.h"

enum { ONE = 1, OTHER, THIRD };

/* Of a put that succeeds, and for which no job is run. */
static struct receipt put_as(uint64_t client_id, struct range range)
{
    struct request request;
    range.client_id = client_id;
    request_claim(&request, range, true);
    request_finish(&request);
    ASSERT_OK(request.statuses[0]);
    return request.results.receipt;
}

static enum cairn_status flush_with(struct receipt receipt)
{
    struct wait wait = {.waiter.done = wait_on_done};
    store_flush_receipts(fixture.store, fixture.keyspace,
                         (struct slice){(uint8_t *)&receipt, sizeof receipt}, &wait.waiter);
    enum cairn_status status = wait_end(&wait);
    ck_assert(wait.waiter.is_settled);
    return status;
}

/* Keeps the only write job busy and fills the window, so that later puts stay droppable. */
static void start_with_busy_disk(void)
{
    fixture_start(16, 1024);
    fixture.config.executor->write_jobs_max = 1;
    put_as(THIRD, RANGE(9, 1, 1, BLOB, 4 * PAGE_BYTES));
}

static struct receipt evict_all_that_may_go(void)
{
    return put_as(THIRD, RANGE(8, 1, 1, BLOB, 12 * PAGE_BYTES, .no_wait = true));
}

TEST_ROUNDS(an_eviction_reaches_all_who_put_the_object_and_nobody_else, 2)
{
    start_with_busy_disk();
    struct receipt first = put_as(ONE, RANGE(1, 1, .no_wait = true));
    struct receipt second = put_as(OTHER, RANGE(1, 1, .no_wait = true));
    struct receipt bystander = evict_all_that_may_go();
    ck_assert_uint_eq(STATS.dropped_unwritten, 1);
    ASSERT_OK(flush_with(bystander));
    if (round == 1)
        fixture_restart();
    ASSERT_STATUS(flush_with(first), CAIRN_DISK_ERROR);
    ASSERT_STATUS(flush_with(second), CAIRN_DISK_ERROR);
    ASSERT_OK(flush_with(bystander));
    ASSERT_OK(flush_with(put_as(ONE, RANGE(1, 1, .no_wait = true))));
}

TEST(a_crash_fails_only_the_receipts_for_what_was_not_written)
{
    fixture_start(64, 1024);
    struct receipt written = put_as(ONE, RANGE(1, 1));
    fixture_settle();
    struct receipt of_durable = put_as(THIRD, RANGE(1, 1));
    struct receipt unwritten = put_as(ONE, RANGE(2, 1));
    struct receipt moved_nothing = put_as(OTHER, RANGE(2, 1));
    fixture_restart();
    ck_assert_uint_eq(count_present(RANGE(2, 1)), 0);
    ASSERT_OK(flush_with(written));
    ASSERT_OK(flush_with(of_durable));
    ASSERT_STATUS(flush_with(unwritten), CAIRN_DISK_ERROR);
    ASSERT_STATUS(flush_with(moved_nothing), CAIRN_DISK_ERROR);
}

TEST(a_put_of_a_lost_object_that_is_yet_to_be_dropped_fails_its_flush)
{
    fixture_configure(256, 1024);
    fixture.config.turn_units = 1;
    fixture_open();
    ASSERT_OK(put(RANGE(1, 1, 20)));
    ASSERT_OK(flush());
    fixture_restart();
    fixture_settle();
    fake_disk.disk.lost.drives = 1;
    for (fixture.takes_single_turns = true; STATS.objects == 20;)
        fixture_run();
    uint32_t block = 1;
    while (count_present(RANGE(1, block)) == 0)
        block++;
    struct receipt receipt = put_as(ONE, RANGE(1, block));
    fixture.takes_single_turns = false;
    fixture_settle();
    ck_assert_uint_eq(STATS.objects, 0);
    ASSERT_STATUS(flush_with(receipt), CAIRN_DISK_ERROR);
}

TEST(a_commit_that_fails_vouches_for_nothing)
{
    fixture_start(64, 1024);
    fixture_settle();
    fake_disk.faults = FAULT_COMMIT;
    struct receipt receipt = put_as(ONE, RANGE(1, 1));
    fixture_settle();
    fixture_restart();
    ASSERT_STATUS(flush_with(receipt), CAIRN_DISK_ERROR);
}

TEST(what_a_failing_disk_writes_later_is_not_lost)
{
    fixture_start(64, 1024);
    fake_disk.faults = FAULT_COMMIT;
    struct receipt receipt = put_as(ONE, RANGE(1, 1));
    fixture_settle();
    fake_disk.faults = 0;
    fixture_pass_ms(1000);
    fixture_settle();
    fixture_restart();
    ASSERT_OK(flush_with(receipt));
}

TEST(a_deleted_put_is_not_lost)
{
    start_with_busy_disk();
    struct receipt receipt = put_as(ONE, RANGE(1, 1));
    delete_objects(RANGE(1, 1));
    ASSERT_OK(flush_with(receipt));
    fixture_restart();
    ASSERT_OK(flush_with(receipt));
}

TEST(a_purge_makes_up_for_earlier_losses)
{
    start_with_busy_disk();
    struct receipt receipt = put_as(ONE, RANGE(1, 1, .no_wait = true));
    evict_all_that_may_go();
    ASSERT_STATUS(flush_with(receipt), CAIRN_DISK_ERROR);
    purge_layout();
    ASSERT_OK(flush_with(receipt));
}

TEST(a_client_without_receipts_hears_once_whoever_else_flushes)
{
    start_with_busy_disk();
    put_as(0, RANGE(1, 1, .no_wait = true));
    ASSERT_OK(flush_with(evict_all_that_may_go()));
    ASSERT_STATUS(flush(), CAIRN_DISK_ERROR);
    ASSERT_OK(flush());
}

TEST(a_damaged_record_of_a_putter_vouches_for_nothing)
{
    fixture_start(64, 1024);
    struct receipt receipt = put_as(ONE, RANGE(1, 1));
    ASSERT_OK(flush_with(receipt));
    fake_disk.receipts[16 + 17] ^= 1;
    fixture_restart();
    ASSERT_STATUS(flush_with(receipt), CAIRN_DISK_ERROR);
}

TEST(clients_that_never_flush_are_forgotten_from_the_oldest_on)
{
    fixture_start(64, 1024);
    struct receipt oldest = put_as(ONE, RANGE(1, 1));
    fixture_settle();
    struct receipt latest = {0};
    for (uint64_t id = 100; id < 100 + 16384; id++) {
        delete_objects(RANGE(2, 1));
        latest = put_as(id, RANGE(2, 1));
        fixture_settle();
    }
    ASSERT_OK(flush_with(latest));
    ck_assert_uint_eq(fake_disk.receipts_bytes, 16 + 16384 * 48);
    ASSERT_STATUS(flush_with(oldest), CAIRN_DISK_ERROR);
}

TEST(too_many_clients_of_one_object_are_told_of_a_loss_rather_than_of_none)
{
    start_with_busy_disk();
    struct receipt receipts[1025];
    for (size_t i = 0; i < COUNT_OF(receipts); i++)
        receipts[i] = put_as(100 + i, RANGE(1, 1));
    ASSERT_OK(flush_with(receipts[1023]));
    ASSERT_STATUS(flush_with(receipts[1024]), CAIRN_DISK_ERROR);
}

/* All of these share a bit among the client's forgotten layouts. */
static struct fingerprint numbered_layout(uint32_t number)
{
    struct fingerprint fingerprint = {0};
    memcpy((uint8_t *)&fingerprint + sizeof number, &number, sizeof number);
    return fingerprint;
}

static void put_into_layouts(struct receipts *receipts, uint32_t first, uint32_t end)
{
    for (uint32_t number = first; number < end; number++) {
        struct fingerprint fingerprint = numbered_layout(number);
        receipts_add(receipts, &fingerprint, (struct held_receipt){{1, 0, 1}});
    }
}

static size_t count_flushed_receipts(struct receipts *receipts, uint32_t number)
{
    struct fingerprint fingerprint = numbered_layout(number);
    struct receipt_round taken;
    ck_assert(receipt_round_begin(&taken, receipts, &fingerprint));
    size_t count = taken.count;
    receipt_round_settle(&taken, 0);
    receipt_round_end(&taken);
    return count;
}

TEST(a_client_doubts_only_the_layouts_that_it_forgot_and_each_once)
{
    struct receipts receipts;
    receipts_init(&receipts);
    put_into_layouts(&receipts, 1, 4100);
    ck_assert_uint_eq(count_flushed_receipts(&receipts, 0), 0);
    ck_assert_uint_eq(count_flushed_receipts(&receipts, 1), 1);
    put_into_layouts(&receipts, 4100, 8200);
    ck_assert_uint_eq(count_flushed_receipts(&receipts, 1), 0);
    receipts_clear(&receipts);
}

#define KEYS 24

/* What a client should be told, worked out from where its objects were seen. */
struct model {
    size_t count;
    struct receipt receipts[1024];
    bool is_unwritten[KEYS];
    bool has_lost;
};

static struct model models[4];

static void observe(void)
{
    for (uint32_t key = 0; key < KEYS; key++) {
        uint32_t flags = info_of(RANGE(key + 1, 1)).flags;
        for (struct model *model = models; model < models + COUNT_OF(models); model++) {
            model->has_lost |= model->is_unwritten[key] && flags == 0;
            model->is_unwritten[key] &= flags != 0 && !(flags & CAIRN_INFO_ON_DISK);
        }
    }
}

static void put_randomly(struct model *model, uint32_t key)
{
    struct request request;
    request_claim(&request, RANGE(key + 1, 1, .no_wait = true, .client_id = 1 + (model - models)),
                  true);
    observe();
    request_finish(&request);
    if (request.statuses[0] != CAIRN_OK)
        return;
    model->receipts[model->count++] = request.results.receipt;
    model->is_unwritten[key] = true;
}

static void flush_as(struct model *model)
{
    fake_disk.faults = 0;
    fixture_pass_ms(1000);
    fixture_settle();
    struct wait wait = {.waiter.done = wait_on_done};
    struct slice receipts = {(uint8_t *)model->receipts, model->count * sizeof(struct receipt)};
    store_flush_receipts(fixture.store, fixture.keyspace, receipts, &wait.waiter);
    if (wait_end(&wait) != CAIRN_OK && !wait.waiter.is_settled)
        return;
    ASSERT_STATUS(wait.waiter.status, model->has_lost ? CAIRN_DISK_ERROR : CAIRN_OK);
    *model = (struct model){0};
}

/* A delete that is not durable yet would leave open whether its object counts as lost. */
static void crash(void)
{
    struct wait wait;
    fake_disk.faults = 0;
    wait_begin(&wait, false);
    wait_end(&wait);
    observe();
    for (uint32_t key = 0; key < 4; key++)
        put_randomly(&models[random_below(COUNT_OF(models))], random_below(KEYS));
    observe();
    fixture_restart();
}

TEST_ROUNDS(random_clients_are_told_of_exactly_their_own_losses, 20)
{
    random_seed(round + 1);
    fixture_start(16, 1024);
    fixture.config.executor->write_jobs_max = 1;
    for (int step = 0; step < 1000; step++) {
        struct model *model = &models[random_below(COUNT_OF(models))];
        uint32_t key = random_below(KEYS);
        uint32_t choice = random_below(100);
        if (choice < 50) {
            put_randomly(model, key);
        } else if (choice < 70) {
            delete_objects(RANGE(key + 1, 1));
            for (size_t i = 0; i < COUNT_OF(models); i++)
                models[i].is_unwritten[key] = false;
        } else if (choice < 90 && fixture.job_count > 0) {
            fixture_step_job(0);
            fixture_step_job(0);
        } else if (choice == 90) {
            fake_disk.faults = one_in(2) ? FAULT_WRITE : FAULT_COMMIT;
        } else if (choice == 91) {
            crash();
        } else if (choice > 95) {
            flush_as(model);
        }
        observe();
    }
}
