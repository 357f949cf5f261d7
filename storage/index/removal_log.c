/* A table of small sets, each with its newest entry first. An entry is a tag above a cause. */
#include "storage/index/removal_log.h"

#include "base/system.h"
#include "base/xxh3.h"

#include <stdlib.h>

#define SET_ENTRIES 8
#define CAUSE_MASK 3U
#define SETS_MAX (UINT64_C(1) << 18) /* 8 MiB, for two million removals */
#define SETS_PER_PAGE 4              /* of a small store */
#define ADDS_PER_YOUNG_PAGE 4

struct removal_slot {
    uint32_t *set;
    uint32_t tag;
};

struct removal_log removal_log_make(uint64_t store_bytes, uint64_t seed)
{
    return (struct removal_log){
        .set_count = MIN(SETS_MAX, store_bytes / PAGE_BYTES * SETS_PER_PAGE), .seed = seed};
}

static struct removal_slot slot_of(const struct removal_log *log, const struct keyspace *keyspace,
                                   uint32_t group, struct slice hash)
{
    uint64_t seed = log->seed + keyspace->info.id * LAYOUT_GROUPS_MAX + group;
    uint64_t key = XXH3_64bits_withSeed(hash.data, hash.bytes, seed);
    return (struct removal_slot){
        .set = &log->entries[((key >> 32) * log->set_count >> 32) * SET_ENTRIES],
        .tag = (uint32_t)key & ~CAUSE_MASK};
}

/* SET_ENTRIES if it is not there. */
static size_t index_of(struct removal_slot slot)
{
    size_t index = 0;
    while (index < SET_ENTRIES && (slot.set[index] & ~CAUSE_MASK) != slot.tag)
        index++;
    return index;
}

static size_t table_bytes(const struct removal_log *log)
{
    return log->set_count * SET_ENTRIES * sizeof *log->entries;
}

static bool create_table(struct removal_log *log)
{
    log->entries = calloc(1, table_bytes(log));
    if (log->entries && table_bytes(log) >= HUGE_PAGE_BYTES)
        prefault_in_background(log->entries, table_bytes(log));
    return log->entries != NULL;
}

void removal_log_add(struct removal_log *log, const struct object *object, enum miss_cause cause)
{
    const struct node *node = object_node(object);
    const struct keyspace *keyspace = node_keyspace(node);
    if (keyspace->layout->groups[object->group].kind == GROUP_BLOB)
        return;
    if (!log->entries && !create_table(log))
        return;
    log->add_count++;
    struct removal_slot slot = slot_of(log, keyspace, object->group, node_hash(node));
    size_t index = index_of(slot);
    /* The first shard to go speaks for the others. */
    if (node->groups[object->group].shards < keyspace->shards_needed[object->group]) {
        if (index < SET_ENTRIES)
            return;
        cause = MISS_MISSING_SHARD;
    }
    memmove(slot.set + 1, slot.set, MIN(index, SET_ENTRIES - 1) * sizeof *slot.set);
    slot.set[0] = slot.tag | cause;
}

bool removal_log_is_young(const struct removal_log *log)
{
    return log->add_count < ADDS_PER_YOUNG_PAGE * (table_bytes(log) / PAGE_BYTES);
}

enum miss_cause removal_log_find(const struct removal_log *log, const struct keyspace *keyspace,
                                 uint32_t group, struct slice hash)
{
    if (!log->entries)
        return MISS_NEVER_STORED;
    struct removal_slot slot = slot_of(log, keyspace, group, hash);
    size_t index = index_of(slot);
    return index < SET_ENTRIES ? slot.set[index] & CAUSE_MASK : MISS_NEVER_STORED;
}
