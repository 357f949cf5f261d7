/* The transport that sends payloads over the connection's own socket. */
#include "client/transport/transport.h"

#include <limits.h>

/* Of packed bytes: what stays in a core's cache between the socket and the codec. */
#define THREAD_PART_BYTES (2 * CHUNK_PLAIN_BYTES)

static enum cairn_status attach(struct transport_state *state, struct client_connection *conn,
                                struct call *call)
{
    (void)state;
    return transport_attach(&STREAM_TRANSPORT, conn, call, 0, &(struct attach_reply){0});
}

/* A put's FINISH goes with its first part, so a put that fails before that can still be aborted. */
static enum cairn_status send_part(const struct movement *movement, struct spans *part,
                                   bool is_last)
{
    (void)is_last;
    struct client_connection *conn = movement->conn;
    enum cairn_status status =
        conn->is_mid_frame
            ? CAIRN_OK
            : connection_send(conn, movement->call, OP_FINISH,
                              &(struct request_body){.ticket = movement->ticket}, movement->bytes);
    return status == CAIRN_OK ? connection_write_payload(conn, movement->call, part) : status;
}

static enum cairn_status carry_streamed(void *context, const struct staging_chunk *chunk)
{
    const struct movement *movement = context;
    struct spans spans = spans_of(&(struct iovec){chunk->data, chunk->bytes});
    if (!movement->is_put)
        return connection_read_payload(movement->conn, movement->call, &spans);
    enum cairn_status status = chunk->is_last ? movement_check_buffers(movement) : CAIRN_OK;
    return status == CAIRN_OK ? send_part(movement, &spans, chunk->is_last) : status;
}

/* The socket's own buffer keeps the link busy while a part is packed or unpacked. */
static enum cairn_status stream_in_parts(struct movement *movement)
{
    if (!movement->packing)
        return movement_stage(movement, carry_streamed);
    size_t part_bytes = movement->packing->device == NO_GPU
                            ? MIN(STAGING_CHUNK_BYTES, movement->copy_threads * THREAD_PART_BYTES)
                            : STAGING_CHUNK_BYTES;
    return packing_relay(movement->packing, part_bytes, carry_streamed, movement);
}

static enum cairn_status get_streamed(struct movement *movement)
{
    if (movement->bytes != movement->conn->payload_bytes)
        return movement_malformed(movement);
    enum cairn_status status =
        movement->gpus || movement->packing
            ? stream_in_parts(movement)
            : connection_read_payload(movement->conn, movement->call, &movement->buffers);
    return status == CAIRN_OK && movement->ticket != 0 ? movement_finish(movement, NULL) : status;
}

static enum cairn_status put_streamed(struct movement *movement)
{
    bool is_staged = movement->gpus || movement->packing;
    if (!is_staged && !movement_needs_check(movement))
        return movement_finish(movement, &movement->buffers);
    enum cairn_status status =
        is_staged ? stream_in_parts(movement) : movement_put_checked(movement, send_part);
    return connection_receive(movement->conn, movement->call, status, OP_FINISH, movement->reply);
}

static enum cairn_status move(struct movement *movement)
{
    return movement->is_put ? put_streamed(movement) : get_streamed(movement);
}

static const char *explain(struct transport_state *state, const struct client_connection *conn,
                           const struct call *call, const void *address, struct error *reason)
{
    (void)conn, (void)address;
    error_set(reason, "payloads go over the socket: %s", state->unmapped_reason.text);
    return call_gpu(call) == NO_GPU ? "stream" : "staged";
}

const struct transport STREAM_TRANSPORT = {.number = TRANSPORT_STREAM,
                                           .speed_rank = 1,
                                           .gpu_lanes_max = UINT_MAX,
                                           .attach = attach,
                                           .move = move,
                                           .explain = explain};
