/* Memory as an engine has it. */
#include "tools/bench/buffers.h"

#include "base/text.h"
#include "keys/chain.h"
#include "tools/bench/pattern.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static enum cairn_status add_region(struct buffers *buffers, uint8_t **region)
{
    struct invocation *run = buffers->workload->run;
    void *address = mmap(NULL, buffers->region_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (address == MAP_FAILED)
        return FAIL(&run->error, CAIRN_NO_MEMORY, "allocate a buffer: %m");
    *region = address;
    return cli_check(run, cairn_register(run->client, address, buffers->region_bytes));
}

enum cairn_status buffers_check_fit(uint64_t bytes, struct error *error)
{
    if (bytes <= (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2)
        return CAIRN_OK;
    return FAIL(error, CAIRN_NO_MEMORY, "buffers of %s are over half of this machine's RAM",
                size_format(bytes).text);
}

enum cairn_status buffers_create(struct buffers *buffers, struct workload *workload,
                                 uint32_t region_count, size_t region_bytes, size_t objects_max)
{
    assert(region_count > 0 && region_bytes > 0 && objects_max > 0);
    struct error *error = &workload->run->error;
    *buffers = (struct buffers){.workload = workload,
                                .region_count = region_count,
                                .region_bytes = region_bytes,
                                .objects_max = objects_max};
    if (buffers_check_fit(region_bytes * region_count, error) != CAIRN_OK)
        return CAIRN_NO_MEMORY;
    buffers->regions = calloc(region_count, sizeof *buffers->regions);
    buffers->objects = calloc(objects_max, sizeof *buffers->objects);
    buffers->segments = calloc(objects_max * region_count, sizeof *buffers->segments);
    if (!buffers->regions || !buffers->objects || !buffers->segments)
        return FAIL_NO_MEMORY(error);
    enum cairn_status status = CAIRN_OK;
    for (uint32_t i = 0; status == CAIRN_OK && i < region_count; i++)
        status = add_region(buffers, &buffers->regions[i]);
    return status;
}

/* The last segments of an object may be shorter. */
static size_t segment_bytes(const struct workload *workload, const struct cairn_position *position,
                            uint32_t region_count)
{
    return (workload_object_bytes(workload, position->group, position->shard) + region_count - 1) /
           region_count;
}

enum cairn_status buffers_create_for(struct buffers *buffers, struct workload *workload,
                                     uint32_t region_count, struct positions positions)
{
    size_t region_bytes = 0;
    for (size_t i = 0; i < positions.count; i++)
        region_bytes += segment_bytes(workload, &positions.all[i], region_count);
    enum cairn_status status = buffers_create(buffers, workload, region_count, MAX(region_bytes, 1),
                                              MAX(positions.count, 1));
    if (status == CAIRN_OK)
        buffers_bind(buffers, &positions);
    return status;
}

void buffers_free(struct buffers *buffers)
{
    for (uint32_t i = 0; buffers->regions && i < buffers->region_count; i++) {
        if (!buffers->regions[i])
            continue;
        cairn_unregister(buffers->workload->run->client, buffers->regions[i]);
        munmap(buffers->regions[i], buffers->region_bytes);
    }
    free(buffers->regions);
    free(buffers->objects);
    free(buffers->segments);
}

static void bind_object(struct buffers *buffers, const struct cairn_position *position,
                        size_t offset, size_t share_bytes)
{
    struct cairn_segment *segments = &buffers->segments[buffers->count * buffers->region_count];
    uint32_t count = 0;
    uint64_t bytes = workload_object_bytes(buffers->workload, position->group, position->shard);
    for (uint64_t left = bytes; left > 0; left -= segments[count++].bytes)
        segments[count] = (struct cairn_segment){.address = buffers->regions[count] + offset,
                                                 .bytes = MIN(share_bytes, left)};
    buffers->objects[buffers->count++] = (struct cairn_object){.group = position->group,
                                                               .shard = position->shard,
                                                               .end_token = position->end_token,
                                                               .segments = segments,
                                                               .segment_count = count};
    buffers->bytes += bytes;
}

void buffers_bind(struct buffers *buffers, struct positions *rest)
{
    buffers->count = 0;
    buffers->bytes = 0;
    for (size_t offset = 0; rest->count > 0 && buffers->count < buffers->objects_max;) {
        size_t share_bytes = segment_bytes(buffers->workload, rest->all, buffers->region_count);
        assert(share_bytes <= buffers->region_bytes);
        if (share_bytes > buffers->region_bytes - offset)
            break;
        bind_object(buffers, rest->all++, offset, share_bytes);
        rest->count--;
        offset += share_bytes;
    }
}

static struct pattern object_pattern(const struct workload *workload,
                                     const struct cairn_object *object)
{
    const struct layout *layout = workload->layout;
    return pattern_of(layout, object->group, object->shard,
                      chain_hash_at(workload->chain, layout->unit_tokens, object->end_token));
}

void buffers_fill(const struct buffers *buffers)
{
    for (size_t i = 0; i < buffers->count; i++) {
        const struct cairn_object *object = &buffers->objects[i];
        struct pattern pattern = object_pattern(buffers->workload, object);
        uint64_t offset = 0;
        for (uint32_t j = 0; j < object->segment_count; offset += object->segments[j++].bytes)
            pattern_fill(pattern, offset, object->segments[j].address, object->segments[j].bytes);
    }
}

void buffers_wipe(const struct buffers *buffers)
{
    for (size_t i = 0; i < buffers->count; i++) {
        const struct cairn_object *object = &buffers->objects[i];
        for (uint32_t j = 0; j < object->segment_count; j++)
            memset(object->segments[j].address, 0, object->segments[j].bytes);
    }
}

void buffers_copy(const struct buffers *to, const struct buffers *from)
{
    for (size_t i = 0; i < to->count; i++) {
        const struct cairn_segment *segments = to->objects[i].segments;
        for (uint32_t j = 0; j < to->objects[i].segment_count; j++)
            memcpy(segments[j].address, from->objects[i].segments[j].address, segments[j].bytes);
    }
}

enum cairn_status buffers_check(const struct buffers *buffers, const struct cairn_object *object)
{
    struct pattern pattern = object_pattern(buffers->workload, object);
    uint64_t offset = 0;
    for (uint32_t i = 0; i < object->segment_count; i++) {
        const struct cairn_segment *segment = &object->segments[i];
        size_t right_bytes = pattern_match(pattern, offset, segment->address, segment->bytes);
        offset += right_bytes;
        if (right_bytes < segment->bytes)
            return FAIL(&buffers->workload->run->error, CAIRN_CORRUPT,
                        "wrong byte at offset %" PRIu64 " of group %u, shard %u, end token %u",
                        offset, object->group, object->shard, object->end_token);
    }
    return CAIRN_OK;
}
