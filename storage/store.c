/* The store as a whole: its start, its end, and the turn that moves everything along. */
#include "storage/store.h"

#include "storage/disk/commit.h"
#include "storage/eviction/policies.h"
#include "storage/index/budget.h"
#include "storage/ops/flush.h"
#include "storage/ops/pin_upkeep.h"
#include "storage/recovery/recovery.h"
#include "storage/store_parts.h"

static void connect_parts(struct store *store)
{
    const struct store_config *config = &store->config;
    struct index *index = &store->index;
    struct disk_tier *disk = &store->disk;
    scheduler_init(&store->scheduler, config->turn_units);
    holds_init(&store->holds, index, &store->scheduler);
    keyspace_jobs_init(&store->jobs, disk, &store->scheduler);
    store->purger =
        (struct purger){.jobs = &store->jobs, .holds = &store->holds, .awaits = &store->awaits};
    store->expiry = (struct expiry){.jobs = &store->jobs, .started_ns = config_now_ns(config)};
    store->lost_files.disk = disk;
    store->loader = (struct loader){.config = config, .index = index, .disk = disk};
    store->evictor = (struct evictor){.index = index, .disk = disk, .holds = &store->holds};
    write_behind_init(&store->write_behind, config, disk, &store->evictor, &store->loader);
    awaits_init(&store->awaits, index, &store->scheduler);
    store->claims = (struct claims){.config = config,
                                    .stats = &store->stats,
                                    .scheduler = &store->scheduler,
                                    .index = index,
                                    .disk = disk,
                                    .evictor = &store->evictor,
                                    .loader = &store->loader,
                                    .awaits = &store->awaits};
    TAILQ_INIT(&store->claims.awaiting_ram);
    TAILQ_INIT(&store->claims.awaiting_writes);
    TAILQ_INIT(&store->claims.awaiting_quota);
    TAILQ_INIT(&store->claims.ready);
    long_lookups_init(&store->long_lookups, &store->holds, &store->claims);
}

static enum cairn_status create(const struct store_config *config, struct store **created,
                                struct error *error)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return FAIL_NO_MEMORY(error);
    store->config = *config;
    if (config->entries_max == 0)
        store->config.entries_max = DEFAULT_ENTRIES_MAX;
    enum cairn_status status = index_open(
        &store->index, &store->config, &store->stats,
        config->eviction == EVICTION_LRU ? policy_lru_create : policy_tree_create, error);
    connect_parts(store);
    if (!disk_tier_open(&store->disk, &store->index, &store->scheduler) && status == CAIRN_OK)
        status = FAIL_NO_MEMORY(error);
    if (status == CAIRN_OK && config_has_disk(config))
        status = recovery_run(&store->disk, error);
    if (status == CAIRN_OK && config->entries_max == 0)
        store->config.entries_max = budget_default_entries(&store->index);
    if (status == CAIRN_OK)
        *created = store;
    else
        store_destroy(store);
    return status;
}

enum cairn_status store_create(const struct store_config *config, struct store **created,
                               struct error *error)
{
    enum cairn_status status = create(config, created, error);
    if (status != CAIRN_CORRUPT)
        return status;
    config->warn(error->text);
    status = config->disk->repair(config->disk, error);
    return status == CAIRN_OK ? create(config, created, error) : status;
}

bool store_has_jobs(const struct store *store)
{
    return store->loader.count > 0 || store->loader.stuck_drives ||
           store->write_behind.job_count > 0 || store->disk.retries.is_running ||
           store->disk.commits.running || !TAILQ_EMPTY(&store->jobs.list) ||
           store->lost_files.job.is_listed || store->disk.commits.recording.is_listed;
}

void store_destroy(struct store *store)
{
    if (!store)
        return;
    assert(store->claims.count == 0 && TAILQ_EMPTY(&store->long_lookups.waiters) &&
           !store_has_jobs(store));
    holds_break_oldest(&store->holds, UINT64_MAX);
    disk_tier_close(&store->disk);
    index_close(&store->index);
    free(store);
}

void store_take_thread(struct store *store)
{
    scheduler_take_thread(&store->scheduler);
}

