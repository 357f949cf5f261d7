/* Finds the objects that a named pin needs, and counts the pin in and out of them, a node at a
 * time. The jobs of a keyspace and its recovery use it. Store thread only. */
#ifndef CAIRN_STORAGE_OPS_PIN_COVER_H
#define CAIRN_STORAGE_OPS_PIN_COVER_H

#include "storage/disk/disk_tier.h"
#include "storage/types/named_pins.h"

/* A pin that covers nothing yet, and never expires. CAIRN_MISS if the boundaries show already that
 * the keyspace has no such hit. */
enum cairn_status named_pin_create(const struct index *index, const struct keyspace *keyspace,
                                   const struct pin_request *request, struct named_pin **pin,
                                   struct error *error);
/* For one that covers nothing. */
void named_pin_destroy(struct index *index, struct named_pin *pin);

/* Has it expire after the duration, which may be CAIRN_PIN_FOREVER. */
void named_pin_start_timer(struct index *index, struct named_pin *pin, uint32_t duration_s);

/* The groups whose objects it needs at one of the nodes of its walk. */
uint64_t named_pin_needs(const struct named_pin *pin, const struct node *node);

/* Visits a pin's tails, and then its spine up to the prompt's start. */
struct pin_walk {
    struct named_pin *pin;
    struct node *node; /* the next; NULL after the last */
    uint32_t passed;
};

struct pin_walk pin_walk_begin(struct named_pin *pin);
void pin_walk_advance(struct pin_walk *walk);

/* Covers the walk's next node, and advances. It adds what no other named pin had to `added`. After
 * a failure the node is as it was. */
enum cairn_status pin_cover_step(struct disk_tier *disk, struct pin_walk *walk,
                                 struct pin_growth *added, struct error *error);
/* The reverse, while the pin has `covered_nodes`. */
void pin_uncover_step(struct disk_tier *disk, struct pin_walk *walk);
/* Takes from `growth` what that step would free of the limits on all pins, and advances. Returns
 * what it would free of the tenant's quota for named pins. */
uint64_t pin_discount_step(const struct disk_tier *disk, struct pin_walk *walk,
                           struct pin_growth *growth);

/* Puts a pin that covers all its objects into its table, in the place of `namesake`, which may be
 * NULL. It writes no record. False without memory. */
bool named_pin_list(struct disk_tier *disk, struct named_pin *pin, struct named_pin *namesake);
/* Takes it out of its table, and removes its record. It still covers its objects. */
void named_pin_unlist(struct disk_tier *disk, struct named_pin *pin);

/* For recovery. False if the record must go: the pin has expired, has lost objects, or is beyond
 * the limits, which adds to `over_limit_count`. */
bool named_pin_restore(struct disk_tier *disk, struct keyspace *keyspace,
                       const struct stored_record *record, uint64_t *over_limit_count);

#endif
