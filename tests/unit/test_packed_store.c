/* The store counts a packed object by the bytes that it is stored in. */
#include "storage/index/keyspaces.h"
#include "tests/unit/store_fixture.h"

#define PLAIN_BYTES (4 * PAGE_BYTES)
#define PACKED_BYTES (3 * PAGE_BYTES)

static const char PACKED_LAYOUT[] =
    "{\"name\": \"packed\", \"unit_tokens\": 16, \"groups\": [{\"kind\": \"attention\", "
    "\"block_tokens\": 16, \"bytes\": 16384, \"pack\": \"bf16-v1\"}]}";

static void open_packed_layout(void)
{
    struct slice json = {(const uint8_t *)PACKED_LAYOUT, strlen(PACKED_LAYOUT)};
    ASSERT_OK(store_open_text(fixture.store, NULL, json, NULL, 0, &fixture.keyspace,
                              &(struct error){{0}}));
    fixture_settle();
}

static void put_packed(uint32_t block, uint32_t packed_bytes)
{
    struct request request;
    request_init(&request, RANGE(1, block, 1, ATTENTION, PLAIN_BYTES));
    request.entries[0].packed_bytes = packed_bytes;
    request_submit(&request, true);
    fixture_await(&request.ready);
    claim_finish(request.claim);
    ASSERT_OK(request.statuses[0]);
}

TEST(quotas_and_eviction_count_stored_bytes_also_after_a_restart)
{
    fixture_start(64, 1024);
    open_packed_layout();
    ck_assert_float_eq(fixture.keyspace->costs.step_bytes, PLAIN_BYTES);
    put_packed(1, PACKED_BYTES);
    put_packed(2, PACKED_BYTES + PAGE_BYTES / 2);
    put_packed(3, PACKED_BYTES - PAGE_BYTES / 2);
    ASSERT_OK(flush());
    for (int start = 0; start < 2; start++) {
        ck_assert_float_eq(fixture.keyspace->costs.step_bytes, PACKED_BYTES);
        ck_assert_uint_eq(fixture.keyspace->info.tenant->info.bytes, 10 * PAGE_BYTES);
        struct cairn_info info = info_of(RANGE(1, 1, 1, ATTENTION));
        ck_assert(info.bytes == PLAIN_BYTES && info.packed_bytes == PACKED_BYTES);
        ck_assert_uint_eq(hit_blocks(1), 3);
        fixture_restart();
        open_packed_layout();
    }
}
