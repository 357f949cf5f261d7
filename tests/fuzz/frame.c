/* A frame, as a request and as each kind of reply. A request that parses survives a round trip. */
#include "tests/fuzz/fuzz.h"
#include "wire/named_pins.h"
#include "wire/replies.h"
#include "wire/requests.h"

static bool rewrite(struct writer *out, enum op op, struct slice bytes)
{
    struct request_body body = {0};
    bool parsed = request_body_parse(&body, op, bytes);
    if (parsed)
        request_body_write(out, op, &body);
    request_body_free(&body);
    return parsed;
}

static void parse_request(enum op op, struct slice bytes)
{
    struct writer first = {0};
    struct writer second = {0};
    if (rewrite(&first, op, bytes)) {
        assert(rewrite(&second, op, writer_slice(&first)) && first.bytes == second.bytes);
        assert(first.bytes == 0 || memcmp(first.data, second.data, first.bytes) == 0);
    }
    writer_free(&first);
    writer_free(&second);
}

static void parse_grant(struct slice bytes)
{
    static uint8_t pool[64 * KIB];
    struct reader in = reader_of(bytes);
    struct grant grant;
    struct spans ranges = {0};
    read_grant(&in, &grant, &ranges, pool, sizeof pool);
    for (size_t i = 0; !in.failed && i < ranges.count; i++)
        assert(lies_within((struct slice){ranges.all[i].iov_base, ranges.all[i].iov_len},
                           (struct slice){pool, sizeof pool}));
    spans_free(&ranges);
}

static void parse_replies(struct slice bytes)
{
    struct reader in = reader_of(bytes);
    struct hello_reply hello;
    read_hello_reply(&in, &hello);

    in = reader_of(bytes);
    struct attach_reply attach;
    read_attach_reply(&in, &attach);
    assert(in.failed || attach.rail_count <= SERVER_RAILS_MAX);

    in = reader_of(bytes);
    struct lookup_reply lookup;
    read_lookup_reply(&in, &lookup);
    assert(in.failed ||
           (lookup.run_count <= HIT_RUNS_MAX && lies_within(lookup.empty_slots, bytes)));

    in = reader_of(bytes);
    struct slice resumable;
    read_resumable(&in, &resumable);
    assert(in.failed || lies_within(resumable, bytes));

    in = reader_of(bytes);
    struct results results;
    read_results(&in, 2, &results);
    assert(in.failed || (results.statuses.bytes == 2 && lies_within(results.reason, bytes)));

    in = reader_of(bytes);
    struct cairn_removal removal;
    read_removal(&in, &removal);
    assert(removal.hash_bytes <= CAIRN_HASH_BYTES_MAX);

    in = reader_of(bytes);
    struct cairn_info info;
    read_info(&in, &info, &(uint64_t){0});
    assert(in.failed || info.hash_bytes <= CAIRN_HASH_BYTES_MAX);

    in = reader_of(bytes);
    struct cairn_boundary boundary;
    read_boundary(&in, &boundary);
    assert(in.failed || boundary.parent_bytes <= CAIRN_HASH_BYTES_MAX);

    in = reader_of(bytes);
    struct cairn_named_pin pin;
    read_named_pin(&in, &pin);
    assert(in.failed || (*pin.name && pin.boundary_count <= CAIRN_PIN_BOUNDARIES_MAX));

    in = reader_of(bytes);
    struct error reason;
    read_reason(&in, &reason);
    parse_grant(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct reader in = reader_of((struct slice){data, bytes});
    struct frame_header header;
    read_into(&in, &header, sizeof header);
    struct slice body = read_raw(&in, MIN(in.left, header.body_bytes));
    if (op_is_known(header.op))
        parse_request(header.op, body);
    parse_replies(body);
    return 0;
}
