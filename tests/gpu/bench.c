/*
 * gpu-bench [OBJECTS]
 *
 * Stores and restores a Qwen3-Next-80B prefix (60 attention blocks and 3 snapshots, 803 MiB) that
 * lies in GPU memory, a segment for each layer. Each round also times one pinned copy of the same
 * bytes, and the figures are ratios to that. Every restore is checked.
 */
#include "tests/gpu/devices.h"
#include "tests/gpu/server.h"

#include <stdarg.h>

#define OBJECTS_MAX 63
#define LAYERS 12
#define OBJECT_BYTES UINT64_C(13369344)
#define SEGMENT_BYTES (OBJECT_BYTES / LAYERS)
#define SNAPSHOTS 3
#define BLOCK_TOKENS 544
#define ROUNDS 6 /* the first pins the pool, and is reported apart */
#define TARGET 0.9
#define EXIT_BELOW_TARGET 3

#define GROUP(kind) "{\"kind\": \"" kind "\", \"block_tokens\": 544, \"bytes\": 13369344}"
static const char LAYOUT[] =
    "{\"name\": \"qwen3-next-80b\", \"unit_tokens\": 544, \"groups\": [" GROUP(
        "recurrent") "," GROUP("recurrent") "," GROUP("recurrent") "," GROUP("attention") "]}";

enum direction { RESTORE, STORE };

static struct {
    size_t count;
    uint64_t bytes;
    struct buffer layers[LAYERS];
    struct cairn_segment segments[OBJECTS_MAX][LAYERS];
    struct cairn_object objects[OBJECTS_MAX];
    uint64_t hashes[OBJECTS_MAX];
    struct cairn_chain chain;
} prefix;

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

/* The blocks lie in falling order, so that no two segments can be joined into one copy. */
static void lay_out(size_t count)
{
    uint32_t blocks = (uint32_t)count - SNAPSHOTS;
    prefix.count = count;
    prefix.bytes = count * OBJECT_BYTES;
    prefix.chain = (struct cairn_chain){(uint8_t *)prefix.hashes, sizeof(uint64_t), blocks};
    for (size_t k = 0; k < LAYERS; k++)
        prefix.layers[k] = buffer_create(0, count * SEGMENT_BYTES);
    for (uint32_t i = 0; i < count; i++) {
        for (size_t k = 0; k < LAYERS; k++)
            prefix.segments[i][k] = (struct cairn_segment){
                prefix.layers[k].address + (count - 1 - i) * SEGMENT_BYTES, SEGMENT_BYTES};
        prefix.hashes[i] = i + 1;
        prefix.objects[i] = (struct cairn_object){.group = i < blocks ? SNAPSHOTS : i - blocks,
                                                  .end_token = MIN(i + 1, blocks) * BLOCK_TOKENS,
                                                  .segments = prefix.segments[i],
                                                  .segment_count = LAYERS};
    }
    CU(cuMemAlloc(&baseline.gpu, prefix.bytes));
    CU(cuMemHostAlloc(&baseline.host, prefix.bytes, 0));
    memset(baseline.host, 1, prefix.bytes);
    baseline.stream = stream_create(0);
}

static double rate_since(uint64_t start_ns)
{
    return (double)prefix.bytes / (double)(monotonic_ns() - start_ns);
}

static double copy_once(enum direction direction)
{
    CUdeviceptr ends[] = {baseline.gpu, as_device(baseline.host)};
    uint64_t start_ns = monotonic_ns();
    CU(cuMemcpyAsync(ends[direction], ends[!direction], prefix.bytes, baseline.stream));
    CU(cuStreamSynchronize(baseline.stream));
    return rate_since(start_ns);
}

static double transfer_once(struct cairn_cache *cache, enum direction direction)
{
    uint64_t start_ns = monotonic_ns();
    OK((direction == STORE ? cairn_put : cairn_get)(cache, &prefix.chain, prefix.objects,
                                                    prefix.count, NULL));
    double rate = rate_since(start_ns);
    for (size_t i = 0; i < prefix.count; i++)
        EXPECT_EQUAL(prefix.objects[i].moved_bytes, OBJECT_BYTES);
    return rate;
}

