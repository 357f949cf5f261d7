/* Purges by tags and of a whole tenant: what they choose, and what holds while they run. */
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define TURN_UNITS 8
#define TAGGED(tag_) .origin.tag = (tag_)

enum { ALICE = 1001, BOB, CAROL };

static struct running_purge {
    struct tenant_purge purge;
    bool done;
} running;

static void on_done(struct flush_waiter *waiter)
{
    (void)waiter;
    running.done = true;
}

static void start(void)
{
    fixture_configure(1024, 2048);
    fixture.config.turn_units = TURN_UNITS;
    fixture_open();
}

static void begin_purge(const uint64_t *tags, size_t count, bool is_dry_run)
{
    struct error error;
    running = (struct running_purge){.purge = {.waiter.done = on_done,
                                               .tags = {(uint8_t *)tags, count * sizeof *tags},
                                               .is_dry_run = is_dry_run}};
    ASSERT_OK(store_purge_tenant(fixture.store, keyspace_info(fixture.keyspace)->tenant,
                                 &running.purge, &error));
}

/* What it has found in the one layout. */
static struct layout_purge end_purge(void)
{
    fixture_await(&running.done);
    ASSERT_OK(running.purge.waiter.status);
    struct layout_purge found = {0};
    VECTOR_FOREACH (one, &running.purge.layouts) {
        found = *one;
        layout_free(one->layout);
    }
    VECTOR_FREE(&running.purge.layouts);
    return found;
}

static struct layout_purge purge_tag(uint64_t tag, bool is_dry_run)
{
    begin_purge(&tag, 1, is_dry_run);
    return end_purge();
}

static void take_one_turn(void)
{
    fixture.takes_single_turns = true;
    fixture.job_count > 0 ? fixture_step_job(0) : fixture_run();
}

TEST(an_untagged_object_is_judged_by_the_others_below_its_root)
{
    start();
    ASSERT_OK(put(RANGE(1, 1, 4)));
    ASSERT_OK(put(RANGE(1, 5, 2, TAGGED(ALICE))));
    ASSERT_OK(put(RANGE(1 + FORK, 3, 3)));
    ASSERT_OK(put(RANGE(2, 1, 2)));
    ASSERT_OK(put(RANGE(2, 3, 2, TAGGED(BOB))));
    ASSERT_OK(put(RANGE(3, 1, 3, TAGGED(CAIRN_TAG_NO_SALT))));
    ASSERT_OK(put(RANGE(4, 1, 4)));
    ASSERT_OK(put(RANGE(4 + FORK, 3, 1)));
    ASSERT_OK(put(RANGE(5, 3, 2, .bare = true, TAGGED(ALICE))));
    ASSERT_OK(put(RANGE(6, 3, 2, .bare = true)));
    for (int is_dry_run = 1; is_dry_run >= 0; is_dry_run--) {
        ck_assert_uint_eq(STATS.objects, 25);
        struct layout_purge found = purge_tag(ALICE, is_dry_run);
        ck_assert_uint_eq(found.deleted.objects, 11);
        ck_assert_uint_eq(found.untagged_objects, 7);
        ck_assert_uint_eq(found.untagged_prompts, 2);
    }
    ck_assert_uint_eq(count_present(RANGE(1, 1, 6)) + count_present(RANGE(1 + FORK, 1, 5)) +
                          count_present(RANGE(5, 3, 2)),
                      0);
    ck_assert_uint_eq(purge_tag(CAIRN_TAG_NONE, false).deleted.objects, 7);
    ck_assert_uint_eq(count_present(RANGE(2, 1, 4)) + count_present(RANGE(3, 1, 3)), 7);
    ck_assert_uint_eq(STATS.objects, 7);
}

TEST(a_purge_voids_the_earlier_puts_that_could_have_its_salt)
{
    static struct request early[4];
    const uint64_t tags[] = {ALICE, CAIRN_TAG_NONE, BOB, CAIRN_TAG_NO_SALT};
    start();
    uint64_t before = store_sequence(fixture.store);
    for (uint32_t i = 0; i < COUNT_OF(early); i++)
        request_claim(&early[i], RANGE(1 + i, 1, TAGGED(tags[i])), true);
    purge_tag(ALICE, false);
    for (uint32_t i = 0; i < COUNT_OF(early); i++) {
        request_finish(&early[i]);
        ASSERT_STATUS(early[i].statuses[0], i < 2 ? CAIRN_VOIDED : CAIRN_OK);
    }
    ASSERT_STATUS(put(RANGE(7, 1, .start_sequence = before, TAGGED(ALICE))), CAIRN_VOIDED);
    ASSERT_OK(put(RANGE(7, 1, TAGGED(ALICE))));
}

TEST(a_dry_run_voids_no_put)
{
    struct request early;
    start();
    request_claim(&early, RANGE(1, 1, TAGGED(ALICE)), true);
    purge_tag(ALICE, true);
    request_finish(&early);
    ASSERT_OK(early.statuses[0]);
}

