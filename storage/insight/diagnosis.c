/*
 * Shares a lookup's lost tokens out among their causes, from the hit onwards:
 *
 *     hit ... resume state that is gone or partial ... end of attention ... blocks that are gone or
 *     partial ... hashes that another layout has ... the rest
 *
 * Each stretch would be served if its cause and those before it were mended.
 */
#include "storage/insight/diagnosis.h"

#include "storage/insight/departures.h"
#include "storage/spaces.h"
#include "storage/tenants.h"

/* Of the tenant's newest, which are compared with a lookup's. */
#define OTHER_LAYOUTS_MAX 64

struct inquiry {
    struct path *path;
    const struct space *space;
    const struct layout *layout;
    const struct hit *hit;
    uint32_t limit;
    uint32_t explained; /* the tokens up to here are served or have their cause */
    struct diagnosis *diagnosis;
};

const char *miss_cause_name(enum miss_cause cause)
{
    static const char *const NAMES[MISS_CAUSES] = {"never_stored",    "evicted",     "deleted",
                                                   "missing_shard",   "no_snapshot", "other_layout",
                                                   "other_chain_root"};
    return NAMES[cause];
}

enum miss_cause diagnose_absence(struct path *path, uint32_t group, uint32_t end_token)
{
    const struct space *space = path->space;
    const struct node *node = path_node_at(path, end_token);
    uint32_t shards = node ? node->groups[group].shards : 0;
    if (shards > 0) /* or all are there, but too large for the RAM */
        return shards < space->shards_needed[group] ? MISS_MISSING_SHARD : MISS_EVICTED;
    return departures_find(path->store, space, group,
                           chain_hash_at(path->chain, space->layout->unit_tokens, end_token));
}

/* Where each group's objects would end, in a store that is otherwise whole. */
static bool is_within_reach(void *reach, uint32_t group, uint32_t end_token)
{
    return end_token <= ((const uint32_t *)reach)[group];
}

static uint32_t imagined_hit(const struct path *path, const struct hit *real, uint32_t limit)
{
    const struct space *space = path->space;
    uint32_t reach[LAYOUT_GROUPS_MAX];
    for (uint32_t i = 0; i < space->layout->group_count; i++)
        reach[i] = real && (space->shape.attention_groups & group_bit(i)) ? real->reach[i] : limit;
    struct hit hit;
    hit_find(&(struct coverage){space->layout, space_groups(space), limit, is_within_reach, reach},
             limit, &hit);
    return hit.tokens;
}

uint32_t diagnose_attention_hit(const struct path *path, const struct hit *hit, uint32_t limit)
{
    return path->space->shape.attention_groups ? imagined_hit(path, hit, limit) : 0;
}

static void blame(struct inquiry *inquiry, struct obstacle obstacle, uint64_t until)
{
    struct diagnosis *diagnosis = inquiry->diagnosis;
    uint32_t align = inquiry->layout->align_tokens;
    uint32_t end = (uint32_t)MIN(until / align * align, diagnosis->possible_tokens);
    if (end <= inquiry->explained)
        return;
    if (inquiry->explained == diagnosis->hit_tokens)
        diagnosis->first = obstacle;
    diagnosis->lost_tokens[obstacle.cause] += end - inquiry->explained;
    inquiry->explained = end;
}

static struct obstacle obstacle_at(struct inquiry *inquiry, uint32_t group, uint32_t end_token)
{
    struct obstacle obstacle = {diagnose_absence(inquiry->path, group, end_token), group,
                                end_token};
    const struct node *node = path_node_at(inquiry->path, end_token);
    uint32_t first_slot = inquiry->layout->groups[group].first_slot;
    obstacle.shards = node ? node->groups[group].shards : 0;
    while (obstacle.cause == MISS_MISSING_SHARD && obstacle.shards > 0 &&
           (inquiry->space->sizes[first_slot + obstacle.absent_shard] == 0 ||
            node_find_object(node, first_slot + obstacle.absent_shard)))
        obstacle.absent_shard++;
    return obstacle;
}

