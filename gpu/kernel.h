/* The kernels that copy and pack, as the batches use them. */
#ifndef CAIRN_GPU_KERNEL_H
#define CAIRN_GPU_KERNEL_H

#include "gpu/copy_kernel.h"
#include "gpu/driver.h"

/* Copies that are smaller than this on average go by the kernel. */
uint64_t kernel_threshold_bytes(void);
/* CAIRN_OK if the kernel can be used on the device, or else why not. The first call starts loading
 * and checking it, and CAIRN_PENDING says that this has not ended by the deadline. */
enum cairn_status kernel_await(int device, uint64_t deadline_ns, struct error *fault);
/* In the device's context. `copies` is page-locked host memory, which the kernel reads while it
 * runs. */
CUresult kernel_launch(int device, const struct kernel_copy *copies, uint32_t count,
                       CUstream stream);
CUresult kernel_launch_jobs(int device, enum pack_job_kind kind, struct pack_job *jobs,
                            uint32_t count, CUstream stream);

/* False where a GPU has other addresses for page-locked memory than the CPU, as under WSL2. Only
 * single copies translate them: a batch or a kernel would fault, and end the process's use of CUDA.
 */
static inline bool takes_host_addresses(int device)
{
    return device_attribute(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
}

#endif
