/* TRACE (docs/protocol.md). The store thread hands a page over, and the codec thread renders it. */
#include "server/ops/replies.h"

static enum cairn_status run_trace(struct store_command *command)
{
    const struct request_body *body = command->body;
    struct recording key = {
        .id = body->id, .tenant = command->session->tenant, .layout = body->fingerprint};
    return recordings_collect(&command->session->context->recordings, &key,
                              body->flags & TRACE_FLAG_LAST, command->state, &command->error);
}

static json_t *describe_event(const struct recorded_page *page, const struct trace_event *event)
{
    const uint64_t *digests = event->digests->items;
    size_t bytes = event->digests->count * sizeof *digests;
    char *hex = malloc(2 * bytes + 1);
    if (!hex)
        return NULL;
    hex_format(hex, (const uint8_t *)digests, bytes);
    json_t *described = with_field(json_object(), "digests", json_stringn_nocheck(hex, 2 * bytes));
    free(hex);
    described = with_count(described, "age_ns", page->collected_ns - event->at_ns);
    if (event->tokens == 0)
        return described;
    described = with_count(described, "tokens", event->tokens);
    described = with_count(described, "possible_tokens", event->possible_tokens);
    return with_count(described, "hit_tokens", event->hit_tokens);
}

static enum cairn_status encode_trace(struct request *request, struct error *error)
{
    const struct recorded_page *page = request->state;
    json_t *events = json_array();
    VECTOR_FOREACH (event, &page->events) {
        /* A long lookup has no digests if its connection ended first. It counts as lost. */
        if (event->digests->is_computed)
            events = with_item(events, describe_event(page, event));
    }
    json_t *report = with_count(json_object(), "run", page->run);
    report = with_field(with_count(report, "lookup_total", page->lookup_total), "events", events);
    return reply_with_json(request, with_item(json_array(), report), error);
}

static void free_page(void *page)
{
    recorded_page_free(page);
}

const struct op_handler trace_handler = {.state_bytes = sizeof(struct recorded_page),
                                         .run = run_trace,
                                         .encode = encode_trace,
                                         .free_state = free_page};
