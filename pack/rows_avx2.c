/*
 * Packs and unpacks rows with AVX2, a quarter of a row to a vector. About one row in four has an
 * escape, which no branch predictor can foresee. So a row's first escape takes no branch.
 */
#include "pack/rows.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX2_INLINE __attribute__((target("avx2,popcnt"), always_inline)) static inline

#define VECTOR_BYTES sizeof(__m256i)
#define LINE_BYTES 64
/* The processor's own prefetcher stops at the end of each page. */
#define PREFETCH_BYTES 2048

AVX2_INLINE __m256i load(const uint8_t *from)
{
    return _mm256_loadu_si256((const void *)from);
}

/* For the caller's buffers: non-temporal stores need alignment, and malloc() gives only this much.
 */
AVX2_INLINE void store_half(uint8_t *to, __m128i half, bool bypass_cache)
{
    if (bypass_cache)
        _mm_stream_si128((void *)to, half);
    else
        _mm_storeu_si128((void *)to, half);
}

AVX2_INLINE void store(uint8_t *to, __m256i vector, bool bypass_cache)
{
    if (bypass_cache)
        _mm256_stream_si256((void *)to, vector);
    else
        _mm256_storeu_si256((void *)to, vector);
}

static bool may_bypass_cache(const struct row_state *state, const uint8_t *to, size_t store_bytes)
{
    return state->bypass_cache && (uintptr_t)to % store_bytes == 0;
}

AVX2_INLINE void prefetch_row(const uint8_t *row, size_t bytes)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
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

/* Those of a row's first and second half. */
struct escape_set {
    uint64_t first;
    uint64_t second;
};

AVX2_INLINE struct escape_set find_escapes(const __m256i codes[4])
{
    return (struct escape_set){.first = escape_bits(codes), .second = escape_bits(codes + 2)};
}

AVX2_INLINE uint32_t count_escapes(struct escape_set set)
{
    return (uint32_t)(__builtin_popcountll(set.first) + __builtin_popcountll(set.second));
}

/* Removes the first escape, and returns its value's number. Without one, that is the last value. */
AVX2_INLINE unsigned take_escape(struct escape_set *set)
{
    uint64_t is_second = -(uint64_t)(set->first == 0);
    uint64_t bits = set->first | (set->second & is_second) | UINT64_C(1) << 63;
    set->first &= set->first - 1;
    set->second &= set->second + is_second;
    return (unsigned)__builtin_ctzll(bits) + (unsigned)(is_second & 64);
}

/* In each lane, the eight low bytes and then the eight high ones. */
AVX2_INLINE __m256i sort_bytes(__m256i values)
{
    __m128i order = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    return _mm256_shuffle_epi8(values, _mm256_broadcastsi128_si256(order));
}

/* Unpacking works within lanes, so it leaves the two middle words exchanged. */
AVX2_INLINE __m256i in_order(__m256i words)
{
    return _mm256_permute4x64_epi64(words, _MM_SHUFFLE(3, 1, 2, 0));
}

AVX2_INLINE __m256i code_high_bytes(__m256i highs, uint8_t base)
{
    __m256i zero = _mm256_setzero_si256();
    __m256i above = _mm256_sub_epi8(highs, _mm256_set1_epi8((char)base));
    __m256i steps = _mm256_sub_epi8(_mm256_add_epi8(above, above), _mm256_cmpgt_epi8(zero, highs));
    __m256i codes = _mm256_add_epi8(_mm256_min_epu8(steps, _mm256_set1_epi8(2 * CODED_MAGNITUDES)),
                                    _mm256_set1_epi8(1));
    return _mm256_andnot_si256(_mm256_cmpeq_epi8(highs, zero), codes);
}

/* A row without any leaves a zero in the next place, as if that had not been written. */
AVX2_INLINE void list_escapes(struct row_state *state, const uint8_t *row, struct escape_set set)
{
    uint32_t count = count_escapes(set);
    uint8_t first = row[2 * (size_t)take_escape(&set) + 1];
    *escape_at(state, state->escape_count) = first & (uint8_t) - (count > 0);
    for (uint32_t i = 1; __builtin_expect(i < count, false); i++)
        *escape_at(state, state->escape_count + i) = row[2 * (size_t)take_escape(&set) + 1];
    state->escape_count += count;
}

