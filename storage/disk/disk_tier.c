/* Changes that must reach several parts of the disk tier. */
#include "storage/disk/disk_tier.h"

#include "storage/disk/pin_ends.h"

bool disk_tier_open(struct disk_tier *disk, struct index *index, struct scheduler *scheduler)
{
    const struct store_config *config = index->config;
    *disk = (struct disk_tier){
        .config = config,
        .stats = index->stats,
        .index = index,
        .space.capacity_bytes = config->disk_bytes - disk_reserve_bytes(config->disk_bytes),
        .space.reserve_bytes = disk_reserve_bytes(config->disk_bytes),
        .waiters.index = index,
        .commits = {.config = config,
                    .index = index,
                    .space = &disk->space,
                    .writes = &disk->writes,
                    .waiters = &disk->waiters,
                    .wear = &disk->wear,
                    .scheduler = scheduler},
    };
    disk->space.usable_bytes = disk->space.keep_bytes = disk->space.capacity_bytes;
    if (config_has_disk(config)) {
        disk->space.available_drives = disk_available_drives(config->disk);
        index->unavailable_drives = config->disk->unavailable_drives;
    }
    TAILQ_INIT(&disk->waiters.list);
    write_queue_init(&disk->writes, index, &disk->waiters);
    wear_init(&disk->wear, config);
    commit_queue_start(&disk->commits);
    return !config_has_disk(config) ||
           drive_allocator_open(&disk->space.drives, config->disk->drives);
}

void disk_tier_close(struct disk_tier *disk)
{
    assert(TAILQ_EMPTY(&disk->waiters.list) && !disk->commits.running);
    commit_queue_clear(&disk->commits);
    pending_prefixes_clear(&disk->writes.prefixes);
    put_receipts_close(disk->writes.receipts);
    drive_allocator_close(&disk->space.drives);
}

void disk_tier_describe_drives(const struct disk_tier *disk, struct store_stats *stats)
{
    const struct disk_space *space = &disk->space;
    stats->disk_usable_bytes = disk_space_attainable_bytes(space) + space->reserve_bytes;
    FOR_EACH_DRIVE (i, space->drives.all_drives) {
        const struct drive_name *name = &disk->config->disk->drive_names[i];
        struct drive_stats drive = {.number = i,
                                    .id = name->id,
                                    .path = name->path,
                                    .used_bytes = drive_allocator_taken_bytes(&space->drives, i),
                                    .is_unavailable = !(space->available_drives & drive_bit(i))};
        drive.is_full = !drive.is_unavailable && space->full_drives & drive_bit(i);
        /* Nobody misses an empty drive that was left out of the options. */
        if (drive.path || drive.used_bytes > 0)
            stats->drives[stats->drive_count++] = drive;
    }
}

uint64_t disk_tier_charge_bytes(const struct disk_tier *disk, uint64_t object_bytes)
{
    return object_charge_bytes(object_bytes, config_is_inline(disk->config, object_bytes));
}

bool disk_tier_can_fit(const struct disk_tier *disk, uint64_t object_bytes)
{
    return disk->space.layout_bytes + disk->space.pinned_bytes +
               disk_tier_charge_bytes(disk, object_bytes) <=
           disk->space.capacity_bytes;
}

void disk_tier_remove_object(struct disk_tier *disk, struct object *object, enum miss_cause cause)
{
    if (cause != MISS_DELETED && disk_state_is_unwritten(object->disk_state))
        write_queue_note_dropped(&disk->writes, object);
    if (object->is_pinned)
        disk_tier_set_pinned(disk, object, false);
    if (object->has_named_pin) {
        pin_table_note_loss(&object_keyspace(object)->named_pins, &disk->index->pin_entries,
                            object_node(object));
        disk_tier_set_named_pin(disk, object, false);
    }
    object->is_selected = false;
    pin_ends_settle(&disk->commits, object_node(object));
    /* While it is being written its extents are the job's, and it has no record yet. */
    if (object->disk_state == DISK_COMMITTING || object->disk_state == DISK_DURABLE) {
        object_keyspace(object)->has_unlogged_removals |= cause != MISS_DELETED;
        commit_queue_remove_object(&disk->commits, object);
    }
    write_queue_set_state(&disk->writes, object, DISK_NONE);
    object_remove(disk->index, object, cause);
}

