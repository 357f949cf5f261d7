/* What the host gives one block of the kernel that packs (pack_kernel.h). */
#ifndef CAIRN_GPU_PACK_JOB_H
#define CAIRN_GPU_PACK_JOB_H

#include "gpu/copy_kernel.h"

#define PACK_BLOCK_THREADS 512
#define CHUNK_ROWS_MAX 1024

enum pack_job_kind { JOB_PLAN, JOB_PACK, JOB_UNPACK };

/* One chunk. Both sides are aligned GPU memory that nothing else uses meanwhile, and `plain` has
 * room for whole rows. Except for a plan, the sizes are those of a valid coded chunk. */
struct pack_job {
    kernel_word *plain;
    uint8_t *stored;
    uint32_t plain_bytes;
    uint32_t stored_bytes;
    uint32_t base;         /* the result of a plan, and what a pack uses */
    uint32_t escape_count; /* the result of a plan */
    uint32_t has_failed;   /* the chunk is damaged, or has too little room for its escapes */
};

#endif
