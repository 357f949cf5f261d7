/* Moves one object's bytes between the pool and the disk. */
#include "storage/payload.h"

#include "base/xxh3.h"
#include "storage/index.h"

/* Large enough for a drive's full speed, and small enough that others get their turn. */
#define IO_BYTES_MAX (4 * MIB)

/* Walks a list of extents. */
struct cursor {
    const struct extent *extent;
    uint64_t used_bytes;
};

static uint64_t cursor_offset(const struct cursor *cursor)
{
    return extent_offset(*cursor->extent) + cursor->used_bytes;
}

static uint64_t cursor_run_bytes(const struct cursor *cursor)
{
    return extent_bytes(*cursor->extent) - cursor->used_bytes;
}

static void cursor_advance(struct cursor *cursor, uint64_t bytes)
{
    cursor->used_bytes += bytes;
    if (cursor_run_bytes(cursor) == 0)
        *cursor = (struct cursor){cursor->extent + 1, 0};
}

static enum cairn_status move_extents(const struct store_config *config,
                                      const struct object *object,
                                      const struct extent_list *extents, bool write,
                                      struct error *error)
{
    struct disk *disk = config->disk;
    struct cursor ram = {extent_list_items(&object->ram)};
    struct cursor file = {extent_list_items(extents)};
    for (uint64_t left = object_page_bytes(object); left > 0;) {
        uint64_t bytes = MIN(MIN(cursor_run_bytes(&ram), cursor_run_bytes(&file)), IO_BYTES_MAX);
        uint8_t *data = config->pool + cursor_offset(&ram);
        enum cairn_status status =
            write ? disk->write_extent(disk, cursor_offset(&file), data, bytes, error)
                  : disk->read_extent(disk, cursor_offset(&file), data, bytes, error);
        if (status != CAIRN_OK)
            return status;
        cursor_advance(&ram, bytes);
        cursor_advance(&file, bytes);
        left -= bytes;
    }
    return CAIRN_OK;
}

/* Checksums the next `bytes`. False without memory. */
static bool checksum_next(const uint8_t *pool, struct cursor *ram, uint64_t bytes,
                          uint64_t *checksum)
{
    if (cursor_run_bytes(ram) >= bytes) {
        *checksum = XXH3_64bits(pool + cursor_offset(ram), bytes);
        cursor_advance(ram, bytes);
        return true;
    }
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return false;
    XXH3_64bits_reset(state);
    while (bytes > 0) {
        uint64_t step = MIN(bytes, cursor_run_bytes(ram));
        XXH3_64bits_update(state, pool + cursor_offset(ram), step);
        cursor_advance(ram, step);
        bytes -= step;
    }
    *checksum = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return true;
}

static uint64_t piece_bytes(const struct object *object, uint32_t piece)
{
    return MIN(PIECE_BYTES, object->bytes - piece * PIECE_BYTES);
}

/* The rest of the last page has an earlier object's bytes, which must not reach the disk. */
static void clear_padding(uint8_t *pool, const struct object *object)
{
    struct extent last = extent_list_items(&object->ram)[extent_list_count(&object->ram) - 1];
    uint64_t bytes = object_page_bytes(object) - object->bytes;
    memset(pool + extent_offset(last) + extent_bytes(last) - bytes, 0, bytes);
}

enum cairn_status payload_write(const struct store_config *config, const struct object *object,
                                uint64_t *checksums, struct error *error)
{
    struct cursor ram = {extent_list_items(&object->ram)};
    for (uint32_t i = 0; i < piece_count(object->bytes); i++) {
        if (!checksum_next(config->pool, &ram, piece_bytes(object, i), &checksums[i]))
            return FAIL_NO_MEMORY(error);
    }
    if (object_is_inline(object))
        return CAIRN_OK;
    clear_padding(config->pool, object);
    return move_extents(config, object, &object->disk, true, error);
}

static enum cairn_status read_inline(const struct store_config *config, const struct object *object,
                                     struct slice key, struct error *error)
{
    struct spans into = {0};
    object_spans(object, config->pool, object->bytes, &into);
    enum cairn_status status = into.failed
                                   ? FAIL_NO_MEMORY(error)
                                   : config->disk->read_payload(config->disk, key, &into, error);
    spans_free(&into);
    return status;
}

enum cairn_status payload_read(const struct store_config *config, const struct object *object,
                               const struct extent_list *extents, uint64_t digest, struct slice key,
                               struct error *error)
{
    enum cairn_status status = extent_list_count(extents) == 0
                                   ? read_inline(config, object, key, error)
                                   : move_extents(config, object, extents, false, error);
    struct cursor ram = {extent_list_items(&object->ram)};
    uint64_t checksums[OBJECT_BYTES_MAX / PIECE_BYTES];
    for (uint32_t i = 0; status == CAIRN_OK && i < piece_count(object->bytes); i++) {
        if (!checksum_next(config->pool, &ram, piece_bytes(object, i), &checksums[i]))
            return FAIL_NO_MEMORY(error);
    }
    if (status == CAIRN_OK && checksums_digest(checksums, object->bytes) != digest)
        return FAIL(error, CAIRN_CORRUPT, "it fails its checksum");
    return status;
}
