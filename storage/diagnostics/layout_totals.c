/* Sums up a keyspace. */
#include "storage/diagnostics/layout_totals.h"

#include "storage/index/keyspaces.h"

#include <stdio.h>

bool layout_totals_copy(const struct keyspace *keyspace, struct layout_totals *totals)
{
    if (!keyspace->has_writer)
        return false;
    *totals = (struct layout_totals){
        .layout = layout_share(keyspace->layout),
        .id = keyspace->info.id,
        .bytes = keyspace->quota_bytes,
        .usage = usage_sum(keyspace->group_usage, keyspace->layout->group_count),
        .lookups = keyspace->totals};
    snprintf(totals->tenant, sizeof totals->tenant, "%s", keyspace->info.tenant->name);
    return true;
}
