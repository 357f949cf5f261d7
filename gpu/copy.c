/* Batches of copies. Each borrows a stream on each of its devices until it is waited for. */
#include "gpu/driver.h"

#include <pthread.h>
#include <stdlib.h>

struct stream {
    CUstream handle;
    struct stream *next_idle;
};

struct gpu_batch {
    size_t count;  /* not yet issued */
    uint64_t busy; /* the devices whose streams it has */
    struct stream *streams[GPUS_MAX];
    uint8_t devices[GPU_BATCH_COPIES_MAX];
    CUdeviceptr to[GPU_BATCH_COPIES_MAX];
    CUdeviceptr from[GPU_BATCH_COPIES_MAX];
    size_t bytes[GPU_BATCH_COPIES_MAX];
};

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct stream *idle_streams[GPUS_MAX];

/* In the device's context. The stream does not wait for the default one, where the model runs. */
static CUresult borrow_stream(struct gpu_batch *batch, int device)
{
    pthread_mutex_lock(&idle_mutex);
    struct stream *stream = idle_streams[device];
    if (stream)
        idle_streams[device] = stream->next_idle;
    pthread_mutex_unlock(&idle_mutex);
    if (!stream) {
        stream = malloc(sizeof *stream);
        CUresult result = stream ? driver.cuStreamCreate(&stream->handle, CU_STREAM_NON_BLOCKING)
                                 : CUDA_ERROR_OUT_OF_MEMORY;
        if (result != CUDA_SUCCESS) {
            free(stream);
            return result;
        }
    }
    batch->streams[device] = stream;
    batch->busy |= UINT64_C(1) << device;
    return CUDA_SUCCESS;
}

static void return_stream(struct stream *stream, int device)
{
    pthread_mutex_lock(&idle_mutex);
    stream->next_idle = idle_streams[device];
    idle_streams[device] = stream;
    pthread_mutex_unlock(&idle_mutex);
}

struct gpu_batch *gpu_batch_create(void)
{
    struct gpu_batch *batch = malloc(sizeof *batch);
    if (batch)
        batch->count = batch->busy = 0;
    return batch;
}

bool gpu_batch_add(struct gpu_batch *batch, int device, void *to, const void *from, size_t bytes)
{
    if (batch->count == GPU_BATCH_COPIES_MAX)
        return false;
    batch->devices[batch->count] = (uint8_t)device;
    batch->to[batch->count] = (uintptr_t)to;
    batch->from[batch->count] = (uintptr_t)from;
    batch->bytes[batch->count++] = bytes;
    return true;
}

static CUresult issue_on(struct gpu_batch *batch, size_t first, size_t count, CUstream stream)
{
    CUdeviceptr *to = &batch->to[first];
    CUdeviceptr *from = &batch->from[first];
    size_t *bytes = &batch->bytes[first];
    struct copy_attributes attributes = {SOURCE_IN_STREAM_ORDER};
    size_t attributes_first = 0;
    size_t failed;
    if (count > 1 && driver.copy_batch_13)
        return driver.copy_batch_13(to, from, bytes, count, &attributes, &attributes_first, 1,
                                    stream);
    if (count > 1 && driver.copy_batch_12)
        return driver.copy_batch_12(to, from, bytes, count, &attributes, &attributes_first, 1,
                                    &failed, stream);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++)
        result = driver.cuMemcpyAsync(to[i], from[i], bytes[i], stream);
    return result;
}

/* Copies that all are one device's. */
static CUresult issue_run(struct gpu_batch *batch, size_t first, size_t count)
{
    int device = batch->devices[first];
    CUresult result = context_enter(device);
    if (result != CUDA_SUCCESS)
        return result;
    if (!(batch->busy >> device & 1))
        result = borrow_stream(batch, device);
    if (result == CUDA_SUCCESS)
        result = issue_on(batch, first, count, batch->streams[device]->handle);
    context_leave();
    return result;
}

enum cairn_status gpu_batch_issue(struct gpu_batch *batch, struct error *error)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t first = 0, end = 0; result == CUDA_SUCCESS && first < batch->count; first = end) {
        while (end < batch->count && batch->devices[end] == batch->devices[first])
            end++;
        result = issue_run(batch, first, end - first);
    }
    batch->count = 0;
    return driver_check(result, "copy to or from the GPU", error);
}

enum cairn_status gpu_batch_wait(struct gpu_batch *batch, struct error *error)
{
    CUresult failure = CUDA_SUCCESS;
    batch->count = 0;
    while (batch->busy != 0) {
        int device = take_device(&batch->busy);
        CUresult result = context_enter(device);
        if (result == CUDA_SUCCESS) {
            result = driver.cuStreamSynchronize(batch->streams[device]->handle);
            context_leave();
        }
        return_stream(batch->streams[device], device);
        failure = failure != CUDA_SUCCESS ? failure : result;
    }
    return driver_check(failure, "copy to or from the GPU", error);
}

void gpu_batch_destroy(struct gpu_batch *batch)
{
    if (batch)
        gpu_batch_wait(batch, &(struct error){{0}});
    free(batch);
}
