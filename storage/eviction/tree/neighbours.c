/*
 * The small objects of conversations that grew at the same time lie interleaved. Evicting a random
 * few of those frees single pages, and a large object would need a disk request for each. So the
 * branches beside a victim follow it, for as long as they are worth about as little.
 *
 * Nothing maps a page to its object. But candidates are listed mostly in the order in which their
 * branches began, so the search looks beside the victim in that list.
 */
#include "storage/eviction/tree/internal.h"

#define SMALL_OBJECT_BYTES_MAX (256 * KIB) /* a larger one is worth a request of its own */
#define TOLERANCE_SHARE 8                  /* of the first victim's worth and age */

/* NULL unless the node is a leaf whose last object is small, and has pages in the tier. */
static const struct extent *leaf_extent(const struct node *node, enum tier tier)
{
    if (node->end_token == 0 || node->children[tier] > 0 || node->object_count == 0)
        return NULL;
    const struct object *object = node_object(node, node->object_count - 1);
    const struct extent_list *list = tier == TIER_RAM ? &object->ram : &object->disk;
    bool has_pages =
        (tier == TIER_RAM || object->disk_state == DISK_DURABLE) && extent_list_count(list) > 0;
    return has_pages && object->bytes <= SMALL_OBJECT_BYTES_MAX ? extent_list_items(list) : NULL;
}

struct neighbours neighbours_of(const struct ranking *ranking, enum tier tier,
                                const struct node *victim, float rank)
{
    const struct extent *extent =
        config_has_disk(ranking->index->config) ? leaf_extent(victim, tier) : NULL;
    if (!extent)
        return (struct neighbours){0};
    uint32_t age = age_of(ranking, victim->policy.passed_time);
    size_t slot = victim->policy.slots[tier];
    return (struct neighbours){.sides = {{.slot = slot - 1, .page = extent->first_page},
                                         {.slot = slot + 1, .page = extent->first_page}},
                               .rank_max = rank + rank / TOLERANCE_SHARE,
                               .age_min = age - age / TOLERANCE_SHARE};
}

struct node *neighbours_next(struct ranking *ranking, enum tier tier, enum side which)
{
    struct neighbours *neighbours = &ranking->tiers[tier].neighbours;
    struct neighbour_cursor *side = &neighbours->sides[which];
    if (side->slot == 0 || side->slot > candidate_count(&ranking->tiers[tier]))
        return NULL;
    struct node *node = candidate_at(ranking, tier, side->slot - 1);
    const struct extent *extent = leaf_extent(node, tier);
    if (!extent || age_of(ranking, node->policy.passed_time) < neighbours->age_min)
        return NULL;
    uint64_t page = extent->first_page;
    if (MAX(page, side->page) - MIN(page, side->page) >
        (uint64_t)node->object_count * extent->pages)
        return NULL;
    side->slot = which == SIDE_BEFORE ? side->slot - 1 : side->slot + 1;
    side->page = page;
    return node;
}
