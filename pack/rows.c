/* Packs and unpacks rows on any processor. The loops over a row suit a compiler's vectorizer. */
#include "pack/rows.h"

#include <string.h>

#define HALF_ROW (ROW_VALUES / 2)

static uint32_t sum_words(const uint16_t values[ROW_VALUES])
{
    uint32_t words[ROW_VALUES / 2];
    uint32_t sum = 0;
    memcpy(words, values, sizeof words);
    for (size_t i = 0; i < ROW_VALUES / 2; i++)
        sum += words[i];
    return sum;
}

/* ROW_VALUES if there is none from `first` on. */
static size_t find_escape(const uint8_t codes[ROW_VALUES], size_t first)
{
    const uint8_t *found = memchr(codes + first, CODE_ESCAPE, ROW_VALUES - first);
    return found ? (size_t)(found - codes) : ROW_VALUES;
}

static void pack_row(struct row_state *state, uint8_t *restrict to, const uint8_t *from)
{
    uint16_t values[ROW_VALUES];
    uint8_t codes[ROW_VALUES];
    uint8_t base = state->base;
    memcpy(values, from, sizeof values);
    state->sum += sum_words(values);
    for (size_t i = 0; i < ROW_VALUES; i++) {
        uint8_t high = (uint8_t)(values[i] >> 8);
        uint8_t step = (uint8_t)(2 * (high - base) + (high >> 7));
        uint8_t code = step < 2 * CODED_MAGNITUDES ? (uint8_t)(step + 1) : CODE_ESCAPE;
        codes[i] = high == 0 ? 0 : code;
        to[i] = (uint8_t)values[i];
    }
    for (size_t i = 0; i < HALF_ROW; i++)
        to[ROW_VALUES + i] = (uint8_t)(codes[i] | codes[HALF_ROW + i] << 4);
    for (size_t i = find_escape(codes, 0); i < ROW_VALUES; i = find_escape(codes, i + 1))
        *escape_at(state, state->escape_count++) = (uint8_t)(values[i] >> 8);
}

static void unpack_row(struct row_state *state, uint8_t *to, const uint8_t *from)
{
    uint16_t values[ROW_VALUES];
    uint8_t codes[ROW_VALUES];
    uint8_t highs[ROW_VALUES];
    uint8_t base = state->base;
    for (size_t i = 0; i < HALF_ROW; i++) {
        codes[i] = from[ROW_VALUES + i] & 15;
        codes[HALF_ROW + i] = from[ROW_VALUES + i] >> 4;
    }
    for (size_t i = 0; i < ROW_VALUES; i++) {
        uint8_t step = (uint8_t)(codes[i] - 1);
        uint8_t high = (uint8_t)(step << 7 | (base + (step >> 1)));
        highs[i] = codes[i] == 0 ? 0 : high;
    }
    for (size_t i = find_escape(codes, 0); i < ROW_VALUES; i = find_escape(codes, i + 1))
        highs[i] = *escape_at(state, state->escape_count++);
    for (size_t i = 0; i < ROW_VALUES; i++)
        values[i] = (uint16_t)(highs[i] << 8 | from[i]);
    state->sum += sum_words(values);
    memcpy(to, values, sizeof values);
}

static void pack_rows(struct row_state *state, uint8_t *to, const uint8_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pack_row(state, to + i * ROW_PACKED_BYTES, from + i * ROW_PLAIN_BYTES);
}

static void unpack_rows(struct row_state *state, uint8_t *to, const uint8_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        unpack_row(state, to + i * ROW_PLAIN_BYTES, from + i * ROW_PACKED_BYTES);
}

const struct row_codec PORTABLE_ROW_CODEC = {.pack = pack_rows, .unpack = unpack_rows};
