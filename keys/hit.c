/*
 * The hit rule, for the needs that keys/group.h states. Groups that need a whole prefix set a
 * ceiling. The others can resume at some boundaries and not at others, so the search walks down
 * from the ceiling until all of them agree.
 */
#include "keys/hit.h"

static enum need_form form_of(const struct coverage *coverage, uint32_t group)
{
    return coverage->groups & group_bit(group) ? coverage->layout->groups[group].need.form
                                               : NEED_NOTHING;
}

static bool has(const struct coverage *coverage, uint32_t group, uint64_t end_token)
{
    return end_token <= coverage->chain_tokens &&
           coverage->present(coverage->context, group, (uint32_t)end_token);
}

/* The blocks up to `known` are present. */
static uint32_t prefix_reach(const struct coverage *coverage, uint32_t group, uint32_t known,
                             uint32_t limit)
{
    const struct layout *layout = coverage->layout;
    uint32_t block = layout->groups[group].block_tokens;
    uint32_t run = known / block * block;
    while (run + block <= limit && has(coverage, group, run + block))
        run += block;
    uint32_t step = layout_end_step(layout, group);
    uint32_t tail = MIN(run + block - 1, limit) / step * step;
    while (tail > run && !has(coverage, group, tail))
        tail -= step;
    return tail;
}

uint32_t hit_span_start(const struct group *group, uint32_t tokens)
{
    uint32_t block = group->block_tokens;
    uint32_t restart = group->need.restart_tokens;
    if (restart != 0)
        return tokens / restart * restart / block * block;
    return tokens - (uint32_t)MIN(tokens, round_up(group->need.back_tokens, block));
}

static bool span_resumes(const struct coverage *coverage, struct hit_search *search, uint32_t index,
                         uint32_t tokens)
{
    const struct group *group = &coverage->layout->groups[index];
    uint32_t block = group->block_tokens;
    uint32_t last = tokens + group->need.lookahead_tokens;
    if (tokens % block != 0 ||
        (last > tokens && (last > search->limit || !has(coverage, index, last))))
        return false;
    uint32_t start = MAX(hit_span_start(group, tokens), search->earlier_hit);
    uint32_t *checked = &search->checked[index];
    for (*checked = MIN(*checked, tokens); *checked > start; *checked -= block) {
        if (search->blocks_left == 0 || !has(coverage, index, *checked))
            return false;
        search->blocks_left--;
    }
    return true;
}

static inline bool all_resume(const struct coverage *coverage, struct hit_search *search,
                              uint32_t tokens)
{
    for (uint32_t i = 0; i < coverage->layout->group_count; i++) {
        enum need_form form = form_of(coverage, i);
        if ((form == NEED_SNAPSHOT && !has(coverage, i, tokens)) ||
            (form == NEED_SPAN && !span_resumes(coverage, search, i, tokens)))
            return false;
    }
    return true;
}

void hit_find_between(const struct coverage *coverage, uint32_t limit, uint32_t floor,
                      uint32_t ceiling, struct hit *hit)
{
    const struct layout *layout = coverage->layout;
    struct hit_search search = {
        .limit = limit, .earlier_hit = hit->tokens, .blocks_left = UINT32_MAX};
    ceiling = MIN(ceiling, limit);
    uint32_t least_reach = UINT32_MAX;
    bool any_group = false;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        search.checked[i] = UINT32_MAX;
        any_group |= form_of(coverage, i) != NEED_NOTHING;
        if (form_of(coverage, i) != NEED_PREFIX)
            continue;
        uint32_t reach = hit->reach[i] = prefix_reach(coverage, i, hit->reach[i], limit);
        ceiling = MIN(ceiling, reach - MIN(reach, layout->groups[i].need.lookahead_tokens));
        least_reach = MIN(least_reach, reach);
    }
    hit->attention_tokens = least_reach == UINT32_MAX ? 0 : least_reach;
    floor = MAX(floor, hit->tokens);
    uint32_t tokens = any_group ? ceiling / layout->align_tokens * layout->align_tokens : 0;
    while (tokens > floor && !all_resume(coverage, &search, tokens))
        tokens -= layout->align_tokens;
    if (tokens > floor)
        hit->tokens = tokens;
}

void hit_find(const struct coverage *coverage, int64_t limit_tokens, struct hit *hit)
{
    *hit = (struct hit){0};
    uint32_t limit = (uint32_t)MAX(0, MIN(limit_tokens, (int64_t)coverage->chain_tokens));
    hit_find_between(coverage, limit, 0, limit, hit);
}

