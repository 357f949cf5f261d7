/*
 * vLLM's block hashes, as its connectors store them:
 *
 *   hash[i] = H(serialise((hash[i - 1] or the root, (unit i's tokens), extra)))
 *   extra   = None, or (("lora", name, path), ("cache_salt", salt)); only unit 0 has the salt
 *
 * With lookahead, `extra` becomes (extra, the tokens after the unit...). With an adapter, the chain
 * has SHA-256(the digest of its weights || hash[i]) in place of hash[i].
 */
#include "base/json.h"
#include "base/text.h"
#include "keys/engine_hashes.h"

#include <stdlib.h>

#define ADAPTER_DIGEST_BYTES 16
#define PICKLE_HEADER_BYTES 11 /* the protocol's number, and the frame's length */
/* Python cuts a longer pickle into frames, at places that depend on its version. */
#define PICKLE_FRAME_BYTES_MAX (64 * KIB)

static const struct algorithm {
    const char *name;
    enum cairn_hash hash;
    bool is_cbor;
} ALGORITHMS[] = {
    {"sha256", CAIRN_HASH_SHA256, false},
    {"sha256_cbor", CAIRN_HASH_SHA256, true},
    {"xxhash", CAIRN_HASH_XXH3_128, false},
    {"xxhash_cbor", CAIRN_HASH_XXH3_128, true},
};

/* Writes Python's values as canonical CBOR, or as pickle's protocol 5. */
struct serialiser {
    struct writer out;
    bool is_cbor;
};

enum cbor_type { CBOR_UNSIGNED = 0, CBOR_BYTES = 2, CBOR_TEXT = 3, CBOR_ARRAY = 4 };

enum pickle_opcode {
    PICKLE_MARK = '(',
    PICKLE_STOP = '.',
    PICKLE_SHORT_BINBYTES = 'C',
    PICKLE_BININT = 'J',
    PICKLE_BININT1 = 'K',
    PICKLE_BININT2 = 'M',
    PICKLE_NONE = 'N',
    PICKLE_BINUNICODE = 'X',
    PICKLE_TUPLE = 't',
    PICKLE_TUPLE1 = 0x85, /* then those of two and three items */
    PICKLE_LONG1 = 0x8a,
    PICKLE_SHORT_BINUNICODE = 0x8c,
    PICKLE_MEMOIZE = 0x94,
};

static void write_cbor_head(struct writer *out, enum cbor_type type, uint32_t number)
{
    size_t bytes = number < 24 ? 0 : number <= UINT8_MAX ? 1 : number <= UINT16_MAX ? 2 : 4;
    uint8_t head[5] = {(uint8_t)(type << 5 | (bytes == 0 ? number : 24 + bytes / 2))};
    for (size_t i = 0; i < bytes; i++)
        head[bytes - i] = (uint8_t)(number >> 8 * i);
    write_raw(out, head, 1 + bytes);
}

/* The opcode, and the lowest bytes of the number. */
static void write_opcode(struct writer *out, enum pickle_opcode opcode, uint64_t number,
                         size_t bytes)
{
    number = number << 8 | opcode;
    write_raw(out, &number, 1 + bytes);
}

static void add_token(struct serialiser *to, uint32_t token)
{
    if (to->is_cbor)
        write_cbor_head(&to->out, CBOR_UNSIGNED, token);
    else if (token <= UINT8_MAX)
        write_opcode(&to->out, PICKLE_BININT1, token, 1);
    else if (token <= UINT16_MAX)
        write_opcode(&to->out, PICKLE_BININT2, token, 2);
    else if (token <= INT32_MAX)
        write_opcode(&to->out, PICKLE_BININT, token, 4);
    else /* its length, and five bytes to keep it positive */
        write_opcode(&to->out, PICKLE_LONG1, (uint64_t)token << 8 | 5, 6);
}

