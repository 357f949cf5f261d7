/* Rebuilds the index and the disk's free space from the records. */
#include "storage/recovery.h"

#include "storage/index.h"
#include "storage/journal.h"
#include "storage/spaces.h"

#include <inttypes.h>

struct recovery {
    struct store *store;
    struct space *space;   /* of the last record */
    struct writer nodes;   /* struct node *: a reference to each that has a record */
    struct writer objects; /* struct recovered */
    uint64_t dropped;
    uint64_t stranded; /* objects on drives that are not there */
};

struct recovered {
    uint64_t order; /* what the list is being sorted by */
    uint64_t end_page;
    struct object *object; /* pinned */
};

static enum cairn_status restore_layout(struct recovery *recovery, const struct record *record,
                                        struct error *error)
{
    struct store *store = recovery->store;
    struct layout *layout;
    size_t count = record->sizes.bytes / sizeof(struct cairn_shard_size);
    if (record->tenant.bytes > 0 || count > LAYOUT_SLOTS_MAX)
        return CAIRN_CORRUPT;
    enum cairn_status status = layout_parse((const char *)record->layout_json.data,
                                            record->layout_json.bytes, &layout, error);
    if (status != CAIRN_OK)
        return status;
    if (store_find(store, &layout->fingerprint)) {
        layout_free(layout);
        return CAIRN_CORRUPT;
    }
    struct space *space = space_create(store, record->space_id, layout);
    if (!space)
        return CAIRN_NO_MEMORY;
    struct cairn_shard_size sizes[LAYOUT_SLOTS_MAX];
    struct reader in = reader_of(record->sizes);
    read_into(&in, sizes, record->sizes.bytes);
    bool changed;
    if (space_declare(space, sizes, count, &changed, error) != CAIRN_OK) {
        space_destroy(store, space);
        return CAIRN_CORRUPT;
    }
    space->record_charge = layout_charge_bytes(layout);
    store->disk.used_bytes += space->record_charge;
    return CAIRN_OK;
}

static enum cairn_status restore_node(struct recovery *recovery, const struct record *record)
{
    struct store *store = recovery->store;
    const struct layout *layout = recovery->space->layout;
    uint32_t end_token = record->end_token;
    if (layout->step_tokens == 0 || end_token == 0 || end_token > TOKENS_MAX ||
        end_token % layout->unit_tokens != 0 ||
        (end_token > layout->step_tokens) != (record->parent_hash.bytes > 0))
        return CAIRN_CORRUPT;
    struct node *node = node_get(store, recovery->space, record->hash);
    struct node *parent =
        record->parent_hash.bytes ? node_get(store, recovery->space, record->parent_hash) : NULL;
    write_raw(&recovery->nodes, &node, sizeof(struct node *));
    if (!node || (record->parent_hash.bytes && !parent) || recovery->nodes.failed)
        return CAIRN_NO_MEMORY;
    if (parent != node)
        node_place(store, node, parent, end_token);
    if (parent != node && store->policy->restore)
        store->policy->restore(store->policy, node, record->saved_use);
    node_unref(store, parent);
    return parent != node ? CAIRN_OK : CAIRN_CORRUPT;
}

static bool find_group(const struct layout *layout, uint32_t slot, uint32_t *group)
{
    for (*group = 0; *group < layout->group_count; ++*group) {
        if (slot < layout->groups[*group].first_slot + layout->groups[*group].shards)
            return true;
    }
    return false;
}

