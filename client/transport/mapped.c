/* The transport for a server on this machine: the client copies to and from the mapped pool. */
#include "base/stream_copy.h"
#include "client/transport/transport.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

/* A thread takes this much at a time, and looks at the deadline in between. */
#define SHARE_BYTES_MAX MIB
/* Bounds the look ahead in one list, which is wasted if the other list has fewer such rows. */
#define COPY_ROWS_MAX 64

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
    struct copy_share whole;
    _Atomic uint64_t taken_bytes; /* from its start; it may pass the end */
    bool bypass_cache;
    const struct call *call;
};

static struct copy_place place_after(struct copy_place place, uint64_t bytes)
{
    place.offset += bytes;
    while (place.offset > 0 && place.offset >= place.range->iov_len)
        place.offset -= place.range++->iov_len;
    return place;
}

/* How many evenly spaced rows of `bytes` start at the place, which has at least `most` times that
 * many bytes after it. They are cut from one long range, or each is a range. */
static size_t count_rows(struct copy_place place, size_t bytes, size_t most, size_t *stride)
{
    const struct iovec *range = place.range;
    *stride = bytes;
    if (most == 1 || range->iov_len != bytes)
        return MIN(most, (range->iov_len - place.offset) / bytes);
    uintptr_t first = (uintptr_t)range->iov_base;
    if ((uintptr_t)range[1].iov_base < first)
        return 1;
    *stride = (uintptr_t)range[1].iov_base - first;
    size_t count = 1;
    while (count < most && range[count].iov_len == bytes &&
           (uintptr_t)range[count].iov_base == first + count * *stride)
        count++;
    return count;
}

static struct copy_place place_after_rows(struct copy_place place, size_t bytes, size_t count)
{
    return place.range->iov_len == bytes ? (struct copy_place){.range = place.range + count}
                                         : place_after(place, count * bytes);
}

/* Takes the share's next copy, of at most `most` rows. */
static struct copy_rows take_rows(struct copy_share *share, size_t most)
{
    struct copy_place to = share->to, from = share->from;
    struct copy_rows rows = {.to = (uint8_t *)to.range->iov_base + to.offset,
                             .from = (uint8_t *)from.range->iov_base + from.offset,
                             .bytes = MIN(share->bytes, MIN(to.range->iov_len - to.offset,
                                                            from.range->iov_len - from.offset))};
    rows.count = count_rows(to, rows.bytes, MIN(most, share->bytes / rows.bytes), &rows.to_stride);
    rows.count = count_rows(from, rows.bytes, rows.count, &rows.from_stride);
    share->to = place_after_rows(to, rows.bytes, rows.count);
    share->from = place_after_rows(from, rows.bytes, rows.count);
    share->bytes -= rows.count * rows.bytes;
    return rows;
}

/* Each thread keeps its own place, and skips what the others have taken. So a single thread walks
 * the ranges only once, which counts with the short rows of a strided slice. */
static void copy_shares(void *argument)
{
    struct shared_copy *shared = argument;
    struct copy_share share = shared->whole;
    uint64_t reached = 0;
    while (!interruption_poll() && call_state(shared->call) == CAIRN_OK) {
        uint64_t start = atomic_fetch_add(&shared->taken_bytes, SHARE_BYTES_MAX);
        if (start >= shared->whole.bytes)
            break;
        share = (struct copy_share){.to = place_after(share.to, start - reached),
                                    .from = place_after(share.from, start - reached),
                                    .bytes = MIN(shared->whole.bytes - start, SHARE_BYTES_MAX)};
        reached = start + share.bytes;
        while (share.bytes > 0) {
            struct copy_rows rows = take_rows(&share, shared->bypass_cache ? COPY_ROWS_MAX : 1);
            if (shared->bypass_cache)
                stream_copy_rows(rows);
            else
                memcpy(rows.to, rows.from, rows.bytes);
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
    struct shared_copy shared = {.whole = {.to.range = &to->all[to->first],
                                           .from.range = &from->all[from->first],
                                           .bytes = ours->bytes},
                                 .bypass_cache = bypass_cache,
                                 .call = movement->call};
    unsigned threads = (unsigned)MIN(movement->copy_threads, ours->bytes / SHARE_BYTES_MAX);
    thread_pool_share(&movement->state->memory->copy_pool, threads, copy_shares, &shared);
    return shared.taken_bytes >= ours->bytes ? CAIRN_OK : call_check(movement->call);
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

/* A GPU reaches the pool only where it is page-locked. */
static enum cairn_status move_packed(struct movement *movement)
{
    struct packing *packing = movement->packing;
    if (packing->device == NO_GPU)
        return packing_run_over(packing, &movement->pool);
    struct spans locked = {0};
    enum cairn_status status =
        mapping_find_locked(movement->state->mapping, packing->device, &movement->pool, &locked)
            ? packing_run_over(packing, &locked)
            : packing_relay(packing, STAGING_CHUNK_BYTES, carry_mapped, movement);
    spans_free(&locked);
    return status;
}

static enum cairn_status copy_granted(struct movement *movement)
{
    struct spans *pool = &movement->pool;
    if (movement->packing)
        return move_packed(movement);
    return movement->gpus ? move_mapped_with_gpus(movement)
                          : copy_with_pool(movement, &movement->buffers, pool, movement->is_bulk);
}

/* A get counts only once the reply to FINISH has shown that the server had not reused the pages. */
static enum cairn_status move_mapped(struct movement *movement)
{
    if (movement->pool.bytes != movement->bytes || movement->ticket == 0)
        return movement_malformed(movement);
    enum cairn_status status = copy_granted(movement);
    if (status == CAIRN_OK)
        status = movement_check_buffers(movement);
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
