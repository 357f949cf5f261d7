/*
 * The search for all of a chain's candidates: those of its anchors, and those of its hot forks. An
 * answer may name a fork that the client did not know, so the search can take several rounds:
 *
 *     while (candidate_search_next(&search)) {
 *         ask the candidates from `asked_count` on;
 *         hot_forks_merge(&search.forks, each one's answer);
 *     }
 */
#ifndef CAIRN_CLUSTER_PLACEMENT_CANDIDATE_SEARCH_H
#define CAIRN_CLUSTER_PLACEMENT_CANDIDATE_SEARCH_H

#include "cluster/placement/candidates.h"
#include "cluster/placement/hot_forks.h"

struct candidate_search {
    const struct weighted_id *weighted_ids;
    size_t server_count;
    const struct layout *layout;
    const struct cairn_chain *chain;
    uint64_t random;
    struct hot_forks forks; /* at first, those that the client remembers */
    /* The rest starts as zeros. */
    struct candidates candidates; /* only ever appended to */
    size_t asked_count;
    struct hot_forks followed;
};

/* False if there are no further candidates. */
bool candidate_search_next(struct candidate_search *search);

/* Whether the candidate is asked because of what follows the deepest hot fork. The others are
 * candidates of all the prompts that share that fork. Without a hot fork it is true of all. */
bool candidate_is_specific(const struct candidate_search *search,
                           const struct candidate *candidate);

/* Settles ties between servers that have a prompt up to the token, so that the lookup, the gets
 * and the puts of a request mostly meet on one. */
uint64_t branch_key(const struct layout *layout, const struct cairn_chain *chain, uint32_t token);
/* If not, all requests for a popular prompt have one key, and their reads are spread otherwise. */
bool has_branch(const struct layout *layout, const struct cairn_chain *chain, uint32_t token);
/* The key in whose order a get of the prompt up to the token prefers the servers. */
uint64_t read_key(const struct layout *layout, const struct cairn_chain *chain, uint32_t token,
                  uint64_t random);

#endif
