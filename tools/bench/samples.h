/* Measured times, and their percentiles. */
#ifndef CAIRN_TOOLS_BENCH_SAMPLES_H
#define CAIRN_TOOLS_BENCH_SAMPLES_H

#include "base/clock.h"

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

struct samples {
    uint64_t *ns;
    size_t count;
    size_t capacity;
    uint64_t total_ns;
};

/* False without memory. */
bool samples_create(struct samples *samples, size_t capacity);
void samples_free(struct samples *samples);
void samples_add(struct samples *samples, uint64_t ns);
/* By nearest rank, for 1 to 100 percent; 0 without samples. Sorts them. */
uint64_t samples_percentile_ns(struct samples *samples, unsigned percent);

/* The usual percentiles in milliseconds: as JSON, which is null without samples, or as a table. */
json_t *samples_describe(struct samples *samples);
void samples_print_title(const char *title);
void samples_print(const char *name, struct samples *samples);

static inline double ms_from_ns(uint64_t ns)
{
    return (double)ns / (double)NS_PER_MS;
}

/* A GB is 10^9 bytes. */
static inline double gb_per_s(uint64_t bytes, uint64_t ns)
{
    return ns ? (double)bytes / (double)ns : 0;
}

#endif
