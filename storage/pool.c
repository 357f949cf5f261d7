/* L1's memory: one size-sealed memfd that local clients can map. */
#include "storage/pool.h"

#include "base/system.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* MADV_HUGEPAGE does nothing for a memfd by default, but collapsing works once a page is there. */
static void *fault_in(void *argument)
{
    struct pool *pool = argument;
    for (uint64_t at = 0; at < pool->bytes && !pool->closing; at += HUGE_PAGE_BYTES) {
        uint64_t bytes = MIN(HUGE_PAGE_BYTES, pool->bytes - at);
        madvise(pool->base + at, 1, MADV_POPULATE_WRITE);
        madvise(pool->base + at, bytes, MADV_COLLAPSE);
        madvise(pool->base + at, bytes, MADV_POPULATE_WRITE);
    }
    return NULL;
}

enum cairn_status pool_open(struct pool *pool, uint64_t bytes, struct error *error)
{
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 && bytes > (uint64_t)machine.totalram * machine.mem_unit)
        return FAIL(error, CAIRN_NO_MEMORY, "a pool of %s is more than this machine's %s of RAM",
                    size_format(bytes).text,
                    size_format((uint64_t)machine.totalram * machine.mem_unit).text);
    int fd = memfd_create("cairn-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    uint8_t *base = NULL;
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        base = map_shared(fd, bytes);
    if (!base) {
        error_set(error, "create a pool of %s: %m", size_format(bytes).text);
        if (fd >= 0)
            close(fd);
        return CAIRN_SYSTEM_ERROR;
    }
    *pool = (struct pool){.base = base, .bytes = bytes, .fd = fd};
    pool->faulting = thread_start(&pool->fault_thread, "cairn-fault", fault_in, pool);
    return CAIRN_OK;
}

void pool_await_faults(struct pool *pool)
{
    if (pool->faulting)
        pthread_join(pool->fault_thread, NULL);
    pool->faulting = false;
}

void pool_close(struct pool *pool)
{
    if (!pool->base)
        return;
    pool->closing = true;
    pool_await_faults(pool);
    munmap(pool->base, pool->bytes);
    close(pool->fd);
    pool->base = NULL;
}

/* A mapping's id is the offset of the byte that it locks. */
static struct flock lock_of(uint64_t mapping_id)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)(mapping_id >> 2), .l_len = 1};
}

int pool_share(const struct pool *pool, uint64_t *mapping_id)
{
    /* A duplicate would share our open file description, and with it the lock's lifetime. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pool->fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    *mapping_id = random_u64();
    struct flock lock = lock_of(*mapping_id);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &lock) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

bool pool_is_mapped(const struct pool *pool, uint64_t mapping_id)
{
    struct flock lock = lock_of(mapping_id);
    return fcntl(pool->fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}
