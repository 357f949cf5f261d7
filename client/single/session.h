/*
 * A session is all that a client has from one run of its server: the transport and the idle
 * connections. A retired session lasts until the calls that use it have returned their connections.
 * All of this is safe on any thread.
 */
#ifndef CAIRN_CLIENT_SINGLE_SESSION_H
#define CAIRN_CLIENT_SINGLE_SESSION_H

#include "client/call/liveness.h"
#include "client/net/address_check.h"
#include "client/transport/transport.h"

enum connection_kind { CONNECTION_CONTROL, CONNECTION_DATA, CONNECTION_KINDS };

enum connection_use {
    USE_CONTROL,
    USE_TRANSFER,
    /* Streamed even where the pool is mapped: a copy through the socket costs less than the round
     * trip of a FINISH. So is a transfer whose long chain outweighs its objects, because the server
     * may read a mapped connection on its store thread. */
    USE_STREAM,
};

struct session {
    struct session_pool *pool;
    uint64_t boot_id;
    uint64_t secret_id;               /* another secret may have other rights, such as no mapping */
    const struct address *translated; /* NULL, or its address if that may hide other servers */
    struct transport_state state;
    /* Under the pool's mutex: */
    unsigned refs; /* the pool's, and one for each connection in use */
    LIST_HEAD(, client_connection) idle[CONNECTION_KINDS];
    unsigned idle_count;
};

/* Where calls get their connections to one server. */
struct session_pool {
    struct dialer dialer;
    struct address_check address_check;
    struct client_memory *memory;
    bool may_map;
    struct liveness liveness;
    _Atomic uint64_t avoids_rdma_until_ns; /* after a member's queue pair did not connect */
    pthread_mutex_t mutex;
    struct session *current; /* may be NULL */
};

/* An idle connection or a new one, with the transport that the use needs. */
enum cairn_status session_take(struct session_pool *pool, struct call *call,
                               enum connection_use use, struct client_connection **conn);
/* Closes the connection if it is broken, which also fences it. */
void session_return(struct client_connection *conn);
/* NULL while there is no session. */
const struct transport *session_transport(struct session_pool *pool);
/* Retires the current session, unless it is with the server of `spared_boot_id`. */
void session_retire(struct session_pool *pool, uint64_t spared_boot_id);
/* Retires the current session, unless it has the server and the secret of this new connection. */
void session_retire_outdated(struct session_pool *pool, const struct client_connection *conn);
/* Retires the connection's session, if it is still the current one. */
void session_give_up(const struct client_connection *conn);

#endif
