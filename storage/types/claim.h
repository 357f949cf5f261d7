/* A claim is the right to copy objects out of the pool (a get) or into it (a put). store_claim()
 * makes one. Store thread only. */
#ifndef CAIRN_STORAGE_TYPES_CLAIM_H
#define CAIRN_STORAGE_TYPES_CLAIM_H

#include "base/bytes.h"
#include "base/spans.h"

#include <stdbool.h>

struct claim;

struct claim_options {
    bool write;
    bool no_wait;            /* the objects may be evicted before they are written */
    uint32_t wait_ms;        /* for room */
    uint64_t start_sequence; /* store_sequence() when the put began; 0: now */
    void (*ready)(void *context);
    void *context;
    bool skip_lru_touch; /* a read that the policy and the counters do not see */
    uint64_t client_id;  /* of a write: who hears if it is lost */
};

/* The most that one claim is granted, unless its first object is larger. */
uint64_t store_claim_bytes_max(uint64_t pool_bytes);
bool claim_has_waited(const struct claim *claim);
/* Adds the granted objects' bytes in the pool, end to end. */
void claim_spans(const struct claim *claim, struct spans *spans);
/* For a get in a layout with packed groups: each granted object's packed size, or 0. */
void claim_write_packed_sizes(const struct claim *claim, struct writer *out);
/* Publishes the granted objects of a write, gives them their final statuses, and frees the claim.
 */
void claim_finish(struct claim *claim);
/* Frees the claim and publishes nothing. Nothing may write to its spans any more. */
void claim_drop(struct claim *claim);

#endif
