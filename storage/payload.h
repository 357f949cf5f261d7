/* Moves one pinned object's bytes between the pool and the disk. For jobs: these block. */
#ifndef CAIRN_STORAGE_PAYLOAD_H
#define CAIRN_STORAGE_PAYLOAD_H

#include "storage/records.h"

/* Fills in its pieces' checksums, and writes its extents if it has any. */
enum cairn_status payload_write(const struct store_config *config, const struct object *object,
                                uint64_t *checksums, struct error *error);
/* CAIRN_CORRUPT unless the bytes match the digest. */
enum cairn_status payload_read(const struct store_config *config, const struct object *object,
                               const struct extent_list *extents, uint64_t digest, struct slice key,
                               struct error *error);

#endif