AVX2_INLINE void pack_rows_as(struct row_state *shared, uint8_t *to, const uint8_t *from,
                              size_t count, bool bypass_cache)
{
    struct row_state state = *shared;
    __m256i sums = _mm256_setzero_si256();
    for (; count > 0; count--, from += ROW_PLAIN_BYTES, to += ROW_PACKED_BYTES) {
        __m256i codes[4];
        prefetch_row(from, ROW_PLAIN_BYTES);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            __m256i first = load(from + 2 * i * VECTOR_BYTES);
            __m256i second = load(from + (2 * i + 1) * VECTOR_BYTES);
            sums = _mm256_add_epi32(sums, _mm256_add_epi32(first, second));
            first = sort_bytes(first);
            second = sort_bytes(second);
            store(to + i * VECTOR_BYTES, in_order(_mm256_unpacklo_epi64(first, second)),
                  bypass_cache);
            codes[i] = code_high_bytes(in_order(_mm256_unpackhi_epi64(first, second)), state.base);
        }
        store(to + ROW_VALUES, _mm256_or_si256(codes[0], _mm256_slli_epi16(codes[2], 4)),
              bypass_cache);
        store(to + ROW_VALUES + VECTOR_BYTES,
              _mm256_or_si256(codes[1], _mm256_slli_epi16(codes[3], 4)), bypass_cache);
        list_escapes(&state, from, find_escapes(codes));
    }
    shared->escape_count = state.escape_count;
    shared->sum += sum_lanes(sums);
}

AVX2_INLINE __m256i lane_numbers(void)
{
    return _mm256_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19,
                            20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
}

/* The high byte of each code, in both lanes. That of an escape is 0. */
AVX2_INLINE __m256i high_byte_table(uint8_t base)
{
    __m128i offsets =
        _mm_setr_epi8(0, 0, -128, 1, -127, 2, -126, 3, -125, 4, -124, 5, -123, 6, -122, 0);
    __m128i is_coded = _mm_setr_epi8(0, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, 0);
    return _mm256_broadcastsi128_si256(
        _mm_and_si128(_mm_add_epi8(offsets, _mm_set1_epi8((char)base)), is_coded));
}

/* In registers: a wide load of bytes that were just stored one by one would stall. */
AVX2_INLINE void set_high_byte(__m256i highs[4], unsigned index, uint8_t high)
{
    __m256i distances = _mm256_sub_epi8(_mm256_set1_epi8((char)index), lane_numbers());
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        highs[i] = _mm256_blendv_epi8(
            highs[i], _mm256_set1_epi8((char)high),
            _mm256_cmpeq_epi8(distances, _mm256_set1_epi8((char)(i * VECTOR_BYTES))));
}

/* The next escape goes into the table, so only a row's further ones need work of their own. */
AVX2_INLINE void decode_row(struct row_state *state, __m256i table, const uint8_t *row,
                            __m256i highs[4])
{
    __m256i next = _mm256_set1_epi8((char)*escape_at(state, state->escape_count));
    __m256i codes[4];
    table = _mm256_or_si256(table, _mm256_slli_si256(next, CODE_ESCAPE));
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        __m256i pairs = load(row + ROW_VALUES + i % 2 * VECTOR_BYTES);
        codes[i] =
            _mm256_and_si256(i < 2 ? pairs : _mm256_srli_epi16(pairs, 4), _mm256_set1_epi8(15));
        highs[i] = _mm256_shuffle_epi8(table, codes[i]);
    }
    struct escape_set set = find_escapes(codes);
    uint32_t count = count_escapes(set);
    if (__builtin_expect(count > 1, false)) {
        take_escape(&set);
        for (uint32_t i = 1; i < count; i++)
            set_high_byte(highs, take_escape(&set), *escape_at(state, state->escape_count + i));
    }
    state->escape_count += count;
}

AVX2_INLINE void unpack_rows_as(struct row_state *shared, uint8_t *to, const uint8_t *from,
                                size_t count, bool bypass_cache)
{
    struct row_state state = *shared;
    __m256i table = high_byte_table(state.base);
    __m256i sums = _mm256_setzero_si256();
    for (; count > 0; count--, from += ROW_PACKED_BYTES, to += ROW_PLAIN_BYTES) {
        __m256i highs[4];
        prefetch_row(from, ROW_PACKED_BYTES);
        decode_row(&state, table, from, highs);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            __m256i lows = load(from + i * VECTOR_BYTES);
            __m256i even = _mm256_unpacklo_epi8(lows, highs[i]);
            __m256i odd = _mm256_unpackhi_epi8(lows, highs[i]);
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
    if (may_bypass_cache(state, to, sizeof(__m256i)))
        pack_rows_as(state, to, from, count, true);
    else
        pack_rows_as(state, to, from, count, false);
}

AVX2 static void unpack_rows(struct row_state *state, uint8_t *to, const uint8_t *from,
                             size_t count)
{
    if (may_bypass_cache(state, to, sizeof(__m128i)))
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
