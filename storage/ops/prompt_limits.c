/* What a prompt needs of the store, and whether it may have that. */
#include "storage/ops/prompt_limits.h"

#include "base/text.h"
#include "base/xxh3.h"
#include "keys/sizes.h"
#include "storage/index/chain_walk.h"

#include <inttypes.h>

#define LARGE_SHARE 4 /* of the room: a smaller prompt is left to the eviction policy */
#define HEAD_SHARE 32 /* for the start of any prompt, which others may share */

/* A limit that a whole prompt must fit into. */
struct prompt_room {
    const char *name;
    uint64_t bytes;
    uint64_t pinned_bytes;
    const struct recent_reads *recent_reads;
    const struct disk_tier *disk; /* if objects and boundaries count with their records */
};

struct prompt {
    const struct keyspace *keyspace;
    const struct batch *batch;
    const struct cairn_chain *chain;
    uint32_t depth;       /* in steps; the chain may end sooner */
    uint32_t batch_depth; /* of the batch's last entry */
    uint64_t now_ns;
};

static uint64_t charge_bytes(const struct prompt_room *room, uint64_t object_bytes)
{
    return room->disk ? disk_tier_charge_bytes(room->disk, object_bytes)
                      : quota_charge_bytes(object_bytes);
}

/* Of a packed group's plain size: as in the store, or at first as in this batch. */
static uint64_t stored_percent(const struct prompt *prompt, uint32_t group)
{
    const struct usage *usage = &prompt->keyspace->group_usage[group];
    for (uint32_t i = 0; usage->objects == 0 && i < prompt->batch->count; i++) {
        const struct batch_entry *entry = &prompt->batch->entries[i];
        if (entry->group == group && entry->packed_bytes > 0 && entry->packed_bytes < entry->bytes)
            return entry->packed_bytes * UINT64_C(100) / entry->bytes;
    }
    return usage_stored_percent(usage);
}

/* A rank that has yet to declare its size is taken to be like the largest that has. */
static uint64_t block_bytes(const struct prompt_room *room, const struct prompt *prompt,
                            uint32_t number)
{
    const struct keyspace *keyspace = prompt->keyspace;
    const struct group *group = &keyspace->layout->groups[number];
    uint64_t percent = group->is_packed ? stored_percent(prompt, number) : 100;
    uint64_t total = 0;
    for (uint32_t shard = 0; shard < group->shards; shard++) {
        uint64_t bytes = keyspace->sizes[group->first_slot + shard];
        bytes = bytes == SIZE_UNDECLARED ? keyspace->largest_bytes[number] : bytes;
        total += bytes > 0 ? charge_bytes(room, MAX(1, bytes * percent / 100)) : 0;
    }
    return total;
}

static uint32_t blocks_needed(const struct group *group, uint32_t tokens)
{
    if (group->need.form == NEED_NOTHING || tokens < group->block_tokens)
        return 0;
    if (group->need.form == NEED_SNAPSHOT)
        return 1;
    uint32_t start = group->need.form == NEED_SPAN ? hit_span_start(group, tokens) : 0;
    return tokens / group->block_tokens - start / group->block_tokens;
}

/* Of the objects that a hit of so many steps has. */
static uint64_t hit_bytes(const struct prompt_room *room, const struct prompt *prompt,
                          uint32_t depth)
{
    const struct layout *layout = prompt->keyspace->layout;
    uint64_t total = 0;
    for (uint32_t i = 0; i < layout->group_count; i++)
        total += blocks_needed(&layout->groups[i], depth * layout->step_tokens) *
                 block_bytes(room, prompt, i);
    return total;
}

/* An upper bound that is quick for any number of shards. */
static uint64_t hit_bytes_at_most(const struct prompt_room *room, const struct prompt *prompt)
{
    const struct keyspace *keyspace = prompt->keyspace;
    const struct layout *layout = keyspace->layout;
    uint64_t total = 0;
    for (uint32_t i = 0; i < layout->group_count; i++)
        total += (uint64_t)blocks_needed(&layout->groups[i], prompt->depth * layout->step_tokens) *
                 keyspace->shards_needed[i] * charge_bytes(room, keyspace->largest_bytes[i]);
    return total;
}

/* Pins of the prompt's own start take nothing from it. */
static uint64_t bytes_beside_pins(const struct prompt_room *room, const struct prompt *prompt)
{
    uint32_t depth = chain_known_depth(prompt->keyspace, prompt->chain, true);
    uint64_t own_bytes = MIN(room->pinned_bytes, hit_bytes(room, prompt, depth));
    return room->bytes - MIN(room->bytes, room->pinned_bytes - own_bytes);
}

static bool was_read(const struct node *node)
{
    for (uint32_t i = 0; node && i < node->object_count; i++) {
        if (node_object(node, i)->gets > 0)
            return true;
    }
    return false;
}

/* A writer that sends a longer chain with each chunk may never stop. But a prompt has shown its
 * length if most of it was new, and its worth if its middle has been read. */
static bool may_grow_without_end(const struct prompt *prompt)
{
    const struct keyspace *keyspace = prompt->keyspace;
    struct tenant *tenant = keyspace->info.tenant;
    uint64_t digest = XXH3_64bits_withSeed(prompt->chain->hashes, prompt->chain->hash_bytes,
                                           keyspace->info.id << 32 | prompt->depth);
    for (size_t i = 0; i < LARGE_PROMPTS_MAX; i++) {
        if (tenant->large_prompts[i] == digest)
            return false;
    }
    const struct node *middle = chain_find_linked(keyspace, prompt->chain, (prompt->depth + 1) / 2);
    if (middle && !was_read(middle))
        return true;
    tenant->large_prompts[tenant->large_prompt_count++ % LARGE_PROMPTS_MAX] = digest;
    return false;
}

