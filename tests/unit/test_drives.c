/* Drives that hang, and file systems that fill and are slow to give space back. */
#include "tests/unit/store_fixture.h"

#define PROMPTS 16
#define PROMPT_BLOCKS 16
#define STORED_OBJECTS (PROMPTS * (PROMPT_BLOCKS + 2))
#define CHECK_MS 1000

static void pass_seconds(unsigned seconds)
{
    while (seconds-- > 0) {
        fixture_pass_ms(CHECK_MS);
        fixture_settle();
    }
}

static void let_tables_take_their_reserve(void)
{
    fake_disk.table_bytes = STATS.disk_bytes - fake_disk.used_pages * PAGE_BYTES +
                            disk_reserve_bytes(fixture.config.disk_bytes);
}

/* Another program then takes all that is free, and `missing_pages` of the margin. */
static void start_with_full_file_system(uint64_t missing_pages)
{
    fixture_configure(64, 1024);
    fixture.config.check_ms = CHECK_MS;
    fake_disk.room_pages = 2048;
    fixture_open();
    for (uint32_t prompt = 1; prompt <= PROMPTS; prompt++)
        put_prefix(prompt, PROMPT_BLOCKS);
    ASSERT_OK(flush());
    let_tables_take_their_reserve();
    pass_seconds(1);
    ck_assert_uint_eq(STATS.objects, STORED_OBJECTS);
    fake_disk.room_pages = fake_disk.used_pages - missing_pages;
}

TEST_ROUNDS(eviction_stops_until_the_file_system_gives_the_space_back, 2)
{
    bool has_writes = round;
    start_with_full_file_system(32);
    fake_disk.withholds_holes = true;
    if (has_writes)
        put_prefix(PROMPTS + 1, 4);
    pass_seconds(5);
    uint64_t evictions = STATS.disk_evictions;
    ck_assert(evictions > 0 && evictions < STORED_OBJECTS / 6);
    pass_seconds(300);
    ck_assert_uint_eq(STATS.disk_evictions, evictions);
    if (has_writes)
        ASSERT_STATUS(flush(), CAIRN_DISK_ERROR);

    for (uint32_t prompt = PROMPTS + 1; prompt < 3 * PROMPTS; prompt++) {
        put_prefix(prompt, 4);
        for (unsigned returns = 0; returns < 2; returns++) {
            fake_disk.withheld_pages = 0;
            pass_seconds(3);
        }
        ASSERT_OK(flush());
    }
    ck_assert_uint_gt(fake_disk.used_pages, fake_disk.room_pages * 3 / 4);
}

TEST(eviction_goes_on_if_another_program_takes_the_space_that_was_freed)
{
    start_with_full_file_system(0);
    for (unsigned i = 0; i < 4; i++) {
        fake_disk.room_pages = fake_disk.used_pages - 32;
        pass_seconds(1);
    }
    put_prefix(PROMPTS + 1, 4);
    ASSERT_OK(flush());
    ck_assert_uint_gt(STATS.objects, STORED_OBJECTS / 2);
}

TEST(eviction_stops_until_the_tables_have_shrunk)
{
    fixture_configure(64, 1024);
    fixture.config.check_ms = CHECK_MS;
    fixture_open();
    for (uint32_t prompt = 1; prompt <= PROMPTS; prompt++)
        ASSERT_OK(put(RANGE(prompt, 1, 32, BLOB, PAGE_BYTES)));
    ASSERT_OK(put(RANGE(1, 1, 16)));
    ASSERT_OK(flush());
    uint64_t before = STATS.disk_bytes;
    let_tables_take_their_reserve();
    fake_disk.room_pages = 1;
    pass_seconds(60);
    ck_assert(STATS.disk_bytes < before && STATS.disk_bytes > before * 3 / 4);
}

TEST(the_ram_of_a_stuck_read_is_not_used_again_until_its_drive_answers)
{
    fixture_configure(16, 1024);
    fake_disk_add_drives(&fake_disk, 2);
    fixture_open();
    ASSERT_OK(put(RANGE(1, 1, 2)));
    ASSERT_OK(flush());
    fixture_restart();
    fake_disk.broken_drives = drive_bit(1);
    fake_disk.hangs = true;
    ASSERT_STATUS(get(RANGE(1, 1, 2)), CAIRN_DISK_ERROR);
    ASSERT_STATUS(get(RANGE(1, 2)), CAIRN_MISS);
    ASSERT_OK(put(RANGE(2, 1, 6)));
    ASSERT_OK(flush());

    fake_disk_mend_drives(&fake_disk);
    ASSERT_OK(get(RANGE(2, 1, 6)));
    pass_seconds(2);
    ASSERT_OK(get(RANGE(1, 1, 2)));
    ck_assert_uint_eq(STATS.damaged_objects, 0);
}
