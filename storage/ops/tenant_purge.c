/* Purges all layouts of a tenant, wholly or by tags. */
#include "storage/ops/tenant_purge.h"

#include "keys/tag.h"
#include "storage/ops/flush.h"
#include "storage/ops/keyspace_limits.h"

#define KEYSPACE_UNITS 256 /* of a turn's budget, for retiring one */

/* What the jobs of one purge hand on to each other. */
struct purge_plan {
    const struct purger *purger;
    struct tenant *tenant;
    bool is_dry_run;
    VECTOR(struct fingerprint) layouts; /* those that the tenant had at the start */
    size_t begun_count;
    size_t tag_count; /* 0: it purges everything */
    uint64_t tags[];  /* sorted */
};

/* What lies below one root. */
struct subtree_survey {
    bool has_purged_tag;
    bool has_any_tag;
    uint64_t objects;
    uint64_t prompts;
};

/* The job's own walk passes over the hash table, and finds the roots. */
struct purge_job {
    struct keyspace_job job;
    struct purge_plan *plan;
    struct layout_purge found;
    VECTOR(struct node *) roots; /* referenced; it works on the last */
    struct scope_walk subtree;
    struct subtree_survey survey;
    uint64_t late_links; /* the keyspace's, at the start */
};

static void begin_job(struct keyspace_job *job);

static struct purge_job *purge_job_of(struct keyspace_job *job)
{
    return CONTAINER_OF(job, struct purge_job, job);
}

