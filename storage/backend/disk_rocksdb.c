/* Implements `struct disk` from its parts, and gives each commit and repair its order of steps. */
#include "storage/backend/disk_rocksdb.h"

#include "storage/backend/commit_marker.h"
#include "storage/backend/compaction.h"
#include "storage/backend/directory_watch.h"
#include "storage/backend/disk_capacity.h"
#include "storage/backend/drives.h"
#include "storage/backend/eraser.h"
#include "storage/backend/record_format.h"
#include "storage/backend/table_scan.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

struct real_disk {
    struct disk disk;
    int directory;
    int marker;
    int receipts;
    struct tables tables;
    struct drives drives;
    struct delete_log deletes;
    struct eraser eraser;
    bool may_exceed_limit; /* since the start, as when --disk was lowered */
    bool has_removals;     /* since the last measurement */
    bool ignores_deletes;  /* the log is outdated, and a read-only disk cannot remove it */
    /* For the next commit: */
    rocksdb_writebatch_t *batch;
    uint64_t staged_bytes;
    VECTOR(struct key_range) removed_ranges;
    bool has_staged_payloads;
    bool stage_failed;
};

static struct real_disk *real(struct disk *disk)
{
    return CONTAINER_OF(disk, struct real_disk, disk);
}

static enum cairn_status scan(struct disk *base, record_fn *visit, void *context,
                              struct error *error)
{
    struct real_disk *disk = real(base);
    struct deleted_set deleted = {0};
    enum cairn_status status =
        disk->ignores_deletes ? CAIRN_OK : deleted_set_read(&deleted, disk->directory, error);
    if (status == CAIRN_OK)
        status = table_scan(&disk->tables, &deleted, visit, context, error);
    free(deleted.entries);
    return status;
}

/* ---- Commits ---- */

static void add_to_batch(struct real_disk *disk, enum table table, struct slice key,
                         const struct slice *value)
{
    rocksdb_column_family_handle_t *family = disk->tables.database.families[table];
    disk->staged_bytes += key.bytes + (value ? value->bytes : 0);
    if (value)
        rocksdb_writebatch_put_cf(disk->batch, family, (const char *)key.data, key.bytes,
                                  (const char *)value->data, value->bytes);
    else
        rocksdb_writebatch_delete_cf(disk->batch, family, (const char *)key.data, key.bytes);
}

static void stage(struct disk *base, enum table table, struct slice key, const struct spans *parts)
{
    struct real_disk *disk = real(base);
    struct writer joined = {0};
    for (size_t i = 0; parts && parts->count > 1 && i < parts->count; i++)
        write_raw(&joined, parts->all[i].iov_base, parts->all[i].iov_len);
    struct slice value = writer_slice(&joined);
    if (parts && parts->count == 1)
        value = (struct slice){.data = parts->all[0].iov_base, .bytes = parts->bytes};
    add_to_batch(disk, table, key, parts ? &value : NULL);
    /* All of a layout's objects depend on its record, so the other table keeps a spare. */
    if (table == TABLE_RECORDS && is_layout_record(key))
        add_to_batch(disk, TABLE_PAYLOADS, key, parts ? &value : NULL);
    if (table == TABLE_RECORDS)
        delete_log_note_sequence(&disk->deletes, object_record_head(key, value).sequence);
    disk->has_removals |= !parts;
    disk->has_staged_payloads |= parts && table == TABLE_PAYLOADS;
    disk->stage_failed |= joined.failed;
    writer_free(&joined);
}

static void stage_deletion(struct disk *base, struct slice key, uint64_t sequence)
{
    real(base)->stage_failed |= !delete_log_stage(&real(base)->deletes, key, sequence);
    eraser_add(&real(base)->eraser, key);
}

static void stage_prefix_removal(struct disk *base, enum table table, struct slice prefix)
{
    struct real_disk *disk = real(base);
    struct key_range range = key_range_of_prefix(table, prefix);
    rocksdb_writebatch_delete_range_cf(disk->batch, disk->tables.database.families[table],
                                       range.first, prefix.bytes, range.end, prefix.bytes);
    disk->staged_bytes += 2 * prefix.bytes;
    VECTOR_PUSH(&disk->removed_ranges, range);
}

