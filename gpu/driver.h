/* The CUDA driver's functions, and what the files of gpu/ share. */
#ifndef CAIRN_GPU_DRIVER_H
#define CAIRN_GPU_DRIVER_H

#include "gpu/gpu.h"

#include <cuda.h>

/* cuda.h maps most of these names to versioned ones, here and wherever they are used. */
// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxGetDevice) X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuDeviceGet)                        \
    X(cuDeviceGetAttribute) X(cuDeviceGetPCIBusId) X(cuDevicePrimaryCtxRetain)                     \
    X(cuDriverGetVersion) X(cuEventCreate) X(cuEventDestroy) X(cuEventQuery) X(cuEventRecord)      \
    X(cuFlushGPUDirectRDMAWrites) X(cuGetErrorName) X(cuMemGetHandleForAddressRange)               \
    X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemRelease) X(cuMemRetainAllocationHandle)     \
    X(cuMemcpyAsync) X(cuPointerGetAttribute) X(cuPointerGetAttributes) X(cuPointerSetAttribute)   \
    X(cuStreamCreate) X(cuStreamGetCtx) X(cuStreamSynchronize)                                     \
    X(cuThreadExchangeStreamCaptureMode)
// clang-format on

/* CUmemcpyAttributes, which headers before CUDA 12.8 lack. */
struct copy_attributes {
    int source_order;
    CUmemLocation hints[2];
    unsigned flags;
};

#define SOURCE_IN_STREAM_ORDER 1

/* Filled in once gpu_driver_is_loaded() is true. */
extern struct driver {
#define X(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(X)
#undef X
    /* cuMemcpyBatchAsync, in the driver's own form. At most one is set. */
    CUresult (*copy_batch_13)(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
                              struct copy_attributes *attributes, size_t *firsts,
                              size_t attribute_count, CUstream stream);
    CUresult (*copy_batch_12)(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
                              struct copy_attributes *attributes, size_t *firsts,
                              size_t attribute_count, size_t *failed, CUstream stream);
} driver;

/* CAIRN_OK, or CAIRN_SYSTEM_ERROR with "what: CUDA_ERROR_...". */
enum cairn_status driver_check(CUresult result, const char *what, struct error *error);

/* These push a context, or a device's primary one. After a success, context_leave() pops it. */
CUresult context_push(CUcontext context);
CUresult context_enter(int device);
void context_leave(void);

/* 0 if the driver does not know it. */
int device_attribute(int device, CUdevice_attribute attribute);

/* Removes the lowest device from a set that is not empty. */
static inline int take_device(uint64_t *devices)
{
    int device = __builtin_ctzll(*devices);
    *devices &= *devices - 1;
    return device;
}

#endif
