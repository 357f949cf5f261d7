/* Lists a route's pins on its source, and sets each on the target of its prefix. */
#include "client/copy/pins.h"

#include "client/single/rpc.h"
#include "wire/named_pins.h"

/* NO_NODE for a prefix that is newer than the inventory, which is left to the next pass. */
static uint32_t find_node(const struct copy_route *route, struct slice hash)
{
    uint32_t node = inventory_find(&route->inventory, hash);
    return node != NO_NODE && route->inventory.nodes.items[node].place != NODE_ORPHANED ? node
                                                                                        : NO_NODE;
}

static enum cairn_status copy_pinned(const struct copy_item *item, struct item_outcomes *outcomes)
{
    struct copy_job *job = item->route->to->job;
    enum cairn_status status = job_check(job);
    return status == CAIRN_OK ? item_copy(item, job->settings->may_evict, outcomes) : status;
}

/*
 * ---- Pins without a name ----
 *
 * Such a pin covers the prefixes up to its ends, and an unpin finds those by a digest of its scope
 * (storage/disk/pin_ends.h). So each end moves by itself, and keeps that digest.
 *
 * An end moves in three steps: take the target's fence, see that the source still has the end, and
 * pin under that fence. An unpin reaches the source before the target (cluster/removals.c). So the
 * second step sees it, or it voids the third, or it comes later and finds the pin.
 */

struct listed_pin_end {
    uint64_t name;
    struct slice hash;
};

struct pin_end_page {
    struct request_body request; /* the reply sets its cursor */
    struct writer ends;
    uint64_t fence;
};

static enum cairn_status fetch_ends(struct call *call, struct subrequest *sub, void *context)
{
    struct pin_end_page *page = context;
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, sub->cache, OP_PIN_ENDS, &page->request);
    /* The cursor is from before a restart. */
    if (status != CAIRN_OK)
        return status == CAIRN_INVALID ? CAIRN_UNAVAILABLE : status;
    page->request.cursor = read_u64(&rpc.reply);
    struct slice ends = read_string(&rpc.reply);
    page->fence = read_u64(&rpc.reply);
    page->ends.bytes = 0;
    write_raw(&page->ends, ends.data, ends.bytes);
    status = rpc_end(&rpc, call);
    return page->ends.failed ? FAIL_NO_MEMORY(&call->error) : status;
}

/* False after the last. */
static bool read_end(struct reader *in, struct listed_pin_end *end)
{
    end->name = read_u64(in);
    end->hash = read_raw(in, read_u8(in));
    return !in->failed;
}

static enum cairn_status send_end(struct call *call, struct subrequest *sub, void *body)
{
    return rpc_call(call, sub->cache, OP_PIN_AT_END, body);
}

static enum cairn_status pin_end_at(const struct copy_item *item, size_t target)
{
    struct copy_route *route = item->route;
    const struct listed_pin_end *wanted = item->context;
    struct pin_end_page page = {.request.hash = wanted->hash};
    enum cairn_status status = site_run(route->to, target, route->to_cache, fetch_ends, &page);
    struct request_body pin = {.id = wanted->name, .cursor = page.fence, .hash = wanted->hash};
    if (status == CAIRN_OK)
        status = site_run(route->from, route->source, route->from_cache, fetch_ends, &page);
    bool is_pinned = false;
    struct listed_pin_end end;
    for (struct reader in = reader_of(writer_slice(&page.ends)); read_end(&in, &end);)
        is_pinned |= end.name == wanted->name;
    writer_free(&page.ends);
    if (status != CAIRN_OK || !is_pinned)
        return status == CAIRN_OK ? CAIRN_MISS : status;
    return site_run(route->to, target, route->to_cache, send_end, &pin);
}

static enum cairn_status move_end(struct copy_route *route, struct listed_pin_end *end,
                                  struct item_outcomes *outcomes)
{
    uint32_t node = find_node(route, end->hash);
    struct copy_item item = {
        .route = route, .nodes = &node, .count = 1, .pin = pin_end_at, .context = end};
    return node == NO_NODE ? CAIRN_OK : copy_pinned(&item, outcomes);
}

static enum cairn_status move_ends(struct copy_route *route, struct item_outcomes *outcomes)
{
    struct pin_end_page page = {0};
    struct listed_pin_end end;
    enum cairn_status status;
    do {
        status = site_run(route->from, route->source, route->from_cache, fetch_ends, &page);
        for (struct reader in = reader_of(writer_slice(&page.ends));
             status == CAIRN_OK && read_end(&in, &end);)
            status = move_end(route, &end, outcomes);
    } while (status == CAIRN_OK && page.request.cursor != 0);
    writer_free(&page.ends);
    return status;
}

/*
 * ---- Named pins ----
 *
 * They take the same three steps, with the fence of their name. A gateway's call visits the target
 * once more after it has reached the source (cluster/named_pins.c). So the second step sees the
 * change, or that visit voids the third, or it comes later and changes the pin on the target.
 */

struct named_move {
    struct cairn_named_pin pin; /* as the source last described it */
    bool has_other_prefix;      /* than the one that was copied for it */
};

struct found_pin {
    const char *name;
    uint64_t fence;
    bool exists;
    struct cairn_named_pin pin;
};

