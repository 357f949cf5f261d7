/* The compactions that the store asks RocksDB for. */
#include "storage/backend/compaction.h"

#include "storage/backend/delete_log.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define ACTION "compact the records"
#define RECLAIM_SHARE 16          /* of a file's size */
#define COMPACTION_FILES_MAX 25   /* RocksDB's default for one step of a compaction */
#define REWRITE_LAST_LEVEL_ONCE 3 /* its kForceOptimized */

static uint64_t property(const struct database *database, const char *name)
{
    uint64_t value = 0;
    rocksdb_property_int(database->db, name, &value);
    return value;
}

bool compaction_has_room(const struct database *database)
{
    uint64_t bytes = property(database, "rocksdb.total-sst-files-size");
    return database_check_space(database->config, bytes, true, &(struct error){0}) == CAIRN_OK;
}

struct key_range key_range_of_prefix(enum table table, struct slice prefix)
{
    struct key_range range = {.table = table};
    assert(prefix.bytes == RECORD_PREFIX_BYTES);
    memcpy(range.first, prefix.data, prefix.bytes);
    memcpy(range.end, prefix.data, prefix.bytes);
    /* The prefix starts with a letter, so the carry ends. */
    for (uint8_t *digit = (uint8_t *)range.end + prefix.bytes - 1; ++*digit == 0;)
        digit--;
    return range;
}

static uint64_t range_bytes(const struct database *database, enum table table, struct slice first,
                            struct slice end)
{
    uint64_t bytes = 0;
    char *message = NULL;
    rocksdb_approximate_sizes_cf(
        database->db, database->families[table], 1, &(const char *){(const char *)first.data},
        &first.bytes, &(const char *){(const char *)end.data}, &end.bytes, &bytes, &message);
    rocksdb_free(message);
    return bytes;
}

/* Of all keys: RocksDB cannot tell a range's. */
static uint64_t blob_bytes(const struct database *database, enum table table)
{
    uint64_t bytes = 0;
    rocksdb_property_int_cf(database->db, database->families[table], "rocksdb.live-blob-file-size",
                            &bytes);
    return bytes;
}

/* RocksDB chooses its compactions by the size of files, and a range's removal is tiny. A failure
 * here shows in the next write. */
void compaction_reclaim(const struct database *database, const struct key_range *range)
{
    const size_t length = RECORD_PREFIX_BYTES;
    uint64_t bytes =
        range_bytes(database, range->table, (struct slice){(const uint8_t *)range->first, length},
                    (struct slice){(const uint8_t *)range->end, length});
    if (bytes + blob_bytes(database, range->table) >=
            database->config->file_bytes / RECLAIM_SHARE &&
        database_check_space(database->config, 0, true, &(struct error){0}) == CAIRN_OK)
        rocksdb_compact_range_cf(database->db, database->families[range->table], range->first,
                                 length, range->end, length);
}

bool compaction_end_log(const struct database *database)
{
    const struct database_config *config = database->config;
    struct error error;
    bool is_flushed = database_check_space(config, config->file_bytes, false, &error) == CAIRN_OK;
    for (enum table table = 0; is_flushed && table < TABLE_COUNT; table++)
        is_flushed = database_flush(database, table, ACTION, &error) == CAIRN_OK;
    return is_flushed;
}

/* The share of the blob files, oldest first, whose payloads a compaction copies. */
static bool set_blob_cutoff(const struct database *database, double share)
{
    char text[16];
    char *message = NULL;
    snprintf(text, sizeof text, "%g", share);
    rocksdb_set_options_cf(database->db, database->families[TABLE_PAYLOADS], 1,
                           &(const char *){"blob_garbage_collection_age_cutoff"},
                           &(const char *){text}, &message);
    return database_status(message, ACTION, &(struct error){0}) == CAIRN_OK;
}

/* A blob file goes only when no table refers to it, so with blob files all keys are rewritten. */
bool compaction_erase(const struct database *database, enum table table, struct slice first,
                      struct slice last)
{
    const struct database_config *config = database->config;
    uint64_t errors = property(database, "rocksdb.background-errors");
    uint64_t blobs = blob_bytes(database, table);
    uint64_t bytes = MIN(range_bytes(database, table, first, last) + config->file_bytes,
                         COMPACTION_FILES_MAX * config->file_bytes);
    if (database_check_space(config, bytes + blobs, false, &(struct error){0}) != CAIRN_OK ||
        (blobs > 0 && !set_blob_cutoff(database, 1)))
        return false;
    rocksdb_compactoptions_t *options = rocksdb_compactoptions_create();
    rocksdb_compactoptions_set_exclusive_manual_compaction(options, 0);
    if (blobs > 0) {
        rocksdb_compactoptions_set_bottommost_level_compaction(options, REWRITE_LAST_LEVEL_ONCE);
        first = last = (struct slice){0};
    }
    rocksdb_compact_range_cf_opt(database->db, database->families[table], options,
                                 (const char *)first.data, first.bytes, (const char *)last.data,
                                 last.bytes);
    rocksdb_compactoptions_destroy(options);
    return (blobs == 0 || set_blob_cutoff(database, BLOB_AGE_CUTOFF)) &&
           property(database, "rocksdb.background-errors") == errors;
}

/* Damage may have uncovered deleted records while the server ran, of which the store knows none. */
static enum cairn_status stage_removals(const struct database *database,
                                        rocksdb_writebatch_t *batch, struct error *error)
{
    struct deleted_set deleted;
    enum cairn_status status = deleted_set_read(&deleted, database->config->directory, error);
    if (deleted.count > 0) {
        rocksdb_iterator_t *at = database_iterator(database, TABLE_RECORDS);
        for (rocksdb_iter_seek_to_first(at); rocksdb_iter_valid(at); rocksdb_iter_next(at)) {
            struct slice key = iterator_key(at);
            if (!deleted_set_covers(&deleted, key, iterator_value(at)))
                continue;
            for (enum table table = 0; table < TABLE_COUNT; table++)
                rocksdb_writebatch_delete_cf(batch, database->families[table],
                                             (const char *)key.data, key.bytes);
        }
        status = iterator_finish(at, ACTION, error);
    }
    free(deleted.entries);
    return status;
}

/* Without this, a power cut could bring the old files back. */
static enum cairn_status sync_directory(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    enum cairn_status status =
        fd >= 0 && fsync(fd) == 0 ? CAIRN_OK : FAIL(error, CAIRN_DISK_ERROR, "sync %s: %m", path);
    if (fd >= 0)
        close(fd);
    return status;
}

enum cairn_status compaction_run(const struct database *database, struct error *error)
{
    uint64_t errors = property(database, "rocksdb.background-errors");
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    enum cairn_status status = stage_removals(database, batch, error);
    if (status == CAIRN_OK)
        status = database_write(database, batch, ACTION, error);
    /* RocksDB's log goes only once both tables are flushed. */
    for (enum table table = 0; status == CAIRN_OK && table < TABLE_COUNT; table++)
        status = database_flush(database, table, ACTION, error);
    if (status == CAIRN_OK) {
        /* The C interface gives no status for this, but after an error an empty write fails. */
        rocksdb_compact_range(database->db, NULL, 0, NULL, 0);
        rocksdb_writebatch_clear(batch);
        status = database_write(database, batch, ACTION, error);
    }
    rocksdb_writebatch_destroy(batch);
    if (status == CAIRN_OK && property(database, "rocksdb.background-errors") != errors)
        status = FAIL(error, CAIRN_DISK_ERROR, "the compaction of the records failed");
    return status == CAIRN_OK ? sync_directory(database->config->path, error) : status;
}
