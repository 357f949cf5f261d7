/*
 * The index's memory: items of a few fixed sizes, without a header each, named by 32-bit handles.
 *
 *     | owners | struct arena | chunk | chunk | ...    one range of addresses, aligned to its size
 *                             | header | item | ...    a chunk has the items of one slab
 *
 * A handle is an item's offset in units. The alignment lets any address in the arena find the
 * arena's start, so following a handle needs no table.
 */
#ifndef CAIRN_STORAGE_INDEX_ARENA_H
#define CAIRN_STORAGE_INDEX_ARENA_H

#include "base/macros.h"

#include <stdbool.h>
#include <sys/queue.h>

#define ARENA_UNIT_BYTES 8
#define ARENA_BYTES (UINT64_C(1) << 35)
#define CHUNK_BYTES (32 * KIB)
#define ARENA_TRIMS_MAX 16 /* each is a system call, which may have to split a huge page */

typedef uint32_t handle_t; /* 0: none */

struct arena;
struct arena_chunk;

/* Items of one size, at most half a chunk. It must not move while it has chunks. */
struct slab {
    struct arena *arena;
    void *owner;
    uint32_t item_bytes;
    LIST_HEAD(, arena_chunk) partial;
    LIST_HEAD(, arena_chunk) full;
};

/* Reserves addresses only. NULL with errno on failure. */
struct arena *arena_create(void);
/* Its slabs must have been cleared. */
void arena_destroy(struct arena *arena);

/* Gives the pages of up to ARENA_TRIMS_MAX empty chunks back to the kernel. Returns whether more
 * are left. */
bool arena_trim(struct arena *arena);

/* Has a short-lived thread fault the pages in, because clearing a huge page can take milliseconds.
 * The range keeps its contents, and may be unmapped meanwhile. It may do nothing. */
void prefault_in_background(void *start, size_t bytes);

void slab_init(struct slab *slab, struct arena *arena, size_t item_bytes, void *owner);
/* Frees all its items at once. */
void slab_clear(struct slab *slab);
/* A zeroed item, or NULL without memory. */
void *slab_take(struct slab *slab);
void slab_return(void *item);

/* 0 for NULL. */
static inline handle_t handle_of(const void *item)
{
    return (handle_t)((uintptr_t)item / ARENA_UNIT_BYTES);
}

/* `near` is the arena or any address in it. NULL for 0. */
static inline void *handle_item(const void *near, handle_t handle)
{
    char *start = (char *)near - (uintptr_t)near % ARENA_BYTES;
    return handle ? start + (uint64_t)handle * ARENA_UNIT_BYTES : NULL;
}

static inline void prefetch_line(const void *address)
{
    __builtin_prefetch(address);
    __asm__ volatile(""); /* or GCC drops a function that does nothing else */
}

/* The owner of the item's slab. The chunks' headers would all fall into the same few cache sets. */
static inline void *item_owner(const void *item)
{
    uintptr_t offset = (uintptr_t)item % ARENA_BYTES;
    return ((void *const *)(const void *)((const char *)item - offset))[offset / CHUNK_BYTES];
}

#endif
