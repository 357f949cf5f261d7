/* Chooses a prompt's hashing by the layout's identity. */
#include "keys/prompt_chain.h"

#include "base/json.h"
#include "keys/engine_hashes.h"

#include <stdio.h>

#define IDENTITY_TOKENS_MAX 1024

static enum cairn_status cairnkv_chain(const struct chain_job *job, struct cairn_chain **chain)
{
    const struct cairn_prompt *prompt = job->prompt;
    const char *hash =
        json_object_get(job->identity, "hash") ? field_text(job->identity, "hash") : "sha256";
    bool is_xxh3 = strcmp(hash, "xxh3") == 0;
    if (!is_xxh3 && strcmp(hash, "sha256") != 0)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "its hash \"%.40s\" is unknown", hash);
    if (job->lookahead_tokens > 0)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "cairnkv's chains have no \"hash_lookahead\"");
    if (prompt->extra_key || prompt->adapter)
        return FAIL(job->error, CAIRN_INVALID,
                    "its hashes cover no extra key or adapter; with transformers, each adapter "
                    "has a layout of its own");
    return chain_from_tokens(job->unit_tokens, prompt->tokens, job->count * job->unit_tokens,
                             (struct slice){prompt->salt, prompt->salt_bytes},
                             is_xxh3 ? CAIRN_HASH_XXH3_128 : CAIRN_HASH_SHA256, chain, job->error);
}

static const struct {
    const char *name;
    enum cairn_status (*compute)(const struct chain_job *job, struct cairn_chain **chain);
} SCHEMES[] = {{"cairnkv", cairnkv_chain}, {"vllm", vllm_chain}, {"sglang", sglang_chain}};

struct scheme_name layout_chain_scheme(const struct layout *layout)
{
    json_auto_t *description = json_loads(layout->json, JSON_ALLOW_NUL, NULL);
    struct scheme_name name;
    snprintf(name.text, sizeof name.text, "%s",
             field_text(json_object_get(description, "identity"), "chain_scheme"));
    return name;
}

static enum cairn_status read_tokens(const struct chain_job *job, const char *field,
                                     uint32_t *tokens)
{
    const json_t *value = json_object_get(job->identity, field);
    double number = json_number_value(value);
    if ((value && !json_is_number(value)) || number < 0 || number > IDENTITY_TOKENS_MAX ||
        number != (uint32_t)number)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "its \"%s\" is no whole number from 0 to %d",
                    field, IDENTITY_TOKENS_MAX);
    *tokens = (uint32_t)number;
    return CAIRN_OK;
}

static enum cairn_status compute(struct chain_job *job, struct cairn_chain **chain,
                                 int64_t *limit_tokens)
{
    const char *scheme = field_text(job->identity, "chain_scheme");
    if (!*scheme)
        return FAIL(job->error, CAIRN_UNSUPPORTED,
                    "its identity has no \"chain_scheme\" to say how its engine hashes tokens");
    size_t index = 0;
    while (index < COUNT_OF(SCHEMES) && strcmp(SCHEMES[index].name, scheme) != 0)
        index++;
    if (index == COUNT_OF(SCHEMES))
        return FAIL(job->error, CAIRN_UNSUPPORTED,
                    "its \"chain_scheme\" is \"%.40s\", which Cairn " CAIRN_VERSION
                    " does not know",
                    scheme);
    uint32_t reserved = 0;
    enum cairn_status status = read_tokens(job, "hash_lookahead", &job->lookahead_tokens);
    if (status != CAIRN_OK || (status = read_tokens(job, "reserved_tokens", &reserved)) != CAIRN_OK)
        return status;
    size_t tokens = job->prompt->token_count;
    job->count = (tokens - MIN(tokens, job->lookahead_tokens)) / job->unit_tokens;
    *limit_tokens = (int64_t)(tokens - MIN(tokens, reserved));
    return SCHEMES[index].compute(job, chain);
}

enum cairn_status prompt_chain(const struct layout *layout, const struct cairn_prompt *prompt,
                               struct cairn_chain **chain, int64_t *limit_tokens,
                               struct error *error)
{
    *chain = NULL;
    json_auto_t *description = json_loads(layout->json, JSON_ALLOW_NUL, NULL);
    if (!description)
        return FAIL_NO_MEMORY(error);
    struct chain_job job = {.identity = json_object_get(description, "identity"),
                            .prompt = prompt,
                            .unit_tokens = layout->unit_tokens,
                            .error = error};
    enum cairn_status status =
        layout->step_tokens > 0
            ? compute(&job, chain, limit_tokens)
            : FAIL(error, CAIRN_UNSUPPORTED,
                   "it has only blobs, as LMCache's has, and those are not named by a chain");
    if (status != CAIRN_OK)
        error_prefix(error, "cannot compute a chain of %.100s#%.8s", layout->name,
                     layout->fingerprint_hex);
    return status;
}
