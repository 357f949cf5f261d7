/* A try is a read job, since a failing drive may take long to answer and commits must go on. */
#include "storage/disk/drive_retries.h"

#define RETRY_NS NS_PER_S
/* A drive that passes its try and soon fails again is left alone for twice as long each time. */
#define PAUSE_NS_MAX (32 * NS_PER_S)
#define SOON_NS (5 * NS_PER_S)

static void try_work(struct job *job)
{
    struct drive_retries *retries = CONTAINER_OF(job, struct drive_retries, job);
    retries->disk->revive(retries->disk, retries->drive);
}

static void try_done(struct job *job)
{
    struct drive_retries *retries = CONTAINER_OF(job, struct drive_retries, job);
    retries->is_running = false;
    retries->has_just_ended = true;
}

static void note_failure(struct drive_retries *retries, unsigned drive, uint64_t now_ns)
{
    uint64_t pause_ns = retries->pause_ns[drive];
    bool is_soon = pause_ns > 0 && now_ns < retries->due_ns[drive] + SOON_NS;
    retries->pause_ns[drive] = is_soon ? MIN(2 * pause_ns, PAUSE_NS_MAX) : RETRY_NS;
    retries->due_ns[drive] = now_ns + retries->pause_ns[drive];
}

uint64_t drive_retries_run(struct drive_retries *retries, struct index *index,
                           struct disk_space *space, uint64_t now_ns)
{
    const struct store_config *config = index->config;
    if (!config_has_disk(config))
        return NEVER_NS;
    uint32_t unavailable = config->disk->unavailable_drives;
    FOR_EACH_DRIVE (i, unavailable & ~index->unavailable_drives)
        note_failure(retries, i, now_ns);
    if (index->unavailable_drives != unavailable)
        removal_feeds_end(&index->keyspaces.removal_feeds);
    index->unavailable_drives = unavailable;
    space->available_drives = config->disk->drives & ~unavailable;
    if (!unavailable || retries->is_running)
        return NEVER_NS;
    /* A stop waits for a turn without jobs. */
    if (retries->has_just_ended) {
        retries->has_just_ended = false;
        return now_ns + NS_PER_MS;
    }
    unsigned next = (unsigned)__builtin_ctz(unavailable);
    FOR_EACH_DRIVE (i, unavailable)
        next = retries->due_ns[i] < retries->due_ns[next] ? i : next;
    if (retries->due_ns[next] > now_ns)
        return retries->due_ns[next];
    retries->due_ns[next] = now_ns + RETRY_NS;
    retries->job = (struct job){.kind = JOB_READ, .work = try_work, .done = try_done};
    retries->is_running = true;
    retries->drive = next;
    retries->disk = config->disk;
    config->executor->submit(config->executor, &retries->job);
    return NEVER_NS;
}
