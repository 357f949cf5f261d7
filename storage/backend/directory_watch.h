/*
 * Notices that a directory, or a file in it, was removed or replaced under the running server, and
 * makes it anew. An open descriptor keeps its number, so other threads may go on using it.
 */
#ifndef CAIRN_STORAGE_BACKEND_DIRECTORY_WATCH_H
#define CAIRN_STORAGE_BACKEND_DIRECTORY_WATCH_H

#include "storage/backend/directory.h"

#include <stdbool.h>

#define TEXT_FILES 4

/* For one thread at a time. */
struct directory_watch {
    const char *path;
    int fd;                  /* borrowed, and locked */
    char *texts[TEXT_FILES]; /* of the small files that say what the directory is; NULL: none */
};

/* Checks the directory and its small files. Remembers the text of a file that has appeared. */
enum cairn_status directory_watch_check(struct directory_watch *watch, struct error *error);
/* Whether the path no longer leads to the directory, although nobody has removed that. */
bool directory_watch_is_away(const struct directory_watch *watch);
/* Refuses a directory that another server has locked, and one on another file system. */
enum cairn_status directory_watch_restore(struct directory_watch *watch, struct error *error);
void directory_watch_clear(struct directory_watch *watch);

/* Whether the name still leads to the open file or directory. */
bool file_is_in_place(int directory, const char *name, int fd);
/* Renames whatever has the name. Somebody else put it there, so it is not ours to delete. */
enum cairn_status file_set_aside(int directory, const char *name, struct error *error);
/* Puts an empty file at the name, and makes `fd` refer to it. */
enum cairn_status file_recreate(int directory, const char *name, int fd, struct error *error);

#endif
