/* Copies objects from one server to another, through a buffer in this process. */
#include "client/copy/route.h"

#include "base/json.h"
#include "client/single/operations.h"
#include "client/single/rpc.h"

#define BATCH_OBJECTS 1024
#define BATCH_BYTES_MAX (64 * MIB) /* or one object */
#define BATCHES_PER_S 10           /* at least, so that a low rate is an even one */
#define CHARGE_PAGE_BYTES (4 * KIB)
#define CHARGE_RECORD_BYTES 512
#define CLOCK_SKEW_S 60

/* Objects are named by key, except in a put with a chain. */
struct copy_batch {
    struct copy_route *route;
    size_t count;
    uint32_t indexes[BATCH_OBJECTS];
    struct cairn_object objects[BATCH_OBJECTS];
    struct cairn_segment segments[BATCH_OBJECTS];
    struct cairn_info infos[BATCH_OBJECTS];
    struct cairn_origin origins[BATCH_OBJECTS];
    struct transfer_args args;
};

enum cairn_status route_open(struct copy_route *route, const json_t *entry)
{
    if (!(route->targets = calloc(route->to->count + 1, sizeof *route->targets)))
        return FAIL_NO_MEMORY(route->to->job->error);
    enum cairn_status status = site_create_cache(route->from, entry, &route->from_cache);
    return status == CAIRN_OK ? site_create_cache(route->to, entry, &route->to_cache) : status;
}

void route_free(struct copy_route *route)
{
    if (route->from_cache)
        cache_free(route->from_cache);
    if (route->to_cache)
        cache_free(route->to_cache);
    free(route->targets);
    inventory_free(&route->inventory);
}

/* It opens the layout first, so that a purge of all the tenant's layouts finds it. */
static enum cairn_status read_sequence(struct call *call, struct subrequest *sub, void *fence)
{
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, sub->cache, OP_PING, NULL);
    if (status != CAIRN_OK)
        return status;
    *(struct server_sequence *)fence = (struct server_sequence){.boot_id = rpc.conn->server.boot_id,
                                                                .sequence = read_u64(&rpc.reply)};
    return rpc_end(&rpc, call);
}

enum cairn_status route_take_fences(struct copy_route *route)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t slot = 0; status == CAIRN_OK && slot < route->to->count; slot++) {
        struct site_server *server = &route->to->servers[slot];
        if (server->standing == STANDING_TARGET)
            status = site_run(route->to, slot, route->to_cache, read_sequence,
                              &route->targets[slot].fence);
    }
    return status;
}

static struct inventory_object *object_at(const struct copy_route *route, uint32_t index)
{
    return &route->inventory.objects.items[index];
}

uint64_t route_charge_bytes(const struct copy_route *route, const uint32_t *indexes, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += round_up(object_at(route, indexes[i])->stored_bytes, CHARGE_PAGE_BYTES) +
                 CHARGE_RECORD_BYTES;
    return bytes;
}

static void note_done(struct copy_route *route, uint32_t index)
{
    struct inventory_object *object = object_at(route, index);
    struct cairn_tally *done = &route->to->job->progress->done;
    done->objects += !object->is_done;
    done->bytes += object->is_done ? 0 : object->stored_bytes;
    object->is_done = true;
}

static void note_missed(struct copy_route *route, uint32_t index)
{
    struct inventory_object *object = object_at(route, index);
    if (object->is_done || object->is_missed)
        return;
    route->missed.objects++;
    route->missed.bytes += object->stored_bytes;
    object->is_missed = true;
}

/* Takes the first of the objects, within the limit on bytes. Returns their stored bytes. */
static uint64_t fill(struct copy_batch *batch, const uint32_t *indexes, size_t count,
                     uint64_t bytes_max)
{
    const struct inventory *inventory = &batch->route->inventory;
    uint64_t bytes = 0;
    for (batch->count = 0; batch->count < MIN(count, BATCH_OBJECTS); batch->count++) {
        const struct inventory_object *object = object_at(batch->route, indexes[batch->count]);
        if (batch->count > 0 && bytes + object->stored_bytes > bytes_max)
            break;
        bytes += object->stored_bytes;
        struct slice hash = inventory_hash(inventory, object->node);
        batch->indexes[batch->count] = indexes[batch->count];
        batch->objects[batch->count] =
            (struct cairn_object){.group = object->group,
                                  .shard = object->shard,
                                  .end_token = inventory->nodes.items[object->node].end_token,
                                  .hash_bytes = (uint32_t)hash.bytes,
                                  .hash = hash.data,
                                  .segments = &batch->segments[batch->count],
                                  .segment_count = 1};
    }
    return bytes;
}

