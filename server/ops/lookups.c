/* PING, LOOKUP, EXISTS and the release of their holds, and the queries STAT, LIST and BOUNDARIES.
 */
#include "server/ops/lookups.h"

#include "base/vector.h"
#include "server/ops/replies.h"
#include "storage/diagnostics/snapshots.h"

static enum cairn_status run_ping(struct store_command *command)
{
    write_u64(command->reply, store_sequence(command->store));
    return CAIRN_OK;
}

static void write_reply(struct store_command *command, struct lookup *lookup,
                        const struct known_prefix *known_prefix)
{
    const struct pending_lookup *pending = command->state;
    const uint8_t *resumable = pending->waiter.question.resumable;
    pending->reply(command, lookup, known_prefix);
    if (resumable) {
        size_t bytes =
            resumable_bytes(keyspace_info(command->keyspace)->layout, lookup->hit.tokens);
        write_resumable(command->reply, (struct slice){.data = resumable, .bytes = bytes});
    }
}

static void on_long_lookup(struct lookup_waiter *waiter, struct lookup_answer *answer)
{
    struct pending_lookup *pending = CONTAINER_OF(waiter, struct pending_lookup, waiter);
    struct store_command command = command_of(pending->request);
    command.keyspace = answer->keyspace;
    if (answer->status == CAIRN_OK)
        write_reply(&command, &answer->lookup, &answer->known_prefix);
    session_resume(command.session);
    command_finish(command.request, answer->status, &answer->error);
}

enum cairn_status lookups_run(struct store_command *command, bool is_survey, lookup_reply_fn *reply)
{
    const struct request_body *body = command->body;
    struct survey_question question = {.chain = &body->chain,
                                       .limit_tokens = body->limit_tokens,
                                       .hold_ms = body->hold_ms,
                                       .hold_tag = body->hold_tag,
                                       .links_nothing = body->batch.links_nothing};
    /* A chain has at most one boundary for each hash. */
    if ((body->flags & LOOKUP_FLAG_EVERY_BOUNDARY) &&
        !(question.resumable = calloc(body->chain.count / 8 + 1, 1)))
        return FAIL_NO_MEMORY(&command->error);
    struct pending_lookup *pending = command->state;
    *pending = (struct pending_lookup){
        .waiter = {.question = question, .is_survey = is_survey, .done = on_long_lookup},
        .request = command->request,
        .reply = reply};
    if (store_begin_long_lookup(command->store, command->keyspace, &pending->waiter)) {
        session_pause(command->session);
        return CAIRN_PENDING;
    }
    struct lookup lookup;
    struct known_prefix known_prefix;
    enum cairn_status status =
        is_survey
            ? store_survey(command->store, command->keyspace, &question, &lookup, &known_prefix,
                           &command->error)
            : store_lookup(command->store, command->keyspace, &question, &lookup, &command->error);
    if (status == CAIRN_OK)
        write_reply(command, &lookup, &known_prefix);
    return status;
}

void lookups_cancel(struct store_command *command)
{
    store_cancel_long_lookup(command->store, &((struct pending_lookup *)command->state)->waiter);
}

static void reply_to_lookup(struct store_command *command, struct lookup *lookup,
                            const struct known_prefix *known_prefix)
{
    (void)known_prefix;
    struct lookup_asker asker = {.client = command->session->caller.peer,
                                 .client_name = command->session->caller.name,
                                 .request_id = command->body->engine_request};
    snapshot_note_lookup(command->store, command->keyspace, &command->body->chain,
                         &lookup->diagnosis, &asker);
    struct recordings *recordings = &command->session->context->recordings;
    struct pending_lookup *pending = command->state;
    if (recordings->count > 0)
        pending->digests = recordings_note_lookup(
            recordings, command->session->tenant, keyspace_info(command->keyspace)->layout,
            &command->body->chain, command->body->limit_tokens, &lookup->diagnosis);
    if (command->body->flags & LOOKUP_FLAG_HELD) {
        store_release_hold(command->store, command->keyspace, lookup->hold);
        lookup->hold = 0;
    }
    reply_with_lookup(command, lookup);
    activity_note_lookup(command->session->client, lookup->diagnosis.limit_tokens,
                         lookup->hit.tokens);
}

static enum cairn_status run_lookup(struct store_command *command)
{
    return lookups_run(command, false, reply_to_lookup);
}

static bool owes_digests(const struct request *request)
{
    return ((const struct pending_lookup *)request->state)->digests != NULL;
}

