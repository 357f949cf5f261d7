/*
 * An arbiter's memory of where new prompts were sent. The ranks of a request see the servers at
 * different moments and may propose different servers (`home`), and all are told the first. It is
 * lossy, and a loss costs at worst one prompt that is split between two servers.
 */
#ifndef CAIRN_CLUSTER_PLACEMENT_ARBITER_H
#define CAIRN_CLUSTER_PLACEMENT_ARBITER_H

#include "cluster/placement/candidates.h"

struct assignments;

/* For free(). NULL without memory. */
struct assignments *assignments_create(void);

struct proposal {
    uint64_t space;              /* keeps tenants and layouts apart */
    struct cairn_chain new_part; /* of the prompt */
    struct slice acceptable;     /* the ids of the servers that the client can reach. Empty: any. */
    uint64_t home;
    uint64_t now_ns;
};

/* The acceptable home of the deepest hash that has a recent one, or else the proposed one. */
uint64_t assignments_settle(struct assignments *assignments, const struct proposal *proposal);

#endif
