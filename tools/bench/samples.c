/* Measured times, and their percentiles. */
#include "tools/bench/samples.h"

#include <assert.h>
#include <stdlib.h>

bool samples_create(struct samples *samples, size_t capacity)
{
    *samples = (struct samples){.ns = calloc(capacity, sizeof *samples->ns), .capacity = capacity};
    return samples->ns != NULL;
}

void samples_free(struct samples *samples)
{
    free(samples->ns);
}

void samples_add(struct samples *samples, uint64_t ns)
{
    assert(samples->count < samples->capacity);
    samples->ns[samples->count++] = ns;
    samples->total_ns += ns;
}

static int compare_ns(const void *one, const void *other)
{
    uint64_t one_ns = *(const uint64_t *)one;
    uint64_t other_ns = *(const uint64_t *)other;
    return (one_ns > other_ns) - (one_ns < other_ns);
}

uint64_t samples_percentile_ns(struct samples *samples, unsigned percent)
{
    if (samples->count == 0)
        return 0;
    qsort(samples->ns, samples->count, sizeof *samples->ns, compare_ns);
    return samples->ns[(samples->count * percent + 99) / 100 - 1];
}
