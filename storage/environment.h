/* All that the store needs from the world: time, threads, a disk and a log. Tests replace them. */
#ifndef CAIRN_STORAGE_ENVIRONMENT_H
#define CAIRN_STORAGE_ENVIRONMENT_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/spans.h"
#include "base/thread_pool.h"
#include "storage/ram/page_allocator.h"

struct clock {
    uint64_t (*monotonic_ns)(struct clock *clock);
    uint64_t (*unix_s)(struct clock *clock);
};

enum job_kind { JOB_READ, JOB_WRITE, JOB_COMMIT, JOB_KINDS };

struct job {
    enum job_kind kind;
    void (*work)(struct job *job); /* on any thread; may block; touches nothing but the job's own */
    void (*done)(struct job *job); /* afterwards, on the store thread */
    /* The executor's own: */
    struct executor *executor;
    struct pool_task task;
    STAILQ_ENTRY(job) link;
};

/* Jobs may run and finish in any order, but never inside submit(). */
struct executor {
    void (*submit)(struct executor *executor, struct job *job);
    uint32_t write_jobs_max; /* it runs so many at once; more would only get ahead of reads */
};

enum table { TABLE_RECORDS, TABLE_PAYLOADS, TABLE_COUNT };

/* Stops the scan unless it returns CAIRN_OK. */
typedef enum cairn_status record_fn(void *context, struct slice key, struct slice value,
                                    struct error *error);

/* Drive N has the offsets from N * REGION_BYTES_MAX on. */
#define DRIVES_MAX 32
#define DRIVE_PAGES (REGION_BYTES_MAX / PAGE_BYTES)

static inline unsigned extent_drive(struct extent extent)
{
    return (unsigned)(extent.first_page / DRIVE_PAGES);
}

