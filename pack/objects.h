/*
 * Packed objects (docs/packing.md), and passes over a list of objects whose stored bytes lie end to
 * end. A packed object is a header and its chunks:
 *
 *     "CPK" 1 | u32 end of each chunk | zeros | chunk | chunk ...
 *
 * A pass hands out *tasks* of one chunk each, for which the stored bytes may come in windows. One
 * thread at a time takes tasks, and any number run them.
 */
#ifndef CAIRN_PACK_OBJECTS_H
#define CAIRN_PACK_OBJECTS_H

#include "base/error.h"
#include "pack/chunk.h"

#include <stdatomic.h>

struct pack_object {
    struct cursor plain;
    uint64_t plain_bytes;
    uint32_t packed_bytes;    /* less than those; 0: it is stored plain */
    struct chunk_plan *plans; /* one for each chunk; NULL: it can only be stored plain */
    atomic_bool has_failed;   /* it is damaged, or has not fitted into its plans */
};

static inline size_t pack_chunk_count(uint64_t plain_bytes)
{
    return round_up(plain_bytes, CHUNK_PLAIN_BYTES) / CHUNK_PLAIN_BYTES;
}

static inline uint64_t pack_stored_bytes(const struct pack_object *object)
{
    return object->packed_bytes ? object->packed_bytes : object->plain_bytes;
}

/* How many of the stored bytes a pass itself reads or writes, before the first chunk. */
uint32_t pack_stored_header_bytes(const struct pack_object *object);

enum pass_kind {
    PASS_PLAN_BY_SAMPLE, /* these two need no stored bytes, and objects that all have `plans` */
    PASS_PLAN_EXACTLY,
    PASS_PACK,
    PASS_UNPACK,
};

/* The caller sets the first four fields. */
struct pack_pass {
    enum pass_kind kind;
    struct pack_object *const *objects; /* those that are left */
    size_t count;
    bool bypass_cache; /* each thread must end with stream_copy_fence() */

    /* Within the first object: */
    bool has_begun;
    size_t next_chunk;
    struct cursor plain;
    uint64_t skipped_bytes; /* what is left of it, if its header is damaged */
};

/* Stored bytes that the pass has yet to use. With CHUNK_PLAIN_BYTES it always gets further. */
struct pack_window {
    struct cursor start;
    uint64_t bytes;
};

struct pack_task {
    struct pack_object *object;
    size_t number;
    struct chunk chunk;
};

/* Deals with any header on the way, and shrinks the window. False if the pass is at its end, or
 * needs more than the window has. */
bool pass_take_task(struct pack_pass *pass, struct pack_window *window, struct pack_task *task);
/* False if the task has made its object fail. */
bool pass_run_task(const struct pack_pass *pass, const struct pack_task *task);

/* Sets `packed_bytes` once all its chunks are planned. */
void pack_total_plans(struct pack_object *object);

/* Unpacks one object on this thread. CAIRN_CORRUPT if it is damaged. */
enum cairn_status unpack_object(struct iovec plain, const void *packed, uint32_t packed_bytes,
                                struct error *error);

#define DAMAGED_PACKING_TEXT "the object's packing is damaged"

#endif
