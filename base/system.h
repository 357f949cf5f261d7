/* What both the server and the client ask of the operating system. */
#ifndef CAIRN_BASE_SYSTEM_H
#define CAIRN_BASE_SYSTEM_H

#include "base/macros.h"

#include <pthread.h>
#include <pwd.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/uio.h>

/* The kernel that runs a program may be newer than the headers that built it. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE_BYTES (2 * MIB)
/* A killed server keeps its locks and ports until the kernel has freed its memory. */
#define PREDECESSOR_WAIT_MS 2000

/* The cores that this process may run on. */
unsigned core_count(void);
/* NULL for an empty one too. */
const char *environment_variable(const char *name);

struct kernel_line {
    char text[64];
};
/* The first line of a file in /proc or /sys, or "". */
struct kernel_line kernel_line_read(const char *path_format, ...) PRINTF_LIKE(1);

/* Unpredictable and never 0. */
uint64_t random_u64(void);

/* Starts a named thread that takes no signals. On failure errno has the cause. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
void cond_init_monotonic(pthread_cond_t *cond);
/* Only for a condition from cond_init_monotonic(). False once the deadline has passed. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);

/* Makes a non-blocking eventfd readable, and unreadable again. */
void eventfd_raise(int fd);
void eventfd_clear(int fd);

/* Sets a connected socket up for requests and payloads, and for noticing a vanished peer. */
void socket_tune(int fd, bool is_local);
/* Like writev(), without SIGPIPE. A `passed_fd` other than -1 goes along with the first byte. */
ssize_t socket_send(int fd, struct iovec *from, size_t count, int passed_fd);
/* Like readv(), with the flags of recv(). It sets `*received_fd` only if a descriptor has come.
 * With NULL for that, the kernel discards any. */
ssize_t socket_receive(int fd, struct iovec *into, size_t count, int flags, int *received_fd);

struct account {
    struct passwd entry;
    char texts[4 * KIB];
};

/* A user by name, or with NULL this process's own. */
bool account_find(const char *name, struct account *account);
/* A group's name or number. Not on several threads at once. */
bool group_id_parse(const char *name, gid_t *id);

/* Like mkdir -p, for the owner alone. On failure errno has the cause. */
bool make_directories(const char *path);

/* Maps a shared file at a huge-page boundary, which its huge pages need. Children do not inherit
 * the mapping and core dumps leave it out. NULL with errno on failure. */
uint8_t *map_shared(int fd, uint64_t bytes);

#endif
