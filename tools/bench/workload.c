/* What an engine has: a layout, its cache, and the prompt at hand. */
#include "tools/bench/workload.h"

#include "tools/common/files.h"

enum cairn_status workload_create(struct workload *workload, struct invocation *run,
                                  const char *layout_path)
{
    *workload = (struct workload){.run = run};
    if (!layout_path)
        return MISUSE(run, "--layout is required, as in --layout layouts/trace-small.json");
    enum cairn_status status = file_read_layout(layout_path, &workload->layout, &run->error);
    if (status != CAIRN_OK)
        return status;
    const struct layout *layout = workload->layout;
    if (layout->step_tokens == 0)
        return FAIL(&run->error, CAIRN_BAD_LAYOUT, "%s has only blobs, so it has no prefixes",
                    layout_path);
    for (uint32_t i = 0; i < layout->group_count; i++) {
        if (layout->groups[i].kind != GROUP_BLOB && layout->groups[i].bytes == 0)
            return FAIL(&run->error, CAIRN_BAD_LAYOUT,
                        "%s: group %u has no \"bytes\", so its objects' size is unknown",
                        layout_path, i);
    }
    return CAIRN_OK;
}

void workload_free(struct workload *workload)
{
    layout_free(workload->layout);
    cairn_free(workload->chain);
    writer_free(&workload->planned);
}

enum cairn_status workload_connect(struct workload *workload)
{
    struct invocation *run = workload->run;
    enum cairn_status status = cli_connect(run);
    if (status != CAIRN_OK)
        return status;
    return cli_check(
        run, cairn_open(run->client, workload->layout->json, NULL, 0, NULL, &workload->cache));
}

enum cairn_status workload_set_prompt(struct workload *workload, const uint32_t *tokens,
                                      size_t token_count)
{
    cairn_free(workload->chain);
    workload->chain = NULL;
    workload->planned.bytes = 0;
    return cli_check(workload->run,
                     cairn_chain_from_tokens(workload->cache, tokens, token_count, NULL, 0,
                                             CAIRN_HASH_XXH3_128, &workload->chain));
}

enum cairn_status workload_plan(struct workload *workload, uint32_t end_token, bool snapshots)
{
    for (uint32_t i = 0; i < workload->layout->group_count; i++) {
        const struct group *group = &workload->layout->groups[i];
        bool is_due = group->kind == GROUP_RECURRENT
                          ? snapshots
                          : group->kind != GROUP_BLOB && end_token % group->block_tokens == 0;
        for (uint32_t shard = 0; is_due && shard < group->shards; shard++) {
            struct cairn_position position = {i, shard, end_token};
            write_raw(&workload->planned, &position, sizeof position);
        }
    }
    return workload->planned.failed ? FAIL_NO_MEMORY(&workload->run->error) : CAIRN_OK;
}

enum cairn_status workload_plan_request(struct workload *workload,
                                        const struct trace_request *request, uint32_t hit_tokens,
                                        uint32_t interval_blocks)
{
    enum cairn_status status = CAIRN_OK;
    for (uint32_t depth = hit_tokens / TRACE_BLOCK_TOKENS + 1;
         status == CAIRN_OK && depth <= request->blocks; depth++)
        status = workload_plan(workload, depth * TRACE_BLOCK_TOKENS,
                               depth % interval_blocks == 0 || depth == request->blocks);
    return status;
}

enum cairn_status workload_check_blocks(const struct workload *workload, const char *layout_path)
{
    for (uint32_t i = 0; i < workload->layout->group_count; i++) {
        const struct group *group = &workload->layout->groups[i];
        if (group->kind != GROUP_BLOB && group->block_tokens != TRACE_BLOCK_TOKENS)
            return FAIL(&workload->run->error, CAIRN_BAD_LAYOUT,
                        "%s: the block size of group %u is %u tokens, but a trace's is %d",
                        layout_path, i, group->block_tokens, TRACE_BLOCK_TOKENS);
    }
    return CAIRN_OK;
}

enum cairn_status workload_end_hit(struct workload *workload, struct cairn_hit *hit,
                                   enum cairn_status status)
{
    enum cairn_status released =
        hit && hit->hold ? cairn_release_hold(workload->cache, hit->hold, NULL) : CAIRN_OK;
    cairn_free(hit);
    return status == CAIRN_OK ? cli_check(workload->run, released) : status;
}
