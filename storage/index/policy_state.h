/* The part of each node and keyspace that belongs to the tree policy. It lies inside them to save
 * memory, but only eviction/tree/ reads or writes it. */
#ifndef CAIRN_STORAGE_INDEX_POLICY_STATE_H
#define CAIRN_STORAGE_INDEX_POLICY_STATE_H

#include "storage/index/handle_list.h"
#include "storage/index/policy.h"

enum grace_listing {
    LISTED_NOWHERE,
    LISTED_FRESH,
    LISTED_USELESS,
    LISTED_USELESS_SKIPPED, /* useless, but off the list: it could not go at once, or from one tier
                               only */
};

#define STEPS_MAX (UINT16_MAX - 1)
#define SHARED_HEAD UINT16_MAX
#define GROWTH_MAX 7

/*
 * A request's *branch* is its prefix below the last fork, which it shares with no other prompt.
 * Distances are in steps of the layout, and times in ticks (eviction/tree/internal.h). All zeros in
 * a new node.
 */
struct policy_entry {
    union {
        struct {
            struct handle_link link;    /* in the list that `listing` names */
            uint32_t slots[TIER_COUNT]; /* one more than its index among the candidates */
            uint32_t own_time;          /* when it got its class */
            uint32_t passed_time;       /* when a request last came through */
        };
        struct {
            struct handle_link links[TIER_COUNT];
            uint32_t stamps[TIER_COUNT]; /* the tier's inflow at its last use */
        } bare;
    };
    union {
        struct {
            uint16_t up;   /* to the fork above, or the root */
            uint16_t down; /* to the last request's end, or SHARED_HEAD above its branch */
        };
        uint32_t bare_time; /* of its last use */
    };
    unsigned own_class : 7; /* classes.h */
    unsigned end_class : 6; /* of the last request's end; 0: none has come through yet */
    unsigned growth : 3;    /* the steps by which an end was new, or has since been passed */
    unsigned listing : 2;   /* enum grace_listing */
    unsigned round : 2;     /* in which it was listed as fresh */
    unsigned patience : 3;  /* further rounds for objects on their way, or FILLED_HOLE */
    /* A bit for each tier. The last two may stay set after the objects have gone. */
    unsigned present : 2; /* it or a descendant has objects there */
    unsigned has_snapshot : 2;
    unsigned has_window : 2;
    bool is_resumed : 1;       /* a request has resumed here, and nothing has grown from it since */
    bool is_announced : 1;     /* by a lookup, so that the gets which follow are no news */
    bool window_is_needed : 1; /* an end or a fork needs its window blocks */
};

/* What a layout's prefixes cost. Window groups include the chunked ones. */
struct prefix_costs {
    float step_bytes; /* of attention */
    float snapshot_bytes;
    float window_step_bytes;
    uint32_t window_tokens;    /* the longest */
    uint32_t lookahead_tokens; /* of attention that must follow a resume point */
    uint32_t step_objects;     /* of attention, rounded up */
    float mean_branch_steps;   /* of recent requests */
};

#endif
