/* The life of the store's database: opening, damage, replacement and closing. */
#include "storage/backend/tables.h"

#include "storage/backend/commit_marker.h"
#include "storage/backend/database_rebuild.h"
#include "storage/backend/directory_watch.h"

#include <assert.h>
#include <inttypes.h>
#include <unistd.h>

enum cairn_status tables_note(struct tables *tables, enum cairn_status status)
{
    if (status == CAIRN_CORRUPT)
        tables->needs_rebuild = *tables->has_damage = true;
    return status;
}

static void report_damage(struct tables *tables, const struct error *damage)
{
    *tables->has_damage = true;
    if (tables->warn)
        tables->warn(damage->text);
}

static enum cairn_status rebuild(struct tables *tables, bool distrusts_manifest,
                                 struct error *error)
{
    const struct database_config *config = &tables->config;
    struct rebuild_report report;
    tables->commits = 0;
    enum cairn_status status = database_copy_damaged(config, distrusts_manifest, &report, error);
    if (status != CAIRN_OK || (status = database_replace(config, error)) != CAIRN_OK) {
        error_prefix(error, "rebuild the damaged index");
        return status;
    }
    struct error summary;
    error_set(&summary,
              "rebuilt the damaged index: kept %" PRIu64 " objects, lost %" PRIu64
              " inline payloads and %" PRIu64 " runs of records",
              report.kept_objects, report.lost_payloads, report.gaps);
    report_damage(tables, &summary);
    tables->needs_rebuild = false;
    return database_open(&tables->database, config, config->path, DATABASE_WRITE, error);
}

static uint64_t manifest_bytes(const struct tables *tables)
{
    struct database_files files;
    database_list_files(tables->config.path, &files);
    return files.manifest_bytes;
}

/* RocksDB would open such a database, and delete the files that the manifest no longer names. */
static enum cairn_status check_manifest(const struct tables *tables, struct commit_marker marker,
                                        struct error *error)
{
    int directory = tables->config.directory;
    if (faccessat(directory, INDEX_DIRECTORY, F_OK, 0) != 0)
        return tables->is_read_only ? FAIL(error, CAIRN_CORRUPT, "the index is missing") : CAIRN_OK;
    if (marker.commits > 0 && faccessat(directory, INDEX_DIRECTORY "/CURRENT", F_OK, 0) != 0)
        return FAIL(error, CAIRN_CORRUPT, INDEX_DIRECTORY "/CURRENT is missing");
    if (marker.manifest_bytes > manifest_bytes(tables))
        return FAIL(error, CAIRN_CORRUPT, "RocksDB's manifest is missing or cut short");
    return CAIRN_OK;
}

/* RocksDB's repair drops the log's writes to a column family that has no file yet. */
static enum cairn_status write_first_file(struct tables *tables, struct error *error)
{
    const struct database *database = &tables->database;
    const char *action = "write the first table";
    char *message = NULL;
    rocksdb_put_cf(database->db, tables->config.write_options, database->families[TABLE_PAYLOADS],
                   "", 0, "", 0, &message);
    return tables_note(tables, message ? database_status(message, action, error)
                                       : database_flush(database, TABLE_PAYLOADS, action, error));
}

static enum cairn_status open_as_it_is(struct tables *tables, uint64_t marked_commits,
                                       struct error *error)
{
    const struct database_config *config = &tables->config;
    enum database_mode mode = tables->is_read_only ? DATABASE_READ : DATABASE_WRITE;
    enum cairn_status status = database_open(&tables->database, config, config->path, mode, error);
    if (status != CAIRN_OK)
        return status;
    char *message = NULL;
    size_t bytes = 0;
    char *value = rocksdb_get(tables->database.db, config->read_options, "", 0, &bytes, &message);
    tables->commits = 0;
    if (bytes == sizeof tables->commits)
        memcpy(&tables->commits, value, bytes);
    rocksdb_free(value);
    status = tables_note(tables, database_status(message, "read the records", error));
    if (status != CAIRN_OK) {
        database_close(&tables->database);
    } else if (tables->commits < marked_commits) {
        struct error loss;
        error_set(&loss,
                  "the damaged index lacks the last %" PRIu64 " of its %" PRIu64
                  " commits: their puts are lost",
                  marked_commits - tables->commits, marked_commits);
        report_damage(tables, &loss);
    }
    return status;
}

static enum cairn_status open_to_write(struct tables *tables, struct error *error)
{
    enum cairn_status status = database_settle(&tables->config, error);
    if (status != CAIRN_OK ||
        (status = database_check_space(&tables->config, 0, false, error)) != CAIRN_OK)
        return status;
    struct commit_marker marker = commit_marker_read(tables->marker);
    status = check_manifest(tables, marker, error);
    bool distrusts_manifest = status != CAIRN_OK;
    if (status == CAIRN_OK && marker.manifest_bytes > 0) {
        /* The next manifest may rightly be shorter. */
        commit_marker_write(tables->marker, marker.commits, 0);
        fdatasync(tables->marker);
    }
    if (status == CAIRN_OK && !tables->needs_rebuild)
        status = open_as_it_is(tables, marker.commits, error);
    if (status == CAIRN_CORRUPT)
        report_damage(tables, error);
    if (status == CAIRN_CORRUPT || tables->needs_rebuild)
        status = rebuild(tables, distrusts_manifest, error);
    if (status != CAIRN_OK)
        return status;
    commit_marker_write(tables->marker, tables->commits, 0);
    if (*tables->has_damage)
        fdatasync(tables->marker);
    if (tables->commits == 0 && (status = write_first_file(tables, error)) != CAIRN_OK)
        return status;
    return database_watch_start(&tables->watch, tables->config.path, error);
}

