/* store_exists(), store_release(), store_stat() and the listings, which store.h describes. Store
 * thread only. */
#ifndef CAIRN_STORAGE_OPS_QUERIES_H
#define CAIRN_STORAGE_OPS_QUERIES_H

#include "storage/ops/prefetch.h"
#include "storage/types/requests.h"

void query_exists(struct index *index, struct prefetch prefetch, struct keyspace *keyspace,
                  const struct batch *batch, uint32_t hold_ms, struct batch_results *results);
void query_release(struct index *index, struct keyspace *keyspace, const struct batch *batch,
                   struct batch_results *results);
void query_stat(struct index *index, struct keyspace *keyspace, const struct batch *batch,
                struct batch_results *results, info_fn *describe, void *context);
enum cairn_status query_list(struct index *index, struct keyspace *keyspace, uint64_t *cursor,
                             info_fn *describe, void *context, struct error *error);
enum cairn_status query_list_boundaries(struct index *index, struct keyspace *keyspace,
                                        uint64_t *cursor, boundary_fn *describe, void *context,
                                        struct error *error);
enum cairn_status query_list_pin_ends(struct index *index, struct keyspace *keyspace,
                                      struct slice hash, uint64_t *cursor, pin_end_fn *describe,
                                      void *context, struct error *error);

#endif
