/* cairn-bench replay: plays a trace, one request after another, as an engine would. */
#include "base/text.h"
#include "tools/bench/buffers.h"
#include "tools/bench/commands.h"
#include "tools/bench/engine.h"
#include "tools/bench/samples.h"
#include "tools/common/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A hit of any size passes through one buffer, in batches. */
#define BATCH_BYTES (256 * MIB)
#define BATCH_OBJECTS 4096
#define TERMINAL_PROGRESS_MS 200
#define LOG_PROGRESS_MS 5000

static bool no_store;

static const struct cli_option OPTIONS[] = {
    ENGINE_OPTIONS,
    {"--no-store", NULL, "Only look up and load", .flag = &no_store},
    {0},
};

/* The loads, or the stores. */
struct traffic {
    uint64_t objects;
    uint64_t bytes;
    uint64_t failed_objects;
    struct samples times; /* in libcairn, for each request that had any */
};

struct replay {
    struct engine engine;
    struct buffers buffers;
    uint64_t prompt_tokens;
    uint64_t served_tokens;
    struct samples lookups;
    struct traffic loads;
    struct traffic stores;
    uint64_t elapsed_ns;
};

static enum cairn_status allocate(struct replay *replay)
{
    const struct layout *layout = replay->engine.workload.layout;
    uint64_t boundary_bytes = 0;
    uint64_t largest_bytes = 1;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        for (uint32_t shard = 0; shard < layout->groups[i].shards; shard++) {
            uint64_t bytes = workload_object_bytes(&replay->engine.workload, i, shard);
            boundary_bytes += bytes;
            largest_bytes = MAX(largest_bytes, bytes);
        }
    }
    size_t blocks = replay->engine.trace.tokens_max / layout->step_tokens + 1;
    size_t requests = replay->engine.trace.requests.count;
    if (!samples_create(&replay->lookups, requests) ||
        !samples_create(&replay->loads.times, requests) ||
        !samples_create(&replay->stores.times, requests))
        return FAIL_NO_MEMORY(&replay->engine.workload.run->error);
    uint64_t batch_bytes = MIN(MIN(boundary_bytes, BATCH_BYTES) * blocks, BATCH_BYTES);
    return buffers_create(&replay->buffers, &replay->engine.workload, 1,
                          MAX(batch_bytes, largest_bytes), BATCH_OBJECTS);
}

/* What a busy or damaged cache may rightly answer, and an engine must expect. */
static bool is_expected_failure(enum cairn_status status)
{
    return status == CAIRN_MISS || status == CAIRN_CORRUPT || status == CAIRN_DISK_ERROR ||
           status == CAIRN_FULL || status == CAIRN_VOIDED || status == CAIRN_TOO_LARGE;
}

static enum cairn_status tally_batch(struct replay *replay, struct traffic *traffic)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < replay->buffers.count; i++) {
        const struct cairn_object *object = &replay->buffers.objects[i];
        if (is_expected_failure(object->status)) {
            traffic->failed_objects++;
            continue;
        }
        if (object->status != CAIRN_OK)
            return cli_check_objects(replay->engine.workload.run, CAIRN_OK, object, 1);
        traffic->objects += object->moved_bytes > 0;
        traffic->bytes += object->moved_bytes;
        if (traffic == &replay->loads)
            status = buffers_check(&replay->buffers, object);
    }
    return status;
}

static enum cairn_status transfer_all(struct replay *replay, struct traffic *traffic,
                                      struct positions rest,
                                      void (*prepare)(const struct buffers *), batch_call_fn *move)
{
    const struct workload *workload = &replay->engine.workload;
    struct buffers *buffers = &replay->buffers;
    if (rest.count == 0)
        return CAIRN_OK;
    uint64_t moving_ns = 0;
    enum cairn_status status = CAIRN_OK;
    while (status == CAIRN_OK && rest.count > 0) {
        buffers_bind(buffers, &rest);
        prepare(buffers);
        uint64_t start_ns = monotonic_ns();
        status = cli_check(workload->run, move(workload->cache, workload->chain, buffers->objects,
                                               buffers->count, NULL));
        moving_ns += monotonic_ns() - start_ns;
        if (status == CAIRN_OK)
            status = tally_batch(replay, traffic);
    }
    samples_add(&traffic->times, moving_ns);
    return status;
}

