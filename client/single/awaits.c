/* The thread that keeps a client's awaits. */
#include "client/single/awaits.h"

#include "base/clock.h"
#include "base/owner_thread.h"
#include "base/system.h"
#include "client/net/pipeline.h"

#include <assert.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CONNECT_MS 1500
/* Watches are never cancelled and may end late, so they need not wake the thread at each step. */
#define WATCH_STEP_MS 1000

/* All that only the thread touches. */
struct await_loop {
    struct call call; /* for connecting */
    struct await_thread *awaits;
    struct pipeline pipeline;
    struct await_list unsent;
    struct await_list sent;
    struct client_await *sent_by_id;
    uint64_t next_sweep_ns;
    struct owner_thread owner;
};

void await_thread_init(struct await_thread *awaits, struct session_pool *pool,
                       const atomic_bool *is_shut_down)
{
    *awaits = (struct await_thread){.pool = pool,
                                    .is_shut_down = is_shut_down,
                                    .mutex = PTHREAD_MUTEX_INITIALIZER,
                                    .wake_fd = -1};
    TAILQ_INIT(&awaits->arrivals);
}

static void mark_unsent(struct await_loop *loop, struct client_await *await)
{
    assert(await->id != 0);
    if (HASH_WAS_ADDED(await->by_id))
        HASH_DELETE(by_id, loop->sent_by_id, await);
    TAILQ_REMOVE(&loop->sent, await, entry);
    TAILQ_INSERT_TAIL(&loop->unsent, await, entry);
    await->id = 0;
}

static void finish(struct await_loop *loop, struct client_await *await, enum cairn_status status)
{
    ASSERT_OWNER_THREAD(&loop->owner);
    if (await->id != 0) {
        /* Without memory for this the server waits on, and its reply is ignored. */
        pipeline_send(&loop->pipeline, OP_CANCEL, 0, &(struct request_body){.id = await->id});
        mark_unsent(loop, await);
    }
    TAILQ_REMOVE(&loop->unsent, await, entry);
    await->done(await, status);
}

static void disconnect(struct await_loop *loop)
{
    pipeline_close(&loop->pipeline);
    while (!TAILQ_EMPTY(&loop->sent))
        mark_unsent(loop, TAILQ_FIRST(&loop->sent));
}

static void fail_all(struct await_loop *loop, enum cairn_status status, const struct error *error)
{
    disconnect(loop);
    for (struct client_await *await; (await = TAILQ_FIRST(&loop->unsent));) {
        await->call->error = *error;
        finish(loop, await, status);
    }
}

static void plan_sweep(struct await_loop *loop, const struct client_await *await, uint64_t now_ns)
{
    if (await->cache)
        loop->next_sweep_ns = MIN(loop->next_sweep_ns, now_ns + WAIT_STEP_MS * NS_PER_MS);
}

static void take_arrivals(struct await_loop *loop)
{
    uint64_t now_ns = monotonic_ns();
    struct client_await *await;
    pthread_mutex_lock(&loop->awaits->mutex);
    TAILQ_FOREACH (await, &loop->awaits->arrivals, entry)
        plan_sweep(loop, await, now_ns);
    TAILQ_CONCAT(&loop->unsent, &loop->awaits->arrivals, entry);
    pthread_mutex_unlock(&loop->awaits->mutex);
}

static bool is_empty(const struct await_loop *loop)
{
    return TAILQ_EMPTY(&loop->unsent) && TAILQ_EMPTY(&loop->sent);
}

static void end_overdue(struct await_loop *loop, struct await_list *list, uint64_t now_ns)
{
    for (struct client_await *await = TAILQ_FIRST(list), *next; await; await = next) {
        next = TAILQ_NEXT(await, entry);
        struct call *call = await->call;
        if (call_is_cancelled(call) || now_ns >= MIN(call->wait_until_ns, call->deadline_ns))
            finish(loop, await, call_check(call));
        else
            plan_sweep(loop, await, now_ns);
    }
}

static void sweep(struct await_loop *loop)
{
    uint64_t now_ns = monotonic_ns();
    loop->next_sweep_ns = now_ns + WATCH_STEP_MS * NS_PER_MS;
    end_overdue(loop, &loop->unsent, now_ns);
    end_overdue(loop, &loop->sent, now_ns);
    struct error error;
    if (!is_empty(loop) && liveness_check(&loop->awaits->pool->liveness, &error) != CAIRN_OK)
        fail_all(loop, CAIRN_UNAVAILABLE, &error);
}

static void sweep_while_connecting(struct call *call)
{
    struct await_loop *loop = CONTAINER_OF(call, struct await_loop, call);
    liveness_ask_for_ping(&loop->awaits->pool->liveness);
    take_arrivals(loop);
    sweep(loop);
}

static void reconnect(struct await_loop *loop)
{
    loop->call.deadline_ns = monotonic_ns() + CONNECT_MS * NS_PER_MS;
    enum cairn_status status = dial(&loop->awaits->pool->dialer, &loop->call, &loop->pipeline.conn);
    /* Whether a silent server is frozen is for the heartbeat to say. */
    if (status != CAIRN_OK && status != CAIRN_TIMEOUT)
        fail_all(loop, status, &loop->call.error);
    liveness_ask_for_ping(&loop->awaits->pool->liveness);
}

