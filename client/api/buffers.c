/* The caller's memory behind a transfer's objects. */
#include "client/api/buffers.h"

#include <inttypes.h>
#include <stdlib.h>

/* So that no sum of an object's segments overflows. */
#define SEGMENT_BYTES_MAX (UINT64_MAX / OBJECT_SEGMENTS_MAX / 2)

struct cairn_paged_buffer {
    uint64_t block_count;
    uint64_t block_bytes;
    uint64_t block_rows;
    struct gpu_map gpus;
    size_t layer_count;
    struct cairn_layer layers[]; /* a contiguous page is one row here */
};

/* ---- Paged buffers ---- */

static size_t row_count(const struct cairn_layer *layer)
{
    return layer->page_bytes / layer->row_bytes;
}

static struct cairn_layer with_fewest_rows(struct cairn_layer layer)
{
    if (layer.row_bytes == layer.row_stride)
        layer.row_bytes = layer.row_stride = layer.page_bytes;
    return layer;
}

static enum cairn_status check_layer(struct cairn_paged_buffer *buffer,
                                     const struct cairn_layer *layer, struct error *error)
{
    uintptr_t extent; /* of one page, with the gaps between its rows */
    uintptr_t bytes;
    if (!layer->address || layer->page_bytes == 0)
        return FAIL(error, CAIRN_INVALID, "its address is NULL, or its pages are empty");
    if (layer->row_bytes == 0 || layer->page_bytes % layer->row_bytes != 0)
        return FAIL(error, CAIRN_INVALID, "its pages of %zu bytes are not whole rows of %zu",
                    layer->page_bytes, layer->row_bytes);
    if (layer->row_stride < layer->row_bytes)
        return FAIL(error, CAIRN_INVALID, "its rows of %zu bytes overlap at a stride of %zu",
                    layer->row_bytes, layer->row_stride);
    if (layer->page_bytes > SEGMENT_BYTES_MAX ||
        __builtin_mul_overflow(row_count(layer) - 1, layer->row_stride, &extent) ||
        __builtin_add_overflow(extent, layer->row_bytes, &extent) ||
        __builtin_mul_overflow(buffer->block_count - 1, layer->stride, &bytes) ||
        __builtin_add_overflow(bytes, extent, &bytes) ||
        bytes > UINTPTR_MAX - (uintptr_t)layer->address)
        return FAIL(error, CAIRN_INVALID, "its pages run past the end of memory");
    if (layer->stride < extent)
        return FAIL(error, CAIRN_INVALID, "its pages of %zu bytes overlap at a stride of %zu",
                    extent, layer->stride);
    if (row_count(layer) > OBJECT_SEGMENTS_MAX - buffer->block_rows)
        return FAIL(error, CAIRN_LIMIT, "with it, a block has more rows than the limit of %d",
                    OBJECT_SEGMENTS_MAX);
    return gpu_driver_is_loaded() ? gpu_map_add(&buffer->gpus, layer->address, bytes, error)
                                  : CAIRN_OK;
}

/* Pages that follow each other within every block are one copy. Such layers interleave, so they
 * are of one allocation. */
static void add_layer(struct cairn_paged_buffer *buffer, const struct cairn_layer *layer)
{
    struct cairn_layer *last = &buffer->layers[MAX(buffer->layer_count, 1) - 1];
    if (buffer->layer_count > 0 && buffer->block_count > 1 && last->stride == layer->stride &&
        row_count(last) == 1 && row_count(layer) == 1 &&
        (uint8_t *)last->address + last->page_bytes == layer->address &&
        last->page_bytes + layer->page_bytes <= layer->stride) {
        last->row_bytes = last->row_stride = last->page_bytes += layer->page_bytes;
    } else {
        buffer->layers[buffer->layer_count++] = *layer;
        buffer->block_rows += row_count(layer);
    }
    buffer->block_bytes += layer->page_bytes;
}

enum cairn_status cairn_paged_buffer_create(const struct cairn_layer *layers, size_t layer_count,
                                            uint64_t block_count,
                                            struct cairn_paged_buffer **created)
{
    struct error *error = last_error();
    if (!created || !layers || layer_count == 0 || block_count == 0)
        return FAIL(error, CAIRN_INVALID, "a paged buffer needs layers, blocks and a place to go");
    if (layer_count > OBJECT_SEGMENTS_MAX)
        return FAIL(error, CAIRN_LIMIT, "the paged buffer has %zu layers; the limit is %d",
                    layer_count, OBJECT_SEGMENTS_MAX);
    struct cairn_paged_buffer *buffer = malloc(sizeof *buffer + layer_count * sizeof *layers);
    if (!buffer)
        return FAIL_NO_MEMORY(error);
    *buffer = (struct cairn_paged_buffer){.block_count = block_count};
    for (size_t i = 0; i < layer_count; i++) {
        struct cairn_layer layer = with_fewest_rows(layers[i]);
        enum cairn_status status = check_layer(buffer, &layer, error);
        if (status != CAIRN_OK) {
            error_prefix(error, "layer %zu", i);
            cairn_paged_buffer_destroy(buffer);
            return status;
        }
        add_layer(buffer, &layer);
    }
    *created = buffer;
    return CAIRN_OK;
}