static void drop_staged(struct real_disk *disk)
{
    VECTOR_FREE(&disk->removed_ranges);
    VECTOR_FREE(&disk->deletes.staged);
    /* A cleared batch would keep its largest size for ever. */
    rocksdb_writebatch_destroy(disk->batch);
    disk->batch = rocksdb_writebatch_create();
    disk->staged_bytes = 0;
    disk->has_staged_payloads = disk->stage_failed = false;
}

/* Without room for a compaction, the delete log goes on growing until there is some. */
static enum cairn_status compact_if_due(struct real_disk *disk, struct error *error)
{
    struct tables *tables = &disk->tables;
    if (!delete_log_wants_compaction(&disk->deletes) || !compaction_has_room(&tables->database))
        return CAIRN_OK;
    enum cairn_status status = tables_note(tables, compaction_run(&tables->database, error));
    tables->needs_reopen = status != CAIRN_OK;
    return status == CAIRN_OK ? delete_log_empty(&disk->deletes, error) : status;
}

static enum cairn_status commit(struct disk *base, struct error *error)
{
    struct real_disk *disk = real(base);
    bool has_changes = disk->staged_bytes > 0 || disk->deletes.staged.count > 0;
    enum cairn_status status = disk->stage_failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
    if (status == CAIRN_OK && has_changes &&
        database_check_space(&disk->tables.config, disk->staged_bytes, disk->has_staged_payloads,
                             error) != CAIRN_OK)
        status = CAIRN_FULL;
    if (status == CAIRN_OK && disk->deletes.staged.count > 0)
        status = eraser_mark(&disk->eraser, error);
    if (status == CAIRN_OK && has_changes)
        status = delete_log_prepare(&disk->deletes, disk->tables.commits == 0, error);
    if (status == CAIRN_OK && disk->staged_bytes > 0)
        status = tables_commit(&disk->tables, disk->batch, error);
    if (status == CAIRN_OK)
        status = delete_log_commit(&disk->deletes, error);
    for (size_t i = 0; status == CAIRN_OK && i < disk->removed_ranges.count; i++)
        compaction_reclaim(&disk->tables.database, &disk->removed_ranges.items[i]);
    drop_staged(disk);
    return status == CAIRN_OK && has_changes ? compact_if_due(disk, error) : status;
}

/* ---- The file of put receipts ---- */

static size_t read_receipts(struct disk *base, void *into, size_t bytes)
{
    ssize_t done = pread(real(base)->receipts, into, bytes, 0);
    return (size_t)MAX(done, 0);
}

/* A lost write only confirms fewer puts. But an outdated epoch, at offset 0, would confirm more. */
static void write_receipts(struct disk *base, uint64_t offset, struct slice bytes)
{
    if (pwrite(real(base)->receipts, bytes.data, bytes.bytes, (off_t)offset) > 0 && offset == 0)
        fdatasync(real(base)->receipts);
}

static enum cairn_status empty_receipts(const struct real_disk *disk, struct error *error)
{
    return ftruncate(disk->receipts, 0) == 0 && fdatasync(disk->receipts) == 0
               ? CAIRN_OK
               : FAIL(error, CAIRN_DISK_ERROR, "empty " PUTTERS_FILE ": %m");
}

/* ---- The file of the daily budget's debt ---- */

static void read_debt(struct disk *base, void *into, size_t bytes)
{
    directory_read_file(real(base)->directory, DEBT_FILE, into, bytes);
}

