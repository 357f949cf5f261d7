/* Finds out which members have a call's objects, and moves each member's share. */
#include "client/cluster/locate_objects.h"

#include "client/cluster/admission.h"
#include "client/cluster/known_forks.h"
#include "client/cluster/probe_chain.h"
#include "client/single/operations.h"

bool search_begin(struct object_search *search, const struct batch_args *request, enum op op)
{
    *search = (struct object_search){.request = *request,
                                     .statuses = malloc(request->count + 1),
                                     .settled = calloc(request->count + 1, 1),
                                     .mutex = PTHREAD_MUTEX_INITIALIZER};
    search->request.op = op;
    if (op != OP_STAT)
        search->request.origins = NULL;
    if (search->statuses)
        memset(search->statuses, CAIRN_MISS, request->count);
    return search->statuses && search->settled;
}

void search_end(struct object_search *search)
{
    free(search->statuses);
    free(search->settled);
}

/* Some of a request's objects, copied, for one member. */
struct batch_share {
    struct batch_args request;
    size_t *indices;
    struct cairn_block *blocks;
};

static void share_free(struct batch_share *share)
{
    free(share->indices);
    free(share->blocks);
    free(share->request.objects);
    free(share->request.infos);
    free(share->request.origins);
}

/* Of the objects whose byte in `marks` is `wanted`. False without memory; free it in any case. */
static bool share_create(struct batch_share *share, const struct batch_args *args,
                         const uint8_t *marks, uint8_t wanted)
{
    size_t room = 1;
    for (size_t i = 0; i < args->count; i++)
        room += marks[i] == wanted;
    struct batch_args *request = &share->request;
    *share = (struct batch_share){.request = {.op = args->op,
                                              .cache = args->cache,
                                              .chain = args->chain,
                                              .tag = args->tag,
                                              .objects = calloc(room, sizeof *args->objects)},
                                  .indices = calloc(room, sizeof *share->indices)};
    if (!request->objects || !share->indices ||
        (args->blocks && !(request->blocks = share->blocks = calloc(room, sizeof *args->blocks))) ||
        (args->origins && !(request->origins = calloc(room, sizeof *args->origins))) ||
        (args->op == OP_STAT && !(request->infos = calloc(room, sizeof *args->infos))))
        return false;
    for (size_t i = 0; i < args->count; i++) {
        if (marks[i] != wanted)
            continue;
        share->indices[request->count] = i;
        if (share->blocks)
            share->blocks[request->count] = args->blocks[i];
        if (request->origins && args->op == OP_PUT)
            request->origins[request->count] = args->origins[i];
        request->objects[request->count] = args->objects[i];
        request->objects[request->count++].status = CAIRN_PENDING;
    }
    return true;
}

static bool has_marks(struct subrequest *sub, const struct batch_args *request)
{
    return sub->marks || (sub->marks = calloc(request->count + 1, 1));
}

/* Of several copies, one that is linked into the prefix tree says the most. */
static void merge_info(struct cairn_info *sum, const struct cairn_info *info, bool is_first)
{
    struct cairn_info before = is_first ? (struct cairn_info){0} : *sum;
    if (before.end_token == 0)
        *sum = *info;
    sum->flags = before.flags | info->flags;
    sum->gets = (uint32_t)MIN((uint64_t)before.gets + info->gets, UINT32_MAX);
}

/* Of several copies, the oldest time counts, and any tag that is known. */
static void merge_origin(struct cairn_origin *sum, const struct cairn_origin *origin, bool is_first)
{
    sum->tag = is_first ? origin->tag : MAX(sum->tag, origin->tag);
    sum->stored_at_s = is_first ? origin->stored_at_s : MIN(sum->stored_at_s, origin->stored_at_s);
}

static void merge(struct object_search *search, struct subrequest *sub,
                  const struct batch_share *share)
{
    for (size_t k = 0; k < share->request.count; k++) {
        size_t i = share->indices[k];
        enum cairn_status status = share->request.objects[k].status;
        bool is_first = search->statuses[i] != CAIRN_OK;
        if (status == CAIRN_OK && share->request.infos)
            merge_info(&search->request.infos[i], &share->request.infos[k], is_first);
        if (status == CAIRN_OK && share->request.origins)
            merge_origin(&search->request.origins[i], &share->request.origins[k], is_first);
        if (is_first && status != CAIRN_MISS)
            search->statuses[i] = (uint8_t)status;
        if (status == CAIRN_OK) {
            sub->marks[i] = MARK_PRESENT;
            search->has_found = true;
        }
    }
}

enum cairn_status search_member(struct call *call, struct subrequest *sub, void *context)
{
    struct object_search *search = context;
    struct batch_share share;
    call->options.hold_ms = search->hold_ms;
    enum cairn_status status = share_create(&share, &search->request, search->settled, false) &&
                                       has_marks(sub, &search->request)
                                   ? server_query(call, &share.request)
                                   : FAIL_NO_MEMORY(&call->error);
    if (status == CAIRN_OK) {
        pthread_mutex_lock(&search->mutex);
        merge(search, sub, &share);
        if (search->reason.text[0] == '\0')
            search->reason = call->error;
        pthread_mutex_unlock(&search->mutex);
    }
    share_free(&share);
    return status;
}

