/* The requests that only look at objects: exists, release, stat and list. */
#include "storage/ops/queries.h"

#include "storage/index/chain_walk.h"
#include "storage/ops/pins.h"

#define PAGE_ITEMS 1024     /* a page ends with the bucket that reaches this */
#define OBJECTS_PER_ITEM 16 /* that are only counted */
#define PAGE_BUCKETS_MAX 65536

struct query {
    struct index *index;
    uint64_t now_ns;
    uint32_t hold_ms;
    struct prefetch prefetch;
    info_fn *describe;
    boundary_fn *describe_boundary;
    pin_end_fn *describe_pin_end;
    void *context;
};

typedef void object_fn(struct query *query, struct object *object);

/* Calls `act` for each entry that is present, and then `follow_up`, which may evict. */
static void for_each_object(struct query *query, struct keyspace *keyspace,
                            const struct batch *batch, struct batch_results *results,
                            object_fn *act, object_fn *follow_up)
{
    struct node **nodes = batch_resolve(query->index, keyspace, batch, false, false, results);
    query->now_ns = config_now_ns(query->index->config);
    for (uint32_t i = 0; nodes && i < batch->count; i++) {
        struct object *object = object_if_available(
            query->index, batch_entry_object(keyspace, &batch->entries[i], nodes[i]));
        if (object && act)
            act(query, object);
        else if (!object && nodes[i])
            results->statuses[i] = CAIRN_MISS;
    }
    for (uint32_t i = 0; nodes && i < batch->count; i++) {
        struct object *object =
            follow_up ? batch_entry_object(keyspace, &batch->entries[i], nodes[i]) : NULL;
        if (object)
            follow_up(query, object);
        node_unref(query->index, nodes[i]);
    }
    free(nodes);
}

static void hold_object(struct query *query, struct object *object)
{
    object_hold(object, query->now_ns, query->hold_ms);
}

static void prefetch_held(struct query *query, struct object *object)
{
    prefetch_object(&query->prefetch, object);
}

void query_exists(struct index *index, struct prefetch prefetch, struct keyspace *keyspace,
                  const struct batch *batch, uint32_t hold_ms, struct batch_results *results)
{
    struct query query = {.index = index, .hold_ms = hold_ms, .prefetch = prefetch};
    for_each_object(&query, keyspace, batch, results, hold_ms ? hold_object : NULL,
                    hold_ms && !prefetch.stopped ? prefetch_held : NULL);
}

static void release_object(struct query *query, struct object *object)
{
    (void)query;
    object_release(object);
}

void query_release(struct index *index, struct keyspace *keyspace, const struct batch *batch,
                   struct batch_results *results)
{
    for_each_object(&(struct query){.index = index}, keyspace, batch, results, release_object,
                    NULL);
}

static uint8_t copy_hash(uint8_t *into, const struct node *node)
{
    if (!node)
        return 0;
    memcpy(into, node_hash(node).data, node->hash_bytes);
    return node->hash_bytes;
}

static void describe_object(struct query *query, struct object *object)
{
    const struct node *node = object_node(object);
    struct cairn_info info = {
        .bytes = object_plain_bytes(node_keyspace(node), object),
        .packed_bytes = object_packed_bytes(node_keyspace(node), object),
        .stored_at_s = object->stored_at_s,
        .flags = (object->has_ram && !object->loading ? CAIRN_INFO_IN_RAM : 0) |
                 (object->disk_state == DISK_DURABLE ? CAIRN_INFO_ON_DISK : 0) |
                 (object_is_held(object, query->now_ns) ? CAIRN_INFO_HELD : 0) |
                 (object->is_pinned ? CAIRN_INFO_PINNED : 0) |
                 (object->has_named_pin ? CAIRN_INFO_NAMED_PIN : 0),
        .checksum = object->disk_state == DISK_DURABLE ? object->digest : 0,
        .gets = object->gets,
        .group = object->group,
        .shard = object->slot - node_keyspace(node)->layout->groups[object->group].first_slot,
        .end_token = node->end_token,
    };
    info.hash_bytes = copy_hash(info.hash, node);
    info.parent_bytes = copy_hash(info.parent, node_parent(node));
    query->describe(query->context, &info, object_tag(object));
}

