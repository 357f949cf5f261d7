/*
 * What one slice of a get or put needs in a layout with packed groups. One lane owns it.
 *
 * A put plans each object's size from a sample, asks the server for just that, and then packs in
 * one pass. If an object does not fit its plan, the round is aborted, and the next has exact plans.
 */
#ifndef CAIRN_CLIENT_SINGLE_PACKED_SLICE_H
#define CAIRN_CLIENT_SINGLE_PACKED_SLICE_H

#include "client/api/buffers.h"
#include "client/memory/packing.h"

struct packed_slice {
    /* The caller sets these. */
    const struct batch_args *request;
    struct cairn_object *first;
    size_t count;
    const struct gpu_map *gpus; /* NULL: all buffers are host memory */
    struct call *call;
    unsigned threads;
    bool is_bulk;

    struct pack_object *objects;
    struct chunk_plan *plans;
    struct spans plain;
    int device;         /* the GPU that packs, or NO_GPU */
    uint8_t *host_copy; /* of buffers on GPUs, if the CPU has to pack them */
    bool has_exact_plans;
    struct pack_object **chosen; /* for `packing` */
    struct packing packing;
};

/* Plans a put. packed_slice_end() follows in any case. */
enum cairn_status packed_slice_begin(struct packed_slice *slice);
void packed_slice_end(struct packed_slice *slice);

static inline struct pack_object *packed_slice_object(const struct packed_slice *slice,
                                                      const struct cairn_object *object)
{
    return &slice->objects[object - slice->first];
}

/* Chooses the objects whose status in a reply is CAIRN_PENDING. For a get, it reads their packed
 * sizes from the reply. NULL if they can move as plain objects do. */
struct packing *packed_slice_grant(struct packed_slice *slice, struct cairn_object *const *objects,
                                   struct slice statuses, struct reader *reply);
/* After a round that has overflowed. */
enum cairn_status packed_slice_plan_again(struct packed_slice *slice);
/* After a get's round: takes the granted objects from the host's copy, if there is one. */
enum cairn_status packed_slice_deliver(struct packed_slice *slice);
/* After a get: deletes the objects that could not be unpacked, so that they can be stored again.
 * False if there are none, and otherwise `reason` names the first. */
bool packed_slice_delete_damaged(const struct packed_slice *slice, struct error *reason);

#endif
