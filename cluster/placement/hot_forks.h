/*
 * Hot forks: the boundaries at which many prompts part, such as the end of a system prompt. All
 * those prompts have the same anchors up to there, so each hot fork gives them further candidates
 * (docs/placement.md). Servers find the hot forks, and clients carry them to the other servers.
 */
#ifndef CAIRN_CLUSTER_PLACEMENT_HOT_FORKS_H
#define CAIRN_CLUSTER_PLACEMENT_HOT_FORKS_H

#include "base/vector.h"
#include "keys/chain.h"
#include "keys/hit.h"

#define HOT_FORK_BRANCHES 8
#define CHAIN_FORKS_MAX 4
#define FORK_TABLE_ENTRIES_MAX 1024

/* The deepest hot forks of one chain, as falling token positions. */
struct hot_forks {
    uint32_t count;
    uint32_t tokens[CHAIN_FORKS_MAX];
};

/* Adds those of `more`, and keeps the deepest. Returns whether that changed anything. */
bool hot_forks_merge(struct hot_forks *forks, const struct hot_forks *more);

/* The bytes that are sent. They borrow from the forks. */
static inline struct slice hot_forks_bytes(const struct hot_forks *forks)
{
    return (struct slice){(const uint8_t *)forks->tokens, forks->count * sizeof *forks->tokens};
}

/* False unless the bytes are a few positions of the chain at which a prompt can fork. */
bool hot_forks_parse(struct hot_forks *forks, struct slice bytes, const struct layout *layout,
                     const struct cairn_chain *chain);

/* The hot forks that a client knows, or a server for one tenant. All zeros is an empty table. A
 * full table, or one without memory, replaces its least recently used entry. */
struct fork_table {
    VECTOR(struct fork_entry {
        uint64_t layout;
        uint64_t key;
        uint64_t last_use;
        uint32_t token;
    })
    entries;
    uint64_t use_count;
};

void fork_table_clear(struct fork_table *table);
void fork_table_add(struct fork_table *table, const struct layout *layout,
                    const struct cairn_chain *chain, const struct hot_forks *forks);
/* Those on the chain, which counts as their use. */
struct hot_forks fork_table_find(struct fork_table *table, const struct layout *layout,
                                 const struct cairn_chain *chain);

/* The hot fork, if any, at which a chain leaves a server's tree. */
struct hot_forks hot_forks_detect(const struct known_prefix *known_prefix);

#endif
