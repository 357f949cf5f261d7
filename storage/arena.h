/*
 * The index's memory: items of a few fixed sizes, without a header each, named by 32-bit handles.
 *
 *     | struct arena | chunk | chunk | ...           one range of addresses, aligned to its size
 *                    | header | item | item | ...    a chunk has the items of one slab
 *
 * A handle is an item's offset in units. The alignment lets any address in the arena find the
 * arena's start and its chunk's header, so following a handle needs no table.
 */
#ifndef CAIRN_STORAGE_ARENA_H
#define CAIRN_STORAGE_ARENA_H

#include "base/macros.h"

#include <sys/queue.h>

#define ARENA_UNIT_BYTES 8
#define ARENA_BYTES (UINT64_C(1) << 35)
#define CHUNK_BYTES (32 * KIB)

typedef uint32_t handle_t; /* 0: none */

struct arena;

/* Items of one size, at most half a chunk. It must not move while it has chunks. */
struct slab {
    struct arena *arena;
    void *owner;
    uint32_t item_bytes;
    LIST_HEAD(, chunk) with_room;
    LIST_HEAD(, chunk) full;
};

struct chunk {
    struct slab *slab;
    LIST_ENTRY(chunk) link;
    handle_t first_free;
    uint16_t used_count;
    uint16_t fresh_offset; /* nothing from here on was ever handed out */
};

/* Reserves addresses only. NULL with errno on failure. */
struct arena *arena_create(void);
/* Its slabs must have been cleared. */
void arena_destroy(struct arena *arena);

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

static inline struct chunk *chunk_of(const void *item)
{
    return (void *)((char *)item - (uintptr_t)item % CHUNK_BYTES);
}

#endif
