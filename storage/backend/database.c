/* How RocksDB is tuned, opened and called. */
#include "storage/backend/database.h"

#include "storage/backend/directory.h"

#include <assert.h>
#include <stdio.h>

#define FILE_BYTES_MAX (32 * MIB)
/* All of these are memory beyond --ram. Each table has two memtables while one is flushed. */
#define MEMTABLE_BYTES_MAX (4 * MIB)
#define CACHE_BYTES (2 * MIB)
#define OPEN_FILES_MAX 256
#define RECORD_BLOCK_BYTES (32 * KIB) /* records are only ever scanned */
#define BLOB_BYTES_MIN (64 * KIB)
#define LOG_LEVEL_HEADER 5
/* The newest that RocksDB 7.8 reads, so that a store can move between builds. */
#define TABLE_FORMAT_VERSION 5

/* By default each open file keeps its whole index in memory, which grows with the objects. */
static void bound_indexes(rocksdb_options_t *options, enum table table)
{
    rocksdb_block_based_table_options_t *blocks = rocksdb_block_based_options_create();
    rocksdb_cache_t *cache = rocksdb_cache_create_lru(CACHE_BYTES);
    rocksdb_block_based_options_set_format_version(blocks, TABLE_FORMAT_VERSION);
    rocksdb_block_based_options_set_block_cache(blocks, cache);
    rocksdb_block_based_options_set_index_type(
        blocks, rocksdb_block_based_table_index_type_two_level_index_search);
    if (table == TABLE_RECORDS)
        rocksdb_block_based_options_set_block_size(blocks, RECORD_BLOCK_BYTES);
    rocksdb_options_set_block_based_table_factory(options, blocks);
    rocksdb_options_set_max_open_files(options, OPEN_FILES_MAX);
    rocksdb_cache_destroy(cache);
    rocksdb_block_based_options_destroy(blocks);
}

/* Sizes follow the limit, so that a small store's logs stay within disk_reserve_bytes(). */
static rocksdb_options_t *table_options(enum table table, uint64_t limit_bytes, uint64_t file_bytes)
{
    uint64_t memtable_bytes = MIN(MEMTABLE_BYTES_MAX, file_bytes / 2);
    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_create_if_missing(options, 1);
    rocksdb_options_set_create_missing_column_families(options, 1);
    /* By default a flipped bit in the log silently costs all that follows it. */
    rocksdb_options_set_wal_recovery_mode(options,
                                          rocksdb_tolerate_corrupted_tail_records_recovery);
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_write_buffer_size(options, memtable_bytes);
    rocksdb_options_set_max_total_wal_size(options, file_bytes);
    rocksdb_options_set_target_file_size_base(options, file_bytes);
    /* Each merge of flushed memtables rewrites the first level, so that is kept as small. */
    rocksdb_options_set_max_bytes_for_level_base(options, 4 * memtable_bytes);
    rocksdb_options_set_level_compaction_dynamic_level_bytes(options, 1);
    rocksdb_options_set_level0_file_num_compaction_trigger(options,
                                                           file_bytes < FILE_BYTES_MAX ? 2 : 4);
    /* Commits wait for compaction, or dead versions would pile up far beyond the limit. */
    rocksdb_options_set_soft_pending_compaction_bytes_limit(options, limit_bytes / 4);
    rocksdb_options_set_hard_pending_compaction_bytes_limit(options, limit_bytes / 4);
    rocksdb_options_set_max_manifest_file_size(options, file_bytes / 4);
    rocksdb_options_set_manifest_preallocation_size(options, 64 * KIB);
    bound_indexes(options, table);
    rocksdb_options_set_info_log_level(options, LOG_LEVEL_HEADER);
    rocksdb_options_set_stats_dump_period_sec(options, 0);
    rocksdb_options_set_keep_log_file_num(options, 1);
    rocksdb_options_set_allow_concurrent_memtable_write(options, 0);
    if (table == TABLE_RECORDS) {
        /* Only starts and repairs read them, so one sort at the flush replaces a skip list. */
        rocksdb_options_set_memtable_vector_rep(options);
    } else {
        rocksdb_options_set_enable_blob_files(options, 1);
        rocksdb_options_set_min_blob_size(options, BLOB_BYTES_MIN);
        rocksdb_options_set_blob_file_size(options, file_bytes / 2);
        rocksdb_options_set_enable_blob_gc(options, 1);
        rocksdb_options_set_blob_gc_age_cutoff(options, BLOB_AGE_CUTOFF);
        rocksdb_options_set_blob_gc_force_threshold(options, 0.2);
        /* A removal is tiny and what it frees is not, so sizes alone would never compact it. */
        rocksdb_options_add_compact_on_deletion_collector_factory(options, 128, 16);
    }
    return options;
}

