/* The backend for a cluster: its start, its end and its table of operations. */
#include "client/cluster/cluster.h"

#include "base/system.h"
#include "client/cluster/admission.h"
#include "client/cluster/discovery.h"
#include "client/cluster/operations.h"
#include "client/single/operations.h"
#include "client/single/rpc.h"

static enum cairn_status ask_at(struct call *call, struct subrequest *sub, void *op)
{
    return rpc_call(call, sub->cache, *(const enum op *)op, NULL);
}

/* Every client asks the same few members. The others learn a layout at its first use there. */
static enum cairn_status ask_first(struct fanout *fanout, struct call *call,
                                   struct cairn_cache *cache, enum op op)
{
    enum cairn_status status = fanout_begin(fanout, call, cache);
    if (status != CAIRN_OK)
        return status;
    fanout_add_first(fanout, MIN(fanout->view->serving_count, SMALL_CLUSTER_MAX));
    fanout_run(fanout, PATIENCE_BRIEF, ask_at, &op);
    return fanout_any(fanout);
}

static enum cairn_status cluster_connect(struct call *call)
{
    struct fanout fanout;
    enum cairn_status status = ask_first(&fanout, call, NULL, OP_PING);
    fanout_end(&fanout);
    return status;
}

static enum cairn_status cluster_open(struct call *call, struct cairn_cache *cache)
{
    struct fanout fanout;
    enum cairn_status status = ask_first(&fanout, call, cache, OP_OPEN);
    for (size_t i = 0; i < fanout.count; i++) {
        if (fanout.subs[i].status == CAIRN_BAD_LAYOUT) {
            status = CAIRN_BAD_LAYOUT;
            call->error = fanout.subs[i].error;
        }
    }
    if (status == CAIRN_OK)
        admissions_refresh(&fanout, PATIENCE_BRIEF);
    fanout_end(&fanout);
    return status;
}

static enum cairn_status cluster_transfer(struct call *call, struct transfer_args *args)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, args->request.cache);
    if (status == CAIRN_OK)
        status = (args->request.op == OP_PUT ? cluster_put : cluster_get)(&fanout, args);
    fanout_end(&fanout);
    return status;
}

static int speed_rank(const struct subrequest *sub)
{
    if (sub->status != CAIRN_OK)
        return -1;
    const struct transport *transport = session_transport(&sub->member->client->sessions);
    return transport ? (int)transport->speed_rank : 0;
}

/* Runs on the answering member with the fastest transport. */
static enum cairn_status run_on_nearest(struct call *call, subrequest_fn *run, void *context)
{
    struct fanout fanout;
    enum cairn_status status = ask_first(&fanout, call, NULL, OP_PING);
    if (status == CAIRN_OK) {
        struct subrequest *nearest = fanout.subs;
        FOR_EACH_SUBREQUEST (sub, &fanout)
            nearest = speed_rank(sub) > speed_rank(nearest) ? sub : nearest;
        nearest->is_due = true;
        fanout_run(&fanout, PATIENCE_FULL, run, context);
        status = nearest->status;
        call->error = nearest->error;
    }
    fanout_end(&fanout);
    return status;
}

struct transport_question {
    const void *address;
    struct cairn_path *path;
};

static enum cairn_status explain_at(struct call *call, struct subrequest *sub, void *context)
{
    (void)sub;
    const struct transport_question *question = context;
    return server_explain_transport(call, question->address, question->path);
}

static enum cairn_status cluster_explain_transport(struct call *call, const void *address,
                                                   struct cairn_path *path)
{
    return run_on_nearest(call, explain_at,
                          &(struct transport_question){.address = address, .path = path});
}

static enum cairn_status lock_pool_at(struct call *call, struct subrequest *sub, void *context)
{
    (void)sub, (void)context;
    return server_lock_pool(call);
}

static enum cairn_status cluster_lock_pool(struct call *call)
{
    return run_on_nearest(call, lock_pool_at, NULL);
}

bool cluster_may_use_tls(const struct cluster_url *url)
{
    return url->kind == CLUSTER_ETCD || has_scheme(url->addresses, url->count, SCHEME_TLS);
}

/* Any member may turn out to be on this machine. For RDMA, only those known so far count. */
static bool may_use(struct backend *backend, enum scheme scheme)
{
    if (scheme != SCHEME_RDMA)
        return true;
    struct cluster *cluster = CONTAINER_OF(backend, struct cluster, backend);
    bool is_offered = has_scheme(cluster->url.addresses, cluster->url.count, SCHEME_RDMA);
    struct cluster_view *view = view_take(cluster);
    for (size_t i = 0; view && i < view->count; i++) {
        const struct member_record *record = &view->members[i]->record;
        is_offered |= has_scheme(record->addresses, record->address_count, SCHEME_RDMA);
    }
    view_return(cluster, view);
    return is_offered && has_nics();
}

static void add_stats(struct backend *backend, struct connection_stats *stats)
{
    struct cluster *cluster = CONTAINER_OF(backend, struct cluster, backend);
    struct member *member;
    pthread_mutex_lock(&cluster->mutex);
    LIST_FOREACH (member, &cluster->members, entry) {
        if (member->client)
            member->client->backend.ops->add_stats(&member->client->backend, stats);
    }
    pthread_mutex_unlock(&cluster->mutex);
}

static void destroy(struct backend *backend)
{
    struct cluster *cluster = CONTAINER_OF(backend, struct cluster, backend);
    discovery_stop(cluster);
    thread_pool_stop(&cluster->pool);
    view_return(cluster, cluster->view);
    view_return(cluster, cluster->extended);
    members_reap(cluster);
    free(cluster->known.peers);
    fork_table_clear(&cluster->forks);
    free(cluster->url.addresses);
    free(cluster);
}

static const struct backend_ops CLUSTER_OPS = {
    .connect = cluster_connect,
    .open = cluster_open,
    .lookup = cluster_lookup,
    .release_hold = cluster_release_hold,
    .query = cluster_query,
    .transfer = cluster_transfer,
    .flush = cluster_flush,
    .purge = cluster_purge,
    .purge_tenant = cluster_purge_tenant,
    .change_scope = cluster_change_scope,
    .change_pin = cluster_change_pin,
    .list = cluster_list,
    .read_removals = cluster_read_removals,
    .report = cluster_report,
    .members = cluster_members,
    .forget_member = cluster_forget_member,
    .explain_transport = cluster_explain_transport,
    .lock_pool = cluster_lock_pool,
    .await = cluster_await,
    .may_use = may_use,
    .add_stats = add_stats,
    .destroy = destroy,
};

enum cairn_status cluster_create(struct client_context *context, const struct cluster_url *url,
                                 struct backend **backend, struct error *error)
{
    struct cluster *cluster = malloc(sizeof *cluster);
    if (!cluster) {
        free(url->addresses);
        return FAIL_NO_MEMORY(error);
    }
    *cluster = (struct cluster){.backend = {.ops = &CLUSTER_OPS, .context = context},
                                .url = *url,
                                .mutex = PTHREAD_MUTEX_INITIALIZER};
    cond_init_monotonic(&cluster->changed);
    thread_pool_init(&cluster->pool, "cairn-fanout", POOL_THREADS_MAX);
    *backend = &cluster->backend;
    return discovery_start(cluster, error);
}
