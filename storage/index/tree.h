/*
 * The prefix tree of one layout. A node is a boundary: one hash, with the objects of all groups
 * and shards that end there.
 *
 *     512 <- 1024 <- 1536        the spine: a node at each multiple of the layout's step_tokens
 *      ^       ^---- 1100        a tail hangs off the spine node before it
 *      '---- 1024'               another prompt's fork
 *     (?)                        bare: known by its hash alone
 *
 * Nodes are found by hash. Each also lists its children, so that a job on a subtree costs only what
 * it touches. This file has the structures; index.h and objects.h change them and update the
 * totals.
 */
#ifndef CAIRN_STORAGE_INDEX_TREE_H
#define CAIRN_STORAGE_INDEX_TREE_H

#include "base/bytes.h"
#include "keys/layout.h"
#include "storage/index/arena.h"
#include "storage/index/policy_state.h"
#include "storage/ram/page_allocator.h"

/*
 * An object's copy on the disk. Each step goes through write_queue_set_state().
 *
 *     NONE
 *       | write_queue_add()
 *     QUEUED <--------------------------+----------------------------+
 *       | start_write()                 | undo_write()               | commit_queue_roll_back()
 *     WRITING --------------------------+                            |
 *       | commit_queue_save_object()                                 |
 *     COMMITTING ----------------------------------------------------+
 *       | commit_queue_complete()
 *     DURABLE
 *
 * Recovery takes an object from NONE to DURABLE. Removal takes it from any state to NONE, and so do
 * disk_tier_drop_copy() from DURABLE and next_to_write() from QUEUED.
 *
 * 1. An object that is QUEUED, WRITING or COMMITTING (*unwritten*) has all its bytes in RAM.
 * 2. An object that is WRITING or COMMITTING has an I/O reference, and is not droppable.
 * 3. An object leaves the index only when it is NONE and not pinned.
 */
enum disk_state {
    DISK_NONE,       /* there is no disk tier, or it has evicted the object */
    DISK_QUEUED,     /* waits to be written */
    DISK_WRITING,    /* a job checksums it and writes its extents */
    DISK_COMMITTING, /* its record is in the commit queue */
    DISK_DURABLE,
};

/* Which queue an unwritten object is in, if it is droppable: disk/write_queue.h. */
enum write_class {
    WRITE_ORDINARY,
    WRITE_SNAPSHOT, /* waits until it is known whether it is worth writing */
    WRITE_WITHHELD, /* it is not, so it does not count for the disk tier */
    WRITE_CHOSEN,   /* it was droppable until ops/write_choice.h chose it */
};

#define DROPPABLE_CLASSES WRITE_CHOSEN

static inline bool disk_state_is_unwritten(enum disk_state state)
{
    return state != DISK_NONE && state != DISK_DURABLE;
}

/*
 * An object's copy in RAM, and whether eviction can have that RAM.
 *
 *     no RAM <------------------------------------------------------------------+
 *       | object_take_ram(), for a put or a load                                |
 *     BUSY        in transfer, or pinned without a disk tier                    |
 *       | object_io_unref()    ^ object_io_ref()                                | object_free_ram()
 *     UNWRITTEN   DISK_QUEUED, and may not be dropped                           |
 *       | its write, during which it is BUSY                                    |
 *     EVICTABLE   DISK_DURABLE, droppable, or without a copy on the disk -------+
 *
 * 4. An object takes RAM only when it has none.
 * 5. An object in the index gives up its RAM only when it is DISK_DURABLE.
 * 6. An object outside the index is freed with its last I/O reference, and has no extents by then.
 */
enum ram_class { RAM_BUSY, RAM_UNWRITTEN, RAM_EVICTABLE, RAM_CLASSES };

/* Jobs read the first two words of an object in transfer, so nothing that changes may share them.
 */
