/*
 * Rebuilds the index and the disk's free space from the records. They come in the order of their
 * hashes, so every link leads to a cache miss; each step works on batches, whose misses overlap.
 */
#include "storage/recovery/recovery.h"

#include "keys/sizes.h"
#include "storage/disk/pin_ends.h"
#include "storage/ops/pin_cover.h"
#include "storage/ops/pin_limits.h"
#include "storage/recovery/free_extents.h"

#include <inttypes.h>

/* How far ahead of their use things are prefetched. */
#define OBJECTS_AHEAD 16
#define ANCESTORS_AHEAD 2048 /* the policy walks a whole prompt when it meets its leaf */

struct recovery {
    struct disk_tier *disk;
    struct keyspace *keyspace; /* of the last record */
    struct u64_array nodes;    /* a reference to each that has a record, in key order */
    size_t linked_count;       /* the others are of one keyspace, and not yet in its tree */
    struct u64_array parents;  /* for each of the others: its parent hash's length, and that hash */
    size_t next_node;          /* the first that is not before the last object */
    struct u64_array objects;  /* with I/O references: the sequence above the handle */
    unsigned sequence_shift;   /* makes every sequence fit */
    struct u64_array extents;
    uint64_t dropped;
    uint64_t stranded; /* objects on drives that are not there, or beyond a file's end */
    uint64_t unpinned;
    uint64_t ended_pins; /* named ones, for the same reason */
};

static void *item_at(const struct recovery *recovery, const struct u64_array *list, size_t index)
{
    return handle_item(recovery->disk->index->arena, (handle_t)list->all[index]);
}

static size_t words_for(size_t bytes)
{
    return round_up(bytes, sizeof(uint64_t)) / sizeof(uint64_t);
}

static enum cairn_status restore_layout(struct recovery *recovery,
                                        const struct stored_record *record, struct error *error)
{
    struct disk_tier *disk = recovery->disk;
    struct layout *layout;
    size_t count = record->sizes.bytes / sizeof(struct cairn_shard_size);
    if (record->tenant.bytes > TENANT_NAME_BYTES_MAX || count > LAYOUT_SLOTS_MAX ||
        (record->tenant.bytes > 0 && memchr(record->tenant.data, 0, record->tenant.bytes)))
        return CAIRN_CORRUPT;
    struct tenant *tenant = tenants_get(&disk->index->tenants, record->tenant);
    if (!tenant)
        return CAIRN_NO_MEMORY;
    enum cairn_status status = layout_parse((const char *)record->layout_json.data,
                                            record->layout_json.bytes, &layout, error);
    if (status != CAIRN_OK)
        return status;
    /* Damage has brought back the record that the layout had before it was dropped. */
    struct keyspace *older = keyspaces_find(&disk->index->keyspaces, tenant, &layout->fingerprint);
    if (older) {
        disk_tier_remove_keyspace(disk, older);
        recovery->dropped++;
    }
    struct keyspace *keyspace =
        keyspace_create(&disk->index->keyspaces, tenant, record->keyspace_id, layout);
    if (!keyspace)
        return CAIRN_NO_MEMORY;
    struct cairn_shard_size sizes[LAYOUT_SLOTS_MAX];
    struct reader in = reader_of(record->sizes);
    read_into(&in, sizes, record->sizes.bytes);
    bool changed;
    if (keyspace_declare(&disk->index->keyspaces, keyspace, sizes, count, &changed, error) !=
        CAIRN_OK) {
        keyspace_retire(&disk->index->keyspaces, keyspace, MISS_EVICTED);
        return CAIRN_CORRUPT;
    }
    disk_tier_adopt_keyspace(disk, keyspace);
    tenant->info.max_age_s = record->tenant_max_age_s;
    keyspace->last_use = 0;
    return CAIRN_OK;
}

