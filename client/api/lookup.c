/* The arguments and the result of a lookup. */
#include "client/api/lookup.h"

#include "base/xxh3.h"

#define DEFAULT_HOLD_MS 30000

static bool has_bit(struct slice map, uint32_t bit)
{
    return bit / 8 < map.bytes && map.data[bit / 8] >> bit % 8 & 1;
}

/* Returns their number. `tokens` may be NULL. An old server sends no map, which leaves the hit. */
static size_t list_resumable(const struct layout *layout, const struct lookup_reply *reply,
                             uint32_t *tokens)
{
    if (reply->tokens == 0)
        return 0;
    size_t count = 0;
    size_t shorter = MIN(8 * reply->resumable.bytes, (reply->tokens - 1) / layout->align_tokens);
    for (uint32_t bit = 0; bit < shorter; bit++) {
        if (!has_bit(reply->resumable, bit))
            continue;
        if (tokens)
            tokens[count] = (bit + 1) * layout->align_tokens;
        count++;
    }
    if (tokens)
        tokens[count] = reply->tokens;
    return count + 1;
}

/* The most objects that the runs can name. False if they do not fit the layout and the chain. */
static bool count_objects(const struct lookup_args *lookup, const struct lookup_reply *reply,
                          size_t *count)
{
    const struct layout *layout = lookup->cache->layout;
    *count = 0;
    for (const struct run *run = reply->runs; run < reply->runs + reply->run_count; run++) {
        if (run->group >= layout->group_count || run->count > lookup->chain->count)
            return false;
        *count += (size_t)run->count * layout->groups[run->group].shards;
    }
    return true;
}

static struct cairn_hit *make_hit(const struct layout *layout, const struct lookup_reply *reply,
                                  size_t room, size_t resumable_count)
{
    struct cairn_hit *hit = malloc(sizeof *hit + room * sizeof *hit->objects +
                                   resumable_count * sizeof *hit->resumable_tokens);
    if (!hit)
        return NULL;
    struct cairn_position *objects = (struct cairn_position *)(hit + 1);
    uint32_t *resumable_tokens = (uint32_t *)(objects + room);
    if (resumable_count > 0)
        list_resumable(layout, reply, resumable_tokens);
    *hit = (struct cairn_hit){.tokens = reply->tokens,
                              .attention_tokens = reply->attention_tokens,
                              .hold = reply->hold,
                              .object_count = 0,
                              .objects = objects,
                              .resumable_count = resumable_count,
                              .resumable_tokens = resumable_tokens};
    for (const struct run *run = reply->runs; run < reply->runs + reply->run_count; run++) {
        const struct group *group = &layout->groups[run->group];
        for (uint32_t i = 0; i < run->count; i++) {
            for (uint32_t shard = 0; shard < group->shards; shard++) {
                if (!has_bit(reply->empty_slots, group->first_slot + shard))
                    objects[hit->object_count++] = (struct cairn_position){
                        .group = run->group,
                        .shard = shard,
                        .end_token = run->first_token + i * group->block_tokens};
            }
        }
    }
    return hit;
}

uint64_t lookup_identity(const struct lookup_args *lookup)
{
    uint64_t digest = XXH3_64bits_withSeed(&lookup->cache->layout->fingerprint,
                                           sizeof(struct fingerprint), lookup->limit_tokens);
    const struct cairn_chain *chain = lookup->chain;
    struct error unused;
    return chain && chain_check(chain, &unused) == CAIRN_OK
               ? XXH3_64bits_withSeed(chain->hashes, (size_t)chain->count * chain->hash_bytes,
                                      digest)
               : digest;
}

enum cairn_status lookup_prepare(struct call *call, const struct lookup_args *lookup,
                                 struct client_await *await)
{
    if (!lookup->chain || !lookup->hit)
        return FAIL(&call->error, CAIRN_INVALID, "the chain or the place for the hit is NULL");
    *lookup->hit = NULL;
    enum cairn_status status = chain_check(lookup->chain, &call->error);
    if (status != CAIRN_OK || call->options.wait_ms == 0)
        return status;
    struct request_body body = {.chain = *lookup->chain,
                                .limit_tokens = lookup->limit_tokens,
                                .tokens = call->options.wait_tokens};
    await->cache = lookup->cache;
    await->chain = lookup->chain;
    await->op = OP_AWAIT_HIT;
    return VECTOR_PUSH(&await->requests, body) ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
}

uint32_t lookup_hold_ms(const struct cairn_options *options)
{
    if (options->flags & (CAIRN_NO_HOLD | CAIRN_NO_USE))
        return 0;
    return options->hold_ms ? options->hold_ms : DEFAULT_HOLD_MS;
}

uint32_t lookup_flags(const struct cairn_options *options)
{
    return options->flags & CAIRN_EVERY_BOUNDARY ? LOOKUP_FLAG_EVERY_BOUNDARY : 0;
}

bool lookup_reply_fits(const struct lookup_args *lookup, const struct lookup_reply *reply)
{
    return count_objects(lookup, reply, &(size_t){0});
}

struct cairn_hit *lookup_make_hit(const struct lookup_args *lookup,
                                  const struct cairn_options *options,
                                  const struct lookup_reply *reply)
{
    const struct layout *layout = lookup->cache->layout;
    size_t resumable_count =
        options->flags & CAIRN_EVERY_BOUNDARY ? list_resumable(layout, reply, NULL) : 0;
    size_t room;
    return count_objects(lookup, reply, &room) ? make_hit(layout, reply, room, resumable_count)
                                               : NULL;
}
