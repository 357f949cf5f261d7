/*
 * An object's contents as a function of its key and the offset, so that any run can check what any
 * other stored. No two 8-byte words of an object are equal.
 */
#ifndef CAIRN_TOOLS_BENCH_PATTERN_H
#define CAIRN_TOOLS_BENCH_PATTERN_H

#include "base/bytes.h"
#include "keys/layout.h"

struct pattern {
    uint64_t seed;
    bool is_packable; /* its bf16 values have few exponents, as a model's do, so words may repeat */
};

struct pattern pattern_of(const struct layout *layout, uint32_t group, uint32_t shard,
                          struct slice hash);

/* `offset` is where `data` lies within the object. Any alignment and size. */
void pattern_fill(struct pattern pattern, uint64_t offset, uint8_t *data, size_t bytes);
/* How many bytes are right before the first wrong one. */
size_t pattern_match(struct pattern pattern, uint64_t offset, const uint8_t *data, size_t bytes);

#endif
