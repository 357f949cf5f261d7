/*
 * Shares a lookup's lost tokens out among their causes, from the hit onwards:
 *
 *     hit ... resume state that is gone or partial ... end of attention ... blocks that are gone or
 *     partial ... hashes that another layout has ... the rest
 *
 * Each stretch would be served if its cause and those before it were mended.
 */
#include "storage/ops/diagnosis.h"

#include "storage/index/objects.h"

/* Of the tenant's newest, which are compared with a lookup's. */
#define OTHER_LAYOUTS_MAX 64
/* Asking why an object is absent costs a cache miss. So after the first EXACT_STEPS of a stretch,
 * one block speaks for SAMPLE_STEPS, and resume state that is gone is not looked for. */
#define EXACT_STEPS 4096
#define SAMPLE_STEPS 64

struct inquiry {
    struct chain_walk *walk;
    const struct keyspace *keyspace;
    const struct layout *layout;
    const struct hit *hit;
    uint32_t limit;
    uint32_t explained; /* the tokens up to here are served or have their cause */
    struct diagnosis *diagnosis;
};

static bool has_expired_shard(const struct index *index, const struct node *node, uint32_t group)
{
    for (uint32_t i = 0; index->has_max_age && i < node->object_count; i++) {
        if (node_object(node, i)->group == group && object_is_expired(index, node_object(node, i)))
            return true;
    }
    return false;
}

enum miss_cause diagnose_absence(struct chain_walk *walk, uint32_t group, uint32_t end_token)
{
    const struct keyspace *keyspace = walk->keyspace;
    const struct node *node = chain_walk_node_at(walk, end_token);
    uint32_t shards = node ? node->groups[group].shards : 0;
    if (shards > 0 && has_expired_shard(walk->index, node, group))
        return MISS_DELETED;
    if (shards > 0)
        return shards < keyspace->shards_needed[group] ? MISS_MISSING_SHARD : MISS_EVICTED;
    return removal_log_find(&walk->index->removals, keyspace, group,
                            chain_hash_at(walk->chain, keyspace->layout->unit_tokens, end_token));
}

/* For the hit rule's view of a store that has more than the real one. */
struct assumption {
    struct chain_walk *walk;
    const struct hit *real;
};

static bool has_everything(void *assumption, uint32_t group, uint32_t end_token)
{
    (void)assumption, (void)group, (void)end_token;
    return true;
}

static bool has_all_but_attention(void *context, uint32_t group, uint32_t end_token)
{
    const struct assumption *assumption = context;
    return !(assumption->walk->keyspace->groups.attention & group_bit(group)) ||
           end_token <= assumption->real->reach[group];
}

static bool is_sampled(const struct assumption *assumption, uint32_t group, uint32_t end_token)
{
    uint32_t block = assumption->walk->keyspace->layout->groups[group].block_tokens;
    uint32_t steps = (end_token - assumption->real->reach[group]) / block;
    return steps <= EXACT_STEPS || steps % SAMPLE_STEPS == 0 || end_token % block != 0;
}

/* The end of the last block, up to `last`, that follows `reach` without a sampled one. */
static uint32_t skip_unsampled(const struct assumption *assumption, uint32_t group, uint32_t reach,
                               uint32_t last)
{
    uint32_t block = assumption->walk->keyspace->layout->groups[group].block_tokens;
    uint32_t steps = (reach - assumption->real->reach[group]) / block;
    if (steps < EXACT_STEPS || reach % block != 0)
        return reach;
    return reach + MIN(SAMPLE_STEPS - 1 - steps % SAMPLE_STEPS, (last - reach) / block) * block;
}

static bool has_known_attention(void *context, uint32_t group, uint32_t end_token)
{
    const struct assumption *assumption = context;
    return has_all_but_attention(context, group, end_token) ||
           !is_sampled(assumption, group, end_token) ||
           diagnose_absence(assumption->walk, group, end_token) != MISS_NEVER_STORED;
}

/* How far the group's whole blocks go for has_known_attention(), found in leaps. */
static uint32_t known_reach(struct assumption *assumption, uint32_t group, uint32_t limit)
{
    uint32_t block = assumption->walk->keyspace->layout->groups[group].block_tokens;
    uint32_t reach = assumption->real->reach[group] / block * block;
    while (reach + block <= limit && has_known_attention(assumption, group, reach + block))
        reach = skip_unsampled(assumption, group, reach + block, limit);
    return reach;
}

static uint32_t first_group(uint64_t groups)
{
    return (uint32_t)__builtin_ctzll(groups);
}

