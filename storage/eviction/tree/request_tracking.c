/*
 * Tells from uses where requests resume and grow. A request has no name: it is a lookup or none,
 * and then gets and puts in pieces from several ranks. So all of this goes by the tree's shape.
 */
#include "base/xxh3.h"
#include "keys/chain.h"
#include "storage/eviction/tree/internal.h"

/* A prefix that is read in pieces this small is not renewed all over again for each. */
#define SMALL_PIECE_TICKS 64

/* A search of a chain for tails, or for their ghosts, ends after so many hashes. */
#define TAIL_PROBES_MAX 1024

static uint64_t ghost_key(const struct keyspace *keyspace, struct slice hash)
{
    return XXH3_64bits_withSeed(hash.data, hash.bytes, keyspace->info.id);
}

static uint32_t depth_of(const struct node *node)
{
    return node->end_token / node_keyspace(node)->layout->step_tokens;
}

/* What one request for the prefix takes by itself. */
static uint64_t request_ticks(const struct node *node)
{
    const struct keyspace *keyspace = node_keyspace(node);
    uint64_t objects =
        (uint64_t)depth_of(node) * keyspace->costs.step_objects + keyspace->layout->slot_count;
    return 2 * objects;
}

static bool is_recent(const struct ranking *ranking, const struct node *node, uint32_t time)
{
    return age_of(ranking, time) <= request_ticks(node);
}

/* A request has left a branch at this node: so much of the branch was wanted, and so was each
 * inner point above that would serve if all lower levels were gone. */
static void credit_branch(struct ranking *ranking, struct node *fork)
{
    const struct policy_entry *entry = &fork->policy;
    if (entry->end_class == CLASS_NONE || entry->down == SHARED_HEAD ||
        is_recent(ranking, fork, entry->passed_time))
        return;
    uint32_t steps = 1;
    unsigned level = class_is_inner(entry->own_class) ? node_level(fork) + 1 : 0;
    for (struct node *node = linked_parent(fork); node && steps < MIN(entry->up, ANCESTORS_MAX) &&
                                                  node->policy.passed_time == entry->passed_time;
         node = linked_parent(node), steps++) {
        if (class_is_inner(node->policy.own_class) && node_level(node) >= level) {
            level = node_level(node) + 1;
            chain_update_reclass(ranking, node, node->policy.own_class, true);
        }
    }
    reuse_model_credit(model_of(ranking, fork), entry->end_class, ranking->now,
                       age_of(ranking, entry->passed_time),
                       (float)steps / (float)(entry->up + entry->down));
}

/* Each level takes twice as many requests as the one before. */
static unsigned next_fork_class(struct ranking *ranking, unsigned class_id)
{
    if (!class_is_fork(class_id))
        return CLASS_FORK;
    unsigned level = (class_id - CLASS_FORK) % FORK_LEVELS;
    return class_id + (level + 1 < FORK_LEVELS && next_random(ranking) % (1U << level) == 0);
}

/* The history of a prompt that continues an end, which got its class at that time. */
static struct prompt_history next_turn(const struct ranking *ranking, const struct node *node,
                                       unsigned class_id, uint32_t time)
{
    return (struct prompt_history){.turn = class_turn(class_id) + 1,
                                   .had_long_pause = reuse_model_is_long_pause(
                                       model_of(ranking, node), age_of(ranking, time))};
}

/* A request's known prefix ends at this node, whether or not the store could serve it. */
static void note_prefix_end(struct ranking *ranking, struct node *node)
{
    struct policy_entry *entry = &node->policy;
    unsigned class_id = entry->own_class;
    if (class_is_end(class_id)) {
        struct prompt_history history = next_turn(ranking, node, class_id, entry->own_time);
        chain_update_reclass(ranking, node, CLASS_NONE, true);
        chain_update_end(ranking, node, history, 0);
    } else {
        if (!class_is_anchor(class_id))
            credit_branch(ranking, node);
        chain_update_reclass(ranking, node, next_fork_class(ranking, class_id), true);
        chain_update_renew(ranking, node, 0);
    }
    entry->is_resumed = true;
    entry->is_announced = false;
    ranking->index->observer->used(ranking->index->observer, node);
}

