/* The environment of a simulated store. */
#include "tools/bench/simulated_disk.h"

#include "base/clock.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters): most of the disk's calls have nothing to do */

static uint64_t read_clock(struct clock *clock)
{
    return CONTAINER_OF(clock, struct simulated_disk, clock)->now_ns;
}

static uint64_t read_calendar(struct clock *clock)
{
    return 1 + read_clock(clock) / NS_PER_S;
}

static void submit(struct executor *executor, struct job *job)
{
    STAILQ_INSERT_TAIL(&CONTAINER_OF(executor, struct simulated_disk, executor)->jobs, job, link);
}

static enum cairn_status succeed(struct disk *disk, struct error *error)
{
    return CAIRN_OK;
}

static enum cairn_status scan(struct disk *disk, record_fn *visit, void *context,
                              struct error *error)
{
    return CAIRN_OK;
}

static enum cairn_status read_payload(struct disk *disk, struct slice key, const struct spans *into,
                                      struct error *error)
{
    return CAIRN_OK;
}

static size_t read_receipts(struct disk *disk, void *into, size_t bytes)
{
    return 0;
}

/* clang-format off */
static void write_receipts(struct disk *disk, uint64_t offset, struct slice bytes) {}
static void read_debt(struct disk *disk, void *into, size_t bytes) {}
static void write_debt(struct disk *disk, struct slice bytes) {}
static void stage(struct disk *disk, enum table table, struct slice key, const struct spans *value) {}
static void stage_deletion(struct disk *disk, struct slice key, uint64_t sequence) {}
static void stage_prefix_removal(struct disk *disk, enum table table, struct slice prefix) {}
static void discard_extent(struct disk *disk, uint64_t offset, uint64_t bytes) {}
static void measure(struct disk *disk, struct disk_room *room) {}
/* clang-format on */

/* NOLINTEND(misc-unused-parameters) */

struct simulated_disk *simulated_disk_create(void)
{
    struct simulated_disk *simulated = malloc(sizeof *simulated);
    if (!simulated)
        return NULL;
    *simulated =
        (struct simulated_disk){.clock = {.monotonic_ns = read_clock, .unix_s = read_calendar},
                                .disk = {.scan = scan,
                                         .stage = stage,
                                         .commit = succeed,
                                         .repair = succeed,
                                         .read_payload = read_payload,
                                         .sync_extents = succeed,
                                         .discard_extent = discard_extent,
                                         .check = succeed,
                                         .read_receipts = read_receipts,
                                         .write_receipts = write_receipts,
                                         .read_debt = read_debt,
                                         .write_debt = write_debt,
                                         .drives = drive_bit(0),
                                         .stage_deletion = stage_deletion,
                                         .stage_prefix_removal = stage_prefix_removal,
                                         .measure = measure},
                                .executor = {.submit = submit, .write_jobs_max = UINT32_MAX},
                                .now_ns = 1};
    STAILQ_INIT(&simulated->jobs);
    return simulated;
}

bool simulated_disk_run_jobs(struct simulated_disk *simulated)
{
    bool any = !STAILQ_EMPTY(&simulated->jobs);
    for (struct job *job; (job = STAILQ_FIRST(&simulated->jobs));) {
        STAILQ_REMOVE_HEAD(&simulated->jobs, link);
        job->work(job);
        job->done(job);
    }
    return any;
}
