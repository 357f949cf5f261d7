/* The connections to one server, and its sessions. */
#include "client/single/session.h"

#include "base/clock.h"

#include <assert.h>

#define IDLE_CONNECTIONS_MAX 128
#define RDMA_RETRY_NS (60 * NS_PER_S)

static void session_unref(struct session *session)
{
    pthread_mutex_lock(&session->pool->mutex);
    assert(session->refs > 0);
    bool is_last = --session->refs == 0;
    pthread_mutex_unlock(&session->pool->mutex);
    if (!is_last)
        return;
    for (size_t kind = 0; kind < CONNECTION_KINDS; kind++) {
        for (struct client_connection *conn = LIST_FIRST(&session->idle[kind]), *next; conn;
             conn = next) {
            next = LIST_NEXT(conn, in_session);
            connection_close(conn);
        }
    }
    mapping_close(session->state.mapping);
    free(session->state.rails);
    free(session);
}

/* Retires the current session if it is `only` (NULL: any) and not of the spared server. */
static void retire(struct session_pool *pool, const struct session *only, uint64_t spared_boot_id)
{
    pthread_mutex_lock(&pool->mutex);
    struct session *session = pool->current;
    bool retires = session && (!only || session == only) && session->boot_id != spared_boot_id;
    if (retires)
        pool->current = NULL;
    pthread_mutex_unlock(&pool->mutex);
    if (retires)
        session_unref(session);
}

void session_retire(struct session_pool *pool, uint64_t spared_boot_id)
{
    retire(pool, NULL, spared_boot_id);
}

static bool may_join(const struct session *session, const struct client_connection *conn)
{
    return session && session->boot_id == conn->server.boot_id &&
           session->secret_id == conn->secret_id;
}

void session_retire_outdated(struct session_pool *pool, const struct client_connection *conn)
{
    pthread_mutex_lock(&pool->mutex);
    struct session *outdated = may_join(pool->current, conn) ? NULL : pool->current;
    if (outdated)
        pool->current = NULL;
    pthread_mutex_unlock(&pool->mutex);
    if (outdated)
        session_unref(outdated);
}

void session_give_up(const struct client_connection *conn)
{
    retire(conn->session->pool, conn->session, 0);
}

const struct transport *session_transport(struct session_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    const struct transport *transport = pool->current ? pool->current->state.transport : NULL;
    pthread_mutex_unlock(&pool->mutex);
    return transport;
}

static enum cairn_status choose_transport(struct session *session, struct client_connection *conn,
                                          struct call *call)
{
    const struct session_pool *pool = session->pool;
    struct transport_state *state = &session->state;
    enum scheme scheme = conn->address->scheme;
    state->transport = &STREAM_TRANSPORT;
    if (scheme == SCHEME_RDMA && monotonic_ns() >= pool->avoids_rdma_until_ns)
        state->transport = &RDMA_TRANSPORT;
    else if (scheme == SCHEME_RDMA)
        error_set(&state->unmapped_reason, "RDMA does not connect to this member");
    else if (scheme != SCHEME_UNIX)
        error_set(&state->unmapped_reason, "the address is neither unix: nor rdma://");
    else if (!pool->may_map)
        error_set(&state->unmapped_reason, "the client was told not to map the pool");
    else
        return mapped_transport_try(state, conn, call);
    return CAIRN_OK;
}

/* Makes a session around the connection, which joins it. */
static enum cairn_status start_session(struct session_pool *pool, struct client_connection *conn,
                                       struct call *call)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return FAIL_NO_MEMORY(&call->error);
    *session = (struct session){.pool = pool,
                                .boot_id = conn->server.boot_id,
                                .secret_id = conn->secret_id,
                                .state = {.memory = pool->memory,
                                          .may_fall_back = pool->dialer.is_member,
                                          .mutex = &pool->mutex},
                                .refs = 1};
    if (address_may_hide_servers(&pool->dialer, conn))
        session->translated = conn->address;
    conn->session = session;
    enum cairn_status status = choose_transport(session, conn, call);
    /* If another thread was quicker, this session serves one call and ends. */
    pthread_mutex_lock(&pool->mutex);
    if (status == CAIRN_OK && !pool->current) {
        pool->current = session;
        session->refs++;
    }
    pthread_mutex_unlock(&pool->mutex);
    liveness_ask_for_ping(&pool->liveness);
    return status;
}

/* NULL if the use needs none. */
static const struct transport *transport_for(const struct session *session, enum connection_use use)
{
    const struct transport *transport = session->state.transport;
    if (transport->is_shared_memory)
        return use == USE_STREAM ? &STREAM_TRANSPORT : transport;
    return use == USE_CONTROL ? NULL : transport;
}

static enum connection_kind kind_of(const struct transport *transport)
{
    return transport && !transport->is_shared_memory ? CONNECTION_DATA : CONNECTION_CONTROL;
}