/* The history of a prompt that grows from a known node, by `new_steps` so far. */
static struct prompt_history grow_from(struct ranking *ranking, struct node *stem,
                                       uint32_t *new_steps)
{
    struct policy_entry *entry = &stem->policy;
    /* The same request goes on in another put. Only a prompt's last put has a tail. */
    if (class_is_end(entry->own_class) && entry->listing == LISTED_FRESH && !entry->is_resumed &&
        !node_is_tail(stem)) {
        *new_steps += entry->growth;
        chain_update_reclass(ranking, stem, CLASS_NONE, false);
        return class_history(entry->end_class);
    }
    if (!entry->is_resumed)
        note_prefix_end(ranking, stem);
    entry->is_resumed = false;
    struct prompt_history history = class_history(entry->end_class);
    if (class_is_end(entry->own_class)) {
        chain_update_reclass(ranking, stem, CLASS_PASSED, false);
        entry->growth = MIN(*new_steps, GROWTH_MAX);
        return history;
    }
    /* A prompt that is mostly known, and the first to part here, is an edit of the last one. */
    bool is_edit =
        entry->own_class == CLASS_FORK && depth_of(stem) > 1 && depth_of(stem) >= *new_steps;
    history.turn++;
    return is_edit ? history : (struct prompt_history){0};
}

/* Visits the places between two tokens at which a chain can have a tail, the deepest first. */
struct tail_cursor {
    const struct layout *layout;
    const struct cairn_chain *chain;
    uint32_t floor_token;
    uint32_t token;
    struct slice hash;
};

static struct tail_cursor tails_between(const struct use *use, uint32_t first_token,
                                        uint32_t last_token)
{
    const struct layout *layout = node_keyspace(use->node)->layout;
    if (!use->chain || !use->is_first || !layout_resumes_at_tails(layout))
        return (struct tail_cursor){.layout = layout};
    uint32_t reach = (uint32_t)MIN(last_token, (uint64_t)TAIL_PROBES_MAX * layout->align_tokens);
    return (struct tail_cursor){.layout = layout,
                                .chain = use->chain,
                                .floor_token = MAX(first_token, last_token - reach),
                                .token = (uint32_t)round_up(last_token, layout->align_tokens)};
}

static bool next_tail(struct tail_cursor *at)
{
    while (at->token > (uint64_t)at->floor_token + at->layout->align_tokens) {
        at->token -= at->layout->align_tokens;
        if (at->token % at->layout->step_tokens != 0) {
            at->hash = chain_hash_at(at->chain, at->layout->unit_tokens, at->token);
            return true;
        }
    }
    return false;
}

/*
 * A tail is no ancestor of the prompts that continue it, so only their chains can tell which tails
 * they pass. Returns the deepest in the block after the stem, which is NULL for the root.
 */
static struct node *find_passed_tail(const struct use *use, const struct node *stem)
{
    const struct keyspace *keyspace = node_keyspace(use->node);
    if (stem && node_is_leaf(stem))
        return NULL;
    uint32_t first_token = stem ? stem->end_token : 0;
    uint32_t last_token = MIN(use->node->end_token, first_token + keyspace->layout->step_tokens);
    for (struct tail_cursor at = tails_between(use, first_token, last_token); next_tail(&at);) {
        struct node *tail = tree_find(&keyspace->tree, at.hash);
        if (tail && tail->end_token == at.token && tail->policy.end_class != CLASS_NONE)
            return tail;
    }
    return NULL;
}

static struct prompt_history grow_past_tail(struct ranking *ranking, struct node *tail,
                                            uint32_t *new_steps)
{
    struct prompt_history history = grow_from(ranking, tail, new_steps);
    struct node *parent = linked_parent(tail);
    /* Prompts that part at a tail share the blocks above it. */
    if (parent && class_is_fork(tail->policy.own_class) && !class_is_fork(parent->policy.own_class))
        chain_update_reclass(ranking, parent, CLASS_FORK, false);
    return history;
}

/* Whether the prompt continues an evicted tail after that token. If so, the tail was wanted. */
static bool recall_tail(struct ranking *ranking, const struct use *use, uint32_t first_token,
                        struct prompt_history *history, uint32_t *new_steps)
{
    const struct node *end = use->node;
    const struct keyspace *keyspace = node_keyspace(end);
    for (struct tail_cursor at = tails_between(use, first_token, end->end_token); next_tail(&at);) {
        struct ghost_info ghost = ghosts_take(&ranking->ghosts, ghost_key(keyspace, at.hash));
        if (ghost.class_id == CLASS_NONE)
            continue;
        reuse_model_depart(model_of(ranking, end), ghost.class_id, ranking->now,
                           age_of(ranking, ghost.time), true);
        *history = next_turn(ranking, end, ghost.class_id, ghost.time);
        *new_steps = depth_of(end) + node_is_tail(end) - at.token / keyspace->layout->step_tokens;
        return true;
    }
    return false;
}

