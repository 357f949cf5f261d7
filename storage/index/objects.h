/* The life of objects, whose states tree.h draws. Every change of state goes through here, and
 * updates the totals of the index. Store thread only. */
#ifndef CAIRN_STORAGE_INDEX_OBJECTS_H
#define CAIRN_STORAGE_INDEX_OBJECTS_H

#include "storage/index/index.h"

/* An object outside the index, with one I/O reference. NULL without memory. */
struct object *object_create(struct index *index, uint32_t group, uint32_t slot, uint64_t bytes,
                             struct cairn_origin origin);
/* False without memory. */
bool object_insert(struct index *index, struct node *node, struct object *object);
/* For disk_tier_remove_object(), which first takes it off the disk. */
void object_remove(struct index *index, struct object *object, enum miss_cause cause);

/* For disk_tier_set_pinned() and disk_tier_set_named_pin(). The value must change. */
void object_set_pinned(struct index *index, struct object *object, bool is_pinned);
void object_set_named_pin(struct index *index, struct object *object, bool has_named_pin);

/* With a disk, a pinned object leaves RAM as any other does. */
static inline bool object_is_pinned_in_ram(const struct index *index, const struct object *object)
{
    return object_has_pin(object) && !config_has_disk(index->config);
}

static inline bool object_is_on_unavailable_drive(const struct index *index,
                                                  const struct object *object)
{
    return index->unavailable_drives && object->disk_state == DISK_DURABLE &&
           extent_list_count(&object->disk) > 0 &&
           index->unavailable_drives & drive_bit(extent_drive(*extent_list_items(&object->disk)));
}

static inline bool keyspace_has_expired_by(const struct index *index,
                                           const struct keyspace *keyspace, uint32_t time_s)
{
    uint64_t max_age_s = index_max_age_s(index, keyspace->info.tenant);
    return max_age_s != 0 && (keyspace->oldest_s == 0 || keyspace->oldest_s + max_age_s <= time_s);
}

/* False spares a request the look at each object's time. */
static inline bool keyspace_may_have_expired(const struct index *index,
                                             const struct keyspace *keyspace)
{
    return index->has_max_age && keyspace_has_expired_by(index, keyspace, index->now_s);
}

/* For an object in the index. */
static inline bool object_is_expired(const struct index *index, const struct object *object)
{
    return index->has_max_age &&
           index_has_outlived(index, object_keyspace(object)->info.tenant, object->stored_at_s);
}

/* An object is *unavailable* if it has expired, or its only copy is on such a drive. Requests treat
 * it as absent, but deletes, pins and eviction as any other, so its prefix hits again when the
 * drive is back. */
static inline bool object_is_unavailable(const struct index *index, const struct object *object)
{
    return object_is_expired(index, object) ||
           (object_is_on_unavailable_drive(index, object) && (!object->has_ram || object->loading));
}

/* Takes NULL too. */
static inline struct object *object_if_available(const struct index *index, struct object *object)
{
    return object && object_is_unavailable(index, object) ? NULL : object;
}

static inline struct object *node_find_available(const struct index *index, const struct node *node,
                                                 uint32_t slot)
{
    return object_if_available(index, node_find_object(node, slot));
}

/* Whether a get could deliver all of the group's shards there. */
static inline bool node_has_whole_group(const struct index *index, const struct node *node,
                                        uint32_t group)
{
    bool may_lack_some =
        index->unavailable_drives || keyspace_may_have_expired(index, node_keyspace(node));
    for (uint32_t i = 0; may_lack_some && i < node->object_count; i++) {
        const struct object *object = node_object(node, i);
        if (object->group == group && object_is_unavailable(index, object))
            return false;
    }
    return node->groups[group].shards == node_keyspace(node)->shards_needed[group];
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
