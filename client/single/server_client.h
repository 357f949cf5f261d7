/* The backend that talks to one server. */
#ifndef CAIRN_CLIENT_SINGLE_SERVER_CLIENT_H
#define CAIRN_CLIENT_SINGLE_SERVER_CLIENT_H

#include "client/api/backend.h"
#include "client/single/awaits.h"
#include "client/single/feed_watches.h"
#include "client/single/heartbeat.h"

struct server_client {
    struct backend backend;
    uint64_t placement_id; /* a member's id in its cluster's views; otherwise 0 */
    struct session_pool sessions;
    struct heartbeat heartbeat;
    struct await_thread awaits;
    struct feed_watches feed_watches;
};

/* For a call that such a backend performs. */
static inline struct server_client *server_of(const struct call *call)
{
    return CONTAINER_OF(call->backend, struct server_client, backend);
}

/* It connects only when a call needs it. `dialer` needs only its addresses, and what it says of a
 * member. */
enum cairn_status server_client_create(struct client_context *context, const struct dialer *dialer,
                                       struct server_client **server, struct error *error);

#endif
