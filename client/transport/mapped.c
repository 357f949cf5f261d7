/* The transport for a server on this machine: the client copies to and from the mapped pool. */
#include "base/stream_copy.h"
#include "client/transport/transport.h"

#include <fcntl.h>
#include <unistd.h>

/* A thread takes this much at a time, and looks at the deadline in between. */
#define SHARE_BYTES_MAX MIB

/* Without a mapping id, the reply brings the pool's descriptor. */
static enum cairn_status ask_to_map(uint64_t mapping_id, struct client_connection *conn,
                                    struct call *call, struct attach_reply *attached)
{
    /* If we are killed, the server reads from this file when our GPU copies have stopped. */
    int process = conn->passed_fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    enum cairn_status status =
        transport_attach(&MAPPED_TRANSPORT, conn, call, mapping_id, attached);
    conn->passed_fd = -1;
    if (process >= 0)
        close(process);
    return status;
}

static enum cairn_status attach(struct transport_state *state, struct client_connection *conn,
                                struct call *call)
{
    return ask_to_map(state->mapping_id, conn, call, &(struct attach_reply){0});
}

enum cairn_status mapped_transport_try(struct transport_state *state,
                                       struct client_connection *conn, struct call *call)
{
    struct attach_reply attached = {0};
    enum cairn_status status = ask_to_map(0, conn, call, &attached);
    if (status != CAIRN_OK)
        state->unmapped_reason = call->error;
    else if (conn->received_fd < 0)
        error_set(&state->unmapped_reason, "the pool's descriptor did not arrive");
    else
        state->mapping = mapping_open(&state->memory->mappings, conn->received_fd,
                                      conn->server.pool_bytes, &state->unmapped_reason);
    if (conn->received_fd >= 0)
        close(conn->received_fd);
    conn->received_fd = -1;
    if (state->mapping) {
        state->transport = &MAPPED_TRANSPORT;
        state->mapping_id = attached.token;
    }
    if (conn->is_broken)
        return status;
    call->error.text[0] = '\0';
    return CAIRN_OK;
}

/* A place in a list of ranges, which it only reads. */
struct copy_place {
    const struct iovec *range;
    size_t offset;
};

struct copy_share {
    struct copy_place to;
    struct copy_place from;
    uint64_t bytes;
};

struct shared_copy {
    struct copy_share left; /* what no thread has taken */
    bool bypass_cache;
    const struct call *call;
    pthread_mutex_t mutex;
};

static struct copy_place place_after(struct copy_place place, uint64_t bytes)
{
    place.offset += bytes;
    while (place.offset > 0 && place.offset >= place.range->iov_len)
        place.offset -= place.range++->iov_len;
    return place;
}

static bool take_share(struct shared_copy *shared, struct copy_share *share)
{
    pthread_mutex_lock(&shared->mutex);
    *share = shared->left;
    share->bytes = MIN(share->bytes, SHARE_BYTES_MAX);
    shared->left.to = place_after(share->to, share->bytes);
    shared->left.from = place_after(share->from, share->bytes);
    shared->left.bytes -= share->bytes;
    pthread_mutex_unlock(&shared->mutex);
    return share->bytes > 0;
}

/* The ranges are walked between the copies, where that work hides behind the wait for memory. With
 * the short rows of a strided slice, listing the copies first would take a fifth of the time. */
static void copy_shares(void *argument)
{
    struct shared_copy *shared = argument;
    struct copy_share share;
    while (!interruption_poll() && call_state(shared->call) == CAIRN_OK &&
           take_share(shared, &share)) {
        for (size_t bytes; share.bytes > 0; share.bytes -= bytes) {
            void *to = (uint8_t *)share.to.range->iov_base + share.to.offset;
            const void *from = (uint8_t *)share.from.range->iov_base + share.from.offset;
            bytes = MIN(share.bytes, MIN(share.to.range->iov_len - share.to.offset,
                                         share.from.range->iov_len - share.from.offset));
            if (shared->bypass_cache)
                stream_copy(to, from, bytes);
            else
                memcpy(to, from, bytes);
            share.to = place_after(share.to, bytes);
            share.from = place_after(share.from, bytes);
        }
    }
    stream_copy_fence();
}

