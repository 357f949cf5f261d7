/* Completion queues. */
#include "client/queue.h"

#include "base/clock.h"
#include "base/system.h"
#include "client/client.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define QUEUE_CALLS_MAX 65536

struct queued_call {
    uint64_t id; /* first, so that the tree can be searched with a bare id */
    struct errand errand;
    work_fn *work;
    atomic_bool cancelled;
    enum cairn_status status;
    TAILQ_ENTRY(queued_call) link;
    _Alignas(max_align_t) char arguments[];
};

struct cairn_queue {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pid_t process;
    int fd;
    void *running_by_id;
    TAILQ_HEAD(, queued_call) running;
    TAILQ_HEAD(, queued_call) completed;
    size_t count; /* of both */
};

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

enum cairn_status cairn_queue_create(struct cairn_queue **created)
{
    struct cairn_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return FAIL_NO_MEMORY(last_error());
    *queue = (struct cairn_queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, getpid(),
                                  eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    TAILQ_INIT(&queue->running);
    TAILQ_INIT(&queue->completed);
    if (queue->fd < 0) {
        error_set(last_error(), "create a queue: %m");
        free(queue);
        return CAIRN_SYSTEM_ERROR;
    }
    *created = queue;
    return CAIRN_OK;
}

void cairn_queue_destroy(struct cairn_queue *queue)
{
    if (!queue || queue->process != getpid())
        return;
    pthread_mutex_lock(&queue->mutex);
    struct queued_call *queued;
    TAILQ_FOREACH (queued, &queue->running, link)
        queued->cancelled = true;
    while (!TAILQ_EMPTY(&queue->running))
        pthread_cond_wait(&queue->changed, &queue->mutex);
    pthread_mutex_unlock(&queue->mutex);
    for (queued = TAILQ_FIRST(&queue->completed); queued;) {
        struct queued_call *next = TAILQ_NEXT(queued, link);
        free(queued);
        queued = next;
    }
    close(queue->fd);
    free(queue);
}

int cairn_queue_fd(const struct cairn_queue *queue)
{
    return queue->fd;
}

static enum cairn_status check_queue(const struct cairn_queue *queue, struct error *error)
{
    if (!queue || queue->process != getpid())
        return FAIL(error, CAIRN_INVALID, "the queue is NULL, or from before a fork");
    return CAIRN_OK;
}

enum cairn_status cairn_queue_next(struct cairn_queue *queue, int32_t timeout_ms,
                                   struct cairn_completion *completion)
{
    if (check_queue(queue, last_error()) != CAIRN_OK)
        return CAIRN_INVALID;
    uint64_t deadline_ns =
        timeout_ms < 0 ? NEVER_NS : monotonic_ns() + (uint64_t)timeout_ms * NS_PER_MS;
    pthread_mutex_lock(&queue->mutex);
    while (TAILQ_EMPTY(&queue->completed) && timeout_ms != 0 &&
           cond_wait_until(&queue->changed, &queue->mutex, deadline_ns))
        continue;
    struct queued_call *queued = TAILQ_FIRST(&queue->completed);
    if (queued) {
        TAILQ_REMOVE(&queue->completed, queued, link);
        queue->count--;
        if (TAILQ_EMPTY(&queue->completed))
            eventfd_clear(queue->fd);
    }
    pthread_mutex_unlock(&queue->mutex);
    if (!queued)
        return FAIL(last_error(), CAIRN_TIMEOUT, "no call has completed");
    *completion = (struct cairn_completion){queued->id, queued->status};
    memcpy(completion->message, queued->errand.call.error.text, sizeof completion->message);
    free(queued);
    return CAIRN_OK;
}

enum cairn_status cairn_queue_cancel(struct cairn_queue *queue, uint64_t id)
{
    if (check_queue(queue, last_error()) != CAIRN_OK)
        return CAIRN_INVALID;
    pthread_mutex_lock(&queue->mutex);
    struct queued_call **found = tfind(&id, &queue->running_by_id, compare_ids);
    if (found)
        (*found)->cancelled = true;
    pthread_mutex_unlock(&queue->mutex);
    return found ? CAIRN_OK : FAIL(last_error(), CAIRN_MISS, "no call %" PRIu64 " is running", id);
}

static void run_queued(struct errand *errand)
{
    struct queued_call *queued = CONTAINER_OF(errand, struct queued_call, errand);
    struct cairn_queue *queue = errand->call.options.queue;
    queued->status = call_perform(&errand->call, queued->work, queued->arguments);
    pthread_mutex_lock(&queue->mutex);
    tdelete(queued, &queue->running_by_id, compare_ids);
    TAILQ_REMOVE(&queue->running, queued, link);
    if (TAILQ_EMPTY(&queue->completed))
        eventfd_raise(queue->fd);
    TAILQ_INSERT_TAIL(&queue->completed, queued, link);
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->mutex);
}

static enum cairn_status enter(struct cairn_queue *queue, struct queued_call *queued,
                               struct error *error)
{
    if (queue->count >= QUEUE_CALLS_MAX)
        return FAIL(error, CAIRN_LIMIT, "the queue has its limit of %d calls", QUEUE_CALLS_MAX);
    struct queued_call **entered = tsearch(queued, &queue->running_by_id, compare_ids);
    if (!entered)
        return FAIL_NO_MEMORY(error);
    if (*entered != queued)
        return FAIL(error, CAIRN_INVALID, "call %" PRIu64 " is still running", queued->id);
    if (!executor_submit(&queued->errand.call.client->executor, &queued->errand)) {
        error_set(error, "start a thread: %m");
        tdelete(queued, &queue->running_by_id, compare_ids);
        return CAIRN_SYSTEM_ERROR;
    }
    TAILQ_INSERT_TAIL(&queue->running, queued, link);
    queue->count++;
    return CAIRN_PENDING;
}

enum cairn_status queue_submit(struct call *call, work_fn *work, const void *arguments,
                               size_t argument_bytes)
{
    struct cairn_queue *queue = call->options.queue;
    if (check_queue(queue, &call->error) != CAIRN_OK)
        return CAIRN_INVALID;
    struct queued_call *queued = malloc(sizeof *queued + argument_bytes);
    if (!queued)
        return FAIL_NO_MEMORY(&call->error);
    *queued = (struct queued_call){call->options.id, {*call, run_queued}, work};
    queued->errand.call.cancelled = &queued->cancelled;
    memcpy(queued->arguments, arguments, argument_bytes);
    pthread_mutex_lock(&queue->mutex);
    enum cairn_status status = enter(queue, queued, &call->error);
    pthread_mutex_unlock(&queue->mutex);
    if (status != CAIRN_PENDING)
        free(queued);
    return status;
}
