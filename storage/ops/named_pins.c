/*
 * The requests on named pins. A new pin first covers its objects, and is undone if it then exceeds
 * a limit. Only afterwards does the pin whose name it takes let go, so what they share stays
 * pinned.
 */
#include "storage/ops/named_pins.h"

#include "base/text.h"
#include "base/xxh3.h"
#include "storage/ops/flush.h"
#include "storage/ops/pin_cover.h"
#include "storage/ops/pin_limits.h"

#include <inttypes.h>

#define DEFAULT_BYTES_SHARE 4 /* of what the tenant can store */
/* Any writer can start these jobs, and must not keep an admin's purge from starting. */
#define PIN_JOBS_MAX (TENANT_JOBS_MAX - 64)
#define PAGE_PINS 256
#define PAGE_SLOTS_MAX 4096
#define CURSOR_TAG_SHIFT 32

struct named_pin_job {
    struct keyspace_job job;
    char name[CAIRN_PIN_NAME_BYTES_MAX + 1];
    struct cairn_named_pin *result; /* lasts as long as the waiter */
    struct pin_walk walk;
    /* For setting a pin: */
    struct pin_quota quota;
    uint32_t duration_s;
    bool spares_namesake;
    const uint32_t *fence; /* NULL unless a drain moves the pin */
    uint64_t expected_fence;
    struct named_pin *pin;
    struct named_pin *namesake; /* or NULL */
    struct pin_growth added;
    struct pin_growth freed; /* what the namesake will give back, as a negative growth */
    uint64_t freed_bytes;    /* likewise of the tenant's quota for named pins */
};

static struct named_pin_job *job_of(struct keyspace_job *job)
{
    return CONTAINER_OF(job, struct named_pin_job, job);
}

static struct named_pin *find_namesake(const struct named_pin_job *own)
{
    return pin_table_find(&own->job.keyspace->named_pins,
                          (struct slice){(const uint8_t *)own->name, strlen(own->name)});
}

/* One that has expired may still be in the table for a moment. */
static bool is_live(struct index *index, const struct named_pin *pin)
{
    return pin && pin->expires_at_s >= index_read_clock(index);
}

static struct cairn_named_pin describe_pin(struct index *index, const struct named_pin *pin)
{
    uint64_t now_s = index_read_clock(index);
    uint64_t remaining_s = pin->expires_at_s > now_s ? pin->expires_at_s - now_s : 1;
    struct cairn_named_pin described = {
        .tokens = pin->tokens,
        .remaining_s = (uint32_t)MIN(remaining_s, CAIRN_PIN_FOREVER),
        .expires_at_s = pin->expires_at_s == NEVER_S ? 0 : pin->expires_at_s,
        .objects = pin->size.objects,
        .bytes = pin->object_bytes};
    memcpy(described.name, pin->name, sizeof described.name);
    struct cairn_chain ends = named_pin_copy_ends(pin, described.boundaries);
    described.hash_bytes = (uint8_t)ends.hash_bytes;
    described.boundary_count = (uint8_t)ends.count;
    return described;
}

static void report(const struct named_pin_job *own, const struct named_pin *pin)
{
    if (own->job.waiter)
        *own->result = describe_pin(own->job.disk->index, pin);
}

static enum cairn_status fail_for_name(struct error *error)
{
    return FAIL(error, CAIRN_MISS,
                "the layout has no pin of that name; it may have expired, or lost its objects to a "
                "delete");
}

static void spend_on_node(struct keyspace_job *job)
{
    keyspace_job_spend(job, 2 + job_of(job)->walk.node->object_count);
}

/* The last step of each job, for the pin of its walk, which is in no table. */
static void uncover(struct keyspace_job *job)
{
    struct pin_walk *walk = &job_of(job)->walk;
    if (walk->pin->covered_nodes > 0) {
        spend_on_node(job);
        pin_uncover_step(job->disk, walk);
        return;
    }
    named_pin_destroy(job->disk->index, walk->pin);
    job->step = NULL;
}

static void discard(struct keyspace_job *job, struct named_pin *pin)
{
    job_of(job)->walk = pin_walk_begin(pin);
    job->step = uncover;
}

static void restart_timer(struct disk_tier *disk, struct keyspace *keyspace, struct named_pin *pin,
                          uint32_t duration_s)
{
    named_pin_start_timer(disk->index, pin, duration_s);
    pin_table_note_expiry(&keyspace->named_pins, &disk->index->pin_entries, pin);
    commit_queue_save_named_pin(&disk->commits, keyspace, pin);
}

/* ---- Fences ---- */