static struct client_connection *find_idle(struct session *session, const struct call *call,
                                           enum connection_use use)
{
    struct client_connection *conn =
        LIST_FIRST(&session->idle[kind_of(transport_for(session, use))]);
    struct rail *rail =
        use != USE_CONTROL ? rails_choose(session->state.rails, call_gpu(call)) : NULL;
    while (conn && conn->rail != rail)
        conn = LIST_NEXT(conn, in_session);
    if (conn && rail)
        rail->busy++;
    return conn;
}

static struct client_connection *take_idle(struct session_pool *pool, const struct call *call,
                                           enum connection_use use)
{
    pthread_mutex_lock(&pool->mutex);
    struct session *session = pool->current;
    struct client_connection *conn = session ? find_idle(session, call, use) : NULL;
    if (conn) {
        LIST_REMOVE(conn, in_session);
        session->idle_count--;
        session->refs++;
    }
    pthread_mutex_unlock(&pool->mutex);
    return conn;
}

static enum cairn_status join_session(struct session_pool *pool, struct client_connection *conn,
                                      struct call *call)
{
    session_retire_outdated(pool, conn);
    pthread_mutex_lock(&pool->mutex);
    if (may_join(pool->current, conn)) {
        conn->session = pool->current;
        conn->session->refs++;
    }
    pthread_mutex_unlock(&pool->mutex);
    return conn->session ? CAIRN_OK : start_session(pool, conn, call);
}

static enum cairn_status attach_transport(struct client_connection **conn, struct call *call,
                                          enum connection_use use)
{
    struct session *session = (*conn)->session;
    const struct transport *transport = transport_for(session, use);
    if (!transport || (*conn)->transport == transport)
        return CAIRN_OK;
    if ((*conn)->transport) {
        /* It has attached to map the pool, and a connection attaches only once. */
        struct client_connection *fresh;
        enum cairn_status status = dial(&session->pool->dialer, call, &fresh);
        if (status != CAIRN_OK)
            return status;
        connection_close(*conn);
        *conn = fresh;
        fresh->session = session;
    }
    enum cairn_status status = transport->attach(&session->state, *conn, call);
    if (status == CAIRN_AGAIN && session->state.is_unreachable) {
        session->pool->avoids_rdma_until_ns = monotonic_ns() + RDMA_RETRY_NS;
        session_give_up(*conn);
    }
    if (status != CAIRN_OK && status != CAIRN_AGAIN)
        error_prefix(&call->error, "connect to %s", (*conn)->address->text);
    return status;
}

static enum cairn_status take_connection(struct session_pool *pool, struct call *call,
                                         enum connection_use use, struct client_connection **taken)
{
    enum cairn_status status = call_check(call);
    if (status == CAIRN_OK)
        status = liveness_check(&pool->liveness, &call->error);
    if (status == CAIRN_OK)
        status = address_check_verdict(&pool->address_check, &call->error);
    if (status != CAIRN_OK || (*taken = take_idle(pool, call, use)))
        return status;
    struct client_connection *conn;
    if ((status = dial(&pool->dialer, call, &conn)) != CAIRN_OK)
        return status;
    status = address_check_connection(&pool->address_check, &pool->dialer, conn, call);
    if (status == CAIRN_OK)
        status = join_session(pool, conn, call);
    else
        liveness_ask_for_ping(&pool->liveness); /* whose thread finds out when that ends */
    if (status == CAIRN_OK)
        status = attach_transport(&conn, call, use);
    conn->is_broken |= status != CAIRN_OK;
    if (status == CAIRN_OK)
        *taken = conn;
    else if (conn->session)
        session_return(conn);
    else
        connection_close(conn);
    return status;
}

enum cairn_status session_take(struct session_pool *pool, struct call *call,
                               enum connection_use use, struct client_connection **taken)
{
    enum cairn_status status = CAIRN_AGAIN;
    while (status == CAIRN_AGAIN)
        status = take_connection(pool, call, use, taken);
    if (status != CAIRN_OK || call->boot_id == 0 || call->boot_id == (*taken)->server.boot_id)
        return status;
    session_return(*taken);
    return FAIL(&call->error, CAIRN_UNAVAILABLE, "the server has restarted");
}

void session_return(struct client_connection *conn)
{
    struct session *session = conn->session;
    struct session_pool *pool = session->pool;
    pthread_mutex_lock(&pool->mutex);
    assert(session->refs > 0 && (!conn->rail || conn->rail->busy > 0));
    bool is_reusable = !conn->is_broken && conn->payload_bytes == 0 && pool->current == session &&
                       session->idle_count < IDLE_CONNECTIONS_MAX;
    if (conn->rail)
        conn->rail->busy--;
    if (is_reusable) {
        conn->was_idle = true;
        LIST_INSERT_HEAD(&session->idle[kind_of(conn->transport)], conn, in_session);
        session->idle_count++;
    }
    pthread_mutex_unlock(&pool->mutex);
    /* Without a goodbye, the server gets its RAM back only when we unmap the pool. */
    bool must_tell = !is_reusable && conn->may_have_put;
    if (!is_reusable && !connection_close(conn) && must_tell)
        retire(pool, session, 0);
    session_unref(session);
}
