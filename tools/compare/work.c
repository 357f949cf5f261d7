/* One prefix and its buffers. */
#include "tools/compare/work.h"

#include "base/system.h"
#include "keys/chain.h"
#include "tools/bench/pattern.h"
#include "tools/common/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SEED_STEP UINT64_C(0xd1342543de82ef95)

struct work_shape prefix_shape(void)
{
    return (struct work_shape){
        .layout_file = "qwen3-next-80b.json", .blocks = sized(60, 1), .segments = 12};
}

struct work_shape ranks_shape(void)
{
    return (struct work_shape){.layout_file = "tp8-small.json",
                               .blocks = sized(240, 8),
                               .segments = 1,
                               .snapshot_blocks = 1};
}

struct work_shape hybrid_shape(uint32_t blocks)
{
    return (struct work_shape){
        .object_bytes = 64, .has_recurrent_group = true, .blocks = blocks, .segments = 1};
}

struct shared_memory shared_memory_create(uint64_t bytes, bool has_huge_pages)
{
    struct shared_memory memory = {.fd = memfd_create("cairn-compare", 0), .bytes = bytes};
    REQUIRE(memory.fd >= 0 && ftruncate(memory.fd, (off_t)bytes) == 0 &&
                (memory.base = map_shared(memory.fd, bytes)),
            "allocate %" PRIu64 " bytes: %m", bytes);
    for (uint64_t at = 0; has_huge_pages && at + HUGE_PAGE_BYTES <= bytes; at += HUGE_PAGE_BYTES) {
        memory.base[at] = 0;
        madvise(memory.base + at, HUGE_PAGE_BYTES, MADV_COLLAPSE);
    }
    madvise(memory.base, bytes, MADV_POPULATE_WRITE);
    return memory;
}

void shared_memory_free(struct shared_memory *memory)
{
    munmap(memory->base, memory->bytes);
    close(memory->fd);
}

static struct short_text group_json(const char *kind, const struct work_shape *shape)
{
    return text_of("{\"kind\": \"%s\", \"block_tokens\": 16, \"bytes\": %" PRIu64
                   ", \"shards\": %u}",
                   kind, shape->object_bytes, MAX(1, shape->shards));
}

static struct short_text layout_json(const struct work_shape *shape)
{
    struct short_text groups = group_json("attention", shape);
    if (shape->has_recurrent_group)
        groups = text_of("%s, %s", group_json("recurrent", shape).text, groups.text);
    return text_of("{\"name\": \"%s\", \"unit_tokens\": 16, \"groups\": [%s]}",
                   shape->has_recurrent_group ? "hybrid" : "blocks", groups.text);
}

static struct layout *layout_of(const struct work_shape *shape)
{
    struct layout *layout;
    struct error error;
    struct short_text text = shape->layout_file
                                 ? text_of("%s/%s", settings.layouts, shape->layout_file)
                                 : layout_json(shape);
    enum cairn_status status = shape->layout_file
                                   ? file_read_layout(text.text, &layout, &error)
                                   : layout_parse(text.text, strlen(text.text), &layout, &error);
    REQUIRE(status == CAIRN_OK, "%s", error.text);
    return layout;
}

static void list_objects(struct bench_work *work, uint32_t snapshot_blocks)
{
    const struct layout *layout = work->layout;
    for (uint32_t end = layout->unit_tokens; end <= work->tokens; end += layout->unit_tokens) {
        bool has_snapshot = end == work->tokens ||
                            (snapshot_blocks && end / layout->unit_tokens % snapshot_blocks == 0);
        for (uint32_t i = 0; i < layout->group_count; i++) {
            const struct group *group = &layout->groups[i];
            bool is_due = group->kind != GROUP_RECURRENT || has_snapshot;
            REQUIRE(group->bytes == work->object_bytes, "%s has mixed sizes", layout->name);
            for (uint32_t shard = 0; is_due && shard < group->shards; shard++)
                work->objects[work->count++] =
                    (struct cairn_object){.group = i, .shard = shard, .end_token = end};
        }
    }
}

