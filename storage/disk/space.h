/* How much of the disk limit is in use, and which pages of the drives are free. Store thread only.
 */
#ifndef CAIRN_STORAGE_DISK_SPACE_H
#define CAIRN_STORAGE_DISK_SPACE_H

#include "storage/disk/drive_allocator.h"
#include "storage/types/config.h"

#include <assert.h>

struct disk_space {
    struct drive_allocator drives;
    uint64_t capacity_bytes;  /* the limit, less what RocksDB needs for itself */
    uint64_t usable_bytes;    /* the same, or less while the file systems lack room */
    uint64_t keep_bytes;      /* eviction's goal: the usable bytes, once freed space is back */
    uint64_t used_bytes;      /* only the two functions below change it */
    uint64_t releasing_bytes; /* the part of those that is free after the next commit */
    uint64_t layout_bytes;    /* what the layouts' records take, which eviction cannot free */
    uint64_t pinned_bytes;    /* what pins take of the disk or, if there is none, of RAM */
    uint64_t reserve_bytes;
    struct disk_room room;                 /* as last measured */
    uint64_t unreturned_bytes[DRIVES_MAX]; /* freed on its file system, and not yet free there */
    uint32_t available_drives;
    uint32_t full_drives; /* their file systems are what limits them */
};

/* Takes a new measurement of the file systems, and logs which have become full. */
void disk_space_note_room(struct disk_space *space, const struct disk_room *room,
                          const struct store_config *config);
/* Sets `usable_bytes`, so that each write which fits them finds a drive with room, and
 * `keep_bytes`. */
void disk_space_fit(struct disk_space *space);
/* The capacity, or what the file systems have room for in all if that is less. */
uint64_t disk_space_attainable_bytes(const struct disk_space *space);
/* Whether some file system would have room for so much, if all that may go was evicted. */
bool disk_space_can_make_room(const struct disk_space *space, uint64_t bytes);
/* Fills an empty list with pages of one drive. False without memory. */
bool disk_space_take(struct disk_space *space, uint64_t bytes, struct extent_list *list);

static inline void disk_space_charge(struct disk_space *space, uint64_t bytes)
{
    space->used_bytes += bytes;
}

static inline void disk_space_refund(struct disk_space *space, uint64_t bytes)
{
    assert(bytes <= space->used_bytes - space->releasing_bytes);
    space->used_bytes -= bytes;
}

#endif
