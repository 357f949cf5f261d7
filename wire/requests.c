/* The bodies of requests. One table gives each operation's fields to the encoder and the parser. */
#include "wire/requests.h"

#include <stdlib.h>

static const char MAGIC[8] = {'C', 'A', 'I', 'R', 'N', 'K', 'V', '\n'};

enum field {
    END,
    /* Copied as they lie: see PLAIN_FIELDS. */
    VERSION,
    FEATURES,
    TRANSPORT,
    MAPPING,
    FINGERPRINT,
    FLAGS,
    HOLD_MS,
    WAIT_MS,
    LIMIT_TOKENS,
    HOLD,
    START_SEQUENCE,
    TICKET,
    CURSOR,
    TOKENS,
    DURATION_S,
    ID,
    NONCE,
    PROOF,
    SCOPE,
    HOLD_TAG,
    NEWEST_JOIN,
    /* With an encoding of their own. */
    GREETING,
    LAYOUT_JSON,
    HASH,
    PIN_NAME,
    SIZES,
    CHAIN,
    BATCH,
    SIZED_BATCH,
    ORIGINS, /* only with PUT_FLAG_ORIGINS */
    PACKED_SIZES,
    SEGMENTS,
    MEMBER_IDS,
    FORKS,
    TAGS,
    CLIENT_ID,
    TENANT,
    CLIENT_NAME,
    ENGINE_REQUEST, /* left out if it is empty */
    RECEIPTS,
    PEERS,
    OPTIONAL_FLAGS, /* left out if they are 0 */
    LATER_FIELDS,   /* what later versions add to a greeting */
};

static const struct {
    bool is_known;
    uint32_t flags;
    enum field fields[10]; /* up to END */
} BODIES[] = {
#define X(name, number, role, route, handler, timing, flags_, ...)                                 \
    [number] = {.is_known = true, .flags = (flags_), .fields = {__VA_ARGS__}},
    OPERATIONS(X)
#undef X
};

#define PLAIN(member) offsetof(struct request_body, member), sizeof((struct request_body){0}.member)

static const struct {
    size_t offset;
    size_t bytes;
} PLAIN_FIELDS[] = {
    [VERSION] = {PLAIN(version)},
    [FEATURES] = {PLAIN(features)},
    [TRANSPORT] = {PLAIN(transport)},
    [MAPPING] = {PLAIN(mapping)},
    [FINGERPRINT] = {PLAIN(fingerprint)},
    [FLAGS] = {PLAIN(flags)},
    [HOLD_MS] = {PLAIN(hold_ms)},
    [WAIT_MS] = {PLAIN(wait_ms)},
    [LIMIT_TOKENS] = {PLAIN(limit_tokens)},
    [HOLD] = {PLAIN(hold)},
    [START_SEQUENCE] = {PLAIN(start_sequence)},
    [TICKET] = {PLAIN(ticket)},
    [CURSOR] = {PLAIN(cursor)},
    [TOKENS] = {PLAIN(tokens)},
    [DURATION_S] = {PLAIN(duration_s)},
    [ID] = {PLAIN(id)},
    [NONCE] = {PLAIN(nonce)},
    [PROOF] = {PLAIN(proof)},
    [SCOPE] = {PLAIN(scope)},
    [HOLD_TAG] = {PLAIN(hold_tag)},
    [NEWEST_JOIN] = {PLAIN(newest_join)},
};

_Static_assert(sizeof(struct cairn_shard_size) == 16, "sizes are copied as they lie");

#define SEGMENT_BYTES 20
#define MEMBER_IDS_MAX 64

bool op_is_known(uint16_t op)
{
    return op < COUNT_OF(BODIES) && BODIES[op].is_known;
}

bool op_names_layout(enum op op)
{
    return BODIES[op].fields[0] == FINGERPRINT;
}

uint32_t op_flags(enum op op)
{
    return BODIES[op].flags;
}

