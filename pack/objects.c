/* The headers of packed objects, and the passes that hand out their chunks. */
#include "pack/objects.h"

#include <stdlib.h>

static const uint8_t MAGIC[4] = {'C', 'P', 'K', 1};

static uint32_t header_bytes(const struct pack_object *object)
{
    size_t bytes = sizeof MAGIC + pack_chunk_count(object->plain_bytes) * sizeof(uint32_t);
    return (uint32_t)round_up(bytes, PACK_ALIGN_BYTES);
}

uint32_t pack_stored_header_bytes(const struct pack_object *object)
{
    return MIN(header_bytes(object), object->packed_bytes);
}

static uint32_t chunk_plain_bytes(const struct pack_object *object, size_t number)
{
    return (uint32_t)MIN(CHUNK_PLAIN_BYTES, object->plain_bytes - number * CHUNK_PLAIN_BYTES);
}

void pack_total_plans(struct pack_object *object)
{
    uint64_t bytes = header_bytes(object);
    for (size_t i = 0; i < pack_chunk_count(object->plain_bytes); i++)
        bytes += object->plans[i].stored_bytes;
    object->packed_bytes = bytes < object->plain_bytes ? (uint32_t)bytes : 0;
}

static void write_header(const struct pack_object *object, struct cursor to)
{
    static const uint8_t ZEROS[PACK_ALIGN_BYTES];
    size_t count = pack_chunk_count(object->plain_bytes);
    uint32_t end = header_bytes(object);
    cursor_write(&to, MAGIC, sizeof MAGIC);
    for (size_t i = 0; i < count; i++) {
        end += object->plans[i].stored_bytes;
        cursor_write(&to, &end, sizeof end);
    }
    cursor_write(&to, ZEROS, header_bytes(object) - sizeof MAGIC - count * sizeof end);
}

/* It reads each byte once, into the plans, since another process may be changing them. */
static bool read_header(struct pack_object *object, struct cursor from)
{
    uint8_t magic[sizeof MAGIC];
    uint32_t start = header_bytes(object);
    if (object->packed_bytes < start)
        return false;
    cursor_read(&from, magic, sizeof magic);
    for (size_t i = 0; i < pack_chunk_count(object->plain_bytes); i++) {
        uint32_t end;
        cursor_read(&from, &end, sizeof end);
        if (end < start || !chunk_size_is_valid(chunk_plain_bytes(object, i), end - start))
            return false;
        object->plans[i].stored_bytes = end - start;
        start = end;
    }
    return start == object->packed_bytes && memcmp(magic, MAGIC, sizeof magic) == 0;
}

static bool is_planning(const struct pack_pass *pass)
{
    return pass->kind == PASS_PLAN_BY_SAMPLE || pass->kind == PASS_PLAN_EXACTLY;
}

static struct cursor take_stored(struct pack_window *window, uint64_t bytes)
{
    window->bytes -= bytes;
    return cursor_take(&window->start, bytes);
}

/* False if the window is too small. */
static bool begin_object(struct pack_pass *pass, struct pack_window *window)
{
    struct pack_object *object = pass->objects[0];
    uint32_t bytes = is_planning(pass) ? 0 : pack_stored_header_bytes(object);
    if (bytes > window->bytes)
        return false;
    struct cursor header = take_stored(window, bytes);
    pass->has_begun = true;
    pass->next_chunk = 0;
    pass->plain = object->plain;
    object->has_failed = bytes > 0 && pass->kind == PASS_UNPACK && !read_header(object, header);
    if (bytes > 0 && pass->kind == PASS_PACK)
        write_header(object, header);
    if (object->has_failed) {
        pass->next_chunk = pack_chunk_count(object->plain_bytes);
        pass->skipped_bytes = object->packed_bytes - bytes;
    }
    return true;
}

static bool take_chunk(struct pack_pass *pass, struct pack_window *window, struct pack_task *task)
{
    struct pack_object *object = pass->objects[0];
    uint32_t plain_bytes = chunk_plain_bytes(object, pass->next_chunk);
    struct chunk_plan plan = {0};
    if (!is_planning(pass))
        plan = object->packed_bytes ? object->plans[pass->next_chunk]
                                    : (struct chunk_plan){.stored_bytes = plain_bytes};
    if (plan.stored_bytes > window->bytes)
        return false;
    *task = (struct pack_task){.object = object,
                               .number = pass->next_chunk++,
                               .chunk = {.plain = cursor_take(&pass->plain, plain_bytes),
                                         .stored = take_stored(window, plan.stored_bytes),
                                         .plain_bytes = plain_bytes,
                                         .plan = plan}};
    return true;
}

bool pass_take_task(struct pack_pass *pass, struct pack_window *window, struct pack_task *task)
{
    for (; pass->count > 0; pass->objects++, pass->count--, pass->has_begun = false) {
        if (!pass->has_begun && !begin_object(pass, window))
            return false;
        if (pass->next_chunk < pack_chunk_count(pass->objects[0]->plain_bytes))
            return take_chunk(pass, window, task);
        uint64_t bytes = MIN(pass->skipped_bytes, window->bytes);
        take_stored(window, bytes);
        if ((pass->skipped_bytes -= bytes) > 0)
            return false;
    }
    return false;
}

bool pass_run_task(const struct pack_pass *pass, const struct pack_task *task)
{
    if (is_planning(pass)) {
        task->object->plans[task->number] = chunk_make_plan(
            task->chunk.plain, task->chunk.plain_bytes, pass->kind == PASS_PLAN_EXACTLY);
        return true;
    }
    if ((pass->kind == PASS_PACK ? chunk_pack : chunk_unpack)(task->chunk, pass->bypass_cache))
        return true;
    task->object->has_failed = true;
    return false;
}

enum cairn_status unpack_object(struct iovec plain, const void *packed, uint32_t packed_bytes,
                                struct error *error)
{
    struct pack_object object = {
        .plain = {.range = &plain},
        .plain_bytes = plain.iov_len,
        .packed_bytes = packed_bytes,
        .plans = calloc(pack_chunk_count(plain.iov_len), sizeof(struct chunk_plan))};
    if (!object.plans)
        return FAIL_NO_MEMORY(error);
    struct pack_pass pass = {
        .kind = PASS_UNPACK, .objects = &(struct pack_object *){&object}, .count = 1};
    struct pack_window window = {.start = CURSOR_OVER(packed, packed_bytes), .bytes = packed_bytes};
    for (struct pack_task task; pass_take_task(&pass, &window, &task);)
        pass_run_task(&pass, &task);
    free(object.plans);
    return object.has_failed ? FAIL(error, CAIRN_CORRUPT, DAMAGED_PACKING_TEXT) : CAIRN_OK;
}
