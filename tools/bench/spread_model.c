/* A trace played against a cluster in this process. It takes the steps of client/cluster/, but
 * needs no arbiter, and its loads do not fade. */
#include "tools/bench/spread_model.h"

#include "base/xxh3.h"
#include "cluster/placement/choose_server.h"

#include <stdlib.h>

#define PROBED_REQUESTS 1000
#define PROBED_CHANGES 16
#define KEYS_PER_SERVER 1000

struct cluster_model {
    const struct simulation *simulation;
    uint64_t seed;
    size_t count;
    struct simulated_store *servers;
    struct weighted_id *weighted_ids; /* and room for one more, which has no store */
    size_t id_count;
    uint64_t copied_bytes;
};

struct survey_answers {
    struct candidate_states states;
    struct simulated_store *servers[CANDIDATES_MAX];
    struct lookup lookups[CANDIDATES_MAX];
};

static struct weighted_id id_numbered(const struct cluster_model *model, uint64_t number)
{
    return (struct weighted_id){.id = XXH3_64bits_withSeed(&number, sizeof number, model->seed),
                                .weight = 1};
}

static uint64_t load_of(const struct simulated_store *server)
{
    struct store_stats stats = store_stats(server->store);
    return load_of_traffic(stats.get_bytes, stats.put_bytes);
}

/* Returns how many servers were asked. A survey without a hold cannot fail. */
static size_t survey(const struct cluster_model *model, struct survey_answers *answers)
{
    const struct engine *engine = model->simulation->engine;
    const struct layout *layout = engine->workload.layout;
    struct candidate_states *states = &answers->states;
    struct candidates candidates;
    *states = (struct candidate_states){.layout = layout, .chain = &engine->chain};
    candidates_find(model->weighted_ids, model->id_count, &engine->chain, layout->unit_tokens,
                    &candidates);
    for (const struct candidate *at = candidates.all; at < candidates.all + candidates.count;
         at++) {
        if (at->slot >= model->count)
            continue;
        struct simulated_store *server = answers->servers[states->count] =
            &model->servers[at->slot];
        struct lookup *lookup = &answers->lookups[states->count];
        struct known_prefix known_prefix;
        store_survey(server->store, server->keyspace,
                     &(struct survey_question){.chain = &engine->chain,
                                               .limit_tokens = engine->limit_tokens},
                     lookup, &known_prefix, server->error);
        states->all[states->count++] =
            (struct candidate_state){.weighted_id = model->weighted_ids[at->slot],
                                     .anchor_tokens = at->anchor_tokens,
                                     .hit_tokens = lookup->hit.tokens,
                                     .known_prefix = known_prefix,
                                     .load_bytes = load_of(server),
                                     .capacity_bytes = model->simulation->ram_bytes};
    }
    return candidates.count;
}

static enum cairn_status copy(struct cluster_model *model, const struct survey_answers *answers,
                              size_t source, size_t home, const struct run *run)
{
    uint64_t before = store_stats(answers->servers[home]->store).put_bytes;
    enum cairn_status status = CAIRN_OK;
    for (int write = 0; status == CAIRN_OK && write <= 1; write++) {
        struct simulated_store *server = answers->servers[write ? home : source];
        workload_plan_runs(&model->simulation->engine->workload, run, 1);
        status = simulated_store_move_planned(server, write);
    }
    model->copied_bytes += store_stats(answers->servers[home]->store).put_bytes - before;
    return status;
}

/* The engine has put all that follows its hit. */
static enum cairn_status gather(struct cluster_model *model, const struct survey_answers *answers,
                                size_t source, size_t home)
{
    const struct layout *layout = answers->states.layout;
    const struct lookup *hit = &answers->lookups[source];
    const struct lookup *own = &answers->lookups[home];
    struct run runs[LAYOUT_GROUPS_MAX];
    size_t count = attention_runs(layout, own->hit.attention_tokens, hit->hit.tokens, runs);
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < count; i++)
        status = copy(model, answers, source, home, &runs[i]);
    for (size_t i = 0;
         status == CAIRN_OK && own->hit.tokens < hit->hit.tokens && i < hit->run_count; i++) {
        if (layout->groups[hit->runs[i].group].kind != GROUP_ATTENTION)
            status = copy(model, answers, source, home, &hit->runs[i]);
    }
    return status;
}

static enum cairn_status play_request(struct cluster_model *model, struct spread *spread)
{
    struct survey_answers answers;
    size_t fan_out = survey(model, &answers);
    spread->mean_fan_out += (double)fan_out;
    spread->most_fan_out = MAX(spread->most_fan_out, fan_out);
    size_t source = choose_best_hit(&answers.states);
    struct engine *engine = model->simulation->engine;
    struct hit hit;
    enum cairn_status status = simulated_store_restore(answers.servers[source], &hit);
    if (status != CAIRN_OK)
        return status;
    spread->served_tokens += hit.tokens;
    for (size_t i = 0; i < answers.states.count; i++)
        hit.attention_tokens = MAX(hit.attention_tokens, answers.lookups[i].hit.attention_tokens);
    status = engine_plan_stores(engine, hit.tokens, hit.attention_tokens);
    if (status != CAIRN_OK || engine->workload.planned.count == 0)
        return status;
    answers.states.all[source].load_bytes = load_of(answers.servers[source]);
    size_t home = choose_home(&answers.states);
    status = simulated_store_move_planned(answers.servers[home], true);
    return status == CAIRN_OK && home != source ? gather(model, &answers, source, home) : status;
}

