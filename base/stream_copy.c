/* Non-temporal copies, with the widest vectors that this processor has. */
#include "base/stream_copy.h"

#include "base/macros.h"

#include <string.h>

static void copy_each_row(struct copy_rows rows)
{
    for (size_t row = 0; row < rows.count; row++)
        stream_copy((char *)rows.to + row * rows.to_stride,
                    (const char *)rows.from + row * rows.from_stride, rows.bytes);
}

#ifdef __x86_64__

#include <immintrin.h>

#define LINE_BYTES ((size_t)64)
/* Loads go ahead of the stores in groups of this size. Reading several pages at once, as glibc does
 * for large copies, was a fifth slower on AMD EPYC. */
#define GROUP_BYTES (4 * LINE_BYTES)

/* Copies rows of whole groups, each to an address that is aligned to a line. */
#define DEFINE_COPY(name, instructions, vector, load, store)                                       \
    __attribute__((target(instructions))) static void name(struct copy_rows rows)                  \
    {                                                                                              \
        for (size_t row = 0; row < rows.count; row++) {                                            \
            char *to = (char *)rows.to + row * rows.to_stride;                                     \
            const char *from = (const char *)rows.from + row * rows.from_stride;                   \
            for (size_t at = 0; at < rows.bytes; at += GROUP_BYTES) {                              \
                vector group[GROUP_BYTES / sizeof(vector)];                                        \
                _Pragma("GCC unroll 16") for (size_t i = 0; i < COUNT_OF(group); i++) group[i] =   \
                    load((const void *)(from + at + i * sizeof(vector)));                          \
                _Pragma("GCC unroll 16") for (size_t i = 0; i < COUNT_OF(group); i++)              \
                    store((void *)(to + at + i * sizeof(vector)), group[i]);                       \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_COPY(copy_avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512)
DEFINE_COPY(copy_avx2, "avx2", __m256i, _mm256_loadu_si256, _mm256_stream_si256)
DEFINE_COPY(copy_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128)

static void copy_groups(struct copy_rows rows)
{
    if (__builtin_cpu_supports("avx512f"))
        copy_avx512(rows);
    else if (__builtin_cpu_supports("avx2"))
        copy_avx2(rows);
    else
        copy_sse2(rows);
}

void stream_copy(void *to, const void *from, size_t bytes)
{
    if (bytes < 2 * GROUP_BYTES) {
        memcpy(to, from, bytes);
        return;
    }
    size_t head = -(uintptr_t)to % LINE_BYTES;
    size_t body = (bytes - head) / GROUP_BYTES * GROUP_BYTES;
    char *target = (char *)to + head;
    const char *source = (const char *)from + head;
    memcpy(to, from, head);
    copy_groups((struct copy_rows){.to = target, .from = source, .bytes = body, .count = 1});
    memcpy(target + body, source + body, bytes - head - body);
}

void stream_copy_rows(struct copy_rows rows)
{
    if (((uintptr_t)rows.to | rows.to_stride) % LINE_BYTES == 0 && rows.bytes % GROUP_BYTES == 0)
        copy_groups(rows);
    else
        copy_each_row(rows);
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

void stream_copy_rows(struct copy_rows rows)
{
    copy_each_row(rows);
}

void stream_copy_fence(void)
{
}

#endif