/* A count of all names' requests would not do, since busy gateways would void every move. Without
 * the keyspace, a tenant could watch when another uses a name. */
static uint32_t *fence_of(struct index *index, const struct keyspace *keyspace, struct slice name)
{
    uint64_t seed = XXH3_64bits_withSeed(&keyspace->key, sizeof keyspace->key, index->config->seed);
    uint64_t hash = XXH3_64bits_withSeed(name.data, name.bytes, seed);
    return &index->pin_entries.fences[hash % PIN_FENCES];
}

/* A renewal or a release can overtake the job, so the step that changes the pin must call this. */
static enum cairn_status check_fence(struct named_pin_job *own)
{
    return !own->fence || *own->fence == own->expected_fence
               ? CAIRN_OK
               : FAIL(&own->job.error, CAIRN_VOIDED,
                      "a change of the pin, or a restart, has overtaken its move");
}

/* ---- Limits ---- */

static enum cairn_status check_request(const struct pin_request *request, struct error *error)
{
    if (request->duration_s == 0)
        return FAIL(error, CAIRN_INVALID, "a pin lasts at least 1 s");
    if (request->quota.count == 0)
        return FAIL(error, CAIRN_LIMIT, "this tenant may have no named pins (--pin-count)");
    if (request->quota.duration_s != 0 && request->duration_s > request->quota.duration_s)
        return FAIL(error, CAIRN_LIMIT,
                    "this tenant's pins may last at most %u s (--pin-duration); renew a pin to "
                    "keep it longer",
                    request->quota.duration_s);
    return CAIRN_OK;
}

static uint64_t quota_bytes(const struct named_pin_job *own)
{
    const struct disk_tier *disk = own->job.disk;
    uint64_t tier_bytes =
        config_has_disk(disk->config) ? disk->space.capacity_bytes : disk->config->pool_bytes;
    return own->quota.bytes != 0
               ? own->quota.bytes
               : MIN(tier_bytes, own->job.keyspace->info.tenant->info.quota_bytes) /
                     DEFAULT_BYTES_SHARE;
}

/* The pin's objects are counted already. One that adds none passes, even if a limit was lowered. */
static enum cairn_status check_size(struct named_pin_job *own)
{
    const struct disk_tier *disk = own->job.disk;
    const struct tenant *tenant = own->job.keyspace->info.tenant;
    struct error *error = &own->job.error;
    if (own->added.objects + own->added.nodes == 0)
        return CAIRN_OK;
    if (tenant->info.named_pin_bytes - MIN(tenant->info.named_pin_bytes, own->freed_bytes) >
        quota_bytes(own))
        return FAIL(error, CAIRN_LIMIT,
                    "this tenant's named pins would take more than their quota of %s (--pin-bytes)",
                    size_format(quota_bytes(own)).text);
    enum cairn_status status = pin_limits_check(disk, tenant, &own->freed, error);
    return status == CAIRN_OK ? pin_limits_check_nodes(disk, &own->freed, error) : status;
}

static enum cairn_status check_count(struct named_pin_job *own)
{
    const struct tenant *tenant = own->job.keyspace->info.tenant;
    if (own->namesake)
        return CAIRN_OK;
    if (tenant->info.named_pins >= own->quota.count)
        return FAIL(&own->job.error, CAIRN_LIMIT,
                    "this tenant has its limit of %" PRIu64 " named pins (--pin-count)",
                    own->quota.count);
    return pin_limits_check(own->job.disk, tenant, &(struct pin_growth){.ends = 1},
                            &own->job.error);
}

/* ---- Setting ---- */

static void conclude(struct keyspace_job *job)
{
    struct named_pin_job *own = job_of(job);
    named_pin_start_timer(job->disk->index, own->pin, own->duration_s);
    /* Other keyspaces' jobs have run since this one began. */
    if ((job->status = check_count(own)) == CAIRN_OK)
        job->status = check_size(own);
    if (job->status == CAIRN_OK)
        job->status = check_fence(own);
    if (job->status == CAIRN_OK && job->keyspace->is_retired)
        job->status = FAIL(&job->error, CAIRN_MISS, "the layout has been purged");
    if (job->status == CAIRN_OK && !named_pin_list(job->disk, own->pin, own->namesake))
        job->status = FAIL_NO_MEMORY(&job->error);
    if (job->status != CAIRN_OK) {
        discard(job, own->pin);
        return;
    }
    commit_queue_save_named_pin(&job->disk->commits, job->keyspace, own->pin);
    report(own, own->pin);
    job->answer = AFTER_COMMIT;
    job->step = NULL;
    if (own->namesake)
        discard(job, own->namesake);
}

