/* All that a client has from one run of the server. */
#include "client/session.h"

#include "base/system.h"
#include "client/client.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define IDLE_LINKS_MAX 128

static void session_unref(struct session *session)
{
    pthread_mutex_lock(&session->client->mutex);
    bool is_last = --session->refs == 0;
    pthread_mutex_unlock(&session->client->mutex);
    if (!is_last)
        return;
    for (size_t kind = 0; kind < LINK_KINDS; kind++) {
        for (struct link *link = LIST_FIRST(&session->idle[kind]), *next; link; link = next) {
            next = LIST_NEXT(link, in_session);
            link_close(link);
        }
    }
    if (session->pool)
        munmap(session->pool, session->server.pool_bytes);
    free(session);
}

/* Retires the client's session if it is `only` (NULL: any) and not of the spared server. */
static void retire(struct cairn_client *client, const struct session *only, uint64_t spared_boot_id)
{
    pthread_mutex_lock(&client->mutex);
    struct session *session = client->session;
    bool retires =
        session && (!only || session == only) && session->server.boot_id != spared_boot_id;
    if (retires)
        client->session = NULL;
    pthread_mutex_unlock(&client->mutex);
    if (retires)
        session_unref(session);
}

void session_retire(struct cairn_client *client, uint64_t spared_boot_id)
{
    retire(client, NULL, spared_boot_id);
}

void session_give_up(const struct link *link)
{
    retire(link->session->client, link->session, 0);
}

static enum cairn_status await_readable(void *call, int fd, struct error *error)
{
    (void)error; /* it is the call's */
    return call_await(call, fd, POLLIN);
}

static enum cairn_status attach(struct link *link, struct call *call, enum data_path path,
                                uint64_t *mapping_id)
{
    size_t card_count;
    struct reader reply;
    struct attach_reply attached;
    struct request_body body = {.path = path, .mapping = *mapping_id};
    enum cairn_status status = path == PATH_RDMA ? cards_open(&card_count, &call->error) : CAIRN_OK;
    if (status == CAIRN_OK)
        status = link_request(link, call, OP_ATTACH, &body, NULL, &reply);
    if (status != CAIRN_OK)
        return status;
    read_attach_reply(&reply, &attached);
    status = link_check_reply(link, call, &reply);
    link->path = path;
    *mapping_id = attached.token;
    if (status != CAIRN_OK || path != PATH_RDMA)
        return status;
    struct endpoint endpoint = link->endpoint;
    endpoint_set_port(&endpoint, attached.port);
    return target_connect(&endpoint, attached.token, await_readable, call, &link->target,
                          &call->error);
}

/* A file that could shrink would turn our copies into SIGBUS. */
static uint8_t *map_pool(int fd, uint64_t bytes)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    bool is_safe = seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &file) == 0 &&
                   (uint64_t)file.st_size >= bytes;
    return is_safe ? map_shared(fd, bytes) : NULL;
}

/* Where the pool cannot be mapped, payloads stream over the socket. */
static enum cairn_status choose_path(struct session *session, struct link *link, struct call *call)
{
    session->path = link->address->scheme == SCHEME_RDMA ? PATH_RDMA : PATH_STREAM;
    if (link->address->scheme != SCHEME_UNIX ||
        (session->client->config.flags & CAIRN_CONNECT_NO_MAPPING))
        return CAIRN_OK;
    enum cairn_status status = attach(link, call, PATH_MAPPED, &session->mapping_id);
    if (link->received_fd >= 0) {
        session->pool = map_pool(link->received_fd, session->server.pool_bytes);
        close(link->received_fd);
        link->received_fd = -1;
    }
    if (session->pool)
        session->path = PATH_MAPPED;
    if (link->is_broken)
        return status;
    call->error.text[0] = '\0';
    return CAIRN_OK;
}

