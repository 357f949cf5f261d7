/* One drive's sparse file of large payloads. Safe on any thread once it is open. */
#ifndef CAIRN_STORAGE_BACKEND_EXTENT_FILE_H
#define CAIRN_STORAGE_BACKEND_EXTENT_FILE_H

#include "storage/environment.h"

#include <pthread.h>
#include <stdatomic.h>

static inline size_t drive_of(uint64_t offset)
{
    return offset / REGION_BYTES_MAX;
}

static inline uint64_t offset_in_drive(uint64_t offset)
{
    return offset % REGION_BYTES_MAX;
}

struct extent_file {
    char *path;
    int directory; /* borrowed, like the name */
    const char *name;
    int fd;
    bool is_direct;
    uint64_t growth_bytes;
    _Atomic uint64_t bytes;
    pthread_mutex_t growing;
    uint64_t least_bytes;  /* under `growing`: a shorter file was cut; UINT64_MAX once one was */
    uint64_t synced_bytes; /* under `growing`: the length that a failure of the drive leaves */
    atomic_bool is_dirty;  /* written since its last sync */
};

/* With direct I/O, unless the file system refuses it. Close it even if this fails. If
 * `growth_bytes` is 0, the file is only read, and a missing one counts as an empty one. */
enum cairn_status extent_file_open(struct extent_file *file, int directory, const char *path,
                                   const char *name, uint64_t growth_bytes, struct error *error);
/* Leaves a file of all zeros, and does nothing for one. */
void extent_file_close(struct extent_file *file);

/* Has it count as cut if it is shorter. */
void extent_file_expect(struct extent_file *file, uint64_t bytes);
/* False if it was removed, replaced or cut. */
bool extent_file_is_in_place(struct extent_file *file);
/* Starts again with an empty file. Reads that are in flight get wrong bytes, or none. */
enum cairn_status extent_file_recreate(struct extent_file *file, struct error *error);

/* Whether a page beyond the file's end can be written, synced and read, or only lacks room. */
bool extent_file_works(struct extent_file *file);

/* Before a write that ends there. */
void extent_file_grow(struct extent_file *file, uint64_t end);
/* The offsets of these two may include the drive's number. */
enum cairn_status extent_file_move(struct extent_file *file, bool write, const struct extent_io *io,
                                   struct error *error);
/* CAIRN_UNSUPPORTED if the file system cannot punch holes. */
enum cairn_status extent_file_discard(struct extent_file *file, uint64_t offset, uint64_t bytes,
                                      struct error *error);
enum cairn_status extent_file_sync(struct extent_file *file, struct error *error);

#define extent_file_write(file, ...) extent_file_move(file, true, __VA_ARGS__)

#endif
