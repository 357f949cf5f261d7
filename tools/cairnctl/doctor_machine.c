/* The doctor's checks of memory and disks. They go through the server's own code where they can. */
#include "tools/cairnctl/doctor.h"

#include "base/cpu_numa.h"
#include "base/system.h"
#include "base/text.h"
#include "storage/backend/disk_capacity.h"
#include "storage/backend/extent_file.h"
#include "storage/backend/uring.h"
#include "storage/ram/pool.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MEMLOCK_CURE                                                                               \
    "for rdma://, use `ulimit -l unlimited`, systemd's LimitMEMLOCK=infinity or Docker's "         \
    "--ulimit memlock=-1"

void check_memory(struct doctor *doctor)
{
    struct error error;
    if (doctor->ram_bytes == 0)
        doctor_report(doctor, FINDING_NOTE, NULL, "not checked, since there is no --ram");
    else if (machine_check_pool(doctor->ram_bytes, true, &error) != CAIRN_OK)
        doctor_report(doctor, FINDING_FAULT, "lower --ram, or give the server more memory", "%s",
                      error.text);
    else
        doctor_report(doctor, FINDING_OK, NULL, "the machine and the cgroup have room for %s",
                      size_format(doctor->ram_bytes).text);
}

/* CAP_IPC_LOCK lifts the limit, but not from inside a user namespace, so only a try tells. The
 * range is never touched, so it takes no RAM. */
static bool can_lock(uint64_t bytes)
{
    void *range = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return false;
    bool is_locked = mlock2(range, bytes, MLOCK_ONFAULT) == 0;
    munmap(range, bytes);
    return is_locked;
}

void check_memlock(struct doctor *doctor)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) {
        doctor_report(doctor, FINDING_OK, NULL, "there is no limit");
        return;
    }
    if (can_lock(limit.rlim_cur + MIB)) {
        doctor_report(doctor, FINDING_OK, NULL, "CAP_IPC_LOCK lifts this process's limit of %s",
                      size_format(limit.rlim_cur).text);
        return;
    }
    /* The server raises its soft limit, and each NIC's registration of the pool counts. */
    size_t nics = doctor_nic_count();
    uint64_t needed_bytes = MIN(doctor->ram_bytes, UINT64_MAX / MAX(nics, 1)) * nics;
    if (nics == 0)
        doctor_report(doctor, FINDING_NOTE, MEMLOCK_CURE,
                      "the limit is %s, which matters only with an RDMA NIC",
                      size_format(limit.rlim_cur).text);
    else if (needed_bytes == 0)
        doctor_report(doctor, FINDING_WARNING, MEMLOCK_CURE,
                      "the limit is %s, and rdma:// locks a server's --ram and a client's buffers",
                      size_format(limit.rlim_cur).text);
    else if (needed_bytes >= limit.rlim_max)
        doctor_report(doctor, FINDING_FAULT, MEMLOCK_CURE,
                      "the limit is %s, but rdma:// needs over %s: --ram once for each NIC",
                      size_format(limit.rlim_max).text, size_format(needed_bytes).text);
    else
        doctor_report(doctor, FINDING_OK, NULL, "the hard limit has room for %s",
                      size_format(needed_bytes).text);
}

static uint64_t reserved_bytes(const char *counter)
{
    return strtoull(kernel_line_read(RESERVED_PAGES "/%s", counter).text, NULL, 10) *
           HUGE_PAGE_BYTES;
}

/* True if a server would get reserved pages, and so needs no transparent ones. */
static bool check_reserved_pages(struct doctor *doctor)
{
    uint64_t all = reserved_bytes("nr_hugepages");
    uint64_t unused = reserved_bytes("free_hugepages");
    unused -= MIN(unused, reserved_bytes("resv_hugepages"));
    if (all == 0)
        return false;
    if (doctor->ram_bytes % HUGE_PAGE_BYTES != 0) {
        doctor_report(doctor, FINDING_WARNING, "make --ram a multiple of 2 MiB",
                      "%s of huge pages are reserved, but --ram is not whole pages",
                      size_format(all).text);
        return false;
    }
    if (doctor->ram_bytes > all) {
        char cure[128];
        snprintf(cure, sizeof cure,
                 "`echo %" PRIu64 " >" RESERVED_PAGES "/nr_hugepages`, or a lower --ram",
                 doctor->ram_bytes / HUGE_PAGE_BYTES);
        doctor_report(doctor, FINDING_WARNING, cure,
                      "%s of huge pages are reserved, too few for --ram, so the server uses none",
                      size_format(all).text);
        return false;
    }
    /* Those in use may be the running server's. */
    doctor_report(doctor, FINDING_OK, NULL, "%s of huge pages are reserved, and %s of them free",
                  size_format(all).text, size_format(unused).text);
    return doctor->ram_bytes > 0;
}

static const char *why_no_transparent_pages(void)
{
    if (!pool_can_collapse())
        return "this kernel's are larger than 2 MiB, since its base pages are larger than 4 KiB";
    if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) > 0)
        return "a parent of this process has turned them off with PR_SET_THP_DISABLE";
    if (strstr(kernel_line_read("/sys/kernel/mm/transparent_hugepage/shmem_enabled").text,
               "[deny]"))
        return "/sys/kernel/mm/transparent_hugepage/shmem_enabled says deny";
    return "they need Linux 6.1, and free memory that is not fragmented";
}

