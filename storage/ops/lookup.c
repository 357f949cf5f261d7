/* Applies the hit rule to the tree. */
#include "storage/ops/lookup.h"

#include "storage/ops/diagnosis.h"

void lookup_describe(struct chain_walk *walk, int64_t limit_tokens, struct lookup *lookup)
{
    struct coverage coverage = chain_walk_coverage(walk);
    lookup->run_count = hit_needs(&coverage, &lookup->hit, lookup->runs);
    lookup->hold = 0;
    uint32_t limit = chain_limit(walk->chain, walk->keyspace->layout->unit_tokens, limit_tokens);
    diagnose(walk, &lookup->hit, limit, &lookup->diagnosis);
}

static void find_hit(struct chain_walk *walk, int64_t limit_tokens, struct lookup *lookup)
{
    struct coverage coverage = chain_walk_coverage(walk);
    hit_find(&coverage, limit_tokens, &lookup->hit);
    lookup_describe(walk, limit_tokens, lookup);
}

void lookup_list_resumable(struct chain_walk *walk, const struct survey_question *question,
                           uint32_t floor, const struct lookup *lookup)
{
    if (!question->resumable)
        return;
    struct coverage coverage = chain_walk_coverage(walk);
    uint32_t limit = chain_limit(walk->chain, coverage.layout->unit_tokens, question->limit_tokens);
    resumable_complete(&coverage, limit, floor, lookup->hit.tokens, question->resumable);
}

size_t lookup_entry_count(const struct lookup *lookup)
{
    size_t count = 0;
    for (size_t i = 0; i < lookup->run_count; i++)
        count += lookup->runs[i].count;
    return count;
}

void lookup_note_resume(struct chain_walk *walk, const struct lookup *lookup)
{
    struct node *end = lookup->run_count > 0 ? chain_walk_node_at(walk, lookup->hit.tokens) : NULL;
    if (end)
        index_note_use(walk->index,
                       (struct use){.kind = USE_RESUME, .node = end, .is_first = true});
}

void lookup_note_hits(struct holds *holds, const struct hold_entry *entries, size_t count)
{
    for (size_t i = count; i-- > 0;)
        index_note_use(holds->index, (struct use){.kind = USE_HIT,
                                                  .node = hold_entry_node(holds, entries[i]),
                                                  .group = entries[i].group,
                                                  .slot = ALL_SLOTS});
}

/* NULL without memory. */
static struct hold_entry *list_entries(struct chain_walk *walk, const struct lookup *lookup,
                                       size_t *count)
{
    struct hold_entry *entries =
        reallocarray(NULL, lookup_entry_count(lookup) + 1, sizeof *entries);
    *count = 0;
    for (size_t i = 0; entries && i < lookup->run_count; i++) {
        const struct run *run = &lookup->runs[i];
        uint32_t block = walk->keyspace->layout->groups[run->group].block_tokens;
        for (uint32_t k = 0; k < run->count; k++)
            entries[(*count)++] = (struct hold_entry){
                .node = handle_of(chain_walk_node_at(walk, run->first_token + k * block)),
                .group = run->group};
    }
    return entries;
}

static enum cairn_status hold_hit(struct holds *holds, struct prefetch prefetch,
                                  struct chain_walk *walk, struct lookup *lookup, uint32_t hold_ms,
                                  struct error *error)
{
    size_t count;
    struct hold_entry *entries = list_entries(walk, lookup, &count);
    if (!entries)
        return FAIL_NO_MEMORY(error);
    lookup_note_resume(walk, lookup);
    lookup_note_hits(holds, entries, count);
    lookup->hold = holds_add(holds, entries, count, hold_ms, 0);
    prefetch_hold(&prefetch, holds, (struct hold_position){.id = lookup->hold}, SIZE_MAX);
    free(entries);
    return CAIRN_OK;
}

void lookup_count(struct holds *holds, struct keyspace *keyspace, const struct diagnosis *found)
{
    holds->index->stats->lookups++;
    holds->index->stats->lookup_tokens += found->limit_tokens;
    holds->index->stats->hit_tokens += found->hit_tokens;
    keyspace->totals.lookups++;
    keyspace->totals.lookup_tokens += found->limit_tokens;
    keyspace->totals.hit_tokens += found->hit_tokens;
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++) {
        holds->index->stats->lost_tokens[cause] += found->lost_tokens[cause];
        keyspace->totals.lost_tokens[cause] += found->lost_tokens[cause];
    }
}

enum cairn_status lookup_run(struct holds *holds, struct prefetch prefetch,
                             struct keyspace *keyspace, const struct survey_question *question,
                             struct lookup *lookup, struct error *error)
{
    struct chain_walk walk;
    chain_walk_open(&walk, holds->index, keyspace, question->chain, !question->links_nothing);
    find_hit(&walk, question->limit_tokens, lookup);
    lookup_count(holds, keyspace, &lookup->diagnosis);
    enum cairn_status status =
        question->hold_ms ? hold_hit(holds, prefetch, &walk, lookup, question->hold_ms, error)
                          : CAIRN_OK;
    lookup_list_resumable(&walk, question, 0, lookup);
    chain_walk_close(&walk);
    return status;
}

struct known_prefix lookup_known_prefix(const struct chain_walk *walk, const struct lookup *lookup)
{
    const struct layout *layout = walk->keyspace->layout;
    uint32_t depth = walk->depth;
    while (depth > 0 && !walk->spine[depth - 1])
        depth--;
    struct known_prefix known_prefix = {.tokens = depth * layout->step_tokens, .is_whole = true};
    for (enum miss_cause cause = MISS_NEVER_STORED + 1; cause < MISS_CAUSES; cause++)
        known_prefix.has_lost |= lookup->diagnosis.lost_tokens[cause] > 0;
    if (depth == 0)
        return known_prefix;
    const uint32_t *children = walk->spine[depth - 1]->children;
    known_prefix.branches = MAX(children[TIER_RAM], children[TIER_DISK]);
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct group *group = &layout->groups[i];
        if (group->need.form == NEED_NOTHING || !(walk->keyspace->groups.all & group_bit(i)))
            continue;
        uint32_t objects = 1;
        if (group->need.form == NEED_PREFIX) {
            objects = known_prefix.tokens / group->block_tokens;
            known_prefix.is_whole &= lookup->hit.reach[i] >= objects * group->block_tokens;
        }
        known_prefix.bytes += walk->keyspace->largest_bytes[i] * group->shards * objects;
    }
    return known_prefix;
}

enum cairn_status lookup_survey(struct holds *holds, struct keyspace *keyspace,
                                const struct survey_question *question, struct lookup *lookup,
                                struct known_prefix *known_prefix, struct error *error)
{
    struct chain_walk walk;
    chain_walk_open(&walk, holds->index, keyspace, question->chain, !question->links_nothing);
    find_hit(&walk, question->limit_tokens, lookup);
    *known_prefix = lookup_known_prefix(&walk, lookup);
    size_t count = 0;
    struct hold_entry *entries = question->hold_ms ? list_entries(&walk, lookup, &count) : NULL;
    enum cairn_status status = question->hold_ms && !entries ? FAIL_NO_MEMORY(error) : CAIRN_OK;
    lookup->hold = holds_add(holds, entries, count, question->hold_ms, question->hold_tag);
    free(entries);
    lookup_list_resumable(&walk, question, 0, lookup);
    chain_walk_close(&walk);
    return status;
}
