/*
 * The logic of the kernel that gathers and scatters small pages. copy_kernel.cu compiles it for the
 * GPU, and the test double of CUDA for the host. After a change, run tools/build-ptx.
 */
#ifndef CAIRN_GPU_COPY_KERNEL_H
#define CAIRN_GPU_COPY_KERNEL_H

#include <stdint.h>

#ifndef DEVICE_FUNCTION
#define DEVICE_FUNCTION
#endif

#define WARP_THREADS 32
/* A read across PCIe takes over a microsecond, so each thread keeps several on their way. */
#define WORDS_IN_FLIGHT 4
/* GPU memory that the module has for its self-check. */
#define KERNEL_SCRATCH_BYTES 65536

typedef uint32_t kernel_word __attribute__((vector_size(16)));

/* One warp's copy at a time. On each side, a gap of so many words follows each row. */
struct kernel_copy {
    kernel_word *to;
    const kernel_word *from;
    uint32_t words;
    uint32_t row_words;
    uint32_t to_gap;
    uint32_t from_gap;
};

/* How far from its start a side with this gap has the copy's word number `at`. */
static inline DEVICE_FUNCTION uint64_t word_offset(const struct kernel_copy *copy, uint32_t at,
                                                   uint32_t gap)
{
    return at + (uint64_t)(at / copy->row_words) * gap;
}

/* One thread's share. A warp's threads take neighbouring words, so their accesses coalesce. */
static inline DEVICE_FUNCTION void copy_as_thread(const struct kernel_copy *copies, uint32_t count,
                                                  uint32_t thread, uint32_t thread_count)
{
    for (uint32_t i = thread / WARP_THREADS; i < count; i += thread_count / WARP_THREADS) {
        struct kernel_copy copy = copies[i];
        uint32_t words = copy.words;
        uint32_t at = thread % WARP_THREADS;
        for (; at + (WORDS_IN_FLIGHT - 1) * WARP_THREADS < words;
             at += WORDS_IN_FLIGHT * WARP_THREADS) {
            kernel_word loaded[WORDS_IN_FLIGHT];
            for (uint32_t k = 0; k < WORDS_IN_FLIGHT; k++)
                loaded[k] = copy.from[word_offset(&copy, at + k * WARP_THREADS, copy.from_gap)];
            for (uint32_t k = 0; k < WORDS_IN_FLIGHT; k++)
                copy.to[word_offset(&copy, at + k * WARP_THREADS, copy.to_gap)] = loaded[k];
        }
        for (; at < words; at += WARP_THREADS)
            copy.to[word_offset(&copy, at, copy.to_gap)] =
                copy.from[word_offset(&copy, at, copy.from_gap)];
    }
}

#endif
