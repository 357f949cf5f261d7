/*
 * The tree policy's state, which only the files of this folder see (docs/eviction.md).
 *
 * Time is counted in *ticks*: objects got or put. A tier's *inflow* counts the bytes that have
 * entered it. Neither knows of seconds, so a replay at any speed evicts the same.
 */
#ifndef CAIRN_STORAGE_EVICTION_TREE_INTERNAL_H
#define CAIRN_STORAGE_EVICTION_TREE_INTERNAL_H

#include "keys/hit.h"
#include "storage/eviction/tree/classes.h"
#include "storage/eviction/tree/ghosts.h"
#include "storage/eviction/tree/reuse_model.h"
#include "storage/index/objects.h"

/* Layouts learn apart, but share these in turn when there are more. */
#define BANKS 4

/* A walk towards the root that only refines the policy's estimates ends after so many nodes. */
#define ANCESTORS_MAX 1024

/* Where the last resort goes on. */
struct tier_scan {
    size_t candidate;
    struct node *ancestor; /* above that candidate, or NULL; cleared when it is freed */
};

enum side { SIDE_BEFORE, SIDE_AFTER, SIDES };

/* The search beside the disk's last sampled victim. All zeros finds nothing. */
struct neighbours {
    struct neighbour_cursor {
        size_t slot;   /* of the next candidate, as in a policy_entry; 0: this side has ended */
        uint64_t page; /* of the last victim on this side */
    } sides[SIDES];
    float rank_max;
    uint32_t age_min;
};

struct tier_ranking {
    /* Its leaves, its forks, and the nodes whose resume state can go on its own. Every
     * other linked node in the tier lies above exactly one of those, before the next. */
    VECTOR(handle_t) candidates;
    struct tier_scan scans[PRESSURES][2]; /* of the candidates alone, and with their ancestors */
    struct handle_list bare;              /* least recently used first */
    uint64_t bytes;
    uint64_t inflow_bytes;
    unsigned stamp_shift; /* so that a stamp's 32 bits span many times the tier */
};

struct ranking {
    struct policy policy;
    struct index *index;
    uint64_t now;
    uint64_t pending_ticks; /* of the current request; all its uses happen at one time */
    uint32_t deepest_token; /* of the current request */
    uint64_t random;
    struct reuse_model *banks[BANKS];
    struct ghosts ghosts;
    struct tier_ranking tiers[TIER_COUNT];
    struct neighbours neighbours;
    struct handle_list fresh;   /* in their grace period, oldest first */
    struct handle_list useless; /* found to be of no use to any hit */
    uint64_t round;             /* of grace */
    uint64_t bytes_in_round;
    uint64_t round_bytes;
    uint32_t grace_visits;          /* spent in the current request on ending grace periods */
    VECTOR(struct node *) ancestry; /* scratch */
};

static inline unsigned tier_bit(enum tier tier)
{
    return 1U << tier;
}

static inline unsigned bank_of(const struct node *node)
{
    return node_keyspace(node)->info.id % BANKS;
}

static inline struct reuse_model *model_of(const struct ranking *ranking, const struct node *node)
{
    return ranking->banks[bank_of(node)];
}

static inline uint32_t age_of(const struct ranking *ranking, uint32_t time)
{
    return (uint32_t)ranking->now - time;
}

/* A damaged record can leave a linked node below a bare one. */
static inline struct node *linked_parent(const struct node *node)
{
    struct node *parent = node_parent(node);
    return parent && parent->end_token != 0 ? parent : NULL;
}

/* For a loop up the prefix: the parent, or NULL once `*left` nodes have been visited. */
static inline struct node *next_ancestor(const struct node *node, uint32_t *left)
{
    return --*left > 0 ? linked_parent(node) : NULL;
}

static inline bool node_is_leaf(const struct node *node)
{
    return node->children[TIER_RAM] == 0 && node->children[TIER_DISK] == 0;
}

/* Whether a hit can end at a tail. */
static inline bool layout_resumes_at_tails(const struct layout *layout)
{
    return layout->align_tokens % layout->step_tokens != 0;
}

static inline bool node_is_tail(const struct node *node)
{
    return node->end_token % node_keyspace(node)->layout->step_tokens != 0;
}

static inline bool node_has_several_children(const struct node *node)
{
    return node->children[TIER_RAM] > 1 || node->children[TIER_DISK] > 1;
}

/* The same numbers in every run. */
static inline uint32_t next_random(struct ranking *ranking)
{
    ranking->random = ranking->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(ranking->random >> 32);
}

