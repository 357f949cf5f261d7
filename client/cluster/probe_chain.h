/* Asks a chain's candidates, in one round, what they have of it. */
#ifndef CAIRN_CLIENT_CLUSTER_PROBE_CHAIN_H
#define CAIRN_CLIENT_CLUSTER_PROBE_CHAIN_H

#include "client/cluster/fanout.h"
#include "cluster/placement/choose_server.h"

/* One member's answer. */
struct probe_answer {
    struct lookup_reply lookup;
    struct survey_reply survey;
    struct server_sequence sequence;
    uint8_t empty_slots[LAYOUT_SLOTS_MAX / 8];
    uint8_t resumable[]; /* with LOOKUP_FLAG_EVERY_BOUNDARY: a map that spans the whole chain */
};

/* With an empty chain, the client and the member only learn each other's state. */
struct probe_request {
    const struct cluster_view *view;
    struct cairn_chain chain;
    int64_t limit_tokens;
    uint32_t hold_ms;
    uint32_t flags;
};

/* Sends the probe_request that is its context as a SURVEY, and sets the subrequest's `probe`. */
subrequest_fn probe_member;

struct chain_probe {
    struct candidate_states states;
    struct subrequest *subs[CANDIDATES_MAX]; /* of the states */
};

/* On a fanout without subrequests. It succeeds if any candidate answers. */
enum cairn_status probe_chain(struct chain_probe *probed, struct fanout *fanout,
                              enum patience patience, const struct cairn_chain *chain,
                              int64_t limit_tokens, uint32_t hold_ms, uint32_t flags);

#endif
