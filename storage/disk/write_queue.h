/*
 * The objects on their way to the disk. Every change of an object's disk state goes through here,
 * so that flush waiters and receipts hear of it. Store thread only.
 *
 * Only *required* objects are written, in order, and eviction spares them until then. A plain put's
 * object is required from the start. A *droppable* one becomes so through a flush, a pin, a plain
 * put of its key, or ops/write_choice.h.
 */
#ifndef CAIRN_STORAGE_DISK_WRITE_QUEUE_H
#define CAIRN_STORAGE_DISK_WRITE_QUEUE_H

#include "storage/disk/flush_waiters.h"
#include "storage/disk/pending_prefixes.h"
#include "storage/disk/put_receipts.h"

struct write_queue {
    struct index *index;
    struct flush_waiters *waiters;
    struct put_receipts *receipts; /* NULL without a disk, and during recovery */
    struct handle_list required;
    /* The droppable objects queue in their keyspaces, oldest first, where a flush finds them. The
     * keyspaces take turns. */
    TAILQ_HEAD(, droppable_queue) droppable[DROPPABLE_CLASSES];
    struct pending_prefixes prefixes;
    uint64_t unwritten_objects;
    uint64_t withheld_objects;
    uint64_t waiting_objects; /* droppable, and not withheld */
    uint64_t waiting_bytes;
    uint64_t required_bytes; /* until they are durable */
    uint64_t chosen_bytes;   /* the part of those that is WRITE_CHOSEN */
    uint64_t queued_bytes;   /* the part that is DISK_QUEUED */
    uint64_t writing_bytes;  /* DISK_WRITING or DISK_COMMITTING */
    uint64_t staging_bytes;  /* what those take of the heap, on their way into RocksDB */
    /* Of the newest object that was dropped because the disk was busy with others. */
    uint64_t outrun_sequence;
    bool keeps_pace;             /* the disk and the budget could take all that waits at once */
    bool is_held_by_budget;      /* the disk could write more than the daily budget allows */
    bool has_read_withheld;      /* since the last choice among the prefixes */
    uint64_t throttled_until_ns; /* so long, plain puts count as outrunning the disk */
};

void write_queue_init(struct write_queue *writes, struct index *index,
                      struct flush_waiters *waiters);
/* For an object in RAM that is DISK_NONE. */
void write_queue_add(struct write_queue *writes, struct object *object, bool droppable);
/* The object to write next, or NULL. */
struct object *write_queue_first(struct write_queue *writes);
/* For an object in the index. An object that returns to DISK_QUEUED goes to the queue's head. */
void write_queue_set_state(struct write_queue *writes, struct object *object,
                           enum disk_state state);
/* The object is about to leave the queue unwritten, though nobody deleted it. */
void write_queue_note_dropped(struct write_queue *writes, const struct object *object);
/* From now on it may not be evicted before it is written. */
void write_queue_require(struct write_queue *writes, struct object *object);
/* Does so for at most `limit` of the keyspace's objects that were queued up to the sequence.
 * Returns how many. */
uint64_t write_queue_require_up_to(struct write_queue *writes, struct keyspace *keyspace,
                                   uint64_t sequence, uint64_t limit);
/* Takes an I/O reference to the object and counts it as being written, until the second call. */
void write_queue_begin(struct write_queue *writes, struct object *object);
void write_queue_end(struct write_queue *writes, struct object *object);

/* For ops/write_choice.h. A keyspace's oldest object of the class, if it was queued up to the
 * sequence, or NULL. */
struct object *write_queue_next_droppable(struct write_queue *writes, enum write_class class,
                                          uint64_t sequence);
/* Requires a droppable object, or one that is only in RAM. */
void write_queue_choose(struct write_queue *writes, struct object *object);
/* Whether it is a snapshot that is not worth writing. */
bool write_queue_is_minor(const struct write_queue *writes, const struct object *object);
/* Whether a droppable object is about to be chosen, so that eviction should take another. */
bool write_queue_expects(const struct write_queue *writes, const struct object *object);
/* For the first of its keyspace's snapshots, so that the withheld ones stay in order. */
void write_queue_withhold(struct write_queue *writes, struct object *object);
/* A snapshot that has served a get is worth writing after all. */
void write_queue_note_get(struct write_queue *writes, const struct object *object);

/* How many more bytes plain puts may have in RAM before they must wait for the disk. */
uint64_t write_queue_put_room_bytes(const struct write_queue *writes, uint64_t arriving_bytes);
/* A plain put waits for that room. */
void write_queue_note_throttled(struct write_queue *writes, uint64_t now_ns);

#endif
