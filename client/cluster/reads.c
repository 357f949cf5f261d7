/* Gets and queries in a cluster. What only an unreachable member has is a miss. */
#include "base/clock.h"
#include "client/cluster/admission.h"
#include "client/cluster/known_forks.h"
#include "client/cluster/locate_objects.h"
#include "client/cluster/missing_members.h"
#include "client/cluster/operations.h"

enum cairn_status cluster_query(struct call *call, const struct batch_args *request)
{
    if (request->count == 0)
        return CAIRN_OK;
    if (request->op == OP_DELETE)
        return cluster_delete(call, request);
    struct fanout fanout;
    struct object_search search;
    bool has_memory = search_begin(&search, request, request->op);
    search.hold_ms = call->options.hold_ms;
    enum cairn_status status = fanout_begin(&fanout, call, request->cache);
    if (status == CAIRN_OK && !has_memory)
        status = FAIL_NO_MEMORY(&call->error);
    /* The hold may have been taken by chain and be released by key, which leads elsewhere. */
    if (status == CAIRN_OK && request->op == OP_RELEASE)
        fanout_add_first(&fanout, fanout.view->serving_count);
    if (status == CAIRN_OK)
        status = search_run(&search, &fanout);
    if (status == CAIRN_OK && request->op == OP_STAT)
        status = report_missing_members(&fanout, true);
    if (status == CAIRN_OK)
        search_report(&search, call);
    search_end(&search);
    fanout_end(&fanout);
    return status;
}

/* A member that has answered. */
struct get_source {
    struct subrequest *sub;
    const struct weighted_id *weighted_id;
    size_t object_count;
};

static int compare_sources(const void *left, const void *right, void *key)
{
    const struct get_source *a = left;
    const struct get_source *b = right;
    if (a->object_count != b->object_count)
        return a->object_count > b->object_count ? -1 : 1;
    return rendezvous_precedes(b->weighted_id, a->weighted_id, *(uint64_t *)key) -
           rendezvous_precedes(a->weighted_id, b->weighted_id, *(uint64_t *)key);
}

/* The one with the most objects comes first, so that a whole hit is read from one server. */
static size_t rank_sources(const struct fanout *fanout, const struct batch_args *request,
                           uint64_t random, struct get_source *sources)
{
    uint32_t last_token = 0;
    for (size_t i = 0; i < request->count; i++)
        last_token = MAX(last_token, request->objects[i].end_token);
    const struct layout *layout = request->cache->layout;
    uint64_t key = request->chain ? read_key(layout, request->chain, last_token, random) : random;
    size_t count = 0;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status != CAIRN_OK)
            continue;
        sources[count] =
            (struct get_source){.sub = sub, .weighted_id = &fanout->view->weighted_ids[sub->slot]};
        for (size_t i = 0; i < request->count; i++)
            sources[count].object_count += sub->marks[i] == MARK_PRESENT;
        count++;
    }
    qsort_r(sources, count, sizeof *sources, compare_sources, &key);
    return count;
}

/* What nobody has goes to the first source all the same, which gives the refusal or the miss. */
static bool choose_sources(const struct batch_args *request, const struct get_source *sources,
                           size_t count, bool is_first_try)
{
    bool has_chosen = false;
    for (size_t i = 0; i < request->count; i++) {
        struct subrequest *sub = NULL;
        for (size_t k = 0; request->objects[i].status != CAIRN_OK && !sub && k < count; k++) {
            if (sources[k].sub->status == CAIRN_OK && sources[k].sub->marks[i] == MARK_PRESENT)
                sub = sources[k].sub;
        }
        if (sub || is_first_try)
            has_chosen |= subrequest_assign(sub ? sub : sources->sub, request, i);
    }
    return has_chosen;
}

static enum cairn_status read_from(struct fanout *fanout, struct transfer_args *args,
                                   const struct get_source *sources, size_t count, bool is_first)
{
    struct call *call = fanout->call;
    while (choose_sources(&args->request, sources, count, is_first)) {
        is_first = false;
        run_admitted(fanout, PATIENCE_FULL, move_chosen, args);
        for (size_t k = 0; k < count; k++) {
            const struct subrequest *sub = sources[k].sub;
            bool has_failed = sub->status != CAIRN_OK && sub->status != CAIRN_UNAVAILABLE;
            if (has_failed || (sub->status == CAIRN_OK && call->error.text[0] == '\0'))
                call->error = sub->error;
            if (has_failed)
                return sub->status;
        }
    }
    return CAIRN_OK;
}

/* Makes missing again what a member had, but has not delivered. Returns whether there is any. */
static bool reopen_lost(struct object_search *search)
{
    bool has_lost = false;
    for (size_t i = 0; i < search->request.count; i++) {
        enum cairn_status status = search->request.objects[i].status;
        if (search->statuses[i] == CAIRN_OK && (status == CAIRN_MISS || status == CAIRN_PENDING)) {
            search->statuses[i] = CAIRN_MISS;
            has_lost = true;
        }
    }
    return has_lost;
}

static enum cairn_status find_and_read(struct fanout *fanout, struct transfer_args *args,
                                       struct object_search *search, struct get_source *sources)
{
    const struct batch_args *request = &args->request;
    bool may_fork = request->chain && view_has_hot_forks(fanout->view);
    uint64_t random = monotonic_ns();
    if (may_fork) {
        struct candidate_search candidates =
            forks_begin_search(fanout->call, fanout->view, request->cache->layout, request->chain);
        random = candidates.random;
        search_hit(search, fanout, &candidates);
    }
    enum cairn_status status = (may_fork ? search_rest : search_run)(search, fanout);
    if (status == CAIRN_OK)
        status =
            read_from(fanout, args, sources, rank_sources(fanout, request, random, sources), true);
    /* A copy can be evicted at any time, and the member with the lookup's hold was perhaps not
     * asked. */
    if (status == CAIRN_OK && may_fork && reopen_lost(search) &&
        search_rest(search, fanout) == CAIRN_OK)
        status =
            read_from(fanout, args, sources, rank_sources(fanout, request, random, sources), false);
    if (status == CAIRN_OK)
        batch_end(request, CAIRN_MISS);
    return status;
}

enum cairn_status cluster_get(struct fanout *fanout, struct transfer_args *args)
{
    struct object_search search;
    struct get_source *sources = calloc(fanout->view->count, sizeof *sources);
    enum cairn_status status = search_begin(&search, &args->request, OP_EXISTS) && sources
                                   ? find_and_read(fanout, args, &search, sources)
                                   : FAIL_NO_MEMORY(&fanout->call->error);
    search_end(&search);
    free(sources);
    return status;
}
