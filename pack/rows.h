/*
 * The inner loop of packing (docs/packing.md). A row of 128 bf16 values becomes 192 bytes:
 *
 *     128 bytes   value j's mantissa and sign, as mmmmmmms
 *      64 bytes   the codes of the exponents: value j's in the low half, and value j + 64's above
 * it
 *
 * The code 0 is the exponent 0, the codes 1 to 14 are that much above a base, and 15 is an
 * *escape*: the exponent is the next byte of a separate list.
 */
#ifndef CAIRN_PACK_ROWS_H
#define CAIRN_PACK_ROWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ROW_VALUES ((size_t)128)
#define ROW_PLAIN_BYTES (2 * ROW_VALUES)
#define ROW_PACKED_BYTES (ROW_VALUES + ROW_VALUES / 2)
#define CODE_ESCAPE 15
#define CODED_EXPONENTS 14
#define BASE_MAX (UINT8_MAX - CODED_EXPONENTS)

/* What the rows of one chunk share. */
struct row_state {
    uint8_t base;
    bool bypass_cache; /* stream_copy_fence() must follow */
    uint8_t *escapes;  /* has `escapes_max` + 1 bytes */
    uint32_t escapes_max;
    uint32_t escape_count; /* so far; it goes on beyond `escapes_max` */
    uint32_t sum;          /* of the plain 32-bit words so far */
};

/* Escapes beyond the list all share its spare byte, so that no input leads outside it. */
static inline uint8_t *next_escape(struct row_state *state)
{
    uint32_t index = state->escape_count++;
    return &state->escapes[index < state->escapes_max ? index : state->escapes_max];
}

typedef void rows_fn(struct row_state *state, uint8_t *to, const uint8_t *from, size_t count);

/* All codecs give the same bytes. */
struct row_codec {
    rows_fn *pack;
    rows_fn *unpack;
};

extern const struct row_codec PORTABLE_ROW_CODEC;
/* NULL if this processor lacks AVX2. */
const struct row_codec *avx2_row_codec(void);

#endif
