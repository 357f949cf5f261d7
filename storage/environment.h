/* All that the store needs from the world: time, threads, a disk and a log. Tests replace them. */
#ifndef CAIRN_STORAGE_ENVIRONMENT_H
#define CAIRN_STORAGE_ENVIRONMENT_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/spans.h"

#include <sys/queue.h>

struct clock {
    uint64_t (*monotonic_ns)(struct clock *clock);
    uint64_t (*unix_s)(struct clock *clock);
};

enum job_kind { JOB_READ, JOB_WRITE, JOB_COMMIT, JOB_KINDS };

struct job {
    enum job_kind kind;
    void (*work)(struct job *job); /* on any thread; may block; touches nothing but the job's own */
    void (*done)(struct job *job); /* afterwards, on the store's thread */
    STAILQ_ENTRY(job) link;        /* the executor's */
};

/* Jobs may run and finish in any order, but never inside submit(). */
struct executor {
    void (*submit)(struct executor *executor, struct job *job);
};

enum table { TABLE_RECORDS, TABLE_PAYLOADS, TABLE_COUNT };

/* Stops the scan unless it returns CAIRN_OK. */
typedef enum cairn_status record_fn(void *context, struct slice key, struct slice value,
                                    struct error *error);

/*
 * Two key-value tables and a sparse file of extents. Every call blocks. One thread at a time
 * stages, commits and repairs; the other calls come from any.
 */
struct disk {
    /* Visits TABLE_RECORDS in key order. */
    enum cairn_status (*scan)(struct disk *disk, record_fn *visit, void *context,
                              struct error *error);
    /* Adds to the next commit. A NULL value removes the key. */
    void (*stage)(struct disk *disk, enum table table, struct slice key, const struct spans *value);
    /* Applies what is staged, atomically and durably. After a failure it may have done either. */
    enum cairn_status (*commit)(struct disk *disk, struct error *error);
    /* Makes commits possible again after a failure. */
    enum cairn_status (*repair)(struct disk *disk, struct error *error);
    /* CAIRN_CORRUPT if the payload is missing or has another size than `into`. */
    enum cairn_status (*read_payload)(struct disk *disk, struct slice key, const struct spans *into,
                                      struct error *error);

    /* Offsets, sizes and addresses are multiples of PAGE_BYTES. */
    enum cairn_status (*write_extent)(struct disk *disk, uint64_t offset, const void *data,
                                      uint64_t bytes, struct error *error);
    enum cairn_status (*read_extent)(struct disk *disk, uint64_t offset, void *data, uint64_t bytes,
                                     struct error *error);
    enum cairn_status (*sync_extents)(struct disk *disk, struct error *error);
    /* Hands the space back to the file system, where it can. */
    void (*discard_extent)(struct disk *disk, uint64_t offset, uint64_t bytes);

    void (*close)(struct disk *disk);
};

/* The part of the disk limit that is left to the tables' own logs and bookkeeping. */
static inline uint64_t disk_reserve_bytes(uint64_t limit_bytes)
{
    return MIN(256 * MIB, limit_bytes / 16);
}

/* Takes one line about a fault that no caller is waiting to hear of. */
typedef void warn_fn(const char *text);

#endif
