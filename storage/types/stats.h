/* The statistics of a store. Modules add to the counters; store_stats() collects the gauges. */
#ifndef CAIRN_STORAGE_TYPES_STATS_H
#define CAIRN_STORAGE_TYPES_STATS_H

#include "storage/environment.h"
#include "storage/types/causes.h"

#include <stdbool.h>

/* X(name): what is in use now, then what has happened since the start. */
// clang-format off
#define STORE_GAUGES(X)                                                                            \
    X(layouts) X(objects) X(nodes) X(holds) X(claims) X(waiters) X(policy_bytes) X(ram_bytes)      \
    X(ram_limit_bytes) X(disk_bytes) X(disk_limit_bytes) X(disk_usable_bytes) X(unwritten_objects) X(pinned_objects)    \
    X(pinned_bytes) X(named_pins) X(index_entries) X(index_limit_entries) X(index_limit_bytes)                   \
    X(withheld_objects) X(wear_bytes_per_day) X(wear_budget_bytes_per_day)
#define STORE_COUNTERS(X)                                                                          \
    X(lookups) X(lookup_tokens) X(hit_tokens) X(gets) X(get_bytes) X(get_misses) X(puts)           \
    X(put_bytes) X(puts_present) X(puts_full) X(puts_voided) X(deletes) X(ram_evictions)           \
    X(disk_evictions) X(quota_evictions) X(index_evictions) X(puts_too_large)                      \
    X(dropped_unwritten) X(holds_broken) X(holds_expired) X(named_pins_expired)                                          \
    X(disk_read_bytes) X(disk_written_bytes) X(disk_errors) X(damaged_objects) X(recovered_objects)\
    X(expired_objects) X(dropped_withheld) X(wear_bytes)
// clang-format on

struct drive_stats {
    unsigned number;
    bool is_unavailable;
    bool is_full; /* its file system */
    uint64_t id;
    const char *path; /* or NULL; lasts as long as the options */
    uint64_t used_bytes;
};

struct store_stats {
#define X(name) uint64_t name;
    STORE_GAUGES(X)
    STORE_COUNTERS(X)
#undef X
    uint64_t lost_tokens[MISS_CAUSES];
    bool disk_failing;
    unsigned drive_count;
    struct drive_stats drives[DRIVES_MAX];
};

#endif
