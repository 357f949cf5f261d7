/* An event loop with a mailbox. Threads share state only by posting tasks to each other's loops. */
#ifndef CAIRN_SERVER_LOOP_H
#define CAIRN_SERVER_LOOP_H

#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct task {
    void (*run)(struct task *task);
    STAILQ_ENTRY(task) link;
};

struct loop {
    struct event_base *base;
    struct event *wakeup;
    int wakeup_fd;
    pthread_mutex_t mutex;
    STAILQ_HEAD(, task) mailbox;
    bool is_woken;
    /* For a loop with a thread of its own: */
    pthread_t thread;
    bool has_thread;
    bool stopped;
    struct task stop;
};

/* On failure errno has the cause, and the loop can be closed. */
bool loop_open(struct loop *loop);
bool loop_start_thread(struct loop *loop, const char *name);
/* Ends the loop's thread, after the tasks that were posted before. */
void loop_stop_thread(struct loop *loop);
/* Does nothing for a loop of all zeros. */
void loop_close(struct loop *loop);

/* From any thread. Tasks run in order, and never inside this call. */
void loop_post(struct loop *loop, struct task *task, void (*run)(struct task *task));

/* On the loop's thread. The first waits for events and runs their callbacks; the second runs the
 * posted tasks, and is false if there were none. Wait only after it was. */
void loop_wait(struct loop *loop);
bool loop_run_tasks(struct loop *loop);

struct timeval timeval_from_ms(uint64_t ms);

#endif
