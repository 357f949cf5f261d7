/* DELETE, PURGE, PURGE_SCOPE, PIN, UNPIN and FLUSH: the operations that wait for the disk. */
#include "server/ops/deletes.h"

#include "base/text.h"
#include "server/cluster/peers.h"
#include "server/log.h"
#include "server/store/command.h"

#include <inttypes.h>
#include <stdio.h>

/* The state of each of them. */
struct disk_wait {
    struct flush_waiter waiter;
    struct request *request;
    const struct layout *layout; /* of a purge that has yet to be logged; its job keeps it */
    bool has_paused;             /* its session */
};

static void on_durable(struct flush_waiter *waiter)
{
    command_finish(CONTAINER_OF(waiter, struct disk_wait, waiter)->request, waiter->status,
                   &waiter->error);
}

static struct flush_waiter *waiter_of(struct store_command *command,
                                      void (*done)(struct flush_waiter *waiter))
{
    struct disk_wait *wait = command->state;
    *wait = (struct disk_wait){.waiter.done = done, .request = command->request};
    return &wait->waiter;
}

static void cancel_wait(struct store_command *command)
{
    store_cancel_wait(command->store, &((struct disk_wait *)command->state)->waiter);
}

static enum cairn_status run_delete(struct store_command *command)
{
    const struct batch *batch = &command->body->batch;
    uint8_t statuses[BATCH_OBJECTS_MAX];
    struct batch_results results = {.statuses = statuses};
    store_delete(command->store, command->keyspace, batch, &results);
    write_results(command->reply, statuses, batch->count, results.reason.text);
    store_await_commit(command->store, waiter_of(command, on_durable));
    return CAIRN_PENDING;
}

static struct scope scope_of(const struct request *request)
{
    const struct request_body *body = &request->body;
    if (request->header.op == OP_PURGE)
        return (struct scope){.kind = CAIRN_SCOPE_LAYOUT};
    if (request->header.op == OP_PIN_AT_END)
        return (struct scope){.kind = CAIRN_SCOPE_TO, .hash = body->hash, .pin_name = &body->id};
    return (struct scope){
        .kind = body->scope, .hash = body->hash, .is_dry_run = body->flags & SCOPE_FLAG_DRY_RUN};
}

void log_purge_by(const struct caller *caller, const char *what)
{
    const char *secret = caller->secret_name;
    char user[32] = "";
    if (caller->is_local)
        snprintf(user, sizeof user, " of user %u", caller->user);
    log_audit("purge by %s%s (%s%s, tenant %s): %s", caller_format(caller).text, user,
              *secret ? "secret " : "no secret", secret,
              *caller->tenant_name ? caller->tenant_name : DEFAULT_TENANT, what);
}

/* The layout's name comes last, since a client chose it. */
static void log_purge(struct disk_wait *wait, const char *before_count)
{
    const struct layout *layout = wait->layout;
    struct scope scope = scope_of(wait->request);
    wait->layout = NULL;
    if (!layout)
        return;
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hash, scope.hash.data, scope.kind == CAIRN_SCOPE_FROM ? scope.hash.bytes : 0);
    char what[sizeof hash + sizeof layout->name + 128];
    snprintf(what, sizeof what, "%s%" PRIu64 " objects%s%s of the layout %s#%s", before_count,
             wait->waiter.tally.objects, *hash ? " from the boundary " : "", hash, layout->name,
             layout->fingerprint_hex);
    log_purge_by(&wait->request->session->caller, what);
}

static void on_applied(struct flush_waiter *waiter)
{
    struct disk_wait *wait = CONTAINER_OF(waiter, struct disk_wait, waiter);
    struct request *request = wait->request;
    write_u64(&request->reply, waiter->tally.objects);
    if (request->header.op != OP_PURGE)
        write_u64(&request->reply, waiter->tally.bytes);
    if (waiter->outcome == CAIRN_OK)
        log_purge(wait, "");
    wait->layout = NULL;
    if (wait->has_paused)
        session_resume(request->session);
}

/* The job goes on without its client. */
static void cancel_job(struct store_command *command)
{
    cancel_wait(command);
    log_purge(command->state, "at least ");
}

static enum cairn_status run_job(struct store_command *command)
{
    uint16_t op = command->request->header.op;
    struct scope scope = scope_of(command->request);
    struct flush_waiter *waiter = waiter_of(command, on_durable);
    struct disk_wait *wait = command->state;
    bool is_purge = op == OP_PURGE || op == OP_PURGE_SCOPE;
    waiter->applied = on_applied;
    command->session->context->unpin_count += op == OP_UNPIN && !scope.is_dry_run;
    enum cairn_status status =
        is_purge ? store_purge(command->store, command->keyspace, scope, waiter, &command->error)
                 : store_pin(command->store, command->keyspace, scope, op != OP_UNPIN, waiter,
                             &command->error);
    if (status != CAIRN_OK)
        return status;
    if (is_purge && !scope.is_dry_run)
        wait->layout = keyspace_info(command->keyspace)->layout;
    /* Only the purge of a whole layout takes effect at once. */
    wait->has_paused = !wait->layout || scope.kind != CAIRN_SCOPE_LAYOUT;
    if (wait->has_paused)
        session_pause(command->session);
    else
        log_purge(wait, "");
    return CAIRN_PENDING;
}

/* A drain's pin must not come after the unpin that was meant for it. Unpins reach draining members
 * first, so this one may have had its turn before the pin's source. */
static enum cairn_status run_pin_at_end(struct store_command *command)
{
    const struct store_context *context = command->session->context;
    if (peers_own_state(context->peers) != MEMBER_SERVING)
        return FAIL(&command->error, CAIRN_UNAVAILABLE, "the server is leaving its cluster");
    if (command->body->cursor != unpin_fence(context))
        return FAIL(&command->error, CAIRN_VOIDED, "an unpin or a restart has overtaken the pin");
    return run_job(command);
}

/* A loss is an answer and no error, since the client must know that its receipts are settled. */
static void on_receipts_judged(struct flush_waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct disk_wait, waiter)->request;
    write_string(&request->reply, waiter->status == CAIRN_OK ? "" : waiter->error.text);
    command_finish(request, waiter->is_settled ? CAIRN_OK : waiter->status, &waiter->error);
}

static enum cairn_status run_flush(struct store_command *command)
{
    if (command->body->has_receipts)
        store_flush_receipts(command->store, command->keyspace, command->body->receipts,
                             waiter_of(command, on_receipts_judged));
    else
        store_flush_client(command->store, command->keyspace, session_client_id(command->session),
                           waiter_of(command, on_durable));
    return CAIRN_PENDING;
}

#define DISK_WAIT_STEPS .state_bytes = sizeof(struct disk_wait), .cancel = cancel_wait

const struct op_handler delete_handler = {.run = run_delete, DISK_WAIT_STEPS};
const struct op_handler scope_job_handler = {
    .run = run_job, .state_bytes = sizeof(struct disk_wait), .cancel = cancel_job};
const struct op_handler pin_at_end_handler = {
    .run = run_pin_at_end, .state_bytes = sizeof(struct disk_wait), .cancel = cancel_job};
const struct op_handler flush_handler = {.run = run_flush, DISK_WAIT_STEPS};
