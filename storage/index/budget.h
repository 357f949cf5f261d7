/*
 * The index's budget (docs/storage.md). It is counted in *entries* of at most ENTRY_BYTES: an
 * object is one, and a node is as many as its size needs. Store thread only.
 */
#ifndef CAIRN_STORAGE_INDEX_BUDGET_H
#define CAIRN_STORAGE_INDEX_BUDGET_H

#include "storage/index/index.h"

/* Also the limit during a recovery, since it was the default of earlier releases. */
#define DEFAULT_ENTRIES_MAX (UINT64_C(1) << 25)

/* For a store without a configured limit, after its recovery. It leaves room for all that the
 * store has. */
uint64_t budget_default_entries(const struct index *index);

/* How many more entries the keyspace has than its objects' sizes account for. It is *sparse* if
 * this is positive. */
int64_t budget_excess_entries(const struct keyspace *keyspace);
/* The sparsest keyspace that has objects, if its excess is above `least`. */
struct keyspace *budget_find_sparsest(const struct index *index, int64_t least);

#endif