struct object {
    uint64_t bytes : 40;
    uint64_t slot : 16;
    uint64_t group : 8;
    struct extent_list ram;
    union {
        struct handle_link in_queue; /* DISK_QUEUED */
        struct extent_list disk;     /* from DISK_WRITING on; none: in TABLE_PAYLOADS */
    };
    union {
        struct {                     /* until DISK_DURABLE */
            uint64_t queued_at : 48; /* see object_sequence() */
            uint64_t accounts : 16;  /* disk/put_receipts.h */
        };
        uint64_t digest; /* DISK_DURABLE: of its pieces' checksums */
    };
    handle_t node; /* none before it is published, and after it is removed */
    uint32_t stored_at_s;
    uint32_t gets : 24;       /* it saturates */
    uint32_t read_period : 8; /* of the last get: recent_reads.h */
    uint32_t io_refs;         /* while it has any, its RAM stays as it is */
    uint32_t hold_until_ms;   /* for `holds`; it wraps */
    uint16_t holds;           /* by exists; those by lookups are counted in the node */
    uint8_t disk_state : 3;   /* enum disk_state */
    bool is_selected : 1;     /* by a pin job that has yet to reach it again */
    uint8_t ram_class : 2;    /* enum ram_class, as last counted */
    uint8_t write_class : 2;  /* enum write_class */
    bool has_ram : 1;
    bool loading : 1;       /* its RAM is not filled yet */
    bool droppable : 1;     /* may be evicted before it is written */
    bool is_pinned : 1;     /* without a name: ops/pins.h */
    bool has_named_pin : 1; /* pin_table.h */
    uint8_t tag_kind : 2;   /* its tag, or TAG_KIND_SALT */
    uint64_t salt_tag[];    /* only an object of TAG_KIND_SALT has these 8 bytes */
};

#define TAG_KIND_SALT (CAIRN_TAG_NO_SALT + 1)

static inline uint64_t object_tag(const struct object *object)
{
    return object->tag_kind == TAG_KIND_SALT ? object->salt_tag[0] : object->tag_kind;
}

struct node_group {
    uint16_t shards; /* present */
    uint16_t holds;
};

/* One pin that ends at a node: disk/pin_ends.h. */
struct pin_end {
    uint64_t name;
    handle_t next;
    uint32_t node_pin_refs; /* only in the node's first, whose handle has displaced it */
};

struct node {
    handle_t first_child;
    handle_t next_sibling;
    handle_t previous_sibling;
    union {
        uint32_t pin_refs;      /* read it through node_pin_refs() */
        handle_t first_pin_end; /* if `has_pin_ends` */
    };
    struct policy_entry policy;
    uint32_t children[TIER_COUNT]; /* that have objects in the tier, or have such descendants */
    handle_t parent;
    handle_t objects;          /* the only one, or an array of handles sorted by slot */
    uint32_t refs;             /* children, objects, claims and holds */
    uint32_t record_refs : 30; /* recorded children and objects */
    bool has_named_pins : 1;   /* it has an entry in pin_table.h */
    bool is_recorded : 1;      /* follows `record_refs`, perhaps some turns later */
    uint32_t end_token;        /* 0: bare */
    handle_t next_in_bucket;
    uint16_t object_count;
    uint16_t tier_objects[TIER_COUNT];
    uint8_t group_count : 7;
    bool has_pin_ends : 1;
    uint8_t hash_bytes : 7;
    bool is_marked : 1;         /* by the pin or unpin job of its keyspace */
    struct node_group groups[]; /* the hash follows them */
};

_Static_assert(sizeof(struct object) == 56 && sizeof(struct node) <= 88,
               "a boundary with one object, four groups and a 32-byte hash has 200 bytes in all");

#define NODE_SIZES (CAIRN_HASH_BYTES_MAX / ARENA_UNIT_BYTES)
#define ARRAY_SIZES 12 /* 2, 4, ... LAYOUT_SLOTS_MAX handles */

struct keyspace;

/* It must not move. */
struct tree {
    handle_t *buckets;
    unsigned bucket_bits;
    /* While the table doubles: the half as many buckets before, of which the first have moved. */
    handle_t *old_buckets;
    uint64_t moved_count;
    uint64_t node_count;
    uint64_t seed;
    uint32_t group_count;
    struct slab nodes[NODE_SIZES]; /* by the length of the hash */
    struct slab arrays[ARRAY_SIZES];
    struct slab pin_ends;
};

static inline struct keyspace *node_keyspace(const struct node *node)
{
    return item_owner(node);
}

static inline struct node *node_parent(const struct node *node)
{
    return handle_item(node, node->parent);
}

static inline struct node *node_next_in_bucket(const struct node *node)
{
    return handle_item(node, node->next_in_bucket);
}

