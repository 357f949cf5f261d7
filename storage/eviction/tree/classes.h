/*
 * The kinds of node whose demand is learned apart:
 *
 *   end     the last boundary of a prompt; by its history, its branch's length and how much was new
 *   passed  an end that one longer prompt has continued, on the spine or as a tail beside it
 *   fork    where prompts part, or end inside another; by how often, in powers of two
 *   inner   any other resume point; by its level, its place in the branch and the branch's turn
 */
#ifndef CAIRN_STORAGE_EVICTION_TREE_CLASSES_H
#define CAIRN_STORAGE_EVICTION_TREE_CLASSES_H

#include "base/macros.h"

#include <stdbool.h>

#define TURNS 5U
#define LENGTHS 4U
#define GROWTHS 3U
#define FORK_LEVELS 8U
#define INNER_LEVELS 8U

enum inner_position { INNER_IN_BRANCH, INNER_BEFORE_END, INNER_IN_HEAD, INNER_POSITIONS };

/* Node records keep these numbers. */
enum {
    CLASS_NONE = 0,
    CLASS_END = 1,
    CLASS_PASSED = CLASS_END + TURNS * LENGTHS * GROWTHS,
    CLASS_FORK = CLASS_PASSED + 1,
    CLASS_INNER = CLASS_FORK + FORK_LEVELS,
    CLASS_COUNT = CLASS_INNER + 2 * INNER_POSITIONS * INNER_LEVELS,
};

_Static_assert(CLASS_PASSED == 61 && CLASS_INNER == 70 && CLASS_COUNT <= 128,
               "the stored numbers stay, and fit their bit fields");

static inline bool class_is_end(unsigned class_id)
{
    return class_id >= CLASS_END && class_id < CLASS_PASSED;
}

static inline bool class_is_fork(unsigned class_id)
{
    return class_id >= CLASS_FORK && class_id < CLASS_INNER;
}

static inline bool class_is_inner(unsigned class_id)
{
    return class_id >= CLASS_INNER;
}

/* An end, a passed end or a fork. */
static inline bool class_is_anchor(unsigned class_id)
{
    return class_id != CLASS_NONE && !class_is_inner(class_id);
}

/* What is known of the requests before a prompt. All zeros for a new conversation. */
struct prompt_history {
    unsigned turn;       /* how many requests the prompt has continued */
    bool had_long_pause; /* since the last of them */
};

/* From the second turn on, the pause takes the place of the length's lowest bit. */
static inline unsigned end_class(struct prompt_history history, uint32_t branch_steps,
                                 uint32_t new_steps)
{
    unsigned length = (branch_steps >= 4) + (branch_steps >= 16) + (branch_steps >= 64);
    unsigned growth = 0;
    if (history.turn > 0) {
        length = length / 2 * 2 + history.had_long_pause;
        growth = (new_steps >= 2) + (new_steps >= 7);
    }
    return CLASS_END + (MIN(history.turn, TURNS - 1) * LENGTHS + length) * GROWTHS + growth;
}

/* How many requests the prompt has continued. 0 for any class but an end's. */
static inline unsigned class_turn(unsigned class_id)
{
    return class_is_end(class_id) ? (class_id - CLASS_END) / (LENGTHS * GROWTHS) : 0;
}

static inline struct prompt_history class_history(unsigned class_id)
{
    unsigned turn = class_turn(class_id);
    return (struct prompt_history){
        .turn = turn, .had_long_pause = turn > 0 && (class_id - CLASS_END) / GROWTHS % 2 != 0};
}

static inline unsigned inner_class(unsigned level, enum inner_position position, bool is_continued)
{
    return CLASS_INNER + (is_continued * INNER_POSITIONS + position) * INNER_LEVELS +
           MIN(level, INNER_LEVELS - 1);
}

#endif
