/* An arbiter's memory, as a table in which each hash has one bucket. */
#include "cluster/placement/arbiter.h"

#include "base/clock.h"
#include "base/xxh3.h"

#include <stdlib.h>

#define BUCKETS (1U << 17)
/* By then the server has the prompt in its tree. An evicted prompt should be free to move. */
#define LIFETIME_NS (3 * NS_PER_S)

struct assignments {
    struct assignment {
        uint64_t space; /* a tenant can choose hashes that have another's key */
        uint64_t key;
        uint64_t home;
        uint64_t expiry_ns;
    } buckets[BUCKETS];
};

struct assignments *assignments_create(void)
{
    return calloc(1, sizeof(struct assignments));
}

static uint64_t key_at(const struct proposal *proposal, uint32_t index)
{
    struct slice hash = chain_hash_at(&proposal->new_part, 1, index + 1);
    return XXH3_64bits_withSeed(hash.data, hash.bytes, proposal->space);
}

static bool is_acceptable(const struct proposal *proposal, uint64_t home)
{
    bool found = proposal->acceptable.bytes == 0;
    for (struct reader ids = reader_of(proposal->acceptable); !found && ids.left > 0;)
        found = read_u64(&ids) == home;
    return found;
}

static uint64_t recall(const struct assignments *assignments, const struct proposal *proposal)
{
    for (uint32_t i = proposal->new_part.count; i-- > 0;) {
        uint64_t key = key_at(proposal, i);
        const struct assignment *entry = &assignments->buckets[key % BUCKETS];
        if (entry->key == key && entry->space == proposal->space &&
            proposal->now_ns < entry->expiry_ns && is_acceptable(proposal, entry->home))
            return entry->home;
    }
    return proposal->home;
}

/* The first hash is what other pieces of the request start with. The last is what its other ranks
 * end with, even if a sibling has meanwhile made the first one known. */
uint64_t assignments_settle(struct assignments *assignments, const struct proposal *proposal)
{
    uint32_t count = proposal->new_part.count;
    uint64_t home = recall(assignments, proposal);
    for (unsigned end = 0; count > 0 && end < 2; end++) {
        uint64_t key = key_at(proposal, end * (count - 1));
        assignments->buckets[key % BUCKETS] =
            (struct assignment){.space = proposal->space,
                                .key = key,
                                .home = home,
                                .expiry_ns = proposal->now_ns + LIFETIME_NS};
    }
    return home;
}
