/* Copies a prefix, or a run of bare nodes. */
#include "client/copy/item.h"

#include "client/copy/targets.h"

/* For an item that deletes keep overtaking, or whose targets fail, with no progress in between. */
#define ATTEMPTS_MAX 3

static void select_node(struct object_selection *selection, const struct inventory_node *node)
{
    for (uint32_t i = 0; i < node->object_count; i++)
        VECTOR_PUSH(&selection->indexes, node->first_object + i);
}

/* From the prompt's start on, so that a prefix that is cut short is still of use. */
static void select_prefix(struct object_selection *selection, const struct inventory_node *nodes,
                          uint32_t end, size_t target)
{
    for (uint32_t at = end; at != NO_NODE && nodes[at].complete_on != target + 1;
         at = nodes[at].parent)
        select_node(selection, &nodes[at]);
    uint32_t *indexes = selection->indexes.items;
    for (size_t low = 0, high = selection->indexes.count; low + 1 < high; low++) {
        uint32_t first = indexes[low];
        indexes[low] = indexes[--high];
        indexes[high] = first;
    }
}

/* Frees the selection. */
static enum cairn_status copy_selection(struct copy_route *route, size_t target,
                                        struct object_selection *selection, bool may_evict)
{
    enum cairn_status status = selection->indexes.failed
                                   ? FAIL_NO_MEMORY(route->to->job->error)
                                   : route_drop_present(route, target, selection);
    struct cairn_tally charge = {
        .objects = selection->indexes.count,
        .bytes = route_charge_bytes(route, selection->indexes.items, selection->indexes.count)};
    if (status == CAIRN_OK && charge.objects > 0) {
        status = target_check_room(route->to, target, charge);
        if (status == CAIRN_OK || (status == CAIRN_FULL && may_evict))
            status = route_copy(route, target, selection);
    }
    VECTOR_FREE(&selection->indexes);
    return status;
}

static enum cairn_status copy_prefix_to(struct copy_route *route, uint32_t end, size_t target,
                                        bool may_evict)
{
    struct inventory_node *nodes = route->inventory.nodes.items;
    struct cairn_chain chain = {0};
    struct object_selection selection = {.chain = nodes[end].place == NODE_LINKED ? &chain : NULL};
    if (selection.chain &&
        !inventory_chain(&route->inventory, route->to_cache->layout, end, &chain))
        return FAIL_NO_MEMORY(route->to->job->error);
    select_prefix(&selection, nodes, end, target);
    enum cairn_status status = copy_selection(route, target, &selection, may_evict);
    for (uint32_t at = end;
         status == CAIRN_OK && at != NO_NODE && nodes[at].complete_on != target + 1;
         at = nodes[at].parent)
        nodes[at].complete_on = (uint32_t)target + 1;
    free((void *)chain.hashes);
    return status;
}

static enum cairn_status rank_targets(struct copy_route *route, uint32_t node,
                                      struct target_ranking *ranking)
{
    const struct inventory *inventory = &route->inventory;
    struct cairn_chain chain;
    *ranking = (struct target_ranking){.count = 1};
    if (inventory->nodes.items[node].place != NODE_LINKED)
        return targets_find_owner(route->to, inventory_hash(inventory, node), ranking->slots);
    if (!inventory_chain(inventory, route->to_cache->layout, node, &chain))
        return FAIL_NO_MEMORY(route->to->job->error);
    enum cairn_status status = targets_rank(route->to, route->to_cache, &chain, ranking);
    free((void *)chain.hashes);
    return status;
}

static enum cairn_status copy_prefixes_to(const struct copy_item *item, size_t target,
                                          bool may_evict)
{
    struct inventory_node *nodes = item->route->inventory.nodes.items;
    enum cairn_status status = CAIRN_OK;
    for (uint32_t i = 0; status == CAIRN_OK && i < item->count; i++) {
        for (uint32_t at = item->nodes[i]; item->pin && at != NO_NODE; at = nodes[at].parent)
            nodes[at].complete_on = 0;
        status = copy_prefix_to(item->route, item->nodes[i], target, may_evict);
    }
    return status;
}

/* A pin covers only what is there, and the target may evict until then. So the prefixes are checked
 * after the pin, and what they lacked is copied and pinned again. */
