add_library(cairn_storage STATIC
    claims.c directory.c disk_rocksdb.c durability.c extent_file.c extents.c holds.c index.c
    journal.c lookup.c path.c payload.c policy_lru.c pool.c promote.c queries.c records.c recovery.c room.c
    spaces.c spill.c store.c tombstones.c tree.c watches.c workers.c)
target_link_libraries(cairn_storage PUBLIC cairn_keys PRIVATE dependency::rocksdb)
