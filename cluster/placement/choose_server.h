/*
 * Which of a chain's candidates to read from, and to write to. Clients need not agree on these
 * choices, since an arbiter keeps the first proposal (arbiter.h).
 */
#ifndef CAIRN_CLUSTER_PLACEMENT_CHOOSE_SERVER_H
#define CAIRN_CLUSTER_PLACEMENT_CHOOSE_SERVER_H

#include "cluster/placement/candidate_search.h"

/* A put counts for more, since it evicts: a server that is short of room is written to again. */
static inline uint64_t load_of_traffic(uint64_t get_bytes, uint64_t put_bytes)
{
    return get_bytes + 4 * put_bytes;
}

/* What a member that takes no new prompts gives as its load. Clients of release 0.1 know nothing of
 * drains, but avoid so busy a server too. */
#define LOAD_OF_DRAINING UINT64_MAX

/* A candidate that has answered. */
struct candidate_state {
    struct weighted_id weighted_id;
    uint32_t anchor_tokens;
    uint32_t hit_tokens;
    struct known_prefix known_prefix;
    uint64_t load_bytes; /* moved of late */
    uint64_t capacity_bytes;
};

/* For one or more candidates. The functions return an index. */
struct candidate_states {
    const struct layout *layout;
    const struct cairn_chain *chain;
    size_t count;
    struct candidate_state all[CANDIDATES_MAX];
};

/* Of equal hits, that of the server which can say the most about the miss. */
size_t choose_best_hit(const struct candidate_states *states);
/* The server that a put of the chain should go to. */
size_t choose_home(const struct candidate_states *states);
/* The server that settles the placement. It is the same for all chains with one start. */
size_t choose_arbiter(const struct candidate_states *states);
/* The hashes that no server knows yet, or else the last one. They borrow from the chain. */
struct cairn_chain choose_new_part(const struct candidate_states *states);

/* The attention blocks of a prefix that a put's server lacks. An engine leaves them out of its put
 * up to the fork, even beyond its hit. Returns the number of runs. */
size_t attention_runs(const struct layout *layout, uint32_t after_token, uint32_t last_token,
                      struct run runs[LAYOUT_GROUPS_MAX]);

#endif
