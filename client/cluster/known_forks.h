/* What a client knows of hot forks (cluster/placement/hot_forks.h). Safe on any thread. */
#ifndef CAIRN_CLIENT_CLUSTER_KNOWN_FORKS_H
#define CAIRN_CLIENT_CLUSTER_KNOWN_FORKS_H

#include "client/cluster/fanout.h"
#include "cluster/placement/candidate_search.h"

/* A search that starts from the forks that the client remembers. It borrows its arguments. */
struct candidate_search forks_begin_search(const struct call *call, const struct cluster_view *view,
                                           const struct layout *layout,
                                           const struct cairn_chain *chain);
void forks_remember(const struct call *call, const struct candidate_search *search);

/* Has the search's candidates say which forks they know, and remembers those. It reads no objects
 * and changes none. A failure only leaves forks unknown. */
void forks_learn(const struct call *call, struct cluster_view *view, const struct layout *layout,
                 const struct cairn_chain *chain);
/* Tells the members in these slots of the search's forks, and waits until they know. */
void forks_teach(const struct call *call, struct cluster_view *view,
                 const struct candidate_search *search, const size_t *slots, size_t count);

/* Adds the chain's candidates, as far as the client knows its forks. */
void fanout_add_candidates(struct fanout *fanout, const struct layout *layout,
                           const struct cairn_chain *chain);

#endif
