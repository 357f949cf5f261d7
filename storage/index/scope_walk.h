/*
 * Visits the nodes of a scope in small steps, between which the tree may change in any way. Nodes
 * that are added meanwhile may be missed. No node is visited twice. Store thread only.
 */
#ifndef CAIRN_STORAGE_INDEX_SCOPE_WALK_H
#define CAIRN_STORAGE_INDEX_SCOPE_WALK_H

#include "storage/index/index.h"
#include "storage/types/requests.h"

struct scope_walk {
    /* The caller sets these two, and leaves the rest zero. */
    void (*visit)(struct scope_walk *walk, struct node *node); /* may remove objects */
    struct index *index;
    bool keeps_to_named_pins; /* optional: it leaves out what lies below a node without any */
    const struct tree *tree;  /* while it walks a whole one */
    uint64_t position;
    struct node *next; /* referenced, which also keeps `boundary` until the walk has passed it */
    const struct node *boundary;
    bool is_descending;
    bool has_ancestors;
    uint32_t ascent; /* during a visit: 0 below the boundary, 1 at it, and more above it */
};

/* All nodes, in the order of their hashes. */
void scope_walk_tree(struct scope_walk *walk, const struct tree *tree);
/* The boundary, after its descendants and before its ancestors. Children come before parents. */
void scope_walk_from(struct scope_walk *walk, struct node *boundary, bool has_descendants,
                     bool has_ancestors);
/* Visits at most a node or a bucket. False once the walk is over; only then has it no references.
 */
bool scope_walk_step(struct scope_walk *walk);

/* The node that a scope other than a layout names, without a reference. */
enum cairn_status scope_find_boundary(const struct keyspace *keyspace, struct scope scope,
                                      struct node **boundary, struct error *error);

#endif
