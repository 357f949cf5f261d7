/* Allocates a device's workspaces, and trusts the kernel only once it has packed rightly there. */
#include "gpu/workspace.h"

#include "base/clock.h"
#include "base/system.h"
#include "gpu/kernel.h"
#include "pack/chunk.h"
#include "pack/rows.h"

#include <pthread.h>
#include <stdatomic.h>

_Static_assert(CHUNK_PLAIN_BYTES == CHUNK_ROWS_MAX * ROW_PLAIN_BYTES, "a block takes one chunk");

#define CHECK_BYTES (CHUNK_PLAIN_BYTES - 3) /* the last row is padded */

/* Page-locked, and never freed, which would wait for the model. */
struct host_side {
    struct workspace workspaces[WORKSPACES_PER_GPU];
    uint8_t plain[CHUNK_PLAIN_BYTES];
    uint8_t stored[CHUNK_PLAIN_BYTES];
    uint8_t result[CHUNK_PLAIN_BYTES];
};

static struct device_workspaces {
    atomic_bool is_ready;
    bool is_faulty;
    struct host_side *host;
    uint8_t *memory;
    struct workspace *idle;
} devices[GPUS_MAX];

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for `idle` */
static pthread_cond_t has_returned;

static void set_up(void)
{
    cond_init_monotonic(&has_returned);
}

struct workspace *workspace_borrow(int device, uint64_t deadline_ns)
{
    pthread_mutex_lock(&mutex);
    while (!devices[device].idle && cond_wait_until(&has_returned, &mutex, deadline_ns))
        continue;
    struct workspace *workspace = devices[device].idle;
    if (workspace)
        devices[device].idle = workspace->next_idle;
    pthread_mutex_unlock(&mutex);
    return workspace;
}

void workspace_return(struct workspace *workspace)
{
    pthread_mutex_lock(&mutex);
    workspace->next_idle = devices[workspace->device].idle;
    devices[workspace->device].idle = workspace;
    pthread_cond_broadcast(&has_returned);
    pthread_mutex_unlock(&mutex);
}

/* Runs the first job on a chunk of `input`, and fetches what it has made into `result`. */
static bool run_job(struct host_side *host, enum pack_job_kind kind, uint8_t *input)
{
    struct pack_job *job = host->workspaces->jobs;
    int device = host->workspaces->device;
    void *sides[] = {job->plain, job->stored};
    bool unpacks = kind == JOB_UNPACK;
    struct gpu_batch *in = gpu_batch_create(true);
    struct gpu_batch *out = gpu_batch_create(false);
    struct error ignored;
    bool has_run =
        in && out && gpu_batch_add(in, device, sides[unpacks], input, CHUNK_PLAIN_BYTES) &&
        gpu_batch_add(out, device, sides[!unpacks], host->result, CHUNK_PLAIN_BYTES) &&
        gpu_batch_issue(in, &ignored) == CAIRN_OK &&
        gpu_batch_issue_jobs(in, device, kind, job, 1, &ignored) == CAIRN_OK &&
        gpu_batch_wait(in, &ignored) == CAIRN_OK && gpu_batch_issue(out, &ignored) == CAIRN_OK &&
        gpu_batch_wait(out, &ignored) == CAIRN_OK;
    gpu_batch_destroy(in);
    gpu_batch_destroy(out);
    return has_run && !job->has_failed;
}

/* The CPU packs the same values, so that two mistakes cannot cancel out. */
static bool passes_self_check(struct host_side *host)
{
    struct workspace *workspace = host->workspaces;
    struct pack_job *job = workspace->jobs;
    for (uint32_t i = 0, state = 1; i < CHUNK_PLAIN_BYTES; i++) {
        state = state * 1664525 + 1013904223;
        uint8_t any = (uint8_t)(state >> 24);
        bool is_usual_high = i % 2 == 1 && (state >> 16) % 32 != 0;
        host->plain[i] = is_usual_high ? (any & SIGN_BIT) | (58 + any % CODED_MAGNITUDES) : any;
    }
    *job = (struct pack_job){.plain = (kernel_word *)workspace->plain,
                             .stored = workspace->stored,
                             .plain_bytes = CHECK_BYTES};
    if (!run_job(host, JOB_PLAN, host->plain))
        return false;
    job->stored_bytes = chunk_size_with_escapes(CHECK_BYTES, job->escape_count);
    struct chunk chunk = {.plain = CURSOR_OVER(host->plain, CHECK_BYTES),
                          .stored = CURSOR_OVER(host->stored, job->stored_bytes),
                          .plain_bytes = CHECK_BYTES,
                          .plan = {.stored_bytes = job->stored_bytes, .base = (uint8_t)job->base}};
    if (job->stored_bytes == CHECK_BYTES || !chunk_pack(chunk, false) ||
        !run_job(host, JOB_PACK, host->plain) ||
        memcmp(host->result, host->stored, job->stored_bytes) != 0)
        return false;
    /* This place does not hold the right answer yet. */
    job->plain += CHUNK_PLAIN_BYTES / sizeof(kernel_word);
    return run_job(host, JOB_UNPACK, host->stored) &&
           memcmp(host->result, host->plain, CHECK_BYTES) == 0;
}

/* Whatever is missing is tried again the next time. */
static bool allocate(int device)
{
    struct device_workspaces *own = &devices[device];
    if (!own->memory)
        own->memory = gpu_allocate(device, 2 * WORKSPACE_SIDE_BYTES * WORKSPACES_PER_GPU);
    if (!own->memory || context_enter(device) != CUDA_SUCCESS)
        return false;
    CUresult result =
        driver.cuMemHostAlloc((void **)&own->host, sizeof *own->host, CU_MEMHOSTALLOC_DEVICEMAP);
    context_leave();
    for (size_t i = 0; result == CUDA_SUCCESS && i < WORKSPACES_PER_GPU; i++) {
        struct workspace *workspace = &own->host->workspaces[i];
        workspace->plain = own->memory + 2 * i * WORKSPACE_SIDE_BYTES;
        workspace->stored = workspace->plain + WORKSPACE_SIDE_BYTES;
        workspace->device = device;
    }
    return result == CUDA_SUCCESS;
}

const char *workspaces_prepare(int device)
{
    struct device_workspaces *own = &devices[device];
    if (own->is_ready)
        return NULL;
    if (kernel_await(device, 0, &(struct error){{0}}) != CAIRN_OK)
        return "the kernel is not loaded";
    pthread_once(&once, set_up);
    pthread_mutex_lock(&preparing);
    if (!own->is_ready && !own->is_faulty && allocate(device)) {
        own->is_faulty = !passes_self_check(own->host);
        for (size_t i = 0; i < WORKSPACES_PER_GPU; i++)
            workspace_return(&own->host->workspaces[i]);
        own->is_ready = !own->is_faulty;
    }
    const char *reason = own->is_ready    ? NULL
                         : own->is_faulty ? "the kernel has failed its self-check of packing"
                                          : "the GPU has no memory to spare for packing";
    pthread_mutex_unlock(&preparing);
    return reason;
}
