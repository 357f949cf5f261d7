/*
 * gpu-bench SCHEME MIB
 *
 * Stores and restores a prefix of so many MiB that lies in a paged cache on the GPU, with
 * pages of three sizes. Each round also times one page-locked copy of as many bytes, and the
 * figures are ratios to that. Further rows have a packed layout, and pages that are cut into two
 * shards, as engines of different TP sizes share them. All rates count plain bytes.
 * SCHEME is unix, which has targets, tcp or rdma.
 */
#include "tests/gpu/devices.h"
#include "tests/gpu/server.h"

#include <stdarg.h>

#define LAYERS_MAX 80
#define BLOCK_TOKENS 16
#define ROUNDS 6 /* the first is reported apart */
#define TARGET 0.9
#define SLICED_TARGET 0.85 /* of the restore of whole pages */
#define PACKED_TARGET 1.15 /* of a restore */
#define SHARDS_MAX 2
#define EXIT_BELOW_TARGET 3

/* Like Llama-70B at TP8, Llama-8B at TP2, and a hybrid's large blocks. */
static const struct shape {
    size_t layer_count;
    size_t page_bytes;
    uint32_t shards;
    bool is_packed;
} SHAPES[] = {{80, 8 * KIB, 1, false}, {32, 32 * KIB, 1, false}, {16, MIB, 1, false}};

/* The last shape again, like Qwen3-Next at TP1, where each token has two heads of 1 KiB side by
 * side. */
static const struct shape SLICED = {16, MIB, 2, false};
#define HEAD_BYTES KIB

enum direction { RESTORE, STORE };

struct prefix {
    struct shape shape;
    size_t count; /* of objects */
    uint64_t bytes;
    struct buffer layers[LAYERS_MAX];
    struct cairn_paged_buffer *paged[SHARDS_MAX];
    struct cairn_object *objects;
    struct cairn_block *blocks;
    uint64_t *hashes;
    struct cairn_chain chain;
};

static struct {
    CUdeviceptr gpu;
    void *host;
    CUstream stream;
} baseline;

static const char *directory;

void give_up(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    if (directory)
        scratch_remove(directory);
    exit(EXIT_FAILURE);
}

/* As in an engine that has run for a while. */
static void shuffle(struct cairn_block *blocks, size_t count)
{
    unsigned seed = 1;
    for (size_t i = count; i > 1; i--) {
        size_t other = (size_t)rand_r(&seed) % i;
        struct cairn_block swapped = blocks[other];
        blocks[other] = blocks[i - 1];
        blocks[i - 1] = swapped;
    }
}

static struct cairn_paged_buffer *describe(const struct prefix *prefix, uint32_t shard)
{
    struct shape shape = prefix->shape;
    struct cairn_layer layers[LAYERS_MAX];
    struct cairn_paged_buffer *paged;
    for (size_t k = 0; k < shape.layer_count; k++)
        layers[k] = (struct cairn_layer){
            .address = part(prefix->layers[k], shard * HEAD_BYTES, HEAD_BYTES).address,
            .stride = shape.page_bytes,
            .page_bytes = shape.page_bytes / shape.shards,
            .row_bytes = HEAD_BYTES,
            .row_stride = shape.shards * HEAD_BYTES};
    OK(cairn_paged_buffer_create(layers, shape.layer_count, prefix->count / shape.shards, &paged));
    return paged;
}

static struct prefix prefix_create(struct shape shape, struct buffer memory)
{
    size_t count = memory.bytes / shape.layer_count / shape.page_bytes;
    struct prefix prefix = {shape,
                            count * shape.shards,
                            count * shape.layer_count * shape.page_bytes,
                            .objects = calloc(count * shape.shards, sizeof *prefix.objects),
                            .blocks = calloc(count * shape.shards, sizeof *prefix.blocks),
                            .hashes = calloc(count, sizeof *prefix.hashes)};
    EXPECT(prefix.objects && prefix.blocks && prefix.hashes && shape.shards <= SHARDS_MAX);
    for (size_t k = 0, bytes = count * shape.page_bytes; k < shape.layer_count; k++)
        prefix.layers[k] = part(memory, k * bytes, bytes);
    for (uint32_t shard = 0; shard < shape.shards; shard++)
        prefix.paged[shard] = describe(&prefix, shard);
    for (uint32_t i = 0; i < prefix.count; i++) {
        uint32_t block = i / shape.shards;
        uint32_t shard = i % shape.shards;
        prefix.hashes[block] = block + 1;
        prefix.objects[i] =
            (struct cairn_object){.shard = shard, .end_token = (block + 1) * BLOCK_TOKENS};
        prefix.blocks[i] = (struct cairn_block){prefix.paged[shard], block};
    }
    shuffle(prefix.blocks, prefix.count);
    prefix.chain = (struct cairn_chain){(uint8_t *)prefix.hashes, sizeof(uint64_t), count};
    return prefix;
}

