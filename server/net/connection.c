/* Drives a connection: reads its requests, routes them, and sends their replies. */
#include "server/net/connection.h"

#include "base/system.h"
#include "server/log.h"
#include "server/net/frame_reader.h"
#include "server/net/mover.h"
#include "server/net/peer_process.h"
#include "server/net/reply_queue.h"

#include <stdlib.h>

/* A connection with this many unanswered requests, or bytes in them, is not read from. */
#define ACTIVE_REQUESTS_MAX 128
#define ACTIVE_BYTES_MAX (64 * MIB)
#define TURN_REQUESTS_MAX 32

struct connection {
    struct connection_context *context;
    struct net_loop *owner;
    LIST_ENTRY(connection) link;
    struct task task; /* to move it to another loop, or to free it */
    unsigned descriptors;
    struct store_session *session; /* from the end of the handshake */

    struct handshake handshake;
    struct attachment attachment;
    struct tickets tickets;
    struct frame_reader reader;
    struct reply_queue replies;
    struct ticket_mover mover;
    struct net_request *first_request; /* for the loop that it is moving to */
    bool is_parsing; /* a request is on the codec thread, and later ones must not overtake it */
    bool said_goodbye;
    atomic_bool is_closed; /* the codec thread reads it too */

    /* Requests that other threads have. Awaits have limits of their own, so that they cannot keep
     * other requests from being read. */
    uint32_t away_count;
    uint64_t away_bytes;
    uint32_t await_count;

    struct event *tick;
    uint64_t progress_at_tick;
    unsigned idle_ticks;

    struct channel channel;
};

static void route(struct connection *connection, struct net_request *request);
static bool watch(struct connection *connection);

/* ---- The end ---- */

static bool is_open(const struct connection *connection)
{
    return !connection->is_closed;
}

static void unwatch(struct connection *connection)
{
    ASSERT_OWNER_THREAD(&connection->owner->loop->owner);
    LIST_REMOVE(connection, link);
    channel_unwatch(&connection->channel);
    event_drop(&connection->mover.rdma_ready);
    event_drop(&connection->tick);
}

static void on_unused(struct task *task)
{
    free(CONTAINER_OF(task, struct connection, task));
}

/* A closed connection counts against the limit for as long as its requests take memory. A task
 * frees it, so that it stays allocated until the running callback returns. */
static void free_if_unused(struct connection *connection)
{
    if (connection->away_count > 0 || connection->await_count > 0)
        return;
    connection->context->counters->connections--;
    loop_post(connection->owner->loop, &connection->task, on_unused);
}

static void close_connection(struct connection *connection)
{
    if (!is_open(connection))
        return;
    log_debug("the connection of %s has ended", caller_format(&connection->handshake.caller).text);
    unwatch(connection);
    /* The fence comes before any of the pool is given back. */
    initiator_destroy(connection->attachment.initiator);
    connection->is_closed = true;
    free_if_unused(connection);
    connection->context->counters->descriptors -= connection->descriptors;
    channel_close(&connection->channel);
    net_request_free(connection->reader.request);
    net_request_free(connection->mover.request);
    net_request_free(connection->first_request);
    reply_queue_discard(&connection->replies);
    tickets_abandon(&connection->tickets, &connection->owner->quarantine, connection->said_goodbye);
    process_unref(connection->attachment.process);
    if (connection->session)
        session_close(connection->session);
}

/* Logs the reason, tells the client if that is possible at once, and closes. */
static void fail(struct connection *connection, enum cairn_status status, const struct error *error)
{
    log_warning("closed the connection of %s: %s",
                caller_format(&connection->handshake.caller).text, error->text);
    /* In the middle of a reply, these bytes would be taken for its payload. */
    if (connection->replies.count == 0 && !connection->replies.is_broken)
        send_goodbye(connection->channel.fd, connection->channel.tls, status, error->text);
    close_connection(connection);
}

static void fail_for_memory(struct connection *connection)
{
    struct error error;
    fail(connection, FAIL(&error, CAIRN_NO_MEMORY, "the server is out of memory"), &error);
}

