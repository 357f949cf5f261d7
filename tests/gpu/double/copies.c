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

struct batch {
    struct work work;
    size_t count;
    struct copy copies[];
};

struct side claim(CUdeviceptr address, size_t bytes, enum copier copier)
{
    struct block *block = block_at(address);
    REQUIRE(block || copier == BY_BLOCKING_CALL, "%#llx is pageable memory, or freed", address);
    if (!block)
        return (struct side){NULL, pointer_to(address)};
    REQUIRE(bytes <= block->first + block->bytes - address,
            "%zu bytes at %#llx cross the end of %s", bytes, address,
            is_on_device(block) ? "an allocation" : "a host registration");
    require_mapped(block, address, bytes);
    REQUIRE(block->device == current_device() || block->is_portable,
            "%#llx belongs to another context", address);
    REQUIRE(block->kind != BLOCK_PAGE_LOCKED || copier < BY_BATCH ||
                settings[DOUBLE_HOST_ADDRESSES],
            "the device has another address for the registered memory at %#llx", address);
    REQUIRE(is_on_device(block) || copier != BY_KERNEL || block->is_mapped_to_device,
            "%#llx was not pinned with DEVICEMAP", address);
    block->users++;
    return (struct side){block, block->contents + (address - block->first)};
}

struct copy copy_begin(CUdeviceptr to, CUdeviceptr from, size_t bytes, enum copier copier)
{
    REQUIRE(bytes > 0, "the copy is empty");
    counts.queued_copies++;
    counts.queued_bytes += bytes;
    return (struct copy){claim(to, bytes, copier),
                         from ? claim(from, bytes, copier) : (struct side){0}, bytes};
}

void copy_end(const struct copy *copy)
{
    struct block *to = copy->to.block;
    if (to && to->nic_view && to->nic_view != to->contents)
        memcpy(to->nic_view + (copy->to.contents - to->contents), copy->to.contents, copy->bytes);
    if (to && copy->from.block && is_on_device(to) != is_on_device(copy->from.block))
        counts.link_bytes += copy->bytes;
    if (to)
        to->users--;
    if (copy->from.block)
        copy->from.block->users--;
    counts.queued_copies--;
    counts.queued_bytes -= copy->bytes;
}

static void run_copy(const struct copy *copy)
{
    if (copy->from.contents)
        memcpy(copy->to.contents, copy->from.contents, copy->bytes);
    else
        memset(copy->to.contents, copy->value, copy->bytes);
    copy_end(copy);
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
    stream_add(stream, &batch->work);
}

static void submit_one(CUstream stream, struct copy copy)
{
    struct batch *batch = batch_create(1);
    batch->copies[0] = copy;
    submit(stream, batch);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    ENTER(cuMemcpyAsync);
    CUstream stream = stream_for(hStream);
    struct copy copy = copy_begin(dst, src, ByteCount, BY_SINGLE_COPY);
    submit_one(stream, copy);
    /* The CPU makes a copy within host memory, and the caller waits for it. */
    if (!is_on_device(block_at(dst)) && !is_on_device(block_at(src)))
        stream_drain(stream);
    return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    ENTER(cuMemcpy);
    CUstream stream = stream_for(CU_STREAM_LEGACY);
    submit_one(stream, copy_begin(dst, src, ByteCount, BY_BLOCKING_CALL));
    stream_drain(stream);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    ENTER(cuMemsetD8Async);
    CUstream stream = stream_for(hStream);
    struct copy copy = copy_begin(dstDevice, 0, N, BY_SINGLE_COPY);
    copy.value = uc;
    submit_one(stream, copy);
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
        batch->copies[i] = copy_begin(to[i], from[i], sizes[i], BY_BATCH);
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
