/* The functions of the API that take options. Each packs its arguments and starts a call. */
#include "client/api/calls.h"

#include "base/clock.h"
#include "client/api/queue.h"
#include "keys/prompt_chain.h"

#include <assert.h>

static enum cairn_status begin_call(struct cairn_client *client, struct call *call,
                                    const struct cairn_options *options)
{
    if (client_check(client, &call->error) != CAIRN_OK)
        return CAIRN_INVALID;
    assert(client);
    if (read_versioned(&call->options, sizeof call->options, options, "cairn_options",
                       &call->error) != CAIRN_OK)
        return CAIRN_INVALID;
    if (call->options.flags &
        ~(CAIRN_NO_WAIT | CAIRN_NO_HOLD | CAIRN_GPU_READY | CAIRN_NO_USE | CAIRN_DRY_RUN |
          CAIRN_EVERY_BOUNDARY | CAIRN_IF_ABSENT | CAIRN_NO_QUOTA | CAIRN_ONE_SERVER))
        return FAIL(&call->error, CAIRN_INVALID, "unknown flags 0x%x in cairn_options",
                    call->options.flags);
    if (call->options.timeout_ms == 0)
        call->options.timeout_ms =
            MIN((uint64_t)client->context.config.timeout_ms + call->options.wait_ms, UINT32_MAX);
    uint64_t now_ns = monotonic_ns();
    call->deadline_ns = now_ns + call->options.timeout_ms * NS_PER_MS;
    call->wait_until_ns = now_ns + call->options.wait_ms * NS_PER_MS;
    call->backend = client->backend;
    call->is_shut_down = &client->backend->is_shut_down;
    call->liveness = client->backend->liveness;
    return CAIRN_OK;
}

static enum cairn_status run_here(struct api_call *api)
{
    struct interruption interruption;
    interruption_begin(&interruption);
    api->call.cancelled = &interruption.has_come;
    api_call_prepare(api);
    enum cairn_status status = api_call_perform(api);
    api->call.cancelled = NULL;
    interruption_end(&interruption);
    return status;
}

enum cairn_status call_start(struct cairn_client *client, const struct cairn_options *options,
                             struct call_args *args)
{
    struct api_call api = {.client = client, .args = args};
    enum cairn_status status = begin_call(client, &api.call, options);
    if (status == CAIRN_OK)
        status = api.call.options.queue ? queue_submit(&api) : run_here(&api);
    memcpy(last_error()->text, api.call.error.text, strlen(api.call.error.text) + 1);
    return status;
}

static enum cairn_status start_on_cache(struct cairn_cache *cache,
                                        const struct cairn_options *options, struct call_args *args)
{
    args->cache = cache;
    return call_start(cache ? cache->client : NULL, options, args);
}

/* ---- Layouts ---- */

enum cairn_status cairn_open(struct cairn_client *client, const char *layout_json,
                             const struct cairn_shard_size *sizes, size_t size_count,
                             const struct cairn_options *options, struct cairn_cache **cache)
{
    struct open_args open = {
        .json = layout_json, .sizes = sizes, .size_count = size_count, .cache = cache};
    return call_start(client, options, &(struct call_args){.kind = CALL_OPEN, .open = open});
}

enum cairn_status cairn_prompt_chain(const struct cairn_cache *cache,
                                     const struct cairn_prompt *prompt, struct cairn_chain **chain,
                                     int64_t *limit_tokens)
{
    struct cairn_prompt known;
    if (read_versioned(&known, sizeof known, prompt, "cairn_prompt", last_error()) != CAIRN_OK)
        return CAIRN_INVALID;
    if (!cache || !prompt || !chain || !limit_tokens || (known.token_count > 0 && !known.tokens) ||
        (known.salt_bytes > 0 && !known.salt))
        return FAIL(last_error(), CAIRN_INVALID, "an argument, the tokens or the salt is NULL");
    return prompt_chain(cache->layout, &known, chain, limit_tokens, last_error());
}

