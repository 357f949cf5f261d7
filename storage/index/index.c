/* The start and end of the index, and the life of its nodes. */
#include "storage/index/index.h"

#include <assert.h>

#define NODES_FREED_AT_ONCE_MAX 1024

enum cairn_status index_open(struct index *index, const struct store_config *config,
                             struct store_stats *stats,
                             struct policy *(*create_policy)(struct index *index),
                             struct error *error)
{
    *index =
        (struct index){.config = config, .stats = stats, .sequence = 1, .arena = arena_create()};
    index->unix_offset_ns = INT64_MIN;
    index->has_max_age = config->max_age_s != 0;
    if (!index->arena)
        return FAIL(error, CAIRN_NO_MEMORY, "reserve addresses for the index (see ulimit -v): %m");
    slab_init(&index->objects, index->arena, sizeof(struct object), NULL);
    slab_init(&index->salted_objects, index->arena, sizeof(struct object) + sizeof(uint64_t), NULL);
    index->removals = removal_log_make(MAX(config->pool_bytes, config->disk_bytes), config->seed);
    index->policy = create_policy(index);
    index->keyspaces =
        (struct keyspaces){.arena = index->arena, .policy = index->policy, .seed = config->seed};
    TAILQ_INIT(&index->keyspaces.live);
    TAILQ_INIT(&index->keyspaces.retired);
    index->ram = allocator_create();
    if (!index->policy || !index->ram || !tenants_get(&index->tenants, (struct slice){0}))
        return FAIL_NO_MEMORY(error);
    allocator_give(index->ram, 0, config->pool_bytes / PAGE_BYTES);
    return allocator_free_bytes(index->ram) > 0 ? CAIRN_OK : FAIL_NO_MEMORY(error);
}

void index_close(struct index *index)
{
    free(index->removals.entries);
    VECTOR_FREE(&index->unfreed);
    pin_entries_clear(&index->pin_entries);
    while (index->keyspaces.by_key)
        keyspace_retire(&index->keyspaces, index->keyspaces.by_key, MISS_EVICTED);
    while (!TAILQ_EMPTY(&index->keyspaces.retired))
        keyspace_destroy(&index->keyspaces, TAILQ_FIRST(&index->keyspaces.retired));
    tenants_clear(&index->tenants);
    if (index->policy)
        index->policy->destroy(index->policy);
    allocator_destroy(index->ram);
    slab_clear(&index->objects);
    slab_clear(&index->salted_objects);
    arena_destroy(index->arena);
}

uint32_t index_read_clock(struct index *index)
{
    struct clock *clock = index->config->clock;
    int64_t unix_ns = (int64_t)(clock->unix_s(clock) * NS_PER_S);
    int64_t monotonic_ns = (int64_t)clock->monotonic_ns(clock);
    index->unix_offset_ns = MAX(index->unix_offset_ns, unix_ns - monotonic_ns);
    return index->now_s = (uint32_t)((uint64_t)(monotonic_ns + index->unix_offset_ns) / NS_PER_S);
}

static struct node *count_new_node(struct index *index, struct node *node)
{
    if (node) {
        index->node_count++;
        index->node_entries += node_entries(node);
        node_keyspace(node)->node_entries += node_entries(node);
        node_ref(node);
    }
    return node;
}

struct node *node_get(struct index *index, struct keyspace *keyspace, struct slice hash)
{
    struct node *node = tree_find(&keyspace->tree, hash);
    if (!node)
        return count_new_node(index, tree_add(&keyspace->tree, hash));
    node_ref(node);
    return node;
}

struct node *node_create(struct index *index, struct keyspace *keyspace, struct slice hash)
{
    return count_new_node(index, tree_create_node(&keyspace->tree, hash));
}

