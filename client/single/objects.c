/* Lookups, and the calls on objects that move no payload, on one server. */
#include "client/single/operations.h"
#include "client/single/rpc.h"

#include <inttypes.h>

enum cairn_status server_lookup(struct call *call, const struct lookup_args *lookup)
{
    struct request_body body = {.chain = *lookup->chain,
                                .flags = lookup_flags(&call->options),
                                .limit_tokens = lookup->limit_tokens,
                                .hold_ms = lookup_hold_ms(&call->options),
                                .engine_request = request_id_of(call->options.request_id)};
    struct rpc rpc;
    enum op op = call->options.flags & CAIRN_NO_USE ? OP_SURVEY : OP_LOOKUP;
    enum cairn_status status = rpc_start(&rpc, call, lookup->cache, op, &body);
    if (status != CAIRN_OK)
        return status;
    struct lookup_reply reply;
    read_lookup_reply(&rpc.reply, &reply);
    if (op == OP_SURVEY)
        read_survey_reply(&rpc.reply, &(struct survey_reply){0});
    if (body.flags & LOOKUP_FLAG_EVERY_BOUNDARY)
        read_resumable(&rpc.reply, &reply.resumable);
    if (rpc.reply.failed || !lookup_reply_fits(lookup, &reply))
        reader_fail(&rpc.reply);
    else
        *lookup->hit = lookup_make_hit(lookup, &call->options, &reply);
    status = rpc_end(&rpc, call);
    return status == CAIRN_OK && !*lookup->hit ? FAIL_NO_MEMORY(&call->error) : status;
}

enum cairn_status server_release_hold(struct call *call, struct cairn_cache *cache, uint64_t hold)
{
    return rpc_call(call, cache, OP_RELEASE_HOLD, &(struct request_body){.hold = hold});
}

/* Goes before a delete or purge, so that it voids the puts that still wait in this process. */
static enum cairn_status precede_delete(struct call *call)
{
    /* Every call that deletes comes through here, and none may ignore this flag. */
    if (call->options.flags & CAIRN_DRY_RUN)
        return FAIL(&call->error, CAIRN_INVALID, "this call has no dry run");
    struct pending_puts *pending = &call->backend->context->pending_puts;
    if (!pending_puts_exist(pending))
        return CAIRN_OK;
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, NULL, OP_PING, NULL);
    if (status != CAIRN_OK)
        return status;
    pending_puts_note(pending, (struct server_sequence){.boot_id = rpc.conn->server.boot_id,
                                                        .sequence = read_u64(&rpc.reply)});
    return rpc_end(&rpc, call);
}

enum cairn_status confirm_removal(struct call *call, enum cairn_status status)
{
    struct session_pool *pool = &server_of(call)->sessions;
    if (status != CAIRN_OK || call->options.flags & CAIRN_DRY_RUN)
        return status;
    status = address_check_decide(&pool->address_check, &pool->dialer, call);
    if (status != CAIRN_UNAVAILABLE)
        return status;
    error_prefix(&call->error, "it was applied on one server only");
    return CAIRN_INCOMPLETE;
}

static void read_infos(struct reader *reply, const struct results *results,
                       struct cairn_info *infos, struct cairn_origin *origins)
{
    uint32_t left = read_u32(reply);
    for (size_t i = 0; i < results->statuses.bytes; i++) {
        uint64_t tag = CAIRN_TAG_NONE;
        infos[i] = (struct cairn_info){0};
        if (results->statuses.data[i] == CAIRN_OK) {
            read_info(reply, &infos[i], &tag);
            left--;
        }
        if (origins)
            origins[i] = (struct cairn_origin){.tag = tag, .stored_at_s = infos[i].stored_at_s};
    }
    if (left != 0)
        reader_fail(reply);
}

static enum cairn_status ask_batch(const struct batch_args *query, struct call *call, size_t first,
                                   struct error *reason)
{
    struct request_body body = {.hold_ms = call->options.hold_ms};
    if (!batch_fill_body(&body, query, first))
        return FAIL_NO_MEMORY(&call->error);
    uint32_t count = body.batch.count;
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, query->cache, query->op, &body);
    free(body.batch.entries);
    if (status != CAIRN_OK)
        return status;
    struct results results;
    read_results(&rpc.reply, count, &results);
    if (!rpc.reply.failed && query->op == OP_STAT)
        read_infos(&rpc.reply, &results, &query->infos[first],
                   query->origins ? &query->origins[first] : NULL);
    for (uint32_t i = 0; !rpc.reply.failed && i < count; i++)
        query->objects[first + i].status = results.statuses.data[i];
    if (reason->text[0] == '\0')
        batch_copy_reason(reason, &results);
    return rpc_end(&rpc, call);
}

