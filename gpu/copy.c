/*
 * Batches of copies. The copy engine takes large ones, and the kernel small ones.
 *
 * All batches of a process share a few streams. That bounds the multiprocessors that the kernel
 * takes from the model, and the driver has few hardware queues: a stream that had to share one with
 * the model's would wait behind it.
 */
#include "gpu/kernel.h"

#include <pthread.h>
#include <stdlib.h>

/* With two, one's start hides behind the other's end. */
#define STREAMS_PER_DIRECTION 2
/* The driver clamps it. A copy then gets the next free multiprocessor, before the model's work. */
#define HIGHEST_PRIORITY INT16_MIN
/* A warp's share, small enough that all warps end together. */
#define KERNEL_COPY_BYTES_MAX (8 * KIB)
/* What one call's threads can use at once. */
#define TABLES_PER_ALLOCATION 8

/* The kernel's work, in page-locked host memory. Tables are reused and never freed. */
struct kernel_table {
    struct kernel_copy copies[GPU_BATCH_COPIES_MAX];
    uint32_t count;
    struct kernel_table *next_idle;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct device_queues {
    CUstream streams[2][STREAMS_PER_DIRECTION]; /* from the GPU, and to it */
    unsigned turn;
    struct kernel_table *idle_tables;
} devices[GPUS_MAX];

/* What a batch has issued on one device. */
struct issued_copies {
    CUstream stream;
    CUevent end;
    bool is_end_recorded;
    struct kernel_table *table; /* NULL until the kernel is used */
};

struct gpu_batch {
    bool to_gpu;
    uint64_t busy; /* the devices for which `issued` is valid */
    struct issued_copies issued[GPUS_MAX];
    size_t count; /* not yet issued */
    uint8_t devices[GPU_BATCH_COPIES_MAX];
    CUdeviceptr to[GPU_BATCH_COPIES_MAX];
    CUdeviceptr from[GPU_BATCH_COPIES_MAX];
    size_t bytes[GPU_BATCH_COPIES_MAX];
};

/* Neighbouring copies of a batch that all are one device's. */
struct copy_run {
    int device;
    bool is_within_gpu;
    size_t count;
    CUdeviceptr *to;
    CUdeviceptr *from;
    size_t *bytes;
};

/* ---- Streams and tables, in the device's context ---- */

/* The stream does not wait for the default one, where the model runs. */
static CUresult next_stream(int device, bool to_gpu, CUstream *stream)
{
    pthread_mutex_lock(&mutex);
    struct device_queues *shared = &devices[device];
    CUstream *chosen = &shared->streams[to_gpu][shared->turn++ % STREAMS_PER_DIRECTION];
    CUresult result = *chosen ? CUDA_SUCCESS
                              : driver.cuStreamCreateWithPriority(chosen, CU_STREAM_NON_BLOCKING,
                                                                  HIGHEST_PRIORITY);
    *stream = *chosen;
    pthread_mutex_unlock(&mutex);
    return result;
}

static void return_table(int device, struct kernel_table *table)
{
    pthread_mutex_lock(&mutex);
    table->count = 0;
    table->next_idle = devices[device].idle_tables;
    devices[device].idle_tables = table;
    pthread_mutex_unlock(&mutex);
}

static CUresult borrow_table(int device, struct kernel_table **table)
{
    pthread_mutex_lock(&mutex);
    if ((*table = devices[device].idle_tables))
        devices[device].idle_tables = (*table)->next_idle;
    pthread_mutex_unlock(&mutex);
    if (*table)
        return CUDA_SUCCESS;
    struct kernel_table *fresh;
    CUresult result = driver.cuMemHostAlloc((void **)&fresh, TABLES_PER_ALLOCATION * sizeof *fresh,
                                            CU_MEMHOSTALLOC_DEVICEMAP);
    if (result != CUDA_SUCCESS)
        return result;
    for (size_t i = 1; i < TABLES_PER_ALLOCATION; i++)
        return_table(device, &fresh[i]);
    fresh->count = 0;
    *table = fresh;
    return CUDA_SUCCESS;
}

enum cairn_status gpu_prepare_copies(int device, uint64_t deadline_ns, struct error *kernel_fault)
{
    enum cairn_status status = kernel_await(device, deadline_ns, kernel_fault);
    /* If any of this fails, so will a transfer, which then gives the reason. */
    if (context_enter(device) != CUDA_SUCCESS)
        return status;
    for (unsigned i = 0; i < 2 * STREAMS_PER_DIRECTION; i++)
        next_stream(device, i >= STREAMS_PER_DIRECTION, &(CUstream){0});
    struct kernel_table *table;
    if (status == CAIRN_OK && borrow_table(device, &table) == CUDA_SUCCESS)
        return_table(device, table);
    context_leave();
    return status;
}

/* ---- Issuing, in the device's context ---- */

/* The kernel moves whole, aligned words. So do all engines' pages. */
static bool suits_kernel(const struct copy_run *run)
{
    uint64_t bytes = 0;
    uint64_t low_bits = 0;
    for (size_t i = 0; i < run->count; i++) {
        bytes += run->bytes[i];
        low_bits |= run->to[i] | run->from[i] | run->bytes[i];
    }
    bool are_small = run->count > 1 && bytes / run->count < kernel_threshold_bytes();
    /* Within a GPU, the copy engine is better left to the link. */
    return (run->is_within_gpu || are_small) && low_bits % sizeof(kernel_word) == 0 &&
           kernel_await(run->device, 0, &(struct error){{0}}) == CAIRN_OK;
}

static uint64_t words_between(const kernel_word *first, const kernel_word *second)
{
    return ((uintptr_t)second - (uintptr_t)first) / sizeof(kernel_word);
}

/* Makes `row` the copy's next row, if it has the same size and spacing as the others. The rows of a
 * strided slice are too short to keep a warp busy, and each entry costs a read across PCIe. */
static bool append_row(struct kernel_copy *copy, const struct kernel_copy *row)
{
    struct kernel_copy longer = *copy;
    uint64_t to_offset = words_between(copy->to, row->to);
    uint64_t from_offset = words_between(copy->from, row->from);
    if (copy->words == copy->row_words) {
        longer.to_gap = (uint32_t)(to_offset - copy->words);
        longer.from_gap = (uint32_t)(from_offset - copy->words);
    }
    longer.words += row->words;
    if (row->words != copy->row_words ||
        longer.words > KERNEL_COPY_BYTES_MAX / sizeof(kernel_word) ||
        to_offset != word_offset(&longer, copy->words, longer.to_gap) ||
        from_offset != word_offset(&longer, copy->words, longer.from_gap))
        return false;
    *copy = longer;
    return true;
}

static CUresult issue_to_kernel(struct issued_copies *issued, const struct copy_run *run)
{
    CUresult result = issued->table ? CUDA_SUCCESS : borrow_table(run->device, &issued->table);
    struct kernel_table *table = issued->table;
    for (size_t i = 0, at = 0; result == CUDA_SUCCESS && i < run->count;) {
        /* The kernels that still run are reading the table. */
        if (table->count == GPU_BATCH_COPIES_MAX) {
            if ((result = driver.cuStreamSynchronize(issued->stream)) != CUDA_SUCCESS)
                break;
            table->count = 0;
        }
        uint32_t first = table->count;
        while (i < run->count && table->count < GPU_BATCH_COPIES_MAX) {
            size_t bytes = MIN(run->bytes[i] - at, KERNEL_COPY_BYTES_MAX);
            uint32_t words = (uint32_t)(bytes / sizeof(kernel_word));
            struct kernel_copy row = {.to = as_pointer(run->to[i] + at),
                                      .from = as_pointer(run->from[i] + at),
                                      .words = words,
                                      .row_words = words};
            if (table->count == first || !append_row(&table->copies[table->count - 1], &row))
                table->copies[table->count++] = row;
            at = at + bytes < run->bytes[i] ? at + bytes : 0;
            i += at == 0;
        }
        result =
            kernel_launch(run->device, &table->copies[first], table->count - first, issued->stream);
    }
    return result;
}

static CUresult issue_to_copy_engine(CUstream stream, const struct copy_run *run)
{
    struct copy_attributes attributes = {.source_order = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    size_t attributes_first = 0;
    size_t failed;
    bool may_batch = run->count > 1 && takes_host_addresses(run->device);
    if (may_batch && driver.copy_batch_13)
        return driver.copy_batch_13(run->to, run->from, run->bytes, run->count, &attributes,
                                    &attributes_first, 1, stream);
    if (may_batch && driver.copy_batch_12)
        return driver.copy_batch_12(run->to, run->from, run->bytes, run->count, &attributes,
                                    &attributes_first, 1, &failed, stream);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; result == CUDA_SUCCESS && i < run->count; i++)
        result = driver.cuMemcpyAsync(run->to[i], run->from[i], run->bytes[i], stream);
    return result;
}

/* Other batches use the stream too, so an event marks where this one ends. */
static CUresult begin_on(struct gpu_batch *batch, int device)
{
    struct issued_copies *issued = &batch->issued[device];
    if (batch->busy >> device & 1)
        return CUDA_SUCCESS;
    *issued = (struct issued_copies){0};
    CUresult result = next_stream(device, batch->to_gpu, &issued->stream);
    if (result == CUDA_SUCCESS)
        result = driver.cuEventCreate(&issued->end, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        batch->busy |= UINT64_C(1) << device;
    return result;
}

/* `result` is that of issuing the work. */
static CUresult record_end(struct issued_copies *issued, CUresult result)
{
    if (result == CUDA_SUCCESS)
        result = driver.cuEventRecord(issued->end, issued->stream);
    issued->is_end_recorded = result == CUDA_SUCCESS;
    return result;
}

static CUresult issue_run(struct gpu_batch *batch, const struct copy_run *run)
{
    struct issued_copies *issued = &batch->issued[run->device];
    CUresult result = begin_on(batch, run->device);
    if (result != CUDA_SUCCESS)
        return result;
    return record_end(issued, suits_kernel(run) ? issue_to_kernel(issued, run)
                                                : issue_to_copy_engine(issued->stream, run));
}

static CUresult await_issued(const struct issued_copies *issued)
{
    CUresult result = issued->is_end_recorded ? driver.cuEventSynchronize(issued->end)
                                              : driver.cuStreamSynchronize(issued->stream);
    driver.cuEventDestroy(issued->end);
    return result;
}

/* ---- Batches ---- */

struct gpu_batch *gpu_batch_create(bool to_gpu)
{
    struct gpu_batch *batch = malloc(sizeof *batch);
    if (batch) {
        batch->to_gpu = to_gpu;
        batch->count = batch->busy = 0;
    }
    return batch;
}

bool gpu_batch_add(struct gpu_batch *batch, int device, void *on_gpu, void *on_host, size_t bytes)
{
    if (batch->count == GPU_BATCH_COPIES_MAX)
        return false;
    batch->devices[batch->count] = (uint8_t)device;
    batch->to[batch->count] = (uintptr_t)(batch->to_gpu ? on_gpu : on_host);
    batch->from[batch->count] = (uintptr_t)(batch->to_gpu ? on_host : on_gpu);
    batch->bytes[batch->count++] = bytes;
    return true;
}

static enum cairn_status issue_added(struct gpu_batch *batch, bool is_within_gpu,
                                     struct error *error)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t first = 0, end = 0; result == CUDA_SUCCESS && first < batch->count; first = end) {
        while (end < batch->count && batch->devices[end] == batch->devices[first])
            end++;
        struct copy_run run = {.device = batch->devices[first],
                               .is_within_gpu = is_within_gpu,
                               .count = end - first,
                               .to = &batch->to[first],
                               .from = &batch->from[first],
                               .bytes = &batch->bytes[first]};
        if ((result = context_enter(run.device)) != CUDA_SUCCESS)
            break;
        result = issue_run(batch, &run);
        context_leave();
    }
    batch->count = 0;
    return driver_check(result, "copy to or from the GPU", error);
}