void check_huge_pages(struct doctor *doctor)
{
    if (check_reserved_pages(doctor))
        return;
    struct pool pool;
    struct error error;
    if (pool_open(&pool,
                  &(struct pool_options){.bytes = 2 * HUGE_PAGE_BYTES, .pages = PAGES_TRANSPARENT},
                  &error) != CAIRN_OK) {
        doctor_report(doctor, FINDING_FAULT,
                      "allow memfd_create in the seccomp filter, and lift `ulimit -f` and `-v`",
                      "no server can start: %s", error.text);
        return;
    }
    pool_await_faults(&pool);
    if (pool.huge_bytes > 0)
        doctor_report(doctor, FINDING_OK, NULL, "a pool gets transparent huge pages");
    else
        doctor_report(doctor, FINDING_WARNING,
                      "reserve one for every 2 MiB of --ram in " RESERVED_PAGES "/nr_hugepages",
                      "a pool gets no transparent huge pages: %s", why_no_transparent_pages());
    pool_close(&pool);
}

void check_disk_space(struct doctor *doctor)
{
    struct error error;
    const struct cli_list *extents = doctor->extent_directories;
    enum cairn_status status = doctor->directory && doctor->disk_bytes > 0
                                   ? disk_capacity_check(doctor->disk_bytes, doctor->directory,
                                                         extents->all, extents->count, &error)
                                   : FAIL(&error, CAIRN_INVALID, "it needs --dir and --disk");
    if (status == CAIRN_OK)
        doctor_report(doctor, FINDING_OK, NULL, "there is room for %s",
                      size_format(doctor->disk_bytes).text);
    else if (status == CAIRN_FULL)
        doctor_report(doctor, FINDING_WARNING, "lower --disk, or free some space", "%s",
                      error.text);
    else
        doctor_report(doctor, FINDING_NOTE, NULL, "not checked, since %s", error.text);
}

static enum cairn_status try_direct_io(int directory, const char *path, bool *is_direct,
                                       struct error *error)
{
    char name[64];
    snprintf(name, sizeof name, ".cairn-doctor-%016" PRIx64, random_u64());
    struct extent_file file = {0};
    enum cairn_status status = extent_file_open(&file, directory, path, name, PAGE_BYTES, error);
    unlinkat(directory, name, 0);
    _Alignas(PAGE_BYTES) uint8_t page[PAGE_BYTES] = {0};
    if (status == CAIRN_OK)
        status = extent_file_write(&file, &(struct extent_io){.data = page, .bytes = sizeof page},
                                   error);
    *is_direct = file.is_direct;
    extent_file_close(&file);
    return status;
}

static void check_directory(struct doctor *doctor, int fd, const char *path)
{
    const char *remark = strcmp(path, doctor->directory) == 0 ? "" : ", where --dir would be made,";
    struct statfs system;
    struct error error;
    bool is_direct;
    if (try_direct_io(fd, path, &is_direct, &error) != CAIRN_OK)
        doctor_report(doctor, FINDING_FAULT,
                      "run this as the server's user, who must own --dir, on a file system that is "
                      "writable and has room",
                      "%s", error.text);
    else if (!is_direct)
        doctor_report(doctor, FINDING_WARNING, "put --dir on ext4 or XFS",
                      "%s%s refuses direct I/O, so payloads take RAM in the page cache too", path,
                      remark);
    else if (fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC)
        doctor_report(doctor, FINDING_WARNING, "put --dir on a drive",
                      "%s%s is a tmpfs, which takes RAM and outlasts no reboot", path, remark);
    else
        doctor_report(doctor, FINDING_OK, NULL, "%s%s takes direct I/O", path, remark);
}

void check_direct_io(struct doctor *doctor)
{
    if (!doctor->directory) {
        doctor_report(doctor, FINDING_NOTE, NULL, "not tried, since there is no --dir");
        return;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", doctor->directory);
    int fd = open_nearest_directory(path);
    if (fd < 0) {
        doctor_report(doctor, FINDING_FAULT, "name a directory, and run this as the server's user",
                      "open %s: %m", path);
        return;
    }
    check_directory(doctor, fd, path);
    close(fd);
}

void check_io_uring(struct doctor *doctor)
{
    struct uring *ring = uring_open();
    struct kernel_line disabled = kernel_line_read("/proc/sys/kernel/io_uring_disabled");
    if (ring)
        doctor_report(doctor, FINDING_OK, NULL, "it works");
    else if (strtol(disabled.text, NULL, 10) > 0)
        doctor_report(doctor, FINDING_WARNING, "`sysctl kernel.io_uring_disabled=0`",
                      "kernel.io_uring_disabled is %s, so the disk tier uses threads",
                      disabled.text);
    else if (prctl(PR_GET_SECCOMP) > 0)
        doctor_report(doctor, FINDING_WARNING,
                      "allow io_uring_setup and io_uring_enter in the container's seccomp profile, "
                      "or @aio in systemd's SystemCallFilter",
                      "it is refused under a seccomp filter, so the disk tier uses threads");
    else
        doctor_report(doctor, FINDING_WARNING,
                      "use Linux 5.6 or later with CONFIG_IO_URING; before 5.12, raise `ulimit -l`",
                      "the kernel refuses it, so the disk tier uses threads");
    uring_close(ring);
}
