/*
 * Deletes, purges and pins, which must reach every member or say that they could not. A put or a
 * drain may be copying an object from a member that a removal has not reached yet to one that it
 * has passed. So a second round voids or removes the copy. It runs even if the first has found
 * nothing, since the source may have dropped the object by then.
 */
#include "base/json.h"
#include "client/cluster/absences.h"
#include "client/cluster/discovery.h"
#include "client/cluster/locate_objects.h"
#include "client/cluster/missing_members.h"
#include "client/cluster/operations.h"
#include "client/cluster/probe_chain.h"
#include "client/single/operations.h"

/* Puts of other clients, begun after the call, could keep it going for ever. */
#define ROUNDS_MAX 3

struct removal {
    struct cairn_cache *cache; /* without one, `remove` itself fills in the probe's newest join */
    subrequest_fn *remove;
    void *context;
    atomic_bool *has_removed; /* `remove` sets it if it has found anything */
    bool is_of_pins;          /* it has one round, since a second unpin would undo other pins */
    bool is_unpin;
};

struct removal_round {
    const struct removal *removal;
    struct probe_request request;
};

static enum cairn_status remove_at(struct call *call, struct subrequest *sub, void *context)
{
    struct removal_round *round = context;
    call->boot_id = sub->peers->boot_id;
    enum cairn_status status =
        confirm_removal(call, round->removal->remove(call, sub, round->removal->context));
    return status == CAIRN_OK && sub->cache ? probe_member(call, sub, &round->request) : status;
}

static enum cairn_status unpin_if_draining(struct call *call, struct subrequest *sub, void *context)
{
    struct removal_round *round = context;
    call->boot_id = sub->peers->boot_id;
    enum cairn_status status = probe_member(call, sub, &round->request);
    return status == CAIRN_OK && member_is_draining(sub)
               ? round->removal->remove(call, sub, round->removal->context)
               : status;
}

static enum cairn_status unpin_at_serving(struct call *call, struct subrequest *sub, void *context)
{
    enum cairn_status status = remove_at(call, sub, context);
    return status == CAIRN_OK && member_is_draining(sub)
               ? FAIL(&call->error, CAIRN_INCOMPLETE,
                      "its drain has just begun, and may have moved the pin; repeat this")
               : status;
}

/* The draining members go first, so that no drain moves the pin to a member that has had its turn
 * (copy/pins.c). */
static void unpin_in_order(struct fanout *fanout, struct removal_round *round)
{
    fanout_run(fanout, PATIENCE_FULL, unpin_if_draining, round);
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = sub->status == CAIRN_OK && sub->probe && !member_is_draining(sub);
    fanout_run(fanout, PATIENCE_FULL, unpin_at_serving, round);
}

static enum cairn_status fail_for_absence(const struct comparison *comparison)
{
    struct absence first = {0};
    struct absence absence;
    size_t missed = 0;
    size_t reached = 0;
    for (size_t cursor = 0; absences_next(comparison, &cursor, &absence);)
        first = missed++ == 0 ? absence : first;
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        if (!answer_of_member(sub))
            continue;
        if (sub->status == CAIRN_OK)
            reached++;
        else if (missed++ == 0)
            first = (struct absence){.id = sub->member->record.id, .reason = sub->error.text};
    }
    if (missed == 0)
        return reached > 0 ? CAIRN_OK : fanout_all(&comparison->fanout);
    bool has_address = strstr(first.reason, first.peer.address) != NULL;
    return FAIL(&comparison->fanout.call->error, reached > 0 ? CAIRN_INCOMPLETE : CAIRN_UNAVAILABLE,
                "%zu of %zu members could not be reached, first %s (%s%s%s); repeat this once they "
                "are back, or forgotten with cairnctl members --forget",
                missed, missed + reached, member_id_format(first.id).text,
                has_address ? "" : first.peer.address, has_address ? "" : ": ", first.reason);
}

