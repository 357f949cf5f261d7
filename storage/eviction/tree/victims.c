/*
 * Chooses what goes. Worth rises and falls with age, so no order can be kept: each victim is the
 * least worthy of a random sample, which costs the same in a store of any size.
 */
#include "storage/eviction/tree/internal.h"

#include <math.h>

#define SAMPLE_SIZE 32
/* So few candidates are all looked at. */
#define SAMPLE_SIZE_MAX 64
#define TENANT_BUCKETS_MAX 2048
#define TENANT_DRAWS_MAX 128
#define VAIN_SAMPLES_MAX 3
#define USELESS_VISITS 32 /* for the search of its prefix for a hole */
#define SPARED_VISITS 4   /* for a pick that may not go, which only its objects tell */
#define USELESS (-1.0F)
#define FRESH 1e30F
#define ONLY_OVERDUE UINT64_MAX

struct victim_search {
    struct ranking *ranking;
    enum tier tier;
    struct eviction_goal *goal;
    bool is_cut_short; /* a scan has not reached its end */
    /* The bare nodes up to this one may not go, so each is looked at once a round. */
    struct node *last_spared;
    const struct node *first_renewed; /* and those from this one on */
    uint32_t bare_spared;
};

static bool is_chosen(const struct victim_search *search, const struct object *object,
                      uint64_t groups)
{
    return (groups & group_bit(object->group)) && object_is_in(object, search->tier);
}

static bool all_may_go(const struct victim_search *search, const struct node *node, uint64_t groups)
{
    for (uint32_t i = 0; i < node->object_count; i++)
        object_prefetch(node_object(node, i));
    for (uint32_t i = 0; i < node->object_count; i++) {
        const struct object *object = node_object(node, i);
        if (is_chosen(search, object, groups) && !search->goal->may_evict(search->goal, object))
            return false;
    }
    return true;
}

/* The caller has a reference to the node. */
static bool evict_groups(const struct victim_search *search, struct node *node, uint64_t groups)
{
    bool any = false;
    for (uint32_t i = node->object_count; i-- > 0;) {
        struct object *object = node_object(node, i);
        if (is_chosen(search, object, groups) && search->goal->may_evict(search->goal, object)) {
            search->goal->evict(search->goal, object);
            any = true;
        }
    }
    return any;
}

/* The end of a hit is now here, so the window before it must stay. */
static void protect_window(struct ranking *ranking, struct node *leaf)
{
    const struct keyspace *keyspace = node_keyspace(leaf);
    uint32_t reach = keyspace->groups.window
                         ? keyspace->costs.window_tokens + keyspace->costs.lookahead_tokens
                         : 0;
    for (struct node *node = leaf; node && leaf->end_token - node->end_token < reach;
         node = linked_parent(node)) {
        node->policy.window_is_needed = true;
        candidates_refresh(ranking, node);
    }
}

/* Evicts the leaf, and the ancestors that are no use without it, or lie below a hole. Those that
 * the turn has no time for go first when room is next needed. */
static bool evict_leaf(const struct victim_search *search, struct node *leaf, uint32_t hole_token)
{
    bool any = false;
    struct node *node = leaf;
    node_ref(node);
    while (node && all_may_go(search, node, UINT64_MAX)) {
        any |= evict_groups(search, node, UINT64_MAX);
        struct node *parent = linked_parent(node);
        /* Those between that have no objects are gone from the tier already. */
        while (parent && !(parent->policy.present & tier_bit(search->tier)))
            parent = linked_parent(parent);
        bool is_childless = parent && parent->children[search->tier] == 0;
        bool goes_on = is_childless && parent->policy.listing != LISTED_FRESH &&
                       (parent->end_token >= hole_token || !node_ends_a_hit(parent, true));
        if (is_childless && !goes_on)
            protect_window(search->ranking, parent);
        if (goes_on && goal_must_pause(search->goal)) {
            grace_mark_useless(search->ranking, parent);
            goes_on = false;
        }
        if (goes_on)
            node_ref(parent);
        node_unref(search->ranking->index, node);
        node = goes_on ? parent : NULL;
    }
    node_unref(search->ranking->index, node);
    return any;
}

/* A node with children stays in the tree without its objects. */
static bool evict_snapshot(const struct victim_search *search, struct node *node)
{
    uint64_t groups = node_keyspace(node)->groups.snapshot;
    if (!all_may_go(search, node, groups))
        return false;
    bool any = evict_groups(search, node, groups);
    node->policy.has_snapshot &= ~tier_bit(search->tier);
    candidates_refresh(search->ranking, node);
    if (node->policy.has_window && !node->policy.has_snapshot)
        chain_update_state(search->ranking, node);
    return any;
}

