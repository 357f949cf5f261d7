/*
 * The logic of the kernel that plans, packs and unpacks chunks (docs/packing.md). copy_kernel.cu
 * compiles it for the GPU, and the tests for the host. After a change, run tools/build-ptx.
 *
 * One block of threads takes one chunk, in *steps* with a barrier after each. A thread keeps
 * nothing from one step to the next, so the host can run a step's threads one after another. No
 * thread reads what another writes in the same step, and no data decides which steps run.
 *
 * A *word* is 8 values. Word `i` of a row shares its 8 bytes of codes with word `i + 8`, so a
 * thread takes such a *pair*, and neighbouring threads take neighbouring pairs.
 */
#ifndef CAIRN_GPU_PACK_KERNEL_H
#define CAIRN_GPU_PACK_KERNEL_H

#include "gpu/pack_job.h"
#include "pack/rows.h"

#define ROW_WORDS 16
#define ROW_PAIRS 8
#define WORD_VALUES 8
#define BAND_ROWS 32 /* one thread adds up so many rows' escapes */

/* One byte for each value of a word. */
typedef uint64_t __attribute__((may_alias)) word_bytes;
#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

/* The block's shared memory. It starts with any contents. */
struct pack_block {
    struct pack_job job;
    uint32_t rows;
    uint32_t escape_room;
    uint32_t escape_count;
    uint32_t sum;
    uint32_t sampled[256]; /* by high byte */
    uint32_t coded[BASE_MAX + 1];
    /* Each is first a number of escapes, and then the number before it within the next level. */
    uint8_t word_escapes[CHUNK_ROWS_MAX * ROW_WORDS];
    uint16_t row_escapes[CHUNK_ROWS_MAX];
    uint32_t band_escapes[CHUNK_ROWS_MAX / BAND_ROWS];
};

#define KERNEL_FUNCTION static inline DEVICE_FUNCTION __attribute__((always_inline))

/* ---- The values of one word ---- */

/* With zeros beyond the chunk's end. */
KERNEL_FUNCTION kernel_word load_word(const struct pack_job *job, uint32_t index)
{
    kernel_word word = job->plain[index];
    if ((index + 1) * sizeof word <= job->plain_bytes)
        return word;
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t at = index * (uint32_t)sizeof word + 4 * i;
        if (at + 4 > job->plain_bytes)
            word[i] &= at < job->plain_bytes ? (1U << 8 * (job->plain_bytes - at)) - 1 : 0;
    }
    return word;
}

/* The low bytes for a shift of 0, and the high ones for 8. */
KERNEL_FUNCTION uint64_t bytes_of_word(kernel_word word, uint32_t shift)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < 4; i++)
        bytes |= (uint64_t)((word[i] >> shift & 0xff) | (word[i] >> (shift + 8) & 0xff00))
                 << 16 * i;
    return bytes;
}

KERNEL_FUNCTION kernel_word word_of_bytes(uint64_t lows, uint64_t highs)
{
    kernel_word word = {0};
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t low = (uint32_t)(lows >> 16 * i);
        uint32_t high = (uint32_t)(highs >> 16 * i);
        word[i] = (low & 0xff) | (high & 0xff) << 8 | (low & 0xff00) << 8 | (high & 0xff00) << 16;
    }
    return word;
}

/* 0xff for each byte whose top bit is set. */
KERNEL_FUNCTION uint64_t top_bit_mask(uint64_t bytes)
{
    return (bytes >> 7 & EACH_BYTE(1)) * 0xff;
}

/* Here and below, no byte's sum carries into the next. */
KERNEL_FUNCTION uint64_t codes_of_highs(uint64_t highs, uint32_t base)
{
    uint64_t magnitudes = highs & EACH_BYTE(0x7f);
    uint64_t above = (magnitudes | EACH_BYTE(0x80)) - EACH_BYTE(base);
    uint64_t too_far = (above & EACH_BYTE(0x7f)) + EACH_BYTE(0x80 - CODED_MAGNITUDES);
    uint64_t coded = top_bit_mask(above & ~too_far);
    uint64_t codes = 2 * (above & EACH_BYTE(7)) + (highs >> 7 & EACH_BYTE(1)) + EACH_BYTE(1);
    uint64_t nonzero = top_bit_mask((magnitudes + EACH_BYTE(0x7f)) | highs);
    return ((codes & coded) | (EACH_BYTE(CODE_ESCAPE) & ~coded)) & nonzero;
}

