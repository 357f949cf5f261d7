/* One drive's sparse file of large payloads. */
#include "storage/backend/extent_file.h"

#include "storage/backend/directory_watch.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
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

enum cairn_status extent_file_open(struct extent_file *file, int directory, const char *path,
                                   const char *name, uint64_t growth_bytes, struct error *error)
{
    char *full_path;
    if (asprintf(&full_path, "%s/%s", path, name) < 0)
        return FAIL_NO_MEMORY(error);
    bool creates = growth_bytes > 0;
    int flags = (creates ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC;
    *file = (struct extent_file){.path = full_path,
                                 .directory = directory,
                                 .name = name,
                                 .fd = openat(directory, name, flags, 0600),
                                 .growth_bytes = growth_bytes,
                                 .growing = PTHREAD_MUTEX_INITIALIZER};
    if (file->fd < 0 && errno == ENOENT && !creates)
        return CAIRN_OK;
    struct stat info;
    if (file->fd < 0 || fstat(file->fd, &info) != 0 || (creates && fsync(directory) != 0))
        return FAIL(error, CAIRN_DISK_ERROR, "open %s: %m", file->path);
    file->bytes = file->least_bytes = file->synced_bytes = (uint64_t)info.st_size;
    file->is_direct = try_direct(file->fd);
    return CAIRN_OK;
}

void extent_file_close(struct extent_file *file)
{
    if (file->path && file->fd >= 0)
        close(file->fd);
    free(file->path);
    *file = (struct extent_file){0};
}

/* Under `growing`. */
static bool is_cut(struct extent_file *file)
{
    struct stat info;
    if (fstat(file->fd, &info) == 0 && (uint64_t)info.st_size < file->least_bytes)
        file->least_bytes = file->synced_bytes = UINT64_MAX;
    return file->least_bytes == UINT64_MAX;
}

void extent_file_expect(struct extent_file *file, uint64_t bytes)
{
    pthread_mutex_lock(&file->growing);
    file->least_bytes = MAX(file->least_bytes, bytes);
    file->synced_bytes = MAX(file->synced_bytes, bytes);
    pthread_mutex_unlock(&file->growing);
}

bool extent_file_is_in_place(struct extent_file *file)
{
    pthread_mutex_lock(&file->growing);
    bool is_whole = !is_cut(file);
    pthread_mutex_unlock(&file->growing);
    return is_whole && file_is_in_place(file->directory, file->name, file->fd);
}

enum cairn_status extent_file_recreate(struct extent_file *file, struct error *error)
{
    pthread_mutex_lock(&file->growing);
    /* What is left of a cut file is ours, and would only take room. */
    if (file_is_in_place(file->directory, file->name, file->fd))
        unlinkat(file->directory, file->name, 0);
    enum cairn_status status = file_recreate(file->directory, file->name, file->fd, error);
    if (status == CAIRN_OK)
        file->bytes = file->least_bytes = file->synced_bytes = 0;
    if (status == CAIRN_OK && file->is_direct)
        try_direct(file->fd);
    pthread_mutex_unlock(&file->growing);
    return status;
}

bool extent_file_works(struct extent_file *file)
{
    _Alignas(PAGE_BYTES) uint8_t page[PAGE_BYTES] = {0};
    pthread_mutex_lock(&file->growing);
    off_t end = (off_t)round_up(file->bytes, PAGE_BYTES);
    is_cut(file); /* before the write hides it */
    errno = 0;
    bool is_written = pwrite(file->fd, page, sizeof page, end) == sizeof page;
    bool works = (is_written || errno == ENOSPC || errno == EDQUOT) && fdatasync(file->fd) == 0 &&
                 pread(file->fd, page, sizeof page, is_written ? end : 0) >= 0;
    works &= !is_written || ftruncate(file->fd, end) == 0;
    pthread_mutex_unlock(&file->growing);
    return works;
}

/* Direct writes that extend a file run one at a time, and fallocate() waits for all that are in
 * flight. Writes into a hole do neither. Failing here only costs speed. */
void extent_file_grow(struct extent_file *file, uint64_t end)
{
    if (end <= file->bytes)
        return;
    pthread_mutex_lock(&file->growing);
    if (end > file->bytes && !is_cut(file)) {
        uint64_t bytes = round_up(end, file->growth_bytes);
        /* Noted even after a failure, or a later call could cut off what is written meanwhile. */
        int result;
        while ((result = ftruncate(file->fd, (off_t)bytes)) != 0 && errno == EINTR)
            continue;
        file->bytes = bytes;
        file->least_bytes = result == 0 ? bytes : file->least_bytes;
    }
    pthread_mutex_unlock(&file->growing);
}

enum cairn_status extent_file_move(struct extent_file *file, bool write, const struct extent_io *io,
                                   struct error *error)
{
    assert((io->offset | io->bytes) % PAGE_BYTES == 0);
    for (uint64_t done = 0; done < io->bytes;) {
        off_t offset = (off_t)(offset_in_drive(io->offset) + done);
        ssize_t step = write ? pwrite(file->fd, io->data + done, io->bytes - done, offset)
                             : pread(file->fd, io->data + done, io->bytes - done, offset);
        if (step < 0 && errno != EINTR)
            return FAIL(error, CAIRN_DISK_ERROR, "%s %s: %m", write ? "write" : "read", file->path);
        if (!write && (step == 0 || (step > 0 && step % (ssize_t)PAGE_BYTES != 0)))
            return FAIL(error, CAIRN_CORRUPT, "%s is cut short", file->path);
        done += (uint64_t)MAX(step, 0);
    }
    return CAIRN_OK;
}

enum cairn_status extent_file_sync(struct extent_file *file, struct error *error)
{
    if (!atomic_exchange(&file->is_dirty, false))
        return CAIRN_OK;
    pthread_mutex_lock(&file->growing);
    uint64_t bytes = file->least_bytes;
    pthread_mutex_unlock(&file->growing);
    if (fdatasync(file->fd) != 0)
        return FAIL(error, CAIRN_DISK_ERROR, "sync %s: %m", file->path);
    extent_file_expect(file, bytes);
    return CAIRN_OK;
}

enum cairn_status extent_file_discard(struct extent_file *file, uint64_t offset, uint64_t bytes,
                                      struct error *error)
{
    uint64_t end = round_up(file->bytes, PAGE_BYTES);
    offset = offset_in_drive(offset);
    if (offset >= end ||
        TEMP_FAILURE_RETRY(fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     (off_t)offset, (off_t)MIN(bytes, end - offset))) == 0)
        return CAIRN_OK;
    enum cairn_status status = errno == EIO || errno == EROFS       ? CAIRN_DISK_ERROR
                               : errno == ENOSPC || errno == EDQUOT ? CAIRN_FULL
                                                                    : CAIRN_UNSUPPORTED;
    return FAIL(error, status, "punch a hole in %s: %m", file->path);
}
