/* Turns changes of the index into changes of the disk's records. */
#include "storage/disk/commit_queue.h"

#define USES_DELAY_NS (5 * NS_PER_S)
#define USES_MAX 16384
#define NODES_RECORDED_AT_ONCE_MAX 4 /* a write ends for hundreds of objects at once */
#define DELETIONS_MAX 262144         /* that wait for a commit, as while the disk fails */

/* Frees `value`, which may be NULL. NULL without memory. */
static struct commit_entry *append(struct commit_queue *commits, enum record_change change,
                                   struct slice key, struct writer *value)
{
    struct writer none = {0};
    value = value ? value : &none;
    struct commit_entry *entry =
        value->failed ? NULL : malloc(sizeof *entry + key.bytes + value->bytes);
    if (entry) {
        *entry = (struct commit_entry){.change = change,
                                       .key_bytes = (uint32_t)key.bytes,
                                       .value_bytes = (uint32_t)value->bytes};
        if (key.bytes > 0)
            memcpy(entry->data, key.data, key.bytes);
        if (value->bytes > 0)
            memcpy(entry->data + key.bytes, value->data, value->bytes);
        STAILQ_INSERT_TAIL(&commits->open.entries, entry, link);
        commits->open.entry_count++;
        commits->is_urgent = true;
    } else if (change != CHANGE_NONE && !commits->incomplete) {
        commits->incomplete = true;
        config_warn(commits->config,
                    "out of memory for a record: flushes and deletes fail until a restart");
    }
    writer_free(value);
    return entry;
}

static bool has_records(const struct commit_queue *commits, const struct keyspace *keyspace)
{
    return config_has_disk(commits->config) && !keyspace->is_retired;
}

static void append_removal(struct commit_queue *commits, const struct keyspace *keyspace,
                           enum record_change change, struct record_key key, bool has_payload)
{
    struct commit_entry *entry = has_records(commits, keyspace)
                                     ? append(commits, change, record_key_slice(&key), NULL)
                                     : NULL;
    if (entry)
        entry->has_payload = has_payload;
}

/* The record is made when a commit starts, so that a failing disk cannot pile them up. */
void commit_queue_save_layout(struct commit_queue *commits, struct keyspace *keyspace)
{
    keyspace->record_stale = config_has_disk(commits->config);
    commits->has_stale_layouts |= keyspace->record_stale;
}

bool commit_queue_add_stale_layouts(struct commit_queue *commits)
{
    for (struct keyspace *keyspace = NULL;
         (keyspace = keyspaces_next(&commits->index->keyspaces, keyspace));) {
        if (!keyspace->record_stale)
            continue;
        struct record_key key = record_prefix(RECORD_LAYOUT, keyspace);
        struct writer value = {0};
        layout_record_write(&value, keyspace);
        /* As no change yet, since this one can be made again if it is lost. */
        struct commit_entry *entry = append(commits, CHANGE_NONE, record_key_slice(&key), &value);
        if (!entry)
            return false;
        entry->change = CHANGE_PUT;
        disk_space_charge(commits->space,
                          layout_charge_bytes(keyspace->layout) - keyspace->record_charge);
        keyspace->record_charge = layout_charge_bytes(keyspace->layout);
        keyspace->record_stale = false;
    }
    commits->has_stale_layouts = false;
    return true;
}

void commit_queue_remove_layout(struct commit_queue *commits, struct keyspace *keyspace)
{
    if (keyspace->record_charge == 0)
        return;
    append_removal(commits, keyspace, CHANGE_REMOVE, record_prefix(RECORD_LAYOUT, keyspace), false);
    disk_space_refund(commits->space, keyspace->record_charge);
}

void commit_queue_remove_contents(struct commit_queue *commits, struct keyspace *keyspace)
{
    if (keyspace->record_charge == 0 && keyspace->tree.node_count == 0)
        return;
    for (enum record_kind kind = RECORD_UNFINISHED_PIN;
         kind <= RECORD_NAMED_PIN && (keyspace->tree.node_count > 0 || keyspace->unfinished_pin);
         kind++)
        append_removal(commits, keyspace, CHANGE_REMOVE_PREFIX, record_prefix(kind, keyspace),
                       kind == RECORD_OBJECT);
    commit_queue_add_deletion(commits, keyspace, record_prefix(RECORD_OBJECT, keyspace));
}

static void append_node(struct commit_queue *commits, const struct node *node)
{
    if (!has_records(commits, node_keyspace(node)))
        return;
    struct record_key key = node_record_key(node);
    struct writer value = {0};
    node_record_write(&value, node, commits->index->policy);
    append(commits, CHANGE_PUT, record_key_slice(&key), &value);
}