static enum cairn_status check_room(const struct prompt_room *room, const struct prompt *prompt,
                                    struct error *reason)
{
    if (hit_bytes_at_most(room, prompt) <= room->bytes / LARGE_SHARE)
        return CAIRN_OK;
    uint64_t bytes = hit_bytes(room, prompt, prompt->depth);
    uint64_t usable_bytes = bytes_beside_pins(room, prompt);
    bool is_growing = prompt->keyspace->groups.attention && bytes > room->bytes / LARGE_SHARE &&
                      bytes <= usable_bytes && may_grow_without_end(prompt);
    if (hit_bytes(room, prompt, prompt->batch_depth) <= room->bytes / HEAD_SHARE)
        return CAIRN_OK;
    uint32_t tokens = prompt->depth * prompt->keyspace->layout->step_tokens;
    if (bytes > usable_bytes)
        return FAIL(reason, CAIRN_TOO_LARGE,
                    "a prompt of %" PRIu32 " tokens needs %s, and does not fit in %s of %s%s",
                    tokens, size_format(bytes).text, room->name, size_format(room->bytes).text,
                    bytes <= room->bytes ? " beside its pins" : "");
    /* The reason has no size for what was read, which would tell of other tenants' traffic. */
    uint64_t read_bytes = recent_reads_bytes(room->recent_reads, prompt->now_ns);
    if (is_growing && bytes + read_bytes > room->bytes)
        return FAIL(reason, CAIRN_TOO_LARGE,
                    "a prompt has grown to %" PRIu32 " tokens and %s, and does not fit in %s "
                    "beside the prompts with recent hits; pass its whole chain with each put",
                    tokens, size_format(bytes).text, room->name);
    return CAIRN_OK;
}

static enum cairn_status check_entries(const struct index *index, const struct prompt *prompt,
                                       uint32_t depth, struct error *reason)
{
    const struct keyspace *keyspace = prompt->keyspace;
    const struct layout *layout = keyspace->layout;
    uint64_t entries = depth * entries_per_node(layout->group_count, prompt->chain->hash_bytes);
    for (uint32_t i = 0; i < layout->group_count; i++)
        entries += (uint64_t)blocks_needed(&layout->groups[i], depth * layout->step_tokens) *
                   keyspace->shards_needed[i];
    if (entries <= index->config->entries_max)
        return CAIRN_OK;
    return FAIL(reason, CAIRN_TOO_LARGE,
                "a prompt of %" PRIu32 " tokens needs %" PRIu64
                " entries, and does not fit in the server's --max-entries of %" PRIu64,
                depth * layout->step_tokens, entries, index->config->entries_max);
}

/* What is in RAM is on the disk too, so the tiers do not add up. */
static struct prompt_room room_of_store(const struct disk_tier *disk)
{
    const struct index *index = disk->index;
    bool has_disk = config_has_disk(disk->config);
    struct prompt_room room = {.name = "the server's --ram",
                               .bytes = disk->config->pool_bytes,
                               .pinned_bytes = has_disk ? 0 : disk->space.pinned_bytes,
                               .recent_reads = &index->recent_reads};
    if (has_disk && !disk->commits.failing && disk->space.capacity_bytes > room.bytes) {
        room.name = "the server's usable --disk";
        room.bytes = disk->space.capacity_bytes;
        room.pinned_bytes = disk->space.pinned_bytes;
        room.disk = disk;
    }
    return room;
}

/* Then the batch costs nobody anything, and its writer may want only this part of the prompt. */
static bool leaves_half_free(const struct disk_tier *disk, const struct tenant *tenant,
                             const struct batch *batch)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < batch->count; i++)
        bytes += quota_charge_bytes(MIN(batch->entries[i].bytes, OBJECT_BYTES_MAX));
    return index_entries(disk->index) + batch->count <= disk->config->entries_max / 2 &&
           allocator_free_bytes(disk->index->ram) >= disk->config->pool_bytes / 2 + bytes &&
           tenant_free_bytes(tenant) >= tenant->info.quota_bytes / 2 + bytes &&
           (!config_has_disk(disk->config) ||
            disk->space.used_bytes + bytes <= disk->space.capacity_bytes / 2);
}

enum cairn_status prompt_limits_check(const struct disk_tier *disk, const struct keyspace *keyspace,
                                      const struct batch *batch, struct error *reason)
{
    const struct cairn_chain whole = {.count = MAX(batch->chain.count, batch->prompt_hashes)};
    const struct prompt prompt = {.keyspace = keyspace,
                                  .batch = batch,
                                  .chain = &batch->chain,
                                  .depth = chain_depth(keyspace->layout, &whole, TOKENS_MAX),
                                  .batch_depth = batch_depth(keyspace->layout, batch),
                                  .now_ns = config_now_ns(disk->config)};
    if (prompt.batch_depth == 0)
        return CAIRN_OK;
    const struct tenant *tenant = keyspace->info.tenant;
    const struct prompt_room store = room_of_store(disk);
    const struct prompt_room quota = {.name = "the tenant's quota",
                                      .bytes = tenant->info.quota_bytes,
                                      .pinned_bytes = tenant->pinned_bytes,
                                      .recent_reads = &tenant->recent_reads};
    enum cairn_status status = check_room(&quota, &prompt, reason);
    if (status == CAIRN_OK)
        status = check_room(&store, &prompt, reason);
    if (status == CAIRN_OK)
        status = check_entries(disk->index, &prompt, prompt.depth, reason);
    if (status != CAIRN_OK && leaves_half_free(disk, tenant, batch))
        status = check_entries(disk->index, &prompt, prompt.batch_depth, reason);
    return status;
}
