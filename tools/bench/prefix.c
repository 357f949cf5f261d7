/* cairn-bench prefix: stores and restores one long prefix, beside a memcpy of the same bytes. */
#include "base/text.h"
#include "tools/bench/buffers.h"
#include "tools/bench/commands.h"
#include "tools/bench/samples.h"
#include "tools/common/output.h"

#include <inttypes.h>
#include <stdlib.h>

#define PROMPT_TOKENS_MAX (1 << 24)
#define SEGMENTS_MAX 1024
#define ROUNDS_MAX 100000

static struct {
    uint64_t tokens;
    uint64_t segments;
    uint64_t rounds;
    bool store_only;
    bool restore_only;
} settings;

static const struct cli_option OPTIONS[] = {
    LAYOUT_OPTION,
    {"--tokens", "N", "The prompt's length, which is cut to whole blocks", .initial = "32768",
     .count = &settings.tokens, .most = PROMPT_TOKENS_MAX},
    {"--segments", "N", "Layers, each with a region of memory and a segment of every object",
     .initial = "12", .count = &settings.segments, .most = SEGMENTS_MAX},
    {"--rounds", "N", "How many times to take each median from", .initial = "5",
     .count = &settings.rounds, .most = ROUNDS_MAX},
    {"--store-only", NULL, "Leave the prefix in the server, and restore nothing",
     .flag = &settings.store_only},
    {"--restore-only", NULL, "Restore what an earlier run stored, with one more round shown apart",
     .flag = &settings.restore_only},
    {0},
};

enum step { STEP_STORE, STEP_FIRST_RESTORE, STEP_RESTORE, STEP_MEMCPY, STEP_COUNT };

static const struct {
    const char *field;
    const char *label;
} STEPS[] = {
    [STEP_STORE] = {"store", "store"},
    [STEP_FIRST_RESTORE] = {"first_restore", "first restore"},
    [STEP_RESTORE] = {"restore", "restore"},
    [STEP_MEMCPY] = {"memcpy", "memcpy, one thread"},
};

struct prefix_bench {
    struct workload workload;
    uint32_t chain_tokens;
    uint32_t hit_tokens; /* less than the chain with lookahead */
    /* A restore moves less than a store where a window group needs only its last blocks. */
    size_t objects;
    uint64_t bytes;
    struct {
        struct samples times;
        uint64_t bytes;
    } steps[STEP_COUNT];
};

static bool ends_all_blocks(const struct layout *layout, uint32_t tokens)
{
    for (uint32_t i = 0; i < layout->group_count; i++) {
        if (layout->groups[i].kind != GROUP_BLOB && tokens % layout->groups[i].block_tokens != 0)
            return false;
    }
    return true;
}

static enum cairn_status choose_length(struct prefix_bench *prefix)
{
    const struct layout *layout = prefix->workload.layout;
    uint32_t tokens = (uint32_t)settings.tokens / layout->align_tokens * layout->align_tokens;
    while (!ends_all_blocks(layout, tokens))
        tokens -= layout->align_tokens;
    prefix->chain_tokens = tokens;
    prefix->hit_tokens = hit_ceiling(layout, tokens, tokens);
    if (prefix->hit_tokens == 0)
        return MISUSE(prefix->workload.run,
                      "--tokens: %" PRIu64 " are too few for a hit, which is a multiple of %u",
                      settings.tokens, layout->align_tokens);
    return CAIRN_OK;
}

static enum cairn_status plan(struct prefix_bench *prefix)
{
    struct workload *workload = &prefix->workload;
    uint32_t *tokens = calloc(prefix->chain_tokens, sizeof *tokens);
    if (!tokens)
        return FAIL_NO_MEMORY(&workload->run->error);
    for (uint32_t i = 0; i < prefix->chain_tokens; i++)
        tokens[i] = i;
    enum cairn_status status = workload_set_prompt(workload, tokens, prefix->chain_tokens);
    free(tokens);
    uint32_t unit = workload->layout->unit_tokens;
    for (uint32_t end = unit; status == CAIRN_OK && end <= prefix->chain_tokens; end += unit)
        status = workload_plan(workload, end, end == prefix->hit_tokens);
    for (size_t i = 0; status == CAIRN_OK && i < STEP_COUNT; i++) {
        if (!samples_create(&prefix->steps[i].times, settings.rounds))
            status = FAIL_NO_MEMORY(&workload->run->error);
    }
    return status;
}