void disk_tier_drop_copy(struct disk_tier *disk, struct object *object)
{
    assert(object->disk_state == DISK_DURABLE && object->has_ram && !object->loading);
    object_keyspace(object)->has_unlogged_removals = true;
    commit_queue_remove_object(&disk->commits, object);
    write_queue_set_state(&disk->writes, object, DISK_NONE);
}

bool disk_tier_replace_object(struct disk_tier *disk, struct object *old, struct object *object)
{
    struct node *node = object_node(old);
    bool is_pinned = old->is_pinned;
    bool has_named_pin = old->has_named_pin;
    /* As if a descendant were pinned, so that the pins which end here stay. */
    if (is_pinned)
        node_count_pin(disk->index, node, true);
    disk_tier_remove_object(disk, old, MISS_EVICTED);
    bool is_inserted = object_insert(disk->index, node, object);
    if (is_pinned && is_inserted)
        disk_tier_set_pinned(disk, object, true);
    if (has_named_pin && is_inserted)
        disk_tier_set_named_pin(disk, object, true);
    if (is_pinned)
        node_count_pin(disk->index, node, false);
    return is_inserted;
}

uint64_t disk_tier_pin_bytes(const struct disk_tier *disk, const struct object *object)
{
    if (!config_has_disk(disk->config))
        return object_page_bytes(object);
    return disk_tier_charge_bytes(disk, object->bytes) + node_charge_bytes(object_node(object)) +
           PIN_CHARGE_BYTES;
}

/* For the object's first pin of either kind, and its last. */
static void charge_pin(struct disk_tier *disk, const struct object *object, bool is_pinned)
{
    uint64_t bytes = disk_tier_pin_bytes(disk, object);
    disk->space.pinned_bytes += is_pinned ? bytes : -bytes;
    if (config_has_disk(disk->config))
        (is_pinned ? disk_space_charge : disk_space_refund)(&disk->space, PIN_CHARGE_BYTES);
}

void disk_tier_count_pin(struct disk_tier *disk, struct object *object, bool is_pinned)
{
    if (!object->has_named_pin)
        charge_pin(disk, object, is_pinned);
    object_set_pinned(disk->index, object, is_pinned);
}

void disk_tier_set_named_pin(struct disk_tier *disk, struct object *object, bool has_named_pin)
{
    if (!object->is_pinned)
        charge_pin(disk, object, has_named_pin);
    object_set_named_pin(disk->index, object, has_named_pin);
}

void disk_tier_require_copy(struct disk_tier *disk, struct object *object)
{
    if (!config_has_disk(disk->config))
        return;
    if (object->disk_state == DISK_NONE)
        write_queue_add(&disk->writes, object, false);
    else
        write_queue_require(&disk->writes, object);
}

void disk_tier_set_pinned(struct disk_tier *disk, struct object *object, bool is_pinned)
{
    const struct keyspace *keyspace = object_keyspace(object);
    struct record_key key = pin_record_key(object);
    disk_tier_count_pin(disk, object, is_pinned);
    if (is_pinned)
        commit_queue_save_pin(&disk->commits, keyspace, key, keyspace->unfinished_pin);
    else
        commit_queue_remove_pin(&disk->commits, keyspace, key);
}

void disk_tier_add_keyspace(struct disk_tier *disk, struct keyspace *keyspace)
{
    if (keyspace->has_writer || keyspace->is_retired)
        return;
    commit_queue_save_layout(&disk->commits, keyspace);
    keyspace_count_writer(&disk->index->keyspaces, keyspace);
    disk->space.layout_bytes += layout_charge_bytes(keyspace->layout);
}

void disk_tier_adopt_keyspace(struct disk_tier *disk, struct keyspace *keyspace)
{
    keyspace_count_writer(&disk->index->keyspaces, keyspace);
    keyspace->has_unlogged_removals = true; /* an earlier run may have evicted */
    keyspace->oldest_s = 0;
    keyspace->record_charge = layout_charge_bytes(keyspace->layout);
    disk->space.layout_bytes += keyspace->record_charge;
    disk_space_charge(&disk->space, keyspace->record_charge);
}

void disk_tier_remove_keyspace(struct disk_tier *disk, struct keyspace *keyspace)
{
    /* Opened again, it has another id, and its deletes would miss the records of this one. */
    commit_queue_remove_contents(&disk->commits, keyspace);
    commit_queue_remove_layout(&disk->commits, keyspace);
    if (keyspace->has_writer)
        disk->space.layout_bytes -= layout_charge_bytes(keyspace->layout);
    keyspace_retire(&disk->index->keyspaces, keyspace, MISS_EVICTED);
}
