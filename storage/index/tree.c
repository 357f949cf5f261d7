/*
 * The nodes' hash table, and each node's objects. The table is ours because it costs 8 bytes a node
 * where uthash takes 56, grows without a pause, and has positions that survive growth.
 */
#include "storage/index/tree.h"

#include "base/system.h"
#include "base/xxh3.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#define BUCKET_BITS_MIN 4
#define BUCKET_BITS_MAX 32
#define MAPPED_BITS_MIN 15 /* malloc() would clear a large table at once, and keep a freed one */
#define MOVES_AHEAD 4      /* between the prefetches of two nodes of a bucket */

_Static_assert(1 << ARRAY_SIZES == LAYOUT_SLOTS_MAX, "the largest array takes every slot");

static handle_t *buckets_create(unsigned bits)
{
    size_t bytes = sizeof(handle_t) << bits;
    if (bits < MAPPED_BITS_MIN)
        return calloc(1, bytes);
    void *buckets = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buckets == MAP_FAILED)
        return NULL;
    madvise(buckets, bytes, MADV_HUGEPAGE);
    return buckets;
}

static void buckets_free(handle_t **buckets, unsigned bits)
{
    if (bits < MAPPED_BITS_MIN)
        free(*buckets);
    else if (*buckets)
        munmap(*buckets, sizeof(handle_t) << bits);
    *buckets = NULL;
}

static void free_table(struct tree *tree)
{
    buckets_free(&tree->old_buckets, tree->bucket_bits - 1);
    buckets_free(&tree->buckets, tree->bucket_bits);
}

void tree_init(struct tree *tree, struct arena *arena, struct keyspace *keyspace,
               uint32_t group_count, uint64_t seed)
{
    *tree = (struct tree){.seed = seed, .group_count = group_count};
    size_t fixed_bytes = sizeof(struct node) + group_count * sizeof(struct node_group);
    for (size_t i = 0; i < NODE_SIZES; i++)
        slab_init(&tree->nodes[i], arena, fixed_bytes + (i + 1) * ARENA_UNIT_BYTES, keyspace);
    for (size_t i = 0; i < ARRAY_SIZES; i++)
        slab_init(&tree->arrays[i], arena, sizeof(handle_t) << (i + 1), NULL);
    slab_init(&tree->pin_ends, arena, sizeof(struct pin_end), NULL);
}

void tree_clear(struct tree *tree)
{
    free_table(tree);
    for (size_t i = 0; i < NODE_SIZES; i++)
        slab_clear(&tree->nodes[i]);
    for (size_t i = 0; i < ARRAY_SIZES; i++)
        slab_clear(&tree->arrays[i]);
    slab_clear(&tree->pin_ends);
}

static struct node *node_at(const struct tree *tree, handle_t handle)
{
    return handle_item(tree->nodes[0].arena, handle);
}

static uint32_t position_of(const struct tree *tree, struct slice hash)
{
    return (uint32_t)XXH3_64bits_withSeed(hash.data, hash.bytes, tree->seed);
}

static bool has_moved(const struct tree *tree, uint64_t position)
{
    return !tree->old_buckets ||
           position >> (BUCKET_BITS_MAX - tree->bucket_bits + 1) < tree->moved_count;
}

static handle_t *bucket_at(const struct tree *tree, uint64_t position)
{
    uint64_t index = position >> (BUCKET_BITS_MAX - tree->bucket_bits);
    return has_moved(tree, position) ? &tree->buckets[index] : &tree->old_buckets[index / 2];
}

static void link_node(struct tree *tree, struct node *node)
{
    handle_t *bucket = bucket_at(tree, position_of(tree, node_hash(node)));
    node->next_in_bucket = *bucket;
    *bucket = handle_of(node);
}

static bool has_hash(const struct node *node, struct slice hash)
{
    return node->hash_bytes == hash.bytes &&
           memcmp(node_hash(node).data, hash.data, hash.bytes) == 0;
}

struct node *tree_find(const struct tree *tree, struct slice hash)
{
    if (!tree->buckets)
        return NULL;
    struct node *node = node_at(tree, *bucket_at(tree, position_of(tree, hash)));
    while (node && !has_hash(node, hash))
        node = node_next_in_bucket(node);
    return node;
}

