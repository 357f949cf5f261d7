/* A list of memory ranges that one transfer consumes from the front. */
#include "base/spans.h"

#include "base/macros.h"
#include "base/vector.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>

void spans_add(struct spans *spans, const void *address, size_t bytes)
{
    struct iovec *last = spans->count > spans->first ? &spans->all[spans->count - 1] : NULL;
    if (last && (uintptr_t)last->iov_base + last->iov_len == (uintptr_t)address) {
        last->iov_len += bytes;
        spans->bytes += bytes;
    } else {
        spans_add_apart(spans, address, bytes);
    }
}

void spans_add_apart(struct spans *spans, const void *address, size_t bytes)
{
    spans_add_rows(spans, address, bytes, 0, 1);
}

void spans_add_rows(struct spans *spans, const void *address, size_t bytes, size_t stride,
                    size_t count)
{
    if (bytes == 0 || count == 0 || spans->failed)
        return;
    if (count > spans->capacity - spans->count &&
        !vector_grow(&spans->all, &spans->capacity, spans->count + count, sizeof *spans->all,
                     &spans->failed))
        return;
    assert(spans->all);
    struct iovec *rows = &spans->all[spans->count];
    for (size_t i = 0; i < count; i++)
        rows[i] = (struct iovec){(char *)address + i * stride, bytes};
    spans->count += count;
    spans->bytes += count * bytes;
}

void spans_consume(struct spans *spans, uint64_t bytes)
{
    assert(bytes <= spans->bytes);
    spans->bytes -= bytes;
    while (bytes > 0) {
        struct iovec *span = &spans->all[spans->first];
        size_t step = MIN(bytes, span->iov_len);
        span->iov_base = (char *)span->iov_base + step;
        span->iov_len -= step;
        bytes -= step;
        if (span->iov_len == 0)
            spans->first++;
    }
}

void spans_take(struct spans *into, struct spans *from, uint64_t bytes)
{
    while (bytes > 0) {
        const struct iovec *span = &from->all[from->first];
        size_t step = MIN(bytes, span->iov_len);
        spans_add_apart(into, span->iov_base, step);
        spans_consume(from, step);
        bytes -= step;
    }
}

struct iovec *spans_window(const struct spans *spans, size_t *count)
{
    *count = MIN(spans->count - spans->first, IOV_MAX);
    return *count ? &spans->all[spans->first] : NULL;
}

void spans_free(struct spans *spans)
{
    free(spans->all);
    *spans = (struct spans){0};
}
