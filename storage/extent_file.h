/* The sparse file that holds large payloads. Safe on any thread. */
#ifndef CAIRN_STORAGE_EXTENT_FILE_H
#define CAIRN_STORAGE_EXTENT_FILE_H

#include "base/error.h"

#include <stdbool.h>

/* With direct I/O, unless the file system refuses it. */
enum cairn_status extent_file_open(int directory, int *fd, bool *is_direct, struct error *error);
enum cairn_status extent_file_write(int fd, uint64_t offset, const uint8_t *data, uint64_t bytes,
                                    struct error *error);
enum cairn_status extent_file_read(int fd, uint64_t offset, uint8_t *data, uint64_t bytes,
                                   struct error *error);
void extent_file_discard(int fd, uint64_t offset, uint64_t bytes);

#endif
