/* cairn-bench spread: what a trace would do to a cluster of any size. */
#include "base/text.h"
#include "cluster/url.h"
#include "tools/bench/commands.h"
#include "tools/bench/spread_model.h"
#include "tools/common/output.h"

static struct {
    uint64_t servers;
    uint64_t ram_bytes;
    uint64_t seed;
} settings;

static const struct cli_option OPTIONS[] = {
    ENGINE_OPTIONS,
    {"--servers", "N", "The cluster's size", .initial = "4", .count = &settings.servers,
     .most = MEMBERS_MAX},
    {"--ram", "SIZE", "Of each server (required)", .bytes = &settings.ram_bytes},
    {"--seed", "N", "Gives the servers other ids", .initial = "1", .count = &settings.seed,
     .most = INT64_MAX},
    {0},
};

static enum cairn_status report(struct invocation *run, const struct spread *spread,
                                const struct simulation_outcome *alone)
{
    double hit_rate = (double)spread->served_tokens / (double)spread->prompt_tokens;
    double rate_alone = (double)alone->served_tokens / (double)alone->prompt_tokens;
    /* clang-format off */
    if (run->json)
        return output_json(run, json_pack("{sI sf sf sf sf sf sf sI sf sf sf sf}",
                                          "servers", (json_int_t)settings.servers,
                                          "token_hit_rate", hit_rate,
                                          "token_hit_rate_of_one_server", rate_alone,
                                          "most_held", spread->most_held,
                                          "most_served", spread->most_served,
                                          "copied_share", spread->copied_share,
                                          "mean_fan_out", spread->mean_fan_out,
                                          "most_fan_out", (json_int_t)spread->most_fan_out,
                                          "lost_to_join", spread->lost_to_join,
                                          "lost_to_leave", spread->lost_to_leave,
                                          "most_keys", spread->most_keys,
                                          "keys_moved_by_join", spread->keys_moved_by_join));
    /* clang-format on */
    printf("token hit rate  %.1f%%, and %.1f%% on one server with all the RAM\n", 100 * hit_rate,
           100 * rate_alone);
    printf("most over mean  %.2f held, %.2f served\n", spread->most_held, spread->most_served);
    printf("copied prefixes %.1f%% of the bytes written\n", 100 * spread->copied_share);
    printf("a lookup asks   %.1f servers, at most %zu\n", spread->mean_fan_out,
           spread->most_fan_out);
    printf("hits lost       %.2f%% when a server joins, %.2f%% when one leaves\n",
           100 * spread->lost_to_join, 100 * spread->lost_to_leave);
    printf("bare keys       most over mean %.2f; a server that joins takes %.2f%%\n",
           spread->most_keys, 100 * spread->keys_moved_by_join);
    return CAIRN_OK;
}

static enum cairn_status compare(struct invocation *run, struct simulation *simulation)
{
    struct spread spread;
    struct simulation_outcome alone;
    enum cairn_status status =
        simulate_spread(simulation, settings.servers, settings.seed, &spread);
    simulation->ram_bytes *= settings.servers;
    if (status == CAIRN_OK)
        status = simulate(simulation, &alone);
    return status == CAIRN_OK ? report(run, &spread, &alone) : status;
}

static enum cairn_status run_spread(struct invocation *run)
{
    struct engine engine;
    struct simulation simulation = {.engine = &engine, .ram_bytes = settings.ram_bytes};
    if (settings.ram_bytes < SIMULATED_BYTES_MIN || settings.ram_bytes > SIMULATED_BYTES_MAX)
        return MISUSE(run, "--ram must give each server's size, from 64KiB to 1024TiB");
    enum cairn_status status = engine_create(&engine, run);
    if (status == CAIRN_OK)
        status = compare(run, &simulation);
    engine_free(&engine);
    return status;
}

const struct command SPREAD_COMMAND = {
    .name = "spread",
    .usage = "TRACE... --layout LAYOUT --ram SIZE [--servers N] [--snapshot-tokens N] [--limit N] "
             "[--seed N]",
    .operands_least = 1,
    .operands_most = SIZE_MAX,
    .summary = "Simulate a cluster on a trace: hit rate, balance, copies and fan-out",
    .details = "Needs no server: it runs the real placement and stores, without payloads.",
    .example = "cairn-bench spread trace.jsonl --layout layouts/qwen3-next-80b.json --ram 64GiB "
               "--servers 256",
    .options = OPTIONS,
    .run = run_spread,
};