unsigned connections_close(struct net_loop *loop, const struct server_credentials *credentials)
{
    unsigned count = 0;
    for (struct connection *one = LIST_FIRST(&loop->connections), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        if (!credentials || credentials_revoke(credentials, &one->handshake.caller)) {
            close_connection(one);
            count++;
        }
    }
    return count;
}

/* ---- Replies ---- */

static bool wants_input(const struct connection *connection)
{
    if (connection->is_parsing || connection->mover.request)
        return mover_awaits_payload(&connection->mover);
    return connection->reader.request ||
           (connection->away_count + connection->replies.count < ACTIVE_REQUESTS_MAX &&
            connection->away_bytes + connection->replies.bytes < ACTIVE_BYTES_MAX);
}

/* Ends every callback: listens for what the connection's state and load now allow. */
static void adjust_events(struct connection *connection)
{
    if (is_open(connection))
        channel_await(&connection->channel, wants_input(connection), connection->replies.count > 0);
}

static void answer(struct connection *connection, struct net_request *request)
{
    if (!reply_queue_add(&connection->replies, request))
        fail_for_memory(connection);
    else if (connection->replies.count == 1)
        reply_queue_send(&connection->replies, &connection->tickets);
}

/* ---- Requests that leave for other threads ---- */

static void count_away(struct connection *connection, const struct request *request, int sign)
{
    if (request->operation->route == ROUTE_AWAIT) {
        connection->await_count += sign;
    } else {
        connection->away_count += sign;
        connection->away_bytes += (int64_t)request->header.body_bytes * sign;
    }
}

static struct request *send_away(struct connection *connection, struct net_request *request,
                                 void (*on_return)(struct task *task))
{
    request->connection = connection;
    request->message.origin = connection->owner->loop;
    request->message.on_return = on_return;
    request->message.is_abandoned = &connection->is_closed;
    count_away(connection, &request->message, +1);
    return &request->message;
}

/* NULL if its connection has been closed meanwhile. */
static struct net_request *take_back(struct task *task)
{
    struct net_request *request = CONTAINER_OF(task, struct net_request, message.task);
    struct connection *connection = request->connection;
    ASSERT_OWNER_THREAD(&connection->owner->loop->owner);
    count_away(connection, &request->message, -1);
    if (is_open(connection))
        return request;
    net_request_free(request);
    free_if_unused(connection);
    return NULL;
}

static void on_answered(struct task *task)
{
    struct net_request *request = take_back(task);
    if (!request)
        return;
    struct connection *connection = request->connection;
    if (request->message.operation->route == ROUTE_TRANSFER)
        tickets_grant(&connection->tickets, request);
    answer(connection, request);
    adjust_events(connection);
}

static void submit(struct connection *connection, struct net_request *request)
{
    session_submit(connection->session, send_away(connection, request, on_answered));
}

static void on_parsed(struct task *task)
{
    struct net_request *request = take_back(task);
    if (!request)
        return;
    struct connection *connection = request->connection;
    connection->is_parsing = false;
    if (request->message.status == CAIRN_OK)
        route(connection, request);
    else
        answer(connection, request);
    adjust_events(connection);
}

/* ---- Routing ---- */

static void after_mover_step(struct connection *connection, enum cairn_status status,
                             const struct error *error)
{
    if (status == CAIRN_OK) {
        struct net_request *request = mover_take(&connection->mover);
        (request->message.transfer ? submit : answer)(connection, request);
    } else if (status == CAIRN_CANCELLED) {
        close_connection(connection);
    } else if (status != CAIRN_PENDING) {
        fail(connection, status, error);
    }
}

static void on_rdma_ready(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    struct connection *connection = argument;
    struct error error;
    after_mover_step(connection, mover_step_rdma(&connection->mover, what, &error), &error);
    adjust_events(connection);
}

