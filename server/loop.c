/* An event loop with a mailbox. */
#include "server/loop.h"

#include "base/system.h"

#include <sys/eventfd.h>
#include <unistd.h>

static _Thread_local const struct loop *own_loop;

static void on_wakeup(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct loop *loop = argument;
    pthread_mutex_lock(&loop->mutex);
    eventfd_clear(fd);
    loop->is_woken = false;
    pthread_mutex_unlock(&loop->mutex);
}

bool loop_open(struct loop *loop)
{
    *loop = (struct loop){.base = event_base_new(), .mutex = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&loop->mailbox);
    if (!loop->base)
        return false;
    loop->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->wakeup = event_new(loop->base, loop->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, loop);
    return loop->wakeup_fd >= 0 && loop->wakeup && event_add(loop->wakeup, NULL) == 0;
}

static void *run_thread(void *argument)
{
    struct loop *loop = argument;
    while (!loop->stopped) {
        if (!loop_run_tasks(loop))
            loop_wait(loop);
    }
    return NULL;
}

bool loop_start_thread(struct loop *loop, const char *name)
{
    loop->has_thread = thread_start(&loop->thread, name, run_thread, loop);
    return loop->has_thread;
}

static void stop(struct task *task)
{
    CONTAINER_OF(task, struct loop, stop)->stopped = true;
}

void loop_stop_thread(struct loop *loop)
{
    if (!loop->has_thread)
        return;
    loop_post(loop, &loop->stop, stop);
    pthread_join(loop->thread, NULL);
    loop->has_thread = false;
}

void loop_close(struct loop *loop)
{
    if (!loop->base)
        return;
    loop_stop_thread(loop);
    if (loop->wakeup)
        event_free(loop->wakeup);
    if (loop->wakeup_fd >= 0)
        close(loop->wakeup_fd);
    event_base_free(loop->base);
    loop->base = NULL;
}

void loop_post(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    task->run = run;
    pthread_mutex_lock(&loop->mutex);
    STAILQ_INSERT_TAIL(&loop->mailbox, task, link);
    bool must_wake = loop != own_loop && !loop->is_woken;
    loop->is_woken |= must_wake;
    pthread_mutex_unlock(&loop->mutex);
    if (must_wake)
        eventfd_raise(loop->wakeup_fd);
}

void loop_wait(struct loop *loop)
{
    event_base_loop(loop->base, EVLOOP_ONCE);
}

bool loop_run_tasks(struct loop *loop)
{
    own_loop = loop;
    pthread_mutex_lock(&loop->mutex);
    struct task *task = STAILQ_FIRST(&loop->mailbox);
    STAILQ_INIT(&loop->mailbox);
    pthread_mutex_unlock(&loop->mutex);
    bool any = task != NULL;
    for (struct task *next; task; task = next) {
        next = STAILQ_NEXT(task, link);
        task->run(task);
    }
    return any;
}

struct timeval timeval_from_ms(uint64_t ms)
{
    return (struct timeval){(time_t)(ms / 1000), (suseconds_t)(ms % 1000 * 1000)};
}
