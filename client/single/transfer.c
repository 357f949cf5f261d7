/*
 * Gets and puts on one server. A call is cut into slices, which several lanes take in turn. Each
 * lane is a thread with its own connection, so one lane's round trips and disk waits overlap with
 * the others' copying.
 */
#include "base/clock.h"
#include "client/single/operations.h"
#include "client/single/packed_slice.h"
#include "client/single/rpc.h"

#include <assert.h>

#define SLICE_BYTES_MIN (2 * MIB)
#define SLICE_BYTES_MAX (32 * MIB)
/* The server is asked to stop waiting for room this much before the deadline. */
#define REPLY_MARGIN_MS 250

struct shared_transfer {
    const struct batch_args *request;
    const struct gpu_map *gpus; /* NULL: all buffers are host memory */
    const struct call *call;
    uint64_t slice_bytes;
    unsigned copy_threads; /* for each lane */
    bool is_bulk;

    pthread_mutex_t mutex;
    size_t next; /* the first object that no lane has taken */
    uint64_t start_sequence;
    uint64_t boot_id; /* of the server that `start_sequence` is from */
    bool met_pressure;
    enum cairn_status failure;
    struct error error;  /* of the failure */
    struct error reason; /* for the first refused object */
    size_t reason_slice;
};

/* The objects [first, end), of which those with CAIRN_PENDING have no answer yet. */
struct slice_range {
    size_t first;
    size_t end;
};

/* False when none is left, or another lane has failed. */
static bool take_slice(struct shared_transfer *transfer, struct slice_range *slice)
{
    const struct batch_args *request = transfer->request;
    uint64_t bytes = 0;
    uint64_t segments = 0;
    pthread_mutex_lock(&transfer->mutex);
    *slice = (struct slice_range){.first = transfer->next, .end = transfer->next};
    while (transfer->failure == CAIRN_OK && slice->end < request->count &&
           slice->end - slice->first < BATCH_OBJECTS_MAX) {
        bytes += object_bytes(request, &request->objects[slice->end]);
        segments += object_segment_count(request, &request->objects[slice->end]);
        if (slice->end > slice->first &&
            (bytes > transfer->slice_bytes || segments > OBJECT_SEGMENTS_MAX))
            break;
        slice->end++;
    }
    transfer->next = slice->end;
    pthread_mutex_unlock(&transfer->mutex);
    return slice->end > slice->first;
}

/* One request for a slice's unanswered objects, and the moving of those that are granted. */
struct slice_request {
    struct shared_transfer *transfer;
    struct call *call;
    struct slice_range slice;
    struct packed_slice *packed; /* NULL if the layout has no packed group */
    uint32_t count;
    struct cairn_object **objects;
    struct rpc rpc;
    struct movement movement;
};

/* One origin stands for all objects, and an untagged put needs none. */
static void write_origins(struct writer *out, const struct slice_request *round)
{
    const struct batch_args *request = round->transfer->request;
    for (uint32_t i = 0; request->origins && i < round->count; i++)
        write_raw(out, &request->origins[round->objects[i] - request->objects],
                  sizeof *request->origins);
    if (!request->origins && request->tag != CAIRN_TAG_NONE)
        write_raw(out, &(struct cairn_origin){.tag = request->tag}, sizeof(struct cairn_origin));
}

static enum cairn_status send_request(struct slice_request *round)
{
    struct shared_transfer *transfer = round->transfer;
    const struct batch_args *request = transfer->request;
    bool no_wait = request->op == OP_PUT && (round->call->options.flags & CAIRN_NO_WAIT);
    bool skip_lru_touch = request->op == OP_GET && (round->call->options.flags & CAIRN_NO_USE);
    int left_ms = ms_until(round->call->deadline_ns);
    struct request_body body = {.flags = (no_wait ? PUT_FLAG_NO_WAIT : 0) |
                                         (skip_lru_touch ? GET_FLAG_NO_USE : 0),
                                .wait_ms = (uint32_t)(left_ms - MIN(left_ms / 2, REPLY_MARGIN_MS))};
    pthread_mutex_lock(&transfer->mutex);
    body.start_sequence = transfer->start_sequence;
    pthread_mutex_unlock(&transfer->mutex);
    if (!batch_create(&body.batch, request, round->count))
        return FAIL_NO_MEMORY(&round->call->error);
    for (uint32_t i = 0; i < round->count; i++) {
        const struct cairn_object *object = round->objects[i];
        batch_add(&body.batch, request, object, object_bytes(request, object));
        if (round->packed && request->op == OP_PUT)
            body.batch.entries[i].packed_bytes =
                packed_slice_object(round->packed, object)->packed_bytes;
    }
    struct writer origins = {0};
    if (request->op == OP_PUT)
        write_origins(&origins, round);
    body.batch.origins = writer_slice(&origins);
    body.flags |= origins.bytes > 0 ? PUT_FLAG_ORIGINS : 0;
    enum cairn_status status =
        origins.failed ? FAIL_NO_MEMORY(&round->call->error)
                       : rpc_start(&round->rpc, round->call, request->cache, request->op, &body);
    writer_free(&origins);
    free(body.batch.entries);
    return status;
}

