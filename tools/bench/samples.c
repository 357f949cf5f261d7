/* Measured times, and their percentiles. */
#include "tools/bench/samples.h"

#include "base/macros.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    unsigned percent;
} PERCENTILES[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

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

json_t *samples_describe(struct samples *samples)
{
    json_t *latency = samples->count > 0 ? json_object() : json_null();
    for (size_t i = 0; samples->count > 0 && i < COUNT_OF(PERCENTILES); i++) {
        double ms = ms_from_ns(samples_percentile_ns(samples, PERCENTILES[i].percent));
        json_object_set_new(latency, PERCENTILES[i].name, json_real(ms));
    }
    return latency;
}

void samples_print_title(const char *title)
{
    printf("\n%-12s", title);
    for (size_t i = 0; i < COUNT_OF(PERCENTILES); i++)
        printf(" %10s", PERCENTILES[i].name);
    putchar('\n');
}

void samples_print(const char *name, struct samples *samples)
{
    if (samples->count == 0)
        return;
    printf("%-12s", name);
    for (size_t i = 0; i < COUNT_OF(PERCENTILES); i++)
        printf(" %10.3f", ms_from_ns(samples_percentile_ns(samples, PERCENTILES[i].percent)));
    putchar('\n');
}
