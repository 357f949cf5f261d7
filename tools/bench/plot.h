/* Hit rate against size, as an SVG picture. */
#ifndef CAIRN_TOOLS_BENCH_PLOT_H
#define CAIRN_TOOLS_BENCH_PLOT_H

#include "storage/store.h"

struct sweep_point {
    uint64_t ram_bytes;
    double hit_rates[EVICTIONS];
    uint64_t written_bytes_per_day[EVICTIONS];
};

/* Sorts the points, of which there is at least one. */
enum cairn_status plot_write(const char *path, struct sweep_point *points, size_t count,
                             struct error *error);

#endif