static struct hit hit_if(struct assumption assumption, uint32_t limit,
                         bool (*has)(void *assumption, uint32_t group, uint32_t end_token))
{
    const struct keyspace *keyspace = assumption.walk->keyspace;
    /* The search starts behind the blocks that are sure to be there. */
    struct hit hit = {0};
    for (uint64_t groups = keyspace->groups.attention; groups != 0; groups &= groups - 1) {
        uint32_t group = first_group(groups);
        hit.reach[group] = has == has_everything ? limit : assumption.real->reach[group];
        if (has == has_known_attention)
            hit.reach[group] = known_reach(&assumption, group, limit);
    }
    hit_extend(&(struct coverage){.layout = keyspace->layout,
                                  .groups = keyspace->groups.all,
                                  .chain_tokens = limit,
                                  .present = has,
                                  .context = &assumption},
               0, &hit);
    return hit;
}

uint32_t diagnose_attention_hit(struct chain_walk *walk, const struct hit *hit, uint32_t limit)
{
    if (!walk->keyspace->groups.attention)
        return 0;
    return hit_if((struct assumption){.walk = walk, .real = hit}, limit, has_all_but_attention)
        .tokens;
}

/* Only the first missing object is put into words. */
static struct missing_object with_shards(const struct inquiry *inquiry,
                                         struct missing_object missing)
{
    const struct node *node = chain_walk_node_at(inquiry->walk, missing.end_token);
    if (!node || missing.cause != MISS_MISSING_SHARD)
        return missing;
    uint32_t first_slot = inquiry->layout->groups[missing.group].first_slot;
    missing.shards = node->groups[missing.group].shards;
    while (inquiry->keyspace->sizes[first_slot + missing.absent_shard] == 0 ||
           node_find_object(node, first_slot + missing.absent_shard))
        missing.absent_shard++;
    return missing;
}

static void attribute(struct inquiry *inquiry, struct missing_object missing, uint64_t until)
{
    struct diagnosis *diagnosis = inquiry->diagnosis;
    uint32_t align = inquiry->layout->align_tokens;
    uint32_t end = (uint32_t)MIN(until / align * align, diagnosis->possible_tokens);
    if (end <= inquiry->explained)
        return;
    if (inquiry->explained == diagnosis->hit_tokens)
        diagnosis->first = with_shards(inquiry, missing);
    diagnosis->lost_tokens[missing.cause] += end - inquiry->explained;
    inquiry->explained = end;
}

static struct missing_object missing_at(struct inquiry *inquiry, uint32_t group, uint32_t end_token)
{
    return (struct missing_object){.cause = diagnose_absence(inquiry->walk, group, end_token),
                                   .group = group,
                                   .end_token = end_token};
}

/* Where the last object ends that the group lacks to resume at `tokens`, or 0. `checked` keeps a
 * search from the top linear, as in the hit rule. */
static uint32_t last_gap(struct inquiry *inquiry, uint32_t index, uint32_t tokens,
                         uint32_t *checked)
{
    const struct group *group = &inquiry->layout->groups[index];
    if (group->need.form == NEED_SNAPSHOT)
        return chain_walk_is_whole(inquiry->walk, index, tokens) ? 0 : tokens;
    uint32_t block = group->block_tokens;
    if (group->lookahead && tokens + block <= inquiry->limit &&
        !chain_walk_is_whole(inquiry->walk, index, tokens + block))
        return tokens + block;
    uint32_t start = hit_span_start(group, tokens);
    for (*checked = MIN(*checked, tokens); *checked > start; *checked -= block) {
        if (!chain_walk_is_whole(inquiry->walk, index, *checked))
            return *checked;
    }
    return 0;
}

/* MISS_NO_SNAPSHOT if some part of the state at `tokens` was never there. */
static struct missing_object missing_state(struct inquiry *inquiry, uint32_t tokens,
                                           uint32_t *checked)
{
    const struct group_masks *masks = &inquiry->keyspace->groups;
    struct missing_object found = {.cause = MISS_NO_SNAPSHOT, .end_token = tokens};
    for (uint64_t groups = masks->snapshot | masks->window; groups != 0; groups &= groups - 1) {
        uint32_t group = first_group(groups);
        uint32_t gap = last_gap(inquiry, group, tokens, &checked[group]);
        struct missing_object missing = gap ? missing_at(inquiry, group, gap) : found;
        if (missing.cause == MISS_NEVER_STORED)
            return (struct missing_object){
                .cause = MISS_NO_SNAPSHOT, .group = group, .end_token = gap};
        found = found.cause == MISS_NO_SNAPSHOT ? missing : found;
    }
    return found;
}

/* Without attention, only a node shows that the prompt has come this far before. */
static bool is_known(struct inquiry *inquiry, uint32_t tokens)
{
    return inquiry->keyspace->groups.attention || chain_walk_node_at(inquiry->walk, tokens);
}

static bool ends_window_blocks(const struct inquiry *inquiry, uint32_t tokens)
{
    uint64_t groups = inquiry->keyspace->groups.window;
    while (groups != 0 && tokens % inquiry->layout->groups[first_group(groups)].block_tokens == 0)
        groups &= groups - 1;
    return groups == 0;
}

