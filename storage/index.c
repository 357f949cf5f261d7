/* The life of nodes and objects. */
#include "storage/index.h"

#include "storage/durability.h"
#include "storage/journal.h"

#include <assert.h>

struct node *node_get(struct store *store, struct space *space, struct slice hash)
{
    struct node *node = tree_find(&space->tree, hash);
    if (!node) {
        node = tree_add(&space->tree, hash, space->layout->group_count);
        if (!node)
            return NULL;
        node->space = space;
        store->stats.nodes++;
    }
    node->refs++;
    return node;
}

void node_unref(struct store *store, struct node *node)
{
    while (node && --node->refs == 0) {
        struct node *parent = node->parent;
        tree_remove(&node->space->tree, node);
        store->stats.nodes--;
        node = parent;
    }
}

void node_place(struct store *store, struct node *node, struct node *parent, uint32_t end_token)
{
    assert(node->end_token == 0);
    node->end_token = end_token;
    node->parent = parent;
    if (parent)
        parent->refs++;
    if (node->record_refs > 0)
        journal_record_place(store, node);
}

/* Counts the object in or out of its node's and its space's share of a tier. */
static void count_in_tier(struct store *store, struct object *object, enum tier tier, bool present)
{
    struct node *node = object->node;
    struct space_facts *facts = &node->space->facts;
    uint64_t *bytes = tier == TIER_RAM ? &facts->ram_bytes : &facts->disk_bytes;
    if (present) {
        *bytes += object_page_bytes(object);
        if (node->tier_objects[tier]++ == 0)
            store->policy->enter(store->policy, node, tier);
    } else {
        *bytes -= object_page_bytes(object);
        if (--node->tier_objects[tier] == 0)
            store->policy->leave(store->policy, node, tier);
    }
}

/* Keeps the totals that tell, without a search, how much RAM eviction could free. */
static void classify(struct store *store, struct object *object)
{
    enum ram_class class = RAM_BUSY;
    if (object->node && object->has_ram && object->pins == 0)
        class =
            object->disk_state == DISK_QUEUED && !object->droppable ? RAM_UNWRITTEN : RAM_EVICTABLE;
    if (object->ram_class != RAM_BUSY)
        store->ram_class_bytes[object->ram_class] -= object_page_bytes(object);
    if (class != RAM_BUSY)
        store->ram_class_bytes[class] += object_page_bytes(object);
    object->ram_class = class;
}

struct object *object_create(uint32_t group, uint32_t slot, uint64_t bytes)
{
    struct object *object = malloc(sizeof *object);
    if (object)
        *object = (struct object){
            .group = (uint8_t)group, .slot = (uint16_t)slot, .bytes = bytes, .pins = 1};
    return object;
}

bool object_insert(struct store *store, struct node *node, struct object *object)
{
    assert(object->pins > 0 && object->disk_state == DISK_NONE);
    if (!node_add_object(node, object))
        return false;
    object->node = node;
    node->refs++;
    node->space->facts.objects++;
    store->stats.objects++;
    if (object->has_ram)
        count_in_tier(store, object, TIER_RAM, true);
    return true;
}

void object_remove(struct store *store, struct object *object)
{
    struct node *node = object->node;
    object_pin(store, object);
    /* While it is being written its copy is the job's, and has no record yet. */
    if (object->disk_state == DISK_COMMITTING || object->disk_state == DISK_DURABLE)
        journal_forget_object(store, object);
    object_set_disk_state(store, object, DISK_NONE);
    if (object->has_ram)
        count_in_tier(store, object, TIER_RAM, false);
    node_remove_object(node, object);
    object->node = NULL;
    node->space->facts.objects--;
    store->stats.objects--;
    node_unref(store, node);
    object_unpin(store, object);
}

void object_pin(struct store *store, struct object *object)
{
    object->pins++;
    classify(store, object);
}

void object_unpin(struct store *store, struct object *object)
{
    assert(object->pins > 0);
    object->pins--;
    classify(store, object);
    if (object->pins == 0 && !object->node) {
        assert(!object->disk);
        allocator_return(store->ram, &object->ram);
        free(object);
    }
}

bool object_take_ram(struct store *store, struct object *object)
{
    if (!allocator_take(store->ram, object->bytes, &object->ram))
        return false;
    object->has_ram = true;
    if (object->node)
        count_in_tier(store, object, TIER_RAM, true);
    classify(store, object);
    return true;
}

void object_free_ram(struct store *store, struct object *object)
{
    allocator_return(store->ram, &object->ram);
    object->has_ram = false;
    count_in_tier(store, object, TIER_RAM, false);
    classify(store, object);
}

void object_spans(const struct object *object, uint8_t *pool, uint64_t bytes, struct spans *spans)
{
    const struct extent *extents = extent_list_items(&object->ram);
    for (uint32_t i = 0; i < object->ram.count; i++) {
        uint64_t step = MIN(bytes, extent_bytes(extents[i]));
        spans_add(spans, pool + extent_offset(extents[i]), step);
        bytes -= step;
    }
}

static bool is_unwritten(enum disk_state state)
{
    return state != DISK_NONE && state != DISK_DURABLE;
}

static void move_in_queue(struct disk_tier *disk, struct object *object, enum disk_state state)
{
    if (object->disk_state == DISK_QUEUED) {
        TAILQ_REMOVE(&disk->queue, object, in_queue);
        disk->queued_bytes -= object_page_bytes(object);
    }
    if (state != DISK_QUEUED)
        return;
    if (object->disk_state == DISK_NONE)
        TAILQ_INSERT_TAIL(&disk->queue, object, in_queue);
    else
        TAILQ_INSERT_HEAD(&disk->queue, object, in_queue);
    disk->queued_bytes += object_page_bytes(object);
}

void object_set_disk_state(struct store *store, struct object *object, enum disk_state state)
{
    enum disk_state old = object->disk_state;
    move_in_queue(&store->disk, object, state);
    if ((old == DISK_NONE) != (state == DISK_NONE))
        count_in_tier(store, object, TIER_DISK, state != DISK_NONE);
    object->disk_state = state;
    classify(store, object);
    if (is_unwritten(state) && !is_unwritten(old)) {
        object->node->space->unwritten_objects++;
        store->stats.unwritten_objects++;
    } else if (is_unwritten(old) && !is_unwritten(state)) {
        object->node->space->unwritten_objects--;
        store->stats.unwritten_objects--;
        durability_note_settled(store, object);
    }
}

void object_require_write(struct store *store, struct object *object)
{
    object->droppable = false;
    classify(store, object);
}

bool object_is_held(const struct object *object, uint64_t now_ns)
{
    return object->node->groups[object->group].holds > 0 ||
           (object->holds > 0 && object->hold_until_ns > now_ns);
}
