/* Named pins on one server. */
#include "wire/named_pins.h"
#include "client/single/operations.h"
#include "client/single/rpc.h"

static enum cairn_status ask(struct call *call, const struct pin_args *args)
{
    uint32_t flags = call->options.flags;
    struct request_body body = {.flags = ((flags & CAIRN_IF_ABSENT ? PIN_FLAG_IF_ABSENT : 0) |
                                          (flags & CAIRN_NO_QUOTA ? PIN_FLAG_NO_QUOTA : 0)) &
                                         op_flags(args->op),
                                .pin_name = {(const uint8_t *)args->name, strlen(args->name)},
                                .duration_s = args->duration_s,
                                .tokens = (uint32_t)args->tokens,
                                .chain = args->chain ? *args->chain : (struct cairn_chain){0}};
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, args->cache, args->op, &body);
    if (status == CAIRN_UNSUPPORTED)
        error_prefix(&call->error, "the server is too old for named pins");
    if (status != CAIRN_OK)
        return status;
    read_named_pin(&rpc.reply, args->pin ? args->pin : &(struct cairn_named_pin){0});
    return rpc_end(&rpc, call);
}

/* A survey, since a lookup would count in the hit rate. */
static enum cairn_status find_hit(struct call *call, const struct pin_args *args, uint32_t *tokens)
{
    struct request_body body = {.chain = *args->chain, .limit_tokens = args->tokens};
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, args->cache, OP_SURVEY, &body);
    if (status != CAIRN_OK)
        return status;
    struct lookup_reply reply;
    read_lookup_reply(&rpc.reply, &reply);
    *tokens = reply.tokens;
    return rpc_end(&rpc, call);
}

enum cairn_status server_change_pin(struct call *call, const struct pin_args *args)
{
    if (!args->is_of_prompt)
        return ask(call, args);
    for (unsigned attempt = 1;; attempt++) {
        uint32_t tokens;
        struct cairn_chain boundaries;
        struct pin_args at_hit;
        enum cairn_status status = find_hit(call, args, &tokens);
        if (status == CAIRN_OK)
            status = pin_at_hit(args, tokens, &boundaries, &at_hit, &call->error);
        if (status != CAIRN_OK)
            return status;
        if ((status = ask(call, &at_hit)) != CAIRN_MISS || attempt == PIN_ATTEMPTS_MAX)
            return status;
        call->error.text[0] = '\0';
    }
}
