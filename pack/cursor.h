/* A position in a list of memory ranges. It leaves the list as it is, so threads can share one.
 * The caller knows how many bytes are left, and never goes beyond them. */
#ifndef CAIRN_PACK_CURSOR_H
#define CAIRN_PACK_CURSOR_H

#include "base/macros.h"
#include "base/stream_copy.h"

#include <stdbool.h>
#include <string.h>
#include <sys/uio.h>

struct cursor {
    const struct iovec *range;
    size_t offset; /* from the range's start; it may lie in a later range */
};

static inline struct cursor cursor_after(struct cursor cursor, uint64_t bytes)
{
    cursor.offset += bytes;
    return cursor;
}

/* Moves on to the range that has the next byte, and returns the rest of that range. */
static inline struct iovec cursor_seek(struct cursor *cursor)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a next byte exists */
    for (; cursor->offset >= cursor->range->iov_len; cursor->range++)
        cursor->offset -= cursor->range->iov_len;
    return (struct iovec){.iov_base = (uint8_t *)cursor->range->iov_base + cursor->offset,
                          .iov_len = cursor->range->iov_len - cursor->offset};
}

/* Skips the bytes, and returns their start. The seek keeps later ones from walking the same ranges
 * again. */
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t bytes)
{
    if (bytes > 0)
        cursor_seek(cursor);
    struct cursor start = *cursor;
    cursor->offset += bytes;
    return start;
}

/* Advances both. With `bypass_cache`, stream_copy_fence() must follow. */
static inline void cursor_copy(struct cursor *to, struct cursor *from, size_t bytes,
                               bool bypass_cache)
{
    while (bytes > 0) {
        struct iovec target = cursor_seek(to);
        struct iovec source = cursor_seek(from);
        size_t step = MIN(bytes, MIN(target.iov_len, source.iov_len));
        if (bypass_cache)
            stream_copy(target.iov_base, source.iov_base, step);
        else
            memcpy(target.iov_base, source.iov_base, step);
        to->offset += step;
        from->offset += step;
        bytes -= step;
    }
}

/* It lasts until the end of the enclosing block. */
#define CURSOR_OVER(data, bytes)                                                                   \
    ((struct cursor){.range = &(struct iovec){.iov_base = (void *)(data), .iov_len = (bytes)}})

static inline void cursor_read(struct cursor *from, void *into, size_t bytes)
{
    cursor_copy(&CURSOR_OVER(into, bytes), from, bytes, false);
}

static inline void cursor_write(struct cursor *to, const void *data, size_t bytes)
{
    cursor_copy(to, &CURSOR_OVER(data, bytes), bytes, false);
}

#endif
