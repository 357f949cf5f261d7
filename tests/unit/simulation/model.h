/* What the store should have, and the steps that test_store_random.c chooses from. */
#ifndef CAIRN_TESTS_SIMULATION_MODEL_H
#define CAIRN_TESTS_SIMULATION_MODEL_H

#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define STEPS 2500
#define BLOCKS 5
#define REQUESTS 4
#define WAITS 3
#define MAX_AGE_S 1000000 /* more than passes in a run, except by expire_all() */
#define STAMPS_MAX (STEPS * BLOCKS)

static const uint32_t PROMPTS[] = {1, 1 + FORK, 2};
#define KEYS (COUNT_OF(PROMPTS) * BLOCKS * SLOT_COUNT)

/* Stamps rise with time, so a stamp also says when its put was committed. */
extern struct key {
    uint32_t stamp;     /* of the put that last won; 0 once it is deleted */
    uint32_t floor;     /* older stamps are deleted for good */
    uint32_t deleted;   /* the next stamp at the last delete */
    bool must_be_there; /* it is flushed, and the disk has room for everything */
    bool is_pinned;     /* and on the disk, so that only damage may take it */
    bool is_doomed;     /* a purge of its subtree or its tag is under way */
} keys[KEYS];

extern struct transfer {
    struct request request;
    struct key keys_before[KEYS];
    bool is_voided; /* its tag has been purged since it began */
} transfers[REQUESTS];

extern struct pending {
    struct wait wait;
    bool is_active;
    bool is_flush;
    bool is_protecting;    /* until then, eviction may take what the flush would have covered */
    uint32_t stamps[KEYS]; /* what the flush covers, or the floors that the deletes set */
} pendings[WAITS];

/* A purge, a pin or an unpin. Until it is applied, each step runs only one turn. */
extern struct change_under_way {
    struct pending pending;
    enum change change;
    bool is_moot;          /* the layout has been purged since its start */
    struct node *boundary; /* referenced, if it was linked at the start */
    uint32_t stamps[KEYS]; /* of what a pin must cover, unless it goes meanwhile */
    uint64_t pinned_before;
    struct tenant_purge by_tag; /* its waiter is used instead of the pending's */
    uint32_t first_stamp;       /* of the puts that a purge by tag does not void */
    bool awaits_check;
} job;

extern bool has_won[STAMPS_MAX];
/* Each step runs one turn, so that others come between the turns of evictions and long puts. */
extern bool always_interleaves;
extern bool mostly_cannot_wait;
extern bool is_roomy; /* nothing that is flushed may go */
/* Another tenant has the same layout and keys, on a disk that needs to evict nothing. */
extern bool has_neighbour;
extern bool has_max_age;
extern uint64_t quota_bytes;
extern uint64_t recovered_bytes; /* may be over the quota, since evictions can be undone */

/* ---- keys.c ---- */

size_t key_index(struct range range, uint32_t offset);
struct range key_range(size_t index);
struct range random_range(void);
void note_deleted(struct key *key);
/* The key's object, even if its drive is unavailable, but not once it has expired. */
const struct object *object_of(size_t index);
bool is_durable(size_t index);
bool is_on_drives(size_t index, uint32_t drives);
/* 0 on a miss. */
uint32_t read_stamp(size_t index);

/* ---- transfers.c ---- */

void drop(struct request *request);
void step_transfer(struct transfer *transfer);
void check_lookup(void);
void hold_some(void);

/* ---- awaits.c ---- */

/* An object may be gone again by the end of the step that commits it. */
void note_seen(size_t index);
void end_await(void);
void begin_await(void);
void check_await(void);

/* ---- changes.c ---- */

void delete_some(void);
void purge(void);
void end_interleaving(void);
void begin_change(void);
void begin_tag_purge(void);
void check_tag_purge(void);
void cancel_change(void);
/* Steps the calendar by the maximum age. */
void expire_all(void);
/* Lets a purge of a subtree find a tree that shows all its objects. */
void link_all(void);
void check_pins(void);
void begin_pending(struct pending *pending);
void collect_pending(struct pending *pending);
void cancel(struct pending *pending);

/* ---- tenants.c ---- */

const struct tenant_info *own_info(void);
void as_neighbour(void (*act)(void));
void store_first_key(void);
void check_first_key(void);
void purge_neighbour(void);
void apply_quota(void);

/* ---- faults.c ---- */

/* One drive fails or hangs, or else the broken ones work again. */
void break_or_mend_drive(void);
void await_all_drives(void);
/* Drops the promises that a broken drive excuses a transfer from. Call it before the store runs. */
void excuse_transfer(struct transfer *transfer);
void excuse_open_transfers(void);
void cut_power(void);

/* ---- invariants.c ---- */

void check_policy(void);
void check_policy_is_empty(void);

#endif
