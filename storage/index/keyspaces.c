/* The keyspaces of a store. */
#include "storage/index/keyspaces.h"

#include "base/xxh3.h"
#include "keys/sizes.h"

#include <assert.h>

static void count_shards(const struct keyspaces *keyspaces, struct keyspace *keyspace)
{
    keyspace->groups = (struct group_masks){0};
    for (uint32_t i = 0; i < keyspace->layout->group_count; i++) {
        const struct group *group = &keyspace->layout->groups[i];
        keyspace->shards_needed[i] = 0;
        for (uint32_t shard = 0; shard < group->shards; shard++) {
            uint64_t bytes = keyspace->sizes[group->first_slot + shard];
            keyspace->shards_needed[i] += bytes != 0;
            if (bytes != SIZE_UNDECLARED)
                keyspace->largest_bytes[i] = MAX(keyspace->largest_bytes[i], bytes);
        }
        uint64_t bit = keyspace->shards_needed[i] > 0 ? group_bit(i) : 0;
        keyspace->groups.all |= bit;
        if (group->kind == GROUP_ATTENTION)
            keyspace->groups.attention |= bit;
        else if (group->kind == GROUP_RECURRENT)
            keyspace->groups.snapshot |= bit;
        else if (group->kind != GROUP_BLOB)
            keyspace->groups.window |= bit;
    }
    if (keyspaces->policy->resize)
        keyspaces->policy->resize(keyspace);
}

struct keyspace *keyspace_create(struct keyspaces *keyspaces, struct tenant *tenant, uint64_t id,
                                 struct layout *layout)
{
    struct keyspace *keyspace = malloc(sizeof *keyspace);
    uint64_t *sizes = sizes_create(layout);
    if (keyspace && sizes) {
        *keyspace = (struct keyspace){
            .info = {.id = id, .tenant = tenant, .layout = layout, .sizes = sizes},
            .layout = layout,
            .sizes = sizes,
            /* It may have been purged and dropped since a put began. */
            .purge_sequence = tenant->tombstones.dropped_sequence,
            .delete_sequence = tenant->tombstones.dropped_sequence,
            .oldest_s = UINT32_MAX,
            .last_use = ++keyspaces->use_count,
            .is_successor = tenant->has_dropped_keyspace,
            .key = {tenant->number, layout->fingerprint}};
        HASH_ADD(by_key, keyspaces->by_key, key, sizeof keyspace->key, keyspace);
    }
    if (!keyspace || !sizes || !HASH_WAS_ADDED(keyspace->by_key)) {
        free(keyspace);
        free(sizes);
        layout_free(layout);
        return NULL;
    }
    tree_init(&keyspace->tree, keyspaces->arena, keyspace, layout->group_count, keyspaces->seed);
    count_shards(keyspaces, keyspace);
    keyspaces->last_id = MAX(keyspaces->last_id, id);
    TAILQ_INSERT_TAIL(&keyspaces->live, keyspace, in_store);
    LIST_INSERT_HEAD(&tenant->keyspaces, keyspace, in_tenant);
    tenant->info.layouts++;
    keyspaces->count++;
    return keyspace;
}

struct keyspace *keyspace_create_replacement(struct keyspaces *keyspaces, struct keyspace *old)
{
    struct layout *layout = layout_share(old->layout);
    struct keyspace *keyspace = keyspace_create(keyspaces, old->info.tenant, old->info.id, layout);
    if (!keyspace)
        return NULL;
    TAILQ_REMOVE(&keyspaces->live, keyspace, in_store);
    TAILQ_INSERT_BEFORE(old, keyspace, in_store);
    memcpy(keyspace->sizes, old->sizes, layout->slot_count * sizeof *old->sizes);
    count_shards(keyspaces, keyspace);
    keyspace->totals = old->totals;
    keyspace->last_use = old->last_use;
    keyspace->is_successor = old->is_successor;
    keyspace->record_charge = old->record_charge;
    keyspace->record_stale = old->record_stale;
    if (old->has_writer)
        keyspace_count_writer(keyspaces, keyspace);
    return keyspace;
}

void keyspace_retire(struct keyspaces *keyspaces, struct keyspace *keyspace, enum miss_cause cause)
{
    struct tenant *tenant = keyspace->info.tenant;
    assert(!keyspace->is_retired);
    keyspace->is_retired = keyspace->voids_puts = true;
    keyspace->retired_as = cause;
    removal_feed_end(keyspace->removal_feed);
    HASH_DELETE(by_key, keyspaces->by_key, keyspace);
    LIST_REMOVE(keyspace, in_tenant);
    TAILQ_REMOVE(&keyspaces->live, keyspace, in_store);
    TAILQ_INSERT_TAIL(&keyspaces->retired, keyspace, in_store);
    tenant->info.objects -= keyspace->info.objects;
    tenant->info.bytes -= keyspace->quota_bytes;
    tenant->info.layouts--;
    tenant->writer_keyspace_count -= keyspace->has_writer;
    keyspaces->count--;
    keyspaces->writer_count -= keyspace->has_writer;
}