enum cairn_status cairn_flush(struct cairn_cache *cache, const struct cairn_options *options)
{
    return start_on_cache(cache, options, &(struct call_args){.kind = CALL_FLUSH});
}

enum cairn_status cairn_purge(struct cairn_cache *cache, uint64_t *deleted,
                              const struct cairn_options *options)
{
    return start_on_cache(cache, options,
                          &(struct call_args){.kind = CALL_PURGE, .deleted = deleted});
}

enum cairn_status cairn_lookup(struct cairn_cache *cache, const struct cairn_chain *chain,
                               int64_t limit_tokens, const struct cairn_options *options,
                               struct cairn_hit **hit)
{
    struct lookup_args lookup = {
        .cache = cache, .chain = chain, .limit_tokens = limit_tokens, .hit = hit};
    return start_on_cache(cache, options,
                          &(struct call_args){.kind = CALL_LOOKUP, .lookup = lookup});
}

enum cairn_status cairn_release_hold(struct cairn_cache *cache, uint64_t hold,
                                     const struct cairn_options *options)
{
    return start_on_cache(cache, options,
                          &(struct call_args){.kind = CALL_RELEASE_HOLD, .hold = hold});
}

/* ---- Objects ---- */

/* `infos` is for a stat, and `blocks` for a get or put of blocks. */
static enum cairn_status start_batch(enum op op, struct cairn_cache *cache,
                                     const struct cairn_chain *chain, struct cairn_object *objects,
                                     size_t count, struct cairn_info *infos,
                                     const struct cairn_block *blocks,
                                     const struct cairn_options *options)
{
    struct batch_args batch = {.op = op,
                               .cache = cache,
                               .chain = chain,
                               .objects = objects,
                               .count = count,
                               .infos = infos,
                               .blocks = blocks};
    return start_on_cache(
        cache, options,
        op == OP_GET || op == OP_PUT
            ? &(struct call_args){.kind = CALL_TRANSFER, .transfer.request = batch}
            : &(struct call_args){.kind = CALL_QUERY, .batch = batch});
}

enum cairn_status cairn_exists(struct cairn_cache *cache, const struct cairn_chain *chain,
                               struct cairn_object *objects, size_t count,
                               const struct cairn_options *options)
{
    return start_batch(OP_EXISTS, cache, chain, objects, count, NULL, NULL, options);
}

enum cairn_status cairn_release(struct cairn_cache *cache, const struct cairn_chain *chain,
                                struct cairn_object *objects, size_t count,
                                const struct cairn_options *options)
{
    return start_batch(OP_RELEASE, cache, chain, objects, count, NULL, NULL, options);
}

enum cairn_status cairn_delete(struct cairn_cache *cache, const struct cairn_chain *chain,
                               struct cairn_object *objects, size_t count,
                               const struct cairn_options *options)
{
    return start_batch(OP_DELETE, cache, chain, objects, count, NULL, NULL, options);
}

enum cairn_status cairn_stat(struct cairn_cache *cache, const struct cairn_chain *chain,
                             struct cairn_object *objects, size_t count, struct cairn_info *infos,
                             const struct cairn_options *options)
{
    return start_batch(OP_STAT, cache, chain, objects, count, infos, NULL, options);
}

enum cairn_status cairn_put(struct cairn_cache *cache, const struct cairn_chain *chain,
                            struct cairn_object *objects, size_t count,
                            const struct cairn_options *options)
{
    return start_batch(OP_PUT, cache, chain, objects, count, NULL, NULL, options);
}

enum cairn_status cairn_put_blocks(struct cairn_cache *cache, const struct cairn_chain *chain,
                                   struct cairn_object *objects, size_t count,
                                   const struct cairn_block *blocks,
                                   const struct cairn_options *options)
{
    return blocks || count == 0
               ? start_batch(OP_PUT, cache, chain, objects, count, NULL, blocks, options)
               : FAIL(last_error(), CAIRN_INVALID, "the blocks are NULL");
}

