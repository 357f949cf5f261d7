/* The backend that talks to one server: its start, its end and its table of operations. */
#include "base/clock.h"
#include "base/text.h"
#include "client/single/operations.h"
#include "client/single/rpc.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

static struct server_client *server_of_backend(struct backend *backend)
{
    return CONTAINER_OF(backend, struct server_client, backend);
}

static bool may_use(struct backend *backend, enum scheme scheme)
{
    return server_of_backend(backend)->sessions.dialer.addresses[0].scheme == scheme;
}

/* With a data connection, so that a missing RDMA device shows now and not at the first put. */
static enum cairn_status server_connect(struct call *call)
{
    struct client_connection *conn;
    enum cairn_status status =
        session_take(&server_of(call)->sessions, call,
                     may_use(call->backend, SCHEME_RDMA) ? USE_TRANSFER : USE_CONTROL, &conn);
    if (status == CAIRN_OK)
        session_return(conn);
    return status;
}

static enum cairn_status server_open(struct call *call, struct cairn_cache *cache)
{
    return rpc_call(call, cache, OP_OPEN, NULL);
}

static enum cairn_status server_forget_member(struct call *call, const char *text)
{
    (void)text;
    return FAIL(&call->error, CAIRN_INVALID, "give the address of the cluster, not a server's");
}

enum cairn_status server_explain_transport(struct call *call, const void *address,
                                           struct cairn_path *path)
{
    struct client_connection *conn;
    enum cairn_status status = session_take(&server_of(call)->sessions, call, USE_TRANSFER, &conn);
    if (status != CAIRN_OK)
        return status;
    struct error reason;
    const char *name =
        conn->transport->explain(&conn->session->state, conn, call, address, &reason);
    session_return(conn);
    bool is_copied = strcmp(name, "cuda-dma") == 0 || strcmp(name, "staged") == 0;
    struct error fault;
    if (is_copied && gpu_prepare_copies(call_gpu(call), call->deadline_ns, &fault) != CAIRN_OK)
        error_prefix(&reason,
                     "small pages are slow, since plain copies replace the copy kernel (%s)",
                     fault.text);
    snprintf(path->name, sizeof path->name, "%s", name);
    snprintf(path->reason, sizeof path->reason, "%s", reason.text);
    return CAIRN_OK;
}

enum cairn_status server_lock_pool(struct call *call)
{
    struct client_connection *conn;
    enum cairn_status status = session_take(&server_of(call)->sessions, call, USE_CONTROL, &conn);
    if (status != CAIRN_OK)
        return status;
    if (conn->session->state.mapping)
        mapping_lock_now(conn->session->state.mapping, call_gpu(call), call);
    session_return(conn);
    return CAIRN_OK;
}

static enum cairn_status server_await(struct client_await *await)
{
    return await_thread_enter(&server_of(await->call)->awaits, await);
}

static enum cairn_status query(struct call *call, const struct batch_args *batch)
{
    enum cairn_status status = server_query(call, batch);
    return batch->op == OP_DELETE && batch->count > 0 ? confirm_removal(call, status) : status;
}

static enum cairn_status purge(struct call *call, struct cairn_cache *cache, uint64_t *deleted)
{
    return confirm_removal(call, server_purge(call, cache, deleted));
}

static enum cairn_status change_scope(struct call *call, const struct scope_args *change)
{
    return confirm_removal(call, server_change_scope(call, change));
}

static json_t *describe_ip(struct ip ip)
{
    char text[INET6_ADDRSTRLEN];
    ip_format(ip, text);
    return json_string(text);
}

static void add_rails(json_t *list, const struct rails *rails)
{
    for (size_t i = 0; list && rails && i < rails->count; i++) {
        const struct rail *rail = &rails->all[i];
        json_array_append_new(list, json_pack("{ss so so sb sI}", "card", nic_name(rail->nic),
                                              "source", describe_ip(rail->source), "destination",
                                              describe_ip(rail->destination), "up",
                                              monotonic_ns() >= rail->down_until_ns, "moved_bytes",
                                              (json_int_t)rail->moved_bytes));
    }
}

static void add_if_proxied(json_t *list, const struct session *session)
{
    if (!list || !session->translated)
        return;
    struct address address = *session->translated;
    text_make_printable(address.text);
    json_array_append_new(list, json_pack("{ss so}", "address", address.text, "boot_id",
                                          json_sprintf("%016" PRIx64, session->boot_id)));
}

static void add_stats(struct backend *backend, struct connection_stats *stats)
{
    struct session_pool *pool = &server_of_backend(backend)->sessions;
    pthread_mutex_lock(&pool->mutex);
    if (pool->current) {
        stats->idle_count += pool->current->idle_count;
        stats->busy_count += pool->current->refs - 1;
        stats->session_counts[pool->current->state.transport->number]++;
        add_rails(stats->rails, pool->current->state.rails);
        add_if_proxied(stats->proxied_servers, pool->current);
    }
    pthread_mutex_unlock(&pool->mutex);
}

static void destroy(struct backend *backend)
{
    struct server_client *server = server_of_backend(backend);
    assert(backend->is_shut_down);
    await_thread_stop(&server->awaits);
    heartbeat_stop(&server->heartbeat);
    session_retire(&server->sessions, 0);
    free(server);
}

static const struct backend_ops SERVER_OPS = {
    .connect = server_connect,
    .open = server_open,
    .lookup = server_lookup,
    .release_hold = server_release_hold,
    .query = query,
    .transfer = server_transfer,
    .flush = server_flush,
    .purge = purge,
    .purge_tenant = server_purge_tenant,
    .change_scope = change_scope,
    .change_pin = server_change_pin,
    .list = server_list,
    .read_removals = server_read_removals,
    .report = server_report,
    .members = server_members,
    .forget_member = server_forget_member,
    .explain_transport = server_explain_transport,
    .lock_pool = server_lock_pool,
    .await = server_await,
    .may_use = may_use,
    .add_stats = add_stats,
    .destroy = destroy,
};

enum cairn_status server_client_create(struct client_context *context, const struct dialer *dialer,
                                       struct server_client **created, struct error *error)
{
    struct server_client *server = malloc(sizeof *server);
    if (!server)
        return FAIL_NO_MEMORY(error);
    *server = (struct server_client){
        .backend = {.ops = &SERVER_OPS, .context = context, .liveness = &server->sessions.liveness},
        .sessions = {.dialer = *dialer,
                     .memory = &context->memory,
                     .may_map = !(context->config.flags & CAIRN_CONNECT_NO_MAPPING),
                     .mutex = PTHREAD_MUTEX_INITIALIZER},
        .heartbeat = {.pool = &server->sessions, .is_shut_down = &server->backend.is_shut_down}};
    server->sessions.dialer.credentials = &context->credentials;
    server->sessions.dialer.client_id = context->receipts.client_id;
    server->sessions.dialer.working_directory = context->working_directory;
    await_thread_init(&server->awaits, &server->sessions, &server->backend.is_shut_down);
    server->feed_watches.awaits = &server->awaits;
    enum cairn_status status = heartbeat_start(&server->heartbeat, error);
    if (status == CAIRN_OK)
        *created = server;
    else
        free(server);
    return status;
}
