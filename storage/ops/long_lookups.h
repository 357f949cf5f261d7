/* Lookups and surveys that take several turns: store_begin_long_lookup(). Store thread only. */
#ifndef CAIRN_STORAGE_OPS_LONG_LOOKUPS_H
#define CAIRN_STORAGE_OPS_LONG_LOOKUPS_H

#include "storage/ops/claims.h"
#include "storage/ops/lookup.h"

enum lookup_stage {
    LOOKUP_QUEUED,
    LOOKUP_FILLING,     /* the spine, from the anchor up */
    LOOKUP_LISTING,     /* the resumable boundaries up to `settled_tokens`, if they are asked for */
    LOOKUP_SEARCHING,   /* attention blocks from the root down, then resume state upwards */
    LOOKUP_HOLDING,     /* the hit is decided, and its entries go into the hold */
    LOOKUP_NOTING,      /* the policy hears of them */
    LOOKUP_PREFETCHING, /* those on the disk start to load */
    LOOKUP_ANSWERED,
};

/* How far the first waiter's lookup has come. */
struct lookup_progress {
    enum lookup_stage stage;
    struct chain_walk walk; /* up to the anchor */
    struct node *anchor;    /* the chain's last linked node at the start, with a reference */
    uint32_t limit;
    uint32_t reach[LAYOUT_GROUPS_MAX]; /* each attention group's blocks are whole up to here */
    /* The search has found no hit that ends after the first of these, and up to the second. */
    uint32_t search_tokens;
    uint32_t settled_tokens;
    struct resumable_scan scan;
    size_t entry;                /* of the hold: how many the stage has dealt with */
    uint32_t unavailable_drives; /* when it began */
    bool has_lost_held; /* a held object of the keyspace was removed since the hit was decided */
    uint32_t tries_left;
    uint64_t turns_left;
    struct prefetch prefetch;
    struct lookup_answer answer;
};

/* They run one at a time, so the others take no memory but their waiters. */
struct long_lookups {
    struct holds *holds;
    const struct claims *claims; /* which say whether a prefetch may take RAM */
    TAILQ_HEAD(, lookup_waiter) waiters;
    struct resumable job;
    struct removal_observer observer;
    struct lookup_progress progress;
};

void long_lookups_init(struct long_lookups *lookups, struct holds *holds,
                       const struct claims *claims);
bool long_lookups_add(struct long_lookups *lookups, struct keyspace *keyspace,
                      struct lookup_waiter *waiter);
void long_lookups_cancel(struct long_lookups *lookups, struct lookup_waiter *waiter);

#endif
