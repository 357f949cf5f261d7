/* What an engine has: a layout, its cache, and the prompt at hand. */
#ifndef CAIRN_TOOLS_BENCH_WORKLOAD_H
#define CAIRN_TOOLS_BENCH_WORKLOAD_H

#include "base/bytes.h"
#include "keys/layout.h"
#include "tools/bench/trace.h"
#include "tools/common/cli.h"

/* The row of the --layout option whose value goes to workload_create(). */
#define LAYOUT_OPTION(path)                                                                        \
    {                                                                                              \
        "--layout", "FILE", "The layout, with the bytes of every group (required)",                \
            .text = &(path)                                                                        \
    }

#define INTERVAL_OPTION(blocks)                                                                    \
    {                                                                                              \
        "--interval", "N", "Store snapshots every N blocks, and at a prompt's last block",         \
            .initial = "1", .count = &(blocks), .most = UINT32_MAX                                 \
    }

struct workload {
    struct invocation *run;
    struct layout *layout;
    struct cairn_cache *cache; /* after workload_connect() */
    struct cairn_chain *chain; /* after workload_set_prompt() */
    struct writer planned;     /* struct cairn_position: what the prompt has yet to store */
};

/* Borrowed. */
struct positions {
    const struct cairn_position *all;
    size_t count;
};

/* Reads the layout. Free the workload after a failure too. */
enum cairn_status workload_create(struct workload *workload, struct invocation *run,
                                  const char *layout_path);
void workload_free(struct workload *workload);
enum cairn_status workload_connect(struct workload *workload);

/* Replaces the chain, and empties the plan. */
enum cairn_status workload_set_prompt(struct workload *workload, const uint32_t *tokens,
                                      size_t token_count);
/* Plans every shard of the blocks that end at this token, and of the snapshots if asked. */
enum cairn_status workload_plan(struct workload *workload, uint32_t end_token, bool snapshots);
/* Plans what an engine stores of a trace's request after its hit. */
enum cairn_status workload_plan_request(struct workload *workload,
                                        const struct trace_request *request, uint32_t hit_tokens,
                                        uint32_t interval_blocks);
/* Refuses a layout whose blocks are not a trace's. */
enum cairn_status workload_check_blocks(const struct workload *workload, const char *layout_path);

static inline struct positions workload_planned(const struct workload *workload)
{
    return (struct positions){(const void *)workload->planned.data,
                              workload->planned.bytes / sizeof(struct cairn_position)};
}

static inline struct positions positions_of_hit(const struct cairn_hit *hit)
{
    return (struct positions){hit->objects, hit->object_count};
}

/* Releases the hit's hold, and frees it. Returns `status`, or the release's after CAIRN_OK. */
enum cairn_status workload_end_hit(struct workload *workload, struct cairn_hit *hit,
                                   enum cairn_status status);

#endif
