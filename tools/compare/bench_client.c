/* A libcairn client of one work. */
#include "tools/compare/bench_client.h"

#include <jansson.h>

void require_ok(enum cairn_status status)
{
    REQUIRE(status == CAIRN_OK, "Cairn: %s: %s", cairn_status_name(status), cairn_last_error());
}

struct bench_client bench_client_connect(const struct server_process *server, const char *address,
                                         const struct bench_work *work)
{
    struct bench_client client = {.work = work};
    struct cairn_config config = server_process_client_config(server);
    require_ok(cairn_connect(address, &config, &client.client));
    require_ok(cairn_open(client.client, work->layout->json, NULL, 0, NULL, &client.cache));
    require_ok(cairn_register(client.client, work->memory.base, work->memory.bytes));
    return client;
}

void bench_client_close(struct bench_client *client)
{
    cairn_close(client->client);
}

uint64_t bench_client_call(const struct bench_client *client, batch_fn *call,
                           const struct cairn_chain *chain, struct cairn_object *objects,
                           size_t count)
{
    uint64_t start_ns = monotonic_ns();
    require_ok(call(client->cache, chain, objects, count, NULL));
    uint64_t ns = monotonic_ns() - start_ns;
    for (size_t i = 0; i < count; i++) {
        require_ok(objects[i].status);
        REQUIRE(call != cairn_put || objects[i].moved_bytes > 0, "a put found its key stored");
    }
    return ns;
}

uint64_t bench_client_store(const struct bench_client *client)
{
    return bench_client_call(client, cairn_put, client->work->chain, client->work->objects,
                             client->work->count);
}

uint64_t bench_client_flush(const struct bench_client *client)
{
    uint64_t start_ns = monotonic_ns();
    require_ok(cairn_flush(client->cache, NULL));
    return monotonic_ns() - start_ns;
}

static uint64_t look_up(const struct bench_client *client, bool then_get)
{
    const struct bench_work *work = client->work;
    struct cairn_hit *hit;
    const struct cairn_options *as_an_engine =
        CAIRN_OPTIONS(.request_id = "chatcmpl-8f3a12bc4d5e6f70-9f3c01aa");
    uint64_t start_ns = monotonic_ns();
    require_ok(cairn_lookup(client->cache, work->chain, work->tokens, as_an_engine, &hit));
    uint64_t ns = monotonic_ns() - start_ns;
    REQUIRE(hit->tokens == work->tokens, "Cairn has %u of %u tokens", hit->tokens, work->tokens);
    if (then_get)
        ns += bench_client_call(client, cairn_get, work->chain, work->objects, work->count);
    require_ok(cairn_release_hold(client->cache, hit->hold, NULL));
    cairn_free(hit);
    return ns;
}

uint64_t bench_client_lookup(const struct bench_client *client)
{
    return look_up(client, false);
}

uint64_t bench_client_restore(const struct bench_client *client)
{
    return look_up(client, true);
}

void bench_client_purge(const struct bench_client *client)
{
    require_ok(cairn_purge(client->cache, NULL, NULL));
}

uint64_t bench_client_status(const struct bench_client *client, const char *section,
                             const char *name)
{
    char *text;
    require_ok(cairn_server_status(client->client, NULL, &text));
    json_t *status = json_loads(text, 0, NULL);
    const json_t *value =
        json_object_get(section ? json_object_get(status, section) : status, name);
    REQUIRE(value, "the server's status has no %s", name);
    uint64_t number = (uint64_t)json_integer_value(value);
    json_decref(status);
    cairn_free(text);
    return number;
}
