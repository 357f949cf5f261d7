/*
 * Which drives are unavailable, and the calls that use their files. Safe on any thread.
 *
 * A drive may hang without an error. So its *calls* run on its own threads, and the caller gives up
 * one that makes no progress. Such a call is *stuck*. That is safe because of three rules:
 *
 * 1. A call uses one drive, and nothing of its caller's but the pages of the pool.
 * 2. The drive is unavailable until its last stuck call has ended, and the holes that it is owed
 *    are punched after that. So a late write reaches only pages that no record points to.
 * 3. The store does not reuse the RAM of a read while its drive is in `stuck_drives`.
 */
#ifndef CAIRN_STORAGE_BACKEND_DRIVE_CALLS_H
#define CAIRN_STORAGE_BACKEND_DRIVE_CALLS_H

#include "storage/backend/disk_options.h"

#include <stdatomic.h>

/* The arrays go by the drives' numbers. */
struct drive_calls {
    struct disk *disk; /* has the drives' names, and which are unavailable or stuck */
    warn_fn *warn;
    uint32_t timeout_ms;   /* 0: no call is given up */
    pthread_mutex_t mutex; /* for the calls' progress, and for changes of a drive's state */
    bool has_lost_writes;  /* under the mutex: a drive became unavailable since the last sync */
    _Atomic uint32_t users[DRIVES_MAX]; /* calls that are using its files */
    uint32_t stuck_counts[DRIVES_MAX];
    struct thread_pool threads[DRIVES_MAX];
};

/* The first member of a struct from malloc(), which has the call's arguments and results. */
struct drive_call {
    enum cairn_status (*work)(struct drive_call *call);
    unsigned drive;
    bool is_revival; /* it is for an unavailable drive that nobody uses */
    enum cairn_status status;
    struct error error;
    /* The rest is this module's. */
    struct drive_calls *calls;
    struct pool_task task;
    enum { CALL_QUEUED, CALL_RUNNING, CALL_STUCK, CALL_ENDED } state;
    uint64_t progress;
    pthread_cond_t *waiter;
};

void drive_calls_open(struct drive_calls *calls, struct disk *disk,
                      const struct disk_options *options);
/* Waits for the stuck calls. Does nothing for all zeros. */
void drive_calls_close(struct drive_calls *calls);

/* Logs news of a drive. */
void drive_calls_report(const struct drive_calls *calls, unsigned drive, struct error news);
/* Makes the drive unavailable, and gives CAIRN_AGAIN. For the last drive it gives CAIRN_DISK_ERROR
 * instead: then the whole tier fails. */
enum cairn_status drive_calls_take_down(struct drive_calls *calls, unsigned drive,
                                        const struct error *cause);
/* Whether a drive has become unavailable since this was last asked. */
bool drive_calls_take_loss(struct drive_calls *calls);

/* Runs the call on this thread, without a timeout. Its struct may be on the stack. */
void drive_call_run_here(struct drive_calls *calls, struct drive_call *call);
/* One on an unavailable drive ends at once, with CAIRN_AGAIN. */
void drive_call_start(struct drive_calls *calls, struct drive_call *call);
/* For the call's work(). */
void drive_call_advance(struct drive_call *call, uint64_t amount);

enum call_outcome { CALL_HAS_ADVANCED, CALL_HAS_ENDED, CALL_IS_GIVEN_UP };

/*
 * Waits until the call's progress is at least `wanted`, and returns that in `progress`. The caller
 * frees a call that has ended, and must not touch one that is given up.
 */
enum call_outcome drive_call_wait(struct drive_call *call, uint64_t wanted, uint64_t *progress);
/* Runs a copy of the struct of `bytes` that begins with the call, and copies the results back. A
 * call that is given up has CAIRN_AGAIN. */
enum cairn_status drive_call_run(struct drive_calls *calls, struct drive_call *call, size_t bytes);

#endif