/* A failure that waiting would not cure. Any server may have the address of an unnamed member. */
static enum cairn_status find_refusal(const struct comparison *comparison, struct error *error)
{
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        const struct peers_answer *answer = answer_of_member(sub);
        if (sub->status != CAIRN_OK && !status_is_absence(sub->status) &&
            (answer || sub->slot < comparison->named_count)) {
            *error = sub->error;
            return sub->status;
        }
        const struct subrequest *first =
            answer ? comparison_find_server(comparison, answer->id) : NULL;
        if (first && first->peers->boot_id != answer->boot_id)
            return FAIL(error, CAIRN_INCOMPLETE,
                        "%s and %s have the same id, so one could be absent unnoticed; remove the "
                        "file MEMBER from the directory that is a copy, and restart its server",
                        member_label(first->member), member_label(sub->member));
    }
    return comparison->is_full
               ? FAIL(error, CAIRN_LIMIT,
                      "the servers know of more than %d members; forget those that are gone with "
                      "cairnctl members --forget",
                      PEERS_MAX)
               : CAIRN_OK;
}

/* It removes what it can, even if it must fail. */
static enum cairn_status remove_from_all(struct comparison *comparison,
                                         const struct removal *removal)
{
    struct fanout *fanout = &comparison->fanout;
    struct error refusal;
    comparison_record(comparison, PATIENCE_FULL);
    enum cairn_status status = find_refusal(comparison, &refusal);
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = answer_of_member(sub) && !status_is_absence(sub->status);
    fanout->cache = removal->cache;
    struct removal_round round = {.removal = removal, .request = {.view = fanout->view}};
    if (removal->is_unpin)
        unpin_in_order(fanout, &round);
    else
        fanout_run(fanout, PATIENCE_FULL, remove_at, &round);
    if (status == CAIRN_OK)
        status = find_refusal(comparison, &refusal);
    if (status != CAIRN_OK) {
        fanout->call->error = refusal;
        return status;
    }
    status = fail_for_absence(comparison);
    return status == CAIRN_UNAVAILABLE && call_check(fanout->call) != CAIRN_OK
               ? call_state(fanout->call)
               : status;
}

/* Clients that keep no lists tell the servers only of the newest member that they know in etcd. */
static enum cairn_status run_round(struct call *call, const struct removal *removal,
                                   uint64_t *unknown_join)
{
    struct comparison comparison;
    enum cairn_status status = comparison_begin(&comparison, call, NULL);
    *removal->has_removed = false;
    *unknown_join = 0;
    if (status == CAIRN_OK)
        status = comparison_ask_all(&comparison, PATIENCE_HALF);
    if (status == CAIRN_OK)
        status = absences_forget_crashed(&comparison);
    if (status == CAIRN_OK)
        status = remove_from_all(&comparison, removal);
    for (size_t i = 0; status == CAIRN_OK && i < comparison.fanout.count; i++) {
        const struct probe_answer *probe = comparison.fanout.subs[i].probe;
        uint64_t join = probe ? probe->survey.newest_join : 0;
        *unknown_join = MAX(*unknown_join, join > comparison.fanout.view->revision ? join : 0);
    }
    comparison_end(&comparison);
    return status;
}

/* It may run `remove` on a member several times. */
static enum cairn_status remove_everywhere(struct call *call, const struct removal *removal)
{
    uint64_t checked_join = 0;
    for (unsigned round = 1;; round++) {
        uint64_t unknown_join;
        enum cairn_status status = run_round(call, removal, &unknown_join);
        if (status != CAIRN_OK)
            return status;
        if (unknown_join > checked_join) {
            checked_join = unknown_join;
            if ((status = discovery_refresh(call)) == CAIRN_OK)
                continue;
            error_prefix(&call->error, "a server has joined that this client cannot learn of");
            return status == CAIRN_CANCELLED ? status : CAIRN_INCOMPLETE;
        }
        if (removal->is_of_pins || (round > 1 && !*removal->has_removed) || round >= ROUNDS_MAX)
            return CAIRN_OK;
    }
}

