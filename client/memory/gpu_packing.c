/*
 * Packs and unpacks on a GPU, in *rounds* that each fill one workspace. A get's round is three
 * steps on one stream, and a put's is their reverse:
 *
 *     window --copy engine--> stored side --pack kernel--> plain side --copy kernel--> buffers
 *
 * So the link carries only large copies of packed bytes. It stays busy because the lanes' rounds
 * overlap. A chunk that is stored plain goes straight between the window and the buffers.
 */
#include "client/memory/gpu_packing.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "gpu/workspace.h"
#include "pack/rows.h"

/* While all workspaces are in use, a lane looks this often whether its call must stop. */
#define BORROW_WAIT_NS NS_PER_MS

struct gpu_round {
    enum pack_job_kind kind;
    struct gpu_batch *batch;
    struct error *error;
    struct workspace *workspace;
    uint32_t job_count;
    size_t task_count;
    bool is_last;
    struct pack_task tasks[WORKSPACE_JOBS_MAX];
    struct pack_job *jobs[WORKSPACE_JOBS_MAX]; /* each task's; NULL for a plain chunk */
};

static void take_tasks(struct gpu_round *round, struct pack_pass *pass, struct pack_window *window)
{
    struct workspace *workspace = round->workspace;
    size_t plain_at = 0;
    size_t stored_at = 0;
    round->task_count = round->job_count = 0;
    while (round->task_count < WORKSPACE_JOBS_MAX &&
           plain_at + CHUNK_PLAIN_BYTES <= WORKSPACE_SIDE_BYTES) {
        struct pack_task *task = &round->tasks[round->task_count];
        if ((round->is_last = !pass_take_task(pass, window, task)))
            return;
        const struct chunk *chunk = &task->chunk;
        struct pack_job *job = NULL;
        if (chunk->plan.stored_bytes != chunk->plain_bytes) {
            job = &workspace->jobs[round->job_count++];
            *job = (struct pack_job){.plain = (kernel_word *)(workspace->plain + plain_at),
                                     .stored = workspace->stored + stored_at,
                                     .plain_bytes = chunk->plain_bytes,
                                     .stored_bytes = chunk->plan.stored_bytes,
                                     .base = chunk->plan.base};
            stored_at += job->stored_bytes;
        }
        round->jobs[round->task_count++] = job;
        plain_at += round_up(chunk->plain_bytes, ROW_PLAIN_BYTES);
    }
}

typedef enum cairn_status issue_fn(struct gpu_batch *batch, struct error *error);

/* `inner` is the side that is nearer to the caller's buffers. */
static enum cairn_status add_copies(const struct gpu_round *round, struct cursor inner,
                                    struct cursor outer, size_t bytes, issue_fn *issue)
{
    enum cairn_status status = CAIRN_OK;
    while (status == CAIRN_OK && bytes > 0) {
        struct iovec near = cursor_seek(&inner);
        struct iovec far = cursor_seek(&outer);
        size_t step = MIN(bytes, MIN(near.iov_len, far.iov_len));
        if (gpu_batch_add(round->batch, round->workspace->device, near.iov_base, far.iov_base,
                          step)) {
            inner.offset += step;
            outer.offset += step;
            bytes -= step;
        } else {
            status = issue(round->batch, round->error);
        }
    }
    return status;
}

static enum cairn_status copy_plain_side(const struct gpu_round *round)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < round->task_count; i++) {
        const struct pack_job *job = round->jobs[i];
        if (job)
            status = add_copies(round, round->tasks[i].chunk.plain,
                                CURSOR_OVER(job->plain, job->plain_bytes), job->plain_bytes,
                                gpu_batch_issue_within_gpu);
    }
    return status == CAIRN_OK ? gpu_batch_issue_within_gpu(round->batch, round->error) : status;
}

/* An object's coded chunks follow each other on both sides, so they are one copy. */
static enum cairn_status copy_stored_side(const struct gpu_round *round)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < round->task_count;) {
        const struct pack_task *task = &round->tasks[i];
        const struct pack_job *job = round->jobs[i++];
        size_t bytes = task->chunk.plan.stored_bytes;
        while (job && i < round->task_count && round->jobs[i] &&
               round->tasks[i].object == task->object)
            bytes += round->jobs[i++]->stored_bytes;
        status = add_copies(round, job ? CURSOR_OVER(job->stored, bytes) : task->chunk.plain,
                            task->chunk.stored, bytes, gpu_batch_issue);
    }
    return status == CAIRN_OK ? gpu_batch_issue(round->batch, round->error) : status;
}

/* False after an overflow. A damaged object does not stop the others. */
static bool take_results(const struct gpu_round *round)
{
    for (size_t i = 0; i < round->task_count; i++) {
        const struct pack_task *task = &round->tasks[i];
        const struct pack_job *job = round->jobs[i];
        if (job && round->kind == JOB_PLAN)
            task->object->plans[task->number] = (struct chunk_plan){
                .stored_bytes = chunk_size_with_escapes(job->plain_bytes, job->escape_count),
                .base = (uint8_t)job->base};
        if (!job || !job->has_failed)
            continue;
        task->object->has_failed = true;
        if (round->kind == JOB_PACK)
            return false;
    }
    return true;
}

static enum cairn_status run_round(const struct gpu_round *round)
{
    bool unpacks = round->kind == JOB_UNPACK;
    enum cairn_status status = (unpacks ? copy_stored_side : copy_plain_side)(round);
    if (status == CAIRN_OK && round->job_count > 0)
        status = gpu_batch_issue_jobs(round->batch, round->workspace->device, round->kind,
                                      round->workspace->jobs, round->job_count, round->error);
    if (status == CAIRN_OK && round->kind != JOB_PLAN)
        status = (unpacks ? copy_plain_side : copy_stored_side)(round);
    struct error ignored;
    enum cairn_status waited =
        gpu_batch_wait(round->batch, status == CAIRN_OK ? round->error : &ignored);
    if (status != CAIRN_OK || waited != CAIRN_OK)
        return status != CAIRN_OK ? status : waited;
    return take_results(round) ? CAIRN_OK : CAIRN_AGAIN;
}

enum cairn_status gpu_packing_run(int device, struct pack_pass *pass, struct pack_window *window,
                                  struct call *call)
{
    struct gpu_round round = {.kind = pass->kind == PASS_UNPACK ? JOB_UNPACK
                                      : pass->kind == PASS_PACK ? JOB_PACK
                                                                : JOB_PLAN,
                              .batch = gpu_batch_create(pass->kind == PASS_UNPACK),
                              .error = &call->error};
    enum cairn_status status = round.batch ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
    while (status == CAIRN_OK && !round.is_last && pass->count > 0) {
        interruption_poll();
        if ((status = call_check(call)) != CAIRN_OK ||
            !(round.workspace = workspace_borrow(device, monotonic_ns() + BORROW_WAIT_NS)))
            continue;
        take_tasks(&round, pass, window);
        status = run_round(&round);
        workspace_return(round.workspace);
    }
    gpu_batch_destroy(round.batch);
    return status;
}
