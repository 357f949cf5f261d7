/* Matches chains and batches against the tree. */
#include "storage/index/chain_walk.h"

#include "keys/sizes.h"
#include "storage/index/objects.h"

#include <inttypes.h>

#define FIND_BATCH 32
#define PREFETCH_NODES 16
/* A batch's chain is followed this far beyond its last entry, to link any bare nodes there. */
#define STEPS_BEYOND_BATCH 1024
#define PROBE_STEPS 4096
/* An index below its limit has room for the nodes among a claim's entries and just before them. */
#define OVERSHOOT_STEPS 4096

static struct slice hash_at(const struct chain_walk *walk, uint32_t end_token)
{
    return chain_hash_at(walk->chain, walk->keyspace->layout->unit_tokens, end_token);
}

/* How many spine nodes come before the token. */
static uint32_t depth_before(const struct chain_walk *walk, uint32_t end_token)
{
    return (end_token - 1) / walk->keyspace->layout->step_tokens;
}

static bool fits(const struct chain_walk *walk, const struct node *node, uint32_t end_token,
                 uint32_t depth)
{
    return node->end_token == end_token &&
           (depth == 0 || (node->parent && node->parent == handle_of(walk->spine[depth - 1])));
}

static enum cairn_status cut(struct chain_walk *walk, uint32_t depth, enum cairn_status cause)
{
    walk->depth = depth;
    walk->end = cause;
    return cause;
}

/* Creates the missing nodes among the first `depth`, and takes a reference to the last. */
static enum cairn_status get_ancestors(struct chain_walk *walk, uint32_t depth, struct node **last)
{
    uint32_t first = MIN(walk->built, depth);
    *last = first > 0 ? walk->spine[first - 1] : NULL;
    if (*last)
        node_ref(*last);
    for (uint32_t i = first; i < depth; i++) {
        uint32_t end_token = (i + 1) * walk->keyspace->layout->step_tokens;
        struct node *node = node_get(walk->index, walk->keyspace, hash_at(walk, end_token));
        /* A node that was missing when the walk was opened is there if the chain repeats itself. */
        if (!node || node->refs > 1) {
            node_unref(walk->index, node);
            node_unref(walk->index, *last);
            memset(&walk->spine[first], 0, (i - first) * sizeof(struct node *));
            return cut(walk, i, node ? CAIRN_WRONG_POSITION : CAIRN_NO_MEMORY);
        }
        node_link(walk->index, node, *last, end_token);
        node_unref(walk->index, *last);
        *last = walk->spine[i] = node;
    }
    walk->free_steps -= depth - first;
    walk->built = MAX(walk->built, depth);
    return CAIRN_OK;
}

/* Checks a linked node's position, or gives a bare one its own. If the index has no room for
 * its ancestors it stays bare, and is still served. */
static enum cairn_status settle(struct chain_walk *walk, struct node *node, uint32_t end_token)
{
    uint32_t depth = depth_before(walk, end_token);
    if (node->end_token != 0 && !fits(walk, node, end_token, depth))
        return CAIRN_WRONG_POSITION;
    if (node->end_token == 0 && walk->may_link && depth <= walk->built + walk->free_steps) {
        struct node *parent;
        enum cairn_status status = get_ancestors(walk, depth, &parent);
        if (status != CAIRN_OK)
            return status;
        node_link(walk->index, node, parent, end_token);
        node_unref(walk->index, parent);
    }
    if (end_token % walk->keyspace->layout->step_tokens == 0) {
        walk->spine[depth] = node;
        walk->built += depth == walk->built;
    }
    return CAIRN_OK;
}

/* A prompt's nodes mostly lie at even distances. */
static void prefetch_ancestor(const struct node *node, const struct node *child)
{
    node_prefetch(
        handle_item(node, handle_of(node) - PREFETCH_NODES * (handle_of(child) - handle_of(node))));
}

/* Finds the nodes from `built` on, last first: following a parent is cheaper than a search. Returns
 * the depth up to which each but the first is its successor's parent, and at its position. */