/* Rewrites the node's record, if it has one, within seconds. */
static void on_used(struct node_observer *observer, const struct node *node)
{
    struct commit_queue *commits = CONTAINER_OF(observer, struct commit_queue, observer);
    if (!node->is_recorded || commits->failing || commits->use_count >= USES_MAX)
        return;
    bool was_urgent = commits->is_urgent;
    append_node(commits, node);
    if (commits->use_count++ == 0)
        commits->uses_due_ns = config_now_ns(commits->config) + USES_DELAY_NS;
    commits->is_urgent = was_urgent || commits->use_count >= USES_MAX / 2;
}

/* A linked node has a record for as long as anything recorded lies at or below it. */
static bool needs_update(const struct node *node)
{
    return node && node->is_recorded != (node->record_refs > 0 && node->end_token != 0);
}

/* Adds or removes the node's record. Returns its parent, which may need the same. */
static struct node *update_node(struct commit_queue *commits, struct node *node, bool is_on_disk)
{
    struct node *parent = node_parent(node);
    node->is_recorded = !node->is_recorded;
    if (parent)
        parent->record_refs += node->is_recorded ? 1 : -1;
    (node->is_recorded ? disk_space_charge : disk_space_refund)(commits->space,
                                                                node_charge_bytes(node));
    if (!node->is_recorded)
        append_removal(commits, node_keyspace(node), CHANGE_REMOVE, node_record_key(node), false);
    else if (!is_on_disk)
        append_node(commits, node);
    return parent;
}

/* Leaves the rest of a long run of ancestors for later, unless there is no memory for that. */
static void update_nodes(struct commit_queue *commits, struct node *node)
{
    for (uint64_t count = 0; needs_update(node); count++) {
        bool is_left = node->is_recorded ? count >= commits->scheduler->turn_units &&
                                               VECTOR_PUSH(&commits->index->unfreed, node)
                                         : count >= NODES_RECORDED_AT_ONCE_MAX &&
                                               VECTOR_PUSH(&commits->unrecorded, node);
        if (is_left) {
            node_ref(node);
            break;
        }
        node = update_node(commits, node, false);
    }
    if (commits->unrecorded.count > 0)
        scheduler_add(commits->scheduler, &commits->recording);
}

static void record_some_nodes(struct resumable *job, struct scheduler *scheduler)
{
    struct commit_queue *commits = CONTAINER_OF(job, struct commit_queue, recording);
    while (commits->unrecorded.count > 0 && scheduler_has_budget(scheduler)) {
        struct node *node = commits->unrecorded.items[--commits->unrecorded.count];
        update_nodes(commits, node);
        node_unref(commits->index, node);
        scheduler_spend(scheduler, NODES_RECORDED_AT_ONCE_MAX);
    }
    if (commits->unrecorded.count == 0)
        scheduler_cancel(scheduler, job);
}

static void on_changed(struct node_observer *observer, struct node *node)
{
    update_nodes(CONTAINER_OF(observer, struct commit_queue, observer), node);
}

static uint64_t charge_of(const struct object *object)
{
    return object_charge_bytes(object->bytes, object_is_inline(object));
}

void commit_queue_adopt_object(struct commit_queue *commits, struct object *object)
{
    disk_space_charge(commits->space, charge_of(object));
    object_node(object)->record_refs++;
    for (struct node *node = object_node(object); needs_update(node);)
        node = update_node(commits, node, true);
}

void commit_queue_save_object(struct commit_queue *commits, struct object *object,
                              const uint64_t *checksums)
{
    struct record_key key = object_record_key(object);
    struct writer value = {0};
    object_record_write(&value, object, object_sequence(commits->index, object), checksums);
    object_node(object)->record_refs++;
    update_nodes(commits, object_node(object));
    write_queue_set_state(commits->writes, object, DISK_COMMITTING);
    enum record_change change = object_keyspace(object)->is_retired ? CHANGE_NONE : CHANGE_PUT;
    struct commit_entry *entry = append(commits, change, record_key_slice(&key), &value);
    if (entry) {
        commits->object_entry_count++;
        entry->object = object;
        entry->digest = checksums_digest(checksums, object->bytes);
        entry->has_payload = object_is_inline(object);
        return;
    }
    commits->incomplete = true;
    commit_queue_remove_object(commits, object);
    write_queue_set_state(commits->writes, object, DISK_NONE);
    write_queue_end(commits->writes, object);
}

