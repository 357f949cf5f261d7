/*
 * Sets, renews, releases and lists named pins, as store.h describes. Store thread only.
 *
 * A pin has one record, which is written once it covers all its objects. So a crash leaves all of
 * it or nothing.
 */
#ifndef CAIRN_STORAGE_OPS_NAMED_PINS_H
#define CAIRN_STORAGE_OPS_NAMED_PINS_H

#include "storage/ops/keyspace_jobs.h"
#include "storage/types/named_pins.h"

/* After a failure of these three, the waiter is unused. */
enum cairn_status named_pins_set(struct keyspace_jobs *jobs, struct keyspace *keyspace,
                                 const struct pin_request *request, struct cairn_named_pin *result,
                                 struct flush_waiter *waiter, struct error *error);
enum cairn_status named_pins_renew(struct disk_tier *disk, struct keyspace *keyspace,
                                   const struct pin_request *request,
                                   struct cairn_named_pin *result, struct flush_waiter *waiter,
                                   struct error *error);
enum cairn_status named_pins_release(struct keyspace_jobs *jobs, struct keyspace *keyspace,
                                     struct slice name, struct cairn_named_pin *result,
                                     struct flush_waiter *waiter, struct error *error);
uint64_t named_pins_find(struct index *index, const struct keyspace *keyspace, struct slice name,
                         named_pin_fn *describe, void *context);
enum cairn_status named_pins_list(struct index *index, const struct keyspace *keyspace,
                                  uint64_t *cursor, named_pin_fn *describe, void *context,
                                  struct error *error);

#endif