static void send_await(struct await_loop *loop, struct client_await *await)
{
    struct request_body body = await->requests.items[await->done_count];
    bool is_queued = true;
    if (await->cache) {
        await->follows_open |= !cache_is_open_at(await->cache, loop->pipeline.conn->server.boot_id);
        struct request_body open = cache_open_request(await->cache);
        is_queued = !await->follows_open || pipeline_send(&loop->pipeline, OP_OPEN, 0, &open);
        body.fingerprint = await->cache->layout->fingerprint;
    }
    await->id = ++loop->pipeline.conn->last_id;
    is_queued = is_queued && pipeline_send(&loop->pipeline, await->op, await->id, &body);
    TAILQ_REMOVE(&loop->unsent, await, entry);
    TAILQ_INSERT_TAIL(&loop->sent, await, entry);
    HASH_ADD(by_id, loop->sent_by_id, id, sizeof await->id, await);
    if (!is_queued || !HASH_WAS_ADDED(await->by_id))
        finish(loop, await, FAIL_NO_MEMORY(&await->call->error));
}

static void on_reply(void *context, uint64_t id, enum cairn_status status,
                     const struct error *reason)
{
    struct await_loop *loop = context;
    struct client_await *await;
    HASH_FIND(by_id, loop->sent_by_id, &id, sizeof id, await);
    if (!await)
        return;
    mark_unsent(loop, await);
    if (status == CAIRN_UNKNOWN_LAYOUT && await->cache && !await->follows_open) {
        await->follows_open = true;
        return;
    }
    if (status == CAIRN_OK && ++await->done_count < await->requests.count)
        return;
    /* If the layout could not be opened, the call itself will hear why. */
    if (status == CAIRN_UNKNOWN_LAYOUT)
        status = CAIRN_OK;
    if (status != CAIRN_OK)
        await->call->error = *reason;
    finish(loop, await, status);
}

static void poll_connection(struct await_loop *loop)
{
    struct pipeline *pipeline = &loop->pipeline;
    while (pipeline->conn && !TAILQ_EMPTY(&loop->unsent))
        send_await(loop, TAILQ_FIRST(&loop->unsent));
    struct pollfd watched[] = {{loop->awaits->wake_fd, POLLIN}, pipeline_pollfd(pipeline)};
    poll(watched, COUNT_OF(watched), is_empty(loop) ? -1 : ms_until(loop->next_sweep_ns));
    if (watched[0].revents)
        eventfd_clear(loop->awaits->wake_fd);
    if (watched[1].revents && !pipeline_step(pipeline, on_reply, loop)) {
        disconnect(loop);
        /* A server that hangs up at once must not keep this thread spinning. */
        sleep_ms(WAIT_STEP_MS);
    }
}

static void *serve(void *argument)
{
    struct await_thread *awaits = argument;
    struct await_loop loop = {
        .call = {.is_shut_down = awaits->is_shut_down, .on_idle = sweep_while_connecting},
        .awaits = awaits};
    owner_thread_take(&loop.owner);
    TAILQ_INIT(&loop.unsent);
    TAILQ_INIT(&loop.sent);
    for (take_arrivals(&loop); !*awaits->is_shut_down; take_arrivals(&loop)) {
        if (atomic_exchange(&awaits->is_sweep_due, false) || monotonic_ns() >= loop.next_sweep_ns)
            sweep(&loop);
        if (!loop.pipeline.conn && !is_empty(&loop))
            reconnect(&loop);
        poll_connection(&loop);
    }
    /* Nothing enters once the client is shut down, but something may have just before. */
    take_arrivals(&loop);
    fail_all(&loop, call_check(&loop.call), &loop.call.error);
    return NULL;
}

static bool start_thread(struct await_thread *awaits)
{
    if (awaits->wake_fd < 0)
        awaits->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    awaits->has_thread =
        awaits->wake_fd >= 0 && thread_start(&awaits->thread, "cairn-wait", serve, awaits);
    return awaits->has_thread;
}

enum cairn_status await_thread_enter(struct await_thread *awaits, struct client_await *await)
{
    struct call *call = await->call;
    pthread_mutex_lock(&awaits->mutex);
    enum cairn_status status = call_check(call);
    if (status == CAIRN_OK)
        status = liveness_check(&awaits->pool->liveness, &call->error);
    if (status == CAIRN_OK && !awaits->has_thread && !start_thread(awaits))
        status = FAIL(&call->error, CAIRN_SYSTEM_ERROR, "start a thread: %m");
    if (status == CAIRN_OK) {
        TAILQ_INSERT_TAIL(&awaits->arrivals, await, entry);
        eventfd_raise(awaits->wake_fd);
    }
    pthread_mutex_unlock(&awaits->mutex);
    return status == CAIRN_OK ? CAIRN_PENDING : status;
}

void await_thread_hurry(struct await_thread *awaits)
{
    pthread_mutex_lock(&awaits->mutex);
    awaits->is_sweep_due = true;
    if (awaits->has_thread)
        eventfd_raise(awaits->wake_fd);
    pthread_mutex_unlock(&awaits->mutex);
}

void await_thread_stop(struct await_thread *awaits)
{
    if (awaits->has_thread) {
        eventfd_raise(awaits->wake_fd);
        pthread_join(awaits->thread, NULL);
    }
    if (awaits->wake_fd >= 0)
        close(awaits->wake_fd);
}
