/* What the store writes in TABLE_RECORDS (docs/storage.md). */
#ifndef CAIRN_STORAGE_DISK_RECORDS_H
#define CAIRN_STORAGE_DISK_RECORDS_H

#include "storage/backend/record_format.h"
#include "storage/disk/drive_allocator.h"
#include "storage/index/keyspaces.h"

#define PIECE_BYTES MIB

/* In key order, which is the order that recovery needs. */
enum record_kind {
    RECORD_LAYOUT = LAYOUT_RECORD_TAG,
    RECORD_UNFINISHED_PIN = 'M',
    RECORD_NODE = NODE_RECORD_TAG,
    RECORD_OBJECT = OBJECT_RECORD_TAG,
    RECORD_PIN = 'P',
    RECORD_PIN_END = 'Q',
    RECORD_NAMED_PIN = 'R'
};

static inline uint32_t piece_count(uint64_t object_bytes)
{
    return (uint32_t)(round_up(object_bytes, PIECE_BYTES) / PIECE_BYTES);
}

/* For an object that is being written, or is on the disk. */
static inline bool object_is_inline(const struct object *object)
{
    return extent_list_count(&object->disk) == 0;
}

/* A record has the XXH3 of each piece. The index keeps only this digest of them. */
uint64_t checksums_digest(const void *checksums, uint64_t object_bytes);

/* What things count for against the disk limit. */
#define PIN_CHARGE_BYTES 128
#define NAMED_PIN_CHARGE_BYTES 384
uint64_t object_charge_bytes(uint64_t object_bytes, bool is_inline);
uint64_t node_charge_bytes(const struct node *node);
uint64_t layout_charge_bytes(const struct layout *layout);

struct record_key {
    uint8_t bytes;
    uint8_t data[RECORD_KEY_BYTES_MAX];
};

static inline struct slice record_key_slice(const struct record_key *key)
{
    return (struct slice){key->data, key->bytes};
}

/* The start of the keys of all the keyspace's records of a kind, or the key of its only one. */
struct record_key record_prefix(enum record_kind kind, const struct keyspace *keyspace);
struct record_key node_record_key(const struct node *node);
struct record_key object_record_key(const struct object *object);
/* The same for an object that need not be there. */
struct record_key object_record_key_at(const struct keyspace *keyspace, struct slice hash,
                                       uint32_t slot);
struct record_key pin_record_key(const struct object *object);
struct record_key pin_end_record_key(const struct node *node, uint64_t pin);
struct record_key named_pin_record_key(const struct keyspace *keyspace,
                                       const struct named_pin *pin);

void layout_record_write(struct writer *out, const struct keyspace *keyspace);
void node_record_write(struct writer *out, const struct node *node, struct policy *policy);
void object_record_write(struct writer *out, const struct object *object, uint64_t sequence,
                         const uint64_t *checksums);
void named_pin_record_write(struct writer *out, const struct named_pin *pin);

/* Any record. Its slices borrow the key and the value. */
struct stored_record {
    enum record_kind kind;
    uint64_t keyspace_id;
    struct slice hash; /* of a node, an object, a pin or its end */
    uint32_t slot;     /* of an object or a pin */
    uint64_t pin;      /* of a pin's end */
    uint64_t pin_tag;  /* of a pin, its end, or an unfinished pin: the job that wrote it, or 0 */
    /* A layout's: */
    struct slice tenant;
    uint32_t tenant_max_age_s;
    struct slice layout_json;
    struct slice sizes; /* struct cairn_shard_size, unaligned */
    /* A named pin's, which has the tokens of its hit in `end_token`: */
    struct slice pin_name;
    uint64_t expires_at_s;
    uint32_t duration_s;
    struct cairn_chain boundaries;
    /* A node's: */
    uint32_t end_token;
    struct slice parent_hash;
    struct slice saved_use; /* the policy's */
    /* An object's: */
    uint64_t bytes;
    uint64_t sequence;
    struct cairn_origin origin;
    uint32_t drive;    /* of all its extents */
    uint64_t end_page; /* of the furthest, within the drive */
    struct slice extents;
    struct slice checksums;
};

static inline bool record_is_cut_off(const struct stored_record *record, const struct disk *disk)
{
    return record->end_page > disk->drive_pages[record->drive];
}

/* False if it is malformed. */
bool record_parse(struct stored_record *record, struct slice key, struct slice value);
/* Fills an empty list from an object's record. False without memory. */
bool record_extents(const struct stored_record *record, struct extent_list *list);

#endif