static bool has_loose_window(const struct victim_search *search, const struct node *node)
{
    return (node->policy.has_window & ~node->policy.has_snapshot & tier_bit(search->tier)) &&
           !node->policy.window_is_needed && node->children[search->tier] > 0;
}

/* With the blocks above that serve no better point. */
static bool evict_window(const struct victim_search *search, struct node *first)
{
    uint64_t groups = node_keyspace(first)->groups.window;
    unsigned class_id = first->policy.own_class;
    bool any = false;
    for (struct node *node = first;
         node && node->policy.own_class == class_id && has_loose_window(search, node) &&
         all_may_go(search, node, groups) && !goal_must_pause(search->goal);
         node = linked_parent(node)) {
        any |= evict_groups(search, node, groups);
        node->policy.has_window &= ~tier_bit(search->tier);
        candidates_refresh(search->ranking, node);
    }
    return any;
}

static bool evict_all_of(const struct victim_search *search, struct node *node)
{
    node_ref(node);
    bool any = evict_groups(search, node, UINT64_MAX);
    node_unref(search->ranking->index, node);
    return any;
}

static bool evict_unit(const struct victim_search *search, struct node *node)
{
    if (node->end_token == 0)
        return evict_all_of(search, node);
    const struct policy_entry *entry = &node->policy;
    bool is_leaf = node->children[search->tier] == 0;
    bool is_useless = entry->listing >= LISTED_USELESS;
    uint32_t hole_token = is_useless && is_leaf ? node_first_hole(node) : UINT32_MAX;
    /* What it lacked may have come since. */
    if (is_useless && (is_leaf ? hole_token == UINT32_MAX && node_ends_a_hit(node, true)
                               : !node_has_broken_snapshot(node))) {
        grace_unlist(search->ranking, node);
        return false;
    }
    if (is_leaf)
        return evict_leaf(search, node, hole_token);
    return entry->has_snapshot & tier_bit(search->tier) ? evict_snapshot(search, node)
                                                        : evict_window(search, node);
}

/* A longer prompt keeps the blocks above this leaf, so it goes alone, like an inner snapshot. */
static bool is_passed_tail(const struct victim_search *search, const struct node *leaf)
{
    unsigned class_id = leaf->policy.own_class;
    if (!class_is_anchor(class_id) || class_is_end(class_id) || !node_is_tail(leaf))
        return false;
    const struct node *parent = linked_parent(leaf);
    return (!parent || parent->children[search->tier] > 1) && node_ends_a_hit(leaf, false);
}

static float rank_of(const struct victim_search *search, const struct node *node)
{
    const struct policy_entry *entry = &node->policy;
    bool is_leaf = node->children[search->tier] == 0;
    if (is_leaf && !is_passed_tail(search, node)) {
        if (entry->listing == LISTED_FRESH)
            return FRESH;
        return entry->listing >= LISTED_USELESS || !node_ends_a_hit(node, false)
                   ? USELESS
                   : score_branch(search->ranking, node);
    }
    bool has_snapshot = entry->has_snapshot & tier_bit(search->tier);
    if (!is_leaf && !has_snapshot && !has_loose_window(search, node))
        return INFINITY;
    if (entry->listing >= LISTED_USELESS)
        return USELESS;
    /* Its request has resumed there, and may not have loaded it on every rank yet. */
    if (entry->listing == LISTED_FRESH && entry->is_resumed)
        return FRESH;
    return is_leaf ? score_passed_tail(search->ranking, node)
                   : score_state(search->ranking, node, has_snapshot);
}

struct pick {
    struct node *node;
    float rank;
    uint32_t age; /* decides between equals */
};

static struct node *draw_candidate(const struct victim_search *search)
{
    size_t all = candidate_count(&search->ranking->tiers[search->tier]);
    return candidate_at(search->ranking, search->tier,
                        (uint64_t)next_random(search->ranking) * all >> 32);
}

static size_t draw_from_tier(const struct victim_search *search, struct pick *picks)
{
    struct ranking *ranking = search->ranking;
    size_t all = candidate_count(&ranking->tiers[search->tier]);
    size_t count = all <= SAMPLE_SIZE_MAX ? all : SAMPLE_SIZE;
    for (size_t i = 0; i < count; i++) {
        picks[i].node =
            count == all ? candidate_at(ranking, search->tier, i) : draw_candidate(search);
        node_prefetch(picks[i].node);
    }
    return count;
}

/* A small tenant is rare among the tier's candidates, so this looks in one of its own trees. The
 * first node found decides whether the sample is of linked or of bare ones. */
