/* The size of each shard's objects: from the layout, or declared when it is opened. */
#include "keys/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

uint64_t *sizes_create(const struct layout *layout)
{
    uint64_t *sizes = calloc(layout->slot_count, sizeof *sizes);
    for (uint32_t i = 0; sizes && i < layout->group_count; i++) {
        const struct group *group = &layout->groups[i];
        for (uint32_t shard = 0; shard < group->shards; shard++)
            sizes[group->first_slot + shard] = group->bytes ? group->bytes : SIZE_UNDECLARED;
    }
    return sizes;
}

static enum cairn_status declare(const struct layout *layout, uint64_t *sizes,
                                 const struct cairn_shard_size *size, struct error *error)
{
    if (!layout_has_shard(layout, size->group, size->shard))
        return FAIL(error, CAIRN_BAD_LAYOUT, "the layout has no such group or shard");
    if (layout->groups[size->group].kind == GROUP_BLOB)
        return FAIL(error, CAIRN_BAD_LAYOUT, "blobs have no fixed size");
    if (size->bytes > OBJECT_BYTES_MAX)
        return FAIL(error, CAIRN_BAD_LAYOUT, "the limit is %" PRIu64 " bytes", OBJECT_BYTES_MAX);
    uint64_t *known = &sizes[layout_slot(layout, size->group, size->shard)];
    if (*known != SIZE_UNDECLARED && *known != size->bytes)
        return FAIL(error, CAIRN_BAD_LAYOUT, "its size is already %" PRIu64 " bytes", *known);
    *known = size->bytes;
    return CAIRN_OK;
}

enum cairn_status sizes_declare(const struct layout *layout, uint64_t *sizes,
                                const struct cairn_shard_size *declared, size_t count,
                                bool *changed, struct error *error)
{
    uint64_t trial[LAYOUT_SLOTS_MAX];
    size_t bytes = layout->slot_count * sizeof *sizes;
    memcpy(trial, sizes, bytes);
    for (size_t i = 0; i < count; i++) {
        enum cairn_status status = declare(layout, trial, &declared[i], error);
        if (status != CAIRN_OK) {
            error_prefix(error, "declare %" PRIu64 " bytes for group %u, shard %u",
                         declared[i].bytes, declared[i].group, declared[i].shard);
            return status;
        }
    }
    *changed = memcmp(trial, sizes, bytes) != 0;
    memcpy(sizes, trial, bytes);
    return CAIRN_OK;
}
