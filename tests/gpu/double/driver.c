/* The double's settings, injected failures, devices and contexts. */
#include "tests/gpu/double/state.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTEXT_DEPTH_MAX 16
#define FAILURES_MAX 8

int settings[DOUBLE_SETTINGS];
struct double_counts counts;
_Thread_local bool is_stream_thread;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local const char *running = "a stream";
static bool is_initialized;

static struct failure {
    char name[64];
    long calls_left;
} failures[FAILURES_MAX];

static struct CUctx_st {
    unsigned references;
} contexts[DEVICES_MAX];

static _Thread_local CUcontext stack[CONTEXT_DEPTH_MAX];
static _Thread_local unsigned depth;

void broken(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "CUDA double: %s: ", running);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    REQUIRE(memory, "out of memory");
    return memory;
}

int lock(const char *name)
{
    pthread_mutex_lock(&mutex);
    running = name;
    return 0;
}

void unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

void await_change(void)
{
    pthread_cond_wait(&changed, &mutex);
}

void announce_change(void)
{
    pthread_cond_broadcast(&changed);
}

bool is_made_to_fail(void)
{
    for (size_t i = 0; i < FAILURES_MAX; i++) {
        if (strcmp(failures[i].name, running) == 0)
            return failures[i].calls_left-- <= 0;
    }
    return false;
}

