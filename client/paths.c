/* The three ways in which granted bytes move. */
#include "client/paths.h"

#include "client/copy.h"

#include <stdlib.h>

static enum cairn_status finish(struct exchange *exchange, struct call *call,
                                const struct request_body *body, struct spans *payload)
{
    return link_request(exchange->link, call, OP_FINISH, body, payload, &exchange->reply);
}

static enum cairn_status move_streamed(struct exchange *exchange, struct call *call,
                                       struct movement *movement)
{
    if (!movement->is_put) {
        enum cairn_status status = link_read_payload(exchange->link, call, &movement->buffers);
        if (status != CAIRN_OK || movement->ticket == 0)
            return status;
    }
    return finish(exchange, call, &(struct request_body){.ticket = movement->ticket},
                  &movement->buffers);
}

/* A get counts only once the finish has shown that the pages were still pinned. */
static enum cairn_status move_mapped(struct exchange *exchange, struct call *call,
                                     struct movement *movement)
{
    if (movement->pool.bytes != movement->buffers.bytes || movement->ticket == 0)
        return link_check_reply(exchange->link, call, &(struct reader){.failed = true});
    struct copy copy = {.to = movement->is_put ? &movement->pool : &movement->buffers,
                        .from = movement->is_put ? &movement->buffers : &movement->pool,
                        .bypass_cache = movement->is_bulk,
                        .threads = movement->copy_threads};
    enum cairn_status status = copy_spans(&copy, call);
    return status == CAIRN_OK
               ? finish(exchange, call, &(struct request_body){.ticket = movement->ticket}, NULL)
               : status;
}

static enum cairn_status move_by_rdma(struct exchange *exchange, struct call *call,
                                      struct movement *movement)
{
    struct link *link = exchange->link;
    /* The server ends a get by reading one byte back. */
    struct exposure exposure = {&call->client->registry, target_card(link->target),
                                ACCESS_REMOTE_READ | (movement->is_put ? 0 : ACCESS_REMOTE_WRITE)};
    enum cairn_status status = exposure_add(&exposure, &movement->buffers, &call->error);
    if (status == CAIRN_OK) {
        struct request_body body = {.ticket = movement->ticket};
        body.segments = exposure_segments(&exposure, &body.segment_count);
        status = finish(exchange, call, &body, NULL);
    }
    /* Only a memory's owner can fence it: the server's requests may still be on the wire. */
    if (status != CAIRN_OK) {
        target_destroy(link->target);
        link->target = NULL;
        link->is_broken = true;
    }
    exposure_end(&exposure);
    return status;
}

enum cairn_status path_move(struct exchange *exchange, struct call *call, struct movement *movement)
{
    switch (exchange->link->path) {
    case PATH_MAPPED:
        return move_mapped(exchange, call, movement);
    case PATH_RDMA:
        return move_by_rdma(exchange, call, movement);
    default:
        return move_streamed(exchange, call, movement);
    }
}
