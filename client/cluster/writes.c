/*
 * Puts in a cluster. A put with a chain goes to one member, and a bare put to the owners of its
 * keys. For each member the put begins when that member is probed. Until then it is listed as
 * pending, so any delete of this client either finds it listed or comes after its beginning.
 */
#include "client/cluster/admission.h"
#include "client/cluster/copy_prefix.h"
#include "client/cluster/known_forks.h"
#include "client/cluster/locate_objects.h"
#include "client/cluster/operations.h"
#include "client/single/rpc.h"

/* How far a bare put looks down a key's order for a member that stays. */
#define OWNER_ROUNDS_MAX 4

static enum cairn_status propose(struct call *call, struct subrequest *sub, void *context)
{
    struct request_body *body = context;
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, sub->cache, OP_ASSIGN, body);
    if (status != CAIRN_OK)
        return status;
    body->id = read_u64(&rpc.reply);
    return rpc_end(&rpc, call);
}

/* All ranks ask one arbiter. If it does not answer, they agree only if they saw the same. NULL if
 * it was allowed to name any member, and has named one that has not been probed. */
static struct subrequest *ask_arbiter(struct fanout *fanout, const struct chain_probe *probed,
                                      bool allows_any)
{
    const struct candidate_states *states = &probed->states;
    struct subrequest *arbiter = probed->subs[choose_arbiter(states)];
    size_t proposed = choose_home(states);
    uint64_t ids[CANDIDATES_MAX];
    for (size_t i = 0; i < states->count; i++)
        ids[i] = states->all[i].weighted_id.id;
    allows_any &= arbiter->probe->tracks_forks;
    struct request_body body = {
        .id = ids[proposed],
        .member_ids = {(uint8_t *)ids, allows_any ? 0 : states->count * sizeof *ids},
        .chain = choose_new_part(states)};
    probe_chain_teach_forks(fanout, probed);
    if (states->count > 1)
        run_admitted_on(fanout, arbiter, PATIENCE_HALF, propose, &body);
    for (size_t i = 0; i < states->count; i++) {
        if (states->all[i].weighted_id.id == body.id)
            return probed->subs[i];
    }
    return allows_any && arbiter->status == CAIRN_OK ? NULL : probed->subs[proposed];
}

/* A fork may have become hot since this rank's probe, and another rank may have used it. */
static struct subrequest *agree_on_target(struct fanout *fanout, struct chain_probe *probed)
{
    struct subrequest *target = ask_arbiter(fanout, probed, true);
    if (target)
        return target;
    forks_learn(fanout->call, fanout->view, probed->states.layout, probed->states.chain);
    probe_chain_further(probed, fanout, PATIENCE_HALF);
    return ask_arbiter(fanout, probed, false);
}

static enum cairn_status put_chained(struct fanout *fanout, struct transfer_args *args)
{
    const struct batch_args *request = &args->request;
    struct chain_probe probed;
    enum cairn_status status =
        probe_chain(&probed, fanout, PATIENCE_HALF, request->chain, TOKENS_MAX, 0, 0);
    struct subrequest *target = status == CAIRN_OK ? agree_on_target(fanout, &probed) : NULL;
    pending_put_remove(&args->pending);
    if (!target)
        return status;
    for (size_t i = 0; i < request->count; i++) {
        if (!subrequest_assign(target, request, i))
            return FAIL_NO_MEMORY(&fanout->call->error);
    }
    status = run_admitted_on(fanout, target, PATIENCE_FULL, move_chosen, args);
    fanout->call->error = target->error;
    bool has_stored = false;
    uint32_t shard = 0;
    for (size_t i = 0; i < request->count; i++) {
        has_stored |= request->objects[i].status == CAIRN_OK;
        shard = MAX(shard, request->objects[i].shard);
    }
    /* The copy of the prefix must not bring back what a delete has taken since the put was called
     * for. */
    target->probe->sequence = pending_put_start(&args->pending, target->probe->sequence);
    if (status == CAIRN_OK && has_stored)
        copy_prefix(fanout, &probed, target, shard);
    return status;
}

/* Of the members that have answered, the first in the key's order, or NULL. */
static struct subrequest *first_for_key(const struct fanout *fanout, uint64_t key, bool may_drain)
{
    const struct weighted_id *weighted_ids = fanout->view->weighted_ids;
    struct subrequest *best = NULL;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status == CAIRN_OK && (may_drain || !member_is_draining(sub)) &&
            (!best ||
             rendezvous_precedes(&weighted_ids[sub->slot], &weighted_ids[best->slot], key)))
            best = sub;
    }
    return best;
}

