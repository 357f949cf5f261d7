/*
 * A keyspace is one tenant's one layout, with its own prefix tree. Store thread only.
 *
 * A keyspace that is purged or evicted *retires*: at once no request can find it, and it has no
 * records and no share of a quota. ops/purge.h frees its objects in the background.
 */
#ifndef CAIRN_STORAGE_INDEX_KEYSPACES_H
#define CAIRN_STORAGE_INDEX_KEYSPACES_H

#include "base/vector.h"
#include "storage/index/pin_table.h"
#include "storage/index/removal_feed.h"
#include "storage/index/tenants.h"
#include "storage/index/tree.h"
#include "storage/types/causes.h"

struct keyspace_key {
    uint32_t tenant_number;
    struct fingerprint fingerprint;
};

/* A bit for each group that has objects. */
struct group_masks {
    uint64_t all;
    uint64_t attention;
    uint64_t snapshot;
    uint64_t window; /* with the chunked groups */
};

/* A keyspace's droppable objects of one class: disk/write_queue.h. */
struct droppable_queue {
    struct handle_list objects;
    TAILQ_ENTRY(droppable_queue) link; /* while it has any */
};

/* Disk space that is free once the removal of its records is committed. */
struct released_space {
    VECTOR(struct extent) extents;
    uint64_t bytes; /* of the disk limit */
};

struct keyspace {
    struct keyspace_info info;
    struct layout *layout;
    uint64_t *sizes;
    uint16_t shards_needed[LAYOUT_GROUPS_MAX]; /* those not declared to be empty */
    uint64_t largest_bytes[LAYOUT_GROUPS_MAX]; /* of the shards whose size is known */
    struct usage group_usage[LAYOUT_GROUPS_MAX];
    struct lookup_totals totals;
    struct group_masks groups;
    struct prefix_costs costs; /* policy_state.h */
    struct tree tree;
    struct pin_table named_pins;
    uint64_t object_bytes;
    uint64_t quota_bytes;    /* what its objects count for */
    uint64_t node_entries;   /* budget.h */
    uint64_t unlinked_nodes; /* bare ones with children, or with objects other than blobs */
    uint64_t late_links;     /* counts the nodes that were linked when they already had objects */
    /* No object is older, nor one that has left since the last sweep: ops/expiry.h. 0: unknown. */
    uint32_t oldest_s;
    uint32_t swept_oldest_s; /* the same, of what the sweep under way has seen */
    bool voids_puts;         /* all of them: it is retired, or a subtree is being purged */
    uint64_t purge_sequence;
    uint64_t delete_sequence; /* of its last delete or purge */
    uint64_t last_use;        /* the store's `use_count` then */
    uint64_t claim_count;
    uint64_t queued_jobs; /* these two count up: ops/keyspace_jobs.h */
    uint64_t finished_jobs;
    uint64_t unfinished_pin; /* the tag of the pin that is being applied, or 0 */
    bool has_writer;         /* until then only readers have opened it, and it has no record */
    bool is_successor;       /* it may have been dropped before, under clients that have it open */
    uint64_t unwritten_objects;
    uint64_t required_objects; /* those of them that are not droppable */
    struct droppable_queue droppable[DROPPABLE_CLASSES];
    uint64_t await_count;
    struct removal_feed *removal_feed; /* or NULL */
    uint64_t record_charge;            /* 0: it has no record */
    bool record_stale;
    bool has_unlogged_removals; /* of records, which damage could undo: the delete log lacks them */
    bool is_retired;
    enum miss_cause retired_as;     /* MISS_DELETED or MISS_EVICTED */
    struct released_space released; /* since it retired */
    struct keyspace_key key;
    TAILQ_ENTRY(keyspace) in_store;
    LIST_ENTRY(keyspace) in_tenant;
    UT_hash_handle by_key;
};

struct keyspaces {
    struct arena *arena;
    struct policy *policy;
    uint64_t seed;
    struct keyspace *by_key;
    TAILQ_HEAD(, keyspace) live; /* in the order of their ids */
    TAILQ_HEAD(, keyspace) retired;
    struct removal_feeds removal_feeds;
    uint64_t count;
    uint64_t writer_count; /* of those that a writer has opened */
    uint64_t last_id;
    uint64_t use_count; /* orders them by their last use */
};

/* A NULL tenant is the one without a name. */
struct keyspace *keyspaces_find(const struct keyspaces *keyspaces, const struct tenant *tenant,
                                const struct fingerprint *fingerprint);

/* NULL gives the first, and follows the last. */
static inline struct keyspace *keyspaces_next(const struct keyspaces *keyspaces,
                                              const struct keyspace *keyspace)
{
    return keyspace ? TAILQ_NEXT(keyspace, in_store) : TAILQ_FIRST(&keyspaces->live);
}

/* For an object in the index. Its `bytes` are what is stored, which is less if it is packed. */
static inline uint64_t object_plain_bytes(const struct keyspace *keyspace,
                                          const struct object *object)
{
    return keyspace->layout->groups[object->group].is_packed ? keyspace->sizes[object->slot]
                                                             : object->bytes;
}

/* 0 if it is stored plain. */
static inline uint32_t object_packed_bytes(const struct keyspace *keyspace,
                                           const struct object *object)
{
    return object->bytes < object_plain_bytes(keyspace, object) ? (uint32_t)object->bytes : 0;
}

static inline bool keyspace_has_jobs(const struct keyspace *keyspace)
{
    return keyspace->finished_jobs < keyspace->queued_jobs;
}

/* Takes the layout over, also when it fails for want of memory. */
struct keyspace *keyspace_create(struct keyspaces *keyspaces, struct tenant *tenant, uint64_t id,
                                 struct layout *layout);
/* An empty keyspace with the same id, layout, sizes and record, to take the place of one that is
 * about to retire. NULL without memory. */
struct keyspace *keyspace_create_replacement(struct keyspaces *keyspaces, struct keyspace *old);
void keyspace_retire(struct keyspaces *keyspaces, struct keyspace *keyspace, enum miss_cause cause);
/* For a retired one. It updates no totals, so the keyspace must be empty, or the store at its end.
 */
void keyspace_destroy(struct keyspaces *keyspaces, struct keyspace *keyspace);
enum cairn_status keyspace_declare(const struct keyspaces *keyspaces, struct keyspace *keyspace,
                                   const struct cairn_shard_size *sizes, size_t count,
                                   bool *changed, struct error *error);

/* For a keyspace that only readers have opened so far. */
void keyspace_count_writer(struct keyspaces *keyspaces, struct keyspace *keyspace);
bool keyspace_has_pins(const struct keyspace *keyspace);

/* A delete voids the puts of its key that began before it, and a purge voids all such puts. */
void keyspace_note_delete(struct keyspace *keyspace, uint32_t slot, struct slice hash,
                          uint64_t sequence);
void keyspace_note_purge(struct keyspace *keyspace, uint64_t sequence);
bool node_voids_put(const struct node *node, uint32_t slot, uint64_t start_sequence);

/* One of its keyspaces, chosen by the random number in proportion to their nodes. May be NULL. */
struct keyspace *tenant_draw_keyspace(const struct tenant *tenant, uint32_t random);

#endif
