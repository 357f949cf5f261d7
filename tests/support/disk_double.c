/* A test double of a disk, for LD_PRELOAD. It hangs while the file $DISK_DOUBLE_GATE exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static void pass_gate(void)
{
    const char *gate = getenv("DISK_DOUBLE_GATE");
    while (gate && access(gate, F_OK) == 0)
        usleep(1000);
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    pass_gate();
    return syscall(SYS_pread64, fd, buf, nbytes, offset);
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    pass_gate();
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

ssize_t preadv(int fd, const struct iovec *iovec, int count, off_t offset)
{
    pass_gate();
    return syscall(SYS_preadv, fd, iovec, count, offset, 0L);
}

ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    pass_gate();
    return syscall(SYS_pwritev, fd, iovec, count, offset, 0L);
}