static void discount_namesake(struct keyspace_job *job)
{
    struct named_pin_job *own = job_of(job);
    spend_on_node(job);
    own->freed_bytes += pin_discount_step(job->disk, &own->walk, &own->freed);
    if (!own->walk.node)
        job->step = conclude;
}

static void write_soon(struct disk_tier *disk, const struct node *node)
{
    for (uint32_t i = 0; i < node->object_count; i++) {
        if (node_object(node, i)->has_named_pin)
            disk_tier_require_copy(disk, node_object(node, i));
    }
}

/* The namesake may have lost objects, which the totals no longer have. */
static void assume_namesake_is_freed(struct named_pin_job *own)
{
    const struct disk_tier *disk = own->job.disk;
    const struct pin_growth *size = &own->namesake->size;
    own->freed_bytes = size->quota_bytes;
    own->freed = (struct pin_growth){
        .objects = -MIN(size->objects, disk->index->pinned_objects),
        .nodes = -size->nodes,
        .quota_bytes = -MIN(size->quota_bytes, own->job.keyspace->info.tenant->pinned_bytes),
        .charge_bytes = -MIN(size->charge_bytes, disk->space.pinned_bytes)};
}

/* It gives up as soon as the pin cannot fit, even if all that its namesake has should be freed. */
static void cover(struct keyspace_job *job)
{
    struct named_pin_job *own = job_of(job);
    const struct node *node = own->walk.node;
    spend_on_node(job);
    if (own->namesake)
        assume_namesake_is_freed(own);
    if ((job->status = pin_cover_step(job->disk, &own->walk, &own->added, &job->error)) == CAIRN_OK)
        job->status = check_size(own);
    if (job->status != CAIRN_OK) {
        discard(job, own->pin);
        return;
    }
    write_soon(job->disk, node);
    if (own->walk.node)
        return;
    own->freed = (struct pin_growth){0};
    own->freed_bytes = 0;
    job->step = check_size(own) == CAIRN_OK || !own->namesake ? conclude : discount_namesake;
    if (own->namesake)
        own->walk = pin_walk_begin(own->namesake);
}

/* A moved pin's namesake is a later pin of its gateway, or else an earlier copy, which may have
 * missed a renewal while this server was absent. */
static void spare_namesake(struct named_pin_job *own)
{
    struct keyspace_job *job = &own->job;
    if (own->fence && describe_pin(job->disk->index, own->namesake).remaining_s < own->duration_s &&
        (job->status = check_fence(own)) == CAIRN_OK) {
        restart_timer(job->disk, job->keyspace, own->namesake, own->duration_s);
        job->answer = AFTER_COMMIT;
    }
    report(own, own->namesake);
}

static void begin_setting(struct keyspace_job *job)
{
    struct named_pin_job *own = job_of(job);
    own->namesake = find_namesake(own);
    bool is_spared = own->spares_namesake && is_live(job->disk->index, own->namesake);
    if (is_spared)
        spare_namesake(own);
    if (is_spared || (job->status = check_count(own)) != CAIRN_OK) {
        discard(job, own->pin);
        return;
    }
    own->walk = pin_walk_begin(own->pin);
    job->step = cover;
}

static enum cairn_status create_job(const struct keyspace *keyspace, struct slice name,
                                    struct cairn_named_pin *result, struct named_pin_job **created,
                                    struct error *error)
{
    if (keyspace->info.tenant->job_count >= PIN_JOBS_MAX)
        return FAIL(error, CAIRN_LIMIT, "the tenant has its limit of %d pins under way",
                    PIN_JOBS_MAX);
    struct named_pin_job *own = *created = calloc(1, sizeof *own);
    if (!own)
        return FAIL_NO_MEMORY(error);
    memcpy(own->name, name.data, name.bytes);
    own->result = result;
    return CAIRN_OK;
}