/* The member that has the key already, so that the first put wins. Otherwise the one that will own
 * the key when the draining members have left. */
static struct subrequest *target_of_key(const struct fanout *fanout, size_t index, uint64_t key)
{
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status == CAIRN_OK && sub->marks && sub->marks[index] == MARK_PRESENT)
            return sub;
    }
    struct subrequest *staying = first_for_key(fanout, key, false);
    return staying ? staying : first_for_key(fanout, key, true);
}

/* Adds the members that would own the keys without those that have failed or are draining. Returns
 * whether any of them is new. */
static bool add_next_owners(struct fanout *fanout, const struct batch_args *request)
{
    const struct cluster_view *view = fanout->view;
    size_t asked = fanout->count;
    size_t count = view->serving_count;
    struct weighted_id *rest = asked < count ? reallocarray(NULL, count, sizeof *rest) : NULL;
    if (!rest)
        return false;
    memcpy(rest, view->weighted_ids, count * sizeof *rest);
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status != CAIRN_OK || member_is_draining(sub))
            rest[sub->slot].weight = 0;
    }
    count = 0;
    for (size_t slot = 0; slot < view->serving_count; slot++) {
        if (rest[slot].weight > 0)
            rest[count++] = rest[slot];
    }
    for (size_t i = 0; count < view->serving_count && i < request->count; i++) {
        size_t owner = rendezvous_owner(rest, count, object_key(request, &request->objects[i]));
        fanout_add(fanout, view_find(view, rest[owner].id));
    }
    free(rest);
    return fanout->count > asked;
}

static enum cairn_status ask_owners(struct fanout *fanout, struct transfer_args *args,
                                    struct object_search *search)
{
    const struct cluster_view *view = fanout->view;
    search_add_likely(search, fanout);
    /* A second member stands in for a dead owner, and learns of a new one for later deletes. */
    fanout_add(fanout, (fanout->subs->slot + (fanout->count == 1)) % view->serving_count);
    unsigned round = 0;
    do
        run_admitted(fanout, PATIENCE_HALF, probe_member, &(struct probe_request){.view = view});
    while (++round < OWNER_ROUNDS_MAX && fanout_any(fanout) == CAIRN_OK &&
           add_next_owners(fanout, &args->request));
    pending_put_remove(&args->pending);
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = sub->status == CAIRN_OK && view->serving_count > 1;
    run_admitted(fanout, PATIENCE_HALF, search_member, search);
    return fanout_any(fanout);
}

/* The readers of a large cluster may ask nobody but a key's owner. So an owner that is draining
 * gets the object too. It may retire at any time, and its failure is not the put's. */
static void put_on_draining_owners(struct fanout *fanout, struct transfer_args *args)
{
    const struct batch_args *request = &args->request;
    bool is_any_draining = false;
    FOR_EACH_SUBREQUEST (sub, fanout)
        is_any_draining |= sub->status == CAIRN_OK && member_is_draining(sub);
    if (!is_any_draining || fanout->view->serving_count <= SMALL_CLUSTER_MAX)
        return;
    for (size_t i = 0; i < request->count; i++) {
        uint64_t key = object_key(request, &request->objects[i]);
        struct subrequest *owner = first_for_key(fanout, key, true);
        if (member_is_draining(owner) && !member_is_draining(target_of_key(fanout, i, key)))
            subrequest_assign(owner, request, i);
    }
    run_admitted(fanout, PATIENCE_HALF, move_chosen, args);
}

static enum cairn_status put_bare(struct fanout *fanout, struct transfer_args *args)
{
    const struct batch_args *request = &args->request;
    struct call *call = fanout->call;
    struct object_search search;
    enum cairn_status status = search_begin(&search, request, OP_EXISTS)
                                   ? ask_owners(fanout, args, &search)
                                   : FAIL_NO_MEMORY(&call->error);
    search_end(&search);
    if (status == CAIRN_OK)
        put_on_draining_owners(fanout, args);
    for (size_t i = 0; status == CAIRN_OK && i < request->count; i++) {
        struct subrequest *target =
            target_of_key(fanout, i, object_key(request, &request->objects[i]));
        status = subrequest_assign(target, request, i) ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
    }
    if (status != CAIRN_OK)
        return status;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        sub->status = CAIRN_OK;
        sub->error.text[0] = '\0';
    }
    run_admitted(fanout, PATIENCE_FULL, move_chosen, args);
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (call->error.text[0] == '\0')
            call->error = sub->error;
    }
    return fanout_all(fanout);
}

enum cairn_status cluster_put(struct fanout *fanout, struct transfer_args *args)
{
    return (args->request.chain ? put_chained : put_bare)(fanout, args);
}
