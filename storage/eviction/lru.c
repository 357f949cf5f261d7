/* Per-key LRU, to compare with. It keeps its lists beside the index, at 152 bytes an object. */
#include "storage/eviction/policies.h"

#include <stdlib.h>

struct lru_entry {
    struct object *object;
    TAILQ_ENTRY(lru_entry) links[TIER_COUNT];
    TAILQ_ENTRY(lru_entry) tenant_links[TIER_COUNT];
    bool is_in[TIER_COUNT];
    UT_hash_handle by_object;
};

struct lru {
    struct policy policy;
    struct lru_entry *keys;
    struct lru_list lists[TIER_COUNT]; /* oldest first */
};

static struct lru *lru_of(struct policy *policy)
{
    return CONTAINER_OF(policy, struct lru, policy);
}

static struct lru_entry *find(const struct lru *lru, const struct object *object)
{
    struct lru_entry *key;
    HASH_FIND(by_object, lru->keys, &object, sizeof object, key);
    return key;
}

static void append(struct lru *lru, struct lru_entry *key, enum tier tier)
{
    struct tenant *tenant = object_keyspace(key->object)->info.tenant;
    key->is_in[tier] = true;
    TAILQ_INSERT_TAIL(&lru->lists[tier], key, links[tier]);
    TAILQ_INSERT_TAIL(&tenant->lru_lists[tier], key, tenant_links[tier]);
}

static void unlist(struct lru *lru, struct lru_entry *key, enum tier tier)
{
    struct tenant *tenant = object_keyspace(key->object)->info.tenant;
    key->is_in[tier] = false;
    TAILQ_REMOVE(&lru->lists[tier], key, links[tier]);
    TAILQ_REMOVE(&tenant->lru_lists[tier], key, tenant_links[tier]);
}

/* Without memory for its key, an object stays until it is deleted. */
static void enter(struct policy *policy, struct object *object, enum tier tier)
{
    struct lru *lru = lru_of(policy);
    struct lru_entry *key = find(lru, object);
    if (!key && (key = calloc(1, sizeof *key))) {
        key->object = object;
        HASH_ADD(by_object, lru->keys, object, sizeof object, key);
    }
    if (!key || !HASH_WAS_ADDED(key->by_object)) {
        free(key);
        return;
    }
    append(lru, key, tier);
}

static void leave(struct policy *policy, struct object *object, enum tier tier)
{
    struct lru *lru = lru_of(policy);
    struct lru_entry *key = find(lru, object);
    if (!key || !key->is_in[tier])
        return;
    unlist(lru, key, tier);
    if (!key->is_in[TIER_RAM] && !key->is_in[TIER_DISK]) {
        HASH_DELETE(by_object, lru->keys, key);
        free(key);
    }
}

static void renew(struct lru *lru, const struct object *object)
{
    struct lru_entry *key = object ? find(lru, object) : NULL;
    for (enum tier tier = 0; key && tier < TIER_COUNT; tier++) {
        if (!key->is_in[tier])
            continue;
        unlist(lru, key, tier);
        append(lru, key, tier);
    }
}

static void use(struct policy *policy, const struct use *use)
{
    if (use->kind == USE_RESUME || use->kind == USE_RECOVERED)
        return;
    const struct group *group = &node_keyspace(use->node)->layout->groups[use->group];
    uint32_t first = use->slot == ALL_SLOTS ? group->first_slot : use->slot;
    uint32_t count = use->slot == ALL_SLOTS ? group->shards : 1;
    for (uint32_t slot = first; slot < first + count; slot++)
        renew(lru_of(policy), node_find_object(use->node, slot));
}

/* Objects that may not go are moved behind the others if they are pinned or many, so that the next
 * scan need not pass them again. A scan for one tenant sees only that tenant's list. */
static bool choose_victims(struct policy *policy, enum tier tier, struct eviction_goal *goal)
{
    const struct lru_entry *first_renewed = NULL;
    uint32_t spared = 0;
    const struct lru_list *lists = goal->tenant ? goal->tenant->lru_lists : lru_of(policy)->lists;
    for (struct lru_entry *key = TAILQ_FIRST(&lists[tier]), *next;
         key && key != first_renewed && !goal->is_done(goal) && !goal_must_pause(goal);
         key = next) {
        next = goal->tenant ? TAILQ_NEXT(key, tenant_links[tier]) : TAILQ_NEXT(key, links[tier]);
        if (goal->may_evict(goal, key->object)) {
            goal->evict(goal, key->object);
        } else if (++spared > goal->scan_visits / 2 || object_has_pin(key->object)) {
            renew(lru_of(policy), key->object);
            first_renewed = first_renewed ? first_renewed : key;
        }
        if (spared == goal->scan_visits)
            return false;
    }
    return true;
}

static uint64_t memory_bytes(const struct policy *policy)
{
    const struct lru *lru = CONTAINER_OF(policy, struct lru, policy);
    return HASH_CNT(by_object, lru->keys) * sizeof(struct lru_entry);
}

static void destroy(struct policy *policy)
{
    struct lru *lru = lru_of(policy);
    struct lru_entry *key = lru->keys;
    HASH_CLEAR(by_object, lru->keys);
    for (struct lru_entry *next; key; key = next) {
        next = key->by_object.next;
        free(key);
    }
    free(lru);
}

struct policy *policy_lru_create(struct index *index)
{
    (void)index;
    struct lru *lru = calloc(1, sizeof *lru);
    if (!lru)
        return NULL;
    lru->policy = (struct policy){.enter = enter,
                                  .leave = leave,
                                  .use = use,
                                  .choose_victims = choose_victims,
                                  .destroy = destroy,
                                  .memory_bytes = memory_bytes};
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        TAILQ_INIT(&lru->lists[tier]);
    return &lru->policy;
}
