/* A client's start and end. */
#include "client/api/client.h"

#include "base/json.h"
#include "base/system.h"
#include "client/transport/transport.h"

#include <assert.h>

#define DEFAULT_TIMEOUT_MS 60000
#define DEFAULT_THREADS_MAX 8
#define THREADS_MAX 64
#define VERSIONED_BYTES_MIN 8
#define VERSIONED_BYTES_MAX 4096

const char *cairn_version(void)
{
    return CAIRN_VERSION;
}

void cairn_free(void *memory)
{
    free(memory);
}

const char *cairn_last_error(void)
{
    return last_error()->text;
}

void cairn_set_interrupt_check(cairn_interrupt_fn *check)
{
    interruption_set_check(check);
}

enum cairn_status read_versioned(void *into, size_t bytes, const void *given, const char *name,
                                 struct error *error)
{
    memset(into, 0, bytes);
    if (!given)
        return CAIRN_OK;
    uint32_t given_bytes = *(const uint32_t *)given;
    if (given_bytes < VERSIONED_BYTES_MIN || given_bytes > VERSIONED_BYTES_MAX)
        return FAIL(error, CAIRN_INVALID, "struct_bytes must be sizeof(struct %s)", name);
    for (size_t i = bytes; i < given_bytes; i++) {
        if (((const uint8_t *)given)[i] != 0)
            return FAIL(error, CAIRN_INVALID, "%s sets a field that libcairn %s does not have",
                        name, CAIRN_VERSION);
    }
    memcpy(into, given, MIN(bytes, given_bytes));
    return CAIRN_OK;
}

static enum cairn_status configure(struct cairn_config *config, const struct cairn_config *given,
                                   struct error *error)
{
    if (read_versioned(config, sizeof *config, given, "cairn_config", error) != CAIRN_OK)
        return CAIRN_INVALID;
    if (config->flags & ~(CAIRN_CONNECT_LAZY | CAIRN_CONNECT_NO_MAPPING))
        return FAIL(error, CAIRN_INVALID, "unknown flags 0x%x in cairn_config", config->flags);
    if (config->threads > THREADS_MAX)
        return FAIL(error, CAIRN_LIMIT, "%u threads are over the limit of %d", config->threads,
                    THREADS_MAX);
    if (config->timeout_ms == 0)
        config->timeout_ms = DEFAULT_TIMEOUT_MS;
    if (config->threads == 0)
        config->threads = MIN(core_count(), DEFAULT_THREADS_MAX);
    return CAIRN_OK;
}

enum cairn_status client_create(const struct cairn_config *config, struct cairn_client **created,
                                struct error *error)
{
    struct cairn_client *client = *created = malloc(sizeof *client);
    if (!client)
        return FAIL_NO_MEMORY(error);
    *client =
        (struct cairn_client){.process = getpid(),
                              .context.memory.registry.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .context.memory.staging.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .context.memory.packing_staging.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .context.pending_puts.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .mutex = PTHREAD_MUTEX_INITIALIZER};
    struct client_context *context = &client->context;
    cond_init_monotonic(&client->await_has_ended);
    call_pool_init(&client->calls);
    working_directory_read(context->working_directory);
    mappings_init(&context->memory.mappings);
    receipts_init(&context->receipts);
    enum cairn_status status = configure(&context->config, config, error);
    /* Enough for a load and a save at once. */
    thread_pool_init(&context->memory.copy_pool, "cairn-copy", 2 * context->config.threads);
    return status;
}

void cairn_shutdown(struct cairn_client *client)
{
    if (client && client->backend)
        client->backend->is_shut_down = true;
}

void cairn_close(struct cairn_client *client)
{
    /* After a fork the threads are gone and the sockets are the parent's. */
    if (!client || client->process != getpid())
        return;
    struct client_context *context = &client->context;
    cairn_shutdown(client);
    pthread_mutex_lock(&client->mutex);
    while (client->unfinished_awaits > 0)
        pthread_cond_wait(&client->await_has_ended, &client->mutex);
    pthread_mutex_unlock(&client->mutex);
    call_pool_stop(&client->calls);
    assert(!pending_puts_exist(&context->pending_puts));
    if (client->backend)
        client->backend->ops->destroy(client->backend);
    thread_pool_stop(&context->memory.copy_pool);
    mappings_await(&context->memory.mappings);
    gpu_await_loading();
    staging_clear(&context->memory.staging);
    staging_clear(&context->memory.packing_staging);
    registry_clear(&context->memory.registry);
    receipts_clear(&context->receipts);
    while (!LIST_EMPTY(&client->caches))
        cairn_cache_close(LIST_FIRST(&client->caches));
    credentials_clear(&context->credentials);
    free(client);
}

void cairn_cache_close(struct cairn_cache *cache)
{
    if (!cache || cache->client->process != getpid())
        return;
    pthread_mutex_lock(&cache->client->mutex);
    LIST_REMOVE(cache, in_client);
    pthread_mutex_unlock(&cache->client->mutex);
    cache_free(cache);
}

/* The transport that most sessions use. */
const char *cairn_data_path(struct cairn_client *client)
{
    struct connection_stats stats = {0};
    if (client && client->process == getpid())
        client->backend->ops->add_stats(client->backend, &stats);
    enum transport_id commonest = TRANSPORT_NONE;
    for (size_t i = 0; i < COUNT_OF(stats.session_counts); i++)
        commonest = stats.session_counts[i] > stats.session_counts[commonest] ? i : commonest;
    return transport_name(commonest);
}

static json_t *describe_client(struct cairn_client *client)
{
    struct connection_stats sum = {.rails = json_array(), .proxied_servers = json_array()};
    client->backend->ops->add_stats(client->backend, &sum);
    const struct client_memory *memory = &client->context.memory;
    // clang-format off
    return json_pack("{ss sb sI sI sI sI sI sI sI ss? so so}",
                     "data_path", cairn_data_path(client),
                     "gpu_support", true,
                     "idle_links", sum.idle_count,
                     "busy_links", sum.busy_count,
                     "waiting_calls", (json_int_t)client->awaiting_count,
                     "registrations", (json_int_t)memory->registry.range_count,
                     "exposures", (json_int_t)memory->registry.ref_count,
                     "pinned_bytes", (json_int_t)memory->mappings.locked_bytes,
                     "staging_bytes", (json_int_t)memory->staging.bytes,
                     "gpu_packing_fallback", atomic_load(&memory->gpu_packing_fallback),
                     "rails", sum.rails,
                     "proxied_servers", sum.proxied_servers);
    // clang-format on
}

enum cairn_status cairn_client_status(struct cairn_client *client, char **json)
{
    if (client_check(client, last_error()) != CAIRN_OK)
        return CAIRN_INVALID;
    if (!json)
        return FAIL(last_error(), CAIRN_INVALID, "the place for the JSON is NULL");
    *json = json_to_text(describe_client(client));
    return *json ? CAIRN_OK : FAIL_NO_MEMORY(last_error());
}
