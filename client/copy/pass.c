/* Orders what the sources have by its worth, and copies one item after another. */
#include "client/copy/pass.h"

#include "base/json.h"
#include "client/copy/pins.h"
#include "client/copy/targets.h"

#define BARE_RUN_BYTES (64 * MIB)

/*
 * An item is a prefix that ends at a leaf or a fork, or a run of bare nodes. A fork is an item of
 * its own since it may be worth more than any of its branches, and since a large cluster looks for
 * it on fewer servers.
 */
struct planned_item {
    struct copy_route *route;
    struct copy_priority priority;
    uint64_t bytes; /* back to the previous fork */
    double rank;    /* the share of its kind's bytes that goes before it; -1 if it is pinned */
    uint32_t node;  /* for a run, the first of its indexes in `bare_nodes` */
    uint32_t bare_count;
};

struct copy_plan {
    VECTOR(struct planned_item) items;
    VECTOR(uint32_t) bare_nodes;
};

struct cairn_tally reported_contents(const json_t *report)
{
    return (struct cairn_tally){
        .objects = field_count(report, "objects"),
        .bytes = MAX(field_count(report, "ram_bytes"), field_count(report, "disk_bytes"))};
}

void pass_begin(struct copy_pass *pass, struct cairn_tally reported)
{
    struct copy_progress *progress = pass->job->progress;
    progress->phase = COPY_LISTING;
    progress->pass++;
    progress->listed = reported;
    progress->done = (struct cairn_tally){0};
}

enum cairn_status pass_add_routes(struct copy_pass *pass, struct site *from, size_t source,
                                  struct site *to, const json_t *layouts)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(layouts); i++) {
        const json_t *entry = json_array_get(layouts, i);
        if (field_count(entry, "objects") == 0)
            continue;
        struct copy_route route = {.from = from, .source = source, .to = to};
        status = VECTOR_PUSH(&pass->routes, route)
                     ? route_open(&pass->routes.items[pass->routes.count - 1], entry)
                     : FAIL_NO_MEMORY(pass->job->error);
    }
    return status;
}

void pass_free(struct copy_pass *pass)
{
    VECTOR_FOREACH (route, &pass->routes)
        route_free(route);
    VECTOR_FREE(&pass->routes);
}

/* ---- The order ---- */

static uint64_t node_bytes(const struct inventory *inventory, const struct inventory_node *node)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < node->object_count; i++)
        bytes += inventory->objects.items[node->first_object + i].stored_bytes;
    return bytes;
}

/* A pin may end inside a branch, and the rest of that branch is no more urgent for it. */
static void add_prefixes(struct copy_plan *plan, struct copy_route *route)
{
    const struct inventory *inventory = &route->inventory;
    const struct inventory_node *nodes = inventory->nodes.items;
    for (uint32_t end = 0; end < inventory->nodes.count; end++) {
        if (nodes[end].place != NODE_LINKED || nodes[end].child_count == 1)
            continue;
        struct planned_item item = {.route = route, .priority = nodes[end].priority, .node = end};
        for (uint32_t at = end; at == end || (at != NO_NODE && nodes[at].child_count == 1);
             at = nodes[at].parent) {
            if (nodes[at].priority.is_pinned && !item.priority.is_pinned) {
                VECTOR_PUSH(&plan->items, item);
                item = (struct planned_item){
                    .route = route, .priority = nodes[at].priority, .node = at};
            }
            item.bytes += node_bytes(inventory, &nodes[at]);
            item.priority.gets = MAX(item.priority.gets, nodes[at].priority.gets);
        }
        VECTOR_PUSH(&plan->items, item);
    }
}

static int compare_nodes(const void *left, const void *right, void *context)
{
    const struct inventory_node *nodes = context;
    return priority_compare(&nodes[*(const uint32_t *)left].priority,
                            &nodes[*(const uint32_t *)right].priority);
}

static void add_bare_runs(struct copy_plan *plan, struct copy_route *route)
{
    const struct inventory *inventory = &route->inventory;
    struct inventory_node *nodes = inventory->nodes.items;
    size_t first = plan->bare_nodes.count;
    for (uint32_t i = 0; i < inventory->nodes.count; i++) {
        if (nodes[i].place == NODE_BARE && nodes[i].object_count > 0)
            VECTOR_PUSH(&plan->bare_nodes, i);
    }
    size_t end = plan->bare_nodes.count;
    uint32_t *indexes = plan->bare_nodes.items;
    if (end > first)
        qsort_r(indexes + first, end - first, sizeof *indexes, compare_nodes, nodes);
    for (size_t at = first; at < end;) {
        struct planned_item item = {
            .route = route, .priority = nodes[indexes[at]].priority, .node = (uint32_t)at};
        for (; at < end && item.bare_count < ITEM_NODES_MAX && item.bytes < BARE_RUN_BYTES &&
               nodes[indexes[at]].priority.is_pinned == item.priority.is_pinned;
             item.bare_count++)
            item.bytes += node_bytes(inventory, &nodes[indexes[at++]]);
        VECTOR_PUSH(&plan->items, item);
    }
}

