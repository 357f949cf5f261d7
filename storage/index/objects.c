/* The life of objects. */
#include "storage/index/objects.h"

#include "keys/tag.h"

#include <assert.h>

#define GETS_MAX ((1 << 24) - 1)

/* Counts the object in or out of its node's, its keyspace's and its tenant's share of a tier. */
static void count_in_tier(struct index *index, struct object *object, enum tier tier, bool present)
{
    struct node *node = object_node(object);
    struct usage *usage = &node_keyspace(node)->group_usage[object->group];
    struct tenant *tenant = node_keyspace(node)->info.tenant;
    uint64_t change = present ? object_page_bytes(object) : -object_page_bytes(object);
    *(tier == TIER_RAM ? &usage->ram_bytes : &usage->disk_bytes) += change;
    *(tier == TIER_RAM ? &tenant->ram_bytes : &tenant->disk_bytes) += change;
    node_count_object(node, tier, present);
    (present ? index->policy->enter : index->policy->leave)(index->policy, object, tier);
}

/* Keeps the totals that tell, without a search, how much RAM eviction could free. */
static void classify(struct index *index, struct object *object)
{
    enum ram_class class = RAM_BUSY;
    if (object->node && object->has_ram && object->io_refs == 0 &&
        !object_is_pinned_in_ram(index, object))
        class =
            object->disk_state == DISK_QUEUED && !object->droppable ? RAM_UNWRITTEN : RAM_EVICTABLE;
    if (object->ram_class != RAM_BUSY)
        index->ram_class_bytes[object->ram_class] -= object_page_bytes(object);
    if (class != RAM_BUSY)
        index->ram_class_bytes[class] += object_page_bytes(object);
    object->ram_class = class;
}

struct object *object_create(struct index *index, uint32_t group, uint32_t slot, uint64_t bytes,
                             struct cairn_origin origin)
{
    bool has_salt = tag_is_of_salt(origin.tag);
    struct object *object = slab_take(has_salt ? &index->salted_objects : &index->objects);
    if (!object)
        return NULL;
    *object = (struct object){.bytes = bytes,
                              .slot = slot,
                              .group = group,
                              .stored_at_s = (uint32_t)MIN(origin.stored_at_s, UINT32_MAX),
                              .io_refs = 1,
                              .tag_kind = has_salt ? TAG_KIND_SALT : origin.tag};
    if (has_salt)
        object->salt_tag[0] = origin.tag;
    return object;
}

/* The policy reckons with the sizes that a packed group's objects really have. */
static void count_in_group(const struct index *index, struct keyspace *keyspace,
                           const struct object *object, uint64_t one)
{
    struct usage *usage = &keyspace->group_usage[object->group];
    struct usage before = *usage;
    usage->objects += one;
    usage->plain_bytes += one * object_plain_bytes(keyspace, object);
    usage->stored_bytes += one * object->bytes;
    if (keyspace->layout->groups[object->group].is_packed && index->policy->resize &&
        usage_stored_percent(usage) != usage_stored_percent(&before))
        index->policy->resize(keyspace);
}

static void count_in_keyspace(struct index *index, const struct object *object, bool present)
{
    struct keyspace *keyspace = object_keyspace(object);
    uint64_t one = present ? 1 : UINT64_MAX;
    keyspace->info.objects += one;
    keyspace->object_bytes += one * object->bytes;
    keyspace->quota_bytes += one * quota_charge_bytes(object->bytes);
    count_in_group(index, keyspace, object, one);
    index->object_count += one;
    if (keyspace->is_retired)
        return;
    keyspace->info.tenant->info.objects += one;
    keyspace->info.tenant->info.bytes += one * quota_charge_bytes(object->bytes);
}

static void forget_read(struct index *index, const struct object *object)
{
    if (object->gets == 0)
        return;
    struct tenant *tenant = object_keyspace(object)->info.tenant;
    uint64_t bytes = quota_charge_bytes(object->bytes);
    recent_reads_remove(&index->recent_reads, object->read_period, bytes);
    recent_reads_remove(&tenant->recent_reads, object->read_period, bytes);
}

void object_count_get(struct index *index, struct object *object)
{
    uint64_t period = config_now_ns(index->config) / READ_PERIOD_NS;
    if (object->node && (object->gets == 0 || object->read_period != (uint8_t)period)) {
        struct tenant *tenant = object_keyspace(object)->info.tenant;
        uint64_t bytes = quota_charge_bytes(object->bytes);
        forget_read(index, object);
        recent_reads_add(&index->recent_reads, period, bytes);
        recent_reads_add(&tenant->recent_reads, period, bytes);
        object->read_period = (uint8_t)period;
    }
    object->gets += object->gets < GETS_MAX;
}

bool object_insert(struct index *index, struct node *node, struct object *object)
{
    assert(object->io_refs > 0 && object->disk_state == DISK_NONE);
    node_count_unlinked(node, false);
    bool is_added = node_add_object(&node_keyspace(node)->tree, node, object);
    node_count_unlinked(node, true);
    if (!is_added)
        return false;
    object->node = handle_of(node);
    node_ref(node);
    count_in_keyspace(index, object, true);
    struct keyspace *keyspace = node_keyspace(node);
    keyspace->oldest_s = MIN(keyspace->oldest_s, object->stored_at_s);
    keyspace->swept_oldest_s = MIN(keyspace->swept_oldest_s, object->stored_at_s);
    if (object->has_ram)
        count_in_tier(index, object, TIER_RAM, true);
    return true;
}

