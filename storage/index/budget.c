/* The default size of the index, and who takes more of it than their share. */
#include "storage/index/budget.h"

#include "base/text.h"

#include <inttypes.h>

/* One and a half of the longest chains, for a store of any size. */
#define BASE_ENTRIES (384 * KIB)
/* Enough for a page-sized object with a node of the largest size. */
#define TIER_BYTES_PER_ENTRY KIB
/* The limit can be overshot by so much, which must not raise it at each start. */
#define OVERSHOOT_ENTRIES (16 * KIB)

uint64_t budget_default_entries(const struct index *index)
{
    const struct store_config *config = index->config;
    uint64_t entries =
        MIN(DEFAULT_ENTRIES_MAX,
            BASE_ENTRIES + (config->pool_bytes + config->disk_bytes) / TIER_BYTES_PER_ENTRY);
    uint64_t found = index_entries(index);
    if (found <= entries + OVERSHOOT_ENTRIES || entries == DEFAULT_ENTRIES_MAX)
        return entries;
    /* Pins may take only a part of the index: ops/pin_limits.c. */
    uint64_t for_pins =
        MAX(4 * index->pinned_objects, 2 * (index->pinned_objects + index->pinned_nodes));
    uint64_t kept = MIN(DEFAULT_ENTRIES_MAX, MAX(round_up(found, OVERSHOOT_ENTRIES), for_pins));
    config_warn(config,
                "the store has %" PRIu64 " entries, and the default for its --ram and --disk is "
                "%" PRIu64 "; to keep them all, the index may take %s, unless you set "
                "--max-entries",
                found, entries, size_format(kept * ENTRY_BYTES).text);
    return kept;
}

int64_t budget_excess_entries(const struct keyspace *keyspace)
{
    return (int64_t)(keyspace->node_entries + keyspace->info.objects) -
           (int64_t)(keyspace->quota_bytes / TIER_BYTES_PER_ENTRY);
}

struct keyspace *budget_find_sparsest(const struct index *index, int64_t least)
{
    struct keyspace *sparsest = NULL;
    for (struct keyspace *keyspace = NULL;
         (keyspace = keyspaces_next(&index->keyspaces, keyspace));) {
        if (keyspace->info.objects > 0 && budget_excess_entries(keyspace) > least) {
            sparsest = keyspace;
            least = budget_excess_entries(keyspace);
        }
    }
    return sparsest;
}
