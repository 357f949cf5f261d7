/* The double notices each broken rule. A rule that it missed would pass the suite in silence. */
#include "gpu/copy_kernel.h"
#include "tests/gpu/devices.h"
#include "tests/gpu/double/control.h"

#include <check.h>
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES (64 * KIB)

/* As driver 12.8 has it, whatever the header. */
#undef cuMemcpyBatchAsync
typedef CUresult batch_12_fn(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *,
                             size_t *, size_t, size_t *, CUstream);

extern const struct double_control cuda_double;

static CUdeviceptr gpu;
static CUdeviceptr locked; /* two registrations of BYTES each */
static CUstream stream;

void give_up(const char *file, int line, const char *format, ...)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, format);
    _exit(EXIT_FAILURE);
}

static void set_up(void)
{
    CU(cuInit(0));
    device_enter(0);
    gpu = as_device(buffer_create(0, 2 * BYTES).address);
    locked = as_device(buffer_create(HOST, 2 * BYTES).address);
    CU(cuMemHostRegister(as_pointer(locked), BYTES, 0));
    CU(cuMemHostRegister(as_pointer(locked + BYTES), BYTES, 0));
    stream = stream_create(0);
}

static void queue_copy(void)
{
    cuda_double.set(DOUBLE_HOLD, 1);
    cuMemcpyAsync(gpu, locked, BYTES, stream);
}

static void batch_12(int version, CUstream on, CUmemcpySrcAccessOrder order)
{
    batch_12_fn *batch = (batch_12_fn *)dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync");
    cuda_double.set(DOUBLE_VERSION, version);
    batch(&gpu, &locked, &(size_t){1}, 1, &(CUmemcpyAttributes){order}, &(size_t){0}, 1,
          &(size_t){0}, on);
}

static int export_range(CUdeviceptr address)
{
    int fd = -1;
    cuMemGetHandleForAddressRange(&fd, address, BYTES, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    return fd;
}

static void register_dma_buf(int fd, uint64_t offset)
{
    typedef void *register_fn(void *, uint64_t, size_t, uint64_t, int, int);
    register_fn *register_range = (register_fn *)dlsym(RTLD_DEFAULT, "ibv_reg_dmabuf_mr");
    register_range(NULL, offset, BYTES, gpu + offset, fd, 0);
}

static CUevent event_of(int device)
{
    CUevent event;
    device_enter(device);
    CU(cuEventCreate(&event, 0));
    device_leave();
    return event;
}

static struct kernel_copy *launch(CUdeviceptr to, CUdeviceptr from)
{
    CUmodule module;
    CUfunction kernel;
    struct kernel_copy *table;
    CU(cuModuleLoadData(&module, "\n.version 6.3\n.entry copy("));
    CU(cuModuleGetFunction(&kernel, module, "copy"));
    CU(cuMemHostAlloc((void **)&table, sizeof *table, CU_MEMHOSTALLOC_DEVICEMAP));
    *table = (struct kernel_copy){
        .to = (void *)as_pointer(to), .from = (void *)as_pointer(from), .words = 1, .row_words = 1};
    CU(cuLaunchKernel(kernel, 1, 1, 1, WARP_THREADS, 1, 1, 0, stream,
                      (void *[]){&table, &(uint32_t){1}}, NULL));
    return table;
}

#define IN_ORDER CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
#define FLUSH_TARGET CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX

/* What the double must say, and the calls that earn it. */
// clang-format off
#define MISTAKES(X)                                                                                \
    X("touched device memory", *(volatile uint8_t *)as_pointer(gpu) = 1)                           \
    X("no current context", device_leave(), queue_copy())                                          \
    X("stream belongs to another", device_enter(1), queue_copy())                                  \
    X("event belongs to another", cuEventRecord(event_of(1), stream))                              \
    X("belongs to another", device_enter(1), cuMemsetD8Async(gpu, 0, 1, NULL))                     \
    X("legacy stream", batch_12(12080, NULL, IN_ORDER))                                            \
    X("not the batch of driver 12000", batch_12(12000, stream, IN_ORDER))                          \
    X("not the batch of driver 13000", batch_12(13000, stream, IN_ORDER))                          \
    X("srcAccessOrder", batch_12(12080, stream, CU_MEMCPY_SRC_ACCESS_ORDER_INVALID))               \
    X("another address", cuda_double.set(DOUBLE_HOST_ADDRESSES, 0),                                \
      batch_12(12080, stream, IN_ORDER))                                                           \
    X("DEVICEMAP", launch(gpu, locked))                                                            \
    X("misaligned", launch(gpu + 8, gpu + BYTES))                                                  \
    X("table changed", cuda_double.set(DOUBLE_HOLD, 1), launch(gpu, gpu + BYTES)->words++,         \
      cuda_double.set(DOUBLE_HOLD, 0), cuStreamSynchronize(stream))                                \
    X("pageable", cuMemcpyAsync(gpu, as_device(&stream), 1, stream))                               \
    X("end of an allocation", cuMemcpyAsync(gpu + 2 * BYTES - 1, locked, 2, stream))               \
    X("end of a host registration", cuMemcpyAsync(gpu, locked + BYTES - 1, 2, stream))             \
    X("queued copy", queue_copy(), cuMemFree(gpu))                                                 \
    X("queued copy", queue_copy(), cuMemHostUnregister(as_pointer(locked)))                        \
    X("overlaps", cuMemHostRegister(as_pointer(locked + 1), 1, 0))                                 \
    X("unmapped while", munmap(as_pointer(locked), 1), cuMemHostUnregister(as_pointer(locked)))    \
    X("not aligned", export_range(gpu + 1))                                                        \
    X("not inside the dma-buf", register_dma_buf(export_range(gpu), 1))                            \
    X("SYNC_MEMOPS", register_dma_buf(export_range(gpu), 0))                                       \
    X("managed memory", export_range(as_device(buffer_create_managed(0, BYTES).address)))          \
    X("cannot flush", cuda_double.set(DOUBLE_FLUSH, 0),                                            \
      cuFlushGPUDirectRDMAWrites(FLUSH_TARGET, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER))          \
    X("ruins the graph", cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),              \
      cuEventQuery(event_of(0)))
