/* The calls on lists of objects that move no payload, and what they share with gets and puts. */
#include "client/batches.h"

#include <stdlib.h>

enum cairn_status batch_call_begin(const struct batch_call *batch_call, struct call *call)
{
    if (batch_call->count > 0 &&
        (!batch_call->objects || (batch_call->op == OP_STAT && !batch_call->infos)))
        return FAIL(&call->error, CAIRN_INVALID,
                    "the objects or the place for their infos is NULL");
    for (size_t i = 0; i < batch_call->count; i++) {
        batch_call->objects[i].status = CAIRN_PENDING;
        batch_call->objects[i].moved_bytes = 0;
    }
    return batch_call->chain ? chain_check(batch_call->chain, &call->error) : CAIRN_OK;
}

void batch_call_end(const struct batch_call *batch_call, enum cairn_status status)
{
    for (size_t i = 0; batch_call->objects && i < batch_call->count; i++) {
        if (batch_call->objects[i].status == CAIRN_PENDING)
            batch_call->objects[i].status = status;
    }
}

bool batch_create(struct batch *batch, const struct batch_call *batch_call, size_t count)
{
    *batch = (struct batch){.chained = batch_call->chain != NULL,
                            .entries = calloc(count + 1, sizeof *batch->entries)};
    if (batch->chained)
        batch->chain =
            (struct cairn_chain){batch_call->chain->hashes, batch_call->chain->hash_bytes};
    return batch->entries != NULL;
}

void batch_add(struct batch *batch, const struct batch_call *batch_call,
               const struct cairn_object *object, uint64_t bytes)
{
    struct batch_entry *entry = &batch->entries[batch->count++];
    *entry = (struct batch_entry){object->group, object->shard, object->end_token, .bytes = bytes};
    if (batch->chained) {
        uint32_t units = object->end_token / batch_call->cache->layout->unit_tokens;
        batch->chain.count = MAX(batch->chain.count, MIN(units, batch_call->chain->count));
    } else if (object->hash && object->hash_bytes <= UINT8_MAX) {
        /* Any other hash goes as an empty one, which the server refuses in its turn. */
        entry->hash = (struct slice){object->hash, object->hash_bytes};
    }
}

void reason_from_results(struct error *reason, const struct results *results)
{
    if (results->reason.bytes > 0)
        error_set(reason, "%.*s", (int)MIN(results->reason.bytes, CAIRN_MESSAGE_BYTES),
                  (const char *)results->reason.data);
}

static void read_infos(struct reader *reply, const struct results *results,
                       struct cairn_info *infos)
{
    uint32_t left = read_u32(reply);
    for (size_t i = 0; i < results->statuses.bytes; i++) {
        infos[i] = (struct cairn_info){0};
        if (results->statuses.data[i] == CAIRN_OK) {
            read_info(reply, &infos[i]);
            left--;
        }
    }
    if (left != 0)
        reader_fail(reply);
}

static enum cairn_status ask_batch(const struct batch_call *query, struct call *call, size_t first,
                                   uint32_t count, struct error *reason)
{
    struct request_body body = {.hold_ms = call->options.hold_ms};
    if (!batch_create(&body.batch, query, count))
        return FAIL_NO_MEMORY(&call->error);
    for (size_t i = first; i < first + count; i++)
        batch_add(&body.batch, query, &query->objects[i], 0);
    struct exchange exchange;
    enum cairn_status status = exchange_start(&exchange, call, query->cache, query->op, &body);
    free(body.batch.entries);
    if (status != CAIRN_OK)
        return status;
    struct results results;
    read_results(&exchange.reply, count, &results);
    if (!exchange.reply.failed && query->op == OP_STAT)
        read_infos(&exchange.reply, &results, &query->infos[first]);
    for (uint32_t i = 0; !exchange.reply.failed && i < count; i++)
        query->objects[first + i].status = results.statuses.data[i];
    if (reason->text[0] == '\0')
        reason_from_results(reason, &results);
    return exchange_end(&exchange, call);
}

static enum cairn_status run_query(struct call *call, void *arguments)
{
    const struct batch_call *query = arguments;
    struct error reason = {{0}};
    enum cairn_status status = batch_call_begin(query, call);
    for (size_t first = 0; status == CAIRN_OK && first < query->count; first += BATCH_OBJECTS_MAX)
        status = ask_batch(query, call, first,
                           (uint32_t)MIN(query->count - first, BATCH_OBJECTS_MAX), &reason);
    batch_call_end(query, status);
    if (status == CAIRN_OK)
        call->error = reason;
    return status;
}

static enum cairn_status query(struct batch_call arguments, const struct cairn_options *options)
{
    return call_run(client_of(arguments.cache), options, run_query, &arguments, sizeof arguments);
}

enum cairn_status cairn_exists(struct cairn_cache *cache, const struct cairn_chain *chain,
                               struct cairn_object *objects, size_t count,
                               const struct cairn_options *options)
{
    return query((struct batch_call){OP_EXISTS, cache, chain, objects, count}, options);
}

enum cairn_status cairn_release(struct cairn_cache *cache, const struct cairn_chain *chain,
                                struct cairn_object *objects, size_t count,
                                const struct cairn_options *options)
{
    return query((struct batch_call){OP_RELEASE, cache, chain, objects, count}, options);
}

enum cairn_status cairn_delete(struct cairn_cache *cache, const struct cairn_chain *chain,
                               struct cairn_object *objects, size_t count,
                               const struct cairn_options *options)
{
    return query((struct batch_call){OP_DELETE, cache, chain, objects, count}, options);
}

enum cairn_status cairn_stat(struct cairn_cache *cache, const struct cairn_chain *chain,
                             struct cairn_object *objects, size_t count, struct cairn_info *infos,
                             const struct cairn_options *options)
{
    return query((struct batch_call){OP_STAT, cache, chain, objects, count, infos}, options);
}
