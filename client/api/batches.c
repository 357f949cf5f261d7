/* The arguments of all calls on a list of objects. */
#include "client/api/batches.h"

#include "base/xxh3.h"

bool batch_fill_body(struct request_body *body, const struct batch_args *args, size_t first)
{
    size_t count = MIN(args->count - first, BATCH_OBJECTS_MAX);
    if (!batch_create(&body->batch, args, count))
        return false;
    for (size_t i = first; i < first + count; i++)
        batch_add(&body->batch, args, &args->objects[i], 0);
    return true;
}

static bool fill_await(const struct batch_args *args, struct client_await *await)
{
    await->cache = args->cache;
    await->chain = args->chain;
    await->op = OP_AWAIT_OBJECTS;
    for (size_t first = 0; first < args->count; first += BATCH_OBJECTS_MAX) {
        if (!VECTOR_PUSH(&await->requests, (struct request_body){0}) ||
            !batch_fill_body(&await->requests.items[await->requests.count - 1], args, first))
            return false;
    }
    return true;
}

enum cairn_status batch_prepare(struct call *call, struct batch_args *args,
                                struct client_await *await)
{
    if (args->count > 0 && (!args->objects || (args->op == OP_STAT && !args->infos)))
        return FAIL(&call->error, CAIRN_INVALID,
                    "the objects or the place for their infos is NULL");
    args->tag = call->options.tag;
    args->origins = args->op == OP_PUT || args->op == OP_STAT ? call->options.origins : NULL;
    for (size_t i = 0; i < args->count; i++) {
        args->objects[i].status = CAIRN_PENDING;
        args->objects[i].moved_bytes = 0;
    }
    enum cairn_status status = args->chain ? chain_check(args->chain, &call->error) : CAIRN_OK;
    bool can_wait = args->op == OP_GET || args->op == OP_EXISTS || args->op == OP_STAT;
    if (status == CAIRN_OK && can_wait && call->options.wait_ms > 0 && !fill_await(args, await))
        return FAIL_NO_MEMORY(&call->error);
    return status;
}

struct slice batch_hash(const struct batch_args *args, const struct cairn_object *object)
{
    const struct cairn_chain *chain = args->chain;
    uint32_t unit = args->cache->layout->unit_tokens;
    if (!chain)
        return (struct slice){object->hash,
                              object->hash ? MIN(object->hash_bytes, CAIRN_HASH_BYTES_MAX) : 0};
    bool is_within = chain->hashes && hash_length_is_valid(chain->hash_bytes) &&
                     object->end_token >= unit && object->end_token / unit <= chain->count;
    return is_within ? chain_hash_at(chain, unit, object->end_token) : (struct slice){0};
}

/* A chain may grow between two announcements, so only the hashes of the keys count. */
uint64_t batch_identity(const struct batch_args *args)
{
    uint64_t digest = XXH3_64bits_withSeed(&args->cache->layout->fingerprint,
                                           sizeof(struct fingerprint), args->op);
    for (size_t i = 0; args->objects && i < args->count; i++) {
        const struct cairn_object *object = &args->objects[i];
        struct slice hash = batch_hash(args, object);
        digest = XXH3_64bits_withSeed(hash.data, hash.bytes,
                                      digest + ((uint64_t)object->group << 32 | object->shard));
        if (args->op == OP_GET && args->blocks)
            digest = XXH3_64bits_withSeed(&args->blocks[i], sizeof(struct cairn_block), digest);
        else if (args->op == OP_GET && object->segments)
            digest = XXH3_64bits_withSeed(object->segments,
                                          object->segment_count * sizeof *object->segments, digest);
    }
    return digest;
}

void batch_end(const struct batch_args *args, enum cairn_status status)
{
    for (size_t i = 0; args->objects && i < args->count; i++) {
        if (args->objects[i].status == CAIRN_PENDING)
            args->objects[i].status = status;
    }
}

bool batch_create(struct batch *batch, const struct batch_args *args, size_t count)
{
    *batch = (struct batch){
        .chained = args->chain != NULL,
        .prompt_hashes = args->chain && args->op == OP_PUT ? (uint32_t)args->chain->count : 0,
        .entries = reallocarray(NULL, count + 1, sizeof *batch->entries)};
    if (args->chain)
        batch->chain = (struct cairn_chain){.hashes = args->chain->hashes,
                                            .hash_bytes = args->chain->hash_bytes};
    return batch->entries != NULL;
}

void batch_add(struct batch *batch, const struct batch_args *args,
               const struct cairn_object *object, uint64_t bytes)
{
    struct batch_entry *entry = &batch->entries[batch->count++];
    *entry = (struct batch_entry){.group = object->group,
                                  .shard = object->shard,
                                  .end_token = object->end_token,
                                  .bytes = bytes};
    if (args->chain) {
        uint32_t units = object->end_token / args->cache->layout->unit_tokens;
        batch->chain.count = MAX(batch->chain.count, MIN(units, args->chain->count));
    } else if (object->hash && object->hash_bytes < UINT8_MAX) {
        /* Any other hash goes as an empty one, which the server refuses in its turn. */
        entry->hash = (struct slice){object->hash, object->hash_bytes};
    }
}

void batch_copy_reason(struct error *reason, const struct results *results)
{
    if (results->reason.bytes > 0)
        error_set(reason, "%.*s", (int)MIN(results->reason.bytes, CAIRN_MESSAGE_BYTES),
                  (const char *)results->reason.data);
}