enum cairn_status named_pins_set(struct keyspace_jobs *jobs, struct keyspace *keyspace,
                                 const struct pin_request *request, struct cairn_named_pin *result,
                                 struct flush_waiter *waiter, struct error *error)
{
    if (request->boundaries.count > PIN_REQUEST_HASHES_MAX)
        return FAIL(error, CAIRN_LIMIT, "a pin is set at no more than %d boundaries",
                    PIN_REQUEST_HASHES_MAX);
    struct named_pin_job *own = NULL;
    uint32_t *fence = fence_of(jobs->disk->index, keyspace, request->name);
    *fence += !request->is_moved;
    enum cairn_status status = pin_name_check(request->name, error);
    if (status == CAIRN_OK)
        status = check_request(request, error);
    if (status == CAIRN_OK)
        status = create_job(keyspace, request->name, result, &own, error);
    if (status == CAIRN_OK)
        status = named_pin_create(jobs->disk->index, keyspace, request, &own->pin, error);
    if (status != CAIRN_OK) {
        free(own);
        return status;
    }
    own->quota = request->quota;
    own->duration_s = request->duration_s;
    own->spares_namesake = request->spares_namesake || request->is_moved;
    own->fence = request->is_moved ? fence : NULL;
    own->expected_fence = request->fence;
    own->job.step = begin_setting;
    keyspace_jobs_add(jobs, &own->job, keyspace, (struct scope){0}, waiter);
    return CAIRN_OK;
}

/* ---- The others ---- */

/* It is no job, so that a long purge before it cannot make the pin expire. */
enum cairn_status named_pins_renew(struct disk_tier *disk, struct keyspace *keyspace,
                                   const struct pin_request *request,
                                   struct cairn_named_pin *result, struct flush_waiter *waiter,
                                   struct error *error)
{
    enum cairn_status status = pin_name_check(request->name, error);
    if (status != CAIRN_OK || (status = check_request(request, error)) != CAIRN_OK)
        return status;
    ++*fence_of(disk->index, keyspace, request->name);
    struct named_pin *pin = pin_table_find(&keyspace->named_pins, request->name);
    if (!is_live(disk->index, pin))
        return fail_for_name(error);
    restart_timer(disk, keyspace, pin, request->duration_s);
    *result = describe_pin(disk->index, pin);
    flush_await_commit(disk, waiter);
    return CAIRN_OK;
}

static void begin_releasing(struct keyspace_job *job)
{
    struct named_pin *pin = find_namesake(job_of(job));
    job->step = NULL;
    if (!is_live(job->disk->index, pin)) {
        job->status = fail_for_name(&job->error);
        return;
    }
    report(job_of(job), pin);
    named_pin_unlist(job->disk, pin);
    job->answer = AFTER_COMMIT;
    discard(job, pin);
}

enum cairn_status named_pins_release(struct keyspace_jobs *jobs, struct keyspace *keyspace,
                                     struct slice name, struct cairn_named_pin *result,
                                     struct flush_waiter *waiter, struct error *error)
{
    struct named_pin_job *own;
    enum cairn_status status = pin_name_check(name, error);
    ++*fence_of(jobs->disk->index, keyspace, name);
    /* A cluster's client asks every member, and must not wait for the jobs of those without it. */
    if (status == CAIRN_OK && !pin_table_find(&keyspace->named_pins, name))
        status = fail_for_name(error);
    if (status != CAIRN_OK ||
        (status = create_job(keyspace, name, result, &own, error)) != CAIRN_OK)
        return status;
    own->job.step = begin_releasing;
    keyspace_jobs_add(jobs, &own->job, keyspace, (struct scope){0}, waiter);
    return CAIRN_OK;
}

uint64_t named_pins_find(struct index *index, const struct keyspace *keyspace, struct slice name,
                         named_pin_fn *describe, void *context)
{
    const struct named_pin *pin = pin_table_find(&keyspace->named_pins, name);
    if (is_live(index, pin)) {
        struct cairn_named_pin described = describe_pin(index, pin);
        describe(context, &described);
    }
    return *fence_of(index, keyspace, name);
}

enum cairn_status named_pins_list(struct index *index, const struct keyspace *keyspace,
                                  uint64_t *cursor, named_pin_fn *describe, void *context,
                                  struct error *error)
{
    const struct pin_table *table = &keyspace->named_pins;
    /* A restart gives the pins other slots. */
    uint64_t tag = index->config->seed % 65521;
    if (*cursor != 0 && *cursor >> CURSOR_TAG_SHIFT != tag)
        return FAIL(error, CAIRN_INVALID, "the cursor is not from this run of the server");
    size_t slot = (uint32_t)*cursor;
    size_t end = MIN(table->slots.count, slot + PAGE_SLOTS_MAX);
    for (unsigned count = 0; slot < end && count < PAGE_PINS; slot++) {
        if (!is_live(index, table->slots.items[slot]))
            continue;
        struct cairn_named_pin described = describe_pin(index, table->slots.items[slot]);
        describe(context, &described);
        count++;
    }
    *cursor = slot < table->slots.count ? tag << CURSOR_TAG_SHIFT | slot : 0;
    return CAIRN_OK;
}
