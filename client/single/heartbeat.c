/* The thread that watches the server. */
#include "client/single/heartbeat.h"

#include "base/clock.h"
#include "base/system.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define HEARTBEAT_MS 1000
/* After this silence the connection is replaced, since TCP's own retries become too rare. */
#define PROBE_MS 1500

/* Silence is counted in steps, so the time in which this process was stopped does not count. */
static void count_silence(struct call *call)
{
    struct liveness *liveness = call->idle_context;
    liveness->silent_ms += WAIT_STEP_MS;
}

/* Pings over the connection, or opens one. Leaves none after a failure. */
static enum cairn_status probe(const struct heartbeat *heartbeat, struct client_connection **conn)
{
    struct call call = {.is_shut_down = heartbeat->is_shut_down,
                        .idle_context = &heartbeat->pool->liveness,
                        .deadline_ns = monotonic_ns() + PROBE_MS * NS_PER_MS,
                        .on_idle = count_silence};
    if (!*conn)
        return dial(&heartbeat->pool->dialer, &call, conn);
    struct reader reply;
    enum cairn_status status =
        connection_request(*conn, &call, OP_PING, &(struct request_body){0}, NULL, &reply);
    if (status != CAIRN_OK) {
        connection_close(*conn);
        *conn = NULL;
    }
    return status;
}

/* Until a call asks for a ping, the next one is due, or the connection ends. */
static void wait_for_next_ping(struct session_pool *pool, const struct client_connection *conn)
{
    struct pollfd watched[] = {{pool->liveness.wake_fd, POLLIN}, {conn ? conn->fd : -1, POLLIN}};
    bool is_in_use = conn || session_transport(pool) || pool->address_check.refused;
    poll(watched, COUNT_OF(watched), is_in_use ? HEARTBEAT_MS : -1);
    eventfd_clear(pool->liveness.wake_fd);
}

/* The next session of a member that fell back to TCP tries RDMA again. */
static void end_fallback(struct session_pool *pool)
{
    uint64_t until_ns = pool->avoids_rdma_until_ns;
    if (until_ns == 0 || monotonic_ns() < until_ns)
        return;
    pool->avoids_rdma_until_ns = 0;
    session_retire(pool, 0);
}

/* Closes the connection if new ones reach another server, so that this thread follows them. */
static void close_if_replaced(const struct session_pool *pool, struct client_connection **conn)
{
    if (*conn && !address_check_is_settled(&pool->address_check, &pool->dialer, *conn)) {
        connection_close(*conn);
        *conn = NULL;
    }
}

static void check_address(const struct heartbeat *heartbeat, struct client_connection **conn)
{
    struct session_pool *pool = heartbeat->pool;
    struct call call = {.is_shut_down = heartbeat->is_shut_down,
                        .deadline_ns = monotonic_ns() + PROBE_MS * NS_PER_MS};
    address_check_again(&pool->address_check, &pool->dialer, *conn, &call);
    close_if_replaced(pool, conn);
}

static void *watch(void *argument)
{
    const struct heartbeat *heartbeat = argument;
    struct session_pool *pool = heartbeat->pool;
    struct client_connection *conn = NULL;
    for (wait_for_next_ping(pool, conn); !*heartbeat->is_shut_down;) {
        close_if_replaced(pool, &conn);
        bool was_connected = conn != NULL;
        unsigned silent_ms = pool->liveness.silent_ms;
        enum cairn_status status = probe(heartbeat, &conn);
        /* A host that is gone "refuses" only after seconds, which would hold up a whole cluster. */
        bool was_slow = pool->dialer.is_member &&
                        pool->liveness.silent_ms >= silent_ms + SILENCE_AFTER_TIMEOUT_MS;
        if (status == CAIRN_TIMEOUT || (status != CAIRN_OK && (was_connected || was_slow)))
            continue;
        /* A refusal is an answer too: calls then fail at once by themselves. */
        liveness_note_answer(&pool->liveness);
        check_address(heartbeat, &conn);
        if (conn && !was_connected)
            session_retire_outdated(pool, conn);
        if (conn || status == CAIRN_UNAVAILABLE)
            session_retire(pool, conn ? conn->server.boot_id : 0);
        end_fallback(pool);
        wait_for_next_ping(pool, conn);
    }
    if (conn)
        connection_close(conn);
    return NULL;
}

enum cairn_status heartbeat_start(struct heartbeat *heartbeat, struct error *error)
{
    int fd = heartbeat->pool->liveness.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd >= 0 && thread_start(&heartbeat->thread, "cairn-heartbeat", watch, heartbeat))
        return CAIRN_OK;
    error_set(error, "start the client's heartbeat: %m");
    if (fd >= 0)
        close(fd);
    return CAIRN_SYSTEM_ERROR;
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
    liveness_ask_for_ping(&heartbeat->pool->liveness);
    pthread_join(heartbeat->thread, NULL);
    close(heartbeat->pool->liveness.wake_fd);
}
