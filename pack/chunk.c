/* Plans, packs and unpacks one chunk. */
#include "pack/chunk.h"

#include "pack/rows.h"

#define SAMPLE_RUNS 32
#define SAMPLE_RUN_VALUES ((size_t)16)
#define SAMPLE_RUN_BYTES (2 * SAMPLE_RUN_VALUES)
/* Beyond twice the sample's share of escapes, one value in this many may be one. In SmolLM2's
 * cache one in 340 is, and one in 67 in the worst chunk. */
#define SPARE_ESCAPE_SHARE 64
#define COUNTING_ROWS 32

struct footer_end {
    uint32_t sum;
    uint16_t escape_count;
    uint8_t base;
    uint8_t zero;
};

_Static_assert(sizeof(struct footer_end) == 8, "it is copied as it lies");

static const struct row_codec *row_codec(void)
{
    const struct row_codec *avx2 = avx2_row_codec();
    return avx2 ? avx2 : &PORTABLE_ROW_CODEC;
}

static uint32_t rows_bytes(uint32_t plain_bytes)
{
    return (uint32_t)(round_up(plain_bytes, ROW_PLAIN_BYTES) / ROW_PLAIN_BYTES * ROW_PACKED_BYTES);
}

bool chunk_size_is_valid(uint32_t plain_bytes, uint32_t stored_bytes)
{
    uint32_t rows = rows_bytes(plain_bytes);
    return stored_bytes == plain_bytes ||
           (stored_bytes < plain_bytes && stored_bytes % PACK_ALIGN_BYTES == 0 &&
            stored_bytes > rows && stored_bytes - rows <= FOOTER_BYTES_MAX);
}

/* ---- Rows in ranges of memory ---- */

/* A row that is short or lies in several ranges goes through the stack, padded with zeros. */
static void code_split_row(struct row_state *state, struct cursor *plain, struct cursor *stored,
                           size_t plain_bytes, bool packs)
{
    uint8_t values[ROW_PLAIN_BYTES] = {0};
    uint8_t row[ROW_PACKED_BYTES];
    bool bypass_cache = state->bypass_cache;
    state->bypass_cache = false;
    if (packs) {
        cursor_read(plain, values, plain_bytes);
        row_codec()->pack(state, row, values, 1);
        cursor_write(stored, row, sizeof row);
    } else {
        cursor_read(stored, row, sizeof row);
        row_codec()->unpack(state, values, row, 1);
        cursor_write(plain, values, plain_bytes);
    }
    state->bypass_cache = bypass_cache;
}

static void code_rows(struct row_state *state, struct cursor *plain, struct cursor *stored,
                      size_t plain_bytes, bool packs)
{
    const struct row_codec *codec = row_codec();
    while (plain_bytes > 0) {
        struct iovec values = cursor_seek(plain);
        struct iovec rows = cursor_seek(stored);
        size_t count = MIN(MIN(plain_bytes, values.iov_len) / ROW_PLAIN_BYTES,
                           rows.iov_len / ROW_PACKED_BYTES);
        if (count == 0)
            code_split_row(state, plain, stored, MIN(plain_bytes, ROW_PLAIN_BYTES), packs);
        else if (packs)
            codec->pack(state, rows.iov_base, values.iov_base, count);
        else
            codec->unpack(state, values.iov_base, rows.iov_base, count);
        plain->offset += count * ROW_PLAIN_BYTES;
        stored->offset += count * ROW_PACKED_BYTES;
        plain_bytes -= MIN(plain_bytes, MAX(count, 1) * ROW_PLAIN_BYTES);
    }
}

/* ---- Planning ---- */

/* Counts the high bytes in a run from each part of the chunk, and returns how many it has seen. The
 * runs' places vary, so that they do not all fall on the same channels of a head. */
static uint32_t sample_high_bytes(struct cursor plain, uint32_t plain_bytes, uint16_t counts[256])
{
    uint16_t values[SAMPLE_RUNS * SAMPLE_RUN_VALUES];
    size_t runs = MIN(SAMPLE_RUNS, plain_bytes / SAMPLE_RUN_BYTES);
    size_t part_runs = plain_bytes / SAMPLE_RUN_BYTES / MAX(runs, 1);
    for (size_t i = 0; i < runs; i++) {
        uint64_t fraction = (uint32_t)(i * i * UINT32_C(0x9e3779b9));
        size_t skipped_runs = fraction * part_runs >> 32;
        plain.offset += skipped_runs * SAMPLE_RUN_BYTES;
        struct iovec rest = cursor_seek(&plain);
        struct cursor run = plain;
        /* A copy of a constant size is inline, so the cache misses of all runs overlap. */
        if (rest.iov_len >= SAMPLE_RUN_BYTES)
            memcpy(&values[i * SAMPLE_RUN_VALUES], rest.iov_base, SAMPLE_RUN_BYTES);
        else
            cursor_read(&run, &values[i * SAMPLE_RUN_VALUES], SAMPLE_RUN_BYTES);
        plain.offset += (part_runs - skipped_runs) * SAMPLE_RUN_BYTES;
    }
    for (size_t i = 0; i < runs * SAMPLE_RUN_VALUES; i++)
        counts[values[i] >> 8]++;
    return (uint32_t)(runs * SAMPLE_RUN_VALUES);
}

