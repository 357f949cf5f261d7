/*
 * Allocates pages of one region, the pool or the extent file, and keeps its books outside it. An
 * allocation is one extent where a free run is long enough and several otherwise, so every free
 * page is usable.
 */
#ifndef CAIRN_STORAGE_EXTENTS_H
#define CAIRN_STORAGE_EXTENTS_H

#include "base/macros.h"

#include <stdbool.h>

#define PAGE_BYTES (4 * KIB)
#define REGION_BYTES_MAX (PAGE_BYTES << 40)

struct extent {
    uint64_t first_page : 40;
    uint64_t pages : 24;
};

/* All zeros is an empty list. */
struct extent_list {
    uint32_t count;
    union {
        struct extent one;
        struct extent *many;
    };
};

static inline const struct extent *extent_list_items(const struct extent_list *list)
{
    return list->count > 1 ? list->many : &list->one;
}

static inline uint64_t extent_offset(struct extent extent)
{
    return (uint64_t)extent.first_page * PAGE_BYTES;
}

static inline uint64_t extent_bytes(struct extent extent)
{
    return (uint64_t)extent.pages * PAGE_BYTES;
}

/* False without memory. */
bool extent_list_append(struct extent_list *list, struct extent extent);
/* Frees the list, but not its pages. */
void extent_list_clear(struct extent_list *list);

struct allocator;

/* Has no free pages until it is given some. */
struct allocator *allocator_create(void);
void allocator_destroy(struct allocator *allocator);
uint64_t allocator_free_bytes(const struct allocator *allocator);

/* Adds pages that are not free yet. Without memory for its books it loses them until a restart. */
void allocator_give(struct allocator *allocator, uint64_t first_page, uint64_t pages);
/* Fills an empty list with `bytes`, rounded up to pages. False if too few are free. */
bool allocator_take(struct allocator *allocator, uint64_t bytes, struct extent_list *list);
/* Frees the list's pages and empties it. */
void allocator_return(struct allocator *allocator, struct extent_list *list);

#endif
