/* Opens connections. */
#include "client/net/dial.h"

#include "base/clock.h"
#include "base/default_socket.h"
#include "base/system.h"
#include "base/user_path.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static enum cairn_status connect_socket(struct call *call, int fd, const struct endpoint *endpoint)
{
    call->found_nobody = false;
    while (connect(fd, &endpoint->any, endpoint->bytes) != 0) {
        int cause = errno;
        enum cairn_status status = CAIRN_OK;
        call->found_no_route = cause == ENETUNREACH || cause == EADDRNOTAVAIL;
        if (cause == EINPROGRESS) {
            status = call_poll_fd(call, fd, POLLOUT);
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
            if (status != CAIRN_OK || cause == 0)
                return status;
        }
        errno = cause;
        call->found_nobody = cause == ECONNREFUSED || cause == ENOENT;
        /* A Unix socket's backlog is full. */
        if (cause != EAGAIN)
            return FAIL(&call->error, CAIRN_UNAVAILABLE, "%m");
        sleep_ms(WAIT_STEP_MS);
        if ((status = call_idle(call)) != CAIRN_OK)
            return status;
    }
    return CAIRN_OK;
}

static enum cairn_status open_socket(struct client_connection *conn, struct call *call)
{
    int family = conn->endpoint.any.sa_family;
    conn->fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    call->found_no_route = conn->fd < 0 && errno == EAFNOSUPPORT;
    if (conn->fd < 0)
        return FAIL(&call->error, call->found_no_route ? CAIRN_UNAVAILABLE : CAIRN_SYSTEM_ERROR,
                    "create a socket: %m");
    enum cairn_status status = connect_socket(call, conn->fd, &conn->endpoint);
    if (status != CAIRN_OK) {
        close(conn->fd);
        conn->fd = -1;
        return status;
    }
    struct timeval step = {.tv_usec = WAIT_STEP_MS * 1000L};
    socket_tune(conn->fd, family == AF_UNIX);
    if (setsockopt(conn->fd, SOL_SOCKET, SO_RCVTIMEO, &step, sizeof step) != 0 ||
        setsockopt(conn->fd, SOL_SOCKET, SO_SNDTIMEO, &step, sizeof step) != 0 ||
        fcntl(conn->fd, F_SETFL, 0) != 0)
        return FAIL(&call->error, CAIRN_SYSTEM_ERROR, "set up a socket: %m");
    return CAIRN_OK;
}

static enum cairn_status open_path(struct client_connection *conn, struct call *call,
                                   const char *path)
{
    struct sockaddr_un *local = &conn->endpoint.local;
    conn->endpoint = (struct endpoint){.local.sun_family = AF_UNIX, .bytes = sizeof *local};
    if (strlen(path) < sizeof local->sun_path) {
        memcpy(local->sun_path, path, strlen(path));
        return open_socket(conn, call);
    }
    /* A deep working directory can make the whole path too long for a socket's address. */
    int file = open(path, O_PATH | O_CLOEXEC);
    if (file < 0)
        return FAIL(&call->error, CAIRN_UNAVAILABLE, "%m");
    snprintf(local->sun_path, sizeof local->sun_path, "/proc/self/fd/%d", file);
    enum cairn_status status = open_socket(conn, call);
    close(file);
    return status;
}

/* The program may have changed its directory since it gave the address. */
static enum cairn_status reach_relative(const struct dialer *dialer, struct client_connection *conn,
                                        struct call *call)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", conn->address->name);
    if (user_path_anchor(path, dialer->working_directory, &call->error) != CAIRN_OK)
        return CAIRN_UNAVAILABLE;
    return open_path(conn, call, path);
}

static enum cairn_status reach(const struct dialer *dialer, struct client_connection *conn,
                               struct call *call)
{
    if (conn->address->scheme == SCHEME_UNIX && *conn->address->name != '/')
        return reach_relative(dialer, conn, call);
    struct endpoint endpoints[ENDPOINTS_MAX];
    size_t count;
    call->found_nobody = false;
    enum cairn_status status =
        address_resolve(conn->address, call->deadline_ns, endpoints, &count, &call->error);
    for (size_t i = 0; i < count && (i == 0 || status == CAIRN_UNAVAILABLE); i++) {
        conn->endpoint = endpoints[i];
        status = open_socket(conn, call);
    }
    return status;
}

