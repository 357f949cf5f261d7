/* The page allocator and the pool. */
#include "base/clock.h"
#include "base/cpu_numa.h"
#include "storage/disk/drive_allocator.h"
#include "storage/ram/page_allocator.h"
#include "storage/ram/pool.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 512, LISTS = 64 };

/* Flips the list's pages in the model, and returns their number. */
static uint64_t mark(bool *is_taken, const struct extent_list *list, bool taken)
{
    uint64_t pages = 0;
    for (uint32_t i = 0; i < extent_list_count(list); i++) {
        struct extent extent = extent_list_items(list)[i];
        for (uint64_t k = 0; k < extent.pages; k++, pages++) {
            uint64_t page = extent.first_page + k;
            REQUIRE(page < PAGES && is_taken[page] != taken);
            is_taken[page] = taken;
        }
    }
    return pages;
}

TEST(every_free_page_is_usable_and_none_is_given_twice)
{
    struct allocator *allocator = allocator_create();
    allocator_give(allocator, 0, PAGES);
    struct extent_list lists[LISTS] = {0};
    bool is_taken[PAGES] = {0};
    uint64_t free_pages = PAGES;
    unsigned split = 0;
    random_seed(1);
    for (int step = 0; step < 20000; step++) {
        struct extent_list *list = &lists[random_below(LISTS)];
        free_pages += mark(is_taken, list, false);
        allocator_return(allocator, list);
        uint64_t bytes = random_below((one_in(8) ? 100 : 10) * PAGE_BYTES);
        uint64_t pages = round_up(bytes, PAGE_BYTES) / PAGE_BYTES;
        bool fits = pages <= free_pages;
        REQUIRE(allocator_take(allocator, bytes, list) == fits);
        REQUIRE(mark(is_taken, list, true) == (fits ? pages : 0));
        free_pages -= fits ? pages : 0;
        REQUIRE(allocator_free_bytes(allocator) == free_pages * PAGE_BYTES);
        split += extent_list_count(list) > 1;
    }
    ck_assert_uint_gt(split, 100);

    for (size_t i = 0; i < LISTS; i++)
        allocator_return(allocator, &lists[i]);
    ck_assert(allocator_take(allocator, PAGES * PAGE_BYTES, &lists[0]));
    ck_assert_uint_eq(extent_list_count(&lists[0]), 1);
    allocator_destroy(allocator);
}

TEST(a_hole_is_reused_before_the_file_grows)
{
    struct allocator *allocator = allocator_create();
    allocator_give(allocator, 0, REGION_BYTES_MAX / PAGE_BYTES);
    struct extent_list lists[2] = {0};
    ck_assert(allocator_take(allocator, 13 * MIB + 1, &lists[0]));
    ck_assert(allocator_take(allocator, 4 * GIB, &lists[1]));
    ck_assert_uint_eq(extent_bytes(lists[1].one), 4 * GIB);
    allocator_return(allocator, &lists[0]);
    ck_assert(allocator_take(allocator, 13 * MIB + 1, &lists[0]));
    ck_assert(extent_list_count(&lists[0]) == 1 && extent_offset(lists[0].one) == 0);
    allocator_destroy(allocator);
}

