/* Opens a store's directory, and reads and writes its small files. */
#include "storage/backend/directory.h"

#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FORMAT_PREFIX "cairn store "

enum cairn_status directory_lock(int fd, struct error *error)
{
    uint64_t deadline_ns = monotonic_ns() + PREDECESSOR_WAIT_MS * NS_PER_MS;
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return FAIL(error, CAIRN_DISK_ERROR, "lock it: %m");
        if (monotonic_ns() > deadline_ns)
            return FAIL(error, CAIRN_UNAVAILABLE, "it is locked: another server is using it");
        sleep_ms(20);
    }
    return CAIRN_OK;
}

/* An ancestor may be new, and a power cut would take the store with it. One that cannot be opened
 * or lies on another file system was not made for the store. */
static void sync_ancestors(int directory)
{
    struct stat child;
    struct stat parent;
    int fd = openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (fstat(directory, &child) == 0 && fstat(fd, &parent) == 0 && parent.st_dev == child.st_dev &&
        parent.st_ino != child.st_ino) {
        fsync(fd);
        sync_ancestors(fd);
    }
    close(fd);
}

ssize_t directory_read_file(int directory, const char *name, void *into, size_t bytes)
{
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t result = read(fd, into, bytes);
    close(fd);
    return result;
}

enum cairn_status directory_replace_file(int directory, const char *name, const void *data,
                                         size_t bytes, struct error *error)
{
    char draft[NAME_MAX];
    snprintf(draft, sizeof draft, "%s.new", name);
    errno = ENOSPC; /* which a short write does not set */
    int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 && write(fd, data, bytes) == (ssize_t)bytes && fsync(fd) == 0 &&
                   renameat(directory, draft, directory, name) == 0 && fsync(directory) == 0;
    if (!written)
        error_set(error, "write %s: %m", name);
    if (fd >= 0)
        close(fd);
    return written ? CAIRN_OK : CAIRN_DISK_ERROR;
}

enum cairn_status directory_write_file(int directory, const char *name, const char *text,
                                       struct error *error)
{
    sync_ancestors(directory);
    return directory_replace_file(directory, name, text, strlen(text), error);
}

/* Refuses a directory with files of the names that a store would overwrite. */
static enum cairn_status make_store(int directory, struct error *error)
{
    if (faccessat(directory, INDEX_DIRECTORY, F_OK, 0) == 0 ||
        faccessat(directory, EXTENT_FILE, F_OK, 0) == 0)
        return FAIL(error, CAIRN_INVALID,
                    "it has \"" INDEX_DIRECTORY "\" or \"" EXTENT_FILE "\" but no " FORMAT_FILE
                    " file, so it is not a Cairn store");
    char text[32];
    snprintf(text, sizeof text, FORMAT_PREFIX "%d\n", STORE_FORMAT_VERSION);
    return directory_write_file(directory, FORMAT_FILE, text, error);
}

static enum cairn_status check_format(int directory, struct error *error)
{
    char text[64] = {0};
    if (directory_read_file(directory, FORMAT_FILE, text, sizeof text - 1) < 0)
        return errno == ENOENT ? make_store(directory, error)
                               : FAIL(error, CAIRN_DISK_ERROR, "open " FORMAT_FILE ": %m");
    text[strcspn(text, "\r\n")] = '\0';
    uint64_t version;
    if (strncmp(text, FORMAT_PREFIX, strlen(FORMAT_PREFIX)) != 0 ||
        !number_parse(text + strlen(FORMAT_PREFIX), UINT32_MAX, &version) || version == 0)
        return FAIL(error, CAIRN_CORRUPT,
                    "its " FORMAT_FILE " file should read \"" FORMAT_PREFIX "%d\", not \"%s\"",
                    STORE_FORMAT_VERSION, text);
    if (version > STORE_FORMAT_VERSION)
        return FAIL(error, CAIRN_UNSUPPORTED,
                    "it has format version %" PRIu64
                    ", which is newer than this program's %d; upgrade Cairn",
                    version, STORE_FORMAT_VERSION);
    return CAIRN_OK;
}

enum cairn_status directory_open(const char *path, int *fd, struct error *error)
{
    *fd = make_directories(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (*fd < 0)
        return FAIL(error, CAIRN_DISK_ERROR, "%m");
    enum cairn_status status = directory_lock(*fd, error);
    if (status == CAIRN_OK)
        status = check_format(*fd, error);
    if (status != CAIRN_OK) {
        close(*fd);
        *fd = -1;
    }
    return status;
}

bool directory_free_bytes(int fd, uint64_t *bytes)
{
    struct statvfs system;
    /* Some file systems report no size at all. */
    if (fstatvfs(fd, &system) != 0 || system.f_blocks == 0)
        return false;
    *bytes = (uint64_t)system.f_bavail * system.f_frsize;
    return true;
}

enum cairn_status directory_check_space(int fd, uint64_t bytes, uint64_t reserve_bytes,
                                        struct error *error)
{
    uint64_t free_bytes;
    if (!directory_free_bytes(fd, &free_bytes) || free_bytes >= bytes + reserve_bytes)
        return CAIRN_OK;
    return FAIL(error, CAIRN_DISK_ERROR, "the file system has only %s of space left",
                size_format(free_bytes).text);
}
