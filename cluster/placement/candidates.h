/*
 * Which servers to ask about a key or a chain (docs/placement.md). Clients of all releases must
 * agree on this, so a change needs a new PLACEMENT_VERSION. candidate_search.h adds to them.
 */
#ifndef CAIRN_CLUSTER_PLACEMENT_CANDIDATES_H
#define CAIRN_CLUSTER_PLACEMENT_CANDIDATES_H

#include "keys/chain.h"

#define PLACEMENT_VERSION 1
/* Up to this size, all servers are candidates. It is also the most that anchors can give. */
#define SMALL_CLUSTER_MAX 12
/* With those of hot forks. */
#define CANDIDATES_MAX 32
/* The anchor of each candidate in a cluster so small that all its servers are asked. */
#define EVERY_ANCHOR UINT32_MAX

/* A server, as placement sees it. */
struct weighted_id {
    uint64_t id;
    uint64_t weight; /* positive; its share of the keys is in proportion */
};

uint64_t placement_key(struct slice hash);
/* Of the chain's hash at the token, or of its last one if it ends before. 0 for an empty chain. */
uint64_t placement_key_at(const struct cairn_chain *chain, uint32_t unit_tokens, uint64_t token);

/* Rendezvous hashing: the order of two servers does not depend on any other. */
bool rendezvous_precedes(const struct weighted_id *weighted_id, const struct weighted_id *other,
                         uint64_t key);
/* The index of the first of one or more servers. */
size_t rendezvous_owner(const struct weighted_id *weighted_ids, size_t count, uint64_t key);

struct candidates {
    size_t count;
    struct candidate {
        size_t slot;
        uint32_t anchor_tokens; /* the deepest that it owns. 0: it is asked, but takes no prompt. */
        uint32_t fork_token;    /* the deepest hot fork that it is a candidate of, or 0 */
    } all[CANDIDATES_MAX];
};

/* A candidate that owns an anchor is also one for every longer chain with the same start. */
void candidates_find(const struct weighted_id *weighted_ids, size_t count,
                     const struct cairn_chain *chain, uint32_t unit_tokens,
                     struct candidates *candidates);
/* Adds the first `wanted` servers in the key's order, each like `model`, while there is room. */
void candidates_add_first(const struct weighted_id *weighted_ids, size_t count, uint64_t key,
                          size_t wanted, struct candidate model, struct candidates *candidates);

#endif
