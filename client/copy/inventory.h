/*
 * What one server has of one layout, from its listings. The pages come from different moments, so
 * an inventory may lack what arrived meanwhile, and may have what is gone.
 */
#ifndef CAIRN_CLIENT_COPY_INVENTORY_H
#define CAIRN_CLIENT_COPY_INVENTORY_H

#include "client/copy/site.h"

#define NO_NODE UINT32_MAX

struct inventory_object {
    uint64_t stored_bytes;
    uint32_t node;
    uint16_t shard;
    uint8_t group;
    bool is_done : 1;
    bool is_missed : 1;
};

enum node_place {
    NODE_LINKED,   /* all its ancestors are known */
    NODE_BARE,     /* it is copied by key */
    NODE_ORPHANED, /* it arrived during the listing, after its parent's page */
};

/* Of two prefixes, the one with the greater fields goes first, in this order. */
struct copy_priority {
    bool is_pinned;
    float worth; /* by the source's eviction policy; 0 if that does not say */
    uint32_t gets;
    uint32_t stored_at_s;
};

struct inventory_node {
    size_t hash_offset; /* its parent's hash follows its own */
    uint64_t tag;       /* of a root: that of any tagged object at or below it */
    struct copy_priority priority;
    uint32_t root;   /* its prompt's first node; itself if it is not linked */
    uint32_t parent; /* or NO_NODE */
    uint32_t end_token;
    uint32_t child_count;
    uint32_t first_object;
    uint32_t object_count;
    uint32_t complete_on; /* one more than the slot of a target that has all objects up to here */
    uint8_t hash_bytes;
    uint8_t parent_bytes;
    uint8_t place; /* enum node_place */
};

/* All zeros may be freed. */
struct inventory {
    VECTOR(struct inventory_node) nodes; /* by end token, so parents come first */
    VECTOR(struct inventory_object) objects;
    uint64_t stored_bytes; /* of all objects */
    uint32_t *by_hash;
    struct writer hashes;
};

enum cairn_status inventory_load(struct inventory *inventory, struct site *site, size_t slot,
                                 struct cairn_cache *cache);
void inventory_free(struct inventory *inventory);

/* The node's index, or NO_NODE. */
uint32_t inventory_find(const struct inventory *inventory, struct slice hash);

static inline struct slice inventory_hash(const struct inventory *inventory, uint32_t index)
{
    const struct inventory_node *node = &inventory->nodes.items[index];
    return (struct slice){inventory->hashes.data + node->hash_offset, node->hash_bytes};
}

/*
 * The chain that ends at a linked node. Its hashes are for free(); false without memory. A tree has
 * no hashes inside blocks, so where a block has several units, the chain has zeros there. A server
 * links objects by the others alone.
 */
bool inventory_chain(const struct inventory *inventory, const struct layout *layout, uint32_t index,
                     struct cairn_chain *chain);

/* Negative if the first goes first. */
int priority_compare(const struct copy_priority *a, const struct copy_priority *b);

#endif
