/* The double's modules and launches. It knows Cairn's copy kernel, whose own logic it runs. */
#include "gpu/copy_kernel.h"
#include "tests/gpu/double/state.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_THREADS_MAX 1024

struct CUmod_st {
    int device;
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
    **module = (struct CUmod_st){current_device(), image, place_global(KERNEL_SCRATCH_BYTES)};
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
    *hfunc = (CUfunction)hmod;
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

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    ENTER(cuLaunchKernel);
    CUstream stream = stream_for(hStream);
    REQUIRE(((CUmodule)f)->device == current_device(), "the kernel belongs to another context");
    REQUIRE(gridDimX > 0 && blockDimX > 0 && blockDimX <= BLOCK_THREADS_MAX &&
                blockDimX % WARP_THREADS == 0 && gridDimY * gridDimZ * blockDimY * blockDimZ == 1 &&
                !sharedMemBytes && !extra,
            "the kernel takes a row of blocks of whole warps");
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