/* Answers a request that the connection has handled by itself, or fails with its error. */
static void conclude(struct connection *connection, struct net_request *request,
                     enum cairn_status status, struct error *error)
{
    const struct caller *caller = &connection->handshake.caller;
    if (status == CAIRN_OK && caller->role != ROLE_NONE && !connection->session &&
        !(connection->session = session_open(connection->context->store, caller)))
        status = FAIL(error, CAIRN_NO_MEMORY, "the server is out of memory");
    connection->channel.reads_ahead = connection->session != NULL;
    connection->channel.takes_fd =
        caller->is_local && caller->may_map && !connection->attachment.kind;
    if (status == CAIRN_OK) {
        answer(connection, request);
    } else {
        net_request_free(request);
        fail(connection, status, error);
    }
}

static bool may_attach(const struct connection *connection)
{
    return !connection->attachment.kind && connection->replies.count == 0 &&
           connection->away_count == 0 && connection->await_count == 0;
}

static enum cairn_status attach(struct connection *connection, struct net_request *request,
                                struct error *error)
{
    if (!may_attach(connection)) {
        REQUEST_FAIL(&request->message, CAIRN_INVALID,
                     "attach once, and with no request unanswered");
        return CAIRN_OK;
    }
    enum cairn_status status = transport_attach(&connection->attachment, request, error);
    struct initiator *initiator = connection->attachment.initiator;
    if (status != CAIRN_OK || !initiator)
        return status;
    connection->mover.rdma_ready =
        loop_watch(connection->owner->loop, initiator_fd(initiator), 0, on_rdma_ready, connection);
    return connection->mover.rdma_ready ? CAIRN_OK : FAIL_NO_MEMORY(error);
}

static void route(struct connection *connection, struct net_request *request)
{
    struct connection_context *context = connection->context;
    struct handshake *handshake = &connection->handshake;
    struct error error;
    switch (request->message.operation->route) {
    case ROUTE_HELLO:
        conclude(connection, request,
                 handshake_greet(handshake, &request->message, context->info, &error), &error);
        break;
    case ROUTE_PROVE:
        conclude(connection, request,
                 handshake_prove(handshake, request, &context->credentials, &error), &error);
        break;
    case ROUTE_GOODBYE:
        connection->said_goodbye = true;
        net_request_free(request);
        close_connection(connection);
        break;
    case ROUTE_ATTACH:
        conclude(connection, request, attach(connection, request, &error), &error);
        break;
    case ROUTE_STORE:
        submit(connection, request);
        break;
    case ROUTE_AWAIT:
        (net_request_admit_await(request, connection->await_count) ? submit : answer)(connection,
                                                                                      request);
        break;
    case ROUTE_TRANSFER:
        (tickets_admit(&connection->tickets, request) ? submit : answer)(connection, request);
        break;
    case ROUTE_TICKET:
        after_mover_step(connection, mover_start(&connection->mover, request, &error), &error);
        break;
    }
}

static void start_request(struct connection *connection, struct net_request *request)
{
    if (request->message.operation->handler->parse) {
        connection->is_parsing = true;
        request_parse(send_away(connection, request, on_parsed));
    } else {
        route(connection, request);
    }
}

/* A connection moves only while no other thread has a request of it: at its first request after
 * the handshake, or at an ATTACH. */
static struct net_loop *loop_for(struct connection *connection, const struct request *request)
{
    struct net_loops *loops = connection->context->loops;
    int numa_node;
    if (request->operation->route == ROUTE_ATTACH && may_attach(connection) &&
        connection->owner < &loops->all[FIRST_IO_LOOP] &&
        transport_needs_io_loop(&connection->attachment, &request->body, &numa_node))
        return net_loops_choose_io(loops, numa_node);
    bool is_first =
        connection->owner == &loops->all[ACCEPT_LOOP] && request->operation->role != ROLE_NONE;
    return is_first ? &loops->all[CONTROL_LOOP] : connection->owner;
}

static void on_arrived(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    if (!watch(connection))
        return;
    struct net_request *request = connection->first_request;
    connection->first_request = NULL;
    start_request(connection, request);
    adjust_events(connection);
}

/* False if the connection has left for another loop, and must not be touched. */
static bool on_request(struct connection *connection, struct net_request *request)
{
    struct net_loop *loop = loop_for(connection, &request->message);
    if (loop == connection->owner) {
        start_request(connection, request);
        return true;
    }
    unwatch(connection);
    connection->owner = loop;
    connection->first_request = request;
    loop_post(loop->loop, &connection->task, on_arrived);
    return false;
}

