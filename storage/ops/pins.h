/*
 * Pins without a name: objects that eviction leaves in the store. Store thread only.
 *
 * A pin is all or nothing. Its job first selects the objects and checks the limits, and only then
 * pins them. That may take many commits, so the records carry the job's tag, and a record of its
 * own says that the tag is unfinished. After a crash, recovery drops the records with that tag.
 */
#ifndef CAIRN_STORAGE_OPS_PINS_H
#define CAIRN_STORAGE_OPS_PINS_H

#include "storage/ops/keyspace_jobs.h"

/* store_pin(), which store.h describes. After a failure the waiter is unused. */
enum cairn_status pins_change(struct keyspace_jobs *jobs, struct keyspace *keyspace,
                              struct scope scope, bool is_pinned, struct flush_waiter *waiter,
                              struct error *error);
/* Describes the ends at the node, with the name PIN_UNNAMED for an implied one. Returns their
 * number. */
uint32_t pins_describe_ends(struct node *node, pin_end_fn *describe, void *context);

#endif
