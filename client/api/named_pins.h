/* The arguments of the calls on named pins. */
#ifndef CAIRN_CLIENT_API_NAMED_PINS_H
#define CAIRN_CLIENT_API_NAMED_PINS_H

#include "client/api/lookup.h"
#include "wire/requests.h"

struct pin_args {
    enum op op; /* OP_SET_PIN, OP_RENEW_PIN or OP_RELEASE_PIN */
    struct cairn_cache *cache;
    const char *name;
    uint32_t duration_s;
    /* A pin is set on the hit of a prompt, or else on `tokens` at the given boundaries. */
    bool is_of_prompt;
    const struct cairn_chain *chain;
    int64_t tokens;              /* for a prompt, its limit */
    struct cairn_named_pin *pin; /* may be NULL */
};

/* Checks the arguments, and fills in any await. */
enum cairn_status pin_prepare(struct call *call, const struct pin_args *args,
                              struct client_await *await);
uint64_t pin_identity(const struct pin_args *args);

/* A pin of a prompt asks for its hit first, and asks again if that is evicted before it is pinned.
 */
#define PIN_ATTEMPTS_MAX 3

/* Turns the arguments for a prompt into those for the boundaries of its hit, which borrow
 * `boundaries`. CAIRN_MISS for a hit of 0 tokens. */
enum cairn_status pin_at_hit(const struct pin_args *args, uint32_t hit_tokens,
                             struct cairn_chain *boundaries, struct pin_args *at_hit,
                             struct error *error);

#endif
