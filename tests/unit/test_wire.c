/* The wire format. The golden bytes follow docs/protocol.md. */
#include "base/text.h"
#include "tests/unit/unit.h"
#include "wire/named_pins.h"
#include "wire/replies.h"
#include "wire/requests.h"

#define HASH (const uint8_t *)"\x01\x02\x03\x04\x05\x06\x07\x08"
#define HASH_HEX " 0102030405060708 "
#define LAYOUT_HEX "f1000000000000000000000000000000 "
#define CHAIN_HEX " 08 01000000" HASH_HEX
#define BATCH_HEX " 01" CHAIN_HEX "01000000 02000000 03000000 10000000 "

static const struct request_body BODY = {
    .version = 1,
    .nonce = {{0xa1}},
    .proof = {{0xb2}},
    .features = 2,
    .transport = TRANSPORT_MAPPED,
    .mapping = 4,
    .fingerprint = {{0xf1}},
    .flags = 5,
    .hold_ms = 6,
    .wait_ms = 7,
    .limit_tokens = -2,
    .hold = 9,
    .start_sequence = 10,
    .ticket = 11,
    .cursor = 12,
    .tokens = 13,
    .id = 14,
    .scope = CAIRN_SCOPE_FROM,
    .hash = {(const uint8_t *)"boundary", 8},
    .layout_json = {(const uint8_t *)"{}", 2},
    .chain = {HASH, 8, 1},
    .batch = {true, {HASH, 8, 1}, 1, (struct batch_entry[]){{2, 3, 16, 0, {HASH, 8}, 0x99}}},
    .sizes = (struct cairn_shard_size[]){{1, 2, 3}},
    .size_count = 1,
    .segments = (struct remote_segment[]){{4, 5, 6}},
    .segment_count = 1,
};

#define ZEROS_31_HEX "00000000000000000000000000000000000000000000000000000000000000"
#define SCOPE_HEX (LAYOUT_HEX "05000000 01000000 08 626f756e64617279")

/* In the order of the operations' numbers, from 1. */
static const char *const REQUESTS[] = {
    "434149524e4b560a 01000000 0200000000000000",
    "",
    "",
    "02000000 0400000000000000",
    "02000000 7b7d 01000000 01000000 02000000 0300000000000000",
    (LAYOUT_HEX "05000000 06000000 feffffffffffffff" CHAIN_HEX),
    (LAYOUT_HEX "0900000000000000"),
    (LAYOUT_HEX "06000000" BATCH_HEX),
    (LAYOUT_HEX BATCH_HEX),
    (LAYOUT_HEX BATCH_HEX),
    (LAYOUT_HEX BATCH_HEX),
    LAYOUT_HEX,
    LAYOUT_HEX,
    (LAYOUT_HEX "05000000 07000000" BATCH_HEX "9900000000000000"),
    (LAYOUT_HEX "05000000 07000000 0a00000000000000" BATCH_HEX "9900000000000000"),
    "0b00000000000000 01000000 0400000000000000 0500000000000000 06000000",
    "0b00000000000000",
    "",
    "0c00000000000000",
    (LAYOUT_HEX "0c00000000000000"),
    "0b00000000000000 01000000 0400000000000000 0500000000000000 06000000",
    (LAYOUT_HEX "0d000000 feffffffffffffff" CHAIN_HEX),
    (LAYOUT_HEX BATCH_HEX),
    "0e00000000000000",
    ("0e00000000000000 a1" ZEROS_31_HEX "b2" ZEROS_31_HEX),
    "",
    "",
    ("02000000 7b7d feffffffffffffff" CHAIN_HEX),
    (LAYOUT_HEX "0c00000000000000"),
    SCOPE_HEX,
    SCOPE_HEX,
    SCOPE_HEX,
    "",
    ("05000000 0e00000000000000" LAYOUT_HEX),
    (LAYOUT_HEX "0e00000000000000 0c00000000000000"),
    (LAYOUT_HEX "0e00000000000000 0c00000000000000"),
};

/* Parses a copy of just that size, so that a sanitizer sees any read past it. What parses must be
 * written back the same. */
