/* Measures the room that a store's directories have. */
#include "storage/backend/disk_capacity.h"

#include "base/text.h"
#include "storage/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define STORE_DEPTH 2 /* of the files in its index */

struct capacity_sum {
    uint64_t bytes;
    dev_t devices[DRIVES_MAX]; /* whose free space is counted */
    size_t device_count;
};

int open_nearest_directory(char *path)
{
    int fd;
    while ((fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 && errno == ENOENT &&
           strcmp(path, ".") != 0) {
        const char *parent = dirname(path);
        memmove(path, parent, strlen(parent) + 1);
    }
    return fd;
}

uint64_t directory_taken_bytes(const char *directory)
{
    FTS *walk = fts_open((char *[]){(char *)directory, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, NULL);
    uint64_t bytes = 0;
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_F)
            bytes += (uint64_t)entry->fts_statp->st_blocks * S_BLKSIZE;
        else if (entry->fts_level == STORE_DEPTH)
            fts_set(walk, entry, FTS_SKIP);
    }
    if (walk)
        fts_close(walk);
    return bytes;
}

static bool add_directory(struct capacity_sum *capacity, const char *directory)
{
    char nearest[PATH_MAX];
    snprintf(nearest, sizeof nearest, "%s", directory);
    int fd = open_nearest_directory(nearest);
    if (fd < 0)
        return false;
    struct stat info;
    struct statvfs system;
    bool is_known = fstat(fd, &info) == 0 && fstatvfs(fd, &system) == 0 && system.f_blocks > 0;
    close(fd);
    if (!is_known)
        return false;
    capacity->bytes += directory_taken_bytes(directory);
    for (size_t i = 0; i < capacity->device_count; i++) {
        if (capacity->devices[i] == info.st_dev)
            return true;
    }
    capacity->devices[capacity->device_count++] = info.st_dev;
    capacity->bytes += (uint64_t)system.f_bavail * system.f_frsize;
    return true;
}

enum cairn_status disk_capacity_check(uint64_t limit_bytes, const char *directory,
                                      const char *const *extent_directories, size_t extent_count,
                                      struct error *error)
{
    struct capacity_sum capacity = {0};
    for (size_t i = 0; i <= MIN(extent_count, DRIVES_MAX - 1); i++) {
        const char *path = i == 0 ? directory : extent_directories[i - 1];
        if (!add_directory(&capacity, path))
            return FAIL(error, CAIRN_UNSUPPORTED, "the free space of %s is unknown", path);
    }
    if (limit_bytes <= capacity.bytes)
        return CAIRN_OK;
    return FAIL(error, CAIRN_FULL,
                "--disk is %s, but there is room for only %s in %s%s; the server will evict to "
                "fit that",
                size_format(limit_bytes).text, size_format(capacity.bytes).text, directory,
                extent_count > 0 ? " and the further drives" : "");
}
