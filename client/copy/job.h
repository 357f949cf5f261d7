/* What all steps of one drain or copy share: its time, its rate and its progress. One thread. */
#ifndef CAIRN_CLIENT_COPY_JOB_H
#define CAIRN_CLIENT_COPY_JOB_H

#include "client/api/client.h"
#include "client/copy/copy.h"

struct copy_job {
    const struct copy_settings *settings;
    struct copy_progress *progress;
    struct error *error;
    uint64_t started_ns;
    uint64_t deadline_ns;   /* of the present phase */
    uint64_t paid_until_ns; /* when the bytes so far will have kept to the rate */
    uint64_t charged_bytes; /* what all copies have taken of their targets' room */
};

struct copy_job job_create(const struct copy_settings *settings, struct copy_progress *progress,
                           struct error *error);
/* Reports the progress. CAIRN_CANCELLED after an interrupt, and CAIRN_LATE past the deadline. */
enum cairn_status job_check(struct copy_job *job);
/* These two wait, and end like job_check(). The second waits until it may move so many bytes. */
enum cairn_status job_sleep(struct copy_job *job, uint64_t until_ns);
enum cairn_status job_pace(struct copy_job *job, uint64_t bytes);

/* A call that ends with the client's timeout, at the job's deadline, or at an interrupt. */
struct call job_call(const struct copy_job *job, struct cairn_client *client);
/* Passes the call's status on, and takes its error. The job's own end goes before the call's. */
enum cairn_status job_end_call(struct copy_job *job, const struct call *call,
                               enum cairn_status status);

/* Whether a later try may well succeed: a server is absent, or its disk is failing. */
bool status_is_transient(enum cairn_status status);

#endif