/* Bytes are never more than a hash. */
static void add_string(struct serialiser *to, enum cbor_type type, struct slice string)
{
    if (to->is_cbor)
        write_cbor_head(&to->out, type, (uint32_t)string.bytes);
    else if (string.bytes > UINT8_MAX)
        write_opcode(&to->out, PICKLE_BINUNICODE, string.bytes, 4);
    else
        write_opcode(&to->out, type == CBOR_TEXT ? PICKLE_SHORT_BINUNICODE : PICKLE_SHORT_BINBYTES,
                     string.bytes, 1);
    write_raw(&to->out, string.data, string.bytes);
    if (!to->is_cbor)
        write_u8(&to->out, PICKLE_MEMOIZE);
}

/* No tuple is empty. */
static void begin_tuple(struct serialiser *to, uint32_t count)
{
    if (to->is_cbor)
        write_cbor_head(&to->out, CBOR_ARRAY, count);
    else if (count > 3)
        write_u8(&to->out, PICKLE_MARK);
}

static void end_tuple(struct serialiser *to, uint32_t count)
{
    if (to->is_cbor)
        return;
    write_u8(&to->out, count > 3 ? PICKLE_TUPLE : PICKLE_TUPLE1 + count - 1);
    write_u8(&to->out, PICKLE_MEMOIZE);
}

static void add_key(struct serialiser *to, const char *kind, const struct slice *texts,
                    uint32_t count)
{
    begin_tuple(to, 1 + count);
    add_string(to, CBOR_TEXT, (struct slice){(const uint8_t *)kind, strlen(kind)});
    for (uint32_t i = 0; i < count; i++)
        add_string(to, CBOR_TEXT, texts[i]);
    end_tuple(to, 1 + count);
}

struct adapter {
    bool is_given;
    struct slice name_and_path[2];
    uint8_t digest[ADAPTER_DIGEST_BYTES];
};

static void add_extra_keys(struct serialiser *to, const struct adapter *adapter, struct slice salt)
{
    uint32_t count = adapter->is_given + (salt.bytes > 0);
    if (count == 0) {
        write_u8(&to->out, to->is_cbor ? 0xf6 : PICKLE_NONE);
        return;
    }
    begin_tuple(to, count);
    if (adapter->is_given)
        add_key(to, "lora", adapter->name_and_path, 2);
    if (salt.bytes > 0)
        add_key(to, "cache_salt", &salt, 1);
    end_tuple(to, count);
}

static void serialise_unit(struct serialiser *to, const struct chain_job *job, size_t index,
                           struct slice parent, const struct adapter *adapter)
{
    static const uint8_t PICKLE_HEADER[PICKLE_HEADER_BYTES] = {0x80, 5, 0x95};
    const struct cairn_prompt *prompt = job->prompt;
    const uint32_t *token = prompt->tokens + index * job->unit_tokens;
    to->out.bytes = 0;
    write_raw(&to->out, PICKLE_HEADER, to->is_cbor ? 0 : sizeof PICKLE_HEADER);
    begin_tuple(to, 3);
    add_string(to, CBOR_BYTES, parent);
    begin_tuple(to, job->unit_tokens);
    for (uint32_t i = 0; i < job->unit_tokens; i++)
        add_token(to, *token++);
    end_tuple(to, job->unit_tokens);
    if (job->lookahead_tokens > 0)
        begin_tuple(to, 1 + job->lookahead_tokens);
    add_extra_keys(to, adapter, (struct slice){prompt->salt, index == 0 ? prompt->salt_bytes : 0});
    for (uint32_t i = 0; i < job->lookahead_tokens; i++)
        add_token(to, *token++);
    if (job->lookahead_tokens > 0)
        end_tuple(to, 1 + job->lookahead_tokens);
    end_tuple(to, 3);
    if (to->is_cbor)
        return;
    write_u8(&to->out, PICKLE_STOP);
    uint64_t frame_bytes = to->out.bytes - PICKLE_HEADER_BYTES;
    if (!to->out.failed)
        memcpy(to->out.data + PICKLE_HEADER_BYTES - sizeof frame_bytes, &frame_bytes,
               sizeof frame_bytes);
}

