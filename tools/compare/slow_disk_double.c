/* A double of a slow drive, for LD_PRELOAD. All of a process's pwrite() calls together move at most
 * $SLOW_DISK_BYTES_PER_S. */
#include "base/clock.h"
#include "base/macros.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t busy_until_ns;
    const char *rate = getenv("SLOW_DISK_BYTES_PER_S");
    uint64_t busy_ns = rate ? n * NS_PER_S / strtoull(rate, NULL, 10) : 0;
    pthread_mutex_lock(&lock);
    uint64_t now_ns = monotonic_ns();
    busy_until_ns = MAX(busy_until_ns, now_ns) + busy_ns;
    uint64_t wait_ns = busy_until_ns - now_ns;
    pthread_mutex_unlock(&lock);
    usleep((useconds_t)(wait_ns / 1000));
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}
