/* The objects on their way to the disk. */
#include "storage/disk/write_queue.h"

#include "storage/index/holds.h"

/* A commit entry with its record, and their copies in RocksDB's batch. */
#define STAGED_RECORD_BYTES 512
/* Plain puts may evict for one part of the RAM in this many, which is a little more than the
 * writes in progress can have. They take free RAM beyond that, but leave a part of it to reads. */
#define UNWRITTEN_RAM_SHARE 3
#define READ_RAM_SHARE 4
#define THROTTLE_NS (100 * NS_PER_MS) /* bridges the gaps between one writer's requests */

void write_queue_init(struct write_queue *writes, struct index *index,
                      struct flush_waiters *waiters)
{
    *writes = (struct write_queue){
        .index = index,
        .waiters = waiters,
        .required = {.arena = index->arena, .link_offset = offsetof(struct object, in_queue)}};
    for (size_t i = 0; i < DROPPABLE_CLASSES; i++)
        TAILQ_INIT(&writes->droppable[i]);
}

static bool is_snapshot(const struct object *object)
{
    return object_node(object)->end_token != 0 &&
           (object_keyspace(object)->groups.snapshot & group_bit(object->group));
}

/* A bare object stands for itself, since nothing is known of its prefix. */
static bool ends_prefix(const struct object *object)
{
    const struct node *node = object_node(object);
    if (node->end_token == 0)
        return true;
    return node_keyspace(node)->groups.snapshot ? is_snapshot(object) : !node->first_child;
}

void write_queue_add(struct write_queue *writes, struct object *object, bool droppable)
{
    object->queued_at = ++writes->index->sequence & QUEUED_AT_MASK;
    object->accounts = 0;
    object_set_write_class(writes->index, object,
                           droppable && is_snapshot(object) ? WRITE_SNAPSHOT : WRITE_ORDINARY,
                           droppable);
    write_queue_set_state(writes, object, DISK_QUEUED);
    if (droppable && ends_prefix(object))
        pending_prefixes_add(&writes->prefixes, object_node(object), writes->index->sequence);
}

struct object *write_queue_first(struct write_queue *writes)
{
    return handle_list_next(&writes->required, NULL);
}

static struct object *first_droppable(struct droppable_queue *queue)
{
    return queue->objects.ends.next ? handle_list_next(&queue->objects, NULL) : NULL;
}

static struct object *first_up_to(const struct write_queue *writes, struct droppable_queue *queue,
                                  uint64_t sequence)
{
    struct object *object = first_droppable(queue);
    return object && object_sequence(writes->index, object) <= sequence ? object : NULL;
}

struct object *write_queue_next_droppable(struct write_queue *writes, enum write_class class,
                                          uint64_t sequence)
{
    struct object *object = NULL;
    for (struct droppable_queue *queue = TAILQ_FIRST(&writes->droppable[class]); queue && !object;
         queue = TAILQ_NEXT(queue, link))
        object = first_up_to(writes, queue, sequence);
    return object;
}

static void enqueue(struct write_queue *writes, struct object *object, bool goes_first)
{
    if (!object->droppable) {
        handle_list_insert(&writes->required, goes_first ? write_queue_first(writes) : NULL,
                           object);
        return;
    }
    struct droppable_queue *queue = &object_keyspace(object)->droppable[object->write_class];
    if (!first_droppable(queue)) {
        queue->objects = (struct handle_list){.arena = writes->required.arena,
                                              .link_offset = writes->required.link_offset};
        TAILQ_INSERT_TAIL(&writes->droppable[object->write_class], queue, link);
    }
    handle_list_insert(&queue->objects, NULL, object);
}

static void dequeue(struct write_queue *writes, struct object *object)
{
    if (!object->droppable) {
        handle_list_remove(&writes->required, object);
        return;
    }
    struct droppable_queue *queue = &object_keyspace(object)->droppable[object->write_class];
    handle_list_remove(&queue->objects, object);
    TAILQ_REMOVE(&writes->droppable[object->write_class], queue, link);
    if (first_droppable(queue))
        TAILQ_INSERT_TAIL(&writes->droppable[object->write_class], queue, link);
}

/* Counts the object out of the totals before a change, and in again after it. */
static void count(struct write_queue *writes, const struct object *object, bool is_in)
{
    if (!disk_state_is_unwritten(object->disk_state))
        return;
    uint64_t one = is_in ? 1 : UINT64_MAX;
    uint64_t bytes = one * object_page_bytes(object);
    object_keyspace(object)->unwritten_objects += one;
    writes->unwritten_objects += one;
    if (object->write_class == WRITE_WITHHELD) {
        writes->withheld_objects += one;
    } else if (object->droppable) {
        writes->waiting_objects += one;
        writes->waiting_bytes += bytes;
    } else {
        object_keyspace(object)->required_objects += one;
        writes->required_bytes += bytes;
        writes->chosen_bytes += object->write_class == WRITE_CHOSEN ? bytes : 0;
        writes->queued_bytes += object->disk_state == DISK_QUEUED ? bytes : 0;
    }
}

void write_queue_set_state(struct write_queue *writes, struct object *object, enum disk_state state)
{
    bool was_unwritten = disk_state_is_unwritten(object->disk_state);
    put_receipts_note_state(writes->receipts, object, state);
    if (state == DISK_NONE)
        pending_prefixes_remove(&writes->prefixes, object_node(object));
    count(writes, object, false);
    if (object->disk_state == DISK_QUEUED)
        dequeue(writes, object);
    if (state == DISK_QUEUED)
        enqueue(writes, object, was_unwritten);
    object_enter_disk_state(writes->index, object, state);
    count(writes, object, true);
    if (was_unwritten && !disk_state_is_unwritten(state))
        flush_waiters_note_settled(writes->waiters, object);
}

