/* One call of the API: its deadline, its cancellation and its error. */
#ifndef CAIRN_CLIENT_CALL_H
#define CAIRN_CLIENT_CALL_H

#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Every wait is cut into steps of this length, between which the call looks up. */
#define WAIT_STEP_MS 10

/* Each thread that works on a call has its own copy. */
struct call {
    struct cairn_client *client;
    struct cairn_options options;
    uint64_t deadline_ns;
    const atomic_bool *cancelled; /* may be NULL */
    unsigned idle_steps;
    /* Runs after each step in which nothing came. */
    void (*on_idle)(struct call *call);
    struct error error;
};

typedef enum cairn_status work_fn(struct call *call, void *arguments);

/* Does the work now, or with a copy of the arguments on another thread if the options name a
 * queue. Sets the last error. */
enum cairn_status call_run(struct cairn_client *client, const struct cairn_options *options,
                           work_fn *work, void *arguments, size_t argument_bytes);
/* Does the work on this thread, and leaves the reason for its outcome in the call's error. */
enum cairn_status call_perform(struct call *call, work_fn *work, void *arguments);

/* CAIRN_OK, CAIRN_CANCELLED or CAIRN_TIMEOUT. The first is safe on any thread and sets no error. */
enum cairn_status call_state(const struct call *call);
enum cairn_status call_check(struct call *call);
/* After a step of waiting in vain. */
enum cairn_status call_idle(struct call *call);
/* Waits until the descriptor has one of poll()'s `events`. */
enum cairn_status call_await(struct call *call, int fd, short events);

struct error *last_error(void);
/* Copies a struct that starts with its size, or NULL, into this version's. */
enum cairn_status read_versioned(void *into, size_t bytes, const void *given, const char *name,
                                 struct error *error);

#endif