static size_t draw_from_tenant(const struct victim_search *search, struct pick *picks)
{
    const struct keyspace *keyspace =
        tenant_draw_keyspace(search->goal->tenant, next_random(search->ranking));
    uint64_t position = next_random(search->ranking);
    size_t buckets =
        keyspace ? MIN(TENANT_BUCKETS_MAX, 4 * keyspace->tree.node_count + SAMPLE_SIZE_MAX) : 0;
    size_t count = 0;
    for (; buckets > 0 && count < SAMPLE_SIZE; buckets--, position %= TREE_END) {
        for (struct node *node = tree_next_bucket(&keyspace->tree, &position);
             node && count < SAMPLE_SIZE; node = node_next_in_bucket(node)) {
            search->goal->visits_left--;
            bool is_linked = node->end_token != 0;
            bool is_in_tier = is_linked ? node->policy.slots[search->tier] != 0
                                        : node->tier_objects[search->tier] > 0;
            if (is_in_tier && (count == 0 || is_linked == (picks[0].node->end_token != 0)))
                picks[count++].node = node;
        }
    }
    /* Candidates are rare among the nodes of long prompts. */
    size_t all = candidate_count(&search->ranking->tiers[search->tier]);
    for (size_t draws = MIN(all, TENANT_DRAWS_MAX);
         draws > 0 && count < SAMPLE_SIZE && (count == 0 || picks[0].node->end_token != 0);
         draws--) {
        picks[count].node = draw_candidate(search);
        count += node_keyspace(picks[count].node)->info.tenant == search->goal->tenant;
    }
    return count;
}

static size_t take_sample(const struct victim_search *search, struct pick *picks)
{
    const struct ranking *ranking = search->ranking;
    size_t count = (search->goal->tenant ? draw_from_tenant : draw_from_tier)(search, picks);
    search->goal->visits_left -= (int64_t)count;
    for (struct pick *pick = picks; pick < picks + count; pick++) {
        bool is_linked = pick->node->end_token != 0;
        pick->rank = is_linked ? rank_of(search, pick->node) : 0;
        pick->age = is_linked ? age_of(ranking, pick->node->policy.passed_time)
                              : candidates_bare_age(ranking, pick->node, search->tier);
    }
    return count;
}

static struct pick *least_of(struct pick *picks, size_t count)
{
    struct pick *least = picks;
    for (struct pick *pick = picks; pick < picks + count; pick++) {
        if (pick->rank < least->rank || (pick->rank == least->rank && pick->age > least->age))
            least = pick;
    }
    return least;
}

/* The least recently used, if it is overdue or has at least that age. */
static bool evict_bare(struct victim_search *search, uint64_t least_age)
{
    struct ranking *ranking = search->ranking;
    struct handle_list *list = &ranking->tiers[search->tier].bare;
    for (struct node *node;
         (node = handle_list_next(list, search->last_spared)) && node != search->first_renewed;) {
        if (age_of(ranking, node->policy.bare_time) < least_age &&
            !candidates_is_overdue(ranking, node, search->tier))
            break;
        if (search->bare_spared == search->goal->scan_visits) {
            search->is_cut_short = true;
            break;
        }
        if (evict_all_of(search, node))
            return true;
        search->goal->visits_left--;
        bool are_many = ++search->bare_spared > search->goal->scan_visits / 2;
        if (!node_has_pinned_object(node) && (!are_many || search->goal->tenant)) {
            search->last_spared = node;
            continue;
        }
        /* Or every round would begin by stepping over the same nodes. */
        candidates_use_bare(ranking, node);
        search->first_renewed = search->first_renewed ? search->first_renewed : node;
    }
    return false;
}

static uint32_t greatest_age(const struct pick *picks, size_t count)
{
    uint32_t age = 0;
    for (size_t i = 0; i < count; i++)
        age = MAX(age, picks[i].age);
    return age;
}

static bool evict_pick(const struct victim_search *search, struct pick pick)
{
    struct reuse_model *model = model_of(search->ranking, pick.node);
    bool is_last_copy =
        search->tier == TIER_DISK || !config_has_disk(search->ranking->index->config);
    bool ends_branch =
        node_is_leaf(pick.node) && pick.rank > USELESS && !is_passed_tail(search, pick.node);
    if (!evict_unit(search, pick.node)) {
        search->goal->visits_left -= SPARED_VISITS;
        return false;
    }
    if (is_last_copy && ends_branch && !search->goal->tenant)
        reuse_model_note_lifetime(model, pick.age);
    return true;
}