/* An escape gets 0. */
KERNEL_FUNCTION uint64_t highs_of_codes(uint64_t codes, uint32_t base)
{
    uint64_t steps = (codes + EACH_BYTE(15)) & EACH_BYTE(15);
    uint64_t highs = (steps & EACH_BYTE(1)) << 7 | (EACH_BYTE(base) + (steps >> 1 & EACH_BYTE(7)));
    return highs & ~top_bit_mask(steps + EACH_BYTE(0x80 - 2 * CODED_MAGNITUDES));
}

/* One bit for each escape: the lowest of its byte. */
KERNEL_FUNCTION uint64_t escape_bits(uint64_t codes)
{
    return (codes + EACH_BYTE(1)) >> 4 & EACH_BYTE(1);
}

/* ---- Places in the chunk ---- */

KERNEL_FUNCTION uint32_t word_of_pair(uint32_t pair, uint32_t half)
{
    return pair / ROW_PAIRS * ROW_WORDS + half * ROW_PAIRS + pair % ROW_PAIRS;
}

/* A row's parts 0 and 1 are the low bytes of its halves, and part 2 is their codes. */
#define CODES_PART 2
KERNEL_FUNCTION word_bytes *stored_part(const struct pack_job *job, uint32_t pair, uint32_t part)
{
    return (word_bytes *)(job->stored + pair / ROW_PAIRS * ROW_PACKED_BYTES) +
           (part * ROW_PAIRS + pair % ROW_PAIRS);
}

KERNEL_FUNCTION word_bytes *footer_end_of(const struct pack_job *job)
{
    return (word_bytes *)(job->stored + job->stored_bytes) - 1;
}

KERNEL_FUNCTION uint64_t footer_end_from(const struct pack_block *block)
{
    return block->sum | (uint64_t)block->escape_count << 32 | (uint64_t)block->job.base << 48;
}

KERNEL_FUNCTION uint32_t escapes_before(const struct pack_block *block, uint32_t word)
{
    uint32_t row = word / ROW_WORDS;
    return block->band_escapes[row / BAND_ROWS] + block->row_escapes[row] +
           block->word_escapes[word];
}

/* ---- The steps ---- */

KERNEL_FUNCTION void begin_job(struct pack_block *block, const struct pack_job *job,
                               enum pack_job_kind kind, uint32_t thread)
{
    for (uint32_t high = thread; high < 256; high += PACK_BLOCK_THREADS)
        block->sampled[high] = 0;
    if (thread != 0)
        return;
    block->job = *job;
    block->sum = 0;
    block->rows = (uint32_t)((block->job.plain_bytes + ROW_PLAIN_BYTES - 1) / ROW_PLAIN_BYTES);
    block->escape_room =
        (uint32_t)(block->job.stored_bytes - block->rows * ROW_PACKED_BYTES - sizeof(word_bytes));
    if (kind == JOB_UNPACK) {
        uint8_t base = (uint8_t)(*footer_end_of(&block->job) >> 48);
        block->job.base = base < BASE_MAX ? base : BASE_MAX;
    }
}

/* An odd stride, so that the samples do not all fall on the same channels of a head. */
KERNEL_FUNCTION void sample_highs(struct pack_block *block, uint32_t thread)
{
    uint32_t word = thread * 33 % (block->rows * ROW_WORDS);
    uint64_t highs = bytes_of_word(load_word(&block->job, word), 8);
    for (uint32_t i = 0; i < WORD_VALUES; i++)
        __atomic_fetch_add(&block->sampled[highs >> 8 * i & 0xff], 1, __ATOMIC_RELAXED);
}

