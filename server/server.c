/* The main thread: the server's start, its reloads and its stop. */
#include "server/server.h"

#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"
#include "server/cluster/membership.h"
#include "server/log.h"
#include "server/net/network.h"
#include "server/net/rdma_nics.h"
#include "server/observe/supervisor.h"
#include "server/resources.h"
#include "server/store/store_thread.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* No other file sees this. Each part is handed what it needs. */
struct server_parts {
    const struct config *config;
    struct server_info info;
    struct loop loop;
    struct event *hangup;
    struct event *reload_timer; /* may be NULL */
    uint64_t file_digest;       /* of the credentials, from before their latest reading */
    struct health health;
    struct supervisor supervisor;
    struct network network;
    struct store_thread store;
    struct membership *membership; /* may be NULL */
};

static bool is_stopping(struct server_parts *server)
{
    return health_phase(&server->health) >= PHASE_STOPPING;
}

static void reload(struct server_parts *server)
{
    server->file_digest = credentials_file_digest(server->info.options);
    health_note_reloading(&server->health);
    /* A bad config file must not keep a secret from being revoked. */
    bool has_config = config_reload(server->config);
    struct server_credentials credentials;
    struct error error;
    if (credentials_load(&credentials, server->info.options, &error) != CAIRN_OK) {
        health_note_reloaded(&server->health, true);
        log_error("reload: %s; nothing has changed", error.text);
        return;
    }
    /* The quotas come second, after all sessions that were opened with the previous ones. */
    unsigned closed_count = network_set_credentials(&server->network, credentials);
    store_thread_set_quotas(&server->store, &credentials.auth);
    health_set_token(&server->health, &credentials.metrics_token);
    health_note_reloaded(&server->health, !has_config);
    log_info("reloaded, and closed %u connections", closed_count);
}

static void on_hangup(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct signalfd_siginfo signal;
    if (read(fd, &signal, sizeof signal) == sizeof signal && !is_stopping(argument))
        reload(argument);
}

static void on_reload_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct server_parts *server = argument;
    if (!is_stopping(server) &&
        credentials_file_digest(server->info.options) != server->file_digest)
        reload(server);
}

static enum cairn_status watch_credentials(struct server_parts *server, struct error *error)
{
    const struct options *options = server->info.options;
    if (options->reload_ms == 0)
        return CAIRN_OK;
    server->file_digest = credentials_file_digest(options);
    server->reload_timer =
        loop_watch(&server->loop, -1, options->reload_ms, on_reload_timer, server);
    return server->reload_timer ? CAIRN_OK : FAIL(error, CAIRN_SYSTEM_ERROR, "start a timer: %m");
}

static void on_libevent_message(int severity, const char *text)
{
    log_at(severity >= EVENT_LOG_WARN ? LOG_WARNING : LOG_DEBUG, "libevent: %s", text);
}

/* Before any thread starts, so that all of them inherit the mask. */
static enum cairn_status take_signals(struct server_parts *server, struct error *error)
{
    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGHUP);
    int signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    sigaddset(&handled, SIGTERM); /* these two are the supervisor's */
    sigaddset(&handled, SIGINT);
    pthread_sigmask(SIG_BLOCK, &handled, NULL);
    event_set_log_callback(on_libevent_message);
    if (signals < 0 || !loop_open(&server->loop) ||
        !(server->hangup = loop_watch(&server->loop, signals, 0, on_hangup, server)))
        return FAIL(error, CAIRN_SYSTEM_ERROR, "start the event loops: %m");
    return CAIRN_OK;
}

