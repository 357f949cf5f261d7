/* Visits the objects that a hit at one boundary needs, from its end to the prompt's start. Store
 * thread only. */
#ifndef CAIRN_STORAGE_DISK_PREFIX_WALK_H
#define CAIRN_STORAGE_DISK_PREFIX_WALK_H

#include "storage/disk/write_queue.h"

struct prefix_walk {
    bool
        chooses; /* it requires the objects that it finds waiting, and otherwise only counts them */
    uint64_t waiting_objects;
    uint64_t waiting_bytes;
    uint32_t settled_nodes; /* in a row, without a waiting object */
};

enum walk_result {
    WALK_PAUSED, /* the units are spent, and the next call goes on */
    WALK_BROKEN, /* an object is missing, which may yet arrive */
    WALK_WHOLE,
};

/* Walks the queue's current prefix. */
enum walk_result prefix_walk_run(struct prefix_walk *walk, struct write_queue *writes,
                                 int64_t *units_left);

#endif
