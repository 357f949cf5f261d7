/* An object's contents: little-endian words that start at the seed and rise by an odd step. */
#include "tools/bench/pattern.h"

#include "base/xxh3.h"

#define WORD_BYTES sizeof(uint64_t)
#define WORD_STEP UINT64_C(0x9e3779b97f4a7c15)
/* In four bf16 values. Like keys and values, packable ones lie between 1/128 and 2. */
#define HIGH_EXPONENT_BITS UINT64_C(0x7c007c007c007c00)
#define PACKABLE_EXPONENTS UINT64_C(0x3c003c003c003c00)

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

static uint64_t as_stored(struct pattern pattern, uint64_t word)
{
    return pattern.is_packable ? (word & ~HIGH_EXPONENT_BITS) | PACKABLE_EXPONENTS : word;
}

static uint8_t byte_at(struct pattern pattern, uint64_t offset)
{
    return (uint8_t)(as_stored(pattern, word_at(pattern, offset)) >> offset % WORD_BYTES * 8);
}

void pattern_fill(struct pattern pattern, uint64_t offset, uint8_t *data, size_t bytes)
{
    size_t i = 0;
    for (; i < bytes && (offset + i) % WORD_BYTES != 0; i++)
        data[i] = byte_at(pattern, offset + i);
    for (uint64_t word = word_at(pattern, offset + i); i + WORD_BYTES <= bytes; i += WORD_BYTES) {
        memcpy(data + i, &(uint64_t){as_stored(pattern, word)}, WORD_BYTES);
        word += WORD_STEP;
    }
    for (; i < bytes; i++)
        data[i] = byte_at(pattern, offset + i);
}

size_t pattern_match(struct pattern pattern, uint64_t offset, const uint8_t *data, size_t bytes)
{
    size_t i = 0;
    for (; i < bytes && (offset + i) % WORD_BYTES != 0; i++) {
        if (data[i] != byte_at(pattern, offset + i))
            return i;
    }
    for (uint64_t word = word_at(pattern, offset + i); i + WORD_BYTES <= bytes; i += WORD_BYTES) {
        uint64_t found;
        memcpy(&found, data + i, WORD_BYTES);
        if (found != as_stored(pattern, word))
            break;
        word += WORD_STEP;
    }
    while (i < bytes && data[i] == byte_at(pattern, offset + i))
        i++;
    return i;
}