/* A hit that does not load whole serves nothing. */
static enum cairn_status restore(struct replay *replay, uint32_t *served_tokens,
                                 uint32_t *attention_tokens)
{
    struct workload *workload = &replay->engine.workload;
    struct cairn_hit *hit;
    uint64_t start_ns = monotonic_ns();
    enum cairn_status status =
        cli_check(workload->run, cairn_lookup(workload->cache, workload->chain,
                                              replay->engine.limit_tokens, NULL, &hit));
    if (status != CAIRN_OK)
        return status;
    samples_add(&replay->lookups, monotonic_ns() - start_ns);
    uint64_t failed_before = replay->loads.failed_objects;
    status = transfer_all(replay, &replay->loads, positions_of_hit(hit), buffers_wipe, cairn_get);
    *served_tokens = replay->loads.failed_objects == failed_before ? hit->tokens : 0;
    *attention_tokens = hit->attention_tokens;
    return workload_end_hit(workload, hit, status);
}

static enum cairn_status store(struct replay *replay, uint32_t served_tokens,
                               uint32_t attention_tokens)
{
    struct workload *workload = &replay->engine.workload;
    enum cairn_status status = engine_plan_stores(&replay->engine, served_tokens, attention_tokens);
    if (status != CAIRN_OK)
        return status;
    return transfer_all(replay, &replay->stores, workload_planned(workload), buffers_fill,
                        cairn_put);
}

static enum cairn_status play_request(struct replay *replay, const struct trace_request *request)
{
    replay->prompt_tokens += request->tokens;
    if (!engine_begin_request(&replay->engine, request))
        return CAIRN_OK;
    uint32_t served_tokens = 0;
    uint32_t attention_tokens = 0;
    enum cairn_status status = restore(replay, &served_tokens, &attention_tokens);
    replay->served_tokens += served_tokens;
    if (status == CAIRN_OK && !no_store)
        status = store(replay, served_tokens, attention_tokens);
    if (status != CAIRN_OK)
        trace_name_request(request, &replay->engine.workload.run->error);
    return status;
}

static double hit_rate(const struct replay *replay)
{
    return (double)replay->served_tokens / (double)replay->prompt_tokens;
}

static enum cairn_status play(struct replay *replay)
{
    /* A terminal gets one line that is redrawn, and a log gets a line now and then. */
    bool redraws = isatty(STDERR_FILENO);
    uint64_t period_ns = (redraws ? TERMINAL_PROGRESS_MS : LOG_PROGRESS_MS) * NS_PER_MS;
    uint64_t shown_ns = 0;
    uint64_t start_ns = monotonic_ns();
    enum cairn_status status = CAIRN_OK;
    for (size_t done = 0; status == CAIRN_OK && done < replay->engine.trace.requests.count;) {
        status = play_request(replay, &replay->engine.trace.requests.items[done++]);
        replay->elapsed_ns = monotonic_ns() - start_ns;
        bool is_due = replay->elapsed_ns - shown_ns >= period_ns ||
                      done == replay->engine.trace.requests.count;
        if (status != CAIRN_OK || !is_due)
            continue;
        shown_ns = replay->elapsed_ns;
        fprintf(stderr, "%zu of %zu requests, %4.1f%% of tokens served%c", done,
                replay->engine.trace.requests.count, 100 * hit_rate(replay), redraws ? '\r' : '\n');
    }
    if (redraws)
        fputs("\033[K", stderr);
    return status;
}

