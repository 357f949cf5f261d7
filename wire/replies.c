/* The bodies of replies that have more than one field. */
#include "wire/replies.h"

#include "base/xxh3.h"

_Static_assert(sizeof(struct run) == 12, "runs are copied as they lie");

#define RANGE_BYTES 16

void read_reason(struct reader *in, struct error *reason)
{
    struct slice text = read_string(in);
    error_set(reason, "%.*s", (int)MIN(text.bytes, CAIRN_MESSAGE_BYTES),
              text.data ? (const char *)text.data : "");
}

uint64_t endpoint_digest(const struct endpoint *endpoint)
{
    struct ip ip = ip_of(&endpoint->any);
    return XXH3_64bits_withSeed(&ip, sizeof ip, endpoint_port(endpoint));
}

void write_hello_reply(struct writer *out, const struct hello_reply *reply)
{
    write_u32(out, reply->version);
    write_u64(out, reply->features);
    write_u64(out, reply->boot_id);
    write_u64(out, reply->pool_bytes);
    write_u64(out, reply->batch_bytes);
    write_u32(out, reply->has_challenge ? sizeof reply->challenge : 0);
    write_raw(out, &reply->challenge, reply->has_challenge ? sizeof reply->challenge : 0);
    if (reply->member_id != 0 || reply->reached_at != 0)
        write_u64(out, reply->member_id);
    if (reply->reached_at != 0)
        write_u64(out, reply->reached_at);
}

void read_hello_reply(struct reader *in, struct hello_reply *reply)
{
    reply->version = read_u32(in);
    reply->features = read_u64(in);
    reply->boot_id = read_u64(in);
    reply->pool_bytes = read_u64(in);
    reply->batch_bytes = read_u64(in);
    struct slice challenge = read_string(in);
    reply->has_challenge = challenge.bytes > 0;
    if (challenge.bytes == sizeof reply->challenge)
        memcpy(&reply->challenge, challenge.data, challenge.bytes);
    else if (reply->has_challenge)
        reader_fail(in);
    reply->member_id = in->left >= sizeof reply->member_id ? read_u64(in) : 0;
    reply->reached_at = in->left >= sizeof reply->reached_at ? read_u64(in) : 0;
}

void write_attach_reply(struct writer *out, const struct attach_reply *reply)
{
    write_u64(out, reply->token);
    write_u16(out, reply->port);
    write_u32(out, reply->rail_count);
    write_raw(out, reply->rails, reply->rail_count * sizeof *reply->rails);
}

void read_attach_reply(struct reader *in, struct attach_reply *reply)
{
    reply->token = read_u64(in);
    reply->port = read_u16(in);
    reply->rail_count = read_count(in, sizeof *reply->rails, SERVER_RAILS_MAX);
    read_into(in, reply->rails, reply->rail_count * sizeof *reply->rails);
}

void write_lookup_reply(struct writer *out, const struct lookup_reply *reply)
{
    write_u32(out, reply->tokens);
    write_u32(out, reply->attention_tokens);
    write_u64(out, reply->hold);
    write_u32(out, reply->run_count);
    write_raw(out, reply->runs, reply->run_count * sizeof *reply->runs);
    write_u32(out, (uint32_t)reply->empty_slots.bytes);
    write_raw(out, reply->empty_slots.data, reply->empty_slots.bytes);
}

void read_lookup_reply(struct reader *in, struct lookup_reply *reply)
{
    reply->tokens = read_u32(in);
    reply->attention_tokens = read_u32(in);
    reply->hold = read_u64(in);
    reply->run_count = read_count(in, sizeof *reply->runs, HIT_RUNS_MAX);
    read_into(in, reply->runs, reply->run_count * sizeof *reply->runs);
    reply->empty_slots = read_string(in);
    reply->resumable = (struct slice){0};
}

void write_survey_reply(struct writer *out, const struct survey_reply *reply)
{
    write_u32(out, reply->known_prefix.tokens);
    write_u32(out, reply->known_prefix.branches);
    write_u64(out, reply->known_prefix.bytes);
    write_u8(out, reply->known_prefix.is_whole);
    write_u8(out, reply->known_prefix.has_lost);
    write_u64(out, reply->load_bytes);
    write_u64(out, reply->capacity_bytes);
    write_u64(out, reply->sequence);
    write_u64(out, reply->newest_join);
}

void read_survey_reply(struct reader *in, struct survey_reply *reply)
{
    reply->known_prefix.tokens = read_u32(in);
    reply->known_prefix.branches = read_u32(in);
    reply->known_prefix.bytes = read_u64(in);
    reply->known_prefix.is_whole = read_u8(in) != 0;
    reply->known_prefix.has_lost = read_u8(in) != 0;
    reply->load_bytes = read_u64(in);
    reply->capacity_bytes = read_u64(in);
    reply->sequence = read_u64(in);
    reply->newest_join = read_u64(in);
}

void write_resumable(struct writer *out, struct slice resumable)
{
    write_u32(out, (uint32_t)resumable.bytes);
    write_raw(out, resumable.data, resumable.bytes);
}

void read_resumable(struct reader *in, struct slice *resumable)
{
    *resumable = read_raw(in, read_count(in, 1, CHAIN_HASHES_MAX / 8));
}

void write_results(struct writer *out, const uint8_t *statuses, uint32_t count, const char *reason)
{
    write_u32(out, count);
    write_raw(out, statuses, count);
    write_string(out, reason);
}

void read_results(struct reader *in, uint32_t count, struct results *results)
{
    results->statuses = read_string(in);
    results->reason = read_string(in);
    if (results->statuses.bytes != count)
        reader_fail(in);
}

void write_grant(struct writer *out, const struct grant *grant, const struct spans *ranges,
                 const uint8_t *pool)
{
    size_t count = ranges ? ranges->count : 0;
    write_u64(out, grant->ticket);
    write_u64(out, grant->start_sequence);
    write_u8(out, grant->has_waited);
    write_u32(out, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        write_u64(out, (uint64_t)((const uint8_t *)ranges->all[i].iov_base - pool));
        write_u64(out, ranges->all[i].iov_len);
    }
}

void read_grant(struct reader *in, struct grant *grant, struct spans *ranges, uint8_t *pool,
                uint64_t pool_bytes)
{
    grant->ticket = read_u64(in);
    grant->start_sequence = read_u64(in);
    grant->has_waited = read_u8(in) != 0;
    for (uint32_t left = read_count(in, RANGE_BYTES, UINT32_MAX); left > 0; left--) {
        uint64_t offset = read_u64(in);
        uint64_t bytes = read_u64(in);
        if (!pool || offset > pool_bytes || bytes > pool_bytes - offset) {
            reader_fail(in);
            return;
        }
        spans_add(ranges, pool + offset, bytes);
    }
}