static struct node *first_to_move(const struct tree *tree, uint64_t ahead)
{
    uint64_t index = tree->moved_count + ahead;
    return index >> (tree->bucket_bits - 1) ? NULL : node_at(tree, tree->old_buckets[index]);
}

/* One for each add is enough to be done before the table is crowded again. */
static void move_bucket(struct tree *tree)
{
    node_prefetch(first_to_move(tree, 2 * (uint64_t)MOVES_AHEAD));
    const struct node *later = first_to_move(tree, MOVES_AHEAD);
    node_prefetch(later ? node_next_in_bucket(later) : NULL);
    struct node *node = node_at(tree, tree->old_buckets[tree->moved_count++]);
    for (struct node *next; node; node = next) {
        next = node_next_in_bucket(node);
        link_node(tree, node);
    }
    if (tree->moved_count >> (tree->bucket_bits - 1))
        buckets_free(&tree->old_buckets, tree->bucket_bits - 1);
}

/* Without memory the buckets just get longer. */
static void start_doubling(struct tree *tree)
{
    unsigned bits = tree->buckets ? tree->bucket_bits + 1 : BUCKET_BITS_MIN;
    handle_t *buckets = bits <= BUCKET_BITS_MAX ? buckets_create(bits) : NULL;
    if (!buckets)
        return;
    if (sizeof(handle_t) << bits >= HUGE_PAGE_BYTES)
        prefault_in_background(buckets, sizeof(handle_t) << bits);
    tree->old_buckets = tree->buckets;
    tree->moved_count = 0;
    tree->buckets = buckets;
    tree->bucket_bits = bits;
}

static bool is_crowded(uint64_t node_count, unsigned bucket_bits)
{
    return node_count >> (bucket_bits - 1) >= 3;
}

struct node *tree_create_node(struct tree *tree, struct slice hash)
{
    struct node *node = slab_take(&tree->nodes[(hash.bytes - 1) / ARENA_UNIT_BYTES]);
    if (!node)
        return NULL;
    node->group_count = (uint8_t)tree->group_count;
    node->hash_bytes = (uint8_t)hash.bytes;
    memcpy(&node->groups[tree->group_count], hash.data, hash.bytes);
    return node;
}

struct node *tree_add(struct tree *tree, struct slice hash)
{
    /* The moves begin a tenth later than the doubling, when the new table's pages are in. */
    if (tree->old_buckets &&
        (tree->moved_count > 0 || is_crowded(tree->node_count / 11 * 10, tree->bucket_bits - 1)))
        move_bucket(tree);
    else if (!tree->old_buckets &&
             (!tree->buckets || is_crowded(tree->node_count, tree->bucket_bits)))
        start_doubling(tree);
    struct node *node = tree->buckets ? tree_create_node(tree, hash) : NULL;
    if (!node)
        return NULL;
    link_node(tree, node);
    tree->node_count++;
    return node;
}

bool tree_create_table(struct tree *tree, uint64_t node_count)
{
    assert(!tree->buckets);
    for (tree->bucket_bits = BUCKET_BITS_MIN; is_crowded(node_count, tree->bucket_bits);)
        tree->bucket_bits++;
    tree->buckets = buckets_create(tree->bucket_bits);
    return tree->buckets != NULL;
}

static handle_t *prefetch_bucket(const struct tree *tree, struct slice hash)
{
    handle_t *bucket = bucket_at(tree, position_of(tree, hash));
    prefetch_line(bucket);
    return bucket;
}

void tree_link_batch(struct tree *tree, struct node *const *nodes, size_t count)
{
    handle_t *buckets[TREE_BATCH_MAX];
    for (size_t i = 0; i < count; i++)
        buckets[i] = prefetch_bucket(tree, node_hash(nodes[i]));
    for (size_t i = 0; i < count; i++) {
        nodes[i]->next_in_bucket = *buckets[i];
        *buckets[i] = handle_of(nodes[i]);
    }
    tree->node_count += count;
}

