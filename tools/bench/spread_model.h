/* A trace played against a cluster in this process: real placement and stores, without payloads. */
#ifndef CAIRN_TOOLS_BENCH_SPREAD_MODEL_H
#define CAIRN_TOOLS_BENCH_SPREAD_MODEL_H

#include "tools/bench/simulation.h"

struct spread {
    uint64_t prompt_tokens;
    uint64_t served_tokens;
    /* The largest among the servers, over the mean: */
    double most_held;
    double most_served;
    double most_asked;   /* in requests that move no objects */
    double most_keys;    /* by bare key */
    double copied_share; /* of the bytes written, those that were copies of prefixes */
    double mean_fan_out;
    size_t most_fan_out;
    double most_lookup_share;  /* the largest share of the lookups that one server is asked */
    double second_round_share; /* of the lookups */
    /* Of the tokens that the last requests would hit at the end, averaged over several servers: */
    double lost_to_join;
    double lost_to_leave;
    double keys_moved_by_join;
};

struct fleet {
    uint64_t servers;
    uint64_t clients;
    uint64_t seed; /* gives the servers their ids */
    bool ignores_hot_forks;
};

/* The simulation's RAM is each server's. */
enum cairn_status simulate_spread(const struct simulation *simulation, const struct fleet *fleet,
                                  struct spread *spread);

#endif
