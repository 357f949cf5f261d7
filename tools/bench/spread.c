/* cairn-bench spread: what a trace would do to a cluster of any size. */
#include "base/text.h"
#include "cluster/url.h"
#include "tools/bench/commands.h"
#include "tools/bench/spread_model.h"
#include "tools/common/output.h"

#define CLIENTS_MAX 100000

static struct fleet fleet;
static uint64_t ram_bytes;

static const struct cli_option OPTIONS[] = {
    ENGINE_OPTIONS,
    {"--servers", "N", "The cluster's size", .initial = "4", .count = &fleet.servers,
     .most = MEMBERS_MAX},
    {"--ram", "SIZE", "Of each server (required)", .bytes = &ram_bytes},
    {"--clients", "N", "Each of which learns of hot forks by itself", .initial = "256",
     .count = &fleet.clients, .most = CLIENTS_MAX},
    {"--no-hot-forks", NULL, "Place by anchors alone, as clients of 0.1 do",
     .flag = &fleet.ignores_hot_forks},
    {"--seed", "N", "Gives the servers other ids", .initial = "1", .count = &fleet.seed,
     .most = INT64_MAX},
    {0},
};

/* The tokens of --system-prompt are left out, since they would hide the rest. */
static double hit_rate_of(const struct trace *trace, uint64_t served_tokens, uint64_t prompt_tokens)
{
    uint64_t head_tokens = (uint64_t)trace->head_tokens * trace->requests.count;
    return (double)(served_tokens - MIN(served_tokens, head_tokens)) /
           (double)(prompt_tokens - head_tokens);
}

static enum cairn_status report(struct invocation *run, const struct trace *trace,
                                const struct spread *spread, const struct simulation_outcome *alone)
{
    double hit_rate = hit_rate_of(trace, spread->served_tokens, spread->prompt_tokens);
    double rate_alone = hit_rate_of(trace, alone->served_tokens, alone->prompt_tokens);
    /* clang-format off */
    if (run->json)
        return output_json(run, json_pack("{sI sf sf sf sf sf sf sf sI sf sf sf sf sf sf}",
                                          "servers", (json_int_t)fleet.servers,
                                          "token_hit_rate", hit_rate,
                                          "token_hit_rate_of_one_server", rate_alone,
                                          "most_held", spread->most_held,
                                          "most_served", spread->most_served,
                                          "most_asked", spread->most_asked,
                                          "copied_share", spread->copied_share,
                                          "mean_fan_out", spread->mean_fan_out,
                                          "most_fan_out", (json_int_t)spread->most_fan_out,
                                          "most_lookup_share", spread->most_lookup_share,
                                          "second_round_share", spread->second_round_share,
                                          "lost_to_join", spread->lost_to_join,
                                          "lost_to_leave", spread->lost_to_leave,
                                          "most_keys", spread->most_keys,
                                          "keys_moved_by_join", spread->keys_moved_by_join));
    /* clang-format on */
    printf("token hit rate  %.1f%%, and %.1f%% on one server with all the RAM\n", 100 * hit_rate,
           100 * rate_alone);
    printf("most over mean  %.2f held, %.2f served, %.2f asked\n", spread->most_held,
           spread->most_served, spread->most_asked);
    printf("copied prefixes %.1f%% of the bytes written\n", 100 * spread->copied_share);
    printf("a lookup asks   %.1f servers, at most %zu; %.1f%% take a second round\n",
           spread->mean_fan_out, spread->most_fan_out, 100 * spread->second_round_share);
    printf("one server gets up to %.1f%% of the lookups\n", 100 * spread->most_lookup_share);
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
    enum cairn_status status = simulate_spread(simulation, &fleet, &spread);
    simulation->ram_bytes *= fleet.servers;
    if (status == CAIRN_OK)
        status = simulate(simulation, &alone);
    return status == CAIRN_OK ? report(run, &simulation->engine->trace, &spread, &alone) : status;
}

static enum cairn_status run_spread(struct invocation *run)
{
    struct engine engine;
    struct simulation simulation = {.engine = &engine, .ram_bytes = ram_bytes};
    if (ram_bytes < SIMULATED_BYTES_MIN || ram_bytes > SIMULATED_BYTES_MAX)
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
