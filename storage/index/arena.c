/* The index's memory. */
#include "storage/index/arena.h"

#include "base/bytes.h"
#include "base/system.h"
#include "base/vector.h"

#include <assert.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

#define GROWTH_BYTES HUGE_PAGE_BYTES
/* A small index should not pay for huge pages. */
#define SMALL_PAGES_BYTES (8 * MIB)
#define PREFAULT_BYTES (2 * GROWTH_BYTES) /* ahead of the chunks in use */
#define OWNERS_BYTES (ARENA_BYTES / CHUNK_BYTES * sizeof(void *))

_Static_assert(ARENA_BYTES / ARENA_UNIT_BYTES - 1 == UINT32_MAX, "a handle spans the arena");

struct arena_chunk {
    struct slab *slab; /* NULL: the chunk is not in use */
    LIST_ENTRY(arena_chunk) link;
    handle_t first_free;
    uint16_t used_count;
    uint16_t fresh_offset; /* nothing from here on was ever handed out */
};

/* Its sizes count from itself. */
struct arena {
    uint64_t used_bytes;
    uint64_t writable_bytes;
    VECTOR(handle_t) spare; /* the chunks that were released */
    size_t trimmed_count;   /* the first of them, which arena_trim() has passed */
};

static void *prefault(void *argument)
{
    struct iovec range = *(struct iovec *)argument;
    free(argument);
    size_t lead = (uintptr_t)range.iov_base % (size_t)getpagesize();
    madvise((char *)range.iov_base - lead, lead + range.iov_len, MADV_POPULATE_WRITE);
    return NULL;
}

void prefault_in_background(void *start, size_t bytes)
{
    pthread_t thread;
    struct iovec *range = malloc(sizeof *range);
    if (range)
        *range = (struct iovec){.iov_base = start, .iov_len = bytes};
    if (range && thread_start(&thread, "cairn-prefault", prefault, range))
        pthread_detach(thread);
    else
        free(range);
}

static bool make_writable(uint8_t *start)
{
    if (mprotect(start, GROWTH_BYTES, PROT_READ | PROT_WRITE) != 0)
        return false;
#ifdef __SANITIZE_ADDRESS__
    __lsan_register_root_region(start, GROWTH_BYTES);
#endif
    return true;
}

struct arena *arena_create(void)
{
    uint8_t *room =
        mmap(NULL, 2 * ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t lead = round_up((uintptr_t)room, ARENA_BYTES) - (uintptr_t)room;
    uint8_t *start = room + lead;
    if (lead > 0)
        munmap(room, lead);
    munmap(start + ARENA_BYTES, ARENA_BYTES - lead);
    if (mprotect(start, OWNERS_BYTES, PROT_READ | PROT_WRITE) != 0 ||
        !make_writable(start + OWNERS_BYTES)) {
        munmap(start, ARENA_BYTES);
        return NULL;
    }
    uint64_t small_bytes = OWNERS_BYTES + SMALL_PAGES_BYTES;
    madvise(start + small_bytes, ARENA_BYTES - small_bytes, MADV_HUGEPAGE);
    struct arena *arena = (void *)(start + OWNERS_BYTES);
    *arena = (struct arena){.used_bytes = CHUNK_BYTES, .writable_bytes = GROWTH_BYTES};
    return arena;
}

void arena_destroy(struct arena *arena)
{
    if (!arena)
        return;
    VECTOR_FREE(&arena->spare);
#ifdef __SANITIZE_ADDRESS__
    ASAN_UNPOISON_MEMORY_REGION(arena, arena->used_bytes);
    for (uint64_t at = 0; at < arena->writable_bytes; at += GROWTH_BYTES)
        __lsan_unregister_root_region((uint8_t *)arena + at, GROWTH_BYTES);
#endif
    munmap((uint8_t *)arena - OWNERS_BYTES, ARENA_BYTES);
}

static struct arena_chunk *take_chunk(struct arena *arena)
{
    if (arena->spare.count > 0) {
        handle_t chunk = VECTOR_POP(&arena->spare);
        arena->trimmed_count = MIN(arena->trimmed_count, arena->spare.count);
        return handle_item(arena, chunk);
    }
    uint8_t *end = (uint8_t *)arena + arena->used_bytes;
    uint8_t *next = (uint8_t *)arena + arena->writable_bytes;
    bool is_huge = arena->writable_bytes >= SMALL_PAGES_BYTES;
    if (arena->used_bytes + (is_huge ? PREFAULT_BYTES : 0) >= arena->writable_bytes &&
        arena->writable_bytes < ARENA_BYTES - OWNERS_BYTES && make_writable(next)) {
        arena->writable_bytes += GROWTH_BYTES;
        if (is_huge)
            prefault_in_background(next, GROWTH_BYTES);
    }
    if (arena->used_bytes == arena->writable_bytes)
        return NULL;
    arena->used_bytes += CHUNK_BYTES;
    return (void *)end;
}

static bool is_in_use(const struct arena *arena, const void *chunk)
{
    return chunk == arena || ((const struct arena_chunk *)chunk)->slab;
}

/* Its pages stay for now. A recovery scatters each prompt over many chunks, so the last few prompts
 * to go empty nearly all of them. */
static void release_chunk(struct arena *arena, struct arena_chunk *chunk)
{
    LIST_REMOVE(chunk, link);
    VECTOR_PUSH(&arena->spare, handle_of(chunk));
    chunk->slab = NULL;
}

/* The kernel takes back whole pages, and on Arm one page may hold several chunks. */
static void trim_chunk(const struct arena *arena, struct arena_chunk *chunk)
{
    size_t bytes = MAX(CHUNK_BYTES, (size_t)getpagesize());
    uint8_t *start = (uint8_t *)chunk - (uintptr_t)chunk % bytes;
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
        if (is_in_use(arena, start + at))
            return;
    }
    madvise(start, bytes, MADV_DONTNEED);
}

