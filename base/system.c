/* What both the server and the client ask of the operating system. */
#include "base/system.h"

#include "base/clock.h"
#include "base/endpoint.h"
#include "base/text.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCAL_SOCKET_BYTES (1024 * 1024)
#define LOOPBACK_SOCKET_BYTES (384 * (int)KIB)
#define KEEPALIVE_S 30

unsigned core_count(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        return (unsigned)CPU_COUNT(&cores);
    return (unsigned)MAX(1, sysconf(_SC_NPROCESSORS_ONLN));
}

const char *environment_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

struct kernel_line kernel_line_read(const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    struct kernel_line line = {.text = ""};
    FILE *file = fopen(path, "re");
    if (file && fgets(line.text, sizeof line.text, file))
        line.text[strcspn(line.text, "\n")] = '\0';
    if (file)
        fclose(file);
    return line;
}

uint64_t random_u64(void)
{
    uint64_t value = 0;
    while (value == 0) {
        if (getentropy(&value, sizeof value) != 0)
            abort(); /* tokens that can be guessed would let strangers in */
    }
    return value;
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (result != 0) {
        errno = result;
        return false;
    }
    pthread_setname_np(*thread, name);
    return true;
}

void cond_init_monotonic(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_from_ns(deadline_ns);
    return pthread_cond_timedwait(cond, mutex, &deadline) != ETIMEDOUT;
}

void eventfd_raise(int fd)
{
    eventfd_write(fd, 1);
}

void eventfd_clear(int fd)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

void socket_tune(int fd, bool is_local)
{
    if (is_local) {
        set_option(fd, SOL_SOCKET, SO_SNDBUF, LOCAL_SOCKET_BYTES);
        return;
    }
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_S / 3);
    struct endpoint peer = {.bytes = sizeof peer.v6};
    if (getpeername(fd, &peer.any, &peer.bytes) != 0 || !endpoint_is_loopback(&peer))
        return;
    /* Loopback has no bottleneck to pace for, and BBR's timers would cost more than the copy. */
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    /* Nor has it a delay to fill. With less in flight, the reader finds the bytes in the cache. */
    set_option(fd, SOL_SOCKET, SO_SNDBUF, LOOPBACK_SOCKET_BYTES);
}

union fd_message {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

ssize_t socket_send(int fd, struct iovec *from, size_t count, int passed_fd)
{
    union fd_message control = {.bytes = {0}};
    struct msghdr message = {.msg_iov = from, .msg_iovlen = count};
    if (passed_fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &passed_fd, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

ssize_t socket_receive(int fd, struct iovec *into, size_t count, int flags, int *received_fd)
{
    union fd_message control = {.bytes = {0}};
    struct msghdr message = {.msg_iov = into, .msg_iovlen = count};
    if (received_fd) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_LEN(sizeof(int));
    }
    ssize_t bytes = recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC);
    if (bytes > 0 && received_fd && control.header.cmsg_len == CMSG_LEN(sizeof(int)) &&
        control.header.cmsg_level == SOL_SOCKET && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(received_fd, CMSG_DATA(&control.header), sizeof(int));
    return bytes;
}

bool account_find(const char *name, struct account *account)
{
    struct passwd *found = NULL;
    if (name)
        getpwnam_r(name, &account->entry, account->texts, sizeof account->texts, &found);
    else
        getpwuid_r(geteuid(), &account->entry, account->texts, sizeof account->texts, &found);
    return found != NULL;
}

bool group_id_parse(const char *name, gid_t *id)
{
    const struct group *entry = getgrnam(name);
    uint64_t number = 0;
    bool is_known = entry || number_parse(name, INT32_MAX, &number);
    *id = entry ? entry->gr_gid : (gid_t)number;
    return is_known;
}

bool make_directories(const char *path)
{
    char *copy = strdup(path);
    bool made = copy != NULL;
    for (char *end = copy; made && *end != '\0';) {
        end += strspn(end, "/");
        end += strcspn(end, "/");
        char cut = *end;
        *end = '\0';
        made = access(copy, F_OK) == 0 || mkdir(copy, 0700) == 0 || errno == EEXIST;
        *end = cut;
    }
    free(copy);
    return made;
}

uint8_t *map_shared(int fd, uint64_t bytes)
{
    bytes = round_up(bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    uint8_t *room = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t lead = round_up((uintptr_t)room, HUGE_PAGE_BYTES) - (uintptr_t)room;
    uint8_t *base = mmap(room + lead, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    if (base == MAP_FAILED) {
        int cause = errno;
        munmap(room, bytes + HUGE_PAGE_BYTES);
        errno = cause;
        return NULL;
    }
    if (lead > 0)
        munmap(room, lead);
    munmap(base + bytes, HUGE_PAGE_BYTES - lead);
    madvise(base, bytes, MADV_DONTFORK);
    madvise(base, bytes, MADV_DONTDUMP);
    return base;
}
