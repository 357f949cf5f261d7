/* The double's copies. They are checked when they are queued, and touch memory only later. */
#include "tests/gpu/double/state.h"

#include <string.h>

#if CUDA_VERSION < 12080
#error "The double needs the headers of CUDA 12.8 or later"
#endif

/* The driver has the batch under both names, and each header declares only one. */
#undef cuMemcpyBatchAsync
EXPORTED CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes,
                                     size_t count, CUmemcpyAttributes *attrs, size_t *attrsIdxs,
                                     size_t numAttrs, size_t *failIdx, CUstream hStream);
#if CUDA_VERSION < 13000
EXPORTED CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes,
                                        size_t count, CUmemcpyAttributes *attrs, size_t *attrsIdxs,
                                        size_t numAttrs, CUstream hStream);
#endif

struct side {
    struct block *block; /* NULL: pageable memory */
    uint8_t *contents;
};

struct copy {
    struct side to;
    struct side from; /* all NULL: fill with `value` */
    size_t bytes;
    uint8_t value;
};

struct batch {
    struct work work;
    size_t count;
    struct copy copies[];
};

static struct side claim(CUdeviceptr address, size_t bytes, bool may_be_pageable)
{
    struct block *block = block_at(address);
    REQUIRE(block || may_be_pageable, "%#llx is pageable memory, or freed", address);
    if (!block)
        return (struct side){NULL, pointer_to(address)};
    REQUIRE(bytes <= block->first + block->bytes - address,
            "%zu bytes at %#llx cross the end of %s", bytes, address,
            is_on_device(block) ? "an allocation" : "a host registration");
    require_mapped(block, address, bytes);
    REQUIRE(block->device == current_device() || block->is_portable,
            "%#llx belongs to another context", address);
    block->users++;
    return (struct side){block, block->contents + (address - block->first)};
}

static void run_copy(const struct copy *copy)
{
    struct block *to = copy->to.block;
    if (copy->from.contents)
        memcpy(copy->to.contents, copy->from.contents, copy->bytes);
    else
        memset(copy->to.contents, copy->value, copy->bytes);
    if (to && to->card_view && to->card_view != to->contents)
        memcpy(to->card_view + (copy->to.contents - to->contents), copy->to.contents, copy->bytes);
    if (to)
        to->users--;
    if (copy->from.block)
        copy->from.block->users--;
    counts.queued_copies--;
    counts.queued_bytes -= copy->bytes;
}

/* Backwards, since a batch promises no order. */
static void run_batch(struct work *work)
{
    struct batch *batch = CONTAINER_OF(work, struct batch, work);
    for (size_t i = batch->count; i-- > 0;)
        run_copy(&batch->copies[i]);
}

static struct batch *batch_create(size_t count)
{
    struct batch *batch = allocate(sizeof *batch + count * sizeof(struct copy));
    batch->work = (struct work){.is_copy = true, .run = run_batch};
    batch->count = count;
    return batch;
}

static void submit(CUstream stream, struct batch *batch)
{
    counts.copy_calls++;
    counts.queued_copies += batch->count;
    for (size_t i = 0; i < batch->count; i++)
        counts.queued_bytes += batch->copies[i].bytes;
    stream_add(stream, &batch->work);
}

static void submit_one(CUstream stream, struct copy copy)
{
    struct batch *batch = batch_create(1);
    batch->copies[0] = copy;
    submit(stream, batch);
}

static struct copy plan(CUdeviceptr to, CUdeviceptr from, size_t bytes, bool may_be_pageable)
{
    REQUIRE(bytes > 0, "the copy is empty");
    return (struct copy){claim(to, bytes, may_be_pageable), claim(from, bytes, may_be_pageable),
                         bytes};
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    ENTER(cuMemcpyAsync);
    CUstream stream = stream_for(hStream);
    submit_one(stream, plan(dst, src, ByteCount, false));
    return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    ENTER(cuMemcpy);
    CUstream stream = stream_for(CU_STREAM_LEGACY);
    submit_one(stream, plan(dst, src, ByteCount, true));
    stream_drain(stream);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    ENTER(cuMemsetD8Async);
    CUstream stream = stream_for(hStream);
    submit_one(stream, (struct copy){claim(dstDevice, N, false), .bytes = N, .value = uc});
    return CUDA_SUCCESS;
}

static void check_attributes(const CUmemcpyAttributes *attributes, const size_t *starts,
                             size_t attribute_count, size_t copy_count)
{
    REQUIRE(attribute_count > 0 && starts[0] == 0, "the first copy has no attributes");
    for (size_t i = 0; i < attribute_count; i++) {
        REQUIRE(starts[i] < copy_count && (i == 0 || starts[i] > starts[i - 1]),
                "the attributes' indices are out of order or range");
        REQUIRE(attributes[i].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM ||
                    attributes[i].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
                "srcAccessOrder is neither STREAM nor ANY");
    }
}

static CUresult submit_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes,
                             size_t count, CUstream handle)
{
    CUstream stream = stream_for(handle);
    REQUIRE(!is_legacy(stream), "a batch may not use the legacy stream");
    struct batch *batch = batch_create(count);
    for (size_t i = 0; i < count; i++)
        batch->copies[i] = plan(to[i], from[i], sizes[i], false);
    submit(stream, batch);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs,
                            size_t *failIdx, CUstream hStream)
{
    ENTER(cuMemcpyBatchAsync);
    int version = settings[DOUBLE_VERSION];
    REQUIRE(version >= 12080 && version < 13000, "this is not the batch of driver %d", version);
    check_attributes(attrs, attrsIdxs, numAttrs, count);
    CUresult result = submit_batch(dsts, srcs, sizes, count, hStream);
    REQUIRE(failIdx, "failIdx is NULL");
    *failIdx = SIZE_MAX;
    return result;
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs,
                               CUstream hStream)
{
    ENTER(cuMemcpyBatchAsync);
    int version = settings[DOUBLE_VERSION];
    REQUIRE(version >= 13000, "this is not the batch of driver %d", version);
    check_attributes(attrs, attrsIdxs, numAttrs, count);
    return submit_batch(dsts, srcs, sizes, count, hStream);
}
