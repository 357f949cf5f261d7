/* ACTIVITY (docs/protocol.md). The store thread takes a snapshot, and the codec thread
 * renders it. */
#include "base/clock.h"
#include "server/ops/replies.h"

#include <inttypes.h>

#define LISTED_CLIENTS_MAX 256

struct activity_snapshot {
    const struct server_info *info;
    uint64_t taken_ns;
    bool is_of_server; /* only an admin learns of other tenants */
    struct store_stats stats;
    struct tenant_activity scope; /* for the server, only its latencies and its client_count */
    size_t listed_count;
    struct listed_client {
        struct client_activity client;
        const char *tenant; /* a name lasts as long as the store */
    } listed[LISTED_CLIENTS_MAX];
};

static enum cairn_status run_activity(struct store_command *command)
{
    const struct store_context *context = command->session->context;
    const struct tenant_activity *own = command->session->client->key.tenant;
    struct activity_snapshot *snapshot = command->state;
    snapshot->info = context->info;
    snapshot->taken_ns = monotonic_ns();
    snapshot->is_of_server = command->session->caller.role >= ROLE_ADMIN;
    snapshot->stats = store_stats(command->store);
    snapshot->scope = *own;
    if (snapshot->is_of_server) {
        snapshot->scope.latencies = context->activity.latencies;
        snapshot->scope.client_count = HASH_CNT(by_key, context->activity.clients);
    }
    for (const struct client_activity *client = TAILQ_FIRST(&context->activity.recent);
         client && snapshot->listed_count < LISTED_CLIENTS_MAX; client = TAILQ_NEXT(client, link)) {
        if (snapshot->is_of_server || client->key.tenant == own)
            snapshot->listed[snapshot->listed_count++] = (struct listed_client){
                .client = *client, .tenant = tenant_info(client->key.tenant->tenant)->name};
    }
    return CAIRN_OK;
}

static json_t *describe_counts(const uint64_t *counts, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        array = with_item(array, json_integer((json_int_t)counts[i]));
    return array;
}

static json_t *describe_latencies(const struct latencies *latencies)
{
    json_t *ops = json_object();
    for (size_t op = 0; op < TIMED_OPS; op++) {
        const struct histogram *one = &latencies->of[op];
        ops = with_field(ops, TIMED_OP_NAMES[op],
                         json_pack("{so sI}", "counts",
                                   describe_counts(one->counts, LATENCY_BOUNDS + 1), "sum_ns",
                                   (json_int_t)one->sum_ns));
    }
    return ops;
}

#define ADD_COUNTER(name) counters = with_count(counters, #name, from->name);

static json_t *describe_store_counters(const struct store_stats *from)
{
    json_t *counters = json_object();
    STORE_COUNTERS(ADD_COUNTER)
    return counters;
}

static json_t *describe_tenant_counters(const struct tenant_activity *from)
{
    json_t *counters = json_object();
    TENANT_COUNTERS(ADD_COUNTER)
    return counters;
}

static json_t *describe_client(const struct listed_client *listed, uint64_t started_ns)
{
    const struct client_activity *client = &listed->client;
    return json_pack("{ss ss ss sI sI sI sI sI}", "peer", client->key.peer, "name",
                     client->key.name, "tenant", *listed->tenant ? listed->tenant : DEFAULT_TENANT,
                     "since_ns", (json_int_t)(client->since_ns - started_ns), "connections",
                     (json_int_t)client->connections, "requests", (json_int_t)client->requests,
                     "get_bytes", (json_int_t)client->get_bytes, "put_bytes",
                     (json_int_t)client->put_bytes);
}

static enum cairn_status encode_activity(struct request *request, struct error *error)
{
    const struct activity_snapshot *snapshot = request->state;
    const struct server_info *info = snapshot->info;
    json_t *clients = json_array();
    for (size_t i = 0; i < snapshot->listed_count; i++)
        clients = with_item(clients, describe_client(&snapshot->listed[i], info->started_ns));
    json_t *counters = snapshot->is_of_server ? describe_store_counters(&snapshot->stats)
                                              : describe_tenant_counters(&snapshot->scope);
    char boot_id[17];
    snprintf(boot_id, sizeof boot_id, "%016" PRIx64, info->boot_id);
    json_t *report =
        json_pack("{ss sI ss so so so sI so}", "boot_id", boot_id, "uptime_ns",
                  (json_int_t)(snapshot->taken_ns - info->started_ns), "scope",
                  snapshot->is_of_server ? "server" : "tenant", "counters", counters,
                  "latency_bounds_ns", describe_counts(LATENCY_BOUNDS_NS, LATENCY_BOUNDS),
                  "latencies", describe_latencies(&snapshot->scope.latencies), "client_count",
                  (json_int_t)snapshot->scope.client_count, "clients", clients);
    return reply_with_json(request, report, error);
}

const struct op_handler activity_handler = {.state_bytes = sizeof(struct activity_snapshot),
                                            .run = run_activity,
                                            .encode = encode_activity};
