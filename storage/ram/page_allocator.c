/*
 * Free runs are kept in size classes, eight to each power of two, and are found by both ends so
 * that neighbours merge.
 */
#include "storage/ram/page_allocator.h"

/* Every key is a page number, for which one multiplication is hash enough. */
#define HASH_FUNCTION(key, bytes, hash)                                                            \
    ((hash) = (unsigned)(*(const uint64_t *)(key)*UINT64_C(0x9e3779b97f4a7c15) >> 32))
#include "base/hashmap.h"

#include <assert.h>
#include <sys/queue.h>

#define CLASS_BITS 3
#define CLASS_COUNT (41 << CLASS_BITS)
#define CLASS_PROBES_MAX 8
#define CLASS_WORDS (CLASS_COUNT / 64 + 1)

struct free_run {
    uint64_t first_page;
    uint64_t end_page;
    LIST_ENTRY(free_run) in_class;
    UT_hash_handle by_first;
    UT_hash_handle by_end;
};

struct allocator {
    LIST_HEAD(, free_run) classes[CLASS_COUNT];
    uint64_t used_classes[CLASS_WORDS]; /* a bit for each that has a run */
    struct free_run *by_first;
    struct free_run *by_end;
    uint64_t free_pages;
    /* In both maps, or uthash would free and rebuild them each time a full region gets a page. */
    struct free_run sentinel;
};

bool extent_list_append(struct extent_list *list, struct extent extent)
{
    size_t count = extent_list_count(list);
    if (count == 0) {
        list->one = extent;
        return true;
    }
    bool is_full = (count & (count - 1)) == 0;
    if (is_full) {
        struct extent_array *many =
            realloc(count > 1 ? list->many : NULL, sizeof *many + 2 * count * sizeof extent);
        if (!many)
            return false;
        if (count == 1)
            many->items[0] = list->one;
        list->many = many;
    }
    list->many->items[count] = extent;
    list->many->count = count + 1;
    return true;
}

bool extent_list_copy(struct extent_list *list, const struct extent_list *from)
{
    for (uint32_t i = 0; i < extent_list_count(from); i++) {
        if (!extent_list_append(list, extent_list_items(from)[i])) {
            extent_list_clear(list);
            return false;
        }
    }
    return true;
}

void extent_list_clear(struct extent_list *list)
{
    if (!list->one.is_extent)
        free(list->many);
    list->many = NULL;
}

static uint64_t run_pages(const struct free_run *run)
{
    return run->end_page - run->first_page;
}

static unsigned class_of(uint64_t pages)
{
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(pages);
    unsigned shift = top_bit > CLASS_BITS ? top_bit - CLASS_BITS : 0;
    return (shift << CLASS_BITS) + (unsigned)(pages >> shift);
}

/* False without memory. */
static bool run_map(struct allocator *allocator, struct free_run *run)
{
    HASH_ADD(by_first, allocator->by_first, first_page, sizeof run->first_page, run);
    if (!HASH_WAS_ADDED(run->by_first))
        return false;
    HASH_ADD(by_end, allocator->by_end, end_page, sizeof run->end_page, run);
    if (!HASH_WAS_ADDED(run->by_end))
        HASH_DELETE(by_first, allocator->by_first, run);
    return HASH_WAS_ADDED(run->by_end);
}

/* Takes the run over. */
static void run_insert(struct allocator *allocator, struct free_run *run)
{
    if (!run_map(allocator, run)) {
        free(run);
        return;
    }
    unsigned class = class_of(run_pages(run));
    LIST_INSERT_HEAD(&allocator->classes[class], run, in_class);
    allocator->used_classes[class / 64] |= UINT64_C(1) << class % 64;
    allocator->free_pages += run_pages(run);
}

static void run_remove(struct allocator *allocator, struct free_run *run)
{
    HASH_DELETE(by_first, allocator->by_first, run);
    HASH_DELETE(by_end, allocator->by_end, run);
    LIST_REMOVE(run, in_class);
    unsigned class = class_of(run_pages(run));
    if (LIST_EMPTY(&allocator->classes[class]))
        allocator->used_classes[class / 64] &= ~(UINT64_C(1) << class % 64);
    assert(allocator->free_pages >= run_pages(run));
    allocator->free_pages -= run_pages(run);
}

