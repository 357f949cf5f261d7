/* A client's start and end. */
#include "client/client.h"

#include "base/system.h"
#include "client/session.h"

#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_MS 60000
#define DEFAULT_THREADS_MAX 8
#define THREADS_MAX 64

const char *cairn_version(void)
{
    return CAIRN_VERSION;
}

void cairn_free(void *memory)
{
    free(memory);
}

static enum cairn_status choose_addresses(struct cairn_client *client, const char *text,
                                          struct error *error)
{
    struct address *addresses = client->addresses;
    const char *variable = getenv("CAIRN_SERVER");
    if (text || (variable && *variable)) {
        client->address_count = 1;
        enum cairn_status status = address_parse(addresses, text ? text : variable, error);
        if (status != CAIRN_OK && !text)
            error_prefix(error, "CAIRN_SERVER");
        return status;
    }
    client->address_count = address_of_user_socket(addresses);
    address_parse(&addresses[client->address_count++], SYSTEM_SOCKET_ADDRESS, error);
    return address_parse(&addresses[client->address_count++], DEFAULT_TCP_ADDRESS, error);
}

static enum cairn_status configure(struct cairn_client *client, const struct cairn_config *given,
                                   struct error *error)
{
    struct cairn_config *config = &client->config;
    if (read_versioned(config, sizeof *config, given, "cairn_config", error) != CAIRN_OK)
        return CAIRN_INVALID;
    if (config->flags & ~(CAIRN_CONNECT_LAZY | CAIRN_CONNECT_NO_MAPPING))
        return FAIL(error, CAIRN_INVALID, "unknown flags 0x%x in cairn_config", config->flags);
    if (config->threads > THREADS_MAX)
        return FAIL(error, CAIRN_LIMIT, "%u threads are over the limit of %d", config->threads,
                    THREADS_MAX);
    if (config->timeout_ms == 0)
        config->timeout_ms = DEFAULT_TIMEOUT_MS;
    if (config->threads == 0)
        config->threads = MIN(core_count(), DEFAULT_THREADS_MAX);
    return CAIRN_OK;
}

/* With a data link, so that a missing RDMA device shows now and not at the first put. */
static enum cairn_status try_server(struct call *call, void *unused)
{
    (void)unused;
    struct link *link;
    enum cairn_status status =
        session_take_link(call, call->client->addresses[0].scheme == SCHEME_RDMA, &link);
    if (status == CAIRN_OK)
        session_return_link(link);
    return status;
}

enum cairn_status cairn_connect(const char *address, const struct cairn_config *config,
                                struct cairn_client **connected)
{
    if (!connected)
        return FAIL(last_error(), CAIRN_INVALID, "the place for the client is NULL");
    *connected = NULL;
    struct cairn_client *client = malloc(sizeof *client);
    if (!client)
        return FAIL_NO_MEMORY(last_error());
    *client = (struct cairn_client){.process = getpid(), .mutex = PTHREAD_MUTEX_INITIALIZER};
    enum cairn_status status = configure(client, config, last_error());
    if (status == CAIRN_OK)
        status = choose_addresses(client, address, last_error());
    if (status == CAIRN_OK)
        status = identity_load(&client->identity, &client->config,
                               client->addresses[0].scheme == SCHEME_TLS, last_error());
    client->config.secret_file = client->config.tls_ca_file = NULL; /* they were borrowed */
    team_init(&client->team, client->config.threads);
    executor_init(&client->executor);
    waitroom_init(&client->waitroom);
    registry_init(&client->registry);
    mappings_init(&client->mappings);
    staging_init(&client->staging);
    if (status == CAIRN_OK)
        status = monitor_start(client, last_error());
    if (status == CAIRN_OK && !(client->config.flags & CAIRN_CONNECT_LAZY))
        status = call_run(client, NULL, try_server, NULL, 0);
    if (status == CAIRN_OK)
        *connected = client;
    else
        cairn_close(client);
    return status;
}

void cairn_shutdown(struct cairn_client *client)
{
    if (client)
        client->is_shut_down = true;
}

void cairn_close(struct cairn_client *client)
{
    /* After a fork the threads are gone and the sockets are the parent's. */
    if (!client || client->process != getpid())
        return;
    cairn_shutdown(client);
    waitroom_stop(&client->waitroom);
    executor_stop(&client->executor);
    team_stop(&client->team);
    monitor_stop(client);
    session_retire(client, 0);
    mappings_await(&client->mappings);
    staging_clear(&client->staging);
    registry_clear(&client->registry);
    while (!LIST_EMPTY(&client->caches))
        cairn_cache_close(LIST_FIRST(&client->caches));
    identity_clear(&client->identity);
    free(client);
}

const char *cairn_data_path(struct cairn_client *client)
{
    static const char *const NAMES[] = {[PATH_NONE] = "none",
                                        [PATH_STREAM] = "stream",
                                        [PATH_MAPPED] = "mapped",
                                        [PATH_RDMA] = "rdma"};
    if (!client || client->process != getpid())
        return NAMES[PATH_NONE];
    pthread_mutex_lock(&client->mutex);
    enum data_path path = client->session ? client->session->path : PATH_NONE;
    pthread_mutex_unlock(&client->mutex);
    return NAMES[path];
}
