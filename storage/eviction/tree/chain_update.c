/*
 * What a request leaves on the nodes of its prefix. It reaches its new nodes, the window before
 * them and ANCESTORS_MAX more, so that a put costs what it adds. The nodes above keep an older
 * time. They can go only after those below, so this merely thins their resume state sooner.
 */
#include "storage/eviction/tree/internal.h"

/* The mean follows about this many of a layout's last requests. */
#define MEAN_REQUESTS 256

void chain_update_reclass(struct ranking *ranking, struct node *node, unsigned class_id,
                          bool was_wanted)
{
    struct policy_entry *entry = &node->policy;
    struct reuse_model *model = model_of(ranking, node);
    if (entry->own_class != CLASS_NONE)
        reuse_model_depart(model, entry->own_class, ranking->now, age_of(ranking, entry->own_time),
                           was_wanted);
    entry->own_class = class_id;
    entry->own_time = (uint32_t)ranking->now;
    if (class_id != CLASS_NONE)
        reuse_model_arrive(model, class_id, ranking->now);
}

/* A window block has the level of the highest point that needs it. */
static unsigned state_level(const struct node *node)
{
    const struct keyspace *keyspace = node_keyspace(node);
    uint32_t align = keyspace->layout->align_tokens;
    if (node->policy.has_snapshot || keyspace->groups.window == 0)
        return node_level(node);
    uint64_t before = (node->end_token - 1) / align;
    uint64_t last = ((uint64_t)node->end_token + keyspace->costs.window_tokens - 1) / align;
    return last > before ? 63 - (unsigned)__builtin_clzll(before ^ last) : 0;
}

static unsigned class_as_inner(const struct node *node)
{
    const struct policy_entry *entry = &node->policy;
    const struct layout *layout = node_keyspace(node)->layout;
    unsigned level = state_level(node);
    enum inner_position position = INNER_IN_HEAD;
    if (entry->down != SHARED_HEAD)
        position = (uint64_t)entry->down * layout->step_tokens < (uint64_t)layout->align_tokens
                                                                     << level
                       ? INNER_BEFORE_END
                       : INNER_IN_BRANCH;
    return inner_class(level, position, class_turn(entry->end_class) > 0);
}

/* It keeps the class after its state has gone, to learn what that would have been worth. */
static bool is_inner_point(const struct policy_entry *entry)
{
    return class_is_inner(entry->own_class) ||
           (entry->own_class == CLASS_NONE && (entry->has_snapshot || entry->has_window));
}

void chain_update_state(struct ranking *ranking, struct node *node)
{
    if (is_inner_point(&node->policy) && node->policy.own_class != class_as_inner(node))
        chain_update_reclass(ranking, node, class_as_inner(node), false);
}

/* With tails, a second child is mostly an earlier end of the same conversation. */
static bool is_fork(const struct node *node)
{
    return class_is_fork(node->policy.own_class) ||
           (node_has_several_children(node) &&
            !layout_resumes_at_tails(node_keyspace(node)->layout));
}

/* A tail counts as a step. */
static uint16_t steps_between(const struct node *node, uint32_t first_token, uint32_t last_token)
{
    uint32_t step_tokens = node_keyspace(node)->layout->step_tokens;
    return MIN(STEPS_MAX, (last_token - first_token + step_tokens - 1) / step_tokens);
}

static uint32_t known_nodes_to_update(const struct node *node)
{
    const struct keyspace *keyspace = node_keyspace(node);
    return ANCESTORS_MAX + (keyspace->costs.window_tokens + keyspace->costs.lookahead_tokens) /
                               keyspace->layout->step_tokens;
}

/* Lists the node and its ancestors, with at most `known` that a request has come through before.
 * Without memory it lists fewer. */
static struct node **list_ancestry(struct ranking *ranking, struct node *node, uint32_t known,
                                   size_t *count)
{
    ranking->ancestry.count = 0;
    ranking->ancestry.failed = false;
    for (; node && (node->policy.end_class == CLASS_NONE || known-- > 0);
         node = linked_parent(node))
        VECTOR_PUSH(&ranking->ancestry, node);
    *count = ranking->ancestry.count;
    return ranking->ancestry.items;
}

/* Sets each `up`, and returns where the deepest node's branch starts. */
static uint32_t measure_from_forks(struct node **ancestry, size_t count)
{
    const struct node *above = count > 0 ? linked_parent(ancestry[count - 1]) : NULL;
    uint32_t fork_token = above ? above->end_token : 0;
    if (above && !is_fork(above))
        fork_token -= MIN(fork_token, above->policy.up * node_keyspace(above)->layout->step_tokens);
    for (size_t i = count; i-- > 0;) {
        ancestry[i]->policy.up =
            MAX(1, steps_between(ancestry[i], fork_token, ancestry[i]->end_token));
        if (i > 0 && is_fork(ancestry[i]))
            fork_token = ancestry[i]->end_token;
    }
    return fork_token;
}