static json_t *describe(struct replay *replay)
{
    struct traffic *loads = &replay->loads;
    struct traffic *stores = &replay->stores;
    /* clang-format off */
    return json_pack("{ss ss sI sI sI sf sI sI sI sf sI sI sI sf sf s{so so so}}",
                     "layout", replay->engine.workload.layout->name,
                     "data_path", cairn_data_path(replay->engine.workload.run->client),
                     "requests", (json_int_t)replay->engine.trace.requests.count,
                     "prompt_tokens", (json_int_t)replay->prompt_tokens,
                     "served_tokens", (json_int_t)replay->served_tokens,
                     "token_hit_rate", hit_rate(replay),
                     "loaded_objects", (json_int_t)loads->objects,
                     "loaded_bytes", (json_int_t)loads->bytes,
                     "failed_loads", (json_int_t)loads->failed_objects,
                     "load_gb_per_s", gb_per_s(loads->bytes, loads->times.total_ns),
                     "stored_objects", (json_int_t)stores->objects,
                     "stored_bytes", (json_int_t)stores->bytes,
                     "failed_stores", (json_int_t)stores->failed_objects,
                     "store_gb_per_s", gb_per_s(stores->bytes, stores->times.total_ns),
                     "elapsed_ms", ms_from_ns(replay->elapsed_ns),
                     "latency_ms",
                         "lookup", samples_describe(&replay->lookups),
                         "load", samples_describe(&loads->times),
                         "store", samples_describe(&stores->times));
    /* clang-format on */
}

static void print_traffic(const char *name, const struct traffic *traffic, const char *remark)
{
    printf("%-15s %" PRIu64 " objects, %s", name, traffic->objects,
           size_format(traffic->bytes).text);
    if (traffic->objects > 0)
        printf(" at %.2f GB/s%s", gb_per_s(traffic->bytes, traffic->times.total_ns), remark);
    if (traffic->failed_objects > 0)
        printf("; %" PRIu64 " more failed", traffic->failed_objects);
    putchar('\n');
}

static enum cairn_status report(struct replay *replay)
{
    struct invocation *run = replay->engine.workload.run;
    if (run->json)
        return output_json(run, describe(replay));
    printf("requests        %zu in %.1f s (data path: %s)\n", replay->engine.trace.requests.count,
           ms_from_ns(replay->elapsed_ns) / 1000, cairn_data_path(run->client));
    printf("token hit rate  %.1f%% (%" PRIu64 " of %" PRIu64 " prompt tokens served)\n",
           100 * hit_rate(replay), replay->served_tokens, replay->prompt_tokens);
    print_traffic("loaded", &replay->loads, ", every byte right");
    print_traffic("stored", &replay->stores, "");
    samples_print_title("latency (ms)");
    samples_print("lookup", &replay->lookups);
    samples_print("load", &replay->loads.times);
    samples_print("store", &replay->stores.times);
    return CAIRN_OK;
}

static enum cairn_status run_replay(struct invocation *run)
{
    struct replay replay = {0};
    enum cairn_status status = engine_create(&replay.engine, run);
    if (status == CAIRN_OK)
        status = workload_open(&replay.engine.workload);
    if (status == CAIRN_OK)
        status = allocate(&replay);
    if (status == CAIRN_OK)
        status = play(&replay);
    if (status == CAIRN_OK)
        status = report(&replay);
    samples_free(&replay.lookups);
    samples_free(&replay.loads.times);
    samples_free(&replay.stores.times);
    buffers_free(&replay.buffers);
    engine_free(&replay.engine);
    return status;
}

const struct command REPLAY_COMMAND = {
    .name = "replay",
    .usage = "TRACE... --layout LAYOUT [--snapshot-tokens N] [--limit N] [--no-store]",
    .operands_least = 1,
    .operands_most = SIZE_MAX,
    .summary = "Play a trace of requests, and report the hit rate, speed and latency",
    .details = "For each request: look up, load and check the hit, and store the blocks after it.",
    .example = "cairn-bench replay conversation.jsonl --layout layouts/trace-small.json",
    .options = OPTIONS,
    .run = run_replay,
};