/* After a change was lost its record may remain, so its pages stay taken. So do those for which the
 * list has no memory. */
static void take_extents(struct commit_queue *commits, struct released_space *released,
                         struct object *object)
{
    for (uint32_t i = 0; !commits->incomplete && i < extent_list_count(&object->disk); i++)
        VECTOR_PUSH(&released->extents, extent_list_items(&object->disk)[i]);
    released->bytes += charge_of(object);
    commits->space->releasing_bytes += charge_of(object);
    extent_list_clear(&object->disk);
}

void commit_queue_discard(struct commit_queue *commits, struct object *object)
{
    take_extents(commits, &commits->open.released, object);
    commits->is_requested = commits->is_urgent = true;
}

static void take_copy(struct commit_queue *commits, struct object *object)
{
    struct keyspace *keyspace = object_keyspace(object);
    /* A whole keyspace's extents go in one commit, where they join into few holes. */
    if (keyspace->is_retired)
        take_extents(commits, &keyspace->released, object);
    else
        commit_queue_discard(commits, object);
    object_node(object)->record_refs--;
    update_nodes(commits, object_node(object));
}

void commit_queue_remove_object(struct commit_queue *commits, struct object *object)
{
    append_removal(commits, object_keyspace(object), CHANGE_REMOVE, object_record_key(object),
                   object_is_inline(object));
    take_copy(commits, object);
}

void commit_queue_release(struct commit_queue *commits, struct released_space *released)
{
    struct released_space *open = &commits->open.released;
    /* The longer list stays, since it may have millions of extents. */
    bool is_longer = released->extents.count > open->extents.count;
    struct released_space shorter = is_longer ? *open : *released;
    *open = is_longer ? *released : *open;
    *released = (struct released_space){0};
    VECTOR_FOREACH (extent, &shorter.extents)
        VECTOR_PUSH(&open->extents, *extent);
    VECTOR_FREE(&shorter.extents);
    open->bytes += shorter.bytes;
    if (open->bytes > 0)
        commits->is_requested = commits->is_urgent = true;
}

void commit_queue_save_pin(struct commit_queue *commits, const struct keyspace *keyspace,
                           struct record_key key, uint64_t tag)
{
    if (!has_records(commits, keyspace))
        return;
    struct writer value = {0};
    write_u64(&value, tag);
    append(commits, CHANGE_PUT, record_key_slice(&key), &value);
}

void commit_queue_save_named_pin(struct commit_queue *commits, const struct keyspace *keyspace,
                                 const struct named_pin *pin)
{
    if (!has_records(commits, keyspace))
        return;
    struct record_key key = named_pin_record_key(keyspace, pin);
    struct writer value = {0};
    named_pin_record_write(&value, pin);
    append(commits, CHANGE_PUT, record_key_slice(&key), &value);
}

void commit_queue_remove_pin(struct commit_queue *commits, const struct keyspace *keyspace,
                             struct record_key key)
{
    append_removal(commits, keyspace, CHANGE_REMOVE, key, false);
}

void commit_queue_remove_key(struct commit_queue *commits, struct slice key)
{
    struct commit_entry *entry = append(commits, CHANGE_REMOVE, key, NULL);
    if (entry)
        entry->has_payload = true;
}

static void append_deletion(struct commit_queue *commits, const struct keyspace *keyspace,
                            struct record_key key, uint64_t up_to_sequence)
{
    if (commits->deletion_count >= DELETIONS_MAX)
        key.bytes = 0;
    if (!has_records(commits, keyspace) || (key.bytes == 0 && commits->has_unnamed_deletion))
        return;
    struct writer sequence = {0};
    write_u64(&sequence, up_to_sequence);
    commits->deletion_count +=
        append(commits, CHANGE_DELETION, record_key_slice(&key), &sequence) != NULL;
    commits->has_unnamed_deletion |= key.bytes == 0;
}

void commit_queue_add_deletion(struct commit_queue *commits, const struct keyspace *keyspace,
                               struct record_key key)
{
    append_deletion(commits, keyspace, key, commits->index->sequence);
}

/* No record has the sequence 0, so this deletes none. */
void commit_queue_add_erasure(struct commit_queue *commits, const struct keyspace *keyspace)
{
    append_deletion(commits, keyspace, record_prefix(RECORD_OBJECT, keyspace), 0);
}

/* Appends `from` to `to`, and empties it. */
static void move_entries(struct commit_batch *to, struct commit_batch *from)
{
    STAILQ_CONCAT(&to->entries, &from->entries);
    to->entry_count += from->entry_count;
    from->entry_count = 0;
}

