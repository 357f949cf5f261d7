/* The client's table of hot forks, and the requests that exchange them with the members. */
#include "client/cluster/known_forks.h"

#include "base/clock.h"
#include "client/single/rpc.h"

struct candidate_search forks_begin_search(const struct call *call, const struct cluster_view *view,
                                           const struct layout *layout,
                                           const struct cairn_chain *chain)
{
    struct cluster *cluster = cluster_of(call);
    struct candidate_search search = {.weighted_ids = view->weighted_ids,
                                      .server_count = view->serving_count,
                                      .layout = layout,
                                      .chain = chain,
                                      .random = monotonic_ns()};
    pthread_mutex_lock(&cluster->mutex);
    search.forks = fork_table_find(&cluster->forks, layout, chain);
    pthread_mutex_unlock(&cluster->mutex);
    return search;
}

void forks_remember(const struct call *call, const struct candidate_search *search)
{
    struct cluster *cluster = cluster_of(call);
    pthread_mutex_lock(&cluster->mutex);
    fork_table_add(&cluster->forks, search->layout, search->chain, &search->forks);
    pthread_mutex_unlock(&cluster->mutex);
}

struct fork_exchange {
    const struct fanout *fanout;
    const struct candidate_search *search;
    struct hot_forks news;
    struct hot_forks answers[CANDIDATES_MAX]; /* of the subrequests */
};

/* It opens no layout, since a member without the layout has no prompts that could fork. */
static enum cairn_status exchange_with(struct call *call, struct subrequest *sub, void *context)
{
    struct fork_exchange *exchange = context;
    const struct candidate_search *search = exchange->search;
    struct request_body body = {.fingerprint = search->layout->fingerprint,
                                .hot_forks = hot_forks_bytes(&exchange->news),
                                .chain = *search->chain};
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, NULL, OP_HOT_FORKS, &body);
    if (status != CAIRN_OK)
        return status;
    if (!hot_forks_parse(&exchange->answers[sub - exchange->fanout->subs], read_string(&rpc.reply),
                         search->layout, search->chain))
        reader_fail(&rpc.reply);
    return rpc_end(&rpc, call);
}

void forks_learn(const struct call *call, struct cluster_view *view, const struct layout *layout,
                 const struct cairn_chain *chain)
{
    if (!view_has_hot_forks(view))
        return;
    struct call copy = *call;
    struct fanout fanout;
    struct candidate_search search = forks_begin_search(call, view, layout, chain);
    struct fork_exchange exchange = {.fanout = &fanout, .search = &search};
    bool has_begun = fanout_begin_on(&fanout, &copy, view) == CAIRN_OK;
    while (has_begun && candidate_search_next(&search)) {
        fanout_add_all(&fanout, &search.candidates);
        fanout_run(&fanout, PATIENCE_BRIEF, exchange_with, &exchange);
        for (size_t i = search.asked_count; i < fanout.count; i++)
            hot_forks_merge(&search.forks, &exchange.answers[i]);
    }
    fanout_end(&fanout);
    forks_remember(call, &search);
}

void forks_teach(const struct call *call, struct cluster_view *view,
                 const struct candidate_search *search, const size_t *slots, size_t count)
{
    if (count == 0)
        return;
    struct call copy = *call;
    struct fanout fanout;
    if (fanout_begin_on(&fanout, &copy, view) == CAIRN_OK) {
        for (size_t i = 0; i < count; i++)
            fanout_add(&fanout, slots[i]);
        fanout_run(
            &fanout, PATIENCE_HALF, exchange_with,
            &(struct fork_exchange){.fanout = &fanout, .search = search, .news = search->forks});
    }
    fanout_end(&fanout);
}

void fanout_add_candidates(struct fanout *fanout, const struct layout *layout,
                           const struct cairn_chain *chain)
{
    struct candidate_search search = forks_begin_search(fanout->call, fanout->view, layout, chain);
    candidate_search_next(&search);
    fanout_add_all(fanout, &search.candidates);
}
