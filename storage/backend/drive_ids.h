/*
 * Which directory is which drive. Records name drives by number, but paths and their order may
 * change, so each further directory has a file with an id that the store's own list also has.
 */
#ifndef CAIRN_STORAGE_BACKEND_DRIVE_IDS_H
#define CAIRN_STORAGE_BACKEND_DRIVE_IDS_H

#include "storage/backend/directory.h"
#include "storage/backend/disk_options.h"

struct drive_directory {
    uint64_t id;      /* 0: the number is unused. Drive 0 has the store's. */
    const char *path; /* of one that is not open: where it is expected, or NULL */
    bool is_open;
    int fd; /* locked */
};

/* Refuses to make a new store in what looks like the empty mount point of an old one. */
enum cairn_status drive_ids_check_store(const struct disk_options *options, struct error *error);
/*
 * Opens the further directories, and gives the new ones ids. While one of the store's drives is
 * absent, an empty or missing directory is taken for its mount point and left alone. Refuses a
 * directory that is in use or belongs to another store. Borrows `directory`. Close the others even
 * if this fails.
 */
enum cairn_status drive_ids_open(struct drive_directory drives[DRIVES_MAX], int directory,
                                 const struct disk_options *options, struct error *error);
/* Opens an absent drive's directory, if the path leads to it by now. */
bool drive_ids_find(struct drive_directory drives[DRIVES_MAX], unsigned number, const char *path);
void drive_ids_close_one(struct drive_directory *drive);

#endif
