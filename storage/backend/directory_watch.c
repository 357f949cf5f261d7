/* Notices that a directory or its files are gone, and makes them anew. */
#include "storage/backend/directory_watch.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Once written, they do not change while the server runs. */
static const char *const TEXT_NAMES[TEXT_FILES] = {FORMAT_FILE, DRIVE_ID_FILE, DRIVE_LIST_FILE,
                                                   MEMBER_FILE};

#define TEXT_BYTES_MAX 1024

bool file_is_in_place(int directory, const char *name, int fd)
{
    struct stat named;
    struct stat opened;
    return fstatat(directory, name, &named, 0) == 0 && fstat(fd, &opened) == 0 &&
           named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

enum cairn_status file_set_aside(int directory, const char *name, struct error *error)
{
    char aside[NAME_MAX];
    snprintf(aside, sizeof aside, "%s.replaced-%08" PRIx32, name, (uint32_t)random_u64());
    return renameat(directory, name, directory, aside) == 0 || errno == ENOENT
               ? CAIRN_OK
               : FAIL(error, CAIRN_DISK_ERROR, "rename %s: %m", name);
}

enum cairn_status file_recreate(int directory, const char *name, int fd, struct error *error)
{
    enum cairn_status status = file_set_aside(directory, name, error);
    if (status != CAIRN_OK)
        return status;
    int fresh = openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fresh < 0 || fsync(directory) != 0 || dup3(fresh, fd, O_CLOEXEC) < 0)
        status = FAIL(error, CAIRN_DISK_ERROR, "create %s: %m", name);
    if (fresh >= 0)
        close(fresh);
    return status;
}

/* False if the file was there and is now gone or different. Other errors prove nothing. */
static bool text_is_in_place(struct directory_watch *watch, size_t index)
{
    char text[TEXT_BYTES_MAX] = "";
    ssize_t bytes = directory_read_file(watch->fd, TEXT_NAMES[index], text, sizeof text - 1);
    if (bytes < 0)
        return errno != ENOENT || !watch->texts[index];
    if (bytes > 0 && !watch->texts[index])
        watch->texts[index] = strdup(text);
    return !watch->texts[index] || strcmp(text, watch->texts[index]) == 0;
}

enum cairn_status directory_watch_check(struct directory_watch *watch, struct error *error)
{
    if (!file_is_in_place(AT_FDCWD, watch->path, watch->fd))
        return FAIL(error, CAIRN_DISK_ERROR, "%s was removed or replaced", watch->path);
    for (size_t i = 0; i < TEXT_FILES; i++) {
        if (!text_is_in_place(watch, i))
            return FAIL(error, CAIRN_DISK_ERROR, "%s/%s was removed or replaced", watch->path,
                        TEXT_NAMES[i]);
    }
    return CAIRN_OK;
}

/* After an unmount the path leads to the file system below, which the store must not fill. */
static bool is_on_same_file_system(const struct directory_watch *watch)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", watch->path);
    struct stat nearest;
    struct stat opened;
    for (char *path = copy; stat(path, &nearest) != 0; path = dirname(path)) {
        if (errno != ENOENT || strcmp(path, ".") == 0)
            return false;
    }
    return fstat(watch->fd, &opened) == 0 && nearest.st_dev == opened.st_dev;
}

bool directory_watch_is_away(const struct directory_watch *watch)
{
    struct stat opened;
    return !file_is_in_place(AT_FDCWD, watch->path, watch->fd) &&
           (fstat(watch->fd, &opened) != 0 || opened.st_nlink > 0 ||
            !is_on_same_file_system(watch));
}

static enum cairn_status reopen(struct directory_watch *watch, struct error *error)
{
    if (!is_on_same_file_system(watch))
        return FAIL(error, CAIRN_DISK_ERROR,
                    "it is no longer on its file system; mount that again, or restart the server");
    int fd =
        make_directories(watch->path) ? open(watch->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return FAIL(error, CAIRN_DISK_ERROR, "%m");
    enum cairn_status status = directory_lock(fd, error);
    if (status == CAIRN_OK && dup3(fd, watch->fd, O_CLOEXEC) < 0)
        status = FAIL(error, CAIRN_DISK_ERROR, "%m");
    close(fd);
    return status;
}

enum cairn_status directory_watch_restore(struct directory_watch *watch, struct error *error)
{
    enum cairn_status status =
        file_is_in_place(AT_FDCWD, watch->path, watch->fd) ? CAIRN_OK : reopen(watch, error);
    for (size_t i = 0; status == CAIRN_OK && i < TEXT_FILES; i++) {
        if (!text_is_in_place(watch, i) &&
            (status = file_set_aside(watch->fd, TEXT_NAMES[i], error)) == CAIRN_OK)
            status = directory_write_file(watch->fd, TEXT_NAMES[i], watch->texts[i], error);
    }
    if (status != CAIRN_OK)
        error_prefix(error, "rebuild %s", watch->path);
    return status;
}

void directory_watch_clear(struct directory_watch *watch)
{
    for (size_t i = 0; i < TEXT_FILES; i++)
        free(watch->texts[i]);
}
