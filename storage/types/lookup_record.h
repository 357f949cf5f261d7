/* What the store remembers of a past lookup. */
#ifndef CAIRN_STORAGE_TYPES_LOOKUP_RECORD_H
#define CAIRN_STORAGE_TYPES_LOOKUP_RECORD_H

#include "base/names.h"
#include "storage/types/lookup.h"

struct lookup_source {
    uint64_t unix_s;
    uint8_t first_hash[CAIRN_HASH_BYTES_MIN]; /* its start, which tells prompts apart */
    char client[56];
    char client_name[CLIENT_NAME_BYTES_MAX + 1];
    char request_id[REQUEST_ID_BYTES_MAX + 1]; /* as it came, so it may have any bytes */
};

/* It names its layout by the fingerprint, so that a log keeps no evicted layout in memory. */
struct lookup_record {
    struct fingerprint layout;
    struct diagnosis diagnosis;
    struct lookup_source source;
};

#endif
