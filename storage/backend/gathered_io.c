/* Joins a run's extents into vectored requests. */
#include "storage/backend/gathered_io.h"

static bool continues(const struct gathered_io *gathered, const struct extent_io *io)
{
    return gathered->count < GATHERED_PARTS_MAX &&
           gathered->bytes + io->bytes <= EXTENT_IO_BYTES_MAX &&
           io->offset == gathered->ios->offset + gathered->bytes;
}

void gathered_io_fill(struct gathered_io *gathered, const struct extent_run *run, size_t first)
{
    const struct extent_io *io = gathered->ios = &run->ios[first];
    gathered->count = 0;
    gathered->bytes = 0;
    do {
        gathered->parts[gathered->count++] =
            (struct iovec){.iov_base = io->data, .iov_len = io->bytes};
        gathered->bytes += io->bytes;
    } while (++io < run->ios + run->count && continues(gathered, io));
}

enum cairn_status gathered_io_move(const struct gathered_io *gathered, struct extent_file *file,
                                   bool write, struct error *error)
{
    off_t offset = (off_t)offset_in_drive(gathered->ios->offset);
    if (gathered->count > 1 &&
        (write ? pwritev : preadv)(file->fd, gathered->parts, (int)gathered->count, offset) ==
            (ssize_t)gathered->bytes)
        return CAIRN_OK;
    /* These finish a short transfer, or meet the same error and describe it. */
    enum cairn_status status = CAIRN_OK;
    for (unsigned i = 0; status == CAIRN_OK && i < gathered->count; i++)
        status = extent_file_move(file, write, &gathered->ios[i], error);
    return status;
}
