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
    uint64_t position; /* in the hash table */
    struct node *node; /* referenced, while it removes a prompt that it has found there */
};

/* The delete log needs no entry, since an object that damage brought back would be as old. */
void expiry_remove_object(struct disk_tier *disk, struct object *object)
{
    struct keyspace *keyspace = object_keyspace(object);
    keyspace->has_unlogged_removals = true;
    disk->stats->expired_objects += !keyspace->is_retired;
    disk_tier_remove_object(disk, object, MISS_DELETED);
}

/* Takes NULL too. */
static bool has_expired_object(struct keyspace_job *job, const struct node *node)
{
    keyspace_job_spend(job, node ? node->object_count : 0);
    for (uint32_t i = 0; node && i < node->object_count; i++) {
        if (object_is_expired(job->disk->index, node_object(node, i)))
            return true;
    }
    return false;
}

static void move_to(struct expiry_sweep *sweep, struct node *node)
{
    if (node)
        node_ref(node);
    node_unref(sweep->job.disk->index, sweep->node);
    sweep->node = node;
}

/* A prompt goes from its end to its start. In the table's order, its last object would free
 * hundreds of ancestors in one step. */
static void follow_prompt(struct expiry_sweep *sweep)
{
    struct keyspace_job *job = &sweep->job;
    struct node *node = sweep->node;
    struct node *child = handle_item(node, node->first_child);
    if (has_expired_object(job, child)) {
        move_to(sweep, child);
        return;
    }
    keyspace_job_spend(job, REMOVAL_UNITS * node->object_count);
    for (uint32_t i = node->object_count; i-- > 0;) {
        if (object_is_expired(job->disk->index, node_object(node, i)))
            expiry_remove_object(job->disk, node_object(node, i));
    }
    move_to(sweep, has_expired_object(job, node_parent(node)) ? node_parent(node) : NULL);
}

/* It passes the bucket only once nothing in it has expired. */
static void search_bucket(struct expiry_sweep *sweep)
{
    struct keyspace *keyspace = sweep->job.keyspace;
    uint64_t next_position = sweep->position;
    for (struct node *node = tree_next_bucket(&keyspace->tree, &next_position); node;
         node = node_next_in_bucket(node)) {
        keyspace_job_spend(&sweep->job, 1);
        if (has_expired_object(&sweep->job, node)) {
            move_to(sweep, node);
            return;
        }
        for (uint32_t i = 0; i < node->object_count; i++)
            keyspace->swept_oldest_s =
                MIN(keyspace->swept_oldest_s, node_object(node, i)->stored_at_s);
    }
    sweep->position = next_position;
}

static void end_sweep(struct expiry_sweep *sweep)
{
    struct keyspace_job *job = &sweep->job;
    job->keyspace->oldest_s = job->keyspace->swept_oldest_s;
    /* Even if it has removed nothing: objects that were evicted earlier are as old by now. */
    commit_queue_add_erasure(&job->disk->commits, job->keyspace);
    job->step = NULL;
    sweep->expiry->sweep_count--;
    sweep->expiry->check_due_ns = 0;
}

static void sweep_some(struct keyspace_job *job)
{
    struct expiry_sweep *sweep = CONTAINER_OF(job, struct expiry_sweep, job);
    if (sweep->node)
        follow_prompt(sweep);
    else if (sweep->position != TREE_END)
        search_bucket(sweep);
    else
        end_sweep(sweep);
}

static void begin_sweep(struct keyspace_job *job)
{
    job->keyspace->swept_oldest_s = UINT32_MAX;
    job->step = sweep_some;
}

/* All layouts' periods begin together, so that one pass of erasing serves them all. */
static bool needs_sweep(const struct index *index, const struct keyspace *keyspace,
                        uint64_t uptime_ns)
{
    uint32_t max_age_s = index_max_age_s(index, keyspace->info.tenant);
    uint32_t period_s = MAX(1, MIN(PERIOD_S_MAX, max_age_s / PERIODS_PER_AGE));
    /* A clock that is behind when the machine boots is usually corrected within minutes. */
    if (index->now_s < index->newest_recovered_s && uptime_ns < period_s * NS_PER_S)
        return false;
    return keyspace_has_expired_by(index, keyspace, index->now_s - index->now_s % period_s);
}

/* Without memory, the next check tries again. */
static void add_sweep(struct expiry *expiry, struct keyspace *keyspace)
{
    struct expiry_sweep *sweep = malloc(sizeof *sweep);
    if (!sweep)
        return;
    *sweep = (struct expiry_sweep){.job.step = begin_sweep, .expiry = expiry};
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
        if (needs_sweep(index, keyspace, now_ns - expiry->started_ns))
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