/* If either side has a secret, both must prove that they know it. */
static enum cairn_status prove_secret(struct client_secret *secret,
                                      const struct credential *credential,
                                      struct client_connection *conn, struct call *call)
{
    const struct nonce *challenge = &conn->server.challenge;
    if (!conn->server.has_challenge)
        return credential->id == 0
                   ? CAIRN_OK
                   : FAIL(&call->error, CAIRN_DENIED,
                          "this client has a secret, but the server has no --auth-file and cannot "
                          "prove that it is the right one; give it one, or connect without a "
                          "secret");
    if (credential->id == 0)
        return FAIL(&call->error, CAIRN_DENIED,
                    "the server asks for a secret; set CAIRN_SECRET_FILE or CAIRN_SECRET");
    conn->secret_id = credential->id;
    struct request_body body = {.id = credential->id};
    if (!nonce_create(&body.nonce) ||
        !proof_create(&body.proof, credential, PROVER_CLIENT, challenge, &body.nonce))
        return FAIL(&call->error, CAIRN_SYSTEM_ERROR, "OpenSSL cannot make the proof");
    struct reader reply;
    enum cairn_status status = connection_request(conn, call, OP_PROVE, &body, NULL, &reply);
    if (status != CAIRN_OK)
        return status;
    struct proof theirs;
    read_into(&reply, &theirs, sizeof theirs);
    if (!proof_is_right(&theirs, credential, PROVER_SERVER, challenge, &body.nonce))
        return FAIL(&call->error, CAIRN_DENIED, "the server does not know the secret");
    return client_secret_accept(secret, credential->id, read_string(&reply), &call->error);
}

static enum cairn_status greet(const struct dialer *dialer, struct client_connection *conn,
                               struct call *call)
{
    const struct credentials *credentials = dialer->credentials;
    const char *name = dialer->certified_name ? dialer->certified_name : conn->address->name;
    if (conn->address->scheme == SCHEME_TLS &&
        !(conn->tls = tls_open(credentials->tls, conn->fd, name)))
        return FAIL_NO_MEMORY(&call->error);
    struct reader reply;
    struct request_body hello = {
        .version = PROTOCOL_VERSION,
        .features = ALL_FEATURES,
        .client_id = dialer->client_id,
        .tenant = {(const uint8_t *)credentials->tenant, strlen(credentials->tenant)},
        .client_name = {(const uint8_t *)credentials->name, strlen(credentials->name)}};
    enum cairn_status status = connection_request(conn, call, OP_HELLO, &hello, NULL, &reply);
    if (status != CAIRN_OK)
        return status;
    read_hello_reply(&reply, &conn->server);
    if (conn->server.version != PROTOCOL_VERSION || conn->server.boot_id == 0)
        reader_fail(&reply);
    status = connection_check_reply(conn, call, &reply);
    call->found_nobody =
        status == CAIRN_OK && dialer->member_id != 0 && conn->server.member_id != dialer->member_id;
    if (call->found_nobody)
        return FAIL(&call->error, CAIRN_UNAVAILABLE, "another server is there");
    /* Such a server would act for the secret's own tenant instead. */
    if (status == CAIRN_OK && hello.tenant.bytes > 0 && !(conn->server.features & FEATURE_TENANT))
        return FAIL(&call->error, CAIRN_UNSUPPORTED,
                    "the server is too old to let a client choose its tenant");
    return status;
}

static enum cairn_status reach_socket(struct client_connection *conn, struct call *call,
                                      struct address *candidate)
{
    default_socket_locate(candidate);
    if (access(candidate->name, F_OK) != 0 && errno == ENOENT)
        return CAIRN_MISS;
    enum cairn_status status = open_path(conn, call, candidate->name);
    if (status == CAIRN_OK)
        status = default_socket_check_server(conn->fd, candidate, &call->error);
    if (status != CAIRN_OK && conn->fd >= 0) {
        close(conn->fd);
        conn->fd = -1;
    }
    return status;
}

/* Takes the first server that is trusted. Otherwise it reports the last socket that exists. */
static enum cairn_status reach_default(const struct dialer *dialer, struct client_connection *conn,
                                       struct call *call)
{
    enum cairn_status outcome = CAIRN_UNAVAILABLE;
    struct error reason;
    error_set(&reason, "no server is at %s or %s", dialer->addresses[0].text,
              dialer->addresses[dialer->address_count - 1].text);
    for (size_t i = 0; i < dialer->address_count; i++) {
        struct address candidate = dialer->addresses[i];
        conn->address = &dialer->addresses[i];
        enum cairn_status status = reach_socket(conn, call, &candidate);
        if (status == CAIRN_MISS)
            continue;
        if (status != CAIRN_UNAVAILABLE && status != CAIRN_DENIED)
            return status;
        outcome = status;
        error_set(&reason, "%s cannot be used: %s", candidate.text, call->error.text);
    }
    return FAIL(&call->error, outcome, "no address was given, and %s", reason.text);
}

static struct client_connection *connection_create(const struct address *address)
{
    struct client_connection *conn = malloc(sizeof *conn);
    if (conn)
        *conn = (struct client_connection){
            .fd = -1, .received_fd = -1, .passed_fd = -1, .address = address};
    return conn;
}