enum cairn_status cluster_delete(struct call *call, const struct batch_args *request)
{
    struct object_search search;
    struct removal removal = {.cache = request->cache,
                              .remove = search_member,
                              .context = &search,
                              .has_removed = &search.has_found};
    enum cairn_status status = search_begin(&search, request, OP_DELETE)
                                   ? remove_everywhere(call, &removal)
                                   : FAIL_NO_MEMORY(&call->error);
    if (status == CAIRN_OK)
        search_report(&search, call);
    search_end(&search);
    return status;
}

struct scope_change {
    const struct scope_args *change;
    bool is_dry_run;
    _Atomic uint64_t objects;
    _Atomic uint64_t bytes;
    atomic_bool is_known; /* the boundary, to any member */
    atomic_bool has_removed;
};

static enum cairn_status change_at(struct call *call, struct subrequest *sub, void *context)
{
    (void)sub;
    struct scope_change *state = context;
    struct scope_args change = *state->change;
    struct cairn_tally tally = {0};
    change.tally = &tally;
    call->options.flags |= state->is_dry_run ? CAIRN_DRY_RUN : 0;
    enum cairn_status status = server_change_scope(call, &change);
    if (status != CAIRN_OK)
        return status == CAIRN_MISS ? CAIRN_OK : status;
    state->is_known = true;
    state->objects += tally.objects;
    state->bytes += tally.bytes;
    if (change.op == OP_PURGE_SCOPE && tally.objects > 0)
        state->has_removed = true;
    return CAIRN_OK;
}

/* A count leaves out the members that cannot be reached. */
static enum cairn_status count_everywhere(struct call *call, const struct removal *dry_run,
                                          enum patience patience)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, dry_run->cache);
    if (status == CAIRN_OK) {
        fanout_add_first(&fanout, fanout.view->serving_count);
        fanout_run(&fanout, patience, dry_run->remove, dry_run->context);
        if ((status = fanout_all(&fanout)) == CAIRN_UNAVAILABLE)
            status = fanout_any(&fanout);
    }
    if (status == CAIRN_OK && call->options.flags & CAIRN_DRY_RUN)
        status = report_missing_members(&fanout, true);
    fanout_end(&fanout);
    return status;
}

static enum cairn_status count_scope(struct call *call, struct scope_change *state,
                                     enum patience patience)
{
    struct removal dry_run = {.cache = state->change->cache, .remove = change_at, .context = state};
    return count_everywhere(call, &dry_run, patience);
}

enum cairn_status cluster_change_scope(struct call *call, const struct scope_args *change)
{
    struct scope_change state = {.change = change,
                                 .is_dry_run = call->options.flags & CAIRN_DRY_RUN};
    enum cairn_status status = CAIRN_OK;
    /* So that what one member refuses is not done on the others. */
    if (change->op == OP_PIN && !state.is_dry_run)
        status = count_scope(call, &(struct scope_change){.change = change, .is_dry_run = true},
                             PATIENCE_FULL);
    if (change->op == OP_PURGE_SCOPE && change->scope == CAIRN_SCOPE_FROM && !state.is_dry_run &&
        count_scope(call, &(struct scope_change){.change = change, .is_dry_run = true},
                    PATIENCE_HALF) == CAIRN_INVALID)
        status = CAIRN_INVALID;
    if (status == CAIRN_OK)
        status = state.is_dry_run
                     ? count_scope(call, &state, PATIENCE_FULL)
                     : remove_everywhere(
                           call, &(struct removal){.cache = change->cache,
                                                   .remove = change_at,
                                                   .context = &state,
                                                   .has_removed = &state.has_removed,
                                                   .is_of_pins = change->op != OP_PURGE_SCOPE,
                                                   .is_unpin = change->op == OP_UNPIN});
    if (change->tally)
        *change->tally = (struct cairn_tally){.objects = state.objects, .bytes = state.bytes};
    if (status != CAIRN_OK)
        return status;
    call->error.text[0] = '\0';
    return state.is_known
               ? CAIRN_OK
               : FAIL(&call->error, CAIRN_MISS, "the layout has nothing at or after that boundary");
}

