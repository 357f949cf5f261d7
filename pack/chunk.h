/*
 * One chunk of a packed object (docs/packing.md). A chunk that takes its plain size is stored as it
 * is. Any other is its rows, and then a *footer*:
 *
 *     rows | escapes | zeros | u32 sum, u16 number of escapes, u8 base, u8 0
 *
 * A chunk's size is planned before it is packed, and it needs nothing from other chunks. So a put
 * can reserve its room first, and any thread can then pack any chunk straight into its place.
 */
#ifndef CAIRN_PACK_CHUNK_H
#define CAIRN_PACK_CHUNK_H

#include "pack/cursor.h"

#define CHUNK_PLAIN_BYTES (256 * KIB) /* an object's last chunk may be shorter */
#define PACK_ALIGN_BYTES 64
#define FOOTER_BYTES_MAX (32 * KIB)

struct chunk_plan {
    uint32_t stored_bytes;
    uint8_t base; /* only for packing */
};

struct chunk {
    struct cursor plain;
    struct cursor stored;
    uint32_t plain_bytes;
    struct chunk_plan plan;
};

/* Reads a sample of 1 KiB, and leaves room for more escapes than that suggests. With `is_exact` it
 * reads all, and leaves room for just those that there are. */
struct chunk_plan chunk_make_plan(struct cursor plain, uint32_t plain_bytes, bool is_exact);
/* The least stored size with room for so many escapes, or the plain size if they are too many. */
uint32_t chunk_size_with_escapes(uint32_t plain_bytes, uint32_t escapes);
/* Whether a chunk may be stored in so many bytes. The next two functions rely on that. */
bool chunk_size_is_valid(uint32_t plain_bytes, uint32_t stored_bytes);

/* After these with `bypass_cache`, stream_copy_fence() must follow. */

/* False if the plan has too little room for the escapes. */
bool chunk_pack(struct chunk chunk, bool bypass_cache);
/* False if it is damaged. It stays within the chunk, even if the bytes change under it. */
bool chunk_unpack(struct chunk chunk, bool bypass_cache);

#endif