static void prefix_free(struct prefix *prefix)
{
    for (uint32_t shard = 0; shard < prefix->shape.shards; shard++)
        cairn_paged_buffer_destroy(prefix->paged[shard]);
    free(prefix->objects);
    free(prefix->blocks);
    free(prefix->hashes);
}

static double copy_once(uint64_t bytes, enum direction direction)
{
    CUdeviceptr ends[] = {baseline.gpu, as_device(baseline.host)};
    uint64_t start_ns = monotonic_ns();
    CU(cuMemcpyAsync(ends[direction], ends[!direction], bytes, baseline.stream));
    CU(cuStreamSynchronize(baseline.stream));
    return (double)bytes / (double)(monotonic_ns() - start_ns);
}

static double transfer_once(struct cairn_cache *cache, const struct prefix *prefix,
                            enum direction direction)
{
    uint64_t start_ns = monotonic_ns();
    OK((direction == STORE ? cairn_put_blocks : cairn_get_blocks)(
        cache, &prefix->chain, prefix->objects, prefix->count, prefix->blocks, NULL));
    double rate = (double)prefix->bytes / (double)(monotonic_ns() - start_ns);
    for (size_t i = 0; i < prefix->count; i++)
        EXPECT_EQUAL(prefix->objects[i].moved_bytes, prefix->bytes / prefix->count);
    return rate;
}

static int compare_rates(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static double warm_median(double *rates)
{
    qsort(rates + 1, ROUNDS - 1, sizeof *rates, compare_rates);
    return rates[1 + (ROUNDS - 1) / 2];
}

static struct cairn_cache *open_layout(struct cairn_client *client, const struct prefix *prefix)
{
    char layout[256];
    struct cairn_cache *cache;
    snprintf(layout, sizeof layout,
             "{\"name\": \"gpu-bench\", \"unit_tokens\": %d, \"groups\": [{\"kind\": "
             "\"attention\", \"block_tokens\": %d, \"shards\": %u, \"bytes\": %ju, \"pack\": %s}]}",
             BLOCK_TOKENS, BLOCK_TOKENS, prefix->shape.shards,
             (uintmax_t)(prefix->bytes / prefix->count),
             prefix->shape.is_packed ? "\"bf16-v1\"" : "false");
    OK(cairn_open(client, layout, NULL, 0, NULL, &cache));
    return cache;
}

/* Each round stores what the last has restored, so one check at the end covers them all. Sets the
 * ratio of each direction. */
static void measure_prefix(struct cairn_client *client, const char *scheme,
                           const struct prefix *prefix, double ratios[2])
{
    struct cairn_cache *cache = open_layout(client, prefix);
    double ours[2][ROUNDS];
    double plain[2][ROUNDS];
    uint64_t seed = PACKABLE(prefix->count);
    fill(prefix->layers, prefix->shape.layer_count, seed);
    for (size_t round = 0; round < ROUNDS; round++) {
        plain[STORE][round] = copy_once(prefix->bytes, STORE);
        ours[STORE][round] = transfer_once(cache, prefix, STORE);
        CU(cuMemsetD8Async(as_device(prefix->layers->address), 0, prefix->bytes, baseline.stream));
        CU(cuStreamSynchronize(baseline.stream));
        plain[RESTORE][round] = copy_once(prefix->bytes, RESTORE);
        ours[RESTORE][round] = transfer_once(cache, prefix, RESTORE);
        OK(cairn_purge(cache, NULL, NULL));
    }
    EXPECT_PATTERN(prefix->layers, prefix->shape.layer_count, seed);
    const char *variant = prefix->shape.shards > 1  ? "sliced"
                          : prefix->shape.is_packed ? "packed"
                                                    : "";
    for (int way = RESTORE; way <= STORE; way++) {
        ratios[way] = warm_median(ours[way]) / warm_median(plain[way]);
        printf("%-5s %4ju KiB %-6s  %-8s %7.2f %7.2f %12.2f %6.2f\n", scheme,
               (uintmax_t)(prefix->shape.page_bytes / KIB), variant,
               way == STORE ? "store" : "restore", ours[way][0], warm_median(ours[way]),
               warm_median(plain[way]), ratios[way]);
    }
}

static void measure(struct cairn_client *client, const char *scheme, struct shape shape,
                    struct buffer memory, double ratios[2])
{
    struct prefix prefix = prefix_create(shape, memory);
    measure_prefix(client, scheme, &prefix, ratios);
    prefix_free(&prefix);
}

/* Says so if the CPU has packed, since the packed rows then do not measure the kernel. */
static void print_packing_fallback(struct cairn_client *client)
{
    char *status;
    OK(cairn_client_status(client, &status));
    if (!strstr(status, "\"gpu_packing_fallback\":null"))
        printf("The CPU has packed in the GPU's place: %s\n", status);
    cairn_free(status);
}

struct outcome {
    double lowest; /* ratio of whole pages */
    double sliced; /* the restore of slices, over that of the same pages whole */
    double packed; /* the lowest ratio of a packed restore */
};

static struct outcome measure_shapes(const char *scheme, const char *address, struct buffer memory)
{
    struct cairn_client *client;
    struct cairn_path path;
    OK(cairn_connect(address, NULL, &client));
    uint64_t start_ns = monotonic_ns();
    OK(cairn_register(client, memory.address, memory.bytes));
    double seconds = (double)(monotonic_ns() - start_ns) / NS_PER_S;
    OK(cairn_explain_path(client, memory.address, NULL, &path));
    printf("%s: registered in %.2f s; %s: %s\n", scheme, seconds, path.name, path.reason);
    struct outcome outcome = {.lowest = 1e9, .packed = 1e9};
    double whole[2];
    double ratios[2];
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        measure(client, scheme, SHAPES[i], memory, whole);
        outcome.lowest = MIN(outcome.lowest, MIN(whole[RESTORE], whole[STORE]));
    }
    measure(client, scheme, SLICED, memory, ratios);
    outcome.sliced = ratios[RESTORE] / whole[RESTORE];
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        struct shape shape = SHAPES[i];
        shape.is_packed = true;
        measure(client, scheme, shape, memory, ratios);
        outcome.packed = MIN(outcome.packed, ratios[RESTORE]);
    }
    print_packing_fallback(client);
    cairn_close(client);
    return outcome;
}

