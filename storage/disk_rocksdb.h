/* The real disk: RocksDB for the tables, beside the extent file, in one locked directory. */
#ifndef CAIRN_STORAGE_DISK_ROCKSDB_H
#define CAIRN_STORAGE_DISK_ROCKSDB_H

#include "storage/environment.h"

enum cairn_status disk_rocksdb_open(const char *path, uint64_t limit_bytes, struct disk **disk,
                                    bool *is_direct, struct error *error);

#endif
