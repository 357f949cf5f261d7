/* Purges a keyspace or a subtree, and evicts a keyspace. */
#include "storage/ops/purge.h"

#include "base/text.h"
#include "storage/disk/pin_ends.h"
#include "storage/ops/flush.h"

#include <inttypes.h>

static struct keyspace_job *job_of(struct scope_walk *walk)
{
    return CONTAINER_OF(walk, struct keyspace_job, walk);
}

/* ---- Whole keyspaces ---- */

static void free_objects(struct scope_walk *walk, struct node *node)
{
    struct keyspace_job *job = job_of(walk);
    enum miss_cause cause = job->keyspace->retired_as;
    keyspace_job_spend(job, REMOVAL_UNITS * node->object_count);
    pin_ends_clear(&job->disk->commits, node);
    while (node->object_count > 0) {
        struct object *object = node_object(node, node->object_count - 1);
        if (cause == MISS_EVICTED) {
            job->disk->stats->ram_evictions += object->has_ram;
            job->disk->stats->disk_evictions += object->disk_state == DISK_DURABLE;
        }
        disk_tier_remove_object(job->disk, object, cause);
    }
}

/*
 * Empties the subtree of each node in the hash table. In the table's own order, every step would
 * miss the cache, and a prompt's last object would free all its ancestors in one step.
 */
static void free_some(struct keyspace_job *job)
{
    struct scope_walk *walk = &job->walk;
    if (scope_walk_step(walk))
        return;
    if (job->keyspace->info.objects == 0) {
        commit_queue_release(&job->disk->commits, &job->keyspace->released);
        job->step = NULL;
        return;
    }
    assert(walk->position < TREE_END);
    uint64_t next_position = walk->position;
    struct node *node = tree_next_bucket(&job->keyspace->tree, &next_position);
    while (node && node->object_count == 0)
        node = node_next_in_bucket(node);
    if (node)
        scope_walk_from(walk, node, true, false);
    else
        walk->position = next_position;
}

static void start_freeing(const struct purger *purger, struct keyspace_job *job,
                          struct keyspace *keyspace, struct flush_waiter *waiter)
{
    holds_note_retired(purger->holds);
    purger->jobs->disk->index->quota_has_eased = true;
    *job = (struct keyspace_job){.step = free_some,
                                 .walk.visit = free_objects,
                                 .tally = purge_tally(keyspace),
                                 .answer = AFTER_COMMIT};
    keyspace_jobs_add(purger->jobs, job, keyspace, (struct scope){.kind = CAIRN_SCOPE_LAYOUT},
                      waiter);
}

bool purge_keyspace(const struct purger *purger, struct keyspace *keyspace,
                    struct flush_waiter *waiter)
{
    struct disk_tier *disk = purger->jobs->disk;
    struct keyspace_job *job = malloc(sizeof *job);
    struct keyspace *replacement =
        job ? keyspace_create_replacement(&disk->index->keyspaces, keyspace) : NULL;
    if (!replacement) {
        free(job);
        return false;
    }
    keyspace_note_purge(replacement, ++disk->index->sequence);
    commit_queue_remove_contents(&disk->commits, keyspace);
    keyspace_retire(&disk->index->keyspaces, keyspace, MISS_DELETED);
    put_receipts_note_purge(disk->writes.receipts, keyspace);
    flush_move(disk, keyspace, replacement);
    awaits_move(purger->awaits, keyspace, replacement);
    disk->stats->deletes += keyspace->info.objects;
    start_freeing(purger, job, keyspace, waiter);
    return true;
}

bool purge_evict_keyspace(const struct purger *purger, struct keyspace *keyspace)
{
    struct disk_tier *disk = purger->jobs->disk;
    struct tenant *tenant = keyspace->info.tenant;
    bool is_empty = keyspace->tree.node_count == 0;
    struct keyspace_job *job = is_empty ? NULL : malloc(sizeof *job);
    if (!is_empty && !job)
        return false;
    tenant->has_dropped_keyspace |= keyspace->has_writer;
    tenant->tombstones.dropped_sequence =
        MAX(tenant->tombstones.dropped_sequence, keyspace->delete_sequence);
    /* A client may open the layout again and flush, before the job has reached its objects. */
    if (keyspace->unwritten_objects > 0)
        put_receipts_note_loss(disk->writes.receipts, keyspace);
    disk_tier_remove_keyspace(disk, keyspace);
    if (job)
        start_freeing(purger, job, keyspace, NULL);
    return true;
}

/* ---- Subtrees ---- */

void purge_object(struct disk_tier *disk, struct object *object)
{
    struct keyspace *keyspace = object_keyspace(object);
    commit_queue_add_deletion(&disk->commits, keyspace, object_record_key(object));
    disk_tier_remove_object(disk, object, MISS_DELETED);
    disk->stats->deletes += !keyspace->is_retired;
}