static bool parses(enum op op, const uint8_t *data, size_t bytes, bool must_round_trip)
{
    uint8_t *copy = malloc(MAX(bytes, 1));
    REQUIRE(copy);
    if (bytes > 0)
        memcpy(copy, data, bytes);
    struct request_body body;
    bool parsed = request_body_parse(&body, op, (struct slice){copy, bytes});
    if (parsed && must_round_trip && bytes > 0) {
        struct writer out = {0};
        request_body_write(&out, op, &body);
        REQUIRE(out.bytes == bytes && memcmp(out.data, data, bytes) == 0);
        writer_free(&out);
    }
    request_body_free(&body);
    free(copy);
    return parsed;
}

TEST_ROUNDS(a_request_is_pinned_and_parses_only_whole, COUNT_OF(REQUESTS))
{
    enum op op = round + 1;
    struct writer out = {0};
    ck_assert(op_is_known(op));
    request_body_write(&out, op, &BODY);
    assert_hex(writer_slice(&out), REQUESTS[round]);
    ck_assert(parses(op, out.data, out.bytes, true));
    for (size_t bytes = 0; bytes < out.bytes; bytes++)
        REQUIRE(!parses(op, out.data, bytes, false));
    write_u8(&out, 0);
    ck_assert_int_eq(parses(op, out.data, out.bytes, false), op == OP_HELLO);
    writer_free(&out);
}

TEST_ROUNDS(a_request_of_a_drain_is_pinned, 3)
{
    static const char *const HEX[] = {
        "05000000 01000000" HASH_HEX, LAYOUT_HEX "0c00000000000000 08 626f756e64617279",
        LAYOUT_HEX "0e00000000000000 0c00000000000000 08 626f756e64617279"};
    struct request_body body = BODY;
    struct writer out = {0};
    body.member_ids = (struct slice){HASH, 8};
    request_body_write(&out, OP_DRAIN + round, &body);
    assert_hex(writer_slice(&out), HEX[round]);
    ck_assert(parses(OP_DRAIN + round, out.data, out.bytes, true));
    ck_assert(!parses(OP_DRAIN + round, out.data, out.bytes - 1, false));
    writer_free(&out);
}

TEST(a_put_has_one_origin_or_one_for_each_entry)
{
    struct cairn_origin origins[] = {{.tag = 0x21, .stored_at_s = 0x22}, {0}};
    struct request_body body = BODY;
    struct writer out = {0};
    body.flags = PUT_FLAG_ORIGINS;
    body.batch.origins = (struct slice){(uint8_t *)origins, sizeof *origins};
    request_body_write(&out, OP_PUT, &body);
    assert_hex(writer_slice(&out),
               LAYOUT_HEX "80000000 07000000 0a00000000000000" BATCH_HEX
                          "9900000000000000 01000000 2100000000000000 2200000000000000");
    ck_assert(parses(OP_PUT, out.data, out.bytes, true));
    for (size_t count = 0; count <= 2; count += 2) {
        out.bytes = 0;
        body.batch.origins.bytes = count * sizeof *origins;
        request_body_write(&out, OP_PUT, &body);
        ck_assert(!parses(OP_PUT, out.data, out.bytes, false));
    }
    writer_free(&out);
}

TEST(hot_forks_and_a_greetings_address_digest_are_pinned)
{
    struct request_body body = BODY;
    struct writer out = {0};
    body.hot_forks = (struct slice){(const uint8_t *)&(uint32_t){16}, sizeof(uint32_t)};
    request_body_write(&out, OP_HOT_FORKS, &body);
    assert_hex(writer_slice(&out), LAYOUT_HEX "04000000 10000000" CHAIN_HEX);
    ck_assert(parses(OP_HOT_FORKS, out.data, out.bytes, true));
    out.bytes = 0;
    write_hello_reply(&out, &(struct hello_reply){.reached_at = 7});
    assert_hex(writer_slice(&out),
               ZEROS_31_HEX "000000000000000000 0000000000000000 0700000000000000");
    writer_free(&out);
}

TEST(the_purges_of_a_tenant_are_pinned)
{
    struct request_body body = {.flags = SCOPE_FLAG_DRY_RUN,
                                .tags = {(uint8_t *)(uint64_t[]){0x21, 0}, 16}};
    struct writer out = {0};
    request_body_write(&out, OP_PURGE_TAGS, &body);
    assert_hex(writer_slice(&out), "04000000 02000000 2100000000000000 0000000000000000");
    ck_assert(parses(OP_PURGE_TAGS, out.data, out.bytes, true));
    ck_assert(!parses(OP_PURGE_TAGS, out.data, out.bytes - 1, false));
    out.bytes = 0;
    request_body_write(&out, OP_PURGE_TENANT, &body);
    assert_hex(writer_slice(&out), "04000000");
    writer_free(&out);
}

