/* The time, the rate and the progress of a drain or copy. */
#include "client/copy/job.h"

#include "base/clock.h"

/* Time that a slow step has lost is made up for, up to this much. */
#define BURST_MS 100

struct copy_job job_create(const struct copy_settings *settings, struct copy_progress *progress,
                           struct error *error)
{
    uint64_t now_ns = monotonic_ns();
    *progress = (struct copy_progress){0};
    return (struct copy_job){.settings = settings,
                             .progress = progress,
                             .error = error,
                             .started_ns = now_ns,
                             .deadline_ns = NEVER_NS,
                             .paid_until_ns = now_ns};
}

enum cairn_status job_check(struct copy_job *job)
{
    uint64_t now_ns = monotonic_ns();
    job->progress->elapsed_ms = (now_ns - job->started_ns) / NS_PER_MS;
    job->settings->report(job->progress);
    if (*job->settings->is_interrupted)
        return FAIL(job->error, CAIRN_CANCELLED, "interrupted");
    return now_ns < job->deadline_ns ? CAIRN_OK : FAIL(job->error, CAIRN_LATE, "the time is up");
}

enum cairn_status job_sleep(struct copy_job *job, uint64_t until_ns)
{
    enum cairn_status status;
    while ((status = job_check(job)) == CAIRN_OK && ms_until(until_ns) > 0)
        sleep_ms((uint64_t)MIN(WAIT_STEP_MS, ms_until(until_ns)));
    return status;
}

enum cairn_status job_pace(struct copy_job *job, uint64_t bytes)
{
    double seconds = (double)bytes / (double)job->settings->bytes_per_s;
    job->paid_until_ns = MAX(job->paid_until_ns, monotonic_ns() - BURST_MS * NS_PER_MS) +
                         (uint64_t)(seconds * (double)NS_PER_S);
    return job_sleep(job, job->paid_until_ns);
}

struct call job_call(const struct copy_job *job, struct cairn_client *client)
{
    uint32_t timeout_ms = client->context.config.timeout_ms;
    return (struct call){.backend = client->backend,
                         .options = {.flags = CAIRN_NO_USE, .timeout_ms = timeout_ms},
                         .deadline_ns =
                             MIN(job->deadline_ns, monotonic_ns() + timeout_ms * NS_PER_MS),
                         .is_hurried = job->deadline_ns != NEVER_NS,
                         .is_shut_down = &client->backend->is_shut_down,
                         .cancelled = job->settings->is_interrupted,
                         .liveness = client->backend->liveness};
}

enum cairn_status job_end_call(struct copy_job *job, const struct call *call,
                               enum cairn_status status)
{
    if (status == CAIRN_OK)
        return status;
    *job->error = call->error;
    enum cairn_status own = job_check(job);
    return own == CAIRN_OK ? status : own;
}

bool status_is_transient(enum cairn_status status)
{
    return status == CAIRN_UNAVAILABLE || status == CAIRN_TIMEOUT || status == CAIRN_DISK_ERROR;
}