static struct slice name_slice(const char *name)
{
    return (struct slice){(const uint8_t *)name, strlen(name)};
}

static enum cairn_status find_named(struct call *call, struct subrequest *sub, void *context)
{
    struct found_pin *found = context;
    struct request_body body = {.pin_name = name_slice(found->name)};
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, sub->cache, OP_FIND_PIN, &body);
    if (status != CAIRN_OK)
        return status;
    found->fence = read_u64(&rpc.reply);
    if ((found->exists = read_u32(&rpc.reply) > 0))
        read_named_pin(&rpc.reply, &found->pin);
    return rpc_end(&rpc, call);
}

static enum cairn_status send_named(struct call *call, struct subrequest *sub, void *body)
{
    return rpc_call(call, sub->cache, OP_MOVE_PIN, body);
}

static bool has_same_boundaries(const struct cairn_named_pin *a, const struct cairn_named_pin *b)
{
    return a->hash_bytes == b->hash_bytes && a->boundary_count == b->boundary_count &&
           memcmp(a->boundaries, b->boundaries, (size_t)a->hash_bytes * a->boundary_count) == 0;
}

static enum cairn_status pin_named_at(const struct copy_item *item, size_t target)
{
    struct copy_route *route = item->route;
    struct named_move *move = item->context;
    const struct cairn_named_pin *pin = &move->pin;
    struct found_pin on_target = {.name = pin->name};
    struct found_pin on_source = {.name = pin->name};
    enum cairn_status status = site_run(route->to, target, route->to_cache, find_named, &on_target);
    if (status == CAIRN_OK)
        status = site_run(route->from, route->source, route->from_cache, find_named, &on_source);
    if (status != CAIRN_OK || !on_source.exists)
        return status == CAIRN_OK ? CAIRN_MISS : status;
    move->has_other_prefix |= !has_same_boundaries(pin, &on_source.pin);
    move->pin = on_source.pin;
    struct request_body body = {.cursor = on_target.fence,
                                .pin_name = name_slice(pin->name),
                                .duration_s = pin->remaining_s,
                                .tokens = pin->tokens,
                                .chain = {.hashes = pin->boundaries,
                                          .hash_bytes = pin->hash_bytes,
                                          .count = pin->boundary_count}};
    return move->has_other_prefix ? CAIRN_MISS
                                  : site_run(route->to, target, route->to_cache, send_named, &body);
}

static enum cairn_status copy_named(struct copy_route *route, struct named_move *move,
                                    bool only_prefix, struct item_outcomes *outcomes)
{
    const struct cairn_named_pin *pin = &move->pin;
    uint32_t nodes[CAIRN_PIN_BOUNDARIES_MAX];
    for (size_t i = 0; i < pin->boundary_count; i++) {
        nodes[i] = find_node(
            route, (struct slice){pin->boundaries + i * pin->hash_bytes, pin->hash_bytes});
        if (nodes[i] == NO_NODE)
            return CAIRN_OK;
    }
    return copy_pinned(&(struct copy_item){.route = route,
                                           .nodes = nodes,
                                           .count = pin->boundary_count,
                                           .pin = only_prefix ? NULL : pin_named_at,
                                           .context = move},
                       outcomes);
}

/* It follows a pin that its gateway has meanwhile set on another prefix of the source. */
static enum cairn_status move_named(struct copy_route *route, struct cairn_named_pin pin,
                                    bool only_prefix, struct item_outcomes *outcomes)
{
    struct named_move move = {.pin = pin};
    enum cairn_status status;
    do {
        move.has_other_prefix = false;
        status = copy_named(route, &move, only_prefix, outcomes);
    } while (status == CAIRN_OK && move.has_other_prefix);
    return status;
}

/* Advances the cursor. */
static enum cairn_status move_page(struct copy_route *route, uint64_t *cursor, bool only_prefixes,
                                   struct item_outcomes *outcomes)
{
    struct cairn_pin_page *page;
    struct list_args list = {
        .op = OP_PINS, .cache = route->from_cache, .cursor = *cursor, .page = (void **)&page};
    enum cairn_status status = site_list(route->from, route->source, &list);
    if (status != CAIRN_OK)
        return status;
    for (size_t i = 0; status == CAIRN_OK && i < page->count; i++)
        status = move_named(route, page->pins[i], only_prefixes, outcomes);
    *cursor = page->cursor;
    free(page);
    return status;
}

/* A page is listed again once its prefixes have moved, since its pins may be short-lived. */
static enum cairn_status move_all_named(struct copy_route *route, struct item_outcomes *outcomes)
{
    uint64_t cursor = 0;
    enum cairn_status status;
    do {
        if ((status = move_page(route, &(uint64_t){cursor}, true, outcomes)) == CAIRN_OK)
            status = move_page(route, &cursor, false, outcomes);
    } while (status == CAIRN_OK && cursor != 0);
    return status;
}

enum cairn_status pins_move(struct copy_route *route, struct item_outcomes *outcomes)
{
    enum cairn_status status = move_ends(route, outcomes);
    return status == CAIRN_OK ? move_all_named(route, outcomes) : status;
}
