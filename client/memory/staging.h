/* Moves GPU buffers through page-locked host memory, where nothing can reach them directly. */
#ifndef CAIRN_CLIENT_MEMORY_STAGING_H
#define CAIRN_CLIENT_MEMORY_STAGING_H

#include "client/memory/dma.h"
#include "client/memory/memory_registry.h"

#include <pthread.h>

#define STAGING_CHUNK_BYTES (4 * MIB)

/* A client's idle staging buffers. A lane borrows one for a transfer, and makes one if none is
 * idle. */
struct staging {
    pthread_mutex_t mutex;
    struct staging_buffer *idle;
    _Atomic uint64_t bytes;
    _Atomic uint64_t gpu_bytes;     /* of the buffers' mirrors */
    _Atomic uint64_t refusing_nics; /* those that could not reach a mirror */
};

void staging_clear(struct staging *staging);
/* Page-locks buffers for `count` lanes now, as far as it can. */
void staging_reserve(struct staging *staging, int device, unsigned count);
/* With NO_GPU, a new buffer is not page-locked. */
enum cairn_status staging_borrow(struct staging *staging, int device, struct staging_buffer **stage,
                                 struct error *error);
void staging_return(struct staging *staging, struct staging_buffer *stage);

/* The buffer's *mirror*: as many bytes on the device, which the NIC reaches directly. NULL if the
 * NIC cannot, or the client's mirrors have reached their limit, or the GPU has no room. */
uint8_t *staging_gpu_mirror(struct staging *staging, struct staging_buffer *stage, int device,
                            struct nic *nic);

struct staging_chunk {
    struct staging_buffer *stage;
    uint8_t *data;
    /* Not NULL: the bytes lie in these ranges instead, in the buffer and in its mirror. */
    const struct spans *ranges;
    size_t bytes;
    bool is_last;
};

/* A buffer has two chunks, which take turns. `left_bytes` have yet to move. */
struct staging_chunk staging_chunk_of(struct staging_buffer *stage, unsigned turn,
                                      size_t chunk_bytes, uint64_t left_bytes);

/* Sends the chunk to the server, or fills it from there. However it ends, nothing may touch the
 * chunk afterwards. */
typedef enum cairn_status carry_fn(void *context, const struct staging_chunk *chunk);

/* Moves all of the DMA's buffers. One chunk is copied while the other is carried. */
enum cairn_status staging_move(struct staging *staging, struct dma *dma, struct call *call,
                               carry_fn *carry, void *context);
/* Lets the NIC reach the chunk. Its memory stays registered as long as the client lasts. */
enum cairn_status staging_chunk_expose(const struct staging_chunk *chunk,
                                       struct remote_segments *exposed, struct error *error);

#endif
