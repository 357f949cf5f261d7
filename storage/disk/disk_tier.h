/*
 * The disk tier's parts, and the changes to an object or keyspace that must reach several of them.
 * A store without a disk has one too, which queues nothing. Store thread only.
 */
#ifndef CAIRN_STORAGE_DISK_DISK_TIER_H
#define CAIRN_STORAGE_DISK_DISK_TIER_H

#include "storage/disk/commit_queue.h"
#include "storage/disk/drive_retries.h"

struct disk_tier {
    const struct store_config *config;
    struct store_stats *stats;
    struct index *index;
    struct disk_space space;
    struct flush_waiters waiters;
    struct write_queue writes;
    struct wear wear;
    struct commit_queue commits;
    struct drive_retries retries;
};

/* False without memory. The tier must not move, and needs disk_tier_close() even after a failure.
 */
bool disk_tier_open(struct disk_tier *disk, struct index *index, struct scheduler *scheduler);
void disk_tier_close(struct disk_tier *disk);

/* Fills in what the statistics say of the drives. */
void disk_tier_describe_drives(const struct disk_tier *disk, struct store_stats *stats);

/* What an object of this size takes of the disk limit. */
uint64_t disk_tier_charge_bytes(const struct disk_tier *disk, uint64_t object_bytes);
/* Whether it fits on the disk when that has no other objects but the pinned ones. */
bool disk_tier_can_fit(const struct disk_tier *disk, uint64_t object_bytes);

/* Takes the object off the disk and out of the index, as MISS_EVICTED or MISS_DELETED. It is freed
 * with its last I/O reference. */
void disk_tier_remove_object(struct disk_tier *disk, struct object *object, enum miss_cause cause);
/* For a DISK_DURABLE object that stays in RAM. */
void disk_tier_drop_copy(struct disk_tier *disk, struct object *object);
/* Puts a new object in the place of an unavailable one, whose pin it inherits. False without
 * memory. */
bool disk_tier_replace_object(struct disk_tier *disk, struct object *old, struct object *object);

/* What the object takes of the last tier once it is pinned. */
uint64_t disk_tier_pin_bytes(const struct disk_tier *disk, const struct object *object);
/* The value must change. The first is for recovery, and writes no record. */
void disk_tier_count_pin(struct disk_tier *disk, struct object *object, bool is_pinned);
void disk_tier_set_pinned(struct disk_tier *disk, struct object *object, bool is_pinned);
/* For ops/pin_cover.h, whose pins have their own records. The value must change. */
void disk_tier_set_named_pin(struct disk_tier *disk, struct object *object, bool has_named_pin);
/* Has a pinned object written, unless it is on the disk. That includes one that a failing disk had
 * left unwritten. */
void disk_tier_require_copy(struct disk_tier *disk, struct object *object);

/* Gives the keyspace its record, if only readers have opened it so far. */
void disk_tier_add_keyspace(struct disk_tier *disk, struct keyspace *keyspace);
/* Likewise for a recovered keyspace, which has its record already. */
void disk_tier_adopt_keyspace(struct disk_tier *disk, struct keyspace *keyspace);
/* Removes all the keyspace's records, and retires it as evicted. */
void disk_tier_remove_keyspace(struct disk_tier *disk, struct keyspace *keyspace);

#endif