static bool evict_neighbour(const struct victim_search *search)
{
    struct ranking *ranking = search->ranking;
    struct neighbours *neighbours = &ranking->neighbours;
    for (enum side side = 0; search->tier == TIER_DISK && side < SIDES; side++) {
        struct pick pick = {.node = neighbours_next(ranking, side)};
        if (pick.node) {
            pick.rank = rank_of(search, pick.node);
            pick.age = age_of(ranking, pick.node->policy.passed_time);
            if (pick.rank <= neighbours->rank_max && evict_pick(search, pick))
                return true;
        }
        neighbours->sides[side].slot = 0;
    }
    return false;
}

/* A pick that evicts nothing frees no node either, so the rest of the sample stays valid. */
static bool evict_sampled(struct victim_search *search, float below)
{
    struct ranking *ranking = search->ranking;
    struct pick picks[SAMPLE_SIZE_MAX];
    size_t count = take_sample(search, picks);
    /* Hits add no inflow, so without this a stream of bare keys would wear busy prefixes away. */
    if (!search->goal->tenant && evict_bare(search, (uint64_t)greatest_age(picks, count) + 1))
        return true;
    for (; count > 0; count--) {
        struct pick *least = least_of(picks, count);
        if (least->rank >= below)
            break;
        if (search->tier == TIER_DISK && least->rank < FRESH && !search->goal->tenant)
            ranking->neighbours = neighbours_of(ranking, least->node, least->rank);
        if (evict_pick(search, *least))
            return true;
        *least = picks[count - 1];
    }
    return false;
}

static bool evict_useless(const struct victim_search *search)
{
    struct ranking *ranking = search->ranking;
    int64_t floor = search->goal->visits_left - search->goal->scan_visits;
    for (struct node *node;
         search->goal->visits_left > floor && (node = handle_list_next(&ranking->useless, NULL));) {
        search->goal->visits_left -= USELESS_VISITS;
        node_ref(node);
        bool any = node->policy.slots[search->tier] != 0 && evict_unit(search, node);
        grace_skip_useless(ranking, node);
        node_unref(ranking->index, node);
        if (any)
            return true;
    }
    return false;
}

/* The last resort takes whatever may go, from below, even if that leaves a hole. */
static bool evict_scanned(struct victim_search *search, bool with_ancestors)
{
    struct tier_ranking *tier = &search->ranking->tiers[search->tier];
    struct tier_scan *scan = &tier->scans[search->goal->pressure][with_ancestors];
    size_t count = candidate_count(tier);
    /* One more than all, since it may begin above a candidate. */
    for (size_t tried = 0, visits = 0; count > 0 && tried <= count; visits++) {
        if (visits == search->goal->scan_visits) {
            search->is_cut_short = true;
            break;
        }
        search->goal->visits_left--;
        struct node *node =
            scan->ancestor ? scan->ancestor
                           : candidate_at(search->ranking, search->tier, scan->candidate % count);
        if (evict_all_of(search, node))
            return true;
        scan->ancestor = with_ancestors ? linked_parent(node) : NULL;
        if (!scan->ancestor || scan->ancestor->policy.slots[search->tier] != 0) {
            *scan = (struct tier_scan){.candidate = (scan->candidate + 1) % count};
            tried++;
        }
    }
    return false;
}

/* A held or unwritten prompt is mostly so throughout, so the candidates alone come first. */
static bool evict_any(struct victim_search *search)
{
    return evict_scanned(search, false) || evict_scanned(search, true);
}

static bool evict_ranked(struct victim_search *search, float below)
{
    bool sees_all = candidate_count(&search->ranking->tiers[search->tier]) <= SAMPLE_SIZE_MAX;
    for (unsigned i = 0; i < (sees_all ? 1 : VAIN_SAMPLES_MAX); i++) {
        if (evict_sampled(search, below))
            return true;
    }
    return false;
}

static bool evict_next(struct victim_search *search)
{
    if (search->goal->tenant)
        return evict_ranked(search, INFINITY) || evict_bare(search, 0) || evict_any(search);
    return evict_useless(search) || evict_bare(search, ONLY_OVERDUE) || evict_neighbour(search) ||
           evict_ranked(search, FRESH) || evict_bare(search, 0) || evict_ranked(search, INFINITY) ||
           evict_any(search);
}

bool victims_evict(struct ranking *ranking, enum tier tier, struct eviction_goal *goal)
{
    struct victim_search search = {.ranking = ranking, .tier = tier, .goal = goal};
    while (!goal->is_done(goal) && !goal_must_pause(goal) && evict_next(&search))
        continue;
    return !search.is_cut_short;
}

void victims_forget(struct ranking *ranking, const struct node *node)
{
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        for (enum pressure pressure = 0; pressure < PRESSURES; pressure++) {
            struct tier_scan *scan = &ranking->tiers[tier].scans[pressure][true];
            scan->ancestor = scan->ancestor == node ? NULL : scan->ancestor;
        }
    }
}
