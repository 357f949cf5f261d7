/*
 * A request's chain, matched against the tree. Opening it can link the bare nodes it names.
 * It holds no references, so nothing may be evicted or deleted while it is open.
 */
#ifndef CAIRN_STORAGE_INDEX_CHAIN_WALK_H
#define CAIRN_STORAGE_INDEX_CHAIN_WALK_H

#include "keys/hit.h"
#include "storage/index/index.h"
#include "storage/types/requests.h"

struct chain_walk {
    struct index *index;
    struct keyspace *keyspace;
    const struct cairn_chain *chain;
    struct node **spine;   /* spine[i] ends at (i + 1) * step_tokens, or is NULL */
    uint32_t depth;        /* of the spine, up to the first contradiction */
    uint32_t skipped;      /* the spine is filled in from the last of so many nodes */
    uint32_t built;        /* the nodes before this one all exist */
    enum cairn_status end; /* what lies beyond `depth` */
    bool may_link;
    uint64_t free_steps; /* how many missing ancestors the index has room for */
};

/* A link is permanent, so a chain that may be a guess, or a reader's, comes without `may_link`. */
void chain_walk_open(struct chain_walk *walk, struct index *index, struct keyspace *keyspace,
                     const struct cairn_chain *chain, bool may_link);
void chain_walk_close(struct chain_walk *walk);

/* The steps of the chain up to `last_token`, and up to a batch's last entry. A batch without a
 * chain has none. */
uint32_t chain_depth(const struct layout *layout, const struct cairn_chain *chain,
                     uint64_t last_token);
uint32_t batch_depth(const struct layout *layout, const struct batch *batch);
/* How many of the chain's steps the tree has, or has on the way to a pin. */
uint32_t chain_known_depth(const struct keyspace *keyspace, const struct cairn_chain *chain,
                           bool only_pinned);
/* The node that the chain names after so many steps, if the tree has it at that token. */
struct node *chain_find_linked(const struct keyspace *keyspace, const struct cairn_chain *chain,
                               uint32_t depth);
/*
 * For a walk that lasts several turns. It ends at the chain's last linked node, which is returned,
 * or NULL. The caller's reference to that node keeps the whole spine alive.
 */
struct node *chain_walk_open_at_last(struct chain_walk *walk, struct index *index,
                                     struct keyspace *keyspace, const struct cairn_chain *chain,
                                     bool may_link);
/* Fills its spine in upwards, until `skipped` is 1. False if the chain contradicts the tree. */
bool chain_walk_fill(struct chain_walk *walk, uint32_t steps);
/* What chain_walk_open() would give. It borrows the spine for this turn, and is not closed. */
struct chain_walk chain_walk_beyond(const struct chain_walk *filled);

/*
 * The node at a multiple of the unit within the chain, with a reference taken. Without `create`
 * it may be CAIRN_MISS. CAIRN_WRONG_POSITION if the tree has one of the chain's hashes elsewhere.
 */
enum cairn_status chain_walk_get(struct chain_walk *walk, uint32_t end_token, bool create,
                                 struct node **node);

/* The node at the token, or NULL. Something else keeps it alive while the walk is open. */
struct node *chain_walk_node_at(struct chain_walk *walk, uint32_t end_token);
/* Whether every shard of the group has its object there. */
bool chain_walk_is_whole(struct chain_walk *walk, uint32_t group, uint32_t end_token);
/* For the hit rule. */
struct coverage chain_walk_coverage(struct chain_walk *walk);

/* Gets the node of each entry of the batch as above, or NULL, and gives each its status.
 * `sized` also checks the entries' sizes. The array is for free(); NULL without memory. */
struct node **batch_resolve(struct index *index, struct keyspace *keyspace,
                            const struct batch *batch, bool sized, bool create,
                            struct batch_results *results);
/*
 * For a put whose entries lie far below what the tree has, so that batch_resolve() need not create
 * all their ancestors at once. Returns the node `steps` below `reached`, which is the last result
 * or NULL, with a reference taken. NULL once the entries are near, or if the chain cannot be
 * linked.
 */
struct node *batch_extend_prefix(struct index *index, struct keyspace *keyspace,
                                 const struct batch *batch, const struct node *reached,
                                 uint32_t steps);
/* Gives the entry its status, and the batch the reason if it has none yet. */
void results_refuse(struct batch_results *results, const struct batch *batch, uint32_t index,
                    enum cairn_status status, const struct error *reason);

/* The object of an entry, given the node that batch_resolve() found for it. Either may be NULL. */
static inline struct object *batch_entry_object(const struct keyspace *keyspace,
                                                const struct batch_entry *entry,
                                                const struct node *node)
{
    return node ? node_find_object(node, layout_slot(keyspace->layout, entry->group, entry->shard))
                : NULL;
}

#endif
