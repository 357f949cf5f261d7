/* The life of objects, whose states tree.h draws. Every change of state goes through here, and
 * updates the totals of the index. Store thread only. */
#ifndef CAIRN_STORAGE_INDEX_OBJECTS_H
#define CAIRN_STORAGE_INDEX_OBJECTS_H

#include "storage/index/index.h"

/* An object outside the index, with one I/O reference. NULL without memory. */
struct object *object_create(struct index *index, uint32_t group, uint32_t slot, uint64_t bytes);
/* False without memory. */
bool object_insert(struct index *index, struct node *node, struct object *object);
/* For disk_tier_remove_object(), which first takes it off the disk. */
void object_remove(struct index *index, struct object *object, enum miss_cause cause);

/* For disk_tier_set_pinned(). The value must change. */
void object_set_pinned(struct index *index, struct object *object, bool is_pinned);

/* With a disk, a pinned object leaves RAM as any other does. */
static inline bool object_is_pinned_in_ram(const struct index *index, const struct object *object)
{
    return object->is_pinned && !config_has_disk(index->config);
}

/* A transfer or a job has an I/O reference, which stops the object's RAM from being reused. */
void object_io_ref(struct index *index, struct object *object);
void object_io_unref(struct index *index, struct object *object);

/* False if too little RAM is free. */
bool object_take_ram(struct index *index, struct object *object);
void object_free_ram(struct index *index, struct object *object);
/* Adds the object's first `bytes` in the pool. Safe on any thread while it has an I/O reference. */
void object_spans(const struct object *object, uint8_t *pool, uint64_t bytes, struct spans *spans);

/* For write_queue_set_state(). */
void object_enter_disk_state(struct index *index, struct object *object, enum disk_state state);
void object_set_write_class(struct index *index, struct object *object, enum write_class class,
                            bool droppable);

#define QUEUED_AT_MASK ((UINT64_C(1) << 48) - 1)

/* The store's sequence when an unwritten object joined the queue. The object has its low bits. */
static inline uint64_t object_sequence(const struct index *index, const struct object *object)
{
    return index->sequence - ((index->sequence - object->queued_at) & QUEUED_AT_MASK);
}

/* After a get has delivered it, whether or not it is still in the index. */
void object_count_get(struct index *index, struct object *object);

#endif
