/* The steps of a call of the API. */
#include "client/api/dispatch.h"

#include "base/clock.h"
#include "base/xxh3.h"

#include <assert.h>

#define HURRIED_BELOW_MS 1000

static enum cairn_status prepare_transfer(struct api_call *api, struct transfer_args *args)
{
    struct call *call = &api->call;
    const struct cairn_options *options = &call->options;
    enum cairn_status status = batch_prepare(call, &args->request, &api->await);
    if (status == CAIRN_OK)
        status = buffers_check(&args->request, &args->gpus, &call->error);
    if (status == CAIRN_OK && !(options->flags & CAIRN_GPU_READY))
        status = gpu_stream_wait_create(args->gpus.devices, options->cuda_stream,
                                        options->cuda_event, &args->stream_wait, &call->error);
    if (status == CAIRN_OK && args->request.op == OP_PUT && (options->queue || args->stream_wait))
        pending_put_add(&api->client->context.pending_puts, &args->pending);
    return status;
}

/* Clears the pointer that the call is to fill. */
static enum cairn_status check_output(struct call *call, void *output, const char *name)
{
    if (!output)
        return FAIL(&call->error, CAIRN_INVALID, "the place for the %s is NULL", name);
    memset(output, 0, sizeof(void *));
    return CAIRN_OK;
}

static enum cairn_status check_arguments(struct api_call *api)
{
    struct call *call = &api->call;
    struct call_args *args = api->args;
    switch (args->kind) {
    case CALL_LOOKUP:
        return lookup_prepare(call, &args->lookup, &api->await);
    case CALL_QUERY:
        return batch_prepare(call, &args->batch, &api->await);
    case CALL_TRANSFER:
        return prepare_transfer(api, &args->transfer);
    case CALL_CHANGE_SCOPE:
        if (args->scope.scope == CAIRN_SCOPE_LAYOUT ||
            (args->scope.hash.data && hash_length_is_valid(args->scope.hash.bytes)))
            return CAIRN_OK;
        return FAIL(&call->error, CAIRN_INVALID, "a boundary's hash has %d to %d bytes",
                    CAIRN_HASH_BYTES_MIN, CAIRN_HASH_BYTES_MAX);
    case CALL_CHANGE_PIN:
        return pin_prepare(call, &args->pin, &api->await);
    case CALL_LIST:
        return check_output(call, args->list.page, "page");
    case CALL_READ_REMOVALS:
        return check_output(call, args->removals.next, "removals");
    case CALL_REPORT:
    case CALL_MEMBERS:
    case CALL_PURGE_TENANT:
        return check_output(call, args->report.json, "JSON");
    case CALL_EXPLAIN_TRANSPORT:
        return args->path ? CAIRN_OK : check_output(call, NULL, "path");
    default:
        return CAIRN_OK;
    }
}

static void end_await(struct client_await *await, enum cairn_status status)
{
    struct api_call *api = CONTAINER_OF(await, struct api_call, await);
    struct cairn_client *client = api->client;
    bool is_queued = api->resume != NULL;
    assert(status != CAIRN_PENDING);
    client->awaiting_count--;
    if (is_queued) {
        api->status = status;
        api->resume(api); /* which may free it */
    }
    pthread_mutex_lock(&client->mutex);
    if (!is_queued)
        api->status = status;
    client->unfinished_awaits--;
    pthread_cond_broadcast(&client->await_has_ended);
    pthread_mutex_unlock(&client->mutex);
}

static void begin_await(struct api_call *api)
{
    struct cairn_client *client = api->client;
    bool is_queued = api->resume != NULL;
    api->status = CAIRN_PENDING;
    pthread_mutex_lock(&client->mutex);
    client->unfinished_awaits++;
    pthread_mutex_unlock(&client->mutex);
    client->awaiting_count++;
    enum cairn_status status = client->backend->ops->await(&api->await);
    if (status != CAIRN_PENDING)
        end_await(&api->await, status);
    if (is_queued)
        return;
    pthread_mutex_lock(&client->mutex);
    while (api->status == CAIRN_PENDING)
        cond_wait_polling(&client->await_has_ended, &client->mutex, NEVER_NS);
    pthread_mutex_unlock(&client->mutex);
}

void api_call_prepare(struct api_call *api)
{
    api->await = (struct client_await){.call = &api->call, .done = end_await};
    api->status = check_arguments(api);
    if (api->status == CAIRN_OK && api->await.requests.count > 0)
        begin_await(api);
    else if (api->resume)
        api->resume(api);
}

static void note_outcome(struct call *call, enum cairn_status status)
{
    if (status == CAIRN_TIMEOUT && call->liveness && !call->is_hurried)
        liveness_note_timeout(call->liveness);
}