KERNEL_FUNCTION void rate_bases(struct pack_block *block, uint32_t thread)
{
    for (uint32_t base = thread; base < BASE_MAX + 1; base += PACK_BLOCK_THREADS) {
        uint32_t coded = 0;
        for (uint32_t high = base; high < base + CODED_MAGNITUDES; high++)
            coded += (high > 0 ? block->sampled[high] : 0) + block->sampled[SIGN_BIT + high];
        block->coded[base] = coded;
    }
}

KERNEL_FUNCTION void take_best_base(struct pack_block *block, uint32_t thread)
{
    if (thread != 0)
        return;
    uint32_t best = 0;
    for (uint32_t base = 0; base <= BASE_MAX; base++) {
        uint32_t rating = block->coded[base] << 8 | base;
        best = rating > best ? rating : best;
    }
    block->job.base = best & 0xff;
}

KERNEL_FUNCTION void count_in_words(struct pack_block *block, enum pack_job_kind kind,
                                    uint32_t thread)
{
    const struct pack_job job = block->job;
    for (uint32_t pair = thread; pair < block->rows * ROW_PAIRS; pair += PACK_BLOCK_THREADS) {
        for (uint32_t half = 0; half < 2; half++) {
            uint32_t word = word_of_pair(pair, half);
            uint64_t codes =
                kind == JOB_UNPACK
                    ? *stored_part(&job, pair, CODES_PART) >> 4 * half & EACH_BYTE(15)
                    : codes_of_highs(bytes_of_word(load_word(&job, word), 8), job.base);
            block->word_escapes[word] = (uint8_t)__builtin_popcountll(escape_bits(codes));
        }
    }
}

/* Replaces each count with the sum of those before it, and sets `total`. */
#define ACCUMULATE(counts, first, end, total)                                                      \
    do {                                                                                           \
        uint32_t before = 0;                                                                       \
        for (uint32_t at = (first); at < (end); at++) {                                            \
            uint32_t count = (counts)[at];                                                         \
            (counts)[at] = before;                                                                 \
            before += count;                                                                       \
        }                                                                                          \
        (total) = before;                                                                          \
    } while (0)

KERNEL_FUNCTION void count_in_rows(struct pack_block *block, uint32_t thread)
{
    for (uint32_t row = thread; row < CHUNK_ROWS_MAX; row += PACK_BLOCK_THREADS) {
        uint32_t first = row * ROW_WORDS;
        uint32_t end = row < block->rows ? first + ROW_WORDS : first;
        ACCUMULATE(block->word_escapes, first, end, block->row_escapes[row]);
    }
}

KERNEL_FUNCTION void count_in_bands(struct pack_block *block, uint32_t thread)
{
    for (uint32_t band = thread; band < CHUNK_ROWS_MAX / BAND_ROWS; band += PACK_BLOCK_THREADS)
        ACCUMULATE(block->row_escapes, band * BAND_ROWS, (band + 1) * BAND_ROWS,
                   block->band_escapes[band]);
}

KERNEL_FUNCTION void count_in_chunk(struct pack_block *block, uint32_t thread)
{
    if (thread == 0)
        ACCUMULATE(block->band_escapes, 0, CHUNK_ROWS_MAX / BAND_ROWS, block->escape_count);
}

KERNEL_FUNCTION void pack_pairs(struct pack_block *block, uint32_t thread)
{
    const struct pack_job job = block->job;
    uint8_t *escapes = job.stored + block->rows * ROW_PACKED_BYTES;
    uint32_t sum = 0;
    for (uint32_t pair = thread; pair < block->rows * ROW_PAIRS; pair += PACK_BLOCK_THREADS) {
        kernel_word words[] = {load_word(&job, word_of_pair(pair, 0)),
                               load_word(&job, word_of_pair(pair, 1))};
        uint64_t both_codes = 0;
#pragma GCC unroll 2 /* so that the words stay in registers */
        for (uint32_t half = 0; half < 2; half++) {
            kernel_word word = words[half];
            uint64_t highs = bytes_of_word(word, 8);
            uint64_t codes = codes_of_highs(highs, job.base);
            uint32_t at = escapes_before(block, word_of_pair(pair, half));
            for (uint64_t bits = escape_bits(codes); bits && at < block->escape_room;
                 bits &= bits - 1)
                escapes[at++] = (uint8_t)(highs >> __builtin_ctzll(bits));
            *stored_part(&job, pair, half) = bytes_of_word(word, 0);
            both_codes |= codes << 4 * half;
            sum += word[0] + word[1] + word[2] + word[3];
        }
        *stored_part(&job, pair, CODES_PART) = both_codes;
    }
    for (uint32_t at = thread; at < block->escape_room; at += PACK_BLOCK_THREADS) {
        if (at >= block->escape_count)
            escapes[at] = 0;
    }
    __atomic_fetch_add(&block->sum, sum, __ATOMIC_RELAXED);
}

