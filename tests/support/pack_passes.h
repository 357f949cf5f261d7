/* Whole passes over one packed object, for its unit tests and its fuzz target. */
#ifndef CAIRN_TESTS_SUPPORT_PACK_PASSES_H
#define CAIRN_TESTS_SUPPORT_PACK_PASSES_H

#include "pack/objects.h"

#include <assert.h>
#include <stdlib.h>

/* Ranges of `step` bytes, for free(). */
static inline struct iovec *cut_into_ranges(const uint8_t *data, size_t bytes, size_t step)
{
    struct iovec *ranges = calloc(bytes / step + 1, sizeof *ranges);
    assert(ranges);
    for (size_t at = 0; at < bytes; at += step)
        ranges[at / step] =
            (struct iovec){.iov_base = (void *)(data + at), .iov_len = MIN(step, bytes - at)};
    return ranges;
}

struct pass_subject {
    uint8_t *plain;
    size_t plain_bytes;
    uint8_t *stored; /* has room for the plain size, unless it is only unpacked */
    uint32_t packed_bytes;
    size_t step; /* both sides are cut into ranges of this size */
};

/* Unpacks, or plans in this way and packs. False if the object fails. */
static inline bool run_passes(struct pass_subject *subject, enum pass_kind kind)
{
    struct iovec *plain = cut_into_ranges(subject->plain, subject->plain_bytes, subject->step);
    struct pack_object object = {
        .plain.range = plain,
        .plain_bytes = subject->plain_bytes,
        .packed_bytes = subject->packed_bytes,
        .plans = calloc(pack_chunk_count(subject->plain_bytes), sizeof(struct chunk_plan))};
    struct pack_object *list = &object;
    struct pack_pass pass = {.kind = kind, .objects = &list, .count = 1};
    struct pack_task task;
    if (kind != PASS_UNPACK) {
        while (pass_take_task(&pass, &(struct pack_window){0}, &task))
            pass_run_task(&pass, &task);
        pack_total_plans(&object);
        subject->packed_bytes = object.packed_bytes;
        kind = PASS_PACK;
    }
    struct iovec *stored =
        cut_into_ranges(subject->stored, pack_stored_bytes(&object), subject->step);
    struct pack_window window = {.start.range = stored, .bytes = pack_stored_bytes(&object)};
    pass = (struct pack_pass){.kind = kind, .objects = &list, .count = 1, .bypass_cache = true};
    while (pass_take_task(&pass, &window, &task))
        pass_run_task(&pass, &task);
    stream_copy_fence();
    assert(pass.count == 0 && window.bytes == 0);
    free(plain);
    free(stored);
    free(object.plans);
    return !object.has_failed;
}

#endif