static enum cairn_status compute_digests(struct request *request, struct error *error)
{
    (void)error;
    event_digests_compute(((struct pending_lookup *)request->state)->digests, &request->body.chain);
    return CAIRN_OK;
}

void lookups_free(void *state)
{
    struct pending_lookup *pending = state;
    event_digests_release(pending->digests);
    free(pending->waiter.question.resumable);
}

static enum cairn_status run_release_hold(struct store_command *command)
{
    store_release_hold(command->store, command->keyspace, command->body->hold);
    return CAIRN_OK;
}

static enum cairn_status run_exists(struct store_command *command)
{
    const struct batch *batch = &command->body->batch;
    uint8_t statuses[BATCH_OBJECTS_MAX];
    struct batch_results results = {.statuses = statuses};
    store_exists(command->store, command->keyspace, batch, command->body->hold_ms, &results);
    write_results(command->reply, statuses, batch->count, results.reason.text);
    return CAIRN_OK;
}

static enum cairn_status run_release(struct store_command *command)
{
    const struct batch *batch = &command->body->batch;
    uint8_t statuses[BATCH_OBJECTS_MAX];
    struct batch_results results = {.statuses = statuses};
    store_release(command->store, command->keyspace, batch, &results);
    write_results(command->reply, statuses, batch->count, results.reason.text);
    return CAIRN_OK;
}

const struct op_handler ping_handler = {.run = run_ping};
const struct op_handler lookup_handler = {
    .run = run_lookup, .encode = compute_digests, .needs_encode = owes_digests, LOOKUP_STEPS};
const struct op_handler release_hold_handler = {.run = run_release_hold};
const struct op_handler exists_handler = {.uses_layout = true, .run = run_exists};
const struct op_handler release_handler = {.run = run_release};

struct listed_object {
    struct cairn_info info;
    uint64_t tag;
};

/* What a query has found. It fills one of the two. */
struct query_page {
    VECTOR(struct listed_object) infos;
    VECTOR(struct cairn_boundary) boundaries;
};

static void add_info(void *page, const struct cairn_info *info, uint64_t tag)
{
    VECTOR_PUSH(&((struct query_page *)page)->infos,
                ((struct listed_object){.info = *info, .tag = tag}));
}

static void add_boundary(void *page, const struct cairn_boundary *boundary)
{
    VECTOR_PUSH(&((struct query_page *)page)->boundaries, *boundary);
}

static enum cairn_status encode_page(struct request *request, struct error *error)
{
    struct query_page *page = request->state;
    write_u32(&request->reply, (uint32_t)(page->infos.count + page->boundaries.count));
    VECTOR_FOREACH (found, &page->infos)
        write_info(&request->reply, &found->info, found->tag);
    VECTOR_FOREACH (boundary, &page->boundaries)
        write_boundary(&request->reply, boundary);
    return page->infos.failed || page->boundaries.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
}

static void free_page(void *state)
{
    struct query_page *page = state;
    VECTOR_FREE(&page->infos);
    VECTOR_FREE(&page->boundaries);
}

static enum cairn_status run_stat(struct store_command *command)
{
    const struct batch *batch = &command->body->batch;
    uint8_t statuses[BATCH_OBJECTS_MAX];
    struct batch_results results = {.statuses = statuses};
    store_stat(command->store, command->keyspace, batch, &results, add_info, command->state);
    write_results(command->reply, statuses, batch->count, results.reason.text);
    return CAIRN_OK;
}

static enum cairn_status run_list(struct store_command *command)
{
    uint64_t cursor = command->body->cursor;
    enum cairn_status status = store_list(command->store, command->keyspace, &cursor, add_info,
                                          command->state, &command->error);
    write_u64(command->reply, cursor);
    return status;
}

static enum cairn_status run_boundaries(struct store_command *command)
{
    uint64_t cursor = command->body->cursor;
    enum cairn_status status = store_list_boundaries(command->store, command->keyspace, &cursor,
                                                     add_boundary, command->state, &command->error);
    write_u64(command->reply, cursor);
    return status;
}

#define QUERY_STEPS                                                                                \
    .state_bytes = sizeof(struct query_page), .encode = encode_page, .free_state = free_page

const struct op_handler stat_handler = {.run = run_stat, QUERY_STEPS};
const struct op_handler list_handler = {.run = run_list, QUERY_STEPS};
const struct op_handler boundaries_handler = {.run = run_boundaries, QUERY_STEPS};
