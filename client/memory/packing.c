/* Runs a pass over packed objects on a call's threads, or on a GPU. */
#include "client/memory/packing.h"

#include "base/interrupt.h"
#include "client/memory/gpu_packing.h"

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
    if (packing->device != NO_GPU) {
        enum cairn_status status =
            gpu_packing_run(packing->device, &packing->pass, window, packing->call);
        packing->has_overflowed = status == CAIRN_AGAIN;
        return status;
    }
    struct shared_pass shared = {
        .packing = packing, .window = window, .mutex = PTHREAD_MUTEX_INITIALIZER};
    unsigned threads = (unsigned)MIN(packing->threads, window->bytes / (2 * CHUNK_PLAIN_BYTES));
    thread_pool_share(&packing->memory->copy_pool, threads, run_tasks, &shared);
    if (shared.has_stopped)
        return call_check(packing->call);
    return packing->has_overflowed ? CAIRN_AGAIN : CAIRN_OK;
}

enum cairn_status packing_run_over(struct packing *packing, struct spans *ranges)
{
    if (ranges->failed)
        return FAIL_NO_MEMORY(&packing->call->error);
    struct pack_window window = {.start.range = &ranges->all[ranges->first],
                                 .bytes = ranges->bytes};
    enum cairn_status status = packing_run(packing, &window);
    spans_consume(ranges, ranges->bytes - window.bytes);
    return status;
}

struct packing_relay {
    struct packing *packing;
    struct staging_buffer *stage;
    uint8_t *mirror; /* not NULL: the NIC moves the chunks to and from there */
    size_t part_bytes;
    carry_fn *carry;
    void *context;
    uint64_t carried_bytes;
    /* The object in which the next part begins, and how many stored bytes come before it. */
    struct pack_object *const *object;
    uint64_t object_start;
};

/* Adds the places of the next part's bytes. With a mirror, each byte has the same offset in either
 * buffer, and only the headers lie in host memory, since the CPU reads and writes them. */
static void add_ranges(struct packing_relay *relay, const struct staging_chunk *part,
                       struct spans *ranges)
{
    if (!relay->mirror) {
        spans_add_apart(ranges, part->data, part->bytes);
        return;
    }
    uint8_t *mirror = relay->mirror + (part->data - staging_chunk_of(relay->stage, 0, 0, 0).data);
    while (relay->object_start + pack_stored_bytes(*relay->object) <= relay->carried_bytes)
        relay->object_start += pack_stored_bytes(*relay->object++);
    struct pack_object *const *object = relay->object;
    uint64_t within = relay->carried_bytes - relay->object_start;
    for (uint64_t at = 0; at < part->bytes; object++, within = 0) {
        uint64_t header_bytes = pack_stored_header_bytes(*object);
        uint64_t bytes = MIN(part->bytes - at, pack_stored_bytes(*object) - within);
        uint64_t host_bytes = MIN(bytes, header_bytes - MIN(header_bytes, within));
        spans_add_apart(ranges, part->data + at, host_bytes);
        spans_add_apart(ranges, mirror + at + host_bytes, bytes - host_bytes);
        at += bytes;
    }
}

static uint64_t bytes_left(const struct packing_relay *relay)
{
    return relay->packing->stored_bytes - relay->carried_bytes;
}

static struct staging_chunk next_part(const struct packing_relay *relay, unsigned turn)
{
    return staging_chunk_of(relay->stage, turn, relay->part_bytes, bytes_left(relay));
}

static enum cairn_status carry_part(struct packing_relay *relay, struct staging_chunk part)
{
    struct spans ranges = {0};
    if (relay->mirror) {
        add_ranges(relay, &part, &ranges);
        part.ranges = &ranges;
    }
    enum cairn_status status = ranges.failed ? FAIL_NO_MEMORY(&relay->packing->call->error)
                                             : relay->carry(relay->context, &part);
    relay->carried_bytes += part.bytes;
    spans_free(&ranges);
    return status;
}

static enum cairn_status relay_put(struct packing_relay *relay)
{
    enum cairn_status status = CAIRN_OK;
    while (status == CAIRN_OK && bytes_left(relay) > 0) {
        struct staging_chunk part = next_part(relay, 0);
        struct spans room = {0};
        add_ranges(relay, &part, &room);
        status = packing_run_over(relay->packing, &room);
        part.bytes -= room.bytes;
        spans_free(&room);
        if (status == CAIRN_OK)
            status = carry_part(relay, part);
    }
    return status;
}

/* A part ends within a chunk. The next goes to the buffer's other half, and completes that chunk.
 */
static enum cairn_status relay_get(struct packing_relay *relay)
{
    enum cairn_status status = CAIRN_OK;
    struct spans unused = {0};
    for (unsigned turn = 0; status == CAIRN_OK && bytes_left(relay) > 0; turn++) {
        struct staging_chunk part = next_part(relay, turn);
        add_ranges(relay, &part, &unused);
        if ((status = carry_part(relay, part)) == CAIRN_OK)
            status = packing_run_over(relay->packing, &unused);
    }
    spans_free(&unused);
    return status;
}

enum cairn_status packing_relay(struct packing *packing, size_t part_bytes, carry_fn *carry,
                                void *context)
{
    int device = packing->device;
    struct staging *staging =
        device == NO_GPU ? &packing->memory->packing_staging : &packing->memory->staging;
    struct packing_relay relay = {.packing = packing,
                                  .part_bytes = part_bytes,
                                  .carry = carry,
                                  .context = context,
                                  .object = packing->pass.objects};
    enum cairn_status status = staging_borrow(staging, device, &relay.stage, &packing->call->error);
    if (status != CAIRN_OK)
        return status;
    if (device != NO_GPU && packing->nic)
        relay.mirror = staging_gpu_mirror(staging, relay.stage, device, packing->nic);
    bool is_put = packing->pass.kind == PASS_PACK;
    /* What a put packs is sent at once, from the cache. */
    packing->pass.bypass_cache &= !is_put;
    status = is_put ? relay_put(&relay) : relay_get(&relay);
    staging_return(staging, relay.stage);
    return status;
}
