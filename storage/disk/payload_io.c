/* Moves objects' bytes between the pool and the disk, and hashes them. */
#include "storage/disk/payload_io.h"

#include "base/xxh3.h"
#include "storage/index/objects.h"

#include <assert.h>

typedef VECTOR(struct extent_io) io_vector;

/* Walks a list of extents. */
struct extent_cursor {
    const struct extent *extent;
    uint64_t used_bytes;
};

static uint64_t cursor_offset(const struct extent_cursor *cursor)
{
    return extent_offset(*cursor->extent) + cursor->used_bytes;
}

static uint64_t cursor_run_bytes(const struct extent_cursor *cursor)
{
    return extent_bytes(*cursor->extent) - cursor->used_bytes;
}

static void cursor_advance(struct extent_cursor *cursor, uint64_t bytes)
{
    cursor->used_bytes += bytes;
    if (cursor_run_bytes(cursor) == 0)
        *cursor = (struct extent_cursor){.extent = cursor->extent + 1, .used_bytes = 0};
}

/* Small objects that were put together mostly lie side by side in both tiers. */
static void add_io(io_vector *ios, struct extent_io io)
{
    struct extent_io *last = ios->count ? &ios->items[ios->count - 1] : NULL;
    if (ios->count > 0 && last->offset + last->bytes == io.offset &&
        last->data + last->bytes == io.data && last->bytes + io.bytes <= EXTENT_IO_BYTES_MAX &&
        io.offset % REGION_BYTES_MAX != 0)
        last->bytes += io.bytes;
    else
        VECTOR_PUSH(ios, io);
}

static void add_ios(io_vector *ios, uint8_t *pool, const struct payload *payload)
{
    struct extent_cursor ram = {.extent = extent_list_items(&payload->object->ram)};
    struct extent_cursor file = {.extent = extent_list_items(payload->extents)};
    for (uint64_t left = object_page_bytes(payload->object); left > 0;) {
        uint64_t bytes =
            MIN(MIN(cursor_run_bytes(&ram), cursor_run_bytes(&file)), EXTENT_IO_BYTES_MAX);
        add_io(ios, (struct extent_io){.offset = cursor_offset(&file),
                                       .data = pool + cursor_offset(&ram),
                                       .bytes = bytes});
        cursor_advance(&ram, bytes);
        cursor_advance(&file, bytes);
        left -= bytes;
    }
}

/* Checksums the next `bytes`. False without memory. */
static bool checksum_next(const uint8_t *pool, struct extent_cursor *ram, uint64_t bytes,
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

/* Hashes the pieces in order, each once it has been moved. */
struct payload_hasher {
    struct extent_run run;
    const uint8_t *pool;
    const struct payload *payload;
    const struct payload *end;
    uint32_t piece;
    struct extent_cursor ram;
    uint64_t moved_bytes; /* and not yet hashed */
    bool failed;
};

static void hash_moved(struct extent_run *run, uint64_t more_bytes)
{
    struct payload_hasher *hasher = CONTAINER_OF(run, struct payload_hasher, run);
    hasher->moved_bytes += more_bytes;
    for (; hasher->payload < hasher->end; hasher->payload++, hasher->piece = 0) {
        const struct payload *payload = hasher->payload;
        if (hasher->piece == 0)
            hasher->ram =
                (struct extent_cursor){.extent = extent_list_items(&payload->object->ram)};
        for (; hasher->piece < piece_count(payload->object->bytes); hasher->piece++) {
            uint64_t bytes = piece_bytes(payload->object, hasher->piece);
            uint64_t needed = extent_list_count(payload->extents) ? round_up(bytes, PAGE_BYTES) : 0;
            if (hasher->moved_bytes < needed)
                return;
            hasher->moved_bytes -= needed;
            hasher->failed |= !checksum_next(hasher->pool, &hasher->ram, bytes,
                                             &payload->checksums[hasher->piece]);
        }
    }
}

enum cairn_status payloads_move(const struct store_config *config, const struct payload *payloads,
                                size_t count, bool write, struct error *error)
{
    if (!config->pool) { /* a simulated store has no bytes */
        for (const struct payload *payload = payloads; payload < payloads + count; payload++)
            memset(payload->checksums, 0, piece_count(payload->object->bytes) * sizeof(uint64_t));
        return CAIRN_OK;
    }
    io_vector ios = {0};
    for (const struct payload *payload = payloads; payload < payloads + count; payload++) {
        if (extent_list_count(payload->extents) == 0)
            continue;
        if (write)
            clear_padding(config->pool, payload->object);
        add_ios(&ios, config->pool, payload);
    }
    struct payload_hasher hasher = {
        .run = {.write = write, .ios = ios.items, .count = ios.count, .advance = hash_moved},
        .pool = config->pool,
        .payload = payloads,
        .end = payloads + count};
    enum cairn_status status = ios.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
    if (status == CAIRN_OK && ios.count > 0)
        status = config->disk->move_extents(config->disk, &hasher.run, error);
    VECTOR_FREE(&ios);
    if (status != CAIRN_OK)
        return status;
    hash_moved(&hasher.run, 0);
    assert(hasher.payload == hasher.end);
    return hasher.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
}

enum cairn_status payload_read_inline(const struct store_config *config,
                                      const struct object *object, struct slice key,
                                      struct error *error)
{
    struct spans into = {0};
    object_spans(object, config->pool, object->bytes, &into);
    enum cairn_status status = into.failed
                                   ? FAIL_NO_MEMORY(error)
                                   : config->disk->read_payload(config->disk, key, &into, error);
    spans_free(&into);
    return status;
}
