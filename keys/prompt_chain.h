/*
 * The chain that a layout's engine computes for a prompt. The layout's identity says how
 * (docs/layouts.md). This is the one place that knows engines' hashing.
 */
#ifndef CAIRN_KEYS_PROMPT_CHAIN_H
#define CAIRN_KEYS_PROMPT_CHAIN_H

#include "keys/chain.h"
#include "keys/layout.h"

/* The identity's "chain_scheme", or "" if it has none. A long name is cut. */
struct scheme_name {
    char text[32];
};

struct scheme_name layout_chain_scheme(const struct layout *layout);

/* The chain is for free(), and `limit_tokens` is the longest hit that the engine would take.
 * CAIRN_UNSUPPORTED means that the chain cannot be computed. */
enum cairn_status prompt_chain(const struct layout *layout, const struct cairn_prompt *prompt,
                               struct cairn_chain **chain, int64_t *limit_tokens,
                               struct error *error);

#endif