enum cairn_status gpu_batch_issue(struct gpu_batch *batch, struct error *error)
{
    return issue_added(batch, false, error);
}

enum cairn_status gpu_batch_issue_within_gpu(struct gpu_batch *batch, struct error *error)
{
    return issue_added(batch, true, error);
}

enum cairn_status gpu_batch_issue_jobs(struct gpu_batch *batch, int device, enum pack_job_kind kind,
                                       struct pack_job *jobs, uint32_t count, struct error *error)
{
    struct issued_copies *issued = &batch->issued[device];
    CUresult result = context_enter(device);
    if (result == CUDA_SUCCESS) {
        if ((result = begin_on(batch, device)) == CUDA_SUCCESS)
            result =
                record_end(issued, kernel_launch_jobs(device, kind, jobs, count, issued->stream));
        context_leave();
    }
    return driver_check(result, "pack or unpack on the GPU", error);
}

enum cairn_status gpu_batch_wait(struct gpu_batch *batch, struct error *error)
{
    CUresult failure = CUDA_SUCCESS;
    batch->count = 0;
    while (batch->busy != 0) {
        int device = take_device(&batch->busy);
        const struct issued_copies *issued = &batch->issued[device];
        CUresult result = context_enter(device);
        if (result == CUDA_SUCCESS) {
            result = await_issued(issued);
            context_leave();
        }
        if (issued->table)
            return_table(device, issued->table);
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
