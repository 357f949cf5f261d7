/* The format of packed objects, its two codecs, and what damage does to it. */
#include "pack/rows.h"
#include "tests/support/pack_passes.h"
#include "tests/unit/unit.h"

#include <pthread.h>

#define GUARD_BYTES ((size_t)64)

/* Values over fourteen exponents, of which one in `odds` is any 16 bits instead. */
static uint8_t *values_create(size_t bytes, uint32_t odds)
{
    uint8_t *data = malloc(bytes);
    for (size_t i = 0; i < bytes; i++) {
        uint32_t byte = random_below(256);
        data[i] = (uint8_t)(i % 2 == 0 || one_in(odds) ? byte : (byte & 0x80) + 0x3a + byte % 7);
    }
    return data;
}

static struct pass_subject pack(uint8_t *plain, size_t bytes, size_t step)
{
    struct pass_subject subject = {
        .plain = plain, .plain_bytes = bytes, .stored = malloc(bytes), .step = step};
    REQUIRE(run_passes(&subject, PASS_PLAN_BY_SAMPLE) || run_passes(&subject, PASS_PLAN_EXACTLY));
    return subject;
}

static void subject_free(struct pass_subject subject)
{
    free(subject.plain);
    free(subject.stored);
}

enum outcome { RIGHT_BYTES, REFUSED, WRONG_BYTES };

/* Into memory between guards. `shift` varies its alignment. */
static enum outcome unpack(struct pass_subject subject, size_t shift)
{
    static const uint8_t ZEROS[GUARD_BYTES];
    const uint8_t *expected = subject.plain;
    uint8_t *memory = calloc(1, subject.plain_bytes + shift + 2 * GUARD_BYTES);
    subject.plain = memory + GUARD_BYTES + shift;
    bool is_sound = run_passes(&subject, PASS_UNPACK);
    REQUIRE(memcmp(subject.plain - GUARD_BYTES, ZEROS, GUARD_BYTES) == 0);
    REQUIRE(memcmp(subject.plain + subject.plain_bytes, ZEROS, GUARD_BYTES) == 0);
    bool is_right = memcmp(subject.plain, expected, subject.plain_bytes) == 0;
    free(memory);
    return !is_sound ? REFUSED : is_right ? RIGHT_BYTES : WRONG_BYTES;
}

/* The rest of the bytes must all be `filler`. */
static void assert_part(const uint8_t *part, size_t bytes, const char *start_hex, uint8_t filler)
{
    size_t start_bytes = strlen(start_hex) / 2;
    assert_hex((struct slice){part, start_bytes}, start_hex);
    for (size_t i = start_bytes; i < bytes; i++)
        ck_assert_uint_eq(part[i], filler);
}

TEST(the_format_is_pinned)
{
    uint16_t values[3 * ROW_VALUES];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = 0x3f80;
    values[0] = 0xbf81;
    values[1] = 0;
    values[2] = 0x7fc1;  /* a NaN */
    values[65] = 0x8001; /* a denormal */
    values[130] = 0x4000;
    struct pass_subject subject = pack((uint8_t *)values, sizeof values - 1, MIB);
    const uint8_t *packed = subject.stored;
    ck_assert_uint_eq(subject.packed_bytes, 704);
    assert_part(packed, 64, "43504b01c0020000", 0);
    assert_part(packed + 64, 65, "8100c1", 0x80);
    assert_part(packed + 129, 63, "01", 0x80);
    assert_part(packed + 192, 64, "56f05f", 0x55);
    assert_part(packed + 256, 128, "808000", 0x80);
    assert_part(packed + 384, 64, "555557", 0x55);
    assert_part(packed + 448, 128, "80", 0x80);
    assert_part(packed + 576, 63, "55", 0x55);
    assert_part(packed + 639, 57, "057f80", 0);
    assert_part(packed + 696, 8, "c260316202003d00", 0);
    ck_assert_int_eq(unpack(subject, 0), RIGHT_BYTES);
    free(subject.stored);
}