/* After the object has got its first pin of either kind, or lost its last. */
static void count_pinned(struct index *index, struct object *object, bool is_pinned)
{
    struct keyspace *keyspace = object_keyspace(object);
    uint64_t one = is_pinned ? 1 : UINT64_MAX;
    uint64_t bytes = one * quota_charge_bytes(object->bytes);
    keyspace->group_usage[object->group].pinned_bytes += bytes;
    keyspace->info.tenant->pinned_bytes += bytes;
    index->pinned_objects += one;
    index->pinned_bytes += bytes;
    index->quota_has_eased = true;
    classify(index, object);
}

/* Every object that stops being served passes through here, unless its whole keyspace or drive
 * does.
 */
static void note_removal(struct index *index, const struct object *object)
{
    struct removal_feed *feed = object_keyspace(object)->removal_feed;
    if (feed)
        removal_feed_add(feed, object);
    if (index->removal_observer)
        index->removal_observer->removing(index->removal_observer, object_node(object),
                                          object->group);
}

void object_set_pinned(struct index *index, struct object *object, bool is_pinned)
{
    assert(object->is_pinned != is_pinned);
    object->is_pinned = is_pinned;
    node_count_pin(index, object_node(object), is_pinned);
    if (!object->has_named_pin)
        count_pinned(index, object, is_pinned);
}

void object_set_named_pin(struct index *index, struct object *object, bool has_named_pin)
{
    assert(object->has_named_pin != has_named_pin);
    uint64_t bytes = quota_charge_bytes(object->bytes);
    object->has_named_pin = has_named_pin;
    object_keyspace(object)->info.tenant->info.named_pin_bytes += has_named_pin ? bytes : -bytes;
    if (!object->is_pinned)
        count_pinned(index, object, has_named_pin);
}

void object_remove(struct index *index, struct object *object, enum miss_cause cause)
{
    assert(object->disk_state == DISK_NONE && !object_has_pin(object)); /* invariant 3 */
    struct node *node = object_node(object);
    object_io_ref(index, object);
    removal_log_add(&index->removals, object, cause);
    note_removal(index, object);
    if (object->has_ram)
        count_in_tier(index, object, TIER_RAM, false);
    node_count_unlinked(node, false);
    node_remove_object(&node_keyspace(node)->tree, node, object);
    node_count_unlinked(node, true);
    count_in_keyspace(index, object, false);
    forget_read(index, object);
    object->node = 0;
    node_unref(index, node);
    object_io_unref(index, object);
}

void object_io_ref(struct index *index, struct object *object)
{
    object->io_refs++;
    classify(index, object);
}

void object_io_unref(struct index *index, struct object *object)
{
    assert(object->io_refs > 0);
    object->io_refs--;
    index->quota_has_eased = true;
    classify(index, object);
    if (object->io_refs == 0 && !object->node) {
        assert(extent_list_count(&object->disk) == 0); /* invariant 6 */
        allocator_return(index->ram, &object->ram);
        slab_return(object);
    }
}

bool object_take_ram(struct index *index, struct object *object)
{
    assert(!object->has_ram); /* invariant 4 */
    if (!allocator_take(index->ram, object->bytes, &object->ram))
        return false;
    object->has_ram = true;
    if (object->node)
        count_in_tier(index, object, TIER_RAM, true);
    classify(index, object);
    return true;
}

void object_free_ram(struct index *index, struct object *object)
{
    assert(object->disk_state == DISK_DURABLE); /* invariant 5 */
    allocator_return(index->ram, &object->ram);
    object->has_ram = false;
    count_in_tier(index, object, TIER_RAM, false);
    if (object_is_unavailable(index, object))
        note_removal(index, object);
    classify(index, object);
}

void object_spans(const struct object *object, uint8_t *pool, uint64_t bytes, struct spans *spans)
{
    const struct extent *extents = extent_list_items(&object->ram);
    for (uint32_t i = 0; i < extent_list_count(&object->ram); i++) {
        uint64_t step = MIN(bytes, extent_bytes(extents[i]));
        spans_add(spans, pool + extent_offset(extents[i]), step);
        bytes -= step;
    }
}

static bool may_follow(enum disk_state old, enum disk_state state)
{
    return state == DISK_NONE || state == old + 1 || (old == DISK_NONE && state == DISK_DURABLE) ||
           (state == DISK_QUEUED && (old == DISK_WRITING || old == DISK_COMMITTING));
}

void object_enter_disk_state(struct index *index, struct object *object, enum disk_state state)
{
    assert(may_follow(object->disk_state, state));
    assert(!disk_state_is_unwritten(state) ||
           (object->has_ram && !object->loading)); /* invariant 1 */
    assert((state != DISK_WRITING && state != DISK_COMMITTING) ||
           (object->io_refs > 0 && !object->droppable)); /* invariant 2 */
    if (object_is_in(object, TIER_DISK) != (state != DISK_NONE))
        count_in_tier(index, object, TIER_DISK, state != DISK_NONE);
    object->disk_state = state;
    classify(index, object);
}

void object_set_write_class(struct index *index, struct object *object, enum write_class class,
                            bool droppable)
{
    bool was_withheld = object_is_withheld(object);
    object->write_class = class;
    object->droppable = droppable;
    if (object_is_withheld(object) != was_withheld)
        count_in_tier(index, object, TIER_DISK, was_withheld);
    classify(index, object);
}