/* resume_points.c: what a linked node is good for. */
/* After its sizes have changed. */
void prefix_costs_update(struct keyspace *keyspace);
/* Trailing zeros of its position: dropping the lowest levels first thins a run evenly. */
unsigned node_level(const struct node *node);
/* Whether all shards of those groups that have an object at this position are there. */
bool node_is_whole(const struct node *node, uint64_t groups);
/* The end beside this tail that a lookahead makes resume from it, or NULL. */
const struct node *node_end_served(const struct node *node);
/* Whether a hit can end here, or needs this node for its lookahead, given the attention above. */
bool node_ends_a_hit(const struct node *node, bool checks_window);
/* Where the first attention block on the prefix that is not whole ends, or UINT32_MAX. It looks
 * at ANCESTORS_MAX nodes. */
uint32_t node_first_hole(const struct node *leaf);
bool node_has_broken_snapshot(const struct node *node);

/* candidates.c: which nodes are in a tier, and which of those are candidates. */
void candidates_enter(struct ranking *ranking, struct object *object, enum tier tier);
void candidates_leave(struct ranking *ranking, struct object *object, enum tier tier);
void candidates_link(struct ranking *ranking, struct node *node);
/* After a change to a linked node's flags. */
void candidates_refresh(struct ranking *ranking, struct node *node);
void candidates_use_bare(struct ranking *ranking, struct node *node);
/* In stamps. */
uint32_t candidates_bare_age(const struct ranking *ranking, const struct node *node,
                             enum tier tier);
/* Whether plain LRU would have evicted the bare node from the tier by now. */
bool candidates_is_overdue(const struct ranking *ranking, const struct node *node, enum tier tier);

static inline size_t candidate_count(const struct tier_ranking *tier)
{
    return tier->candidates.count;
}

static inline struct node *candidate_at(const struct ranking *ranking, enum tier tier, size_t index)
{
    return handle_item(ranking->index->arena, ranking->tiers[tier].candidates.items[index]);
}

/* grace.c */
/* Spares the node and its ancestors for a while, and then checks that they make a hit. */
void grace_begin(struct ranking *ranking, struct node *node);
/* For each object that enters RAM. */
void grace_advance(struct ranking *ranking, const struct object *object);
/* Lists the node to be evicted first, unless it is listed already. */
void grace_mark_useless(struct ranking *ranking, struct node *node);
void grace_skip_useless(struct ranking *ranking, struct node *node);
void grace_unlist(struct ranking *ranking, struct node *node);

/* chain_update.c: what a request leaves on its prefix. */
/* The node departs from its class, and arrives in the new one. Either may be CLASS_NONE. */
void chain_update_reclass(struct ranking *ranking, struct node *node, unsigned class_id,
                          bool was_wanted);
/* Makes the node the end of a request. */
void chain_update_end(struct ranking *ranking, struct node *end, struct prompt_history history,
                      uint32_t new_steps);
/* Renews the ages of the node and its ancestors, up to one that is at most `fresh_ticks` old. */
void chain_update_renew(struct ranking *ranking, struct node *node, uint64_t fresh_ticks);
/* Describes a recovered leaf's prefix, as far up as no other leaf has. */
void chain_update_recovered(struct ranking *ranking, struct node *leaf);
/* Gives a node that has just got resume state the class of an inner point, if it has none. */
void chain_update_state(struct ranking *ranking, struct node *node);

/* request_tracking.c: tells from uses where requests resume and grow. */
void request_tracking_use(struct ranking *ranking, const struct use *use);
void request_tracking_forget(struct ranking *ranking, struct node *node);

/* score.c: expected tokens saved a tick for each byte, as a multiple of the layout's usual. */
float score_branch(const struct ranking *ranking, const struct node *leaf);
float score_passed_tail(const struct ranking *ranking, const struct node *tail);
float score_state(const struct ranking *ranking, const struct node *node, bool is_snapshot);

/* neighbours.c: the branches whose disk pages lie beside a victim's. */
/* Before the victim goes. */
struct neighbours neighbours_of(const struct ranking *ranking, const struct node *victim,
                                float rank);
/* The next leaf that is adjacent and old enough, or NULL. The caller checks its rank. */
struct node *neighbours_next(struct ranking *ranking, enum side which);

/* victims.c */
bool victims_evict(struct ranking *ranking, enum tier tier, struct eviction_goal *goal);
/* Before the node is freed. */
void victims_forget(struct ranking *ranking, const struct node *node);

#endif
