/* The real disk, in a temporary directory, under the rig's fake clock and executor. */
#include "storage/directory.h"
#include "storage/disk_rocksdb.h"
#include "tests/unit/rig.h"

#include <ftw.h>
#include <stdio.h>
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
    return disk_rocksdb_open(&options, &rig.config.disk, &traits, &refusal);
}

static void start(uint64_t inline_bytes_max)
{
    rig_configure(2048, DISK_PAGES);
    rig.config.inline_bytes_max = inline_bytes_max;
    ASSERT_OK(open_disk());
    rig_open();
}

static void stop(void)
{
    ASSERT_OK(flush());
    rig_settle();
    store_destroy(rig.store);
    rig.config.disk->close(rig.config.disk);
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
    ck_assert_uint_le(peak_bytes, rig.config.disk_bytes * 3 / 2);
}

TEST(a_cut_extent_file_is_reported)
{
    enter_new_directory();
    start(0);
    ASSERT_OK(put(RANGE(1, 1, 2)));
    stop();
    REQUIRE(truncate(STORE "/" EXTENT_FILE, 3 * PAGE_BYTES) == 0);
    start(0);
    ASSERT_OK(get(RANGE(1, 1)));
    ASSERT_STATUS(get(RANGE(1, 2)), CAIRN_CORRUPT);
    ASSERT_CONTAINS(rig.warning.text, "cut short");
    stop();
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
