/* The hashes of engines that do not use Cairn's own chains. Only prompt_chain.c calls these. */
#ifndef CAIRN_KEYS_ENGINE_HASHES_H
#define CAIRN_KEYS_ENGINE_HASHES_H

#include "keys/chain.h"

#include <jansson.h>

struct chain_job {
    const json_t *identity;
    const struct cairn_prompt *prompt;
    uint32_t unit_tokens;
    uint32_t lookahead_tokens; /* after its unit, which a hash also covers */
    size_t count;              /* of hashes; the prompt has the tokens for them */
    struct error *error;
};

/* A chain is for free(), and is NULL after a failure. */
enum cairn_status vllm_chain(const struct chain_job *job, struct cairn_chain **chain);
enum cairn_status sglang_chain(const struct chain_job *job, struct cairn_chain **chain);

#endif
