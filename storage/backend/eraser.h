/*
 * Erases deleted objects from RocksDB's files, where a tombstone only hides them. A *pass* flushes
 * the memtables, which ends the write-ahead log, and compacts the keys that were deleted since the
 * last one. It has a thread of its own, so commits go on meanwhile.
 *
 * The file ERASING exists from before a delete's commit until after its pass. A start that finds it
 * makes a pass over all keys.
 *
 * The thread that commits makes all calls.
 */
#ifndef CAIRN_STORAGE_BACKEND_ERASER_H
#define CAIRN_STORAGE_BACKEND_ERASER_H

#include "storage/backend/database.h"
#include "storage/backend/record_format.h"

#include <semaphore.h>

/* Keys without their tag, padded with zeros and with ones. It includes both ends. */
struct key_span {
    bool has_keys;
    uint8_t first[RECORD_KEY_BYTES_MAX];
    uint8_t last[RECORD_KEY_BYTES_MAX];
    size_t first_bytes; /* without the padding */
};

struct eraser {
    const struct database *database;
    struct key_span waiting;
    uint64_t due_ns;     /* of the pass for `waiting` */
    uint64_t started_ns; /* of the last pass */
    uint64_t next_ns;    /* no pass starts before, except for a purged keyspace */
    bool has_purge;      /* `waiting` has such a keyspace */
    bool is_marked;
    bool is_running;
    struct thread_pool thread;
    /* The pass's own, until it posts `has_ended`: */
    struct pool_task task;
    struct key_span erasing;
    bool has_erased;
    uint64_t rest_until_ns;
    sem_t has_ended;
};

/* Closing does nothing for an eraser of all zeros. */
void eraser_open(struct eraser *eraser, const struct database *database);
void eraser_close(struct eraser *eraser);

/* Takes an object's key, a keyspace's prefix, or an empty key for all. */
void eraser_add(struct eraser *eraser, struct slice key);
/* Before a commit with deletes. */
enum cairn_status eraser_mark(struct eraser *eraser, struct error *error);
/* Every second or so, while the database is open: ends a pass, or starts one that is due. */
void eraser_poll(struct eraser *eraser);
/* Before the database closes. The pass will be made again. */
void eraser_interrupt(struct eraser *eraser);

#endif
