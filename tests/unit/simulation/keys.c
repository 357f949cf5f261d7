/* The model's keys, and what the store has of them. */
#include "tests/unit/simulation/model.h"

struct key keys[KEYS];
bool has_won[STAMPS_MAX];

size_t key_index(struct range range, uint32_t offset)
{
    uint32_t block = range.block + offset;
    size_t prompt = 0;
    while (prompt + 1 < COUNT_OF(PROMPTS) &&
           prompt_hash(PROMPTS[prompt], block) != prompt_hash(range.prompt, block))
        prompt++;
    return (prompt * BLOCKS + block - 1) * SLOT_COUNT + range.slot;
}

struct range key_range(size_t index)
{
    struct range range = {PROMPTS[index / SLOT_COUNT / BLOCKS], index / SLOT_COUNT % BLOCKS + 1, 1,
                          index % SLOT_COUNT, .bare = true};
    range.bytes = range.slot == BLOB ? 3000 * (range.prompt % FORK) * (range.prompt % FORK) : 0;
    range.origin.tag = 1000 + range.prompt % FORK;
    return range;
}

struct range random_range(void)
{
    struct range range = key_range(random_below(KEYS));
    range.count = 1 + random_below(BLOCKS + 1 - range.block);
    range.bare = one_in(4);
    range.no_wait = one_in(4) != mostly_cannot_wait;
    range.wait_ms = random_below(3000);
    return range;
}

/* A purge that is under way may also take the key's next object. */
void note_deleted(struct key *key)
{
    *key = (struct key){
        .floor = key->floor, .deleted = fixture.last_stamp + 1, .is_doomed = key->is_doomed};
}

const struct object *object_of(size_t index)
{
    struct range range = key_range(index);
    struct request request;
    request_init(&request, range);
    const struct batch_entry *entry = &request.entries[0];
    const struct node *node = tree_find(&fixture.keyspace->tree, entry->hash);
    uint32_t slot = layout_slot(fixture.keyspace->layout, entry->group, entry->shard);
    const struct object *object = node ? node_find_object(node, slot) : NULL;
    return object && !object_is_expired(&fixture.store->index, object) ? object : NULL;
}

bool is_durable(size_t index)
{
    const struct object *object = object_of(index);
    return object && object->disk_state == DISK_DURABLE;
}

bool is_on_drives(size_t index, uint32_t drives)
{
    const struct object *object = object_of(index);
    return object && object->disk_state >= DISK_WRITING && !object_is_inline(object) &&
           drives & drive_bit(extent_drive(*extent_list_items(&object->disk)));
}

uint32_t read_stamp(size_t index)
{
    struct request request;
    struct range range = key_range(index);
    range.wait_ms = 1000;
    request_claim(&request, range, false);
    fixture_await(&request.ready);
    request_finish(&request);
    REQUIRE(request.statuses[0] == CAIRN_OK || request.statuses[0] == CAIRN_MISS);
    return request.stamps[0];
}
