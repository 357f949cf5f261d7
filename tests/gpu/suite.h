/*
 * The GPU suite. It runs on whichever libcuda.so.1 the loader finds, a driver or the double. Each
 * test has its own server and client, once for each of its transports.
 */
#ifndef CAIRN_TESTS_GPU_SUITE_H
#define CAIRN_TESTS_GPU_SUITE_H

#include "tests/gpu/devices.h"
#include "tests/gpu/double/control.h"
#include "tests/gpu/server.h"

enum transport { MAPPED = 1, UNMAPPED = 2, TCP = 4, RDMA = 8 };
#define EVERY_TRANSPORT (MAPPED | UNMAPPED | TCP | RDMA)

/* Without them a test is reported as skipped. */
#define NEEDS_DOUBLE 16
#define NEEDS_TWO_GPUS 32
#define NEEDS_GUEST 64 /* tests/rdma-guest, with two devices */

struct test {
    const char *name;
    void (*run)(void);
    unsigned conditions;
};

void suite_register(struct test test);

#define GPU_TEST(name, conditions)                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        suite_register((struct test){#name, name, conditions});                                    \
    }                                                                                              \
    static void name(void)

#define POOL_BYTES (128 * MIB) /* the server's */

extern struct rig {
    const struct double_control *fake; /* NULL on a real GPU */
    const char *directory;
    const char *rdma_host;
    enum transport transport;
    struct server server;
    struct cairn_client *client;
    struct cairn_cache *cache;
    struct cairn_queue *queue;
} rig;

void rig_start(enum transport transport);
/* On the double, also checks that the client has given everything back. */
void rig_stop(void);
void rig_start_server(void);
/* Replaces the client with a new one. */
void rig_reconnect(void);
/* `flags` add to the transport's. */
void rig_connect(const char *address, uint32_t flags);

/* After a timeout or a restart, calls fail at once until the server has answered again. */
void await_server(void);

/* Registered GPU memory, like an engine's pool. */
struct buffer pool_create(int device, size_t bytes);

/* Has the server's pool page-locked, so that other GPU memory is not staged at first. */
void page_lock_servers_pool(void);

/* A blob over the buffers. It lasts as long as the test. */
struct cairn_object object_of(uint64_t key, const struct buffer *buffers, size_t count);
/* These block, and give the object's status. */
enum cairn_status put(uint64_t key, const struct buffer *buffers, size_t count);
enum cairn_status get(uint64_t key, const struct buffer *buffers, size_t count);
enum cairn_status exists(uint64_t key);
/* Stores a pattern from host memory. */
void store(uint64_t key, size_t bytes, uint64_t seed);
/* Checks through host memory. */
void expect_stored(uint64_t key, size_t bytes, uint64_t seed);
/* Puts from one list and gets into the other, under a new key. Each direction is checked alone. */
void round_trip(const struct buffer *from, size_t from_count, const struct buffer *to,
                size_t to_count);

/* The outcome of a call in the rig's queue, or CAIRN_PENDING if it has none after `wait_ms`. */
enum cairn_status outcome(uint64_t id, int32_t wait_ms);
/* How long a test gives something that must not happen. A slow machine can only make it pass. */
#define CHANCE_MS 40

struct cairn_path path_of(struct buffer buffer);
/* The reason must have `words` in it. */
#define EXPECT_PATH(buffer, expected, words)                                                       \
    do {                                                                                           \
        struct cairn_path path_ = path_of(buffer);                                                 \
        EXPECT_MSG(strcmp(path_.name, expected) == 0 && strstr(path_.reason, words),               \
                   "the path is %s (%s), not %s (%s)", path_.name, path_.reason, expected, words); \
    } while (0)

/* A number at the top of cairn_client_status(), and the bytes that one NIC has moved. */
uint64_t client_count(const char *name);
uint64_t nic_bytes(const char *nic);
/* A text there, or "" for null. The next call overwrites it. */
const char *client_text(const char *name);

#endif
