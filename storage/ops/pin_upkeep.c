/* The job that ends named pins which nobody has released. */
#include "storage/ops/pin_upkeep.h"

#include "storage/ops/pin_cover.h"

/* Unix time can jump, so the store looks at it this often while it has pins that expire. */
#define CLOCK_CHECK_NS NS_PER_S
#define SLOTS_PER_STEP 4

struct pin_upkeep {
    struct keyspace_job job;
    struct pin_walk walk; /* over an ended pin */
    const struct node *loss;
    uint64_t lost_groups; /* at that node */
    struct named_pin_end *next_end;
    uint64_t now_s; /* when the search for expired pins began, or 0 */
    size_t next_slot;
};

static struct pin_upkeep *upkeep_of(struct keyspace_job *job)
{
    return CONTAINER_OF(job, struct pin_upkeep, job);
}

static void end_pin(struct keyspace_job *job, struct named_pin *pin)
{
    named_pin_unlist(job->disk, pin);
    SLIST_INSERT_HEAD(&job->keyspace->named_pins.ended, pin, in_ended);
    keyspace_job_spend(job, 2);
}

static void choose_work(struct keyspace_job *job);

static void uncover(struct keyspace_job *job)
{
    struct pin_walk *walk = &upkeep_of(job)->walk;
    keyspace_job_spend(job, 2 + walk->node->object_count);
    pin_uncover_step(job->disk, walk);
    if (walk->pin->covered_nodes > 0)
        return;
    named_pin_destroy(job->disk->index, walk->pin);
    job->step = choose_work;
}

/* ---- Losses. The pins that need an object end at its node or below it. ---- */

static void note_ends(struct scope_walk *walk, struct node *node)
{
    struct pin_upkeep *upkeep = CONTAINER_OF(walk, struct pin_upkeep, job.walk);
    const struct pin_entry *entry = pin_entries_find(&walk->index->pin_entries, node);
    upkeep->next_end = entry ? LIST_FIRST(&entry->ends) : NULL;
}

/* Thousands of pins may end at one node, so a step looks at one. */
static void find_losers(struct keyspace_job *job)
{
    struct pin_upkeep *upkeep = upkeep_of(job);
    struct named_pin_end *end = upkeep->next_end;
    if (end) {
        upkeep->next_end = LIST_NEXT(end, at_node);
        if (named_pin_needs(end->pin, upkeep->loss) & upkeep->lost_groups)
            end_pin(job, end->pin);
    } else if (job->walk.next) {
        scope_walk_step(&job->walk);
    } else {
        job->step = choose_work;
    }
}

/* A group is whole again if its objects were stored anew, and a new pin has covered them. */
static uint64_t find_lost_groups(const struct pin_entry *entry)
{
    const struct node *node = entry->node;
    uint16_t pinned_shards[LAYOUT_GROUPS_MAX] = {0};
    for (uint32_t i = 0; i < node->object_count; i++)
        pinned_shards[node_object(node, i)->group] += node_object(node, i)->has_named_pin;
    uint64_t lost = 0;
    for (uint32_t i = 0; i < node->group_count; i++) {
        if (entry->needs[i] > 0 && pinned_shards[i] < node_keyspace(node)->shards_needed[i])
            lost |= group_bit(i);
    }
    return lost;
}

static void begin_loss(struct keyspace_job *job, struct pin_entry *entry)
{
    struct pin_upkeep *upkeep = upkeep_of(job);
    LIST_REMOVE(entry, in_losses);
    entry->has_loss = false;
    keyspace_job_spend(job, entry->node->object_count);
    upkeep->loss = entry->node;
    if ((upkeep->lost_groups = find_lost_groups(entry)) == 0)
        return;
    scope_walk_from(&job->walk, entry->node, true, false);
    job->step = find_losers;
}

/* ---- Expiry ---- */

static void check_slots(struct keyspace_job *job)
{
    struct pin_upkeep *upkeep = upkeep_of(job);
    struct pin_table *table = &job->keyspace->named_pins;
    for (size_t i = 0; i < SLOTS_PER_STEP && upkeep->next_slot < table->slots.count; i++) {
        struct named_pin *pin = table->slots.items[upkeep->next_slot++];
        if (pin && pin->expires_at_s < upkeep->now_s) {
            job->disk->stats->named_pins_expired++;
            end_pin(job, pin);
        } else if (pin) {
            table->expiry_s = MIN(table->expiry_s, pin->expires_at_s);
        }
    }
}

/* Ended pins go first, since their entries' other losses go with them. */
static void choose_work(struct keyspace_job *job)
{
    struct pin_upkeep *upkeep = upkeep_of(job);
    struct pin_table *table = &job->keyspace->named_pins;
    if (!SLIST_EMPTY(&table->ended)) {
        upkeep->walk = pin_walk_begin(SLIST_FIRST(&table->ended));
        SLIST_REMOVE_HEAD(&table->ended, in_ended);
        job->step = uncover;
    } else if (!LIST_EMPTY(&table->losses)) {
        begin_loss(job, LIST_FIRST(&table->losses));
    } else if (upkeep->now_s == 0 && table->expiry_s < index_read_clock(job->disk->index)) {
        upkeep->now_s = index_read_clock(job->disk->index);
        table->expiry_s = NEVER_S;
    } else if (upkeep->now_s != 0 && upkeep->next_slot < table->slots.count) {
        check_slots(job);
    } else {
        struct pin_entries *entries = &job->disk->index->pin_entries;
        entries->due_s = MIN(entries->due_s, table->expiry_s);
        table->has_upkeep = false;
        job->step = NULL;
    }
}

static void queue_if_due(struct keyspace_jobs *jobs, struct keyspace *keyspace, uint64_t now_s)
{
    struct pin_table *table = &keyspace->named_pins;
    struct pin_entries *entries = &jobs->disk->index->pin_entries;
    if (table->has_upkeep || (!table->by_name && LIST_EMPTY(&table->losses)))
        return;
    uint64_t due_s = LIST_EMPTY(&table->losses) ? table->expiry_s : 0;
    struct pin_upkeep *upkeep = due_s < now_s ? malloc(sizeof *upkeep) : NULL;
    if (!upkeep) {
        entries->due_s = MIN(entries->due_s, due_s);
        return;
    }
    *upkeep = (struct pin_upkeep){
        .job = {.step = choose_work, .walk = {.visit = note_ends, .keeps_to_named_pins = true}}};
    table->has_upkeep = true;
    keyspace_jobs_add(jobs, &upkeep->job, keyspace, (struct scope){0}, NULL);
}

uint64_t pin_upkeep_run(struct keyspace_jobs *jobs, uint64_t now_ns)
{
    struct index *index = jobs->disk->index;
    if (index->named_pin_count == 0)
        return NEVER_NS;
    uint64_t now_s = index_read_clock(index);
    if (index->pin_entries.due_s < now_s) {
        struct keyspace *keyspace;
        index->pin_entries.due_s = NEVER_S;
        TAILQ_FOREACH (keyspace, &index->keyspaces.live, in_store)
            queue_if_due(jobs, keyspace, now_s);
        TAILQ_FOREACH (keyspace, &index->keyspaces.retired, in_store)
            queue_if_due(jobs, keyspace, now_s);
    }
    return index->pin_entries.due_s == NEVER_S ? NEVER_NS : now_ns + CLOCK_CHECK_NS;
}
