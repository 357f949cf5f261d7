/* Runs the logic of the GPU's kernel for packing on the host, in memory with no byte to spare. */
#ifndef CAIRN_TESTS_SUPPORT_KERNEL_CHUNKS_H
#define CAIRN_TESTS_SUPPORT_KERNEL_CHUNKS_H

#include "gpu/pack_kernel.h"
#include "pack/chunk.h"

#include <stdlib.h>

/* The caller frees both sides. */
static inline struct pack_job job_create(uint32_t plain_bytes, uint32_t stored_bytes)
{
    size_t room = round_up(plain_bytes, ROW_PLAIN_BYTES);
    return (struct pack_job){.plain = memset(malloc(room), 0xee, room),
                             .stored = malloc(stored_bytes),
                             .plain_bytes = plain_bytes,
                             .stored_bytes = stored_bytes};
}

/* Each odd `order` runs the threads in another order. False if the job has failed. */
static inline bool job_run(struct pack_job *job, enum pack_job_kind kind, uint32_t order)
{
    static struct pack_block block;
    pack_as_block(memset(&block, (int)order, sizeof block), job, kind, order);
    return !job->has_failed;
}

enum agreement { BOTH_ACCEPT, BOTH_REFUSE, DECODERS_DISAGREE };

/* Has the CPU and the kernel unpack a coded chunk of valid sizes. */
static inline enum agreement unpack_both_ways(const uint8_t *stored, uint32_t stored_bytes,
                                              uint32_t plain_bytes, uint32_t order)
{
    struct pack_job job = job_create(plain_bytes, stored_bytes);
    uint8_t *plain = malloc(plain_bytes);
    memcpy(job.stored, stored, stored_bytes);
    bool is_sound = chunk_unpack((struct chunk){.plain = CURSOR_OVER(plain, plain_bytes),
                                                .stored = CURSOR_OVER(stored, stored_bytes),
                                                .plain_bytes = plain_bytes,
                                                .plan.stored_bytes = stored_bytes},
                                 false);
    bool agree = job_run(&job, JOB_UNPACK, order) == is_sound &&
                 (!is_sound || memcmp(job.plain, plain, plain_bytes) == 0);
    free(job.plain);
    free(job.stored);
    free(plain);
    return !agree ? DECODERS_DISAGREE : is_sound ? BOTH_ACCEPT : BOTH_REFUSE;
}

#endif
