/* The jobs that pin and unpin. Each lists the nodes of its scope, and passes over that list. */
#include "storage/ops/pins.h"

#include "base/xxh3.h"
#include "storage/disk/pin_ends.h"
#include "storage/ops/pin_limits.h"

/* In nodes. A whole layout's come in the order of their hashes, so each would miss the cache. */
#define PREFETCH_DISTANCE ((size_t)4)

struct pin_job {
    struct keyspace_job job;
    bool is_pinning;
    uint64_t name;          /* of its ends */
    VECTOR(handle_t) nodes; /* referenced; but for a whole layout, children come before parents */
    size_t passed;          /* how many of them the present pass has done */
    size_t below_count;     /* the first are below the boundary */
    bool is_applying;
    struct pin_growth growth; /* of a pin, less what it has pinned */
    bool is_named;            /* an unpin has met an end of its name */
};

static struct pin_job *pin_of(struct keyspace_job *job)
{
    return CONTAINER_OF(job, struct pin_job, job);
}

static struct node *node_at(const struct pin_job *pin, size_t index)
{
    return handle_item(pin->job.disk->index->arena, pin->nodes.items[index]);
}

static bool list_node(struct pin_job *pin, struct node *node)
{
    keyspace_job_spend(&pin->job, node->object_count);
    if (!VECTOR_PUSH(&pin->nodes, handle_of(node)))
        return false;
    node_ref(node);
    pin->below_count += pin->job.walk.ascent == 0;
    return true;
}

/* An index may lie outside the list. */
static void prefetch_listed(const struct pin_job *pin, size_t near, size_t far)
{
    if (far < pin->nodes.count)
        node_prefetch(node_at(pin, far));
    if (near < pin->nodes.count) {
        const struct node *node = node_at(pin, near);
        prefetch_line(handle_item(node, node->objects));
        node_prefetch(node_parent(node));
    }
}

/* The pass's next node. After the last it gives NULL, and the job goes on with `then`. */
static struct node *next_node(struct pin_job *pin, job_step_fn *then)
{
    if (pin->passed == pin->nodes.count) {
        pin->passed = 0;
        pin->job.step = then;
        return NULL;
    }
    prefetch_listed(pin, pin->passed + PREFETCH_DISTANCE, pin->passed + 2 * PREFETCH_DISTANCE);
    struct node *node = node_at(pin, pin->passed++);
    keyspace_job_spend(&pin->job, node->object_count);
    return node;
}

/* Likewise for the last pass, which empties the list from its end. */
static struct node *pop_node(struct pin_job *pin, job_step_fn *then)
{
    size_t count = pin->nodes.count;
    if (count == 0) {
        pin->job.step = then;
        return NULL;
    }
    prefetch_listed(pin, count - PREFETCH_DISTANCE, count - 2 * PREFETCH_DISTANCE);
    struct node *node = handle_item(pin->job.disk->index->arena, VECTOR_POP(&pin->nodes));
    /* Each object costs a record too. */
    keyspace_job_spend(&pin->job, 2 * (uint64_t)node->object_count);
    return node;
}

/* The change may run up a long way, through the counts of the object's ancestors. */
static void set_pinned(struct keyspace_job *job, struct object *object, bool is_pinned)
{
    uint64_t before = job->disk->index->pinned_nodes;
    disk_tier_set_pinned(job->disk, object, is_pinned);
    uint64_t after = job->disk->index->pinned_nodes;
    keyspace_job_spend(job, MAX(before, after) - MIN(before, after));
}

static void count_object(struct keyspace_job *job, const struct object *object)
{
    job->tally.objects++;
    job->tally.bytes += object->bytes;
}

static uint32_t count_pinned_children(struct node *node)
{
    uint32_t count = *node_pin_refs(node);
    for (uint32_t i = 0; count > 0 && i < node->object_count; i++)
        count -= node_object(node, i)->is_pinned;
    return count;
}