TEST(a_survey_has_flags_only_if_one_is_set)
{
#define SURVEY_HEX LAYOUT_HEX "06000000 0000 0000000000000000 feffffffffffffff" CHAIN_HEX
    struct request_body body = BODY;
    struct writer out = {0};
    body.flags = 0;
    request_body_write(&out, OP_SURVEY, &body);
    assert_hex(writer_slice(&out), SURVEY_HEX);
    ck_assert(parses(OP_SURVEY, out.data, out.bytes, true));
    out.bytes = 0;
    body.flags = LOOKUP_FLAG_EVERY_BOUNDARY;
    request_body_write(&out, OP_SURVEY, &body);
    assert_hex(writer_slice(&out), SURVEY_HEX "40000000");
    ck_assert(parses(OP_SURVEY, out.data, out.bytes, true));
    ck_assert(!parses(OP_SURVEY, out.data, out.bytes - 1, false));
    writer_free(&out);
}

TEST(a_removal_is_pinned)
{
    struct writer out = {0};
    write_removal(&out,
                  &(struct cairn_removal){
                      .group = 1, .shard = 2, .end_token = 3, .hash_bytes = 8, .hash = {0xab}});
    assert_hex(writer_slice(&out), "01000000 02000000 03000000 08 ab00000000000000");
    ck_assert_uint_eq(out.bytes, REMOVAL_BYTES_MIN);
    writer_free(&out);
}

TEST(the_fields_for_receipts_are_pinned)
{
    struct receipt receipt = {1, 2, 3};
    struct request_body body = {.version = 1,
                                .features = FEATURE_RECEIPTS,
                                .client_id = 7,
                                .fingerprint = BODY.fingerprint,
                                .has_receipts = true,
                                .receipts = {(uint8_t *)&receipt, sizeof receipt}};
    struct writer out = {0};
    request_body_write(&out, OP_HELLO, &body);
    assert_hex(writer_slice(&out), "434149524e4b560a 01000000 0100000000000000 0700000000000000");
    ck_assert(parses(OP_HELLO, out.data, out.bytes, true));
    out.bytes = 0;
    request_body_write(&out, OP_FLUSH, &body);
    assert_hex(writer_slice(&out),
               LAYOUT_HEX "01000000 0100000000000000 0200000000000000 0300000000000000");
    ck_assert(parses(OP_FLUSH, out.data, out.bytes, true));
    ck_assert(!parses(OP_FLUSH, out.data, out.bytes - 1, false));
    writer_free(&out);
}

TEST(names_and_request_ids_are_pinned)
{
    struct request_body body = {.version = 1,
                                .features = FEATURE_NAMES,
                                .client_name = {(const uint8_t *)"vllm", 4},
                                .engine_request = {(const uint8_t *)"id", 2},
                                .fingerprint = BODY.fingerprint,
                                .cursor = 5};
    struct writer out = {0};
    request_body_write(&out, OP_HELLO, &body);
    assert_hex(writer_slice(&out), "434149524e4b560a 01000000 0001000000000000 04000000 766c6c6d");
    ck_assert(parses(OP_HELLO, out.data, out.bytes, true));
    out.bytes = 0;
    request_body_write(&out, OP_FIND_REQUEST, &body);
    assert_hex(writer_slice(&out), "0500000000000000 02000000 6964");
    ck_assert(parses(OP_FIND_REQUEST, out.data, out.bytes, true));
    out.bytes = 0;
    request_body_write(&out, OP_LOOKUP, &body);
    assert_hex((struct slice){out.data + out.bytes - 6, 6}, "02000000 6964");
    ck_assert(parses(OP_LOOKUP, out.data, out.bytes, true));
    ck_assert(!parses(OP_LOOKUP, out.data, out.bytes - 1, false));
    writer_free(&out);
}

TEST(the_tenant_of_a_greeting_is_pinned)
{
    struct request_body body = {.version = 1,
                                .features = FEATURE_RECEIPTS | FEATURE_TENANT,
                                .client_id = 7,
                                .tenant = {(const uint8_t *)"red", 3}};
    struct writer out = {0};
    request_body_write(&out, OP_HELLO, &body);
    assert_hex(writer_slice(&out),
               "434149524e4b560a 01000000 2100000000000000 0700000000000000 03000000 726564");
    ck_assert(parses(OP_HELLO, out.data, out.bytes, true));
    ck_assert(!parses(OP_HELLO, out.data, out.bytes - 1, false));
    writer_free(&out);
}