static enum cairn_status parse_adapter(const char *text, struct adapter *adapter,
                                       struct error *error)
{
    *adapter = (struct adapter){.is_given = text != NULL};
    if (!text)
        return CAIRN_OK;
    const char *equals = strchr(text, '=');
    const char *mark = equals ? strrchr(equals, '#') : NULL;
    size_t digits = 2 * sizeof adapter->digest;
    if (!mark || strlen(mark + 1) != digits || !hex_parse(adapter->digest, mark + 1, digits))
        return FAIL(error, CAIRN_INVALID,
                    "an adapter's hashes cover its weights, so give it as NAME=PATH#DIGEST, from "
                    "the engine's log line \"Cairn knows the adapter\"");
    adapter->name_and_path[0] = (struct slice){(const uint8_t *)text, equals - text};
    adapter->name_and_path[1] = (struct slice){(const uint8_t *)equals + 1, mark - equals - 1};
    return CAIRN_OK;
}

static enum cairn_status hash_units(const struct chain_job *job, const struct algorithm *algorithm,
                                    const struct adapter *adapter, uint8_t *latest, uint8_t *out)
{
    struct chain_hasher hasher, sha256;
    bool is_ready = chain_hasher_open(&hasher, algorithm->hash);
    is_ready &= chain_hasher_open(&sha256, CAIRN_HASH_SHA256);
    struct serialiser to = {.is_cbor = algorithm->is_cbor};
    struct slice hash = {latest, chain_hash_bytes(algorithm->hash)};
    struct slice digest = {adapter->digest, sizeof adapter->digest};
    bool is_too_long = false;
    for (size_t i = 0; is_ready && !is_too_long && i < job->count; i++) {
        serialise_unit(&to, job, i, hash, adapter);
        is_too_long = !to.is_cbor && to.out.bytes >= PICKLE_FRAME_BYTES_MAX;
        is_ready =
            !to.out.failed && chain_hash_pair(&hasher, (struct slice){to.out.data, to.out.bytes},
                                              (struct slice){0}, latest);
        if (adapter->is_given)
            is_ready &= chain_hash_pair(&sha256, digest, hash,
                                        out + i * chain_hash_bytes(CAIRN_HASH_SHA256));
        else
            memcpy(out + i * hash.bytes, latest, hash.bytes);
    }
    writer_free(&to.out);
    chain_hasher_close(&hasher);
    chain_hasher_close(&sha256);
    if (is_too_long)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "a block and its salt take over 64 KiB");
    return is_ready ? CAIRN_OK : FAIL_NO_MEMORY(job->error);
}

enum cairn_status vllm_chain(const struct chain_job *job, struct cairn_chain **chain)
{
    const char *name = field_text(job->identity, "hash");
    const struct algorithm *algorithm = NULL;
    for (size_t i = 0; i < COUNT_OF(ALGORITHMS); i++)
        algorithm = strcmp(ALGORITHMS[i].name, name) == 0 ? &ALGORITHMS[i] : algorithm;
    if (!algorithm)
        return FAIL(job->error, CAIRN_UNSUPPORTED, "its hash \"%.40s\" is unknown", name);
    const char *digits = field_text(job->identity, "chain_root");
    uint8_t root[CAIRN_HASH_BYTES_MAX];
    if (strlen(digits) != (size_t)2 * chain_hash_bytes(algorithm->hash) ||
        !hex_parse(root, digits, strlen(digits)))
        return FAIL(job->error, CAIRN_UNSUPPORTED, "its \"chain_root\" is not a hash in hex");
    if (job->prompt->extra_key)
        return FAIL(job->error, CAIRN_INVALID, "vLLM has no extra key");
    struct adapter adapter;
    enum cairn_status status = parse_adapter(job->prompt->adapter, &adapter, job->error);
    if (status == CAIRN_OK)
        status = chain_create(job->count, adapter.is_given ? CAIRN_HASH_SHA256 : algorithm->hash,
                              chain, job->error);
    if (status == CAIRN_OK)
        status = hash_units(job, algorithm, &adapter, root, chain_hashes_to_fill(*chain));
    if (status != CAIRN_OK) {
        free(*chain);
        *chain = NULL;
    }
    return status;
}
