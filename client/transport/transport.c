/* Steps that the transports share. */
#include "client/transport/transport.h"

const char *transport_name(enum transport_id number)
{
    static const char *const NAMES[] = {[TRANSPORT_NONE] = "none",
                                        [TRANSPORT_STREAM] = "stream",
                                        [TRANSPORT_MAPPED] = "mapped",
                                        [TRANSPORT_RDMA] = "rdma"};
    return NAMES[number];
}

enum cairn_status transport_attach(const struct transport *transport,
                                   struct client_connection *conn, struct call *call,
                                   uint64_t choice, struct attach_reply *attached)
{
    struct reader reply;
    struct request_body body = {.transport = transport->number, .mapping = choice};
    enum cairn_status status = connection_request(conn, call, OP_ATTACH, &body, NULL, &reply);
    if (status != CAIRN_OK)
        return status;
    read_attach_reply(&reply, attached);
    conn->transport = transport;
    return connection_check_reply(conn, call, &reply);
}

enum cairn_status movement_malformed(const struct movement *movement)
{
    return connection_check_reply(movement->conn, movement->call, &(struct reader){.failed = true});
}

bool movement_needs_check(const struct movement *movement)
{
    return movement->is_put && movement->bytes > 0 && movement->call->options.are_intact;
}

enum cairn_status movement_check_buffers(const struct movement *movement)
{
    const struct cairn_options *options = &movement->call->options;
    if (!movement_needs_check(movement) || options->are_intact(options->intact_context))
        return CAIRN_OK;
    return FAIL(&movement->call->error, CAIRN_CANCELLED, "the buffers changed during the put");
}

enum cairn_status movement_put_checked(struct movement *movement, put_part_fn *put_part)
{
    struct spans *buffers = &movement->buffers, others = {0};
    spans_take(&others, buffers, buffers->bytes - 1);
    uint8_t byte = *(const uint8_t *)buffers->all[buffers->first].iov_base;
    struct spans last = spans_of(&(struct iovec){&byte, 1});
    enum cairn_status status = others.failed ? FAIL_NO_MEMORY(&movement->call->error) : CAIRN_OK;
    if (status == CAIRN_OK && others.bytes > 0)
        status = put_part(movement, &others, false);
    spans_free(&others);
    if (status == CAIRN_OK)
        status = movement_check_buffers(movement);
    return status == CAIRN_OK ? put_part(movement, &last, true) : status;
}

enum cairn_status movement_finish(const struct movement *movement, struct spans *payload)
{
    struct request_body body = {.ticket = movement->ticket};
    return connection_request(movement->conn, movement->call, OP_FINISH, &body, payload,
                              movement->reply);
}

struct dma movement_dma(struct movement *movement)
{
    return (struct dma){
        .gpus = movement->gpus, .buffers = &movement->buffers, .is_put = movement->is_put};
}

enum cairn_status movement_stage(struct movement *movement, carry_fn *carry)
{
    struct dma dma = movement_dma(movement);
    return staging_move(&movement->state->memory->staging, &dma, movement->call, carry, movement);
}