void cairn_paged_buffer_destroy(struct cairn_paged_buffer *buffer)
{
    if (buffer)
        gpu_map_free(&buffer->gpus);
    free(buffer);
}

/* ---- Checking a request ---- */

static enum cairn_status check_segments(const struct cairn_object *object, bool has_driver,
                                        struct gpu_map *gpus, struct error *error)
{
    if (object->segment_count > OBJECT_SEGMENTS_MAX)
        return FAIL(error, CAIRN_LIMIT, "it has %u segments; the limit is %d",
                    object->segment_count, OBJECT_SEGMENTS_MAX);
    enum cairn_status status = CAIRN_OK;
    for (uint32_t k = 0; status == CAIRN_OK && k < object->segment_count; k++) {
        if (!object->segments || (!object->segments[k].address && object->segments[k].bytes))
            return FAIL(error, CAIRN_INVALID, "it has a NULL segment");
        if (has_driver)
            status =
                gpu_map_add(gpus, object->segments[k].address, object->segments[k].bytes, error);
    }
    return status;
}

/* `mapped` is the paged buffer that was last added to the map for the block's group. */
static enum cairn_status check_block(const struct cairn_block *block,
                                     const struct cairn_paged_buffer **mapped, struct gpu_map *gpus,
                                     struct error *error)
{
    if (!block->buffer)
        return FAIL(error, CAIRN_INVALID, "it has no paged buffer");
    if (block->id >= block->buffer->block_count)
        return FAIL(error, CAIRN_INVALID,
                    "there is no block %" PRIu64 " in a paged buffer of %" PRIu64, block->id,
                    block->buffer->block_count);
    if (*mapped != block->buffer && !gpu_map_merge(gpus, &block->buffer->gpus))
        return FAIL_NO_MEMORY(error);
    *mapped = block->buffer;
    return CAIRN_OK;
}

enum cairn_status buffers_check(const struct batch_args *request, struct gpu_map *gpus,
                                struct error *error)
{
    const struct cairn_paged_buffer *mapped[LAYOUT_GROUPS_MAX] = {0};
    bool has_driver = gpu_driver_is_loaded();
    for (size_t i = 0; i < request->count; i++) {
        const struct cairn_object *object = &request->objects[i];
        enum cairn_status status =
            request->blocks ? check_block(&request->blocks[i],
                                          &mapped[object->group % LAYOUT_GROUPS_MAX], gpus, error)
                            : check_segments(object, has_driver, gpus, error);
        if (status != CAIRN_OK) {
            error_prefix(error, "object %zu", i);
            return status;
        }
    }
    return CAIRN_OK;
}

/* ---- A checked request's objects ---- */

/* NULL if the object has segments. */
static const struct cairn_block *block_of(const struct batch_args *request,
                                          const struct cairn_object *object)
{
    return request->blocks ? &request->blocks[object - request->objects] : NULL;
}

uint64_t object_bytes(const struct batch_args *request, const struct cairn_object *object)
{
    const struct cairn_block *block = block_of(request, object);
    if (block)
        return block->buffer->block_bytes;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < object->segment_count; i++)
        bytes += MIN(object->segments[i].bytes, SEGMENT_BYTES_MAX);
    return bytes;
}

uint64_t buffers_total_bytes(const struct batch_args *request)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < request->count; i++)
        bytes += MIN(object_bytes(request, &request->objects[i]), OBJECT_BYTES_MAX);
    return bytes;
}

size_t object_segment_count(const struct batch_args *request, const struct cairn_object *object)
{
    const struct cairn_block *block = block_of(request, object);
    return block ? block->buffer->block_rows : object->segment_count;
}

void object_add_spans(const struct batch_args *request, const struct cairn_object *object,
                      bool may_join, struct spans *spans)
{
    void (*add)(struct spans *, const void *, size_t) = may_join ? spans_add : spans_add_apart;
    const struct cairn_block *block = block_of(request, object);
    for (size_t i = 0; !block && i < object->segment_count; i++)
        add(spans, object->segments[i].address, object->segments[i].bytes);
    for (size_t i = 0; block && i < block->buffer->layer_count; i++) {
        const struct cairn_layer *layer = &block->buffer->layers[i];
        const uint8_t *page = (const uint8_t *)layer->address + block->id * layer->stride;
        if (layer->row_bytes == layer->page_bytes)
            add(spans, page, layer->page_bytes);
        else
            spans_add_rows(spans, page, layer->row_bytes, layer->row_stride, row_count(layer));
    }
}
