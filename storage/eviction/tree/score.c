/*
 * What keeping something is worth. Tokens for each byte are measured against the layout's own
 * usual branch, so that a model with large objects is not starved by one with small ones.
 */
#include "storage/eviction/tree/internal.h"

#include <math.h>

/* Of the window blocks that a point needs beyond those of a point so many steps back. */
static float window_bytes(const struct keyspace *keyspace, float steps)
{
    float window_steps =
        (float)keyspace->costs.window_tokens / (float)keyspace->layout->step_tokens;
    return MIN(steps, MAX(1, window_steps)) * keyspace->costs.window_step_bytes;
}

static float branch_bytes(const struct node *node, float steps)
{
    const struct keyspace *keyspace = node_keyspace(node);
    return 1 + steps * keyspace->costs.step_bytes + keyspace->costs.snapshot_bytes +
           window_bytes(keyspace, steps);
}

static float relative(const struct node *node, float steps, float bytes)
{
    float usual_steps = MAX(1, node_keyspace(node)->costs.mean_branch_steps);
    return steps / bytes * branch_bytes(node, usual_steps) / usual_steps;
}

static float own_rate(const struct ranking *ranking, const struct node *node)
{
    return reuse_model_rate(model_of(ranking, node), node->policy.own_class,
                            age_of(ranking, node->policy.own_time));
}

/* The steps back to the point that would serve instead of this one. */
static float saved_steps(const struct node *node)
{
    const struct policy_entry *entry = &node->policy;
    const struct layout *layout = node_keyspace(node)->layout;
    float steps = MAX(1, entry->up);
    if (entry->own_class == CLASS_PASSED)
        return MIN(steps, MAX(1, entry->growth));
    if (!class_is_inner(entry->own_class))
        return steps;
    unsigned level = MAX(node_level(node), (entry->own_class - CLASS_INNER) % INNER_LEVELS);
    return MIN(steps, ldexpf((float)layout->align_tokens / (float)layout->step_tokens, (int)level));
}

float score_passed_tail(const struct ranking *ranking, const struct node *tail)
{
    if (node_end_served(tail))
        return INFINITY;
    float steps = node_keyspace(tail)->groups.snapshot ? saved_steps(tail) : 1;
    return own_rate(ranking, tail) * relative(tail, steps, branch_bytes(tail, 1));
}

float score_branch(const struct ranking *ranking, const struct node *leaf)
{
    const struct policy_entry *entry = &leaf->policy;
    float rate = class_is_anchor(entry->own_class) ? own_rate(ranking, leaf) : 0;
    /* What is left of a longer prompt is wanted when that is. */
    if (!class_is_end(entry->own_class))
        rate += reuse_model_rate(model_of(ranking, leaf), MAX(CLASS_END, entry->end_class),
                                 age_of(ranking, entry->passed_time));
    float steps = MAX(1, entry->up);
    return rate * relative(leaf, steps, branch_bytes(leaf, steps));
}

float score_state(const struct ranking *ranking, const struct node *node, bool is_snapshot)
{
    const struct policy_entry *entry = &node->policy;
    const struct keyspace *keyspace = node_keyspace(node);
    uint32_t step_tokens = keyspace->layout->step_tokens;
    /* A lookahead makes this the point that its branch resumes from. */
    if (entry->down > 0 && (uint64_t)entry->down * step_tokens <= keyspace->costs.lookahead_tokens)
        return INFINITY;
    float steps = saved_steps(node);
    float bytes = is_snapshot ? keyspace->costs.snapshot_bytes : window_bytes(keyspace, steps);
    return own_rate(ranking, node) * relative(node, steps, 1 + bytes);
}