static enum cairn_status restore_object(struct recovery *recovery, const struct record *record)
{
    struct store *store = recovery->store;
    struct space *space = recovery->space;
    uint32_t group;
    if (!find_group(space->layout, record->slot, &group) ||
        (space->layout->groups[group].kind != GROUP_BLOB &&
         (record->bytes == 0 || record->bytes != space->sizes[record->slot])))
        return CAIRN_CORRUPT;
    struct node *node = node_get(store, space, record->hash);
    struct object *object = object_create(store, group, record->slot, record->bytes);
    if (!node || !object || !object_insert(store, node, object))
        return CAIRN_NO_MEMORY;
    node_unref(store, node);
    object->digest = checksums_digest(record->checksums.data, record->bytes);
    object->stored_at_s = (uint32_t)record->stored_at_s;
    object_set_disk_state(store, object, DISK_DURABLE);
    store->sequence = MAX(store->sequence, record->sequence);
    struct recovered entry = {.order = UINT64_MAX - record->sequence, .object = object};
    write_raw(&recovery->objects, &entry, sizeof entry);
    return record_extents(record, &object->disk) && !recovery->objects.failed ? CAIRN_OK
                                                                              : CAIRN_NO_MEMORY;
}

/* Records come sorted by space, so this seldom has to search. */
static bool find_space(struct recovery *recovery, uint64_t id)
{
    struct space *space = recovery->space;
    if (!space || space->facts.id > id)
        space = recovery->store->spaces;
    while (space && space->facts.id < id)
        space = store_next_space(recovery->store, space);
    recovery->space = space;
    return space && space->facts.id == id;
}

static enum cairn_status restore(void *context, struct slice key, struct slice value,
                                 struct error *error)
{
    struct recovery *recovery = context;
    struct record record;
    enum cairn_status status = CAIRN_CORRUPT;
    bool parsed = record_parse(&record, key, value);
    if (parsed && !recovery->store->disk.placement.drives[record.drive]) {
        journal_forget_key(recovery->store, key);
        recovery->stranded++;
        return CAIRN_OK;
    }
    if (parsed && record.kind == RECORD_LAYOUT)
        status = restore_layout(recovery, &record, error);
    else if (parsed && find_space(recovery, record.space_id))
        status = record.kind == RECORD_NODE ? restore_node(recovery, &record)
                                            : restore_object(recovery, &record);
    if (status == CAIRN_NO_MEMORY)
        return FAIL_NO_MEMORY(error);
    if (status != CAIRN_OK) {
        journal_forget_key(recovery->store, key);
        recovery->dropped++;
    }
    return CAIRN_OK;
}

static void forget_place(struct store *store, const struct node *node)
{
    struct record_key key = node_record_key(node);
    journal_forget_key(store, record_key_slice(&key));
}

/* Only damage can cause this, but a cycle in the tree would hang the server. */
static void unplace_if_astray(struct recovery *recovery, struct node *node)
{
    struct node *parent = node_parent(node);
    uint32_t step = node_space(node)->layout->step_tokens;
    if (!parent || parent->end_token == 0 ||
        parent->end_token == (node->end_token - 1) / step * step)
        return;
    forget_place(recovery->store, node);
    recovery->dropped++;
    node->end_token = 0;
    node->parent = 0;
    node->policy = (struct policy_entry){0};
    node_unref(recovery->store, parent);
}

static int compare_order(const void *left, const void *right)
{
    uint64_t a = ((const struct recovered *)left)->order;
    uint64_t b = ((const struct recovered *)right)->order;
    return (a > b) - (a < b);
}

static struct recovered *sorted(struct writer *list, size_t *count)
{
    *count = list->bytes / sizeof(struct recovered);
    if (*count > 0)
        qsort(list->data, *count, sizeof(struct recovered), compare_order);
    return (struct recovered *)(void *)list->data;
}

static void free_range(struct store *store, uint64_t first_page, uint64_t end_page)
{
    for (uint64_t pages; first_page < end_page; first_page += pages) {
        struct allocator *drive = store->disk.placement.drives[first_page / DRIVE_PAGES];
        pages = MIN(end_page - first_page, DRIVE_PAGES - first_page % DRIVE_PAGES);
        if (!drive)
            continue;
        /* A crash leaves extents that were written but never recorded. */
        store->config.disk->discard_extent(store->config.disk, first_page * PAGE_BYTES,
                                           pages * PAGE_BYTES);
        allocator_give(drive, first_page, pages);
    }
}