static uint64_t seed_of(size_t segment)
{
    return (segment + 1) * SEED_STEP;
}

static void bind_buffers(struct bench_work *work)
{
    work->memory = shared_memory_create(work->count * work->object_bytes, false);
    work->segments = allocate(work->count * work->segment_count, sizeof *work->segments);
    for (size_t i = 0; i < work->count; i++) {
        work->objects[i].segments = &work->segments[i * work->segment_count];
        work->objects[i].segment_count = work->segment_count;
        for (size_t layer = 0; layer < work->segment_count; layer++) {
            size_t segment = i * work->segment_count + layer;
            uint8_t *data = work->memory.base + (layer * work->count + i) * work->segment_bytes;
            work->segments[segment] =
                (struct cairn_segment){.address = data, .bytes = work->segment_bytes};
            pattern_fill((struct pattern){.seed = seed_of(segment)}, 0, data, work->segment_bytes);
        }
    }
}

struct bench_work *work_create(struct work_shape shape)
{
    struct bench_work *work = allocate(1, sizeof *work);
    work->layout = layout_of(&shape);
    work->tokens = shape.blocks * work->layout->unit_tokens;
    work->object_bytes = work->layout->groups[0].bytes;
    work->segment_count = shape.segments;
    work->segment_bytes = work->object_bytes / shape.segments;
    work->objects =
        allocate((size_t)shape.blocks * work->layout->slot_count, sizeof *work->objects);
    list_objects(work, shape.snapshot_blocks);
    bind_buffers(work);
    work_set_prompt(work, 0);
    return work;
}

void work_free(struct bench_work *work)
{
    shared_memory_free(&work->memory);
    layout_free(work->layout);
    free(work->chain);
    free(work->objects);
    free(work->segments);
    free(work);
}

uint64_t work_ram_bytes(const struct bench_work *work)
{
    uint64_t bytes = work->count * round_up(work->object_bytes, POOL_PAGE_BYTES);
    return round_up(bytes + bytes / 4, 64 * MIB);
}

void work_set_prompt(struct bench_work *work, uint32_t prompt)
{
    uint32_t unit = work->layout->unit_tokens;
    uint32_t *tokens = allocate(work->tokens, sizeof *tokens);
    struct error error;
    tokens[0] = prompt;
    free(work->chain);
    REQUIRE(chain_from_tokens(unit, tokens, work->tokens, (struct slice){0}, CAIRN_HASH_SHA256,
                              &work->chain, &error) == CAIRN_OK,
            "%s", error.text);
    free(tokens);
    for (size_t i = 0; i < work->count; i++) {
        struct slice hash = chain_hash_at(work->chain, unit, work->objects[i].end_token);
        work->objects[i].hash = hash.data;
        work->objects[i].hash_bytes = (uint32_t)hash.bytes;
    }
}

struct key_text work_key(const struct bench_work *work, size_t index)
{
    const struct cairn_object *object = &work->objects[index];
    struct key key = {.fingerprint = work->layout->fingerprint,
                      .group = object->group,
                      .shard = object->shard,
                      .hash_bytes = object->hash_bytes};
    memcpy(key.name, work->layout->name, sizeof key.name);
    memcpy(key.hash, object->hash, object->hash_bytes);
    return key_format(&key);
}

void work_wipe(const struct bench_work *work)
{
    memset(work->memory.base, 0, work->memory.bytes);
}

void work_check(const struct bench_work *work, const char *who)
{
    for (size_t i = 0; i < work->count * work->segment_count; i++) {
        size_t right = pattern_match((struct pattern){.seed = seed_of(i)}, 0,
                                     work->segments[i].address, work->segment_bytes);
        REQUIRE(right == work->segment_bytes, "%s delivered a wrong byte at %zu of segment %zu",
                who, right, i);
    }
}
