/*
 * Remembers recent deletes, so that they void the puts begun before them. A put that is older than
 * all that is remembered is voided too, to be safe.
 */
#ifndef CAIRN_STORAGE_TOMBSTONES_H
#define CAIRN_STORAGE_TOMBSTONES_H

#include "storage/state.h"

#define TOMBSTONES_MAX 131072

void tombstones_add(struct store *store, const struct space *space, uint32_t slot,
                    struct slice hash);
/* Voids every put of the space so far. */
void tombstones_add_purge(struct store *store, struct space *space);
bool tombstones_void(const struct store *store, const struct node *node, uint32_t slot,
                     uint64_t begun);
void tombstones_clear(struct store *store);

#endif