static enum cairn_status send_batch(struct call *call, struct subrequest *sub, void *context)
{
    struct copy_batch *batch = context;
    struct batch_args *request = &batch->args.request;
    request->cache = sub->cache;
    for (size_t i = 0; i < batch->count; i++)
        batch->objects[i].status = CAIRN_PENDING;
    if (request->op == OP_EXISTS || request->op == OP_STAT)
        return server_query(call, request);
    return server_transfer(call, &batch->args);
}

/* Sets all but the chain and the fence of a put. */
static void prepare(struct copy_batch *batch, enum op op)
{
    batch->args = (struct transfer_args){.request = {.op = op,
                                                     .objects = batch->objects,
                                                     .count = batch->count,
                                                     .infos = batch->infos,
                                                     .origins = batch->origins}};
}

enum cairn_status route_drop_present(struct copy_route *route, size_t target,
                                     struct object_selection *selection)
{
    struct copy_batch *batch = malloc(sizeof *batch);
    if (!batch)
        return FAIL_NO_MEMORY(route->to->job->error);
    batch->route = route;
    uint32_t *indexes = selection->indexes.items;
    size_t missing = 0;
    enum cairn_status status = CAIRN_OK;
    for (size_t at = 0; status == CAIRN_OK && at < selection->indexes.count; at += batch->count) {
        fill(batch, indexes + at, selection->indexes.count - at, UINT64_MAX);
        prepare(batch, OP_EXISTS);
        status = site_run(route->to, target, route->to_cache, send_batch, batch);
        for (size_t i = 0; status == CAIRN_OK && i < batch->count; i++) {
            if (batch->objects[i].status != CAIRN_OK) {
                indexes[missing++] = batch->indexes[i];
                continue;
            }
            route->targets[target].is_used = true;
            note_done(route, batch->indexes[i]);
        }
    }
    selection->indexes.count = missing;
    free(batch);
    return status;
}

/* Leaves in the batch what the source has delivered. */
static enum cairn_status ask_source(struct copy_batch *batch, enum op op)
{
    struct copy_route *route = batch->route;
    prepare(batch, op);
    enum cairn_status status = batch->count > 0 ? site_run(route->from, route->source,
                                                           route->from_cache, send_batch, batch)
                                                : CAIRN_OK;
    size_t left = 0;
    for (size_t i = 0; status == CAIRN_OK && i < batch->count; i++) {
        enum cairn_status outcome = batch->objects[i].status;
        if (outcome == CAIRN_MISS || outcome == CAIRN_CORRUPT) {
            note_missed(route, batch->indexes[i]);
        } else if (outcome != CAIRN_OK) {
            status = FAIL(route->from->job->error, CAIRN_DISK_ERROR,
                          "the source cannot deliver an object: %s", cairn_status_text(outcome));
        } else {
            batch->indexes[left] = batch->indexes[i];
            batch->infos[left] = batch->infos[i];
            batch->origins[left] = batch->origins[i];
            batch->objects[left++] = batch->objects[i];
        }
    }
    batch->count = left;
    return status;
}

/* Gives each object its place in a new buffer, which is for free(). NULL without memory. */
static uint8_t *lay_out(struct copy_batch *batch)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < batch->count; i++)
        bytes += MIN(batch->infos[i].bytes, OBJECT_BYTES_MAX);
    uint8_t *buffer = malloc(bytes + 1);
    for (size_t i = 0, at = 0; buffer && i < batch->count; at += batch->segments[i++].bytes) {
        batch->segments[i] = (struct cairn_segment){
            .address = buffer + at, .bytes = MIN(batch->infos[i].bytes, OBJECT_BYTES_MAX)};
        batch->objects[i].segments = &batch->segments[i];
    }
    return buffer;
}

/* A purge by salt judges an untagged object by the tags in its part of the tree, which a copy may
 * leave behind on another server. */
static void inherit_tags(struct copy_batch *batch)
{
    const struct inventory_node *nodes = batch->route->inventory.nodes.items;
    for (size_t i = 0; i < batch->count; i++) {
        const struct inventory_node *node =
            &nodes[object_at(batch->route, batch->indexes[i])->node];
        if (batch->origins[i].tag == CAIRN_TAG_NONE && node->place == NODE_LINKED)
            batch->origins[i].tag = nodes[node->root].tag;
    }
}

