/* Loads the copy kernel into a device, and trusts it only once it has copied rightly there. */
#include "gpu/kernel.h"

#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/*
 * On an H100 the copy engine is reported at a seventh of the link's speed below 28 KiB, and at all
 * of it from 64 KiB. Twelve multiprocessors fill that link, and the model keeps the others.
 */
#define DEFAULT_THRESHOLD_BYTES (64 * KIB)
#define GRID_BLOCKS 12
#define BLOCK_THREADS 512

#define SCRATCH_WORDS (KERNEL_SCRATCH_BYTES / sizeof(kernel_word))
/* More than the grid has warps, so that some take a second one. */
#define CHECK_COPIES (GRID_BLOCKS * BLOCK_THREADS / WARP_THREADS + 8)

__asm__(".pushsection .rodata\n"
        "copy_kernel_ptx: .incbin \"" PTX_PATH "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char copy_kernel_ptx[] __attribute__((visibility("hidden")));

enum kernel_state { KERNEL_UNTRIED, KERNEL_LOADING, KERNEL_READY, KERNEL_REFUSED };

static struct kernel {
    _Atomic enum kernel_state state; /* changes under the mutex */
    CUfunction copy;
    CUfunction pack; /* workspace.c checks this one */
    struct error refusal;
} kernels[GPUS_MAX];

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_loaded;
static uint64_t threshold_bytes = DEFAULT_THRESHOLD_BYTES;
static bool is_threshold_valid;

static void set_up(void)
{
    const char *text = getenv("CAIRN_GPU_KERNEL_BELOW");
    is_threshold_valid = !text || !*text || size_parse(text, &threshold_bytes);
    cond_init_monotonic(&has_loaded);
}

uint64_t kernel_threshold_bytes(void)
{
    pthread_once(&once, set_up);
    return threshold_bytes;
}

CUresult kernel_launch(int device, const struct kernel_copy *copies, uint32_t count,
                       CUstream stream)
{
    unsigned blocks = MIN(GRID_BLOCKS, (count - 1) / (BLOCK_THREADS / WARP_THREADS) + 1);
    return driver.cuLaunchKernel(kernels[device].copy, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream,
                                 (void *[]){&copies, &count}, NULL);
}

CUresult kernel_launch_jobs(int device, enum pack_job_kind kind, struct pack_job *jobs,
                            uint32_t count, CUstream stream)
{
    return driver.cuLaunchKernel(kernels[device].pack, count, 1, 1, PACK_BLOCK_THREADS, 1, 1, 0,
                                 stream, (void *[]){&jobs, &kind}, NULL);
}

/* In page-locked host memory. Neither it nor the stream is freed, which would wait for the model.
 */
struct self_check {
    kernel_word source[SCRATCH_WORDS];
    kernel_word target[SCRATCH_WORDS];
    uint8_t expected[KERNEL_SCRATCH_BYTES];
    struct kernel_copy copies[CHECK_COPIES];
    int device;
    CUstream stream;
    kernel_word *scratch;
};

/* Lengths on either side of each loop's step, in one row and in several, with words between the
 * rows that must stay. */
static void plan_check(struct self_check *check, kernel_word *to, const kernel_word *from)
{
    static const uint32_t FIRST_WORDS[] = {515, 129, 128, 127, 97, 96, 33, 32, 31};
    for (uint32_t i = 0; i < SCRATCH_WORDS; i++) {
        check->source[i] = (kernel_word){i + 1, ~i, i << 16, (uint32_t)(uintptr_t)to};
        check->target[i] = (kernel_word){0};
    }
    memset(check->expected, 0, sizeof check->expected);
    for (uint32_t i = 0, at = 1; i < CHECK_COPIES; i++) {
        uint32_t words = i < COUNT_OF(FIRST_WORDS) ? FIRST_WORDS[i] : 1 + i % 7;
        uint32_t rows = words % 3 == 0 ? 3 : 1;
        uint32_t row_words = words / rows;
        uint32_t origin = SCRATCH_WORDS - at - words - 2 * rows;
        check->copies[i] = (struct kernel_copy){.to = to + at,
                                                .from = from + origin,
                                                .words = words,
                                                .row_words = row_words,
                                                .to_gap = 1,
                                                .from_gap = 2};
        for (uint32_t row = 0; row < rows; row++, at += row_words + 1, origin += row_words + 2)
            memcpy(&check->expected[at * sizeof(kernel_word)], &check->source[origin],
                   row_words * sizeof(kernel_word));
    }
}

static CUresult copy_by_engine(const struct self_check *check, void *to, const void *from)
{
    return driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, KERNEL_SCRATCH_BYTES,
                                check->stream);
}

