/* One test's server and client, and short ways to use them. */
#include "tests/gpu/suite.h"

#include <jansson.h>

/* Several lanes, even on a small machine. */
#define CLIENT_THREADS 4
/* Of the double. Tests that share a process may have changed it. */
#define STREAM_DELAY_US 300

struct rig rig;

static struct blob {
    struct blob *next;
    uint64_t key;
    struct cairn_segment segments[];
} * _Atomic blobs;

void rig_start_server(void)
{
    server_start(&rig.server, rig.directory, "128MiB",
                 rig.transport == RDMA ? rig.rdma_host : NULL);
}

void rig_reconnect(void)
{
    rig_connect(rig.transport == RDMA  ? rig.server.rdma_address
                : rig.transport == TCP ? rig.server.tcp_address
                                       : rig.server.unix_address,
                0);
}

void rig_connect(const char *address, uint32_t flags)
{
    if (rig.client)
        cairn_close(rig.client);
    struct cairn_config config = {
        sizeof config, flags | (rig.transport == UNMAPPED ? CAIRN_CONNECT_NO_MAPPING : 0),
        PATIENCE_MS, CLIENT_THREADS};
    OK(cairn_connect(address, &config, &rig.client));
    OK(cairn_open(rig.client, "{\"name\": \"gpu\", \"groups\": [{\"kind\": \"blob\"}]}", NULL, 0,
                  NULL, &rig.cache));
}

void rig_start(enum transport transport)
{
    rig = (struct rig){rig.fake, rig.directory, rig.rdma_host, transport};
    if (rig.fake)
        rig.fake->set(DOUBLE_DELAY_US, STREAM_DELAY_US);
    rig_start_server();
    CU(cuInit(0));
    rig_reconnect();
    OK(cairn_queue_create(&rig.queue));
}

void rig_stop(void)
{
    cairn_queue_destroy(rig.queue);
    cairn_close(rig.client);
    server_stop(&rig.server);
    if (!rig.fake)
        return;
    struct double_counts left = rig.fake->counts();
    EXPECT_EQUAL(left.queued_copies, 0);
    EXPECT_EQUAL(left.locked_bytes, 0);
    EXPECT_EQUAL(left.events, 0);
    EXPECT_EQUAL(left.allocation_handles, 0);
    EXPECT_EQUAL(left.dma_buf_fds, 0);
    EXPECT_EQUAL(left.gpu_regions, 0);
}

void await_server(void)
{
    WAIT_UNTIL(exists(0) == CAIRN_MISS);
}

struct buffer pool_create(int device, size_t bytes)
{
    struct buffer pool = buffer_create(device, bytes);
    OK(cairn_register(rig.client, pool.address, bytes));
    return pool;
}

void page_lock_servers_pool(void)
{
    pool_create(0, 4 * KIB);
}

struct cairn_object object_of(uint64_t key, const struct buffer *buffers, size_t count)
{
    struct blob *blob = malloc(sizeof *blob + count * sizeof(struct cairn_segment));
    EXPECT(blob);
    blob->key = key;
    blob->next = atomic_exchange(&blobs, blob);
    for (size_t i = 0; i < count; i++)
        blob->segments[i] = (struct cairn_segment){buffers[i].address, buffers[i].bytes};
    return (struct cairn_object){.hash = (const uint8_t *)&blob->key,
                                 .hash_bytes = sizeof key,
                                 .segments = blob->segments,
                                 .segment_count = (uint32_t)count};
}

static enum cairn_status call(__typeof__(cairn_put) *function, struct cairn_object object)
{
    enum cairn_status status = function(rig.cache, NULL, &object, 1, NULL);
    return status == CAIRN_OK ? object.status : status;
}

enum cairn_status put(uint64_t key, const struct buffer *buffers, size_t count)
{
    return call(cairn_put, object_of(key, buffers, count));
}

enum cairn_status get(uint64_t key, const struct buffer *buffers, size_t count)
{
    return call(cairn_get, object_of(key, buffers, count));
}

enum cairn_status exists(uint64_t key)
{
    return call(cairn_exists, object_of(key, NULL, 0));
}

void store(uint64_t key, size_t bytes, uint64_t seed)
{
    struct buffer host = buffer_create(HOST, bytes);
    fill(&host, 1, seed);
    OK(put(key, &host, 1));
}

void expect_stored(uint64_t key, size_t bytes, uint64_t seed)
{
    struct buffer host = buffer_create(HOST, bytes);
    OK(get(key, &host, 1));
    EXPECT_PATTERN(&host, 1, seed);
}

void round_trip(const struct buffer *from, size_t from_count, const struct buffer *to,
                size_t to_count)
{
    static uint64_t key = 1000000;
    size_t bytes = 0;
    for (size_t i = 0; i < from_count; i++)
        bytes += from[i].bytes;
    key += 2;
    fill(from, from_count, key);
    OK(put(key, from, from_count));
    expect_stored(key, bytes, key);
    fill(to, to_count, key + 1);
    OK(get(key, to, to_count));
    EXPECT_PATTERN(to, to_count, key);
}

enum cairn_status outcome(uint64_t id, int32_t wait_ms)
{
    struct cairn_completion completion;
    enum cairn_status status = cairn_queue_poll(rig.queue, id, wait_ms, &completion);
    EXPECT_MSG(status == CAIRN_OK || status == CAIRN_PENDING, "polling gave %s",
               cairn_status_name(status));
    return status == CAIRN_OK ? completion.status : status;
}

struct cairn_path path_of(struct buffer buffer)
{
    struct cairn_path path;
    OK(cairn_explain_path(rig.client, buffer.address, NULL, &path));
    EXPECT_MSG(path.reason[0], "the path %s has no reason", path.name);
    return path;
}

static json_t *client_status(void)
{
    char *text;
    OK(cairn_client_status(rig.client, &text));
    json_t *status = json_loads(text, 0, NULL);
    EXPECT_MSG(status, "not JSON: %s", text);
    cairn_free(text);
    return status;
}

static uint64_t count_in(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    EXPECT_MSG(json_is_integer(value), "%s lacks \"%s\"", json_dumps(object, 0), name);
    return (uint64_t)json_integer_value(value);
}

uint64_t client_count(const char *name)
{
    json_t *status = client_status();
    uint64_t count = count_in(status, name);
    json_decref(status);
    return count;
}

const char *client_text(const char *name)
{
    static char text[256];
    json_t *status = client_status();
    const json_t *value = json_object_get(status, name);
    EXPECT_MSG(json_is_string(value) || json_is_null(value), "the status lacks \"%s\"", name);
    snprintf(text, sizeof text, "%s", json_is_null(value) ? "" : json_string_value(value));
    json_decref(status);
    return text;
}

uint64_t nic_bytes(const char *nic)
{
    json_t *status = client_status();
    const json_t *rails = json_object_get(status, "rails");
    uint64_t bytes = 0;
    EXPECT(json_is_array(rails));
    for (size_t i = 0; i < json_array_size(rails); i++) {
        const json_t *rail = json_array_get(rails, i);
        const char *name = json_string_value(json_object_get(rail, "card"));
        if (name && strcmp(name, nic) == 0)
            bytes += count_in(rail, "moved_bytes");
    }
    json_decref(status);
    return bytes;
}
