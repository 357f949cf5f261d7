/* What a server stores and serves while puts outrun its disk, which a double slows down. */
#include "tools/compare/bench_client.h"
#include "tools/compare/benchmarks.h"
#include "tools/compare/figures.h"

#include "tools/bench/samples.h"

#include <math.h>
#include <stdatomic.h>

#define DISK_BYTES_PER_S 40000000
#define OVERLOAD 8
#define ENGINES 2
#define PREFIX_OBJECTS 128
#define PLAIN_WRITERS 4

static const uint32_t SHARD_COUNTS[] = {1, 2, 8};

static struct server_process start_server(uint64_t ram_bytes)
{
    struct server_process server = {.ram_bytes = ram_bytes,
                                    .disk_bytes = AMPLE_DISK_BYTES,
                                    .disk_bytes_per_s = DISK_BYTES_PER_S,
                                    .option = "--disk-inline-max=0"};
    server_process_start(&server);
    return server;
}

/* ---- Puts with wait=False ---- */

struct engines {
    struct bench_work *works[ENGINES];
    struct bench_client clients[ENGINES];
    uint32_t prompts; /* of each */
};

static void offer_prompts(void *context, unsigned engine)
{
    const struct engines *engines = context;
    struct bench_work *work = engines->works[engine];
    struct cairn_options options = {.struct_bytes = sizeof options, .flags = CAIRN_NO_WAIT};
    uint64_t period_ns = ENGINES * work->memory.bytes * NS_PER_S / OVERLOAD / DISK_BYTES_PER_S;
    uint64_t due_ns = monotonic_ns();
    for (uint32_t i = 0; i < engines->prompts; i++) {
        work_set_prompt(work, i * ENGINES + engine);
        require_ok(cairn_put(engines->clients[engine].cache, work->chain, work->objects,
                             work->count, &options));
        for (due_ns += period_ns; monotonic_ns() < due_ns;)
            sleep_ms(1);
    }
}

static uint64_t count_objects_in_hits(const struct bench_client *client, struct bench_work *work,
                                      uint32_t prompts)
{
    struct cairn_options options = {.struct_bytes = sizeof options, .flags = CAIRN_NO_HOLD};
    uint64_t objects = 0;
    for (uint32_t i = 0; i < prompts; i++) {
        struct cairn_hit *hit;
        work_set_prompt(work, i);
        require_ok(cairn_lookup(client->cache, work->chain, work->tokens, &options, &hit));
        objects += hit->tokens == work->tokens ? work->count : 0;
        cairn_free(hit);
    }
    return objects;
}

/* A prefix is a quarter of the RAM. Returns the GB/s that the engines did offer. */
static double measure_share(uint32_t shards)
{
    struct work_shape shape = {.object_bytes = sized(256, 4) * KIB,
                               .has_recurrent_group = true,
                               .shards = shards,
                               .blocks = PREFIX_OBJECTS / shards - 1,
                               .segments = 1};
    struct server_process server = start_server(shape.object_bytes * PREFIX_OBJECTS * 4);
    struct engines engines = {.prompts = sized(50, 6)};
    for (unsigned i = 0; i < ENGINES; i++) {
        engines.works[i] = work_create(shape);
        engines.clients[i] = bench_client_connect(&server, server.local.text, engines.works[i]);
    }
    uint32_t prompts = ENGINES * engines.prompts;
    uint64_t start_ns = monotonic_ns();
    run_threads(ENGINES, offer_prompts, &engines);
    double offered = gb_per_s(prompts * engines.works[0]->memory.bytes, monotonic_ns() - start_ns);

    /* An engine's own flush would report its lost puts. */
    struct bench_client client = bench_client_connect(&server, server.local.text, engines.works[0]);
    struct short_text name = text_of("overload, shards: %u", shards);
    bench_client_flush(&client);
    figure_add(name.text, "in a hit", "", "objects",
               (double)count_objects_in_hits(&client, engines.works[0], prompts));
    figure_add(name.text, "stored", "", "objects",
               (double)bench_client_status(&client, NULL, "objects"));
    bench_client_close(&client);
    for (unsigned i = 0; i < ENGINES; i++) {
        bench_client_close(&engines.clients[i]);
        work_free(engines.works[i]);
    }
    server_process_remove(&server);
    return offered;
}

/* ---- Plain puts ---- */

struct plain_load {
    struct server_process server;
    struct work_shape shape;
    struct bench_client reader;
    atomic_bool has_ended;
};

static void time_restores(const struct bench_client *reader, const char *when)
{
    for (unsigned i = 0; i < sized(50, 2); i++) {
        sleep_ms(sized(100, 1));
        work_wipe(reader->work);
        figure_add("overload: restore", when, "", "ms", ms_from_ns(bench_client_restore(reader)));
        work_check(reader->work, "Cairn");
    }
}

static void read_or_write(void *context, unsigned thread)
{
    struct plain_load *load = context;
    if (thread == 0) {
        /* By then the RAM is full, and the puts wait. */
        while (bench_client_status(&load->reader, "counters", "ram_evictions") == 0)
            sleep_ms(10);
        time_restores(&load->reader, "beside plain puts");
        load->has_ended = true;
        return;
    }
    struct bench_work *work = work_create(load->shape);
    struct bench_client writer = bench_client_connect(&load->server, load->server.local.text, work);
    for (uint32_t prompt = thread; !load->has_ended; prompt += PLAIN_WRITERS) {
        work_set_prompt(work, prompt);
        bench_client_store(&writer);
    }
    bench_client_close(&writer);
    work_free(work);
}

/* A prefix is an eighth of the RAM. */
static void measure_hot_restore(void)
{
    struct plain_load load = {.shape = {.object_bytes = sized(1024, 8) * KIB,
                                        .has_recurrent_group = true,
                                        .blocks = 31,
                                        .segments = 1}};
    struct bench_work *hot = work_create(load.shape);
    load.server = start_server(8 * hot->memory.bytes);
    load.reader = bench_client_connect(&load.server, load.server.local.text, hot);
    bench_client_store(&load.reader);
    bench_client_flush(&load.reader);
    time_restores(&load.reader, "calm");
    run_threads(1 + PLAIN_WRITERS, read_or_write, &load);
    bench_client_close(&load.reader);
    server_process_remove(&load.server);
    work_free(hot);
}

void bench_overload(void)
{
    double least_offered = INFINITY;
    for (size_t i = 0; i < COUNT_OF(SHARD_COUNTS); i++) {
        double offered = measure_share(SHARD_COUNTS[i]);
        least_offered = MIN(least_offered, offered);
    }
    figure_add("overload: rate", "offered", "", "GB/s", least_offered);
    figure_add("overload: rate", "the slowed disk", "", "GB/s", DISK_BYTES_PER_S / 1e9);
    measure_hot_restore();
}