struct allocator *allocator_create(void)
{
    struct allocator *allocator = calloc(1, sizeof *allocator);
    if (!allocator)
        return NULL;
    allocator->sentinel = (struct free_run){.first_page = UINT64_MAX, .end_page = UINT64_MAX};
    if (run_map(allocator, &allocator->sentinel))
        return allocator;
    free(allocator);
    return NULL;
}

void allocator_destroy(struct allocator *allocator)
{
    if (!allocator)
        return;
    HASH_CLEAR(by_first, allocator->by_first);
    HASH_CLEAR(by_end, allocator->by_end);
    for (unsigned i = 0; i < CLASS_COUNT; i++) {
        for (struct free_run *run = LIST_FIRST(&allocator->classes[i]), *next; run; run = next) {
            next = LIST_NEXT(run, in_class);
            free(run);
        }
    }
    free(allocator);
}

uint64_t allocator_free_bytes(const struct allocator *allocator)
{
    return allocator->free_pages * PAGE_BYTES;
}

void allocator_give(struct allocator *allocator, uint64_t first_page, uint64_t pages)
{
    if (pages == 0)
        return;
    uint64_t end_page = first_page + pages;
    struct free_run *before;
    struct free_run *after;
    HASH_FIND(by_end, allocator->by_end, &first_page, sizeof first_page, before);
    HASH_FIND(by_first, allocator->by_first, &end_page, sizeof end_page, after);
    if (before) {
        run_remove(allocator, before);
        first_page = before->first_page;
    }
    if (after) {
        run_remove(allocator, after);
        end_page = after->end_page;
    }
    struct free_run *run = before ? before : after ? after : malloc(sizeof *run);
    if (before && after)
        free(after);
    if (!run)
        return;
    *run = (struct free_run){.first_page = first_page, .end_page = end_page};
    run_insert(allocator, run);
}

/* A run that holds all the pages and little more, else a long one. */
static struct free_run *best_run(const struct allocator *allocator, uint64_t pages)
{
    unsigned own = class_of(pages);
    struct free_run *run = LIST_FIRST(&allocator->classes[own]);
    for (unsigned probe = 0; run && probe < CLASS_PROBES_MAX; probe++) {
        if (run_pages(run) >= pages)
            return run;
        run = LIST_NEXT(run, in_class);
    }
    for (unsigned i = own + 1; i < CLASS_COUNT; i = round_up(i + 1, 64)) {
        uint64_t from_here = allocator->used_classes[i / 64] >> i % 64;
        if (from_here)
            return LIST_FIRST(&allocator->classes[i + (unsigned)__builtin_ctzll(from_here)]);
    }
    for (unsigned i = own; i > 0; i--) {
        if (!LIST_EMPTY(&allocator->classes[i]))
            return LIST_FIRST(&allocator->classes[i]);
    }
    return NULL;
}

/* From its start. */
static void take_pages(struct allocator *allocator, struct free_run *run, uint64_t pages)
{
    run_remove(allocator, run);
    run->first_page += pages;
    if (run_pages(run) > 0)
        run_insert(allocator, run);
    else
        free(run);
}

struct extent allocator_take_run(struct allocator *allocator)
{
    struct free_run *run = best_run(allocator, EXTENT_PAGES_MAX);
    assert(run);
    struct extent extent = extent_at(run->first_page, MIN(run_pages(run), EXTENT_PAGES_MAX));
    take_pages(allocator, run, extent.pages);
    return extent;
}

bool allocator_take(struct allocator *allocator, uint64_t bytes, struct extent_list *list)
{
    uint64_t pages = round_up(bytes, PAGE_BYTES) / PAGE_BYTES;
    if (pages > allocator->free_pages)
        return false;
    while (pages > 0) {
        struct free_run *run = best_run(allocator, pages);
        uint64_t taken = run ? MIN(pages, run_pages(run)) : 0;
        if (!run || !extent_list_append(list, extent_at(run->first_page, taken))) {
            allocator_return(allocator, list);
            return false;
        }
        take_pages(allocator, run, taken);
        pages -= taken;
    }
    return true;
}

void allocator_return(struct allocator *allocator, struct extent_list *list)
{
    const struct extent *extents = extent_list_items(list);
    for (uint32_t i = 0; i < extent_list_count(list); i++)
        allocator_give(allocator, extents[i].first_page, extents[i].pages);
    extent_list_clear(list);
}
