/* The sparse file that holds large payloads. */
#include "storage/extent_file.h"

#include "storage/directory.h"
#include "storage/extents.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Some file systems take the flag and refuse the first read. */
static bool try_direct(int fd)
{
    _Alignas(PAGE_BYTES) uint8_t page[PAGE_BYTES];
    if (fcntl(fd, F_SETFL, O_DIRECT) != 0)
        return false;
    if (pread(fd, page, sizeof page, 0) >= 0 || errno != EINVAL)
        return true;
    fcntl(fd, F_SETFL, 0);
    return false;
}

enum cairn_status extent_file_open(int directory, int *fd, bool *is_direct, struct error *error)
{
    *fd = openat(directory, EXTENT_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0 || fsync(directory) != 0)
        return FAIL(error, CAIRN_DISK_ERROR, "open " EXTENT_FILE ": %m");
    *is_direct = try_direct(*fd);
    return CAIRN_OK;
}

enum cairn_status extent_file_write(int fd, uint64_t offset, const uint8_t *data, uint64_t bytes,
                                    struct error *error)
{
    /* Direct writes that extend a file run one at a time. Failing here only costs speed. */
    fallocate(fd, 0, (off_t)offset, (off_t)bytes);
    for (uint64_t done = 0; done < bytes;) {
        ssize_t step = pwrite(fd, data + done, bytes - done, (off_t)(offset + done));
        if (step < 0 && errno != EINTR)
            return FAIL(error, CAIRN_DISK_ERROR, "write " EXTENT_FILE ": %m");
        done += (uint64_t)MAX(step, 0);
    }
    return CAIRN_OK;
}

enum cairn_status extent_file_read(int fd, uint64_t offset, uint8_t *data, uint64_t bytes,
                                   struct error *error)
{
    for (uint64_t done = 0; done < bytes;) {
        ssize_t step = pread(fd, data + done, bytes - done, (off_t)(offset + done));
        if (step < 0 && errno != EINTR)
            return FAIL(error, CAIRN_DISK_ERROR, "read " EXTENT_FILE ": %m");
        if (step == 0 || (step > 0 && step % (ssize_t)PAGE_BYTES != 0))
            return FAIL(error, CAIRN_CORRUPT, EXTENT_FILE " is cut short");
        done += (uint64_t)MAX(step, 0);
    }
    return CAIRN_OK;
}

void extent_file_discard(int fd, uint64_t offset, uint64_t bytes)
{
    struct stat file;
    if (fstat(fd, &file) == 0 && offset < (uint64_t)file.st_size)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)MIN(bytes, round_up((uint64_t)file.st_size, PAGE_BYTES) - offset));
}