static uint32_t find_spine(struct chain_walk *walk)
{
    const struct layout *layout = walk->keyspace->layout;
    size_t bytes = walk->chain->hash_bytes;
    size_t stride = layout->step_tokens / layout->unit_tokens * bytes;
    uint32_t run_depth = 0;
    for (uint32_t end = walk->depth; end > walk->built;) {
        const struct node *child = end < walk->depth ? walk->spine[end] : NULL;
        struct node *node = child ? node_parent(child) : NULL;
        if (node && child->end_token == (end + 1) * layout->step_tokens &&
            node->hash_bytes == bytes &&
            memcmp(node_hash(node).data, walk->chain->hashes + end * stride - bytes, bytes) == 0) {
            prefetch_ancestor(node, child);
            walk->spine[--end] = node;
            continue;
        }
        struct slice hashes[FIND_BATCH];
        uint32_t count = end == walk->depth ? 1 : MIN(FIND_BATCH, end - walk->built);
        end -= count;
        run_depth = end + 1;
        for (uint32_t i = 0; i < count; i++)
            hashes[i] = (struct slice){walk->chain->hashes + (end + i + 1) * stride - bytes, bytes};
        if (walk->keyspace->tree.node_count > 0)
            tree_find_batch(&walk->keyspace->tree, hashes, count, &walk->spine[end]);
        else
            memset(&walk->spine[end], 0, count * sizeof(struct node *));
    }
    return run_depth;
}

uint32_t chain_depth(const struct layout *layout, const struct cairn_chain *chain,
                     uint64_t last_token)
{
    uint64_t tokens =
        MIN((uint64_t)chain->count * layout->unit_tokens, MIN(last_token, TOKENS_MAX));
    return layout->step_tokens ? (uint32_t)(tokens / layout->step_tokens) : 0;
}

uint32_t batch_depth(const struct layout *layout, const struct batch *batch)
{
    uint32_t last_token = 0;
    for (uint32_t i = 0; batch->chained && i < batch->count; i++)
        last_token = MAX(last_token, batch->entries[i].end_token);
    return last_token > 0 ? chain_depth(layout, &batch->chain, last_token) : 0;
}

static uint64_t count_free_steps(const struct index *index, const struct keyspace *keyspace,
                                 const struct cairn_chain *chain)
{
    if (!index_has_room(index, 0))
        return 0;
    uint64_t entries = MIN(index->config->entries_max - index_entries(index), UINT32_MAX);
    return OVERSHOOT_STEPS +
           entries / entries_per_node(keyspace->layout->group_count, chain->hash_bytes);
}

/* Up to `last_token`. The spine is not filled in yet. */
static void begin_walk(struct chain_walk *walk, struct index *index, struct keyspace *keyspace,
                       const struct cairn_chain *chain, bool may_link, uint64_t last_token)
{
    uint32_t depth = chain_depth(keyspace->layout, chain, last_token);
    *walk = (struct chain_walk){.index = index,
                                .keyspace = keyspace,
                                .chain = chain,
                                .spine = malloc((depth + 1) * sizeof(struct node *)),
                                .depth = depth,
                                .may_link = may_link,
                                .free_steps = count_free_steps(index, keyspace, chain)};
    if (!walk->spine)
        cut(walk, 0, CAIRN_NO_MEMORY);
}

static void match_spine(struct chain_walk *walk)
{
    if (walk->depth <= walk->built)
        return;
    uint32_t run_depth = find_spine(walk);
    const struct node *first = walk->spine[walk->built];
    if (first &&
        fits(walk, first, (walk->built + 1) * walk->keyspace->layout->step_tokens, walk->built))
        walk->built = run_depth;
    for (uint32_t i = walk->built; i < walk->depth; i++) {
        struct node *node = walk->spine[i];
        uint32_t end_token = (i + 1) * walk->keyspace->layout->step_tokens;
        enum cairn_status status = CAIRN_OK;
        if (node && fits(walk, node, end_token, i))
            walk->built += i == walk->built;
        else if (node && (status = settle(walk, node, end_token)) != CAIRN_OK)
            cut(walk, MIN(i, walk->depth), status);
    }
}

/* A linked node has all its ancestors, so only bare nodes can follow a hash that the tree lacks. */
static uint32_t depth_worth_searching(const struct chain_walk *walk)
{
    const struct keyspace *keyspace = walk->keyspace;
    uint32_t depth = keyspace->unlinked_nodes > 0 ? walk->depth : PROBE_STEPS;
    while (depth < walk->depth &&
           tree_find(&keyspace->tree, hash_at(walk, depth * keyspace->layout->step_tokens)))
        depth += PROBE_STEPS;
    return MIN(depth, walk->depth);
}

static void match_rest(struct chain_walk *walk)
{
    uint32_t depth = walk->depth;
    walk->depth = depth_worth_searching(walk);
    if (walk->depth < depth)
        memset(&walk->spine[walk->depth], 0, (depth - walk->depth) * sizeof(struct node *));
    match_spine(walk);
    if (walk->end == CAIRN_OK)
        walk->depth = depth;
}