static int compare_tags(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool is_purged(const struct purge_plan *plan, uint64_t tag)
{
    return bsearch(&tag, plan->tags, plan->tag_count, sizeof tag, compare_tags) != NULL;
}

/* ---- From one keyspace to the next ---- */

static struct keyspace *find_keyspace(const struct purge_plan *plan, size_t index)
{
    return keyspaces_find(&plan->purger->jobs->disk->index->keyspaces, plan->tenant,
                          &plan->layouts.items[index]);
}

/* CAIRN_MISS if no keyspace is left. */
static enum cairn_status add_next_job(struct purge_plan *plan, struct flush_waiter *waiter,
                                      struct cairn_tally so_far, struct error *error)
{
    struct keyspace *keyspace = NULL;
    while (!keyspace && plan->begun_count < plan->layouts.count)
        keyspace = find_keyspace(plan, plan->begun_count++);
    if (!keyspace)
        return CAIRN_MISS;
    struct purge_job *purge = malloc(sizeof *purge);
    if (!purge)
        return FAIL_NO_MEMORY(error);
    *purge = (struct purge_job){.job = {.step = begin_job, .tally = so_far},
                                .plan = plan,
                                .subtree.index = plan->purger->jobs->disk->index};
    keyspace_jobs_add(plan->purger->jobs, &purge->job, keyspace,
                      (struct scope){.kind = CAIRN_SCOPE_LAYOUT}, waiter);
    return CAIRN_OK;
}

/* Nothing says any more which tags the evicted objects had, so only a compaction can erase them and
 * keep them deleted. One serves all layouts. */
static void erase_evicted_objects(const struct purge_plan *plan)
{
    for (size_t i = 0; i < plan->layouts.count; i++) {
        struct keyspace *keyspace = find_keyspace(plan, i);
        if (!keyspace || !keyspace->has_unlogged_removals)
            continue;
        commit_queue_add_deletion(&plan->purger->jobs->disk->commits, keyspace,
                                  (struct record_key){0});
        keyspace->has_unlogged_removals = false;
    }
}

static void end_plan(struct purge_plan *plan)
{
    if (!plan->is_dry_run) {
        erase_evicted_objects(plan);
        tenant_forget_lookups(plan->tenant);
    }
    VECTOR_FREE(&plan->layouts);
    free(plan);
}

static void report_layout(struct purge_job *purge)
{
    struct keyspace_job *job = &purge->job;
    struct layout_purge *found = &purge->found;
    job->tally.objects += found->deleted.objects;
    job->tally.bytes += found->deleted.bytes;
    if (!job->waiter || found->deleted.objects + found->untagged_objects == 0)
        return;
    found->layout = layout_share(job->keyspace->layout);
    if (!VECTOR_PUSH(&CONTAINER_OF(job->waiter, struct tenant_purge, waiter)->layouts, *found))
        layout_free(found->layout);
}

static void end_job(struct keyspace_job *job)
{
    struct purge_job *purge = purge_job_of(job);
    job->step = NULL;
    VECTOR_FREE(&purge->roots);
    report_layout(purge);
    enum cairn_status status = job->status == CAIRN_OK
                                   ? add_next_job(purge->plan, job->waiter, job->tally, &job->error)
                                   : job->status;
    if (status == CAIRN_OK) {
        job->waiter = NULL;
        return;
    }
    job->status = status == CAIRN_MISS ? CAIRN_OK : status;
    job->answer = purge->plan->is_dry_run ? AFTER_JOB : AFTER_COMMIT;
    end_plan(purge->plan);
}

/* ---- By tags ---- */

static void delete_objects(struct purge_job *purge, struct node *node, bool takes_untagged)
{
    struct disk_tier *disk = purge->job.disk;
    keyspace_job_spend(&purge->job, node->object_count);
    for (uint32_t i = node->object_count; i-- > 0;) {
        struct object *object = node_object(node, i);
        uint64_t tag = object_tag(object);
        if (!is_purged(purge->plan, tag) && !(takes_untagged && tag == CAIRN_TAG_NONE))
            continue;
        purge->found.deleted.objects++;
        purge->found.deleted.bytes += object->bytes;
        if (purge->plan->is_dry_run)
            continue;
        keyspace_job_spend(&purge->job, REMOVAL_UNITS);
        purge_object(disk, object);
    }
}

static void delete_below_root(struct scope_walk *walk, struct node *node)
{
    delete_objects(CONTAINER_OF(walk, struct purge_job, subtree), node, true);
}

static void delete_by_own_tag(struct scope_walk *walk, struct node *node)
{
    delete_objects(CONTAINER_OF(walk, struct purge_job, job.walk), node, false);
}

static void survey_node(struct scope_walk *walk, struct node *node)
{
    struct purge_job *purge = CONTAINER_OF(walk, struct purge_job, subtree);
    struct subtree_survey *survey = &purge->survey;
    keyspace_job_spend(&purge->job, node->object_count);
    survey->objects += node->object_count;
    survey->prompts += node->end_token != 0 && node->object_count > 0 && !node->first_child;
    for (uint32_t i = 0; i < node->object_count; i++) {
        uint64_t tag = object_tag(node_object(node, i));
        survey->has_any_tag |= tag != CAIRN_TAG_NONE;
        survey->has_purged_tag |= tag != CAIRN_TAG_NONE && is_purged(purge->plan, tag);
    }
}

static void note_root(struct scope_walk *walk, struct node *node)
{
    struct purge_job *purge = CONTAINER_OF(walk, struct purge_job, job.walk);
    if (node->parent)
        return;
    if (VECTOR_PUSH(&purge->roots, node))
        node_ref(node);
    else
        purge->job.status = FAIL_NO_MEMORY(&purge->job.error);
}

static void walk_subtree(struct purge_job *purge, void (*visit)(struct scope_walk *, struct node *))
{
    purge->subtree.visit = visit;
    scope_walk_from(&purge->subtree, purge->roots.items[purge->roots.count - 1], true, false);
}

static void find_roots(struct keyspace_job *job);

static void leave_root(struct purge_job *purge)
{
    node_unref(purge->job.disk->index, purge->roots.items[--purge->roots.count]);
    purge->job.step = find_roots;
}

static void delete_subtree(struct keyspace_job *job)
{
    if (!scope_walk_step(&purge_job_of(job)->subtree))
        leave_root(purge_job_of(job));
}

static void survey_subtree(struct keyspace_job *job)
{
    struct purge_job *purge = purge_job_of(job);
    const struct subtree_survey *survey = &purge->survey;
    if (scope_walk_step(&purge->subtree))
        return;
    if (survey->has_any_tag ? survey->has_purged_tag : is_purged(purge->plan, CAIRN_TAG_NONE)) {
        walk_subtree(purge, delete_below_root);
        job->step = delete_subtree;
        return;
    }
    if (!survey->has_any_tag) {
        purge->found.untagged_objects += survey->objects;
        purge->found.untagged_prompts += survey->prompts;
    }
    leave_root(purge);
}

static void delete_linked_meanwhile(struct keyspace_job *job)
{
    if (!scope_walk_step(&job->walk))
        end_job(job);
}

static void find_roots(struct keyspace_job *job)
{
    struct purge_job *purge = purge_job_of(job);
    if (purge->roots.count > 0) {
        purge->survey = (struct subtree_survey){0};
        walk_subtree(purge, survey_node);
        job->step = survey_subtree;
        return;
    }
    if (scope_walk_step(&job->walk) || purge->roots.count > 0)
        return;
    if (purge->plan->is_dry_run || job->keyspace->late_links == purge->late_links) {
        end_job(job);
        return;
    }
    /* A bare node may have been linked below a root that the walk had already passed. */
    job->walk.visit = delete_by_own_tag;
    scope_walk_tree(&job->walk, &job->keyspace->tree);
    job->step = delete_linked_meanwhile;
}

/* ---- Everything ---- */

/* The layout goes too, unless a client is waiting for something in it. False without memory. */
static bool drop_keyspace(const struct purger *purger, struct keyspace *keyspace)
{
    const struct disk_tier *disk = purger->jobs->disk;
    if (!purge_keyspace(purger, keyspace, NULL))
        return false;
    struct keyspace *replacement = keyspaces_find(&disk->index->keyspaces, keyspace->info.tenant,
                                                  &keyspace->layout->fingerprint);
    return keyspace_is_awaited(disk, replacement) || purge_evict_keyspace(purger, replacement);
}

static void begin_job(struct keyspace_job *job)
{
    struct purge_job *purge = purge_job_of(job);
    struct keyspace *keyspace = job->keyspace;
    if (keyspace->is_retired) {
        end_job(job);
    } else if (purge->plan->tag_count > 0) {
        purge->late_links = keyspace->late_links;
        job->walk.visit = note_root;
        scope_walk_tree(&job->walk, &keyspace->tree);
        job->step = find_roots;
    } else {
        purge->found.deleted = purge_tally(keyspace);
        keyspace_job_spend(job, KEYSPACE_UNITS);
        if (!purge->plan->is_dry_run && !drop_keyspace(purge->plan->purger, keyspace))
            job->status = FAIL_NO_MEMORY(&job->error);
        end_job(job);
    }
}

/* NULL without memory. */
static struct purge_plan *make_plan(const struct purger *purger, struct tenant *tenant,
                                    const struct tenant_purge *purge)
{
    struct purge_plan *plan = malloc(sizeof *plan + purge->tags.bytes);
    if (!plan)
        return NULL;
    *plan = (struct purge_plan){.purger = purger,
                                .tenant = tenant,
                                .is_dry_run = purge->is_dry_run,
                                .tag_count = purge->tags.bytes / sizeof *plan->tags};
    if (plan->tag_count > 0)
        memcpy(plan->tags, purge->tags.data, purge->tags.bytes);
    qsort(plan->tags, plan->tag_count, sizeof *plan->tags, compare_tags);
    const struct keyspace *keyspace;
    LIST_FOREACH (keyspace, &tenant->keyspaces, in_tenant)
        VECTOR_PUSH(&plan->layouts, keyspace->key.fingerprint);
    if (!plan->layouts.failed)
        return plan;
    VECTOR_FREE(&plan->layouts);
    free(plan);
    return NULL;
}

enum cairn_status tenant_purge_begin(const struct purger *purger, struct tenant *tenant,
                                     struct tenant_purge *purge, struct error *error)
{
    struct disk_tier *disk = purger->jobs->disk;
    struct flush_waiter *waiter = &purge->waiter;
    if (keyspace_jobs_admit_tenant(tenant, error) != CAIRN_OK)
        return CAIRN_LIMIT;
    struct purge_plan *plan = make_plan(purger, tenant, purge);
    if (!plan)
        return FAIL_NO_MEMORY(error);
    if (!plan->is_dry_run)
        tombstones_add_purge(&tenant->tombstones, plan->tags, plan->tag_count,
                             ++disk->index->sequence);
    enum cairn_status status = add_next_job(plan, waiter, (struct cairn_tally){0}, error);
    if (status == CAIRN_OK)
        return CAIRN_OK;
    end_plan(plan);
    if (status != CAIRN_MISS)
        return status;
    /* An earlier purge may have left the tenant without layouts, and not be durable yet. */
    flush_await_commit(disk, waiter);
    if (waiter->applied)
        waiter->applied(waiter);
    return CAIRN_OK;
}
