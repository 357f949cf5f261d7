/*
 * Fits the disk tier into its file systems. A measurement says how much each has to spare. From
 * then on, the room follows the pages that the store takes and frees.
 *
 * Freed space may come back late or never: RocksDB must compact first, and a file system may defer
 * its frees, keep snapshots or have no holes. Writes cannot use such *unreturned* space. But
 * eviction counts it as room, or it would go on until the tier is empty.
 */
#include "storage/disk/space.h"

#include "base/text.h"

#define UNLIMITED (INT64_MAX / 2 / DRIVES_MAX)
/* Of the reserve. Records may take this much room from extents before anything is evicted. */
#define RECORDS_MARGIN_SHARE 8
/* A drive counts as full with less than 1/8 of its room left, and until 1/4 is left. */
#define FULL_SHARE 8
#define RELIEVED_SHARE 4
/* Compression and metadata blur what a file system gives back, so half counts as all. */
#define RETURN_FACTOR 2

static int64_t extent_bytes_of(const struct disk_space *space, uint32_t drives)
{
    uint64_t bytes = 0;
    FOR_EACH_DRIVE (i, drives)
        bytes += drive_allocator_taken_bytes(&space->drives, i);
    return (int64_t)bytes;
}

/* What is charged for records and inline payloads. */
static int64_t table_bytes_of(const struct disk_space *space)
{
    return MAX(0, (int64_t)(space->used_bytes + space->drives.recycled_bytes) -
                      extent_bytes_of(space, space->drives.all_drives));
}

/* What the store has on the drive's file system, apart from what eviction cannot free. */
static int64_t evictable_bytes(const struct disk_space *space, unsigned drive)
{
    uint32_t file_system = space->room.drives[drive].file_system;
    int64_t bytes = extent_bytes_of(space, file_system);
    if (file_system & drive_bit(0))
        bytes += table_bytes_of(space) - (int64_t)space->layout_bytes;
    return MAX(0, bytes - (int64_t)space->pinned_bytes / MAX(1, space->drives.drive_count));
}

/* How far RocksDB's files may yet grow, to what is charged and reserved for them. */
static int64_t table_growth_bytes(const struct disk_space *space)
{
    return table_bytes_of(space) + (int64_t)space->reserve_bytes - (int64_t)space->room.table_bytes;
}

/* Of the drive's file system. Negative if the store has too much there. */
static int64_t room_bytes(const struct disk_space *space, unsigned drive)
{
    const struct drive_room *own = &space->room.drives[drive];
    if (!own->file_system)
        return UNLIMITED;
    int64_t bytes = own->spare_bytes - extent_bytes_of(space, own->file_system);
    FOR_EACH_DRIVE (i, own->file_system)
        bytes += (int64_t)space->room.drives[i].file_bytes;
    if (own->file_system & drive_bit(0))
        bytes -= MAX(0, table_growth_bytes(space));
    return MIN(bytes, UNLIMITED);
}

/* The room once the unreturned space is back. */
static int64_t expected_room_bytes(const struct disk_space *space, unsigned drive)
{
    int64_t bytes = room_bytes(space, drive) + (int64_t)space->unreturned_bytes[drive];
    if (space->room.drives[drive].file_system & drive_bit(0))
        bytes += MAX(0, -table_growth_bytes(space));
    return bytes;
}

/* One available drive of each. */
static uint32_t file_systems(const struct disk_space *space)
{
    uint32_t firsts = 0;
    FOR_EACH_DRIVE (i, space->available_drives)
        firsts |= space->room.drives[i].file_system & firsts ? 0 : drive_bit(i);
    return firsts;
}

static uint64_t fitting_bytes(const struct disk_space *space,
                              int64_t (*room_of)(const struct disk_space *space, unsigned drive))
{
    /* Records cannot go elsewhere, so their file system must get its room back. */
    int64_t room = room_of(space, 0) + (int64_t)space->reserve_bytes / RECORDS_MARGIN_SHARE;
    if (room >= 0 || room + evictable_bytes(space, 0) < 0) {
        room = 0;
        FOR_EACH_DRIVE (i, file_systems(space))
            room = MAX(room, room_of(space, i));
    }
    return MIN(space->capacity_bytes, (uint64_t)MAX(0, (int64_t)space->used_bytes + room));
}

