/* The extent files of all drives, and the I/O on them. Safe on any thread once they are open. */
#ifndef CAIRN_STORAGE_DRIVES_H
#define CAIRN_STORAGE_DRIVES_H

#include "storage/disk_rocksdb.h"

struct drives;

/* `directory` is the store's, which is drive 0. Writes leave `reserve_bytes` of each drive free. */
enum cairn_status drives_open(const struct disk_options *options, int directory,
                              uint64_t reserve_bytes, struct drives **drives,
                              struct disk_traits *traits, struct error *error);
/* After the other threads that used them have ended. */
void drives_close(struct drives *drives);

/* The length of each file, in whole pages. */
void drives_measure(const struct drives *drives, uint64_t pages[DRIVES_MAX]);
/* These do what struct disk says. */
uint32_t drives_present(const struct drives *drives);
enum cairn_status drives_move(struct drives *drives, struct extent_run *run, struct error *error);
enum cairn_status drives_sync(struct drives *drives, struct error *error);
void drives_discard(struct drives *drives, uint64_t offset, uint64_t bytes);

#endif
