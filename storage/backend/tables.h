/*
 * Keeps the store's database open and whole. It compares the database with the commit marker,
 * rebuilds it after damage or after its files were removed, and opens it again after a failure.
 * One thread at a time makes the calls, but any may read a payload meanwhile.
 */
#ifndef CAIRN_STORAGE_BACKEND_TABLES_H
#define CAIRN_STORAGE_BACKEND_TABLES_H

#include "storage/backend/database_watch.h"
#include "storage/backend/disk_options.h"

#include <pthread.h>
#include <stdatomic.h>

struct tables {
    struct database_config config;
    struct database database;   /* closed if it could not be opened again */
    pthread_rwlock_t reopening; /* readers of payloads hold it */
    struct database_watch watch;
    int marker;       /* the commit marker's file; borrowed */
    uint64_t commits; /* the records have this count under the empty key */
    bool is_read_only;
    bool needs_reopen;         /* RocksDB refuses all writes after an error, until then */
    atomic_bool needs_rebuild; /* at the next tables_reopen() */
    atomic_bool *has_damage;   /* the disk's */
    warn_fn *warn;
};

/* Close them even if this fails. Closing does nothing for tables of all zeros. */
enum cairn_status tables_open(struct tables *tables, const struct disk_options *options,
                              int directory, int marker, atomic_bool *has_damage,
                              struct error *error);
void tables_close(struct tables *tables);

/* Takes the status of a call on the database, notes any damage, and returns that status. */
enum cairn_status tables_note(struct tables *tables, enum cairn_status status);
/* Writes the batch durably, as the next commit. */
enum cairn_status tables_commit(struct tables *tables, rocksdb_writebatch_t *batch,
                                struct error *error);
enum cairn_status tables_read_payload(struct tables *tables, struct slice key,
                                      const struct spans *into, struct error *error);

/* Whether one of the next two has anything to do. */
bool tables_need_repair(struct tables *tables);
/* Makes a new database if files were removed or replaced. */
enum cairn_status tables_restore(struct tables *tables, struct disk_loss *lost,
                                 struct error *error);
/* Does nothing unless a write has failed or damage was met. */
enum cairn_status tables_reopen(struct tables *tables, struct error *error);

#endif
