/* The plans and buffers of a slice in a layout with packed groups. */
#include "client/single/packed_slice.h"

#include "client/single/operations.h"
#include "gpu/workspace.h"

/* Data that has misled one sample will mislead others, and an abort costs more than counting. */
#define EXACT_SLICES_AFTER_OVERFLOW 256
#define SAMPLING_SPEEDUP 16 /* over a pass that reads every byte */

static bool is_packable(const struct packed_slice *slice, const struct cairn_object *object)
{
    const struct layout *layout = slice->request->cache->layout;
    return object->group < layout->group_count && layout->groups[object->group].is_packed;
}

/* The server refuses an object that is too large, so it needs no memory here. */
static uint64_t plain_bytes(const struct packed_slice *slice, const struct cairn_object *object)
{
    uint64_t bytes = object_bytes(slice->request, object);
    return bytes <= OBJECT_BYTES_MAX ? bytes : 0;
}

static struct client_memory *memory_of(const struct packed_slice *slice)
{
    return &slice->call->backend->context->memory;
}

static void begin_pass(struct packed_slice *slice, enum pass_kind kind)
{
    slice->packing = (struct packing){
        .pass = {.kind = kind, .objects = slice->chosen, .bypass_cache = slice->is_bulk},
        .memory = memory_of(slice),
        .call = slice->call,
        .threads = slice->threads,
        .device = slice->device};
}

static void choose(struct packed_slice *slice, struct pack_object *object)
{
    slice->chosen[slice->packing.pass.count++] = object;
    slice->packing.stored_bytes += pack_stored_bytes(object);
}

/* ---- Buffers on GPUs ---- */

/* Sets the device that packs. False if the CPU has to, in a copy of buffers that lie on GPUs. */
static bool choose_device(struct packed_slice *slice)
{
    const struct spans *plain = &slice->plain;
    slice->device = NO_GPU;
    if (!slice->gpus || plain->count == 0)
        return true;
    int device = gpu_map_find(slice->gpus, plain->all->iov_base);
    const char *obstacle = NULL;
    for (size_t i = 1; !obstacle && i < plain->count; i++) {
        if (gpu_map_find(slice->gpus, plain->all[i].iov_base) != device)
            obstacle = "the buffers do not all lie on one GPU";
    }
    if (!obstacle && device != NO_GPU)
        obstacle = workspaces_prepare(device);
    if (obstacle || device != NO_GPU)
        memory_of(slice)->gpu_packing_fallback = obstacle;
    if (!obstacle)
        slice->device = device;
    return !obstacle;
}

struct host_copy {
    struct cursor cursor;
    bool is_put;
};

static enum cairn_status carry_host_copy(void *context, const struct staging_chunk *chunk)
{
    struct host_copy *copy = context;
    if (copy->is_put)
        cursor_write(&copy->cursor, chunk->data, chunk->bytes);
    else
        cursor_read(&copy->cursor, chunk->data, chunk->bytes);
    return CAIRN_OK;
}

/* Copies between the objects' buffers and their part of the host's copy. */
static enum cairn_status copy_with_gpus(const struct packed_slice *slice,
                                        struct pack_object *const *objects, size_t count)
{
    struct spans buffers = {0};
    struct spans host = {0};
    for (size_t i = 0; i < count; i++) {
        if (objects[i]->plain_bytes == 0)
            continue;
        object_add_spans(slice->request, slice->first + (objects[i] - slice->objects), false,
                         &buffers);
        spans_add(&host, slice->host_copy + objects[i]->plain.offset, objects[i]->plain_bytes);
    }
    struct host_copy copy = {.cursor.range = host.all, .is_put = slice->request->op == OP_PUT};
    struct dma dma = {.gpus = slice->gpus, .buffers = &buffers, .is_put = copy.is_put};
    enum cairn_status status = CAIRN_OK;
    if (buffers.failed || host.failed)
        status = FAIL_NO_MEMORY(&slice->call->error);
    else if (buffers.bytes > 0)
        status =
            staging_move(&memory_of(slice)->staging, &dma, slice->call, carry_host_copy, &copy);
    spans_free(&buffers);
    spans_free(&host);
    return status;
}

enum cairn_status packed_slice_deliver(struct packed_slice *slice)
{
    size_t count =
        (size_t)(slice->packing.pass.objects - slice->chosen) + slice->packing.pass.count;
    return slice->host_copy ? copy_with_gpus(slice, slice->chosen, count) : CAIRN_OK;
}

/* ---- A put's plans ---- */

static enum cairn_status plan(struct packed_slice *slice)
{
    begin_pass(slice, slice->has_exact_plans ? PASS_PLAN_EXACTLY : PASS_PLAN_BY_SAMPLE);
    for (size_t i = 0; i < slice->count; i++) {
        if (slice->objects[i].plans && slice->first[i].status == CAIRN_PENDING)
            choose(slice, &slice->objects[i]);
    }
    size_t count = slice->packing.pass.count;
    /* Planning uses nothing of the window, whose size says only how many threads it is worth. */
    struct pack_window window = {.bytes = slice->packing.stored_bytes /
                                          (slice->has_exact_plans ? 1 : SAMPLING_SPEEDUP)};
    enum cairn_status status = packing_run(&slice->packing, &window);
    for (size_t i = 0; status == CAIRN_OK && i < count; i++)
        pack_total_plans(slice->chosen[i]);
    return status;
}

