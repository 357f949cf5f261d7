/*
 * The grace period. Objects arrive in any order and from several ranks, so what a request has just
 * touched is spared. When the period ends, whatever on its prefix no hit can use is useless.
 */
#include "storage/eviction/tree/internal.h"

/* A period ends with the second round after its own. */
#define GRACE_ROUNDS 2
#define PATIENCE_MAX 3
#define FILLED_HOLE (PATIENCE_MAX + 1) /* in place of the patience of a node that is no leaf */
#define FILLING_DISTANCE_MAX 4096      /* boundaries, which one turn can walk */
/* A prompt that is large for the store waits while this many of its size arrive, */
#define PATIENCE_PROMPTS 4
#define PATIENCE_STRETCH_MAX 6 /* but for no more than about half of the tier */
#define ROUND_MASK 3U
/* For one request. The periods that are due beyond that end with the next. */
#define GRACE_VISITS_MAX (64 * ANCESTORS_MAX)
#define VISITS_PER_END 8

void grace_unlist(struct ranking *ranking, struct node *node)
{
    if (node->policy.listing == LISTED_FRESH || node->policy.listing == LISTED_USELESS)
        handle_list_remove(
            node->policy.listing == LISTED_FRESH ? &ranking->fresh : &ranking->useless, node);
    node->policy.listing = LISTED_NOWHERE;
}

static void list_as_fresh(struct ranking *ranking, struct node *node, unsigned patience)
{
    grace_unlist(ranking, node);
    node->policy.listing = LISTED_FRESH;
    node->policy.round = ranking->round & ROUND_MASK;
    node->policy.patience = patience;
    handle_list_insert(&ranking->fresh, NULL, node);
}

void grace_begin(struct ranking *ranking, struct node *node)
{
    list_as_fresh(ranking, node, PATIENCE_MAX);
}

void grace_mark_useless(struct ranking *ranking, struct node *node)
{
    if (node->policy.listing != LISTED_NOWHERE)
        return;
    node->policy.listing = LISTED_USELESS;
    handle_list_insert(&ranking->useless, NULL, node);
}

void grace_skip_useless(struct ranking *ranking, struct node *node)
{
    if (node->policy.listing != LISTED_USELESS)
        return;
    grace_unlist(ranking, node);
    node->policy.listing = LISTED_USELESS_SKIPPED;
}

static bool is_useless_leaf(const struct node *leaf)
{
    return !node_ends_a_hit(leaf, true) || node_first_hole(leaf) != UINT32_MAX;
}

/* By what factor an incomplete branch's patience lasts longer. */
static uint64_t patience_stretch(const struct ranking *ranking, const struct node *leaf)
{
    float branch_bytes = (float)leaf->policy.up * node_keyspace(leaf)->costs.step_bytes;
    float patience_bytes = (float)(PATIENCE_MAX * GRACE_ROUNDS * ranking->round_bytes);
    return (uint64_t)MIN(PATIENCE_STRETCH_MAX,
                         1 + PATIENCE_PROMPTS * branch_bytes / patience_bytes);
}

/* Whether blocks are still arriving above the leaf, as when a prompt's snapshot is put first. */
static bool is_being_filled(struct ranking *ranking, const struct node *leaf)
{
    uint32_t reach = MIN(leaf->policy.up + ANCESTORS_MAX, FILLING_DISTANCE_MAX);
    uint32_t left = node_keyspace(leaf)->groups.attention ? reach : 1;
    for (const struct node *node = leaf; (node = next_ancestor(node, &left));) {
        ranking->grace_visits++;
        if (node->policy.listing == LISTED_FRESH && node->policy.patience == FILLED_HOLE)
            return true;
    }
    return false;
}

static void end_grace(struct ranking *ranking, struct node *node)
{
    unsigned patience = MIN(node->policy.patience, PATIENCE_MAX);
    grace_unlist(ranking, node);
    /* A get that comes after this long is another request's, which did not look up. */
    node->policy.is_announced = false;
    ranking->grace_visits += VISITS_PER_END;
    if (!node_is_leaf(node))
        return;
    uint32_t left = ANCESTORS_MAX;
    ranking->grace_visits += MIN(left, node->end_token / node_keyspace(node)->layout->step_tokens);
    bool is_useless = is_useless_leaf(node);
    bool may_have_holes = is_useless || node->policy.up >= ANCESTORS_MAX;
    if (may_have_holes && is_being_filled(ranking, node)) {
        grace_begin(ranking, node);
        return;
    }
    if (is_useless && patience > 0) {
        bool is_spent = ranking->round / GRACE_ROUNDS % patience_stretch(ranking, node) == 0;
        list_as_fresh(ranking, node, patience - is_spent);
        return;
    }
    if (is_useless)
        grace_mark_useless(ranking, node);
    for (; node; node = next_ancestor(node, &left)) {
        if (node_has_broken_snapshot(node))
            grace_mark_useless(ranking, node);
    }
}

/*
 * A boundary counts once, when its first shard comes, so that late ranks do not run the clock down
 * on their own request. Resume state does not count, since most of it is thinned at once.
 */
static uint64_t counted_bytes(const struct object *object)
{
    const struct node *node = object_node(object);
    const struct keyspace *keyspace = node_keyspace(node);
    uint64_t groups = keyspace->groups.attention;
    if (node->end_token == 0 || object->disk_state != DISK_NONE)
        return object_page_bytes(object);
    bool counts = node->groups[object->group].shards == 1 &&
                  (groups == 0 || (groups & group_bit(object->group)));
    return counts ? object_page_bytes(object) * keyspace->shards_needed[object->group] : 0;
}

void grace_advance(struct ranking *ranking, const struct object *object)
{
    struct node *own = object_node(object);
    uint64_t bytes = counted_bytes(object);
    if (bytes > 0 && own->end_token != 0 && object->disk_state == DISK_NONE && !node_is_leaf(own))
        list_as_fresh(ranking, own, FILLED_HOLE);
    ranking->bytes_in_round += bytes;
    /* One large object counts for one round, or nothing of its own request would be spared. */
    if (ranking->bytes_in_round >= ranking->round_bytes) {
        ranking->bytes_in_round = 0;
        ranking->round++;
    }
    for (struct node *node; ranking->grace_visits < GRACE_VISITS_MAX &&
                            (node = handle_list_next(&ranking->fresh, NULL)) &&
                            ((ranking->round - node->policy.round) & ROUND_MASK) >= GRACE_ROUNDS;)
        end_grace(ranking, node);
}
