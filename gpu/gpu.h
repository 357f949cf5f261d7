/*
 * GPU memory, through the CUDA driver that the program has already loaded. Every function is safe
 * on any thread, and leaves that thread's current context as it was.
 */
#ifndef CAIRN_GPU_GPU_H
#define CAIRN_GPU_GPU_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/vector.h"
#include "gpu/pack_job.h"

#define GPUS_MAX 64 /* a set of devices is one uint64_t */
#define NO_GPU (-1)

/* Removes the lowest device from a set that is not empty. */
static inline int take_device(uint64_t *devices)
{
    int device = __builtin_ctzll(*devices);
    *devices &= *devices - 1;
    return device;
}

/* False until the program has loaded the driver. Until then it has no GPU memory either. */
bool gpu_driver_is_loaded(void);

/* ---- Where memory lies ---- */

/* One allocation or, of virtual memory, one mapping. */
struct gpu_range {
    uintptr_t first;
    uintptr_t end;
    int device;
    uint64_t buffer_id; /* the driver's; only a gpu_backing has it */
};

/* The GPU allocations that one call's buffers lie in. All zeros is an empty map. */
struct gpu_map {
    VECTOR(struct gpu_range) ranges; /* by address */
    uint64_t devices;
};

/* Adds the buffer's allocation, unless it is host memory. Only once the driver is loaded. */
enum cairn_status gpu_map_add(struct gpu_map *map, const void *address, size_t bytes,
                              struct error *error);
/* False without memory. */
bool gpu_map_merge(struct gpu_map *map, const struct gpu_map *other);
/* The device of an address that was added, or NO_GPU. */
int gpu_map_find(const struct gpu_map *map, const void *address);

static inline int gpu_map_first_device(const struct gpu_map *map)
{
    return map->devices ? __builtin_ctzll(map->devices) : NO_GPU;
}

static inline void gpu_map_free(struct gpu_map *map)
{
    VECTOR_FREE(&map->ranges);
}

/* The device of any address, or NO_GPU. */
int gpu_locate(const void *address);

/* NULL on failure. Freeing waits for all of the device's work, the model's too. */
void *gpu_allocate(int device, size_t bytes);
void gpu_free(int device, void *address);

/* ---- Page-locked host memory ---- */

/* Page locking delays the model's launches, so beside an engine it gets a third of the time. */
enum pace { PACE_FULL, PACE_BESIDE_ENGINE };

/* For DMA by all devices. `device` lends its context. */
enum cairn_status gpu_page_lock(int device, void *address, size_t bytes, enum pace pace,
                                struct error *error);
void gpu_page_unlock(int device, void *address, enum pace pace);
/* How much may be page-locked in all, so that its page tables take at most a quarter of the GPU's
 * free memory. `locked_bytes` is locked already. */
uint64_t gpu_lockable_bytes(int device, uint64_t locked_bytes);

/* ---- Waiting for the caller's GPU work ---- */

struct gpu_stream_wait;

/* Marks the work to wait for, as `struct cairn_options` describes it. On the caller's thread,
 * since a stream may be that thread's own. The result is NULL if there is nothing to wait for. */
enum cairn_status gpu_stream_wait_create(uint64_t devices, void *stream, void *event,
                                         struct gpu_stream_wait **wait, struct error *error);
/* CAIRN_PENDING until that work is done. */
enum cairn_status gpu_stream_wait_poll(struct gpu_stream_wait *wait, struct error *error);
void gpu_stream_wait_destroy(struct gpu_stream_wait *wait);

/* ---- Copies between GPU memory and page-locked host memory ---- */

#define GPU_BATCH_COPIES_MAX 4096

/* Does now what the first copies would: it loads and checks the kernel for small pages. If that
 * fails or lasts beyond the deadline, this says why, and the copy engine takes its place. */
enum cairn_status gpu_prepare_copies(int device, uint64_t deadline_ns, struct error *kernel_fault);
/* Returns once no kernel is being loaded in the background, so that the program may exit. */
void gpu_await_loading(void);

/* Copies that are issued together. It can be used again after gpu_batch_wait(). */
struct gpu_batch;

/* NULL without memory. */
struct gpu_batch *gpu_batch_create(bool to_gpu);
/* Neither side may cross the end of an allocation or of a page-locked range. False if it is full.
 */
bool gpu_batch_add(struct gpu_batch *batch, int device, void *on_gpu, void *on_host, size_t bytes);
/* Issued copies cannot be stopped, and some may be running even if this fails. */
enum cairn_status gpu_batch_issue(struct gpu_batch *batch, struct error *error);
/* The same where `on_host` lies on the GPU too. The kernel then takes copies of any size. */
enum cairn_status gpu_batch_issue_within_gpu(struct gpu_batch *batch, struct error *error);
/* Runs page-locked jobs (workspace.h) after what the batch has issued, and before what it will. */
enum cairn_status gpu_batch_issue_jobs(struct gpu_batch *batch, int device, enum pack_job_kind kind,
                                       struct pack_job *jobs, uint32_t count, struct error *error);
/* Afterwards nothing of the batch touches memory, and work queued later sees its bytes. */
enum cairn_status gpu_batch_wait(struct gpu_batch *batch, struct error *error);
/* Waits too. */
void gpu_batch_destroy(struct gpu_batch *batch);

/* ---- Direct RDMA ---- */

/* A range of GPU memory, rounded out to host pages, that a NIC may be given. */
struct gpu_export {
    uint8_t *address;
    uint64_t bytes;
    int dma_buf; /* -1: there is none, for the reason in `refusal` */
    struct error refusal;
};

/* CAIRN_UNSUPPORTED, with the reason, if direct RDMA on this memory would not be safe. */
enum cairn_status gpu_export(int device, void *address, uint64_t bytes, struct gpu_export *range,
                             struct error *error);

/* The NICs that have registered it keep it. */
void gpu_export_close(struct gpu_export *range);

/* Which memory lay behind a range of addresses. All zeros is an empty one. */
struct gpu_backing {
    struct gpu_map map;
};

/* False without memory. */
bool gpu_backing_note(struct gpu_backing *backing, const void *address, uint64_t bytes);
/* False if any of these bytes has been freed or mapped anew since. A transfer passes the same
 * `checked`, empty at first, for all its segments: the driver is then asked once an allocation. */
bool gpu_backing_check(const struct gpu_backing *backing, struct gpu_map *checked,
                       const void *address, uint64_t bytes);

static inline void gpu_backing_free(struct gpu_backing *backing)
{
    gpu_map_free(&backing->map);
}

/* Makes the RDMA writes whose completion the CPU has seen visible to the devices' work. */
enum cairn_status gpu_flush_remote_writes(uint64_t devices, struct error *error);

struct gpu_sysfs_path {
    char text[64]; /* empty if it is unknown */
};

struct gpu_sysfs_path gpu_sysfs_path(int device);

#endif
