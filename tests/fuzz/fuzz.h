/* A parser under test. It runs under libFuzzer, or under mutate.c where clang is not used. */
#ifndef CAIRN_TESTS_FUZZ_H
#define CAIRN_TESTS_FUZZ_H

#include "base/bytes.h"

#include <assert.h>

/* Aborts if the parser breaks a promise. Returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static inline bool lies_within(struct slice part, struct slice whole)
{
    return part.bytes == 0 ||
           (part.data >= whole.data && part.data + part.bytes <= whole.data + whole.bytes);
}

#endif
