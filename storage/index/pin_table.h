/*
 * The named pins of one keyspace (docs/pins.md). Store thread only.
 *
 * A named pin covers exactly the objects of one hit. It keeps no list of them. It has a reference
 * to the few nodes at which they end, and a rule says which groups it needs at each of those and of
 * their ancestors. Each such node has an entry that counts the pins that need each group there:
 *
 *     o--o--A--o--B       A and B end two pins of a hybrid model.
 *     2  2  2  1  1       They need the attention block,
 *     0  0  1  0  1       and the snapshot.
 *
 * An object has a named pin while that count is above 0. The unnamed pins of ops/pins.h know
 * nothing of this, so neither kind can undo the other.
 */
#ifndef CAIRN_STORAGE_INDEX_PIN_TABLE_H
#define CAIRN_STORAGE_INDEX_PIN_TABLE_H

#include "base/hashmap.h"
#include "base/vector.h"
#include "storage/index/tree.h"

#include <sys/queue.h>

#define NEVER_S UINT64_MAX
#define PIN_ENTRY_MAPS 256 /* a map that grows stalls for as long as it is large */
#define PIN_FENCES 16384   /* so many that other names' requests seldom void a drain's pin */

/* Amounts that count against the limits on pins. They wrap, so they can also be differences. */
struct pin_growth {
    uint64_t objects;
    uint64_t nodes;
    uint64_t ends;
    uint64_t quota_bytes;  /* of one tenant */
    uint64_t charge_bytes; /* of the last tier */
};

struct named_pin {
    char name[CAIRN_PIN_NAME_BYTES_MAX + 1];
    uint64_t expires_at_s;  /* the last second of Unix time in which it holds, or NEVER_S */
    uint32_t duration_s;    /* for which it was last set or renewed */
    uint32_t tokens;        /* of its hit */
    uint64_t groups;        /* that take part in the hit */
    struct pin_growth size; /* as if it shared nothing */
    uint64_t object_bytes;
    /* Tails, and then at most one node of the spine, which has the tails' parents above it. */
    struct named_pin_end {
        struct node *node; /* referenced */
        struct named_pin *pin;
        LIST_ENTRY(named_pin_end) at_node; /* while the pin is in the table */
    } ends[CAIRN_PIN_BOUNDARIES_MAX];
    uint32_t end_count;
    uint32_t covered_nodes; /* how many nodes of its walk count it */
    uint32_t slot;
    UT_hash_handle by_name;
    SLIST_ENTRY(named_pin) in_ended;
    uint32_t reach[]; /* for each of those groups: where its last object ends */
};

/* A node on the way to a named pin's end. */
struct pin_entry {
    struct node *node;
    LIST_HEAD(, named_pin_end) ends;
    bool has_loss; /* an object that a pin needs may be gone */
    LIST_ENTRY(pin_entry) in_losses;
    UT_hash_handle by_node;
    uint32_t pins;
    uint32_t needs[]; /* for each group */
};

/* The entries of all keyspaces. All zeros has none. */
struct pin_entries {
    struct pin_entry *maps[PIN_ENTRY_MAPS];
    uint64_t due_s;              /* no table is due earlier */
    uint32_t fences[PIN_FENCES]; /* each counts the requests for the names that hash to it */
};

/* All zeros is an empty one. */
struct pin_table {
    struct named_pin *by_name;
    VECTOR(struct named_pin *) slots; /* a pin keeps its place, so that listings can go in pages */
    VECTOR(uint32_t) free_slots;
    SLIST_HEAD(, named_pin) ended; /* they have left the table, but still cover their objects */
    LIST_HEAD(, pin_entry) losses;
    uint64_t expiry_s; /* no pin expires before this second has passed */
    bool has_upkeep;   /* a job of ops/pin_upkeep.h is queued */
};

/* NULL unless the node has_named_pins. */
struct pin_entry *pin_entries_find(const struct pin_entries *entries, const struct node *node);
/* Without pins yet. NULL without memory. */
struct pin_entry *pin_entries_add(struct pin_entries *entries, struct node *node);
void pin_entries_remove(struct pin_entries *entries, struct pin_entry *entry);
/* For the store's end. */
void pin_entries_clear(struct pin_entries *entries);

/* NULL if there is none. */
struct named_pin *pin_table_find(const struct pin_table *table, struct slice name);
/* For a pin that covers its objects. It takes the place of `namesake`, which may be NULL, and is
 * then the caller's. False without memory. */
bool pin_table_add(struct pin_table *table, struct pin_entries *entries, struct named_pin *pin,
                   struct named_pin *namesake);
void pin_table_remove(struct pin_table *table, struct named_pin *pin);
/* After a pin's expiry has been set. */
void pin_table_note_expiry(struct pin_table *table, struct pin_entries *entries,
                           const struct named_pin *pin);
/* Before an object that has a named pin leaves the node. */
void pin_table_note_loss(struct pin_table *table, struct pin_entries *entries,
                         const struct node *node);
/* For the store's end. */
void pin_table_clear(struct pin_table *table);

static inline struct slice named_pin_name(const struct named_pin *pin)
{
    return (struct slice){(const uint8_t *)pin->name, strlen(pin->name)};
}

/* Copies the hashes of its ends. They have one length: ops/pin_cover.c. */
struct cairn_chain named_pin_copy_ends(const struct named_pin *pin, uint8_t *hashes);

#endif