enum cairn_status cairn_get(struct cairn_cache *cache, const struct cairn_chain *chain,
                            struct cairn_object *objects, size_t count,
                            const struct cairn_options *options)
{
    return start_batch(OP_GET, cache, chain, objects, count, NULL, NULL, options);
}

enum cairn_status cairn_get_blocks(struct cairn_cache *cache, const struct cairn_chain *chain,
                                   struct cairn_object *objects, size_t count,
                                   const struct cairn_block *blocks,
                                   const struct cairn_options *options)
{
    return blocks || count == 0
               ? start_batch(OP_GET, cache, chain, objects, count, NULL, blocks, options)
               : FAIL(last_error(), CAIRN_INVALID, "the blocks are NULL");
}

/* ---- Parts of the prefix tree ---- */

static enum cairn_status start_scope(enum op op, struct cairn_cache *cache, enum cairn_scope scope,
                                     struct slice hash, const struct cairn_options *options,
                                     struct cairn_tally *tally)
{
    struct scope_args change = {
        .op = op, .cache = cache, .scope = scope, .hash = hash, .tally = tally};
    return start_on_cache(cache, options,
                          &(struct call_args){.kind = CALL_CHANGE_SCOPE, .scope = change});
}

enum cairn_status cairn_purge_scope(struct cairn_cache *cache, enum cairn_scope scope,
                                    const uint8_t *hash, size_t hash_bytes,
                                    const struct cairn_options *options, struct cairn_tally *tally)
{
    return start_scope(OP_PURGE_SCOPE, cache, scope, (struct slice){hash, hash_bytes}, options,
                       tally);
}

enum cairn_status cairn_pin(struct cairn_cache *cache, enum cairn_scope scope, const uint8_t *hash,
                            size_t hash_bytes, const struct cairn_options *options,
                            struct cairn_tally *tally)
{
    return start_scope(OP_PIN, cache, scope, (struct slice){hash, hash_bytes}, options, tally);
}

enum cairn_status cairn_unpin(struct cairn_cache *cache, enum cairn_scope scope,
                              const uint8_t *hash, size_t hash_bytes,
                              const struct cairn_options *options, struct cairn_tally *tally)
{
    return start_scope(OP_UNPIN, cache, scope, (struct slice){hash, hash_bytes}, options, tally);
}

/* ---- All layouts of a tenant ---- */

enum cairn_status cairn_purge_tags(struct cairn_client *client, const uint64_t *tags, size_t count,
                                   const struct cairn_options *options, char **json)
{
    if (!tags || count == 0)
        return FAIL(last_error(), CAIRN_INVALID, "a purge by tags needs at least one");
    if (count > PURGE_TAGS_MAX)
        return FAIL(last_error(), CAIRN_LIMIT, "%zu salts are over the limit of %d for one purge",
                    count, PURGE_TAGS_MAX);
    for (size_t i = 0; i < count; i++) {
        if (tags[i] == CAIRN_TAG_NO_SALT)
            return FAIL(last_error(), CAIRN_INVALID,
                        "a salt is empty, which would select all prompts without a salt");
    }
    struct report_args purge = {.op = OP_PURGE_TAGS,
                                .body.tags = {(const uint8_t *)tags, count * sizeof *tags},
                                .json = json};
    return call_start(client, options,
                      &(struct call_args){.kind = CALL_PURGE_TENANT, .report = purge});
}

enum cairn_status cairn_purge_tenant(struct cairn_client *client,
                                     const struct cairn_options *options, char **json)
{
    struct report_args purge = {.op = OP_PURGE_TENANT, .json = json};
    return call_start(client, options,
                      &(struct call_args){.kind = CALL_PURGE_TENANT, .report = purge});
}

/* ---- Named pins ---- */

