/* What every row needs: the settings, an end after any failure, threads and loopback sockets. */
#ifndef CAIRN_TOOLS_COMPARE_HARNESS_H
#define CAIRN_TOOLS_COMPARE_HARNESS_H

#include "base/clock.h"
#include "base/macros.h"

#include <stdbool.h>
#include <stddef.h>

#define CLIENT_THREADS_MAX 64

struct compare_settings {
    const char *layouts;   /* a directory */
    const char *directory; /* under which the scratch directory is made */
    const char *programs;  /* the directory of the cairn-server and cairnctl that are measured */
    const char *rdma_host;
    const char *mooncake;   /* the path of mooncake_peer.py; NULL: no Mooncake */
    const char *values;     /* the file of keys_and_values.py; NULL: no row pack */
    const char *row_case;   /* NULL: all */
    uint64_t stall_objects; /* 0: both of the usual numbers */
    uint64_t rounds;
    unsigned threads; /* threads of one client: libcairn's default */
    bool is_quick;
    bool has_peers;
    bool is_isolated; /* in a network namespace of our own */
};

extern struct compare_settings settings;

/* A benchmark that has failed has no figure, so there is nothing to unwind. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : die(__VA_ARGS__))

/* Zeroed. */
void *allocate(size_t count, size_t bytes);

struct short_text {
    char text[512];
};

struct short_text text_of(const char *format, ...) PRINTF_LIKE(1);

/* The size for a real run, or for a quick one. */
static inline uint32_t sized(uint32_t real, uint32_t quick)
{
    return settings.is_quick ? quick : real;
}

/* The scratch directory is removed at the exit. Each scratch_path() is a new name in it. */
void scratch_create(void);
struct short_text scratch_path(const char *stem);
void write_file(const char *path, const char *text);
void remove_tree(const char *path);
uint64_t tree_disk_bytes(const char *path);

/* Calls `run` on this many threads at once, and waits. Number 0 is the calling thread. */
void run_threads(unsigned threads, void (*run)(void *context, unsigned thread), void *context);

/* Enters a network namespace that has only loopback. Before any thread starts. */
bool isolate_network(void);

/* An address is unix:PATH or tcp://HOST:PORT. */
unsigned free_port(void);
int listen_on_loopback(unsigned *port);
/* -1 if nothing listens there. */
int try_connect(const char *address);
void send_all(int fd, const void *data, size_t bytes);

#endif
