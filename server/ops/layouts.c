/* OPEN, and the store's reports: LAYOUTS, TENANTS, LOOKUPS, FIND_REQUEST and EXPLAIN. The codec
 * thread parses their layouts, and renders their snapshots. */
#include "reports/reports.h"
#include "server/ops/replies.h"

/* For a state that starts with a pointer to the layout. */
static enum cairn_status parse_layout(struct request *request, struct error *error)
{
    struct slice json = request->body.layout_json;
    return layout_parse((const char *)json.data, json.bytes, request->state, error);
}

static void free_layout(void *state)
{
    layout_free(*(struct layout **)state);
}

static enum cairn_status run_open(struct store_command *command)
{
    const struct request_body *body = command->body;
    struct store_session *session = command->session;
    struct layout **layout = command->state;
    struct keyspace *keyspace;
    /* The first declaration of a size stands for good, so a reader's does not count. */
    struct opening opening = {.tenant = session->tenant,
                              .layout = *layout,
                              .sizes = body->sizes,
                              .size_count = body->size_count,
                              .is_writer = session->caller.role >= ROLE_WRITE};
    enum cairn_status status = store_open(command->store, &opening, &keyspace, &command->error);
    *layout = opening.layout;
    if (status != CAIRN_OK)
        return status;
    session->opened_keyspace_id = keyspace_info(keyspace)->id;
    write_raw(command->reply, &keyspace_info(keyspace)->layout->fingerprint,
              sizeof(struct fingerprint));
    return CAIRN_OK;
}

const struct op_handler open_handler = {.state_bytes = sizeof(struct layout *),
                                        .parse = parse_layout,
                                        .run = run_open,
                                        .free_state = free_layout};

static enum cairn_status run_layouts(struct store_command *command)
{
    uint64_t cursor = command->body->cursor;
    snapshot_layouts(command->state, command->store, command->session->tenant, &cursor);
    write_u64(command->reply, cursor);
    return CAIRN_OK;
}

static enum cairn_status run_tenants(struct store_command *command)
{
    const struct store_session *session = command->session;
    snapshot_tenants(command->state, command->store,
                     session->caller.role >= ROLE_ADMIN ? NULL : session->tenant);
    return CAIRN_OK;
}

static enum cairn_status run_lookups(struct store_command *command)
{
    snapshot_lookups(command->state, command->store, command->session->tenant);
    return CAIRN_OK;
}

static enum cairn_status run_find_request(struct store_command *command)
{
    uint64_t cursor = command->body->cursor;
    snapshot_request(command->state, command->store, command->session->tenant,
                     command->body->engine_request, &cursor);
    write_u64(command->reply, cursor);
    return CAIRN_OK;
}

static enum cairn_status encode_snapshot(struct request *request, struct error *error)
{
    json_t *report = request->header.op == OP_LAYOUTS   ? report_layouts(request->state)
                     : request->header.op == OP_TENANTS ? report_tenants(request->state)
                                                        : report_lookups(request->state);
    return reply_with_json(request, report, error);
}

static void free_snapshot(void *state)
{
    snapshot_free(state);
}

#define SNAPSHOT_STEPS                                                                             \
    .state_bytes = sizeof(struct store_snapshot), .encode = encode_snapshot,                       \
    .free_state = free_snapshot

const struct op_handler layouts_handler = {.run = run_layouts, SNAPSHOT_STEPS};
const struct op_handler tenants_handler = {.run = run_tenants, SNAPSHOT_STEPS};
const struct op_handler lookups_handler = {.run = run_lookups, SNAPSHOT_STEPS};
const struct op_handler find_request_handler = {.run = run_find_request, SNAPSHOT_STEPS};

struct explain_state {
    struct layout *layout;
    struct explain_job *job;
    struct explanation explanation;
};

static void on_explained(void *request)
{
    command_finish(request, CAIRN_OK, NULL);
}

static enum cairn_status run_explain(struct store_command *command)
{
    struct explain_state *state = command->state;
    struct explain_question question = {.store = command->store,
                                        .scheduler = store_scheduler(command->store),
                                        .tenant = command->session->tenant,
                                        .layout = state->layout,
                                        .chain = &command->body->chain,
                                        .limit_tokens = command->body->limit_tokens,
                                        .answer = &state->explanation,
                                        .done = on_explained,
                                        .context = command->request};
    enum cairn_status status = explanation_start(&question, &state->job, &command->error);
    return status == CAIRN_OK ? CAIRN_PENDING : status;
}

static void cancel_explain(struct store_command *command)
{
    explanation_cancel(((struct explain_state *)command->state)->job);
}

static enum cairn_status encode_explanation(struct request *request, struct error *error)
{
    struct explain_state *state = request->state;
    return reply_with_json(request, report_explanation(&state->explanation), error);
}

static void free_explanation(void *state)
{
    explanation_free(&((struct explain_state *)state)->explanation);
    free_layout(state);
}

const struct op_handler explain_handler = {.state_bytes = sizeof(struct explain_state),
                                           .parse = parse_layout,
                                           .run = run_explain,
                                           .cancel = cancel_explain,
                                           .encode = encode_explanation,
                                           .free_state = free_explanation};
