/*
 * A prompt stays with the server that has most of it. It goes elsewhere, with a copy of its prefix,
 * only where that pays: at a fork, the more readily the more prompts have parted there, or away
 * from a server that is far busier than the others.
 */
#include "cluster/placement/choose_server.h"

/* Loads, as multiples of the candidates' mean. */
#define LOAD_TO_TAKE_MAX 1.05
#define LOAD_TO_SHED_MIN 1.15
/* A server sheds a prompt only if its excess load is this many times the copy. */
#define SHED_PAYBACK 64

static double load_of(const struct candidate_state *state)
{
    return (double)state->load_bytes / (double)MAX(state->capacity_bytes, 1);
}

static bool is_better_hit(const struct candidate_states *states,
                          const struct candidate_state *state, const struct candidate_state *other)
{
    if (state->hit_tokens != other->hit_tokens)
        return state->hit_tokens > other->hit_tokens;
    /* A named pin goes where the hit is, and must outlast the drain. */
    if (state->hit_tokens > 0 &&
        (state->load_bytes == LOAD_OF_DRAINING) != (other->load_bytes == LOAD_OF_DRAINING))
        return other->load_bytes == LOAD_OF_DRAINING;
    if (state->known_prefix.tokens != other->known_prefix.tokens)
        return state->known_prefix.tokens > other->known_prefix.tokens;
    if (state->known_prefix.has_lost != other->known_prefix.has_lost)
        return state->known_prefix.has_lost;
    if (!has_branch(states->layout, states->chain, state->hit_tokens))
        return load_of(state) < load_of(other);
    return rendezvous_precedes(&state->weighted_id, &other->weighted_id,
                               branch_key(states->layout, states->chain, state->hit_tokens));
}

size_t choose_best_hit(const struct candidate_states *states)
{
    size_t best = 0;
    for (size_t i = 1; i < states->count; i++)
        best = is_better_hit(states, &states->all[i], &states->all[best]) ? i : best;
    return best;
}

size_t choose_arbiter(const struct candidate_states *states)
{
    uint64_t root = placement_key_at(states->chain, states->layout->unit_tokens, 0);
    size_t best = 0;
    for (size_t i = 1; i < states->count; i++)
        best =
            rendezvous_precedes(&states->all[i].weighted_id, &states->all[best].weighted_id, root)
                ? i
                : best;
    return best;
}

static uint32_t known_tokens(const struct candidate_states *states)
{
    uint32_t known = 0;
    for (size_t i = 0; i < states->count; i++)
        known = MAX(known, states->all[i].known_prefix.tokens);
    return known;
}

struct cairn_chain choose_new_part(const struct candidate_states *states)
{
    const struct layout *layout = states->layout;
    struct cairn_chain part = *states->chain;
    uint64_t first_end = (uint64_t)known_tokens(states) + layout->step_tokens;
    uint32_t skipped = (uint32_t)MIN(MAX(first_end / layout->unit_tokens, 1), part.count);
    if (skipped-- > 0) {
        part.hashes += (size_t)skipped * part.hash_bytes;
        part.count -= skipped;
    }
    return part;
}

static double mean_load(const struct candidate_states *states)
{
    double load = 0;
    double capacity = 0;
    for (size_t i = 0; i < states->count; i++) {
        load += (double)states->all[i].load_bytes;
        capacity += (double)MAX(states->all[i].capacity_bytes, 1);
    }
    return load / capacity;
}

static bool should_shed(const struct candidate_state *state, double mean)
{
    double excess_bytes = (load_of(state) - mean) * (double)state->capacity_bytes;
    return load_of(state) > LOAD_TO_SHED_MIN * mean &&
           excess_bytes > SHED_PAYBACK * (double)state->known_prefix.bytes;
}

struct placement_inputs {
    uint32_t known_tokens;
    uint64_t key;
    double mean_load;
};

/* The tokens of prefix that are worth copying. None while the prefix is still being written. */
static double copy_budget(const struct candidate_states *states,
                          const struct placement_inputs *inputs)
{
    double branches = 0;
    bool is_complete = false;
    bool sheds = true;
    for (const struct candidate_state *at = states->all; at < states->all + states->count; at++) {
        if (at->known_prefix.tokens != inputs->known_tokens)
            continue;
        branches += at->known_prefix.branches;
        is_complete |= at->known_prefix.is_whole;
        sheds &= should_shed(at, inputs->mean_load);
    }
    uint32_t tokens = chain_tokens(states->chain, states->layout->unit_tokens);
    uint32_t new_tokens = tokens - MIN(tokens, inputs->known_tokens);
    if (!is_complete || new_tokens == 0)
        return 0;
    return sheds ? TOKENS_MAX : branches * branches * new_tokens;
}

/* An anchor within the known prefix is shared with other prompts, and so spreads nothing. */
static uint32_t own_anchor(const struct candidate_state *state,
                           const struct placement_inputs *inputs)
{
    return state->anchor_tokens > inputs->known_tokens ? state->anchor_tokens : 0;
}

static bool is_better_target(const struct candidate_state *state,
                             const struct candidate_state *other,
                             const struct placement_inputs *inputs)
{
    if ((state->anchor_tokens == 0) != (other->anchor_tokens == 0))
        return state->anchor_tokens != 0;
    if (MAX(load_of(state), load_of(other)) > LOAD_TO_TAKE_MAX * inputs->mean_load)
        return load_of(state) < load_of(other);
    if (own_anchor(state, inputs) != own_anchor(other, inputs))
        return own_anchor(state, inputs) > own_anchor(other, inputs);
    return rendezvous_precedes(&state->weighted_id, &other->weighted_id, inputs->key);
}

static size_t choose_among_all(const struct candidate_states *states)
{
    uint32_t known = known_tokens(states);
    struct placement_inputs inputs = {.known_tokens = known,
                                      .key = branch_key(states->layout, states->chain, known),
                                      .mean_load = mean_load(states)};
    double budget = copy_budget(states, &inputs);
    const struct candidate_state *best = NULL;
    for (const struct candidate_state *at = states->all; at < states->all + states->count; at++) {
        if (known - at->known_prefix.tokens <= budget &&
            (!best || is_better_target(at, best, &inputs)))
            best = at;
    }
    return (size_t)(best - states->all);
}

size_t choose_home(const struct candidate_states *states)
{
    struct candidate_states staying = *states;
    size_t indexes[CANDIDATES_MAX];
    staying.count = 0;
    for (size_t i = 0; i < states->count; i++) {
        indexes[staying.count] = i;
        if (states->all[i].load_bytes != LOAD_OF_DRAINING)
            staying.all[staying.count++] = states->all[i];
    }
    return staying.count > 0 ? indexes[choose_among_all(&staying)] : 0;
}

size_t attention_runs(const struct layout *layout, uint32_t after_token, uint32_t last_token,
                      struct run runs[LAYOUT_GROUPS_MAX])
{
    size_t count = 0;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        uint32_t block = layout->groups[i].block_tokens;
        if (layout->groups[i].kind == GROUP_ATTENTION && last_token / block > after_token / block)
            runs[count++] = (struct run){.group = i,
                                         .first_token = (after_token / block + 1) * block,
                                         .count = last_token / block - after_token / block};
    }
    return count;
}