static void write_segments(struct writer *out, const struct request_body *body)
{
    write_u32(out, body->segment_count);
    for (uint32_t i = 0; i < body->segment_count; i++) {
        write_u64(out, body->segments[i].address);
        write_u64(out, body->segments[i].bytes);
        write_u32(out, body->segments[i].key);
    }
}

static void write_text(struct writer *out, struct slice text)
{
    write_u32(out, (uint32_t)text.bytes);
    write_raw(out, text.data, text.bytes);
}

static void write_field(struct writer *out, enum field field, const struct request_body *body)
{
    switch (field) {
    case GREETING:
        write_raw(out, MAGIC, sizeof MAGIC);
        break;
    case LAYOUT_JSON:
        write_u32(out, (uint32_t)body->layout_json.bytes);
        write_raw(out, body->layout_json.data, body->layout_json.bytes);
        break;
    case HASH:
        write_u8(out, (uint8_t)body->hash.bytes);
        write_raw(out, body->hash.data, body->hash.bytes);
        break;
    case PIN_NAME:
        write_u32(out, (uint32_t)body->pin_name.bytes);
        write_raw(out, body->pin_name.data, body->pin_name.bytes);
        break;
    case SIZES:
        write_u32(out, body->size_count);
        write_raw(out, body->sizes, body->size_count * sizeof *body->sizes);
        break;
    case CHAIN:
        write_chain(out, &body->chain);
        break;
    case BATCH:
    case SIZED_BATCH:
        write_batch(out, &body->batch, field == SIZED_BATCH);
        break;
    case ORIGINS:
        if (body->flags & PUT_FLAG_ORIGINS)
            write_batch_origins(out, &body->batch);
        break;
    case PACKED_SIZES:
        write_packed_sizes(out, &body->batch);
        break;
    case SEGMENTS:
        write_segments(out, body);
        break;
    case TAGS:
        write_u32(out, (uint32_t)(body->tags.bytes / sizeof(uint64_t)));
        write_raw(out, body->tags.data, body->tags.bytes);
        break;
    case MEMBER_IDS:
        write_u32(out, (uint32_t)(body->member_ids.bytes / sizeof(uint64_t)));
        write_raw(out, body->member_ids.data, body->member_ids.bytes);
        break;
    case FORKS:
        write_u32(out, (uint32_t)body->hot_forks.bytes);
        write_raw(out, body->hot_forks.data, body->hot_forks.bytes);
        break;
    case CLIENT_ID:
        if (body->features & FEATURE_RECEIPTS)
            write_u64(out, body->client_id);
        break;
    case TENANT:
        if (body->features & FEATURE_TENANT)
            write_text(out, body->tenant);
        break;
    case CLIENT_NAME:
        if (body->features & FEATURE_NAMES)
            write_text(out, body->client_name);
        break;
    case ENGINE_REQUEST:
        if (body->engine_request.bytes > 0)
            write_text(out, body->engine_request);
        break;
    case RECEIPTS:
        if (body->has_receipts)
            write_u32(out, (uint32_t)(body->receipts.bytes / sizeof(struct receipt)));
        write_raw(out, body->receipts.data, body->receipts.bytes);
        break;
    case PEERS:
        write_u32(out, (uint32_t)body->peers.bytes);
        write_raw(out, body->peers.data, body->peers.bytes);
        break;
    case OPTIONAL_FLAGS:
        if (body->flags != 0)
            write_u32(out, body->flags);
        break;
    case LATER_FIELDS:
        break;
    default:
        write_raw(out, (const char *)body + PLAIN_FIELDS[field].offset, PLAIN_FIELDS[field].bytes);
    }
}

void request_body_write(struct writer *out, enum op op, const struct request_body *body)
{
    for (const enum field *field = BODIES[op].fields; *field != END; field++)
        write_field(out, *field, body);
}

static void read_greeting(struct reader *in)
{
    char magic[sizeof MAGIC];
    read_into(in, magic, sizeof magic);
    if (memcmp(magic, MAGIC, sizeof magic) != 0)
        reader_fail(in);
}