static enum cairn_status pin_on(const struct copy_item *item, size_t target, bool may_evict)
{
    struct copy_job *job = item->route->to->job;
    for (unsigned attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        uint64_t copied_before = job->progress->copied.objects;
        enum cairn_status pinned = item->pin(item, target);
        enum cairn_status status = pinned == CAIRN_OK || pinned == CAIRN_MISS
                                       ? copy_prefixes_to(item, target, may_evict)
                                       : pinned;
        if (status != CAIRN_OK)
            return status == CAIRN_LIMIT ? CAIRN_FULL : status;
        if (job->progress->copied.objects == copied_before) {
            job->progress->pins += pinned == CAIRN_OK;
            return CAIRN_OK;
        }
    }
    return FAIL(job->error, CAIRN_FULL, "its target evicts the prefix before it can be pinned");
}

static enum cairn_status copy_together(const struct copy_item *item, bool may_evict)
{
    struct target_ranking ranking;
    enum cairn_status status = rank_targets(item->route, *item->nodes, &ranking);
    if (status != CAIRN_OK)
        return status;
    for (size_t choice = 0; choice == 0 || (status == CAIRN_FULL && choice < ranking.count);
         choice++) {
        status = copy_prefixes_to(item, ranking.slots[choice], may_evict);
        if (status == CAIRN_OK && item->pin)
            status = pin_on(item, ranking.slots[choice], may_evict);
    }
    return status;
}

/* An owner that lacks room leaves the other owners their shares. */
static enum cairn_status copy_scattered(const struct copy_item *item, bool may_evict)
{
    struct copy_route *route = item->route;
    size_t owners[ITEM_NODES_MAX];
    enum cairn_status outcome = CAIRN_OK;
    for (uint32_t i = 0; outcome == CAIRN_OK && i < item->count; i++)
        outcome = targets_find_owner(route->to, inventory_hash(&route->inventory, item->nodes[i]),
                                     &owners[i]);
    for (size_t target = 0;
         (outcome == CAIRN_OK || outcome == CAIRN_FULL) && target < route->to->count; target++) {
        struct object_selection selection = {0};
        for (uint32_t i = 0; i < item->count; i++) {
            if (owners[i] == target)
                select_node(&selection, &route->inventory.nodes.items[item->nodes[i]]);
        }
        enum cairn_status status = selection.indexes.count > 0 || selection.indexes.failed
                                       ? copy_selection(route, target, &selection, may_evict)
                                       : CAIRN_OK;
        outcome = status == CAIRN_OK ? outcome : status;
    }
    return outcome;
}

static enum cairn_status try_item(const struct copy_item *item, bool may_evict,
                                  struct item_outcomes *outcomes)
{
    enum cairn_status status = (item->is_scattered ? copy_scattered : copy_together)(item, false);
    if (status != CAIRN_FULL || !may_evict)
        return status;
    outcomes->has_evicted = true;
    return (item->is_scattered ? copy_scattered : copy_together)(item, true);
}

/* So that the later items do not wait for a server that has failed. It fails if the source has. */
static enum cairn_status find_failed_servers(struct copy_route *route)
{
    struct error reason = *route->to->job->error;
    enum cairn_status status = site_refresh(route->from, route->source);
    for (size_t slot = 0; status == CAIRN_OK && slot < route->to->count; slot++) {
        if (route->to->servers[slot].standing == STANDING_TARGET &&
            status_is_transient(status = site_refresh(route->to, slot)))
            status = CAIRN_OK;
    }
    if (status == CAIRN_OK)
        *route->to->job->error = reason;
    return status;
}

enum cairn_status item_copy(const struct copy_item *item, bool may_evict,
                            struct item_outcomes *outcomes)
{
    struct copy_route *route = item->route;
    struct copy_job *job = route->to->job;
    enum cairn_status status = CAIRN_OK;
    for (unsigned attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        uint64_t done_before = job->progress->done.objects;
        size_t targets_before = site_count_targets(route->to);
        if ((status = try_item(item, may_evict, outcomes)) == CAIRN_FULL) {
            outcomes->refusal = status;
            outcomes->refusal_reason = *job->error;
            return CAIRN_OK;
        }
        /* Another try needs a new fence, which a route to another cluster must not take. */
        if (route->from != route->to || !(status_is_transient(status) || status == CAIRN_VOIDED))
            return status;
        enum cairn_status source = status == CAIRN_VOIDED ? CAIRN_OK : find_failed_servers(route);
        if (source != CAIRN_OK)
            return source;
        if (job->progress->done.objects > done_before)
            attempt = 0;
        else if (status != CAIRN_VOIDED && site_count_targets(route->to) == targets_before)
            break;
    }
    outcomes->failure = status;
    outcomes->failure_reason = *job->error;
    return CAIRN_OK;
}
