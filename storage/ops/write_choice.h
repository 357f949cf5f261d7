/*
 * Chooses which objects of puts with wait=False are written. Store thread only.
 *
 * While the disk and the daily budget can take them all, they go in their order, except for minor
 * snapshots. Otherwise only whole prefixes go, the one of most worth first. What is chosen becomes
 * required, so that eviction cannot break a prefix that is partly written.
 */
#ifndef CAIRN_STORAGE_OPS_WRITE_CHOICE_H
#define CAIRN_STORAGE_OPS_WRITE_CHOICE_H

#include "storage/disk/prefix_walk.h"
#include "storage/disk/wear.h"

/* How the last pass over the pending prefixes has ended. */
enum pass_end {
    PASS_FOUND_NONE,
    PASS_FILLED_WINDOW,
    PASS_AWAITS_RAM,    /* the best prefix would make the required objects too many */
    PASS_AWAITS_BUDGET, /* for the best prefix */
};

struct write_choice {
    struct write_queue *writes;
    const struct wear *wear;
    /* The disk counts as outrun until then, and again if an object after that sequence is lost. */
    uint64_t outrun_until_ns;
    uint64_t outrun_sequence;
    /* A snapshot waits until it is known whether its prompt goes on: from one mark to the next. */
    uint64_t settled_sequence;
    uint64_t mark_sequence;
    uint64_t mark_ns;
    uint64_t mark_put_bytes;
    struct prefix_walk walk;
    enum pass_end pass_end;
    uint64_t pass_count;
    uint64_t pass_ns;            /* when the last one began, */
    uint64_t pass_sequence;      /* and the store's sequence then */
    bool pass_has_read_withheld; /* it has taken over the queue's `has_read_withheld` */
};

/* Requires objects until about `window_bytes` are. Returns when it next needs a turn, apart from
 * the turns that puts and the ends of writes bring. */
uint64_t write_choice_run(struct write_choice *choice, uint64_t window_bytes, uint64_t now_ns);

#endif
