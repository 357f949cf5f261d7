/*
 * One request for extents that are adjacent in a file and scattered in the pool. A large object
 * that has replaced many small ones in RAM would otherwise need a request for each of its pages.
 */
#ifndef CAIRN_STORAGE_BACKEND_GATHERED_IO_H
#define CAIRN_STORAGE_BACKEND_GATHERED_IO_H

#include "storage/backend/extent_file.h"

#include <sys/uio.h>

#define GATHERED_PARTS_MAX 64

struct gathered_io {
    const struct extent_io *ios; /* borrowed */
    unsigned count;
    uint64_t bytes;
    struct iovec parts[GATHERED_PARTS_MAX];
};

/* Takes the extents from `first` on, and at least that one. The run must lie on one drive. */
void gathered_io_fill(struct gathered_io *gathered, const struct extent_run *run, size_t first);
enum cairn_status gathered_io_move(const struct gathered_io *gathered, struct extent_file *file,
                                   bool write, struct error *error);

#endif
