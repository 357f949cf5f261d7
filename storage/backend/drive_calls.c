/* Runs the calls on each drive's own threads, and gives up those that hang. */
#include "storage/backend/drive_calls.h"

#include "base/clock.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdlib.h>

#define THREADS_MAX 32 /* for each drive; they start on demand */
/* A wait counts ticks, since the clock also runs while the whole process is stopped. */
#define TICK_MS 250

void drive_calls_open(struct drive_calls *calls, struct disk *disk,
                      const struct disk_options *options)
{
    calls->disk = disk;
    calls->warn = options->warn;
    calls->timeout_ms = options->drive_timeout_ms;
    pthread_mutex_init(&calls->mutex, NULL);
    for (unsigned i = 0; i < DRIVES_MAX; i++)
        thread_pool_init(&calls->threads[i], "cairn-drive", THREADS_MAX);
}

void drive_calls_close(struct drive_calls *calls)
{
    for (unsigned i = 0; calls->disk && i < DRIVES_MAX; i++)
        thread_pool_stop(&calls->threads[i]);
}

/* ---- Unavailable drives ---- */

void drive_calls_report(const struct drive_calls *calls, unsigned drive, struct error news)
{
    const struct drive_name *name = &calls->disk->drive_names[drive];
    const char *path = name->path;
    error_prefix(&news, "drive %u (%s, id %016" PRIx64 ")", drive, path ? path : "no --extent-dir",
                 name->id);
    if (calls->warn)
        calls->warn(news.text);
}

/* Under the mutex. False for the last drive. */
static bool take_down(struct drive_calls *calls, unsigned drive, const struct error *cause)
{
    uint32_t available = disk_available_drives(calls->disk);
    if (available == drive_bit(drive))
        return false;
    if (available & drive_bit(drive)) {
        calls->has_lost_writes = true;
        calls->disk->unavailable_drives |= drive_bit(drive);
        struct error news;
        error_set(&news, "unavailable, so its objects miss until it is back: %s", cause->text);
        drive_calls_report(calls, drive, news);
    }
    return true;
}

enum cairn_status drive_calls_take_down(struct drive_calls *calls, unsigned drive,
                                        const struct error *cause)
{
    pthread_mutex_lock(&calls->mutex);
    bool is_down = take_down(calls, drive, cause);
    pthread_mutex_unlock(&calls->mutex);
    return is_down ? CAIRN_AGAIN : CAIRN_DISK_ERROR;
}

bool drive_calls_take_loss(struct drive_calls *calls)
{
    pthread_mutex_lock(&calls->mutex);
    bool has_lost = calls->has_lost_writes;
    calls->has_lost_writes = false;
    pthread_mutex_unlock(&calls->mutex);
    return has_lost;
}

static bool is_available(const struct drive_call *call)
{
    return disk_available_drives(call->calls->disk) & drive_bit(call->drive);
}

/* ---- The call's side ---- */

/* A call counts as a user before it looks, so a revival cannot close the files under it. */
void drive_call_run_here(struct drive_calls *calls, struct drive_call *call)
{
    call->calls = calls;
    uint32_t others = calls->users[call->drive]++;
    bool may_run = call->is_revival ? others == 0 && !is_available(call) : is_available(call);
    call->status =
        may_run ? call->work(call) : FAIL(&call->error, CAIRN_AGAIN, "its drive is unavailable");
    calls->users[call->drive]--;
}

static void run_task(struct pool_task *task)
{
    struct drive_call *call = CONTAINER_OF(task, struct drive_call, task);
    struct drive_calls *calls = call->calls;
    pthread_mutex_lock(&calls->mutex);
    call->state = call->state == CALL_QUEUED ? CALL_RUNNING : call->state;
    bool is_wanted = call->state == CALL_RUNNING;
    pthread_mutex_unlock(&calls->mutex);
    if (is_wanted)
        drive_call_run_here(calls, call);
    pthread_mutex_lock(&calls->mutex);
    if (call->state == CALL_STUCK) {
        if (--calls->stuck_counts[call->drive] == 0)
            calls->disk->stuck_drives &= ~drive_bit(call->drive);
        free(call);
    } else {
        call->state = CALL_ENDED;
        if (call->waiter)
            pthread_cond_signal(call->waiter);
    }
    pthread_mutex_unlock(&calls->mutex);
}

