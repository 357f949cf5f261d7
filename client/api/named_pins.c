/* The arguments of the calls on named pins. */
#include "client/api/named_pins.h"

#include "base/xxh3.h"
#include "keys/named_pin.h"

static struct slice name_of(const struct pin_args *args)
{
    return (struct slice){(const uint8_t *)args->name,
                          args->name ? strnlen(args->name, CAIRN_PIN_NAME_BYTES_MAX + 1) : 0};
}

enum cairn_status pin_prepare(struct call *call, const struct pin_args *args,
                              struct client_await *await)
{
    if (args->pin)
        *args->pin = (struct cairn_named_pin){0};
    if (call->options.flags & CAIRN_DRY_RUN)
        return FAIL(&call->error, CAIRN_INVALID, "this call has no dry run");
    if (pin_name_check(name_of(args), &call->error) != CAIRN_OK)
        return CAIRN_INVALID;
    if (args->op != OP_RELEASE_PIN && args->duration_s == 0)
        return FAIL(&call->error, CAIRN_INVALID, "a pin lasts at least 1 s");
    if (args->op != OP_SET_PIN)
        return CAIRN_OK;
    if (!args->chain)
        return FAIL(&call->error, CAIRN_INVALID, "the chain is NULL");
    struct cairn_hit *unused;
    struct lookup_args lookup = {
        .cache = args->cache, .chain = args->chain, .limit_tokens = args->tokens, .hit = &unused};
    return args->is_of_prompt ? lookup_prepare(call, &lookup, await)
                              : chain_check(args->chain, &call->error);
}

uint64_t pin_identity(const struct pin_args *args)
{
    struct lookup_args lookup = {
        .cache = args->cache, .chain = args->chain, .limit_tokens = args->tokens};
    uint64_t parts[] = {args->op, args->duration_s,
                        args->chain ? lookup_identity(&lookup) : (uintptr_t)args->cache};
    return XXH3_64bits_withSeed(args->name, name_of(args).bytes, XXH3_64bits(parts, sizeof parts));
}

enum cairn_status pin_at_hit(const struct pin_args *args, uint32_t hit_tokens,
                             struct cairn_chain *boundaries, struct pin_args *at_hit,
                             struct error *error)
{
    const struct layout *layout = args->cache->layout;
    uint32_t unit = layout->unit_tokens;
    uint32_t limit = chain_limit(args->chain, unit, args->tokens);
    if (hit_tokens < unit || hit_tokens > limit)
        return FAIL(error, CAIRN_MISS, "no prefix of the prompt is stored, so nothing was pinned");
    /* A block that covers the hit's end may reach beyond the limit. */
    uint64_t last = MIN(pin_last_token(layout, hit_tokens), chain_tokens(args->chain, unit));
    *boundaries = (struct cairn_chain){.hashes = chain_hash_at(args->chain, unit, hit_tokens).data,
                                       .hash_bytes = args->chain->hash_bytes,
                                       .count = (uint32_t)((last - hit_tokens) / unit + 1)};
    *at_hit = *args;
    at_hit->is_of_prompt = false;
    at_hit->chain = boundaries;
    at_hit->tokens = hit_tokens;
    return CAIRN_OK;
}