/* Not worth a sync: a power cut forgets only the last seconds' writes. */
static void write_debt(struct disk *base, struct slice bytes)
{
    int fd = openat(real(base)->directory, DEBT_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    ssize_t ignored = write(fd, bytes.data, bytes.bytes);
    (void)ignored;
    close(fd);
}

/* ---- Files that were removed or damaged ---- */

static enum cairn_status check(struct disk *base, struct error *error)
{
    struct real_disk *disk = real(base);
    if (drives_check(&disk->drives, error) != CAIRN_OK ||
        database_watch_check(&disk->tables.watch, &disk->tables.database, error) != CAIRN_OK)
        return CAIRN_DISK_ERROR;
    if (!file_is_in_place(disk->directory, COMMIT_MARKER_FILE, disk->marker) ||
        !file_is_in_place(disk->directory, PUTTERS_FILE, disk->receipts))
        return FAIL(error, CAIRN_DISK_ERROR,
                    "the store's file " COMMIT_MARKER_FILE " or " PUTTERS_FILE
                    " was removed or replaced");
    eraser_poll(&disk->eraser);
    return delete_log_restore(&disk->deletes, error);
}

/* The new file gets the content that the open one still has. It is safe if some is lost. */
static enum cairn_status restore_file(const struct real_disk *disk, const char *name, int fd,
                                      struct error *error)
{
    if (file_is_in_place(disk->directory, name, fd))
        return CAIRN_OK;
    int old = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    enum cairn_status status = file_recreate(disk->directory, name, fd, error);
    if (status == CAIRN_OK)
        sendfile(fd, old, &(off_t){0}, INT32_MAX);
    if (old >= 0)
        close(old);
    return status;
}

static enum cairn_status repair(struct disk *base, struct error *error)
{
    struct real_disk *disk = real(base);
    if (disk->tables.is_read_only)
        return FAIL(error, CAIRN_CORRUPT,
                    "the index is damaged; cairnctl verify --repair mends it");
    drop_staged(disk);
    /* A pass may be what makes room on a full file system, so only a reopening ends it. */
    bool reopens = tables_need_repair(&disk->tables);
    if (reopens)
        eraser_interrupt(&disk->eraser);
    enum cairn_status status = database_check_space(&disk->tables.config, 0, false, error);
    if (status != CAIRN_OK)
        return status;
    status = drives_restore(&disk->drives, &base->lost.drives, error);
    if (status == CAIRN_OK)
        status = restore_file(disk, COMMIT_MARKER_FILE, disk->marker, error);
    if (status == CAIRN_OK)
        status = restore_file(disk, PUTTERS_FILE, disk->receipts, error);
    if (status == CAIRN_OK && reopens)
        status = tables_restore(&disk->tables, &base->lost, error);
    /* After a crash, the receipts would confirm puts that are lost. */
    if (disk_has_lost_data(base) && empty_receipts(disk, error) != CAIRN_OK)
        status = CAIRN_DISK_ERROR;
    return status == CAIRN_OK && reopens ? tables_reopen(&disk->tables, error) : status;
}

/* ---- Payloads ---- */

static enum cairn_status read_payload(struct disk *base, struct slice key, const struct spans *into,
                                      struct error *error)
{
    return tables_read_payload(&real(base)->tables, key, into, error);
}

static enum cairn_status move_extents(struct disk *base, struct extent_run *run,
                                      struct error *error)
{
    return drives_move(&real(base)->drives, run, error);
}

static enum cairn_status sync_extents(struct disk *base, struct error *error)
{
    return drives_sync(&real(base)->drives, error);
}

static void discard_extent(struct disk *base, uint64_t offset, uint64_t bytes)
{
    if (!real(base)->tables.is_read_only)
        drives_discard(&real(base)->drives, offset, bytes);
}

static void revive(struct disk *base, unsigned drive)
{
    drives_revive(&real(base)->drives, drive);
}

static void measure(struct disk *base, struct disk_room *room)
{
    struct real_disk *disk = real(base);
    drives_measure(&disk->drives, room);
    uint64_t bytes = room->table_bytes = directory_taken_bytes(disk->tables.config.path);
    FOR_EACH_DRIVE (i, base->drives)
        bytes += room->drives[i].file_bytes;
    disk->may_exceed_limit &= bytes > disk->drives.options.limit_bytes;
    /* An idle RocksDB would never free the space of what was evicted to make room. */
    if (disk->has_removals && (disk->may_exceed_limit || room->drives[0].spare_bytes < 0))
        eraser_add(&disk->eraser, (struct slice){0});
    disk->has_removals = false;
}

/* ---- Opening and closing ---- */

static void close_disk(struct disk *base)
{
    struct real_disk *disk = real(base);
    eraser_close(&disk->eraser);
    tables_close(&disk->tables);
    if (disk->marker >= 0)
        close(disk->marker);
    if (disk->receipts >= 0) {
        fdatasync(disk->receipts);
        close(disk->receipts);
    }
    rocksdb_writebatch_destroy(disk->batch);
    VECTOR_FREE(&disk->removed_ranges);
    VECTOR_FREE(&disk->deletes.staged);
    drives_close(&disk->drives);
    if (disk->directory >= 0)
        close(disk->directory);
    free(disk);
}

/* Version 0.1 updates neither the delete log nor the receipts, and gives new objects sequences that
 * old deletes cover. So both files go if it has run. Opening the tables erases the evidence. */
static enum cairn_status open_small_files(struct real_disk *disk, bool is_read_only,
                                          struct error *error)
{
    int flags = (is_read_only ? O_RDONLY : O_RDWR | O_CREAT) | O_CLOEXEC;
    disk->marker = openat(disk->directory, COMMIT_MARKER_FILE, flags, 0600);
    if (is_read_only) {
        disk->ignores_deletes = commit_marker_shows_rollback(disk->marker);
        return CAIRN_OK;
    }
    if (disk->marker < 0 ||
        (disk->receipts = openat(disk->directory, PUTTERS_FILE, flags, 0600)) < 0)
        return FAIL(error, CAIRN_DISK_ERROR, "open %s: %m",
                    disk->marker < 0 ? COMMIT_MARKER_FILE : PUTTERS_FILE);
    if (!commit_marker_shows_rollback(disk->marker))
        return CAIRN_OK;
    if ((unlinkat(disk->directory, DELETE_LOG_FILE, 0) != 0 && errno != ENOENT) ||
        fsync(disk->directory) != 0)
        return FAIL(error, CAIRN_DISK_ERROR, "remove " DELETE_LOG_FILE ": %m");
    return empty_receipts(disk, error);
}

enum cairn_status disk_rocksdb_open(const struct disk_options *options, struct disk **opened,
                                    struct disk_traits *traits, struct error *error)
{
    struct real_disk *disk = malloc(sizeof *disk);
    if (!disk)
        return FAIL_NO_MEMORY(error);
    *disk = (struct real_disk){
        .disk = {.scan = scan,
                 .stage = stage,
                 .stage_deletion = stage_deletion,
                 .stage_prefix_removal = stage_prefix_removal,
                 .commit = commit,
                 .check = check,
                 .repair = repair,
                 .read_payload = read_payload,
                 .move_extents = move_extents,
                 .sync_extents = sync_extents,
                 .discard_extent = discard_extent,
                 .measure = measure,
                 .revive = revive,
                 .read_receipts = read_receipts,
                 .write_receipts = write_receipts,
                 .read_debt = read_debt,
                 .write_debt = write_debt,
                 .close = close_disk},
        .directory = -1,
        .may_exceed_limit = true,
        .marker = -1,
        .receipts = -1,
        .batch = rocksdb_writebatch_create(),
    };
    enum cairn_status status = drive_ids_check_store(options, error);
    if (status == CAIRN_OK)
        status = directory_open(options->path, &disk->directory, error);
    if (status == CAIRN_OK)
        status = open_small_files(disk, options->is_read_only, error);
    if (status == CAIRN_OK)
        status = tables_open(&disk->tables, options, disk->directory, disk->marker,
                             &disk->disk.has_damage, error);
    /* A new database has none of the puts that the receipts confirm. */
    if (status == CAIRN_OK && disk->tables.commits == 0 && !options->is_read_only)
        status = empty_receipts(disk, error);
    if (status == CAIRN_OK)
        status = drives_open(&disk->drives, &disk->disk, options, disk->directory,
                             disk->tables.config.payload_reserve_bytes, traits, error);
    if (status == CAIRN_OK)
        status = delete_log_open(&disk->deletes, disk->directory, options->limit_bytes, error);
    if (status != CAIRN_OK) {
        error_prefix(error, "open the store in %s", options->path);
        close_disk(&disk->disk);
        return status;
    }
    eraser_open(&disk->eraser, &disk->tables.database);
    disk->disk.last_sequence = disk->deletes.ceiling;
    *opened = &disk->disk;
    return CAIRN_OK;
}
