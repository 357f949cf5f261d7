/* Asks a chain's candidates what they have of it. That takes one round, unless they name a hot
 * fork that is new to the client. */
#ifndef CAIRN_CLIENT_CLUSTER_PROBE_CHAIN_H
#define CAIRN_CLIENT_CLUSTER_PROBE_CHAIN_H

#include "client/cluster/fanout.h"
#include "cluster/placement/choose_server.h"

/* One member's answer. */
struct probe_answer {
    struct lookup_reply lookup;
    struct survey_reply survey;
    struct server_sequence sequence;
    bool tracks_forks; /* it was asked for hot forks, and is not too old to know any */
    struct hot_forks forks;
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
    struct probe_request request;
    struct candidate_search search;
    struct candidate_states states;
    struct subrequest *subs[CANDIDATES_MAX]; /* of the states */
};

/* On a fanout without subrequests. It succeeds if any candidate answers. */
enum cairn_status probe_chain(struct chain_probe *probed, struct fanout *fanout,
                              enum patience patience, const struct cairn_chain *chain,
                              int64_t limit_tokens, uint32_t hold_ms, uint32_t flags);
/* Also asks the candidates of the forks that the client has learned of since. */
void probe_chain_further(struct chain_probe *probed, struct fanout *fanout, enum patience patience);
/* Tells the candidates of the forks that they did not name. It goes before a put, so that whoever
 * asks any of them later is led to the put's server. */
void probe_chain_teach_forks(const struct fanout *fanout, const struct chain_probe *probed);

/* For a member that has answered a probe. A retired one says so too. */
static inline bool member_is_draining(const struct subrequest *sub)
{
    return sub->probe->survey.load_bytes == LOAD_OF_DRAINING;
}

#endif
