/* A trace played against the real index and policy. */
#include "tools/bench/simulation.h"

#include "tools/common/output.h"

#include <stdlib.h>

#define HOLD_MS 1000
#define DISK_WAIT_MS 10000
#define LAST_WRITES_NS (2 * NS_PER_S) /* in which the store decides on the last snapshots */
#define DAY_S 86400
#define TRACE_DAYS_MAX 31
#define USUAL_PACKED_SHARE 0.75 /* 12 bits for each value of 16 */

static void ignore_text(const char *text)
{
    (void)text;
}

static void note_ready(void *is_ready)
{
    *(bool *)is_ready = true;
}

/* One turn, and the disk jobs that it starts. Returns when the next is due. */
static uint64_t run_turn(struct simulated_store *server)
{
    uint64_t due_ns = store_run(server->store);
    bool had_jobs = simulated_disk_run_jobs(server->disk);
    return had_jobs ? server->disk->now_ns : MAX(server->disk->now_ns, due_ns);
}

static void pass_time(struct simulated_store *server, uint64_t ns)
{
    uint64_t end_ns = server->disk->now_ns + ns;
    for (uint64_t due_ns; (due_ns = run_turn(server)) <= end_ns;)
        server->disk->now_ns = due_ns;
    server->disk->now_ns = end_ns;
}

static void run_until(struct simulated_store *server, const bool *is_ready)
{
    for (uint64_t due_ns = server->disk->now_ns; !*is_ready; due_ns = run_turn(server))
        server->disk->now_ns = due_ns;
}

/* Gets or puts the batch, whose entries it uses up. */
static enum cairn_status move_batch(struct simulated_store *server, bool write)
{
    struct batch *batch = &server->batch;
    bool has_disk = server->simulation->disk_bytes > 0;
    while (batch->count > 0) {
        struct batch_results results = {.statuses = server->statuses};
        bool is_ready = false;
        struct claim_options options = {.write = write,
                                        .no_wait = write && has_disk &&
                                                   !server->simulation->has_plain_puts,
                                        .wait_ms = has_disk ? DISK_WAIT_MS : 0,
                                        .ready = note_ready,
                                        .context = &is_ready};
        struct claim *claim =
            store_claim(server->store, server->keyspace, batch, &options, &results);
        if (!claim)
            return FAIL_NO_MEMORY(server->error);
        run_until(server, &is_ready);
        claim_finish(claim);
        if (has_disk)
            pass_time(server, 0);
        uint32_t left = 0;
        for (uint32_t i = 0; i < batch->count; i++) {
            enum cairn_status status = server->statuses[i];
            if (status == CAIRN_AGAIN)
                batch->entries[left++] = batch->entries[i];
            else if (status != CAIRN_OK && status != CAIRN_FULL && status != CAIRN_TOO_LARGE)
                return FAIL(server->error, status, "%s %s", cairn_status_text(status),
                            results.reason.text);
        }
        batch->count = left;
    }
    return CAIRN_OK;
}

static struct batch_entry entry_at(const struct simulated_store *server,
                                   const struct cairn_position *at, bool write)
{
    uint64_t bytes =
        workload_object_bytes(&server->simulation->engine->workload, at->group, at->shard);
    double packed_bytes = write ? (double)bytes * server->packed_shares[at->group] : 0;
    return (struct batch_entry){.group = at->group,
                                .shard = at->shard,
                                .end_token = at->end_token,
                                .packed_bytes =
                                    packed_bytes < (double)bytes ? (uint32_t)packed_bytes : 0,
                                .bytes = bytes};
}

/* Like a client, it asks for no more at once than the store grants. Otherwise the store would
 * look at the whole rest of a long prompt again for every few objects. */
enum cairn_status simulated_store_move_planned(struct simulated_store *server, bool write)
{
    struct workload *workload = &server->simulation->engine->workload;
    server->batch.chain = *workload->chain;
    struct positions planned = workload_planned(workload);
    enum cairn_status status = CAIRN_OK;
    uint64_t bytes_max = store_claim_bytes_max(server->simulation->ram_bytes);
    for (uint32_t rank = 0, ranks = 1; status == CAIRN_OK && rank < ranks; rank++) {
        uint64_t bytes = 0;
        for (size_t i = 0; status == CAIRN_OK && i < planned.count; i++) {
            const struct cairn_position *at = &planned.all[i];
            ranks = MAX(ranks, at->shard + 1);
            if (at->shard != rank)
                continue;
            struct batch_entry entry = entry_at(server, at, write);
            if (server->batch.count == BATCH_OBJECTS_MAX || bytes + entry.bytes > bytes_max) {
                status = move_batch(server, write);
                bytes = 0;
            }
            if (status == CAIRN_OK)
                server->batch.entries[server->batch.count++] = entry;
            bytes += entry.bytes;
        }
        if (status == CAIRN_OK)
            status = move_batch(server, write);
    }
    workload->planned.count = 0;
    return status;
}

/* A lookup that holds nothing does not count as a use for eviction, like a probe with exists. */
enum cairn_status simulated_store_restore(struct simulated_store *server, struct hit *hit)
{
    struct engine *engine = server->simulation->engine;
    struct lookup lookup;
    enum cairn_status status = store_lookup(
        server->store, server->keyspace,
        &(struct survey_question){.chain = &engine->chain,
                                  .limit_tokens = engine->limit_tokens,
                                  .hold_ms = server->simulation->uses_exists ? 0 : HOLD_MS},
        &lookup, server->error);
    if (status != CAIRN_OK)
        return status;
    *hit = lookup.hit;
    workload_plan_runs(&engine->workload, lookup.runs, lookup.run_count);
    status = simulated_store_move_planned(server, false);
    store_release_hold(server->store, server->keyspace, lookup.hold);
    return status;
}