void commit_queue_seal(struct commit_queue *commits)
{
    move_entries(&commits->committed, &commits->open);
    commits->committed.released = commits->open.released;
    commits->open.released = (struct released_space){0};
    commits->is_urgent = commits->is_requested = commits->has_unnamed_deletion = false;
    commits->use_count = 0;
    commits->started_count++;
}

static void end_write(struct commit_queue *commits, struct commit_entry *entry)
{
    write_queue_end(commits->writes, entry->object);
    entry->object = NULL;
    commits->object_entry_count--;
}

static void free_first_entry(struct commit_queue *commits, struct commit_batch *batch)
{
    struct commit_entry *entry = STAILQ_FIRST(&batch->entries);
    STAILQ_REMOVE_HEAD(&batch->entries, link);
    batch->entry_count--;
    commits->deletion_count -= entry->change == CHANGE_DELETION;
    if (entry->object)
        end_write(commits, entry);
    free(entry);
}

static void complete_first_entry(struct commit_queue *commits)
{
    struct commit_entry *entry = STAILQ_FIRST(&commits->committed.entries);
    if (entry->object)
        commits->index->stats->disk_written_bytes += entry->object->bytes;
    if (entry->object && entry->object->node) {
        write_queue_set_state(commits->writes, entry->object, DISK_DURABLE);
        entry->object->digest = entry->digest;
    }
    free_first_entry(commits, &commits->committed);
}

bool commit_queue_complete(struct commit_queue *commits)
{
    struct released_space *released = &commits->committed.released;
    for (; commits->committed.entry_count + released->extents.count > 0;
         scheduler_spend(commits->scheduler, 1)) {
        if (!scheduler_has_budget(commits->scheduler))
            return false;
        if (commits->committed.entry_count > 0)
            complete_first_entry(commits);
        else
            drive_allocator_return(&commits->space->drives, VECTOR_POP(&released->extents));
    }
    commits->space->releasing_bytes -= released->bytes;
    disk_space_refund(commits->space, released->bytes);
    VECTOR_FREE(&released->extents);
    released->bytes = 0;
    commits->finished_number = commits->started_count;
    return true;
}

/*
 * After a failure nobody knows which extents or records reached the disk. So each put of an object
 * becomes a removal, which frees its RAM too, and the object is written anew. The rest is retried.
 */
void commit_queue_roll_back(struct commit_queue *commits)
{
    move_entries(&commits->committed, &commits->open);
    move_entries(&commits->open, &commits->committed);
    commit_queue_release(commits, &commits->committed.released);
    for (struct commit_entry *entry = STAILQ_FIRST(&commits->open.entries);
         commits->object_entry_count > 0; entry = STAILQ_NEXT(entry, link)) {
        struct object *object = entry->object;
        if (!object)
            continue;
        if (entry->change == CHANGE_PUT)
            entry->change = CHANGE_REMOVE;
        if (object->node) {
            object_keyspace(object)->has_unlogged_removals = true;
            take_copy(commits, object);
            write_queue_set_state(commits->writes, object, DISK_QUEUED);
        }
        end_write(commits, entry);
    }
}

void commit_queue_request(struct commit_queue *commits)
{
    commits->is_requested = true;
}

bool commit_queue_has_changes(const struct commit_queue *commits)
{
    return commits->open.entry_count > 0 || commits->is_requested || commits->has_stale_layouts;
}

bool commit_queue_has_backlog(const struct commit_queue *commits)
{
    return !commits->broken &&
           commits->open.entry_count >= BACKLOG_TURNS * commits->scheduler->turn_units;
}

uint64_t commit_queue_covering_number(const struct commit_queue *commits)
{
    /* A failing disk is asked again. If that is under way and succeeds, no commit may follow. */
    bool retry_follows = commits->failing && !commits->running;
    return commits->started_count + (commit_queue_has_changes(commits) || retry_follows);
}

void commit_queue_clear(struct commit_queue *commits)
{
    while (commits->open.entry_count > 0)
        free_first_entry(commits, &commits->open);
    VECTOR_FREE(&commits->open.released.extents);
    VECTOR_FREE(&commits->unrecorded);
}

void commit_queue_start(struct commit_queue *commits)
{
    STAILQ_INIT(&commits->open.entries);
    STAILQ_INIT(&commits->committed.entries);
    commits->observer = (struct node_observer){.changed = on_changed, .used = on_used};
    commits->recording.step = record_some_nodes;
    commits->index->observer = &commits->observer;
}