static void note_reason(const struct slice_request *round, const struct error *reason)
{
    struct shared_transfer *transfer = round->transfer;
    pthread_mutex_lock(&transfer->mutex);
    if (round->slice.first < transfer->reason_slice) {
        transfer->reason_slice = round->slice.first;
        transfer->reason = *reason;
    }
    pthread_mutex_unlock(&transfer->mutex);
}

/* False if a put has met a second server, which knows nothing of the deletes since it began. */
static bool note_grant(struct slice_request *round, const struct results *results,
                       const struct grant *grant)
{
    struct shared_transfer *transfer = round->transfer;
    uint64_t boot_id = round->rpc.conn->server.boot_id;
    pthread_mutex_lock(&transfer->mutex);
    if (transfer->boot_id == 0) {
        transfer->boot_id = boot_id;
        transfer->start_sequence = grant->start_sequence;
    }
    bool may_go_on = transfer->boot_id == boot_id || transfer->request->op == OP_GET;
    transfer->met_pressure |= grant->has_waited;
    pthread_mutex_unlock(&transfer->mutex);
    if (results->reason.bytes > 0) {
        struct error reason;
        batch_copy_reason(&reason, results);
        note_reason(round, &reason);
    }
    return may_go_on;
}

/* Reads the end of a put's reply, and keeps the receipt if anything was stored. A server without
 * receipts is known by its boot id alone. */
static void take_receipt(struct slice_request *round, const struct results *results)
{
    const struct batch_args *request = round->transfer->request;
    const struct hello_reply *server = &round->rpc.conn->server;
    const struct server_client *client = server_of(round->call);
    struct held_receipt held = {.placement_id = client->placement_id, .boot_id = server->boot_id};
    if (request->op != OP_PUT)
        return;
    if (server->features & FEATURE_RECEIPTS)
        read_into(&round->rpc.reply, &held.receipt, sizeof held.receipt);
    if (results->statuses.data && memchr(results->statuses.data, CAIRN_OK, results->statuses.bytes))
        receipts_add(&client->backend.context->receipts, &request->cache->layout->fingerprint,
                     held);
}

/* Sets the statuses that are final, and `moved_bytes` for the granted objects. */
static enum cairn_status read_grants(struct slice_request *round, uint8_t *statuses)
{
    struct client_connection *conn = round->rpc.conn;
    struct reader *reply = &round->rpc.reply;
    struct movement *movement = &round->movement;
    struct results results;
    struct grant grant;
    const struct mapping *mapping = conn->session->state.mapping;
    read_results(reply, round->count, &results);
    if (round->packed)
        movement->packing =
            packed_slice_grant(round->packed, round->objects, results.statuses, reply);
    read_grant(reply, &grant, &movement->pool, mapping ? mapping_base(mapping) : NULL,
               conn->server.pool_bytes);
    take_receipt(round, &results);
    if (connection_check_reply(conn, round->call, reply) != CAIRN_OK)
        return CAIRN_PROTOCOL_ERROR;
    if (!note_grant(round, &results, &grant))
        return FAIL(&round->call->error, CAIRN_UNAVAILABLE, "the server restarted during the put");
    movement->ticket = grant.ticket;
    memcpy(statuses, results.statuses.data, round->count);
    for (uint32_t i = 0; i < round->count; i++) {
        struct cairn_object *object = round->objects[i];
        if (statuses[i] == CAIRN_PENDING && !movement->packing)
            object_add_spans(round->transfer->request, object, !movement->gpus, &movement->buffers);
        if (statuses[i] != CAIRN_PENDING && statuses[i] != CAIRN_AGAIN)
            object->status = statuses[i];
    }
    movement->bytes = movement->packing ? movement->packing->stored_bytes : movement->buffers.bytes;
    return movement->buffers.failed || movement->pool.failed ? FAIL_NO_MEMORY(&round->call->error)
                                                             : CAIRN_OK;
}