/* What a server has seen the group's objects shrink to is better than the usual share. */
static double packed_share(const struct workload *workload, uint32_t group)
{
    const json_t *usage = json_array_get(json_object_get(workload->entry, "groups"), group);
    uint64_t plain_bytes = field_count(usage, "plain_bytes");
    if (!workload->layout->groups[group].is_packed)
        return 1;
    return plain_bytes > 0 ? (double)field_count(usage, "stored_bytes") / (double)plain_bytes
                           : USUAL_PACKED_SHARE;
}

enum cairn_status simulated_store_open(struct simulated_store *server,
                                       const struct simulation *simulation)
{
    const struct workload *workload = &simulation->engine->workload;
    const char *json = workload->layout->json;
    *server = (struct simulated_store){.simulation = simulation,
                                       .error = &simulation->engine->workload.run->error,
                                       .batch.chained = true};
    if (!(server->disk = simulated_disk_create()))
        return FAIL_NO_MEMORY(server->error);
    struct store_config config = {.pool_bytes = simulation->ram_bytes,
                                  .eviction = simulation->eviction,
                                  .clock = &server->disk->clock,
                                  .warn = ignore_text,
                                  .disk = simulation->disk_bytes ? &server->disk->disk : NULL,
                                  .executor = &server->disk->executor,
                                  .disk_bytes = simulation->disk_bytes,
                                  .write_bytes_per_day = simulation->write_bytes_per_day};
    for (uint32_t i = 0; i < workload->layout->group_count; i++)
        server->packed_shares[i] = packed_share(workload, i);
    server->batch.entries = calloc(BATCH_OBJECTS_MAX, sizeof *server->batch.entries);
    enum cairn_status status = server->batch.entries
                                   ? store_create(&config, &server->store, server->error)
                                   : FAIL_NO_MEMORY(server->error);
    return status == CAIRN_OK ? store_open_text(server->store, NULL,
                                                (struct slice){(const uint8_t *)json, strlen(json)},
                                                workload->sizes.items, workload->sizes.count,
                                                &server->keyspace, server->error)
                              : status;
}

void simulated_store_close(struct simulated_store *server)
{
    if (server->store && server->simulation->disk_bytes)
        pass_time(server, 0);
    store_destroy(server->store);
    free(server->batch.entries);
    free(server->disk);
}

static enum cairn_status play_request(struct simulated_store *server, uint64_t *served_tokens)
{
    struct hit hit;
    enum cairn_status status = simulated_store_restore(server, &hit);
    if (status != CAIRN_OK)
        return status;
    *served_tokens += hit.tokens;
    status = engine_plan_stores(server->simulation->engine, hit.tokens, hit.attention_tokens);
    return status == CAIRN_OK ? simulated_store_move_planned(server, true) : status;
}

/* The times of a trace's next file may start again. */
static double pause_before(const struct trace *trace, size_t index, double *latest_s)
{
    const struct trace_request *request = &trace->requests.items[index];
    double pause_s = index > 0 ? MAX(0, request->arrival_s - *latest_s) : 0;
    if (index == 0 || pause_s > 0 || request->path != request[-1].path)
        *latest_s = request->arrival_s;
    return pause_s;
}

static enum cairn_status measure_duration(const struct trace *trace, double *duration_s,
                                          struct error *error)
{
    double latest_s = 0;
    for (size_t i = 0; i < trace->requests.count; i++)
        *duration_s += pause_before(trace, i, &latest_s);
    if (*duration_s >= 1 && *duration_s <= TRACE_DAYS_MAX * DAY_S)
        return CAIRN_OK;
    return FAIL(
        error, CAIRN_INVALID,
        "--disk needs a trace that lasts from a second to %d days, but this one lasts %g s; "
        "give each request its \"timestamp\" in milliseconds",
        TRACE_DAYS_MAX, *duration_s);
}

enum cairn_status simulate(const struct simulation *simulation, struct simulation_outcome *outcome)
{
    struct simulated_store server;
    enum cairn_status status = simulated_store_open(&server, simulation);
    *outcome = (struct simulation_outcome){0};
    const struct trace *trace = &simulation->engine->trace;
    double duration_s = 0;
    double latest_s = 0;
    if (status == CAIRN_OK && simulation->disk_bytes)
        status = measure_duration(trace, &duration_s, server.error);
    for (size_t i = 0; status == CAIRN_OK && i < trace->requests.count; i++) {
        struct trace_request request = trace->requests.items[i];
        if (simulation->disk_bytes)
            pass_time(&server, (uint64_t)(pause_before(trace, i, &latest_s) * NS_PER_S));
        if (engine_begin_request(simulation->engine, &request))
            status = play_request(&server, &outcome->served_tokens);
        outcome->prompt_tokens += request.tokens;
        if (status != CAIRN_OK)
            trace_name_request(&request, server.error);
    }
    if (status == CAIRN_OK && simulation->disk_bytes) {
        pass_time(&server, LAST_WRITES_NS);
        outcome->written_bytes_per_day =
            (uint64_t)((double)store_stats(server.store).disk_written_bytes / duration_s * DAY_S);
    }
    if (status == CAIRN_OK)
        outcome->ram_bytes = store_stats(server.store).ram_bytes;
    simulated_store_close(&server);
    return status;
}