static bool has_implied_end(struct node *node)
{
    return !node->has_pin_ends && *node_pin_refs(node) > 0 && count_pinned_children(node) == 0;
}

uint32_t pins_describe_ends(struct node *node, pin_end_fn *describe, void *context)
{
    uint32_t count = has_implied_end(node);
    if (count > 0)
        describe(context, node_hash(node), PIN_UNNAMED);
    for (const struct pin_end *end = node_first_pin_end(node); end;
         end = pin_end_next(end), count++)
        describe(context, node_hash(node), end->name);
    return count;
}

static void end_job(struct keyspace_job *job)
{
    VECTOR_FREE(&pin_of(job)->nodes);
    job->step = NULL;
}

/* ---- Pinning. It lists the nodes with objects, and marks their ancestors. ---- */

static void end_pin(struct keyspace_job *job)
{
    struct keyspace *keyspace = job->keyspace;
    if (keyspace->unfinished_pin)
        commit_queue_remove_pin(&job->disk->commits, keyspace,
                                record_prefix(RECORD_UNFINISHED_PIN, keyspace));
    keyspace->unfinished_pin = 0;
    if (pin_of(job)->is_applying && config_has_disk(job->disk->config))
        job->answer = AFTER_FLUSH;
    end_job(job);
}

/* Returns how many of the nodes that it changed have no pins at or below them. */
static uint64_t mark_ancestors(struct keyspace_job *job, struct node *node, bool is_marked)
{
    uint64_t count = 0;
    while ((node = node_parent(node)) && node->is_marked != is_marked) {
        node->is_marked = is_marked;
        count += *node_pin_refs(node) == 0 ? node_entries(node) : 0;
        keyspace_job_spend(job, 1);
    }
    return count;
}

/* An object that has a named pin takes no more bytes. */
static void count_growth(struct pin_job *pin, const struct object *object, bool is_added)
{
    if (object->has_named_pin)
        pin->growth.objects += is_added ? 1 : UINT64_MAX;
    else
        pin_growth_count(&pin->growth, pin->job.disk, object, is_added);
}

static void pin_object(struct pin_job *pin, struct object *object)
{
    struct disk_tier *disk = pin->job.disk;
    if (object->is_selected) {
        count_growth(pin, object, false);
        set_pinned(&pin->job, object, true);
    }
    if (object->is_pinned)
        disk_tier_require_copy(disk, object);
}

/* The last pass, which also cleans up after a refusal or a dry run. */
static void pin_objects(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    struct node *node = pop_node(pin, end_pin);
    if (!node)
        return;
    for (uint32_t i = 0; i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        if (object->is_selected)
            count_object(job, object);
        if (pin->is_applying)
            pin_object(pin, object);
        object->is_selected = false;
    }
    mark_ancestors(job, node, false);
    node_unref(job->disk->index, node);
}

/* An implied end needs a record once this pin covers it. */
static bool needs_unnamed_end(const struct pin_job *pin, struct node *node)
{
    return has_implied_end(node) && (pin->name != PIN_UNNAMED || node->is_marked);
}

/* For the pass's present node. A named pin also ends at its boundary, so that the prefix stays when
 * the prompts that continue it are unpinned one by one. */
static bool needs_own_end(const struct pin_job *pin, const struct node *node)
{
    bool is_end = pin->name == PIN_UNNAMED
                      ? !node->is_marked && node->has_pin_ends
                      : !node->is_marked || pin->passed - 1 == pin->below_count;
    return is_end && !pin_ends_find(node, pin->name);
}

static void add_ends(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    struct node *node = next_node(pin, pin_objects);
    if (node && needs_unnamed_end(pin, node))
        pin_ends_add(&job->disk->commits, node, PIN_UNNAMED, job->keyspace->unfinished_pin);
    if (node && needs_own_end(pin, node))
        pin_ends_add(&job->disk->commits, node, pin->name, job->keyspace->unfinished_pin);
}