void query_stat(struct index *index, struct keyspace *keyspace, const struct batch *batch,
                struct batch_results *results, info_fn *describe, void *context)
{
    struct query query = {.index = index, .describe = describe, .context = context};
    for_each_object(&query, keyspace, batch, results, describe_object, NULL);
}

/* Returns what the node counts for in a page. */
typedef uint32_t node_fn(struct query *query, const struct node *node);

static enum cairn_status list_page(struct query *query, struct keyspace *keyspace, uint64_t *cursor,
                                   node_fn *visit, struct error *error)
{
    /* Positions depend on the seed, so a cursor says which start it belongs to. */
    uint64_t tag = query->index->config->seed % 65521 * TREE_END;
    uint64_t position = *cursor % TREE_END;
    if (*cursor != 0 && *cursor - position != tag)
        return FAIL(error, CAIRN_INVALID, "the cursor is not from this run of the server");
    uint32_t items = 0;
    for (uint32_t buckets = 0;
         position != TREE_END && items < PAGE_ITEMS && buckets < PAGE_BUCKETS_MAX; buckets++) {
        const struct node *node = tree_next_bucket(&keyspace->tree, &position);
        for (; node; node = node_next_in_bucket(node))
            items += visit(query, node);
    }
    *cursor = position == TREE_END ? 0 : tag + position;
    return CAIRN_OK;
}

static uint32_t describe_objects(struct query *query, const struct node *node)
{
    for (uint32_t i = 0; i < node->object_count; i++) {
        if (!object_is_expired(query->index, node_object(node, i)))
            describe_object(query, node_object(node, i));
    }
    return node->object_count;
}

enum cairn_status query_list(struct index *index, struct keyspace *keyspace, uint64_t *cursor,
                             info_fn *describe, void *context, struct error *error)
{
    struct query query = {.index = index,
                          .now_ns = config_now_ns(index->config),
                          .describe = describe,
                          .context = context};
    return list_page(&query, keyspace, cursor, describe_objects, error);
}

static uint32_t describe_boundary(struct query *query, const struct node *node)
{
    struct cairn_boundary boundary = {.end_token = node->end_token};
    for (uint32_t i = 0; i < node->group_count; i++) {
        if (node->groups[i].shards == node_keyspace(node)->shards_needed[i])
            boundary.whole_groups |= group_bit(i);
    }
    for (uint32_t i = 0; i < node->object_count; i++) {
        const struct object *object = node_object(node, i);
        if (object_is_expired(query->index, object)) {
            boundary.whole_groups &= ~group_bit(object->group);
            continue;
        }
        boundary.objects++;
        boundary.bytes += object->bytes;
        boundary.pinned_objects += object->is_pinned;
    }
    struct policy *policy = query->index->policy;
    if (policy->prefix_worth && node->end_token != 0)
        boundary.worth = policy->prefix_worth(policy, node);
    boundary.hash_bytes = copy_hash(boundary.hash, node);
    boundary.parent_bytes = copy_hash(boundary.parent, node_parent(node));
    query->describe_boundary(query->context, &boundary);
    return 1 + node->object_count / OBJECTS_PER_ITEM;
}

enum cairn_status query_list_boundaries(struct index *index, struct keyspace *keyspace,
                                        uint64_t *cursor, boundary_fn *describe, void *context,
                                        struct error *error)
{
    struct query query = {.index = index, .describe_boundary = describe, .context = context};
    return list_page(&query, keyspace, cursor, describe_boundary, error);
}

static uint32_t describe_pin_ends(struct query *query, const struct node *node)
{
    return 1 + pins_describe_ends((struct node *)node, query->describe_pin_end, query->context);
}

enum cairn_status query_list_pin_ends(struct index *index, struct keyspace *keyspace,
                                      struct slice hash, uint64_t *cursor, pin_end_fn *describe,
                                      void *context, struct error *error)
{
    struct query query = {.index = index, .describe_pin_end = describe, .context = context};
    if (hash.bytes == 0)
        return list_page(&query, keyspace, cursor, describe_pin_ends, error);
    const struct node *node = tree_find(&keyspace->tree, hash);
    if (node)
        describe_pin_ends(&query, node);
    *cursor = 0;
    return CAIRN_OK;
}
