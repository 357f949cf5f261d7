/* The transport in which the server's NIC reads and writes the caller's memory. */
#include "base/clock.h"
#include "client/transport/transport.h"

#include <limits.h>
#include <poll.h>
#include <stdlib.h>

/* A rail that leads nowhere may take this much of a call's time, and no more than half of it. A
 * call with too little time cannot tell whether it does. */
#define RAIL_CONNECT_NS_MIN (250 * NS_PER_MS)
#define RAIL_CONNECT_NS_MAX (2 * NS_PER_S)

static enum cairn_status await_readable(void *call, int fd, struct error *error)
{
    (void)error; /* it is the call's */
    return call_poll_fd(call, fd, POLLIN);
}

static enum cairn_status connect_queue_pair(struct client_connection *conn, struct call *call,
                                            struct attach_reply *attached)
{
    const struct rail *rail = conn->rail;
    enum cairn_status status =
        transport_attach(&RDMA_TRANSPORT, conn, call, rail ? rail->number : 0, attached);
    if (status != CAIRN_OK)
        return status;
    struct endpoint server = rail ? ip_endpoint(rail->destination, 0) : conn->endpoint;
    endpoint_set_port(&server, attached->port);
    return target_connect(rail ? &rail->source : NULL, &server, attached->token, await_readable,
                          call, &conn->target, &call->error);
}

static struct call attempt_within(const struct call *call)
{
    struct call attempt = *call;
    uint64_t now_ns = monotonic_ns();
    uint64_t left_ns = call->deadline_ns - MIN(call->deadline_ns, now_ns);
    attempt.deadline_ns =
        now_ns + MIN(left_ns, MAX(RAIL_CONNECT_NS_MIN, MIN(RAIL_CONNECT_NS_MAX, left_ns / 2)));
    return attempt;
}

static void fail_rail(const struct transport_state *state, struct rail *rail)
{
    pthread_mutex_lock(state->mutex);
    rail_note_failure(rail);
    pthread_mutex_unlock(state->mutex);
}

static enum cairn_status attach_on_rail(struct transport_state *state,
                                        struct client_connection *conn, struct call *call)
{
    struct call attempt = attempt_within(call);
    struct attach_reply attached;
    if (connect_queue_pair(conn, &attempt, &attached) == CAIRN_OK)
        return CAIRN_OK;
    enum cairn_status status = call_check(call);
    if (status != CAIRN_OK)
        return status;
    fail_rail(state, conn->rail);
    return CAIRN_AGAIN;
}

/* CAIRN_AGAIN if there are rails to choose from. This connection was attached without a rail's
 * number, so the server would not give up on it in time to try another rail. */
static enum cairn_status learn_rails(struct transport_state *state,
                                     const struct attach_reply *attached)
{
    struct rails *found = rails_find(attached);
    pthread_mutex_lock(state->mutex);
    if (!state->rails) {
        state->rails = found;
        found = NULL;
    }
    bool has_rails = state->rails && state->rails->count > 0;
    pthread_mutex_unlock(state->mutex);
    free(found);
    return has_rails ? CAIRN_AGAIN : CAIRN_OK;
}

/* In a cluster the user has not asked for RDMA, and a member may be on another fabric. */
static enum cairn_status fall_back_to_tcp(struct transport_state *state, struct call *call)
{
    enum cairn_status status = call_check(call);
    if (status != CAIRN_OK)
        return status;
    state->is_unreachable = true;
    return CAIRN_AGAIN;
}

static enum cairn_status attach(struct transport_state *state, struct client_connection *conn,
                                struct call *call)
{
    size_t nic_count;
    enum cairn_status status = nics_open(&nic_count, &call->error);
    if (status != CAIRN_OK)
        return status;
    pthread_mutex_lock(state->mutex);
    bool knows_rails = state->rails != NULL;
    if ((conn->rail = rails_choose(state->rails, call_gpu(call))))
        conn->rail->busy++;
    pthread_mutex_unlock(state->mutex);
    if (conn->rail)
        return attach_on_rail(state, conn, call);
    struct attach_reply attached;
    struct call attempt = attempt_within(call);
    status = connect_queue_pair(conn, state->may_fall_back ? &attempt : call, &attached);
    if (status == CAIRN_OK && !knows_rails)
        return learn_rails(state, &attached);
    return status != CAIRN_OK && state->may_fall_back ? fall_back_to_tcp(state, call) : status;
}

/* Has the server read or write the exposed memory, and returns only when it can no longer reach it.
 */
