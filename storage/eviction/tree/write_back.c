/* What the tree policy knows about the worth of writing a prefix or a snapshot to the disk. */
#include "storage/eviction/tree/write_back.h"

#include <math.h>

/* The inner snapshots that are written add at most one part in this many to a prompt's bytes. */
#define BLOCK_BYTES_PER_SNAPSHOT_BYTE 10
#define SPACING_STEPS_MAX 256

float write_back_worth(const struct ranking *ranking, const struct node *end)
{
    bool is_inner = !node_is_leaf(end) && end->policy.has_snapshot;
    float worth = is_inner ? score_state(ranking, end, true) : INFINITY;
    return isinf(worth) ? score_branch(ranking, end) : worth;
}

static uint64_t spacing_tokens(const struct keyspace *keyspace)
{
    const struct prefix_costs *costs = &keyspace->costs;
    uint32_t steps = 1;
    while (steps < SPACING_STEPS_MAX &&
           (float)steps * costs->step_bytes < BLOCK_BYTES_PER_SNAPSHOT_BYTE * costs->snapshot_bytes)
        steps *= 2;
    return (uint64_t)steps * keyspace->layout->step_tokens;
}

/* The prompt is cut into stretches of equal length, and each needs only its last snapshot. */
bool write_back_is_minor(const struct node *node)
{
    const struct keyspace *keyspace = node_keyspace(node);
    const struct policy_entry *entry = &node->policy;
    uint32_t lookahead_tokens = keyspace->costs.lookahead_tokens;
    bool is_last_with_lookahead =
        (uint64_t)entry->down * keyspace->layout->step_tokens <= lookahead_tokens;
    if (!class_is_inner(entry->own_class) || is_last_with_lookahead)
        return false;
    uint64_t stretch_end = round_up(node->end_token, spacing_tokens(keyspace));
    while (node->children[TIER_RAM] <= 1 && (node = handle_item(node, node->first_child)) &&
           node->end_token <= stretch_end) {
        if (node->policy.has_snapshot)
            return true;
    }
    return false;
}
