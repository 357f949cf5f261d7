/* A store's directory: its lock, its format version, and the free space around it. */
#ifndef CAIRN_STORAGE_BACKEND_DIRECTORY_H
#define CAIRN_STORAGE_BACKEND_DIRECTORY_H

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define STORE_FORMAT_VERSION 1
#define FORMAT_FILE "FORMAT"
#define MEMBER_FILE "MEMBER"
#define PUTTERS_FILE "PUTTERS"
#define INDEX_DIRECTORY "index"
#define EXTENT_FILE "extents-0"
#define COMMIT_MARKER_FILE "COMMITS"
#define DELETE_LOG_FILE "DELETES"
#define DEBT_FILE "WEAR"
#define ERASING_FILE "ERASING"
#define DRIVE_LIST_FILE "DRIVES" /* the id of each drive */
/* In the directory of each further drive: */
#define DRIVE_ID_FILE "DRIVE" /* the store's id, then the drive's */
#define DRIVE_EXTENT_FILE "extents"

/*
 * Creates the directory if need be, locks it and checks its format. Closing the descriptor unlocks
 * it. Refuses one that another process has locked, a newer format, and other people's files.
 */
enum cairn_status directory_open(const char *path, int *fd, struct error *error);
/* Waits a little for a predecessor. Closing the descriptor unlocks it. */
enum cairn_status directory_lock(int fd, struct error *error);
/* Reads the start of a file. -1 with errno on failure. */
ssize_t directory_read_file(int directory, const char *name, void *into, size_t bytes);
/* Both replace the file atomically and durably. The second also syncs the directory's ancestors. */
enum cairn_status directory_replace_file(int directory, const char *name, const void *data,
                                         size_t bytes, struct error *error);
enum cairn_status directory_write_file(int directory, const char *name, const char *text,
                                       struct error *error);
/* False if the file system does not tell. */
bool directory_free_bytes(int fd, uint64_t *bytes);
/* Fails if writing `bytes` would eat into the space that RocksDB needs to go on. */
enum cairn_status directory_check_space(int fd, uint64_t bytes, uint64_t reserve_bytes,
                                        struct error *error);

#endif