static enum cairn_status open_cache(struct cairn_client *client, struct call *call,
                                    const struct open_args *open)
{
    if (!open->json || !open->cache || (open->size_count > 0 && !open->sizes))
        return FAIL(&call->error, CAIRN_INVALID,
                    "the layout, its sizes or the place for the cache is NULL");
    *open->cache = NULL;
    struct cairn_cache *cache;
    enum cairn_status status = cache_create(open, &cache, &call->error);
    if (status != CAIRN_OK)
        return status;
    cache->client = client;
    status = call->backend->ops->open(call, cache);
    bool is_away = status == CAIRN_UNAVAILABLE || status == CAIRN_TIMEOUT;
    if (is_away && client->context.config.flags & CAIRN_CONNECT_LAZY) {
        note_outcome(call, status);
        call->error.text[0] = '\0';
    } else if (status != CAIRN_OK) {
        cache_free(cache);
        return status;
    }
    pthread_mutex_lock(&client->mutex);
    LIST_INSERT_HEAD(&client->caches, cache, in_client);
    pthread_mutex_unlock(&client->mutex);
    *open->cache = cache;
    return CAIRN_OK;
}

static enum cairn_status transfer(struct call *call, struct transfer_args *args)
{
    call->gpus = args->gpus.devices;
    enum cairn_status status =
        args->stream_wait ? dma_wait_for_stream(args->stream_wait, call) : CAIRN_OK;
    return status == CAIRN_OK && args->request.count > 0 ? call->backend->ops->transfer(call, args)
                                                         : status;
}

static struct call *near_to(struct call *call, const void *address)
{
    int device = gpu_locate(address);
    call->gpus = device == NO_GPU ? 0 : UINT64_C(1) << device;
    return call;
}

static enum cairn_status run(struct cairn_client *client, struct call *call, struct call_args *args)
{
    const struct backend_ops *ops = call->backend->ops;
    switch (args->kind) {
    case CALL_CONNECT:
        return ops->connect(call);
    case CALL_OPEN:
        return open_cache(client, call, &args->open);
    case CALL_LOOKUP:
        return ops->lookup(call, &args->lookup);
    case CALL_RELEASE_HOLD:
        return args->hold != 0 ? ops->release_hold(call, args->cache, args->hold) : CAIRN_OK;
    case CALL_QUERY:
        return ops->query(call, &args->batch);
    case CALL_TRANSFER:
        return transfer(call, &args->transfer);
    case CALL_FLUSH:
        return ops->flush(call, args->cache);
    case CALL_PURGE:
        return ops->purge(call, args->cache, args->deleted ? args->deleted : &(uint64_t){0});
    case CALL_PURGE_TENANT:
        return ops->purge_tenant(call, &args->report);
    case CALL_CHANGE_SCOPE:
        return ops->change_scope(call, &args->scope);
    case CALL_CHANGE_PIN:
        return ops->change_pin(call, &args->pin);
    case CALL_LIST:
        return ops->list(call, &args->list);
    case CALL_READ_REMOVALS:
        return ops->read_removals(call, &args->removals);
    case CALL_REPORT:
        return ops->report(call, &args->report);
    case CALL_MEMBERS:
        return ops->members(call, args->report.json);
    case CALL_FORGET_MEMBER:
        return ops->forget_member(call, args->member);
    case CALL_EXPLAIN_TRANSPORT:
        return ops->explain_transport(near_to(call, args->address), args->address, args->path);
    case CALL_LOCK_POOL:
        return ops->lock_pool(near_to(call, args->address));
    }
    abort();
}

/* The timeout of a lookup or transfer is all that the program can wait for the server. Another call
 * gets a short one because the program can do without its answer. */
static bool is_hurried(const struct api_call *api)
{
    enum call_kind kind = api->args->kind;
    return kind != CALL_LOOKUP && kind != CALL_QUERY && kind != CALL_TRANSFER &&
           api->call.options.timeout_ms < HURRIED_BELOW_MS;
}

enum cairn_status api_call_perform(struct api_call *api)
{
    struct call_args *args = api->args;
    api->call.is_hurried = is_hurried(api);
    VECTOR_FOREACH (request, &api->await.requests)
        free(request->batch.entries);
    VECTOR_FREE(&api->await.requests);
    enum cairn_status status =
        api->status == CAIRN_OK ? run(api->client, &api->call, args) : api->status;
    if (args->kind == CALL_QUERY)
        batch_end(&args->batch, status);
    if (args->kind == CALL_TRANSFER) {
        batch_end(&args->transfer.request, status);
        pending_put_remove(&args->transfer.pending);
        VECTOR_FREE(&args->transfer.pending.starts);
        gpu_stream_wait_destroy(args->transfer.stream_wait);
        gpu_map_free(&args->transfer.gpus);
    }
    note_outcome(&api->call, status);
    return status;
}

uint64_t api_call_identity(const struct api_call *api)
{
    const struct call_args *args = api->args;
    uint64_t parts[] = {(uintptr_t)api->client, args->kind, 0};
    if (args->kind == CALL_LOOKUP)
        parts[2] = lookup_identity(&args->lookup) + lookup_flags(&api->call.options);
    else if (args->kind == CALL_CHANGE_PIN)
        parts[2] = pin_identity(&args->pin);
    else if (args->kind == CALL_QUERY || args->kind == CALL_TRANSFER)
        parts[2] =
            batch_identity(args->kind == CALL_QUERY ? &args->batch : &args->transfer.request);
    return XXH3_64bits(parts, sizeof parts) | 1;
}
