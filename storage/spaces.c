/* The layouts that the store knows. */
#include "storage/spaces.h"

#include "keys/kinship.h"
#include "keys/sizes.h"
#include "storage/index.h"
#include "storage/journal.h"
#include "storage/records.h"
#include "storage/tenants.h"
#include "storage/watches.h"

#define LAYOUT_DISK_SHARE 4 /* their records take at most one part in this many */

static void count_shards(struct space *space)
{
    for (uint32_t i = 0; i < space->layout->group_count; i++) {
        const struct group *group = &space->layout->groups[i];
        space->shards_needed[i] = 0;
        for (uint32_t shard = 0; shard < group->shards; shard++) {
            uint64_t bytes = space->sizes[group->first_slot + shard];
            space->shards_needed[i] += bytes != 0;
            if (bytes != SIZE_UNDECLARED)
                space->largest_bytes[i] = MAX(space->largest_bytes[i], bytes);
        }
    }
    shape_update(space);
}

struct space *space_create(struct store *store, struct tenant *tenant, uint64_t id,
                           struct layout *layout)
{
    struct space *space = malloc(sizeof *space);
    uint64_t *sizes = sizes_create(layout);
    if (space && sizes) {
        *space = (struct space){.facts = {id, tenant, layout, sizes},
                                .layout = layout,
                                .sizes = sizes,
                                .family = layout_family(layout),
                                /* It may have been purged and dropped since a put began. */
                                .purge_sequence = store->tombstones.last_sequence,
                                .key = {tenant->number, layout->fingerprint}};
        HASH_ADD(by_key, store->spaces, key, sizeof space->key, space);
    }
    if (!space || !sizes || !HASH_WAS_ADDED(space->by_key)) {
        free(space);
        free(sizes);
        layout_free(layout);
        return NULL;
    }
    tree_init(&space->tree, store->arena, space, layout->group_count, store->config.seed);
    count_shards(space);
    store->last_space_id = MAX(store->last_space_id, id);
    LIST_INSERT_HEAD(&tenant->spaces, space, in_tenant);
    tenant->facts.layouts++;
    store->stats.layouts++;
    store->disk.layout_bytes += layout_charge_bytes(layout);
    return space;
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

void space_destroy(struct store *store, struct space *space)
{
    for (uint64_t position = 0; position != TREE_END;) {
        struct node *node = tree_next_bucket(&space->tree, &position);
        for (; node; node = node_next_in_bucket(node))
            free_extent_lists(node);
    }
    HASH_DELETE(by_key, store->spaces, space);
    LIST_REMOVE(space, in_tenant);
    space->facts.tenant->facts.layouts--;
    store->stats.layouts--;
    store->disk.layout_bytes -= layout_charge_bytes(space->layout);
    tree_clear(&space->tree);
    free(space->sizes);
    layout_free(space->layout);
    free(space);
}

enum cairn_status space_declare(struct space *space, const struct cairn_shard_size *sizes,
                                size_t count, bool *changed, struct error *error)
{
    enum cairn_status status =
        sizes_declare(space->layout, space->sizes, sizes, count, changed, error);
    count_shards(space);
    return status;
}

uint64_t space_groups(const struct space *space)
{
    uint64_t groups = 0;
    for (uint32_t i = 0; i < space->layout->group_count; i++)
        groups |= space->shards_needed[i] ? group_bit(i) : 0;
    return groups;
}

void space_each_node(struct store *store, struct space *space,
                     void (*visit)(struct store *store, struct node *node))
{
    for (uint64_t position = 0; position != TREE_END;) {
        struct node *node = tree_next_bucket(&space->tree, &position);
        if (node)
            node->refs++;
        while (node) {
            visit(store, node);
            struct node *next = node_next_in_bucket(node);
            if (next)
                next->refs++;
            node_unref(store, node);
            node = next;
        }
    }
}

struct space *store_find(const struct store *store, const struct tenant *tenant,
                         const struct fingerprint *fingerprint)
{
    struct space_key key = {tenant ? tenant->number : 0, *fingerprint};
    struct space *space;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is all set */
    HASH_FIND(by_key, store->spaces, &key, sizeof key, space);
    return space;
}

struct space *store_next_space(const struct store *store, const struct space *space)
{
    return space ? space->by_key.next : store->spaces;
}

const struct space_facts *space_facts(const struct space *space)
{
    return &space->facts;
}

static bool is_awaited(const struct store *store, const struct space *space)
{
    const struct waiter *waiter;
    TAILQ_FOREACH (waiter, &store->disk.waiters, link) {
        if (waiter->space == space)
            return true;
    }
    return space->watch_count > 0;
}

/* Its clients open it again by themselves. NULL takes any tenant's. */
static bool drop_oldest_empty_space(struct store *store, const struct tenant *tenant)
{
    for (struct space *space = store->spaces; space; space = store_next_space(store, space)) {
        if ((!tenant || space->facts.tenant == tenant) && space->tree.node_count == 0 &&
            !is_awaited(store, space)) {
            journal_forget_layout(store, space);
            space_destroy(store, space);
            return true;
        }
    }
    return false;
}

static enum cairn_status make_room_for(struct store *store, const struct tenant *tenant,
                                       const struct layout *layout, struct error *error)
{
    if (tenant->number != 0 && tenant->facts.layouts >= TENANT_SPACES_MAX &&
        !drop_oldest_empty_space(store, tenant))
        return FAIL(error, CAIRN_LIMIT,
                    "the tenant has its limit of %d layouts, and all have objects; purge one",
                    TENANT_SPACES_MAX);
    if (store->stats.layouts >= SPACES_MAX && !drop_oldest_empty_space(store, NULL))
        return FAIL(error, CAIRN_LIMIT,
                    "the server has its limit of %d layouts, and all have objects; purge one",
                    SPACES_MAX);
    while (store_has_disk(store) && store->disk.layout_bytes + layout_charge_bytes(layout) >
                                        store->disk.capacity_bytes / LAYOUT_DISK_SHARE) {
        if (!drop_oldest_empty_space(store, NULL))
            return FAIL(error, CAIRN_LIMIT,
                        "the layouts fill their share of the server's --disk, and all have "
                        "objects; purge one");
    }
    return CAIRN_OK;
}

enum cairn_status store_open(struct store *store, struct tenant *tenant, struct slice layout_json,
                             const struct cairn_shard_size *sizes, size_t size_count,
                             struct space **opened, struct error *error)
{
    struct layout *layout;
    enum cairn_status status =
        layout_parse((const char *)layout_json.data, layout_json.bytes, &layout, error);
    if (status != CAIRN_OK)
        return status;
    tenant = tenant ? tenant : store->tenants;
    struct space *space = store_find(store, tenant, &layout->fingerprint);
    bool is_new = !space;
    status = is_new ? make_room_for(store, tenant, layout, error) : CAIRN_OK;
    if (status != CAIRN_OK) {
        layout_free(layout);
        return status;
    }
    if (is_new)
        space = space_create(store, tenant, store->last_space_id + 1, layout);
    else
        layout_free(layout);
    if (!space)
        return FAIL_NO_MEMORY(error);
    bool changed = false;
    status = space_declare(space, sizes, size_count, &changed, error);
    if (status != CAIRN_OK && is_new)
        space_destroy(store, space);
    else if (is_new || changed)
        journal_record_layout(store, space);
    if (status == CAIRN_OK && changed)
        watches_note_space(store, space);
    *opened = status == CAIRN_OK ? space : NULL;
    return status;
}