/* The base that gives the most values a code. Of neighbours that tie, it takes the middle one. */
static uint8_t choose_base(const uint16_t counts[256], uint32_t *coded_count)
{
    uint32_t most = 0;
    unsigned first = 1;
    unsigned last = 1;
    uint32_t coded = 0;
    for (unsigned magnitude = 1; magnitude < CODED_MAGNITUDES; magnitude++)
        coded += counts[magnitude] + counts[SIGN_BIT + magnitude];
    for (unsigned base = 1; base <= BASE_MAX; base++) {
        unsigned top = base + CODED_MAGNITUDES - 1;
        coded += counts[top] + counts[SIGN_BIT + top];
        if (coded > most)
            first = last = base;
        else if (coded == most && last + 1 == base)
            last = base;
        most = MAX(most, coded);
        coded -= counts[base] + counts[SIGN_BIT + base];
    }
    *coded_count = counts[0] + most;
    return (uint8_t)((first + last + 1) / 2);
}

static uint32_t count_escapes(struct cursor plain, uint32_t plain_bytes, uint8_t base)
{
    uint8_t rows[COUNTING_ROWS * ROW_PACKED_BYTES];
    struct row_state state = {.base = base, .escapes = &(uint8_t){0}};
    for (size_t at = 0; at < plain_bytes; at += COUNTING_ROWS * ROW_PLAIN_BYTES)
        code_rows(&state, &plain, &CURSOR_OVER(rows, sizeof rows),
                  MIN(plain_bytes - at, COUNTING_ROWS * ROW_PLAIN_BYTES), true);
    return state.escape_count;
}

uint32_t chunk_size_with_escapes(uint32_t plain_bytes, uint32_t escapes)
{
    uint32_t bytes = rows_bytes(plain_bytes) +
                     (uint32_t)round_up(escapes + sizeof(struct footer_end), PACK_ALIGN_BYTES);
    return chunk_size_is_valid(plain_bytes, bytes) ? bytes : plain_bytes;
}

struct chunk_plan chunk_make_plan(struct cursor plain, uint32_t plain_bytes, bool is_exact)
{
    uint16_t counts[256] = {0};
    uint32_t coded;
    uint32_t sampled = sample_high_bytes(plain, plain_bytes, counts);
    uint8_t base = choose_base(counts, &coded);
    uint32_t values = plain_bytes / 2;
    uint32_t expected = values * (sampled - coded) / MAX(sampled, 1);
    /* What plainly does not pack is not worth counting. */
    uint32_t escapes = is_exact && chunk_size_with_escapes(plain_bytes, expected) < plain_bytes
                           ? count_escapes(plain, plain_bytes, base)
                           : 2 * expected + values / SPARE_ESCAPE_SHARE;
    return (struct chunk_plan){.stored_bytes = chunk_size_with_escapes(plain_bytes, escapes),
                               .base = base};
}

/* ---- Packing and unpacking ---- */

bool chunk_pack(struct chunk chunk, bool bypass_cache)
{
    if (chunk.plan.stored_bytes == chunk.plain_bytes) {
        cursor_copy(&chunk.stored, &chunk.plain, chunk.plain_bytes, bypass_cache);
        return true;
    }
    uint8_t footer[FOOTER_BYTES_MAX];
    uint32_t footer_bytes = chunk.plan.stored_bytes - rows_bytes(chunk.plain_bytes);
    struct row_state state = {.base = chunk.plan.base,
                              .bypass_cache = bypass_cache,
                              .escapes = memset(footer, 0, footer_bytes),
                              .escapes_max = footer_bytes - sizeof(struct footer_end)};
    code_rows(&state, &chunk.plain, &chunk.stored, chunk.plain_bytes, true);
    struct footer_end end = {
        .sum = state.sum, .escape_count = (uint16_t)state.escape_count, .base = state.base};
    memcpy(footer + state.escapes_max, &end, sizeof end);
    cursor_copy(&chunk.stored, &CURSOR_OVER(footer, footer_bytes), footer_bytes, bypass_cache);
    return state.escape_count <= state.escapes_max;
}

bool chunk_unpack(struct chunk chunk, bool bypass_cache)
{
    if (chunk.plan.stored_bytes == chunk.plain_bytes) {
        cursor_copy(&chunk.plain, &chunk.stored, chunk.plain_bytes, bypass_cache);
        return true;
    }
    /* Only this copy of the footer is trusted. The rows' bytes decide no address or length. */
    uint8_t footer[FOOTER_BYTES_MAX];
    uint32_t footer_bytes = chunk.plan.stored_bytes - rows_bytes(chunk.plain_bytes);
    struct cursor footer_start = cursor_after(chunk.stored, rows_bytes(chunk.plain_bytes));
    struct footer_end end;
    cursor_read(&footer_start, footer, footer_bytes);
    memcpy(&end, footer + footer_bytes - sizeof end, sizeof end);
    if (end.escape_count > footer_bytes - sizeof end || end.base > BASE_MAX || end.zero != 0)
        return false;
    struct row_state state = {.base = end.base,
                              .bypass_cache = bypass_cache,
                              .escapes = footer,
                              .escapes_max = end.escape_count};
    code_rows(&state, &chunk.plain, &chunk.stored, chunk.plain_bytes, false);
    return state.escape_count == end.escape_count && state.sum == end.sum;
}
