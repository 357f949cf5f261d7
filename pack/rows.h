/*
 * The inner loop of packing (docs/packing.md). A row of 128 bf16 values becomes 192 bytes:
 *
 *     128 bytes   the values' low bytes
 *      64 bytes   codes for their high bytes: value j's in the low half, and value j + 64's above
 * it
 *
 * A high byte is a sign and a *magnitude*, the exponent's upper seven bits. The code 0 is the byte
 * 0. The codes 1 to 14 are seven magnitudes from a base up, each with either sign. 15 is an
 * *escape*: the high byte is the next of a separate list.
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
#define SIGN_BIT 0x80
#define CODED_MAGNITUDES 7
#define BASE_MAX (SIGN_BIT - CODED_MAGNITUDES)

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
static inline uint8_t *escape_at(const struct row_state *state, uint32_t index)
{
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
