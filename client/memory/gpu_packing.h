/* Runs a pass over packed objects whose plain bytes all lie on one GPU. */
#ifndef CAIRN_CLIENT_MEMORY_GPU_PACKING_H
#define CAIRN_CLIENT_MEMORY_GPU_PACKING_H

#include "client/call/call.h"
#include "pack/objects.h"

/*
 * Goes as far as the window reaches, and shrinks it. The window is page-locked, and may lie on the
 * GPU except for the objects' headers. Plans are always exact. CAIRN_AGAIN after an overflow.
 * However it ends, the GPU has finished. It needs workspaces_prepare().
 */
enum cairn_status gpu_packing_run(int device, struct pack_pass *pass, struct pack_window *window,
                                  struct call *call);

#endif
