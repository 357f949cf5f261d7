/* The real disk, in a temporary directory, under the rig's fake clock and executor. */
#include "base/cpu_numa.h"
#include "base/system.h"
#include "storage/backend/directory.h"
#include "storage/backend/disk_rocksdb.h"
#include "tests/unit/store_fixture.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DISK_PAGES 4096
#define STORE "a/store"

static char root[4096];
static ino_t synced[256];
static _Atomic size_t synced_count;

/* A spy in place of the C library's function: it notes what is synced. */
int fsync(int fd)
{
    struct stat file;
    size_t at = synced_count++;
    if (at < COUNT_OF(synced) && fstat(fd, &file) == 0)
        synced[at] = file.st_ino;
    return (int)syscall(SYS_fsync, fd);
}

static bool was_synced(const char *path)
{
    struct stat file;
    REQUIRE(stat(path, &file) == 0);
    for (size_t i = 0; i < COUNT_OF(synced); i++) {
        if (synced[i] == file.st_ino)
            return true;
    }
    return false;
}

static int remove_file(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file, (void)type, (void)walk;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static void enter_new_directory(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(root, sizeof root, "%s/cairn-test-XXXXXX", parent && *parent == '/' ? parent : "/tmp");
    REQUIRE(mkdtemp(root) && atexit(remove_root) == 0 && chdir(root) == 0);
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static struct disk_options options = {STORE, DISK_PAGES *PAGE_BYTES};
static struct disk_traits traits;
static struct error refusal;

static enum cairn_status open_disk(void)
{
    return disk_rocksdb_open(&options, &fixture.config.disk, &traits, &refusal);
}

static void start(uint64_t inline_bytes_max)
{
    fixture_configure(2048, DISK_PAGES);
    fixture.config.inline_bytes_max = inline_bytes_max;
    ASSERT_OK(open_disk());
    fixture_open();
}

static void stop(void)
{
    ASSERT_OK(flush());
    fixture_settle();
    store_destroy(fixture.store);
    fixture.config.disk->close(fixture.config.disk);
}

static void stop_after_rebuild(void)
{
    ASSERT_STATUS(flush(), CAIRN_DISK_ERROR);
    ASSERT_CONTAINS(fixture.warning.text, "removed, replaced or cut");
    fixture_pass_ms(1000);
    fixture_settle();
    stop();
}

static const uint64_t INLINE_BYTES[] = {0, PAGE_BYTES, UINT64_MAX};

TEST_ROUNDS(objects_and_deletes_survive_a_restart_with_another_inline_limit, 3)
{
    enter_new_directory();
    start(INLINE_BYTES[round]);
    struct range blob = RANGE(2, 1, 1, BLOB, 100 * KIB + 1);
    put_prefix(1, 4);
    ASSERT_OK(put(blob));
    ASSERT_OK(flush());
    delete_objects(RANGE(1, 1));
    stop();
    start(INLINE_BYTES[(round + 1) % 3]);
    ASSERT_STATUS(get(RANGE(1, 1)), CAIRN_MISS);
    ASSERT_OK(put(RANGE(1, 1)));
    ck_assert_uint_eq(hit_blocks(1), 4);
    ASSERT_OK(get(RANGE(1, 1, 4)));
    ASSERT_OK(get(RANGE(1, 4, 1, SNAPSHOT_1)));
    ASSERT_OK(get(blob));
    stop();
}

static uint64_t walked_bytes;

static int add_file(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)path, (void)walk;
    walked_bytes += type == FTW_F ? (uint64_t)file->st_blocks * 512 : 0;
    return 0;
}

/* A compaction needs room for its output, so RocksDB may pass the limit for a moment. */
TEST(churn_of_inline_objects_waits_for_compaction)
{
    enter_new_directory();
    start(UINT64_MAX);
    uint64_t peak_bytes = 0;
    for (uint32_t prompt = 0; prompt < 1900; prompt++) {
        REQUIRE(put(RANGE(prompt, 3, 1, BLOB, 16000)) == CAIRN_OK);
        walked_bytes = 0;
        if (prompt % 16 == 0)
            nftw(STORE, add_file, 8, FTW_PHYS);
        peak_bytes = MAX(peak_bytes, walked_bytes);
    }
    stop();
    ck_assert_uint_le(peak_bytes, fixture.config.disk_bytes * 3 / 2);
}

static void (*real_discard)(struct disk *disk, uint64_t offset, uint64_t bytes);
static unsigned hole_count;

static void count_hole(struct disk *disk, uint64_t offset, uint64_t bytes)
{
    hole_count++;
    real_discard(disk, offset, bytes);
}

TEST(a_large_object_overwrites_the_scattered_pages_of_evicted_small_ones)
{
    struct range large = RANGE(DISK_PAGES, 3, 1, BLOB, 1000 * PAGE_BYTES);
    enter_new_directory();
    start(0);
    for (uint32_t prompt = 0; prompt < DISK_PAGES * 7 / 8; prompt++)
        REQUIRE(put(RANGE(prompt, 3, 1, BLOB, PAGE_BYTES)) == CAIRN_OK);
    ASSERT_OK(flush());
    for (uint32_t prompt = 0; prompt < DISK_PAGES * 7 / 8; prompt += 2)
        REQUIRE(get(RANGE(prompt, 3, 1, BLOB, PAGE_BYTES)) == CAIRN_OK);
    real_discard = fixture.config.disk->discard_extent;
    fixture.config.disk->discard_extent = count_hole;
    ASSERT_OK(put(large));
    ASSERT_OK(flush());
    fixture_settle();
    ck_assert_uint_gt(STATS.disk_evictions, 700);
    ck_assert_uint_lt(hole_count, STATS.disk_evictions / 8);
    nftw(STORE, add_file, 8, FTW_PHYS);
    ck_assert_uint_le(walked_bytes, fixture.config.disk_bytes);
    stop();
    start(0);
    ASSERT_OK(get(large));
    ASSERT_OK(get(RANGE(0, 3, 1, BLOB, PAGE_BYTES)));
    stop();
}

TEST(an_extent_file_that_is_cut_while_it_is_open_is_reported)
{
    enter_new_directory();
    start(0);
    ASSERT_OK(put(RANGE(1, 1, 2)));
    stop();
    start(0);
    REQUIRE(truncate(STORE "/" EXTENT_FILE, 3 * PAGE_BYTES) == 0);
    ASSERT_OK(get(RANGE(1, 1)));
    ASSERT_STATUS(get(RANGE(1, 2)), CAIRN_CORRUPT);
    ASSERT_CONTAINS(fixture.warning.text, "cut short");
    stop_after_rebuild();
}

/* For this test's process, as a container's profile would. */
static void forbid(unsigned system_call)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(filter), filter};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

