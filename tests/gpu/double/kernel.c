/* The double's modules and launches. It knows Cairn's two kernels, whose own logic it runs. */
#include "gpu/pack_kernel.h"
#include "tests/gpu/double/state.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_THREADS_MAX 1024

struct CUfunc_st {
    int device;
    bool packs;
};

struct CUmod_st {
    struct CUfunc_st functions[2];
    const char *text;
    CUdeviceptr scratch;
};

struct launch {
    struct work work;
    uint32_t thread_count;
    uint32_t count;
    struct side table;
    struct kernel_copy *at_launch; /* the table's contents then */
    struct copy rows[];
};

/* The driver of CUDA 12.N takes PTX up to 8.N, and that of 13.N up to 9.N. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(cuModuleLoadData);
    const char *version = strstr(image, "\n.version ");
    REQUIRE(version, "the image is not PTX");
    char *dot;
    long major = strtol(version + strlen("\n.version "), &dot, 10);
    if ((major + 4) * 1000 + strtol(dot + 1, NULL, 10) * 10 > settings[DOUBLE_VERSION])
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    device_synchronize();
    *module = allocate(sizeof **module);
    **module = (struct CUmod_st){{{current_device(), false}, {current_device(), true}},
                                 image,
                                 place_global(KERNEL_SCRATCH_BYTES)};
    counts.setup_calls++;
    return CUDA_SUCCESS;
}

static bool has_symbol(CUmodule module, const char *name, char follower)
{
    for (const char *at = module->text; (at = strstr(at, name)); at++) {
        if (at[-1] == ' ' && at[strlen(name)] == follower)
            return true;
    }
    return false;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    ENTER(cuModuleGetFunction);
    *hfunc = &hmod->functions[strcmp(name, "cairn_pack") == 0];
    return has_symbol(hmod, name, '(') ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name)
{
    ENTER(cuModuleGetGlobal);
    *dptr = hmod->scratch;
    *bytes = KERNEL_SCRATCH_BYTES;
    return has_symbol(hmod, name, '[') ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static uint32_t row_count(const struct kernel_copy *copy)
{
    return copy->words / copy->row_words;
}

static size_t total_rows(const struct kernel_copy *copies, uint32_t count)
{
    size_t rows = 0;
    for (uint32_t i = 0; i < count; i++)
        rows += row_count(&copies[i]);
    return rows;
}

/* Fills `table` with the launch's copies, at the addresses of their contents. The contents of two
 * allocations are not as far apart as their addresses, so a copy across both is cut into rows. */
static uint32_t translate(const struct launch *launch, struct kernel_copy *table)
{
    uint32_t count = 0;
    const struct copy *rows = launch->rows;
    for (uint32_t i = 0; i < launch->count; rows += row_count(&launch->at_launch[i++])) {
        struct kernel_copy copy = launch->at_launch[i];
        const struct copy *last = &rows[row_count(&copy) - 1];
        if (rows->to.block == last->to.block && rows->from.block == last->from.block)
            last = rows;
        else
            copy.words = copy.row_words;
        copy.words -= !settings[DOUBLE_KERNEL];
        for (const struct copy *row = rows; row <= last; row++) {
            copy.to = (void *)row->to.contents;
            copy.from = (void *)row->from.contents;
            table[count++] = copy;
        }
    }
    return count;
}

/* Backwards, since threads promise no order. */
static void run_launch(struct work *work)
{
    struct launch *launch = CONTAINER_OF(work, struct launch, work);
    size_t rows = total_rows(launch->at_launch, launch->count);
    struct kernel_copy *table = allocate(rows * sizeof *table);
    REQUIRE(memcmp(launch->at_launch, launch->table.contents, launch->count * sizeof *table) == 0,
            "a kernel's table changed before the kernel had run");
    uint32_t count = translate(launch, table);
    for (uint32_t thread = launch->thread_count; thread-- > 0;)
        copy_as_thread(table, count, thread, launch->thread_count);
    for (size_t i = 0; i < rows; i++)
        copy_end(&launch->rows[i]);
    launch->table.block->users--;
    free(launch->at_launch);
    free(table);
}

struct jobs_launch {
    struct work work;
    enum pack_job_kind kind;
    uint32_t count;
    struct side table;
    struct claimed_job {
        struct pack_job at_launch;
        struct side plain;
        struct side stored; /* all NULL for a plan */
    } jobs[];
};