CUresult admit(void)
{
    REQUIRE(!is_stream_thread, "a host function may not call CUDA");
    if (!is_initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    return is_made_to_fail() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

static void set_failures(const char *list)
{
    LOCKED("CUDA_DOUBLE_FAIL");
    memset(failures, 0, sizeof failures);
    for (size_t i = 0; list && *list; i++) {
        REQUIRE(i < FAILURES_MAX, "at most %d functions can fail", FAILURES_MAX);
        int length = (int)strcspn(list, ":,");
        snprintf(failures[i].name, sizeof failures[i].name, "%.*s", length, list);
        if (list[length] == ':')
            failures[i].calls_left = strtol(list + length + 1, NULL, 10);
        list += strcspn(list, ",");
        list += *list == ',';
    }
}

static void set(enum double_setting setting, int value)
{
    LOCKED("a setting");
    settings[setting] = value;
    announce_change();
}

static struct double_counts read_counts(void)
{
    LOCKED("the counts");
    counts.dma_buf_fds = count_open_exports();
    return counts;
}

EXPORTED const struct double_control cuda_double = {set, set_failures, read_counts};

__attribute__((constructor)) static void read_environment(void)
{
    static const struct {
        const char *variable;
        int initial;
    } table[DOUBLE_SETTINGS] = {
        [DOUBLE_VERSION] = {"CUDA_DOUBLE_VERSION", 13000},
        [DOUBLE_DEVICES] = {"CUDA_DOUBLE_DEVICES", 2},
        [DOUBLE_DELAY_US] = {"CUDA_DOUBLE_DELAY_US", 300},
        [DOUBLE_HOLD] = {"CUDA_DOUBLE_HOLD", 0},
        [DOUBLE_FREE_MIB] = {"CUDA_DOUBLE_FREE_MIB", 4096},
        [DOUBLE_HOST_ADDRESSES] = {"CUDA_DOUBLE_HOST_ADDRESSES", 1},
        [DOUBLE_KERNEL] = {"CUDA_DOUBLE_KERNEL", 1},
        [DOUBLE_PACK_KERNEL] = {"CUDA_DOUBLE_PACK_KERNEL", 1},
        [DOUBLE_LOCK_US] = {"CUDA_DOUBLE_LOCK_US", 100},
        [DOUBLE_LOCK_SHARED] = {"CUDA_DOUBLE_LOCK_SHARED", -1},
        [DOUBLE_GPUDIRECT] = {"CUDA_DOUBLE_GPUDIRECT", 1},
        [DOUBLE_DMA_BUF] = {"CUDA_DOUBLE_DMA_BUF", 1},
        [DOUBLE_PEERMEM] = {"CUDA_DOUBLE_PEERMEM", 1},
        [DOUBLE_ORDERED] = {"CUDA_DOUBLE_ORDERED", 0},
        [DOUBLE_FLUSH] = {"CUDA_DOUBLE_FLUSH", 1},
    };
    for (size_t i = 0; i < DOUBLE_SETTINGS; i++) {
        const char *text = getenv(table[i].variable);
        settings[i] = text ? (int)strtol(text, NULL, 10) : table[i].initial;
    }
    set_failures(getenv("CUDA_DOUBLE_FAIL"));
}

CUresult cuInit(unsigned Flags)
{
    LOCKED("cuInit");
    REQUIRE(Flags == 0, "the flags must be 0");
    REQUIRE(settings[DOUBLE_DEVICES] <= DEVICES_MAX, "there are at most %d devices", DEVICES_MAX);
    if (settings[DOUBLE_DEVICES] <= 0)
        return CUDA_ERROR_NO_DEVICE;
    if (!is_initialized)
        memory_init();
    is_initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    LOCKED("cuDriverGetVersion");
    *driverVersion = settings[DOUBLE_VERSION];
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
#define NAME(code)                                                                                 \
    case code:                                                                                     \
        *pStr = #code;                                                                             \
        return CUDA_SUCCESS;
    switch (error) {
        NAME(CUDA_SUCCESS)
        NAME(CUDA_ERROR_INVALID_VALUE)
        NAME(CUDA_ERROR_OUT_OF_MEMORY)
        NAME(CUDA_ERROR_NOT_INITIALIZED)
        NAME(CUDA_ERROR_NO_DEVICE)
        NAME(CUDA_ERROR_INVALID_DEVICE)
        NAME(CUDA_ERROR_INVALID_CONTEXT)
        NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        NAME(CUDA_ERROR_NOT_FOUND)
        NAME(CUDA_ERROR_NOT_READY)
        NAME(CUDA_ERROR_NOT_SUPPORTED)
        NAME(CUDA_ERROR_UNKNOWN)
    default:
        *pStr = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

/* ---- Devices ---- */

static void require_device(CUdevice device)
{
    REQUIRE(device >= 0 && device < settings[DOUBLE_DEVICES], "there is no device %d", device);
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(cuDeviceGetCount);
    *count = settings[DOUBLE_DEVICES];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(cuDeviceGet);
    if (ordinal < 0 || ordinal >= settings[DOUBLE_DEVICES])
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    ENTER(cuDeviceGetName);
    require_device(dev);
    snprintf(name, (size_t)len, "CUDA test double");
    return CUDA_SUCCESS;
}

/* In upper case, like the driver's, while sysfs uses lower case. */
CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    ENTER(cuDeviceGetPCIBusId);
    require_device(dev);
    REQUIRE(len >= 13, "a bus id needs 13 bytes");
    snprintf(pciBusId, (size_t)len, "0000:A%d:00.0", dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    ENTER(cuDeviceGetAttribute);
    require_device(dev);
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
        *pi = settings[DOUBLE_HOST_ADDRESSES];
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        *pi = settings[DOUBLE_GPUDIRECT];
        break;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *pi = settings[DOUBLE_GPUDIRECT] && settings[DOUBLE_DMA_BUF];
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *pi = settings[DOUBLE_ORDERED] ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
                                       : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
        /* The other bit is set too, to catch a caller that tests for any. */
        *pi = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_MEMOPS |
              (settings[DOUBLE_FLUSH] ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST : 0);
        break;
    default:
        broken("the double does not know device attribute %d", attrib);
    }
    return CUDA_SUCCESS;
}

/* ---- Contexts ---- */

CUcontext context_of(int device)
{
    return &contexts[device];
}

int current_device(void)
{
    REQUIRE(depth > 0, "this thread has no current context");
    return (int)(stack[depth - 1] - contexts);
}

static void push(CUcontext context)
{
    bool is_known = false;
    for (size_t i = 0; i < DEVICES_MAX; i++)
        is_known |= context == &contexts[i] && contexts[i].references > 0;
    REQUIRE(is_known, "%p is not a retained context", (void *)context);
    REQUIRE(depth < CONTEXT_DEPTH_MAX, "contexts are pushed and never popped");
    stack[depth++] = context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    ENTER(cuDevicePrimaryCtxRetain);
    require_device(dev);
    contexts[dev].references++;
    *pctx = &contexts[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    ENTER(cuDevicePrimaryCtxGetState);
    require_device(dev);
    *flags = 0;
    *active = contexts[dev].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    ENTER(cuCtxPushCurrent);
    push(ctx);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    ENTER(cuCtxPopCurrent);
    CUcontext top = context_of(current_device());
    depth--;
    if (pctx)
        *pctx = top;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    ENTER(cuCtxSetCurrent);
    depth -= depth > 0;
    if (ctx)
        push(ctx);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    ENTER(cuCtxGetCurrent);
    *pctx = depth > 0 ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER(cuCtxGetDevice);
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = current_device();
    return CUDA_SUCCESS;
}