static void record(struct prefix_bench *prefix, enum step step, const struct buffers *buffers,
                   uint64_t start_ns)
{
    samples_add(&prefix->steps[step].times, monotonic_ns() - start_ns);
    prefix->objects = buffers->count;
    prefix->bytes = prefix->steps[step].bytes = buffers->bytes;
}

static enum cairn_status store_round(struct prefix_bench *prefix, const struct buffers *source)
{
    const struct workload *workload = &prefix->workload;
    /* A put of a stored key would move no bytes. */
    enum cairn_status status =
        cairn_delete(workload->cache, workload->chain, source->objects, source->count, NULL);
    if (status != CAIRN_OK)
        return cli_check(workload->run, status);
    uint64_t start_ns = monotonic_ns();
    status = cairn_put(workload->cache, workload->chain, source->objects, source->count, NULL);
    record(prefix, STEP_STORE, source, start_ns);
    return cli_check_objects(workload->run, status, source->objects, source->count);
}

static enum cairn_status store(struct prefix_bench *prefix)
{
    struct workload *workload = &prefix->workload;
    struct buffers source;
    enum cairn_status status =
        buffers_create_for(&source, workload, settings.segments, workload_planned(workload));
    if (status == CAIRN_OK)
        buffers_fill(&source);
    for (uint64_t i = 0; status == CAIRN_OK && i < settings.rounds; i++)
        status = store_round(prefix, &source);
    buffers_free(&source);
    if (status != CAIRN_OK || settings.store_only)
        return status;
    /* Writing to the disk must not compete with the restores. */
    status = cairn_flush(workload->cache, NULL);
    return status == CAIRN_NO_DISK ? CAIRN_OK : cli_check(workload->run, status);
}

/* The caller ends the hit, after a failure too. */
static enum cairn_status look_up(struct prefix_bench *prefix, uint32_t flags,
                                 struct cairn_hit **hit)
{
    const struct workload *workload = &prefix->workload;
    enum cairn_status status = cli_check(
        workload->run, cairn_lookup(workload->cache, workload->chain, prefix->chain_tokens,
                                    CAIRN_OPTIONS(.flags = flags), hit));
    if (status != CAIRN_OK || (*hit)->tokens == prefix->hit_tokens)
        return status;
    return FAIL(&workload->run->error, CAIRN_MISS,
                "the server has %u of the prefix's %u tokens; %s", (*hit)->tokens,
                prefix->hit_tokens,
                settings.restore_only ? "store it first, with --store-only"
                                      : "it may be too small to hold them");
}

static enum cairn_status restore_round(struct prefix_bench *prefix, enum step step,
                                       const struct buffers *target)
{
    struct workload *workload = &prefix->workload;
    struct cairn_hit *hit = NULL;
    buffers_wipe(target);
    uint64_t start_ns = monotonic_ns();
    enum cairn_status status = look_up(prefix, 0, &hit);
    if (status == CAIRN_OK)
        status = cli_check_objects(
            workload->run,
            cairn_get(workload->cache, workload->chain, target->objects, target->count, NULL),
            target->objects, target->count);
    record(prefix, step, target, start_ns);
    for (size_t i = 0; status == CAIRN_OK && i < target->count; i++)
        status = buffers_check(target, &target->objects[i]);
    return workload_end_hit(workload, hit, status);
}

/* The two take turns, so that a change in the machine's load reaches both. */
static enum cairn_status compare(struct prefix_bench *prefix, const struct buffers *target,
                                 const struct buffers *source)
{
    buffers_fill(source);
    enum cairn_status status =
        settings.restore_only ? restore_round(prefix, STEP_FIRST_RESTORE, target) : CAIRN_OK;
    for (uint64_t i = 0; status == CAIRN_OK && i < settings.rounds; i++) {
        buffers_wipe(target);
        uint64_t start_ns = monotonic_ns();
        buffers_copy(target, source);
        record(prefix, STEP_MEMCPY, target, start_ns);
        status = restore_round(prefix, STEP_RESTORE, target);
    }
    return status;
}

static enum cairn_status restore(struct prefix_bench *prefix)
{
    struct workload *workload = &prefix->workload;
    struct buffers target = {0};
    struct buffers source = {0};
    struct cairn_hit *hit = NULL;
    /* With a hold the server would start reading its disk before the clock does. */
    enum cairn_status status = look_up(prefix, CAIRN_NO_HOLD, &hit);
    if (status == CAIRN_OK)
        status = buffers_create_for(&target, workload, settings.segments, positions_of_hit(hit));
    if (status == CAIRN_OK)
        status = buffers_create_for(&source, workload, settings.segments, positions_of_hit(hit));
    status = workload_end_hit(workload, hit, status);
    if (status == CAIRN_OK)
        status = compare(prefix, &target, &source);
    buffers_free(&target);
    buffers_free(&source);
    return status;
}

