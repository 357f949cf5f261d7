/* Adds the candidates of hot forks to those of a chain's anchors. */
#include "cluster/placement/candidate_search.h"

#define FORK_CANDIDATES 3
#define FIRST_BLOCK_CANDIDATES 2 /* the first may be the member that was drained */

_Static_assert(SMALL_CLUSTER_MAX + FIRST_BLOCK_CANDIDATES + CHAIN_FORKS_MAX * FORK_CANDIDATES <=
                   CANDIDATES_MAX,
               "there is room for the candidates of all the forks");

uint64_t branch_key(const struct layout *layout, const struct cairn_chain *chain, uint32_t token)
{
    return placement_key_at(chain, layout->unit_tokens, (uint64_t)token + layout->step_tokens);
}

bool has_branch(const struct layout *layout, const struct cairn_chain *chain, uint32_t token)
{
    return token < chain_tokens(chain, layout->unit_tokens);
}

uint64_t read_key(const struct layout *layout, const struct cairn_chain *chain, uint32_t token,
                  uint64_t random)
{
    return has_branch(layout, chain, token) ? branch_key(layout, chain, token) : random;
}

/* A prompt that ends less than a step after the fork will have another key once it is longer. So
 * its candidates serve the shared prefix, but take no prompt. */
static void follow_fork(struct candidate_search *search, uint32_t token)
{
    const struct layout *layout = search->layout;
    uint64_t anchor = (uint64_t)token + layout->step_tokens;
    bool has_anchor = anchor <= chain_tokens(search->chain, layout->unit_tokens);
    candidates_add_first(
        search->weighted_ids, search->server_count,
        read_key(layout, search->chain, token, search->random), FORK_CANDIDATES,
        (struct candidate){.anchor_tokens = has_anchor ? (uint32_t)anchor : 0, .fork_token = token},
        &search->candidates);
}

/* A drain knows no hashes inside blocks, so it may know none of a prompt's anchors. */
static void follow_first_block(struct candidate_search *search)
{
    const struct layout *layout = search->layout;
    if (search->server_count > SMALL_CLUSTER_MAX && layout->step_tokens > layout->unit_tokens &&
        layout->step_tokens <= chain_tokens(search->chain, layout->unit_tokens))
        candidates_add_first(search->weighted_ids, search->server_count,
                             branch_key(layout, search->chain, 0), FIRST_BLOCK_CANDIDATES,
                             (struct candidate){0}, &search->candidates);
}

bool candidate_search_next(struct candidate_search *search)
{
    search->asked_count = search->candidates.count;
    if (search->asked_count == 0) {
        candidates_find(search->weighted_ids, search->server_count, search->chain,
                        search->layout->unit_tokens, &search->candidates);
        follow_first_block(search);
    }
    if (search->server_count > SMALL_CLUSTER_MAX &&
        hot_forks_merge(&search->followed, &search->forks)) {
        for (uint32_t i = 0; i < search->followed.count; i++)
            follow_fork(search, search->followed.tokens[i]);
    }
    return search->candidates.count > search->asked_count;
}

bool candidate_is_specific(const struct candidate_search *search, const struct candidate *candidate)
{
    uint32_t deepest = search->followed.tokens[0];
    return candidate->fork_token == deepest || candidate->anchor_tokens > deepest;
}
