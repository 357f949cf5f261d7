/* How the real disk is opened, and what it found. */
#ifndef CAIRN_STORAGE_BACKEND_DISK_OPTIONS_H
#define CAIRN_STORAGE_BACKEND_DISK_OPTIONS_H

#include "storage/environment.h"

/* The paths must outlive the disk. */
struct disk_options {
    const char *path;
    uint64_t limit_bytes;
    const char *const *extent_paths;  /* further drives */
    size_t extent_path_count;         /* below DRIVES_MAX */
    const char *const *forgotten_ids; /* in hex: drives that are given up */
    size_t forgotten_id_count;
    bool avoid_io_uring;
    uint32_t drive_timeout_ms; /* one of several that is silent so long has failed; 0: never */
    warn_fn *warn;             /* is told of damage, on any thread; may be NULL */
    bool is_read_only;         /* then damage is not repaired, and nothing may be committed */
};

struct disk_traits {
    unsigned drive_count;
    bool has_io_uring;
    const char *buffered_path; /* of a drive that refuses direct I/O, or NULL */
};

#endif
