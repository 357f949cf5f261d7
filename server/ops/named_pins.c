/* SET_PIN, RENEW_PIN, RELEASE_PIN and PINS, and a drain's FIND_PIN and MOVE_PIN. */
#include "wire/named_pins.h"
#include "server/store/command.h"

struct pin_wait {
    struct flush_waiter waiter;
    struct request *request;
    struct cairn_named_pin pin;
};

static void on_durable(struct flush_waiter *waiter)
{
    struct pin_wait *wait = CONTAINER_OF(waiter, struct pin_wait, waiter);
    write_named_pin(&wait->request->reply, &wait->pin);
    command_finish(wait->request, waiter->status, &waiter->error);
}

static struct pin_quota quota_of(const struct store_session *session)
{
    const struct tenant_info *tenant = tenant_info(session->tenant);
    return tenant->has_pin_quota ? tenant->pin_quota : session->context->info->options->pin_quota;
}

static enum cairn_status run_change(struct store_command *command)
{
    const struct request_body *body = command->body;
    uint16_t op = command->request->header.op;
    bool is_exempt = body->flags & PIN_FLAG_NO_QUOTA || op == OP_MOVE_PIN;
    if (is_exempt && command->session->caller.role < ROLE_ADMIN)
        return FAIL(&command->error, CAIRN_DENIED,
                    "a pin beyond the quota needs the role admin, and the secret has the role %s",
                    role_name(command->session->caller.role));
    struct pin_wait *wait = command->state;
    *wait = (struct pin_wait){.waiter.done = on_durable, .request = command->request};
    struct pin_request request = {.name = body->pin_name,
                                  .duration_s = body->duration_s,
                                  .quota = is_exempt ? PIN_QUOTA_NONE : quota_of(command->session),
                                  .tokens = body->tokens,
                                  .boundaries = body->chain,
                                  .spares_namesake = body->flags & PIN_FLAG_IF_ABSENT,
                                  .is_moved = op == OP_MOVE_PIN,
                                  .fence = body->cursor - command->session->context->info->boot_id};
    enum cairn_status status = (op == OP_RELEASE_PIN ? store_release_pin
                                : op == OP_RENEW_PIN ? store_renew_pin
                                                     : store_set_pin)(
        command->store, command->keyspace, &request, &wait->pin, &wait->waiter, &command->error);
    return status == CAIRN_OK ? CAIRN_PENDING : status;
}

static void cancel_change(struct store_command *command)
{
    store_cancel_wait(command->store, &((struct pin_wait *)command->state)->waiter);
}

const struct op_handler named_pin_handler = {
    .state_bytes = sizeof(struct pin_wait), .run = run_change, .cancel = cancel_change};

struct pin_page {
    struct writer pins;
    uint32_t count;
};

static void add_pin(void *context, const struct cairn_named_pin *pin)
{
    struct pin_page *page = context;
    write_named_pin(&page->pins, pin);
    page->count++;
}

/* Frees the page. */
static enum cairn_status reply_with_page(struct store_command *command, uint64_t number,
                                         struct pin_page *page)
{
    enum cairn_status status = page->pins.failed ? FAIL_NO_MEMORY(&command->error) : CAIRN_OK;
    write_u64(command->reply, number);
    write_u32(command->reply, page->count);
    write_raw(command->reply, page->pins.data, page->pins.bytes);
    writer_free(&page->pins);
    return status;
}

static enum cairn_status run_pins(struct store_command *command)
{
    struct pin_page page = {0};
    uint64_t cursor = command->body->cursor;
    enum cairn_status status = store_list_pins(command->store, command->keyspace, &cursor, add_pin,
                                               &page, &command->error);
    return status == CAIRN_OK ? reply_with_page(command, cursor, &page) : status;
}

const struct op_handler pins_handler = {.run = run_pins};

/* With the boot id, no fence outlasts a restart. */
static enum cairn_status run_find(struct store_command *command)
{
    if (pin_name_check(command->body->pin_name, &command->error) != CAIRN_OK)
        return CAIRN_INVALID;
    struct pin_page page = {0};
    uint64_t fence =
        store_find_pin(command->store, command->keyspace, command->body->pin_name, add_pin, &page);
    return reply_with_page(command, command->session->context->info->boot_id + fence, &page);
}

const struct op_handler find_pin_handler = {.run = run_find};
