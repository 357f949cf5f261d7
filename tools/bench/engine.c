/* An engine stores every attention block after its hit. It stores snapshots, windows and tails only
 * for its *resume points*: the prompt's end, and the fork where the prompt leaves a stored one. */
#include "tools/bench/engine.h"

#include "base/gcd.h"
#include "keys/chain.h"

#include <stdlib.h>

struct engine_options engine_options;

static uint64_t grid_of(const struct layout *layout)
{
    uint64_t grid = layout->align_tokens;
    for (uint32_t i = 0; i < layout->group_count && grid <= TOKENS_MAX; i++) {
        uint32_t block = MAX(layout->groups[i].block_tokens, 1);
        grid = grid / gcd(grid, block) * block;
    }
    return MIN(grid, (uint64_t)TOKENS_MAX + 1);
}

/* A trace tells prompts apart only at its own blocks, so a shorter unit would gain nothing. */
static enum cairn_status allow_tails(struct engine *engine)
{
    struct workload *workload = &engine->workload;
    const struct layout *layout = workload->layout;
    if (layout->align_tokens < engine->grid_tokens)
        return CAIRN_OK;
    uint32_t unit = (uint32_t)gcd(layout->step_tokens, engine->trace.block_tokens);
    if (unit == engine->grid_tokens)
        return FAIL(&workload->run->error, CAIRN_INVALID,
                    "--tails: no prompt ends inside a block, because the trace's blocks have %u "
                    "tokens and the layout's have %u",
                    engine->trace.block_tokens, unit);
    return workload_change_layout(workload,
                                  json_pack("{si si}", "unit_tokens", unit, "align_tokens", unit));
}

enum cairn_status engine_create(struct engine *engine, struct invocation *run)
{
    *engine = (struct engine){0};
    if (engine_options.interval_blocks && engine_options.snapshot_tokens)
        return MISUSE(run, "--interval and --snapshot-tokens exclude each other");
    enum cairn_status status = workload_create(&engine->workload, run);
    if (status != CAIRN_OK)
        return status;
    engine->grid_tokens = grid_of(engine->workload.layout);
    struct trace_source source = {
        .paths = run->operands,
        .path_count = run->operand_count,
        .requests_max = engine_options.requests_max ? engine_options.requests_max : UINT64_MAX,
        .block_tokens = (uint32_t)engine_options.trace_block_tokens};
    status = trace_read(&engine->trace, &source, &run->error);
    if (status == CAIRN_OK)
        status = trace_scale(&engine->trace, (uint32_t)engine_options.copies,
                             engine_options.head_tokens, &run->error);
    if (status == CAIRN_OK && engine_options.has_tails)
        status = allow_tails(engine);
    if (status != CAIRN_OK)
        return status;
    uint32_t unit = engine->workload.layout->unit_tokens;
    if (engine->trace.tokens_max / unit > CHAIN_HASHES_MAX)
        return FAIL(&run->error, CAIRN_LIMIT,
                    "the trace has a prompt of %u tokens, but a chain has at most %d hashes of %u",
                    engine->trace.tokens_max, CHAIN_HASHES_MAX, unit);
    engine->hashes = calloc(engine->trace.tokens_max / unit + 1, sizeof *engine->hashes);
    engine->chain = (struct cairn_chain){.hashes = (const uint8_t *)engine->hashes,
                                         .hash_bytes = sizeof *engine->hashes};
    engine->workload.chain = &engine->chain;
    return engine->hashes ? CAIRN_OK : FAIL_NO_MEMORY(&run->error);
}

void engine_free(struct engine *engine)
{
    workload_free(&engine->workload);
    trace_free(&engine->trace);
    free(engine->hashes);
}

bool engine_begin_request(struct engine *engine, const struct trace_request *request)
{
    engine->limit_tokens = request->tokens - 1;
    engine->chain.count =
        trace_chain(&engine->trace, request, engine->workload.layout->unit_tokens, engine->hashes);
    return engine->chain.count > 0;
}

