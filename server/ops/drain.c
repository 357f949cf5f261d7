/* DRAIN, which takes a server out of its cluster (docs/maintenance.md), and PIN_ENDS, with which
 * a drain learns its pins. */
#include "server/cluster/peers.h"
#include "server/log.h"
#include "server/store/command.h"

struct retirement {
    struct flush_waiter emptied;
    struct request *request;
};

/* Retiring drops every tenant's objects, so the caller must be able to move them all. */
static enum cairn_status check_caller(struct store_command *command)
{
    const struct store_session *session = command->session;
    const char *own = *session->caller.tenant_name ? session->caller.tenant_name : DEFAULT_TENANT;
    if (session->caller.role >= ROLE_OPERATOR)
        return CAIRN_OK;
    if (session->caller.secret_id != 0)
        return FAIL(&command->error, CAIRN_DENIED,
                    "this one has the role %s, and sees only the tenant %s; give one with the role "
                    "operator",
                    role_name(session->caller.role), own);
    for (const struct tenant *tenant = NULL;
         (tenant = store_next_tenant(command->store, tenant));) {
        if (tenant != session->tenant && tenant_info(tenant)->objects > 0)
            return FAIL(&command->error, CAIRN_DENIED,
                        "the server has objects of the tenant %s, and serves those only with its "
                        "--auth-file",
                        tenant_info(tenant)->name);
    }
    return CAIRN_OK;
}

static void on_emptied(struct flush_waiter *waiter)
{
    command_finish(CONTAINER_OF(waiter, struct retirement, emptied)->request, waiter->status,
                   &waiter->error);
}

static void change_state(struct store_command *command, enum member_state state)
{
    static const char *const EFFECTS[] = {
        [MEMBER_SERVING] = "it takes new prompts again",
        [MEMBER_DRAINING] = "it serves hits, and takes no new prompts",
        [MEMBER_RETIRED] = "it drops all its objects, and serves nothing until it is restarted"};
    struct peers *peers = command->session->context->peers;
    const struct caller *caller = &command->session->caller;
    if (peers_own_state(peers) != state)
        log_audit("%s (%s%s) has set this server to %s: %s", caller_format(caller).text,
                  *caller->secret_name ? "secret " : "no secret", caller->secret_name,
                  member_state_name(state), EFFECTS[state]);
    peers_set_own_state(peers, state);
}

static enum cairn_status run_drain(struct store_command *command)
{
    const struct request_body *body = command->body;
    struct peers *peers = command->session->context->peers;
    enum member_state state = peers_own_state(peers);
    bool begins = body->flags & DRAIN_FLAG_BEGIN;
    bool retires = body->flags & DRAIN_FLAG_RETIRE;
    if (check_caller(command) != CAIRN_OK)
        return CAIRN_DENIED;
    if (body->member_ids.bytes > 0 && !peers_name_any(peers, body->member_ids))
        return FAIL(&command->error, CAIRN_INVALID,
                    "it is not a member of this cluster; see cairnctl members");
    if (state == MEMBER_RETIRED && !retires)
        return FAIL(&command->error, CAIRN_INVALID, "it is retired");
    if (state == MEMBER_SERVING && retires && !begins)
        return FAIL(&command->error, CAIRN_INVALID,
                    "it has restarted, or the drain was called off");
    if (body->flags & SCOPE_FLAG_DRY_RUN)
        return CAIRN_OK;
    change_state(command, retires ? MEMBER_RETIRED : begins ? MEMBER_DRAINING : MEMBER_SERVING);
    if (!retires)
        return CAIRN_OK;
    struct retirement *retirement = command->state;
    *retirement = (struct retirement){.emptied.done = on_emptied, .request = command->request};
    store_empty(command->store, NULL, &retirement->emptied);
    return CAIRN_PENDING;
}

static void cancel_wait(struct store_command *command)
{
    store_cancel_wait(command->store, &((struct retirement *)command->state)->emptied);
}

const struct op_handler drain_handler = {
    .state_bytes = sizeof(struct retirement), .run = run_drain, .cancel = cancel_wait};

static void add_pin_end(void *ends, struct slice hash, uint64_t name)
{
    write_u64(ends, name);
    write_u8(ends, (uint8_t)hash.bytes);
    write_raw(ends, hash.data, hash.bytes);
}

static enum cairn_status run_pin_ends(struct store_command *command)
{
    struct writer ends = {0};
    uint64_t cursor = command->body->cursor;
    enum cairn_status status =
        store_list_pin_ends(command->store, command->keyspace, command->body->hash, &cursor,
                            add_pin_end, &ends, &command->error);
    if (ends.failed)
        status = FAIL_NO_MEMORY(&command->error);
    write_u64(command->reply, cursor);
    write_u32(command->reply, (uint32_t)ends.bytes);
    write_raw(command->reply, ends.data, ends.bytes);
    write_u64(command->reply, unpin_fence(command->session->context));
    writer_free(&ends);
    return status;
}

const struct op_handler pin_ends_handler = {.run = run_pin_ends};
