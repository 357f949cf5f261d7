/* The quota, and a neighbour that nothing may affect. */
#include "tests/unit/simulation/model.h"

uint64_t quota_bytes = NO_QUOTA;
uint64_t recovered_bytes;
static uint32_t neighbours_stamp;

const struct tenant_info *own_info(void)
{
    return tenant_info(keyspace_info(fixture.keyspace)->tenant);
}

void as_neighbour(void (*act)(void))
{
    struct keyspace *own = fixture.keyspace;
    struct tenant *tenant =
        store_tenant(fixture.store, (struct slice){(const uint8_t *)"other", 5});
    REQUIRE(fixture_open_layout(tenant, &fixture.keyspace) == CAIRN_OK);
    act();
    fixture.keyspace = own;
}

void store_first_key(void)
{
    REQUIRE(put(key_range(0)) == CAIRN_OK && flush() == CAIRN_OK);
    neighbours_stamp = fixture.last_stamp;
}

void check_first_key(void)
{
    REQUIRE(read_stamp(0) == neighbours_stamp && keyspace_info(fixture.keyspace)->objects == 1);
}

void purge_neighbour(void)
{
    purge_layout();
}

void apply_quota(void)
{
    store_set_quota(fixture.store, keyspace_info(fixture.keyspace)->tenant, quota_bytes);
    store_set_max_age(fixture.store, keyspace_info(fixture.keyspace)->tenant,
                      has_max_age ? MAX_AGE_S : 0);
    recovered_bytes = own_info()->bytes;
}
