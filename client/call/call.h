/* What every step of a call needs: its deadline, its cancellation and its error. */
#ifndef CAIRN_CLIENT_CALL_CALL_H
#define CAIRN_CLIENT_CALL_CALL_H

#include "base/error.h"
#include "base/interrupt.h"
#include "client/call/liveness.h"

#include <stdatomic.h>
#include <stdbool.h>

/* A call is cancelled by a flag, so every wait is cut into steps, between which it looks. */
#define WAIT_STEP_MS 10

/* Each thread that works on a call has its own copy. */
struct call {
    struct backend *backend; /* that performs it (api/backend.h) */
    struct cairn_options options;
    uint64_t deadline_ns;
    uint64_t wait_until_ns;          /* when it stops awaiting objects and goes ahead */
    const atomic_bool *is_shut_down; /* its client's */
    const atomic_bool *cancelled;    /* may be NULL */
    const struct call *parent;       /* in a cluster, the call that this is one member's part of */
    uint64_t boot_id;                /* of the only run of the server that it may use; 0: any */
    bool is_hurried;           /* its deadline may be too near for a timeout to blame the server */
    bool found_nobody;         /* its last try to connect showed that the server does not run */
    bool found_no_route;       /* that try showed that this host has no way to the address */
    uint64_t gpus;             /* a bit for each GPU that its buffers lie on */
    struct liveness *liveness; /* of its server, which is pinged while it waits; may be NULL */
    unsigned idle_steps;
    void (*on_idle)(struct call *call); /* after each step in which nothing came; may be NULL */
    void *idle_context;
    struct error error;
};

/* The GPU to be near to, or -1. */
static inline int call_gpu(const struct call *call)
{
    return call->gpus ? __builtin_ctzll(call->gpus) : -1;
}

bool call_is_cancelled(const struct call *call);
/* CAIRN_OK, CAIRN_CANCELLED or CAIRN_TIMEOUT. The first is safe on any thread and sets no error. */
enum cairn_status call_state(const struct call *call);
enum cairn_status call_check(struct call *call);
/* Follows a step of waiting in which nothing came. */
enum cairn_status call_idle(struct call *call);
/* Waits until the descriptor has one of poll()'s `events`. */
enum cairn_status call_poll_fd(struct call *call, int fd, short events);

/* This thread's, for cairn_last_error(). */
struct error *last_error(void);

#endif
