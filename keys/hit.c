/*
 * The hit rule. Attention groups set a ceiling; the other kinds can resume at some boundaries and
 * not at others, so the search walks down from the ceiling until all of them agree.
 */
#include "keys/hit.h"

static bool takes_part(const struct coverage *coverage, uint32_t group)
{
    return (coverage->groups & group_bit(group)) &&
           coverage->layout->groups[group].kind != GROUP_BLOB;
}

static bool has(const struct coverage *coverage, uint32_t group, uint64_t end_token)
{
    return end_token <= coverage->chain_tokens &&
           coverage->present(coverage->context, group, (uint32_t)end_token);
}

static uint32_t attention_reach(const struct coverage *coverage, uint32_t group, uint32_t limit)
{
    const struct layout *layout = coverage->layout;
    uint32_t block = layout->groups[group].block_tokens;
    uint32_t run = 0;
    while (run + block <= limit && has(coverage, group, run + block))
        run += block;
    uint32_t step = layout_end_step(layout, group);
    uint32_t tail = MIN(run + block - 1, limit) / step * step;
    while (tail > run && !has(coverage, group, tail))
        tail -= step;
    return tail;
}

/* A window or chunked group resumes at `tokens` from the blocks that end after this token. */
static uint32_t span_start(const struct group *group, uint32_t tokens)
{
    uint32_t block = group->block_tokens;
    if (group->kind == GROUP_CHUNKED) {
        uint32_t chunk_start = tokens / group->chunk_tokens * group->chunk_tokens;
        return chunk_start / block * block;
    }
    return tokens - (uint32_t)MIN(tokens, round_up(group->window_tokens - 1, block));
}

/*
 * `checked` keeps the search linear: the blocks after it, up to the last candidate that got this
 * far, are known to be present. Candidates only ever fall.
 */
static bool span_resumes(const struct coverage *coverage, uint32_t index, uint32_t tokens,
                         uint32_t limit, uint32_t *checked)
{
    const struct group *group = &coverage->layout->groups[index];
    uint32_t block = group->block_tokens;
    if (tokens % block != 0)
        return false;
    if (group->lookahead && (tokens + block > limit || !has(coverage, index, tokens + block)))
        return false;
    uint32_t start = span_start(group, tokens);
    for (*checked = MIN(*checked, tokens); *checked > start; *checked -= block) {
        if (!has(coverage, index, *checked))
            return false;
    }
    return true;
}

static bool all_resume(const struct coverage *coverage, uint32_t tokens, uint32_t limit,
                       uint32_t *checked)
{
    for (uint32_t i = 0; i < coverage->layout->group_count; i++) {
        enum group_kind kind = coverage->layout->groups[i].kind;
        if (!takes_part(coverage, i) || kind == GROUP_ATTENTION)
            continue;
        if (kind == GROUP_RECURRENT ? !has(coverage, i, tokens)
                                    : !span_resumes(coverage, i, tokens, limit, &checked[i]))
            return false;
    }
    return true;
}

void hit_find(const struct coverage *coverage, int64_t limit_tokens, struct hit *hit)
{
    const struct layout *layout = coverage->layout;
    uint32_t limit = (uint32_t)MAX(0, MIN(limit_tokens, (int64_t)coverage->chain_tokens));
    uint32_t align = layout->align_tokens;
    uint32_t checked[LAYOUT_GROUPS_MAX] = {0};
    uint32_t ceiling = limit;
    uint32_t least_reach = UINT32_MAX;
    bool any_group = false;
    *hit = (struct hit){0};
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct group *group = &layout->groups[i];
        checked[i] = UINT32_MAX;
        any_group |= takes_part(coverage, i);
        if (!takes_part(coverage, i) || group->kind != GROUP_ATTENTION)
            continue;
        uint32_t reach = hit->reach[i] = attention_reach(coverage, i, limit);
        uint32_t dropped = group->lookahead ? MIN(align, group->block_tokens) : 0;
        ceiling = MIN(ceiling, reach - MIN(reach, dropped));
        least_reach = MIN(least_reach, reach);
    }
    hit->attention_tokens = least_reach == UINT32_MAX ? 0 : least_reach;
    hit->tokens = any_group ? ceiling / align * align : 0;
    while (hit->tokens > 0 && !all_resume(coverage, hit->tokens, limit, checked))
        hit->tokens -= align;
}

static bool always(void *context, uint32_t group, uint32_t end_token)
{
    (void)context, (void)group, (void)end_token;
    return true;
}

uint32_t hit_ceiling(const struct layout *layout, uint32_t chain_tokens, int64_t limit_tokens)
{
    struct hit hit;
    hit_find(&(struct coverage){layout, UINT64_MAX, chain_tokens, always}, limit_tokens, &hit);
    return hit.tokens;
}

size_t hit_needs(const struct coverage *coverage, const struct hit *hit,
                 struct run runs[HIT_RUNS_MAX])
{
    size_t count = 0;
    for (uint32_t i = 0; hit->tokens > 0 && i < coverage->layout->group_count; i++) {
        const struct group *group = &coverage->layout->groups[i];
        if (!takes_part(coverage, i))
            continue;
        if (group->kind == GROUP_RECURRENT) {
            runs[count++] = (struct run){i, hit->tokens, 1};
            continue;
        }
        uint32_t block = group->block_tokens;
        uint32_t start = group->kind == GROUP_ATTENTION ? 0 : span_start(group, hit->tokens);
        uint32_t blocks = (hit->tokens - start) / block;
        uint32_t tail = 0;
        if (hit->tokens % block != 0) {
            if (has(coverage, i, round_up(hit->tokens, block)))
                blocks++;
            else
                tail = hit->reach[i];
        }
        if (blocks > 0)
            runs[count++] = (struct run){i, start + block, blocks};
        if (tail > 0)
            runs[count++] = (struct run){i, tail, 1};
    }
    return count;
}
