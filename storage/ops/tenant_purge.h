/*
 * Purges all layouts of a tenant, wholly or by tags. It is a job of one keyspace after the other.
 * Store thread only.
 *
 * A salt goes into every hash of a chain, so all objects below one root of the tree have the same
 * salt. That lets a purge judge an untagged object by the others below its root:
 *
 *     alice <- (untagged) <- alice      all three are alice's
 *     (untagged) <- bob                 both are bob's
 *     (untagged) <- (untagged)          anybody's: reported, or purged by CAIRN_TAG_NONE
 */
#ifndef CAIRN_STORAGE_OPS_TENANT_PURGE_H
#define CAIRN_STORAGE_OPS_TENANT_PURGE_H

#include "storage/ops/purge.h"
#include "storage/types/tenant_purge.h"

/* store_purge_tenant(), which store.h describes. After a failure the waiter is unused. */
enum cairn_status tenant_purge_begin(const struct purger *purger, struct tenant *tenant,
                                     struct tenant_purge *purge, struct error *error);

#endif
