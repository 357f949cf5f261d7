/* The sweeps of expired objects. */
#include "storage/ops/expiry.h"

#include "storage/ops/purge.h"

/* Each sweep also makes RocksDB rewrite the layout's records, so they are no more frequent than the
 * age warrants. */
#define PERIODS_PER_AGE 32
#define PERIOD_S_MAX 600
#define SWEEPS_MAX 16 /* at once, since they count among their tenants' jobs */

struct expiry_sweep {
    struct keyspace_job job;
    struct expiry *expiry;
};

/* The delete log needs no entry, since an object that damage brought back would be as old. */
void expiry_remove_object(struct disk_tier *disk, struct object *object)
{
    struct keyspace *keyspace = object_keyspace(object);
    keyspace->has_unlogged_removals = true;
    disk->stats->expired_objects += !keyspace->is_retired;
    disk_tier_remove_object(disk, object, MISS_DELETED);
}

static void sweep_node(struct scope_walk *walk, struct node *node)
{
    struct keyspace_job *job = CONTAINER_OF(walk, struct keyspace_job, walk);
    struct keyspace *keyspace = job->keyspace;
    keyspace_job_spend(job, 1 + node->object_count);
    for (uint32_t i = node->object_count; i-- > 0;) {
        struct object *object = node_object(node, i);
        if (object_is_expired(walk->index, object)) {
            keyspace_job_spend(job, REMOVAL_UNITS);
            expiry_remove_object(job->disk, object);
        } else {
            keyspace->swept_oldest_s = MIN(keyspace->swept_oldest_s, object->stored_at_s);
        }
    }
}

static void sweep_some(struct keyspace_job *job)
{
    struct expiry *expiry = CONTAINER_OF(job, struct expiry_sweep, job)->expiry;
    /* In the table's order, the last objects of a prompt each free a long run of ancestors. */
    uint64_t node_count = job->keyspace->tree.node_count;
    bool goes_on = scope_walk_step(&job->walk);
    keyspace_job_spend(job, REMOVAL_UNITS * (node_count - job->keyspace->tree.node_count));
    if (goes_on)
        return;
    job->keyspace->oldest_s = job->keyspace->swept_oldest_s;
    /* Even if it has removed nothing: objects that were evicted earlier are as old by now. */
    commit_queue_add_erasure(&job->disk->commits, job->keyspace);
    job->step = NULL;
    expiry->sweep_count--;
    expiry->check_due_ns = 0;
}

static void begin_sweep(struct keyspace_job *job)
{
    job->keyspace->swept_oldest_s = UINT32_MAX;
    scope_walk_tree(&job->walk, &job->keyspace->tree);
    job->step = sweep_some;
}

/* All layouts' periods begin together, so that one pass of erasing serves them all. */
static bool needs_sweep(const struct index *index, const struct keyspace *keyspace)
{
    uint32_t max_age_s = index_max_age_s(index, keyspace->info.tenant);
    uint32_t period_s = MAX(1, MIN(PERIOD_S_MAX, max_age_s / PERIODS_PER_AGE));
    return keyspace_has_expired_by(index, keyspace, index->now_s - index->now_s % period_s);
}

/* Without memory, the next check tries again. */
static void add_sweep(struct expiry *expiry, struct keyspace *keyspace)
{
    struct expiry_sweep *sweep = malloc(sizeof *sweep);
    if (!sweep)
        return;
    *sweep = (struct expiry_sweep){.job = {.step = begin_sweep, .walk.visit = sweep_node},
                                   .expiry = expiry};
    expiry->sweep_count++;
    keyspace_jobs_add(expiry->jobs, &sweep->job, keyspace,
                      (struct scope){.kind = CAIRN_SCOPE_LAYOUT}, NULL);
}

/* It looks every second, since the machine's clock may step. */
uint64_t expiry_run(struct expiry *expiry, uint64_t now_ns)
{
    const struct index *index = expiry->jobs->disk->index;
    if (!index->has_max_age || expiry->sweep_count > 0)
        return NEVER_NS;
    if (now_ns < expiry->check_due_ns)
        return expiry->check_due_ns;
    for (struct keyspace *keyspace = NULL;
         expiry->sweep_count < SWEEPS_MAX &&
         (keyspace = keyspaces_next(&index->keyspaces, keyspace));) {
        if (needs_sweep(index, keyspace))
            add_sweep(expiry, keyspace);
    }
    return expiry->check_due_ns = now_ns + NS_PER_S;
}

void expiry_set_max_age(struct expiry *expiry, struct tenant *tenant, uint32_t max_age_s)
{
    struct disk_tier *disk = expiry->jobs->disk;
    struct keyspace *keyspace;
    LIST_FOREACH (keyspace, &tenant->keyspaces, in_tenant) {
        if (keyspace->has_writer && max_age_s != tenant->info.max_age_s)
            commit_queue_save_layout(&disk->commits, keyspace);
    }
    tenant->info.max_age_s = tenant->enforced_max_age_s = max_age_s;
    disk->index->has_max_age |= max_age_s != 0;
}