static uint64_t median_ns(struct prefix_bench *prefix, enum step step)
{
    return samples_percentile_ns(&prefix->steps[step].times, 50);
}

static double speed(struct prefix_bench *prefix, enum step step)
{
    return gb_per_s(prefix->steps[step].bytes, median_ns(prefix, step));
}

/* NULL for a step that did not run. */
static json_t *describe_step(struct prefix_bench *prefix, enum step step)
{
    size_t rounds = prefix->steps[step].times.count;
    if (rounds == 0)
        return NULL;
    return json_pack("{sI sI sf sf}", "rounds", (json_int_t)rounds, "bytes",
                     (json_int_t)prefix->steps[step].bytes, "median_ms",
                     ms_from_ns(median_ns(prefix, step)), "gb_per_s", speed(prefix, step));
}

static double restore_over_memcpy(struct prefix_bench *prefix)
{
    double memcpy_speed = speed(prefix, STEP_MEMCPY);
    return memcpy_speed > 0 ? speed(prefix, STEP_RESTORE) / memcpy_speed : 0;
}

static json_t *describe(struct prefix_bench *prefix)
{
    /* clang-format off */
    json_t *report = json_pack("{ss ss sI sI sI sI}",
                               "layout", prefix->workload.layout->name,
                               "data_path", cairn_data_path(prefix->workload.run->client),
                               "tokens", (json_int_t)prefix->hit_tokens,
                               "objects", (json_int_t)prefix->objects,
                               "segments", (json_int_t)settings.segments,
                               "bytes", (json_int_t)prefix->bytes);
    /* clang-format on */
    for (enum step step = 0; step < STEP_COUNT; step++)
        json_object_set_new(report, STEPS[step].field, describe_step(prefix, step));
    if (!settings.store_only)
        json_object_set_new(report, "restore_over_memcpy", json_real(restore_over_memcpy(prefix)));
    return report;
}

static enum cairn_status report(struct prefix_bench *prefix)
{
    struct invocation *run = prefix->workload.run;
    if (run->json)
        return output_json(run, describe(prefix));
    printf("%s: %u tokens, %zu objects, %s (data path: %s)\n", prefix->workload.layout->name,
           prefix->hit_tokens, prefix->objects, size_format(prefix->bytes).text,
           cairn_data_path(run->client));
    for (enum step step = 0; step < STEP_COUNT; step++) {
        size_t rounds = prefix->steps[step].times.count;
        if (rounds == 0)
            continue;
        printf("%-18s %9.1f ms %7.2f GB/s", STEPS[step].label, ms_from_ns(median_ns(prefix, step)),
               speed(prefix, step));
        if (rounds > 1)
            printf("   median of %zu", rounds);
        putchar('\n');
    }
    if (!settings.store_only)
        printf("Every byte is right. A restore has %.2f times the speed of memcpy.\n",
               restore_over_memcpy(prefix));
    return CAIRN_OK;
}

static enum cairn_status run_prefix(struct invocation *run)
{
    if (settings.store_only && settings.restore_only)
        return MISUSE(run, "--store-only and --restore-only exclude each other");
    struct prefix_bench prefix = {0};
    enum cairn_status status = workload_create(&prefix.workload, run);
    if (status == CAIRN_OK)
        status = choose_length(&prefix);
    if (status == CAIRN_OK)
        status = workload_open(&prefix.workload);
    if (status == CAIRN_OK)
        status = plan(&prefix);
    if (status == CAIRN_OK && !settings.restore_only)
        status = store(&prefix);
    if (status == CAIRN_OK && !settings.store_only)
        status = restore(&prefix);
    if (status == CAIRN_OK)
        status = report(&prefix);
    for (size_t i = 0; i < STEP_COUNT; i++)
        samples_free(&prefix.steps[i].times);
    workload_free(&prefix.workload);
    return status;
}

const struct command PREFIX_COMMAND = {
    .name = "prefix",
    .usage = "--layout LAYOUT [--tokens N] [--segments N] [--store-only | --restore-only]",
    .summary = "Store and restore one long prefix, and compare the restore with memcpy",
    .details = "The prefix is every block, and the snapshots at its last boundary.",
    .example = "cairn-bench prefix --layout layouts/qwen3-next-80b.json",
    .options = OPTIONS,
    .run = run_prefix,
};
