/* What a client's transfers share, whichever server they go to. Safe on any thread. */
#ifndef CAIRN_CLIENT_MEMORY_CLIENT_MEMORY_H
#define CAIRN_CLIENT_MEMORY_CLIENT_MEMORY_H

#include "base/thread_pool.h"
#include "client/memory/mapping.h"
#include "client/memory/memory_registry.h"
#include "client/memory/staging.h"

struct client_memory {
    struct thread_pool copy_pool; /* for the lanes of transfers, and for large copies */
    struct memory_registry registry;
    struct mappings mappings;
    struct staging staging;
    struct staging packing_staging; /* for what the CPU packs; it is not page-locked */
    /* Why the CPU has packed the latest buffers on GPUs, or NULL if it has not. */
    const char *_Atomic gpu_packing_fallback;
};

#endif
