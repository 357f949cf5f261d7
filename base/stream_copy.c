/* Non-temporal copies, with the widest vectors that this processor has. */
#include "base/stream_copy.h"

#include "base/macros.h"

#include <string.h>

#ifdef __x86_64__

#include <immintrin.h>

#define LINE_BYTES ((size_t)64)
/* Loads go ahead of the stores in groups of this size. Reading several pages at once, as glibc does
 * for large copies, was a fifth slower on AMD EPYC. */
#define GROUP_BYTES (4 * LINE_BYTES)
#define STREAM_BYTES_MIN (2 * GROUP_BYTES)

/* Copies whole groups to an address that is aligned to a line. */
#define DEFINE_COPY(name, instructions, vector, load, store)                                       \
    __attribute__((target(instructions))) static void name(char *to, const char *from,             \
                                                           size_t bytes)                           \
    {                                                                                              \
        for (size_t at = 0; at < bytes; at += GROUP_BYTES) {                                       \
            vector group[GROUP_BYTES / sizeof(vector)];                                            \
            _Pragma("GCC unroll 16") for (size_t i = 0; i < COUNT_OF(group); i++) group[i] =       \
                load((const void *)(from + at + i * sizeof(vector)));                              \
            _Pragma("GCC unroll 16") for (size_t i = 0; i < COUNT_OF(group); i++)                  \
                store((void *)(to + at + i * sizeof(vector)), group[i]);                           \
        }                                                                                          \
    }

DEFINE_COPY(copy_avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512)
DEFINE_COPY(copy_avx2, "avx2", __m256i, _mm256_loadu_si256, _mm256_stream_si256)
DEFINE_COPY(copy_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128)

void stream_copy(void *to, const void *from, size_t bytes)
{
    if (bytes < STREAM_BYTES_MIN) {
        memcpy(to, from, bytes);
        return;
    }
    size_t head = -(uintptr_t)to % LINE_BYTES;
    size_t body = (bytes - head) / GROUP_BYTES * GROUP_BYTES;
    char *target = (char *)to + head;
    const char *source = (const char *)from + head;
    if (head > 0) /* for a short row, even an empty call counts */
        memcpy(to, from, head);
    if (__builtin_cpu_supports("avx512f"))
        copy_avx512(target, source, body);
    else if (__builtin_cpu_supports("avx2"))
        copy_avx2(target, source, body);
    else
        copy_sse2(target, source, body);
    if (bytes > head + body)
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
