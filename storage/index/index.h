/*
 * The index: all tenants, keyspaces and nodes, with their totals. This file has the life of nodes,
 * and objects.h that of objects. The index does no I/O, and knows the layers above it only as a
 * `policy` and two observers. Store thread only.
 */
#ifndef CAIRN_STORAGE_INDEX_INDEX_H
#define CAIRN_STORAGE_INDEX_INDEX_H

#include "storage/index/keyspaces.h"
#include "storage/index/removal_log.h"
#include "storage/types/config.h"
#include "storage/types/stats.h"

/* Hears of changes that make the record of a node out of date. */
struct node_observer {
    /* The node was linked, or its turn in `unfreed` has come. */
    void (*changed)(struct node_observer *observer, struct node *node);
    void (*used)(struct node_observer *observer, const struct node *node);
};

/* Hears of each object that is about to leave the index. */
struct removal_observer {
    void (*removing)(struct removal_observer *observer, const struct node *node, uint32_t group);
};

/* A chain with this digest (keys/chain.h) names exactly the node's ancestors. That stays true until
 * the node is freed, since a link is permanent. */
struct checked_prefix {
    const struct node *node;
    uint64_t digest;
};

#define CHECKED_PREFIXES 1021 /* a prime, since nodes lie at even distances */

struct index {
    const struct store_config *config;
    struct store_stats *stats;
    struct policy *policy;
    struct node_observer *observer;
    struct removal_observer *removal_observer; /* or NULL */
    struct arena *arena;
    struct slab objects;
    struct slab salted_objects; /* with room for their tag */
    struct allocator *ram;
    struct tenant *tenants; /* the first is "" */
    struct keyspaces keyspaces;
    struct removal_log removals;
    struct request_log_pool request_pages;
    uint64_t sequence; /* store_sequence() */
    /* The store's time: index_read_clock(). */
    uint32_t now_s;
    int64_t unix_offset_ns; /* from the monotonic clock */
    uint32_t newest_recovered_s;
    bool has_max_age; /* the store, or any tenant at any time. `now_s` is then kept current. */
    uint64_t node_count;
    uint64_t node_entries; /* what the nodes count for: budget.h */
    uint64_t object_count;
    struct recent_reads recent_reads; /* in bytes as a quota counts them */
    uint64_t pinned_objects;
    uint64_t pinned_bytes;
    uint64_t pinned_nodes;  /* the entries of those with pinned objects, and their ancestors */
    uint64_t pin_end_count; /* a named pin counts as one */
    uint64_t named_pin_count;
    struct pin_entries pin_entries;
    uint64_t ram_class_bytes[RAM_CLASSES];
    uint32_t unavailable_drives; /* the disk's, as the store thread last saw them */
    bool quota_has_eased;        /* so that the puts which wait for theirs are worth another try */
    VECTOR(struct node *) unfreed; /* each has a reference that index_free_nodes() is to drop */
    struct checked_prefix checked_prefixes[CHECKED_PREFIXES]; /* a cache, for chain_walk.c */
};

/* The index must not move, and needs index_close() even after a failure. */
enum cairn_status index_open(struct index *index, const struct store_config *config,
                             struct store_stats *stats,
                             struct policy *(*create_policy)(struct index *index),
                             struct error *error);
void index_close(struct index *index);

/*
 * Sets and returns `now_s`, the Unix time by which objects get and lose their age. It follows the
 * machine's clock forwards. If that steps back it runs on, so that no object grows younger.
 */
uint32_t index_read_clock(struct index *index);

/* The lower of the store's and the tenant's, or 0 if neither has one. */
static inline uint32_t index_max_age_s(const struct index *index, const struct tenant *tenant)
{
    uint32_t of_store = index->config->max_age_s;
    uint32_t own = tenant->enforced_max_age_s;
    return of_store != 0 && own != 0 ? MIN(of_store, own) : MAX(of_store, own);
}

/* A time in the future is from before a restart with a clock that was set back. Its age is unknown,
 * and wraps around to a great one. */
static inline bool index_has_outlived(const struct index *index, const struct tenant *tenant,
                                      uint32_t stored_at_s)
{
    uint32_t max_age_s = index_max_age_s(index, tenant);
    return max_age_s != 0 && index->now_s - stored_at_s >= max_age_s;
}

#define ENTRY_BYTES 200
#define NODE_OVERHEAD_BYTES 32 /* in the hash table, and among the policy's candidates */

static inline uint64_t entries_per_node(uint32_t group_count, size_t hash_bytes)
{
    size_t bytes = sizeof(struct node) + group_count * sizeof(struct node_group) + hash_bytes;
    return (bytes + NODE_OVERHEAD_BYTES + ENTRY_BYTES - 1) / ENTRY_BYTES;
}

static inline uint64_t node_entries(const struct node *node)
{
    return entries_per_node(node->group_count, node->hash_bytes);
}

static inline uint64_t index_entries(const struct index *index)
{
    return index->object_count + index->node_entries;
}

/* Whether the index stays below its limit with so many entries more. What one claim stores may
 * take it above, until the next eviction. */
static inline bool index_has_room(const struct index *index, uint64_t entries)
{
    return index_entries(index) + entries < index->config->entries_max;
}

/* The entry that the node would have, which may be another's. */
static inline struct checked_prefix *index_checked_prefix(struct index *index,
                                                          const struct node *node)
{
    return &index->checked_prefixes[handle_of(node) % CHECKED_PREFIXES];
}

/* Finds or creates the node, and takes a reference. NULL without memory. */
struct node *node_get(struct index *index, struct keyspace *keyspace, struct slice hash);
/* For recovery: a new node with one reference, for tree_link_batch(). NULL without memory. */
struct node *node_create(struct index *index, struct keyspace *keyspace, struct slice hash);

static inline void node_ref(struct node *node)
{
    node->refs++;
}

/* For node_unref() alone. */
void node_free(struct index *index, struct node *node);

/* Goes on with one of the long runs of ancestors that node_unref() has left. False if none is. */
bool index_free_nodes(struct index *index);

/* Frees the node with its last reference, and so on up the tree. Takes NULL too. */
static inline void node_unref(struct index *index, struct node *node)
{
    if (node && --node->refs == 0)
        node_free(index, node);
}

/* Gives a bare node its position. `parent` is NULL at the start of a prompt. */
void node_link(struct index *index, struct node *node, struct node *parent, uint32_t end_token);
/* For node_link() and recovery: lists the node among the children, and takes a reference. */
void node_add_child(struct node *parent, struct node *node);
/* Changes node_pin_refs() by one, and so on up the tree. Takes NULL too. */
void node_count_pin(struct index *index, struct node *node, bool is_pinned);
/* Counts the node out of its keyspace's `unlinked_nodes` before a change, and in again after it. */
void node_count_unlinked(const struct node *node, bool is_present);
/* Counts one of the node's objects into or out of a tier. */
void node_count_object(struct node *node, enum tier tier, bool is_present);

static inline void index_note_use(struct index *index, struct use use)
{
    index->policy->use(index->policy, &use);
}

#endif
