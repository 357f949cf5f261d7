/* A packed group beside a plain one, on a real model's keys and values. All figures count the bytes
 * before packing. */
#include "tools/compare/bench_client.h"
#include "tools/compare/benchmarks.h"
#include "tools/compare/figures.h"

#include "tools/bench/samples.h"
#include "tools/common/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* SmolLM2-135M's blocks, as keys_and_values.py writes them. */
#define PAGES_PER_BLOCK 60
#define PAGE_BYTES_OF_MODEL (48 * KIB)
#define PREFIX_BLOCKS 2 /* of those that fill a tier */
#define LINK_GBIT "8gbit"

enum form { PLAIN, PACKED, FORMS };
static const char *const WHO[FORMS] = {"plain", "packed"};

/* The two forms' works share their buffers, and differ in their layouts. */
struct pack_bench {
    struct writer values;
    struct bench_work *work;
    struct layout *layouts[FORMS];
};

static const uint8_t *values_of(const struct pack_bench *bench, size_t segment)
{
    size_t pages = bench->values.bytes / PAGE_BYTES_OF_MODEL;
    return bench->values.data + segment % pages * PAGE_BYTES_OF_MODEL;
}

static void check_values(const struct pack_bench *bench)
{
    for (size_t i = 0; i < bench->work->count * PAGES_PER_BLOCK; i++)
        REQUIRE(
            memcmp(bench->work->segments[i].address, values_of(bench, i), PAGE_BYTES_OF_MODEL) == 0,
            "Cairn delivered a wrong byte in segment %zu", i);
}

static struct layout *packed_layout(const struct layout *plain)
{
    struct layout *layout;
    struct error error;
    struct short_text json = text_of(
        "{\"name\": \"packed\", \"unit_tokens\": %u, \"groups\": [{\"kind\": \"attention\", "
        "\"block_tokens\": %u, \"bytes\": %" PRIu64 ", \"pack\": \"" PACK_ENCODING "\"}]}",
        plain->unit_tokens, plain->groups[0].block_tokens, plain->groups[0].bytes);
    REQUIRE(layout_parse(json.text, strlen(json.text), &layout, &error) == CAIRN_OK, "%s",
            error.text);
    return layout;
}

static void bench_create(struct pack_bench *bench)
{
    struct error error;
    REQUIRE(file_read(settings.values, GIB, &bench->values, &error) == CAIRN_OK, "%s", error.text);
    REQUIRE(bench->values.bytes >= PAGE_BYTES_OF_MODEL, "%s is too short", settings.values);
    bench->work =
        work_create((struct work_shape){.object_bytes = PAGES_PER_BLOCK * PAGE_BYTES_OF_MODEL,
                                        .blocks = sized(256, PREFIX_BLOCKS),
                                        .segments = PAGES_PER_BLOCK});
    for (size_t i = 0; i < bench->work->count * PAGES_PER_BLOCK; i++)
        memcpy(bench->work->segments[i].address, values_of(bench, i), PAGE_BYTES_OF_MODEL);
    bench->layouts[PLAIN] = layout_share(bench->work->layout);
    bench->layouts[PACKED] = packed_layout(bench->work->layout);
}

static struct bench_client connect_as(const struct pack_bench *bench, enum form form,
                                      const struct server_process *server, const char *address)
{
    struct bench_work described = *bench->work;
    described.layout = bench->layouts[form];
    struct bench_client client = bench_client_connect(server, address, &described);
    client.work = bench->work;
    return client;
}

/* Stores half as much again as the tier has room for, and counts the prefixes that are whole. */
static uint32_t count_prefixes(const struct pack_bench *bench, enum form form,
                               struct server_process server)
{
    struct bench_work *work = bench->work;
    uint64_t tier_bytes = MAX(server.ram_bytes, server.disk_bytes);
    uint32_t prompts = (uint32_t)(tier_bytes * 3 / 2 / PREFIX_BLOCKS / work->object_bytes);
    uint32_t tokens = PREFIX_BLOCKS * work->layout->unit_tokens;
    server_process_start(&server);
    struct bench_client client = connect_as(bench, form, &server, server.local.text);
    for (uint32_t i = 0; i < prompts; i++) {
        struct cairn_object objects[PREFIX_BLOCKS];
        work_set_prompt(work, i);
        for (size_t k = 0; k < PREFIX_BLOCKS; k++) {
            objects[k] = work->objects[k];
            objects[k].segments =
                work->objects[((size_t)i * PREFIX_BLOCKS + k) % work->count].segments;
        }
        bench_client_call(&client, cairn_put, work->chain, objects, PREFIX_BLOCKS);
    }
    if (server.disk_bytes)
        bench_client_flush(&client);
    uint32_t count = 0;
    for (uint32_t i = 0; i < prompts; i++) {
        struct cairn_hit *hit;
        work_set_prompt(work, i);
        require_ok(cairn_lookup(client.cache, work->chain, tokens, NULL, &hit));
        count += hit->tokens == tokens;
        cairn_free(hit);
    }
    bench_client_close(&client);
    server_process_remove(&server);
    return count;
}