static bool is_allowed(void *context, uint32_t group, uint32_t end_token)
{
    const struct engine *engine = context;
    return layout_allows_position(engine->workload.layout, group, end_token, engine->chain.count);
}

/* The last point at which a prompt can resume from the objects of this one's first tokens. */
static uint32_t last_point_within(struct engine *engine, uint32_t tokens)
{
    struct hit hit;
    hit_find(&(struct coverage){.layout = engine->workload.layout,
                                .groups = UINT64_MAX,
                                .chain_tokens = tokens,
                                .present = is_allowed,
                                .context = engine},
             tokens, &hit);
    return hit.tokens;
}

/* Plans the group's blocks that end after one token and up to another. */
static void plan_blocks(struct workload *workload, uint32_t group, uint32_t after, uint32_t last)
{
    uint32_t block = workload->layout->groups[group].block_tokens;
    for (uint32_t end = after / block * block + block; end <= last; end += block)
        workload_plan_shards(workload, group, end);
}

/* `previous` is the point before, or the hit. */
static void plan_point(struct engine *engine, uint32_t previous, uint32_t point)
{
    struct workload *workload = &engine->workload;
    for (uint32_t i = 0; i < workload->layout->group_count; i++) {
        const struct group *group = &workload->layout->groups[i];
        uint32_t ahead = group->need.lookahead_tokens;
        uint32_t last = point + ahead;
        bool is_tail = group->need.form == NEED_PREFIX && last % group->block_tokens != 0;
        if ((group->need.form == NEED_SNAPSHOT || is_tail) && is_allowed(engine, i, last))
            workload_plan_shards(workload, i, last);
        if (group->kind == GROUP_WINDOW)
            plan_blocks(workload, i,
                        MAX(hit_span_start(group, point), previous ? previous + ahead : 0), last);
    }
}

static int compare_positions(const void *left, const void *right)
{
    const struct cairn_position *a = left;
    const struct cairn_position *b = right;
    if (a->end_token != b->end_token)
        return a->end_token < b->end_token ? -1 : 1;
    return a->group != b->group ? (int)a->group - (int)b->group : (int)a->shard - (int)b->shard;
}

enum cairn_status engine_plan_stores(struct engine *engine, uint32_t hit_tokens,
                                     uint32_t attention_tokens)
{
    struct workload *workload = &engine->workload;
    const struct layout *layout = workload->layout;
    uint32_t chain_tokens = engine->chain.count * layout->unit_tokens;
    uint32_t end = last_point_within(engine, chain_tokens);
    workload->planned.count = 0;
    if (hit_tokens >= end)
        return CAIRN_OK;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        if (layout->groups[i].kind == GROUP_ATTENTION || layout->groups[i].kind == GROUP_CHUNKED)
            plan_blocks(workload, i, hit_tokens, chain_tokens);
    }
    uint64_t grid = engine->grid_tokens;
    uint64_t interval = engine_options.interval_blocks * grid;
    uint64_t fork = interval ? 0 : last_point_within(engine, attention_tokens) / grid * grid;
    if (engine_options.snapshot_tokens)
        interval = MAX(engine_options.snapshot_tokens / grid, 1) * grid;
    for (uint32_t previous = hit_tokens; previous < end;) {
        uint64_t point = interval ? MIN(end, round_up(previous + 1, interval)) : end;
        if (fork > previous)
            point = MIN(point, fork);
        plan_point(engine, previous, (uint32_t)point);
        previous = (uint32_t)point;
    }
    if (workload->planned.failed)
        return FAIL_NO_MEMORY(&workload->run->error);
    if (workload->planned.count > 0)
        qsort(workload->planned.items, workload->planned.count, sizeof *workload->planned.items,
              compare_positions);
    return CAIRN_OK;
}