void chain_walk_open(struct chain_walk *walk, struct index *index, struct keyspace *keyspace,
                     const struct cairn_chain *chain, bool may_link)
{
    begin_walk(walk, index, keyspace, chain, may_link, TOKENS_MAX);
    match_rest(walk);
}

struct node *chain_find_linked(const struct keyspace *keyspace, const struct cairn_chain *chain,
                               uint32_t depth)
{
    const struct layout *layout = keyspace->layout;
    if (depth > chain_depth(layout, chain, TOKENS_MAX))
        return NULL;
    uint32_t end_token = depth * layout->step_tokens;
    struct node *node =
        tree_find(&keyspace->tree, chain_hash_at(chain, layout->unit_tokens, end_token));
    return node && node->end_token == end_token ? node : NULL;
}

/* A linked node has all its ancestors, so a binary search finds the last. */
uint32_t chain_known_depth(const struct keyspace *keyspace, const struct cairn_chain *chain,
                           bool only_pinned)
{
    uint32_t known = 0;
    for (uint32_t most = chain_depth(keyspace->layout, chain, TOKENS_MAX); known < most;) {
        uint32_t middle = most - (most - known) / 2;
        struct node *node = chain_find_linked(keyspace, chain, middle);
        if (node && (!only_pinned || *node_pin_refs(node) > 0 || node->has_named_pins))
            known = middle;
        else
            most = middle - 1;
    }
    return known;
}

struct node *chain_walk_open_at_last(struct chain_walk *walk, struct index *index,
                                     struct keyspace *keyspace, const struct cairn_chain *chain,
                                     bool may_link)
{
    begin_walk(walk, index, keyspace, chain, may_link, TOKENS_MAX);
    if (walk->depth > 0)
        walk->depth = walk->built = walk->skipped = chain_known_depth(keyspace, chain, false);
    if (walk->depth == 0)
        return NULL;
    return walk->spine[walk->depth - 1] = chain_find_linked(keyspace, chain, walk->depth);
}

bool chain_walk_fill(struct chain_walk *walk, uint32_t steps)
{
    for (; walk->skipped > 1 && steps > 0; steps--) {
        uint32_t depth = --walk->skipped;
        uint32_t end_token = depth * walk->keyspace->layout->step_tokens;
        const struct node *child = walk->spine[depth];
        struct node *node = walk->spine[depth - 1] = node_parent(child);
        struct slice hash = hash_at(walk, end_token);
        if (!node || node->end_token != end_token || node->hash_bytes != hash.bytes ||
            memcmp(node_hash(node).data, hash.data, hash.bytes) != 0)
            return false;
        prefetch_ancestor(node, child);
    }
    return true;
}

struct chain_walk chain_walk_beyond(const struct chain_walk *filled)
{
    struct chain_walk walk = *filled;
    walk.depth = chain_depth(walk.keyspace->layout, walk.chain, TOKENS_MAX);
    walk.free_steps = count_free_steps(walk.index, walk.keyspace, walk.chain);
    match_rest(&walk);
    return walk;
}

/* How many of the chain's digests lie wholly within the first `depth` nodes, and the reverse. */
static uint32_t digests_within(const struct chain_walk *walk, uint32_t depth)
{
    const struct layout *layout = walk->keyspace->layout;
    return depth * layout->step_tokens / layout->unit_tokens / CHAIN_DIGEST_HASHES;
}

static uint32_t depth_within(const struct chain_walk *walk, uint32_t digest_count)
{
    const struct layout *layout = walk->keyspace->layout;
    return digest_count * CHAIN_DIGEST_HASHES * layout->unit_tokens / layout->step_tokens;
}

/* Begins the walk at the deepest node within `depth` that an equal chain has been checked up to. */
static void skip_checked_prefix(struct chain_walk *walk, const uint64_t *digests, uint32_t depth)
{
    for (uint32_t count = digests_within(walk, depth);
         count > 0 && (depth = depth_within(walk, count)) > 0; count--) {
        struct node *node = tree_find(&walk->keyspace->tree,
                                      hash_at(walk, depth * walk->keyspace->layout->step_tokens));
        const struct checked_prefix *checked = index_checked_prefix(walk->index, node);
        if (node && checked->node == node && checked->digest == digests[count - 1]) {
            walk->spine[depth - 1] = node;
            walk->built = depth;
            return;
        }
    }
}