enum cairn_status packed_slice_plan_again(struct packed_slice *slice)
{
    slice->request->cache->exact_slices_left = EXACT_SLICES_AFTER_OVERFLOW;
    if (!slice->has_exact_plans) {
        slice->has_exact_plans = true;
        return plan(slice);
    }
    /* The caller is changing the buffers, so only their plain size is sure to suffice. */
    for (size_t i = 0; i < slice->count; i++)
        slice->objects[i].packed_bytes = 0;
    return CAIRN_OK;
}

static enum cairn_status begin_put(struct packed_slice *slice)
{
    struct cairn_cache *cache = slice->request->cache;
    slice->has_exact_plans = cache->exact_slices_left > 0;
    if (slice->has_exact_plans)
        cache->exact_slices_left--;
    slice->has_exact_plans |= slice->device != NO_GPU;
    bool has_packable = false;
    for (size_t i = 0; i < slice->count; i++) {
        slice->chosen[i] = &slice->objects[i];
        has_packable |= slice->objects[i].plans != NULL;
    }
    enum cairn_status status = slice->host_copy && has_packable
                                   ? copy_with_gpus(slice, slice->chosen, slice->count)
                                   : CAIRN_OK;
    return status == CAIRN_OK ? plan(slice) : status;
}

/* ---- The slice ---- */

/* False without memory. */
static bool allocate(struct packed_slice *slice)
{
    uint64_t total_bytes = 0;
    size_t chunk_count = 0;
    for (const struct cairn_object *object = slice->first; object < slice->first + slice->count;
         object++) {
        uint64_t bytes = plain_bytes(slice, object);
        total_bytes += bytes;
        chunk_count += pack_chunk_count(bytes);
        if (bytes > 0)
            object_add_spans(slice->request, object, !slice->gpus, &slice->plain);
    }
    if (!choose_device(slice)) {
        spans_free(&slice->plain);
        if ((slice->host_copy = malloc(total_bytes + 1)))
            spans_add(&slice->plain, slice->host_copy, total_bytes);
    }
    slice->objects = calloc(slice->count + 1, sizeof *slice->objects);
    slice->chosen = calloc(slice->count + 1, sizeof(struct pack_object *));
    slice->plans = calloc(chunk_count + 1, sizeof *slice->plans);
    return slice->objects && slice->chosen && slice->plans && slice->plain.bytes == total_bytes;
}

enum cairn_status packed_slice_begin(struct packed_slice *slice)
{
    if (!allocate(slice))
        return FAIL_NO_MEMORY(&slice->call->error);
    struct cursor plain = {.range = slice->plain.all};
    struct chunk_plan *plans = slice->plans;
    for (size_t i = 0; i < slice->count; i++) {
        uint64_t bytes = plain_bytes(slice, &slice->first[i]);
        slice->objects[i] =
            (struct pack_object){.plain = cursor_take(&plain, bytes),
                                 .plain_bytes = bytes,
                                 .plans = is_packable(slice, &slice->first[i]) ? plans : NULL};
        plans += pack_chunk_count(bytes);
    }
    return slice->request->op == OP_PUT ? begin_put(slice) : CAIRN_OK;
}

void packed_slice_end(struct packed_slice *slice)
{
    free(slice->objects);
    free(slice->chosen);
    free(slice->plans);
    free(slice->host_copy);
    spans_free(&slice->plain);
}

struct packing *packed_slice_grant(struct packed_slice *slice, struct cairn_object *const *objects,
                                   struct slice statuses, struct reader *reply)
{
    bool is_put = slice->request->op == OP_PUT;
    bool has_packed = false;
    begin_pass(slice, is_put ? PASS_PACK : PASS_UNPACK);
    for (size_t i = 0; !reply->failed && i < statuses.bytes; i++) {
        struct pack_object *object = packed_slice_object(slice, objects[i]);
        if (statuses.data[i] != CAIRN_PENDING)
            continue;
        if (!is_put)
            object->packed_bytes = read_u32(reply);
        if (object->packed_bytes && (!object->plans || object->packed_bytes >= object->plain_bytes))
            reader_fail(reply);
        object->has_failed = false;
        has_packed |= object->packed_bytes > 0;
        choose(slice, object);
    }
    return has_packed ? &slice->packing : NULL;
}

bool packed_slice_delete_damaged(const struct packed_slice *slice, struct error *reason)
{
    VECTOR(struct cairn_object) damaged = {0};
    for (size_t i = 0; i < slice->count; i++) {
        if (slice->objects[i].has_failed && slice->first[i].status == CAIRN_CORRUPT)
            VECTOR_PUSH(&damaged, slice->first[i]);
    }
    if (damaged.count == 0)
        return false;
    struct call call = *slice->call;
    struct batch_args request = {.op = OP_DELETE,
                                 .cache = slice->request->cache,
                                 .chain = slice->request->chain,
                                 .objects = damaged.items,
                                 .count = damaged.count};
    bool is_deleted = server_query(&call, &request) == CAIRN_OK;
    error_set(reason, "group %u, shard %u: " DAMAGED_PACKING_TEXT ", and %s%s",
              damaged.items->group, damaged.items->shard,
              is_deleted ? "it has been deleted" : "deleting it failed: ",
              is_deleted ? "" : call.error.text);
    VECTOR_FREE(&damaged);
    return true;
}
