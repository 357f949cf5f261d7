/* AWAIT_HIT, AWAIT_OBJECTS, AWAIT_REMOVAL and CANCEL. An await costs memory and no thread. */
#include "server/store/command.h"

struct pending_await {
    uint64_t request_id;
    struct request *request;
    struct await *in_store;     /* NULL once it has come true */
    struct feed_waiter at_feed; /* in its place, for AWAIT_REMOVAL, while this has a `done` */
    UT_hash_handle by_id;
};

static void forget(struct pending_await *await)
{
    HASH_DELETE(by_id, await->request->session->awaits, await);
    if (await->in_store)
        store_cancel_await(await->in_store);
    if (await->at_feed.done)
        store_cancel_await_removal(&await->at_feed);
}

static void on_come_true(void *context)
{
    struct pending_await *await = context;
    await->in_store = NULL;
    await->at_feed.done = NULL;
    forget(await);
    command_finish(await->request, CAIRN_OK, NULL);
}

static bool remember(struct store_command *command)
{
    struct request *request = command->request;
    struct pending_await *await = command->state;
    *await = (struct pending_await){.request_id = request->header.id, .request = request};
    HASH_ADD(by_id, command->session->awaits, request_id, sizeof await->request_id, await);
    return HASH_WAS_ADDED(await->by_id);
}

static enum cairn_status run_await(struct store_command *command)
{
    const struct request *request = command->request;
    const struct request_body *body = command->body;
    struct pending_await *await = command->state;
    if (!remember(command))
        return FAIL_NO_MEMORY(&command->error);
    struct await_options options = {.batch = request->header.op == OP_AWAIT_OBJECTS ? &body->batch
                                                                                    : NULL,
                                    .chain = &body->chain,
                                    .limit_tokens = body->limit_tokens,
                                    .tokens = body->tokens,
                                    .done = on_come_true,
                                    .context = await};
    if ((await->in_store = store_await(command->store, command->keyspace, &options)))
        return CAIRN_PENDING;
    forget(await);
    return FAIL_NO_MEMORY(&command->error);
}

static void on_feed_moved(struct feed_waiter *waiter)
{
    on_come_true(CONTAINER_OF(waiter, struct pending_await, at_feed));
}

static enum cairn_status run_await_removal(struct store_command *command)
{
    struct pending_await *await = command->state;
    if (!remember(command))
        return FAIL_NO_MEMORY(&command->error);
    await->at_feed = (struct feed_waiter){
        .feed_id = command->body->id, .position = command->body->cursor, .done = on_feed_moved};
    if (store_await_removal(command->store, command->keyspace, &await->at_feed))
        return CAIRN_PENDING;
    await->at_feed.done = NULL;
    forget(await);
    return CAIRN_OK;
}

static void cancel_await(struct store_command *command)
{
    forget(command->state);
}

static enum cairn_status run_cancel(struct store_command *command)
{
    struct pending_await *await;
    HASH_FIND(by_id, command->session->awaits, &command->body->request_id, sizeof(uint64_t), await);
    if (await) {
        struct error error;
        forget(await);
        command_finish(await->request, FAIL(&error, CAIRN_CANCELLED, "the wait was cancelled"),
                       &error);
    }
    return CAIRN_OK;
}

const struct op_handler await_handler = {.state_bytes = sizeof(struct pending_await),
                                         .uses_layout = true,
                                         .run = run_await,
                                         .cancel = cancel_await};
const struct op_handler await_removal_handler = {
    .state_bytes = sizeof(struct pending_await), .run = run_await_removal, .cancel = cancel_await};
const struct op_handler cancel_handler = {.run = run_cancel};