/* Reaches the endpoint or, for NULL, the first address that answers from the connection's on. */
static enum cairn_status reach_and_greet(const struct dialer *dialer,
                                         const struct endpoint *endpoint,
                                         struct client_connection *conn, struct call *call)
{
    const struct address *last = &dialer->addresses[dialer->address_count - 1];
    if (endpoint)
        conn->endpoint = *endpoint;
    enum cairn_status status =
        endpoint ? open_socket(conn, call)
                 : (dialer->has_default_addresses ? reach_default : reach)(dialer, conn, call);
    while (!endpoint && status == CAIRN_UNAVAILABLE && conn->address < last) {
        conn->address++;
        status = reach(dialer, conn, call);
    }
    return status == CAIRN_OK ? greet(dialer, conn, call) : status;
}

/* A server closes the connection whose secret it refuses, so a new one takes its place. */
static enum cairn_status try_other_secret(const struct dialer *dialer,
                                          const struct endpoint *endpoint,
                                          const struct credential *credential,
                                          struct client_connection **conn, struct call *call)
{
    struct client_connection *fresh = connection_create((*conn)->address);
    if (!fresh)
        return FAIL_NO_MEMORY(&call->error);
    connection_close(*conn);
    *conn = fresh;
    struct error refusal = call->error;
    enum cairn_status status = reach_and_greet(dialer, endpoint, fresh, call);
    if (status == CAIRN_OK)
        status = prove_secret(&dialer->credentials->secret, credential, fresh, call);
    if (status == CAIRN_DENIED)
        call->error = refusal;
    return status;
}

/* It may replace the connection, and leaves one to close after a failure too. */
static enum cairn_status establish(const struct dialer *dialer, const struct endpoint *endpoint,
                                   struct client_connection **conn, struct call *call)
{
    uint64_t started_ns = monotonic_ns();
    enum cairn_status status = reach_and_greet(dialer, endpoint, *conn, call);
    if (status != CAIRN_OK)
        return status;
    struct client_secret *secret = &dialer->credentials->secret;
    struct credential credential;
    struct error file_error;
    bool is_file_usable = client_secret_newest(secret, &credential, &file_error) == CAIRN_OK;
    status = prove_secret(secret, &credential, *conn, call);
    if (status == CAIRN_DENIED && (*conn)->secret_id != 0 &&
        client_secret_other(secret, credential.id, &credential))
        status = try_other_secret(dialer, endpoint, &credential, conn, call);
    explicit_bzero(&credential, sizeof credential);
    (*conn)->opening_ms = (monotonic_ns() - started_ns) / NS_PER_MS;
    if (status == CAIRN_DENIED && !is_file_usable)
        error_prefix(&call->error,
                     "the secret's file has no secret now (%s), and the last one is refused",
                     file_error.text);
    if (status == CAIRN_OK)
        call->error.text[0] = '\0';
    return status;
}

enum cairn_status dial_endpoint(const struct dialer *dialer, const struct address *address,
                                const struct endpoint *endpoint, struct call *call,
                                struct client_connection **opened)
{
    struct client_connection *conn = connection_create(address);
    if (!conn)
        return FAIL_NO_MEMORY(&call->error);
    enum cairn_status status = establish(dialer, endpoint, &conn, call);
    if (status == CAIRN_OK)
        *opened = conn;
    else
        connection_close(conn);
    return status;
}

/* A member's socket or loopback address leads to another server on another host. */
static enum cairn_status open_from(const struct dialer *dialer, const struct address *first,
                                   struct call *call, struct client_connection **opened)
{
    const struct address *last = &dialer->addresses[dialer->address_count - 1];
    struct client_connection *conn = connection_create(first);
    if (!conn)
        return FAIL_NO_MEMORY(&call->error);
    enum cairn_status status = establish(dialer, NULL, &conn, call);
    if (status == CAIRN_OK) {
        *opened = conn;
        return CAIRN_OK;
    }
    const struct address *tried = conn->address;
    if (!dialer->has_default_addresses || conn->fd >= 0)
        error_prefix(&call->error, "connect to %s", tried->text);
    connection_close(conn);
    bool has_other_ways = dialer->is_member && tried < last && call_state(call) == CAIRN_OK;
    return has_other_ways ? open_from(dialer, tried + 1, call, opened) : status;
}

enum cairn_status dial(const struct dialer *dialer, struct call *call,
                       struct client_connection **opened)
{
    return dialer->address_count > 0 ? open_from(dialer, dialer->addresses, call, opened)
                                     : FAIL(&call->error, CAIRN_UNAVAILABLE,
                                            "it has no address that this client can use");
}
