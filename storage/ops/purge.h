/*
 * Empties a keyspace or a subtree. Store thread only.
 *
 * A whole keyspace goes at once: it retires, one commit removes its records by their prefixes, and
 * after a purge an empty keyspace takes its place. A job then frees what it had in memory.
 *
 * A subtree's objects go one by one, the deepest first. They can be read until the job reaches
 * them, so all puts to the keyspace are void until its end.
 */
#ifndef CAIRN_STORAGE_OPS_PURGE_H
#define CAIRN_STORAGE_OPS_PURGE_H

#include "storage/index/holds.h"
#include "storage/ops/awaits.h"
#include "storage/ops/keyspace_jobs.h"

/* Of a turn's budget. Removing an object touches the policy, the removal log and the table too. */
#define REMOVAL_UNITS UINT64_C(4)

static inline struct cairn_tally purge_tally(const struct keyspace *keyspace)
{
    return (struct cairn_tally){.objects = keyspace->info.objects, .bytes = keyspace->object_bytes};
}

/* What a retirement must reach. */
struct purger {
    struct keyspace_jobs *jobs;
    struct holds *holds;
    struct awaits *awaits;
};

/* store_purge(), which store.h describes. After a failure the waiter is unused. */
enum cairn_status purge_scope(const struct purger *purger, struct keyspace *keyspace,
                              struct scope scope, struct flush_waiter *waiter, struct error *error);
/* The waiter may be NULL. False without memory. */
bool purge_keyspace(const struct purger *purger, struct keyspace *keyspace,
                    struct flush_waiter *waiter);
/* Drops the layout too. No waiter or await may name the keyspace. False without memory. */
bool purge_evict_keyspace(const struct purger *purger, struct keyspace *keyspace);

/* For a job that deletes objects one by one. */
void purge_object(struct disk_tier *disk, struct object *object);

#endif
