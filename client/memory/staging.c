/* Moves GPU buffers through page-locked host memory. */
#include "client/memory/staging.h"

#include <stdlib.h>
#include <sys/mman.h>

#define STAGE_BYTES (2 * STAGING_CHUNK_BYTES)
#define MIRRORS_BYTES_MAX (8 * STAGE_BYTES)

struct staging_buffer {
    uint8_t *memory;
    int device; /* whose context page-locked it */
    struct region *regions[NICS_MAX];
    uint8_t *mirror;
    int mirror_device;
    struct region *mirror_regions[NICS_MAX];
    struct staging_buffer *next_idle;
};

void staging_clear(struct staging *staging)
{
    for (struct staging_buffer *stage; (stage = staging->idle);) {
        staging->idle = stage->next_idle;
        for (size_t i = 0; i < NICS_MAX; i++) {
            region_deregister(stage->regions[i]);
            region_deregister(stage->mirror_regions[i]);
        }
        if (stage->mirror)
            gpu_free(stage->mirror_device, stage->mirror);
        if (stage->device != NO_GPU)
            gpu_page_unlock(stage->device, stage->memory, PACE_FULL);
        munmap(stage->memory, STAGE_BYTES);
        free(stage);
    }
}

static enum cairn_status stage_create(struct staging *staging, int device, enum pace pace,
                                      struct staging_buffer **created, struct error *error)
{
    void *memory =
        mmap(NULL, STAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return FAIL_NO_MEMORY(error);
    madvise(memory, STAGE_BYTES, MADV_HUGEPAGE);
    /* After a fork, a write would move us to a new page and leave the GPU with the old one. */
    madvise(memory, STAGE_BYTES, MADV_DONTFORK);
    struct staging_buffer *stage = malloc(sizeof *stage);
    enum cairn_status status = stage ? CAIRN_OK : FAIL_NO_MEMORY(error);
    if (stage && device != NO_GPU)
        status = gpu_page_lock(device, memory, STAGE_BYTES, pace, error);
    if (status != CAIRN_OK) {
        munmap(memory, STAGE_BYTES);
        free(stage);
        return status;
    }
    *stage = (struct staging_buffer){.memory = memory, .device = device};
    *created = stage;
    staging->bytes += STAGE_BYTES;
    return CAIRN_OK;
}

enum cairn_status staging_borrow(struct staging *staging, int device, struct staging_buffer **stage,
                                 struct error *error)
{
    pthread_mutex_lock(&staging->mutex);
    if ((*stage = staging->idle))
        staging->idle = (*stage)->next_idle;
    pthread_mutex_unlock(&staging->mutex);
    return *stage ? CAIRN_OK : stage_create(staging, device, PACE_BESIDE_ENGINE, stage, error);
}

void staging_return(struct staging *staging, struct staging_buffer *stage)
{
    pthread_mutex_lock(&staging->mutex);
    stage->next_idle = staging->idle;
    staging->idle = stage;
    pthread_mutex_unlock(&staging->mutex);
}

void staging_reserve(struct staging *staging, int device, unsigned count)
{
    struct staging_buffer *stage;
    while (staging->bytes < count * STAGE_BYTES &&
           stage_create(staging, device, PACE_FULL, &stage, &(struct error){{0}}) == CAIRN_OK)
        staging_return(staging, stage);
}

static void allocate_mirror(struct staging *staging, struct staging_buffer *stage, int device)
{
    stage->mirror_device = device;
    if (atomic_fetch_add(&staging->gpu_bytes, STAGE_BYTES) >= MIRRORS_BYTES_MAX ||
        !(stage->mirror = gpu_allocate(device, STAGE_BYTES)))
        staging->gpu_bytes -= STAGE_BYTES;
}

uint8_t *staging_gpu_mirror(struct staging *staging, struct staging_buffer *stage, int device,
                            struct nic *nic)
{
    uint64_t nic_bit = UINT64_C(1) << nic_index(nic);
    struct region **region = &stage->mirror_regions[nic_index(nic)];
    if (staging->refusing_nics & nic_bit)
        return NULL;
    if (!stage->mirror)
        allocate_mirror(staging, stage, device);
    if (!stage->mirror || stage->mirror_device != device)
        return NULL;
    struct gpu_export range;
    struct error ignored;
    if (!*region && gpu_export(device, stage->mirror, STAGE_BYTES, &range, &ignored) == CAIRN_OK) {
        region_register_gpu(nic, &range, region, &ignored);
        gpu_export_close(&range);
    }
    if (!*region)
        staging->refusing_nics |= nic_bit;
    return *region ? stage->mirror : NULL;
}

struct staging_chunk staging_chunk_of(struct staging_buffer *stage, unsigned turn,
                                      size_t chunk_bytes, uint64_t left_bytes)
{
    return (struct staging_chunk){.stage = stage,
                                  .data = stage->memory + turn % 2 * STAGING_CHUNK_BYTES,
                                  .bytes = MIN(chunk_bytes, left_bytes),
                                  .is_last = left_bytes <= chunk_bytes};
}

enum cairn_status staging_chunk_expose(const struct staging_chunk *chunk,
                                       struct remote_segments *exposed, struct error *error)
{
    struct staging_buffer *stage = chunk->stage;
    size_t nic = nic_index(exposed->nic);
    enum cairn_status status = stage->regions[nic]
                                   ? CAIRN_OK
                                   : region_register(exposed->nic, stage->memory, STAGE_BYTES,
                                                     ACCESS_REMOTE_READ | ACCESS_REMOTE_WRITE,
                                                     &stage->regions[nic], error);
    struct iovec whole = {.iov_base = chunk->data, .iov_len = chunk->bytes};
    struct spans ranges = chunk->ranges ? *chunk->ranges : spans_of(&whole);
    for (size_t i = 0; status == CAIRN_OK && i < ranges.count; i++) {
        const struct iovec *range = &ranges.all[i];
        bool is_mirror = (uintptr_t)range->iov_base - (uintptr_t)stage->memory >= STAGE_BYTES;
        const struct region *region = (is_mirror ? stage->mirror_regions : stage->regions)[nic];
        exposed->devices |= is_mirror ? UINT64_C(1) << stage->mirror_device : 0;
        status =
            remote_segments_add_region(exposed, region, range->iov_base, range->iov_len, error);
    }
    return status;
}

struct staged_move {
    struct dma *dma;
    struct call *call;
    struct staging_buffer *stage;
    uint64_t bytes;
    unsigned turns;
    carry_fn *carry;
    void *context;
};

static struct staging_chunk chunk_of(const struct staged_move *relay, unsigned turn)
{
    return staging_chunk_of(relay->stage, turn, STAGING_CHUNK_BYTES,
                            relay->bytes - turn * STAGING_CHUNK_BYTES);
}

static enum cairn_status start_copy(const struct staged_move *relay, unsigned turn)
{
    struct staging_chunk chunk = chunk_of(relay, turn);
    struct spans locked = spans_of(&(struct iovec){chunk.data, chunk.bytes});
    enum cairn_status status = call_check(relay->call);
    return status == CAIRN_OK
               ? dma_issue(relay->dma, turn, &locked, chunk.bytes, &relay->call->error)
               : status;
}

static enum cairn_status carry_when_idle(const struct staged_move *relay, unsigned turn)
{
    struct staging_chunk chunk = chunk_of(relay, turn);
    enum cairn_status status = dma_wait(relay->dma, turn, &relay->call->error);
    return status == CAIRN_OK ? relay->carry(relay->context, &chunk) : status;
}

static enum cairn_status relay_put(const struct staged_move *relay)
{
    enum cairn_status status = start_copy(relay, 0);
    for (unsigned turn = 0; status == CAIRN_OK && turn < relay->turns; turn++) {
        if (turn + 1 < relay->turns)
            status = start_copy(relay, turn + 1);
        if (status == CAIRN_OK)
            status = carry_when_idle(relay, turn);
    }
    return status;
}

static enum cairn_status relay_get(const struct staged_move *relay)
{
    enum cairn_status status = CAIRN_OK;
    for (unsigned turn = 0; status == CAIRN_OK && turn < relay->turns; turn++) {
        status = carry_when_idle(relay, turn);
        if (status == CAIRN_OK)
            status = start_copy(relay, turn);
    }
    return status;
}

enum cairn_status staging_move(struct staging *staging, struct dma *dma, struct call *call,
                               carry_fn *carry, void *context)
{
    uint64_t bytes = dma->buffers->bytes;
    struct staged_move relay = {.dma = dma,
                                .call = call,
                                .stage = NULL,
                                .bytes = bytes,
                                .turns = round_up(bytes, STAGING_CHUNK_BYTES) / STAGING_CHUNK_BYTES,
                                .carry = carry,
                                .context = context};
    enum cairn_status status =
        staging_borrow(staging, gpu_map_first_device(dma->gpus), &relay.stage, &call->error);
    if (status != CAIRN_OK)
        return status;
    if ((status = dma_begin(dma, &call->error)) == CAIRN_OK)
        status = dma->is_put ? relay_put(&relay) : relay_get(&relay);
    status = dma_end(dma, status, &call->error);
    staging_return(staging, relay.stage);
    return status;
}