void disk_space_fit(struct disk_space *space)
{
    space->usable_bytes = fitting_bytes(space, room_bytes);
    uint64_t expected_bytes = fitting_bytes(space, expected_room_bytes);
    space->keep_bytes = MAX(space->usable_bytes, expected_bytes);
}

uint64_t disk_space_attainable_bytes(const struct disk_space *space)
{
    int64_t bytes = (int64_t)space->used_bytes;
    FOR_EACH_DRIVE (i, file_systems(space))
        bytes += MAX(room_bytes(space, i), -evictable_bytes(space, i));
    return MIN(space->capacity_bytes, (uint64_t)MAX(0, bytes));
}

bool disk_space_can_make_room(const struct disk_space *space, uint64_t bytes)
{
    FOR_EACH_DRIVE (i, file_systems(space)) {
        if (room_bytes(space, i) + evictable_bytes(space, i) >= (int64_t)bytes)
            return true;
    }
    return false;
}

bool disk_space_take(struct disk_space *space, uint64_t bytes, struct extent_list *list)
{
    uint32_t with_room = 0;
    FOR_EACH_DRIVE (i, file_systems(space)) {
        if (room_bytes(space, i) >= (int64_t)round_up(bytes, PAGE_BYTES))
            with_room |= drive_bit(i) | space->room.drives[i].file_system;
    }
    with_room &= space->available_drives;
    return drive_allocator_take(&space->drives, with_room ? with_room : space->available_drives,
                                bytes, space->capacity_bytes, list);
}

static bool is_full(const struct disk_space *space, unsigned drive, uint64_t attainable_bytes)
{
    int64_t room = room_bytes(space, drive);
    int64_t total = room + evictable_bytes(space, drive);
    uint64_t share_bytes = space->capacity_bytes / space->drives.drive_count *
                           (uint64_t)__builtin_popcount(space->room.drives[drive].file_system);
    bool was_full = space->full_drives & drive_bit(drive);
    return (attainable_bytes < space->capacity_bytes ||
            total + (int64_t)(space->layout_bytes + space->pinned_bytes) < (int64_t)share_bytes) &&
           room <= MAX(0, total / (was_full ? RELIEVED_SHARE : FULL_SHARE));
}

/* Compares what the extent files have given up since `before` with what has become free. */
static void note_returns(struct disk_space *space, const struct disk_room *before, unsigned drive)
{
    const struct disk_room *now = &space->room;
    uint32_t file_system = now->drives[drive].file_system;
    int64_t returned = now->drives[drive].spare_bytes - before->drives[drive].spare_bytes;
    if (file_system & drive_bit(0))
        returned += (int64_t)(now->table_bytes - before->table_bytes);
    int64_t bytes = (int64_t)space->unreturned_bytes[drive] - RETURN_FACTOR * MAX(0, returned);
    FOR_EACH_DRIVE (i, file_system & before->drives[drive].file_system)
        bytes += (int64_t)(before->drives[i].file_bytes - now->drives[i].file_bytes);
    /* Where holes are free at once, another program has taken what is missing. */
    space->unreturned_bytes[drive] = now->drives[drive].frees_at_once ? 0 : (uint64_t)MAX(0, bytes);
}

void disk_space_note_room(struct disk_space *space, const struct disk_room *room,
                          const struct store_config *config)
{
    struct disk_room before = space->room;
    space->room = *room;
    /* The store cannot free what a file takes beyond its pages. */
    FOR_EACH_DRIVE (i, space->drives.all_drives)
        space->room.drives[i].file_bytes =
            MIN(room->drives[i].file_bytes, drive_allocator_taken_bytes(&space->drives, i));
    FOR_EACH_DRIVE (i, space->drives.all_drives)
        note_returns(space, &before, i);
    disk_space_fit(space);
    uint64_t attainable_bytes = disk_space_attainable_bytes(space);
    FOR_EACH_DRIVE (i, space->available_drives) {
        bool was_full = space->full_drives & drive_bit(i);
        if (is_full(space, i, attainable_bytes) == was_full)
            continue;
        space->full_drives ^= drive_bit(i);
        config_warn(config, "drive %u (%s): its file system %s; the disk tier can hold %s of %s", i,
                    (const char *)config->disk->drive_names[i].path,
                    was_full ? "has room again" : "is full, so the server evicts to fit",
                    size_format(attainable_bytes + space->reserve_bytes).text,
                    size_format(config->disk_bytes).text);
    }
}
