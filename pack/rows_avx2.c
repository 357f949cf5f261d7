/* Packs and unpacks rows with AVX2, a quarter of a row to a vector. */
#include "pack/rows.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX2_INLINE __attribute__((target("avx2"), always_inline)) static inline
#define EACH_QUARTER(i) _Pragma("GCC unroll 4") for (size_t i = 0; (i) < 4; (i)++)

#define VECTOR_BYTES sizeof(__m256i)
#define LINE_BYTES 64
/* The processor's own prefetcher stops at each page, and mispredicted escapes hold loads back. */
#ifndef PREFETCH_BYTES
#define PREFETCH_BYTES 2048
#endif

AVX2_INLINE __m256i load(const uint8_t *from)
{
    return _mm256_loadu_si256((const void *)from);
}

/* Non-temporal stores go in halves, since malloc() aligns to no more than that. */
AVX2_INLINE void store_half(uint8_t *to, __m128i half, bool bypass_cache)
{
    if (bypass_cache)
        _mm_stream_si128((void *)to, half);
    else
        _mm_storeu_si128((void *)to, half);
}

AVX2_INLINE void store(uint8_t *to, __m256i vector, bool bypass_cache)
{
    store_half(to, _mm256_castsi256_si128(vector), bypass_cache);
    store_half(to + sizeof(__m128i), _mm256_extracti128_si256(vector, 1), bypass_cache);
}

static bool may_bypass_cache(const struct row_state *state, const uint8_t *to)
{
    return state->bypass_cache && (uintptr_t)to % sizeof(__m128i) == 0;
}

AVX2_INLINE void prefetch_row(const uint8_t *row, size_t bytes)
{
    _Pragma("GCC unroll 4") for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch(row + PREFETCH_BYTES + at);
}

AVX2_INLINE uint32_t sum_lanes(__m256i sums)
{
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    sum = _mm_add_epi32(sum, _mm_srli_si128(sum, 8));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_srli_si128(sum, 4)));
}

/* A bit for each of the 64 codes that is an escape. */
AVX2_INLINE uint64_t escape_bits(const __m256i codes[2])
{
    __m256i escape = _mm256_set1_epi8(CODE_ESCAPE);
    uint32_t first = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(codes[0], escape));
    uint32_t second = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(codes[1], escape));
    return (uint64_t)second << 32 | first;
}

/* A row's escapes. One loop over both words costs one mispredicted branch, and not one a word. */
struct escape_set {
    uint64_t first;
    uint64_t second;
};

AVX2_INLINE struct escape_set find_escapes(const __m256i codes[4])
{
    return (struct escape_set){.first = escape_bits(codes), .second = escape_bits(codes + 2)};
}

/* Removes the first escape, and returns its value's number. */
AVX2_INLINE unsigned take_escape(struct escape_set *set)
{
    uint64_t is_second = -(uint64_t)(set->first == 0);
    unsigned index = (unsigned)__builtin_ctzll(set->first | (set->second & is_second));
    set->first &= set->first - 1;
    set->second &= set->second + is_second;
    return index + (unsigned)(is_second & 64);
}

/* Packing works within 128-bit lanes, so the result needs reordering. */
AVX2_INLINE __m256i narrow(__m256i first, __m256i second)
{
    return _mm256_permute4x64_epi64(_mm256_packus_epi16(first, second), _MM_SHUFFLE(3, 1, 2, 0));
}

/* From seeeeeeeemmmmmmm to eeeeeeeemmmmmmms. */
AVX2_INLINE __m256i rotate_left(__m256i values)
{
    return _mm256_or_si256(_mm256_add_epi16(values, values), _mm256_srli_epi16(values, 15));
}

AVX2_INLINE __m256i rotate_right(__m256i values)
{
    return _mm256_or_si256(_mm256_srli_epi16(values, 1), _mm256_slli_epi16(values, 15));
}

AVX2_INLINE __m256i code_exponents(__m256i exponents, uint8_t base)
{
    __m256i steps = _mm256_sub_epi8(exponents, _mm256_set1_epi8((char)(base + 1)));
    __m256i codes = _mm256_add_epi8(_mm256_min_epu8(steps, _mm256_set1_epi8(CODED_EXPONENTS)),
                                    _mm256_set1_epi8(1));
    return _mm256_andnot_si256(_mm256_cmpeq_epi8(exponents, _mm256_setzero_si256()), codes);
}