void node_count_unlinked(const struct node *node, bool is_present)
{
    if (node->end_token != 0)
        return;
    struct keyspace *keyspace = node_keyspace(node);
    bool is_in_prompt = node->first_child;
    for (uint32_t i = 0; !is_in_prompt && i < node->group_count; i++)
        is_in_prompt = node->groups[i].shards > 0 && keyspace->layout->groups[i].kind != GROUP_BLOB;
    if (is_in_prompt)
        keyspace->unlinked_nodes += is_present ? 1 : UINT64_MAX;
}

void node_add_child(struct node *parent, struct node *node)
{
    struct node *first = handle_item(node, parent->first_child);
    node->parent = handle_of(parent);
    node->next_sibling = parent->first_child;
    if (first)
        first->previous_sibling = handle_of(node);
    node_count_unlinked(parent, false);
    parent->first_child = handle_of(node);
    node_count_unlinked(parent, true);
    node_ref(parent);
}

static void remove_child(struct node *parent, const struct node *node)
{
    struct node *previous = handle_item(node, node->previous_sibling);
    struct node *next = handle_item(node, node->next_sibling);
    node_count_unlinked(parent, false);
    *(previous ? &previous->next_sibling : &parent->first_child) = node->next_sibling;
    node_count_unlinked(parent, true);
    if (next)
        next->previous_sibling = node->previous_sibling;
}

void node_count_pin(struct index *index, struct node *node, bool is_pinned)
{
    for (; node; node = node_parent(node)) {
        uint32_t *refs = node_pin_refs(node);
        if (is_pinned ? ++*refs > 1 : --*refs > 0)
            return;
        index->pinned_nodes += is_pinned ? node_entries(node) : -node_entries(node);
    }
}

void node_free(struct index *index, struct node *node)
{
    uint32_t left = NODES_FREED_AT_ONCE_MAX;
    do {
        assert(node->record_refs == 0 && !node->is_recorded && node->pin_refs == 0 &&
               !node->first_child);
        struct node *parent = node_parent(node);
        if (parent)
            remove_child(parent, node);
        if (index->policy->forget)
            index->policy->forget(index->policy, node);
        if (index_checked_prefix(index, node)->node == node)
            index_checked_prefix(index, node)->node = NULL;
        index->node_entries -= node_entries(node);
        node_keyspace(node)->node_entries -= node_entries(node);
        tree_remove(&node_keyspace(node)->tree, node);
        index->node_count--;
        node = parent;
        if (--left == 0 && node) {
            index->unfreed.failed = false;
            VECTOR_PUSH(&index->unfreed, node);
            if (!index->unfreed.failed)
                return;
        }
    } while (node && --node->refs == 0);
}

bool index_free_nodes(struct index *index)
{
    if (index->unfreed.count == 0)
        return false;
    struct node *node = index->unfreed.items[--index->unfreed.count];
    index->observer->changed(index->observer, node);
    node_unref(index, node);
    return true;
}

/* After the node has become present in the tier, or absent. Goes up while presence changes. */
static void count_child(struct node *node, enum tier tier, bool is_present)
{
    while ((node = node_parent(node))) {
        bool was_present = node_is_present(node, tier);
        node->children[tier] += is_present ? 1 : UINT32_MAX;
        if (node_is_present(node, tier) == was_present)
            return;
    }
}

void node_count_object(struct node *node, enum tier tier, bool is_present)
{
    bool was_present = node_is_present(node, tier);
    node->tier_objects[tier] += is_present ? 1 : -1;
    if (node_is_present(node, tier) != was_present)
        count_child(node, tier, is_present);
}

void node_link(struct index *index, struct node *node, struct node *parent, uint32_t end_token)
{
    assert(node->end_token == 0);
    node_count_unlinked(node, false);
    node->end_token = end_token;
    node_keyspace(node)->late_links += node->object_count > 0 || node->first_child;
    if (parent)
        node_add_child(parent, node);
    if (*node_pin_refs(node) > 0)
        node_count_pin(index, parent, true);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        if (node_is_present(node, tier))
            count_child(node, tier, true);
    }
    if (index->policy->link)
        index->policy->link(index->policy, node);
    index->observer->changed(index->observer, node);
}
