/* A copy that writes past the caches, so it need not first read the lines that it overwrites. */
#ifndef CAIRN_BASE_STREAM_COPY_H
#define CAIRN_BASE_STREAM_COPY_H

#include <stddef.h>

/* Any alignment and size. Other threads see the bytes only after stream_copy_fence(). */
void stream_copy(void *to, const void *from, size_t bytes);
void stream_copy_fence(void);

#endif