static enum cairn_status play(struct cluster_model *model, struct spread *spread)
{
    const struct trace *trace = &model->simulation->engine->trace;
    enum cairn_status status = CAIRN_OK;
    size_t lookups = 0;
    for (size_t i = 0; status == CAIRN_OK && i < trace->requests.count; i++) {
        struct trace_request request = trace->requests.items[i];
        spread->prompt_tokens += request.tokens;
        if (!engine_begin_request(model->simulation->engine, &request))
            continue;
        lookups++;
        if ((status = play_request(model, spread)) != CAIRN_OK)
            trace_name_request(&request, model->servers->error);
    }
    spread->mean_fan_out /= (double)MAX(lookups, 1);
    return status;
}

static double over_mean(uint64_t most, uint64_t sum, size_t count)
{
    return sum > 0 ? (double)most * (double)count / (double)sum : 1;
}

static void measure_balance(const struct cluster_model *model, struct spread *spread)
{
    struct store_stats most = {0};
    struct store_stats sum = {0};
    for (size_t i = 0; i < model->count; i++) {
        struct store_stats stats = store_stats(model->servers[i].store);
        most.ram_bytes = MAX(most.ram_bytes, stats.ram_bytes);
        most.get_bytes = MAX(most.get_bytes, stats.get_bytes);
        sum.ram_bytes += stats.ram_bytes;
        sum.get_bytes += stats.get_bytes;
        sum.put_bytes += stats.put_bytes;
    }
    spread->most_held = over_mean(most.ram_bytes, sum.ram_bytes, model->count);
    spread->most_served = over_mean(most.get_bytes, sum.get_bytes, model->count);
    spread->copied_share = (double)model->copied_bytes / (double)MAX(sum.put_bytes, 1);
}

static double probe_hits(const struct cluster_model *model)
{
    const struct trace *trace = &model->simulation->engine->trace;
    uint64_t tokens = 0;
    for (size_t i = trace->requests.count - MIN(trace->requests.count, PROBED_REQUESTS);
         i < trace->requests.count; i++) {
        struct survey_answers answers;
        engine_begin_request(model->simulation->engine, &trace->requests.items[i]);
        survey(model, &answers);
        if (answers.states.count > 0)
            tokens += answers.states.all[choose_best_hit(&answers.states)].hit_tokens;
    }
    return (double)tokens;
}

static double lost_share(const struct cluster_model *model, double whole)
{
    return MAX(0, whole - probe_hits(model)) / MAX(whole, 1);
}

static void swap_with_last(struct cluster_model *model, size_t index)
{
    size_t last = model->count - 1;
    struct weighted_id weighted_id = model->weighted_ids[index];
    struct simulated_store server = model->servers[index];
    model->weighted_ids[index] = model->weighted_ids[last];
    model->servers[index] = model->servers[last];
    model->weighted_ids[last] = weighted_id;
    model->servers[last] = server;
}

static void measure_changes(struct cluster_model *model, struct spread *spread)
{
    double whole = probe_hits(model);
    size_t changes = MIN(model->count, PROBED_CHANGES);
    for (size_t i = 0; i < changes; i++) {
        model->weighted_ids[model->count] = id_numbered(model, model->count + i);
        model->id_count = model->count + 1;
        spread->lost_to_join += lost_share(model, whole) / (double)changes;
        swap_with_last(model, i);
        model->id_count = model->count - 1;
        spread->lost_to_leave += lost_share(model, whole) / (double)changes;
        swap_with_last(model, i);
    }
}

/* With the last server that has joined. */
static bool measure_keys(const struct cluster_model *model, struct spread *spread)
{
    uint64_t total = KEYS_PER_SERVER * model->count;
    uint64_t *owned = calloc(model->count, sizeof *owned);
    uint64_t most = 0;
    uint64_t moved = 0;
    for (uint64_t i = 0; owned && i < total; i++) {
        uint64_t key = placement_key((struct slice){(const uint8_t *)&i, sizeof i});
        size_t owner = rendezvous_owner(model->weighted_ids, model->count, key);
        owned[owner]++;
        most = MAX(most, owned[owner]);
        moved += rendezvous_precedes(&model->weighted_ids[model->count],
                                     &model->weighted_ids[owner], key);
    }
    spread->most_keys = over_mean(most, total, model->count);
    spread->keys_moved_by_join = (double)moved / (double)total;
    free(owned);
    return most > 0;
}

enum cairn_status simulate_spread(const struct simulation *simulation, size_t servers,
                                  uint64_t seed, struct spread *spread)
{
    struct error *error = &simulation->engine->workload.run->error;
    struct cluster_model model = {.simulation = simulation,
                                  .seed = seed,
                                  .servers = calloc(servers, sizeof *model.servers),
                                  .weighted_ids = calloc(servers + 1, sizeof *model.weighted_ids),
                                  .id_count = servers};
    enum cairn_status status =
        model.servers && model.weighted_ids ? CAIRN_OK : FAIL_NO_MEMORY(error);
    for (; status == CAIRN_OK && model.count < servers; model.count++) {
        model.weighted_ids[model.count] = id_numbered(&model, model.count);
        status = simulated_store_open(&model.servers[model.count], simulation);
    }
    *spread = (struct spread){0};
    if (status == CAIRN_OK && (status = play(&model, spread)) == CAIRN_OK) {
        measure_balance(&model, spread);
        measure_changes(&model, spread);
        status = measure_keys(&model, spread) ? CAIRN_OK : FAIL_NO_MEMORY(error);
    }
    for (size_t i = 0; i < model.count; i++)
        simulated_store_close(&model.servers[i]);
    free(model.servers);
    free(model.weighted_ids);
    return status;
}
