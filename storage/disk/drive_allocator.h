/*
 * The free pages of the drives. An object lies on one drive, so a lost drive costs only its own.
 *
 * A free page is mostly a hole in its file. But punching thousands of tiny holes costs far more
 * than overwriting the pages, so a commit may *recycle* them for the writes that wait.
 */
#ifndef CAIRN_STORAGE_DISK_DRIVE_ALLOCATOR_H
#define CAIRN_STORAGE_DISK_DRIVE_ALLOCATOR_H

#include "storage/environment.h"

#define RECYCLED_RUN_BYTES_MAX (256 * KIB)

/* All zeros has no drives. */
struct drive_allocator {
    struct allocator *drives[DRIVES_MAX];   /* the holes; NULL: the store has no such drive */
    struct allocator *recycled[DRIVES_MAX]; /* free pages that are no holes */
    uint64_t given_bytes[DRIVES_MAX];       /* since the start: the drive with the least is next */
    uint32_t all_drives;
    unsigned drive_count;
    uint64_t recycled_bytes;
    bool recycles; /* constant during a commit */
};

/* No page is free until it is given. False without memory. */
bool drive_allocator_open(struct drive_allocator *allocator, uint32_t drives);
void drive_allocator_close(struct drive_allocator *allocator);

/* The pages that are no holes, or soon will be none. */
static inline uint64_t drive_allocator_taken_bytes(const struct drive_allocator *allocator,
                                                   unsigned drive)
{
    return REGION_BYTES_MAX - allocator_free_bytes(allocator->drives[drive]);
}

/* The drives of the set take turns, but one that has its share of `capacity_bytes` is passed over
 * unless all have. Fills an empty list. False without memory. */
bool drive_allocator_take(struct drive_allocator *allocator, uint32_t drives, uint64_t bytes,
                          uint64_t capacity_bytes, struct extent_list *list);

/* Whether the running commit leaves this released extent unpunched. */
static inline bool drive_allocator_recycles(const struct drive_allocator *allocator,
                                            struct extent extent)
{
    return allocator->recycles && extent_bytes(extent) <= RECYCLED_RUN_BYTES_MAX;
}

void drive_allocator_return(struct drive_allocator *allocator, struct extent extent);
/* Takes a run of recycled pages, of which there must be some, to have it punched after all. */
struct extent drive_allocator_take_recycled(struct drive_allocator *allocator);

#endif
