/* A stored record: a byte with its key's length, the key, and the value. */
#include "storage/disk/records.h"
#include "tests/fuzz/fuzz.h"

static void check_object(const struct stored_record *record)
{
    struct extent_list list = {0};
    uint64_t bytes = 0;
    assert(record->checksums.bytes == piece_count(record->bytes) * sizeof(uint64_t));
    assert(record->drive < DRIVES_MAX && record_extents(record, &list));
    for (uint32_t i = 0; i < extent_list_count(&list); i++) {
        struct extent extent = extent_list_items(&list)[i];
        assert(extent.pages > 0 && extent_drive(extent) == record->drive);
        assert(extent.first_page % DRIVE_PAGES + extent.pages <= record->end_page);
        bytes += extent_bytes(extent);
    }
    assert(record->end_page <= DRIVE_PAGES);
    assert(bytes == 0 || bytes == round_up(record->bytes, PAGE_BYTES));
    extent_list_clear(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct reader in = reader_of((struct slice){data, bytes});
    struct slice key = read_raw(&in, read_u8(&in));
    struct slice value = read_raw(&in, in.left);
    struct stored_record record;
    if (!record_parse(&record, key, value))
        return 0;
    assert(lies_within(record.hash, key) && record.hash.bytes <= CAIRN_HASH_BYTES_MAX);
    const struct slice parts[] = {record.tenant,      record.layout_json, record.sizes,
                                  record.parent_hash, record.saved_use,   record.checksums};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert(lies_within(parts[i], value));
    assert(lies_within(record.pin_name, value) &&
           record.pin_name.bytes <= CAIRN_PIN_NAME_BYTES_MAX);
    if (record.kind == RECORD_OBJECT)
        check_object(&record);
    return 0;
}
