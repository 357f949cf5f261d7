/* The requests on named pins, and a tenant's limits on them. */
#ifndef CAIRN_STORAGE_TYPES_NAMED_PINS_H
#define CAIRN_STORAGE_TYPES_NAMED_PINS_H

#include "keys/named_pin.h"

#define TENANT_NAMED_PINS_MAX 262144

struct pin_quota {
    uint64_t bytes; /* 0: a quarter of what the tenant can store */
    uint64_t count;
    uint32_t duration_s; /* 0: unlimited */
};

/* Leaves only the limits that all pins share. */
#define PIN_QUOTA_NONE ((struct pin_quota){.bytes = UINT64_MAX, .count = TENANT_NAMED_PINS_MAX})

/* The store borrows nothing of it. */
struct pin_request {
    struct slice name;
    uint32_t duration_s; /* or CAIRN_PIN_FOREVER */
    struct pin_quota quota;
    /* Only to set a pin: */
    uint32_t tokens;               /* where the hit ends; 0: as late as the boundaries allow */
    struct cairn_chain boundaries; /* the hashes at which the hit's last objects may end */
    bool spares_namesake;          /* a pin that has this name stays as it is */
    /* A drain's pin spares its namesake, but makes it last at least as long. It is CAIRN_VOIDED
     * unless store_find_pin() would still give this fence. */
    bool is_moved;
    uint64_t fence;
};

typedef void named_pin_fn(void *context, const struct cairn_named_pin *pin);

#endif
