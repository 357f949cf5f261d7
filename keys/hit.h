/* The hit rule: the longest prefix from which every group can resume (docs/layouts.md). */
#ifndef CAIRN_KEYS_HIT_H
#define CAIRN_KEYS_HIT_H

#include "keys/layout.h"

/* What a store has of one prompt. */
struct coverage {
    const struct layout *layout;
    uint64_t groups;       /* those that take part; blobs never do */
    uint32_t chain_tokens; /* where the chain ends */
    /* Whether every shard has the object. Asked only for unit multiples within the chain. */
    bool (*present)(void *context, uint32_t group, uint32_t end_token);
    void *context;
};

struct hit {
    uint32_t tokens;
    uint32_t attention_tokens;
    uint32_t reach[LAYOUT_GROUPS_MAX]; /* where each attention group's run ends */
};

/* How far a store knows a prompt, whether or not it can serve it. */
struct known_prefix {
    uint32_t tokens;   /* the deepest boundary in its tree */
    uint32_t branches; /* the prompts that go on from there */
    uint64_t bytes;    /* of the attention blocks up to there, and one snapshot or window block */
    bool is_whole;     /* it has all those attention blocks */
    bool has_lost; /* it knows of more, which it has evicted, deleted or has in another layout */
};

/* The objects of one group at first_token, first_token + block_tokens, and so on. */
struct run {
    uint32_t group;
    uint32_t first_token;
    uint32_t count;
};

#define HIT_RUNS_MAX (2 * LAYOUT_GROUPS_MAX)

/* The state of a search that tries a prompt's boundaries from later to earlier ones. */
struct hit_search {
    uint32_t limit;
    uint32_t earlier_hit; /* the blocks that it needed are known to be present */
    uint32_t blocks_left; /* how many more blocks of windows and chunks it may find present */
    /* These keep the search linear: a group's blocks after this token, up to the last candidate
     * that got this far, are known to be present too. Candidates only ever fall. */
    uint32_t checked[LAYOUT_GROUPS_MAX];
};

/* Asks present() a number of times that is linear in the chain, for each group. */
void hit_find(const struct coverage *coverage, int64_t limit_tokens, struct hit *hit);
/* A part of hit_find(): it tries only the ends after `floor` and up to `ceiling`, and takes the
 * blocks up to hit->reach to be present. `limit` lies within the chain. */
void hit_find_between(const struct coverage *coverage, uint32_t limit, uint32_t floor,
                      uint32_t ceiling, struct hit *hit);
/* Takes the hit of the chain's first tokens, or all zeros, and makes it that of the whole chain.
 * The work is that of the new tokens. `settled_tokens` comes from hit_settled_tokens(). */
void hit_extend(const struct coverage *coverage, uint32_t settled_tokens, struct hit *hit);
/* No object after `searched_tokens` changes whether a hit can end at or before this token. */
uint32_t hit_settled_tokens(const struct layout *layout, uint32_t searched_tokens);
/* A group of blocks resumes at `tokens` from the blocks that end after this token. */
uint32_t hit_span_start(const struct group *group, uint32_t tokens);
/* The hit that a store with every object would give. */
uint32_t hit_ceiling(const struct layout *layout, uint32_t chain_tokens, int64_t limit_tokens);
/* Fills in exactly the objects that resuming needs, and returns the number of runs. */
size_t hit_needs(const struct coverage *coverage, const struct hit *hit,
                 struct run runs[HIT_RUNS_MAX]);

/* ---- Every boundary at which a prompt can resume, as a bit map ---- */

/* Bit i stands for the token (i + 1) * align_tokens. This many bytes reach up to `tokens`. */
static inline size_t resumable_bytes(const struct layout *layout, uint32_t tokens)
{
    return ((size_t)(tokens / layout->align_tokens) + 7) / 8;
}

/* Makes a hit, which may be 0, the last boundary in the map's first resumable_bytes(). */
void resumable_end_at(const struct layout *layout, uint32_t hit_tokens, uint8_t *resumable);

/* Fills in the map, last boundary first. It ignores attention groups, since they can resume at
 * every boundary up to the hit, where resumable_end_at() cuts the map off. */
struct resumable_scan {
    struct hit_search search;
    uint32_t tokens; /* the next boundary to try */
    uint32_t floor;
};

/* For the boundaries after `floor` and up to `ceiling`. `limit` lies within the chain. */
void resumable_scan_begin(struct resumable_scan *scan, const struct layout *layout, uint32_t limit,
                          uint32_t floor, uint32_t ceiling);
/* Tries at most `steps` boundaries and as many blocks. True once the scan is complete. All calls
 * together ask present() a number of times that is linear in the chain, for each group. */
bool resumable_scan_advance(struct resumable_scan *scan, const struct coverage *coverage,
                            uint32_t steps, uint8_t *resumable);
/* Completes, in one call, a map that is already filled in up to `floor`. */
void resumable_complete(const struct coverage *coverage, uint32_t limit, uint32_t floor,
                        uint32_t hit_tokens, uint8_t *resumable);

#endif