static bool revive(struct ranking *ranking, struct node *node)
{
    struct ghost_info ghost =
        ghosts_take(&ranking->ghosts, ghost_key(node_keyspace(node), node_hash(node)));
    if (ghost.class_id == CLASS_NONE)
        return false;
    chain_update_reclass(ranking, node, CLASS_NONE, false);
    node->policy.own_class = ghost.class_id;
    node->policy.own_time = ghost.time;
    return true;
}

/* No request has come through this node yet. */
static void grow(struct ranking *ranking, const struct use *use)
{
    struct node *end = use->node;
    struct node *ghost = NULL;
    struct node *stem = end;
    uint32_t new_steps = 0;
    for (; stem && stem->policy.end_class == CLASS_NONE; stem = linked_parent(stem)) {
        bool is_revived = revive(ranking, stem);
        if (is_revived && ghost)
            chain_update_reclass(ranking, stem, MAX(CLASS_PASSED, stem->policy.own_class), true);
        ghost = !ghost && is_revived ? stem : ghost;
        new_steps += !ghost;
    }
    struct node *tail = find_passed_tail(use, stem);
    struct node *known = tail ? tail : stem;
    const struct node *deepest = ghost ? ghost : known;
    struct prompt_history recalled;
    uint32_t recalled_steps;
    bool is_recalled =
        recall_tail(ranking, use, deepest ? deepest->end_token : 0, &recalled, &recalled_steps);

    struct prompt_history history = {0};
    uint32_t steps_below_stem = depth_of(end) - (stem ? depth_of(stem) : 0);
    if (known && (!(ghost || is_recalled) || class_is_end(known->policy.own_class)))
        history = (tail ? grow_past_tail : grow_from)(ranking, known,
                                                      ghost ? &steps_below_stem : &new_steps);
    if (ghost == end) {
        history = next_turn(ranking, end, end->policy.own_class, end->policy.own_time);
        note_prefix_end(ranking, end);
        end->policy.is_resumed = false;
    } else if (ghost) {
        history = grow_from(ranking, ghost, &new_steps);
    }
    chain_update_end(ranking, end, is_recalled ? recalled : history,
                     is_recalled ? recalled_steps : new_steps);
    grace_begin(ranking, end);
    /* Until the new objects are in, the stem may look like a leaf. */
    if (stem)
        grace_begin(ranking, stem);
}

static void resume(struct ranking *ranking, struct node *node, bool is_lookup)
{
    struct policy_entry *entry = &node->policy;
    bool is_repeat = entry->is_resumed && ((entry->is_announced && !is_lookup) ||
                                           is_recent(ranking, node, entry->own_time));
    /* With a lookahead the hit lies above the end, which hears of it when the prompt grows. */
    uint32_t tokens_to_end = entry->down * node_keyspace(node)->layout->step_tokens;
    bool is_below_end = !class_is_fork(entry->own_class) && entry->down != SHARED_HEAD &&
                        tokens_to_end > 0 &&
                        tokens_to_end <= node_keyspace(node)->costs.lookahead_tokens;
    if (!is_repeat && !is_below_end)
        note_prefix_end(ranking, node);
    entry->is_announced |= is_lookup;
    grace_begin(ranking, node);
}

/* A hit reads one snapshot, but a whole window, of which only the last block counts. */
static bool marks_resume(const struct ranking *ranking, const struct use *use)
{
    const struct node *node = use->node;
    const struct keyspace *keyspace = node_keyspace(node);
    if (keyspace->groups.snapshot)
        return keyspace->groups.snapshot & group_bit(use->group);
    return (keyspace->groups.window & group_bit(use->group)) &&
           node->end_token == ranking->deepest_token &&
           (class_is_fork(node->policy.own_class) ||
            !is_recent(ranking, node, node->policy.passed_time));
}