/* What a walk up the prefix knows of the ends and forks below. */
struct upward_pass {
    uint32_t anchor_token; /* of the nearest */
    bool fork_lacks_snapshot;
};

/* A fork without a snapshot resumes from the nearest one above, which so counts as a fork too. */
static void lend_snapshot(struct ranking *ranking, struct upward_pass *pass, struct node *node)
{
    struct policy_entry *entry = &node->policy;
    const struct prefix_costs *costs = &node_keyspace(node)->costs;
    if (class_is_fork(entry->own_class))
        pass->fork_lacks_snapshot = true;
    if (!entry->has_snapshot || pass->anchor_token - node->end_token < costs->lookahead_tokens)
        return;
    if (pass->fork_lacks_snapshot && !class_is_anchor(entry->own_class))
        chain_update_reclass(ranking, node, CLASS_FORK, false);
    pass->fork_lacks_snapshot = false;
}

static void protect_window(struct ranking *ranking, const struct upward_pass *pass,
                           struct node *node, bool may_expose)
{
    const struct keyspace *keyspace = node_keyspace(node);
    bool is_needed = pass->anchor_token - node->end_token <
                     keyspace->costs.window_tokens + keyspace->costs.lookahead_tokens;
    if (keyspace->groups.window == 0 || (!is_needed && !may_expose))
        return;
    node->policy.window_is_needed = is_needed;
    candidates_refresh(ranking, node);
}

static void pass_node(struct ranking *ranking, struct upward_pass *pass, struct node *node,
                      bool may_expose)
{
    struct policy_entry *entry = &node->policy;
    entry->passed_time = (uint32_t)ranking->now;
    if (entry->listing >= LISTED_USELESS && !node_has_broken_snapshot(node))
        grace_unlist(ranking, node);
    if (is_fork(node))
        pass->anchor_token = node->end_token;
    lend_snapshot(ranking, pass, node);
    protect_window(ranking, pass, node, may_expose);
    if (is_inner_point(entry))
        chain_update_reclass(ranking, node, class_as_inner(node), false);
}

static void mark_branch(struct node *node, const struct node *end, uint32_t fork_token,
                        unsigned class_id)
{
    node->policy.end_class = class_id;
    node->policy.down = node->end_token > fork_token
                            ? steps_between(node, node->end_token, end->end_token)
                            : SHARED_HEAD;
}

static void note_branch(const struct node *end)
{
    float *mean = &node_keyspace(end)->costs.mean_branch_steps;
    *mean += ((float)end->policy.up - *mean) / (*mean > 0 ? MEAN_REQUESTS : 1);
}

void chain_update_end(struct ranking *ranking, struct node *end, struct prompt_history history,
                      uint32_t new_steps)
{
    size_t count;
    struct node **ancestry = list_ancestry(ranking, end, known_nodes_to_update(end), &count);
    uint32_t fork_token = measure_from_forks(ancestry, count);
    unsigned class_id = end_class(history, end->policy.up, new_steps);
    if (!class_is_fork(end->policy.own_class))
        chain_update_reclass(ranking, end, class_id, false);
    end->policy.growth = MIN(new_steps, GROWTH_MAX);
    note_branch(end);
    struct upward_pass pass = {.anchor_token = end->end_token};
    for (size_t i = 0; i < count; i++) {
        mark_branch(ancestry[i], end, fork_token, class_id);
        pass_node(ranking, &pass, ancestry[i], true);
    }
}

void chain_update_renew(struct ranking *ranking, struct node *node, uint64_t fresh_ticks)
{
    struct upward_pass pass = {.anchor_token = node->end_token};
    for (uint32_t left = known_nodes_to_update(node);
         node && age_of(ranking, node->policy.passed_time) > fresh_ticks;
         node = next_ancestor(node, &left))
        pass_node(ranking, &pass, node, false);
}

void chain_update_recovered(struct ranking *ranking, struct node *leaf)
{
    size_t count;
    struct node **ancestry = list_ancestry(ranking, leaf, 0, &count);
    uint32_t fork_token = measure_from_forks(ancestry, count);
    uint32_t time = leaf->policy.own_time;
    unsigned class_id = leaf->policy.own_class;
    if (!class_is_end(class_id))
        class_id = end_class((struct prompt_history){0}, leaf->policy.up, 0);
    note_branch(leaf);
    struct upward_pass pass = {.anchor_token = leaf->end_token};
    for (size_t i = 0; i < count; i++) {
        struct policy_entry *entry = &ancestry[i]->policy;
        mark_branch(ancestry[i], leaf, fork_token, class_id);
        entry->passed_time = time;
        if (is_fork(ancestry[i]))
            pass.anchor_token = ancestry[i]->end_token;
        protect_window(ranking, &pass, ancestry[i], false);
        /* Its record is from before it was continued. */
        if (i > 0 && class_is_end(entry->own_class))
            entry->own_class = CLASS_NONE;
        if (is_inner_point(entry)) {
            entry->own_class = class_as_inner(ancestry[i]);
            entry->own_time = time;
        }
    }
}
