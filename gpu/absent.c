/* The build without CUDA's header. It finds no GPU memory, so most of this is never reached. */
#include "gpu/gpu.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)

const char *gpu_absence(void)
{
    return "this Cairn was built without GPU support; build it again where CUDA's cuda.h is";
}

bool gpu_driver_is_loaded(void)
{
    return false;
}

int gpu_locate(const void *address)
{
    return NO_GPU;
}

int gpu_map_find(const struct gpu_map *map, const void *address)
{
    return NO_GPU;
}

enum cairn_status gpu_gate_create(uint64_t devices, void *stream, void *event,
                                  struct gpu_gate **gate, struct error *error)
{
    *gate = NULL;
    return stream || event ? FAIL(error, CAIRN_UNSUPPORTED, "%s", gpu_absence()) : CAIRN_OK;
}

void gpu_gate_destroy(struct gpu_gate *gate)
{
}

enum cairn_status gpu_flush_remote_writes(uint64_t devices, struct error *error)
{
    return CAIRN_OK;
}

UNREACHABLE(enum cairn_status gpu_map_add(struct gpu_map *map, const void *address, size_t bytes,
                                          struct error *error))
UNREACHABLE(enum cairn_status gpu_pin(int device, void *address, size_t bytes, struct error *error))
UNREACHABLE(void gpu_unpin(int device, void *address))
UNREACHABLE(enum cairn_status gpu_gate_poll(struct gpu_gate *gate, struct error *error))
UNREACHABLE(struct gpu_batch *gpu_batch_create(void))
UNREACHABLE(bool gpu_batch_add(struct gpu_batch *batch, int device, void *to, const void *from,
                               size_t bytes))
UNREACHABLE(enum cairn_status gpu_batch_issue(struct gpu_batch *batch, struct error *error))
UNREACHABLE(enum cairn_status gpu_batch_wait(struct gpu_batch *batch, struct error *error))
UNREACHABLE(void gpu_batch_destroy(struct gpu_batch *batch))
UNREACHABLE(enum cairn_status gpu_export(int device, void *address, uint64_t bytes,
                                         struct gpu_export *range, struct error *error))
UNREACHABLE(bool gpu_backing_note(struct gpu_backing *backing, const void *address, uint64_t bytes))
UNREACHABLE(bool gpu_backing_holds(const struct gpu_backing *backing, const void *address,
                                   uint64_t bytes))
UNREACHABLE(struct gpu_place gpu_place(int device))

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)
