/* PURGE_TAGS and PURGE_TENANT, which cover all layouts of the caller's tenant. */
#include "base/json.h"
#include "server/ops/deletes.h"
#include "server/ops/replies.h"

#include <inttypes.h>
#include <stdio.h>

struct purge_request {
    struct tenant_purge purge;
    struct request *request;
    bool has_paused; /* its session, until the job is over */
};

/* The tags stay out of the log, where they would be a lasting trace of their users. */
static void log_outcome(const struct purge_request *state, const char *before_count)
{
    const struct tenant_purge *purge = &state->purge;
    char what[128];
    int length = snprintf(what, sizeof what, "%s%" PRIu64 " objects of all layouts", before_count,
                          purge->waiter.tally.objects);
    size_t count = purge->tags.bytes / sizeof(uint64_t);
    if (count > 0)
        snprintf(what + length, sizeof what - (size_t)length, ", by %zu tag%s", count,
                 count == 1 ? "" : "s");
    if (!purge->is_dry_run)
        log_purge_by(&state->request->session->caller, what);
}

static void on_applied(struct flush_waiter *waiter)
{
    struct purge_request *state = CONTAINER_OF(waiter, struct purge_request, purge.waiter);
    log_outcome(state, "");
    if (state->has_paused)
        session_resume(state->request->session);
    state->has_paused = false;
}

static void on_durable(struct flush_waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct purge_request, purge.waiter)->request;
    write_u64(&request->reply, request->session->context->placement.newest_join);
    command_finish(request, waiter->status, &waiter->error);
}

static enum cairn_status run_purge(struct store_command *command)
{
    const struct request_body *body = command->body;
    struct purge_request *state = command->state;
    if (command->request->header.op == OP_PURGE_TAGS && body->tags.bytes == 0)
        return FAIL(&command->error, CAIRN_INVALID, "a purge by tags needs at least one");
    /* A variable that is unset must not select the secret's own tenant. */
    if (command->request->header.op == OP_PURGE_TENANT && !command->session->caller.names_tenant)
        return FAIL(&command->error, CAIRN_INVALID,
                    "to purge all that a tenant has, the client must name the tenant when it "
                    "connects");
    *state = (struct purge_request){.purge = {.waiter = {.done = on_durable, .applied = on_applied},
                                              .tags = body->tags,
                                              .is_dry_run = body->flags & SCOPE_FLAG_DRY_RUN},
                                    .request = command->request};
    enum cairn_status status = store_purge_tenant(command->store, command->session->tenant,
                                                  &state->purge, &command->error);
    if (status != CAIRN_OK)
        return status;
    /* A tenant without layouts needs no job. */
    state->has_paused = state->purge.waiter.job != NULL;
    if (state->has_paused)
        session_pause(command->session);
    return CAIRN_PENDING;
}

/* The job goes on without its client. */
static void cancel_purge(struct store_command *command)
{
    struct purge_request *state = command->state;
    store_cancel_wait(command->store, &state->purge.waiter);
    if (state->has_paused)
        log_outcome(state, "at least ");
}

static enum cairn_status encode_layouts(struct request *request, struct error *error)
{
    const struct tenant_purge *purge = &((struct purge_request *)request->state)->purge;
    json_t *list = purge->layouts.failed ? NULL : json_array();
    VECTOR_FOREACH (found, &purge->layouts) {
        json_t *row = json_pack("{ss ss}", "layout", found->layout->name, "fingerprint",
                                found->layout->fingerprint_hex);
        row = with_count(row, "objects", found->deleted.objects);
        row = with_count(row, "object_bytes", found->deleted.bytes);
        row = with_count(row, "untagged_objects", found->untagged_objects);
        list = with_item(list, with_count(row, "untagged_prompts", found->untagged_prompts));
    }
    return reply_with_json(request, list, error);
}

static void free_layouts(void *state)
{
    struct tenant_purge *purge = &((struct purge_request *)state)->purge;
    VECTOR_FOREACH (found, &purge->layouts)
        layout_free(found->layout);
    VECTOR_FREE(&purge->layouts);
}

const struct op_handler tenant_purge_handler = {.state_bytes = sizeof(struct purge_request),
                                                .run = run_purge,
                                                .cancel = cancel_purge,
                                                .encode = encode_layouts,
                                                .free_state = free_layouts};