/* Makes a session around the link, which joins it. */
static enum cairn_status start_session(struct link *link, struct call *call)
{
    struct cairn_client *client = call->client;
    struct session *session = malloc(sizeof *session);
    if (!session)
        return FAIL_NO_MEMORY(&call->error);
    *session = (struct session){client, link->server, .refs = 1};
    link->session = session;
    enum cairn_status status = choose_path(session, link, call);
    /* If another thread was quicker, this session serves one call and ends. */
    pthread_mutex_lock(&client->mutex);
    if (status == CAIRN_OK && !client->session) {
        client->session = session;
        session->refs++;
    }
    pthread_mutex_unlock(&client->mutex);
    monitor_nudge(client);
    return status;
}

static enum link_kind kind_for(const struct session *session, bool for_data)
{
    return for_data && session->path != PATH_MAPPED ? LINK_DATA : LINK_CONTROL;
}

static struct link *take_idle(struct cairn_client *client, bool for_data)
{
    pthread_mutex_lock(&client->mutex);
    struct session *session = client->session;
    struct link *link = session ? LIST_FIRST(&session->idle[kind_for(session, for_data)]) : NULL;
    if (link) {
        LIST_REMOVE(link, in_session);
        session->idle_count--;
        session->refs++;
    }
    pthread_mutex_unlock(&client->mutex);
    return link;
}

static enum cairn_status join_session(struct link *link, struct call *call)
{
    struct cairn_client *client = call->client;
    session_retire(client, link->server.boot_id);
    pthread_mutex_lock(&client->mutex);
    if (client->session && client->session->server.boot_id == link->server.boot_id) {
        link->session = client->session;
        link->session->refs++;
    }
    pthread_mutex_unlock(&client->mutex);
    return link->session ? CAIRN_OK : start_session(link, call);
}

/* Attaches the session's path where the link needs it. */
static enum cairn_status equip(struct link **link, struct call *call, bool for_data)
{
    struct session *session = (*link)->session;
    if ((*link)->path == session->path || !(for_data || session->path == PATH_MAPPED))
        return CAIRN_OK;
    if ((*link)->path != PATH_NONE) {
        /* It was given a mapping that could not be used. */
        struct link *fresh;
        enum cairn_status status = link_open(call, &fresh);
        if (status != CAIRN_OK)
            return status;
        link_close(*link);
        *link = fresh;
        fresh->session = session;
    }
    uint64_t mapping_id = session->mapping_id;
    enum cairn_status status = attach(*link, call, session->path, &mapping_id);
    if (status != CAIRN_OK)
        error_prefix(&call->error, "connect to %s", (*link)->address->text);
    return status;
}

enum cairn_status session_take_link(struct call *call, bool for_data, struct link **taken)
{
    enum cairn_status status = call_check(call);
    if (status == CAIRN_OK)
        status = monitor_check(call->client, &call->error);
    if (status != CAIRN_OK || (*taken = take_idle(call->client, for_data)))
        return status;
    struct link *link;
    if ((status = link_open(call, &link)) != CAIRN_OK)
        return status;
    status = join_session(link, call);
    if (status == CAIRN_OK)
        status = equip(&link, call, for_data);
    if (status == CAIRN_OK) {
        *taken = link;
        return CAIRN_OK;
    }
    struct session *session = link->session;
    link_close(link);
    if (session)
        session_unref(session);
    return status;
}

void session_return_link(struct link *link)
{
    struct session *session = link->session;
    struct cairn_client *client = session->client;
    bool is_data = link->path == PATH_STREAM || link->path == PATH_RDMA;
    pthread_mutex_lock(&client->mutex);
    bool is_kept = !link->is_broken && link->payload_bytes == 0 && client->session == session &&
                   session->idle_count < IDLE_LINKS_MAX;
    if (is_kept) {
        link->was_idle = true;
        LIST_INSERT_HEAD(&session->idle[is_data ? LINK_DATA : LINK_CONTROL], link, in_session);
        session->idle_count++;
    }
    pthread_mutex_unlock(&client->mutex);
    /* Without a goodbye, the server gets its RAM back only when we unmap the pool. */
    bool must_tell = !is_kept && link->may_have_put;
    if (!is_kept && !link_close(link) && must_tell)
        retire(client, session, 0);
    session_unref(session);
}
