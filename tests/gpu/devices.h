/*
 * GPU memory and work, as an engine would use them. These leave the thread's context as it was,
 * and copy on streams of their own, which wait for no other stream.
 */
#ifndef CAIRN_TESTS_GPU_DEVICES_H
#define CAIRN_TESTS_GPU_DEVICES_H

#include "tests/gpu/expect.h"

#include <stdatomic.h>

#define HOST (-1)
#define CHUNK_BYTES (2 * MIB) /* of virtual memory */

struct buffer {
    uint8_t *address;
    size_t bytes;
    int device; /* or HOST */
};

/* Makes the device's primary context current, until device_leave(). */
void device_enter(int device);
void device_leave(void);
/* Waits for all the work of the device's primary context. */
void device_drain(int device);

/* Its bytes are undefined. It lasts until the process ends, or until buffer_free(). */
struct buffer buffer_create(int device, size_t bytes);
struct buffer buffer_create_managed(int device, size_t bytes);
/* One reservation, with an allocation of its own mapped at each chunk. */
struct buffer buffer_create_virtual(int device, size_t chunks, bool is_rdma_capable);
/* The same at the start of a reservation as large as PyTorch makes for an expandable segment. */
struct buffer buffer_create_expandable(int device, size_t chunks);
/* Puts new memory at the address of one chunk. */
void buffer_remap(struct buffer buffer, size_t chunk);
void buffer_free(struct buffer buffer);

static inline struct buffer part(struct buffer buffer, size_t offset, size_t bytes)
{
    EXPECT(offset + bytes <= buffer.bytes);
    return (struct buffer){buffer.address + offset, bytes, buffer.device};
}

/* The seed of a pattern of bf16 values that packs as keys and values do: one in 256 is an escape.
 */
#define PACKABLE(seed) ((seed) | UINT64_C(1) << 63)

/* These two treat the buffers as one run of bytes. Each seed has a pattern without a period. */
void fill(const struct buffer *buffers, size_t count, uint64_t seed);
#define EXPECT_PATTERN(buffers, count, seed)                                                       \
    expect_pattern(buffers, count, seed, __FILE__, __LINE__)
void expect_pattern(const struct buffer *buffers, size_t count, uint64_t seed, const char *file,
                    int line);

/* A stream's pending work: once it is let go, it writes a pattern to a buffer. */
struct producer {
    atomic_bool may_go;
};

CUstream stream_create(int device);
void producer_start(struct producer *producer, CUstream stream, struct buffer buffer,
                    uint64_t seed);

#endif
