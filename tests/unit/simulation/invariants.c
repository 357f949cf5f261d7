/* What the store has counted must follow from its objects. */
#include "storage/eviction/tree/internal.h"
#include "tests/unit/simulation/model.h"

static struct ranking *tree_ranking(void)
{
    return CONTAINER_OF(fixture.store->index.policy, struct ranking, policy);
}

static bool is_empty(struct handle_list *list)
{
    return handle_list_next(list, NULL) == NULL;
}

/* What the index and the tree policy have noted of a node must follow from the node's objects and
 * children. */
static void check_node(struct node *node)
{
    const struct policy_entry *entry = &node->policy;
    handle_t node_handle = handle_of(node);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        uint32_t children = 0;
        for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);)
            children += at.node->parent == node_handle && node_is_present(at.node, tier);
        bool is_present = node->tier_objects[tier] > 0 || children > 0;
        REQUIRE(node->children[tier] == children);
        if (fixture.config.eviction != EVICTION_TREE)
            continue;
        REQUIRE(((entry->present & tier_bit(tier)) != 0) == is_present);
        if (node->end_token == 0)
            continue;
        uint32_t slot = entry->slots[tier];
        REQUIRE(slot <= candidate_count(&tree_ranking()->tiers[tier]));
        REQUIRE(slot ? is_present && candidate_at(tree_ranking(), tier, slot - 1) == node
                     : !is_present || children == 1);
    }
}

static void check_children_and_pins(struct node *node)
{
    uint32_t children = 0;
    uint32_t pin_refs = 0;
    for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);)
        children += at.node->parent == handle_of(node);
    for (struct node *child = handle_item(node, node->first_child); child;
         child = handle_item(node, child->next_sibling), children--)
        pin_refs += *node_pin_refs(child) > 0;
    bool has_job = keyspace_has_jobs(fixture.keyspace);
    for (uint32_t i = 0; i < node->object_count; i++) {
        pin_refs += node_object(node, i)->is_pinned;
        REQUIRE(has_job || !node_object(node, i)->is_selected);
    }
    REQUIRE(children == 0 && pin_refs == *node_pin_refs(node));
    REQUIRE(has_job || (!node->is_marked && (!node->has_pin_ends || node_has_pinned_object(node))));
}

/* The write queue's totals must follow from the objects, and no chosen object may be droppable. */
static void check_write_queue(void)
{
    const struct write_queue *writes = &fixture.store->disk.writes;
    struct write_queue sum = {0};
    if (!TAILQ_EMPTY(&fixture.store->index.keyspaces.retired))
        return;
    for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);) {
        uint32_t on_disk = 0;
        for (uint32_t i = 0; i < at.node->object_count; i++) {
            const struct object *object = node_object(at.node, i);
            uint64_t bytes =
                disk_state_is_unwritten(object->disk_state) * object_page_bytes(object);
            REQUIRE(!object->droppable ||
                    (object->disk_state == DISK_QUEUED && object->write_class != WRITE_CHOSEN));
            on_disk += object_is_in(object, TIER_DISK);
            sum.withheld_objects += object_is_withheld(object);
            sum.waiting_bytes += object->droppable && !object_is_withheld(object) ? bytes : 0;
            sum.required_bytes += object->droppable ? 0 : bytes;
            sum.chosen_bytes += object->write_class == WRITE_CHOSEN ? bytes : 0;
        }
        REQUIRE(on_disk == at.node->tier_objects[TIER_DISK]);
    }
    REQUIRE(sum.withheld_objects == writes->withheld_objects &&
            sum.waiting_bytes == writes->waiting_bytes &&
            sum.required_bytes == writes->required_bytes &&
            sum.chosen_bytes == writes->chosen_bytes);
    for (struct pending_prefix *prefix = writes->prefixes.by_end; prefix; prefix = prefix->hh.next)
        REQUIRE(prefix->end->object_count > 0);
}

void check_policy(void)
{
    check_write_queue();
    for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);) {
        check_node(at.node);
        check_children_and_pins(at.node);
    }
    struct evictor *evictor = &fixture.store->evictor;
    for (enum room room = one_in(4) ? ROOM_PENDING : ROOM_MADE; room != ROOM_MADE;) {
        evictor_begin_turn(evictor);
        room = evict_for_ram(evictor, evict_reachable_ram_bytes(evictor), PRESSURE_BREAK_HOLDS);
        REQUIRE(room != ROOM_LACKING);
    }
}

void check_policy_is_empty(void)
{
    struct ranking *ranking = tree_ranking();
    ck_assert(is_empty(&ranking->fresh) && is_empty(&ranking->useless));
    for (struct tier_ranking *tier = ranking->tiers; tier < ranking->tiers + TIER_COUNT; tier++)
        ck_assert(tier->bytes == 0 && candidate_count(tier) == 0 && is_empty(&tier->bare));
}