static int compare_priorities(const void *left, const void *right)
{
    return priority_compare(&((const struct planned_item *)left)->priority,
                            &((const struct planned_item *)right)->priority);
}

static int compare_ranks(const void *left, const void *right)
{
    const struct planned_item *a = left;
    const struct planned_item *b = right;
    return a->rank != b->rank ? (a->rank > b->rank) * 2 - 1 : compare_priorities(a, b);
}

/* The policy gives bare objects no worth, so the two kinds advance at the same pace. */
static void sort_items(struct copy_plan *plan)
{
    if (plan->items.count == 0)
        return;
    double total_bytes[2] = {1, 1};
    double earlier_bytes[2] = {0, 0};
    qsort(plan->items.items, plan->items.count, sizeof *plan->items.items, compare_priorities);
    VECTOR_FOREACH (item, &plan->items)
        total_bytes[item->bare_count > 0] += (double)item->bytes;
    VECTOR_FOREACH (item, &plan->items) {
        bool is_bare = item->bare_count > 0;
        item->rank = item->priority.is_pinned ? -1 : earlier_bytes[is_bare] / total_bytes[is_bare];
        earlier_bytes[is_bare] += (double)item->bytes;
    }
    qsort(plan->items.items, plan->items.count, sizeof *plan->items.items, compare_ranks);
}

/* ---- The copies ---- */

static enum cairn_status move_pins(struct copy_pass *pass)
{
    enum cairn_status status = CAIRN_OK;
    pass->job->progress->pins = 0;
    pass->pin_outcomes = (struct item_outcomes){0};
    for (size_t i = 0; status == CAIRN_OK && pass->moves_pins && i < pass->routes.count; i++)
        status = pins_move(&pass->routes.items[i], &pass->pin_outcomes);
    pass->outcomes.has_evicted |= pass->pin_outcomes.has_evicted;
    return status;
}

static enum cairn_status copy_items(struct copy_pass *pass, const struct copy_plan *plan)
{
    struct copy_job *job = pass->job;
    /* A copy looks new to its target, so the worst ones would push out better prefixes. */
    double evicting_share =
        job->settings->may_evict && pass->routes.count > 0
            ? targets_fair_share(pass->routes.items->to, job->progress->listed.bytes)
            : -1;
    job->progress->phase = COPY_COPYING;
    enum cairn_status status = move_pins(pass);
    for (size_t i = 0; status == CAIRN_OK && i < plan->items.count; i++) {
        const struct planned_item *planned = &plan->items.items[i];
        bool is_bare = planned->bare_count > 0;
        struct copy_item item = {.route = planned->route,
                                 .nodes = is_bare ? &plan->bare_nodes.items[planned->node]
                                                  : &planned->node,
                                 .count = is_bare ? planned->bare_count : 1,
                                 .is_scattered = is_bare};
        if ((status = job_check(job)) == CAIRN_OK && pass->watch)
            status = pass->watch(pass->context);
        if (status == CAIRN_OK)
            status = item_copy(&item, planned->rank < evicting_share, &pass->outcomes);
    }
    /* A pin that is set from here on reaches the target, which now has its prefix. */
    return status == CAIRN_OK ? move_pins(pass) : status;
}

enum cairn_status pass_run(struct copy_pass *pass)
{
    struct copy_plan plan = {0};
    struct cairn_tally listed = {0};
    enum cairn_status status = CAIRN_OK;
    VECTOR_FOREACH (route, &pass->routes) {
        status = inventory_load(&route->inventory, route->from, route->source, route->from_cache);
        if (status != CAIRN_OK)
            break;
        listed.objects += route->inventory.objects.count;
        listed.bytes += route->inventory.stored_bytes;
        add_prefixes(&plan, route);
        add_bare_runs(&plan, route);
    }
    if (plan.items.failed || plan.bare_nodes.failed)
        status = FAIL_NO_MEMORY(pass->job->error);
    if (status == CAIRN_OK) {
        pass->job->progress->listed = listed;
        sort_items(&plan);
        status = copy_items(pass, &plan);
    }
    VECTOR_FREE(&plan.items);
    VECTOR_FREE(&plan.bare_nodes);
    return status;
}

enum cairn_status pass_flush(struct copy_pass *pass)
{
    enum cairn_status status = CAIRN_OK;
    pass->job->progress->phase = COPY_FLUSHING;
    for (size_t i = 0; status == CAIRN_OK && i < pass->routes.count; i++) {
        if ((status = job_check(pass->job)) == CAIRN_OK)
            status = route_flush(&pass->routes.items[i]);
    }
    return status;
}
