add_library(cairn_storage STATIC
    types/causes.c types/config.c
    index/arena.c index/budget.c index/pin_table.c
    index/chain_walk.c index/holds.c index/index.c index/keyspaces.c index/objects.c
    index/removal_feed.c index/request_log.c
    index/removal_log.c index/scope_walk.c index/tenants.c index/tombstones.c index/tree.c
    disk/commit.c disk/commit_queue.c disk/disk_tier.c disk/drive_allocator.c disk/flush_waiters.c
    disk/drive_retries.c disk/load.c disk/payload_io.c disk/pin_ends.c
    disk/put_receipts.c disk/records.c disk/space.c disk/write_queue.c
    disk/pending_prefixes.c disk/prefix_walk.c disk/wear.c
    eviction/evict.c eviction/lru.c eviction/tree/candidates.c eviction/tree/chain_update.c
    eviction/tree/ghosts.c eviction/tree/grace.c eviction/tree/neighbours.c
    eviction/tree/request_tracking.c
    eviction/tree/resume_points.c eviction/tree/reuse_model.c eviction/tree/score.c
    eviction/tree/tree_policy.c eviction/tree/victims.c eviction/tree/write_back.c
    ops/awaits.c ops/claims.c ops/delete.c ops/diagnosis.c ops/flush.c ops/gets.c
    ops/keyspace_limits.c ops/long_lookups.c ops/lookup.c ops/lost_files.c ops/open.c
    ops/named_pins.c ops/pin_cover.c ops/pin_limits.c ops/pin_upkeep.c ops/pins.c
    ops/expiry.c ops/keyspace_jobs.c ops/purge.c ops/tenant_purge.c
    ops/prefetch.c ops/prompt_limits.c ops/puts.c ops/queries.c ops/write_behind.c ops/write_choice.c
    recovery/free_extents.c recovery/recovery.c
    scheduler.c store.c store_calls.c
    diagnostics/explanation.c diagnostics/layout_totals.c diagnostics/snapshots.c
    offline/offline.c offline/verify.c)
target_link_libraries(cairn_storage
    PUBLIC cairn_keys m PRIVATE dependency::rocksdb dependency::uring)

add_subdirectory(ram)
add_subdirectory(backend)
