/* Runs the requests of sessions on the store thread. */
#include "server/store/command.h"

#include "base/xxh3.h"
#include "server/cluster/peers.h"
#include "server/transfer.h"

#include <stdio.h>
#include <stdlib.h>

struct caller_text caller_format(const struct caller *caller)
{
    struct caller_text described;
    snprintf(described.text, sizeof described.text, "%s%s%s%s", caller->peer,
             *caller->name ? " (" : "", caller->name, *caller->name ? ")" : "");
    return described;
}

static void on_open(struct task *task)
{
    struct store_session *session = CONTAINER_OF(task, struct store_session, open_task);
    const struct caller *caller = &session->caller;
    struct store *store = session->context->store;
    struct slice name = {.data = (const uint8_t *)caller->tenant_name,
                         .bytes = strlen(caller->tenant_name)};
    session->tenant =
        caller->tenant_is_absent ? store_unlisted_tenant(store, name) : store_tenant(store, name);
    if (!session->tenant)
        return;
    if (tenant_info(session->tenant)->quota_bytes == NO_QUOTA && caller->quota_bytes != NO_QUOTA)
        store_set_quota(store, session->tenant, caller->quota_bytes);
    /* A host's connections differ in their ports, and count as one client. */
    char peer[PEER_BYTES];
    size_t length = strcspn(caller->peer, caller->is_local ? "" : " ");
    snprintf(peer, sizeof peer, "%.*s", (int)length, caller->peer);
    session->client =
        activity_join(&session->context->activity, session->tenant, peer, caller->name);
}

struct store_session *session_open(struct store_context *context, const struct caller *caller)
{
    struct store_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct store_session){.context = context, .caller = *caller};
    STAILQ_INIT(&session->deferred);
    loop_post(context->loop, &session->open_task, on_open);
    return session;
}

uint64_t session_client_id(const struct store_session *session)
{
    /* For a client that names none, its process or its host is the best guess. */
    const char *peer = session->client->key.peer;
    return session->caller.takes_receipts ? session->caller.client_id
                                          : XXH3_64bits(peer, strlen(peer));
}

struct store_command command_of(struct request *request)
{
    ASSERT_OWNER_THREAD(&request->session->context->loop->owner);
    return (struct store_command){.request = request,
                                  .body = &request->body,
                                  .reply = &request->reply,
                                  .state = request->state,
                                  .session = request->session,
                                  .store = request->session->context->store};
}

void command_finish(struct request *request, enum cairn_status status, const struct error *error)
{
    struct store_session *session = request->session;
    ASSERT_OWNER_THREAD(&session->context->loop->owner);
    assert(status != CAIRN_PENDING);
    LIST_REMOVE(request, pending);
    if (status != CAIRN_OK)
        request_fail(request, status, error);
    /* A granted transfer is timed when it is finished. */
    if (session->client && !(request->transfer && transfer_has_claim(request->transfer)))
        activity_note(&session->context->activity, session->client, request->operation->timing,
                      request->arrived_ns);
    request_return(request);
}

/*
 * A retired server takes nothing, and sends readers to the other members. A client that does not
 * repeat its deletes would take this empty server for proof that nothing was copied from it. Such a
 * client follows each delete with a survey, and so sees a server that has stopped.
 */
static bool is_refused_as_retired(const struct store_session *session, enum op op)
{
    return (op == OP_PUT || op == OP_EXISTS ||
            (op == OP_SURVEY && !session->caller.repeats_deletes)) &&
           peers_own_state(session->context->peers) == MEMBER_RETIRED;
}

static enum cairn_status run(struct store_command *command)
{
    struct request *request = command->request;
    const struct request_body *body = command->body;
    const struct op_handler *handler = request->operation->handler;
    if (!command->session->tenant && command->session->caller.tenant_is_absent)
        return FAIL(&command->error, CAIRN_LIMIT,
                    "the server has no such tenant, and no room for more than %d", TENANTS_MAX);
    if (!command->session->client)
        return FAIL_NO_MEMORY(&command->error);
    if (body->flags & ~op_flags(request->header.op))
        return FAIL(&command->error, CAIRN_UNSUPPORTED, "unknown flags 0x%x", body->flags);
    if (body->hold_ms > HOLD_MS_MAX)
        return FAIL(&command->error, CAIRN_LIMIT, "a hold lasts at most %d s", HOLD_MS_MAX / 1000);
    if (is_refused_as_retired(command->session, request->header.op))
        return FAIL(&command->error, CAIRN_UNAVAILABLE, "the server is retired");
    if (op_names_layout(request->header.op)) {
        command->keyspace =
            store_find(command->store, command->session->tenant, &body->fingerprint);
        if (!command->keyspace)
            return FAIL(&command->error, CAIRN_UNKNOWN_LAYOUT, "%s",
                        cairn_status_text(CAIRN_UNKNOWN_LAYOUT));
    }
    if (handler->uses_layout)
        store_note_use(command->store, command->keyspace);
    /* A link in the tree is for good, so a reader's wrong chain would spoil it for all. */
    request->body.batch.links_nothing = command->session->caller.role < ROLE_WRITE;
    return handler->run(command);
}

static void run_first_deferred(struct store_session *session)
{
    struct request *request = CONTAINER_OF(STAILQ_FIRST(&session->deferred), struct request, task);
    STAILQ_REMOVE_HEAD(&session->deferred, link);
    struct store_command command = command_of(request);
    LIST_INSERT_HEAD(&request->session->pending, request, pending);
    enum cairn_status status = run(&command);
    if (status != CAIRN_PENDING)
        command_finish(request, status, &command.error);
}

static void on_request(struct task *task)
{
    struct store_session *session = CONTAINER_OF(task, struct request, task)->session;
    STAILQ_INSERT_TAIL(&session->deferred, task, link);
    if (session->state == SESSION_RUNS)
        run_first_deferred(session);
}

/* One request at a time, so that other sessions get their turns. */
static void on_resume(struct task *task)
{
    struct store_session *session = CONTAINER_OF(task, struct store_session, resume_task);
    session->state = SESSION_RUNS;
    if (!STAILQ_EMPTY(&session->deferred))
        run_first_deferred(session);
    if (session->state == SESSION_RUNS && !STAILQ_EMPTY(&session->deferred))
        session_resume(session);
}

void session_pause(struct store_session *session)
{
    session->state = SESSION_PAUSED;
}

void session_resume(struct store_session *session)
{
    session->state = SESSION_RESUMING;
    loop_post(session->context->loop, &session->resume_task, on_resume);
}

void session_submit(struct store_session *session, struct request *request)
{
    request->session = session;
    loop_post(session->context->loop, &request->task, on_request);
}

static void on_close(struct task *task)
{
    struct store_session *session = CONTAINER_OF(task, struct store_session, close_task);
    bool is_resume_posted = session->state == SESSION_RESUMING;
    /* These may end transfers, so they must run. */
    while (!STAILQ_EMPTY(&session->deferred))
        run_first_deferred(session);
    for (struct request *request; (request = LIST_FIRST(&session->pending));) {
        struct store_command command = command_of(request);
        LIST_REMOVE(request, pending);
        request->operation->handler->cancel(&command);
        request->status = CAIRN_CANCELLED;
        request_return(request);
    }
    if (is_resume_posted) {
        loop_post(session->context->loop, task, on_close);
        return;
    }
    activity_leave(&session->context->activity, session->client);
    free(session);
}

void session_close(struct store_session *session)
{
    loop_post(session->context->loop, &session->close_task, on_close);
}
