/* The stored records. A value may have more fields at its end than this version knows. */
#include "storage/disk/records.h"

#include "base/xxh3.h"
#include "keys/batch.h"
#include "keys/sizes.h"

#include <endian.h>

#define EXTENT_RECORD_BYTES 16
/* A key, the fixed fields, one extent, and RocksDB's own bytes for an entry. */
#define OBJECT_RECORD_BYTES 160
#define NODE_RECORD_BYTES 42

uint64_t checksums_digest(const void *checksums, uint64_t object_bytes)
{
    return XXH3_64bits(checksums, piece_count(object_bytes) * sizeof(uint64_t));
}

/* RocksDB keeps dead versions until it compacts them. */
static uint64_t in_rocksdb(uint64_t bytes)
{
    return bytes + bytes / 4;
}

uint64_t object_charge_bytes(uint64_t object_bytes, bool is_inline)
{
    uint64_t record = OBJECT_RECORD_BYTES + piece_count(object_bytes) * sizeof(uint64_t);
    return in_rocksdb(record) +
           (is_inline ? in_rocksdb(object_bytes) : round_up(object_bytes, PAGE_BYTES));
}

uint64_t node_charge_bytes(const struct node *node)
{
    return in_rocksdb(NODE_RECORD_BYTES + 2 * node->hash_bytes);
}

/* The record is kept twice. */
uint64_t layout_charge_bytes(const struct layout *layout)
{
    return 2 *
           in_rocksdb(strlen(layout->json) + layout->slot_count * sizeof(struct cairn_shard_size));
}

static void key_append(struct record_key *key, const void *data, size_t bytes)
{
    memcpy(key->data + key->bytes, data, bytes);
    key->bytes += (uint8_t)bytes;
}

/* Numbers in keys are big-endian, so that keys sort by them. */
struct record_key record_prefix(enum record_kind kind, const struct keyspace *keyspace)
{
    struct record_key key = {.bytes = 1, .data = {kind}};
    uint64_t id = htobe64(keyspace->info.id);
    key_append(&key, &id, sizeof id);
    return key;
}

struct record_key node_record_key(const struct node *node)
{
    struct record_key key = record_prefix(RECORD_NODE, node_keyspace(node));
    key_append(&key, node_hash(node).data, node->hash_bytes);
    return key;
}

struct record_key object_record_key_at(const struct keyspace *keyspace, struct slice hash,
                                       uint32_t slot)
{
    struct record_key key = record_prefix(RECORD_OBJECT, keyspace);
    uint16_t stored_slot = htobe16((uint16_t)slot);
    key_append(&key, hash.data, hash.bytes);
    key_append(&key, &stored_slot, sizeof stored_slot);
    return key;
}

struct record_key object_record_key(const struct object *object)
{
    return object_record_key_at(object_keyspace(object), node_hash(object_node(object)),
                                object->slot);
}

struct record_key pin_record_key(const struct object *object)
{
    struct record_key key = object_record_key(object);
    key.data[0] = RECORD_PIN;
    return key;
}

struct record_key pin_end_record_key(const struct node *node, uint64_t pin)
{
    struct record_key key = node_record_key(node);
    key.data[0] = RECORD_PIN_END;
    pin = htobe64(pin);
    key_append(&key, &pin, sizeof pin);
    return key;
}

/* A name may be longer than a key. */
static struct record_key key_of_name(struct record_key prefix, struct slice name)
{
    XXH128_canonical_t digest;
    XXH128_canonicalFromHash(&digest, XXH3_128bits(name.data, name.bytes));
    key_append(&prefix, &digest, sizeof digest);
    return prefix;
}

struct record_key named_pin_record_key(const struct keyspace *keyspace, const struct named_pin *pin)
{
    return key_of_name(record_prefix(RECORD_NAMED_PIN, keyspace), named_pin_name(pin));
}

static bool is_declared(const struct keyspace *keyspace, const struct group *group, uint32_t shard)
{
    return group->bytes == 0 && keyspace->sizes[group->first_slot + shard] != SIZE_UNDECLARED;
}

