/* Remembers recent deletes. */
#include "storage/index/tombstones.h"

#include "base/hashmap.h"
#include "base/macros.h"
#include "keys/tag.h"

/* Keys are digests: a collision costs one put, which is told that it was voided. */
struct tombstone {
    uint64_t key;
    uint64_t sequence;
    UT_hash_handle by_key;
};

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

void tombstones_add(struct tombstones *tombstones, uint64_t key, uint64_t sequence)
{
    struct tombstone *tombstone = take_tombstone(tombstones, key);
    if (tombstone) {
        *tombstone = (struct tombstone){.key = key, .sequence = sequence};
        HASH_ADD(by_key, tombstones->by_key, key, sizeof key, tombstone);
    }
    if (!tombstone || !HASH_WAS_ADDED(tombstone->by_key)) {
        tombstones->forgotten_sequence = sequence;
        free(tombstone);
    }
}

bool tombstones_void(const struct tombstones *tombstones, uint64_t key, uint64_t start_sequence)
{
    const struct tombstone *tombstone;
    HASH_FIND(by_key, tombstones->by_key, &key, sizeof key, tombstone);
    return start_sequence < tombstones->forgotten_sequence ||
           (tombstone && start_sequence < tombstone->sequence);
}

void tombstones_add_purge(struct tombstones *tombstones, const uint64_t *tags, size_t tag_count,
                          uint64_t sequence)
{
    tombstones->tag_purge_sequence = sequence;
    if (tag_count == 0)
        tombstones->purge_sequence = sequence;
    for (size_t i = 0; i < tag_count; i++)
        tombstones_add(tombstones, tags[i], sequence);
}

bool tombstones_void_tag(const struct tombstones *tombstones, uint64_t tag, uint64_t start_sequence)
{
    return start_sequence < tombstones->tag_purge_sequence &&
           (start_sequence < tombstones->purge_sequence || tag == CAIRN_TAG_NONE ||
            tombstones_void(tombstones, tag, start_sequence));
}

void tombstones_clear(struct tombstones *tombstones)
{
    struct tombstone *tombstone = tombstones->by_key;
    HASH_CLEAR(by_key, tombstones->by_key);
    for (struct tombstone *next; tombstone; tombstone = next) {
        next = tombstone->by_key.next;
        free(tombstone);
    }
}
