/* Write-behind: takes objects from the write queue, evicts from the disk for them, writes them, and
 * hands them to the commit queue. Store thread only. */
#ifndef CAIRN_STORAGE_OPS_WRITE_BEHIND_H
#define CAIRN_STORAGE_OPS_WRITE_BEHIND_H

#include "storage/disk/load.h"
#include "storage/eviction/evict.h"
#include "storage/ops/write_choice.h"

struct write_behind {
    const struct store_config *config;
    struct disk_tier *disk;
    struct evictor *evictor;
    const struct loader *loader;
    struct write_choice choice;
    uint32_t job_count;
    uint64_t boundary_count; /* without objects, that get records when the jobs end */
};

/* The writer must not move. */
void write_behind_init(struct write_behind *writer, const struct store_config *config,
                       struct disk_tier *disk, struct evictor *evictor,
                       const struct loader *loader);
/* Starts the writes that are possible. Returns when it next needs a turn. */
uint64_t write_behind_run(struct write_behind *writer, uint64_t now_ns);

#endif
