/* A short copy of what every tenant's layouts hold and how they hit. It may outlast the store. */
#ifndef CAIRN_STORAGE_DIAGNOSTICS_LAYOUT_TOTALS_H
#define CAIRN_STORAGE_DIAGNOSTICS_LAYOUT_TOTALS_H

#include "storage/store.h"

struct layout_totals {
    char tenant[TENANT_NAME_BYTES_MAX + 1];
    struct layout *layout; /* shared: for layout_free() */
    uint64_t id;
    uint64_t bytes; /* as a quota counts them */
    struct usage usage;
    struct lookup_totals lookups;
};

/* On the store thread. False for a layout that only readers have opened, which holds nothing. */
bool layout_totals_copy(const struct keyspace *keyspace, struct layout_totals *totals);

#endif