static void read_sizes(struct reader *in, struct request_body *body)
{
    body->size_count = read_count(in, sizeof *body->sizes, LAYOUT_SLOTS_MAX);
    body->sizes = calloc(body->size_count + 1, sizeof *body->sizes);
    if (body->sizes)
        read_into(in, body->sizes, body->size_count * sizeof *body->sizes);
    else
        reader_fail(in);
}

static void read_segments(struct reader *in, struct request_body *body)
{
    body->segment_count = read_count(in, SEGMENT_BYTES, REMOTE_SEGMENTS_MAX);
    body->segments = calloc(body->segment_count + 1, sizeof *body->segments);
    if (!body->segments) {
        reader_fail(in);
        return;
    }
    for (uint32_t i = 0; i < body->segment_count; i++) {
        body->segments[i].address = read_u64(in);
        body->segments[i].bytes = read_u64(in);
        body->segments[i].key = read_u32(in);
    }
}

static void read_field(struct reader *in, enum field field, struct request_body *body)
{
    switch (field) {
    case GREETING:
        read_greeting(in);
        break;
    case LAYOUT_JSON:
        body->layout_json = read_string(in);
        break;
    case HASH:
        body->hash = read_raw(in, read_u8(in));
        break;
    case PIN_NAME:
        body->pin_name = read_string(in);
        break;
    case SIZES:
        read_sizes(in, body);
        break;
    case CHAIN:
        read_chain(in, &body->chain);
        break;
    case BATCH:
    case SIZED_BATCH:
        read_batch(in, &body->batch, field == SIZED_BATCH);
        break;
    case ORIGINS:
        if (body->flags & PUT_FLAG_ORIGINS)
            read_batch_origins(in, &body->batch);
        break;
    case PACKED_SIZES:
        read_packed_sizes(in, &body->batch);
        break;
    case SEGMENTS:
        read_segments(in, body);
        break;
    case TAGS:
        body->tags =
            read_raw(in, read_count(in, sizeof(uint64_t), PURGE_TAGS_MAX) * sizeof(uint64_t));
        break;
    case MEMBER_IDS:
        body->member_ids =
            read_raw(in, read_count(in, sizeof(uint64_t), MEMBER_IDS_MAX) * sizeof(uint64_t));
        break;
    case FORKS:
        body->hot_forks = read_string(in);
        break;
    case CLIENT_ID:
        if (body->features & FEATURE_RECEIPTS)
            body->client_id = read_u64(in);
        break;
    case TENANT:
        if (body->features & FEATURE_TENANT)
            body->tenant = read_string(in);
        break;
    case CLIENT_NAME:
        if (body->features & FEATURE_NAMES)
            body->client_name = read_string(in);
        break;
    case ENGINE_REQUEST:
        if (in->left > 0)
            body->engine_request = read_string(in);
        break;
    case RECEIPTS:
        body->has_receipts = in->left > 0;
        if (body->has_receipts)
            body->receipts = read_raw(in, read_count(in, sizeof(struct receipt), RECEIPTS_MAX) *
                                              sizeof(struct receipt));
        break;
    case PEERS:
        body->peers = read_string(in);
        break;
    case OPTIONAL_FLAGS:
        body->flags = in->left > 0 ? read_u32(in) : 0;
        break;
    case LATER_FIELDS:
        read_raw(in, in->left);
        break;
    default:
        read_into(in, (char *)body + PLAIN_FIELDS[field].offset, PLAIN_FIELDS[field].bytes);
    }
}

bool request_body_parse(struct request_body *body, enum op op, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    *body = (struct request_body){0};
    for (const enum field *field = BODIES[op].fields; *field != END; field++)
        read_field(&in, *field, body);
    return reader_done(&in);
}

void request_body_free(struct request_body *body)
{
    free(body->batch.entries);
    free(body->batch.chain_digests);
    free(body->sizes);
    free(body->segments);
    *body = (struct request_body){0};
}
