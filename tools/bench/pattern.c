/* An object's contents: little-endian words that start at the seed and rise by an odd step. */
#include "tools/bench/pattern.h"

#include "base/xxh3.h"

#define WORD_BYTES sizeof(uint64_t)
#define WORD_STEP UINT64_C(0x9e3779b97f4a7c15)

uint64_t pattern_seed(const struct layout *layout, uint32_t group, uint32_t shard,
                      struct slice hash)
{
    uint64_t slot = XXH3_64bits_withSeed(layout->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES,
                                         layout_slot(layout, group, shard));
    return XXH3_64bits_withSeed(hash.data, hash.bytes, slot);
}

static uint64_t word_at(uint64_t seed, uint64_t offset)
{
    return seed + offset / WORD_BYTES * WORD_STEP;
}

static uint8_t byte_at(uint64_t seed, uint64_t offset)
{
    return (uint8_t)(word_at(seed, offset) >> offset % WORD_BYTES * 8);
}

void pattern_fill(uint64_t seed, uint64_t offset, uint8_t *data, size_t bytes)
{
    size_t i = 0;
    for (; i < bytes && (offset + i) % WORD_BYTES != 0; i++)
        data[i] = byte_at(seed, offset + i);
    for (uint64_t word = word_at(seed, offset + i); i + WORD_BYTES <= bytes; i += WORD_BYTES) {
        memcpy(data + i, &word, WORD_BYTES);
        word += WORD_STEP;
    }
    for (; i < bytes; i++)
        data[i] = byte_at(seed, offset + i);
}

size_t pattern_match(uint64_t seed, uint64_t offset, const uint8_t *data, size_t bytes)
{
    size_t i = 0;
    for (; i < bytes && (offset + i) % WORD_BYTES != 0; i++) {
        if (data[i] != byte_at(seed, offset + i))
            return i;
    }
    for (uint64_t word = word_at(seed, offset + i); i + WORD_BYTES <= bytes; i += WORD_BYTES) {
        uint64_t found;
        memcpy(&found, data + i, WORD_BYTES);
        if (found != word)
            break;
        word += WORD_STEP;
    }
    while (i < bytes && data[i] == byte_at(seed, offset + i))
        i++;
    return i;
}
