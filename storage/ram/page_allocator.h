/*
 * Allocates pages of one region, the pool or the extent file, and keeps its lists outside it. An
 * allocation is one extent where a free run is long enough and several otherwise, so every free
 * page is usable.
 */
#ifndef CAIRN_STORAGE_RAM_PAGE_ALLOCATOR_H
#define CAIRN_STORAGE_RAM_PAGE_ALLOCATOR_H

#include "base/macros.h"

#include <stdbool.h>

#define PAGE_BYTES (4 * KIB)
#define REGION_BYTES_MAX (PAGE_BYTES << 37)
#define EXTENT_PAGES_MAX ((UINT64_C(1) << 21) - 1)

struct extent {
    uint64_t is_extent : 1; /* always set, which tells it from a pointer in a list */
    uint64_t pages : 21;
    uint64_t first_page : 42;
};

struct extent_array {
    uint64_t count;
    struct extent items[];
};

/* One word, since each object has two. All zeros is an empty list. */
struct extent_list {
    union {
        struct extent one;
        struct extent_array *many;
    };
};

static inline struct extent extent_at(uint64_t first_page, uint64_t pages)
{
    return (struct extent){.is_extent = true, .pages = pages, .first_page = first_page};
}

static inline uint32_t extent_list_count(const struct extent_list *list)
{
    return list->one.is_extent ? 1 : list->many ? (uint32_t)list->many->count : 0;
}

static inline const struct extent *extent_list_items(const struct extent_list *list)
{
    return list->one.is_extent || !list->many ? &list->one : list->many->items;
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
/* Fills an empty list. False without memory. */
bool extent_list_copy(struct extent_list *list, const struct extent_list *from);
/* Frees the list, but not its pages. */
void extent_list_clear(struct extent_list *list);

/* One thread at a time uses it. */
struct allocator;

/* Has no free pages until it is given some. */
struct allocator *allocator_create(void);
void allocator_destroy(struct allocator *allocator);
uint64_t allocator_free_bytes(const struct allocator *allocator);

/* Adds pages that are not free yet. Without memory to note them, they are lost until a restart. */
void allocator_give(struct allocator *allocator, uint64_t first_page, uint64_t pages);
/* Adds `bytes`, rounded up to pages, to the list. False if too few are free, or without memory:
 * then all the list's pages are freed. */
bool allocator_take(struct allocator *allocator, uint64_t bytes, struct extent_list *list);
/* Takes the longest free run, or about that. Some page must be free. */
struct extent allocator_take_run(struct allocator *allocator);
/* Frees the list's pages and empties it. */
void allocator_return(struct allocator *allocator, struct extent_list *list);

#endif