/* The copy engine does the other direction, so that two mistakes cannot cancel out. */
static enum cairn_status run_check(struct self_check *check, bool to_gpu, struct error *error)
{
    plan_check(check, to_gpu ? check->scratch : check->target,
               to_gpu ? check->source : check->scratch);
    CUresult result = copy_by_engine(check, check->scratch, to_gpu ? check->target : check->source);
    if (result == CUDA_SUCCESS)
        result = kernel_launch(check->device, check->copies, CHECK_COPIES, check->stream);
    if (result == CUDA_SUCCESS && to_gpu)
        result = copy_by_engine(check, check->target, check->scratch);
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamSynchronize(check->stream);
    if (driver_check(result, "it did not run", error) != CAIRN_OK)
        return CAIRN_SYSTEM_ERROR;
    return memcmp((const uint8_t *)check->target, check->expected, KERNEL_SCRATCH_BYTES) == 0
               ? CAIRN_OK
               : FAIL(error, CAIRN_SYSTEM_ERROR, "its self-check copied wrong bytes %s the GPU",
                      to_gpu ? "to" : "from");
}

/* NULL, with the reason, on failure. */
static struct self_check *load(int device, struct error *refusal)
{
    struct self_check *check = NULL;
    CUstream stream;
    CUmodule module;
    CUdeviceptr scratch;
    CUresult result = driver.cuModuleLoadData(&module, copy_kernel_ptx);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&kernels[device].copy, module, "cairn_copy");
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&kernels[device].pack, module, "cairn_pack");
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetGlobal(&scratch, &(size_t){0}, module, "cairn_scratch");
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemHostAlloc((void **)&check, sizeof *check, CU_MEMHOSTALLOC_DEVICEMAP);
    if (result != CUDA_SUCCESS) {
        driver_check(result, "it did not load", refusal);
        return NULL;
    }
    check->device = device;
    check->stream = stream;
    check->scratch = as_pointer(scratch);
    return check;
}

static void load_and_check(int device, struct error *refusal)
{
    struct self_check *check;
    if (!is_threshold_valid)
        error_set(refusal, "CAIRN_GPU_KERNEL_BELOW is not a size, such as 32KiB");
    else if (threshold_bytes == 0)
        error_set(refusal, "CAIRN_GPU_KERNEL_BELOW is 0");
    else if (!takes_host_addresses(device))
        error_set(refusal, "this GPU cannot use the addresses of pinned memory, as under WSL2");
    else if ((check = load(device, refusal)) && run_check(check, true, refusal) == CAIRN_OK)
        run_check(check, false, refusal);
}

static void end_loading(struct kernel *kernel)
{
    kernel->state = kernel->refusal.text[0] == '\0' ? KERNEL_READY : KERNEL_REFUSED;
    pthread_cond_broadcast(&has_loaded);
}

static void *load_on_thread(void *argument)
{
    struct kernel *kernel = argument;
    int device = (int)(kernel - kernels);
    if (driver_check(context_enter(device), "use the GPU", &kernel->refusal) == CAIRN_OK) {
        load_and_check(device, &kernel->refusal);
        context_leave();
    }
    pthread_mutex_lock(&mutex);
    end_loading(kernel);
    pthread_mutex_unlock(&mutex);
    return NULL;
}

/* With the mutex. Loading waits for all of the device's work, so it has a thread of its own. */
static void start_loading(struct kernel *kernel)
{
    pthread_t thread;
    kernel->state = KERNEL_LOADING;
    if (thread_start(&thread, "cairn-kernel", load_on_thread, kernel)) {
        pthread_detach(thread);
    } else {
        error_set(&kernel->refusal, "start a thread: %m");
        end_loading(kernel);
    }
}

enum cairn_status kernel_await(int device, uint64_t deadline_ns, struct error *fault)
{
    struct kernel *kernel = &kernels[device];
    if (kernel->state < KERNEL_READY) {
        pthread_once(&once, set_up);
        pthread_mutex_lock(&mutex);
        if (kernel->state == KERNEL_UNTRIED)
            start_loading(kernel);
        while (kernel->state == KERNEL_LOADING && cond_wait_until(&has_loaded, &mutex, deadline_ns))
            continue;
        pthread_mutex_unlock(&mutex);
    }
    enum kernel_state state = kernel->state;
    switch (state) {
    case KERNEL_READY:
        return CAIRN_OK;
    case KERNEL_REFUSED:
        *fault = kernel->refusal;
        return CAIRN_UNSUPPORTED;
    default:
        return FAIL(fault, CAIRN_PENDING, "it is still loading");
    }
}

void gpu_await_loading(void)
{
    for (int device = 0; device < GPUS_MAX; device++) {
        if (kernels[device].state == KERNEL_LOADING)
            kernel_await(device, NEVER_NS, &(struct error){{0}});
    }
}
