/*
 * The ends of the prefixes that may have objects waiting for the disk, among which
 * ops/write_choice.h chooses. An entry has no reference to its node. It is removed with the first
 * of the node's objects instead, which is before the node can be freed. Store thread only.
 */
#ifndef CAIRN_STORAGE_DISK_PENDING_PREFIXES_H
#define CAIRN_STORAGE_DISK_PENDING_PREFIXES_H

#include "storage/index/index.h"

/* One turn can rank them all. Beyond this, the oldest or least worthy is forgotten. */
#define PENDING_PREFIXES_MAX 1024

struct pending_prefix {
    struct node *end;
    uint64_t sequence; /* the store's, when it was added */
    double rank;
    uint64_t retry_ns; /* it was not whole, and is left alone until then */
    uint32_t failure_count;
    UT_hash_handle hh;
};

struct pending_prefixes {
    struct pending_prefix *by_end;
    struct pending_prefix *current; /* goes from the highest rank down; NULL: no pass is on */
    struct node *walked_to;         /* in the current prefix; NULL: its walk has not begun */
};

/* Without memory the prefix is not added, and its objects wait until the disk has time for all. */
void pending_prefixes_add(struct pending_prefixes *prefixes, struct node *end, uint64_t sequence);
/* Does nothing if no prefix ends there. */
void pending_prefixes_remove(struct pending_prefixes *prefixes, struct node *end);
void pending_prefixes_clear(struct pending_prefixes *prefixes);

/* Makes the one with the highest rank current, and of equals the newest. */
void pending_prefixes_sort(struct pending_prefixes *prefixes);
void pending_prefixes_advance(struct pending_prefixes *prefixes);

#endif
