/* Applies the hit rule to the tree. */
#include "storage/holds.h"
#include "storage/index.h"
#include "storage/insight/diagnosis.h"
#include "storage/promote.h"

/* One entry for each boundary of each run. NULL without memory. */
static struct hold_entry *list_entries(struct path *path, const struct lookup *lookup,
                                       size_t *count)
{
    size_t total = 0;
    for (size_t i = 0; i < lookup->run_count; i++)
        total += lookup->runs[i].count;
    struct hold_entry *entries = calloc(total + 1, sizeof *entries);
    *count = 0;
    for (size_t i = 0; entries && i < lookup->run_count; i++) {
        const struct run *run = &lookup->runs[i];
        uint32_t block = path->space->layout->groups[run->group].block_tokens;
        for (uint32_t k = 0; k < run->count; k++)
            entries[(*count)++] =
                (struct hold_entry){path_node_at(path, run->first_token + k * block), run->group};
    }
    return entries;
}

/* In the order in which the caller is told to load them. */
static void prefetch_entries(struct store *store, const struct hold_entry *entries, size_t count)
{
    struct prefetch prefetch = {store};
    for (size_t i = 0; i < count && !prefetch.stopped; i++) {
        struct node *node = entries[i].node;
        /* Making room may take this node's other objects, so the count is read afresh. */
        for (uint32_t k = 0; k < node->object_count; k++) {
            if (node->tier_objects[TIER_RAM] == node->object_count)
                break;
            if (node_object(node, k)->group == entries[i].group)
                prefetch_object(&prefetch, node_object(node, k));
        }
    }
}

static enum cairn_status hold_hit(struct path *path, struct lookup *lookup, uint32_t hold_ms,
                                  struct error *error)
{
    struct store *store = path->store;
    size_t count;
    struct hold_entry *entries = list_entries(path, lookup, &count);
    if (!entries)
        return FAIL_NO_MEMORY(error);
    struct node *end = count > 0 ? path_node_at(path, lookup->hit.tokens) : NULL;
    if (end)
        note_use(store, (struct use){USE_RESUME, end, .is_first = true});
    for (size_t i = count; i-- > 0;)
        note_use(store, (struct use){USE_HIT, entries[i].node, entries[i].group, ALL_SLOTS});
    lookup->hold = holds_add(store, entries, count, hold_ms);
    if (lookup->hold && store_has_disk(store))
        prefetch_entries(store, entries, count);
    free(entries);
    return CAIRN_OK;
}

static void count_lookup(struct store *store, struct space *space, const struct diagnosis *found)
{
    store->stats.lookups++;
    store->stats.lookup_tokens += found->limit_tokens;
    store->stats.hit_tokens += found->hit_tokens;
    space->totals.lookups++;
    space->totals.lookup_tokens += found->limit_tokens;
    space->totals.hit_tokens += found->hit_tokens;
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++) {
        store->stats.lost_tokens[cause] += found->lost_tokens[cause];
        space->totals.lost_tokens[cause] += found->lost_tokens[cause];
    }
}

enum cairn_status store_lookup(struct store *store, struct space *space,
                               const struct cairn_chain *chain, int64_t limit_tokens,
                               uint32_t hold_ms, struct lookup *lookup, struct error *error)
{
    struct path path;
    path_open(&path, store, space, chain);
    struct coverage coverage = path_coverage(&path);
    hit_find(&coverage, limit_tokens, &lookup->hit);
    lookup->run_count = hit_needs(&coverage, &lookup->hit, lookup->runs);
    lookup->hold = 0;
    diagnose(&path, &lookup->hit, chain_limit(chain, space->layout->unit_tokens, limit_tokens),
             &lookup->diagnosis);
    count_lookup(store, space, &lookup->diagnosis);
    enum cairn_status status = hold_ms ? hold_hit(&path, lookup, hold_ms, error) : CAIRN_OK;
    path_close(&path);
    return status;
}