AVX2_INLINE void pack_rows_as(struct row_state *shared, uint8_t *to, const uint8_t *from,
                              size_t count, bool bypass_cache)
{
    struct row_state state = *shared;
    __m256i low_byte = _mm256_set1_epi16(UINT8_MAX);
    __m256i sums = _mm256_setzero_si256();
    for (; count > 0; count--, from += ROW_PLAIN_BYTES, to += ROW_PACKED_BYTES) {
        __m256i codes[4];
        prefetch_row(from, ROW_PLAIN_BYTES);
        EACH_QUARTER(i)
        {
            __m256i first = load(from + 2 * i * VECTOR_BYTES);
            __m256i second = load(from + (2 * i + 1) * VECTOR_BYTES);
            sums = _mm256_add_epi32(sums, _mm256_add_epi32(first, second));
            first = rotate_left(first);
            second = rotate_left(second);
            store(to + i * VECTOR_BYTES,
                  narrow(_mm256_and_si256(first, low_byte), _mm256_and_si256(second, low_byte)),
                  bypass_cache);
            codes[i] = code_exponents(
                narrow(_mm256_srli_epi16(first, 8), _mm256_srli_epi16(second, 8)), state.base);
        }
        store(to + ROW_VALUES, _mm256_or_si256(codes[0], _mm256_slli_epi16(codes[2], 4)),
              bypass_cache);
        store(to + ROW_VALUES + VECTOR_BYTES,
              _mm256_or_si256(codes[1], _mm256_slli_epi16(codes[3], 4)), bypass_cache);
        for (struct escape_set set = find_escapes(codes); set.first | set.second;) {
            const uint8_t *value = from + 2 * (size_t)take_escape(&set);
            *next_escape(&state) = (uint8_t)(value[1] << 1 | value[0] >> 7);
        }
    }
    shared->escape_count = state.escape_count;
    shared->sum += sum_lanes(sums);
}

AVX2_INLINE __m256i lane_numbers(void)
{
    return _mm256_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19,
                            20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
}

/* In registers: a wide load of bytes that were just stored one by one would stall. */
AVX2_INLINE void set_exponent(__m256i exponents[4], unsigned index, uint8_t exponent)
{
    __m256i distances = _mm256_sub_epi8(_mm256_set1_epi8((char)index), lane_numbers());
    EACH_QUARTER(i)
    exponents[i] = _mm256_blendv_epi8(
        exponents[i], _mm256_set1_epi8((char)exponent),
        _mm256_cmpeq_epi8(distances, _mm256_set1_epi8((char)(i * VECTOR_BYTES))));
}

AVX2_INLINE void unpack_rows_as(struct row_state *shared, uint8_t *to, const uint8_t *from,
                                size_t count, bool bypass_cache)
{
    struct row_state state = *shared;
    __m256i low_half = _mm256_set1_epi8(15);
    __m256i all_codes = _mm256_and_si256(lane_numbers(), low_half);
    __m256i exponent_table =
        _mm256_sign_epi8(_mm256_add_epi8(all_codes, _mm256_set1_epi8((char)state.base)), all_codes);
    __m256i sums = _mm256_setzero_si256();
    for (; count > 0; count--, from += ROW_PACKED_BYTES, to += ROW_PLAIN_BYTES) {
        __m256i codes[4];
        __m256i exponents[4];
        prefetch_row(from, ROW_PACKED_BYTES);
        EACH_QUARTER(i)
        {
            __m256i pairs = load(from + ROW_VALUES + i % 2 * VECTOR_BYTES);
            codes[i] = _mm256_and_si256(i < 2 ? pairs : _mm256_srli_epi16(pairs, 4), low_half);
            exponents[i] = _mm256_shuffle_epi8(exponent_table, codes[i]);
        }
        for (struct escape_set set = find_escapes(codes); set.first | set.second;)
            set_exponent(exponents, take_escape(&set), *next_escape(&state));
        EACH_QUARTER(i)
        {
            __m256i rests = load(from + i * VECTOR_BYTES);
            __m256i even = rotate_right(_mm256_unpacklo_epi8(rests, exponents[i]));
            __m256i odd = rotate_right(_mm256_unpackhi_epi8(rests, exponents[i]));
            uint8_t *line = to + i * LINE_BYTES;
            sums = _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
            store_half(line, _mm256_castsi256_si128(even), bypass_cache);
            store_half(line + 16, _mm256_castsi256_si128(odd), bypass_cache);
            store_half(line + 32, _mm256_extracti128_si256(even, 1), bypass_cache);
            store_half(line + 48, _mm256_extracti128_si256(odd, 1), bypass_cache);
        }
    }
    shared->escape_count = state.escape_count;
    shared->sum += sum_lanes(sums);
}

AVX2 static void pack_rows(struct row_state *state, uint8_t *to, const uint8_t *from, size_t count)
{
    if (may_bypass_cache(state, to))
        pack_rows_as(state, to, from, count, true);
    else
        pack_rows_as(state, to, from, count, false);
}

AVX2 static void unpack_rows(struct row_state *state, uint8_t *to, const uint8_t *from,
                             size_t count)
{
    if (may_bypass_cache(state, to))
        unpack_rows_as(state, to, from, count, true);
    else
        unpack_rows_as(state, to, from, count, false);
}

const struct row_codec *avx2_row_codec(void)
{
    static const struct row_codec CODEC = {.pack = pack_rows, .unpack = unpack_rows};
    return __builtin_cpu_supports("avx2") ? &CODEC : NULL;
}

#else

const struct row_codec *avx2_row_codec(void)
{
    return NULL;
}

#endif