static void clear_layers(void)
{
    for (size_t k = 0; k < LAYERS; k++)
        CU(cuMemsetD8Async(as_device(prefix.layers[k].address), 0, prefix.layers[k].bytes,
                           baseline.stream));
    CU(cuStreamSynchronize(baseline.stream));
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

/* Returns the restore's ratio. */
static double measure(const char *address)
{
    struct cairn_client *client;
    struct cairn_cache *cache;
    struct cairn_path path;
    double ours[2][ROUNDS];
    double plain[2][ROUNDS];
    OK(cairn_connect(address, NULL, &client));
    OK(cairn_open(client, LAYOUT, NULL, 0, NULL, &cache));
    for (size_t k = 0; k < LAYERS; k++)
        OK(cairn_register(client, prefix.layers[k].address, prefix.layers[k].bytes));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        fill(prefix.layers, LAYERS, round);
        plain[STORE][round] = copy_once(STORE);
        ours[STORE][round] = transfer_once(cache, STORE);
        clear_layers();
        plain[RESTORE][round] = copy_once(RESTORE);
        ours[RESTORE][round] = transfer_once(cache, RESTORE);
        EXPECT_PATTERN(prefix.layers, LAYERS, round);
        OK(cairn_purge(cache, NULL, NULL));
    }
    OK(cairn_explain_path(client, prefix.layers[0].address, NULL, &path));
    cairn_close(client);
    for (int way = RESTORE; way <= STORE; way++)
        printf("%-5.*s %-8s %-9s %7.2f %7.2f %12.2f %6.2f\n", (int)strcspn(address, ":"), address,
               way == STORE ? "store" : "restore", path.name, ours[way][0], warm_median(ours[way]),
               warm_median(plain[way]), warm_median(ours[way]) / warm_median(plain[way]));
    return warm_median(ours[RESTORE]) / warm_median(plain[RESTORE]);
}

static void print_heading(void)
{
    CUdevice device;
    char name[256];
    int version;
    CU(cuDeviceGet(&device, 0));
    CU(cuDeviceGetName(name, sizeof name, device));
    CU(cuDriverGetVersion(&version));
    printf("%s, driver for CUDA %d.%d: %zu objects of %d segments, %.0f MiB\n", name,
           version / 1000, version % 1000 / 10, prefix.count, LAYERS, (double)prefix.bytes / MIB);
    printf("In GB/s: the first round, then the median of %d more.\n", ROUNDS - 1);
    printf("%-24s %7s %7s %12s %6s\n", "", "first", "median", "pinned copy", "ratio");
}

int main(int argc, char **argv)
{
    size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : OBJECTS_MAX;
    EXPECT_MSG(argc <= 2 && count > SNAPSHOTS && count <= OBJECTS_MAX,
               "usage: gpu-bench [OBJECTS, from %d to %d]", SNAPSHOTS + 1, OBJECTS_MAX);
    if (cuInit(0) != CUDA_SUCCESS) {
        printf("Skipped: there is no usable GPU.\n");
        return EXIT_SKIPPED;
    }
    struct server server = {0};
    const char *rdma_host = getenv("CAIRN_TEST_RDMA_HOST");
    char ram[32];
    snprintf(ram, sizeof ram, "%juMiB", (uintmax_t)(count * OBJECT_BYTES / MIB * 5 / 4));
    directory = scratch_create();
    server_start(&server, directory, ram, rdma_host);
    device_enter(0);
    lay_out(count);
    print_heading();
    double ratio = measure(server.unix_address);
    measure(server.tcp_address);
    if (rdma_host)
        measure(server.rdma_address);
    server_stop(&server);
    scratch_remove(directory);
    printf("The unix: restore is at %.3f of one pinned copy; the target is %.1f.\n", ratio, TARGET);
    return ratio >= TARGET ? EXIT_SUCCESS : EXIT_BELOW_TARGET;
}
