/* The parts of a store, from the bottom up. Only store.c and store_calls.c see them together. */
#ifndef CAIRN_STORAGE_STORE_PARTS_H
#define CAIRN_STORAGE_STORE_PARTS_H

#include "storage/ops/claims.h"
#include "storage/ops/expiry.h"
#include "storage/ops/long_lookups.h"
#include "storage/ops/lost_files.h"
#include "storage/ops/purge.h"
#include "storage/ops/write_behind.h"

struct store {
    struct store_config config;
    struct store_stats stats;
    struct scheduler scheduler;
    struct index index;
    struct holds holds;
    struct disk_tier disk;
    struct loader loader;
    struct evictor evictor;
    struct write_behind write_behind;
    struct awaits awaits;
    struct claims claims;
    struct long_lookups long_lookups;
    struct keyspace_jobs jobs;
    struct purger purger;
    struct expiry expiry;
    struct lost_files lost_files;
};

#endif
