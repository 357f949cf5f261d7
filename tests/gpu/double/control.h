/*
 * A test double of libcuda.so.1. It is never installed, and its speed means nothing.
 *
 * The CPU cannot touch its "device" memory, its streams run late on threads of their own, and it
 * aborts with a message when a caller breaks a rule, even one that a real driver often forgives.
 * It also stands in front of libibverbs, so that Soft-RoCE can reach its device memory.
 *
 * Each setting starts from the variable CUDA_DOUBLE_<NAME>, or from its default:
 *
 *   VERSION        13000  the driver's version, such as 12000 or 12080
 *   DEVICES        2      at most 8; device N is at PCI address 0000:A<N>:00.0
 *   DELAY_US       300    how long a stream rests before each piece of work
 *   HOLD           0      1: no copy runs until this is 0 again
 *   FREE_MIB       4096   the memory that a device reports as free
 *   HOST_ADDRESSES 1      0: a device has other addresses for registered memory, as under WSL2
 *   KERNEL         1      0: the kernel drops each copy's last word, as if it were compiled wrongly
 *   PACK_KERNEL    1      0: the kernel that packs skips each chunk's last row
 *   LOCK_US        100    how long page locking takes
 *   LOCK_SHARED    -1     how many more ranges of shared mappings can be page-locked; -1: any
 *   GPUDIRECT      1      0: the devices cannot do RDMA at all
 *   DMA_BUF        1      0: they export no dma-buf
 *   PEERMEM        1      0: nvidia-peermem is not loaded
 *   ORDERED        0      0: a NIC's writes stay invisible until they are flushed
 *   FLUSH          1      0: they cannot be flushed
 *
 * CUDA_DOUBLE_FAIL=NAME[:N],... makes functions fail after N more calls (default 0). Names have no
 * _v2, and include ibv_reg_dmabuf_mr.
 */
#ifndef CAIRN_TESTS_GPU_DOUBLE_CONTROL_H
#define CAIRN_TESTS_GPU_DOUBLE_CONTROL_H

#include <stdint.h>

enum double_setting {
    DOUBLE_VERSION,
    DOUBLE_DEVICES,
    DOUBLE_DELAY_US,
    DOUBLE_HOLD,
    DOUBLE_FREE_MIB,
    DOUBLE_HOST_ADDRESSES,
    DOUBLE_KERNEL,
    DOUBLE_PACK_KERNEL,
    DOUBLE_LOCK_US,
    DOUBLE_LOCK_SHARED,
    DOUBLE_GPUDIRECT,
    DOUBLE_DMA_BUF,
    DOUBLE_PEERMEM,
    DOUBLE_ORDERED,
    DOUBLE_FLUSH,
    DOUBLE_SETTINGS,
};

struct double_counts {
    /* Ever: */
    uint64_t copy_calls; /* a batch is one, and so is a kernel */
    uint64_t kernel_launches;
    uint64_t pack_launches;
    uint64_t link_bytes; /* copied between a device and page-locked host memory */
    uint64_t flushes;
    uint64_t buffer_id_queries;
    uint64_t exports;       /* of dma-bufs */
    uint64_t setup_calls;   /* that page-lock or allocate host memory, or load a module */
    uint64_t hurried_locks; /* that began sooner after the one before than twice LOCK_US */
    uint64_t last_lock_bytes;
    /* Now: */
    uint64_t queued_copies;
    uint64_t queued_bytes;
    uint64_t locked_bytes; /* by cuMemHostRegister() */
    uint64_t events;
    uint64_t allocation_handles; /* references that are not released */
    uint64_t dma_buf_fds;        /* still open */
    uint64_t gpu_regions;        /* of device memory, registered with a NIC */
};

/* The double exports one of these as `cuda_double`. Find it with dlsym(). */
struct double_control {
    void (*set)(enum double_setting setting, int value);
    void (*make_fail)(const char *list); /* replaces CUDA_DOUBLE_FAIL */
    struct double_counts (*counts)(void);
};

#endif