void tree_find_batch(const struct tree *tree, const struct slice *hashes, size_t count,
                     struct node **found)
{
    const handle_t *buckets[TREE_BATCH_MAX];
    uint8_t open[TREE_BATCH_MAX]; /* the searches that go on */
    for (size_t i = 0; i < count; i++)
        buckets[i] = prefetch_bucket(tree, hashes[i]);
    for (size_t i = 0; i < count; i++) {
        node_prefetch(found[i] = node_at(tree, *buckets[i]));
        open[i] = (uint8_t)i;
    }
    while (count > 0) {
        size_t left = 0;
        for (size_t k = 0; k < count; k++) {
            uint8_t i = open[k];
            if (!found[i] || has_hash(found[i], hashes[i]))
                continue;
            node_prefetch(found[i] = node_next_in_bucket(found[i]));
            open[left++] = i;
        }
        count = left;
    }
}

void tree_remove(struct tree *tree, struct node *node)
{
    assert(node->object_count == 0);
    handle_t *link = bucket_at(tree, position_of(tree, node_hash(node)));
    while (*link != handle_of(node))
        link = &node_at(tree, *link)->next_in_bucket;
    *link = node->next_in_bucket;
    slab_return(node);
    if (--tree->node_count == 0)
        free_table(tree);
}

struct node *tree_next_bucket(const struct tree *tree, uint64_t *position)
{
    if (!tree->buckets) {
        *position = TREE_END;
        return NULL;
    }
    struct node *first = node_at(tree, *bucket_at(tree, *position));
    unsigned shift = BUCKET_BITS_MAX - tree->bucket_bits + !has_moved(tree, *position);
    *position = ((*position >> shift) + 1) << shift;
    return first;
}

bool tree_advance(struct tree_cursor *cursor)
{
    cursor->node = cursor->node ? node_next_in_bucket(cursor->node) : NULL;
    while (!cursor->node && cursor->position != TREE_END)
        cursor->node = tree_next_bucket(cursor->tree, &cursor->position);
    return cursor->node != NULL;
}

/* Where the slot is, or would be inserted. */
static uint32_t slot_index(const struct node *node, uint32_t slot)
{
    uint32_t low = 0;
    uint32_t high = node->object_count;
    /* Objects mostly come in the order of their slots, and go in the reverse. */
    if (high > 0 && node_object(node, high - 1)->slot <= slot)
        low = high - 1;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (node_object(node, middle)->slot < slot)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct object *node_find_object(const struct node *node, uint32_t slot)
{
    /* A boundary mostly has all slots up to some group, and then the slot is the index. */
    if (slot < node->object_count && node_object(node, slot)->slot == slot)
        return node_object(node, slot);
    uint32_t index = slot_index(node, slot);
    bool found = index < node->object_count && node_object(node, index)->slot == slot;
    return found ? node_object(node, index) : NULL;
}

static handle_t *object_handles(struct node *node)
{
    return node->object_count > 1 ? handle_item(node, node->objects) : &node->objects;
}

/* Moves the first `count` handles to an array for `capacity`, a power of two. */
static handle_t *move_handles(struct tree *tree, struct node *node, size_t count, size_t capacity)
{
    handle_t *array = slab_take(&tree->arrays[__builtin_ctzll(capacity) - 1]);
    if (!array)
        return NULL;
    memcpy(array, object_handles(node), count * sizeof *array);
    if (node->object_count > 1)
        slab_return(object_handles(node));
    node->objects = handle_of(array);
    return array;
}

bool node_add_object(struct tree *tree, struct node *node, struct object *object)
{
    size_t count = node->object_count;
    uint32_t index = slot_index(node, object->slot);
    handle_t *handles = object_handles(node);
    bool may_be_full = count > 0 && (count & (count - 1)) == 0;
    if (may_be_full && !(handles = move_handles(tree, node, count, 2 * count)))
        return false;
    memmove(&handles[index + 1], &handles[index], (count - index) * sizeof *handles);
    handles[index] = handle_of(object);
    node->object_count++;
    node->groups[object->group].shards++;
    return true;
}

void node_remove_object(struct tree *tree, struct node *node, struct object *object)
{
    uint32_t index = slot_index(node, object->slot);
    handle_t *handles = object_handles(node);
    assert(handles[index] == handle_of(object));
    size_t count = node->object_count - 1;
    memmove(&handles[index], &handles[index + 1], (count - index) * sizeof *handles);
    if (count == 1) {
        node->objects = handles[0];
        slab_return(handles);
    } else if (count > 1 && (count & (count - 1)) == 0) {
        move_handles(tree, node, count, count);
    }
    node->object_count--;
    node->groups[object->group].shards--;
}