static void note_checked_prefix(const struct chain_walk *walk, const uint64_t *digests)
{
    uint32_t count = digests_within(walk, MIN(walk->built, walk->depth));
    uint32_t depth = count > 0 ? depth_within(walk, count) : 0;
    const struct node *node = depth > walk->skipped ? walk->spine[depth - 1] : NULL;
    if (node && node->end_token != 0)
        *index_checked_prefix(walk->index, node) =
            (struct checked_prefix){.node = node, .digest = digests[count - 1]};
}

/* Covers only the part of the chain that the entries need, and returns the depth of the last. The
 * spine is not filled in yet. */
static uint32_t begin_batch_walk(struct chain_walk *walk, struct index *index,
                                 struct keyspace *keyspace, const struct batch *batch)
{
    uint32_t step = keyspace->layout->step_tokens;
    uint32_t first_token = UINT32_MAX;
    uint32_t last_token = 0;
    for (uint32_t i = 0; batch->chained && i < batch->count; i++) {
        first_token = MIN(first_token, batch->entries[i].end_token);
        last_token = MAX(last_token, batch->entries[i].end_token);
    }
    uint64_t steps_beyond = keyspace->unlinked_nodes > 0 ? STEPS_BEYOND_BATCH : 0;
    begin_walk(walk, index, keyspace, &batch->chain, !batch->links_nothing,
               last_token + steps_beyond * step);
    if (walk->depth == 0)
        return 0;
    if (batch->chain_digests)
        skip_checked_prefix(walk, batch->chain_digests, MIN(walk->depth, first_token / step));
    walk->skipped = walk->built;
    return MIN(walk->depth, last_token / step);
}

static void close_batch_walk(struct chain_walk *walk, const struct batch *batch)
{
    if (batch->chain_digests)
        note_checked_prefix(walk, batch->chain_digests);
    chain_walk_close(walk);
}

struct node *batch_extend_prefix(struct index *index, struct keyspace *keyspace,
                                 const struct batch *batch, const struct node *reached,
                                 uint32_t steps)
{
    struct chain_walk walk;
    struct node *node = NULL;
    uint32_t step = keyspace->layout->step_tokens;
    uint32_t last_depth = begin_batch_walk(&walk, index, keyspace, batch);
    uint32_t depth = MAX(walk.built, reached ? reached->end_token / step : 0) + steps;
    if (walk.may_link && walk.free_steps > 0 && depth + batch->count < last_depth) {
        walk.depth = depth;
        match_spine(&walk);
        chain_walk_get(&walk, depth * step, true, &node);
    }
    close_batch_walk(&walk, batch);
    return node;
}

void chain_walk_close(struct chain_walk *walk)
{
    free(walk->spine);
}

enum cairn_status chain_walk_get(struct chain_walk *walk, uint32_t end_token, bool create,
                                 struct node **found)
{
    uint32_t step = walk->keyspace->layout->step_tokens;
    bool on_spine = end_token % step == 0;
    *found = NULL;
    if (end_token / step > walk->depth || !walk->spine)
        return walk->end;
    if (on_spine && walk->spine[end_token / step - 1]) {
        *found = walk->spine[end_token / step - 1];
        node_ref(*found);
        return CAIRN_OK;
    }
    struct slice hash = hash_at(walk, end_token);
    if (!create && (on_spine || !tree_find(&walk->keyspace->tree, hash)))
        return CAIRN_MISS;
    struct node *node = node_get(walk->index, walk->keyspace, hash);
    enum cairn_status status = node ? settle(walk, node, end_token) : CAIRN_NO_MEMORY;
    if (status == CAIRN_OK)
        *found = node;
    else
        node_unref(walk->index, node);
    return status;
}

struct node *chain_walk_node_at(struct chain_walk *walk, uint32_t end_token)
{
    uint32_t step = walk->keyspace->layout->step_tokens;
    if (end_token % step == 0)
        return end_token / step <= walk->depth ? walk->spine[end_token / step - 1] : NULL;
    struct node *node;
    if (chain_walk_get(walk, end_token, false, &node) == CAIRN_OK)
        node_unref(walk->index, node);
    return node;
}

bool chain_walk_is_whole(struct chain_walk *walk, uint32_t group, uint32_t end_token)
{
    /* After a restart with less RAM, the disk may have objects that no get can deliver. */
    if (walk->keyspace->largest_bytes[group] > walk->index->config->pool_bytes)
        return false;
    const struct node *node = chain_walk_node_at(walk, end_token);
    return node && node_has_whole_group(walk->index, node, group);
}

static bool is_whole(void *walk, uint32_t group, uint32_t end_token)
{
    return chain_walk_is_whole(walk, group, end_token);
}

