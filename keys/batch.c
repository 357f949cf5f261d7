/* The objects that one request names, and why one of them is refused. */
#include "keys/batch.h"

#include "base/text.h"

#include <inttypes.h>

static enum cairn_status check_position(const struct layout *layout, uint32_t chain_count,
                                        const struct batch_entry *entry, struct error *reason)
{
    if (layout_allows_position(layout, entry->group, entry->end_token, chain_count))
        return CAIRN_OK;
    uint32_t step = layout_end_step(layout, entry->group);
    if (step == 0)
        return FAIL(reason, CAIRN_WRONG_POSITION, "a blob has no position; name it by its hash");
    if (entry->end_token == 0 || entry->end_token % step != 0)
        return FAIL(reason, CAIRN_WRONG_POSITION,
                    "objects of this group end at positive multiples of %u tokens", step);
    return FAIL(reason, CAIRN_WRONG_POSITION, "the chain ends at token %" PRIu64,
                MIN((uint64_t)chain_count * layout->unit_tokens, TOKENS_MAX));
}

enum cairn_status batch_check_entry(const struct layout *layout, const struct batch *batch,
                                    const struct batch_entry *entry, struct error *reason)
{
    if (entry->group >= layout->group_count)
        return FAIL(reason, CAIRN_WRONG_KEY, "the layout's groups are 0 to %u",
                    layout->group_count - 1);
    if (!layout_has_shard(layout, entry->group, entry->shard))
        return FAIL(reason, CAIRN_WRONG_KEY, "the group's shards are 0 to %u",
                    layout->groups[entry->group].shards - 1);
    if (batch->chained)
        return check_position(layout, batch->chain.count, entry, reason);
    if (!hash_length_is_valid(entry->hash.bytes))
        return FAIL(reason, CAIRN_WRONG_KEY, "a hash has %d to %d bytes", CAIRN_HASH_BYTES_MIN,
                    CAIRN_HASH_BYTES_MAX);
    return CAIRN_OK;
}

struct slice batch_entry_hash(const struct layout *layout, const struct batch *batch,
                              const struct batch_entry *entry)
{
    return batch->chained ? chain_hash_at(&batch->chain, layout->unit_tokens, entry->end_token)
                          : entry->hash;
}

void batch_name_entry(const struct batch *batch, const struct batch_entry *entry,
                      struct error *reason)
{
    if (batch->chained) {
        error_prefix(reason, "group %u, shard %u, end token %u", entry->group, entry->shard,
                     entry->end_token);
        return;
    }
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hash, entry->hash.data, MIN(entry->hash.bytes, CAIRN_HASH_BYTES_MAX));
    error_prefix(reason, "group %u, shard %u, hash \"%s\"", entry->group, entry->shard, hash);
}
