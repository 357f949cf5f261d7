/*
 * Ends the named pins that have expired, and those that have lost an object to a delete, a purge or
 * damage, since what is left of them gives no hit. Each keyspace has at most one such job at a
 * time. Store thread only.
 */
#ifndef CAIRN_STORAGE_OPS_PIN_UPKEEP_H
#define CAIRN_STORAGE_OPS_PIN_UPKEEP_H

#include "storage/ops/keyspace_jobs.h"

/* In each turn: queues the jobs that are due. Returns when it next needs a turn. */
uint64_t pin_upkeep_run(struct keyspace_jobs *jobs, uint64_t now_ns);

#endif
