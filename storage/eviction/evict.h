/*
 * Eviction: frees RAM, disk space, quota and index entries, in the policy's order. Each of the four
 * has a budget for a turn, so that none starves another. Eviction keeps no job: a caller that needs
 * more asks again in the next turn. Store thread only.
 */
#ifndef CAIRN_STORAGE_EVICTION_EVICT_H
#define CAIRN_STORAGE_EVICTION_EVICT_H

#include "storage/disk/disk_tier.h"
#include "storage/index/holds.h"

enum eviction_cause { FOR_RAM, FOR_DISK, FOR_QUOTA, FOR_ENTRIES, EVICTION_CAUSES };

struct evictor {
    struct index *index;
    struct disk_tier *disk;
    struct holds *holds;
    int64_t visits_left[EVICTION_CAUSES];             /* in this turn: index/policy.h */
    struct eviction_search searches[EVICTION_CAUSES]; /* but each tenant has its own */
    uint64_t turn;
    bool needs_turn; /* a call in this turn has given ROOM_PENDING */
};

enum room {
    ROOM_MADE,
    ROOM_PENDING, /* ask again in the next turn */
    ROOM_LACKING, /* nothing more may go */
};

void evictor_begin_turn(struct evictor *evictor);

/* The RAM that is free, or would be under the highest pressure. */
uint64_t evict_reachable_ram_bytes(const struct evictor *evictor);
/* Evicts until `bytes` of RAM are free. */
enum room evict_for_ram(struct evictor *evictor, uint64_t bytes, enum pressure pressure);
/* Evicts until `bytes` of the disk are free or about to be. */
enum room evict_for_disk(struct evictor *evictor, uint64_t bytes, enum pressure pressure);
/* Evicts the tenant's own objects until it may store `bytes` more. */
enum room evict_for_quota(struct evictor *evictor, struct tenant *tenant, uint64_t bytes);
/* Evicts from the keyspace, or with NULL from any, until the index has room for `entries`. */
enum room evict_for_entries(struct evictor *evictor, const struct keyspace *keyspace,
                            uint64_t entries);

#endif
