/* Finds whether a prefix is whole, and which of its objects have yet to be written. */
#include "storage/disk/prefix_walk.h"

#include "keys/hit.h"

/* Above so many written boundaries the rest counts as written, so that a long conversation's turn
 * costs what it adds. */
#define SETTLED_NODES_MAX 1024

/* Where the hit ends, and how far its objects go on beyond that. */
struct hit_extent {
    uint32_t tokens;
    uint64_t lookahead_tokens;
    uint64_t last_block_tokens;
};

static struct hit_extent extent_of(const struct node *end)
{
    const struct keyspace *keyspace = node_keyspace(end);
    const struct layout *layout = keyspace->layout;
    struct hit_extent extent = {.tokens = end->end_token};
    for (const struct group *group = layout->groups; group < layout->groups + layout->group_count;
         group++) {
        uint64_t tokens = (uint64_t)end->end_token + group->need.lookahead_tokens;
        extent.lookahead_tokens = MAX(extent.lookahead_tokens, group->need.lookahead_tokens);
        if (group->need.form == NEED_PREFIX || group->need.lookahead_tokens > 0)
            extent.last_block_tokens =
                MAX(extent.last_block_tokens, round_up(tokens, group->block_tokens));
    }
    /* Without snapshots the prefix ends at a leaf, and its lookahead comes off the hit. */
    if (!keyspace->groups.snapshot)
        return (struct hit_extent){.tokens =
                                       extent.tokens - MIN(extent.tokens, extent.lookahead_tokens)};
    return extent;
}

/* NULL if the lookahead has not arrived. */
static struct node *deepest_node(struct node *end, struct hit_extent extent)
{
    if (end->end_token == 0)
        return end;
    while (end->end_token < extent.last_block_tokens && end->first_child)
        end = handle_item(end, end->first_child);
    return end->end_token >= extent.tokens + extent.lookahead_tokens ? end : NULL;
}

static bool is_needed(const struct group *group, const struct node *node, uint32_t hit_tokens)
{
    if (node->end_token == 0 || group->need.form == NEED_NOTHING)
        return true;
    if (group->need.form == NEED_SNAPSHOT)
        return node->end_token == hit_tokens;
    return group->need.form == NEED_PREFIX || node->end_token > hit_span_start(group, hit_tokens);
}

static bool lacks_shards(const struct node *node, uint32_t index, uint32_t hit_tokens)
{
    const struct keyspace *keyspace = node_keyspace(node);
    const struct group *group = &keyspace->layout->groups[index];
    if (node->end_token == 0 || group->need.form == NEED_NOTHING ||
        (node->end_token > hit_tokens && group->need.lookahead_tokens == 0))
        return false;
    bool is_due = group->need.form == NEED_SNAPSHOT || node->end_token % group->block_tokens == 0;
    return is_due && node->groups[index].shards < keyspace->shards_needed[index];
}

/* False if the node lacks an object. */
static bool visit(struct prefix_walk *walk, struct write_queue *writes, const struct node *node,
                  uint32_t hit_tokens)
{
    const struct layout *layout = node_keyspace(node)->layout;
    uint64_t needed_groups = 0;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        if (!is_needed(&layout->groups[i], node, hit_tokens))
            continue;
        if (lacks_shards(node, i, hit_tokens))
            return false;
        needed_groups |= group_bit(i);
    }
    walk->settled_nodes++;
    for (uint32_t i = 0; i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        bool waits = object->droppable || object->disk_state == DISK_NONE;
        if (!waits || !(needed_groups & group_bit(object->group)))
            continue;
        walk->settled_nodes = 0;
        walk->waiting_objects++;
        walk->waiting_bytes += object_page_bytes(object);
        if (walk->chooses)
            write_queue_choose(writes, object);
    }
    return true;
}

enum walk_result prefix_walk_run(struct prefix_walk *walk, struct write_queue *writes,
                                 int64_t *units_left)
{
    struct pending_prefixes *prefixes = &writes->prefixes;
    struct node *end = prefixes->current->end;
    struct hit_extent extent = extent_of(end);
    struct node *node = prefixes->walked_to ? prefixes->walked_to : deepest_node(end, extent);
    prefixes->walked_to = NULL;
    if (!node)
        return WALK_BROKEN;
    for (; node && walk->settled_nodes < SETTLED_NODES_MAX; node = node_parent(node)) {
        /* Only the end's ancestors are sure to be there in the next turn. */
        if (*units_left <= 0 && node->end_token < end->end_token) {
            prefixes->walked_to = node;
            return WALK_PAUSED;
        }
        *units_left -= 1 + node->object_count;
        if (!visit(walk, writes, node, extent.tokens))
            return WALK_BROKEN;
    }
    return WALK_WHOLE;
}
