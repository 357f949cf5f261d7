/*
 * Chains from tokens. Stored keys depend on this, so it never changes:
 *
 *   root = H("cairn chain 1" || salt)      chain[i] = H(chain[i - 1] or root || unit i as u32 LE)
 */
#include "keys/chain.h"

#include "base/xxh3.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>

static const char ROOT_TAG[] = "cairn chain 1";

bool chain_hasher_open(struct chain_hasher *hasher, enum cairn_hash hash)
{
    bool is_sha256 = hash == CAIRN_HASH_SHA256;
    *hasher = (struct chain_hasher){.sha256 = is_sha256 ? EVP_MD_CTX_new() : NULL,
                                    .xxh3 = is_sha256 ? NULL : XXH3_createState()};
    return hasher->sha256 ? EVP_DigestInit_ex2(hasher->sha256, EVP_sha256(), NULL) != 0
                          : hasher->xxh3 != NULL;
}

void chain_hasher_close(struct chain_hasher *hasher)
{
    EVP_MD_CTX_free(hasher->sha256);
    XXH3_freeState(hasher->xxh3);
}

bool chain_hash_pair(const struct chain_hasher *hasher, struct slice first, struct slice second,
                     uint8_t *out)
{
    if (hasher->sha256)
        return EVP_DigestInit_ex2(hasher->sha256, NULL, NULL) &&
               EVP_DigestUpdate(hasher->sha256, first.data, first.bytes) &&
               EVP_DigestUpdate(hasher->sha256, second.data, second.bytes) &&
               EVP_DigestFinal_ex(hasher->sha256, out, NULL);
    XXH128_canonical_t digest;
    XXH3_128bits_reset(hasher->xxh3);
    XXH3_128bits_update(hasher->xxh3, first.data, first.bytes);
    XXH3_128bits_update(hasher->xxh3, second.data, second.bytes);
    XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(hasher->xxh3));
    memcpy(out, digest.digest, sizeof digest.digest);
    return true;
}

static bool hash_units(const struct chain_hasher *hasher, uint32_t unit_tokens,
                       const uint32_t *tokens, struct slice salt, const struct cairn_chain *chain,
                       uint8_t *out)
{
    uint8_t root[SHA256_DIGEST_LENGTH];
    struct slice tag = {(const uint8_t *)ROOT_TAG, strlen(ROOT_TAG)};
    if (!chain_hash_pair(hasher, tag, salt, root))
        return false;
    struct slice previous = {root, chain->hash_bytes};
    for (size_t i = 0; i < chain->count; i++, out += chain->hash_bytes) {
        struct slice unit = {(const uint8_t *)&tokens[i * unit_tokens],
                             unit_tokens * sizeof *tokens};
        if (!chain_hash_pair(hasher, previous, unit, out))
            return false;
        previous.data = out;
    }
    return true;
}

static enum cairn_status check_count(size_t count, struct error *error)
{
    if (count > CHAIN_HASHES_MAX)
        return FAIL(error, CAIRN_LIMIT, "the chain has %zu hashes; the limit is %d", count,
                    CHAIN_HASHES_MAX);
    return CAIRN_OK;
}

enum cairn_status chain_check(const struct cairn_chain *chain, struct error *error)
{
    if (chain->count > 0 && !chain->hashes)
        return FAIL(error, CAIRN_INVALID, "the chain's hashes are NULL");
    if (chain->count > 0 && !hash_length_is_valid(chain->hash_bytes))
        return FAIL(error, CAIRN_INVALID, "the chain's hashes have %u bytes; expected %d to %d",
                    chain->hash_bytes, CAIRN_HASH_BYTES_MIN, CAIRN_HASH_BYTES_MAX);
    return check_count(chain->count, error);
}

enum cairn_status chain_create(size_t count, enum cairn_hash hash, struct cairn_chain **chain,
                               struct error *error)
{
    *chain = NULL;
    if (check_count(count, error) != CAIRN_OK)
        return CAIRN_LIMIT;
    if (!(*chain = malloc(sizeof **chain + count * chain_hash_bytes(hash))))
        return FAIL_NO_MEMORY(error);
    **chain = (struct cairn_chain){.hashes = chain_hashes_to_fill(*chain),
                                   .hash_bytes = chain_hash_bytes(hash),
                                   .count = (uint32_t)count};
    return CAIRN_OK;
}

enum cairn_status chain_from_tokens(uint32_t unit_tokens, const uint32_t *tokens,
                                    size_t token_count, struct slice salt, enum cairn_hash hash,
                                    struct cairn_chain **chain, struct error *error)
{
    *chain = NULL;
    if (hash != CAIRN_HASH_SHA256 && hash != CAIRN_HASH_XXH3_128)
        return FAIL(error, CAIRN_INVALID, "unknown hash function %d", (int)hash);
    struct cairn_chain *made;
    enum cairn_status status = chain_create(token_count / unit_tokens, hash, &made, error);
    if (status != CAIRN_OK)
        return status;
    struct chain_hasher hasher;
    bool hashed = chain_hasher_open(&hasher, hash) &&
                  hash_units(&hasher, unit_tokens, tokens, salt, made, chain_hashes_to_fill(made));
    chain_hasher_close(&hasher);
    if (!hashed) {
        free(made);
        return FAIL_NO_MEMORY(error);
    }
    *chain = made;
    return CAIRN_OK;
}

uint64_t *chain_digests_create(const struct cairn_chain *chain)
{
    size_t count = chain->count / CHAIN_DIGEST_HASHES;
    size_t bytes = (size_t)CHAIN_DIGEST_HASHES * chain->hash_bytes;
    uint64_t *digests = count > 0 ? malloc(count * sizeof *digests) : NULL;
    for (size_t i = 0; digests && i < count; i++)
        digests[i] =
            XXH3_64bits_withSeed(chain->hashes + i * bytes, bytes, i > 0 ? digests[i - 1] : 0);
    return digests;
}