TEST_ROUNDS(the_disk_works_where_io_uring_is_forbidden, 2)
{
    struct range blob = RANGE(1, 1, 1, BLOB, 5 * MIB + 1);
    enter_new_directory();
    forbid(round == 0 ? SYS_io_uring_setup : SYS_io_uring_enter);
    start(0);
    ck_assert(!traits.has_io_uring);
    ASSERT_OK(put(blob));
    stop();
    start(0);
    ASSERT_OK(get(blob));
    stop();
}

TEST(an_object_in_more_pieces_than_a_ring_holds_is_written_and_read)
{
    struct range blob = RANGE(1, 1, 1, BLOB, 200 * PAGE_BYTES);
    enter_new_directory();
    start(0);
    for (uint32_t prompt = 1; prompt <= 200; prompt++)
        REQUIRE(put(RANGE(prompt, 3)) == CAIRN_OK);
    ASSERT_OK(flush());
    for (uint32_t prompt = 1; prompt <= 200; prompt += 2)
        delete_objects(RANGE(prompt, 3));
    ASSERT_OK(flush());
    ASSERT_OK(put(blob));
    stop();
    start(0);
    ASSERT_OK(get(blob));
    stop();
}

static unsigned advance_count;

static void count_advance(struct extent_run *run, uint64_t bytes)
{
    (void)run;
    advance_count += bytes > 0;
}

TEST_ROUNDS(pages_that_are_scattered_only_in_ram_move_in_few_requests, 2)
{
    enum { PAGES = 1000 };
    static _Alignas(PAGE_BYTES) uint8_t pages[PAGES][PAGE_BYTES];
    static struct extent_io ios[PAGES];
    enter_new_directory();
    if (round == 1)
        forbid(SYS_io_uring_setup);
    ASSERT_OK(open_disk());
    struct disk *disk = fixture.config.disk;
    for (unsigned reads = 0; reads < 2; reads++) {
        /* The file has a gap in the middle, and the read puts each page into another place. */
        for (unsigned i = 0; i < PAGES; i++) {
            ios[i] = (struct extent_io){.offset = (i + (i >= PAGES / 2)) * PAGE_BYTES,
                                        .data = pages[reads ? PAGES - 1 - i : i * 7 % PAGES],
                                        .bytes = PAGE_BYTES};
            memset(ios[i].data, reads ? 0 : (int)(1 + i % 251), PAGE_BYTES);
        }
        struct extent_run run = {
            .write = !reads, .ios = ios, .count = PAGES, .advance = count_advance};
        advance_count = 0;
        ASSERT_OK(disk->move_extents(disk, &run, &refusal));
        ck_assert_uint_le(advance_count, 16);
    }
    for (unsigned i = 0; i < PAGES; i++)
        REQUIRE(ios[i].data[0] == 1 + i % 251 && ios[i].data[PAGE_BYTES - 1] == 1 + i % 251);
    disk->close(disk);
}