/* Returns when the unavailable drives next need a turn. */
static uint64_t run_drives(struct store *store, uint64_t now_ns)
{
    uint32_t were_unavailable = store->index.unavailable_drives;
    uint64_t retry_ns =
        drive_retries_run(&store->disk.retries, &store->index, &store->disk.space, now_ns);
    if (were_unavailable & ~store->index.unavailable_drives)
        awaits_note_keyspace(&store->awaits, NULL);
    uint64_t stuck_ns = load_release_stuck(&store->loader, now_ns);
    return MIN(retry_ns, stuck_ns);
}

/* Returns when the disk next needs a turn. */
static uint64_t run_disk(struct store *store, uint64_t now_ns)
{
    if (!config_has_disk(&store->config) || lost_files_settle(&store->lost_files))
        return NEVER_NS;
    uint64_t writes_ns = write_behind_run(&store->write_behind, now_ns);
    uint64_t commit_ns = commit_run(&store->disk.commits, now_ns);
    return MIN(writes_ns, commit_ns);
}

uint64_t store_run(struct store *store)
{
    const struct commit_queue *commits = &store->disk.commits;
    scheduler_begin_turn(&store->scheduler);
    evictor_begin_turn(&store->evictor);
    store->claims.has_extended = false;
    index_free_nodes(&store->index);
    for (;;) {
        uint64_t now_ns = config_now_ns(&store->config);
        if (store->index.has_max_age)
            index_read_clock(&store->index);
        holds_expire(&store->holds, now_ns);
        scheduler_run(&store->scheduler);
        uint64_t expiry_ns = expiry_run(&store->expiry, now_ns);
        uint64_t drives_ns = run_drives(store, now_ns);
        uint64_t disk_ns = run_disk(store, now_ns);
        disk_ns = MIN(disk_ns, MIN(drives_ns, expiry_ns));
        keyspace_jobs_run(&store->jobs);
        uint64_t claims_ns = claims_serve(&store->claims, now_ns);
        bool notified = claims_notify(&store->claims);
        notified |= flush_notify(&store->disk);
        if (notified)
            continue;
        prefetch_resume(claims_begin_prefetch(&store->claims), &store->holds);
        load_submit(&store->loader);
        uint64_t pins_ns = pin_upkeep_run(&store->jobs, now_ns);
        bool has_untrimmed = arena_trim(store->index.arena);
        if (scheduler_has_jobs(&store->scheduler) || store->evictor.needs_turn || has_untrimmed ||
            store->index.unfreed.count > 0)
            return now_ns;
        if (commits->failing && !commits->running)
            disk_ns = MIN(disk_ns, commits->retry_ns);
        return MIN(MIN(store->holds.next_expiry_ns, pins_ns), MIN(disk_ns, claims_ns));
    }
}

struct store_stats store_stats(const struct store *store)
{
    scheduler_assert_thread(&store->scheduler);
    const struct index *index = &store->index;
    struct store_stats stats = store->stats;
    stats.layouts = index->keyspaces.count;
    stats.objects = index->object_count;
    stats.nodes = index->node_count;
    stats.index_entries = index_entries(index);
    stats.index_limit_entries = store->config.entries_max;
    stats.index_limit_bytes =
        MIN(ARENA_BYTES / ENTRY_BYTES, store->config.entries_max) * ENTRY_BYTES;
    stats.pinned_objects = index->pinned_objects;
    stats.pinned_bytes = index->pinned_bytes;
    stats.named_pins = index->named_pin_count;
    stats.holds = store->holds.count;
    stats.claims = store->claims.count;
    stats.waiters = store->awaits.count;
    stats.policy_bytes = index->policy->memory_bytes(index->policy);
    stats.ram_limit_bytes = store->config.pool_bytes;
    stats.ram_bytes = stats.ram_limit_bytes - allocator_free_bytes(index->ram);
    stats.disk_limit_bytes = store->config.disk_bytes;
    stats.disk_bytes = store->disk.space.used_bytes;
    stats.withheld_objects = store->disk.writes.withheld_objects;
    stats.unwritten_objects = store->disk.writes.unwritten_objects - stats.withheld_objects;
    stats.wear_bytes = store->disk.wear.written_bytes;
    stats.wear_bytes_per_day = wear_bytes_per_day(&store->disk.wear);
    stats.wear_budget_bytes_per_day = store->config.write_bytes_per_day;
    /* Flushes fail until the objects of lost files are queued again. */
    stats.disk_failing = store->disk.commits.failing || store->lost_files.job.is_listed;
    disk_tier_describe_drives(&store->disk, &stats);
    return stats;
}
