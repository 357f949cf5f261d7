/*
 * The steps of a call of the API. It is prepared on the caller's thread, may await objects, and is
 * then performed by the backend, on the caller's thread or on one of the call pool.
 */
#ifndef CAIRN_CLIENT_API_DISPATCH_H
#define CAIRN_CLIENT_API_DISPATCH_H

#include "client/api/client.h"

enum call_kind {
    CALL_CONNECT,
    CALL_OPEN,
    CALL_LOOKUP,
    CALL_RELEASE_HOLD,
    CALL_QUERY,
    CALL_TRANSFER,
    CALL_FLUSH,
    CALL_PURGE,
    CALL_PURGE_TENANT,
    CALL_CHANGE_SCOPE,
    CALL_CHANGE_PIN,
    CALL_LIST,
    CALL_READ_REMOVALS,
    CALL_REPORT,
    CALL_MEMBERS,
    CALL_FORGET_MEMBER,
    CALL_EXPLAIN_TRANSPORT,
    CALL_LOCK_POOL
};

struct call_args {
    enum call_kind kind;
    struct cairn_cache *cache; /* NULL for a call on the client as a whole */
    union {
        struct open_args open;
        struct lookup_args lookup;
        uint64_t hold;
        struct batch_args batch;
        struct transfer_args transfer;
        uint64_t *deleted;
        struct scope_args scope;
        struct pin_args pin;
        struct list_args list;
        struct removals_args removals;
        struct report_args report; /* also for CALL_MEMBERS and CALL_PURGE_TENANT */
        const char *member;
        struct {
            const void *address; /* also for CALL_LOCK_POOL */
            struct cairn_path *path;
        };
    };
};

struct api_call {
    struct cairn_client *client;
    struct call call;
    struct call_args *args;
    struct client_await await;
    enum cairn_status status; /* so far */
    /* For a queued call, the step after api_call_prepare(). It runs once, on any thread. */
    void (*resume)(struct api_call *api);
};

/* Checks the arguments and awaits what the call asks for. Without `resume` it blocks for that. */
void api_call_prepare(struct api_call *api);
/* Runs a prepared call, unless it has failed already, and frees what it holds. */
enum cairn_status api_call_perform(struct api_call *api);
/* A digest of what makes two calls the same transfer. It reads no outputs, and is never 0. */
uint64_t api_call_identity(const struct api_call *api);

#endif
