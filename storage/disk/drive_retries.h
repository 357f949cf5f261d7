/* Follows which drives are unavailable, and tries those again. Store thread only. */
#ifndef CAIRN_STORAGE_DISK_DRIVE_RETRIES_H
#define CAIRN_STORAGE_DISK_DRIVE_RETRIES_H

#include "storage/disk/space.h"
#include "storage/index/index.h"

/* All zeros at first. */
struct drive_retries {
    struct job job;
    bool is_running;
    bool has_just_ended;
    unsigned drive; /* the job's */
    struct disk *disk;
    uint64_t due_ns[DRIVES_MAX];
    uint64_t pause_ns[DRIVES_MAX]; /* after its last failure */
};

/* Tells the index and the space of changes, and starts a try that is due. Returns when the next is.
 */
uint64_t drive_retries_run(struct drive_retries *retries, struct index *index,
                           struct disk_space *space, uint64_t now_ns);

#endif