/* ---- Input, stalls, and the start ---- */

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    struct connection *connection = argument;
    if (what & EV_WRITE) {
        reply_queue_send(&connection->replies, &connection->tickets);
        adjust_events(connection);
        return;
    }
    channel_begin_turn(&connection->channel);
    for (unsigned i = 0; i < TURN_REQUESTS_MAX && is_open(connection) && wants_input(connection);
         i++) {
        if (connection->mover.request) {
            if (mover_read_payload(&connection->mover) == CAIRN_PENDING)
                break;
            submit(connection, mover_take(&connection->mover));
            continue;
        }
        struct net_request *request;
        struct error error;
        enum cairn_status status = frame_reader_read(&connection->reader, &request, &error);
        if (status == CAIRN_PENDING)
            break;
        if (status != CAIRN_OK)
            fail(connection, status, &error);
        else if (request->message.status != CAIRN_OK)
            answer(connection, request);
        else if (!on_request(connection, request))
            return;
    }
    if (connection->channel.read_errno != 0) {
        handshake_report_tls_failure(&connection->handshake, &connection->channel);
        close_connection(connection);
    }
    adjust_events(connection);
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct connection *connection = argument;
    struct frame_reader *reader = &connection->reader;
    uint64_t progress = connection->channel.received_bytes + connection->replies.sent_bytes +
                        connection->mover.rdma_steps;
    bool awaits_peer = connection->replies.count > 0 || connection->mover.request ||
                       reader->request || reader->received_bytes > 0;
    if (!awaits_peer || progress != connection->progress_at_tick)
        connection->idle_ticks = 0;
    connection->progress_at_tick = progress;
    connection->idle_ticks += awaits_peer;
    struct error error;
    if (connection->idle_ticks > STALL_TICKS || !handshake_tick(&connection->handshake) ||
        !frame_reader_tick(reader) || !tickets_tick(&connection->tickets))
        fail(connection, mover_explain_stall(&connection->mover, &error), &error);
}

/* Joins the owner's loop. False if that has failed, and the connection is closed. */
static bool watch(struct connection *connection)
{
    struct loop *loop = connection->owner->loop;
    uint64_t tick_ms = MAX(1, connection->context->info->options->stall_ms / STALL_TICKS);
    ASSERT_OWNER_THREAD(&loop->owner);
    LIST_INSERT_HEAD(&connection->owner->connections, connection, link);
    connection->tick = loop_watch(loop, -1, tick_ms, on_tick, connection);
    if (!connection->tick || !channel_watch(&connection->channel, loop, on_ready, connection))
        fail_for_memory(connection);
    return is_open(connection);
}

bool connection_open(struct connection_context *context, int fd, const struct address *listener,
                     bool offers_rdma, unsigned descriptors)
{
    bool is_local = listener->scheme == SCHEME_UNIX;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return false;
    *connection = (struct connection){.context = context,
                                      .owner = &context->loops->all[ACCEPT_LOOP],
                                      .descriptors = descriptors,
                                      .attachment = {.info = context->info,
                                                     .caller = &connection->handshake.caller,
                                                     .channel = &connection->channel,
                                                     .offers_rdma = offers_rdma},
                                      .reader = {.handshake = &connection->handshake,
                                                 .attachment = &connection->attachment,
                                                 .counters = context->counters,
                                                 .codec = &context->loops->codec},
                                      .tickets.attachment = &connection->attachment,
                                      .mover.tickets = &connection->tickets};
    TAILQ_INIT(&connection->replies.requests);
    context->counters->connections++;
    context->counters->descriptors += descriptors;
    handshake_begin(&connection->handshake, fd, is_local);
    log_debug("%s has connected to %s", connection->handshake.caller.peer, listener->text);
    socket_tune(fd, is_local);
    bool has_channel = channel_open(
        &connection->channel, fd, listener->scheme == SCHEME_TLS ? context->credentials.tls : NULL);
    if (watch(connection) && !has_channel)
        fail_for_memory(connection);
    return true;
}