enum cairn_status server_query(struct call *call, const struct batch_args *query)
{
    struct error reason = {{0}};
    enum cairn_status status = query->op == OP_DELETE ? precede_delete(call) : CAIRN_OK;
    for (size_t first = 0; status == CAIRN_OK && first < query->count; first += BATCH_OBJECTS_MAX)
        status = ask_batch(query, call, first, &reason);
    if (status == CAIRN_OK)
        call->error = reason;
    return status;
}

enum cairn_status server_change_scope(struct call *call, const struct scope_args *change)
{
    bool has_hash = change->scope != CAIRN_SCOPE_LAYOUT;
    bool is_dry_run = call->options.flags & CAIRN_DRY_RUN;
    struct request_body body = {.flags = is_dry_run ? SCOPE_FLAG_DRY_RUN : 0,
                                .scope = change->scope,
                                .hash = has_hash ? change->hash : (struct slice){0}};
    struct rpc rpc;
    enum cairn_status status =
        change->op == OP_PURGE_SCOPE && !is_dry_run ? precede_delete(call) : CAIRN_OK;
    if (status == CAIRN_OK)
        status = rpc_start(&rpc, call, change->cache, change->op, &body);
    if (status != CAIRN_OK)
        return status;
    struct cairn_tally tally;
    tally.objects = read_u64(&rpc.reply);
    tally.bytes = read_u64(&rpc.reply);
    if (change->tally)
        *change->tally = tally;
    return rpc_end(&rpc, call);
}

static enum cairn_status ask_to_purge(struct call *call, struct cairn_cache *cache,
                                      uint64_t *deleted)
{
    struct rpc rpc;
    enum cairn_status status = precede_delete(call);
    if (status == CAIRN_OK)
        status = rpc_start(&rpc, call, cache, OP_PURGE, NULL);
    if (status != CAIRN_OK)
        return status;
    *deleted = read_u64(&rpc.reply);
    return rpc_end(&rpc, call);
}

/* What is deleted is not lost, so the puts before a purge need their receipts no more. */
enum cairn_status server_purge(struct call *call, struct cairn_cache *cache, uint64_t *deleted)
{
    struct receipt_round round;
    enum cairn_status status = begin_receipt_round(call, cache, &round);
    if (status == CAIRN_OK)
        status = ask_to_purge(call, cache, deleted);
    if (status == CAIRN_OK)
        receipt_round_settle(&round, server_of(call)->placement_id);
    receipt_round_end(&round);
    return status;
}

enum cairn_status fetch_tenant_purge(struct call *call, const struct report_args *purge,
                                     json_t **layouts, uint64_t *newest_join)
{
    struct request_body body = purge->body;
    body.flags = call->options.flags & CAIRN_DRY_RUN ? SCOPE_FLAG_DRY_RUN : 0;
    struct rpc rpc;
    enum cairn_status status = body.flags ? CAIRN_OK : precede_delete(call);
    if (status == CAIRN_OK)
        status = rpc_start(&rpc, call, NULL, purge->op, &body);
    if (status == CAIRN_UNSUPPORTED)
        error_prefix(&call->error, "the server is too old for this, so purge its layouts instead");
    if (status != CAIRN_OK)
        return status;
    *newest_join = read_u64(&rpc.reply);
    struct slice text = read_string(&rpc.reply);
    *layouts = json_loadb((const char *)text.data, text.bytes, 0, NULL);
    if (!json_is_array(*layouts))
        reader_fail(&rpc.reply);
    const struct address *address = rpc.conn->address;
    uint64_t boot_id = rpc.conn->server.boot_id;
    bool is_in_doubt = !(call->options.flags & (CAIRN_DRY_RUN | CAIRN_ONE_SERVER)) &&
                       address_may_hide_servers(&server_of(call)->sessions.dialer, rpc.conn);
    if ((status = rpc_end(&rpc, call)) != CAIRN_OK || !is_in_doubt)
        return status;
    return FAIL(&call->error, CAIRN_INCOMPLETE,
                "only the server with the boot id %016" PRIx64 " is purged: %.128s is a proxy or a "
                "translated address, which may hide other servers; give the server's own address, "
                "or the cluster's (etcd://, or a list or dns:// name of the servers' own "
                "addresses); or if only one server is behind it, give --one-server (one_server in "
                "Python, CAIRN_ONE_SERVER in C)",
                boot_id, address->text);
}

enum cairn_status server_purge_tenant(struct call *call, const struct report_args *purge)
{
    json_t *layouts = NULL;
    enum cairn_status status = fetch_tenant_purge(call, purge, &layouts, &(uint64_t){0});
    return deliver_json(call, confirm_removal(call, status), layouts, purge->json);
}
