/* Non-temporal copies, with the widest vectors that this processor has. */
#include "base/stream_copy.h"

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__

#include <immintrin.h>

#define LINE_BYTES ((size_t)64)
#define STRIDE_BYTES ((size_t)4096)
/* The hardware prefetches within a page, so reading several at once keeps more lines coming. */
#define STREAMS 4
#define STREAM_BYTES_MIN 512

__attribute__((target("avx512f"))) static inline void line_avx512(char *to, const char *from)
{
    _mm512_stream_si512((void *)to, _mm512_loadu_si512(from));
}

__attribute__((target("avx2"))) static inline void line_avx2(char *to, const char *from)
{
    for (size_t i = 0; i < LINE_BYTES; i += sizeof(__m256i))
        _mm256_stream_si256((void *)(to + i), _mm256_loadu_si256((const void *)(from + i)));
}

static inline void line_sse2(char *to, const char *from)
{
    for (size_t i = 0; i < LINE_BYTES; i += sizeof(__m128i))
        _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
}

/* Copies whole lines to an aligned address. */
#define DEFINE_COPY(name, instructions, copy_line)                                                 \
    __attribute__((target(instructions))) static void name(char *to, const char *from,             \
                                                           size_t bytes)                           \
    {                                                                                              \
        size_t at = 0;                                                                             \
        for (; bytes - at >= STREAMS * STRIDE_BYTES; at += STREAMS * STRIDE_BYTES) {               \
            for (size_t line = at; line < at + STRIDE_BYTES; line += LINE_BYTES) {                 \
                for (size_t i = 0; i < STREAMS; i++)                                               \
                    copy_line(to + line + i * STRIDE_BYTES, from + line + i * STRIDE_BYTES);       \
            }                                                                                      \
        }                                                                                          \
        for (; at < bytes; at += LINE_BYTES)                                                       \
            copy_line(to + at, from + at);                                                         \
    }

DEFINE_COPY(copy_avx512, "avx512f", line_avx512)
DEFINE_COPY(copy_avx2, "avx2", line_avx2)
DEFINE_COPY(copy_sse2, "sse2", line_sse2)

void stream_copy(void *to, const void *from, size_t bytes)
{
    if (bytes < STREAM_BYTES_MIN) {
        memcpy(to, from, bytes);
        return;
    }
    size_t head = -(uintptr_t)to % LINE_BYTES;
    size_t body = (bytes - head) / LINE_BYTES * LINE_BYTES;
    char *target = (char *)to + head;
    const char *source = (const char *)from + head;
    memcpy(to, from, head);
    if (__builtin_cpu_supports("avx512f"))
        copy_avx512(target, source, body);
    else if (__builtin_cpu_supports("avx2"))
        copy_avx2(target, source, body);
    else
        copy_sse2(target, source, body);
    memcpy(target + body, source + body, bytes - head - body);
}

void stream_copy_fence(void)
{
    _mm_sfence();
}

#else

/* Arm cores detect a streaming write by themselves. */
void stream_copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

void stream_copy_fence(void)
{
}

#endif
