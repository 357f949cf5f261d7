/* GPU buffers in a packed layout. */
#include "tests/gpu/suite.h"

#define PLAIN_BYTES 5000001 /* more than a staging chunk */

/* Zeros pack and a pattern does not, so the object has chunks of both kinds. */
static void store_zeros(uint64_t key)
{
    struct buffer host = buffer_create(HOST, PLAIN_BYTES);
    memset(host.address, 0, host.bytes);
    fill((struct buffer[]){part(host, 0, MIB)}, 1, key);
    OK(put(key, &host, 1));
}

GPU_TEST(a_packed_object_makes_a_round_trip, EVERY_TRANSPORT)
{
    OK(cairn_open(
        rig.client,
        "{\"name\": \"packed\", \"unit_tokens\": 1, \"groups\": [{\"kind\": \"attention\", "
        "\"block_tokens\": 1, \"bytes\": 5000001, \"pack\": \"bf16-v1\"}]}",
        NULL, 0, NULL, &rig.cache));
    struct buffer parts[] = {buffer_create(HOST, 1001), pool_create(0, PLAIN_BYTES - 1001)};
    round_trip(parts, COUNT_OF(parts), parts, COUNT_OF(parts));

    store_zeros(1);
    OK(get(1, parts, COUNT_OF(parts)));
    OK(put(2, parts, COUNT_OF(parts)));
    struct cairn_object object = object_of(2, NULL, 0);
    struct cairn_info info;
    OK(cairn_stat(rig.cache, NULL, &object, 1, &info, NULL));
    EXPECT(info.packed_bytes > 0 && info.packed_bytes < PLAIN_BYTES * 0.85);
    struct buffer host = buffer_create(HOST, PLAIN_BYTES);
    OK(get(2, &host, 1));
    struct buffer start = part(host, 0, MIB);
    EXPECT_PATTERN(&start, 1, 1);
    for (size_t i = MIB; i < host.bytes; i++)
        EXPECT(host.address[i] == 0);
}