bool arena_trim(struct arena *arena)
{
    for (int i = 0; i < ARENA_TRIMS_MAX && arena->trimmed_count < arena->spare.count; i++)
        trim_chunk(arena, handle_item(arena, arena->spare.items[arena->trimmed_count++]));
    return arena->trimmed_count < arena->spare.count;
}

void slab_init(struct slab *slab, struct arena *arena, size_t item_bytes, void *owner)
{
    assert(item_bytes <= CHUNK_BYTES / 2);
    *slab = (struct slab){.arena = arena,
                          .owner = owner,
                          .item_bytes = (uint32_t)round_up(item_bytes, ARENA_UNIT_BYTES)};
}

void slab_clear(struct slab *slab)
{
    while (!LIST_EMPTY(&slab->partial))
        release_chunk(slab->arena, LIST_FIRST(&slab->partial));
    while (!LIST_EMPTY(&slab->full))
        release_chunk(slab->arena, LIST_FIRST(&slab->full));
}

static bool is_full(const struct arena_chunk *chunk)
{
    return !chunk->first_free && chunk->fresh_offset + chunk->slab->item_bytes > CHUNK_BYTES;
}

void *slab_take(struct slab *slab)
{
    struct arena_chunk *chunk = LIST_FIRST(&slab->partial);
    if (!chunk) {
        chunk = take_chunk(slab->arena);
        if (!chunk)
            return NULL;
        void **owners = (void *)((uint8_t *)slab->arena - OWNERS_BYTES);
        owners[(uintptr_t)chunk % ARENA_BYTES / CHUNK_BYTES] = slab->owner;
        *chunk = (struct arena_chunk){.slab = slab, .fresh_offset = sizeof *chunk};
        ASAN_POISON_MEMORY_REGION(chunk + 1, CHUNK_BYTES - sizeof *chunk);
        LIST_INSERT_HEAD(&slab->partial, chunk, link);
    }
    void *item = chunk->first_free ? handle_item(chunk, chunk->first_free)
                                   : (char *)chunk + chunk->fresh_offset;
    ASAN_UNPOISON_MEMORY_REGION(item, slab->item_bytes);
    if (chunk->first_free)
        memcpy(&chunk->first_free, item, sizeof chunk->first_free);
    else
        chunk->fresh_offset += slab->item_bytes;
    chunk->used_count++;
    if (is_full(chunk)) {
        LIST_REMOVE(chunk, link);
        LIST_INSERT_HEAD(&slab->full, chunk, link);
    }
    return memset(item, 0, slab->item_bytes);
}

void slab_return(void *item)
{
    struct arena_chunk *chunk = (void *)((char *)item - (uintptr_t)item % CHUNK_BYTES);
    struct slab *slab = chunk->slab;
    if (is_full(chunk)) {
        LIST_REMOVE(chunk, link);
        LIST_INSERT_HEAD(&slab->partial, chunk, link);
    }
    memcpy(item, &chunk->first_free, sizeof chunk->first_free);
    chunk->first_free = handle_of(item);
    ASAN_POISON_MEMORY_REGION(item, slab->item_bytes);
    /* The last chunk with room stays, or one item could come and go with a system call each. */
    bool is_last = LIST_FIRST(&slab->partial) == chunk && !LIST_NEXT(chunk, link);
    if (--chunk->used_count == 0 && !is_last)
        release_chunk(slab->arena, chunk);
}
