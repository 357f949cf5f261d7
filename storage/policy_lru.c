/*
 * One list a tier, oldest first. A use moves a whole path to the new end with the root last, so a
 * node is older than its ancestors and the oldest node is a leaf.
 */
#include "storage/policy.h"

#include "storage/tree.h"

#include <stdlib.h>

struct lru {
    struct policy policy;
    struct handle_list lists[TIER_COUNT];
    uint32_t visit;
    struct node *oldest_of_visit[TIER_COUNT];
};

static struct lru *lru_of(struct policy *policy)
{
    return CONTAINER_OF(policy, struct lru, policy);
}

static void enter(struct policy *policy, struct node *node, enum tier tier)
{
    struct node *parent = node_parent(node);
    bool parent_is_listed = parent && parent->tier_objects[tier] > 0;
    handle_list_insert(&lru_of(policy)->lists[tier], parent_is_listed ? parent : NULL, node);
}

static void leave(struct policy *policy, struct node *node, enum tier tier)
{
    struct lru *lru = lru_of(policy);
    if (lru->oldest_of_visit[tier] == node)
        lru->oldest_of_visit[tier] = handle_list_next(&lru->lists[tier], node);
    handle_list_remove(&lru->lists[tier], node);
}

/* The walk stops at a node that this visit has moved already, and what it moves goes before all
 * of those. So a request costs one step a node, and ancestors still end up newer. */
static void use(struct policy *policy, struct node *leaf, uint32_t visit)
{
    struct lru *lru = lru_of(policy);
    struct node *next[TIER_COUNT];
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        if (visit != lru->visit)
            lru->oldest_of_visit[tier] = NULL;
        next[tier] = lru->oldest_of_visit[tier];
    }
    lru->visit = visit;
    for (struct node *node = leaf; node && node->policy.last_visit != visit;
         node = node_parent(node)) {
        node->policy.last_visit = visit;
        for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
            if (node->tier_objects[tier] == 0 || node == next[tier])
                continue;
            handle_list_remove(&lru->lists[tier], node);
            handle_list_insert(&lru->lists[tier], next[tier], node);
            if (lru->oldest_of_visit[tier] == next[tier])
                lru->oldest_of_visit[tier] = node;
        }
    }
}

static void nominate(struct policy *policy, enum tier tier, victim_fn *offer, void *context)
{
    struct handle_list *list = &lru_of(policy)->lists[tier];
    for (struct node *node = handle_list_next(list, NULL), *next; node; node = next) {
        next = handle_list_next(list, node);
        if (!offer(context, node, UINT64_MAX))
            return;
    }
}

static void destroy(struct policy *policy)
{
    free(lru_of(policy));
}

struct policy *policy_lru_create(struct arena *arena)
{
    struct lru *lru = calloc(1, sizeof *lru);
    if (!lru)
        return NULL;
    lru->policy = (struct policy){enter, leave, use, nominate, destroy};
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        lru->lists[tier] = (struct handle_list){arena, offsetof(struct node, policy.links) +
                                                           tier * sizeof(struct handle_link)};
    return &lru->policy;
}
