/* The GPU's side of copy_kernel.h and pack_kernel.h. It needs no CUDA headers, so Clang alone
 * compiles it. */
#define DEVICE_FUNCTION __attribute__((device))
#include "gpu/copy_kernel.h"
#include "gpu/pack_kernel.h"

extern "C" {

__attribute__((device)) kernel_word cairn_scratch[KERNEL_SCRATCH_BYTES / sizeof(kernel_word)];

__attribute__((global)) void cairn_copy(const struct kernel_copy *copies, uint32_t count)
{
    uint32_t block_threads = __nvvm_read_ptx_sreg_ntid_x();
    copy_as_thread(copies, count,
                   __nvvm_read_ptx_sreg_ctaid_x() * block_threads + __nvvm_read_ptx_sreg_tid_x(),
                   __nvvm_read_ptx_sreg_nctaid_x() * block_threads);
}

/* One block for each job. The bound keeps the driver from using more registers than it has. */
__attribute__((global, launch_bounds(PACK_BLOCK_THREADS, 2))) void
cairn_pack(struct pack_job *jobs, enum pack_job_kind kind)
{
    static __attribute__((shared)) struct pack_block block;
    pack_as_block(&block, &jobs[__nvvm_read_ptx_sreg_ctaid_x()], kind,
                  __nvvm_read_ptx_sreg_tid_x());
}
}