/* Everything but the cluster and the first client. */
static enum cairn_status start(struct server_parts *server, struct error *error)
{
    struct server_info *info = &server->info;
    struct network *network = &server->network;
    resources_claim(info);
    enum cairn_status status = take_signals(server, error);
    if (status == CAIRN_OK)
        status = supervisor_start(&server->supervisor, info, &server->health, &server->loop, error);
    if (status == CAIRN_OK)
        status = watch_credentials(server, error);
    /* A taken port is reported before the recovery, which may be long. */
    if (status == CAIRN_OK)
        status = network_open(network, info, error);
    health_set_token(&server->health, &network->context.credentials.metrics_token);
    if (status == CAIRN_OK)
        status = store_thread_open(&server->store, info, &network->counters, error);
    if (status == CAIRN_OK)
        status = resources_open_pool(info, error);
    if (status == CAIRN_OK && listeners_rdma_sockets(&network->listeners) > 0)
        status = rdma_nics_prepare(&network->listeners, &info->pool, &info->rails, error);
    if (status == CAIRN_OK)
        status = store_thread_recover(&server->store, error);
    if (status != CAIRN_OK)
        return status;
    pool_start_faults(&info->pool);
    store_thread_set_quotas(&server->store, &network->context.credentials.auth);
    return network_start(network, &server->store.context, &server->store.loop, error);
}

/* Also succeeds if a stop comes first. */
static enum cairn_status join(struct server_parts *server, struct error *error)
{
    struct membership_context context = {.info = &server->info,
                                         .main_loop = &server->loop,
                                         .store_loop = &server->store.loop,
                                         .store = server->store.context.store,
                                         .peers = server->store.context.peers};
    enum cairn_status status = membership_start(&context, &server->membership, error);
    if (status != CAIRN_OK)
        return status;
    while ((status = membership_outcome(server->membership, &server->info.member_id, error)) ==
               CAIRN_PENDING &&
           !is_stopping(server))
        loop_turn(&server->loop);
    store_thread_save_peers(&server->store);
    return status == CAIRN_PENDING ? CAIRN_OK : status;
}

static enum cairn_status serve(struct server_parts *server, struct error *error)
{
    enum cairn_status status = server->info.options->join ? join(server, error) : CAIRN_OK;
    if (status == CAIRN_OK && !is_stopping(server) &&
        (status = network_listen(&server->network, error)) == CAIRN_OK) {
        health_note_ready(&server->health, &server->store.context);
        log_info("ready: Cairn " CAIRN_VERSION " with %s of RAM",
                 size_format(server->info.pool.bytes).text);
    }
    while (status == CAIRN_OK && !is_stopping(server))
        loop_turn(&server->loop);
    network_disconnect(&server->network);
    membership_stop(server->membership);
    if (status == CAIRN_OK && (status = store_thread_flush(&server->store, error)) == CAIRN_OK)
        log_info("stopped");
    return status;
}

/* All threads end before any loop is closed, since each may still wake another. */
static void release(struct server_parts *server)
{
    store_thread_pause(&server->store);
    net_loops_stop(&server->network.loops);
    store_thread_stop(&server->store);
    supervisor_stop(&server->supervisor);
    network_close(&server->network);
    loop_close(&server->store.loop);
    event_drop(&server->hangup);
    event_drop(&server->reload_timer);
    loop_close(&server->loop);
    for (size_t i = 0; i < NICS_MAX; i++)
        region_deregister(server->info.rails.pool_regions[i]);
    pool_close(&server->info.pool);
}

enum cairn_status server_check(const struct config *config, struct error *error)
{
    struct server_credentials credentials;
    enum cairn_status status = credentials_load(&credentials, &config->options, error);
    credentials_free(&credentials);
    return status == CAIRN_OK ? listeners_check(&config->options, error) : status;
}

enum cairn_status server_run(const struct config *config, struct error *error)
{
    struct server_parts server = {.config = config,
                                  .info = {.options = &config->options,
                                           .boot_id = random_u64(),
                                           .started_ns = monotonic_ns()}};
    health_init(&server.health);
    enum cairn_status status = start(&server, error);
    if (status == CAIRN_OK)
        status = serve(&server, error);
    health_note_closing(&server.health, status == CAIRN_OK ? EXIT_SUCCESS : EXIT_FAILURE);
    release(&server);
    return status;
}
