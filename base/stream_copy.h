/* A copy that writes past the caches, so it need not first read the lines that it overwrites. */
#ifndef CAIRN_BASE_STREAM_COPY_H
#define CAIRN_BASE_STREAM_COPY_H

#include <stddef.h>

/* `count` rows of `bytes`. A stride is the distance from one row's start to the next one's. */
struct copy_rows {
    void *to;
    const void *from;
    size_t to_stride;
    size_t from_stride;
    size_t bytes;
    size_t count;
};

/* Any alignment and size. Other threads see the bytes only after stream_copy_fence(). */
void stream_copy(void *to, const void *from, size_t bytes);
/* Short rows are copied faster together than by a call for each. */
void stream_copy_rows(struct copy_rows rows);
void stream_copy_fence(void);

#endif
