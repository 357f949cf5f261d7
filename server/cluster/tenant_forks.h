/* The hot forks that the server knows, in a table for each tenant. Store thread only. */
#ifndef CAIRN_SERVER_CLUSTER_TENANT_FORKS_H
#define CAIRN_SERVER_CLUSTER_TENANT_FORKS_H

#include "cluster/placement/hot_forks.h"

struct tenant_forks; /* a map, which is NULL while it is empty */

/* Adds the chain's `news`, as far as there is memory, and returns all that are known of it. */
struct hot_forks tenant_forks_exchange(struct tenant_forks **all, const char *tenant_name,
                                       const struct layout *layout, const struct cairn_chain *chain,
                                       const struct hot_forks *news);
void tenant_forks_free(struct tenant_forks *all);

#endif
