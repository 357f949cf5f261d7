/*
 * Lookups in a cluster. Each candidate holds what it has of the chain. The client then tells the
 * best one to count the hit and the others to release their holds, and does not wait for their
 * replies.
 */
#include "client/cluster/operations.h"
#include "client/cluster/probe_chain.h"
#include "client/single/operations.h"
#include "client/single/rpc.h"

struct lookup_outcome {
    const struct lookup_args *lookup;
    const struct subrequest *winner;
};

static enum cairn_status post_outcome(struct call *call, struct subrequest *sub, void *context)
{
    const struct lookup_outcome *outcome = context;
    bool has_won = sub == outcome->winner;
    struct request_body body = {.fingerprint = sub->cache->layout->fingerprint,
                                .flags = LOOKUP_FLAG_HELD,
                                .hold_ms = lookup_hold_ms(&call->options),
                                .limit_tokens = outcome->lookup->limit_tokens,
                                .chain = *outcome->lookup->chain,
                                .engine_request = request_id_of(call->options.request_id),
                                .hold = sub->probe->lookup.hold};
    return rpc_post(call, has_won ? OP_LOOKUP : OP_RELEASE_HOLD, &body);
}

/* A get finds objects on any candidate, so the prompt can resume wherever one of them can. */
static void merge_resumable(const struct chain_probe *probed, struct probe_answer *best)
{
    for (size_t i = 0; i < probed->states.count; i++) {
        struct slice map = probed->subs[i]->probe->lookup.resumable;
        for (size_t byte = 0; byte < map.bytes; byte++)
            best->resumable[byte] |= map.data[byte];
    }
}

static enum cairn_status take_best(struct fanout *fanout, const struct chain_probe *probed,
                                   const struct lookup_args *lookup)
{
    struct lookup_outcome outcome = {.lookup = lookup,
                                     .winner = probed->subs[choose_best_hit(&probed->states)]};
    merge_resumable(probed, outcome.winner->probe);
    struct cairn_hit *hit = *lookup->hit =
        lookup_make_hit(lookup, &fanout->call->options, &outcome.winner->probe->lookup);
    if (!hit)
        return FAIL_NO_MEMORY(&fanout->call->error);
    for (size_t i = 0; i < probed->states.count; i++) {
        struct subrequest *sub = probed->subs[i];
        /* A put copies the blocks that another server has beyond the hit. */
        hit->attention_tokens = MAX(hit->attention_tokens, sub->probe->lookup.attention_tokens);
        sub->is_due = sub == outcome.winner || sub->probe->lookup.hold != 0;
    }
    if (!(fanout->call->options.flags & CAIRN_NO_USE))
        fanout_run(fanout, PATIENCE_POST, post_outcome, &outcome);
    return CAIRN_OK;
}

enum cairn_status cluster_lookup(struct call *call, const struct lookup_args *lookup)
{
    struct fanout fanout;
    struct chain_probe probed;
    enum cairn_status status = fanout_begin(&fanout, call, lookup->cache);
    if (status == CAIRN_OK)
        status = probe_chain(&probed, &fanout, PATIENCE_BRIEF, lookup->chain, lookup->limit_tokens,
                             lookup_hold_ms(&call->options), lookup_flags(&call->options));
    if (status == CAIRN_OK)
        status = take_best(&fanout, &probed, lookup);
    fanout_end(&fanout);
    return status;
}

static enum cairn_status release_at(struct call *call, struct subrequest *sub, void *hold)
{
    return server_release_hold(call, sub->cache, *(const uint64_t *)hold);
}

/* The hold of a member that cannot be reached serves nobody, and expires. */
enum cairn_status cluster_release_hold(struct call *call, struct cairn_cache *cache, uint64_t hold)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, cache);
    for (size_t slot = 0; status == CAIRN_OK && slot < fanout.view->count; slot++) {
        if (member_hold_tag(fanout.view->members[slot]) == hold >> 48)
            fanout_add(&fanout, slot);
    }
    if (status == CAIRN_OK) {
        fanout_run(&fanout, PATIENCE_BRIEF, release_at, &hold);
        status = fanout_all(&fanout);
    }
    fanout_end(&fanout);
    if (status != CAIRN_UNAVAILABLE)
        return status;
    call->error.text[0] = '\0';
    return CAIRN_OK;
}
