/* The tree policy behind the policy interface, and what it keeps over a restart. */
#include "storage/eviction/policies.h"
#include "storage/eviction/tree/write_back.h"

#include <stdlib.h>

/* A round of grace is this part of the smaller tier. */
#define ROUNDS_PER_TIER 64
#define STAMP_BITS_PER_TIER 20

static struct ranking *ranking_of(struct policy *policy)
{
    return CONTAINER_OF(policy, struct ranking, policy);
}

static void enter(struct policy *policy, struct object *object, enum tier tier)
{
    struct ranking *ranking = ranking_of(policy);
    struct node *node = object_node(object);
    candidates_enter(ranking, object, tier);
    if (tier != TIER_RAM)
        return;
    grace_advance(ranking, object);
    if (node->end_token != 0 && object->disk_state == DISK_NONE && node_is_leaf(node))
        grace_begin(ranking, node);
}

static void leave(struct policy *policy, struct object *object, enum tier tier)
{
    candidates_leave(ranking_of(policy), object, tier);
}

static void use(struct policy *policy, const struct use *use)
{
    struct ranking *ranking = ranking_of(policy);
    struct node *node = use->node;
    if (use->kind == USE_HIT)
        return;
    if (use->kind != USE_RECOVERED)
        request_tracking_use(ranking, use);
    else if (node->end_token != 0 && node->policy.end_class == CLASS_NONE && node_is_leaf(node))
        chain_update_recovered(ranking, node);
}

static bool choose_victims(struct policy *policy, enum tier tier, struct eviction_goal *goal)
{
    return victims_evict(ranking_of(policy), tier, goal);
}

static void note_link(struct policy *policy, struct node *node)
{
    candidates_link(ranking_of(policy), node);
}

static void forget(struct policy *policy, struct node *node)
{
    if (node->end_token == 0)
        return;
    request_tracking_forget(ranking_of(policy), node);
    victims_forget(ranking_of(policy), node);
}

static float prefix_worth(struct policy *policy, const struct node *end)
{
    return write_back_worth(ranking_of(policy), end);
}

static void save(struct policy *policy, const struct node *node, struct writer *out)
{
    const struct ranking *ranking = ranking_of(policy);
    const struct policy_entry *entry = &node->policy;
    bool is_anchor = class_is_anchor(entry->own_class);
    write_u8(out, is_anchor ? entry->own_class : CLASS_NONE);
    write_u64(out,
              ranking->now - age_of(ranking, is_anchor ? entry->own_time : entry->passed_time));
}

static void restore(struct policy *policy, struct node *node, struct slice saved)
{
    struct ranking *ranking = ranking_of(policy);
    struct reader in = reader_of(saved);
    unsigned class_id = read_u8(&in);
    uint64_t time = read_u64(&in) % (UINT64_C(1) << 62);
    node->policy.own_class = class_is_anchor(class_id) ? class_id : CLASS_NONE;
    node->policy.own_time = node->policy.passed_time = (uint32_t)time;
    if (time <= ranking->now)
        return;
    ranking->now = time;
    for (size_t i = 0; i < BANKS; i++)
        reuse_model_restart(ranking->banks[i], time);
}

static uint64_t memory_bytes(const struct policy *policy)
{
    const struct ranking *ranking = CONTAINER_OF(policy, struct ranking, policy);
    return BANKS * reuse_model_bytes() + ranking->ghosts.capacity * sizeof(struct ghost) +
           (ranking->tiers[TIER_RAM].candidates.capacity +
            ranking->tiers[TIER_DISK].candidates.capacity) *
               sizeof(handle_t) +
           ranking->ancestry.capacity * sizeof(struct node *);
}

static void destroy(struct policy *policy)
{
    struct ranking *ranking = ranking_of(policy);
    for (size_t i = 0; i < BANKS; i++)
        free(ranking->banks[i]);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        VECTOR_FREE(&ranking->tiers[tier].candidates);
    VECTOR_FREE(&ranking->ancestry);
    free(ranking->ghosts.table);
    free(ranking->ghosts.old_table);
    free(ranking);
}

static void init_tier(struct ranking *ranking, enum tier tier, uint64_t capacity_bytes)
{
    struct tier_ranking *ranks = &ranking->tiers[tier];
    ranks->bare = (struct handle_list){.arena = ranking->index->arena,
                                       .link_offset = offsetof(struct node, policy.bare.links) +
                                                      tier * sizeof(struct handle_link)};
    while (capacity_bytes >> ranks->stamp_shift >> STAMP_BITS_PER_TIER > 0)
        ranks->stamp_shift++;
}

struct policy *policy_tree_create(struct index *index)
{
    const struct store_config *config = index->config;
    struct ranking *ranking = malloc(sizeof *ranking);
    if (!ranking)
        return NULL;
    uint64_t smaller_bytes =
        MIN(config->pool_bytes, config->disk ? config->disk_bytes : UINT64_MAX);
    *ranking = (struct ranking){
        .policy = {.enter = enter,
                   .leave = leave,
                   .use = use,
                   .choose_victims = choose_victims,
                   .destroy = destroy,
                   .link = note_link,
                   .forget = forget,
                   .prefix_worth = prefix_worth,
                   .has_minor_snapshot = write_back_is_minor,
                   .save = save,
                   .restore = restore,
                   .memory_bytes = memory_bytes,
                   .resize = prefix_costs_update},
        .index = index,
        .fresh = {.arena = index->arena, .link_offset = offsetof(struct node, policy.link)},
        .useless = {.arena = index->arena, .link_offset = offsetof(struct node, policy.link)},
        .round_bytes = MAX(1, smaller_bytes / ROUNDS_PER_TIER),
    };
    init_tier(ranking, TIER_RAM, config->pool_bytes);
    init_tier(ranking, TIER_DISK, config->disk_bytes);
    for (size_t i = 0; i < BANKS; i++) {
        if (!(ranking->banks[i] = reuse_model_create())) {
            destroy(&ranking->policy);
            return NULL;
        }
    }
    return &ranking->policy;
}
