/* Runs a pass over packed objects on a call's threads. */
#include "client/memory/packing.h"

#include "base/interrupt.h"

struct shared_pass {
    struct packing *packing;
    struct pack_window *window;
    pthread_mutex_t mutex;
    atomic_bool has_stopped; /* the call is cancelled or overdue */
};

static bool take_task(struct shared_pass *shared, struct pack_task *task)
{
    pthread_mutex_lock(&shared->mutex);
    bool has_task = pass_take_task(&shared->packing->pass, shared->window, task);
    pthread_mutex_unlock(&shared->mutex);
    return has_task;
}

/* A damaged object does not stop the others. */
static void run_tasks(void *argument)
{
    struct shared_pass *shared = argument;
    struct packing *packing = shared->packing;
    for (struct pack_task task; !packing->has_overflowed && take_task(shared, &task);) {
        interruption_poll();
        if (call_state(packing->call) != CAIRN_OK) {
            shared->has_stopped = true;
            break;
        }
        if (!pass_run_task(&packing->pass, &task) && packing->pass.kind == PASS_PACK)
            packing->has_overflowed = true;
    }
    stream_copy_fence();
}

enum cairn_status packing_run(struct packing *packing, struct pack_window *window)
{
    struct shared_pass shared = {
        .packing = packing, .window = window, .mutex = PTHREAD_MUTEX_INITIALIZER};
    unsigned threads = (unsigned)MIN(packing->threads, window->bytes / (2 * CHUNK_PLAIN_BYTES));
    thread_pool_share(&packing->memory->copy_pool, threads, run_tasks, &shared);
    if (shared.has_stopped)
        return call_check(packing->call);
    return packing->has_overflowed ? CAIRN_AGAIN : CAIRN_OK;
}

struct packing_relay {
    struct packing *packing;
    struct staging_buffer *stage;
    size_t part_bytes;
    carry_fn *carry;
    void *context;
};

static enum cairn_status relay_put(const struct packing_relay *relay)
{
    enum cairn_status status = CAIRN_OK;
    for (uint64_t left = relay->packing->stored_bytes; status == CAIRN_OK && left > 0;) {
        struct staging_chunk part = staging_chunk_of(relay->stage, 0, relay->part_bytes, left);
        struct pack_window window = {.start = CURSOR_OVER(part.data, part.bytes),
                                     .bytes = part.bytes};
        status = packing_run(relay->packing, &window);
        part.bytes -= window.bytes;
        left -= part.bytes;
        if (status == CAIRN_OK)
            status = relay->carry(relay->context, &part);
    }
    return status;
}

/* A part ends within a chunk. The next goes to the buffer's other half, and completes that chunk.
 */
static enum cairn_status relay_get(const struct packing_relay *relay)
{
    enum cairn_status status = CAIRN_OK;
    struct iovec unused = {0};
    uint64_t left = relay->packing->stored_bytes;
    for (unsigned turn = 0; status == CAIRN_OK && left > 0; turn++) {
        struct staging_chunk part = staging_chunk_of(relay->stage, turn, relay->part_bytes, left);
        struct iovec ranges[] = {unused, {.iov_base = part.data, .iov_len = part.bytes}};
        struct pack_window window = {.start.range = ranges, .bytes = unused.iov_len + part.bytes};
        left -= part.bytes;
        if ((status = relay->carry(relay->context, &part)) == CAIRN_OK &&
            (status = packing_run(relay->packing, &window)) == CAIRN_OK)
            unused = (struct iovec){.iov_base = part.data + part.bytes - window.bytes,
                                    .iov_len = window.bytes};
    }
    return status;
}

enum cairn_status packing_relay(struct packing *packing, size_t part_bytes, carry_fn *carry,
                                void *context)
{
    struct staging *staging = &packing->memory->packing_staging;
    struct packing_relay relay = {
        .packing = packing, .part_bytes = part_bytes, .carry = carry, .context = context};
    enum cairn_status status = staging_borrow(staging, NO_GPU, &relay.stage, &packing->call->error);
    if (status != CAIRN_OK)
        return status;
    bool is_put = packing->pass.kind == PASS_PACK;
    /* What a put packs is sent at once, from the cache. */
    packing->pass.bypass_cache &= !is_put;
    status = is_put ? relay_put(&relay) : relay_get(&relay);
    staging_return(staging, relay.stage);
    return status;
}
