/* Eviction: what may go from each tier, and what going means. The policy chooses among that. */
#include "storage/eviction/evict.h"

#define VISITS_PER_UNIT 8 /* evicting an object is one unit of a turn */
#define RECORD_VISITS 16  /* more, if its records must be removed */
#define PAGE_FAULT_VISITS 128
#define SCAN_VISITS_PER_UNIT 4
#define HOLDS_BROKEN_AT_ONCE_MAX 16

struct eviction_sweep {
    struct eviction_goal goal;
    struct evictor *evictor;
    enum eviction_cause cause;
    uint64_t bytes;
    uint64_t entries;
    const struct keyspace *keyspace; /* if set, only its objects may go */
    struct eviction_search *search;  /* NULL: it gives up after one scan */
    uint64_t now_ns;
};

static const struct eviction_sweep *sweep_of(const struct eviction_goal *goal)
{
    return CONTAINER_OF(goal, struct eviction_sweep, goal);
}

void evictor_begin_turn(struct evictor *evictor)
{
    for (enum eviction_cause cause = 0; cause < EVICTION_CAUSES; cause++)
        evictor->visits_left[cause] =
            (int64_t)evictor->holds->scheduler->turn_units * VISITS_PER_UNIT;
    evictor->needs_turn = false;
    evictor->turn++;
}

/* At the goal's pressure. False if a scan has stopped short of its end. */
static bool sweep_tiers(struct eviction_sweep *sweep)
{
    struct index *index = sweep->evictor->index;
    bool has_disk = config_has_disk(index->config);
    bool has_seen_all = true;
    if (sweep->cause != FOR_RAM && has_disk)
        has_seen_all &= index->policy->choose_victims(index->policy, TIER_DISK, &sweep->goal);
    if (sweep->cause != FOR_DISK && (has_disk || sweep->goal.pressure != PRESSURE_HELD_COPIES))
        has_seen_all &= index->policy->choose_victims(index->policy, TIER_RAM, &sweep->goal);
    return has_seen_all;
}

static enum room await_turn(struct evictor *evictor, enum eviction_cause cause)
{
    evictor->visits_left[cause] = 0;
    evictor->needs_turn = true;
    return ROOM_PENDING;
}

/* The pressure rises only when the scans, from turn to turn, must have seen all. */
static enum room run_sweep(struct eviction_sweep sweep, enum pressure highest)
{
    struct evictor *evictor = sweep.evictor;
    struct eviction_goal *goal = &sweep.goal;
    const struct index *index = evictor->index;
    if (goal->is_done(goal))
        return ROOM_MADE;
    struct eviction_search single_scan = {0};
    struct eviction_search *search = sweep.search ? sweep.search : &single_scan;
    /* What an abandoned search has seen says nothing about the present holds. */
    if (search->turn + 1 < evictor->turn)
        *search = (struct eviction_search){0};
    search->turn = evictor->turn;
    if ((goal->visits_left = evictor->visits_left[sweep.cause]) <= 0)
        return await_turn(evictor, sweep.cause);
    goal->scan_visits = (uint32_t)evictor->holds->scheduler->turn_units * SCAN_VISITS_PER_UNIT;
    sweep.now_ns = config_now_ns(index->config);
    /* Half of a scan of a list is spent on what the last one has seen. */
    uint64_t all_visits = sweep.search ? 2 * MAX(index->node_count, index->object_count) : 0;
    for (;; search->pressure++, search->vain_visits = 0) {
        goal->pressure = MIN(search->pressure, highest);
        bool has_seen_all = sweep_tiers(&sweep);
        if (goal->has_evicted) {
            evictor->visits_left[sweep.cause] = goal->visits_left;
            search->vain_visits = 0;
        }
        if (goal->is_done(goal))
            break;
        if (goal_must_pause(goal) ||
            (!has_seen_all && (search->vain_visits += goal->scan_visits) < all_visits))
            return await_turn(evictor, sweep.cause);
        if (goal->pressure == highest)
            break;
    }
    /* Below the highest pressure the caller may end some holds and ask again. */
    if (goal->is_done(goal) || highest == PRESSURE_BREAK_HOLDS)
        *search = (struct eviction_search){0};
    return goal->is_done(goal) ? ROOM_MADE : ROOM_LACKING;
}

/* What will not break a hold is done ahead of need, and is not worth a long search. */
static struct eviction_search *search_for(struct evictor *evictor, enum eviction_cause cause,
                                          enum pressure highest)
{
    return highest == PRESSURE_BREAK_HOLDS ? &evictor->searches[cause] : NULL;
}

