/*
 * The small objects of conversations that grew at the same time lie interleaved on the disk.
 * Evicting a random few of those frees single pages, and a large object would need a disk request
 * for each. So the branches beside a victim follow it, for as long as they are worth about as
 * little.
 *
 * Nothing maps a page to its object. But candidates are listed mostly in the order in which their
 * branches began, so the search looks beside the victim in that list.
 */
#include "storage/eviction/tree/internal.h"

#define SMALL_OBJECT_BYTES_MAX (256 * KIB) /* a larger one is worth a request of its own */
#define TOLERANCE_SHARE 8                  /* of the first victim's worth and age */

struct leaf_pages {
    const struct extent *small; /* of its first small object; NULL: it has none, or is no leaf */
    uint64_t count;             /* of all its objects */
};

static struct leaf_pages leaf_pages_of(const struct node *node)
{
    struct leaf_pages pages = {0};
    if (node->end_token == 0 || node->children[TIER_DISK] > 0)
        return pages;
    for (uint32_t i = 0; i < node->object_count; i++) {
        const struct object *object = node_object(node, i);
        if (object->disk_state != DISK_DURABLE || extent_list_count(&object->disk) == 0)
            continue;
        pages.count += object_page_bytes(object) / PAGE_BYTES;
        if (!pages.small && object->bytes <= SMALL_OBJECT_BYTES_MAX)
            pages.small = extent_list_items(&object->disk);
    }
    return pages;
}

struct neighbours neighbours_of(const struct ranking *ranking, const struct node *victim,
                                float rank)
{
    const struct extent *extent = leaf_pages_of(victim).small;
    if (!extent)
        return (struct neighbours){0};
    uint32_t age = age_of(ranking, victim->policy.passed_time);
    size_t slot = victim->policy.slots[TIER_DISK];
    return (struct neighbours){.sides = {{.slot = slot - 1, .page = extent->first_page},
                                         {.slot = slot + 1, .page = extent->first_page}},
                               .rank_max = rank + rank / TOLERANCE_SHARE,
                               .age_min = age - age / TOLERANCE_SHARE};
}

struct node *neighbours_next(struct ranking *ranking, enum side which)
{
    struct neighbours *neighbours = &ranking->neighbours;
    struct neighbour_cursor *side = &neighbours->sides[which];
    if (side->slot == 0 || side->slot > candidate_count(&ranking->tiers[TIER_DISK]))
        return NULL;
    struct node *node = candidate_at(ranking, TIER_DISK, side->slot - 1);
    struct leaf_pages pages = leaf_pages_of(node);
    if (!pages.small || age_of(ranking, node->policy.passed_time) < neighbours->age_min)
        return NULL;
    uint64_t page = pages.small->first_page;
    if (MAX(page, side->page) - MIN(page, side->page) > pages.count)
        return NULL;
    side->slot = which == SIDE_BEFORE ? side->slot - 1 : side->slot + 1;
    side->page = page;
    return node;
}