uint32_t hit_settled_tokens(const struct layout *layout, uint32_t searched_tokens)
{
    uint32_t open_tokens = 0;
    for (const struct group *group = layout->groups; group < layout->groups + layout->group_count;
         group++)
        open_tokens = MAX(open_tokens, group->block_tokens + group->need.lookahead_tokens);
    return searched_tokens - MIN(searched_tokens, open_tokens);
}

void hit_extend(const struct coverage *coverage, uint32_t settled_tokens, struct hit *hit)
{
    hit_find_between(coverage, coverage->chain_tokens, settled_tokens, UINT32_MAX, hit);
}

static bool always(void *context, uint32_t group, uint32_t end_token)
{
    (void)context, (void)group, (void)end_token;
    return true;
}

uint32_t hit_ceiling(const struct layout *layout, uint32_t chain_tokens, int64_t limit_tokens)
{
    struct hit hit;
    struct coverage all = {
        .layout = layout, .groups = UINT64_MAX, .chain_tokens = chain_tokens, .present = always};
    hit_find(&all, limit_tokens, &hit);
    return hit.tokens;
}

size_t hit_needs(const struct coverage *coverage, const struct hit *hit,
                 struct run runs[HIT_RUNS_MAX])
{
    size_t count = 0;
    for (uint32_t i = 0; hit->tokens > 0 && i < coverage->layout->group_count; i++) {
        const struct group *group = &coverage->layout->groups[i];
        if (form_of(coverage, i) == NEED_NOTHING)
            continue;
        if (group->need.form == NEED_SNAPSHOT) {
            runs[count++] = (struct run){.group = i, .first_token = hit->tokens, .count = 1};
            continue;
        }
        uint32_t block = group->block_tokens;
        uint32_t start = hit_span_start(group, hit->tokens);
        uint32_t blocks = (hit->tokens - start) / block;
        uint32_t tail = 0;
        if (hit->tokens % block != 0) {
            if (has(coverage, i, round_up(hit->tokens, block)))
                blocks++;
            else
                tail = hit->reach[i];
        }
        if (blocks > 0)
            runs[count++] = (struct run){.group = i, .first_token = start + block, .count = blocks};
        if (tail > 0)
            runs[count++] = (struct run){.group = i, .first_token = tail, .count = 1};
    }
    return count;
}

void resumable_end_at(const struct layout *layout, uint32_t hit_tokens, uint8_t *resumable)
{
    if (hit_tokens < layout->align_tokens)
        return;
    uint32_t bit = hit_tokens / layout->align_tokens - 1;
    uint32_t mask = 1U << bit % 8;
    resumable[bit / 8] = (uint8_t)((resumable[bit / 8] & (mask - 1)) | mask);
}

void resumable_scan_begin(struct resumable_scan *scan, const struct layout *layout, uint32_t limit,
                          uint32_t floor, uint32_t ceiling)
{
    *scan = (struct resumable_scan){.search.limit = limit,
                                    .tokens = ceiling / layout->align_tokens * layout->align_tokens,
                                    .floor = floor};
    for (uint32_t i = 0; i < layout->group_count; i++)
        scan->search.checked[i] = UINT32_MAX;
}

bool resumable_scan_advance(struct resumable_scan *scan, const struct coverage *coverage,
                            uint32_t steps, uint8_t *resumable)
{
    uint32_t align = coverage->layout->align_tokens;
    scan->search.blocks_left = steps;
    for (; scan->tokens > scan->floor && steps > 0; steps--, scan->tokens -= align) {
        bool resumes = all_resume(coverage, &scan->search, scan->tokens);
        if (!resumes && scan->search.blocks_left == 0)
            return false; /* the next call goes on with this boundary */
        uint32_t bit = scan->tokens / align - 1;
        uint32_t mask = 1U << bit % 8;
        resumable[bit / 8] = (uint8_t)((resumable[bit / 8] & ~mask) | (resumes ? mask : 0));
    }
    return scan->tokens <= scan->floor;
}

void resumable_complete(const struct coverage *coverage, uint32_t limit, uint32_t floor,
                        uint32_t hit_tokens, uint8_t *resumable)
{
    struct resumable_scan scan;
    resumable_scan_begin(&scan, coverage->layout, limit, floor, hit_tokens);
    resumable_scan_advance(&scan, coverage, UINT32_MAX, resumable);
    resumable_end_at(coverage->layout, hit_tokens, resumable);
}
