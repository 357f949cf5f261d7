/* Orders and resumes the jobs of keyspaces, and tells their waiters. */
#include "storage/ops/keyspace_jobs.h"

#include "storage/ops/flush.h"

enum cairn_status keyspace_jobs_admit(const struct keyspace *keyspace, struct scope scope,
                                      struct error *error)
{
    if (scope.kind > CAIRN_SCOPE_TO)
        return FAIL(error, CAIRN_UNSUPPORTED, "unknown scope %u", scope.kind);
    if (scope.kind != CAIRN_SCOPE_LAYOUT && !hash_length_is_valid(scope.hash.bytes))
        return FAIL(error, CAIRN_WRONG_KEY, "a boundary's hash has 8 to 64 bytes");
    return keyspace_jobs_admit_tenant(keyspace->info.tenant, error);
}

enum cairn_status keyspace_jobs_admit_tenant(const struct tenant *tenant, struct error *error)
{
    if (tenant->job_count >= TENANT_JOBS_MAX)
        return FAIL(error, CAIRN_LIMIT, "the tenant has its limit of %d purges and pins under way",
                    TENANT_JOBS_MAX);
    return CAIRN_OK;
}

void keyspace_jobs_add(struct keyspace_jobs *jobs, struct keyspace_job *job,
                       struct keyspace *keyspace, struct scope scope, struct flush_waiter *waiter)
{
    job->jobs = jobs;
    job->disk = jobs->disk;
    job->walk.index = jobs->disk->index;
    job->keyspace = keyspace;
    job->scope = scope;
    job->scope.hash.data = job->hash;
    if (scope.kind != CAIRN_SCOPE_LAYOUT)
        memcpy(job->hash, scope.hash.data, scope.hash.bytes);
    job->waiter = waiter;
    if (waiter) {
        waiter->job = job;
        waiter->tally = job->tally;
    }
    job->number = keyspace->queued_jobs++;
    keyspace->info.tenant->job_count++;
    TAILQ_INSERT_TAIL(&jobs->list, job, link);
    scheduler_add(jobs->scheduler, &jobs->turn);
}

void keyspace_job_detach(struct keyspace_job *job)
{
    job->waiter->tally = job->tally;
    job->waiter->job = NULL;
    job->waiter = NULL;
}

static void tell_waiter(struct keyspace_job *job)
{
    struct flush_waiter *waiter = job->waiter;
    keyspace_job_detach(job);
    waiter->outcome = job->status;
    waiter->error = job->error;
    if (job->answer == AFTER_FLUSH && !job->keyspace->is_retired)
        flush_begin(job->disk, job->keyspace, waiter);
    else
        flush_await_commit(job->disk, waiter);
    if (job->answer == AFTER_JOB)
        waiter->status = job->status;
    if (waiter->applied)
        waiter->applied(waiter);
}

static void finish(struct keyspace_job *job)
{
    assert(!job->walk.next);
    job->keyspace->finished_jobs++;
    job->keyspace->info.tenant->job_count--;
    if (job->waiter)
        tell_waiter(job);
    free(job);
}

static bool may_work(const struct keyspace_jobs *jobs)
{
    return !TAILQ_EMPTY(&jobs->list) && !commit_queue_has_backlog(&jobs->disk->commits);
}

static void take_turn(struct resumable *turn, struct scheduler *scheduler)
{
    struct keyspace_jobs *jobs = CONTAINER_OF(turn, struct keyspace_jobs, turn);
    while (scheduler_has_budget(scheduler) && may_work(jobs)) {
        struct keyspace_job *job = TAILQ_FIRST(&jobs->list);
        bool is_due = job->number == job->keyspace->finished_jobs;
        if (is_due)
            job->step(job);
        scheduler_spend(scheduler, 1);
        if (job->step && is_due && scheduler_has_budget(scheduler))
            continue;
        TAILQ_REMOVE(&jobs->list, job, link);
        assert(TAILQ_FIRST(&jobs->list) != job); /* for the static analyzer */
        if (job->step)
            TAILQ_INSERT_TAIL(&jobs->list, job, link);
        else
            finish(job);
    }
}

void keyspace_jobs_init(struct keyspace_jobs *jobs, struct disk_tier *disk,
                        struct scheduler *scheduler)
{
    *jobs = (struct keyspace_jobs){.disk = disk, .scheduler = scheduler, .turn.step = take_turn};
    TAILQ_INIT(&jobs->list);
}

void keyspace_jobs_run(struct keyspace_jobs *jobs)
{
    if (may_work(jobs))
        scheduler_add(jobs->scheduler, &jobs->turn);
    struct keyspaces *keyspaces = &jobs->disk->index->keyspaces;
    for (struct keyspace *keyspace = TAILQ_FIRST(&keyspaces->retired), *next; keyspace;
         keyspace = next) {
        next = TAILQ_NEXT(keyspace, in_store);
        if (!keyspace_has_jobs(keyspace) && keyspace->claim_count + keyspace->tree.node_count == 0)
            keyspace_destroy(keyspaces, keyspace);
    }
}