void layout_record_write(struct writer *out, const struct keyspace *keyspace)
{
    const struct layout *layout = keyspace->layout;
    write_string(out, tenant_info(keyspace->info.tenant)->name);
    write_string(out, layout->json);
    size_t count_at = out->bytes;
    uint32_t count = 0;
    write_u32(out, count);
    for (uint32_t i = 0; i < layout->group_count; i++) {
        for (uint32_t shard = 0; shard < layout->groups[i].shards; shard++) {
            if (!is_declared(keyspace, &layout->groups[i], shard))
                continue;
            write_u32(out, i);
            write_u32(out, shard);
            write_u64(out, keyspace->sizes[layout_slot(layout, i, shard)]);
            count++;
        }
    }
    if (!out->failed)
        memcpy(out->data + count_at, &count, sizeof count);
    if (keyspace->info.tenant->info.max_age_s != 0)
        write_u32(out, keyspace->info.tenant->info.max_age_s);
}

void node_record_write(struct writer *out, const struct node *node, struct policy *policy)
{
    struct slice parent = node->parent ? node_hash(node_parent(node)) : (struct slice){0};
    write_u32(out, node->end_token);
    write_u8(out, (uint8_t)parent.bytes);
    write_raw(out, parent.data, parent.bytes);
    size_t length_at = out->bytes;
    write_u8(out, 0);
    if (policy->save)
        policy->save(policy, node, out);
    if (!out->failed)
        out->data[length_at] = (uint8_t)(out->bytes - length_at - 1);
}

void object_record_write(struct writer *out, const struct object *object, uint64_t sequence,
                         const uint64_t *checksums)
{
    write_u64(out, object->bytes);
    write_u64(out, sequence);
    write_u64(out, object->stored_at_s);
    write_u32(out, extent_list_count(&object->disk));
    for (uint32_t i = 0; i < extent_list_count(&object->disk); i++) {
        struct extent extent = extent_list_items(&object->disk)[i];
        write_u32(out, extent_drive(extent));
        write_u32(out, extent.pages);
        write_u64(out, extent.first_page % DRIVE_PAGES);
    }
    write_raw(out, checksums, piece_count(object->bytes) * sizeof *checksums);
    if (object_tag(object) != CAIRN_TAG_NONE)
        write_u64(out, object_tag(object));
}

void named_pin_record_write(struct writer *out, const struct named_pin *pin)
{
    uint8_t hashes[CAIRN_PIN_BOUNDARIES_MAX * CAIRN_HASH_BYTES_MAX];
    struct cairn_chain ends = named_pin_copy_ends(pin, hashes);
    write_string(out, pin->name);
    write_u64(out, pin->expires_at_s);
    write_u32(out, pin->tokens);
    write_u8(out, (uint8_t)ends.hash_bytes);
    write_u8(out, (uint8_t)ends.count);
    write_raw(out, hashes, (size_t)ends.count * ends.hash_bytes);
    write_u32(out, pin->duration_s);
}

/* Only a record under its name's key can be removed again. */
static bool parse_named_pin(struct stored_record *record, struct reader *key, struct reader *value)
{
    struct cairn_chain *ends = &record->boundaries;
    record->pin_name = read_string(value);
    record->expires_at_s = read_u64(value);
    record->end_token = read_u32(value);
    ends->hash_bytes = read_u8(value);
    ends->count = read_u8(value);
    ends->hashes = read_raw(value, (size_t)ends->count * ends->hash_bytes).data;
    record->duration_s = read_u32(value);
    if (value->failed || key->failed || !hash_length_is_valid(ends->hash_bytes) ||
        pin_name_check(record->pin_name, &(struct error){{0}}) != CAIRN_OK)
        return false;
    struct record_key digest = key_of_name((struct record_key){0}, record->pin_name);
    struct slice found = read_raw(key, digest.bytes);
    return found.data && key->left == 0 && memcmp(found.data, digest.data, digest.bytes) == 0;
}