/* Where the last object ends that the group lacks to resume at `tokens`, or 0. `checked` keeps a
 * search from the top linear, as in the hit rule. */
static uint32_t last_gap(struct inquiry *inquiry, uint32_t index, uint32_t tokens,
                         uint32_t *checked)
{
    const struct group *group = &inquiry->layout->groups[index];
    if (group->kind == GROUP_RECURRENT)
        return path_is_whole(inquiry->path, index, tokens) ? 0 : tokens;
    uint32_t block = group->block_tokens;
    if (tokens % block != 0)
        return tokens;
    if (group->lookahead && tokens + block <= inquiry->limit &&
        !path_is_whole(inquiry->path, index, tokens + block))
        return tokens + block;
    uint32_t start = hit_span_start(group, tokens);
    for (*checked = MIN(*checked, tokens); *checked > start; *checked -= block) {
        if (!path_is_whole(inquiry->path, index, *checked))
            return *checked;
    }
    return 0;
}

/* MISS_NO_SNAPSHOT if some part of the state at `tokens` was never there. */
static struct obstacle state_obstacle(struct inquiry *inquiry, uint32_t tokens, uint32_t *checked)
{
    const struct shape *shape = &inquiry->space->shape;
    struct obstacle found = {MISS_NO_SNAPSHOT, .end_token = tokens};
    for (uint64_t groups = shape->snapshot_groups | shape->window_groups; groups != 0;
         groups &= groups - 1) {
        uint32_t group = (uint32_t)__builtin_ctzll(groups);
        uint32_t gap = last_gap(inquiry, group, tokens, &checked[group]);
        struct obstacle obstacle = gap ? obstacle_at(inquiry, group, gap) : found;
        if (obstacle.cause == MISS_NEVER_STORED)
            return (struct obstacle){MISS_NO_SNAPSHOT, group, gap};
        found = found.cause == MISS_NO_SNAPSHOT ? obstacle : found;
    }
    return found;
}

/* Without attention, only a node shows that the prompt has come this far before. */
static bool is_known(struct inquiry *inquiry, uint32_t tokens)
{
    return inquiry->space->shape.attention_groups || path_node_at(inquiry->path, tokens);
}

static void blame_resume_state(struct inquiry *inquiry, uint32_t top)
{
    uint32_t checked[LAYOUT_GROUPS_MAX];
    memset(checked, UINT8_MAX, sizeof checked);
    struct obstacle highest = {0};
    uint32_t known = 0;
    for (uint32_t tokens = top; tokens > inquiry->explained;
         tokens -= inquiry->layout->align_tokens) {
        struct obstacle obstacle = state_obstacle(inquiry, tokens, checked);
        if (obstacle.cause != MISS_NO_SNAPSHOT) {
            blame(inquiry, obstacle, tokens);
            break;
        }
        if (known == 0 && is_known(inquiry, tokens)) {
            known = tokens;
            highest = obstacle;
        }
    }
    blame(inquiry, highest, known);
}

static uint32_t shortest_attention_group(const struct inquiry *inquiry)
{
    uint64_t groups = inquiry->space->shape.attention_groups;
    while (inquiry->hit->reach[__builtin_ctzll(groups)] != inquiry->hit->attention_tokens)
        groups &= groups - 1;
    return (uint32_t)__builtin_ctzll(groups);
}

/* Returns the first block of which nothing is known. */
static struct obstacle blame_attention(struct inquiry *inquiry)
{
    uint32_t index = shortest_attention_group(inquiry);
    const struct group *group = &inquiry->layout->groups[index];
    uint32_t block = group->block_tokens;
    uint32_t step = layout_end_step(inquiry->layout, index);
    uint32_t last = inquiry->limit / step * step;
    uint32_t unserved = group->lookahead ? MIN(inquiry->layout->align_tokens, block) : 0;
    struct obstacle hole = {MISS_NEVER_STORED, index, last};
    for (uint32_t known = inquiry->hit->attention_tokens; known < last;) {
        known = MIN(last, known / block * block + block);
        if (!path_is_whole(inquiry->path, index, known) &&
            (hole = obstacle_at(inquiry, index, known)).cause == MISS_NEVER_STORED)
            break;
        /* Whole blocks after a hole are lost to it. */
        blame(inquiry, hole, known == last ? UINT32_MAX : known - MIN(known, unserved));
    }
    return hole;
}

