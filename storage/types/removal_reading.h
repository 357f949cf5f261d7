/* One read of a keyspace's feed of removals. */
#ifndef CAIRN_STORAGE_TYPES_REMOVAL_READING_H
#define CAIRN_STORAGE_TYPES_REMOVAL_READING_H

#include "base/vector.h"
#include "cairn.h"

struct removal_reading {
    uint64_t new_feed_id; /* for a feed that this read starts; no earlier feed may have had it */
    /* Where the reader is, before the read and after it. */
    uint64_t feed_id;
    uint64_t position;
    bool has_lost;                         /* there are no removals then */
    VECTOR(struct cairn_removal) removals; /* the caller frees them */
};

#endif