static void reclass(struct write_queue *writes, struct object *object, enum write_class class,
                    bool droppable)
{
    bool moves = object->disk_state == DISK_QUEUED && object->droppable;
    count(writes, object, false);
    if (moves)
        dequeue(writes, object);
    object_set_write_class(writes->index, object, class, droppable);
    if (moves)
        enqueue(writes, object, false);
    count(writes, object, true);
}

void write_queue_require(struct write_queue *writes, struct object *object)
{
    reclass(writes, object, WRITE_ORDINARY, false);
}

void write_queue_choose(struct write_queue *writes, struct object *object)
{
    if (object->disk_state == DISK_NONE)
        write_queue_add(writes, object, false);
    reclass(writes, object, WRITE_CHOSEN, false);
}

void write_queue_withhold(struct write_queue *writes, struct object *object)
{
    reclass(writes, object, WRITE_WITHHELD, true);
}

bool write_queue_is_minor(const struct write_queue *writes, const struct object *object)
{
    const struct policy *policy = writes->index->policy;
    return object->droppable && object->gets == 0 && is_snapshot(object) &&
           policy->has_minor_snapshot && policy->has_minor_snapshot(object_node(object));
}

bool write_queue_expects(const struct write_queue *writes, const struct object *object)
{
    return writes->keeps_pace && object->droppable && !object_is_withheld(object) &&
           !write_queue_is_minor(writes, object);
}

void write_queue_note_get(struct write_queue *writes, const struct object *object)
{
    if (!object->node || !object_is_withheld(object))
        return;
    pending_prefixes_add(&writes->prefixes, object_node(object), 0);
    writes->has_read_withheld = true;
}

void write_queue_note_dropped(struct write_queue *writes, const struct object *object)
{
    const struct keyspace *keyspace = object_keyspace(object);
    if (keyspace->is_retired && keyspace->retired_as == MISS_DELETED)
        return;
    writes->index->stats->dropped_unwritten++;
    if (object_is_withheld(object) || (object->droppable && writes->is_held_by_budget) ||
        write_queue_is_minor(writes, object))
        writes->index->stats->dropped_withheld++;
    else if (writes->writing_bytes > 0)
        writes->outrun_sequence =
            MAX(writes->outrun_sequence, object_sequence(writes->index, object));
    put_receipts_note_dropped(writes->receipts, object);
    flush_waiters_note_dropped(writes->waiters, object);
}

uint64_t write_queue_require_up_to(struct write_queue *writes, struct keyspace *keyspace,
                                   uint64_t sequence, uint64_t limit)
{
    uint64_t required = 0;
    for (size_t i = 0; i < DROPPABLE_CLASSES; i++) {
        for (struct object *object;
             required < limit && (object = first_up_to(writes, &keyspace->droppable[i], sequence));
             required++)
            write_queue_require(writes, object);
    }
    return required;
}

static uint64_t staging_bytes(const struct write_queue *writes, uint64_t object_bytes)
{
    return STAGED_RECORD_BYTES +
           (config_is_inline(writes->index->config, object_bytes) ? object_bytes : 0);
}

void write_queue_begin(struct write_queue *writes, struct object *object)
{
    writes->writing_bytes += object_page_bytes(object);
    writes->staging_bytes += staging_bytes(writes, object->bytes);
    object_io_ref(writes->index, object);
}

/* The waiting puts get the RAM of what has just been written, and so evict nothing that is read. */
static bool makes_way_for_puts(const struct write_queue *writes, const struct object *object)
{
    if (writes->throttled_until_ns == 0 || !object->node || object->disk_state != DISK_DURABLE ||
        object->write_class == WRITE_CHOSEN || object->io_refs > 1 || object->gets > 0)
        return false;
    const struct index *index = writes->index;
    uint64_t now_ns = config_now_ns(index->config);
    return now_ns < writes->throttled_until_ns && !object_is_held(object, now_ns) &&
           allocator_free_bytes(index->ram) < index->config->pool_bytes / UNWRITTEN_RAM_SHARE;
}

void write_queue_end(struct write_queue *writes, struct object *object)
{
    writes->writing_bytes -= object_page_bytes(object);
    writes->staging_bytes -= staging_bytes(writes, object->bytes);
    if (makes_way_for_puts(writes, object)) {
        writes->index->stats->ram_evictions++;
        object_free_ram(writes->index, object);
    }
    object_io_unref(writes->index, object);
}

uint64_t write_queue_put_room_bytes(const struct write_queue *writes, uint64_t arriving_bytes)
{
    uint64_t unwritten = writes->required_bytes - writes->chosen_bytes;
    uint64_t pool_bytes = writes->index->config->pool_bytes;
    uint64_t free_bytes = allocator_free_bytes(writes->index->ram);
    uint64_t share = pool_bytes / UNWRITTEN_RAM_SHARE;
    /* No write would end the wait. */
    if (unwritten == 0)
        return UINT64_MAX;
    return MAX(share - MIN(share, unwritten + arriving_bytes),
               free_bytes - MIN(free_bytes, pool_bytes / READ_RAM_SHARE));
}

void write_queue_note_throttled(struct write_queue *writes, uint64_t now_ns)
{
    writes->throttled_until_ns = now_ns + THROTTLE_NS;
}
