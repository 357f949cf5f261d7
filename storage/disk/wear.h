/*
 * How much the server writes to its drives, and how much more its daily budget allows. The budget
 * is a token bucket. A start forgets its savings but not its debt, so that restarts gain nothing.
 * Store thread only.
 */
#ifndef CAIRN_STORAGE_DISK_WEAR_H
#define CAIRN_STORAGE_DISK_WEAR_H

#include "storage/types/config.h"

struct wear {
    const struct store_config *config;
    uint64_t written_bytes; /* since the start, with RocksDB's own writes */
    double credit_bytes;    /* below 0 after writes that no budget may hold back */
    uint64_t credited_ns;
    /* The rate, in which each second has less weight than the next. */
    double weighted_bytes;
    double weighted_s;
    uint64_t sampled_ns;
};

/* As it lies on the disk. */
struct saved_debt {
    uint64_t bytes;
    uint64_t unix_s;
    uint64_t checksum;
};

void wear_init(struct wear *wear, const struct store_config *config);
/* `payload_bytes` is the total that has been made durable since the start. */
void wear_update(struct wear *wear, uint64_t payload_bytes, uint64_t now_ns);
/* Over about the last day, or extrapolated from the time since the start. */
uint64_t wear_bytes_per_day(const struct wear *wear);

/* The debt once these bytes are counted too. It has no bytes if there is no budget. */
struct saved_debt wear_debt_after(const struct wear *wear, uint64_t bytes);

/* Whether the budget allows these bytes now. Both are true if there is no budget. */
bool wear_can_afford(const struct wear *wear, uint64_t bytes);
/* Whether so much would be left that it is no use being selective. */
bool wear_has_surplus(const struct wear *wear, uint64_t bytes);

#endif
