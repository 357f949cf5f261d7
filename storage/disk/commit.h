/*
 * Commits the queued changes in groups, one job at a time. A commit syncs the extents first, then
 * writes the records, and only then frees the extents of the removed ones. Store thread only.
 */
#ifndef CAIRN_STORAGE_DISK_COMMIT_H
#define CAIRN_STORAGE_DISK_COMMIT_H

#include "storage/disk/commit_queue.h"

/* Starts a commit if one is needed and possible. Returns when one will be needed. */
uint64_t commit_run(struct commit_queue *commits, uint64_t now_ns);
/* Fails the flush waiters, and makes the store a RAM cache until a retry succeeds. */
void commit_note_failure(struct commit_queue *commits, const struct error *cause);
/* After a failed write, whose objects are queued again. The tier fails only if they cannot go to
 * another drive, or into room that eviction makes. */
void commit_note_write_failure(struct commit_queue *commits, enum cairn_status status,
                               const struct error *cause);

#endif