static enum cairn_status start_pin(struct cairn_cache *cache, const struct cairn_options *options,
                                   struct cairn_named_pin *pin, struct pin_args change)
{
    change.cache = cache;
    change.pin = pin;
    return start_on_cache(cache, options,
                          &(struct call_args){.kind = CALL_CHANGE_PIN, .pin = change});
}

enum cairn_status cairn_set_pin(struct cairn_cache *cache, const char *name,
                                const struct cairn_chain *chain, int64_t limit_tokens,
                                uint32_t duration_s, const struct cairn_options *options,
                                struct cairn_named_pin *pin)
{
    return start_pin(cache, options, pin,
                     (struct pin_args){.op = OP_SET_PIN,
                                       .name = name,
                                       .duration_s = duration_s,
                                       .is_of_prompt = true,
                                       .chain = chain,
                                       .tokens = limit_tokens});
}

enum cairn_status cairn_set_pin_at(struct cairn_cache *cache, const char *name,
                                   const struct cairn_chain *boundaries, uint32_t tokens,
                                   uint32_t duration_s, const struct cairn_options *options,
                                   struct cairn_named_pin *pin)
{
    return start_pin(cache, options, pin,
                     (struct pin_args){.op = OP_SET_PIN,
                                       .name = name,
                                       .duration_s = duration_s,
                                       .chain = boundaries,
                                       .tokens = tokens});
}

enum cairn_status cairn_renew_pin(struct cairn_cache *cache, const char *name, uint32_t duration_s,
                                  const struct cairn_options *options, struct cairn_named_pin *pin)
{
    return start_pin(cache, options, pin,
                     (struct pin_args){.op = OP_RENEW_PIN, .name = name, .duration_s = duration_s});
}

enum cairn_status cairn_release_pin(struct cairn_cache *cache, const char *name,
                                    const struct cairn_options *options,
                                    struct cairn_named_pin *pin)
{
    return start_pin(cache, options, pin, (struct pin_args){.op = OP_RELEASE_PIN, .name = name});
}

enum cairn_status cairn_list_pins(struct cairn_cache *cache, uint64_t cursor,
                                  const struct cairn_options *options, struct cairn_pin_page **page)
{
    struct list_args list = {
        .op = OP_PINS, .cache = cache, .cursor = cursor, .page = (void **)page};
    return start_on_cache(cache, options, &(struct call_args){.kind = CALL_LIST, .list = list});
}

/* ---- Inspection ---- */

enum cairn_status cairn_list(struct cairn_cache *cache, uint64_t cursor,
                             const struct cairn_options *options, struct cairn_page **page)
{
    struct list_args list = {
        .op = OP_LIST, .cache = cache, .cursor = cursor, .page = (void **)page};
    return start_on_cache(cache, options, &(struct call_args){.kind = CALL_LIST, .list = list});
}

enum cairn_status cairn_list_boundaries(struct cairn_cache *cache, uint64_t cursor,
                                        const struct cairn_options *options,
                                        struct cairn_boundary_page **page)
{
    struct list_args list = {
        .op = OP_BOUNDARIES, .cache = cache, .cursor = cursor, .page = (void **)page};
    return start_on_cache(cache, options, &(struct call_args){.kind = CALL_LIST, .list = list});
}

enum cairn_status cairn_read_removals(struct cairn_cache *cache,
                                      const struct cairn_removals *previous,
                                      const struct cairn_options *options,
                                      struct cairn_removals **next)
{
    struct removals_args removals = {.cache = cache, .previous = previous, .next = next};
    return start_on_cache(cache, options,
                          &(struct call_args){.kind = CALL_READ_REMOVALS, .removals = removals});
}

static enum cairn_status start_report(enum op op, struct cairn_client *client,
                                      const struct cairn_options *options, char **json)
{
    return call_start(client, options,
                      &(struct call_args){.kind = CALL_REPORT, .report = {.op = op, .json = json}});
}