static void measure_capacity(const struct pack_bench *bench)
{
    uint64_t bytes = sized(1024, 64) * MIB;
    for (enum form form = PLAIN; form < FORMS; form++) {
        figure_add("pack: RAM", WHO[form], "", "prefixes",
                   count_prefixes(bench, form, (struct server_process){.ram_bytes = bytes}));
        figure_add(
            "pack: disk", WHO[form], "", "prefixes",
            count_prefixes(bench, form,
                           (struct server_process){.ram_bytes = bytes / 4, .disk_bytes = bytes}));
    }
}

/* The forms take turns, so that a change in the machine's load reaches both. */
static void measure_transfers(const struct pack_bench *bench, bool is_paced)
{
    struct server_process server = {.ram_bytes = work_ram_bytes(bench->work)};
    const char *store = is_paced ? "pack: paced store" : "pack: store";
    const char *restore = is_paced ? "pack: paced restore" : "pack: restore";
    uint64_t bytes = bench->work->memory.bytes;
    struct bench_client clients[FORMS];
    server_process_start(&server);
    for (enum form form = PLAIN; form < FORMS; form++) {
        clients[form] =
            connect_as(bench, form, &server, (is_paced ? &server.remote : &server.local)->text);
        /* A first store pays for mapping the pool's pages. */
        if (!is_paced) {
            bench_client_store(&clients[form]);
            bench_client_purge(&clients[form]);
        }
    }
    for (unsigned turn = 0; turn < FORMS * MIN(settings.rounds, is_paced ? 3 : UINT_MAX); turn++) {
        const struct bench_client *client = &clients[turn % FORMS];
        const char *who = WHO[turn % FORMS];
        figure_add(store, who, "", "GB/s", gb_per_s(bytes, bench_client_store(client)));
        work_wipe(bench->work);
        figure_add(restore, who, "", "GB/s", gb_per_s(bytes, bench_client_restore(client)));
        check_values(bench);
        bench_client_purge(client);
    }
    for (enum form form = PLAIN; form < FORMS; form++)
        bench_client_close(&clients[form]);
    server_process_remove(&server);
}

/* Only the loopback device of the benchmark's own network namespace is ever slowed down. */
static void measure_paced_link(const struct pack_bench *bench)
{
    if (!settings.is_isolated || !program_exists("tc")) {
        note_print("Left out: the paced link", "it needs tc, and a network namespace");
        return;
    }
    process_run(WORDS("tc", "qdisc", "add", "dev", "lo", "root", "tbf", "rate", LINK_GBIT, "burst",
                      "2mb", "limit", "64mb"));
    measure_transfers(bench, true);
    process_run(WORDS("tc", "qdisc", "del", "dev", "lo", "root"));
    figure_add("pack: paced restore", "the link", LINK_GBIT, "GB/s", 1);
}

static void measure_disk(const struct pack_bench *bench, enum form form, uint32_t prompts)
{
    struct server_process server = {.ram_bytes = work_ram_bytes(bench->work),
                                    .disk_bytes = AMPLE_DISK_BYTES};
    server_process_start(&server);
    struct bench_client client = connect_as(bench, form, &server, server.local.text);
    uint64_t start_ns = monotonic_ns();
    for (uint32_t i = 0; i < prompts; i++) {
        work_set_prompt(bench->work, i);
        bench_client_store(&client);
    }
    bench_client_flush(&client);
    figure_add("pack: disk store", WHO[form], "", "GB/s",
               gb_per_s(prompts * bench->work->memory.bytes, monotonic_ns() - start_ns));
    bench_client_close(&client);
    server_process_remove(&server);
    sync();
}

static bool wants(const char *name)
{
    return !settings.row_case || strcmp(settings.row_case, name) == 0;
}

bool bench_pack_has_case(const char *name)
{
    static const char *const CASES[] = {"capacity", "unix", "link", "disk"};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (strcmp(CASES[i], name) == 0)
            return true;
    }
    return false;
}

void bench_pack(void)
{
    if (!settings.values) {
        note_print("Left out: pack", "it needs --values");
        return;
    }
    struct pack_bench bench = {0};
    uint32_t prompts = sized(5, 2);
    bench_create(&bench);
    if (wants("capacity"))
        measure_capacity(&bench);
    if (wants("unix"))
        measure_transfers(&bench, false);
    if (wants("link"))
        measure_paced_link(&bench);
    for (unsigned round = 0; wants("disk") && round < MIN(settings.rounds, 3); round++) {
        for (enum form form = PLAIN; form < FORMS; form++)
            measure_disk(&bench, form, prompts);
        measure_fio("pack: disk store", NULL, prompts * bench.work->memory.bytes);
    }
    for (enum form form = PLAIN; form < FORMS; form++)
        layout_free(bench.layouts[form]);
    work_free(bench.work);
    writer_free(&bench.values);
}