void drive_call_advance(struct drive_call *call, uint64_t amount)
{
    pthread_mutex_lock(&call->calls->mutex);
    call->progress += amount;
    if (call->waiter)
        pthread_cond_signal(call->waiter);
    pthread_mutex_unlock(&call->calls->mutex);
}

/* ---- The caller's side ---- */

void drive_call_start(struct drive_calls *calls, struct drive_call *call)
{
    call->calls = calls;
    call->task = (struct pool_task){.run = run_task};
    if (call->is_revival ? calls->disk->stuck_drives & drive_bit(call->drive)
                         : !is_available(call)) {
        call->status = FAIL(&call->error, CAIRN_AGAIN, "its drive is unavailable");
        call->state = CALL_ENDED;
    } else if (!thread_pool_submit(&calls->threads[call->drive], &call->task)) {
        call->status = FAIL(&call->error, CAIRN_NO_MEMORY, "start a thread: %m");
        call->state = CALL_ENDED;
    }
}

/* Under the mutex. The last drive is waited for, since there is no other to go on with. */
static void give_up(struct drive_call *call, uint64_t idle_ms)
{
    struct drive_calls *calls = call->calls;
    /* A revival makes the drive available before its call ends. */
    if (calls->timeout_ms == 0 ||
        (is_available(call) && (call->is_revival || idle_ms < calls->timeout_ms)))
        return;
    struct error cause;
    error_set(&cause, "it has not answered for %g s", calls->timeout_ms / 1e3);
    if (!take_down(calls, call->drive, &cause))
        return;
    call->state = CALL_STUCK;
    calls->stuck_counts[call->drive]++;
    calls->disk->stuck_drives |= drive_bit(call->drive);
}

enum call_outcome drive_call_wait(struct drive_call *call, uint64_t wanted, uint64_t *progress)
{
    struct drive_calls *calls = call->calls;
    pthread_cond_t has_news;
    cond_init_monotonic(&has_news);
    pthread_mutex_lock(&calls->mutex);
    call->waiter = &has_news;
    for (uint64_t idle_ms = 0; call->state < CALL_STUCK && call->progress < wanted;) {
        uint64_t before = call->progress;
        bool is_woken =
            cond_wait_until(&has_news, &calls->mutex, monotonic_ns() + TICK_MS * NS_PER_MS);
        if (call->progress != before || call->state == CALL_ENDED)
            idle_ms = 0;
        else if (!is_woken)
            give_up(call, idle_ms += TICK_MS);
    }
    call->waiter = NULL;
    *progress = call->progress;
    enum call_outcome outcome = call->state == CALL_STUCK   ? CALL_IS_GIVEN_UP
                                : call->state == CALL_ENDED ? CALL_HAS_ENDED
                                                            : CALL_HAS_ADVANCED;
    pthread_mutex_unlock(&calls->mutex);
    pthread_cond_destroy(&has_news);
    return outcome;
}

enum cairn_status drive_call_run(struct drive_calls *calls, struct drive_call *call, size_t bytes)
{
    /* Without memory, a sync that may hang is better than none. */
    struct drive_call *copy = calls->timeout_ms > 0 ? malloc(bytes) : NULL;
    if (!copy) {
        drive_call_run_here(calls, call);
        return call->status;
    }
    memcpy(copy, call, bytes);
    drive_call_start(calls, copy);
    if (drive_call_wait(copy, UINT64_MAX, &(uint64_t){0}) == CALL_IS_GIVEN_UP)
        return call->status = FAIL(&call->error, CAIRN_AGAIN, "its drive is unavailable");
    memcpy(call, copy, bytes);
    free(copy);
    return call->status;
}