// clang-format on

#define X(words, ...) words,
static const char *const COMPLAINTS[] = {MISTAKES(X)};
#undef X

static void make_mistake(int index)
{
#define X(words, ...) (void)(index-- == 0 && (__VA_ARGS__, true));
    MISTAKES(X)
#undef X
}

START_TEST(a_mistake_aborts_with_its_reason)
{
    int said_fd = memfd_create("said", 0);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        dup2(said_fd, STDERR_FILENO);
        set_up();
        make_mistake(_i);
        _exit(EXIT_SUCCESS);
    }
    int status;
    char said[512] = "";
    ck_assert(waitpid(child, &status, 0) == child && pread(said_fd, said, sizeof said - 1, 0) >= 0);
    ck_assert_msg(strstr(said, COMPLAINTS[_i]), "\"%s\" lacks \"%s\"", said, COMPLAINTS[_i]);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
END_TEST

START_TEST(a_copy_reads_its_source_late)
{
    set_up();
    queue_copy();
    CU(cuMemcpyAsync(locked + BYTES, gpu, BYTES, stream));
    *as_pointer(locked) = 7;
    cuda_double.set(DOUBLE_HOLD, 0);
    CU(cuStreamSynchronize(stream));
    ck_assert_int_eq(*as_pointer(locked + BYTES), 7);
}
END_TEST

static bool is_idle(void)
{
    return cuda_double.counts().queued_copies == 0;
}

START_TEST(calls_that_block_on_a_gpu_wait_for_the_queued_work)
{
    set_up();
    cuda_double.set(DOUBLE_DELAY_US, 20000);
    CU(cuMemcpyAsync(locked + BYTES, locked, BYTES, stream));
    ck_assert(is_idle());
    CU(cuMemcpyAsync(gpu, locked, BYTES, stream));
    buffer_free(buffer_create(0, 1));
    ck_assert(is_idle());
    CU(cuMemcpyAsync(gpu, locked, BYTES, stream));
    CU(cuMemHostUnregister(as_pointer(locked + BYTES)));
    ck_assert(is_idle());
}
END_TEST

START_TEST(a_driver_refuses_ptx_that_is_newer_than_itself)
{
    CUmodule module;
    set_up();
    cuda_double.set(DOUBLE_VERSION, 12000);
    ck_assert_int_eq(cuModuleLoadData(&module, "\n.version 8.1"),
                     CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("double");
    TCase *rules = tcase_create("rules");
    tcase_set_timeout(rules, PATIENCE_MS / 1000.0);
    tcase_add_loop_test(rules, a_mistake_aborts_with_its_reason, 0, COUNT_OF(COMPLAINTS));
    tcase_add_test(rules, a_copy_reads_its_source_late);
    tcase_add_test(rules, calls_that_block_on_a_gpu_wait_for_the_queued_work);
    tcase_add_test(rules, a_driver_refuses_ptx_that_is_newer_than_itself);
    suite_add_tcase(suite, rules);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
