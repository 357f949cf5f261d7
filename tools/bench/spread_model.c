/*
 * A trace played against a cluster in this process. It takes the steps of client/cluster/, but
 * needs no arbiter, and its loads do not fade. One client looks a request up and another gets and
 * puts it, like an engine's scheduler and its worker. Each knows only the hot forks that servers
 * have told it of since its last restart.
 */
#include "tools/bench/spread_model.h"

#include "base/xxh3.h"
#include "cluster/placement/choose_server.h"

#include <stdlib.h>

#define PROBED_REQUESTS 1000
#define PROBED_CHANGES 16
#define KEYS_PER_SERVER 1000
#define REQUESTS_PER_RESTART 100 /* of one client */

struct model_server {
    struct simulated_store store;
    struct fork_table forks;
    uint64_t requests; /* that move no objects */
    uint64_t lookups;
};

struct cluster_model {
    const struct simulation *simulation;
    const struct fleet *fleet;
    size_t count;
    struct model_server *servers;
    struct weighted_id *weighted_ids; /* and room for one more, which has no store */
    size_t id_count;
    struct fork_table *clients;
    uint64_t draws;
    uint64_t copied_bytes;
};

struct survey_answers {
    struct candidate_search search;
    unsigned rounds;
    struct candidate_states states;
    struct model_server *servers[CANDIDATES_MAX];
    const struct candidate *candidates[CANDIDATES_MAX];
    struct lookup lookups[CANDIDATES_MAX];
};

static struct weighted_id id_numbered(const struct cluster_model *model, uint64_t number)
{
    return (struct weighted_id){
        .id = XXH3_64bits_withSeed(&number, sizeof number, model->fleet->seed), .weight = 1};
}

static uint64_t draw(struct cluster_model *model)
{
    model->draws++;
    return XXH3_64bits_withSeed(&model->draws, sizeof model->draws, ~model->fleet->seed);
}

static struct fork_table *any_client(struct cluster_model *model)
{
    return &model->clients[draw(model) % model->fleet->clients];
}

static uint64_t load_of(const struct simulated_store *server)
{
    struct store_stats stats = store_stats(server->store);
    return load_of_traffic(stats.get_bytes, stats.put_bytes);
}

/* A survey without a hold cannot fail. */
static void survey_candidate(const struct cluster_model *model, struct survey_answers *answers,
                             const struct candidate *candidate)
{
    const struct engine *engine = model->simulation->engine;
    struct candidate_states *states = &answers->states;
    struct model_server *server = answers->servers[states->count] =
        &model->servers[candidate->slot];
    struct lookup *lookup = &answers->lookups[states->count];
    struct known_prefix known_prefix;
    store_survey(
        server->store.store, server->store.keyspace,
        &(struct survey_question){.chain = &engine->chain, .limit_tokens = engine->limit_tokens},
        lookup, &known_prefix, server->store.error);
    server->requests++;
    answers->candidates[states->count] = candidate;
    states->all[states->count++] =
        (struct candidate_state){.weighted_id = model->weighted_ids[candidate->slot],
                                 .hit_tokens = lookup->hit.tokens,
                                 .known_prefix = known_prefix,
                                 .load_bytes = load_of(&server->store),
                                 .capacity_bytes = model->simulation->ram_bytes};
    if (model->fleet->ignores_hot_forks)
        return;
    struct hot_forks forks = hot_forks_detect(&known_prefix);
    fork_table_add(&server->forks, states->layout, states->chain, &forks);
    forks = fork_table_find(&server->forks, states->layout, states->chain);
    hot_forks_merge(&answers->search.forks, &forks);
}

static void survey(struct cluster_model *model, struct fork_table *client,
                   struct survey_answers *answers)
{
    const struct cairn_chain *chain = &model->simulation->engine->chain;
    const struct layout *layout = model->simulation->engine->workload.layout;
    struct candidate_search *search = &answers->search;
    *search = (struct candidate_search){.weighted_ids = model->weighted_ids,
                                        .server_count = model->id_count,
                                        .layout = layout,
                                        .chain = chain,
                                        .random = draw(model),
                                        .forks = fork_table_find(client, layout, chain)};
    answers->states = (struct candidate_states){.layout = layout, .chain = chain};
    for (answers->rounds = 0; candidate_search_next(search); answers->rounds++) {
        for (size_t i = search->asked_count; i < search->candidates.count; i++) {
            if (search->candidates.all[i].slot < model->count)
                survey_candidate(model, answers, &search->candidates.all[i]);
        }
    }
    for (size_t i = 0; i < answers->states.count; i++)
        answers->states.all[i].anchor_tokens = answers->candidates[i]->anchor_tokens;
    fork_table_add(client, layout, chain, &search->forks);
}

