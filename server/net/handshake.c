/* A connection's greeting and proof. */
#include "server/net/handshake.h"

#include "base/system.h"
#include "server/log.h"
#include "storage/store.h"

#include <errno.h>
#include <netdb.h>

void handshake_begin(struct handshake *handshake, int fd, bool is_local)
{
    *handshake = (struct handshake){.caller = {.is_local = is_local, .quota_bytes = NO_QUOTA}};
    struct caller *caller = &handshake->caller;
    if (is_local) {
        struct ucred process = {0};
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &process, &(socklen_t){sizeof process});
        snprintf(caller->peer, sizeof caller->peer, "process %d", (int)process.pid);
        caller->user = process.uid;
        /* The name stays empty for a process that our /proc does not show. */
        struct kernel_line name = kernel_line_read("/proc/%d/comm", (int)process.pid);
        client_name_copy(caller->name, (struct slice){(uint8_t *)name.text, strlen(name.text)});
        return;
    }
    struct endpoint own = {.bytes = sizeof own.local};
    if (getsockname(fd, &own.any, &own.bytes) == 0)
        handshake->reached_at = endpoint_digest(&own);
    struct endpoint peer = {.bytes = sizeof peer.local};
    char host[INET6_ADDRSTRLEN] = "unknown";
    getpeername(fd, &peer.any, &peer.bytes);
    endpoint_unmap(&peer);
    getnameinfo(&peer.any, peer.bytes, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    snprintf(caller->peer, sizeof caller->peer, "%s port %u", host, endpoint_port(&peer));
}

static enum cairn_status take_tenant(struct caller *caller, struct slice name, struct error *error)
{
    caller->names_tenant = name.bytes > 0;
    if (!caller->names_tenant)
        return CAIRN_OK;
    if (auth_name_check(name, error) != CAIRN_OK) {
        error_prefix(error, "the tenant");
        return CAIRN_INVALID;
    }
    snprintf(caller->tenant_name, sizeof caller->tenant_name, "%.*s", (int)name.bytes, name.data);
    if (strcmp(caller->tenant_name, DEFAULT_TENANT) == 0)
        *caller->tenant_name = '\0';
    return CAIRN_OK;
}

enum cairn_status handshake_greet(struct handshake *handshake, struct request *request,
                                  const struct server_info *info, struct error *error)
{
    struct caller *caller = &handshake->caller;
    bool needs_secret = info->options->auth_path != NULL;
    if (handshake->is_greeted || request->body.version == 0)
        return FAIL(error, CAIRN_PROTOCOL_ERROR, "a second greeting, or one of version 0");
    if (request->body.client_name.bytes > 0)
        client_name_copy(caller->name, request->body.client_name);
    if (needs_secret && !nonce_create(&handshake->challenge))
        return FAIL(error, CAIRN_SYSTEM_ERROR, "the server cannot make a challenge");
    if (take_tenant(caller, request->body.tenant, error) != CAIRN_OK)
        return CAIRN_INVALID;
    /* Otherwise a start without the auth file would open every tenant's objects to all. */
    if (!needs_secret && *caller->tenant_name)
        return FAIL(error, CAIRN_DENIED,
                    "the server has no --auth-file, so it serves only the tenant " DEFAULT_TENANT
                    "; acting for another needs a secret with the role operator");
    handshake->is_greeted = true;
    caller->role = needs_secret ? ROLE_NONE : ROLE_ADMIN;
    caller->may_map = !needs_secret;
    caller->takes_receipts = request->body.features & FEATURE_RECEIPTS;
    caller->repeats_deletes = request->body.features & FEATURE_DRAIN;
    caller->client_id = request->body.client_id;
    struct hello_reply reply = {.version = PROTOCOL_VERSION,
                                .features = request->body.features & ALL_FEATURES,
                                .boot_id = info->boot_id,
                                .pool_bytes = info->pool.bytes,
                                .batch_bytes = store_claim_bytes_max(info->pool.bytes),
                                .has_challenge = needs_secret,
                                .challenge = handshake->challenge,
                                .member_id = info->member_id};
    if (reply.features & FEATURE_PLACEMENT)
        reply.reached_at = handshake->reached_at;
    write_hello_reply(&request->reply, &reply);
    return CAIRN_OK;
}

enum cairn_status handshake_prove(struct handshake *handshake, struct net_request *request,
                                  const struct server_credentials *credentials, struct error *error)
{
    const struct request_body *body = &request->message.body;
    struct caller *caller = &handshake->caller;
    if (caller->role != ROLE_NONE)
        return FAIL(error, CAIRN_PROTOCOL_ERROR, "a proof that was not asked for");
    const struct secret *secret = auth_file_secret(&credentials->auth, body->secret_id);
    if (!secret || !proof_is_right(&body->proof, &secret->credential, PROVER_CLIENT,
                                   &handshake->challenge, &body->nonce)) {
        request->counters->refused_proofs++;
        return FAIL(error, CAIRN_DENIED, "the secret is wrong");
    }
    if (!caller->names_tenant)
        memcpy(caller->tenant_name, secret->tenant, sizeof caller->tenant_name);
    bool is_own_tenant = strcmp(caller->tenant_name, secret->tenant) == 0;
    if (!is_own_tenant && secret->role < ROLE_OPERATOR)
        return FAIL(error, CAIRN_DENIED,
                    "acting for another tenant than the secret's own, which is %s, needs the role "
                    "operator, and the secret has the role %s",
                    *secret->tenant ? secret->tenant : DEFAULT_TENANT, role_name(secret->role));
    struct proof ours;
    if (!proof_create(&ours, &secret->credential, PROVER_SERVER, &handshake->challenge,
                      &body->nonce))
        return FAIL(error, CAIRN_NO_MEMORY, "the server is out of memory");
    caller->role = secret->role;
    caller->may_map = secret_may_map(secret);
    caller->secret_id = body->secret_id;
    caller->quota_bytes = auth_file_quota(&credentials->auth, caller->tenant_name);
    caller->tenant_is_absent =
        !is_own_tenant && !auth_file_has_tenant(&credentials->auth, caller->tenant_name);
    memcpy(caller->secret_name, secret->name, sizeof caller->secret_name);
    write_raw(&request->message.reply, &ours, sizeof ours);
    write_string(&request->message.reply,
                 *caller->tenant_name ? caller->tenant_name : DEFAULT_TENANT);
    return CAIRN_OK;
}

/* A stranger gets no more time for sending its greeting byte by byte. */
bool handshake_tick(struct handshake *handshake)
{
    return handshake->caller.role != ROLE_NONE || ++handshake->ticks <= STALL_TICKS;
}

void handshake_report_tls_failure(const struct handshake *handshake, struct channel *channel)
{
    if (channel->read_errno != EPROTO || !channel->tls)
        return;
    log_warning("closed the connection of %s: TLS failed: %s", handshake->caller.peer,
                tls_failure(channel->tls));
    /* Someone who came with tcp:// is told so in plain text. */
    if (!handshake->is_greeted)
        send_goodbye(channel->fd, NULL, CAIRN_PROTOCOL_ERROR, "this address needs tls://");
}
