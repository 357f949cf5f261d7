/*
 * Removes the objects that are past their maximum age, and has their bytes erased. Requests do not
 * depend on it, since they treat such objects as absent (index/objects.h). Store thread only.
 *
 * The index has no order by age, which would cost every object memory. Instead a *sweep* passes
 * over a whole keyspace, but only once its oldest object has expired, and at most once a period.
 */
#ifndef CAIRN_STORAGE_OPS_EXPIRY_H
#define CAIRN_STORAGE_OPS_EXPIRY_H

#include "storage/ops/keyspace_jobs.h"

struct expiry {
    struct keyspace_jobs *jobs;
    uint64_t started_ns;  /* of the store */
    unsigned sweep_count; /* under way */
    uint64_t check_due_ns;
};

/* Starts the sweeps that are due. Returns when it next needs a turn. */
uint64_t expiry_run(struct expiry *expiry, uint64_t now_ns);
/* store_set_max_age(), which store.h describes. */
void expiry_set_max_age(struct expiry *expiry, struct tenant *tenant, uint32_t max_age_s);
void expiry_remove_object(struct disk_tier *disk, struct object *object);

#endif
