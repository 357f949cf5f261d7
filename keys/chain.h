/* Chains: a prompt's prefix hashes. */
#ifndef CAIRN_KEYS_CHAIN_H
#define CAIRN_KEYS_CHAIN_H

#include "base/bytes.h"
#include "base/error.h"

#define CHAIN_HASHES_MAX 262144

static inline bool hash_length_is_valid(size_t bytes)
{
    return bytes >= CAIRN_HASH_BYTES_MIN && bytes <= CAIRN_HASH_BYTES_MAX;
}

/* The hash that covers all tokens up to `end_token`, a positive multiple of the unit. */
static inline struct slice chain_hash_at(const struct cairn_chain *chain, uint32_t unit_tokens,
                                         uint32_t end_token)
{
    size_t index = end_token / unit_tokens - 1;
    return (struct slice){chain->hashes + index * chain->hash_bytes, chain->hash_bytes};
}

/* Where the chain ends, within the tokens that a position can have. */
static inline uint32_t chain_tokens(const struct cairn_chain *chain, uint32_t unit_tokens)
{
    return MIN(chain->count, INT32_MAX / unit_tokens) * unit_tokens;
}

/* A caller's limit, which may be any number, within the chain. */
static inline uint32_t chain_limit(const struct cairn_chain *chain, uint32_t unit_tokens,
                                   int64_t limit_tokens)
{
    return (uint32_t)MAX(0, MIN(limit_tokens, (int64_t)chain_tokens(chain, unit_tokens)));
}

/* Digest i covers the chain's first (i + 1) * CHAIN_DIGEST_HASHES hashes. They are never stored or
 * sent. For free(); NULL for a shorter chain, and without memory. */
#define CHAIN_DIGEST_HASHES 256
uint64_t *chain_digests_create(const struct cairn_chain *chain);

enum cairn_status chain_check(const struct cairn_chain *chain, struct error *error);

static inline uint32_t chain_hash_bytes(enum cairn_hash hash)
{
    return hash == CAIRN_HASH_SHA256 ? 32 : 16;
}

/* One of the two is set. */
struct chain_hasher {
    struct evp_md_ctx_st *sha256;
    struct XXH3_state_s *xxh3;
};

/* These two are false without memory. Close the hasher in any case. */
bool chain_hasher_open(struct chain_hasher *hasher, enum cairn_hash hash);
bool chain_hash_pair(const struct chain_hasher *hasher, struct slice first, struct slice second,
                     uint8_t *out);
void chain_hasher_close(struct chain_hasher *hasher);

/* The chain and its hashes are one allocation, for free(). */
enum cairn_status chain_create(size_t count, enum cairn_hash hash, struct cairn_chain **chain,
                               struct error *error);

static inline uint8_t *chain_hashes_to_fill(struct cairn_chain *created)
{
    return (uint8_t *)(created + 1);
}

/* The chain is for free(). */
enum cairn_status chain_from_tokens(uint32_t unit_tokens, const uint32_t *tokens,
                                    size_t token_count, struct slice salt, enum cairn_hash hash,
                                    struct cairn_chain **chain, struct error *error);

#endif