TEST_ROUNDS(both_codecs_give_the_same_bytes_and_every_value_back, 4)
{
    enum { VALUES = 65536, ROWS = VALUES / ROW_VALUES };
    static uint16_t values[VALUES], again[VALUES];
    static uint8_t rows[2][ROWS * ROW_PACKED_BYTES], escapes[2][VALUES + 1];
    const struct row_codec *codecs[] = {&PORTABLE_ROW_CODEC, avx2_row_codec()};
    uint8_t *usual = values_create(sizeof values, 100);
    for (uint32_t i = 0; i < VALUES; i++)
        values[i] = (uint16_t)(i * 40503);
    if (round == 3)
        memcpy(values, usual, sizeof values);
    for (size_t i = 0; i < COUNT_OF(codecs) && codecs[i]; i++) {
        struct row_state packing = {.base = (uint8_t[]){0, 1, BASE_MAX, 0x3a}[round],
                                    .escapes = escapes[i],
                                    .escapes_max = VALUES};
        struct row_state unpacking = packing;
        codecs[i]->pack(&packing, rows[i], (uint8_t *)values, ROWS);
        REQUIRE(memcmp(rows[i], rows[0], sizeof rows[0]) == 0);
        REQUIRE(memcmp(escapes[i], escapes[0], sizeof escapes[0]) == 0);
        memset(again, 0, sizeof again);
        codecs[i]->unpack(&unpacking, (uint8_t *)again, rows[i], ROWS);
        REQUIRE(memcmp(again, values, sizeof values) == 0);
        REQUIRE(packing.sum == unpacking.sum && packing.escape_count == unpacking.escape_count);
    }
    free(usual);
}

TEST(ranges_and_alignment_change_no_byte)
{
    static const size_t SIZES[] = {1, 256, 513, 4097, CHUNK_PLAIN_BYTES + 1, 300001};
    static const size_t STEPS[] = {7, 256, 4096, 100003};
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        struct pass_subject whole = pack(values_create(SIZES[i], 200), SIZES[i], MIB);
        REQUIRE((whole.packed_bytes > 0) == (SIZES[i] > 4000));
        for (size_t k = 0; k < COUNT_OF(STEPS); k++) {
            struct pass_subject cut = pack(whole.plain, SIZES[i], STEPS[k]);
            REQUIRE(cut.packed_bytes == whole.packed_bytes);
            REQUIRE(memcmp(cut.stored, whole.stored, cut.packed_bytes) == 0);
            REQUIRE(unpack(cut, 0) == RIGHT_BYTES && unpack(cut, 1 + k) == RIGHT_BYTES);
            free(cut.stored);
        }
        subject_free(whole);
    }
}

TEST(random_bytes_take_their_plain_size_and_no_more)
{
    size_t bytes = CHUNK_PLAIN_BYTES + 4 * KIB;
    struct pass_subject subject = pack(values_create(bytes, 1), bytes, MIB);
    REQUIRE(subject.packed_bytes == 0 && memcmp(subject.stored, subject.plain, bytes) == 0);
    subject_free(subject);
}

TEST(no_flipped_bit_and_no_wrong_size_gives_wrong_bytes)
{
    struct pass_subject subject = pack(values_create(2 * KIB, 100), 2 * KIB, 1000);
    uint32_t packed_bytes = subject.packed_bytes;
    size_t refused = 0;
    for (size_t bit = 0; bit < 8 * (size_t)packed_bytes; bit++) {
        subject.stored[bit / 8] ^= 1 << bit % 8;
        enum outcome outcome = unpack(subject, 0);
        REQUIRE(outcome != WRONG_BYTES);
        refused += outcome == REFUSED;
        subject.stored[bit / 8] ^= 1 << bit % 8;
    }
    /* Only the padding may change unnoticed. */
    ck_assert_uint_gt(refused, 8 * (packed_bytes - 2 * (size_t)PACK_ALIGN_BYTES));
    for (subject.packed_bytes = 1; subject.packed_bytes < 2 * KIB; subject.packed_bytes++)
        REQUIRE(unpack(subject, 0) ==
                (subject.packed_bytes == packed_bytes ? RIGHT_BYTES : REFUSED));
    subject_free(subject);
}

#ifndef __SANITIZE_THREAD__
static atomic_bool is_scribbling = true;

/* The race is the point: another process may write to the pool while an object is unpacked. */
static void *scribble(void *argument)
{
    const struct pass_subject *subject = argument;
    for (size_t i = 0; is_scribbling; i++) {
        size_t place = i % 4 == 0 ? i / 4 % 8 : subject->packed_bytes - 1 - i * 37 % 300;
        volatile uint8_t *byte = subject->stored + place;
        uint8_t original = *byte;
        *byte = UINT8_MAX;
        *byte = original;
    }
    return NULL;
}

TEST(bytes_that_change_under_the_decoder_lead_nowhere_outside_the_buffers)
{
    struct pass_subject subject = pack(values_create(4 * KIB, 100), 4 * KIB, 1000);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, scribble, &subject) == 0);
    for (int i = 0; i < 20000; i++)
        unpack(subject, 0);
    is_scribbling = false;
    pthread_join(thread, NULL);
    REQUIRE(unpack(subject, 0) == RIGHT_BYTES);
    subject_free(subject);
}
#endif