static void note_get(struct ranking *ranking, const struct use *use)
{
    struct node *node = use->node;
    const struct keyspace *keyspace = node_keyspace(node);
    if (marks_resume(ranking, use) || class_is_end(node->policy.own_class)) {
        resume(ranking, node, false);
    } else if ((keyspace->groups.snapshot | keyspace->groups.window) == 0 && use->is_first) {
        /* The hit may end here, or only this piece of its get. */
        if (class_is_fork(node->policy.own_class)) {
            resume(ranking, node, false);
        } else if (!is_recent(ranking, node, node->policy.passed_time)) {
            credit_branch(ranking, node);
            chain_update_renew(ranking, node, MIN(SMALL_PIECE_TICKS, request_ticks(node)));
        }
    }
}

static void note_put(struct ranking *ranking, const struct use *use)
{
    struct node *node = use->node;
    const struct policy_entry *entry = &node->policy;
    /* A rank that is only late has not brought its attention either. */
    bool is_new_snapshot = (node_keyspace(node)->groups.snapshot & group_bit(use->group)) &&
                           node->groups[use->group].shards == 0 &&
                           node_is_whole(node, node_keyspace(node)->groups.attention);
    if (node_is_leaf(node)) {
        if (entry->listing != LISTED_FRESH && node_ends_a_hit(node, false))
            note_prefix_end(ranking, node);
        node->policy.is_resumed &= !class_is_end(entry->own_class);
        grace_begin(ranking, node);
    } else if (is_new_snapshot && node->end_token == ranking->deepest_token &&
               !is_recent(ranking, node, entry->passed_time)) {
        /* A prompt ends inside a longer one. */
        note_prefix_end(ranking, node);
        grace_begin(ranking, node);
    }
}

/* The end hears of the request by itself, and the tail is worth little once that is continued. */
static void follow_end(struct ranking *ranking, struct node *tail, const struct node *end)
{
    tail->policy.end_class = end->policy.end_class;
    tail->policy.up = end->policy.up;
    tail->policy.passed_time = (uint32_t)ranking->now;
    if (!class_is_fork(tail->policy.own_class))
        chain_update_reclass(ranking, tail, CLASS_PASSED, false);
}

void request_tracking_use(struct ranking *ranking, const struct use *use)
{
    struct node *node = use->node;
    const struct keyspace *keyspace = node_keyspace(node);
    if (use->is_first) {
        ranking->now += 1 + ranking->pending_ticks;
        ranking->pending_ticks = 0;
        ranking->grace_visits = 0;
        ranking->deepest_token = node->end_token;
    }
    /* A miss stores snapshots that a hit does not read. Leaving them out keeps the pace even. */
    bool is_state = (keyspace->groups.snapshot | keyspace->groups.window) & group_bit(use->group);
    ranking->pending_ticks +=
        use->kind != USE_RESUME && (!is_state || keyspace->groups.attention == 0);
    const struct node *served_end = node_end_served(node);
    if (node->end_token == 0)
        candidates_use_bare(ranking, node);
    else if (served_end)
        follow_end(ranking, node, served_end);
    else if (node->policy.end_class == CLASS_NONE)
        grow(ranking, use);
    else if (node->policy.passed_time == (uint32_t)ranking->now)
        return;
    else if (use->kind == USE_PUT)
        note_put(ranking, use);
    else if (use->kind == USE_GET)
        note_get(ranking, use);
    else
        resume(ranking, node, true);
}

void request_tracking_forget(struct ranking *ranking, struct node *node)
{
    const struct policy_entry *entry = &node->policy;
    bool is_remembered = class_is_fork(entry->own_class) ||
                         (class_is_end(entry->own_class) && entry->listing != LISTED_FRESH);
    grace_unlist(ranking, node);
    if (!is_remembered) {
        chain_update_reclass(ranking, node, CLASS_NONE, false);
        return;
    }
    struct ghost_info displaced = ghosts_add(
        &ranking->ghosts, ghost_key(node_keyspace(node), node_hash(node)),
        (struct ghost_info){
            .class_id = entry->own_class, .bank = bank_of(node), .time = entry->own_time},
        ranking->index->node_count, (uint32_t)ranking->now);
    if (displaced.class_id != CLASS_NONE)
        reuse_model_depart(ranking->banks[displaced.bank], displaced.class_id, ranking->now,
                           age_of(ranking, displaced.time), false);
}
