/* A clock, and a disk that stores nothing and takes no time, for a store without payloads. */
#ifndef CAIRN_TOOLS_BENCH_SIMULATED_DISK_H
#define CAIRN_TOOLS_BENCH_SIMULATED_DISK_H

#include "storage/environment.h"

struct simulated_disk {
    struct clock clock;
    struct disk disk;
    struct executor executor;
    STAILQ_HEAD(, job) jobs;
    uint64_t now_ns;
};

/* For free(). NULL without memory. */
struct simulated_disk *simulated_disk_create(void);
/* False if no job was waiting. */
bool simulated_disk_run_jobs(struct simulated_disk *simulated);

#endif
