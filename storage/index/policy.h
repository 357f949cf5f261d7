/*
 * The interface of an eviction policy. The index tells it what enters, leaves and is used, and it
 * chooses what goes. eviction/evict.c decides whether that may go, since it knows what is in
 * transfer, pinned, held and unwritten.
 */
#ifndef CAIRN_STORAGE_INDEX_POLICY_H
#define CAIRN_STORAGE_INDEX_POLICY_H

#include "base/bytes.h"
#include "storage/index/arena.h"

enum tier { TIER_RAM, TIER_DISK, TIER_COUNT };

struct cairn_chain;
struct node;
struct object;
struct keyspace;
struct tenant;

enum use_kind {
    USE_RESUME,    /* a lookup's hit ends at the node; there is no group or slot */
    USE_HIT,       /* a lookup has found it */
    USE_GET,       /* it has been read */
    USE_PUT,       /* it is about to be written, or was there already */
    USE_RECOVERED, /* at the start, once all objects have entered; there is no group or slot */
};

#define ALL_SLOTS UINT32_MAX

struct use {
    enum use_kind kind;
    struct node *node;
    uint32_t group;
    uint32_t slot;                   /* or ALL_SLOTS of the group */
    const struct cairn_chain *chain; /* of a get or put, or NULL; it reaches the node */
    /* The uses of one request come together, the deepest first. Those of a recovery come newest
     * first. */
    bool is_first;
};

/* How far eviction may go. Each step is tried only when those before it were not enough. */
enum pressure {
    PRESSURE_UNHELD,      /* objects that nobody holds */
    PRESSURE_HELD_COPIES, /* held objects leave RAM if they are on the disk */
    PRESSURE_BREAK_HOLDS, /* holds give way */
    PRESSURES,
};

/* How far a search for victims has come that goes on over several turns. */
struct eviction_search {
    enum pressure pressure;
    uint64_t vain_visits; /* of scans at this pressure since the last victim */
    uint64_t turn;        /* the last in which it was wanted */
};

/*
 * One round of eviction from a tier. Its objects are all in that tier. Its work is counted in
 * *visits*: one is a look at a node or an object.
 */
struct eviction_goal {
    bool (*may_evict)(const struct eviction_goal *goal, const struct object *object);
    /* For an object that may_evict() allows. The call may free its node and empty ancestors. */
    void (*evict)(struct eviction_goal *goal, struct object *object);
    bool (*is_done)(const struct eviction_goal *goal);
    const struct tenant *tenant; /* if set, only its objects may go */
    enum pressure pressure;
    uint32_t scan_visits; /* a scan for something that may go stops after so many */
    int64_t visits_left;  /* in this turn */
    bool has_evicted;
};

/* Each round may evict something, however little of the turn is left. */
static inline bool goal_must_pause(const struct eviction_goal *goal)
{
    return goal->has_evicted && goal->visits_left <= 0;
}

struct policy {
    /* An object counts for the disk tier from the moment it waits to be written. Its node's
     * `tier_objects` are up to date. */
    void (*enter)(struct policy *policy, struct object *object, enum tier tier);
    void (*leave)(struct policy *policy, struct object *object, enum tier tier);
    void (*use)(struct policy *policy, const struct use *use);
    /* Evicts until the goal is done or must pause, or a scan finds nothing. False if a scan has
     * stopped short of its end: the next call looks at other objects. */
    bool (*choose_victims)(struct policy *policy, enum tier tier, struct eviction_goal *goal);
    void (*destroy)(struct policy *policy);

    /* The rest may be NULL. The node has got its position, or is about to be freed. */
    void (*link)(struct policy *policy, struct node *node);
    void (*forget)(struct policy *policy, struct node *node);
    /* The keyspace is new, or the sizes of its shards have been declared. */
    void (*resize)(struct keyspace *keyspace);
    /* When not all can be written, the prefix with the highest worth goes first. */
    float (*prefix_worth)(struct policy *policy, const struct node *end);
    /* Whether the node's snapshot adds too little to a later one to be worth writing. */
    bool (*has_minor_snapshot)(const struct node *node);
    /* What the node's record keeps over a restart. The second may get anything. */
    void (*save)(struct policy *policy, const struct node *node, struct writer *out);
    void (*restore)(struct policy *policy, struct node *node, struct slice saved);
    /* Its memory beside the nodes and objects. */
    uint64_t (*memory_bytes)(const struct policy *policy);
};

#endif