static void attribute_resume_state(struct inquiry *inquiry, uint32_t top)
{
    uint32_t checked[LAYOUT_GROUPS_MAX];
    memset(checked, UINT8_MAX, sizeof checked);
    struct missing_object highest = {0};
    uint32_t known = 0;
    for (uint32_t tokens = top, steps = 0; tokens > inquiry->explained && steps < EXACT_STEPS;
         tokens -= inquiry->layout->align_tokens) {
        if (!ends_window_blocks(inquiry, tokens))
            continue;
        steps += known != 0;
        if (known == 0 && top - tokens > (uint64_t)EXACT_STEPS * inquiry->layout->align_tokens &&
            !is_known(inquiry, tokens))
            continue;
        struct missing_object missing = missing_state(inquiry, tokens, checked);
        if (missing.cause != MISS_NO_SNAPSHOT) {
            attribute(inquiry, missing, tokens);
            break;
        }
        if (known == 0 && is_known(inquiry, tokens)) {
            known = tokens;
            highest = missing;
        }
    }
    attribute(inquiry, highest, known);
}

/* The longest hit that an attention group allows, if its blocks end at `reach`. */
static uint32_t served_tokens(const struct inquiry *inquiry, uint32_t index, uint32_t reach)
{
    const struct group *group = &inquiry->layout->groups[index];
    uint32_t ahead = group->lookahead ? MIN(inquiry->layout->align_tokens, group->block_tokens) : 0;
    return reach - MIN(reach, ahead);
}

/* Where the group's next block ends, or its tail at `last`. */
static uint32_t next_end(const struct inquiry *inquiry, uint32_t index, uint32_t reach,
                         uint32_t last)
{
    uint32_t block = inquiry->layout->groups[index].block_tokens;
    return MIN(last, reach / block * block + block);
}

/* `known` is the hit if all attention blocks that are gone or partial were whole. Whole blocks
 * after a hole are lost to it. */
static void attribute_attention(struct inquiry *inquiry, const struct hit *known)
{
    struct assumption assumption = {.walk = inquiry->walk, .real = inquiry->hit};
    struct hit mended = *inquiry->hit;
    struct missing_object hole = {.cause = MISS_NEVER_STORED};
    for (uint32_t tokens = inquiry->explained; tokens < known->tokens;) {
        tokens += inquiry->layout->align_tokens;
        bool has_new_hole = false;
        uint32_t served = known->tokens; /* no further hole is found up to here */
        for (uint64_t groups = inquiry->keyspace->groups.attention; groups != 0;
             groups &= groups - 1) {
            uint32_t group = first_group(groups);
            uint32_t *reach = &mended.reach[group];
            while (served_tokens(inquiry, group, *reach) < tokens) {
                *reach = next_end(inquiry, group, *reach, known->reach[group]);
                if (has_new_hole || !is_sampled(&assumption, group, *reach) ||
                    chain_walk_is_whole(inquiry->walk, group, *reach))
                    continue;
                hole = missing_at(inquiry, group, *reach);
                has_new_hole = true;
            }
            *reach = skip_unsampled(&assumption, group, *reach, known->reach[group]);
            served = MIN(served, served_tokens(inquiry, group, *reach));
        }
        tokens = MAX(tokens, served - served % inquiry->layout->align_tokens);
        if (hole.cause != MISS_NEVER_STORED)
            attribute(inquiry, hole, tokens);
    }
}

/* The first object that a longer hit than `known` needs, and of which nothing is known. */
static struct missing_object find_unknown(const struct inquiry *inquiry, const struct hit *known)
{
    const struct group_masks *masks = &inquiry->keyspace->groups;
    if (!masks->attention)
        return (struct missing_object){.cause = MISS_NEVER_STORED,
                                       .group = first_group(masks->snapshot | masks->window),
                                       .end_token = inquiry->diagnosis->possible_tokens};
    struct missing_object unknown = {.cause = MISS_NEVER_STORED};
    uint32_t least = UINT32_MAX;
    for (uint64_t groups = masks->attention; groups != 0; groups &= groups - 1) {
        uint32_t group = first_group(groups);
        uint32_t reach = known->reach[group];
        uint32_t step = layout_end_step(inquiry->layout, group);
        uint32_t end = next_end(inquiry, group, reach, inquiry->limit / step * step);
        if (end > reach && served_tokens(inquiry, group, reach) < least) {
            least = served_tokens(inquiry, group, reach);
            unknown = (struct missing_object){
                .cause = MISS_NEVER_STORED, .group = group, .end_token = end};
        }
    }
    return unknown;
}

