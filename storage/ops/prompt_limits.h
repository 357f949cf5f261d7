/*
 * Keeps a prompt that is too large for the store from evicting the prompts that are not
 * (docs/eviction.md). A put tells how long its prompt is, however the objects are spread
 * over calls and ranks. Store thread only.
 */
#ifndef CAIRN_STORAGE_OPS_PROMPT_LIMITS_H
#define CAIRN_STORAGE_OPS_PROMPT_LIMITS_H

#include "storage/disk/disk_tier.h"
#include "storage/types/requests.h"

/* CAIRN_OK if the batch may store new objects, or else CAIRN_TOO_LARGE. */
enum cairn_status prompt_limits_check(const struct disk_tier *disk, const struct keyspace *keyspace,
                                      const struct batch *batch, struct error *reason);

#endif
