/* Whether the file systems of a store can hold its --disk. */
#ifndef CAIRN_STORAGE_BACKEND_DISK_CAPACITY_H
#define CAIRN_STORAGE_BACKEND_DISK_CAPACITY_H

#include "base/error.h"

/* Counts their free space, and what the store has taken already. The directories need not exist.
 * CAIRN_FULL if that is too little, and CAIRN_UNSUPPORTED if a file system does not tell. */
enum cairn_status disk_capacity_check(uint64_t limit_bytes, const char *directory,
                                      const char *const *extent_directories, size_t extent_count,
                                      struct error *error);
/* What the files in a store's directory, or in its index, take of their file system. */
uint64_t directory_taken_bytes(const char *directory);
/* Shortens the path to the nearest directory that exists, where the missing ones would be made, and
 * opens that. -1 with errno on failure. */
int open_nearest_directory(char *path);

#endif
