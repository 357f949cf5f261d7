/* What an engine asks and stores for each request of a trace. It follows vLLM, and serves replay,
 * sweep and spread alike. */
#ifndef CAIRN_TOOLS_BENCH_ENGINE_H
#define CAIRN_TOOLS_BENCH_ENGINE_H

#include "tools/bench/trace.h"
#include "tools/bench/workload.h"

#define TRACE_COPIES_MAX 1024

struct engine_options {
    uint64_t interval_blocks; /* 0: none */
    uint64_t snapshot_tokens; /* 0: none */
    bool has_tails;
    uint64_t requests_max;       /* 0: all */
    uint64_t trace_block_tokens; /* 0: inferred */
    uint64_t copies;
    uint64_t head_tokens;
};

extern struct engine_options engine_options;

/* clang-format off */
#define ENGINE_OPTIONS LAYOUT_OPTION, \
    {"--interval", "N", "Store snapshots every N blocks and at a prompt's end, but not at forks", \
     .unset = "at ends and forks, as vLLM does", .count = &engine_options.interval_blocks, \
     .most = UINT32_MAX}, \
    {"--snapshot-tokens", "N", "Beside ends and forks, store a snapshot every N tokens", \
     .count = &engine_options.snapshot_tokens, .most = TOKENS_MAX}, \
    {"--tails", NULL, "Store a prompt's end inside a block, as --prefix-match-unit does in vLLM", \
     .flag = &engine_options.has_tails}, \
    {"--block-size", "N", "The tokens that one of the trace's ids stands for", \
     .unset = "inferred", .count = &engine_options.trace_block_tokens, .most = TOKENS_MAX}, \
    {"--limit", "N", "Take only the first N requests", .count = &engine_options.requests_max, \
     .most = INT64_MAX}, \
    {"--copies", "N", "Play N unrelated copies of the trace side by side", .initial = "1", \
     .count = &engine_options.copies, .most = TRACE_COPIES_MAX}, \
    {"--system-prompt", "N", "Put one system prompt of N tokens before every request", \
     .count = &engine_options.head_tokens, .most = TOKENS_MAX}
/* clang-format on */

struct engine {
    struct workload workload;
    struct trace trace;
    uint64_t grid_tokens; /* at its multiples, a block of every group ends */
    /* The request at hand: */
    struct cairn_chain chain;
    uint32_t limit_tokens;
    uint64_t *hashes; /* the chain's, with room for the longest */
};

/* Reads the layout, and the trace that the command's operands name. The engine must not move
 * afterwards. Free it after a failure too. */
enum cairn_status engine_create(struct engine *engine, struct invocation *run);
void engine_free(struct engine *engine);

/* Makes the request's chain the workload's. False if it is empty, so that no store is asked. */
bool engine_begin_request(struct engine *engine, const struct trace_request *request);
/* Makes the workload's plan what the request stores after a lookup with these results. */
enum cairn_status engine_plan_stores(struct engine *engine, uint32_t hit_tokens,
                                     uint32_t attention_tokens);

#endif