uint64_t object_key(const struct batch_args *request, const struct cairn_object *object)
{
    return placement_key(batch_hash(request, object));
}

void search_add_likely(const struct object_search *search, struct fanout *fanout)
{
    const struct batch_args *request = &search->request;
    const struct cluster_view *view = fanout->view;
    if (view->serving_count <= SMALL_CLUSTER_MAX) {
        fanout_add_first(fanout, view->serving_count);
    } else if (request->chain) {
        fanout_add_candidates(fanout, request->cache->layout, request->chain);
    } else {
        for (size_t i = 0; i < request->count && fanout->count < view->serving_count; i++)
            fanout_add(fanout, rendezvous_owner(view->weighted_ids, view->serving_count,
                                                object_key(request, &request->objects[i])));
    }
}

/* A blob is never put with a chain, so it lies with its owner unless that is down. */
static bool settle(struct object_search *search, bool have_all_answered)
{
    const struct layout *layout = search->request.cache->layout;
    bool is_any_left = false;
    for (size_t i = 0; i < search->request.count; i++) {
        uint32_t group = search->request.objects[i].group;
        bool is_blob = group < layout->group_count && layout->groups[group].kind == GROUP_BLOB;
        search->settled[i] = search->statuses[i] != CAIRN_MISS || (is_blob && have_all_answered);
        is_any_left |= !search->settled[i];
    }
    return is_any_left;
}

static bool has_found_all(const struct object_search *search)
{
    return !memchr(search->statuses, CAIRN_MISS, search->request.count);
}

/* A get follows a hit, so it can spare the servers that every prompt with its fork would ask. */
void search_hit(struct object_search *search, struct fanout *fanout,
                struct candidate_search *candidates)
{
    candidate_search_next(candidates);
    for (size_t i = 0; i < candidates->candidates.count; i++) {
        if (candidate_is_specific(candidates, &candidates->candidates.all[i]))
            fanout_add(fanout, candidates->candidates.all[i].slot);
    }
    run_admitted(fanout, PATIENCE_BRIEF, search_member, search);
    if (!has_found_all(search) && fanout->count < candidates->candidates.count) {
        fanout_add_all(fanout, &candidates->candidates);
        run_admitted(fanout, PATIENCE_BRIEF, search_member, search);
    }
    if (has_found_all(search))
        return;
    forks_learn(fanout->call, fanout->view, candidates->layout, candidates->chain);
    fanout_add_candidates(fanout, candidates->layout, candidates->chain);
    run_admitted(fanout, PATIENCE_BRIEF, search_member, search);
}

enum cairn_status search_run(struct object_search *search, struct fanout *fanout)
{
    search_add_likely(search, fanout);
    run_admitted(fanout, PATIENCE_BRIEF, search_member, search);
    return search_rest(search, fanout);
}

enum cairn_status search_rest(struct object_search *search, struct fanout *fanout)
{
    bool have_all_answered = true;
    FOR_EACH_SUBREQUEST (sub, fanout)
        have_all_answered &= sub->status == CAIRN_OK;
    if (fanout->count < fanout->view->serving_count && settle(search, have_all_answered)) {
        fanout_add_first(fanout, fanout->view->serving_count);
        run_admitted(fanout, PATIENCE_BRIEF, search_member, search);
    }
    return call_is_cancelled(fanout->call) ? call_check(fanout->call) : fanout_any(fanout);
}

void search_report(const struct object_search *search, struct call *call)
{
    for (size_t i = 0; i < search->request.count; i++) {
        search->request.objects[i].status = search->statuses[i];
        if (search->request.infos && search->statuses[i] != CAIRN_OK)
            search->request.infos[i] = (struct cairn_info){0};
        if (search->request.origins && search->statuses[i] != CAIRN_OK)
            search->request.origins[i] = (struct cairn_origin){0};
    }
    call->error = search->reason;
}

bool subrequest_assign(struct subrequest *sub, const struct batch_args *request, size_t index)
{
    if (!has_marks(sub, request))
        return false;
    sub->marks[index] = MARK_CHOSEN;
    sub->is_due = true;
    return true;
}

enum cairn_status move_chosen(struct call *call, struct subrequest *sub, void *context)
{
    struct transfer_args *args = context;
    struct batch_share share;
    if (!share_create(&share, &args->request, sub->marks, MARK_CHOSEN)) {
        share_free(&share);
        return FAIL_NO_MEMORY(&call->error);
    }
    struct transfer_args part = {.request = share.request, .gpus = args->gpus};
    if (args->request.op == OP_PUT)
        part.start = pending_put_start(&args->pending, sub->probe->sequence);
    enum cairn_status status = server_transfer(call, &part);
    for (size_t k = 0; k < share.request.count; k++) {
        args->request.objects[share.indices[k]].status = share.request.objects[k].status;
        args->request.objects[share.indices[k]].moved_bytes = share.request.objects[k].moved_bytes;
        sub->marks[share.indices[k]] = MARK_NONE;
    }
    share_free(&share);
    return status;
}