static enum cairn_status copy(struct cluster_model *model, const struct survey_answers *answers,
                              size_t source, size_t home, const struct run *run)
{
    uint64_t before = store_stats(answers->servers[home]->store.store).put_bytes;
    enum cairn_status status = CAIRN_OK;
    for (int write = 0; status == CAIRN_OK && write <= 1; write++) {
        struct simulated_store *server = &answers->servers[write ? home : source]->store;
        workload_plan_runs(&model->simulation->engine->workload, run, 1);
        status = simulated_store_move_planned(server, write);
    }
    model->copied_bytes += store_stats(answers->servers[home]->store.store).put_bytes - before;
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

/* A get asks the specific candidates, and the others only if those lack a part of the hit. It reads
 * from the first that has all. Returns the number of candidates if none has. */
static size_t find_source(const struct survey_answers *answers, uint32_t hit_tokens)
{
    const struct candidate_states *states = &answers->states;
    uint64_t key = read_key(states->layout, states->chain, hit_tokens, answers->search.random);
    size_t best = states->count;
    for (int is_specific = 1; is_specific >= 0 && best == states->count; is_specific--) {
        for (size_t i = 0; i < states->count; i++) {
            if (candidate_is_specific(&answers->search, answers->candidates[i]) != is_specific)
                continue;
            answers->servers[i]->requests += hit_tokens > 0;
            if (states->all[i].hit_tokens >= hit_tokens &&
                (best == states->count || rendezvous_precedes(&states->all[i].weighted_id,
                                                              &states->all[best].weighted_id, key)))
                best = i;
        }
    }
    return best;
}

static void count_lookup(const struct survey_answers *answers, struct spread *spread)
{
    spread->mean_fan_out += (double)answers->states.count;
    spread->most_fan_out = MAX(spread->most_fan_out, answers->states.count);
    spread->second_round_share += answers->rounds > 1;
    for (size_t i = 0; i < answers->states.count; i++)
        answers->servers[i]->lookups++;
}

static enum cairn_status put(struct cluster_model *model, const struct survey_answers *answers)
{
    const struct candidate_states *states = &answers->states;
    for (size_t i = 0; i < states->count; i++)
        fork_table_add(&answers->servers[i]->forks, states->layout, states->chain,
                       &answers->search.forks);
    answers->servers[choose_arbiter(states)]->requests++;
    size_t source = choose_best_hit(states);
    size_t home = choose_home(states);
    enum cairn_status status = simulated_store_move_planned(&answers->servers[home]->store, true);
    return status == CAIRN_OK && home != source ? gather(model, answers, source, home) : status;
}

static enum cairn_status play_request(struct cluster_model *model, struct spread *spread)
{
    struct survey_answers answers;
    survey(model, any_client(model), &answers);
    count_lookup(&answers, spread);
    size_t best = choose_best_hit(&answers.states);
    struct model_server *server = answers.servers[best];
    uint32_t hit_tokens = answers.states.all[best].hit_tokens;
    uint32_t attention_tokens = 0;
    for (size_t i = 0; i < answers.states.count; i++)
        attention_tokens = MAX(attention_tokens, answers.lookups[i].hit.attention_tokens);

    survey(model, any_client(model), &answers);
    size_t source = find_source(&answers, hit_tokens);
    if (hit_tokens > 0 && source < answers.states.count)
        server = answers.servers[source];
    struct hit hit;
    enum cairn_status status = simulated_store_restore(&server->store, &hit);
    if (status != CAIRN_OK)
        return status;
    spread->served_tokens += hit.tokens;
    struct engine *engine = model->simulation->engine;
    status = engine_plan_stores(engine, hit.tokens, attention_tokens);
    for (size_t i = 0; i < answers.states.count; i++)
        answers.states.all[i].load_bytes = load_of(&answers.servers[i]->store);
    return status == CAIRN_OK && engine->workload.planned.count > 0 ? put(model, &answers) : status;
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
        if (++lookups % REQUESTS_PER_RESTART == 0)
            fork_table_clear(any_client(model));
        if ((status = play_request(model, spread)) != CAIRN_OK)
            trace_name_request(&request, model->servers->store.error);
    }
    spread->mean_fan_out /= (double)MAX(lookups, 1);
    spread->second_round_share /= (double)MAX(lookups, 1);
    for (size_t i = 0; i < model->count; i++)
        spread->most_lookup_share = MAX(
            spread->most_lookup_share, (double)model->servers[i].lookups / (double)MAX(lookups, 1));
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
    uint64_t most_requests = 0;
    uint64_t requests = 0;
    for (size_t i = 0; i < model->count; i++) {
        struct store_stats stats = store_stats(model->servers[i].store.store);
        most_requests = MAX(most_requests, model->servers[i].requests);
        requests += model->servers[i].requests;
        most.ram_bytes = MAX(most.ram_bytes, stats.ram_bytes);
        most.get_bytes = MAX(most.get_bytes, stats.get_bytes);
        sum.ram_bytes += stats.ram_bytes;
        sum.get_bytes += stats.get_bytes;
        sum.put_bytes += stats.put_bytes;
    }
    spread->most_held = over_mean(most.ram_bytes, sum.ram_bytes, model->count);
    spread->most_served = over_mean(most.get_bytes, sum.get_bytes, model->count);
    spread->most_asked = over_mean(most_requests, requests, model->count);
    spread->copied_share = (double)model->copied_bytes / (double)MAX(sum.put_bytes, 1);
}

