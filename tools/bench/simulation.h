/* A trace played against the real index and policy in this process, without payloads. */
#ifndef CAIRN_TOOLS_BENCH_SIMULATION_H
#define CAIRN_TOOLS_BENCH_SIMULATION_H

#include "storage/store.h"
#include "tools/bench/trace.h"
#include "tools/bench/workload.h"

struct simulation {
    struct workload *workload; /* for its layout and its plan */
    const struct trace *trace;
    uint32_t interval_blocks;
    bool uses_exists; /* the engine applies the hit rule itself, and never looks up */
    enum eviction eviction;
    uint64_t ram_bytes;
};

struct outcome {
    uint64_t prompt_tokens;
    uint64_t served_tokens;
    uint64_t ram_bytes; /* in use at the end */
};

/* Each shard is a rank that loads and stores by itself, one after the other. */
enum cairn_status simulate(const struct simulation *simulation, struct outcome *outcome);

#endif