enum cairn_status tables_open(struct tables *tables, const struct disk_options *options,
                              int directory, int marker, atomic_bool *has_damage,
                              struct error *error)
{
    *tables = (struct tables){.database.config = &tables->config,
                              .reopening = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                              .watch.fd = -1,
                              .marker = marker,
                              .is_read_only = options->is_read_only,
                              .has_damage = has_damage,
                              .warn = options->warn};
    database_config_init(&tables->config, directory, options->path, options->limit_bytes);
    if (!tables->is_read_only)
        return open_to_write(tables, error);
    struct commit_marker marked = commit_marker_read(marker);
    enum cairn_status status = check_manifest(tables, marked, error);
    return status == CAIRN_OK ? open_as_it_is(tables, marked.commits, error) : status;
}

void tables_close(struct tables *tables)
{
    if (!tables->database.config)
        return;
    bool is_clean = tables->database.db && !tables->is_read_only && !tables->needs_reopen;
    database_close(&tables->database);
    if (is_clean)
        commit_marker_write(tables->marker, tables->commits, manifest_bytes(tables));
    database_watch_stop(&tables->watch);
    database_config_free(&tables->config);
}

enum cairn_status tables_commit(struct tables *tables, rocksdb_writebatch_t *batch,
                                struct error *error)
{
    assert(!tables->is_read_only && tables->database.db);
    tables->commits++;
    rocksdb_writebatch_put(batch, "", 0, (const char *)&tables->commits, sizeof tables->commits);
    enum cairn_status status = database_write(&tables->database, batch, "write the records", error);
    tables->needs_reopen = status != CAIRN_OK;
    if (status == CAIRN_OK)
        commit_marker_write(tables->marker, tables->commits, 0);
    return tables_note(tables, status);
}

static enum cairn_status read_locked(struct tables *tables, struct slice key,
                                     const struct spans *into, struct error *error)
{
    const struct database *database = &tables->database;
    if (!database->db)
        return FAIL(error, CAIRN_UNAVAILABLE, "RocksDB is closed after a failure");
    char *message = NULL;
    rocksdb_pinnableslice_t *value = rocksdb_get_pinned_cf(
        database->db, tables->config.read_options, database->families[TABLE_PAYLOADS],
        (const char *)key.data, key.bytes, &message);
    if (!value)
        return message ? tables_note(tables, database_status(message, "read its payload", error))
                       : FAIL(error, CAIRN_CORRUPT, "its payload is missing");
    size_t bytes;
    const char *data = rocksdb_pinnableslice_value(value, &bytes);
    for (size_t i = 0; bytes == into->bytes && i < into->count; i++) {
        memcpy(into->all[i].iov_base, data, into->all[i].iov_len);
        data += into->all[i].iov_len;
    }
    rocksdb_pinnableslice_destroy(value);
    return bytes == into->bytes ? CAIRN_OK
                                : FAIL(error, CAIRN_CORRUPT, "its payload has %zu bytes", bytes);
}

enum cairn_status tables_read_payload(struct tables *tables, struct slice key,
                                      const struct spans *into, struct error *error)
{
    pthread_rwlock_rdlock(&tables->reopening);
    enum cairn_status status = read_locked(tables, key, into, error);
    pthread_rwlock_unlock(&tables->reopening);
    return status;
}

static enum cairn_status reopen(struct tables *tables, bool has_copy, struct error *error)
{
    enum cairn_status status = CAIRN_OK;
    pthread_rwlock_wrlock(&tables->reopening);
    database_close(&tables->database);
    if (has_copy) {
        commit_marker_write(tables->marker, 0, 0);
        tables->needs_rebuild = false;
        /* Even if the opening fails, the copy must not be taken for somebody else's directory. */
        if ((status = database_replace(&tables->config, error)) == CAIRN_OK)
            status = database_watch_start(&tables->watch, tables->config.path, error);
    }
    if (status == CAIRN_OK)
        status = open_to_write(tables, error);
    pthread_rwlock_unlock(&tables->reopening);
    tables->needs_reopen = status != CAIRN_OK;
    return status;
}

bool tables_need_repair(struct tables *tables)
{
    return tables->needs_reopen || tables->needs_rebuild ||
           database_watch_check(&tables->watch, &tables->database, &(struct error){0}) != CAIRN_OK;
}

enum cairn_status tables_restore(struct tables *tables, struct disk_loss *lost, struct error *error)
{
    int directory = tables->config.directory;
    enum cairn_status status = database_watch_check(&tables->watch, &tables->database, error);
    if (status != CAIRN_CORRUPT)
        return status;
    /* When RocksDB closes, it would delete files from a directory that has replaced its own. */
    status = file_is_in_place(directory, INDEX_DIRECTORY, tables->watch.fd)
                 ? CAIRN_OK
                 : file_set_aside(directory, INDEX_DIRECTORY, error);
    if (status == CAIRN_OK)
        status = database_copy_removed(&tables->database, lost, error);
    return status == CAIRN_OK ? reopen(tables, true, error) : status;
}

enum cairn_status tables_reopen(struct tables *tables, struct error *error)
{
    return tables->needs_reopen || tables->needs_rebuild ? reopen(tables, false, error) : CAIRN_OK;
}