/* The tokens after the system prompt that clients find which have just started. */
static double probe_hits(struct cluster_model *model)
{
    const struct trace *trace = &model->simulation->engine->trace;
    uint64_t tokens = 0;
    for (size_t i = trace->requests.count - MIN(trace->requests.count, PROBED_REQUESTS);
         i < trace->requests.count; i++) {
        struct survey_answers answers;
        engine_begin_request(model->simulation->engine, &trace->requests.items[i]);
        struct fork_table client = {0};
        survey(model, &client, &answers);
        fork_table_clear(&client);
        uint32_t hit_tokens = answers.states.count > 0
                                  ? answers.states.all[choose_best_hit(&answers.states)].hit_tokens
                                  : 0;
        tokens += hit_tokens - MIN(hit_tokens, trace->head_tokens);
    }
    return (double)tokens;
}

static double lost_share(struct cluster_model *model, double whole)
{
    return MAX(0, whole - probe_hits(model)) / MAX(whole, 1);
}

static void swap_with_last(struct cluster_model *model, size_t index)
{
    size_t last = model->count - 1;
    struct weighted_id weighted_id = model->weighted_ids[index];
    struct model_server server = model->servers[index];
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

enum cairn_status simulate_spread(const struct simulation *simulation, const struct fleet *fleet,
                                  struct spread *spread)
{
    size_t servers = fleet->servers;
    struct error *error = &simulation->engine->workload.run->error;
    struct cluster_model model = {.simulation = simulation,
                                  .fleet = fleet,
                                  .clients = calloc(fleet->clients, sizeof *model.clients),
                                  .servers = calloc(servers, sizeof *model.servers),
                                  .weighted_ids = calloc(servers + 1, sizeof *model.weighted_ids),
                                  .id_count = servers};
    enum cairn_status status =
        model.servers && model.weighted_ids && model.clients ? CAIRN_OK : FAIL_NO_MEMORY(error);
    for (; status == CAIRN_OK && model.count < servers; model.count++) {
        model.weighted_ids[model.count] = id_numbered(&model, model.count);
        status = simulated_store_open(&model.servers[model.count].store, simulation);
    }
    *spread = (struct spread){0};
    if (status == CAIRN_OK && (status = play(&model, spread)) == CAIRN_OK) {
        measure_balance(&model, spread);
        measure_changes(&model, spread);
        status = measure_keys(&model, spread) ? CAIRN_OK : FAIL_NO_MEMORY(error);
    }
    for (size_t i = 0; i < model.count; i++) {
        simulated_store_close(&model.servers[i].store);
        fork_table_clear(&model.servers[i].forks);
    }
    for (size_t i = 0; model.clients && i < fleet->clients; i++)
        fork_table_clear(&model.clients[i]);
    free(model.clients);
    free(model.servers);
    free(model.weighted_ids);
    return status;
}
