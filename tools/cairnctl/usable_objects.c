/*
 * Runs the hit rule of keys/hit.c on the prompt that ends at each boundary, and marks what the hit
 * needs. A walk in depth-first order lets each search go on from that of the boundary's parent.
 *
 * A tail hangs off the boundary before it, and the tree does not know which of that boundary's
 * other children continue it. So each prompt is searched twice: with no tail but its own, and with
 * every tail that might be on it. The real hit lies between the two. Where they differ, the objects
 * that it might need are marked as possible, and not as usable.
 */
#include "tools/cairnctl/usable_objects.h"

#include "base/hashmap.h"
#include "keys/hit.h"

/* All tails of one parent that end at one token, as if they were one boundary. */
struct merged_tails {
    uint64_t position; /* from tail_position() */
    struct boundary boundary;
    UT_hash_handle hh;
};

/* A boundary to visit, with the state of the searches at its parent. */
struct prompt_search {
    uint32_t index;
    uint32_t depth;
    uint32_t searched_tokens;
    uint32_t marked_tokens; /* the last hit whose needs are all marked as usable */
    struct hit least;       /* without the tails of others */
    struct hit most;        /* with them */
};

struct usable_walk {
    struct tree_copy *tree;
    const struct layout_reader *reader;
    struct merged_tails *tails;
    VECTOR(struct boundary *) prompt; /* from a root down to the boundary at hand */
    bool sees_all_tails;
};

static uint64_t tail_position(uint32_t parent, uint32_t end_token)
{
    return (uint64_t)parent << 32 | end_token;
}

static struct merged_tails *find_tails(const struct usable_walk *walk, uint32_t parent,
                                       uint32_t end_token)
{
    struct merged_tails *found;
    uint64_t position = tail_position(parent, end_token);
    HASH_FIND(hh, walk->tails, &position, sizeof position, found);
    return found;
}

static bool merge_tails(struct usable_walk *walk)
{
    VECTOR_FOREACH (one, &walk->tree->boundaries) {
        if (one->end_token % walk->reader->layout->step_tokens == 0)
            continue;
        struct merged_tails *tails = find_tails(walk, one->parent, one->end_token);
        if (!tails) {
            if (!(tails = calloc(1, sizeof *tails)))
                return false;
            tails->position = tail_position(one->parent, one->end_token);
            HASH_ADD(hh, walk->tails, position, sizeof tails->position, tails);
            if (!HASH_WAS_ADDED(tails->hh)) {
                free(tails);
                return false;
            }
        }
        tails->boundary.whole_groups |= one->whole_groups;
    }
    return true;
}

/* The prompt's boundary at this token, if it has all shards of the group. Otherwise NULL. */
static struct boundary *holder_of(const struct usable_walk *walk, uint32_t group,
                                  uint32_t end_token)
{
    uint32_t step = walk->reader->layout->step_tokens;
    /* The root is not the prompt's first boundary if the record of its parent was lost. */
    size_t depth = (size_t)((end_token - 1) / step) - (walk->prompt.items[0]->end_token - 1) / step;
    struct boundary *one = depth < walk->prompt.count ? walk->prompt.items[depth] : NULL;
    if (one && one->end_token != end_token) {
        bool may_be_on_prompt = walk->sees_all_tails && end_token < one->end_token;
        struct merged_tails *tails =
            may_be_on_prompt ? find_tails(walk, one->parent, end_token) : NULL;
        one = tails ? &tails->boundary : NULL;
    }
    return one && one->whole_groups & group_bit(group) ? one : NULL;
}

static bool is_present(void *walk, uint32_t group, uint32_t end_token)
{
    return holder_of(walk, group, end_token) != NULL;
}

/* As possible while the walk sees all tails, and otherwise as usable too. Returns whether the
 * objects had that mark already. */
static bool mark(const struct usable_walk *walk, uint32_t group, uint32_t end_token)
{
    struct boundary *one = holder_of(walk, group, end_token);
    if (!one)
        return false;
    uint64_t *marks = walk->sees_all_tails ? &one->possible_groups : &one->usable_groups;
    bool was_marked = *marks & group_bit(group);
    *marks |= group_bit(group);
    one->possible_groups |= group_bit(group);
    return was_marked;
}

/* Marks the blocks that end after `after_token`, up to the one that covers `tokens`. */
static void mark_blocks(const struct usable_walk *walk, uint32_t index, uint32_t after_token,
                        uint32_t tokens)
{
    const struct group *group = &walk->reader->layout->groups[index];
    for (uint32_t end = (uint32_t)round_up(tokens, group->block_tokens); end > after_token;
         end -= group->block_tokens) {
        /* A prefix is always marked from its start. */
        if (mark(walk, index, end) && group->need.form == NEED_PREFIX)
            break;
    }
}

static void mark_usable(const struct usable_walk *walk, const struct prompt_search *search,
                        uint32_t index)
{
    const struct group *group = &walk->reader->layout->groups[index];
    uint32_t tokens = search->least.tokens, reach = search->least.reach[index];
    bool is_exact = tokens == search->most.tokens;
    uint32_t last = tokens + (is_exact ? group->need.lookahead_tokens : 0);
    if (group->need.form == NEED_PREFIX) {
        /* A longer hit would need these blocks too. */
        mark_blocks(walk, index, 0, last);
        if (is_exact && reach == search->most.reach[index] &&
            reach < round_up(last, group->block_tokens))
            mark(walk, index, reach);
    } else if (is_exact && group->need.form == NEED_SPAN) {
        mark_blocks(walk, index, MAX(hit_span_start(group, tokens), search->marked_tokens), last);
    } else if (is_exact) {
        mark(walk, index, tokens);
    }
}