/* A target voids a copy that has reached its maximum age, and would do so again. */
static bool is_too_old(const json_t *status, const struct cairn_origin *origin)
{
    uint64_t limits_s[] = {field_count(status, "max_age_s"),
                           field_count(json_object_get(status, "tenant"), "max_age_s")};
    bool is_old = false;
    for (size_t i = 0; i < COUNT_OF(limits_s); i++)
        is_old |= limits_s[i] > 0 &&
                  origin->stored_at_s + limits_s[i] <= (uint64_t)time(NULL) + CLOCK_SKEW_S;
    return is_old;
}

static enum cairn_status count_stored(struct copy_batch *batch, size_t target)
{
    struct copy_job *job = batch->route->to->job;
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; i < batch->count; i++) {
        enum cairn_status outcome = batch->objects[i].status;
        if (outcome == CAIRN_OK) {
            note_done(batch->route, batch->indexes[i]);
            job->progress->copied.objects++;
            job->progress->copied.bytes += object_at(batch->route, batch->indexes[i])->stored_bytes;
            job->charged_bytes += route_charge_bytes(batch->route, &batch->indexes[i], 1);
        } else if (outcome == CAIRN_VOIDED &&
                   is_too_old(batch->route->to->servers[target].status, &batch->origins[i])) {
            note_done(batch->route, batch->indexes[i]);
        } else if (status != CAIRN_VOIDED) {
            status = FAIL(job->error, outcome == CAIRN_VOIDED ? CAIRN_VOIDED : CAIRN_FULL,
                          "a target has refused an object: %s", cairn_status_text(outcome));
        }
    }
    return status;
}

static enum cairn_status copy_batch(struct copy_batch *batch, size_t target,
                                    const struct cairn_chain *chain)
{
    struct copy_route *route = batch->route;
    struct server_sequence fence = route->targets[target].fence;
    enum cairn_status status =
        fence.boot_id == 0 ? site_run(route->to, target, route->to_cache, read_sequence, &fence)
                           : CAIRN_OK;
    if (status != CAIRN_OK || (status = ask_source(batch, OP_STAT)) != CAIRN_OK)
        return status;
    uint8_t *buffer = lay_out(batch);
    status = buffer ? ask_source(batch, OP_GET) : FAIL_NO_MEMORY(route->to->job->error);
    if (status == CAIRN_OK && batch->count > 0) {
        inherit_tags(batch);
        prepare(batch, OP_PUT);
        batch->args.request.chain = chain;
        batch->args.start = fence;
        route->targets[target].is_used = true;
        status = site_run(route->to, target, route->to_cache, send_batch, batch);
    }
    free(buffer);
    return status == CAIRN_OK ? count_stored(batch, target) : status;
}

enum cairn_status route_copy(struct copy_route *route, size_t target,
                             const struct object_selection *selection)
{
    struct copy_job *job = route->to->job;
    struct copy_batch *batch = malloc(sizeof *batch);
    if (!batch)
        return FAIL_NO_MEMORY(job->error);
    batch->route = route;
    uint64_t bytes_max = MIN(BATCH_BYTES_MAX, job->settings->bytes_per_s / BATCHES_PER_S);
    enum cairn_status status = CAIRN_OK;
    for (size_t at = 0; status == CAIRN_OK && at < selection->indexes.count;) {
        uint64_t bytes =
            fill(batch, selection->indexes.items + at, selection->indexes.count - at, bytes_max);
        at += batch->count;
        if ((status = job_pace(job, bytes)) == CAIRN_OK)
            status = copy_batch(batch, target, selection->chain);
    }
    free(batch);
    return status;
}

static enum cairn_status flush_target(struct call *call, struct subrequest *sub, void *context)
{
    (void)context;
    enum cairn_status status = server_flush(call, sub->cache);
    return status == CAIRN_NO_DISK ? CAIRN_OK : status;
}

enum cairn_status route_flush(struct copy_route *route)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t slot = 0; status == CAIRN_OK && slot < route->to->count; slot++) {
        if (route->targets[slot].is_used)
            status = site_run(route->to, slot, route->to_cache, flush_target, NULL);
    }
    return status;
}
