/*
 * Claims, for gets.c and puts.c. A claim takes what fits now and leaves the rest to the next one,
 * so it never waits for RAM while it has some, and no mix of claims can deadlock. Store thread
 * only.
 */
#ifndef CAIRN_STORAGE_OPS_CLAIMS_H
#define CAIRN_STORAGE_OPS_CLAIMS_H

#include "storage/ops/awaits.h"
#include "storage/ops/prefetch.h"
#include "storage/types/claim.h"

#define CLAIM_BYTES_MAX (64 * MIB)
#define CLAIM_ITEMS_MAX 1024 /* a batch's later entries are left to the next claim */

TAILQ_HEAD(claim_list, claim);

struct claims {
    const struct store_config *config;
    struct store_stats *stats;
    struct scheduler *scheduler;
    struct index *index;
    struct disk_tier *disk;
    struct evictor *evictor;
    struct loader *loader;
    struct awaits *awaits;
    struct claim_list awaiting_ram;
    /* Plain puts that outrun the disk. Apart, so that gets do not wait behind them. */
    struct claim_list awaiting_writes;
    uint64_t arriving_bytes; /* the RAM of the plain puts that are granted */
    /* Or for `prepare`. Apart, so that one tenant's quota holds up nobody else. */
    struct claim_list awaiting_quota;
    struct claim_list ready; /* for their callback */
    uint64_t count;
    bool has_extended; /* a put has created ancestors in this turn */
};

enum claim_state {
    CLAIM_AWAIT_RAM,      /* in claims.awaiting_ram */
    CLAIM_AWAIT_WRITES,   /* in claims.awaiting_writes */
    CLAIM_AWAIT_QUOTA,    /* in claims.awaiting_quota */
    CLAIM_AWAIT_LOADS,    /* granted objects are on their way from the disk */
    CLAIM_AWAIT_CALLBACK, /* in claims.ready */
    CLAIM_GRANTED,
};

/* An item whose status is CAIRN_AGAIN is undecided. */
struct claim_item {
    struct claim *claim;
    struct node *node;     /* referenced */
    struct object *object; /* with an I/O reference, once granted */
    uint64_t bytes;        /* of a put, what it stores; of a get, the plain size */
    uint16_t slot;
    uint8_t group;
    bool awaits_load;
    bool is_noted;
    struct load_waiter load_waiter;
};

struct claim {
    struct claims *claims;
    const struct claim_kind *kind;
    struct claim_options options;
    struct tenant *tenant;
    struct keyspace *keyspace;
    uint64_t reserved_bytes; /* of its quota */
    uint64_t arriving_bytes; /* its part of the claims' */
    bool lacks_quota;        /* at the last try */
    bool outruns_disk;       /* at the last try */
    bool needs_turn;    /* at the last try: it goes on in the next turn, whatever its deadline */
    bool has_nodes;     /* its batch has been matched against the tree */
    struct batch batch; /* its first `count` entries */
    uint32_t batch_count;
    struct node *prefix_end; /* of a put: as far as it has created its ancestors; referenced */
    bool spares_others;      /* of a put: the sparsest keyspace had no entries to give */
    /* Unless it is CAIRN_OK, the put creates no nodes, and this is the status of its new objects.
     */
    enum cairn_status refusal;
    struct error refusal_reason;
    struct batch_results *results;
    uint8_t *statuses; /* those of `results` */
    bool has_stored;
    struct put_account *account; /* referenced; may be NULL */
    enum claim_state state;
    TAILQ_ENTRY(claim) link;
    uint64_t deadline_ns;
    bool has_waited; /* for room */
    uint32_t loads_left;
    uint32_t count;
    struct claim_item items[];
};

/* The steps in which a get and a put differ, in their order. */
struct claim_kind {
    enum use_kind use;
    /* Makes the index ready for the batch. After ROOM_LACKING the claim waits. May be NULL. */
    enum room (*prepare)(struct claim *claim);
    /* What can be known of the item before any eviction: CAIRN_AGAIN if it may go ahead. */
    enum cairn_status (*admit)(const struct claim *claim, const struct claim_item *item,
                               struct error *reason);
    /* Decides the items that need no bytes moved, and marks those that fit as CAIRN_PENDING.
     * Returns the RAM that they need. */
    uint64_t (*choose)(struct claim *claim, bool may_take_ram);
    /* Once that RAM is free. False without memory. */
    bool (*grant)(struct claim *claim, struct claim_item *item);
    /* If items are left for the next claim. May be NULL. */
    void (*look_ahead)(struct claim *claim);
    /* For each granted item, just before the claim's callback. May be NULL. */
    void (*note_ready)(struct claim *claim, struct claim_item *item);
    /* The final status of a granted item whose bytes have moved. NULL: CAIRN_OK. */
    enum cairn_status (*finish)(struct claim *claim, struct claim_item *item);
};

static inline uint8_t *item_status(struct claim_item *item)
{
    return &item->claim->statuses[item - item->claim->items];
}

/* NULL without memory. claim_start() must follow. */
struct claim *claim_create(struct claims *claims, const struct claim_kind *kind,
                           struct keyspace *keyspace, const struct batch *batch,
                           const struct claim_options *options, struct batch_results *results);
void claim_start(struct claim *claim);
void claim_enter_state(struct claim *claim, enum claim_state state);
/* CAIRN_AGAIN if the pool can hold an object of this size. */
enum cairn_status claim_check_size(const struct claim *claim, uint64_t bytes, struct error *reason);

/* It reads nothing without a disk, or while a claim waits for RAM. */
struct prefetch claims_begin_prefetch(const struct claims *claims);

/* Gives room to the claims that wait, in order, and fails those that are due. Returns when the
 * next is. */
uint64_t claims_serve(struct claims *claims, uint64_t now_ns);
/* Runs the callbacks of ready claims. False if there were none. */
bool claims_notify(struct claims *claims);

#endif