static void delete_objects(struct scope_walk *walk, struct node *node)
{
    struct keyspace_job *job = job_of(walk);
    struct disk_tier *disk = job->disk;
    keyspace_job_spend(job, REMOVAL_UNITS * node->object_count);
    if (!job->scope.is_dry_run)
        pin_ends_clear(&disk->commits, node);
    for (uint32_t i = node->object_count; i-- > 0;) {
        struct object *object = node_object(node, i);
        job->tally.objects++;
        job->tally.bytes += object->bytes;
        if (!job->scope.is_dry_run)
            purge_object(disk, object);
    }
}

static void end_deleting(struct keyspace_job *job)
{
    struct keyspace *keyspace = job->keyspace;
    job->step = NULL;
    if (job->scope.is_dry_run)
        return;
    keyspace->voids_puts = keyspace->is_retired;
    keyspace_note_purge(keyspace, ++job->disk->index->sequence);
    /* Nothing says any more which of the evicted objects continued the boundary, so only a
     * compaction can keep them deleted. */
    if (keyspace->has_unlogged_removals)
        commit_queue_add_deletion(&job->disk->commits, keyspace, (struct record_key){0});
    keyspace->has_unlogged_removals = false;
    job->answer = AFTER_COMMIT;
}

static void delete_some(struct keyspace_job *job)
{
    if (!scope_walk_step(&job->walk))
        end_deleting(job);
}

static enum cairn_status refuse_tail(const struct node *tail, struct error *error)
{
    char before[2 * CAIRN_HASH_BYTES_MAX + 1] = "";
    if (tail->parent)
        hex_format(before, node_hash(node_parent(tail)).data, node_parent(tail)->hash_bytes);
    return FAIL(error, CAIRN_INVALID,
                "the boundary lies inside a block, so the server cannot know what continues it; "
                "purge %s%s, or delete single objects by key",
                *before ? "from the block before it, " : "the whole layout", before);
}

/* Blobs belong to no prompt. */
static bool has_only_blobs(const struct node *node)
{
    for (uint32_t i = 0; i < node->object_count; i++) {
        if (node_keyspace(node)->layout->groups[node_object(node, i)->group].kind != GROUP_BLOB)
            return false;
    }
    return node->object_count > 0;
}

/* CAIRN_INVALID, with the cure, unless the tree shows all that continues the boundary. */
static enum cairn_status check_continuation(const struct keyspace *keyspace, struct slice hash,
                                            struct error *error)
{
    const struct node *boundary = tree_find(&keyspace->tree, hash);
    if (boundary && boundary->end_token == 0 && has_only_blobs(boundary))
        return CAIRN_OK;
    if (keyspace->unlinked_nodes > 0)
        return FAIL(error, CAIRN_INVALID,
                    "the server cannot know what continues the boundary, since %" PRIu64
                    " boundaries were stored by bare key or have lost their place in the prefix "
                    "tree; purge the whole layout, or delete the prompt's objects by key",
                    keyspace->unlinked_nodes);
    if (boundary && boundary->end_token != 0 &&
        boundary->end_token % keyspace->layout->step_tokens != 0)
        return refuse_tail(boundary, error);
    return CAIRN_OK;
}

static void begin_deleting(struct keyspace_job *job)
{
    struct node *boundary = NULL;
    job->status = check_continuation(job->keyspace, job->scope.hash, &job->error);
    if (job->status == CAIRN_OK)
        job->status = scope_find_boundary(job->keyspace, job->scope, &boundary, &job->error);
    /* In a cluster the purge succeeds if another member knows the boundary. */
    if (job->status == CAIRN_MISS)
        end_deleting(job);
    job->step = boundary ? delete_some : NULL;
    if (!boundary)
        return;
    job->keyspace->voids_puts |= !job->scope.is_dry_run;
    job->walk.visit = delete_objects;
    scope_walk_from(&job->walk, boundary, true, false);
}

static void count_keyspace(struct keyspace_job *job)
{
    job->tally = purge_tally(job->keyspace);
    job->step = NULL;
}

enum cairn_status purge_scope(const struct purger *purger, struct keyspace *keyspace,
                              struct scope scope, struct flush_waiter *waiter, struct error *error)
{
    if (scope.kind == CAIRN_SCOPE_TO)
        return FAIL(error, CAIRN_INVALID, "a purge goes from a boundary down, not up to one");
    enum cairn_status status = keyspace_jobs_admit(keyspace, scope, error);
    if (status != CAIRN_OK)
        return status;
    if (scope.kind == CAIRN_SCOPE_LAYOUT && !scope.is_dry_run)
        return purge_keyspace(purger, keyspace, waiter) ? CAIRN_OK : FAIL_NO_MEMORY(error);
    struct keyspace_job *job = calloc(1, sizeof *job);
    if (!job)
        return FAIL_NO_MEMORY(error);
    job->step = scope.kind == CAIRN_SCOPE_FROM ? begin_deleting : count_keyspace;
    keyspace_jobs_add(purger->jobs, job, keyspace, scope, waiter);
    return CAIRN_OK;
}
