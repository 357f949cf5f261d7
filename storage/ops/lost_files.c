/* What becomes of the objects whose files were lost under a running server. */
#include "storage/ops/lost_files.h"

#include "storage/disk/pin_ends.h"

#include <inttypes.h>

static bool is_lost(const struct disk_loss *lost, const struct object *object)
{
    if (object->disk_state != DISK_DURABLE)
        return false;
    if (lost->tables[TABLE_RECORDS])
        return true;
    return object_is_inline(object)
               ? lost->tables[TABLE_PAYLOADS]
               : lost->drives >> extent_drive(*extent_list_items(&object->disk)) & 1;
}

static void save_pins(struct commit_queue *commits, const struct node *node)
{
    const struct keyspace *keyspace = node_keyspace(node);
    for (uint32_t i = 0; i < node->object_count; i++) {
        if (node_object(node, i)->is_pinned)
            commit_queue_save_pin(commits, keyspace, pin_record_key(node_object(node, i)), 0);
    }
    for (const struct pin_end *end = node_first_pin_end(node); end; end = pin_end_next(end))
        commit_queue_save_pin(commits, keyspace, pin_end_record_key(node, end->name), 0);
    const struct pin_entry *entry = pin_entries_find(&commits->index->pin_entries, node);
    for (const struct named_pin_end *end = entry ? LIST_FIRST(&entry->ends) : NULL; end;
         end = LIST_NEXT(end, at_node))
        commit_queue_save_named_pin(commits, keyspace, end->pin);
}

static void settle_node(struct scope_walk *walk, struct node *node)
{
    struct lost_files *lost = CONTAINER_OF(walk, struct lost_files, walk);
    struct disk_tier *disk = lost->disk;
    const struct disk_loss *loss = &disk->config->disk->lost;
    scheduler_spend(disk->commits.scheduler, 2 * (uint64_t)node->object_count);
    if (loss->tables[TABLE_RECORDS])
        save_pins(&disk->commits, node);
    for (uint32_t i = node->object_count; i-- > 0;) {
        struct object *object = node_object(node, i);
        if (!is_lost(loss, object))
            continue;
        lost->keyspace_has_loss = true;
        if (object->has_ram && !object->loading) {
            disk_tier_drop_copy(disk, object);
            write_queue_add(&disk->writes, object, false);
            lost->rewritten_count++;
        } else {
            disk_tier_remove_object(disk, object, MISS_EVICTED);
            disk->stats->damaged_objects++;
            lost->dropped_count++;
        }
    }
}

/* These flushes began too early to wait for what is written anew. */
static void fail_flushes(struct disk_tier *disk)
{
    flush_waiters_fail(&disk->waiters, false,
                       &(struct error){"the server has lost files, and is writing them anew"});
}

/* Between turns the keyspace may be replaced or evicted, so each turn finds it by its id. */
static struct keyspace *find_keyspace(struct lost_files *lost)
{
    const struct keyspaces *keyspaces = &lost->disk->index->keyspaces;
    struct keyspace *keyspace = keyspaces_next(keyspaces, NULL);
    while (keyspace && keyspace->info.id < lost->keyspace_id)
        keyspace = keyspaces_next(keyspaces, keyspace);
    bool goes_on = keyspace && keyspace->info.id == lost->keyspace_id && lost->walk.tree;
    lost->walk.tree = goes_on ? &keyspace->tree : NULL;
    return keyspace;
}

static void settle_some(struct resumable *job, struct scheduler *scheduler)
{
    struct lost_files *lost = CONTAINER_OF(job, struct lost_files, job);
    struct disk_tier *disk = lost->disk;
    struct keyspace *keyspace = find_keyspace(lost);
    for (; keyspace && scheduler_has_budget(scheduler); scheduler_spend(scheduler, 1)) {
        if (!lost->walk.tree) {
            lost->keyspace_id = keyspace->info.id;
            lost->keyspace_has_loss = false;
            commit_queue_save_layout(&disk->commits, keyspace);
            scope_walk_tree(&lost->walk, &keyspace->tree);
        }
        if (scope_walk_step(&lost->walk))
            continue;
        /* A durable object does not know who put it, and until now a put could find a lost one. */
        if (lost->keyspace_has_loss)
            put_receipts_note_loss(disk->writes.receipts, keyspace);
        lost->keyspace_id++;
        keyspace = keyspaces_next(&disk->index->keyspaces, keyspace);
    }
    /* A node that waits in `unfreed` to lose its record would not get a new one. */
    if (keyspace || disk->index->unfreed.count > 0) {
        scheduler_add(scheduler, job);
        return;
    }
    config_warn(disk->config,
                "rebuilt the lost files: %" PRIu64
                " objects are written anew from RAM, and %" PRIu64 " are gone",
                lost->rewritten_count, lost->dropped_count);
    disk->config->disk->lost = (struct disk_loss){0};
    fail_flushes(disk);
}

bool lost_files_settle(struct lost_files *lost)
{
    struct disk_tier *disk = lost->disk;
    /* The commit job sets `lost`, so it is read only between commits. */
    if (lost->job.is_listed || disk->commits.running || !disk_has_lost_data(disk->config->disk))
        return lost->job.is_listed;
    *lost = (struct lost_files){.disk = disk,
                                .job.step = settle_some,
                                .walk = {.visit = settle_node, .index = disk->index}};
    put_receipts_save_all(disk->writes.receipts);
    fail_flushes(disk);
    scheduler_add(disk->commits.scheduler, &lost->job);
    return true;
}