TEST(objects_that_are_read_together_fail_apart)
{
    enter_new_directory();
    start(0);
    ASSERT_OK(put(RANGE(1, 1, 3)));
    stop();
    start(0);
    REQUIRE(truncate(STORE "/" EXTENT_FILE, 4 * PAGE_BYTES) == 0);
    struct request request;
    request_claim(&request, RANGE(1, 1, 3), false);
    ck_assert_uint_eq(fixture.job_count, 1);
    fixture_await(&request.ready);
    request_finish(&request);
    ck_assert_mem_eq(request.statuses, ((uint8_t[]){CAIRN_OK, CAIRN_OK, CAIRN_CORRUPT}), 3);
    stop_after_rebuild();
}

TEST(the_lowest_quota_of_the_cgroups_limits_the_cores)
{
    enter_new_directory();
    REQUIRE(make_directories("proc/self") && make_directories("sys/fs/cgroup/pod/box") &&
            make_directories("sys/fs/cgroup/cpu"));
    write_file("proc/self/cgroup", "0::/pod/box\n");
    write_file("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
    ck_assert_uint_eq(cgroup_cores("."), UINT_MAX);
    write_file("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    ck_assert_uint_eq(cgroup_cores("."), 3);

    write_file("proc/self/cgroup", "4:cpuset:/pod\n3:cpu,cpuacct:/not/mounted\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert_uint_eq(cgroup_cores("."), UINT_MAX);
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "800000\n");
    ck_assert_uint_eq(cgroup_cores("."), 8);
}

TEST(the_lowest_limit_of_the_cgroups_limits_the_memory)
{
    enter_new_directory();
    REQUIRE(make_directories("proc/self") && make_directories("sys/fs/cgroup/pod/box") &&
            make_directories("sys/fs/cgroup/memory/job"));
    write_file("proc/self/cgroup", "0::/pod/box\n");
    write_file("sys/fs/cgroup/pod/box/memory.max", "max\n");
    ck_assert_uint_eq(cgroup_memory_bytes("."), UINT64_MAX);
    write_file("sys/fs/cgroup/pod/memory.max", "8589934592\n");
    ck_assert_uint_eq(cgroup_memory_bytes("."), 8 * GIB);

    write_file("proc/self/cgroup", "4:memory:/job/step\n3:cpu:/\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2147483648\n");
    ck_assert_uint_eq(cgroup_memory_bytes("."), 2 * GIB);
    write_file("sys/fs/cgroup/memory/memory.stat", "rss 1\nhierarchical_memory_limit 1048576\n");
    ck_assert_uint_eq(cgroup_memory_bytes("."), MIB);
}

TEST(the_pool_is_spread_over_the_allowed_nodes_that_have_cores)
{
    enter_new_directory();
    ck_assert_uint_eq(numa_automatic_nodes("."), 0);
    REQUIRE(make_directories("proc/self") && make_directories("sys/devices/system/node"));
    write_file("proc/self/status", "Mems_allowed:\t0403\nMems_allowed_list:\t0-1,10,70\n");
    write_file("proc/self/numa_maps", "400000 default file=/bin/x\n");
    write_file("sys/devices/system/node/has_cpu", "0-2\n");
    ck_assert_uint_eq(numa_allowed_nodes("."), 0x403);
    ck_assert_uint_eq(numa_automatic_nodes("."), 0x3);
    write_file("proc/self/numa_maps", "400000 bind:1 file=/bin/x\n");
    ck_assert_uint_eq(numa_automatic_nodes("."), 0);

    /* A GH200, whose second node is the GPU's memory. */
    write_file("proc/self/numa_maps", "400000 default file=/bin/x\n");
    write_file("sys/devices/system/node/has_cpu", "0\n");
    ck_assert_uint_eq(numa_automatic_nodes("."), 0);
}

TEST(a_new_store_and_the_directories_made_for_it_are_synced)
{
    enter_new_directory();
    int fd;
    struct error error;
    ASSERT_OK(directory_open(STORE, &fd, &error));
    ck_assert(was_synced(STORE "/FORMAT") && was_synced(STORE));
    ck_assert(was_synced("a") && was_synced("."));
}

static const struct {
    const char *file;
    const char *text;
    enum cairn_status status;
    const char *fault;
} STRANGERS[] = {
    {"FORMAT", "cairn store 2\n", CAIRN_UNSUPPORTED, "version 2, which is newer"},
    {"FORMAT", "something else\n", CAIRN_CORRUPT, "should read \"cairn store 1\""},
    {INDEX_DIRECTORY, "", CAIRN_INVALID, "not a Cairn store"},
};

TEST_ROUNDS(a_directory_of_another_format_is_refused, COUNT_OF(STRANGERS))
{
    enter_new_directory();
    write_file(STRANGERS[round].file, STRANGERS[round].text);
    int fd;
    struct error error;
    ASSERT_STATUS(directory_open(".", &fd, &error), STRANGERS[round].status);
    ASSERT_CONTAINS(error.text, STRANGERS[round].fault);
}