static enum cairn_status restore_node(struct recovery *recovery, const struct stored_record *record)
{
    struct disk_tier *disk = recovery->disk;
    const struct layout *layout = recovery->keyspace->layout;
    uint32_t end_token = record->end_token;
    if (layout->step_tokens == 0 || end_token == 0 || end_token > TOKENS_MAX ||
        end_token % layout->unit_tokens != 0 ||
        (end_token > layout->step_tokens) != (record->parent_hash.bytes > 0))
        return CAIRN_CORRUPT;
    struct slice parent = record->parent_hash;
    struct node *node = node_create(disk->index, recovery->keyspace, record->hash);
    uint64_t *note = u64_array_extend(&recovery->parents, 1 + words_for(parent.bytes));
    u64_array_add(&recovery->nodes, handle_of(node));
    if (!node || !note || recovery->nodes.failed)
        return CAIRN_NO_MEMORY;
    node->end_token = end_token;
    if (disk->index->policy->restore)
        disk->index->policy->restore(disk->index->policy, node, record->saved_use);
    note[0] = parent.bytes;
    if (parent.bytes > 0)
        memcpy(note + 1, parent.data, parent.bytes);
    return CAIRN_OK;
}

static void remove_node_record(struct disk_tier *disk, const struct node *node)
{
    struct record_key key = node_record_key(node);
    commit_queue_remove_key(&disk->commits, record_key_slice(&key));
}

/* `parent` is NULL if the tree lacked it. False without memory. */
static bool attach(struct recovery *recovery, struct node *node, struct node *parent,
                   struct slice parent_hash)
{
    uint32_t step = node_keyspace(node)->layout->step_tokens;
    /* Only damage can cause this, but a cycle in the tree would hang the server. */
    if (parent && parent->end_token != 0 &&
        parent->end_token != (node->end_token - 1) / step * step) {
        remove_node_record(recovery->disk, node);
        recovery->dropped++;
        node->end_token = 0;
        node_count_unlinked(node, true);
        node->policy = (struct policy_entry){0};
        return true;
    }
    if (parent)
        node_ref(parent);
    else if (!(parent = node_get(recovery->disk->index, node_keyspace(node), parent_hash)))
        return false;
    node_add_child(parent, node);
    node_unref(recovery->disk->index, parent);
    return true;
}

static size_t take_nodes(const struct recovery *recovery, size_t first, struct node **nodes)
{
    size_t count = MIN(TREE_BATCH_MAX, recovery->nodes.count - first);
    for (size_t i = 0; i < count; i++)
        nodes[i] = item_at(recovery, &recovery->nodes, first + i);
    return count;
}

static bool attach_parents(struct recovery *recovery, const struct tree *tree)
{
    const uint64_t *note = recovery->parents.all;
    for (size_t first = recovery->linked_count, count; first < recovery->nodes.count;
         first += count) {
        struct node *nodes[TREE_BATCH_MAX];
        struct node *parents[TREE_BATCH_MAX];
        struct slice hashes[TREE_BATCH_MAX];
        count = take_nodes(recovery, first, nodes);
        for (size_t i = 0; i < count; i++, note += 1 + words_for(note[0])) {
            hashes[i] = (struct slice){(const uint8_t *)(note + 1), note[0]};
            node_prefetch(nodes[i]);
        }
        tree_find_batch(tree, hashes, count, parents);
        for (size_t i = 0; i < count; i++) {
            if (hashes[i].bytes > 0 && !attach(recovery, nodes[i], parents[i], hashes[i]))
                return false;
        }
    }
    return true;
}

/* After a keyspace's last node record. False without memory. */
static bool link_nodes(struct recovery *recovery)
{
    if (recovery->linked_count == recovery->nodes.count)
        return true;
    struct tree *tree =
        &node_keyspace(item_at(recovery, &recovery->nodes, recovery->linked_count))->tree;
    if (!tree_create_table(tree, recovery->nodes.count - recovery->linked_count))
        return false;
    for (size_t first = recovery->linked_count, count; first < recovery->nodes.count;
         first += count) {
        struct node *nodes[TREE_BATCH_MAX];
        count = take_nodes(recovery, first, nodes);
        tree_link_batch(tree, nodes, count);
    }
    bool attached = attach_parents(recovery, tree);
    recovery->linked_count = recovery->nodes.count;
    u64_array_free(&recovery->parents);
    return attached;
}

