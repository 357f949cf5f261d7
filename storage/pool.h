/* L1's memory: one size-sealed memfd that local clients can map. */
#ifndef CAIRN_STORAGE_POOL_H
#define CAIRN_STORAGE_POOL_H

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct pool {
    uint8_t *base;
    uint64_t bytes;
    int fd;
    bool faulting; /* the thread below runs */
    pthread_t fault_thread;
    atomic_bool closing;
};

/* Also starts to fault the pages in, as huge pages where the kernel allows it. */
enum cairn_status pool_open(struct pool *pool, uint64_t bytes, struct error *error);
void pool_await_faults(struct pool *pool);
/* Does nothing for a pool of all zeros. */
void pool_close(struct pool *pool);

/*
 * A descriptor of the pool for one client, or -1 with errno. It carries a lock that the kernel
 * drops only when the client has neither the descriptor nor a mapping left, which is the one proof
 * that it can no longer write. Safe on any thread, like the next.
 */
int pool_share(const struct pool *pool, uint64_t *mapping_id);
bool pool_is_mapped(const struct pool *pool, uint64_t mapping_id);

#endif
