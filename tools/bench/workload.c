/* What an engine has: a layout, its cache, and the prompt at hand. */
#include "tools/bench/workload.h"

#include "tools/bench/layout_source.h"

#include <stdlib.h>
#include <string.h>

struct workload_options workload_options;

static enum cairn_status declare_group(struct workload *workload, uint32_t group)
{
    struct error *error = &workload->run->error;
    const json_t *known = json_array_get(json_object_get(workload->entry, "sizes"), group);
    for (uint32_t shard = 0; shard < workload->layout->groups[group].shards; shard++) {
        const json_t *bytes = json_array_get(known, shard);
        if (!json_is_integer(bytes) || (uint64_t)json_integer_value(bytes) > OBJECT_BYTES_MAX)
            return FAIL(error, CAIRN_UNDECLARED,
                        "%s: no engine has declared the size of group %u, shard %u to the server",
                        workload->layout->name, group, shard);
        VECTOR_PUSH(&workload->sizes,
                    (struct cairn_shard_size){.group = group,
                                              .shard = shard,
                                              .bytes = (uint64_t)json_integer_value(bytes)});
    }
    return workload->sizes.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
}

enum cairn_status workload_create(struct workload *workload, struct invocation *run)
{
    const char *selector = workload_options.layout;
    *workload = (struct workload){.run = run};
    if (!selector)
        return MISUSE(run, "--layout is required, as in --layout layouts/trace-small.json");
    enum cairn_status status =
        layout_source_read(run, selector, &workload->layout, &workload->entry);
    if (status != CAIRN_OK)
        return status;
    const struct layout *layout = workload->layout;
    if (layout->step_tokens == 0)
        return FAIL(&run->error, CAIRN_BAD_LAYOUT, "%s has only blobs, so it has no prefixes",
                    selector);
    for (uint32_t i = 0; status == CAIRN_OK && i < layout->group_count; i++) {
        workload->first_sizes[i] = (uint32_t)workload->sizes.count;
        if (layout->groups[i].kind != GROUP_BLOB && layout->groups[i].bytes == 0)
            status = declare_group(workload, i);
    }
    return status;
}

uint64_t workload_object_bytes(const struct workload *workload, uint32_t group, uint32_t shard)
{
    const struct group *stated = &workload->layout->groups[group];
    if (stated->kind == GROUP_BLOB)
        return workload->blob_bytes;
    return stated->bytes ? stated->bytes
                         : workload->sizes.items[workload->first_sizes[group] + shard].bytes;
}

enum cairn_status workload_open(struct workload *workload)
{
    struct invocation *run = workload->run;
    enum cairn_status status = cli_connect(run);
    if (status == CAIRN_OK && workload->entry)
        status = workload_change_layout(
            workload, json_pack("{ss+}", "name", "bench-", workload->layout->fingerprint_hex));
    if (status != CAIRN_OK)
        return status;
    return cli_check(run, cairn_open(run->client, workload->layout->json, workload->sizes.items,
                                     workload->sizes.count, NULL, &workload->cache));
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
    json_decref(workload->entry);
    VECTOR_FREE(&workload->sizes);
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
    for (uint32_t shard = 0; shard < workload->layout->groups[group].shards; shard++) {
        if (workload_object_bytes(workload, group, shard) > 0)
            VECTOR_PUSH(
                &workload->planned,
                (struct cairn_position){.group = group, .shard = shard, .end_token = end_token});
    }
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