/* Like node_get(). Objects come in the order of the nodes, so a linked one needs no search. */
static struct node *node_of_object(struct recovery *recovery, struct slice hash)
{
    for (; recovery->next_node < recovery->nodes.count; recovery->next_node++) {
        struct node *node = item_at(recovery, &recovery->nodes, recovery->next_node);
        if (node_keyspace(node)->info.id < recovery->keyspace->info.id)
            continue;
        int order =
            node_keyspace(node) != recovery->keyspace
                ? 1
                : memcmp(node_hash(node).data, hash.data, MIN(node->hash_bytes, hash.bytes));
        if (order == 0 && node->hash_bytes == hash.bytes) {
            node_ref(node);
            return node;
        }
        if (order > 0 || (order == 0 && node->hash_bytes > hash.bytes))
            break;
    }
    return node_get(recovery->disk->index, recovery->keyspace, hash);
}

static void list_object(struct recovery *recovery, struct object *object, uint64_t sequence)
{
    struct u64_array *list = &recovery->objects;
    for (; sequence >> recovery->sequence_shift > UINT32_MAX; recovery->sequence_shift++) {
        for (size_t i = 0; i < list->count; i++)
            list->all[i] = list->all[i] >> 33 << 32 | (handle_t)list->all[i];
    }
    u64_array_add(list, sequence >> recovery->sequence_shift << 32 | handle_of(object));
}

static bool find_group(const struct layout *layout, uint32_t slot, uint32_t *group)
{
    for (*group = 0; *group < layout->group_count; ++*group) {
        if (slot < layout->groups[*group].first_slot + layout->groups[*group].shards)
            return true;
    }
    return false;
}

static enum cairn_status restore_object(struct recovery *recovery,
                                        const struct stored_record *record)
{
    struct disk_tier *disk = recovery->disk;
    struct keyspace *keyspace = recovery->keyspace;
    uint32_t group;
    if (!find_group(keyspace->layout, record->slot, &group) ||
        !size_is_storable(&keyspace->layout->groups[group], keyspace->sizes[record->slot],
                          record->bytes))
        return CAIRN_CORRUPT;
    struct node *node = node_of_object(recovery, record->hash);
    struct object *object =
        object_create(disk->index, group, record->slot, record->bytes, record->origin);
    if (!node || !object || !object_insert(disk->index, node, object))
        return CAIRN_NO_MEMORY;
    node_unref(disk->index, node);
    object->digest = checksums_digest(record->checksums.data, record->bytes);
    disk->index->sequence = MAX(disk->index->sequence, record->sequence);
    disk->index->newest_recovered_s = MAX(disk->index->newest_recovered_s, object->stored_at_s);
    keyspace->last_use = MAX(keyspace->last_use, record->sequence);
    if (!record_extents(record, &object->disk))
        return CAIRN_NO_MEMORY;
    list_object(recovery, object, record->sequence);
    free_extents_note(&recovery->extents, object);
    return CAIRN_OK;
}

static bool has_room_for(const struct recovery *recovery, const struct pin_growth *growth)
{
    return pin_limits_check(recovery->disk, recovery->keyspace->info.tenant, growth,
                            &(struct error){0}) == CAIRN_OK;
}

/* These three are false for a record that must go. That is no damage: a crash may have come before
 * the object was written. */
static bool restore_pin(struct recovery *recovery, const struct node *node, uint32_t slot)
{
    struct object *object = node_find_object(node, slot);
    struct pin_growth growth = {0};
    if (!object)
        return false;
    pin_growth_count(&growth, recovery->disk, object, true);
    if (has_room_for(recovery, &growth))
        disk_tier_count_pin(recovery->disk, object, true);
    recovery->unpinned += !object->is_pinned;
    return object->is_pinned;
}