/* Both lists have the same number of bytes. It stops early if the call is cancelled or overdue.
 * Either way all stores have landed. */
static enum cairn_status copy_with_pool(const struct movement *movement, const struct spans *ours,
                                        const struct spans *pool, bool bypass_cache)
{
    const struct spans *to = movement->is_put ? pool : ours;
    const struct spans *from = movement->is_put ? ours : pool;
    if (ours->bytes == 0)
        return CAIRN_OK;
    struct shared_copy shared = {.left = {.to.range = &to->all[to->first],
                                          .from.range = &from->all[from->first],
                                          .bytes = ours->bytes},
                                 .bypass_cache = bypass_cache,
                                 .call = movement->call,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER};
    unsigned threads = (unsigned)MIN(movement->copy_threads, ours->bytes / SHARE_BYTES_MAX);
    thread_pool_share(&movement->state->memory->copy_pool, threads, copy_shares, &shared);
    return shared.left.bytes == 0 ? CAIRN_OK : call_check(movement->call);
}

static enum cairn_status carry_mapped(void *context, const struct staging_chunk *chunk)
{
    struct movement *movement = context;
    struct spans ours = spans_of(&(struct iovec){chunk->data, chunk->bytes});
    struct spans pool = {0};
    spans_take(&pool, &movement->pool, chunk->bytes);
    enum cairn_status status = pool.failed ? FAIL_NO_MEMORY(&movement->call->error)
                                           : copy_with_pool(movement, &ours, &pool, true);
    spans_free(&pool);
    return status;
}

static enum cairn_status move_mapped_with_gpus(struct movement *movement)
{
    struct dma dma = movement_dma(movement);
    struct spans locked = {0};
    enum cairn_status status =
        mapping_find_locked(movement->state->mapping, gpu_map_first_device(movement->gpus),
                            &movement->pool, &locked)
            ? dma_copy(&dma, &locked, movement->call)
            : movement_stage(movement, carry_mapped);
    spans_free(&locked);
    return status;
}

static enum cairn_status copy_granted(struct movement *movement)
{
    struct spans *pool = &movement->pool;
    if (movement->packing)
        return packing_run(movement->packing,
                           &(struct pack_window){.start.range = pool->all, .bytes = pool->bytes});
    return movement->gpus ? move_mapped_with_gpus(movement)
                          : copy_with_pool(movement, &movement->buffers, pool, movement->is_bulk);
}

/* A get counts only once the reply to FINISH has shown that the server had not reused the pages. */
static enum cairn_status move_mapped(struct movement *movement)
{
    if (movement->pool.bytes != movement->bytes || movement->ticket == 0)
        return movement_malformed(movement);
    enum cairn_status status = copy_granted(movement);
    return status == CAIRN_OK ? movement_finish(movement, NULL) : status;
}

static const char *explain(struct transport_state *state, const struct client_connection *conn,
                           const struct call *call, const void *address, struct error *reason)
{
    (void)conn, (void)address;
    int device = call_gpu(call);
    if (device == NO_GPU) {
        error_set(reason, "the server's pool is mapped, so bytes are copied once");
        return "mapped";
    }
    return mapping_explain(state->mapping, device, call, reason) ? "cuda-dma" : "staged";
}

const struct transport MAPPED_TRANSPORT = {.number = TRANSPORT_MAPPED,
                                           .speed_rank = 3,
                                           .is_shared_memory = true,
                                           .gpu_lanes_max = DMA_LANES_MAX,
                                           .attach = attach,
                                           .move = move_mapped,
                                           .explain = explain};