TEST(the_fields_of_named_pins_are_pinned)
{
#define NAME_HEX "02000000 6162"
    struct request_body body = BODY;
    body.pin_name = (struct slice){(const uint8_t *)"ab", 2};
    body.flags = PIN_FLAG_NO_QUOTA;
    body.duration_s = 60;
    body.tokens = 32;
    body.cursor = 9;
    const char *const bodies[] = {
        [OP_SET_PIN] = (LAYOUT_HEX "00200000" NAME_HEX "3c000000 20000000" CHAIN_HEX),
        [OP_RENEW_PIN] = (LAYOUT_HEX "00200000" NAME_HEX "3c000000"),
        [OP_RELEASE_PIN] = (LAYOUT_HEX NAME_HEX),
        [OP_PINS] = (LAYOUT_HEX "0900000000000000"),
        [OP_FIND_PIN] = (LAYOUT_HEX NAME_HEX),
        [OP_MOVE_PIN] = (LAYOUT_HEX "0900000000000000" NAME_HEX "3c000000 20000000" CHAIN_HEX)};
    struct writer out = {0};
    for (enum op op = OP_SET_PIN; op < COUNT_OF(bodies); op++, out.bytes = 0) {
        if (!bodies[op])
            continue;
        request_body_write(&out, op, &body);
        assert_hex(writer_slice(&out), bodies[op]);
        ck_assert(parses(op, out.data, out.bytes, true));
        ck_assert(!parses(op, out.data, out.bytes - 1, false));
    }
    struct cairn_named_pin pin = {.name = "a",
                                  .tokens = 1,
                                  .remaining_s = 2,
                                  .expires_at_s = 3,
                                  .objects = 4,
                                  .bytes = 5,
                                  .hash_bytes = 8,
                                  .boundary_count = 1,
                                  .boundaries = {6}};
    write_named_pin(&out, &pin);
    assert_hex(writer_slice(&out),
               "3200 01000000 61 01000000 02000000 0300000000000000"
               "0400000000000000 0500000000000000 08 01000000 0600000000000000");
    ck_assert_uint_eq(out.bytes, NAMED_PIN_BYTES_MIN);
    writer_free(&out);
}

TEST(other_operations_are_unknown)
{
    ck_assert(!op_is_known(0) && !op_is_known(OP_PURGE_TENANT + 1) && !op_is_known(UINT16_MAX));
}

TEST(a_request_with_a_changed_byte_is_refused_or_means_just_that)
{
    random_seed(1);
    unsigned refused = 0;
    for (int i = 0; i < 20000; i++) {
        enum op op = 1 + random_below(COUNT_OF(REQUESTS));
        struct request_body body = BODY;
        body.batch.chained = one_in(2);
        struct writer out = {0};
        request_body_write(&out, op, &body);
        if (out.bytes > 0)
            out.data[random_below((uint32_t)out.bytes)] = (uint8_t)random_below(256);
        refused += !parses(op, out.data, out.bytes, true);
        writer_free(&out);
    }
    ck_assert_uint_gt(refused, 1000);
}

TEST(a_batch_of_bare_keys_is_pinned)
{
    struct batch batch = BODY.batch;
    batch.chained = false;
    struct writer out = {0};
    write_batch(&out, &batch, false);
    assert_hex(writer_slice(&out), "00 01000000 02000000 03000000 08" HASH_HEX);
    writer_free(&out);
}

TEST(a_hash_that_repeats_is_sent_once)
{
    struct batch_entry entries[] = {{2, 3, .hash = {HASH, 8}}, {2, 4, .hash = {HASH, 8}}};
    struct writer out = {0};
    write_batch(&out, &(struct batch){.count = 2, .entries = entries}, false);
    assert_hex(writer_slice(&out),
               "00 02000000 02000000 03000000 08" HASH_HEX "02000000 04000000 ff");
    struct reader in = reader_of(writer_slice(&out));
    struct batch parsed;
    read_batch(&in, &parsed, false);
    ck_assert(reader_done(&in) && entries_share_boundary(&parsed.entries[1], &entries[1]));
    free(parsed.entries);
    writer_free(&out);
}