static bool restore_pin_end(struct recovery *recovery, struct node *node, uint64_t name)
{
    struct commit_queue *commits = &recovery->disk->commits;
    if (!has_room_for(recovery, &(struct pin_growth){.ends = 1}) ||
        !pin_ends_restore(commits, node, name))
        return false;
    pin_ends_settle(commits, node);
    return true;
}

/* A pin that a crash interrupted is undone: ops/pins.h. */
static bool restore_pin_record(struct recovery *recovery, const struct stored_record *record)
{
    struct keyspace *keyspace = recovery->keyspace;
    if (record->kind == RECORD_NAMED_PIN)
        return named_pin_restore(recovery->disk, keyspace, record, &recovery->ended_pins);
    if (record->kind == RECORD_UNFINISHED_PIN)
        keyspace->unfinished_pin = record->pin_tag;
    if (record->kind == RECORD_UNFINISHED_PIN ||
        (record->pin_tag != 0 && record->pin_tag == keyspace->unfinished_pin))
        return false;
    struct node *node = tree_find(&keyspace->tree, record->hash);
    return node && (record->kind == RECORD_PIN ? restore_pin(recovery, node, record->slot)
                                               : restore_pin_end(recovery, node, record->pin));
}

/* Records come sorted by keyspace, so this seldom has to search. */
static bool find_keyspace(struct recovery *recovery, uint64_t id)
{
    struct keyspace *keyspace = recovery->keyspace;
    if (!keyspace || keyspace->info.id > id)
        keyspace = keyspaces_next(&recovery->disk->index->keyspaces, NULL);
    while (keyspace && keyspace->info.id < id)
        keyspace = keyspaces_next(&recovery->disk->index->keyspaces, keyspace);
    recovery->keyspace = keyspace;
    return keyspace && keyspace->info.id == id;
}

static enum cairn_status restore(void *context, struct slice key, struct slice value,
                                 struct error *error)
{
    struct recovery *recovery = context;
    struct stored_record record;
    enum cairn_status status = CAIRN_CORRUPT;
    bool parsed = record_parse(&record, key, value);
    bool continues_nodes = record.kind == RECORD_NODE && recovery->keyspace &&
                           recovery->keyspace->info.id == record.keyspace_id;
    if (parsed && !continues_nodes && !link_nodes(recovery))
        return FAIL_NO_MEMORY(error);
    if (parsed && record_is_cut_off(&record, recovery->disk->config->disk)) {
        commit_queue_remove_key(&recovery->disk->commits, key);
        recovery->stranded++;
        return CAIRN_OK;
    }
    bool is_of_pin = record.kind == RECORD_UNFINISHED_PIN || record.kind >= RECORD_PIN;
    if (parsed && is_of_pin && find_keyspace(recovery, record.keyspace_id)) {
        if (!restore_pin_record(recovery, &record))
            commit_queue_remove_key(&recovery->disk->commits, key);
        return CAIRN_OK;
    }
    if (parsed && record.kind == RECORD_LAYOUT)
        status = restore_layout(recovery, &record, error);
    else if (parsed && find_keyspace(recovery, record.keyspace_id))
        status = record.kind == RECORD_NODE ? restore_node(recovery, &record)
                                            : restore_object(recovery, &record);
    if (status == CAIRN_NO_MEMORY)
        return FAIL_NO_MEMORY(error);
    if (status != CAIRN_OK) {
        commit_queue_remove_key(&recovery->disk->commits, key);
        recovery->dropped++;
    }
    return CAIRN_OK;
}

static void prefetch_for_adoption(const struct recovery *recovery, size_t index)
{
    const struct u64_array *list = &recovery->objects;
    if (index + OBJECTS_AHEAD < list->count)
        object_prefetch(item_at(recovery, list, index + OBJECTS_AHEAD));
    if (index < list->count)
        node_prefetch(object_node(item_at(recovery, list, index)));
}

