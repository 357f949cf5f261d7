/* A layout: what an engine's cache looks like. It is immutable once parsed, so threads may
 * share it. */
#ifndef CAIRN_KEYS_LAYOUT_H
#define CAIRN_KEYS_LAYOUT_H

#include "keys/fingerprint.h"
#include "keys/group.h"

#define LAYOUT_JSON_BYTES_MAX (64 * KIB)
#define LAYOUT_NAME_BYTES_MAX 255
#define LAYOUT_GROUPS_MAX 64    /* a set of groups is one uint64_t */
#define LAYOUT_SLOTS_MAX 4096   /* shards, over all groups */
#define PACK_ENCODING "bf16-v1" /* the value of a group's "pack" */
#define TOKENS_MAX INT32_MAX
#define OBJECT_BYTES_MAX (4 * GIB)

struct layout {
    char name[LAYOUT_NAME_BYTES_MAX + 1];
    struct fingerprint fingerprint;
    char fingerprint_hex[2 * CAIRN_FINGERPRINT_BYTES + 1];
    /* The same for layouts that differ only in how their chains start: in the identity's
     * "chain_root" or "hash". */
    uint64_t family;
    char *json; /* with every default spelled out */
    _Atomic uint32_t refs;
    uint32_t unit_tokens;
    uint32_t align_tokens;
    uint32_t step_tokens; /* the greatest common divisor of the block sizes; 0 with only blobs */
    uint32_t slot_count;
    uint32_t group_count;
    bool has_packed_groups;
    struct group groups[LAYOUT_GROUPS_MAX];
};

enum cairn_status layout_parse(const char *json, size_t bytes, struct layout **layout,
                               struct error *error);
/* Takes another reference, and returns the layout. */
struct layout *layout_share(struct layout *layout);
/* Drops a reference, on any thread. Takes NULL too. */
void layout_free(struct layout *layout);

const char *group_kind_name(enum group_kind kind);

static inline uint64_t group_bit(uint32_t group)
{
    return UINT64_C(1) << group;
}

static inline bool layout_has_shard(const struct layout *layout, uint32_t group, uint32_t shard)
{
    return group < layout->group_count && shard < layout->groups[group].shards;
}

static inline uint32_t layout_slot(const struct layout *layout, uint32_t group, uint32_t shard)
{
    return layout->groups[group].first_slot + shard;
}

/* Objects of the group may end at multiples of this: its block, or the unit if it has tails. */
static inline uint32_t layout_end_step(const struct layout *layout, uint32_t group)
{
    uint32_t block_tokens = layout->groups[group].block_tokens;
    return layout->align_tokens < block_tokens ? layout->unit_tokens : block_tokens;
}

/* Whether an object of the group may end at `end_token`, in a chain of `chain_count` hashes. */
bool layout_allows_position(const struct layout *layout, uint32_t group, uint32_t end_token,
                            uint32_t chain_count);

#endif
