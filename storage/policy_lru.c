/*
 * One list a tier, oldest first. A use moves a whole path to the new end with the root last, so a
 * node is older than its ancestors and the oldest node is a leaf.
 */
#include "storage/policy.h"

#include "storage/tree.h"

#include <stdlib.h>

TAILQ_HEAD(node_list, node);

struct lru {
    struct policy policy;
    struct node_list lists[TIER_COUNT];
    uint32_t visit;
    struct node *oldest_of_visit[TIER_COUNT];
};

static struct lru *lru_of(struct policy *policy)
{
    return CONTAINER_OF(policy, struct lru, policy);
}

/* A NULL `next` is the new end. */
static void insert_before(struct lru *lru, enum tier tier, struct node *next, struct node *node)
{
    if (next)
        TAILQ_INSERT_BEFORE(next, node, policy.links[tier]);
    else
        TAILQ_INSERT_TAIL(&lru->lists[tier], node, policy.links[tier]);
}

static void enter(struct policy *policy, struct node *node, enum tier tier)
{
    bool parent_is_listed = node->parent && node->parent->tier_objects[tier] > 0;
    insert_before(lru_of(policy), tier, parent_is_listed ? node->parent : NULL, node);
}

static void leave(struct policy *policy, struct node *node, enum tier tier)
{
    struct lru *lru = lru_of(policy);
    if (lru->oldest_of_visit[tier] == node)
        lru->oldest_of_visit[tier] = TAILQ_NEXT(node, policy.links[tier]);
    TAILQ_REMOVE(&lru->lists[tier], node, policy.links[tier]);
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
    for (struct node *node = leaf; node && node->policy.last_visit != visit; node = node->parent) {
        node->policy.last_visit = visit;
        for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
            if (node->tier_objects[tier] == 0 || node == next[tier])
                continue;
            TAILQ_REMOVE(&lru->lists[tier], node, policy.links[tier]);
            insert_before(lru, tier, next[tier], node);
            if (lru->oldest_of_visit[tier] == next[tier])
                lru->oldest_of_visit[tier] = node;
        }
    }
}

static void nominate(struct policy *policy, enum tier tier, victim_fn *offer, void *context)
{
    for (struct node *node = TAILQ_FIRST(&lru_of(policy)->lists[tier]), *next; node; node = next) {
        next = TAILQ_NEXT(node, policy.links[tier]);
        if (!offer(context, node, UINT64_MAX))
            return;
    }
}

static void destroy(struct policy *policy)
{
    free(lru_of(policy));
}

struct policy *policy_lru_create(void)
{
    struct lru *lru = calloc(1, sizeof *lru);
    if (!lru)
        return NULL;
    lru->policy = (struct policy){enter, leave, use, nominate, destroy};
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        TAILQ_INIT(&lru->lists[tier]);
    return &lru->policy;
}