static void count_victim(struct eviction_goal *goal, uint64_t *counter)
{
    ++*counter;
    goal->visits_left -= VISITS_PER_UNIT;
    goal->has_evicted = true;
}

static bool must_stay(const struct evictor *evictor, const struct object *object)
{
    /* While the disk fails the store is a RAM cache, and cannot wait for writes. */
    return object->io_refs > 0 ||
           (object->ram_class == RAM_UNWRITTEN && !evictor->disk->commits.failing);
}

/* A hold keeps an object in the store, and in a tier only while there is a choice. */
static bool hold_allows(const struct eviction_sweep *sweep, const struct object *object,
                        bool is_last_copy)
{
    return sweep->goal.pressure >= (is_last_copy ? PRESSURE_BREAK_HOLDS : PRESSURE_HELD_COPIES) ||
           !object_is_held(object, sweep->now_ns);
}

/* Takes the object out of the store. */
static void lose(struct eviction_goal *goal, struct object *object)
{
    const struct eviction_sweep *sweep = sweep_of(goal);
    struct evictor *evictor = sweep->evictor;
    goal->visits_left -= object->disk_state == DISK_DURABLE ? RECORD_VISITS : 0;
    uint64_t add_count = evictor->index->removals.add_count;
    evictor->index->stats->holds_broken += object_is_held(object, sweep->now_ns);
    disk_tier_remove_object(evictor->disk, object, MISS_EVICTED);
    if (evictor->index->removals.add_count > add_count &&
        removal_log_is_young(&evictor->index->removals))
        goal->visits_left -= PAGE_FAULT_VISITS;
}

static bool may_leave_ram(const struct eviction_goal *goal, const struct object *object)
{
    const struct eviction_sweep *sweep = sweep_of(goal);
    /* A snapshot waits a moment for its write even if the disk is idle. */
    if (goal->pressure < PRESSURE_BREAK_HOLDS && !sweep->evictor->disk->commits.failing &&
        write_queue_expects(&sweep->evictor->disk->writes, object))
        return false;
    return !must_stay(sweep->evictor, object) &&
           !object_is_pinned_in_ram(sweep->evictor->index, object) &&
           hold_allows(sweep, object,
                       object->disk_state != DISK_DURABLE ||
                           object_is_on_unavailable_drive(sweep->evictor->index, object));
}

static void evict_from_ram(struct eviction_goal *goal, struct object *object)
{
    const struct eviction_sweep *sweep = sweep_of(goal);
    count_victim(goal, &sweep->evictor->index->stats->ram_evictions);
    if (object->disk_state == DISK_DURABLE)
        object_free_ram(sweep->evictor->index, object);
    else
        lose(goal, object);
}

static bool ram_is_free(const struct eviction_goal *goal)
{
    return allocator_free_bytes(sweep_of(goal)->evictor->index->ram) >= sweep_of(goal)->bytes;
}

uint64_t evict_reachable_ram_bytes(const struct evictor *evictor)
{
    return allocator_free_bytes(evictor->index->ram) +
           evictor->index->ram_class_bytes[RAM_EVICTABLE] +
           (evictor->disk->commits.failing ? evictor->index->ram_class_bytes[RAM_UNWRITTEN] : 0);
}

enum room evict_for_ram(struct evictor *evictor, uint64_t bytes, enum pressure pressure)
{
    struct eviction_sweep sweep = {
        .goal = {.may_evict = may_leave_ram, .evict = evict_from_ram, .is_done = ram_is_free},
        .evictor = evictor,
        .cause = FOR_RAM,
        .search = search_for(evictor, FOR_RAM, pressure),
        .bytes = bytes};
    return bytes <= evict_reachable_ram_bytes(evictor) ? run_sweep(sweep, pressure) : ROOM_LACKING;
}

static bool may_leave_disk(const struct eviction_goal *goal, const struct object *object)
{
    return object->disk_state == DISK_DURABLE && !object->loading && !object_has_pin(object) &&
           hold_allows(sweep_of(goal), object, !object->has_ram);
}

static void evict_from_disk(struct eviction_goal *goal, struct object *object)
{
    struct evictor *evictor = sweep_of(goal)->evictor;
    count_victim(goal, &evictor->index->stats->disk_evictions);
    if (object->has_ram)
        disk_tier_drop_copy(evictor->disk, object);
    else
        lose(goal, object);
}

static bool disk_will_be_free(const struct eviction_goal *goal)
{
    const struct eviction_sweep *sweep = sweep_of(goal);
    const struct disk_space *space = &sweep->evictor->disk->space;
    return space->used_bytes - space->releasing_bytes + sweep->bytes <= space->keep_bytes;
}