static void print_heading(uint64_t mib)
{
    CUdevice device;
    char name[256];
    int version;
    CU(cuDeviceGet(&device, 0));
    CU(cuDeviceGetName(name, sizeof name, device));
    CU(cuDriverGetVersion(&version));
    printf("%s, driver for CUDA %d.%d, a prefix of %ju MiB\n", name, version / 1000,
           version % 1000 / 10, (uintmax_t)mib);
    printf("In GB/s: the first round, then the median of %d more.\n", ROUNDS - 1);
    printf("%14s%17s %7s %7s %12s %6s\n", "page", "", "first", "median", "pinned copy", "ratio");
}

int main(int argc, char **argv)
{
    const char *scheme = argc == 3 ? argv[1] : "";
    uint64_t mib = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    struct server server = {0};
    const char *rdma_host = strcmp(scheme, "rdma") == 0 ? getenv("CAIRN_TEST_RDMA_HOST") : NULL;
    const char *address = strcmp(scheme, "unix") == 0  ? server.unix_address
                          : strcmp(scheme, "tcp") == 0 ? server.tcp_address
                          : rdma_host                  ? server.rdma_address
                                                       : NULL;
    EXPECT_MSG(address && mib >= 16, "usage: gpu-bench unix|tcp|rdma MIB, with 16 MiB or more, and "
                                     "CAIRN_TEST_RDMA_HOST for rdma");
    if (cuInit(0) != CUDA_SUCCESS) {
        printf("Skipped: there is no usable GPU.\n");
        return EXIT_SKIPPED;
    }
    setlinebuf(stdout);
    char ram[32];
    snprintf(ram, sizeof ram, "%juMiB", (uintmax_t)(mib * 5 / 4 + 16));
    directory = scratch_create();
    server_start(&server, directory, ram, rdma_host);
    device_enter(0);
    struct buffer memory = buffer_create(0, mib * MIB);
    CU(cuMemAlloc(&baseline.gpu, memory.bytes));
    CU(cuMemHostAlloc(&baseline.host, memory.bytes, 0));
    memset(baseline.host, 1, memory.bytes);
    baseline.stream = stream_create(0);
    print_heading(mib);
    struct outcome outcome = measure_shapes(scheme, address, memory);
    server_stop(&server);
    scratch_remove(directory);
    if (address != server.unix_address)
        return EXIT_SUCCESS;
    printf("The lowest ratio of whole pages is %.3f; the target is %.1f.\n", outcome.lowest,
           TARGET);
    printf("Slices restore at %.3f of the speed of whole pages; the target is %.2f.\n",
           outcome.sliced, SLICED_TARGET);
    printf("The lowest ratio of a packed restore is %.3f; the target is %.2f.\n", outcome.packed,
           PACKED_TARGET);
    bool has_met_targets = outcome.lowest >= TARGET && outcome.sliced >= SLICED_TARGET &&
                           outcome.packed >= PACKED_TARGET;
    return has_met_targets ? EXIT_SUCCESS : EXIT_BELOW_TARGET;
}
