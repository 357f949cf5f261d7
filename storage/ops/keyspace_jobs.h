/*
 * The jobs that walk a keyspace's tree: purges, pins and unpins. Those of one keyspace run one
 * after another, and those of different keyspaces take turns. Together they are one job of the
 * scheduler, and they pause while the commit queue has a backlog. A job runs to its end even if
 * nobody waits for it any more. Store thread only.
 */
#ifndef CAIRN_STORAGE_OPS_KEYSPACE_JOBS_H
#define CAIRN_STORAGE_OPS_KEYSPACE_JOBS_H

#include "storage/disk/disk_tier.h"
#include "storage/index/scope_walk.h"

struct keyspace_job;
typedef void job_step_fn(struct keyspace_job *job);

/* The start of each kind's own struct. */
struct keyspace_job {
    /* Does a small piece of work, and sets the next step, or NULL at the end. */
    job_step_fn *step;
    struct keyspace_jobs *jobs;
    struct disk_tier *disk;
    struct keyspace *keyspace;
    struct scope scope;
    uint8_t hash[CAIRN_HASH_BYTES_MAX]; /* the scope's */
    struct scope_walk walk;
    struct cairn_tally tally;
    enum cairn_status status;
    struct error error;
    enum { AFTER_JOB, AFTER_COMMIT, AFTER_FLUSH } answer; /* when the waiter is done */
    struct flush_waiter *waiter;                          /* may be NULL */
    uint64_t number;                                      /* among its keyspace's */
    TAILQ_ENTRY(keyspace_job) link;
};

struct keyspace_jobs {
    struct disk_tier *disk;
    struct scheduler *scheduler;
    struct resumable turn;
    TAILQ_HEAD(, keyspace_job) list;
};

void keyspace_jobs_init(struct keyspace_jobs *jobs, struct disk_tier *disk,
                        struct scheduler *scheduler);
/* In each turn, after a commit may have started: resumes the jobs, and frees the retired keyspaces
 * that nothing uses any more. */
void keyspace_jobs_run(struct keyspace_jobs *jobs);

/* Checks a client's scope, and its tenant's limit of jobs. */
enum cairn_status keyspace_jobs_admit(const struct keyspace *keyspace, struct scope scope,
                                      struct error *error);
enum cairn_status keyspace_jobs_admit_tenant(const struct tenant *tenant, struct error *error);
/* Queues a job from malloc(), whose `step` is set, and takes it over. */
void keyspace_jobs_add(struct keyspace_jobs *jobs, struct keyspace_job *job,
                       struct keyspace *keyspace, struct scope scope, struct flush_waiter *waiter);
/* The job goes on without its waiter. */
void keyspace_job_detach(struct keyspace_job *job);

/* Each step costs one unit anyway. This is for the objects that it touches. */
static inline void keyspace_job_spend(const struct keyspace_job *job, uint64_t units)
{
    scheduler_spend(job->jobs->scheduler, units);
}

#endif
