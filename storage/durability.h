/* Those who wait for the disk, and what happens when it fails. Their interface is in store.h. */
#ifndef CAIRN_STORAGE_DURABILITY_H
#define CAIRN_STORAGE_DURABILITY_H

#include "storage/state.h"

/* The object no longer waits to be written: it is durable, or being removed. */
void durability_note_settled(struct store *store, const struct object *object);
/* The object is about to leave the queue unwritten, though nobody deleted it. */
void durability_note_dropped(struct store *store, const struct object *object);
/* Fails all waiters, and makes the store a RAM cache until a retry succeeds. */
void durability_fail(struct store *store, const struct error *cause);
/* Runs the callbacks of the waiters that are done. False if there were none. */
bool durability_notify(struct store *store);

#endif