static struct extent read_extent(struct reader *in)
{
    uint32_t drive = read_u32(in);
    uint32_t pages = read_u32(in);
    uint64_t first_page = read_u64(in);
    if (drive >= DRIVES_MAX || pages == 0 || pages > OBJECT_BYTES_MAX / PAGE_BYTES ||
        first_page > DRIVE_PAGES - pages)
        reader_fail(in);
    return extent_at(drive * DRIVE_PAGES + first_page, pages);
}

static struct slice read_array(struct reader *in, size_t entry_bytes)
{
    return read_raw(in, read_count(in, entry_bytes, UINT32_MAX) * entry_bytes);
}

static void parse_object_key(struct stored_record *record, struct reader *key)
{
    record->hash = read_raw(key, key->left - MIN(key->left, sizeof(uint16_t)));
    record->slot = be16toh(read_u16(key));
}

static bool parse_object(struct stored_record *record, struct reader *key, struct reader *value)
{
    parse_object_key(record, key);
    record->bytes = read_u64(value);
    record->sequence = read_u64(value);
    record->origin.stored_at_s = read_u64(value);
    record->extents = read_array(value, EXTENT_RECORD_BYTES);
    if (record->bytes > OBJECT_BYTES_MAX || record->sequence > INT64_MAX)
        return false;
    record->checksums = read_raw(value, piece_count(record->bytes) * sizeof(uint64_t));
    record->origin.tag = value->left >= sizeof(uint64_t) ? read_u64(value) : CAIRN_TAG_NONE;
    struct reader extents = reader_of(record->extents);
    uint64_t bytes = 0;
    while (extents.left > 0) {
        struct extent extent = read_extent(&extents);
        if (bytes > 0 && extent_drive(extent) != record->drive)
            return false;
        record->drive = extent_drive(extent);
        record->end_page = MAX(record->end_page, extent.first_page % DRIVE_PAGES + extent.pages);
        bytes += extent_bytes(extent);
    }
    return !extents.failed && (bytes == 0 || bytes == round_up(record->bytes, PAGE_BYTES));
}

bool record_parse(struct stored_record *record, struct slice key_bytes, struct slice value_bytes)
{
    struct reader key = reader_of(key_bytes);
    struct reader value = reader_of(value_bytes);
    *record = (struct stored_record){.kind = read_u8(&key)};
    record->keyspace_id = be64toh(read_u64(&key));
    if (record->kind == RECORD_NAMED_PIN)
        return parse_named_pin(record, &key, &value);
    bool valid = true;
    if (record->kind == RECORD_LAYOUT) {
        record->tenant = read_string(&value);
        record->layout_json = read_string(&value);
        record->sizes = read_array(&value, sizeof(struct cairn_shard_size));
        record->tenant_max_age_s = value.left >= sizeof(uint32_t) ? read_u32(&value) : 0;
    } else if (record->kind == RECORD_NODE) {
        record->hash = read_raw(&key, key.left);
        record->end_token = read_u32(&value);
        record->parent_hash = read_raw(&value, read_u8(&value));
        record->saved_use = read_raw(&value, read_u8(&value));
        valid = record->parent_hash.bytes == 0 || hash_length_is_valid(record->parent_hash.bytes);
    } else if (record->kind == RECORD_UNFINISHED_PIN) {
        record->pin_tag = read_u64(&value);
    } else if (record->kind == RECORD_PIN) {
        parse_object_key(record, &key);
        record->pin_tag = value.left > 0 ? read_u64(&value) : 0;
    } else if (record->kind == RECORD_PIN_END) {
        record->hash = read_raw(&key, key.left - MIN(key.left, sizeof record->pin));
        record->pin = be64toh(read_u64(&key));
        record->pin_tag = value.left > 0 ? read_u64(&value) : 0;
    } else {
        valid = record->kind == RECORD_OBJECT && parse_object(record, &key, &value);
    }
    return valid && reader_done(&key) && !value.failed &&
           (record->kind < RECORD_NODE || hash_length_is_valid(record->hash.bytes));
}

bool record_extents(const struct stored_record *record, struct extent_list *list)
{
    for (struct reader extents = reader_of(record->extents); extents.left > 0;) {
        if (!extent_list_append(list, read_extent(&extents)))
            return false;
    }
    return true;
}
