/* Chooses a client's backend by its address. No other file knows of both. */
#include "base/default_socket.h"
#include "base/system.h"
#include "client/api/calls.h"
#include "client/cluster/cluster.h"
#include "client/single/server_client.h"

/* One of the two is filled. */
struct destination {
    struct dialer server;
    struct cluster_url cluster;
    bool is_cluster;
};

static enum cairn_status parse_address(struct destination *destination, const char *given,
                                       struct error *error)
{
    struct dialer *server = &destination->server;
    const char *text = given ? given : environment_variable("CAIRN_SERVER");
    if (!text) {
        _Static_assert(DEFAULT_SOCKETS_MAX <= ADDRESSES_MAX, "a client has room for them all");
        server->address_count = default_socket_addresses(server->addresses);
        server->has_default_addresses = true;
        return CAIRN_OK;
    }
    server->address_count = 1;
    enum cairn_status status = (destination->is_cluster = is_cluster_url(text))
                                   ? cluster_url_parse(&destination->cluster, text, error)
                                   : address_parse(server->addresses, text, error);
    if (status != CAIRN_OK && !given)
        error_prefix(error, "CAIRN_SERVER");
    return status;
}

static enum cairn_status start_backend(struct cairn_client *client, const char *address,
                                       struct error *error)
{
    struct client_context *context = &client->context;
    struct destination to = {0};
    enum cairn_status status = parse_address(&to, address, error);
    if (status != CAIRN_OK)
        return status;
    bool may_use_tls = to.is_cluster ? cluster_may_use_tls(&to.cluster)
                                     : to.server.addresses[0].scheme == SCHEME_TLS;
    status = credentials_load(&context->credentials, &context->config, context->working_directory,
                              may_use_tls, error);
    /* They were borrowed. */
    context->config.secret_file = context->config.tls_ca_file = context->config.tenant = NULL;
    context->config.name = NULL;
    if (status != CAIRN_OK) {
        free(to.cluster.addresses);
        return status;
    }
    if (to.is_cluster)
        return cluster_create(context, &to.cluster, &client->backend, error);
    struct server_client *server;
    if ((status = server_client_create(context, &to.server, &server, error)) == CAIRN_OK)
        client->backend = &server->backend;
    return status;
}

enum cairn_status cairn_connect(const char *address, const struct cairn_config *config,
                                struct cairn_client **connected)
{
    if (!connected)
        return FAIL(last_error(), CAIRN_INVALID, "the place for the client is NULL");
    struct cairn_client *client;
    enum cairn_status status = client_create(config, &client, last_error());
    if (status == CAIRN_OK)
        status = start_backend(client, address, last_error());
    if (status == CAIRN_OK && !(client->context.config.flags & CAIRN_CONNECT_LAZY))
        status = call_start(client, NULL, &(struct call_args){.kind = CALL_CONNECT});
    if (status != CAIRN_OK)
        cairn_close(client);
    *connected = status == CAIRN_OK ? client : NULL;
    return status;
}
