/* Selects nodes by marking them, in the order of their positions, in which parents come first. */
#include "storage/selection.h"

#include "storage/index.h"

static bool list_nodes(struct words *nodes, const struct tree *tree)
{
    for (uint64_t position = 0; position != TREE_END;) {
        const struct node *node = tree_next_bucket(tree, &position);
        for (; node; node = node_next_in_bucket(node))
            words_add(nodes, (uint64_t)node->end_token << 32 | handle_of(node));
    }
    return !nodes->failed && words_sort(nodes, 32);
}

static void mark(const struct selection *selection, enum cairn_scope kind, struct node *boundary,
                 enum ancestors ancestors)
{
    for (size_t i = 0; i < selection->nodes.count; i++) {
        struct node *node = selection_node(selection, i);
        node->is_selected =
            kind == CAIRN_SCOPE_LAYOUT || node == boundary ||
            (kind == CAIRN_SCOPE_FROM && node->parent && node_parent(node)->is_selected);
    }
    for (struct node *node = boundary; node && ancestors != ANCESTORS_NONE;
         node = node_parent(node))
        node->is_selected = true;
}

static void unmark_needed(const struct selection *selection)
{
    for (size_t i = selection->nodes.count; i-- > 0;) {
        struct node *node = selection_node(selection, i);
        bool is_needed = node->is_needed || (!node->is_selected && node_has_kept_object(node));
        node->is_needed = false;
        node->is_selected &= !is_needed;
        if (is_needed && node->parent)
            node_parent(node)->is_needed = true;
    }
}

static void keep_marked(struct selection *selection)
{
    size_t count = 0;
    for (size_t i = 0; i < selection->nodes.count; i++) {
        struct node *node = selection_node(selection, i);
        if (!node->is_selected)
            continue;
        node->is_selected = false;
        node->refs++;
        selection->nodes.all[count++] = selection->nodes.all[i];
    }
    selection->nodes.count = count;
}

enum cairn_status selection_open(struct selection *selection, struct store *store,
                                 struct space *space, struct scope scope, enum ancestors ancestors,
                                 struct error *error)
{
    *selection = (struct selection){store};
    if (scope.kind > CAIRN_SCOPE_TO)
        return FAIL(error, CAIRN_UNSUPPORTED, "unknown scope %u", scope.kind);
    if (scope.kind != CAIRN_SCOPE_LAYOUT && !hash_length_is_valid(scope.hash.bytes))
        return FAIL(error, CAIRN_WRONG_KEY, "a boundary's hash has 8 to 64 bytes");
    struct node *boundary = NULL;
    if (scope.kind != CAIRN_SCOPE_LAYOUT && !(boundary = tree_find(&space->tree, scope.hash)))
        return FAIL(error, CAIRN_MISS, "the layout has nothing at or after that boundary");
    if (!list_nodes(&selection->nodes, &space->tree)) {
        words_free(&selection->nodes);
        return FAIL_NO_MEMORY(error);
    }
    mark(selection, scope.kind, boundary, ancestors);
    if (ancestors == ANCESTORS_UNNEEDED)
        unmark_needed(selection);
    keep_marked(selection);
    return CAIRN_OK;
}

void selection_close(struct selection *selection)
{
    for (size_t i = 0; i < selection->nodes.count; i++)
        node_unref(selection->store, selection_node(selection, i));
    words_free(&selection->nodes);
}
