/*
 * SGLang's storage keys:
 *
 *   hash[i] = SHA-256((hash[i - 1] or the seed) || unit i's tokens as u32 LE)
 *   seed    = nothing, or SHA-256(a tag || the extra key and the adapter's id || the salt)
 *
 * With EAGLE's lookahead, each token is followed by the next one.
 */
#include "base/text.h"
#include "keys/engine_hashes.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>

#define UUID_BYTES 16
#define MEDIA_SALT "sglang-mm-" /* SGLang rewrites a salt that starts like those of media */

/* An adapter of --lora-paths has the UUID of version 5 for the URL "NAME\0PATH". */
static enum cairn_status add_adapter_id(const struct chain_job *job, struct writer *key)
{
    static const uint8_t URL_NAMESPACE[UUID_BYTES] = {0x6b, 0xa7, 0xb8, 0x11, 0x9d, 0xad,
                                                      0x11, 0xd1, 0x80, 0xb4, 0x00, 0xc0,
                                                      0x4f, 0xd4, 0x30, 0xc8};
    const char *adapter = job->prompt->adapter;
    size_t name_bytes = strcspn(adapter, "=");
    if (!adapter[name_bytes])
        return FAIL(job->error, CAIRN_INVALID, "give the adapter as in --lora-paths: NAME=PATH");
    if (!json_object_getn(json_object_get(job->identity, "adapters"), adapter, name_bytes))
        return FAIL(job->error, CAIRN_UNSUPPORTED,
                    "its engines did not start with this adapter, and one that is loaded later "
                    "has a random id");
    struct writer named = {0};
    write_raw(&named, URL_NAMESPACE, sizeof URL_NAMESPACE);
    write_raw(&named, adapter, name_bytes);
    write_u8(&named, 0);
    write_raw(&named, adapter + name_bytes + 1, strlen(adapter + name_bytes + 1));
    uint8_t id[SHA_DIGEST_LENGTH] = {0};
    bool is_hashed =
        !named.failed && EVP_Digest(named.data, named.bytes, id, NULL, EVP_sha1(), NULL);
    writer_free(&named);
    id[6] = (id[6] & 0x0f) | 0x50;
    id[8] = (id[8] & 0x3f) | 0x80;
    char digits[2 * UUID_BYTES + 1];
    hex_format(digits, id, UUID_BYTES);
    write_raw(key, digits, strlen(digits));
    return is_hashed ? CAIRN_OK : FAIL_NO_MEMORY(job->error);
}

static void add_part(struct writer *out, bool is_present, const void *data, size_t bytes)
{
    write_u8(out, is_present);
    if (is_present) {
        write_u64(out, bytes);
        write_raw(out, data, bytes);
    }
}

/* What the seed is the hash of. It stays empty for a prompt that has no seed. */
static enum cairn_status write_namespace(const struct chain_job *job, struct writer *out)
{
    static const char TAG[] = "sglang-cache-namespace-v1";
    const struct cairn_prompt *prompt = job->prompt;
    /* SGLang takes an empty key or salt for none. */
    bool has_key = (prompt->extra_key && *prompt->extra_key) || prompt->adapter;
    if (!has_key && prompt->salt_bytes == 0)
        return CAIRN_OK;
    if (prompt->salt_bytes >= strlen(MEDIA_SALT) &&
        memcmp(prompt->salt, MEDIA_SALT, strlen(MEDIA_SALT)) == 0)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "SGLang keeps such salts for media");
    struct writer key = {0};
    if (prompt->extra_key)
        write_raw(&key, prompt->extra_key, strlen(prompt->extra_key));
    enum cairn_status status = prompt->adapter ? add_adapter_id(job, &key) : CAIRN_OK;
    write_raw(out, TAG, strlen(TAG));
    add_part(out, has_key, key.data, key.bytes);
    add_part(out, prompt->salt_bytes > 0, prompt->salt, prompt->salt_bytes);
    out->failed |= key.failed;
    writer_free(&key);
    return status;
}

/* `scratch` comes with the namespace. */
static bool hash_units(const struct chain_job *job, struct writer *scratch, uint8_t *out)
{
    struct chain_hasher hasher;
    uint8_t seed[SHA256_DIGEST_LENGTH];
    struct slice parent = {seed, scratch->bytes > 0 ? sizeof seed : 0};
    bool is_ready = chain_hasher_open(&hasher, CAIRN_HASH_SHA256) && !scratch->failed &&
                    chain_hash_pair(&hasher, (struct slice){scratch->data, scratch->bytes},
                                    (struct slice){0}, seed);
    const uint32_t *token = job->prompt->tokens;
    for (size_t i = 0; is_ready && i < job->count; i++, out += sizeof seed) {
        scratch->bytes = 0;
        for (uint32_t k = 0; k < job->unit_tokens; k++)
            write_raw(scratch, token++, (1 + job->lookahead_tokens) * sizeof *token);
        is_ready =
            !scratch->failed &&
            chain_hash_pair(&hasher, parent, (struct slice){scratch->data, scratch->bytes}, out);
        parent = (struct slice){out, sizeof seed};
    }
    chain_hasher_close(&hasher);
    return is_ready;
}

enum cairn_status sglang_chain(const struct chain_job *job, struct cairn_chain **chain)
{
    if (job->lookahead_tokens > 1)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "SGLang's \"hash_lookahead\" is 0 or 1");
    struct writer scratch = {0};
    enum cairn_status status = write_namespace(job, &scratch);
    if (status == CAIRN_OK)
        status = chain_create(job->count, CAIRN_HASH_SHA256, chain, job->error);
    if (status == CAIRN_OK && !hash_units(job, &scratch, chain_hashes_to_fill(*chain))) {
        free(*chain);
        *chain = NULL;
        status = FAIL_NO_MEMORY(job->error);
    }
    writer_free(&scratch);
    return status;
}
