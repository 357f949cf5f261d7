/*
 * A pin covers the prefixes up to its ends, and an unpin finds those by their name
 * (storage/disk/pin_ends.h). So each end moves by itself, and keeps its name. Copying a prefix can
 * take long, so the source is asked again just before its pin is set.
 */
#include "client/copy/pins.h"

#include "client/single/rpc.h"

struct listed_pin_end {
    uint64_t name;
    struct slice hash;
};

struct pin_end_page {
    struct request_body request; /* the reply sets its cursor */
    struct writer ends;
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

static enum cairn_status send_end(struct call *call, struct subrequest *sub, void *context)
{
    const struct listed_pin_end *end = context;
    return rpc_call(call, sub->cache, OP_PIN_AT_END,
                    &(struct request_body){.id = end->name, .hash = end->hash});
}

/* A pin that finds nothing has lost its prefix to a delete. */
static enum cairn_status count_pin(struct copy_route *route, enum cairn_status status)
{
    route->to->job->progress->pins += status == CAIRN_OK;
    return status == CAIRN_MISS ? CAIRN_OK : status == CAIRN_LIMIT ? CAIRN_FULL : status;
}

static enum cairn_status pin_end_at(const struct copy_item *item, size_t target)
{
    struct copy_route *route = item->route;
    const struct listed_pin_end *wanted = item->context;
    struct pin_end_page page = {.request.hash = wanted->hash};
    enum cairn_status status =
        site_run(route->from, route->source, route->from_cache, fetch_ends, &page);
    bool is_pinned = false;
    struct listed_pin_end end;
    for (struct reader in = reader_of(writer_slice(&page.ends)); read_end(&in, &end);)
        is_pinned |= end.name == wanted->name;
    writer_free(&page.ends);
    if (status != CAIRN_OK || !is_pinned)
        return status;
    return count_pin(route, site_run(route->to, target, route->to_cache, send_end, item->context));
}

/* A pin that is newer than the inventory is left to the next pass. */
static enum cairn_status move_end(struct copy_route *route, struct listed_pin_end *end,
                                  struct item_outcomes *outcomes)
{
    uint32_t node = inventory_find(&route->inventory, end->hash);
    if (node == NO_NODE || route->inventory.nodes.items[node].place == NODE_ORPHANED)
        return CAIRN_OK;
    struct copy_item item = {
        .route = route, .nodes = &node, .count = 1, .finish = pin_end_at, .context = end};
    enum cairn_status status = job_check(route->to->job);
    return status == CAIRN_OK ? item_copy(&item, route->to->job->settings->may_evict, outcomes)
                              : status;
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

enum cairn_status pins_move(struct copy_route *route, struct item_outcomes *outcomes)
{
    bool has_pins = false;
    VECTOR_FOREACH (node, &route->inventory.nodes)
        has_pins |= node->priority.is_pinned;
    return has_pins ? move_ends(route, outcomes) : CAIRN_OK;
}
