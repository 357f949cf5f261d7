/*
 * The part of CUDA's driver API that Cairn uses, so that building needs no toolkit. The lists are
 * macros: gpu/driver.h declares them, and tests/gpu/api_check.c compares them with NVIDIA's header.
 * An enum of that header is `unsigned` here.
 */
#ifndef CAIRN_GPU_CUDA_API_H
#define CAIRN_GPU_CUDA_API_H

#include <stddef.h>

/* These repeat cuda.h's, which C allows only if they are the same. */
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUevent_st *CUevent;
typedef struct CUfunc_st *CUfunction;
typedef struct CUmod_st *CUmodule;
typedef struct CUstream_st *CUstream;

/* CU_STREAM_LEGACY and CU_STREAM_PER_THREAD: streams that every context has. */
#define LEGACY_STREAM 1
#define PER_THREAD_STREAM 2

// clang-format off
#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                               \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)                                                             \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                                               \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91)                             \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                                          \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)                               \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)                                    \
    X(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                                                  \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                                              \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)                                       \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                                               \
    X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                                               \
    X(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 1)                                                        \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                                                              \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                                                             \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                                     \
    X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                                                      \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                                                         \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                           \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                                   \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                                         \
    X(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, 18)                                                       \
    X(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, 19)                                                  \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_STREAM_NON_BLOCKING, 1)

/* The name, what the driver's symbol adds to it, and the parameters. Each returns a CUresult. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuCtxGetDevice, , CUdevice *)                                                                \
    X(cuCtxPopCurrent, _v2, CUcontext *)                                                           \
    X(cuCtxPushCurrent, _v2, CUcontext)                                                            \
    X(cuDeviceGet, , CUdevice *, int)                                                              \
    X(cuDeviceGetAttribute, , int *, unsigned, CUdevice)                                           \
    X(cuDeviceGetPCIBusId, , char *, int, CUdevice)                                                \
    X(cuDevicePrimaryCtxRetain, , CUcontext *, CUdevice)                                           \
    X(cuDriverGetVersion, , int *)                                                                 \
    X(cuEventCreate, , CUevent *, unsigned)                                                        \
    X(cuEventDestroy, _v2, CUevent)                                                                \
    X(cuEventQuery, , CUevent)                                                                     \
    X(cuEventRecord, , CUevent, CUstream)                                                          \
    X(cuEventSynchronize, , CUevent)                                                               \
    X(cuFlushGPUDirectRDMAWrites, , unsigned, unsigned)                                            \
    X(cuGetErrorName, , unsigned, const char **)                                                   \
    X(cuLaunchKernel, , CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
      unsigned, CUstream, void **, void **)                                                        \
    X(cuMemAlloc, _v2, CUdeviceptr *, size_t)                                                      \
    X(cuMemFree, _v2, CUdeviceptr)                                                                 \
    X(cuMemGetHandleForAddressRange, , void *, CUdeviceptr, size_t, unsigned, unsigned long long)  \
    X(cuMemGetInfo, _v2, size_t *, size_t *)                                                       \
    X(cuMemHostAlloc, , void **, size_t, unsigned)                                                 \
    X(cuMemHostRegister, _v2, void *, size_t, unsigned)                                            \
    X(cuMemHostUnregister, , void *)                                                               \
    X(cuMemcpyAsync, , CUdeviceptr, CUdeviceptr, size_t, CUstream)                                 \
    X(cuModuleGetFunction, , CUfunction *, CUmodule, const char *)                                 \
    X(cuModuleGetGlobal, _v2, CUdeviceptr *, size_t *, CUmodule, const char *)                     \
    X(cuModuleLoadData, , CUmodule *, const void *)                                                \
    X(cuPointerGetAttribute, , void *, unsigned, CUdeviceptr)                                      \
    X(cuPointerGetAttributes, , unsigned, unsigned *, void **, CUdeviceptr)                        \
    X(cuPointerSetAttribute, , const void *, unsigned, CUdeviceptr)                                \
    X(cuStreamCreateWithPriority, , CUstream *, unsigned, int)                                     \
    X(cuStreamGetCtx, , CUstream, CUcontext *)                                                     \
    X(cuStreamSynchronize, , CUstream)                                                             \
    X(cuThreadExchangeStreamCaptureMode, , unsigned *)
// clang-format on

/* CUmemcpyAttributes */
struct copy_attributes {
    unsigned source_order;
    int location_hints[4];
    unsigned flags;
};

#endif
