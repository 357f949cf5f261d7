/*
 * The eviction policy only orders nodes. The store decides which of a node's objects may go, since
 * it knows what is pinned, held and unwritten.
 */
#ifndef CAIRN_STORAGE_POLICY_H
#define CAIRN_STORAGE_POLICY_H

#include "storage/handle_list.h"

#include <stdbool.h>

enum tier { TIER_RAM, TIER_DISK, TIER_COUNT };

struct node;

/* The policy's part of each node. All zeros in a new one. */
struct policy_entry {
    struct handle_link links[TIER_COUNT];
    uint32_t last_visit;
};

/* Offers the node's objects of `groups` for eviction. Returns false when it has had enough. The
 * node may leave the tier or be freed in the call; no other node in the tier does. */
typedef bool victim_fn(void *context, struct node *node, uint64_t groups);

struct policy {
    /* The node has got its first object in the tier, or lost its last. An object counts for the
     * disk tier from the moment it waits to be written. */
    void (*enter)(struct policy *policy, struct node *node, enum tier tier);
    void (*leave)(struct policy *policy, struct node *node, enum tier tier);
    /* A request has used the node, and so the prefix that leads to it. All uses by one request
     * come together and have the same `visit`. */
    void (*use)(struct policy *policy, struct node *node, uint32_t visit);
    /* Offers the tier's nodes, the least valuable first. */
    void (*nominate)(struct policy *policy, enum tier tier, victim_fn *offer, void *context);
    void (*destroy)(struct policy *policy);
};

/* The least recently used leaf goes first. NULL without memory. */
struct policy *policy_lru_create(struct arena *arena);

#endif
