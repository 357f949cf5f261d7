/* What an engine has: a layout, its cache, and the prompt at hand. */
#ifndef CAIRN_TOOLS_BENCH_WORKLOAD_H
#define CAIRN_TOOLS_BENCH_WORKLOAD_H

#include "base/vector.h"
#include "keys/hit.h"
#include "tools/common/cli.h"

#include <jansson.h>

/* What the commands' common options give. */
struct workload_options {
    const char *layout;
};

extern struct workload_options workload_options;

/* clang-format off */
#define LAYOUT_OPTION \
    {"--layout", "LAYOUT", "A layout's file, or its name on the server (required)", \
     .text = &workload_options.layout}
/* clang-format on */

struct workload {
    struct invocation *run;
    struct layout *layout;
    json_t *entry;                           /* what a server has said of the layout, or NULL */
    VECTOR(struct cairn_shard_size) sizes;   /* from the entry, for the groups without bytes */
    uint32_t first_sizes[LAYOUT_GROUPS_MAX]; /* where those groups start in `sizes` */
    uint64_t blob_bytes;                     /* the size of a blob, which no layout states */
    struct cairn_cache *cache;               /* after workload_open() */
    const struct cairn_chain *chain;         /* of the prompt at hand */
    struct cairn_chain *token_chain;         /* the same, if workload_set_prompt() made it */
    VECTOR(struct cairn_position) planned;   /* what the prompt has yet to store */
};

/* Borrowed. */
struct positions {
    const struct cairn_position *all;
    size_t count;
};

/* Reads the layout and its sizes. Free the workload after a failure too. */
enum cairn_status workload_create(struct workload *workload, struct invocation *run);
/* Sets these fields of the layout, and takes their reference. */
enum cairn_status workload_change_layout(struct workload *workload, json_t *fields);
void workload_free(struct workload *workload);
/* Opens the layout on the server. An engine's is first renamed, so that its keyspace gets none of
 * our objects. */
enum cairn_status workload_open(struct workload *workload);

/* 0 for a shard that has no objects. */
uint64_t workload_object_bytes(const struct workload *workload, uint32_t group, uint32_t shard);

/* Replaces the chain, and empties the plan. */
enum cairn_status workload_set_prompt(struct workload *workload, const uint32_t *tokens,
                                      size_t token_count);
/* Plans every shard of the blocks that end at this token, and of the snapshots if asked. */
enum cairn_status workload_plan(struct workload *workload, uint32_t end_token, bool snapshots);
void workload_plan_shards(struct workload *workload, uint32_t group, uint32_t end_token);
/* Plans every shard of these objects. */
void workload_plan_runs(struct workload *workload, const struct run *runs, size_t count);

static inline struct positions workload_planned(const struct workload *workload)
{
    return (struct positions){.all = workload->planned.items, .count = workload->planned.count};
}

static inline struct positions positions_of_hit(const struct cairn_hit *hit)
{
    return (struct positions){.all = hit->objects, .count = hit->object_count};
}

/* Releases the hit's hold, and frees it. Returns `status`, or the release's after CAIRN_OK. */
enum cairn_status workload_end_hit(struct workload *workload, struct cairn_hit *hit,
                                   enum cairn_status status);

#endif
