/* cairn-bench sweep: the hit rate of a trace at each size of the store, for both policies. */
#include "base/text.h"
#include "tools/bench/commands.h"
#include "tools/bench/plot.h"
#include "tools/bench/simulation.h"
#include "tools/common/output.h"

#include <inttypes.h>

#define SIZES_MAX 64
#define DEFAULT_SIZES 9

static struct {
    const char *sizes;
    const char *plot_path;
    bool uses_exists;
    uint64_t disk_bytes;
    uint64_t write_bytes_per_day;
    bool has_plain_puts;
} settings;

static const struct cli_option OPTIONS[] = {
    ENGINE_OPTIONS,
    {"--ram", "SIZES", "Such as 16GiB,64GiB. Without it: doublings up to room for everything",
     .text = &settings.sizes},
    {"--disk", "SIZE", "Add a disk tier, and report what is written to it a day",
     .bytes = &settings.disk_bytes, .least = MIB, .most = REGION_BYTES_MAX},
    {"--disk-writes-per-day", "SIZE", "The server's budget for those writes",
     .bytes = &settings.write_bytes_per_day, .least = MIB},
    {"--plain-puts", NULL, "With --disk: put without wait=False, so that everything is written",
     .flag = &settings.has_plain_puts},
    {"--exists", NULL, "Play an engine that probes with exists and never looks up",
     .flag = &settings.uses_exists},
    {"--plot", "FILE", "Draw the curves, as SVG", .text = &settings.plot_path},
    {0},
};

struct size_sweep {
    struct simulation simulation;
    uint64_t prompt_tokens;
    size_t count;
    struct sweep_point points[SIZES_MAX];
};

static enum cairn_status parse_sizes(struct size_sweep *sweep, struct invocation *run)
{
    for (const char *next = settings.sizes;; next++) {
        size_t length = strcspn(next, ",");
        char text[32] = "";
        uint64_t bytes;
        memcpy(text, next, length < sizeof text ? length : 0);
        if (!size_parse(text, &bytes) || bytes < SIMULATED_BYTES_MIN || bytes > SIMULATED_BYTES_MAX)
            return MISUSE(run, "--ram: \"%.*s\" is not a size from 64KiB to 1024TiB", (int)length,
                          next);
        if (sweep->count == SIZES_MAX)
            return MISUSE(run, "--ram takes at most %d sizes", SIZES_MAX);
        sweep->points[sweep->count++].ram_bytes = bytes;
        if (*(next += length) == '\0')
            return CAIRN_OK;
    }
}

static enum cairn_status choose_sizes(struct size_sweep *sweep)
{
    struct simulation_outcome everything;
    sweep->simulation.ram_bytes = SIMULATED_BYTES_MAX;
    enum cairn_status status = simulate(&sweep->simulation, &everything);
    uint64_t largest = SIMULATED_BYTES_MIN;
    while (largest < everything.ram_bytes)
        largest *= 2;
    for (uint64_t bytes = MAX(SIMULATED_BYTES_MIN, largest >> (DEFAULT_SIZES - 1));
         bytes <= largest; bytes *= 2)
        sweep->points[sweep->count++].ram_bytes = bytes;
    return status;
}

static enum cairn_status measure(struct size_sweep *sweep, struct sweep_point *point)
{
    enum cairn_status status = CAIRN_OK;
    for (enum eviction eviction = 0; status == CAIRN_OK && eviction < EVICTIONS; eviction++) {
        struct simulation_outcome outcome;
        sweep->simulation.ram_bytes = point->ram_bytes;
        sweep->simulation.eviction = eviction;
        status = simulate(&sweep->simulation, &outcome);
        point->hit_rates[eviction] = (double)outcome.served_tokens / (double)outcome.prompt_tokens;
        point->written_bytes_per_day[eviction] = outcome.written_bytes_per_day;
        sweep->prompt_tokens = outcome.prompt_tokens;
    }
    return status;
}