TEST(a_purge_takes_pins_in_small_turns_and_is_durable)
{
    struct wait pin;
    start();
    for (uint32_t prompt = 1; prompt <= 4; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, 40, TAGGED(ALICE + prompt % 3))));
    ASSERT_OK(change_begin(&pin, PIN, CAIRN_SCOPE_TO, prompt_hash(3, 20)));
    ASSERT_OK(wait_end(&pin));
    ASSERT_OK(flush());
    unsigned turns = 0;
    for (begin_purge((uint64_t[]){CAROL, ALICE}, 2, false); !running.done; turns++) {
        uint64_t before = STATS.objects;
        take_one_turn();
        REQUIRE(before - STATS.objects <= TURN_UNITS);
    }
    fixture.takes_single_turns = false;
    ck_assert_uint_gt(turns, 160 / TURN_UNITS);
    ck_assert_uint_eq(end_purge().deleted.objects, 80);
    fixture_restart();
    ck_assert_uint_eq(count_present(RANGE(1, 1, 40)) + count_present(RANGE(4, 1, 40)), 80);
    ck_assert_uint_eq(STATS.objects, 80);
    ck_assert_uint_eq(STATS.pinned_objects + fixture.store->index.pin_end_count, 0);
}

TEST(a_purge_compacts_only_if_objects_may_have_been_evicted)
{
    start();
    ASSERT_OK(put(RANGE(1, 1, 4, TAGGED(ALICE))));
    ASSERT_OK(flush());
    purge_tag(BOB, false);
    ck_assert_uint_eq(fake_disk.compactions, 0);
    fixture_restart();
    purge_tag(BOB, true);
    ck_assert_uint_eq(fake_disk.compactions, 0);
    purge_tag(BOB, false);
    purge_tag(BOB, false);
    ck_assert_uint_eq(fake_disk.compactions, 1);
}

TEST(a_purge_compacts_after_an_expiry_which_the_delete_log_does_not_have)
{
    start();
    ASSERT_OK(put(RANGE(1, 1, 4, TAGGED(ALICE))));
    ASSERT_OK(flush());
    store_set_max_age(fixture.store, keyspace_info(fixture.keyspace)->tenant, 1);
    fixture_pass_ms(2000);
    fixture_settle();
    ck_assert_uint_eq(STATS.objects + fake_disk.compactions, 0);
    purge_tag(ALICE, false);
    ck_assert_uint_eq(fake_disk.compactions, 1);
}

TEST_ROUNDS(objects_that_are_linked_during_a_purge_do_not_escape_it, 16)
{
    enum { PROMPTS = 24 };
    fixture.config.seed = (uint64_t)round;
    start();
    for (uint32_t prompt = 1; prompt <= PROMPTS; prompt++)
        ASSERT_OK(put(RANGE(prompt, 3, 2, .bare = true, TAGGED(ALICE + prompt % 2))));
    begin_purge((uint64_t[]){ALICE}, 1, false);
    for (uint32_t turn = 0; !running.done; turn++) {
        take_one_turn();
        for (uint32_t prompt = 1; turn == (uint32_t)round && prompt <= PROMPTS; prompt++)
            look_up(prompt, 0);
    }
    end_purge();
    for (uint32_t prompt = 1; prompt <= PROMPTS; prompt++)
        ck_assert_uint_eq(count_present(RANGE(prompt, 3, 2)), prompt % 2 ? 2 : 0);
}

TEST_ROUNDS(a_purge_goes_on_without_its_waiter_and_beside_one_of_the_layout, 24)
{
    start();
    ASSERT_OK(put(RANGE(1, 1, 20, TAGGED(ALICE))));
    ASSERT_OK(put(RANGE(2, 1, 20, TAGGED(BOB))));
    ASSERT_OK(flush());
    begin_purge((uint64_t[]){ALICE}, 1, false);
    for (int turn = 0; turn < round / 2; turn++)
        take_one_turn();
    store_cancel_wait(fixture.store, &running.purge.waiter);
    if (round % 2)
        purge_layout();
    fixture.takes_single_turns = false;
    fixture_settle();
    ck_assert_uint_eq(STATS.objects, round % 2 ? 0 : 20);
    ck_assert_uint_eq(STATS.nodes, STATS.objects);
    ck_assert(TAILQ_EMPTY(&fixture.store->index.keyspaces.retired));
}

TEST(a_tenant_loses_its_layouts_and_its_earlier_puts_and_another_nothing)
{
    struct request early;
    start();
    ASSERT_OK(put(RANGE(1, 1, 5)));
    ASSERT_OK(flush());
    struct tenant *tenant = store_tenant(fixture.store, (struct slice){(const uint8_t *)"red", 3});
    ASSERT_OK(fixture_open_layout(tenant, &fixture.keyspace));
    ASSERT_OK(put(RANGE(1, 1, 7, TAGGED(BOB))));
    ASSERT_OK(flush());
    uint64_t before = store_sequence(fixture.store);
    request_claim(&early, RANGE(2, 1, TAGGED(ALICE)), true);
    begin_purge(NULL, 0, false);
    ck_assert_uint_eq(end_purge().deleted.objects, 7);
    request_finish(&early);
    ASSERT_STATUS(early.statuses[0], CAIRN_VOIDED);
    ck_assert_uint_eq(tenant_info(tenant)->layouts, 0);
    ASSERT_OK(fixture_open_layout(tenant, &fixture.keyspace));
    ASSERT_STATUS(put(RANGE(3, 1, .start_sequence = before, TAGGED(ALICE))), CAIRN_VOIDED);
    fixture_restart();
    ck_assert_uint_eq(count_present(RANGE(1, 1, 7)), 5);
    ck_assert_uint_eq(STATS.objects, 5);
}
