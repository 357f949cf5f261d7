/*
 * The prefix tree of one layout. A node is a boundary: one hash, with the objects of all groups
 * and shards that end there.
 *
 *     512 <- 1024 <- 1536        the spine: a node at each multiple of the layout's step_tokens
 *      ^       ^---- 1100        a tail hangs off the spine node before it
 *      '---- 1024'               another prompt's fork
 *     (?)                        unplaced: known by its hash alone
 *
 * Nodes are found by hash, so they need no links to their children. This file has the structures;
 * index.h keeps the store's books as they change.
 */
#ifndef CAIRN_STORAGE_TREE_H
#define CAIRN_STORAGE_TREE_H

#include "base/bytes.h"
#include "storage/extents.h"
#include "storage/policy.h"

enum disk_state {
    DISK_NONE,       /* there is no disk tier, or it has evicted the object */
    DISK_QUEUED,     /* waits to be written */
    DISK_WRITING,    /* a job checksums it and writes its extents */
    DISK_COMMITTING, /* its record is in the journal */
    DISK_DURABLE,
};

/* Whether eviction can have an object's RAM now. */
enum ram_class { RAM_BUSY, RAM_UNWRITTEN, RAM_EVICTABLE, RAM_CLASSES };

struct object {
    struct node *node; /* NULL before the commit, and once it is deleted but still pinned */
    uint64_t bytes;
    uint64_t sequence;      /* when it joined the queue for the disk */
    uint64_t hold_until_ns; /* for `holds` */
    struct extent_list ram;
    struct disk_copy *disk; /* from DISK_WRITING on */
    union {
        TAILQ_ENTRY(object) in_queue; /* DISK_QUEUED */
        struct load *load;            /* `loading` */
    };
    uint32_t stored_at_s;
    uint32_t gets;
    uint32_t pins; /* while it has any, its RAM stays as it is */
    uint16_t slot;
    uint16_t holds; /* by exists; those by lookups are counted in the node */
    uint8_t group;
    uint8_t disk_state; /* enum disk_state */
    uint8_t ram_class;  /* enum ram_class, as last counted */
    bool has_ram : 1;
    bool loading : 1;   /* its RAM is not filled yet */
    bool droppable : 1; /* may be evicted before it is written */
};

struct node_group {
    uint16_t shards; /* present */
    uint16_t holds;
};

struct node {
    struct node *next_in_bucket;
    struct node *parent;
    struct space *space;
    struct object **objects; /* sorted by slot */
    struct policy_entry policy;
    uint32_t table_hash;
    uint32_t end_token;   /* 0: unplaced */
    uint32_t refs;        /* children, objects, claims and holds */
    uint32_t record_refs; /* recorded children and objects: while it has any, so is its place */
    uint16_t object_count;
    uint16_t tier_objects[TIER_COUNT];
    uint8_t group_count;
    uint8_t hash_bytes;
    struct node_group groups[]; /* the hash follows them */
};

/* All zeros but the seed is an empty tree. */
struct tree {
    struct node **buckets;
    unsigned bucket_bits;
    uint64_t node_count;
    uint64_t seed;
};

static inline struct slice node_hash(const struct node *node)
{
    return (struct slice){(const uint8_t *)&node->groups[node->group_count], node->hash_bytes};
}

struct node *tree_find(const struct tree *tree, struct slice hash);
/* A new, unplaced node, or NULL without memory. */
struct node *tree_add(struct tree *tree, struct slice hash, uint32_t group_count);
/* Frees the node. */
void tree_remove(struct tree *tree, struct node *node);

/*
 * Walks the nodes, a bucket at a time, from position 0 until it is TREE_END. Positions stay valid
 * while the tree changes, since buckets are ranges of hashes and are only ever split.
 */
#define TREE_END (UINT64_C(1) << 32)
struct node *tree_next_bucket(const struct tree *tree, uint64_t *position);

struct object *node_find_object(const struct node *node, uint32_t slot);
/* False without memory. */
bool node_add_object(struct node *node, struct object *object);
void node_remove_object(struct node *node, struct object *object);

#endif
