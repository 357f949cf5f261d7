/* Asks a chain's candidates what they have of it. */
#include "client/cluster/probe_chain.h"

#include "client/cluster/admission.h"
#include "client/cluster/known_forks.h"
#include "client/single/rpc.h"

static void read_answer(struct rpc *rpc, struct cairn_cache *cache, const struct request_body *body,
                        struct probe_answer *probe)
{
    const struct cairn_chain *chain = &body->chain;
    struct lookup_reply *lookup = &probe->lookup;
    read_lookup_reply(&rpc->reply, lookup);
    read_survey_reply(&rpc->reply, &probe->survey);
    probe->tracks_forks = body->flags & SURVEY_FLAG_HOT_FORKS;
    struct slice forks = probe->tracks_forks ? read_string(&rpc->reply) : (struct slice){0};
    if (!hot_forks_parse(&probe->forks, forks, cache->layout, chain))
        reader_fail(&rpc->reply);
    if (body->flags & LOOKUP_FLAG_EVERY_BOUNDARY)
        read_resumable(&rpc->reply, &lookup->resumable);
    probe->sequence = (struct server_sequence){.boot_id = rpc->conn->server.boot_id,
                                               .sequence = probe->survey.sequence};
    size_t bytes = MIN(lookup->empty_slots.bytes, sizeof probe->empty_slots);
    if (bytes > 0)
        memcpy(probe->empty_slots, lookup->empty_slots.data, bytes);
    lookup->empty_slots = (struct slice){probe->empty_slots, bytes};
    uint32_t furthest =
        MAX(probe->survey.known_prefix.tokens, MAX(lookup->tokens, lookup->attention_tokens));
    if (rpc->reply.failed || furthest > chain_tokens(chain, cache->layout->unit_tokens) ||
        !lookup_reply_fits(&(struct lookup_args){.cache = cache, .chain = chain}, lookup))
        reader_fail(&rpc->reply);
}

/* Moves the map out of a valid reply. An old member sends none, but its hit is a boundary. */
static void copy_resumable(const struct layout *layout, struct probe_answer *probe, size_t bytes)
{
    struct slice sent = probe->lookup.resumable;
    memset(probe->resumable, 0, bytes);
    if (sent.bytes > 0)
        memcpy(probe->resumable, sent.data,
               MIN(sent.bytes, resumable_bytes(layout, probe->lookup.tokens)));
    resumable_end_at(layout, probe->lookup.tokens, probe->resumable);
    probe->lookup.resumable = (struct slice){.data = probe->resumable, .bytes = bytes};
}

enum cairn_status probe_member(struct call *call, struct subrequest *sub, void *context)
{
    const struct probe_request *request = context;
    struct request_body body = {.chain = request->chain,
                                .flags = request->flags,
                                .limit_tokens = request->limit_tokens,
                                .hold_ms = request->hold_ms,
                                .hold_tag = member_hold_tag(sub->member),
                                .newest_join = request->view->newest_join};
    size_t map_bytes =
        request->flags & LOOKUP_FLAG_EVERY_BOUNDARY ? request->chain.count / 8 + 1 : 0;
    struct probe_answer *probe = realloc(sub->probe, sizeof *probe + map_bytes);
    if (!probe)
        return FAIL_NO_MEMORY(&call->error);
    sub->probe = probe;
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, sub->cache, OP_SURVEY, &body);
    if (status == CAIRN_UNSUPPORTED)
        error_prefix(&call->error, "it is too old to be part of a cluster");
    if (status != CAIRN_OK)
        return status;
    read_answer(&rpc, sub->cache, &body, probe);
    if (map_bytes > 0 && !rpc.reply.failed)
        copy_resumable(sub->cache->layout, probe, map_bytes);
    return rpc_end(&rpc, call);
}

static void collect_states(struct chain_probe *probed, const struct fanout *fanout)
{
    const struct candidates *candidates = &probed->search.candidates;
    struct candidate_states *states = &probed->states;
    states->count = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        struct subrequest *sub = &fanout->subs[i];
        if (sub->status != CAIRN_OK)
            continue;
        const struct survey_reply *reply = &sub->probe->survey;
        probed->subs[states->count] = sub;
        states->all[states->count++] =
            (struct candidate_state){.weighted_id = fanout->view->weighted_ids[sub->slot],
                                     .anchor_tokens = candidates->all[i].anchor_tokens,
                                     .hit_tokens = sub->probe->lookup.tokens,
                                     .known_prefix = reply->known_prefix,
                                     .load_bytes = reply->load_bytes,
                                     .capacity_bytes = reply->capacity_bytes};
    }
}

/* The subrequests are in the order of the candidates. */
static void ask_candidates(struct chain_probe *probed, struct fanout *fanout,
                           enum patience patience)
{
    struct candidate_search *search = &probed->search;
    while (candidate_search_next(search)) {
        fanout_add_all(fanout, &search->candidates);
        run_admitted(fanout, patience, probe_member, &probed->request);
        for (size_t i = search->asked_count; i < fanout->count; i++) {
            if (fanout->subs[i].status == CAIRN_OK)
                hot_forks_merge(&search->forks, &fanout->subs[i].probe->forks);
        }
    }
    forks_remember(fanout->call, search);
    collect_states(probed, fanout);
}

enum cairn_status probe_chain(struct chain_probe *probed, struct fanout *fanout,
                              enum patience patience, const struct cairn_chain *chain,
                              int64_t limit_tokens, uint32_t hold_ms, uint32_t flags)
{
    const struct cluster_view *view = fanout->view;
    const struct layout *layout = fanout->cache->layout;
    *probed = (struct chain_probe){
        .request = {.view = view,
                    .chain = *chain,
                    .limit_tokens = limit_tokens,
                    .hold_ms = hold_ms,
                    .flags = flags | (view_has_hot_forks(view) ? SURVEY_FLAG_HOT_FORKS : 0)},
        .search = forks_begin_search(fanout->call, view, layout, chain),
        .states = {.layout = layout, .chain = chain}};
    ask_candidates(probed, fanout, patience);
    return fanout_any(fanout);
}

void probe_chain_further(struct chain_probe *probed, struct fanout *fanout, enum patience patience)
{
    struct candidate_search *search = &probed->search;
    struct candidate_search fresh =
        forks_begin_search(fanout->call, fanout->view, search->layout, search->chain);
    hot_forks_merge(&search->forks, &fresh.forks);
    ask_candidates(probed, fanout, patience);
}

void probe_chain_teach_forks(const struct fanout *fanout, const struct chain_probe *probed)
{
    size_t slots[CANDIDATES_MAX];
    size_t count = 0;
    for (size_t i = 0; i < probed->states.count; i++) {
        struct probe_answer *answer = probed->subs[i]->probe;
        if (answer->tracks_forks && hot_forks_merge(&answer->forks, &probed->search.forks))
            slots[count++] = probed->subs[i]->slot;
    }
    forks_teach(fanout->call, fanout->view, &probed->search, slots, count);
}
