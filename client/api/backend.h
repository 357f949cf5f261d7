/*
 * The client's one interface. The API layer checks a call's arguments, queues it and cancels it. A
 * backend performs it: either the client of one server (single/), or that of a cluster (cluster/),
 * whose members are clients of one server.
 */
#ifndef CAIRN_CLIENT_API_BACKEND_H
#define CAIRN_CLIENT_API_BACKEND_H

#include "base/user_path.h"
#include "client/api/buffers.h"
#include "client/api/lookup.h"
#include "client/api/named_pins.h"
#include "client/api/pending_puts.h"
#include "client/api/receipts.h"
#include "client/api/removal_pages.h"
#include "client/memory/client_memory.h"
#include "client/net/credentials.h"

#include <jansson.h>

/* What a client lends to its backend, and a cluster to its members. It outlives them. */
struct client_context {
    struct cairn_config config;       /* with the defaults filled in */
    char working_directory[PATH_MAX]; /* at the start, for sockets with relative paths */
    struct credentials credentials;
    struct client_memory memory;
    struct receipts receipts;
    struct pending_puts pending_puts;
};

struct backend {
    const struct backend_ops *ops;
    struct client_context *context;
    struct liveness *liveness; /* for its calls; may be NULL */
    atomic_bool is_shut_down;
};

/* A get or put, with what was found out about it on the caller's thread. */
struct transfer_args {
    struct batch_args request;
    struct gpu_map gpus;
    struct gpu_stream_wait *stream_wait;
    struct pending_put pending;
    struct server_sequence start; /* of a member's part of a put, which the cluster has settled */
};

struct scope_args {
    enum op op;
    struct cairn_cache *cache;
    enum cairn_scope scope;
    struct slice hash;
    struct cairn_tally *tally;
};

struct list_args {
    enum op op; /* OP_LIST, OP_BOUNDARIES or OP_PINS */
    struct cairn_cache *cache;
    uint64_t cursor;
    void **page; /* takes the operation's kind of page, for free(), but only on success */
};

struct report_args {
    enum op op;
    struct request_body body;
    char **json; /* takes the text, for free(), but only on success */
};

struct connection_stats {
    json_int_t idle_count;
    json_int_t busy_count;
    unsigned session_counts[TRANSPORT_RDMA + 1]; /* by transport */
    json_t *rails;                               /* may be NULL */
    json_t *proxied_servers;                     /* may be NULL */
};

/* Any number of threads may be in these at once. Those that take a call block until it is over,
 * find their backend in it, and get arguments that have been checked. */
struct backend_ops {
    enum cairn_status (*connect)(struct call *call);
    enum cairn_status (*open)(struct call *call, struct cairn_cache *cache);
    enum cairn_status (*lookup)(struct call *call, const struct lookup_args *lookup);
    enum cairn_status (*release_hold)(struct call *call, struct cairn_cache *cache, uint64_t hold);
    /* Exists, release, delete and stat. */
    enum cairn_status (*query)(struct call *call, const struct batch_args *batch);
    enum cairn_status (*transfer)(struct call *call, struct transfer_args *transfer);
    enum cairn_status (*flush)(struct call *call, struct cairn_cache *cache);
    enum cairn_status (*purge)(struct call *call, struct cairn_cache *cache, uint64_t *deleted);
    enum cairn_status (*purge_tenant)(struct call *call, const struct report_args *purge);
    enum cairn_status (*change_scope)(struct call *call, const struct scope_args *change);
    enum cairn_status (*change_pin)(struct call *call, const struct pin_args *args);
    enum cairn_status (*list)(struct call *call, const struct list_args *list);
    enum cairn_status (*read_removals)(struct call *call, const struct removals_args *args);
    enum cairn_status (*report)(struct call *call, const struct report_args *report);
    enum cairn_status (*members)(struct call *call, char **json);
    enum cairn_status (*forget_member)(struct call *call, const char *text);
    enum cairn_status (*explain_transport)(struct call *call, const void *address,
                                           struct cairn_path *path);
    /* Page-locks the pool of a server on this machine, for the call's GPU. */
    enum cairn_status (*lock_pool)(struct call *call);

    /* Does not block. If it returns CAIRN_PENDING, `done` runs later, or has run already. */
    enum cairn_status (*await)(struct client_await *await);

    /* Whether a server may be reached by SCHEME_UNIX, or by SCHEME_RDMA. */
    bool (*may_use)(struct backend *backend, enum scheme scheme);
    void (*add_stats)(struct backend *backend, struct connection_stats *stats);
    /* Once `is_shut_down` is set and all calls have ended. */
    void (*destroy)(struct backend *backend);
};

#endif
