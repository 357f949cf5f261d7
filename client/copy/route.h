/*
 * A route takes one layout from one server to the servers of a site. This is where the bytes move,
 * and where a copy is kept from undoing a delete (docs/maintenance.md has the whole argument):
 *
 * 1. A put names a *fence*, the target's sequence number from before its bytes were read. So a
 *    delete or purge that reaches the target after the fence voids the put, or removes its objects.
 * 2. Within one cluster, a delete that has reached the target before the fence comes there again
 *    after it has reached the source (cluster/removals.c). If the read succeeded, that is after
 *    the fence. So each batch can take a new fence.
 * 3. A delete in another cluster never reaches the source. So a route to another cluster takes its
 *    fences once, before it lists anything.
 */
#ifndef CAIRN_CLIENT_COPY_ROUTE_H
#define CAIRN_CLIENT_COPY_ROUTE_H

#include "client/copy/inventory.h"

struct route_target {
    struct server_sequence fence; /* all zeros if each batch takes its own */
    bool is_used;                 /* it has some of the route's objects */
};

/* All zeros may be freed. */
struct copy_route {
    struct site *from;
    size_t source; /* a slot of `from` */
    struct site *to;
    struct cairn_cache *from_cache;
    struct cairn_cache *to_cache;
    struct route_target *targets; /* by the slots of `to` */
    struct inventory inventory;
    struct cairn_tally missed; /* listed, and then not found on the source */
};

/* Some of a route's objects, as indexes into its inventory. */
struct object_selection {
    VECTOR(uint32_t) indexes;
    const struct cairn_chain *chain; /* that links them; NULL if they are bare */
};

/* For a route with its two sites and its source. `entry` is one of cairn_server_layouts(). */
enum cairn_status route_open(struct copy_route *route, const json_t *entry);
enum cairn_status route_take_fences(struct copy_route *route);
void route_free(struct copy_route *route);

/* Drops from the selection what the target has already. */
enum cairn_status route_drop_present(struct copy_route *route, size_t target,
                                     struct object_selection *selection);
/* Copies the objects in their order, at the job's rate. CAIRN_VOIDED if a delete has overtaken one,
 * and CAIRN_FULL if the target refuses one. */
enum cairn_status route_copy(struct copy_route *route, size_t target,
                             const struct object_selection *selection);
/* Waits until the targets have the route's objects on their disks. */
enum cairn_status route_flush(struct copy_route *route);

/* What the objects will take of a target's room. */
uint64_t route_charge_bytes(const struct copy_route *route, const uint32_t *indexes, size_t count);

#endif
