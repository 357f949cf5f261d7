/* Doubling anchors over weighted rendezvous hashing. */
#include "cluster/placement/candidates.h"

#include "base/xxh3.h"

/* The first anchor is the chain's first hash. Those after it double from here. */
#define SECOND_ANCHOR_TOKENS 512
/* Up to this size, further servers fill up the candidates. They hold what a smaller cluster stored.
 */
#define FILLED_CLUSTER_MAX (2 * SMALL_CLUSTER_MAX)
/* So that a short prompt has somewhere to go while its one anchor's server is down. */
#define CANDIDATES_MIN 2

uint64_t placement_key(struct slice hash)
{
    return XXH3_64bits(hash.data, hash.bytes);
}

uint64_t placement_key_at(const struct cairn_chain *chain, uint32_t unit_tokens, uint64_t token)
{
    uint64_t last = MIN(MAX(token, unit_tokens), chain_tokens(chain, unit_tokens));
    return last > 0 ? placement_key(chain_hash_at(chain, unit_tokens, (uint32_t)last)) : 0;
}

/*
 * The textbook's cost is -ln(1 - x) / weight, but logarithms differ between C libraries. This is
 * the square of x / sqrt(1 - x), which is close to it, in operations that IEEE 754 fixes.
 */
static double cost_of(const struct weighted_id *weighted_id, uint64_t key)
{
    uint64_t draw = XXH3_64bits_withSeed(&key, sizeof key, weighted_id->id) >> 11;
    double scaled = (double)draw / (double)weighted_id->weight;
    return scaled * scaled / (double)((UINT64_C(1) << 53) - draw);
}

bool rendezvous_precedes(const struct weighted_id *weighted_id, const struct weighted_id *other,
                         uint64_t key)
{
    double cost = cost_of(weighted_id, key);
    double others = cost_of(other, key);
    return cost < others || (cost == others && weighted_id->id < other->id);
}

static size_t find(const struct candidates *candidates, size_t slot)
{
    size_t i = 0;
    while (i < candidates->count && candidates->all[i].slot != slot)
        i++;
    return i;
}

static size_t first_beyond(const struct candidates *taken, const struct weighted_id *weighted_ids,
                           size_t count, uint64_t key)
{
    size_t best = count;
    double least = 0;
    for (size_t i = 0; i < count; i++) {
        double cost = cost_of(&weighted_ids[i], key);
        bool is_better = best == count || cost < least ||
                         (cost == least && weighted_ids[i].id < weighted_ids[best].id);
        if (is_better && find(taken, i) == taken->count) {
            best = i;
            least = cost;
        }
    }
    return best;
}

size_t rendezvous_owner(const struct weighted_id *weighted_ids, size_t count, uint64_t key)
{
    return first_beyond(&(struct candidates){0}, weighted_ids, count, key);
}

static void add(struct candidates *candidates, size_t slot, uint32_t anchor_tokens)
{
    size_t at = find(candidates, slot);
    candidates->all[at] = (struct candidate){.slot = slot, .anchor_tokens = anchor_tokens};
    candidates->count += at == candidates->count;
}

void candidates_find(const struct weighted_id *weighted_ids, size_t count,
                     const struct cairn_chain *chain, uint32_t unit_tokens,
                     struct candidates *candidates)
{
    candidates->count = 0;
    if (count <= SMALL_CLUSTER_MAX) {
        for (size_t i = 0; i < count; i++)
            add(candidates, i, EVERY_ANCHOR);
        return;
    }
    uint64_t root = placement_key_at(chain, unit_tokens, 0);
    add(candidates, rendezvous_owner(weighted_ids, count, root), unit_tokens);
    uint64_t anchor = MAX(2 * (uint64_t)unit_tokens, round_up(SECOND_ANCHOR_TOKENS, unit_tokens));
    for (size_t i = 1; i < SMALL_CLUSTER_MAX && anchor <= chain_tokens(chain, unit_tokens); i++) {
        uint64_t key = placement_key_at(chain, unit_tokens, anchor);
        add(candidates, rendezvous_owner(weighted_ids, count, key), (uint32_t)anchor);
        anchor *= 2;
    }
    while (candidates->count < (count <= FILLED_CLUSTER_MAX ? SMALL_CLUSTER_MAX : CANDIDATES_MIN))
        add(candidates, first_beyond(candidates, weighted_ids, count, root), 0);
}

void candidates_add_first(const struct weighted_id *weighted_ids, size_t count, uint64_t key,
                          size_t wanted, struct candidate model, struct candidates *candidates)
{
    for (struct candidates first = {0}; first.count < MIN(wanted, count);) {
        model.slot = first_beyond(&first, weighted_ids, count, key);
        add(&first, model.slot, 0);
        size_t at = find(candidates, model.slot);
        if (at == CANDIDATES_MAX)
            continue;
        struct candidate *added = &candidates->all[at];
        if (at == candidates->count)
            candidates->all[candidates->count++] = model;
        added->anchor_tokens = MAX(added->anchor_tokens, model.anchor_tokens);
        added->fork_token = MAX(added->fork_token, model.fork_token);
    }
}
