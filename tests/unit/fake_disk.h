/* A test double for the disk: in memory, with failures on request and a power cut. */
#ifndef CAIRN_TESTS_FAKE_DISK_H
#define CAIRN_TESTS_FAKE_DISK_H

#include "base/vector.h"
#include "storage/environment.h"
#include "storage/ram/page_allocator.h"

#define FAKE_ROWS_MAX 4096
#define FAKE_DRIVES_MAX 3
#define FAKE_DRIVE_PAGES 4096
#define FAKE_PAGES_MAX (FAKE_DRIVES_MAX * FAKE_DRIVE_PAGES)

enum fault {
    FAULT_WRITE = 1,
    FAULT_SYNC = 2,           /* as on Linux, the unsynced pages then never reach the drive */
    FAULT_COMMIT = 4,         /* and nothing is applied */
    FAULT_COMMIT_APPLIED = 8, /* although everything is applied */
    FAULT_REPAIR = 16,
    FAULT_READ = 32,
    FAULT_NO_POWER = FAULT_WRITE | FAULT_SYNC | FAULT_COMMIT | FAULT_REPAIR,
};

struct row {
    struct writer key;
    struct writer value;
    enum table table;
    bool is_prefix; /* the removal is of all keys that start so */
    bool is_removal;
};

struct rows {
    size_t count;
    struct row all[FAKE_ROWS_MAX];
};

struct fake_disk {
    struct disk disk;
    unsigned faults;      /* enum fault */
    unsigned compactions; /* that a real disk would have made */
    bool needs_repair;
    uint8_t debt[24];
    size_t receipts_bytes;
    uint8_t receipts[MIB];
    struct rows tables[TABLE_COUNT]; /* in key order */
    struct rows staged;
    uint32_t broken_drives; /* each becomes unavailable at its next use; never all */
    bool hangs;             /* their reads then get stuck */
    bool has_lost_writes;
    VECTOR(struct extent_io) stuck_reads;
    /* The drives share a file system. */
    uint64_t room_pages;                 /* 0: it is not measured */
    uint64_t table_bytes;                /* that it reports */
    bool withholds_holes;                /* discarded pages do not come free */
    uint64_t withheld_pages;             /* those, until the test returns them */
    uint64_t end_pages[FAKE_DRIVES_MAX]; /* of all that was ever written */
    uint64_t used_pages;                 /* written and not discarded */
    bool used[FAKE_PAGES_MAX];
    bool unsynced[FAKE_PAGES_MAX];
    uint8_t pages[FAKE_PAGES_MAX][PAGE_BYTES];
    uint8_t durable_pages[FAKE_PAGES_MAX][PAGE_BYTES];
};

/* For an all-zero disk. */
void fake_disk_init(struct fake_disk *fake);
/* Before the store is opened. */
void fake_disk_add_drives(struct fake_disk *fake, unsigned total);
/* Ends the stuck reads, which write to their RAM, and lets the broken drives be revived. */
void fake_disk_mend_drives(struct fake_disk *fake);
/* Lets a random share of the unsynced sectors reach the drive. */
void fake_disk_tear(struct fake_disk *fake);
/* Loses what is staged or unsynced, and ends all faults. Broken drives are then absent. */
void fake_disk_cut_power(struct fake_disk *fake);

#endif
