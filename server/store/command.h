/* What the handlers in server/ops/ work with. All of it belongs to the store thread. */
#ifndef CAIRN_SERVER_STORE_COMMAND_H
#define CAIRN_SERVER_STORE_COMMAND_H

#include "server/info.h"
#include "server/store/activity.h"
#include "server/store/recordings.h"
#include "server/store/session.h"

/* What the server tells the clients of a cluster, so that they can place prompts. */
struct placement_state {
    struct assignments *assignments; /* from the first that it is asked for; for free() */
    struct tenant_forks *forks;
    double load_bytes;
    uint64_t counted_bytes; /* of all gets and puts, when the load was last brought up to date */
    uint64_t counted_ns;
    uint64_t newest_join;
};

/* What all sessions have in common. */
struct store_context {
    struct loop *loop;
    const struct server_info *info;
    const struct net_counters *counters;
    struct store *store;
    struct peers *peers;
    struct activity activity;
    struct stalls stalls;
    struct recordings recordings;
    struct placement_state placement;
    uint64_t unpin_count;
};

/* It changes with each UNPIN and each restart. PIN_ENDS gives it, and PIN_AT_END must name it. */
static inline uint64_t unpin_fence(const struct store_context *context)
{
    return context->info->boot_id + context->unpin_count;
}

struct store_session {
    struct store_context *context;
    struct caller caller;
    struct tenant *tenant;
    struct client_activity *client; /* NULL if there was no memory to open the session */
    uint64_t opened_keyspace_id;    /* of its last OPEN */
    LIST_HEAD(, request) pending;
    struct pending_await *awaits; /* by request id, for CANCEL */
    /* Requests wait here while an earlier one has yet to take effect. */
    STAILQ_HEAD(, task) deferred;
    enum { SESSION_RUNS, SESSION_PAUSED, SESSION_RESUMING } state;
    struct task resume_task;
    struct task open_task;
    struct task close_task;
};

/* A request, for the length of one step in the store. */
struct store_command {
    struct request *request;
    const struct request_body *body;
    struct writer *reply;
    void *state;
    struct store_session *session;
    struct store *store;
    struct keyspace *keyspace; /* in `run`, if the request names a layout */
    struct error error;        /* the reason, if the step fails */
};

/* For a later step of a request that is pending. It has no keyspace. */
struct store_command command_of(struct request *request);
/* Ends a store step that returned CAIRN_PENDING. `error` is read only after a failure. */
void command_finish(struct request *request, enum cairn_status status, const struct error *error);
/* For a request that takes several turns to take effect: the session's later ones wait until the
 * second call, which a cancelled request leaves out. */
void session_pause(struct store_session *session);
void session_resume(struct store_session *session);
/* The same for all connections of one client. */
uint64_t session_client_id(const struct store_session *session);

#endif