/* The pins of other keyspaces that have passed the check count as if they were done. */
static struct pin_growth growth_with_others(const struct pin_job *pin)
{
    struct pin_growth sum = pin->growth;
    struct keyspace_job *other;
    TAILQ_FOREACH (other, &pin->job.jobs->list, link) {
        if (other->step != add_ends && (other->step != pin_objects || !pin_of(other)->is_applying))
            continue;
        const struct pin_growth *growth = &pin_of(other)->growth;
        sum.objects += growth->objects;
        sum.nodes += growth->nodes;
        sum.ends += growth->ends;
        sum.charge_bytes += growth->charge_bytes;
        if (other->keyspace->info.tenant == pin->job.keyspace->info.tenant)
            sum.quota_bytes += growth->quota_bytes;
    }
    return sum;
}

static void check_limits(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    struct pin_growth growth = growth_with_others(pin);
    bool grows = pin->growth.objects + pin->growth.ends > 0;
    if (job->status == CAIRN_OK && grows)
        job->status = pin_limits_check(job->disk, job->keyspace->info.tenant, &growth, &job->error);
    if (job->status == CAIRN_OK && grows)
        job->status = pin_limits_check_nodes(job->disk, &growth, &job->error);
    pin->is_applying = job->status == CAIRN_OK && !job->scope.is_dry_run;
    job->step = pin->is_applying ? add_ends : pin_objects;
    /* A keyspace without objects may have no record, and recovery would take this one for damage.
     */
    if (!pin->is_applying || !grows)
        return;
    /* A later run may use the same sequence again, but not the same seed. */
    uint64_t sequence = ++job->disk->index->sequence;
    uint64_t tag = XXH3_64bits_withSeed(&sequence, sizeof sequence, job->disk->config->seed) | 1;
    job->keyspace->unfinished_pin = tag;
    commit_queue_save_pin(&job->disk->commits, job->keyspace,
                          record_prefix(RECORD_UNFINISHED_PIN, job->keyspace), tag);
}

static void count_ends(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    struct node *node = next_node(pin, check_limits);
    if (!node)
        return;
    pin->growth.ends += needs_unnamed_end(pin, node) + needs_own_end(pin, node);
    pin->growth.nodes += !node->is_marked && *node_pin_refs(node) == 0 ? node_entries(node) : 0;
}

static void select_objects(struct scope_walk *walk, struct node *node)
{
    struct pin_job *pin = CONTAINER_OF(walk, struct pin_job, job.walk);
    if (node->object_count == 0 || !list_node(pin, node))
        return;
    pin->growth.nodes += mark_ancestors(&pin->job, node, true);
    for (uint32_t i = 0; i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        object->is_selected = !object->is_pinned;
        if (object->is_selected)
            count_growth(pin, object, true);
    }
}

/* ---- Unpinning. It marks the nodes that other pins still cover. ---- */

/* For a name that no pin has, the unpin removes all ends within its scope instead. */
static bool loses_all_ends(const struct pin_job *pin, size_t index)
{
    return !pin->is_named && index <= pin->below_count;
}

/* Parents go first, so that after a crash the same unpin finds its ends again. */
static void unpin_objects(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    struct commit_queue *commits = &job->disk->commits;
    struct node *node = pop_node(pin, end_job);
    if (!node)
        return;
    for (uint32_t i = 0; !node->is_marked && i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        if (object->is_pinned)
            count_object(job, object);
        if (object->is_pinned && pin->is_applying)
            set_pinned(job, object, false);
    }
    if (pin->is_applying) {
        if (loses_all_ends(pin, pin->nodes.count))
            pin_ends_clear(commits, node);
        else if (pin->is_named)
            pin_ends_remove(commits, node, pin->name);
        pin_ends_settle(commits, node);
    }
    node->is_marked = false;
    node_unref(job->disk->index, node);
}