/* The reply to FINISH has the granted objects' statuses. Without a ticket their bytes have come. */
static enum cairn_status settle_granted(struct slice_request *round, const uint8_t *statuses)
{
    struct results results = {0};
    if (round->movement.ticket != 0) {
        read_results(&round->rpc.reply, round->count, &results);
        take_receipt(round, &results);
    }
    if (connection_check_reply(round->rpc.conn, round->call, &round->rpc.reply) != CAIRN_OK)
        return CAIRN_PROTOCOL_ERROR;
    bool has_unpacked = round->movement.packing && !round->movement.is_put;
    enum cairn_status status = has_unpacked ? packed_slice_deliver(round->packed) : CAIRN_OK;
    for (uint32_t i = 0; status == CAIRN_OK && i < round->count; i++) {
        struct cairn_object *object = round->objects[i];
        if (statuses[i] != CAIRN_PENDING)
            continue;
        object->status = results.statuses.data ? results.statuses.data[i] : CAIRN_OK;
        /* Only now is it certain that the bytes were the object's own. */
        if (has_unpacked && object->status == CAIRN_OK &&
            packed_slice_object(round->packed, object)->has_failed)
            object->status = CAIRN_CORRUPT;
        object->moved_bytes =
            object->status == CAIRN_OK ? object_bytes(round->transfer->request, object) : 0;
    }
    return status;
}

/* In the middle of a streamed payload, only closing the connection can do that. */
static enum cairn_status abort_ticket(struct slice_request *round)
{
    struct request_body body = {.ticket = round->movement.ticket};
    return round->rpc.conn->is_broken ? CAIRN_AGAIN
                                      : connection_request(round->rpc.conn, round->call, OP_ABORT,
                                                           &body, NULL, &round->rpc.reply);
}

static enum cairn_status run_round(struct slice_request *round)
{
    enum cairn_status status = send_request(round);
    if (status != CAIRN_OK)
        return status;
    struct client_connection *conn = round->rpc.conn;
    uint8_t statuses[BATCH_OBJECTS_MAX];
    round->movement = (struct movement){.state = &conn->session->state,
                                        .conn = conn,
                                        .call = round->call,
                                        .reply = &round->rpc.reply,
                                        .is_put = round->transfer->request->op == OP_PUT,
                                        .is_bulk = round->transfer->is_bulk,
                                        .copy_threads = round->transfer->copy_threads,
                                        .gpus = round->transfer->gpus};
    status = read_grants(round, statuses);
    /* Empty blobs need no GPU, and packing deals with GPUs by itself. */
    if (round->movement.buffers.bytes == 0)
        round->movement.gpus = NULL;
    if (status == CAIRN_OK && memchr(statuses, CAIRN_PENDING, round->count))
        status = conn->transport->move(&round->movement);
    bool has_overflowed =
        status == CAIRN_AGAIN && round->movement.packing && round->movement.packing->has_overflowed;
    if (has_overflowed)
        status = abort_ticket(round);
    else if (status == CAIRN_OK)
        status = settle_granted(round, statuses);
    /* Closing the connection is what aborts a ticket. */
    conn->is_broken |= status != CAIRN_OK;
    conn->may_have_put &= status != CAIRN_OK;
    session_return(conn);
    spans_free(&round->movement.buffers);
    spans_free(&round->movement.pool);
    if (status != CAIRN_OK && status != CAIRN_AGAIN)
        return status;
    return has_overflowed ? packed_slice_plan_again(round->packed) : CAIRN_OK;
}

static enum cairn_status run_rounds(struct slice_request round)
{
    const struct batch_args *request = round.transfer->request;
    struct slice_range slice = round.slice;
    round.objects = calloc(slice.end - slice.first, sizeof(struct cairn_object *));
    enum cairn_status status = round.objects ? CAIRN_OK : FAIL_NO_MEMORY(&round.call->error);
    while (status == CAIRN_OK) {
        round.count = 0;
        for (size_t i = slice.first; i < slice.end; i++) {
            if (request->objects[i].status == CAIRN_PENDING)
                round.objects[round.count++] = &request->objects[i];
        }
        if (round.count == 0)
            break;
        status = run_round(&round);
    }
    free(round.objects);
    return status;
}

