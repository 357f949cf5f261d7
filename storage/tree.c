/*
 * The nodes' hash table, and each node's objects. The table is ours because it costs 20 bytes a
 * node where uthash takes 56, and because a listing needs positions that survive growth.
 */
#include "storage/tree.h"

#include "base/xxh3.h"

#include <assert.h>
#include <stdlib.h>

#define BUCKET_BITS_MIN 4
#define BUCKET_BITS_MAX 32

static uint32_t table_hash(const struct tree *tree, struct slice hash)
{
    return (uint32_t)XXH3_64bits_withSeed(hash.data, hash.bytes, tree->seed);
}

static struct node **bucket_of(const struct tree *tree, uint32_t hash)
{
    return &tree->buckets[hash >> (BUCKET_BITS_MAX - tree->bucket_bits)];
}

static void link_node(struct tree *tree, struct node *node)
{
    struct node **bucket = bucket_of(tree, node->table_hash);
    node->next_in_bucket = *bucket;
    *bucket = node;
}

struct node *tree_find(const struct tree *tree, struct slice hash)
{
    if (!tree->buckets)
        return NULL;
    uint32_t wanted = table_hash(tree, hash);
    struct node *node = *bucket_of(tree, wanted);
    while (node && (node->table_hash != wanted || node->hash_bytes != hash.bytes ||
                    memcmp(node_hash(node).data, hash.data, hash.bytes) != 0))
        node = node->next_in_bucket;
    return node;
}

/* Without memory the buckets just get longer. */
static void grow(struct tree *tree)
{
    struct tree old = *tree;
    unsigned bits = old.buckets ? old.bucket_bits + 1 : BUCKET_BITS_MIN;
    struct node **buckets =
        bits <= BUCKET_BITS_MAX ? calloc((size_t)1 << bits, sizeof(struct node *)) : NULL;
    if (!buckets)
        return;
    tree->buckets = buckets;
    tree->bucket_bits = bits;
    for (uint64_t position = 0; position != TREE_END;) {
        for (struct node *node = tree_next_bucket(&old, &position), *next; node; node = next) {
            next = node->next_in_bucket;
            link_node(tree, node);
        }
    }
    free(old.buckets);
}

struct node *tree_add(struct tree *tree, struct slice hash, uint32_t group_count)
{
    struct node *node =
        calloc(1, sizeof *node + group_count * sizeof(struct node_group) + hash.bytes);
    if (node && (!tree->buckets || tree->node_count >> tree->bucket_bits))
        grow(tree);
    if (!node || !tree->buckets) {
        free(node);
        return NULL;
    }
    node->table_hash = table_hash(tree, hash);
    node->group_count = (uint8_t)group_count;
    node->hash_bytes = (uint8_t)hash.bytes;
    memcpy(&node->groups[group_count], hash.data, hash.bytes);
    link_node(tree, node);
    tree->node_count++;
    return node;
}

void tree_remove(struct tree *tree, struct node *node)
{
    struct node **link = bucket_of(tree, node->table_hash);
    while (*link != node)
        link = &(*link)->next_in_bucket;
    *link = node->next_in_bucket;
    free(node->objects);
    free(node);
    if (--tree->node_count == 0) {
        free(tree->buckets);
        tree->buckets = NULL;
    }
}

struct node *tree_next_bucket(const struct tree *tree, uint64_t *position)
{
    if (!tree->buckets) {
        *position = TREE_END;
        return NULL;
    }
    unsigned shift = BUCKET_BITS_MAX - tree->bucket_bits;
    uint64_t index = *position >> shift;
    *position = (index + 1) << shift;
    return tree->buckets[index];
}

/* Where the slot is, or would be inserted. */
static uint32_t slot_index(const struct node *node, uint32_t slot)
{
    uint32_t low = 0;
    uint32_t high = node->object_count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (node->objects[middle]->slot < slot)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct object *node_find_object(const struct node *node, uint32_t slot)
{
    uint32_t index = slot_index(node, slot);
    bool found = index < node->object_count && node->objects[index]->slot == slot;
    return found ? node->objects[index] : NULL;
}

bool node_add_object(struct node *node, struct object *object)
{
    size_t count = node->object_count;
    bool may_be_full = (count & (count - 1)) == 0;
    if (may_be_full) {
        struct object **objects =
            reallocarray(node->objects, MAX(1, 2 * count), sizeof(struct object *));
        if (!objects)
            return false;
        node->objects = objects;
    }
    struct object **place = &node->objects[slot_index(node, object->slot)];
    memmove(place + 1, place, (size_t)(node->objects + count - place) * sizeof(struct object *));
    *place = object;
    node->object_count++;
    node->groups[object->group].shards++;
    return true;
}

void node_remove_object(struct node *node, struct object *object)
{
    uint32_t index = slot_index(node, object->slot);
    assert(node->objects[index] == object);
    node->object_count--;
    node->groups[object->group].shards--;
    memmove(&node->objects[index], &node->objects[index + 1],
            (node->object_count - index) * sizeof(struct object *));
}