static bool body_parses(enum op op, const struct request_body *body)
{
    struct writer out = {0};
    request_body_write(&out, op, body);
    bool parsed = parses(op, out.data, out.bytes, true);
    writer_free(&out);
    return parsed;
}

TEST_ROUNDS(counts_are_taken_up_to_their_limits, 2)
{
    static struct batch_entry entries[BATCH_OBJECTS_MAX + 1];
    static struct cairn_shard_size sizes[LAYOUT_SLOTS_MAX + 1];
    static uint8_t hashes[8 * (CHAIN_HASHES_MAX + 1)];
    struct request_body body = {.batch = {.count = BATCH_OBJECTS_MAX + round, .entries = entries},
                                .chain = {hashes, 8, CHAIN_HASHES_MAX + round},
                                .sizes = sizes,
                                .size_count = LAYOUT_SLOTS_MAX + round};
    ck_assert_int_eq(body_parses(OP_GET, &body), round == 0);
    ck_assert_int_eq(body_parses(OP_LOOKUP, &body), round == 0);
    ck_assert_int_eq(body_parses(OP_OPEN, &body), round == 0);
    body.chain = (struct cairn_chain){hashes, CAIRN_HASH_BYTES_MAX + round, 1};
    ck_assert_int_eq(body_parses(OP_LOOKUP, &body), round == 0);
}

TEST(a_frame_is_pinned_and_bounded)
{
    static const uint8_t ZEROS[4096];
    struct writer frame = {0};
    frame_begin(&frame);
    write_u8(&frame, 0xaa);
    ck_assert(frame_end(&frame, (struct frame_header){0, OP_PUT, CAIRN_FULL, 7, 8}));
    assert_hex(writer_slice(&frame), "01000000 0f00 0500 0700000000000000 0800000000000000 aa");
    frame_begin(&frame);
    for (size_t i = 0; i < FRAME_BODY_BYTES_MAX / sizeof ZEROS; i++)
        write_raw(&frame, ZEROS, sizeof ZEROS);
    ck_assert(frame_end(&frame, (struct frame_header){0}));
    write_u8(&frame, 0);
    ck_assert(!frame_end(&frame, (struct frame_header){0}));
    writer_free(&frame);
}

/* ---- Replies. Each function writes its sample, or with `in` what it reads there. ---- */

static uint8_t pool[64];

static void pass_hello(struct reader *in, struct writer *out)
{
    struct hello_reply reply = {in ? 0 : 1, in ? 0 : 2, in ? 0 : 3,    in ? 0 : 4,
                                in ? 0 : 5, !in,        {{in ? 0 : 6}}};
    if (in)
        read_hello_reply(in, &reply);
    write_hello_reply(out, &reply);
}

static void pass_attach(struct reader *in, struct writer *out)
{
    struct attach_reply reply = {0};
    if (in)
        read_attach_reply(in, &reply);
    write_attach_reply(
        out, in ? &reply : &(struct attach_reply){1, 2, 1, {{{[10] = 0xff, 0xff, 192, 0, 2, 1}}}});
}

static void pass_lookup(struct reader *in, struct writer *out)
{
    struct lookup_reply reply = {0};
    if (in)
        read_lookup_reply(in, &reply);
    write_lookup_reply(out,
                       in ? &reply : &(struct lookup_reply){1, 2, 3, 1, {{4, 5, 6}}, {HASH, 1}});
}

static void pass_resumable(struct reader *in, struct writer *out)
{
    struct slice resumable = {HASH, 2};
    if (in)
        read_resumable(in, &resumable);
    write_resumable(out, resumable);
}

static void pass_results(struct reader *in, struct writer *out)
{
    struct results results = {{HASH, 2}, {(const uint8_t *)"no", 2}};
    char reason[3] = "";
    if (in)
        read_results(in, 2, &results);
    struct reader text = reader_of(results.reason);
    read_into(&text, reason, 2);
    write_results(out, results.statuses.data, (uint32_t)results.statuses.bytes, reason);
}

static void pass_grant(struct reader *in, struct writer *out)
{
    struct grant grant = {0};
    struct spans ranges = {0};
    if (in)
        read_grant(in, &grant, &ranges, pool, sizeof pool);
    else
        spans_add(&ranges, pool + 16, 48);
    write_grant(out, in ? &grant : &(struct grant){1, 2, true}, &ranges, pool);
    spans_free(&ranges);
}

