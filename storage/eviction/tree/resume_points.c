/* What a layout's prefixes cost, and where they can resume, by the needs of keys/group.h. */
#include "storage/eviction/tree/internal.h"

#include "keys/sizes.h"

#define SIBLING_DISTANCE_MAX 3

static float group_bytes(const struct keyspace *keyspace, const struct group *group)
{
    float bytes = 0;
    for (uint32_t slot = group->first_slot; slot < group->first_slot + group->shards; slot++)
        bytes += keyspace->sizes[slot] == SIZE_UNDECLARED ? 0 : (float)keyspace->sizes[slot];
    return bytes;
}

static void add_group(struct prefix_costs *costs, const struct keyspace *keyspace, uint32_t index)
{
    const struct layout *layout = keyspace->layout;
    const struct group *group = &layout->groups[index];
    float stored_share = (float)usage_stored_percent(&keyspace->group_usage[index]) / 100;
    float bytes = group_bytes(keyspace, group) * stored_share;
    float step_bytes = bytes * (float)layout->step_tokens / (float)group->block_tokens;
    if (group->need.lookahead_tokens > 0)
        costs->lookahead_tokens = MAX(costs->lookahead_tokens, group->block_tokens);
    if (group->need.form == NEED_PREFIX) {
        costs->step_bytes += step_bytes;
        costs->step_objects += group->shards;
    } else if (group->need.form == NEED_SNAPSHOT) {
        costs->snapshot_bytes += bytes;
    } else {
        costs->window_step_bytes += step_bytes;
        uint32_t reach = MAX(group->need.back_tokens, group->need.restart_tokens);
        costs->window_tokens = MAX(costs->window_tokens, MAX(1, reach));
    }
}

void prefix_costs_update(struct keyspace *keyspace)
{
    struct prefix_costs costs = {.mean_branch_steps = keyspace->costs.mean_branch_steps};
    for (uint32_t i = 0; i < keyspace->layout->group_count; i++) {
        if (keyspace->layout->groups[i].need.form != NEED_NOTHING && keyspace->shards_needed[i] > 0)
            add_group(&costs, keyspace, i);
    }
    keyspace->costs = costs;
}

unsigned node_level(const struct node *node)
{
    uint32_t align = node_keyspace(node)->layout->align_tokens;
    return node->end_token % align == 0 ? (unsigned)__builtin_ctz(node->end_token / align) : 0;
}

static bool has_all_shards(const struct node *node, uint32_t group)
{
    return node->groups[group].shards == node_keyspace(node)->shards_needed[group];
}

bool node_is_whole(const struct node *node, uint64_t groups)
{
    const struct layout *layout = node_keyspace(node)->layout;
    for (; groups != 0; groups &= groups - 1) {
        uint32_t index = (uint32_t)__builtin_ctzll(groups);
        const struct group *group = &layout->groups[index];
        bool is_due =
            group->need.form == NEED_SNAPSHOT || node->end_token % group->block_tokens == 0;
        if (is_due && !has_all_shards(node, index))
            return false;
    }
    return true;
}

static bool has_window(const struct node *point, bool walks)
{
    const struct keyspace *keyspace = node_keyspace(point);
    for (uint64_t groups = keyspace->groups.window; groups != 0; groups &= groups - 1) {
        uint32_t index = (uint32_t)__builtin_ctzll(groups);
        const struct group *group = &keyspace->layout->groups[index];
        uint32_t start = hit_span_start(group, point->end_token);
        for (const struct node *node = point; node && node->end_token > start;
             node = walks ? linked_parent(node) : NULL) {
            if (!node_is_whole(node, group_bit(index)))
                return false;
        }
    }
    return true;
}

/*
 * With a lookahead, a snapshot in a tail needs the attention one alignment further on, which is in
 * a sibling. The two are put at about the same time, and so are close among the parent's children.
 */
static struct node *lookahead_sibling(const struct node *node, int direction)
{
    const struct keyspace *keyspace = node_keyspace(node);
    if (keyspace->costs.lookahead_tokens == 0 || !layout_resumes_at_tails(keyspace->layout))
        return NULL;
    int64_t end_token = node->end_token + (int64_t)direction * keyspace->layout->align_tokens;
    struct node *newer = handle_item(node, node->previous_sibling);
    struct node *older = handle_item(node, node->next_sibling);
    for (unsigned i = 0; i < SIBLING_DISTANCE_MAX; i++) {
        if (newer && newer->end_token == end_token)
            return newer;
        if (older && older->end_token == end_token)
            return older;
        newer = newer ? handle_item(node, newer->previous_sibling) : NULL;
        older = older ? handle_item(node, older->next_sibling) : NULL;
    }
    return NULL;
}

const struct node *node_end_served(const struct node *node)
{
    const struct node *end = lookahead_sibling(node, 1);
    return end && class_is_end(end->policy.own_class) && !class_is_end(node->policy.own_class)
               ? end
               : NULL;
}

/* A snapshot is of no use if the attention that its lookahead needs has gone. */
static bool lacks_lookahead(const struct node *node)
{
    if (node_keyspace(node)->costs.lookahead_tokens == 0 || !node_is_leaf(node))
        return false;
    const struct node *parent = linked_parent(node);
    return !node_is_tail(node) || (parent && !node_has_several_children(parent));
}

bool node_ends_a_hit(const struct node *leaf, bool checks_window)
{
    const struct keyspace *keyspace = node_keyspace(leaf);
    if (leaf->object_count == 0 || !node_is_whole(leaf, keyspace->groups.attention))
        return false;
    const struct node *tail = lookahead_sibling(leaf, -1);
    if (tail && tail->object_count > 0 && node_is_whole(tail, keyspace->groups.snapshot))
        return true;
    for (const struct node *node = lacks_lookahead(leaf) ? linked_parent(leaf) : leaf;
         node && leaf->end_token - node->end_token <= keyspace->costs.lookahead_tokens;
         node = linked_parent(node)) {
        if (node->end_token % keyspace->layout->align_tokens == 0 &&
            node_is_whole(node, keyspace->groups.snapshot) && has_window(node, checks_window))
            return true;
    }
    return false;
}

uint32_t node_first_hole(const struct node *leaf)
{
    uint64_t groups = node_keyspace(leaf)->groups.attention;
    uint32_t hole_token = UINT32_MAX;
    uint32_t left = ANCESTORS_MAX;
    for (const struct node *node = leaf; groups != 0 && node; node = next_ancestor(node, &left))
        hole_token = node_is_whole(node, groups) ? hole_token : node->end_token;
    return hole_token;
}

bool node_has_broken_snapshot(const struct node *node)
{
    uint64_t groups = node_keyspace(node)->groups.snapshot;
    return node->policy.has_snapshot && !node_is_whole(node, groups);
}
