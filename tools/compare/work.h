/*
 * One prefix, and the caller's buffers for it, which all contenders use. As in an engine, each
 * layer has a region with one segment of every object.
 */
#ifndef CAIRN_TOOLS_COMPARE_WORK_H
#define CAIRN_TOOLS_COMPARE_WORK_H

#include "keys/key.h"
#include "tools/compare/harness.h"

struct work_shape {
    const char *layout_file; /* in the layouts' directory; NULL: the next two describe a layout */
    uint64_t object_bytes;
    bool has_recurrent_group; /* beside its attention group */
    uint32_t shards;          /* of each group; 0: one */
    uint32_t blocks;
    uint32_t segments;
    uint32_t snapshot_blocks; /* between snapshots; 0: only the last block has one */
};

/* A file in memory, which a child can map too. */
struct shared_memory {
    int fd;
    uint8_t *base;
    uint64_t bytes;
};

#define POOL_PAGE_BYTES (4 * KIB) /* an object takes whole ones */

struct bench_work {
    struct layout *layout;
    struct cairn_chain *chain;
    uint32_t tokens;
    size_t count;
    struct cairn_object *objects; /* named by their end tokens and by their hashes */
    struct cairn_segment *segments;
    uint32_t segment_count; /* of each object */
    uint64_t segment_bytes;
    uint64_t object_bytes;
    struct shared_memory memory;
};

/* The main work, 32K tokens of Qwen3-Next; and 128K tokens on eight ranks. */
struct work_shape prefix_shape(void);
struct work_shape ranks_shape(void);
/* Tiny objects in blocks of 16 tokens, which cost the index as much as large ones. */
struct work_shape hybrid_shape(uint32_t blocks);

struct shared_memory shared_memory_create(uint64_t bytes, bool has_huge_pages);
void shared_memory_free(struct shared_memory *memory);

/* With its buffers filled. */
struct bench_work *work_create(struct work_shape shape);
void work_free(struct bench_work *work);
/* A pool that holds the work, and the few objects that are on their way. */
uint64_t work_ram_bytes(const struct bench_work *work);
/* Gives the objects the keys of another prompt. The first is 0. */
void work_set_prompt(struct bench_work *work, uint32_t prompt);
struct key_text work_key(const struct bench_work *work, size_t object);

void work_wipe(const struct bench_work *work);
/* Dies at a wrong byte. */
void work_check(const struct bench_work *work, const char *who);

#endif
