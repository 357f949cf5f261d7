/* Remembers recent deletes. */
#include "storage/tombstones.h"

#include "base/xxh3.h"

/* Keys are digests: a collision costs one put, which is told that it was voided. */
struct tombstone {
    uint64_t key;
    uint64_t sequence;
    UT_hash_handle by_key;
};

static uint64_t key_of(const struct space *space, uint32_t slot, struct slice hash)
{
    uint64_t seed = space->tree.seed + space->facts.id * LAYOUT_SLOTS_MAX + slot;
    return XXH3_64bits_withSeed(hash.data, hash.bytes, seed);
}

/* A tombstone that is not in the table: the key's earlier one, the oldest, or a new one. */
static struct tombstone *take_tombstone(struct tombstones *tombstones, uint64_t key)
{
    struct tombstone *tombstone;
    HASH_FIND(by_key, tombstones->by_key, &key, sizeof key, tombstone);
    if (!tombstone && HASH_CNT(by_key, tombstones->by_key) >= TOMBSTONES_MAX) {
        tombstone = tombstones->by_key;
        tombstones->forgotten_sequence = MAX(tombstones->forgotten_sequence, tombstone->sequence);
    }
    if (!tombstone)
        return malloc(sizeof *tombstone);
    HASH_DELETE(by_key, tombstones->by_key, tombstone);
    return tombstone;
}

void tombstones_add(struct store *store, const struct space *space, uint32_t slot,
                    struct slice hash)
{
    struct tombstones *tombstones = &store->tombstones;
    uint64_t key = key_of(space, slot, hash);
    tombstones->last_sequence = ++store->sequence;
    struct tombstone *tombstone = take_tombstone(tombstones, key);
    if (tombstone) {
        *tombstone = (struct tombstone){key, store->sequence};
        HASH_ADD(by_key, tombstones->by_key, key, sizeof key, tombstone);
    }
    if (!tombstone || !HASH_WAS_ADDED(tombstone->by_key)) {
        tombstones->forgotten_sequence = store->sequence;
        free(tombstone);
    }
}

void tombstones_add_purge(struct store *store, struct space *space)
{
    store->tombstones.last_sequence = space->purge_sequence = ++store->sequence;
}

bool tombstones_void(const struct store *store, const struct node *node, uint32_t slot,
                     uint64_t begun)
{
    const struct tombstones *tombstones = &store->tombstones;
    if (begun >= tombstones->last_sequence)
        return false;
    if (begun < node_space(node)->purge_sequence || begun < tombstones->forgotten_sequence)
        return true;
    uint64_t key = key_of(node_space(node), slot, node_hash(node));
    const struct tombstone *tombstone;
    HASH_FIND(by_key, tombstones->by_key, &key, sizeof key, tombstone);
    return tombstone && begun < tombstone->sequence;
}

void tombstones_clear(struct store *store)
{
    struct tombstone *tombstone = store->tombstones.by_key;
    HASH_CLEAR(by_key, store->tombstones.by_key);
    for (struct tombstone *next; tombstone; tombstone = next) {
        next = tombstone->by_key.next;
        free(tombstone);
    }
}