/* In the order of the puts, in which a node's ancestors are mostly its neighbours. */
static void adopt_objects(struct recovery *recovery)
{
    struct disk_tier *disk = recovery->disk;
    size_t count = recovery->objects.count;
    for (size_t i = 0; i < count; i++) {
        prefetch_for_adoption(recovery, i + OBJECTS_AHEAD);
        struct object *object = item_at(recovery, &recovery->objects, i);
        write_queue_set_state(&disk->writes, object, DISK_DURABLE);
        commit_queue_adopt_object(&disk->commits, object);
        object_io_unref(disk->index, object);
        recovery->objects.all[i] = object->node; /* all that the second pass needs */
    }
    for (size_t i = count; i-- > 0;) {
        if (i >= ANCESTORS_AHEAD)
            node_prefetch(item_at(recovery, &recovery->objects, i - ANCESTORS_AHEAD));
        index_note_use(disk->index, (struct use){.kind = USE_RECOVERED,
                                                 .node = item_at(recovery, &recovery->objects, i)});
    }
}

static enum cairn_status finish(struct recovery *recovery, struct error *error)
{
    if (!link_nodes(recovery) || !u64_array_sort(&recovery->objects, 32) ||
        !free_extents_find(recovery->disk, &recovery->objects, &recovery->extents,
                           &recovery->dropped))
        return FAIL_NO_MEMORY(error);
    adopt_objects(recovery);
    for (struct keyspace *keyspace = NULL;
         (keyspace = keyspaces_next(&recovery->disk->index->keyspaces, keyspace));)
        keyspace->unfinished_pin = 0;
    for (size_t i = 0; i < recovery->nodes.count; i++) {
        struct node *node = item_at(recovery, &recovery->nodes, i);
        if (node->end_token != 0 && node->record_refs == 0)
            remove_node_record(recovery->disk, node);
        node_unref(recovery->disk->index, node);
    }
    return CAIRN_OK;
}

enum cairn_status recovery_run(struct disk_tier *disk, struct error *error)
{
    struct recovery recovery = {.disk = disk};
    disk->index->sequence = MAX(disk->index->sequence, disk->config->disk->last_sequence);
    enum cairn_status status =
        disk->config->disk->scan(disk->config->disk, restore, &recovery, error);
    if (status == CAIRN_OK)
        status = finish(&recovery, error);
    u64_array_free(&recovery.nodes);
    u64_array_free(&recovery.parents);
    u64_array_free(&recovery.objects);
    u64_array_free(&recovery.extents);
    if (recovery.dropped > 0)
        config_warn(disk->config, "dropped %" PRIu64 " damaged records", recovery.dropped);
    if (recovery.stranded > 0)
        config_warn(disk->config, "dropped %" PRIu64 " objects whose drive is missing or cut short",
                    recovery.stranded);
    if (recovery.unpinned > 0)
        config_warn(disk->config,
                    "unpinned %" PRIu64 " objects, for which the limits are now too low",
                    recovery.unpinned);
    if (recovery.ended_pins > 0)
        config_warn(disk->config,
                    "ended %" PRIu64 " named pins, for which the limits are now too low",
                    recovery.ended_pins);
    disk->index->keyspaces.use_count = disk->index->sequence;
    disk->stats->damaged_objects = recovery.dropped + recovery.stranded;
    disk->stats->recovered_objects = disk->index->object_count;
    if (status != CAIRN_OK)
        return status;
    disk->writes.receipts = put_receipts_open(disk->config);
    if (!disk->writes.receipts)
        return FAIL_NO_MEMORY(error);
    /* Nothing tells whose objects the damage took. */
    if (disk->config->disk->has_damage || disk->stats->damaged_objects > 0)
        put_receipts_note_loss(disk->writes.receipts, NULL);
    return CAIRN_OK;
}
