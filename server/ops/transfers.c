/* GET, PUT, FINISH and ABORT: the store's side of a transfer. net/tickets.c is the other. */
#include "base/clock.h"
#include "server/store/command.h"
#include "server/transfer.h"

#include <stdlib.h>

#define WAIT_MS_MAX (60 * 60 * 1000)

static uint32_t count_status(const struct server_transfer *transfer, enum cairn_status status)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < transfer->count; i++)
        count += transfer->statuses[i] == status;
    return count;
}

static void end_claim(struct server_transfer *transfer)
{
    ASSERT_OWNER_THREAD(&transfer->store_loop->owner);
    stalls_unwatch(transfer->stalls, &transfer->watched);
    if (transfer->state == TRANSFER_FINISHING) {
        struct store_session *session = transfer->session;
        activity_note_moved(session->client, transfer->is_put,
                            count_status(transfer, CAIRN_PENDING), transfer->bytes);
        claim_finish(transfer->claim);
        activity_note(&session->context->activity, session->client,
                      transfer->is_put ? TIMED_PUT : TIMED_GET, transfer->arrived_ns);
    } else {
        claim_drop(transfer->claim);
    }
    transfer_advance(transfer, TRANSFER_ENDED);
}

static void on_released(struct task *task)
{
    struct server_transfer *transfer = CONTAINER_OF(task, struct server_transfer, task);
    end_claim(transfer);
    transfer_free(transfer);
}

static void watch_for_stall(struct server_transfer *transfer)
{
    const struct caller *caller = &transfer->session->caller;
    struct stalled_key client = {.tenant = transfer->session->tenant};
    memcpy(client.peer, caller->peer, sizeof client.peer);
    memcpy(client.name, caller->name, sizeof client.name);
    stalls_watch(transfer->stalls, &transfer->watched, &client, transfer->is_put, transfer->bytes);
}

/* The network half adds the grant, which depends on the transport. */
static void on_claim_ready(void *context)
{
    struct request *request = context;
    struct server_transfer *transfer = request->transfer;
    if (!transfer->is_put)
        transfer->session->client->key.tenant->get_misses += count_status(transfer, CAIRN_MISS);
    claim_spans(transfer->claim, &transfer->spans);
    transfer->bytes = transfer->spans.bytes;
    transfer->has_waited = claim_has_waited(transfer->claim);
    transfer->receipt = transfer->results.receipt;
    write_results(&request->reply, transfer->statuses, transfer->count,
                  transfer->results.reason.text);
    claim_write_packed_sizes(transfer->claim, &request->reply);
    if (!transfer->spans.failed && memchr(transfer->statuses, CAIRN_PENDING, transfer->count)) {
        watch_for_stall(transfer);
        transfer_advance(transfer, TRANSFER_GRANTED);
    } else {
        end_claim(transfer);
    }
    struct error error;
    command_finish(request, transfer->spans.failed ? FAIL_NO_MEMORY(&error) : CAIRN_OK, &error);
}

static enum cairn_status claim(struct store_command *command, bool is_put)
{
    struct request *request = command->request;
    const struct request_body *body = command->body;
    struct recordings *recordings = &command->session->context->recordings;
    if (recordings->count > 0 && body->batch.chained)
        recordings_note_transfer(recordings, command->session->tenant,
                                 keyspace_info(command->keyspace)->layout, &body->batch.chain);
    uint64_t sequence = store_sequence(command->store);
    struct server_transfer *transfer = malloc(sizeof *transfer + body->batch.count);
    if (!transfer)
        return FAIL_NO_MEMORY(&command->error);
    *transfer = (struct server_transfer){
        .state = TRANSFER_CLAIMING,
        .is_put = is_put,
        .arrived_ns = request->arrived_ns,
        .deadline_ns = request->arrived_ns + body->wait_ms * NS_PER_MS,
        .store_loop = command->session->context->loop,
        .end = on_released,
        .start_sequence = body->start_sequence ? MIN(body->start_sequence, sequence) : sequence,
        .session = command->session,
        .stalls = &command->session->context->stalls,
        .results.statuses = transfer->statuses,
        .count = body->batch.count};
    struct claim_options options = {.write = is_put,
                                    .no_wait = body->flags & PUT_FLAG_NO_WAIT,
                                    .wait_ms = MIN(body->wait_ms, WAIT_MS_MAX),
                                    .start_sequence = transfer->start_sequence,
                                    .ready = on_claim_ready,
                                    .context = request,
                                    .skip_lru_touch = body->flags & GET_FLAG_NO_USE,
                                    .client_id = session_client_id(command->session)};
    if (!options.skip_lru_touch)
        store_note_use(command->store, command->keyspace);
    transfer->claim =
        store_claim(command->store, command->keyspace, &body->batch, &options, &transfer->results);
    if (!transfer->claim) {
        free(transfer);
        return FAIL_NO_MEMORY(&command->error);
    }
    request->transfer = transfer;
    return CAIRN_PENDING;
}

static enum cairn_status run_get(struct store_command *command)
{
    return claim(command, false);
}

static enum cairn_status run_put(struct store_command *command)
{
    /* If another client has brought an evicted layout back, this one's sizes are missing. Told that
     * the layout is unknown, it declares them again. */
    if (command->session->opened_keyspace_id != keyspace_info(command->keyspace)->id &&
        keyspace_needs_writers_open(command->keyspace))
        return FAIL(&command->error, CAIRN_UNKNOWN_LAYOUT, "%s",
                    cairn_status_text(CAIRN_UNKNOWN_LAYOUT));
    return claim(command, true);
}

static void drop_claim(struct store_command *command)
{
    end_claim(command->request->transfer);
}

static enum cairn_status run_finish(struct store_command *command)
{
    struct server_transfer *transfer = command->request->transfer;
    end_claim(transfer);
    write_results(command->reply, transfer->statuses, transfer->count,
                  transfer->results.reason.text);
    if (transfer->is_put && command->session->caller.takes_receipts)
        write_raw(command->reply, &transfer->results.receipt, sizeof(struct receipt));
    return CAIRN_OK;
}

static enum cairn_status run_abort(struct store_command *command)
{
    drop_claim(command);
    return CAIRN_OK;
}

const struct op_handler get_handler = {.run = run_get, .cancel = drop_claim};
const struct op_handler put_handler = {.run = run_put, .cancel = drop_claim};
const struct op_handler finish_handler = {.run = run_finish};
const struct op_handler abort_handler = {.run = run_abort};