static void free_extent_lists(struct node *node)
{
    for (uint32_t i = 0; i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        extent_list_clear(&object->ram);
        if (object->disk_state != DISK_QUEUED)
            extent_list_clear(&object->disk);
    }
}

void keyspace_destroy(struct keyspaces *keyspaces, struct keyspace *keyspace)
{
    assert(keyspace->is_retired);
    for (struct tree_cursor at = {.tree = &keyspace->tree}; tree_advance(&at);)
        free_extent_lists(at.node);
    TAILQ_REMOVE(&keyspaces->retired, keyspace, in_store);
    pin_table_clear(&keyspace->named_pins);
    tree_clear(&keyspace->tree);
    VECTOR_FREE(&keyspace->released.extents);
    free(keyspace->sizes);
    layout_free(keyspace->layout);
    free(keyspace);
}

enum cairn_status keyspace_declare(const struct keyspaces *keyspaces, struct keyspace *keyspace,
                                   const struct cairn_shard_size *sizes, size_t count,
                                   bool *changed, struct error *error)
{
    enum cairn_status status =
        sizes_declare(keyspace->layout, keyspace->sizes, sizes, count, changed, error);
    count_shards(keyspaces, keyspace);
    return status;
}

struct keyspace *keyspaces_find(const struct keyspaces *keyspaces, const struct tenant *tenant,
                                const struct fingerprint *fingerprint)
{
    struct keyspace_key key = {.tenant_number = tenant ? tenant->number : 0,
                               .fingerprint = *fingerprint};
    struct keyspace *keyspace;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is all set */
    HASH_FIND(by_key, keyspaces->by_key, &key, sizeof key, keyspace);
    return keyspace;
}

const struct keyspace_info *keyspace_info(const struct keyspace *keyspace)
{
    return &keyspace->info;
}

bool keyspace_needs_writers_open(const struct keyspace *keyspace)
{
    for (uint32_t i = 0; keyspace->is_successor && i < keyspace->layout->group_count; i++) {
        const struct group *group = &keyspace->layout->groups[i];
        for (uint32_t shard = 0; group->kind != GROUP_BLOB && shard < group->shards; shard++) {
            if (keyspace->sizes[group->first_slot + shard] == SIZE_UNDECLARED)
                return true;
        }
    }
    return !keyspace->has_writer;
}

bool keyspace_has_pins(const struct keyspace *keyspace)
{
    for (uint32_t i = 0; i < keyspace->layout->group_count; i++) {
        if (keyspace->group_usage[i].pinned_bytes > 0)
            return true;
    }
    return false;
}

void keyspace_count_writer(struct keyspaces *keyspaces, struct keyspace *keyspace)
{
    keyspace->has_writer = true;
    keyspace->info.tenant->writer_keyspace_count++;
    keyspaces->writer_count++;
}

static uint64_t tombstone_key(const struct keyspace *keyspace, uint32_t slot, struct slice hash)
{
    uint64_t seed = keyspace->tree.seed + keyspace->info.id * LAYOUT_SLOTS_MAX + slot;
    return XXH3_64bits_withSeed(hash.data, hash.bytes, seed);
}

void keyspace_note_delete(struct keyspace *keyspace, uint32_t slot, struct slice hash,
                          uint64_t sequence)
{
    keyspace->delete_sequence = sequence;
    tombstones_add(&keyspace->info.tenant->tombstones, tombstone_key(keyspace, slot, hash),
                   sequence);
}

void keyspace_note_purge(struct keyspace *keyspace, uint64_t sequence)
{
    keyspace->delete_sequence = keyspace->purge_sequence = sequence;
}

bool node_voids_put(const struct node *node, uint32_t slot, uint64_t start_sequence)
{
    const struct keyspace *keyspace = node_keyspace(node);
    if (keyspace->voids_puts)
        return true;
    return start_sequence < keyspace->delete_sequence &&
           (start_sequence < keyspace->purge_sequence ||
            tombstones_void(&keyspace->info.tenant->tombstones,
                            tombstone_key(keyspace, slot, node_hash(node)), start_sequence));
}

struct keyspace *tenant_draw_keyspace(const struct tenant *tenant, uint32_t random)
{
    uint64_t nodes = 0;
    struct keyspace *keyspace;
    LIST_FOREACH (keyspace, &tenant->keyspaces, in_tenant)
        nodes += keyspace->tree.node_count;
    uint64_t drawn = nodes * random >> 32;
    LIST_FOREACH (keyspace, &tenant->keyspaces, in_tenant) {
        if (drawn < keyspace->tree.node_count)
            break;
        drawn -= keyspace->tree.node_count;
    }
    return keyspace;
}