static bool retains_end(const struct pin_job *pin, size_t index)
{
    struct node *node = node_at(pin, index);
    const struct pin_end *end = node_first_pin_end(node);
    if (loses_all_ends(pin, index))
        return false;
    return end ? end->next || !pin->is_named || end->name != pin->name : has_implied_end(node);
}

static bool has_unlisted_pinned_child(const struct pin_job *pin, size_t index)
{
    if (pin->job.scope.kind == CAIRN_SCOPE_FROM && index <= pin->below_count)
        return false;
    uint32_t listed = index > 0 && *node_pin_refs(node_at(pin, index - 1)) > 0;
    return count_pinned_children(node_at(pin, index)) > listed;
}

static void mark_covered(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    size_t index = pin->passed;
    struct node *node = next_node(pin, unpin_objects);
    if (!node)
        return;
    node->is_marked |= retains_end(pin, index) || has_unlisted_pinned_child(pin, index);
    /* The last node's parent is not listed, if it has got one since the walk. */
    if (node->is_marked && pin->passed < pin->nodes.count)
        node_parent(node)->is_marked = true;
}

static void select_pinned(struct scope_walk *walk, struct node *node)
{
    struct pin_job *pin = CONTAINER_OF(walk, struct pin_job, job.walk);
    if (pin->name != PIN_UNNAMED || *node_pin_refs(node) > 0)
        list_node(pin, node);
    pin->is_named |= pin->name != PIN_UNNAMED && pin_ends_find(node, pin->name);
}

/* ---- Both ---- */

static void list_nodes(struct keyspace_job *job)
{
    struct pin_job *pin = pin_of(job);
    if (scope_walk_step(&job->walk))
        return;
    if (pin->nodes.failed)
        job->status = FAIL_NO_MEMORY(&job->error);
    if (pin->is_pinning) {
        job->step = count_ends;
        return;
    }
    pin->is_applying = job->status == CAIRN_OK && !job->scope.is_dry_run;
    job->answer = pin->is_applying ? AFTER_COMMIT : AFTER_JOB;
    job->step = job->status == CAIRN_OK && pin->name != PIN_UNNAMED ? mark_covered : unpin_objects;
}

static void begin(struct keyspace_job *job)
{
    struct scope scope = job->scope;
    struct node *boundary = NULL;
    job->walk.visit = pin_of(job)->is_pinning ? select_objects : select_pinned;
    if (scope.kind == CAIRN_SCOPE_LAYOUT)
        scope_walk_tree(&job->walk, &job->keyspace->tree);
    else
        job->status = scope_find_boundary(job->keyspace, scope, &boundary, &job->error);
    if (boundary)
        scope_walk_from(&job->walk, boundary, scope.kind == CAIRN_SCOPE_FROM, true);
    job->step = job->status == CAIRN_OK ? list_nodes : NULL;
}

enum cairn_status pins_change(struct keyspace_jobs *jobs, struct keyspace *keyspace,
                              struct scope scope, bool is_pinned, struct flush_waiter *waiter,
                              struct error *error)
{
    enum cairn_status status = keyspace_jobs_admit(keyspace, scope, error);
    if (status != CAIRN_OK)
        return status;
    struct pin_job *pin = malloc(sizeof *pin);
    if (!pin)
        return FAIL_NO_MEMORY(error);
    *pin = (struct pin_job){.job.step = begin, .is_pinning = is_pinned, .name = PIN_UNNAMED};
    if (scope.kind != CAIRN_SCOPE_LAYOUT)
        pin->name = XXH3_64bits_withSeed(scope.hash.data, scope.hash.bytes, scope.kind) | 1;
    if (scope.pin_name)
        pin->name = *scope.pin_name;
    keyspace_jobs_add(jobs, &pin->job, keyspace, scope, waiter);
    return CAIRN_OK;
}
