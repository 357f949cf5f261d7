/* The real executor. */
#include "storage/workers.h"

#include "base/system.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define THREADS_PER_KIND_MAX 32

STAILQ_HEAD(job_queue, job);

struct crew {
    struct workers *workers;
    struct job_queue waiting;
    pthread_cond_t wakeup;
    unsigned thread_count;
    pthread_t threads[THREADS_PER_KIND_MAX];
};

struct workers {
    struct executor executor;
    pthread_mutex_t mutex;
    struct crew crews[JOB_KINDS];
    struct job_queue finished;
    int finished_fd;
    bool stopping;
};

static void *crew_run(void *argument)
{
    struct crew *crew = argument;
    struct workers *workers = crew->workers;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        struct job *job = STAILQ_FIRST(&crew->waiting);
        if (!job) {
            pthread_cond_wait(&crew->wakeup, &workers->mutex);
            continue;
        }
        STAILQ_REMOVE_HEAD(&crew->waiting, link);
        pthread_mutex_unlock(&workers->mutex);
        job->work(job);
        pthread_mutex_lock(&workers->mutex);
        if (STAILQ_EMPTY(&workers->finished))
            eventfd_raise(workers->finished_fd);
        STAILQ_INSERT_TAIL(&workers->finished, job, link);
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

static void submit(struct executor *executor, struct job *job)
{
    struct workers *workers = CONTAINER_OF(executor, struct workers, executor);
    struct crew *crew = &workers->crews[job->kind];
    pthread_mutex_lock(&workers->mutex);
    STAILQ_INSERT_TAIL(&crew->waiting, job, link);
    pthread_mutex_unlock(&workers->mutex);
    pthread_cond_signal(&crew->wakeup);
}

static bool crew_start(struct crew *crew, const char *name, unsigned threads)
{
    while (crew->thread_count < MIN(threads, THREADS_PER_KIND_MAX)) {
        if (!thread_start(&crew->threads[crew->thread_count], name, crew_run, crew))
            return false;
        crew->thread_count++;
    }
    return true;
}

enum cairn_status workers_start(struct workers **started, struct error *error)
{
    struct workers *workers = calloc(1, sizeof *workers);
    if (!workers)
        return FAIL_NO_MEMORY(error);
    workers->executor.submit = submit;
    pthread_mutex_init(&workers->mutex, NULL);
    STAILQ_INIT(&workers->finished);
    for (size_t i = 0; i < JOB_KINDS; i++) {
        workers->crews[i].workers = workers;
        STAILQ_INIT(&workers->crews[i].waiting);
        pthread_cond_init(&workers->crews[i].wakeup, NULL);
    }
    workers->finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* These threads mostly wait for the drive, which needs several requests to be busy. */
    unsigned threads = MAX(4, core_count() / 4);
    if (workers->finished_fd < 0 || !crew_start(&workers->crews[JOB_READ], "cairn-read", threads) ||
        !crew_start(&workers->crews[JOB_WRITE], "cairn-write", threads) ||
        !crew_start(&workers->crews[JOB_COMMIT], "cairn-commit", 1)) {
        error_set(error, "start the disk threads: %m");
        workers_stop(workers);
        return CAIRN_SYSTEM_ERROR;
    }
    *started = workers;
    return CAIRN_OK;
}

void workers_stop(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->mutex);
    workers->stopping = true;
    pthread_mutex_unlock(&workers->mutex);
    for (struct crew *crew = workers->crews; crew < workers->crews + JOB_KINDS; crew++) {
        pthread_cond_broadcast(&crew->wakeup);
        for (unsigned i = 0; i < crew->thread_count; i++)
            pthread_join(crew->threads[i], NULL);
    }
    if (workers->finished_fd >= 0)
        close(workers->finished_fd);
    free(workers);
}

struct executor *workers_executor(struct workers *workers)
{
    return &workers->executor;
}

int workers_fd(const struct workers *workers)
{
    return workers->finished_fd;
}

void workers_collect(struct workers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    struct job *job = STAILQ_FIRST(&workers->finished);
    STAILQ_INIT(&workers->finished);
    eventfd_clear(workers->finished_fd);
    pthread_mutex_unlock(&workers->mutex);
    for (struct job *next; job; job = next) {
        next = STAILQ_NEXT(job, link);
        job->done(job);
    }
}