static enum cairn_status purge_at(struct call *call, struct subrequest *sub, void *context)
{
    struct scope_change *state = context;
    uint64_t deleted = 0;
    enum cairn_status status = server_purge(call, sub->cache, &deleted);
    state->objects += deleted;
    if (deleted > 0)
        state->has_removed = true;
    return status;
}

enum cairn_status cluster_purge(struct call *call, struct cairn_cache *cache, uint64_t *deleted)
{
    struct scope_change state = {0};
    enum cairn_status status =
        remove_everywhere(call, &(struct removal){.cache = cache,
                                                  .remove = purge_at,
                                                  .context = &state,
                                                  .has_removed = &state.has_removed});
    *deleted = state.objects;
    return status;
}

struct merged_purge {
    const struct report_args *purge;
    bool is_dry_run;
    atomic_bool has_removed;
    pthread_mutex_t mutex;
    json_t *layouts;          /* the sums of all members and rounds */
    VECTOR(uint64_t) counted; /* the members whose untagged objects are in them */
};

static json_t *find_layout_row(const json_t *layouts, const char *fingerprint)
{
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        if (strcmp(field_text(json_array_get(layouts, i), "fingerprint"), fingerprint) == 0)
            return json_array_get(layouts, i);
    }
    return NULL;
}

/* Each round finds the same untagged objects again. False without memory. */
static bool merge_purge(struct merged_purge *merged, uint64_t member, const json_t *layouts)
{
    static const char *const FIELDS[] = {"objects", "object_bytes", "untagged_objects",
                                         "untagged_prompts"};
    bool is_counted = false;
    VECTOR_FOREACH (id, &merged->counted)
        is_counted |= *id == member;
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        json_t *row = json_array_get(layouts, i);
        json_t *sum = find_layout_row(merged->layouts, field_text(row, "fingerprint"));
        if (!sum && json_array_append(merged->layouts, row) != 0)
            return false;
        for (size_t k = 0; sum && k < (is_counted ? 2 : COUNT_OF(FIELDS)); k++)
            json_integer_set(json_object_get(sum, FIELDS[k]),
                             (json_int_t)field_count(sum, FIELDS[k]) +
                                 (json_int_t)field_count(row, FIELDS[k]));
        if (!merged->is_dry_run && field_count(row, "objects") > 0)
            merged->has_removed = true;
    }
    return is_counted || VECTOR_PUSH(&merged->counted, member);
}

static enum cairn_status purge_tenant_at(struct call *call, struct subrequest *sub, void *context)
{
    struct merged_purge *merged = context;
    json_auto_t *layouts = NULL;
    if (!sub->probe && !(sub->probe = calloc(1, sizeof *sub->probe)))
        return FAIL_NO_MEMORY(&call->error);
    call->options.flags |= merged->is_dry_run ? CAIRN_DRY_RUN : 0;
    enum cairn_status status =
        fetch_tenant_purge(call, merged->purge, &layouts, &sub->probe->survey.newest_join);
    if (status != CAIRN_OK)
        return status;
    pthread_mutex_lock(&merged->mutex);
    bool is_merged = merge_purge(merged, sub->member->record.id, layouts);
    pthread_mutex_unlock(&merged->mutex);
    return is_merged ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
}

enum cairn_status cluster_purge_tenant(struct call *call, const struct report_args *purge)
{
    struct merged_purge merged = {.purge = purge,
                                  .is_dry_run = call->options.flags & CAIRN_DRY_RUN,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .layouts = json_array()};
    struct removal removal = {
        .remove = purge_tenant_at, .context = &merged, .has_removed = &merged.has_removed};
    enum cairn_status status = merged.is_dry_run ? count_everywhere(call, &removal, PATIENCE_FULL)
                                                 : remove_everywhere(call, &removal);
    VECTOR_FREE(&merged.counted);
    if (status == CAIRN_OK)
        call->error.text[0] = '\0';
    return deliver_json(call, status, merged.layouts, purge->json);
}
