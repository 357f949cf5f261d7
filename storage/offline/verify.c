/* Checks a stopped store. */
#include "storage/offline/verify.h"

#include "base/text.h"
#include "base/xxh3.h"
#include "storage/disk/records.h"
#include "storage/offline/offline.h"

#include <inttypes.h>

struct verifier {
    const struct disk_options *options;
    struct disk *disk;
    struct verification *found;
    uint64_t cut_objects; /* the recovery counts these too */
    uint8_t *buffer;
    uint64_t buffer_bytes;
};

static void ignore_progress(struct extent_run *run, uint64_t bytes)
{
    (void)run, (void)bytes;
}

static enum cairn_status read_extents(struct verifier *check, const struct stored_record *record,
                                      struct error *error)
{
    struct extent_list list = {0};
    enum cairn_status status = record_extents(record, &list) ? CAIRN_OK : FAIL_NO_MEMORY(error);
    uint8_t *into = check->buffer;
    for (uint32_t i = 0; status == CAIRN_OK && i < extent_list_count(&list); i++) {
        struct extent extent = extent_list_items(&list)[i];
        for (uint64_t done = 0; status == CAIRN_OK && done < extent_bytes(extent);) {
            struct extent_io io = {.offset = extent_offset(extent) + done,
                                   .data = into,
                                   .bytes = MIN(extent_bytes(extent) - done, 64 * MIB)};
            struct extent_run run = {
                .write = false, .ios = &io, .count = 1, .advance = ignore_progress};
            status = check->disk->move_extents(check->disk, &run, error);
            into += io.bytes;
            done += io.bytes;
        }
    }
    extent_list_clear(&list);
    return status;
}

static enum cairn_status check_payload(struct verifier *check, struct slice key,
                                       const struct stored_record *record, struct error *error)
{
    uint64_t needed = round_up(record->bytes + 1, PAGE_BYTES);
    if (needed > check->buffer_bytes) {
        free(check->buffer);
        check->buffer = aligned_alloc(PAGE_BYTES, needed);
        check->buffer_bytes = check->buffer ? needed : 0;
    }
    if (!check->buffer)
        return FAIL_NO_MEMORY(error);
    struct iovec whole = {check->buffer, record->bytes};
    struct spans into = {.all = &whole, .count = 1, .bytes = record->bytes};
    enum cairn_status status = record->extents.bytes > 0
                                   ? read_extents(check, record, error)
                                   : check->disk->read_payload(check->disk, key, &into, error);
    struct reader checksums = reader_of(record->checksums);
    for (uint64_t at = 0; status == CAIRN_OK && at < record->bytes; at += PIECE_BYTES) {
        if (read_u64(&checksums) !=
            XXH3_64bits(check->buffer + at, MIN(PIECE_BYTES, record->bytes - at)))
            status = FAIL(error, CAIRN_CORRUPT, "it fails its checksum");
    }
    return status;
}

static enum cairn_status check_record(void *context, struct slice key, struct slice value,
                                      struct error *error)
{
    struct verifier *check = context;
    struct disk *disk = check->disk;
    struct stored_record record;
    if (!record_parse(&record, key, value) || record.kind != RECORD_OBJECT)
        return CAIRN_OK;
    /* A forgotten argument must not cost a drive's objects. */
    if (!(disk_available_drives(disk) & drive_bit(record.drive)))
        return FAIL(error, CAIRN_INVALID,
                    "it has objects in an extent directory that is not given");
    enum cairn_status status = check_payload(check, key, &record, error);
    if (status == CAIRN_OK) {
        check->found->objects++;
        check->found->bytes += record.bytes;
    }
    if (status != CAIRN_CORRUPT && status != CAIRN_DISK_ERROR)
        return status;
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hash, record.hash.data, record.hash.bytes);
    error_prefix(error, "the object of layout %" PRIu64 ", slot %u, hash %s is damaged",
                 record.keyspace_id, record.slot, hash);
    check->options->warn(error->text);
    check->found->damaged_objects++;
    if (check->options->is_read_only) {
        check->cut_objects += record_is_cut_off(&record, disk);
        return CAIRN_OK;
    }
    for (enum table table = 0; table < TABLE_COUNT; table++)
        disk->stage(disk, table, key, NULL);
    return CAIRN_OK;
}

/* Recovers as a server would, which finds contradictions and frees what no record points to. */
static enum cairn_status check_structure(struct verifier *check, struct error *error)
{
    struct offline_store *offline;
    enum cairn_status status = offline_recover(check->disk, check->options->warn, &offline, error);
    if (status != CAIRN_OK)
        return status;
    check->found->damaged_records =
        store_stats(offline_get_store(offline)).damaged_objects - check->cut_objects;
    if (!check->options->is_read_only)
        status = offline_commit(offline, error);
    offline_close(offline);
    return status;
}

static enum cairn_status check_all(struct verifier *check, struct error *error)
{
    struct disk *disk = check->disk;
    bool may_write = !check->options->is_read_only;
    enum cairn_status status = disk->scan(disk, check_record, check, error);
    if (may_write && (status == CAIRN_CORRUPT || (status == CAIRN_OK && disk->has_damage)) &&
        (status = disk->repair(disk, error)) == CAIRN_OK) {
        /* Objects whose payloads the repair dropped are not met again. */
        uint64_t damaged_objects = check->found->damaged_objects;
        *check->found = (struct verification){0};
        status = disk->scan(disk, check_record, check, error);
        check->found->damaged_objects = MAX(check->found->damaged_objects, damaged_objects);
    }
    if (may_write && status == CAIRN_OK)
        status = disk->commit(disk, error);
    if (status == CAIRN_OK)
        status = check_structure(check, error);
    check->found->has_damaged_index = disk->has_damage;
    return status;
}

enum cairn_status store_verify(struct disk_options options, struct verification *found,
                               struct error *error)
{
    *found = (struct verification){0};
    struct verifier check = {.options = &options, .found = found};
    enum cairn_status status = offline_open_disk(options, &check.disk, error);
    if (status == CAIRN_OK) {
        status = check_all(&check, error);
        check.disk->close(check.disk);
    }
    free(check.buffer);
    if (status != CAIRN_CORRUPT || !options.is_read_only)
        return status;
    options.warn(error->text);
    found->has_damaged_index = true;
    return CAIRN_OK;
}