/* Lists the extents of the objects that are still in the index. */
static void list_extents(const struct recovered *objects, size_t count, struct writer *list)
{
    list->bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const struct object *object = objects[i].object;
        for (uint32_t k = 0; object->node && k < extent_list_count(&object->disk); k++) {
            struct extent extent = extent_list_items(&object->disk)[k];
            struct recovered entry = {extent.first_page, (uint64_t)extent.first_page + extent.pages,
                                      objects[i].object};
            write_raw(list, &entry, sizeof entry);
        }
    }
}

/* Drops the objects that claim pages of another. False if there were any. */
static bool check_overlaps(struct recovery *recovery, const struct recovered *extents, size_t count)
{
    uint64_t dropped = recovery->dropped;
    uint64_t end_page = 0;
    for (size_t i = 0; i < count; i++) {
        struct object *object = extents[i].object;
        if (extents[i].order >= end_page) {
            end_page = extents[i].end_page;
        } else if (object->node) {
            /* Its pages are not its to free, and without them it is charged as inline. */
            extent_list_clear(&object->disk);
            recovery->store->disk.used_bytes += object_charge_bytes(object->bytes, true) -
                                                object_charge_bytes(object->bytes, false);
            object_remove(recovery->store, object);
            recovery->dropped++;
        }
    }
    return recovery->dropped == dropped;
}

static bool find_free_space(struct recovery *recovery, const struct recovered *objects,
                            size_t object_count)
{
    struct store *store = recovery->store;
    struct writer list = {0};
    const struct recovered *extents;
    size_t count;
    do {
        list_extents(objects, object_count, &list);
        extents = sorted(&list, &count);
    } while (!check_overlaps(recovery, extents, count));
    uint64_t end_page = 0;
    for (size_t i = 0; i < count && !list.failed; i++) {
        free_range(store, end_page, extents[i].order);
        end_page = extents[i].end_page;
    }
    bool listed = !list.failed;
    if (listed)
        free_range(store, end_page, DRIVES_MAX * DRIVE_PAGES);
    writer_free(&list);
    return listed;
}

static enum cairn_status finish(struct recovery *recovery, struct error *error)
{
    struct store *store = recovery->store;
    struct node **nodes = (struct node **)(void *)recovery->nodes.data;
    size_t node_count = recovery->nodes.bytes / sizeof(struct node *);
    for (size_t i = 0; i < node_count; i++)
        unplace_if_astray(recovery, nodes[i]);

    size_t count;
    const struct recovered *newest_first = sorted(&recovery->objects, &count);
    store->is_scanning = false;
    for (size_t i = 0; i < count; i++) {
        journal_adopt_object(store, newest_first[i].object);
        store->policy->enter(store->policy, newest_first[i].object, TIER_DISK);
    }
    for (size_t i = 0; i < count; i++) {
        const struct object *object = newest_first[i].object;
        note_use(store,
                 (struct use){USE_RECOVERED, object_node(object), object->group, object->slot});
    }
    for (size_t i = 0; i < node_count; i++) {
        if (nodes[i]->end_token != 0 && nodes[i]->record_refs == 0)
            forget_place(store, nodes[i]);
        node_unref(store, nodes[i]);
    }
    bool found = find_free_space(recovery, newest_first, count);
    for (size_t i = 0; i < count; i++)
        object_unpin(store, newest_first[i].object);
    return found ? CAIRN_OK : FAIL_NO_MEMORY(error);
}

enum cairn_status recover(struct store *store, struct error *error)
{
    struct recovery recovery = {store};
    store->is_scanning = true;
    enum cairn_status status =
        store->config.disk->scan(store->config.disk, restore, &recovery, error);
    if (status == CAIRN_OK)
        status = finish(&recovery, error);
    writer_free(&recovery.nodes);
    writer_free(&recovery.objects);
    if (recovery.dropped > 0)
        store_warn(store, "dropped %" PRIu64 " damaged records", recovery.dropped);
    if (recovery.stranded > 0)
        store_warn(store, "dropped %" PRIu64 " objects whose drive is missing", recovery.stranded);
    store->stats.damaged_objects = recovery.dropped + recovery.stranded;
    store->stats.recovered_objects = store->stats.objects;
    return status;
}