static json_t *describe_point(const struct sweep_point *at)
{
    const uint64_t *written = at->written_bytes_per_day;
    json_t *wear = settings.disk_bytes
                       ? json_pack("{sI sI}", "tree", (json_int_t)written[EVICTION_TREE], "lru",
                                   (json_int_t)written[EVICTION_LRU])
                       : NULL;
    return json_pack("{sI sf sf so*}", "ram_bytes", (json_int_t)at->ram_bytes, "tree",
                     at->hit_rates[EVICTION_TREE], "lru", at->hit_rates[EVICTION_LRU],
                     "written_bytes_per_day", wear);
}

static void print_point(const struct sweep_point *at)
{
    printf("%12s %7.1f%% %7.1f%%", size_format(at->ram_bytes).text,
           100 * at->hit_rates[EVICTION_TREE], 100 * at->hit_rates[EVICTION_LRU]);
    /* Drives are rated in decimal units. */
    for (enum eviction eviction = 0; settings.disk_bytes && eviction < EVICTIONS; eviction++)
        printf(" %14.2f", (double)at->written_bytes_per_day[eviction] / 1e12);
    putchar('\n');
    fflush(stdout);
}

static json_t *describe(const struct size_sweep *sweep)
{
    json_t *points = json_array();
    for (const struct sweep_point *at = sweep->points; at < sweep->points + sweep->count; at++)
        json_array_append_new(points, describe_point(at));
    return json_pack("{ss sI sI so}", "layout", sweep->simulation.engine->workload.layout->name,
                     "requests", (json_int_t)sweep->simulation.engine->trace.requests.count,
                     "prompt_tokens", (json_int_t)sweep->prompt_tokens, "token_hit_rates", points);
}

static enum cairn_status measure_all(struct size_sweep *sweep, struct invocation *run)
{
    enum cairn_status status = settings.sizes ? parse_sizes(sweep, run) : choose_sizes(sweep);
    if (status == CAIRN_OK && !run->json)
        printf("%12s %8s %8s%s\n", "size", "tree", "lru",
               settings.disk_bytes ? "  tree TB a day   lru TB a day" : "");
    for (size_t i = 0; status == CAIRN_OK && i < sweep->count; i++) {
        struct sweep_point *point = &sweep->points[i];
        status = measure(sweep, point);
        if (status == CAIRN_OK && !run->json)
            print_point(point);
    }
    if (status == CAIRN_OK && settings.plot_path)
        status = plot_write(settings.plot_path, sweep->points, sweep->count, &run->error);
    return status == CAIRN_OK && run->json ? output_json(run, describe(sweep)) : status;
}

static enum cairn_status run_sweep(struct invocation *run)
{
    if (!settings.disk_bytes && (settings.write_bytes_per_day || settings.has_plain_puts))
        return MISUSE(run, "--disk-writes-per-day and --plain-puts need --disk");
    if (settings.disk_bytes && !settings.sizes)
        return MISUSE(run, "--disk needs --ram");
    struct engine engine;
    struct size_sweep sweep = {.simulation = {.engine = &engine,
                                              .uses_exists = settings.uses_exists,
                                              .disk_bytes = settings.disk_bytes,
                                              .write_bytes_per_day = settings.write_bytes_per_day,
                                              .has_plain_puts = settings.has_plain_puts}};
    enum cairn_status status = engine_create(&engine, run);
    if (status == CAIRN_OK)
        status = measure_all(&sweep, run);
    engine_free(&engine);
    return status;
}

const struct command SWEEP_COMMAND = {
    .name = "sweep",
    .usage =
        "TRACE... --layout LAYOUT [--snapshot-tokens N] [--ram SIZES] [--disk SIZE] [--plot FILE]",
    .operands_least = 1,
    .operands_most = SIZE_MAX,
    .summary = "Find a trace's hit rate at each size of the store, without a server",
    .details =
        "It plays the trace as replay does, against the real index without payloads, with\n"
        "both eviction policies. With --disk it also finds how much the drives would be worn.\n"
        "A trace is a file, a folder or -, such as `cairnctl record` writes.",
    .example =
        "cairn-bench sweep traffic.jsonl --layout layouts/qwen3-next-80b.json --plot hits.svg",
    .options = OPTIONS,
    .run = run_sweep,
};