static void pass_info(struct reader *in, struct writer *out)
{
    struct cairn_info info = {6,
                              7,
                              .flags = 4,
                              .gets = 5,
                              .group = 1,
                              .shard = 2,
                              .end_token = 3,
                              .hash_bytes = 8,
                              .parent_bytes = 8,
                              .hash = {0xaa},
                              .parent = {0xbb},
                              .checksum = 8};
    if (in)
        read_info(in, &info, &(uint64_t){0});
    write_info(out, &info, CAIRN_TAG_NONE);
}

static void pass_boundary(struct reader *in, struct writer *out)
{
    struct cairn_boundary boundary = {.whole_groups = 5,
                                      .bytes = 4,
                                      .objects = 2,
                                      .pinned_objects = 3,
                                      .end_token = 1,
                                      .hash_bytes = 8,
                                      .hash = {0xaa}};
    if (in)
        read_boundary(in, &boundary);
    write_boundary(out, &boundary);
}

static const struct {
    void (*pass)(struct reader *in, struct writer *out);
    const char *hex;
} REPLIES[] = {
    {pass_hello, "01000000 0200000000000000 0300000000000000 0400000000000000 0500000000000000 "
                 "20000000 06" ZEROS_31_HEX},
    {pass_attach, "0100000000000000 0200 01000000 00000000000000000000ffff c0000201"},
    {pass_lookup,
     "01000000 02000000 0300000000000000 01000000 04000000 05000000 06000000 01000000 01"},
    {pass_resumable, "02000000 0102"},
    {pass_results, "02000000 0102 02000000 6e6f"},
    {pass_grant, "0100000000000000 0200000000000000 01 01000000 1000000000000000 3000000000000000"},
    {pass_info, "3e00 01000000 02000000 03000000 04000000 05000000 0600000000000000 "
                "0700000000000000 08 aa00000000000000 08 bb00000000000000 0800000000000000"},
    {pass_boundary, "2e00 01000000 02000000 03000000 0400000000000000 0500000000000000 "
                    "08 aa00000000000000 00 0000000000000000"},
};

TEST_ROUNDS(a_reply_is_pinned_and_parses_only_whole, COUNT_OF(REPLIES))
{
    struct writer out = {0};
    REPLIES[round].pass(NULL, &out);
    assert_hex(writer_slice(&out), REPLIES[round].hex);
    for (size_t bytes = 0; bytes <= out.bytes; bytes++) {
        struct reader in = {out.data, bytes};
        struct writer again = {0};
        REPLIES[round].pass(&in, &again);
        REQUIRE(in.failed == (bytes < out.bytes));
        if (!in.failed)
            assert_hex(writer_slice(&again), REPLIES[round].hex);
        writer_free(&again);
    }
    writer_free(&out);
}

static bool reply_parses(void (*pass)(struct reader *in, struct writer *out), const char *hex)
{
    uint8_t bytes[4096] = {0}; /* zeros follow, so that nothing fails for being short */
    REQUIRE(hex_parse(bytes, hex, strlen(hex)));
    struct reader in = {bytes, sizeof bytes};
    struct writer out = {0};
    pass(&in, &out);
    writer_free(&out);
    return !in.failed;
}

#define ZERO_U64 "0000000000000000"

TEST(a_reply_cannot_reach_outside_its_buffers)
{
    ck_assert(reply_parses(pass_grant, ZERO_U64 ZERO_U64 "0001000000" ZERO_U64 "40"));
    ck_assert(!reply_parses(pass_grant, ZERO_U64 ZERO_U64 "0001000000" ZERO_U64 "41"));
    ck_assert(!reply_parses(pass_grant, ZERO_U64 ZERO_U64 "0001000000ffffffffffffffff02"));
    ck_assert(reply_parses(pass_lookup, ZERO_U64 ZERO_U64 "80"));
    ck_assert(!reply_parses(pass_lookup, ZERO_U64 ZERO_U64 "81"));
    ck_assert(reply_parses(pass_attach, ZERO_U64 "000040"));
    ck_assert(!reply_parses(pass_attach, ZERO_U64 "000041"));
    ck_assert(!reply_parses(pass_results, "03"));
    ck_assert(reply_parses(pass_info, "ff0000000000" ZERO_U64 ZERO_U64 ZERO_U64 ZERO_U64 "40"));
    ck_assert(!reply_parses(pass_info, "ff0000000000" ZERO_U64 ZERO_U64 ZERO_U64 ZERO_U64 "41"));
}
