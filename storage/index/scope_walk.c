/* Walks a subtree along the nodes' links, and a whole tree along its hash table. */
#include "storage/index/scope_walk.h"

void scope_walk_tree(struct scope_walk *walk, const struct tree *tree)
{
    walk->tree = tree;
    walk->position = 0;
}

void scope_walk_from(struct scope_walk *walk, struct node *boundary, bool has_descendants,
                     bool has_ancestors)
{
    node_ref(boundary);
    walk->boundary = walk->next = boundary;
    walk->is_descending = has_descendants;
    walk->has_ancestors = has_ancestors;
    walk->ascent = 0;
}

/* Takes the next node's reference first, since the last one's may be all that keeps it. */
static void move_to(struct scope_walk *walk, struct node *next)
{
    if (next)
        node_ref(next);
    node_unref(walk->index, walk->next);
    walk->next = next;
}

/* A bucket may be split between steps, so a step takes all of it. */
static void visit_bucket(struct scope_walk *walk)
{
    move_to(walk, tree_next_bucket(walk->tree, &walk->position));
    for (; walk->next; move_to(walk, node_next_in_bucket(walk->next)))
        walk->visit(walk, walk->next);
    if (walk->position == TREE_END)
        walk->tree = NULL;
}

static void follow_link(struct scope_walk *walk)
{
    struct node *node = walk->next;
    if (walk->is_descending && node->first_child &&
        (node->has_named_pins || !walk->keeps_to_named_pins)) {
        move_to(walk, handle_item(node, node->first_child));
        return;
    }
    walk->ascent += walk->ascent > 0 || node == walk->boundary;
    walk->visit(walk, node);
    walk->is_descending = walk->ascent == 0 && node->next_sibling;
    if (walk->is_descending)
        move_to(walk, handle_item(node, node->next_sibling));
    else
        move_to(walk, walk->ascent == 0 || walk->has_ancestors ? node_parent(node) : NULL);
}

bool scope_walk_step(struct scope_walk *walk)
{
    if (walk->tree)
        visit_bucket(walk);
    else if (walk->next)
        follow_link(walk);
    return walk->tree || walk->next;
}

enum cairn_status scope_find_boundary(const struct keyspace *keyspace, struct scope scope,
                                      struct node **boundary, struct error *error)
{
    *boundary = tree_find(&keyspace->tree, scope.hash);
    return *boundary ? CAIRN_OK
                     : FAIL(error, CAIRN_MISS, "the layout has nothing at or after that boundary");
}
