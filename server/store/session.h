/*
 * The door of the store's half. A session is what the store thread knows of one connection. The
 * network half opens it, submits requests to it and closes it, all by messages, which arrive in
 * that order. It never looks inside.
 */
#ifndef CAIRN_SERVER_STORE_SESSION_H
#define CAIRN_SERVER_STORE_SESSION_H

#include "server/request.h"
#include "server/stalls.h"

struct store_context;

/* Who is behind a connection. It is constant once the handshake is over. */
struct caller {
    enum role role; /* ROLE_NONE: it has yet to prove a secret */
    bool may_map;
    bool names_tenant;     /* in its greeting */
    bool tenant_is_absent; /* from the auth file, which only an operator's can be */
    bool is_local;
    uid_t user; /* if it is local */
    bool takes_receipts;
    bool repeats_deletes; /* FEATURE_DRAIN */
    uint64_t client_id;   /* from its greeting, if it takes receipts */
    uint64_t secret_id;   /* 0: the server has no secrets */
    uint64_t quota_bytes; /* its tenant's, at the time of the handshake */
    char secret_name[AUTH_NAME_BYTES_MAX + 1];
    char tenant_name[AUTH_NAME_BYTES_MAX + 1];
    char peer[PEER_BYTES];
    /* From its greeting. Otherwise its process's, if it is local and we can see that, or empty. */
    char name[CLIENT_NAME_BYTES_MAX + 1];
};

struct caller_text {
    char text[PEER_BYTES + CLIENT_NAME_BYTES_MAX + sizeof " ()"];
};

/* For logs: "process 4711 (vllm@pod-0)". */
struct caller_text caller_format(const struct caller *caller);

/* NULL without memory. */
struct store_session *session_open(struct store_context *context, const struct caller *caller);
/* The request comes back through its `on_return`, exactly once. */
void session_submit(struct store_session *session, struct request *request);
/* The requests that still wait come back as CAIRN_CANCELLED. */
void session_close(struct store_session *session);

#endif
