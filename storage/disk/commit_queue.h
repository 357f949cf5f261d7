/* The changes to the disk's records, in order, until commit.h has made them durable. Store thread
 * only, except that the commit job reads `committed` while it runs. */
#ifndef CAIRN_STORAGE_DISK_COMMIT_QUEUE_H
#define CAIRN_STORAGE_DISK_COMMIT_QUEUE_H

#include "storage/disk/records.h"
#include "storage/disk/space.h"
#include "storage/disk/wear.h"
#include "storage/disk/write_queue.h"
#include "storage/scheduler.h"

/* Jobs that add changes pause while this many turns' worth wait for the next commit. */
#define BACKLOG_TURNS 16

enum record_change {
    CHANGE_NONE,
    CHANGE_PUT,
    CHANGE_REMOVE,
    CHANGE_REMOVE_PREFIX,
    CHANGE_DELETION
};

struct commit_entry {
    STAILQ_ENTRY(commit_entry) link;
    enum record_change change;
    bool has_payload;      /* the change is to TABLE_PAYLOADS too */
    struct object *object; /* whose record this puts; has an I/O reference */
    uint64_t digest;       /* the object's */
    uint32_t key_bytes;
    uint32_t value_bytes;
    uint8_t data[]; /* the key, then the value */
};

struct commit_batch {
    STAILQ_HEAD(, commit_entry) entries;
    uint64_t entry_count;
    struct released_space released;
};

struct commit_queue {
    const struct store_config *config;
    struct index *index;
    struct disk_space *space;
    struct write_queue *writes;
    struct flush_waiters *waiters;
    const struct wear *wear;
    struct scheduler *scheduler;
    struct node_observer observer;
    /* Referenced ancestors of objects in `open`. No commit starts until they have their records. */
    VECTOR(struct node *) unrecorded;
    struct resumable recording;
    struct commit_batch open;      /* waits for the next commit */
    struct commit_batch committed; /* the job's, until it is done */
    uint64_t object_entry_count;   /* in both */
    uint64_t started_count;
    uint64_t finished_number; /* the last commit that succeeded */
    bool running;             /* until its last entry is completed, which may take many turns */
    bool is_requested;        /* a commit must follow, even without entries */
    bool broken;              /* the last commit failed */
    bool incomplete;          /* a change was lost for want of memory */
    bool has_stale_layouts;
    bool has_unnamed_deletion; /* since the last commit started */
    uint64_t deletion_count;   /* not yet committed */
    /* Records of uses alone are not worth a commit at once. */
    bool is_urgent;
    uint32_t use_count;
    uint64_t uses_due_ns;
    uint64_t check_due_ns;   /* when a commit should next check that the files are still there */
    uint64_t measure_due_ns; /* when one should next measure the file systems' room */
    bool awaits_measurement; /* a write was refused, so none starts until then */
    uint64_t least_release_bytes; /* that a commit must free, after one was refused */
    bool punches_recycled;        /* commits do, until no recycled page is left */
    /* While the disk fails, the store is a RAM cache until a retry succeeds. */
    bool failing;
    uint64_t failure_count; /* also of those that only made a commit repeat */
    uint64_t tier_failure_count;
    uint64_t retry_ns;
};

/* Once its pointers are set. It then observes the index, and must not move. */
void commit_queue_start(struct commit_queue *commits);

/* These three do nothing without a disk tier. */
void commit_queue_save_layout(struct commit_queue *commits, struct keyspace *keyspace);
void commit_queue_remove_layout(struct commit_queue *commits, struct keyspace *keyspace);
/* Deletes all the keyspace's records but the layout's. It must retire next: the changes to a
 * retired keyspace's records are dropped, since its replacement uses the same keys. */
void commit_queue_remove_contents(struct commit_queue *commits, struct keyspace *keyspace);

/* For a written object. Takes over the write's I/O reference, and makes the object DISK_COMMITTING.
 */
void commit_queue_save_object(struct commit_queue *commits, struct object *object,
                              const uint64_t *checksums);
/* Removes the object's record, and takes its extents. */
void commit_queue_remove_object(struct commit_queue *commits, struct object *object);
/* Takes the extents of an object that never had a record. */
void commit_queue_discard(struct commit_queue *commits, struct object *object);
/* Has the next commit free the space, and empties `released`. */
void commit_queue_release(struct commit_queue *commits, struct released_space *released);
/* For the record of a pin, of its end, or of an unfinished one. Only what a pin job adds has its
 * tag (ops/pins.h), and the rest has 0. These three do nothing without a disk
 * tier. */
void commit_queue_save_pin(struct commit_queue *commits, const struct keyspace *keyspace,
                           struct record_key key, uint64_t tag);
void commit_queue_save_named_pin(struct commit_queue *commits, const struct keyspace *keyspace,
                                 const struct named_pin *pin);
void commit_queue_remove_pin(struct commit_queue *commits, const struct keyspace *keyspace,
                             struct record_key key);
/* Removes a record that recovery could not use, and a payload under its key. */
void commit_queue_remove_key(struct commit_queue *commits, struct slice key);

/*
 * Makes the second record of a delete or purge, in the step that removes its objects. The key is an
 * object's or a keyspace's prefix; an empty one stands for objects that cannot be named. These need
 * it even if they are absent, since damage can undo an eviction too. Does nothing without a disk
 * tier.
 */
void commit_queue_add_deletion(struct commit_queue *commits, const struct keyspace *keyspace,
                               struct record_key key);

/* Has what was removed of the keyspace erased from the files, without a record of any delete. */
void commit_queue_add_erasure(struct commit_queue *commits, const struct keyspace *keyspace);

/* Counts a recovered object, and the nodes above it, as recorded. */
void commit_queue_adopt_object(struct commit_queue *commits, struct object *object);

/* Has a commit follow, even if nothing has changed. */
void commit_queue_request(struct commit_queue *commits);
/* Whether jobs should pause. A disk that takes no commits must not stop them. */
bool commit_queue_has_backlog(const struct commit_queue *commits);
/* The number of the commit that will have all changes so far. */
uint64_t commit_queue_covering_number(const struct commit_queue *commits);
void commit_queue_clear(struct commit_queue *commits);

/* For commit.h. */
bool commit_queue_has_changes(const struct commit_queue *commits);
/* False without memory. Then nothing may be committed, since it could need the layout. */
bool commit_queue_add_stale_layouts(struct commit_queue *commits);
/* Moves `open` to `committed`. */
void commit_queue_seal(struct commit_queue *commits);
/* One of these two ends each commit. The first spends the turn's budget, and is true once it is
 * done. */
bool commit_queue_complete(struct commit_queue *commits);
void commit_queue_roll_back(struct commit_queue *commits);

#endif
