/*
 * A rebuild is a copy, because RocksDB cannot compact a file with a bad block, and its own repair
 * throws such a file away whole. That repair is used only where a file does not open at all.
 */
#include "storage/backend/database_rebuild.h"

#include "storage/backend/record_format.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define BATCH_BYTES MIB
#define READ_ACTION "read the old index"
#define REPLACE_FAILURE "replace the damaged index: %m"

static int remove_file(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file, (void)type, (void)walk;
    return remove(path);
}

static bool remove_tree(const char *path)
{
    return nftw(path, remove_file, 4, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT;
}

/* The old database is renamed only once the new one is complete. */
enum cairn_status database_settle(const struct database_config *config, struct error *error)
{
    bool is_between = access(config->path, F_OK) != 0 && access(config->old_path, F_OK) == 0;
    if ((is_between &&
         (rename(config->new_path, config->path) != 0 || fsync(config->directory) != 0)) ||
        !remove_tree(config->new_path) || !remove_tree(config->old_path))
        return FAIL(error, CAIRN_DISK_ERROR, REPLACE_FAILURE);
    return CAIRN_OK;
}

/* If the old directory is gone, an empty one stands for it. */
enum cairn_status database_replace(const struct database_config *config, struct error *error)
{
    if ((mkdir(config->path, 0700) != 0 && errno != EEXIST) || fsync(config->directory) != 0 ||
        rename(config->path, config->old_path) != 0)
        return FAIL(error, CAIRN_DISK_ERROR, REPLACE_FAILURE);
    return database_settle(config, error);
}

/* ---- Writing the new database ---- */

struct database_copy {
    const struct database *from;
    struct database to;
    rocksdb_writebatch_t *batch;
    struct rebuild_report report;
    enum cairn_status status; /* the first failure; CAIRN_CORRUPT only if `from` is at fault */
    struct error *error;
};

static struct database_copy copy_begin(const struct database_config *config,
                                       const struct database *from, struct error *error)
{
    struct database_copy copy = {
        .from = from, .batch = rocksdb_writebatch_create(), .error = error};
    if (database_settle(config, error) != CAIRN_OK ||
        database_open(&copy.to, config, config->new_path, DATABASE_WRITE, error) != CAIRN_OK)
        copy.status = CAIRN_DISK_ERROR;
    return copy;
}

static void write_batch_of_at_least(struct database_copy *copy, size_t least_bytes)
{
    size_t bytes;
    rocksdb_writebatch_data(copy->batch, &bytes);
    if (bytes < least_bytes)
        return;
    if (copy->status == CAIRN_OK &&
        (database_check_space(copy->to.config, bytes, false, copy->error) != CAIRN_OK ||
         database_write(&copy->to, copy->batch, "write the new index", copy->error) != CAIRN_OK))
        copy->status = CAIRN_DISK_ERROR;
    rocksdb_writebatch_clear(copy->batch);
}

static void put(struct database_copy *copy, enum table table, struct slice key, struct slice value)
{
    rocksdb_writebatch_put_cf(copy->batch, copy->to.families[table], (const char *)key.data,
                              key.bytes, (const char *)value.data, value.bytes);
    write_batch_of_at_least(copy, BATCH_BYTES);
}

static enum cairn_status copy_end(struct database_copy *copy)
{
    bool was_open = copy->to.db != NULL;
    write_batch_of_at_least(copy, 0);
    rocksdb_writebatch_destroy(copy->batch);
    database_close(&copy->to);
    if (copy->status != CAIRN_OK && was_open)
        remove_tree(copy->to.config->new_path);
    return copy->status;
}

/* ---- From an open database whose files were removed ---- */

static void copy_table(struct database_copy *copy, enum table table)
{
    rocksdb_iterator_t *at = database_iterator(copy->from, table);
    for (rocksdb_iter_seek_to_first(at); copy->status == CAIRN_OK && rocksdb_iter_valid(at);
         rocksdb_iter_next(at))
        put(copy, table, iterator_key(at), iterator_value(at));
    enum cairn_status status = iterator_finish(at, READ_ACTION, copy->error);
    copy->status = copy->status == CAIRN_OK ? status : copy->status;
}

enum cairn_status database_copy_removed(const struct database *from, struct disk_loss *lost,
                                        struct error *error)
{
    _Static_assert(TABLE_RECORDS == 0, "the other tables are of no use without the records");
    enum table count = from->db ? TABLE_COUNT : 0;
    enum cairn_status status;
    do { /* If a table cannot be read, the copy starts again with only the tables before it. */
        struct database_copy copy = copy_begin(from->config, from, error);
        for (enum table table = 0; copy.status == CAIRN_OK && table < count; table++) {
            copy_table(&copy, table);
            count = copy.status == CAIRN_CORRUPT ? table : count;
        }
        status = copy_end(&copy);
    } while (status == CAIRN_CORRUPT);
    for (; status == CAIRN_OK && count < TABLE_COUNT; count++)
        lost->tables[count] = true;
    return status;
}

/* ---- From damaged files ---- */

static bool copy_payload(struct database_copy *copy, struct slice key)
{
    const struct database *from = copy->from;
    if (!from->families[TABLE_PAYLOADS])
        return false;
    char *message = NULL;
    struct slice value;
    char *data =
        rocksdb_get_cf(from->db, from->config->read_options, from->families[TABLE_PAYLOADS],
                       (const char *)key.data, key.bytes, &value.bytes, &message);
    value.data = (const uint8_t *)data;
    if (data)
        put(copy, TABLE_PAYLOADS, key, value);
    rocksdb_free(message);
    rocksdb_free(data);
    return value.data != NULL;
}

static void copy_record(struct database_copy *copy, const rocksdb_iterator_t *at)
{
    struct slice key = iterator_key(at);
    struct slice value = iterator_value(at);
    struct object_record_head object = object_record_head(key, value);
    if (object.sequence != 0 && object.extent_count == 0 && !copy_payload(copy, key)) {
        copy->report.lost_payloads++;
        return;
    }
    if (is_layout_record(key))
        put(copy, TABLE_PAYLOADS, key, value);
    /* The empty key has the count of commits, which starts again. */
    if (key.bytes > 0)
        put(copy, TABLE_RECORDS, key, value);
    copy->report.kept_objects += object.sequence != 0;
}

static void copy_spare_layouts(struct database_copy *copy)
{
    if (!copy->from->families[TABLE_PAYLOADS])
        return;
    rocksdb_iterator_t *at = database_iterator(copy->from, TABLE_PAYLOADS);
    for (rocksdb_iter_seek(at, (const char[]){LAYOUT_RECORD_TAG}, 1);
         rocksdb_iter_valid(at) && is_layout_record(iterator_key(at)); rocksdb_iter_next(at))
        copy_record(copy, at);
    rocksdb_iter_destroy(at);
}

/* A key padded with zeros, as a big-endian number. */
struct key_number {
    uint8_t digits[RECORD_KEY_BYTES_MAX];
};

static struct key_number number_of(struct slice key)
{
    struct key_number number = {0};
    memcpy(number.digits, key.data, MIN(key.bytes, sizeof number.digits));
    return number;
}

/* False if it overflows. */
static bool add_power_of_two(struct key_number *number, size_t exponent)
{
    unsigned carry = 1U << exponent % 8;
    for (size_t i = sizeof number->digits - exponent / 8; carry && i-- > 0; carry >>= 8) {
        carry += number->digits[i];
        number->digits[i] = (uint8_t)carry;
    }
    return carry == 0;
}

/*
 * Nothing says where a bad block ends. So this seeks ever further until a seek works, and copies
 * backwards from there to the gap. It sets `last` to the key of that seek.
 */
static bool cross_gap(struct database_copy *copy, struct key_number *last)
{
    for (size_t exponent = 0; exponent < 8 * sizeof last->digits; exponent++) {
        struct key_number beyond = *last;
        if (!add_power_of_two(&beyond, exponent))
            return false;
        rocksdb_iterator_t *at = database_iterator(copy->from, TABLE_RECORDS);
        rocksdb_iter_seek(at, (const char *)beyond.digits, sizeof beyond.digits);
        if (iterator_finish(at, READ_ACTION, &(struct error){0}) != CAIRN_OK)
            continue;
        at = database_iterator(copy->from, TABLE_RECORDS);
        for (rocksdb_iter_seek_for_prev(at, (const char *)beyond.digits, sizeof beyond.digits);
             rocksdb_iter_valid(at); rocksdb_iter_prev(at)) {
            struct key_number here = number_of(iterator_key(at));
            if (memcmp(&here, last, sizeof here) <= 0)
                break;
            copy_record(copy, at);
        }
        rocksdb_iter_destroy(at);
        *last = beyond;
        return true;
    }
    return false;
}

static void copy_records(struct database_copy *copy)
{
    struct key_number last = {0};
    do {
        rocksdb_iterator_t *at = database_iterator(copy->from, TABLE_RECORDS);
        for (rocksdb_iter_seek(at, (const char *)last.digits, sizeof last.digits);
             copy->status == CAIRN_OK && rocksdb_iter_valid(at); rocksdb_iter_next(at)) {
            copy_record(copy, at);
            last = number_of(iterator_key(at));
        }
        if (iterator_finish(at, READ_ACTION, &(struct error){0}) == CAIRN_OK)
            return;
        copy->report.gaps++;
    } while (cross_gap(copy, &last));
}

/* Opens every file of records at once, so that one which does not open is found here. */
static enum cairn_status check_record_files(struct database_config config, struct error *error)
{
    config.options[TABLE_RECORDS] = rocksdb_options_create_copy(config.options[TABLE_RECORDS]);
    rocksdb_options_set_max_open_files(config.options[TABLE_RECORDS], -1);
    struct database trial = {0};
    enum cairn_status status =
        database_open(&trial, &config, config.path, DATABASE_READ_RECORDS, error);
    database_close(&trial);
    rocksdb_options_destroy(config.options[TABLE_RECORDS]);
    return status;
}

static enum cairn_status open_damaged(struct database *from, const struct database_config *lenient,
                                      bool distrusts_manifest, struct error *error)
{
    enum cairn_status status =
        distrusts_manifest ? CAIRN_CORRUPT : check_record_files(*lenient, error);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        rocksdb_options_set_paranoid_checks(lenient->options[i], 0);
    if (status == CAIRN_CORRUPT) {
        char *message = NULL;
        rocksdb_repair_db(lenient->options[TABLE_RECORDS], lenient->path, &message);
        status = database_status(message, "repair RocksDB", error);
    }
    if (status == CAIRN_OK &&
        database_open(from, lenient, lenient->path, DATABASE_READ, error) != CAIRN_OK)
        status = database_open(from, lenient, lenient->path, DATABASE_READ_RECORDS, error);
    return status;
}

static rocksdb_options_t *lenient_options(rocksdb_options_t *usual)
{
    rocksdb_options_t *options = rocksdb_options_create();
    char *message = NULL;
    /* A repair puts all files on one level, where their ages may overlap. And cross_gap() opens
     * hundreds of iterators, each of which would sort an unsorted memtable anew. */
    rocksdb_get_options_from_string(usual, "force_consistency_checks=false;memtable=skip_list",
                                    options, &message);
    rocksdb_free(message);
    rocksdb_options_set_create_if_missing(options, 0);
    rocksdb_options_set_wal_recovery_mode(options, rocksdb_skip_any_corrupted_records_recovery);
    return options;
}

enum cairn_status database_copy_damaged(const struct database_config *config,
                                        bool distrusts_manifest, struct rebuild_report *report,
                                        struct error *error)
{
    struct database_config lenient = *config;
    for (size_t i = 0; i < TABLE_COUNT; i++)
        lenient.options[i] = lenient_options(config->options[i]);
    struct database from = {0};
    enum cairn_status status = open_damaged(&from, &lenient, distrusts_manifest, error);
    /* Where nothing at all can be read, the new database stays empty. */
    if (status == CAIRN_OK || status == CAIRN_CORRUPT) {
        struct database_copy copy = copy_begin(config, &from, error);
        if (copy.status == CAIRN_OK && from.db) {
            copy_spare_layouts(&copy);
            copy_records(&copy);
        }
        status = copy_end(&copy);
        *report = copy.report;
        report->gaps += !from.db;
    }
    database_close(&from);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        rocksdb_options_destroy(lenient.options[i]);
    return status;
}