void database_config_init(struct database_config *config, int directory, const char *path,
                          uint64_t limit_bytes)
{
    uint64_t file_bytes = MIN(FILE_BYTES_MAX, disk_reserve_bytes(limit_bytes) / 4);
    *config = (struct database_config){.directory = directory,
                                       .file_bytes = file_bytes,
                                       .payload_reserve_bytes = 4 * file_bytes,
                                       .read_options = rocksdb_readoptions_create(),
                                       .write_options = rocksdb_writeoptions_create()};
    snprintf(config->path, sizeof config->path, "%s/" INDEX_DIRECTORY, path);
    snprintf(config->new_path, sizeof config->new_path, "%s/" INDEX_DIRECTORY ".new", path);
    snprintf(config->old_path, sizeof config->old_path, "%s/" INDEX_DIRECTORY ".old", path);
    for (enum table table = 0; table < TABLE_COUNT; table++)
        config->options[table] = table_options(table, limit_bytes, file_bytes);
    /* The pool is the cache. */
    rocksdb_readoptions_set_fill_cache(config->read_options, 0);
    rocksdb_writeoptions_set_sync(config->write_options, 1);
}

void database_config_free(struct database_config *config)
{
    for (enum table table = 0; table < TABLE_COUNT; table++)
        rocksdb_options_destroy(config->options[table]);
    rocksdb_readoptions_destroy(config->read_options);
    rocksdb_writeoptions_destroy(config->write_options);
}

/*
 * RocksDB 7.8 with assertions aborts when some of its files meet a full disk. So payloads stop well
 * before that, which leaves room for removals and compactions, and the rest stops just before.
 */
enum cairn_status database_check_space(const struct database_config *config, uint64_t bytes,
                                       bool is_payload, struct error *error)
{
    uint64_t reserve_bytes = is_payload ? config->payload_reserve_bytes : config->file_bytes;
    return directory_check_space(config->directory, bytes, reserve_bytes, error);
}

enum cairn_status database_status(char *message, const char *action, struct error *error)
{
    if (!message)
        return CAIRN_OK;
    bool is_damage = strncmp(message, "Corruption", strlen("Corruption")) == 0 ||
                     strstr(message, "No such file or directory");
    error_set(error, "%s: %s", action, message);
    rocksdb_free(message);
    return is_damage ? CAIRN_CORRUPT : CAIRN_DISK_ERROR;
}

enum cairn_status database_open(struct database *database, const struct database_config *config,
                                const char *path, enum database_mode mode, struct error *error)
{
    static const char *const NAMES[TABLE_COUNT] = {"default", "payloads"};
    const rocksdb_options_t *const *options = (const rocksdb_options_t *const *)config->options;
    int count = mode == DATABASE_READ_RECORDS ? 1 : TABLE_COUNT;
    char *message = NULL;
    assert(!database->db);
    *database = (struct database){.config = config};
    if (mode == DATABASE_WRITE)
        database->db = rocksdb_open_column_families(options[TABLE_RECORDS], path, count, NAMES,
                                                    options, database->families, &message);
    else
        database->db = rocksdb_open_for_read_only_column_families(
            options[TABLE_RECORDS], path, count, NAMES, options, database->families, 0, &message);
    return database_status(message, "open RocksDB", error);
}

void database_close(struct database *database)
{
    for (size_t i = 0; database->db && i < TABLE_COUNT; i++) {
        if (database->families[i])
            rocksdb_column_family_handle_destroy(database->families[i]);
    }
    if (database->db)
        rocksdb_close(database->db);
    database->db = NULL;
}

enum cairn_status database_write(const struct database *database, rocksdb_writebatch_t *batch,
                                 const char *action, struct error *error)
{
    char *message = NULL;
    rocksdb_write(database->db, database->config->write_options, batch, &message);
    return database_status(message, action, error);
}

enum cairn_status database_flush(const struct database *database, enum table table,
                                 const char *action, struct error *error)
{
    rocksdb_flushoptions_t *options = rocksdb_flushoptions_create();
    char *message = NULL;
    rocksdb_flush_cf(database->db, options, database->families[table], &message);
    rocksdb_flushoptions_destroy(options);
    return database_status(message, action, error);
}

rocksdb_iterator_t *database_iterator(const struct database *database, enum table table)
{
    return rocksdb_create_iterator_cf(database->db, database->config->read_options,
                                      database->families[table]);
}

enum cairn_status iterator_finish(rocksdb_iterator_t *at, const char *action, struct error *error)
{
    char *message = NULL;
    rocksdb_iter_get_error(at, &message);
    rocksdb_iter_destroy(at);
    return database_status(message, action, error);
}
