/*
 * The GPU memory in which the kernel packs and unpacks. It never touches a caller's buffer: copies
 * bring chunks into a workspace and take them out, so no stored byte can lead it anywhere else.
 */
#ifndef CAIRN_GPU_WORKSPACE_H
#define CAIRN_GPU_WORKSPACE_H

#include "base/macros.h"
#include "gpu/gpu.h"
#include "gpu/pack_job.h"

#define WORKSPACES_PER_GPU 4
#define WORKSPACE_SIDE_BYTES (8 * MIB)
#define WORKSPACE_JOBS_MAX 256

/* In page-locked host memory. The two sides lie on the GPU. */
struct workspace {
    struct pack_job jobs[WORKSPACE_JOBS_MAX];
    uint8_t *plain;
    uint8_t *stored;
    int device;
    struct workspace *next_idle;
};

/* NULL if the device can pack, and otherwise a constant text that says why not. The first success
 * allocates the workspaces, which the process keeps, and checks the kernel against the CPU. */
const char *workspaces_prepare(int device);
/* After that success. NULL if all are in use until the deadline. */
struct workspace *workspace_borrow(int device, uint64_t deadline_ns);
void workspace_return(struct workspace *workspace);

#endif