static enum cairn_status run_slice(struct shared_transfer *transfer, struct call *call,
                                   struct slice_range slice)
{
    struct slice_request round = {.transfer = transfer, .call = call, .slice = slice};
    if (!transfer->request->cache->layout->has_packed_groups)
        return run_rounds(round);
    struct packed_slice packed = {.request = transfer->request,
                                  .first = &transfer->request->objects[slice.first],
                                  .count = slice.end - slice.first,
                                  .gpus = transfer->gpus,
                                  .call = call,
                                  .threads = transfer->copy_threads,
                                  .is_bulk = transfer->is_bulk};
    round.packed = &packed;
    enum cairn_status status = packed_slice_begin(&packed);
    if (status == CAIRN_OK)
        status = run_rounds(round);
    struct error reason;
    if (status == CAIRN_OK && packed_slice_delete_damaged(&packed, &reason))
        note_reason(&round, &reason);
    packed_slice_end(&packed);
    return status;
}

static void run_lane(void *argument)
{
    struct shared_transfer *transfer = argument;
    struct call call = *transfer->call;
    struct slice_range slice;
    enum cairn_status status = CAIRN_OK;
    while (status == CAIRN_OK && take_slice(transfer, &slice)) {
        interruption_poll();
        status = run_slice(transfer, &call, slice);
    }
    pthread_mutex_lock(&transfer->mutex);
    if (status != CAIRN_OK && transfer->failure == CAIRN_OK) {
        transfer->failure = status;
        transfer->error = call.error;
    }
    pthread_mutex_unlock(&transfer->mutex);
}

/* Learns the server's sizes, and the sequence number at which a put begins. */
static enum cairn_status plan_lanes(struct shared_transfer *transfer, struct call *call,
                                    uint64_t total_bytes, unsigned *lanes)
{
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, transfer->request->cache, OP_PING, NULL);
    if (status != CAIRN_OK)
        return status;
    const struct hello_reply *server = &rpc.conn->server;
    unsigned threads = call->backend->context->config.threads;
    transfer->start_sequence = read_u64(&rpc.reply);
    transfer->boot_id = server->boot_id;
    transfer->slice_bytes = MIN(MAX(SLICE_BYTES_MIN, total_bytes / threads / 4),
                                MIN(SLICE_BYTES_MAX, server->batch_bytes));
    /* Our own lanes must not reserve so much of the pool that they crowd each other out. */
    uint64_t lane_bytes =
        MAX(1, MAX(transfer->slice_bytes, total_bytes / transfer->request->count));
    *lanes = (unsigned)MAX(1, MIN(threads, MIN(total_bytes, server->pool_bytes / 2) / lane_bytes));
    if (transfer->gpus)
        *lanes = MIN(*lanes, rpc.conn->session->state.transport->gpu_lanes_max);
    transfer->copy_threads = MAX(1, threads / *lanes);
    return rpc_end(&rpc, call);
}

enum cairn_status server_transfer(struct call *call, struct transfer_args *args)
{
    struct batch_args *request = &args->request;
    assert(request->count > 0);
    struct shared_transfer transfer = {.request = request,
                                       .gpus = args->gpus.devices ? &args->gpus : NULL,
                                       .call = call,
                                       .slice_bytes = SLICE_BYTES_MAX,
                                       .copy_threads = call->backend->context->config.threads,
                                       .mutex = PTHREAD_MUTEX_INITIALIZER,
                                       .reason_slice = SIZE_MAX};
    uint64_t total_bytes = buffers_total_bytes(request);
    unsigned lanes = 1;
    bool has_slices = request->count > 1 && total_bytes > 2 * SLICE_BYTES_MIN;
    enum cairn_status status = has_slices || args->pending.list
                                   ? plan_lanes(&transfer, call, total_bytes, &lanes)
                                   : CAIRN_OK;
    /* A delete that does not find the put listed any more comes after the ping above. */
    pending_put_remove(&args->pending);
    struct server_sequence earlier =
        args->pending.starts.count > 0 ? args->pending.starts.items[0] : args->start;
    if (earlier.boot_id == 0 && args->pending.starts.failed)
        earlier = pending_put_start(
            &args->pending, (struct server_sequence){.boot_id = transfer.boot_id, .sequence = 0});
    if (earlier.boot_id != 0) {
        transfer.boot_id = earlier.boot_id;
        transfer.start_sequence = earlier.sequence;
    }
    if (status == CAIRN_OK) {
        transfer.is_bulk = total_bytes >= SLICE_BYTES_MIN;
        thread_pool_share(&call->backend->context->memory.copy_pool, lanes, run_lane, &transfer);
        status = transfer.failure;
        /* A put whose time went on waiting for the disk is told so, wherever its deadline fell. */
        if (status == CAIRN_TIMEOUT && request->op == OP_PUT && transfer.met_pressure) {
            batch_end(request, CAIRN_FULL);
            status = CAIRN_OK;
        }
        call->error = status == CAIRN_OK ? transfer.reason : transfer.error;
    }
    return status;
}