enum room evict_for_disk(struct evictor *evictor, uint64_t bytes, enum pressure pressure)
{
    struct eviction_sweep sweep = {.goal = {.may_evict = may_leave_disk,
                                            .evict = evict_from_disk,
                                            .is_done = disk_will_be_free},
                                   .evictor = evictor,
                                   .cause = FOR_DISK,
                                   .search = search_for(evictor, FOR_DISK, pressure),
                                   .bytes = bytes};
    return run_sweep(sweep, pressure);
}

/* Or may be, once the nodes that are left over have been freed. */
static bool entries_are_free(const struct eviction_goal *goal)
{
    const struct index *index = sweep_of(goal)->evictor->index;
    return index_has_room(index, sweep_of(goal)->entries) || index->unfreed.count > 0;
}

static bool may_leave_index(const struct eviction_goal *goal, const struct object *object)
{
    const struct eviction_sweep *sweep = sweep_of(goal);
    return (!sweep->keyspace || object_keyspace(object) == sweep->keyspace) &&
           !must_stay(sweep->evictor, object) && !object_has_pin(object) &&
           hold_allows(sweep, object, true);
}

static void evict_from_index(struct eviction_goal *goal, struct object *object)
{
    struct store_stats *stats = sweep_of(goal)->evictor->index->stats;
    stats->index_evictions++;
    count_victim(goal, object->disk_state == DISK_DURABLE ? &stats->disk_evictions
                                                          : &stats->ram_evictions);
    lose(goal, object);
}

static enum room sweep_for_entries(struct evictor *evictor, const struct keyspace *keyspace,
                                   uint64_t entries)
{
    struct eviction_sweep sweep = {.goal = {.may_evict = may_leave_index,
                                            .evict = evict_from_index,
                                            .is_done = entries_are_free},
                                   .evictor = evictor,
                                   .cause = FOR_ENTRIES,
                                   .entries = entries,
                                   .keyspace = keyspace,
                                   .search = &evictor->searches[FOR_ENTRIES]};
    if (keyspace) {
        sweep.goal.tenant = keyspace->info.tenant;
        sweep.search = &keyspace->info.tenant->entries_search;
        /* The holds of other keyspaces must not end for this one. */
        return keyspace->info.objects > 0 ? run_sweep(sweep, PRESSURE_BREAK_HOLDS) : ROOM_LACKING;
    }
    /* A lookup's hold keeps its nodes even without their objects, so the hold itself must end.
     * Each round ends more, which keeps the sweeps few. */
    for (uint64_t count = 1; evictor->holds->count > 0; count *= 2) {
        enum room room = run_sweep(sweep, PRESSURE_UNHELD);
        if (room != ROOM_LACKING)
            return room;
        if (count > HOLDS_BROKEN_AT_ONCE_MAX)
            return await_turn(evictor, FOR_ENTRIES);
        holds_break_oldest(evictor->holds, count);
    }
    return run_sweep(sweep, PRESSURE_BREAK_HOLDS);
}

enum room evict_for_entries(struct evictor *evictor, const struct keyspace *keyspace,
                            uint64_t entries)
{
    enum room room = sweep_for_entries(evictor, keyspace, entries);
    return room == ROOM_MADE && !index_has_room(evictor->index, entries)
               ? await_turn(evictor, FOR_ENTRIES)
               : room;
}

static bool may_leave_quota(const struct eviction_goal *goal, const struct object *object)
{
    return object_keyspace(object)->info.tenant == goal->tenant && may_leave_index(goal, object);
}

static void evict_from_quota(struct eviction_goal *goal, struct object *object)
{
    count_victim(goal, &sweep_of(goal)->evictor->index->stats->quota_evictions);
    lose(goal, object);
}

static bool quota_is_free(const struct eviction_goal *goal)
{
    return tenant_free_bytes(goal->tenant) >= sweep_of(goal)->bytes ||
           goal->tenant->info.objects == 0;
}

enum room evict_for_quota(struct evictor *evictor, struct tenant *tenant, uint64_t bytes)
{
    struct eviction_sweep sweep = {.goal = {.may_evict = may_leave_quota,
                                            .evict = evict_from_quota,
                                            .is_done = quota_is_free,
                                            .tenant = tenant},
                                   .evictor = evictor,
                                   .cause = FOR_QUOTA,
                                   .bytes = bytes,
                                   .search = &tenant->quota_search};
    return run_sweep(sweep, PRESSURE_BREAK_HOLDS);
}