/* In the order of their slots. */
static inline struct object *node_object(const struct node *node, uint32_t index)
{
    void *objects = handle_item(node, node->objects);
    return node->object_count == 1 ? objects : handle_item(node, ((handle_t *)objects)[index]);
}

/* With a name or without. */
static inline bool object_has_pin(const struct object *object)
{
    return object->is_pinned || object->has_named_pin;
}

static inline bool node_has_pinned_object(const struct node *node)
{
    for (uint32_t i = 0; i < node->object_count; i++) {
        if (object_has_pin(node_object(node, i)))
            return true;
    }
    return false;
}

static inline struct pin_end *node_first_pin_end(const struct node *node)
{
    return node->has_pin_ends ? handle_item(node, node->first_pin_end) : NULL;
}

/* Counts its pinned objects, and its children that have any at or below them. */
static inline uint32_t *node_pin_refs(struct node *node)
{
    return node->has_pin_ends ? &node_first_pin_end(node)->node_pin_refs : &node->pin_refs;
}

/* Whether the node or a descendant has objects in the tier. */
static inline bool node_is_present(const struct node *node, enum tier tier)
{
    return node->tier_objects[tier] > 0 || node->children[tier] > 0;
}

static inline struct node *object_node(const struct object *object)
{
    return handle_item(object, object->node);
}

static inline struct keyspace *object_keyspace(const struct object *object)
{
    return node_keyspace(object_node(object));
}

static inline bool object_is_withheld(const struct object *object)
{
    return object->disk_state == DISK_QUEUED && object->write_class == WRITE_WITHHELD;
}

static inline bool object_is_in(const struct object *object, enum tier tier)
{
    return tier == TIER_RAM ? object->has_ram
                            : object->disk_state != DISK_NONE && !object_is_withheld(object);
}

static inline uint64_t object_page_bytes(const struct object *object)
{
    return round_up(object->bytes, PAGE_BYTES);
}

static inline void node_prefetch(const struct node *node)
{
    if (!node)
        return;
    prefetch_line(node);
    prefetch_line((const char *)node + 64);
    prefetch_line((const char *)node + 128);
}

static inline void object_prefetch(const struct object *object)
{
    prefetch_line(object);
    prefetch_line(&object->holds);
}

static inline struct slice node_hash(const struct node *node)
{
    return (struct slice){(const uint8_t *)&node->groups[node->group_count], node->hash_bytes};
}

void tree_init(struct tree *tree, struct arena *arena, struct keyspace *keyspace,
               uint32_t group_count, uint64_t seed);
/* Frees all nodes, but not their objects. */
void tree_clear(struct tree *tree);

struct node *tree_find(const struct tree *tree, struct slice hash);
/* A new, bare node, or NULL without memory. */
struct node *tree_add(struct tree *tree, struct slice hash);

/*
 * For many nodes at once, whose cache misses can then overlap. Nodes with different hashes are
 * created for a tree that has none; its table is made, which fails without memory; all are linked.
 */
#define TREE_BATCH_MAX 64
struct node *tree_create_node(struct tree *tree, struct slice hash);
bool tree_create_table(struct tree *tree, uint64_t node_count);
void tree_link_batch(struct tree *tree, struct node *const *nodes, size_t count);
void tree_find_batch(const struct tree *tree, const struct slice *hashes, size_t count,
                     struct node **found);

/* Frees the node. */
void tree_remove(struct tree *tree, struct node *node);

/*
 * Walks the nodes, a bucket at a time, from position 0 until it is TREE_END. Positions stay valid
 * while the tree changes, since buckets are ranges of hashes and are only ever split.
 */
#define TREE_END (UINT64_C(1) << 32)
struct node *tree_next_bucket(const struct tree *tree, uint64_t *position);

/* Visits every node: for (struct tree_cursor at = {.tree = tree}; tree_advance(&at);) */
struct tree_cursor {
    const struct tree *tree;
    uint64_t position;
    struct node *node;
};

/* False after the last node. The tree must not change meanwhile, but see scope_walk.h. */
bool tree_advance(struct tree_cursor *cursor);

struct object *node_find_object(const struct node *node, uint32_t slot);
/* False without memory. */
bool node_add_object(struct tree *tree, struct node *node, struct object *object);
void node_remove_object(struct tree *tree, struct node *node, struct object *object);

#endif
