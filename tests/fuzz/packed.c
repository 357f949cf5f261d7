/* A u32 plain size, and a packed object. Whatever the bytes are, unpacking stays within its buffers
 * and the codecs and the GPU's kernel agree. Taken as plain data, they survive a round trip. */
#include "pack/rows.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/kernel_chunks.h"
#include "tests/support/pack_passes.h"

static void unpack(struct slice packed, size_t plain_bytes)
{
    uint8_t *whole = malloc(plain_bytes);
    struct pass_subject cut = {.plain = malloc(plain_bytes),
                               .plain_bytes = plain_bytes,
                               .stored = (uint8_t *)packed.data,
                               .packed_bytes = (uint32_t)packed.bytes,
                               .step = 200 + packed.data[packed.bytes / 2]};
    bool is_sound = unpack_object((struct iovec){whole, plain_bytes}, packed.data, cut.packed_bytes,
                                  &(struct error){{0}}) == CAIRN_OK;
    assert(run_passes(&cut, PASS_UNPACK) == is_sound);
    assert(!is_sound || memcmp(whole, cut.plain, plain_bytes) == 0);
    free(whole);
    free(cut.plain);
}

/* Takes what follows the shortest header as one coded chunk. */
static void compare_with_kernel(struct slice packed, uint32_t plain_bytes)
{
    uint32_t stored_bytes = (uint32_t)packed.bytes - PACK_ALIGN_BYTES;
    if (packed.bytes > PACK_ALIGN_BYTES && plain_bytes <= CHUNK_PLAIN_BYTES &&
        chunk_size_is_valid(plain_bytes, stored_bytes))
        assert(unpack_both_ways(packed.data + PACK_ALIGN_BYTES, stored_bytes, plain_bytes, 1) !=
               DECODERS_DISAGREE);
}

static void compare_codecs(struct slice input)
{
    uint8_t values[2][ROW_PLAIN_BYTES];
    if (!avx2_row_codec() || input.bytes < ROW_PACKED_BYTES)
        return;
    struct row_state portable = {.base = input.data[0] % (BASE_MAX + 1),
                                 .escapes = (uint8_t *)input.data,
                                 .escapes_max = input.data[1] % ROW_PACKED_BYTES};
    struct row_state avx2 = portable;
    const uint8_t *row = input.data + input.bytes - ROW_PACKED_BYTES;
    PORTABLE_ROW_CODEC.unpack(&portable, values[0], row, 1);
    avx2_row_codec()->unpack(&avx2, values[1], row, 1);
    assert(memcmp(values[0], values[1], ROW_PLAIN_BYTES) == 0 && portable.sum == avx2.sum &&
           portable.escape_count == avx2.escape_count);
}

static void round_trip(struct slice plain)
{
    struct pass_subject subject = {.plain = (uint8_t *)plain.data,
                                   .plain_bytes = plain.bytes,
                                   .stored = malloc(plain.bytes),
                                   .step = 200 + 4 * (size_t)plain.data[0]};
    assert(run_passes(&subject, PASS_PLAN_BY_SAMPLE) || run_passes(&subject, PASS_PLAN_EXACTLY));
    subject.plain = malloc(plain.bytes);
    assert(run_passes(&subject, PASS_UNPACK));
    assert(memcmp(subject.plain, plain.data, plain.bytes) == 0);
    free(subject.plain);
    free(subject.stored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct reader in = reader_of((struct slice){data, bytes});
    size_t plain_bytes = read_u32(&in) % (4 * CHUNK_PLAIN_BYTES);
    struct slice rest = read_raw(&in, in.left);
    if (in.failed || rest.bytes == 0)
        return 0;
    if (rest.bytes < plain_bytes) {
        unpack(rest, plain_bytes);
        compare_with_kernel(rest, (uint32_t)plain_bytes);
    }
    compare_codecs(rest);
    round_trip(rest);
    return 0;
}
