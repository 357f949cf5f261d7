/* How a store is set up. It never changes after store_create(), so any thread may read it. */
#ifndef CAIRN_STORAGE_TYPES_CONFIG_H
#define CAIRN_STORAGE_TYPES_CONFIG_H

#include "base/clock.h"
#include "storage/environment.h"

enum eviction { EVICTION_TREE, EVICTION_LRU, EVICTIONS };

struct store_config {
    uint8_t *pool; /* page-aligned */
    uint64_t pool_bytes;
    uint64_t entries_max; /* index/budget.h; 0: by the sizes of the tiers */
    uint64_t seed;        /* of hash tables and hold ids; differs at each start */
    uint32_t max_age_s;   /* of all objects; 0: none */
    enum eviction eviction;
    struct clock *clock;
    warn_fn *warn;
    /* The disk tier, if there is one. */
    struct disk *disk;
    struct executor *executor;
    uint64_t disk_bytes;
    uint64_t inline_bytes_max;
    uint64_t write_bytes_per_day; /* the budget of disk/wear.h; 0: none */
    /* All that this process has written to drives, RocksDB's files included. May be NULL. */
    uint64_t (*process_written_bytes)(void);
    uint32_t check_ms;   /* how often its files are checked while nobody waits for it; 0: never */
    uint32_t turn_units; /* the work that resumable jobs do in one store_run(); 0: the default */
};

static inline uint64_t config_now_ns(const struct store_config *config)
{
    return config->clock->monotonic_ns(config->clock);
}

static inline bool config_has_disk(const struct store_config *config)
{
    return config->disk != NULL;
}

/* Whether an object of this size goes into TABLE_PAYLOADS rather than into an extent. */
static inline bool config_is_inline(const struct store_config *config, uint64_t object_bytes)
{
    return object_bytes <= config->inline_bytes_max;
}

void config_warn(const struct store_config *config, const char *format, ...) PRINTF_LIKE(2);

#endif
