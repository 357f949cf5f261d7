/* One read of a keyspace's feed of removals, and a wait for the feed to move on. */
#ifndef CAIRN_STORAGE_TYPES_REMOVAL_READING_H
#define CAIRN_STORAGE_TYPES_REMOVAL_READING_H

#include "base/vector.h"
#include "cairn.h"
#include "storage/scheduler.h"

struct removal_reading {
    uint64_t new_feed_id; /* for a feed that this read starts; no earlier feed may have had it */
    /* Where the reader is, before the read and after it. */
    uint64_t feed_id;
    uint64_t position;
    bool has_lost;                         /* there are no removals then */
    bool has_more;                         /* than fit into this read */
    VECTOR(struct cairn_removal) removals; /* the caller frees them */
};

/* The caller sets the first three fields, and leaves the rest zero. */
struct feed_waiter {
    uint64_t feed_id;
    uint64_t position;
    void (*done)(struct feed_waiter *waiter);

    struct scheduler *scheduler;
    struct resumable wake; /* while it is not listed, the waiter is in its feed's list */
    LIST_ENTRY(feed_waiter) link;
};

#endif
