/*
 * The bytes of the stored objects that were read in this period or the one before. An object counts
 * in the period of its last get.
 */
#ifndef CAIRN_STORAGE_INDEX_RECENT_READS_H
#define CAIRN_STORAGE_INDEX_RECENT_READS_H

#include "base/bytes.h"
#include "base/clock.h"

#define READ_PERIOD_NS (300 * NS_PER_S)

struct recent_reads {
    uint64_t period;
    uint64_t bytes[2]; /* by age in periods */
};

static inline uint64_t recent_reads_bytes(const struct recent_reads *reads, uint64_t now_ns)
{
    uint64_t age = now_ns / READ_PERIOD_NS - reads->period;
    return age == 0 ? reads->bytes[0] + reads->bytes[1] : age == 1 ? reads->bytes[0] : 0;
}

static inline void recent_reads_add(struct recent_reads *reads, uint64_t period, uint64_t bytes)
{
    if (period != reads->period)
        *reads = (struct recent_reads){
            .period = period, .bytes = {0, period == reads->period + 1 ? reads->bytes[0] : 0}};
    reads->bytes[0] += bytes;
}

/* An object keeps only a byte of its period, so one in 128 of the very old ones passes for recent.
 * The total is then a little low for two periods. */
static inline void recent_reads_remove(struct recent_reads *reads, uint8_t period, uint64_t bytes)
{
    uint8_t age = (uint8_t)(reads->period - period);
    if (age < COUNT_OF(reads->bytes))
        reads->bytes[age] -= MIN(reads->bytes[age], bytes);
}

#endif
