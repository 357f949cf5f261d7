/* Runs a pass over packed objects (pack/objects.h) on a call's threads, or on a GPU. */
#ifndef CAIRN_CLIENT_MEMORY_PACKING_H
#define CAIRN_CLIENT_MEMORY_PACKING_H

#include "client/memory/client_memory.h"
#include "pack/objects.h"

struct packing {
    struct pack_pass pass;
    uint64_t stored_bytes; /* of the pass's objects */
    struct client_memory *memory;
    struct call *call;
    unsigned threads;
    int device;                 /* the GPU that has all the plain bytes and packs them, or NO_GPU */
    struct nic *nic;            /* the one that carries a relay's parts, if any does */
    atomic_bool has_overflowed; /* a chunk has not fitted into its plan */
};

/* Goes as far as the window reaches, and shrinks it. CAIRN_AGAIN after an overflow. However it
 * ends, all stores have landed. For a GPU the window must be page-locked. */
enum cairn_status packing_run(struct packing *packing, struct pack_window *window);
/* The same with the ranges as the window. It consumes what the pass has used. */
enum cairn_status packing_run_over(struct packing *packing, struct spans *ranges);
/* Runs the whole pass through a staging buffer, which `carry` sends or fills up to `part_bytes` at
 * a time. That is from CHUNK_PLAIN_BYTES to STAGING_CHUNK_BYTES. */
enum cairn_status packing_relay(struct packing *packing, size_t part_bytes, carry_fn *carry,
                                void *context);

#endif