enum cairn_status cairn_server_status(struct cairn_client *client,
                                      const struct cairn_options *options, char **json)
{
    return start_report(OP_STATUS, client, options, json);
}

enum cairn_status cairn_server_activity(struct cairn_client *client,
                                        const struct cairn_options *options, char **json)
{
    return start_report(OP_ACTIVITY, client, options, json);
}

enum cairn_status cairn_server_layouts(struct cairn_client *client,
                                       const struct cairn_options *options, char **json)
{
    return start_report(OP_LAYOUTS, client, options, json);
}

enum cairn_status cairn_server_tenants(struct cairn_client *client,
                                       const struct cairn_options *options, char **json)
{
    return start_report(OP_TENANTS, client, options, json);
}

enum cairn_status cairn_server_lookups(struct cairn_client *client,
                                       const struct cairn_options *options, char **json)
{
    return start_report(OP_LOOKUPS, client, options, json);
}

enum cairn_status cairn_find_request(struct cairn_client *client, const char *request_id,
                                     const struct cairn_options *options, char **json)
{
    if (!request_id || !*request_id)
        return FAIL(last_error(), CAIRN_INVALID, "the request id is empty");
    struct report_args report = {
        .op = OP_FIND_REQUEST, .body.engine_request = request_id_of(request_id), .json = json};
    return call_start(client, options, &(struct call_args){.kind = CALL_REPORT, .report = report});
}

enum cairn_status cairn_server_trace(struct cairn_client *client, const char *layout_json,
                                     uint64_t id, int is_last, const struct cairn_options *options,
                                     char **json)
{
    if (!layout_json)
        return FAIL(last_error(), CAIRN_INVALID, "the layout is NULL");
    struct layout *layout;
    enum cairn_status status =
        layout_parse(layout_json, strlen(layout_json), &layout, last_error());
    if (status != CAIRN_OK)
        return status;
    struct report_args report = {.op = OP_TRACE,
                                 .body = {.flags = is_last ? TRACE_FLAG_LAST : 0,
                                          .id = id,
                                          .fingerprint = layout->fingerprint},
                                 .json = json};
    layout_free(layout);
    return call_start(client, options, &(struct call_args){.kind = CALL_REPORT, .report = report});
}

enum cairn_status cairn_explain(struct cairn_client *client, const char *layout_json,
                                const struct cairn_chain *chain, int64_t limit_tokens,
                                const struct cairn_options *options, char **json)
{
    if (!layout_json || !chain)
        return FAIL(last_error(), CAIRN_INVALID, "the layout or the chain is NULL");
    enum cairn_status status = chain_check(chain, last_error());
    if (status != CAIRN_OK)
        return status;
    /* Anything longer is refused all the same, and this much fits in a frame. */
    struct slice layout = {(const uint8_t *)layout_json,
                           strnlen(layout_json, LAYOUT_JSON_BYTES_MAX + 1)};
    struct report_args report = {
        .op = OP_EXPLAIN,
        .body = {.layout_json = layout, .chain = *chain, .limit_tokens = limit_tokens},
        .json = json};
    return call_start(client, options, &(struct call_args){.kind = CALL_REPORT, .report = report});
}

enum cairn_status cairn_members(struct cairn_client *client, const struct cairn_options *options,
                                char **json)
{
    return call_start(client, options,
                      &(struct call_args){.kind = CALL_MEMBERS, .report.json = json});
}

enum cairn_status cairn_forget_member(struct cairn_client *client, const char *id,
                                      const struct cairn_options *options)
{
    return call_start(client, options,
                      &(struct call_args){.kind = CALL_FORGET_MEMBER, .member = id});
}

enum cairn_status cairn_explain_path(struct cairn_client *client, const void *address,
                                     const struct cairn_options *options, struct cairn_path *path)
{
    return call_start(
        client, options,
        &(struct call_args){.kind = CALL_EXPLAIN_TRANSPORT, .address = address, .path = path});
}
