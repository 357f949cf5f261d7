/* An object's contents: little-endian words that start at the seed and rise by an odd step. */
#include "tools/bench/pattern.h"

#include "base/xxh3.h"

#define WORD_BYTES sizeof(uint64_t)
#define WORD_STEP UINT64_C(0x9e3779b97f4a7c15)
#define HIGH_EXPONENT_BITS UINT64_C(0x7c007c007c007c00) /* of four bf16 values */

struct pattern pattern_of(const struct layout *layout, uint32_t group, uint32_t shard,
                          struct slice hash)
{
    uint64_t slot = XXH3_64bits_withSeed(layout->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES,
                                         layout_slot(layout, group, shard));
    return (struct pattern){.seed = XXH3_64bits_withSeed(hash.data, hash.bytes, slot),
                            .is_packable = layout->groups[group].is_packed};
}

static uint64_t word_at(struct pattern pattern, uint64_t offset)
{
    return pattern.seed + offset / WORD_BYTES * WORD_STEP;
}

static uint64_t mask_of(struct pattern pattern)
{
    return pattern.is_packable ? ~HIGH_EXPONENT_BITS : UINT64_MAX;
}

static uint8_t byte_at(struct pattern pattern, uint64_t offset)
{
    return (uint8_t)((word_at(pattern, offset) & mask_of(pattern)) >> offset % WORD_BYTES * 8);
}

void pattern_fill(struct pattern pattern, uint64_t offset, uint8_t *data, size_t bytes)
{
    uint64_t mask = mask_of(pattern);
    size_t i = 0;
    for (; i < bytes && (offset + i) % WORD_BYTES != 0; i++)
        data[i] = byte_at(pattern, offset + i);
    for (uint64_t word = word_at(pattern, offset + i); i + WORD_BYTES <= bytes; i += WORD_BYTES) {
        memcpy(data + i, &(uint64_t){word & mask}, WORD_BYTES);
        word += WORD_STEP;
    }
    for (; i < bytes; i++)
        data[i] = byte_at(pattern, offset + i);
}

size_t pattern_match(struct pattern pattern, uint64_t offset, const uint8_t *data, size_t bytes)
{
    uint64_t mask = mask_of(pattern);
    size_t i = 0;
    for (; i < bytes && (offset + i) % WORD_BYTES != 0; i++) {
        if (data[i] != byte_at(pattern, offset + i))
            return i;
    }
    for (uint64_t word = word_at(pattern, offset + i); i + WORD_BYTES <= bytes; i += WORD_BYTES) {
        uint64_t found;
        memcpy(&found, data + i, WORD_BYTES);
        if (found != (word & mask))
            break;
        word += WORD_STEP;
    }
    while (i < bytes && data[i] == byte_at(pattern, offset + i))
        i++;
    return i;
}