static void mark_usable_hit(const struct usable_walk *walk, struct prompt_search *search)
{
    uint32_t tokens = search->least.tokens;
    for (uint64_t groups = walk->reader->hit_groups; groups != 0; groups &= groups - 1)
        mark_usable(walk, search, (uint32_t)__builtin_ctzll(groups));
    if (tokens == search->most.tokens)
        search->marked_tokens = tokens;
    struct boundary **prompt = walk->prompt.items;
    for (size_t i = walk->prompt.count; i-- > 0 && prompt[i]->end_token >= tokens;)
        prompt[i]->resumes |= prompt[i]->end_token == tokens;
}

/* For every hit from `first` up to the longest that the prompt may have. */
static void mark_possible(const struct usable_walk *walk, const struct hit *most, uint32_t first,
                          uint32_t index)
{
    const struct layout *layout = walk->reader->layout;
    const struct group *group = &layout->groups[index];
    uint32_t last = most->tokens + group->need.lookahead_tokens;
    if (group->need.form != NEED_SNAPSHOT)
        mark_blocks(walk, index, hit_span_start(group, first), last);
    if (group->need.form == NEED_SNAPSHOT) {
        for (uint32_t end = first; end <= last; end += layout->align_tokens)
            mark(walk, index, end);
    } else if (group->need.form == NEED_PREFIX) {
        uint64_t last_tail = MIN(most->reach[index], round_up(last, group->block_tokens));
        for (uint32_t end = first; end <= last_tail; end += layout->unit_tokens)
            mark(walk, index, end);
    }
}

static void search_prompt(struct usable_walk *walk, struct prompt_search *search)
{
    const struct layout *layout = walk->reader->layout;
    struct coverage coverage = {.layout = layout,
                                .groups = walk->reader->hit_groups,
                                .chain_tokens = walk->prompt.items[search->depth]->end_token,
                                .present = is_present,
                                .context = walk};
    uint32_t settled = hit_settled_tokens(layout, search->searched_tokens);
    walk->sees_all_tails = true;
    hit_extend(&coverage, settled, &search->most);
    walk->sees_all_tails = false;
    hit_extend(&coverage, settled, &search->least);
    search->searched_tokens = coverage.chain_tokens;

    uint32_t tokens = search->least.tokens;
    bool is_in_doubt = search->most.tokens > settled &&
                       memcmp(&search->least, &search->most, sizeof search->most) != 0;
    if (tokens > settled)
        mark_usable_hit(walk, search);
    walk->sees_all_tails = true;
    uint32_t first = MAX(tokens, (uint32_t)round_up(settled + 1, layout->align_tokens));
    for (uint64_t groups = coverage.groups; is_in_doubt && groups != 0; groups &= groups - 1)
        mark_possible(walk, &search->most, first, (uint32_t)__builtin_ctzll(groups));
}

static bool search_all_prompts(struct usable_walk *walk)
{
    VECTOR(struct prompt_search) pending = {0};
    if (walk->tree->first_root != NO_BOUNDARY)
        VECTOR_PUSH(&pending, (struct prompt_search){.index = walk->tree->first_root});
    while (pending.count > 0) {
        struct prompt_search search = pending.items[--pending.count];
        struct boundary *one = &walk->tree->boundaries.items[search.index];
        if ((search.index = one->next_sibling) != NO_BOUNDARY)
            VECTOR_PUSH(&pending, search);
        walk->prompt.count = search.depth;
        if (!VECTOR_PUSH(&walk->prompt, one))
            break;
        search_prompt(walk, &search);
        search.depth++;
        if ((search.index = one->first_child) != NO_BOUNDARY)
            VECTOR_PUSH(&pending, search);
    }
    bool is_done = !pending.failed && !walk->prompt.failed;
    VECTOR_FREE(&pending);
    VECTOR_FREE(&walk->prompt);
    return is_done;
}

enum cairn_status usable_objects_load(struct invocation *run, const struct layout_reader *reader,
                                      struct tree_copy *tree)
{
    enum cairn_status status = tree_copy_load(run, reader, tree);
    if (status != CAIRN_OK || reader->hit_groups == 0)
        return status;
    struct usable_walk walk = {.tree = tree, .reader = reader};
    bool is_done = merge_tails(&walk) && search_all_prompts(&walk);
    uint64_t snapshots = reader->snapshot_groups;
    VECTOR_FOREACH (one, &tree->boundaries) {
        const struct merged_tails *tails = find_tails(&walk, one->parent, one->end_token);
        one->possible_groups |= tails ? tails->boundary.possible_groups & one->whole_groups : 0;
        one->resumes |= snapshots != 0 && (one->possible_groups & snapshots) == snapshots;
    }
    HASH_FREE_ALL(hh, walk.tails, free);
    return is_done ? CAIRN_OK : FAIL_NO_MEMORY(&run->error);
}
