/* Moves one pinned object's bytes between the pool and the disk. For jobs: these block. */
#ifndef CAIRN_STORAGE_PAYLOAD_H
#define CAIRN_STORAGE_PAYLOAD_H

#include "storage/records.h"

/* Fills in the copy's checksums, and writes its extents if it has any. */
enum cairn_status payload_write(const struct store_config *config, const struct object *object,
                                struct disk_copy *copy, struct error *error);
/* CAIRN_CORRUPT unless every piece matches its checksum. */
enum cairn_status payload_read(const struct store_config *config, const struct object *object,
                               const struct disk_copy *copy, struct slice key, struct error *error);

#endif
