/*
 * The extent files of all drives, and the I/O on them. Safe on any thread once they are open.
 *
 * A drive that fails or hangs becomes *unavailable*, unless it is the last. Nothing but
 * drives_revive() then touches its files, once their last user has left.
 */
#ifndef CAIRN_STORAGE_BACKEND_DRIVES_H
#define CAIRN_STORAGE_BACKEND_DRIVES_H

#include "base/vector.h"
#include "storage/backend/directory_watch.h"
#include "storage/backend/drive_calls.h"
#include "storage/backend/drive_ids.h"
#include "storage/backend/extent_file.h"

struct hole {
    uint64_t offset;
    uint64_t bytes;
};

typedef VECTOR(struct hole) hole_vector;

struct drive_state {
    pthread_mutex_t syncing; /* only one sync hears of an error, and must act on it first */
    hole_vector owed_holes;  /* under the calls' mutex: to be punched when it is back */
    uint64_t least_bytes;    /* while it is unavailable: a shorter extent file was cut */
    atomic_bool cannot_punch;
};

/* The arrays go by the drives' numbers. */
struct drives {
    struct disk *disk; /* has the drives' names, and which are unavailable */
    struct disk_options options;
    struct drive_directory directories[DRIVES_MAX];
    struct directory_watch watches[DRIVES_MAX];
    struct extent_file files[DRIVES_MAX]; /* all zeros for one that is not open */
    struct drive_state states[DRIVES_MAX];
    struct drive_calls calls;
    uint64_t reserve_bytes;
    bool has_io_uring;
    pthread_key_t own_uring; /* each thread makes one when it first needs it */
};

/* They start as all zeros. `directory` is the store's, which is drive 0. Writes leave
 * `reserve_bytes` of each drive free. Describes them in `disk`. Close them even if this fails. */
enum cairn_status drives_open(struct drives *drives, struct disk *disk,
                              const struct disk_options *options, int directory,
                              uint64_t reserve_bytes, struct disk_traits *traits,
                              struct error *error);
/* After the other threads that used them have ended. */
void drives_close(struct drives *drives);

/* For one thread at a time. The first fails if a directory or a file in it, other than the index,
 * was removed or replaced. The second makes those anew, and notes each emptied drive in `lost`. */
enum cairn_status drives_check(struct drives *drives, struct error *error);
enum cairn_status drives_restore(struct drives *drives, uint32_t *lost, struct error *error);

/* As the calls of `struct disk`. */
enum cairn_status drives_move(struct drives *drives, struct extent_run *run, struct error *error);
enum cairn_status drives_sync(struct drives *drives, struct error *error);
void drives_discard(struct drives *drives, uint64_t offset, uint64_t bytes);
void drives_measure(struct drives *drives, struct disk_room *room);
void drives_revive(struct drives *drives, unsigned drive);

#endif
