/* The limits on layouts, and which layouts go when a new one meets them. */
#ifndef CAIRN_STORAGE_OPS_KEYSPACE_LIMITS_H
#define CAIRN_STORAGE_OPS_KEYSPACE_LIMITS_H

#include "storage/ops/purge.h"

/*
 * Drops as many layouts as the new one needs, or none and gives CAIRN_LIMIT. Empty ones go first,
 * and then a writer's own, each kind by recency. Layouts that only readers have
 * opened count apart from the others, so neither kind displaces the other.
 */
enum cairn_status keyspace_limits_admit(const struct purger *purger, const struct tenant *tenant,
                                        const struct layout *layout, bool is_writer,
                                        struct error *error);

/* Whether a waiter, an await or a job names the keyspace, which therefore cannot be dropped. */
bool keyspace_is_awaited(const struct disk_tier *disk, const struct keyspace *keyspace);

#endif