/* A set of drives has a bit for each. */
static inline uint32_t drive_bit(size_t drive)
{
    return UINT32_C(1) << drive;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `drive` */
#define FOR_EACH_DRIVE(drive, set)                                                                 \
    for (uint32_t drive##_left = (set), drive;                                                     \
         drive##_left && (drive = (uint32_t)__builtin_ctz(drive##_left), true);                    \
         drive##_left &= drive##_left - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

struct drive_name {
    uint64_t id;
    const char *_Atomic path; /* NULL: no directory is given for it */
};

/* What the file systems have room for. */
struct disk_room {
    struct drive_room {
        uint32_t file_system; /* the set of drives on the same one; empty: nothing is known */
        int64_t spare_bytes;  /* free there, less what writes must leave free */
        uint64_t file_bytes;  /* that the drive's extent file takes */
        bool frees_at_once;   /* a hole is known to add to the free space when it is punched */
    } drives[DRIVES_MAX];
    uint64_t table_bytes; /* that the tables' files take, on the first drive */
};

/* Large enough for a drive's full speed, and small enough that others get their turn. */
#define EXTENT_IO_BYTES_MAX (2 * MIB)

/* All three are multiples of PAGE_BYTES. */
struct extent_io {
    uint64_t offset;
    uint8_t *data;
    uint64_t bytes;
};

/* Reads or writes that may all be in flight together. */
struct extent_run {
    bool write;
    const struct extent_io *ios;
    size_t count;
    /* So many more bytes from the run's start have been moved. On the caller's thread. */
    void (*advance)(struct extent_run *run, uint64_t bytes);
};

/* What a repair could not bring back. */
struct disk_loss {
    uint32_t drives; /* a bit for each whose extents are gone */
    bool tables[TABLE_COUNT];
};

/*
 * Two key-value tables, and a sparse file of extents on each drive. Every call blocks. One thread
 * at a time stages, commits and repairs; the other calls come from any.
 *
 * Two statuses are no failure of the disk, and ask for the work to be done again. CAIRN_AGAIN says
 * that a drive has become unavailable, and from a sync that any write since the last may be lost.
 * CAIRN_FULL, from a write or a commit, says that it was refused for lack of room.
 */
struct disk {
    /* Visits TABLE_RECORDS in key order. A deleted record that damage uncovered has no value. */
    enum cairn_status (*scan)(struct disk *disk, record_fn *visit, void *context,
                              struct error *error);
    /* Adds to the next commit. A NULL value removes the key. */
    void (*stage)(struct disk *disk, enum table table, struct slice key, const struct spans *value);
    /* Applies what is staged, atomically and durably. After a failure it may have done either. */
    enum cairn_status (*commit)(struct disk *disk, struct error *error);
    /* Makes commits possible again after a failure, and a scan after CAIRN_CORRUPT. */
    enum cairn_status (*repair)(struct disk *disk, struct error *error);
    /* CAIRN_CORRUPT if the payload is missing or has another size than `into`. */
    enum cairn_status (*read_payload)(struct disk *disk, struct slice key, const struct spans *into,
                                      struct error *error);

    /* Even after a failure, nothing is in flight when it returns, except on `stuck_drives`. */
    enum cairn_status (*move_extents)(struct disk *disk, struct extent_run *run,
                                      struct error *error);
    enum cairn_status (*sync_extents)(struct disk *disk, struct error *error);
    /* Hands the space back to the file system, where it can. */
    void (*discard_extent)(struct disk *disk, uint64_t offset, uint64_t bytes);

    void (*close)(struct disk *disk);

    /* Fails if a file is gone or replaced. The next repair makes it anew, and sets `lost`. */
    enum cairn_status (*check)(struct disk *disk, struct error *error);
    /* The file of put receipts. A write may get lost. A read returns the bytes that it found. */
    size_t (*read_receipts)(struct disk *disk, void *into, size_t bytes);
    void (*write_receipts)(struct disk *disk, uint64_t offset, struct slice bytes);

    struct disk_loss lost;               /* the store clears it */
    uint32_t drives;                     /* the store's, which always include the first */
    _Atomic uint32_t unavailable_drives; /* those that are absent or have failed; never all */
    _Atomic uint32_t stuck_drives;       /* the unavailable ones that may yet finish a read */
    struct drive_name drive_names[DRIVES_MAX];
    uint64_t drive_pages[DRIVES_MAX]; /* the length of each file at the start, if it was there */
    _Atomic bool has_damage;          /* damage was found in the tables' own files */

    /*
     * Adds to the next commit that the object with this key, or all with this prefix, are deleted
     * up to the sequence, even if the tables are damaged. An empty key says so of all removed
     * records.
     */
    void (*stage_deletion)(struct disk *disk, struct slice key, uint64_t sequence);
    /* Adds to the next commit the removal of all keys that start so. */
    void (*stage_prefix_removal)(struct disk *disk, enum table table, struct slice prefix);
    uint64_t last_sequence; /* no earlier run has given a record or a deletion a higher one */

    /* Fills in what it can tell of a room of all zeros. For the thread that commits. */
    void (*measure)(struct disk *disk, struct disk_room *room);
    /* The file of the daily budget's debt. A write may get lost, and a read may find nothing. */
    void (*read_debt)(struct disk *disk, void *into, size_t bytes);
    void (*write_debt)(struct disk *disk, struct slice bytes);
    /* Makes an unavailable drive available, if it works. For one thread at a time. */
    void (*revive)(struct disk *disk, unsigned drive);
};

static inline uint32_t disk_available_drives(const struct disk *disk)
{
    return disk->drives & ~disk->unavailable_drives;
}

static inline bool disk_has_lost_data(const struct disk *disk)
{
    const struct disk_loss *lost = &disk->lost;
    return lost->drives != 0 || lost->tables[TABLE_RECORDS] || lost->tables[TABLE_PAYLOADS];
}

/* The part of the disk limit that is left to the tables' own logs and bookkeeping. */
static inline uint64_t disk_reserve_bytes(uint64_t limit_bytes)
{
    return MIN(256 * MIB, limit_bytes / 16);
}

/* Takes one line about a fault that no caller is waiting to hear of. */
typedef void warn_fn(const char *text);

#endif