/* How many of the chain's hashes the other layout's tree goes along with, if more than `from`. */
static uint32_t shared_hashes(const struct inquiry *inquiry, const struct space *other,
                              uint32_t from)
{
    const struct cairn_chain *chain = inquiry->path->chain;
    uint32_t stride = other->layout->step_tokens / other->layout->unit_tokens;
    uint32_t shared = 0;
    for (uint64_t count = stride ? (uint64_t)from / stride * stride + stride : UINT64_MAX;
         count <= chain->count && tree_find(&other->tree, chain_hash_at(chain, 1, (uint32_t)count));
         count += stride)
        shared = (uint32_t)count;
    return shared;
}

static void blame_other_layouts(struct inquiry *inquiry, struct obstacle unknown, bool is_stranger)
{
    const struct space *space = inquiry->space;
    uint32_t unit = inquiry->layout->unit_tokens;
    /* Our own blocks may reach beyond what is explained, by a lookahead. */
    uint32_t from = MAX(inquiry->explained, inquiry->hit->attention_tokens) / unit;
    uint32_t most = 0;
    const struct space *best = NULL, *kin = NULL;
    const struct space *other = LIST_FIRST(&space->facts.tenant->spaces);
    for (size_t i = 0; other && i < OTHER_LAYOUTS_MAX; i++, other = LIST_NEXT(other, in_tenant)) {
        if (other == space || other->facts.objects == 0)
            continue;
        uint32_t shared = shared_hashes(inquiry, other, from);
        best = shared > most ? other : best;
        most = MAX(most, shared);
        kin = !kin && space->family != 0 && other->family == space->family ? other : kin;
    }
    if (!best && !(kin && is_stranger))
        return;
    unknown.cause = best ? MISS_OTHER_LAYOUT : MISS_OTHER_CHAIN_ROOT;
    inquiry->diagnosis->other_layout = (best ? best : kin)->layout->fingerprint;
    blame(inquiry, unknown, best ? (uint64_t)most * unit : UINT32_MAX);
}

void diagnose(struct path *path, const struct hit *hit, uint32_t limit, struct diagnosis *diagnosis)
{
    const struct space *space = path->space;
    const struct layout *layout = space->layout;
    *diagnosis = (struct diagnosis){limit, hit->tokens, hit->tokens, hit->attention_tokens};
    if (limit - hit->tokens < layout->align_tokens)
        return;
    diagnosis->possible_tokens = imagined_hit(path, NULL, limit);
    if (diagnosis->possible_tokens == hit->tokens)
        return;
    struct inquiry inquiry = {path, space, layout, hit, limit, hit->tokens, diagnosis};
    bool has_attention = space->shape.attention_groups != 0;
    blame_resume_state(&inquiry,
                       has_attention ? imagined_hit(path, hit, limit) : diagnosis->possible_tokens);
    if (inquiry.explained == diagnosis->possible_tokens)
        return;
    struct obstacle unknown = {MISS_NEVER_STORED, (uint32_t)__builtin_ctzll(space_groups(space)),
                               diagnosis->possible_tokens};
    if (has_attention)
        unknown = blame_attention(&inquiry);
    if (inquiry.explained == diagnosis->possible_tokens)
        return;
    diagnosis->is_stranger =
        inquiry.explained == 0 && hit->attention_tokens == 0 &&
        (layout->step_tokens > limit || !path_node_at(path, layout->step_tokens));
    blame_other_layouts(&inquiry, unknown, diagnosis->is_stranger);
    unknown.cause = MISS_NEVER_STORED;
    blame(&inquiry, unknown, UINT32_MAX);
}
