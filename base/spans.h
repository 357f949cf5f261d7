/* A list of memory ranges that one transfer consumes from the front. */
#ifndef CAIRN_BASE_SPANS_H
#define CAIRN_BASE_SPANS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/* All zeros is an empty list. */
struct spans {
    struct iovec *all;
    size_t first; /* the ranges before it are consumed */
    size_t count;
    size_t capacity;
    uint64_t bytes; /* not yet consumed */
    bool failed;    /* out of memory */
};

/* A list of one range, which it borrows. It can only be consumed. */
static inline struct spans spans_of(struct iovec *range)
{
    return (struct spans){.all = range, .count = 1, .bytes = range->iov_len};
}

/* Skips an empty range, and joins one that continues the last. */
void spans_add(struct spans *spans, const void *address, size_t bytes);
/* Joins none: GPU allocations may lie side by side, and one copy may not cross from one to the
 * next. */
void spans_add_apart(struct spans *spans, const void *address, size_t bytes);
/* Adds `count` ranges of `bytes` that start `stride` apart, and joins none. */
void spans_add_rows(struct spans *spans, const void *address, size_t bytes, size_t stride,
                    size_t count);
/* Moves the first `bytes` of one list to the end of another. */
void spans_take(struct spans *into, struct spans *from, uint64_t bytes);
void spans_consume(struct spans *spans, uint64_t bytes);
/* The next ranges, as many as one system call takes. */
struct iovec *spans_window(const struct spans *spans, size_t *count);
void spans_free(struct spans *spans);

/* A range of another process's memory, registered for RDMA. */
struct remote_segment {
    uint64_t address;
    uint64_t bytes;
    uint32_t key;
};

#endif
