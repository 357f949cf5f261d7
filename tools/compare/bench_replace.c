/* What it costs the server when large objects replace tiny ones on a full disk. */
#include "tools/compare/bench_client.h"
#include "tools/compare/benchmarks.h"
#include "tools/compare/figures.h"

#include <stdlib.h>

#define CONVERSATIONS_MAX 100 /* that grow at the same time */
#define TINY_BATCHES 6
#define OLD_LARGE_PROMPTS 4
#define NEW_LARGE_PROMPTS 2

static void store_large(const struct bench_client *client, struct bench_work *work, uint32_t first,
                        uint32_t count)
{
    for (uint32_t prompt = first; prompt < first + count; prompt++) {
        work_set_prompt(work, prompt);
        bench_client_store(client);
        bench_client_flush(client);
    }
}

/* The conversations' blocks arrive in turn and by key. A lookup then links each. */
static void store_tiny(const struct server_process *server)
{
    uint32_t count = sized(CONVERSATIONS_MAX, 10);
    struct bench_work *works[CONVERSATIONS_MAX];
    for (uint32_t i = 0; i < count; i++)
        works[i] = work_create((struct work_shape){
            .object_bytes = 4 * KIB, .has_recurrent_group = true, .blocks = 69, .segments = 1});
    size_t object_count = count * works[0]->count;
    struct cairn_object *objects = allocate(object_count, sizeof *objects);
    struct bench_client client = bench_client_connect(server, server->local.text, works[0]);
    for (uint32_t batch = 0; batch < TINY_BATCHES; batch++) {
        for (uint32_t i = 0; i < count; i++)
            work_set_prompt(works[i], batch * count + i);
        for (size_t i = 0; i < object_count; i++)
            objects[i] = works[i % count]->objects[i / count];
        bench_client_call(&client, cairn_put, NULL, objects, object_count);
        for (uint32_t i = 0; i < count; i++) {
            client.work = works[i];
            bench_client_lookup(&client);
        }
    }
    bench_client_flush(&client);
    bench_client_close(&client);
    free(objects);
    for (uint32_t i = 0; i < count; i++)
        work_free(works[i]);
}

/* After a pause, in which RocksDB finishes what it does in the background. */
static uint64_t settled_ns(const struct server_process *server)
{
    sleep_ms(sized(1000, 10));
    return process_total_ns(&server->process);
}

static void measure_over(struct bench_work *large, bool is_over_tiny)
{
    struct server_process server = {.ram_bytes = sized(64, 8) * MIB,
                                    .disk_bytes = sized(192, 20) * MIB};
    server_process_start(&server);
    struct bench_client client = bench_client_connect(&server, server.local.text, large);
    if (is_over_tiny)
        store_tiny(&server);
    else
        store_large(&client, large, 0, OLD_LARGE_PROMPTS);
    uint64_t evictions = bench_client_status(&client, "counters", "disk_evictions");
    uint64_t start_ns = settled_ns(&server);
    store_large(&client, large, OLD_LARGE_PROMPTS, NEW_LARGE_PROMPTS);
    figure_add("replace", is_over_tiny ? "tiny ones" : "large ones", "", "ms",
               (double)(settled_ns(&server) - start_ns) / NS_PER_MS);
    REQUIRE(bench_client_status(&client, "counters", "disk_evictions") > evictions,
            "the disk was not full");
    work_wipe(large);
    bench_client_restore(&client);
    work_check(large, "Cairn");
    bench_client_close(&client);
    server_process_remove(&server);
}

void bench_replace(void)
{
    struct bench_work *large =
        work_create((struct work_shape){.object_bytes = sized(13056, 1024) * KIB,
                                        .has_recurrent_group = true,
                                        .blocks = 3,
                                        .segments = 1});
    for (unsigned round = 0; round < MIN(settings.rounds, 3); round++) {
        measure_over(large, false);
        measure_over(large, true);
    }
    work_free(large);
}
