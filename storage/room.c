/* Eviction. All of a node's objects that may go do so together: a hit needs all their shards. */
#include "storage/room.h"

#include "storage/durability.h"
#include "storage/holds.h"
#include "storage/index.h"
#include "storage/journal.h"

struct sweep {
    struct store *store;
    uint64_t bytes;
    enum pressure pressure;
    uint64_t now_ns;
    bool (*is_done)(const struct sweep *sweep);
    void (*evict)(const struct sweep *sweep, struct object *object);
};

static bool offer(void *context, struct node *node, uint64_t groups)
{
    const struct sweep *sweep = context;
    node->refs++;
    for (uint32_t i = node->object_count; i-- > 0;) {
        if (groups & group_bit(node_object(node, i)->group))
            sweep->evict(sweep, node_object(node, i));
    }
    node_unref(sweep->store, node);
    return !sweep->is_done(sweep);
}

static bool sweep_tier(struct sweep sweep, enum tier tier, enum pressure highest)
{
    sweep.now_ns = store_now_ns(sweep.store);
    for (sweep.pressure = 0; sweep.pressure <= highest && !sweep.is_done(&sweep); sweep.pressure++)
        sweep.store->policy->nominate(sweep.store->policy, tier, offer, &sweep);
    return sweep.is_done(&sweep);
}

static bool must_stay(const struct store *store, const struct object *object)
{
    /* While the disk fails the store is a RAM cache, and cannot wait for writes. */
    return object->pins > 0 || (object->ram_class == RAM_UNWRITTEN && !store->disk.failing);
}

/* Takes the object out of the store, unless a hold forbids it. */
static bool lose(const struct sweep *sweep, struct object *object)
{
    struct store *store = sweep->store;
    if (object_is_held(object, sweep->now_ns)) {
        if (sweep->pressure < PRESSURE_BREAK_HOLDS)
            return false;
        store->stats.holds_broken++;
    }
    if (object->disk_state == DISK_QUEUED)
        durability_note_dropped(store, object);
    object_remove(store, object);
    return true;
}

static void evict_from_ram(const struct sweep *sweep, struct object *object)
{
    struct store *store = sweep->store;
    if (!object->has_ram || must_stay(store, object))
        return;
    if (object->disk_state != DISK_DURABLE) {
        store->stats.ram_evictions += lose(sweep, object);
    } else if (sweep->pressure >= PRESSURE_KEEP_HOLDS || !object_is_held(object, sweep->now_ns)) {
        object_free_ram(store, object);
        store->stats.ram_evictions++;
    }
}

static bool ram_is_free(const struct sweep *sweep)
{
    return allocator_free_bytes(sweep->store->ram) >= sweep->bytes;
}

uint64_t room_ram_within_reach(const struct store *store)
{
    return allocator_free_bytes(store->ram) + store->ram_class_bytes[RAM_EVICTABLE] +
           (store->disk.failing ? store->ram_class_bytes[RAM_UNWRITTEN] : 0);
}

bool room_make_ram(struct store *store, uint64_t bytes, enum pressure pressure)
{
    struct sweep sweep = {store, bytes, .is_done = ram_is_free, .evict = evict_from_ram};
    return bytes <= room_ram_within_reach(store) && sweep_tier(sweep, TIER_RAM, pressure);
}

static void evict_from_disk(const struct sweep *sweep, struct object *object)
{
    struct store *store = sweep->store;
    if (object->disk_state != DISK_DURABLE || object->loading)
        return;
    if (!object->has_ram) {
        store->stats.disk_evictions += lose(sweep, object);
    } else if (sweep->pressure >= PRESSURE_KEEP_HOLDS || !object_is_held(object, sweep->now_ns)) {
        journal_forget_object(store, object);
        object_set_disk_state(store, object, DISK_NONE);
        store->stats.disk_evictions++;
    }
}

static bool disk_will_be_free(const struct sweep *sweep)
{
    const struct disk_tier *disk = &sweep->store->disk;
    return disk->used_bytes - disk->releasing_bytes + sweep->bytes <= disk->capacity_bytes;
}

void room_make_disk(struct store *store, uint64_t bytes, enum pressure pressure)
{
    struct sweep sweep = {store, bytes, .is_done = disk_will_be_free, .evict = evict_from_disk};
    sweep_tier(sweep, TIER_DISK, pressure);
}

bool room_has_entries(const struct store *store)
{
    return store->stats.objects + store->stats.nodes < store->config.entries_max;
}

static bool entries_are_free(const struct sweep *sweep)
{
    return room_has_entries(sweep->store);
}

static void evict_from_index(const struct sweep *sweep, struct object *object)
{
    struct store *store = sweep->store;
    uint64_t *evictions = object->disk_state == DISK_DURABLE ? &store->stats.disk_evictions
                                                             : &store->stats.ram_evictions;
    if (!must_stay(store, object))
        *evictions += lose(sweep, object);
}

static bool sweep_index(struct store *store, enum pressure pressure)
{
    struct sweep sweep = {store, .is_done = entries_are_free, .evict = evict_from_index};
    return sweep_tier(sweep, TIER_DISK, pressure) || sweep_tier(sweep, TIER_RAM, pressure);
}

void room_trim_entries(struct store *store)
{
    if (room_has_entries(store))
        return;
    /* A lookup's hold keeps its nodes even without their objects, so the hold itself must end.
     * Each round ends more, which keeps the sweeps few. */
    for (uint64_t count = 1; !sweep_index(store, PRESSURE_UNHELD); count *= 2) {
        if (store->stats.holds == 0) {
            sweep_index(store, PRESSURE_BREAK_HOLDS);
            return;
        }
        holds_break_oldest(store, count);
    }
}