/* The stored bytes decide only which escape is read, and that stays within the footer. Even a
 * damaged chunk fills all its rows, so nothing of an earlier chunk reaches the caller. */
KERNEL_FUNCTION void unpack_pairs(struct pack_block *block, uint32_t thread)
{
    const struct pack_job job = block->job;
    const uint8_t *escapes = job.stored + block->rows * ROW_PACKED_BYTES;
    uint32_t sum = 0;
    for (uint32_t pair = thread; pair < block->rows * ROW_PAIRS; pair += PACK_BLOCK_THREADS) {
        uint64_t lows[] = {*stored_part(&job, pair, 0), *stored_part(&job, pair, 1)};
        uint64_t both_codes = *stored_part(&job, pair, CODES_PART);
#pragma GCC unroll 2
        for (uint32_t half = 0; half < 2; half++) {
            uint64_t codes = both_codes >> 4 * half & EACH_BYTE(15);
            uint64_t highs = highs_of_codes(codes, job.base);
            uint32_t at = escapes_before(block, word_of_pair(pair, half));
            for (uint64_t bits = escape_bits(codes); bits && at < block->escape_room;
                 bits &= bits - 1)
                highs |= (uint64_t)escapes[at++] << __builtin_ctzll(bits);
            kernel_word word = word_of_bytes(lows[half], highs);
            job.plain[word_of_pair(pair, half)] = word;
            sum += word[0] + word[1] + word[2] + word[3];
        }
    }
    __atomic_fetch_add(&block->sum, sum, __ATOMIC_RELAXED);
}

KERNEL_FUNCTION void end_job(const struct pack_block *block, struct pack_job *job,
                             enum pack_job_kind kind, uint32_t thread)
{
    if (thread != 0)
        return;
    if (kind == JOB_PACK)
        *footer_end_of(&block->job) = footer_end_from(block);
    job->base = block->job.base;
    job->escape_count = block->escape_count;
    job->has_failed = kind != JOB_PLAN && (block->escape_count > block->escape_room ||
                                           *footer_end_of(&block->job) != footer_end_from(block));
}

/* `order` is the thread's number on a GPU. On the host it is odd, and shuffles the threads. */
#ifdef __CUDA_ARCH__
#define STEP(function, ...) (function(block, ##__VA_ARGS__, order), __syncthreads())
#else
#define STEP(function, ...)                                                                        \
    for (uint32_t turn = 0; turn < PACK_BLOCK_THREADS; turn++)                                     \
    function(block, ##__VA_ARGS__, (turn * order + order / 2) % PACK_BLOCK_THREADS)
#endif

KERNEL_FUNCTION void pack_as_block(struct pack_block *block, struct pack_job *job,
                                   enum pack_job_kind kind, uint32_t order)
{
    STEP(begin_job, job, kind);
    if (kind == JOB_PLAN) {
        STEP(sample_highs);
        STEP(rate_bases);
        STEP(take_best_base);
    }
    STEP(count_in_words, kind);
    STEP(count_in_rows);
    STEP(count_in_bands);
    STEP(count_in_chunk);
    if (kind == JOB_PACK)
        STEP(pack_pairs);
    if (kind == JOB_UNPACK)
        STEP(unpack_pairs);
    STEP(end_job, job, kind);
}

#endif
