/* The few facts about stored records that the backend needs. docs/storage.md has their format. */
#ifndef CAIRN_STORAGE_BACKEND_RECORD_FORMAT_H
#define CAIRN_STORAGE_BACKEND_RECORD_FORMAT_H

#include "storage/environment.h"

#define LAYOUT_RECORD_TAG 'L' /* the first byte of a key */
#define NODE_RECORD_TAG 'N'
#define OBJECT_RECORD_TAG 'O'
#define RECORD_PREFIX_BYTES 9 /* the tag and the keyspace */
#define RECORD_KEY_BYTES_MAX (17 + CAIRN_HASH_BYTES_MAX)

/* The value of an object's record starts so. */
struct __attribute__((packed)) object_record_head {
    uint64_t bytes;
    uint64_t sequence; /* never 0 */
    uint64_t stored_at_s;
    uint32_t extent_count; /* 0: the payload is in TABLE_PAYLOADS */
};

static inline bool is_layout_record(struct slice key)
{
    return key.bytes > 0 && key.data[0] == LAYOUT_RECORD_TAG;
}

/* All zeros for any other record. */
static inline struct object_record_head object_record_head(struct slice key, struct slice value)
{
    struct object_record_head head = {0};
    if (key.bytes > RECORD_PREFIX_BYTES && key.data[0] == OBJECT_RECORD_TAG &&
        value.bytes >= sizeof head)
        memcpy(&head, value.data, sizeof head);
    return head;
}

#endif