TEST(a_client_shares_the_pool_until_it_unmaps_and_cannot_resize_it)
{
    struct pool pool;
    struct error error;
    ASSERT_OK(pool_open(&pool, &(struct pool_options){3 * MIB}, &error));
    uint64_t id, other_id;
    int fd = pool_share(&pool, &id);
    int other = pool_share(&pool, &other_id);
    ck_assert(ftruncate(fd, 0) != 0 && ftruncate(fd, 4 * MIB) != 0);
    uint8_t *mapping = mmap(NULL, pool.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(mapping != MAP_FAILED);
    close(fd);
    mapping[pool.bytes - 1] = 7;
    pool_await_faults(&pool);
    ck_assert_uint_eq(pool.base[pool.bytes - 1], 7);
    ck_assert(pool_is_mapped(&pool, id));
    munmap(mapping, pool.bytes);
    ck_assert(!pool_is_mapped(&pool, id) && pool_is_mapped(&pool, other_id));
    close(other);
    pool_close(&pool);
}

TEST(several_threads_fault_in_every_page)
{
    static unsigned char states[(512 * MIB) / PAGE_BYTES + 1];
    struct pool pool;
    struct error error;
    ASSERT_OK(
        pool_open(&pool, &(struct pool_options){sizeof states * PAGE_BYTES, .threads = 8}, &error));
    ck_assert_uint_eq(pool.thread_count, 2);
    pool_await_faults(&pool);
    ck_assert_uint_eq(pool.faulted_bytes, pool.bytes);
    REQUIRE(mincore(pool.base, pool.bytes, states) == 0);
    ck_assert(!memchr(states, 0, pool.bytes / (uint64_t)getpagesize()));
    pool_close(&pool);
}

/* A pipe holds a reference to a page that is spliced into it, as a direct read does. */
static uint64_t huge_bytes_after_faults(bool is_page_busy)
{
    struct pool pool;
    struct error error;
    struct pool_options options = {
        .bytes = 4 * MIB, .pages = PAGES_TRANSPARENT, .defers_faults = true};
    int ends[2];
    ASSERT_OK(pool_open(&pool, &options, &error));
    REQUIRE(pipe(ends) == 0);
    pool.base[MIB] = 7;
    if (is_page_busy)
        REQUIRE(vmsplice(ends[1], &(struct iovec){.iov_base = pool.base + MIB, .iov_len = 1}, 1,
                         0) == 1);
    pool_start_faults(&pool);
    while (pool.faulted_bytes < pool.bytes)
        sleep_ms(1);
    ck_assert(!is_page_busy || pool.huge_bytes < pool.bytes);
    close(ends[0]);
    close(ends[1]);
    pool_await_faults(&pool);
    ck_assert_uint_eq(pool.base[MIB], 7);
    uint64_t huge_bytes = pool.huge_bytes;
    pool_close(&pool);
    return huge_bytes;
}

TEST(a_range_that_was_busy_during_the_faults_gets_its_huge_page_later)
{
    ck_assert_uint_eq(huge_bytes_after_faults(true), huge_bytes_after_faults(false));
}

/* A double of a kernel with larger pages than this one, once a test asks for it. */
static int large_page_bytes;

int getpagesize(void)
{
    return MAX(large_page_bytes, (int)sysconf(_SC_PAGESIZE));
}

TEST(no_transparent_huge_pages_are_claimed_on_a_kernel_with_large_pages)
{
    struct pool pool;
    struct error error;
    large_page_bytes = 64 * KIB;
    ASSERT_OK(pool_open(&pool, &(struct pool_options){8 * MIB, PAGES_TRANSPARENT}, &error));
    pool_await_faults(&pool);
    ck_assert(pool.faulted_bytes == pool.bytes && pool.huge_bytes == 0);
    pool_close(&pool);
}

TEST(nodes_are_parsed_and_one_that_is_missing_is_refused)
{
    uint64_t nodes;
    ck_assert(numa_parse("0,2-4,63", &nodes) && nodes == 0x800000000000001d);
    static const char *const BAD[] = {"", "64", "1,", "2-1", "1-", "-1", "1 2"};
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        ck_assert(!numa_parse(BAD[i], &nodes));
    struct pool pool;
    struct error error;
    struct pool_options options = {MIB, .nodes = UINT64_C(1) << 63, .needs_nodes = true};
    ASSERT_STATUS(pool_open(&pool, &options, &error), CAIRN_SYSTEM_ERROR);
    ASSERT_CONTAINS(error.text, "NUMA");
}

TEST(drives_take_turns_until_one_has_its_share)
{
    struct drive_allocator allocator = {0};
    REQUIRE(drive_allocator_open(&allocator, 1 | 1 << 5));
    allocator_give(allocator.drives[0], 10, DRIVE_PAGES - 10);
    allocator_give(allocator.drives[5], 5 * DRIVE_PAGES, DRIVE_PAGES);
    static const unsigned EXPECTED[] = {0, 5, 0, 5, 0, 5, 5, 5};
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++) {
        struct extent_list list = {0};
        REQUIRE(drive_allocator_take(&allocator, allocator.all_drives, PAGE_BYTES, 24 * PAGE_BYTES,
                                     &list));
        ck_assert_uint_eq(extent_drive(list.one), EXPECTED[i]);
    }
    drive_allocator_close(&allocator);
}

TEST(a_pool_beyond_the_machines_ram_is_refused)
{
    struct pool pool;
    struct error error;
    ASSERT_STATUS(pool_open(&pool, &(struct pool_options){MIB * GIB}, &error), CAIRN_NO_MEMORY);
    ASSERT_CONTAINS(error.text, "more than this machine's");
}
