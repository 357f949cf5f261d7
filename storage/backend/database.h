/* A RocksDB database with the store's two tables. It lies in the directory "index". */
#ifndef CAIRN_STORAGE_BACKEND_DATABASE_H
#define CAIRN_STORAGE_BACKEND_DATABASE_H

#include "storage/environment.h"

#include <limits.h>
#include <rocksdb/c.h>

#define DATABASE_PATH_BYTES (PATH_MAX + 16)
/* Each compaction copies this share of the blob files, and needs room for both copies. */
#define BLOB_AGE_CUTOFF 0.05

/* Constant once it is made, so any thread may use it. */
struct database_config {
    int directory; /* the store's; borrowed */
    char path[DATABASE_PATH_BYTES];
    char new_path[DATABASE_PATH_BYTES]; /* these two exist while one database replaces another */
    char old_path[DATABASE_PATH_BYTES];
    uint64_t file_bytes;            /* about the size of each of RocksDB's files */
    uint64_t payload_reserve_bytes; /* what writes of payloads leave free on a file system */
    rocksdb_options_t *options[TABLE_COUNT];
    rocksdb_readoptions_t *read_options;
    rocksdb_writeoptions_t *write_options;
};

void database_config_init(struct database_config *config, int directory, const char *path,
                          uint64_t limit_bytes);
void database_config_free(struct database_config *config);
/* Fails if writing `bytes` would leave RocksDB too little room on its file system. */
enum cairn_status database_check_space(const struct database_config *config, uint64_t bytes,
                                       bool is_payload, struct error *error);

/* All zeros is a closed one. */
struct database {
    const struct database_config *config;
    rocksdb_t *db;
    rocksdb_column_family_handle_t *families[TABLE_COUNT];
};

enum database_mode { DATABASE_WRITE, DATABASE_READ, DATABASE_READ_RECORDS };

enum cairn_status database_open(struct database *database, const struct database_config *config,
                                const char *path, enum database_mode mode, struct error *error);
void database_close(struct database *database);

/* Turns RocksDB's message, if any, into a status, and frees it. Damage is CAIRN_CORRUPT. */
enum cairn_status database_status(char *message, const char *action, struct error *error);
/* Both are durable when they return. The second writes the table's memtable to a file. */
enum cairn_status database_write(const struct database *database, rocksdb_writebatch_t *batch,
                                 const char *action, struct error *error);
enum cairn_status database_flush(const struct database *database, enum table table,
                                 const char *action, struct error *error);

/* It has no position until the caller seeks. */
rocksdb_iterator_t *database_iterator(const struct database *database, enum table table);
/* Destroys the iterator, and tells whether it met an error. */
enum cairn_status iterator_finish(rocksdb_iterator_t *at, const char *action, struct error *error);

static inline struct slice iterator_key(const rocksdb_iterator_t *at)
{
    struct slice key;
    key.data = (const uint8_t *)rocksdb_iter_key(at, &key.bytes);
    return key;
}

static inline struct slice iterator_value(const rocksdb_iterator_t *at)
{
    struct slice value;
    value.data = (const uint8_t *)rocksdb_iter_value(at, &value.bytes);
    return value;
}

#endif