struct coverage chain_walk_coverage(struct chain_walk *walk)
{
    const struct layout *layout = walk->keyspace->layout;
    return (struct coverage){.layout = layout,
                             .groups = walk->keyspace->groups.all,
                             .chain_tokens = chain_tokens(walk->chain, layout->unit_tokens),
                             .present = is_whole,
                             .context = walk};
}

void results_refuse(struct batch_results *results, const struct batch *batch, uint32_t index,
                    enum cairn_status status, const struct error *reason)
{
    results->statuses[index] = (uint8_t)status;
    if (results->reason.text[0] != '\0')
        return;
    results->reason = *reason;
    batch_name_entry(batch, &batch->entries[index], &results->reason);
}

static enum cairn_status check_size(const struct keyspace *keyspace,
                                    const struct batch_entry *entry, bool create,
                                    struct error *reason)
{
    const struct group *group = &keyspace->layout->groups[entry->group];
    if (entry->packed_bytes > 0 && (!group->is_packed || entry->packed_bytes >= entry->bytes))
        return FAIL(reason, CAIRN_WRONG_SIZE,
                    "a packed object needs a packed group, and fewer bytes than a plain one");
    if (group->need.form == NEED_NOTHING)
        return CAIRN_OK;
    uint64_t bytes = keyspace->sizes[layout_slot(keyspace->layout, entry->group, entry->shard)];
    if (bytes == SIZE_UNDECLARED && create)
        return FAIL(reason, CAIRN_UNDECLARED, "%s", cairn_status_text(CAIRN_UNDECLARED));
    if (bytes == 0)
        return FAIL(reason, CAIRN_WRONG_SIZE, "the shard was declared to have no objects");
    if (bytes != SIZE_UNDECLARED && bytes != entry->bytes)
        return FAIL(reason, CAIRN_WRONG_SIZE,
                    "the buffer has %" PRIu64 " bytes, but the layout's objects have %" PRIu64,
                    entry->bytes, bytes);
    return CAIRN_OK;
}

static enum cairn_status get_by_hash(struct index *index, struct keyspace *keyspace,
                                     struct slice hash, bool create, struct node **node)
{
    if (create) {
        *node = node_get(index, keyspace, hash);
        return *node ? CAIRN_OK : CAIRN_NO_MEMORY;
    }
    if (!(*node = tree_find(&keyspace->tree, hash)))
        return CAIRN_MISS;
    node_ref(*node);
    return CAIRN_OK;
}

static enum cairn_status get_entry(struct chain_walk *walk, const struct batch *batch,
                                   const struct batch_entry *entry, bool create, struct node **node,
                                   struct error *reason)
{
    enum cairn_status status =
        batch->chained ? chain_walk_get(walk, entry->end_token, create, node)
                       : get_by_hash(walk->index, walk->keyspace, entry->hash, create, node);
    if (status == CAIRN_WRONG_POSITION)
        error_set(reason, "the chain contradicts the prefix tree: one of its hashes up to here is "
                          "known at another token or after another hash");
    else if (status == CAIRN_NO_MEMORY)
        error_set(reason, "the server is out of memory");
    return status;
}

struct node **batch_resolve(struct index *index, struct keyspace *keyspace,
                            const struct batch *batch, bool sized, bool create,
                            struct batch_results *results)
{
    struct node **nodes = calloc(batch->count + 1, sizeof(struct node *));
    if (!nodes) {
        memset(results->statuses, CAIRN_NO_MEMORY, batch->count);
        return NULL;
    }
    struct chain_walk walk;
    begin_batch_walk(&walk, index, keyspace, batch);
    match_spine(&walk);
    for (uint32_t i = 0; i < batch->count; i++) {
        const struct batch_entry *entry = &batch->entries[i];
        struct error reason;
        enum cairn_status status = batch_check_entry(keyspace->layout, batch, entry, &reason);
        if (status == CAIRN_OK && sized)
            status = check_size(keyspace, entry, create, &reason);
        /* A boundary's groups and shards mostly come together. */
        if (status == CAIRN_OK && i > 0 && nodes[i - 1] && entries_share_boundary(entry, entry - 1))
            node_ref(nodes[i] = nodes[i - 1]);
        else if (status == CAIRN_OK)
            status = get_entry(&walk, batch, entry, create, &nodes[i], &reason);
        results->statuses[i] = (uint8_t)status;
        if (status != CAIRN_OK && status != CAIRN_MISS)
            results_refuse(results, batch, i, status, &reason);
    }
    close_batch_walk(&walk, batch);
    return nodes;
}
