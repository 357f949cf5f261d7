/* What an engine has: a layout, its cache, and the prompt at hand. */
#include "tools/bench/workload.h"

#include "tools/common/files.h"

#include <stdlib.h>

struct workload_options workload_options;

enum cairn_status workload_create(struct workload *workload, struct invocation *run)
{
    const char *layout_path = workload_options.layout_path;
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

enum cairn_status workload_change_layout(struct workload *workload, json_t *fields)
{
    json_t *whole = json_loads(workload->layout->json, 0, NULL);
    char *text = json_object_update(whole, fields) == 0 ? json_dumps(whole, JSON_COMPACT) : NULL;
    json_decref(whole);
    json_decref(fields);
    if (!text)
        return FAIL_NO_MEMORY(&workload->run->error);
    layout_free(workload->layout);
    workload->layout = NULL;
    enum cairn_status status =
        layout_parse(text, strlen(text), &workload->layout, &workload->run->error);
    free(text);
    return status;
}

void workload_free(struct workload *workload)
{
    layout_free(workload->layout);
    cairn_free(workload->token_chain);
    VECTOR_FREE(&workload->planned);
}

enum cairn_status workload_set_prompt(struct workload *workload, const uint32_t *tokens,
                                      size_t token_count)
{
    cairn_free(workload->token_chain);
    workload->token_chain = NULL;
    workload->planned.count = 0;
    enum cairn_status status = cli_check(
        workload->run, cairn_chain_from_tokens(workload->cache, tokens, token_count, NULL, 0,
                                               CAIRN_HASH_XXH3_128, &workload->token_chain));
    workload->chain = workload->token_chain;
    return status;
}

void workload_plan_shards(struct workload *workload, uint32_t group, uint32_t end_token)
{
    for (uint32_t shard = 0; shard < workload->layout->groups[group].shards; shard++)
        VECTOR_PUSH(
            &workload->planned,
            (struct cairn_position){.group = group, .shard = shard, .end_token = end_token});
}

enum cairn_status workload_plan(struct workload *workload, uint32_t end_token, bool snapshots)
{
    for (uint32_t i = 0; i < workload->layout->group_count; i++) {
        const struct group *group = &workload->layout->groups[i];
        enum need_form form = group->need.form;
        if (form == NEED_SNAPSHOT ? snapshots
                                  : form != NEED_NOTHING && end_token % group->block_tokens == 0)
            workload_plan_shards(workload, i, end_token);
    }
    return workload->planned.failed ? FAIL_NO_MEMORY(&workload->run->error) : CAIRN_OK;
}

void workload_plan_runs(struct workload *workload, const struct run *runs, size_t count)
{
    for (const struct run *run = runs; run < runs + count; run++) {
        uint32_t block = workload->layout->groups[run->group].block_tokens;
        for (uint32_t i = 0; i < run->count; i++)
            workload_plan_shards(workload, run->group, run->first_token + i * block);
    }
}

enum cairn_status workload_end_hit(struct workload *workload, struct cairn_hit *hit,
                                   enum cairn_status status)
{
    enum cairn_status released =
        hit && hit->hold ? cairn_release_hold(workload->cache, hit->hold, NULL) : CAIRN_OK;
    cairn_free(hit);
    return status == CAIRN_OK ? cli_check(workload->run, released) : status;
}