/* Each block finds rubbish in its shared memory, and runs its threads in another order. */
static void run_jobs(struct work *work)
{
    static struct pack_block block;
    static uint32_t order = 1;
    struct jobs_launch *launch = CONTAINER_OF(work, struct jobs_launch, work);
    for (uint32_t i = launch->count; i-- > 0;) {
        struct pack_job *own = (struct pack_job *)launch->table.contents + i;
        const struct claimed_job *claimed = &launch->jobs[i];
        struct pack_job job = claimed->at_launch;
        REQUIRE(memcmp(own, &job, offsetof(struct pack_job, has_failed)) == 0,
                "a kernel's job changed before the kernel had run");
        job.plain = (kernel_word *)claimed->plain.contents;
        job.stored = claimed->stored.contents;
        if (!settings[DOUBLE_PACK_KERNEL])
            job.plain_bytes -= MIN(ROW_PLAIN_BYTES, job.plain_bytes - 1);
        order = order * 5 + 2;
        pack_as_block(memset(&block, 0xa5, sizeof block), &job, launch->kind, order);
        own->base = job.base;
        own->escape_count = job.escape_count;
        own->has_failed = job.has_failed;
        claimed->plain.block->users--;
        if (claimed->stored.block)
            claimed->stored.block->users--;
    }
    launch->table.block->users--;
}

static void launch_jobs(CUstream stream, void *jobs, uint32_t count, enum pack_job_kind kind)
{
    struct jobs_launch *launch = allocate(sizeof *launch + count * sizeof *launch->jobs);
    struct side table = claim((uintptr_t)jobs, count * sizeof(struct pack_job), BY_KERNEL);
    *launch = (struct jobs_launch){{.is_copy = true, .run = run_jobs}, kind, count, table};
    for (uint32_t i = 0; i < count; i++) {
        struct claimed_job *claimed = &launch->jobs[i];
        struct pack_job job = claimed->at_launch = ((struct pack_job *)table.contents)[i];
        size_t rows = round_up(job.plain_bytes, ROW_PLAIN_BYTES) / ROW_PLAIN_BYTES;
        REQUIRE(rows > 0 && rows <= CHUNK_ROWS_MAX, "the chunk does not fit into shared memory");
        REQUIRE((uintptr_t)job.plain % sizeof(kernel_word) == 0 &&
                    ((uintptr_t)job.stored | job.stored_bytes) % sizeof(word_bytes) == 0,
                "a kernel's word is misaligned");
        REQUIRE(kind == JOB_PLAN || job.stored_bytes > rows * ROW_PACKED_BYTES,
                "the chunk has no footer");
        claimed->plain = claim((uintptr_t)job.plain, rows * ROW_PLAIN_BYTES, BY_KERNEL);
        if (kind != JOB_PLAN)
            claimed->stored = claim((uintptr_t)job.stored, job.stored_bytes, BY_KERNEL);
    }
    counts.pack_launches++;
    stream_add(stream, &launch->work);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    ENTER(cuLaunchKernel);
    CUstream stream = stream_for(hStream);
    REQUIRE(f->device == current_device(), "the kernel belongs to another context");
    REQUIRE(gridDimX > 0 && blockDimX > 0 && blockDimX <= BLOCK_THREADS_MAX &&
                blockDimX % WARP_THREADS == 0 && gridDimY * gridDimZ * blockDimY * blockDimZ == 1 &&
                !sharedMemBytes && !extra,
            "the kernel takes a row of blocks of whole warps");
    if (f->packs) {
        REQUIRE(blockDimX == PACK_BLOCK_THREADS, "the kernel's steps need all their threads");
        launch_jobs(stream, *(void **)kernelParams[0], gridDimX,
                    *(enum pack_job_kind *)kernelParams[1]);
        return CUDA_SUCCESS;
    }
    uint32_t count = *(uint32_t *)kernelParams[1];
    size_t bytes = count * sizeof(struct kernel_copy);
    struct side table = claim((uintptr_t) * (void **)kernelParams[0], bytes, BY_KERNEL);
    struct kernel_copy *copies = memcpy(allocate(bytes), table.contents, bytes);
    struct launch *launch =
        allocate(sizeof *launch + total_rows(copies, count) * sizeof(struct copy));
    *launch = (struct launch){
        {.is_copy = true, .run = run_launch}, gridDimX * blockDimX, count, table, copies};
    struct copy *row = launch->rows;
    for (const struct kernel_copy *copy = copies; copy < copies + count; copy++) {
        CUdeviceptr to = (uintptr_t)copy->to;
        CUdeviceptr from = (uintptr_t)copy->from;
        size_t row_bytes = copy->row_words * sizeof(kernel_word);
        REQUIRE((to | from) % sizeof(kernel_word) == 0, "a kernel's word is misaligned");
        for (uint32_t i = 0; i < row_count(copy); i++) {
            *row++ = copy_begin(to, from, row_bytes, BY_KERNEL);
            to += row_bytes + copy->to_gap * sizeof(kernel_word);
            from += row_bytes + copy->from_gap * sizeof(kernel_word);
        }
    }
    counts.copy_calls++;
    counts.kernel_launches++;
    stream_add(stream, &launch->work);
    return CUDA_SUCCESS;
}