static enum cairn_status ask_to_move(const struct movement *movement, enum op op,
                                     const struct remote_segments *exposed)
{
    struct client_connection *conn = movement->conn;
    struct request_body body = {.ticket = movement->ticket,
                                .segments = exposed->segments.items,
                                .segment_count = (uint32_t)exposed->segments.count};
    enum cairn_status status =
        connection_request(conn, movement->call, op, &body, NULL, movement->reply);
    /* Only a memory's owner can fence it: the server's requests may still be on the wire. */
    if (status != CAIRN_OK) {
        target_destroy(conn->target);
        conn->target = NULL;
        conn->is_broken = true;
    }
    return status;
}

/* After a failure too, so that no write that was on its way lands behind the GPU's own. */
static enum cairn_status flush_writes(const struct movement *movement,
                                      const struct remote_segments *exposed,
                                      enum cairn_status status)
{
    if (movement->is_put)
        return status;
    struct error ignored;
    enum cairn_status flushed = gpu_flush_remote_writes(
        exposed->devices, status == CAIRN_OK ? &movement->call->error : &ignored);
    return status == CAIRN_OK ? flushed : status;
}

static enum cairn_status move_chunk(void *context, const struct staging_chunk *chunk)
{
    const struct movement *movement = context;
    struct remote_segments exposed = {.nic = target_nic(movement->conn->target)};
    enum cairn_status status = chunk->is_last ? movement_check_buffers(movement) : CAIRN_OK;
    if (status == CAIRN_OK)
        status = staging_chunk_expose(chunk, &exposed, &movement->call->error);
    if (status == CAIRN_OK)
        status = ask_to_move(movement, chunk->is_last ? OP_FINISH : OP_MOVE, &exposed);
    status = flush_writes(movement, &exposed, status);
    remote_segments_release(&exposed);
    return status;
}

/* CAIRN_AGAIN if the NIC cannot reach some of the memory. */
static enum cairn_status move_direct(const struct movement *movement, enum op op,
                                     const struct spans *buffers)
{
    /* The server ends a get by reading one byte back. */
    struct remote_segments exposed = {.registry = &movement->state->memory->registry,
                                      .nic = target_nic(movement->conn->target),
                                      .access = ACCESS_REMOTE_READ |
                                                (movement->is_put ? 0 : ACCESS_REMOTE_WRITE),
                                      .gpus = movement->gpus};
    enum cairn_status status = remote_segments_add(&exposed, buffers, &movement->call->error);
    bool is_direct = status != CAIRN_AGAIN;
    if (status == CAIRN_OK)
        status = ask_to_move(movement, op, &exposed);
    if (is_direct)
        status = flush_writes(movement, &exposed, status);
    remote_segments_release(&exposed);
    return status;
}

static enum cairn_status put_part(const struct movement *movement, struct spans *part, bool is_last)
{
    return move_direct(movement, is_last ? OP_FINISH : OP_MOVE, part);
}

static enum cairn_status move_by_rdma(struct movement *movement)
{
    if (movement_needs_check(movement))
        return movement->gpus ? movement_stage(movement, move_chunk)
                              : movement_put_checked(movement, put_part);
    enum cairn_status status = move_direct(movement, OP_FINISH, &movement->buffers);
    /* An AGAIN from the server has broken the connection. */
    bool must_stage = status == CAIRN_AGAIN && !movement->conn->is_broken;
    return must_stage ? movement_stage(movement, move_chunk) : status;
}

/* If only the rail has failed, the connection is fenced and another rail can take the objects. */
static enum cairn_status move(struct movement *movement)
{
    struct rail *rail = movement->conn->rail;
    if (movement->packing)
        movement->packing->nic = target_nic(movement->conn->target);
    enum cairn_status status =
        movement->packing
            ? packing_relay(movement->packing, STAGING_CHUNK_BYTES, move_chunk, movement)
            : move_by_rdma(movement);
    if (rail && status == CAIRN_OK) {
        pthread_mutex_lock(movement->state->mutex);
        rail->moved_bytes += movement->bytes;
        rail->failures = 0;
        rail->down_until_ns = 0;
        pthread_mutex_unlock(movement->state->mutex);
    }
    if (!rail || status != CAIRN_UNAVAILABLE)
        return status;
    fail_rail(movement->state, rail);
    movement->call->error.text[0] = '\0';
    return CAIRN_AGAIN;
}

static const char *explain(struct transport_state *state, const struct client_connection *conn,
                           const struct call *call, const void *address, struct error *reason)
{
    return registry_explain(&state->memory->registry, target_nic(conn->target), address,
                            call_gpu(call), reason);
}

const struct transport RDMA_TRANSPORT = {.number = TRANSPORT_RDMA,
                                         .speed_rank = 2,
                                         .gpu_lanes_max = UINT_MAX,
                                         .attach = attach,
                                         .move = move,
                                         .explain = explain};