static bool has_hash(const struct keyspace *other, const struct cairn_chain *chain, uint64_t count)
{
    return count <= chain->count &&
           tree_find(&other->tree, chain_hash_at(chain, 1, (uint32_t)count));
}

/* How many of the chain's hashes the other layout's tree goes along with, if more than `from`. */
static uint32_t shared_hashes(const struct inquiry *inquiry, const struct keyspace *other,
                              uint32_t from)
{
    const struct cairn_chain *chain = inquiry->walk->chain;
    uint32_t stride = other->layout->step_tokens / other->layout->unit_tokens;
    uint32_t shared = 0;
    /* One step, then leaps across a long stretch, and then steps to find its end. */
    uint64_t leap = (uint64_t)SAMPLE_STEPS * stride;
    for (uint64_t count = stride ? (uint64_t)from / stride * stride + stride : UINT64_MAX;
         has_hash(other, chain, count); count += stride) {
        while (shared == 0 && has_hash(other, chain, count + leap))
            count += leap;
        shared = (uint32_t)count;
    }
    return shared;
}

static void attribute_other_layouts(struct inquiry *inquiry, struct missing_object unknown)
{
    const struct keyspace *keyspace = inquiry->keyspace;
    uint32_t unit = inquiry->layout->unit_tokens;
    uint64_t family = inquiry->layout->family;
    /* Our own blocks may reach beyond what is explained, by a lookahead. */
    uint32_t most = MAX(inquiry->explained, inquiry->hit->attention_tokens) / unit;
    const struct keyspace *best = NULL, *same_family = NULL;
    const struct keyspace *other = LIST_FIRST(&keyspace->info.tenant->keyspaces);
    for (size_t i = 0; other && i < OTHER_LAYOUTS_MAX; i++, other = LIST_NEXT(other, in_tenant)) {
        if (other == keyspace || other->info.objects == 0)
            continue;
        /* Each starts where the best so far ended, so together they walk the chain once. */
        uint32_t shared = shared_hashes(inquiry, other, most);
        best = shared > most ? other : best;
        most = MAX(most, shared);
        if (!same_family && family != 0 && other->layout->family == family)
            same_family = other;
    }
    if (!best && !(same_family && inquiry->diagnosis->start_unknown))
        return;
    unknown.cause = best ? MISS_OTHER_LAYOUT : MISS_OTHER_CHAIN_ROOT;
    inquiry->diagnosis->other_layout = (best ? best : same_family)->layout->fingerprint;
    attribute(inquiry, unknown, best ? (uint64_t)most * unit : UINT32_MAX);
}

/* Where the tree has one of the chain's hashes in another place, if by `end_token`; else 0. */
static uint32_t contradicted_token(const struct chain_walk *walk, uint32_t end_token)
{
    uint64_t token = ((uint64_t)walk->depth + 1) * walk->keyspace->layout->step_tokens;
    return walk->end == CAIRN_WRONG_POSITION && token <= end_token ? (uint32_t)token : 0;
}

void diagnose(struct chain_walk *walk, const struct hit *hit, uint32_t limit,
              struct diagnosis *diagnosis)
{
    const struct keyspace *keyspace = walk->keyspace;
    const struct layout *layout = keyspace->layout;
    *diagnosis = (struct diagnosis){.limit_tokens = limit,
                                    .possible_tokens = hit->tokens,
                                    .hit_tokens = hit->tokens,
                                    .attention_tokens = hit->attention_tokens};
    if (limit - hit->tokens < layout->align_tokens)
        return;
    struct assumption assumption = {.walk = walk, .real = hit};
    diagnosis->possible_tokens = hit_if(assumption, limit, has_everything).tokens;
    if (diagnosis->possible_tokens == hit->tokens)
        return;
    struct inquiry inquiry = {.walk = walk,
                              .keyspace = keyspace,
                              .layout = layout,
                              .hit = hit,
                              .limit = limit,
                              .explained = hit->tokens,
                              .diagnosis = diagnosis};
    attribute_resume_state(&inquiry, hit_if(assumption, limit, has_all_but_attention).tokens);
    struct hit known = {0};
    if (keyspace->groups.attention && inquiry.explained < diagnosis->possible_tokens) {
        known = hit_if(assumption, limit, has_known_attention);
        attribute_attention(&inquiry, &known);
    }
    if (inquiry.explained == diagnosis->possible_tokens)
        return;
    struct missing_object unknown = find_unknown(&inquiry, &known);
    diagnosis->contradicted_token = contradicted_token(walk, unknown.end_token);
    diagnosis->start_unknown =
        inquiry.explained == 0 && known.attention_tokens == 0 && !diagnosis->contradicted_token &&
        (layout->step_tokens > limit || !chain_walk_node_at(walk, layout->step_tokens));
    attribute_other_layouts(&inquiry, unknown);
    attribute(&inquiry, unknown, UINT32_MAX);
}
