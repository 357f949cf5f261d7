target_sources(cairn_storage PRIVATE
    commit_marker.c compaction.c database.c database_rebuild.c database_watch.c delete_log.c
    directory.c directory_watch.c disk_capacity.c disk_rocksdb.c drive_calls.c drive_ids.c
    drive_moves.c drives.c eraser.c extent_file.c gathered_io.c table_scan.c tables.c uring.c
    workers.c)
