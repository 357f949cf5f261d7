/* The disk tier's speed beside fio, and the space that it takes. */
#include "tools/compare/bench_client.h"
#include "tools/compare/benchmarks.h"
#include "tools/compare/figures.h"
#include "tools/compare/server_process.h"

#include "tools/bench/samples.h"

#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHURN_ROUNDS 8

static const unsigned FIO_DEPTHS[] = {4, 16};

static double run_fio(const char *path, const char *direction, unsigned depth, uint64_t bytes)
{
    struct child_process fio = process_start(
        WORDS(HUGE_MALLOC, "fio", "--name=limit", "--filename", path, "--rw", direction,
              "--direct=1", "--ioengine=libaio", "--bs=2M", "--iomem_align=2M", "--end_fsync=1",
              "--output-format=json", text_of("--iodepth=%u", depth).text,
              text_of("--size=%" PRIu64, bytes).text),
        -1);
    char *output = process_finish(&fio);
    json_t *report = json_loads(output + strcspn(output, "{"), 0, NULL);
    double bytes_per_s;
    if (json_unpack(report, "{s[{s{sF}}]}", "jobs", direction, "bw_bytes", &bytes_per_s) != 0)
        process_fail(&fio, "fio's report has no speed");
    json_decref(report);
    free(output);
    return bytes_per_s / 1e9;
}

void measure_fio(const char *store, const char *restore, uint64_t bytes)
{
    bool has_fio = settings.has_peers && program_exists("fio");
    if (settings.has_peers && !has_fio)
        note_print("Left out: fio", "it is not installed");
    for (size_t i = 0; has_fio && i < COUNT_OF(FIO_DEPTHS); i++) {
        unsigned depth = FIO_DEPTHS[i];
        struct short_text path = scratch_path("fio");
        struct short_text setting = text_of("direct, 2 MiB, depth %u", depth);
        figure_add(store, "fio", setting.text, "GB/s", run_fio(path.text, "write", depth, bytes));
        if (restore)
            figure_add(restore, "fio", setting.text, "GB/s",
                       run_fio(path.text, "read", depth, bytes));
        unlink(path.text);
        sync();
    }
}

/* The RAM holds one prefix, and is empty again when the restores begin. */
static void measure_cairn(struct bench_work *work, uint32_t prompts, const char *who,
                          const char *option)
{
    struct server_process server = {
        .ram_bytes = work_ram_bytes(work), .disk_bytes = AMPLE_DISK_BYTES, .option = option};
    uint64_t bytes = prompts * work->memory.bytes;
    server_process_start(&server);
    struct bench_client client = bench_client_connect(&server, server.local.text, work);
    uint64_t start_ns = monotonic_ns();
    for (uint32_t i = 0; i < prompts; i++) {
        work_set_prompt(work, i);
        bench_client_store(&client);
    }
    bench_client_flush(&client);
    figure_add("disk store", who, "", "GB/s", gb_per_s(bytes, monotonic_ns() - start_ns));
    bench_client_close(&client);
    process_stop(&server.process, SIGKILL);

    server_process_start(&server);
    client = bench_client_connect(&server, server.local.text, work);
    uint64_t ns = 0;
    for (uint32_t i = 0; i < prompts; i++) {
        work_set_prompt(work, i);
        work_wipe(work);
        ns += bench_client_restore(&client);
        work_check(work, who);
    }
    figure_add("disk restore", who, "", "GB/s", gb_per_s(bytes, ns));
    bench_client_close(&client);
    server_process_remove(&server);
    sync();
}

void bench_disk(void)
{
    struct bench_work *work = work_create(prefix_shape());
    uint32_t prompts = sized(4, 2);
    for (unsigned round = 0; round < MIN(settings.rounds, 3); round++) {
        measure_cairn(work, prompts, "Cairn", NULL);
        measure_fio("disk store", "disk restore", prompts * work->memory.bytes);
    }
    measure_cairn(work, prompts / 2, "Cairn, inline", "--disk-inline-max=unlimited");
    work_free(work);
}

struct disk_use {
    double disk_bytes;
    double live_bytes;
};

static void note_disk_use(struct disk_use *worst, const struct server_process *server,
                          uint64_t live_bytes)
{
    struct disk_use now = {.disk_bytes = (double)tree_disk_bytes(server->directory.text),
                           .live_bytes = (double)live_bytes};
    if (now.disk_bytes * worst->live_bytes >= worst->disk_bytes * now.live_bytes)
        *worst = now;
}

/* Each round deletes a random third of the objects, and stores them again. */
void bench_space(void)
{
    struct bench_work *work = work_create(
        (struct work_shape){.object_bytes = 2 * MIB, .blocks = sized(768, 12), .segments = 1});
    struct server_process server = {.ram_bytes = work_ram_bytes(work) / 4,
                                    .disk_bytes = AMPLE_DISK_BYTES};
    struct cairn_object *chosen = allocate(work->count, sizeof *chosen);
    struct disk_use worst = {0};
    unsigned short seed[3] = {0};
    server_process_start(&server);
    struct bench_client client = bench_client_connect(&server, server.local.text, work);
    bench_client_store(&client);
    bench_client_flush(&client);
    for (unsigned round = 0; round < CHURN_ROUNDS; round++) {
        size_t count = 0;
        for (size_t i = 0; i < work->count; i++) {
            if (nrand48(seed) % 3 == 0)
                chosen[count++] = work->objects[i];
        }
        bench_client_call(&client, cairn_delete, work->chain, chosen, count);
        note_disk_use(&worst, &server, (work->count - count) * work->object_bytes);
        bench_client_call(&client, cairn_put, work->chain, chosen, count);
        bench_client_flush(&client);
        note_disk_use(&worst, &server, work->memory.bytes);
    }
    figure_add("disk space", "Cairn", "at the worst moment", "MiB", worst.disk_bytes / MIB);
    figure_add("disk space", "live bytes", "", "MiB", worst.live_bytes / MIB);
    work_wipe(work);
    bench_client_restore(&client);
    work_check(work, "Cairn");
    bench_client_close(&client);
    server_process_remove(&server);
    free(chosen);
    work_free(work);
}
