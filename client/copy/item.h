/* Copies one item of a route: it chooses the target, checks its room, and deals with failures. */
#ifndef CAIRN_CLIENT_COPY_ITEM_H
#define CAIRN_CLIENT_COPY_ITEM_H

#include "client/copy/route.h"

#define ITEM_NODES_MAX 256

/* The prefixes up to some nodes, which all go to a target of the first. */
struct copy_item {
    struct copy_route *route;
    const uint32_t *nodes;
    uint32_t count;
    bool is_scattered; /* the nodes are bare, and each goes to its own owner instead */
    /* May be NULL. Pins the prefixes on a target that has them, and may run again. CAIRN_MISS if
     * there is nothing to pin, and CAIRN_LIMIT if the next target is to be tried. */
    enum cairn_status (*pin)(const struct copy_item *item, size_t target);
    void *context;
};

/* What became of many items. All zeros if all went well. */
struct item_outcomes {
    bool has_evicted;
    /* Of the last item that its targets have failed, and of the last that they had no room for: */
    enum cairn_status failure;
    struct error failure_reason;
    enum cairn_status refusal;
    struct error refusal_reason;
};

/* With `may_evict`, a target evicts for the item if none has room. It fails only if no other item
 * would do better, and otherwise adds to the outcomes. */
enum cairn_status item_copy(const struct copy_item *item, bool may_evict,
                            struct item_outcomes *outcomes);

#endif
