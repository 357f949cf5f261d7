/* Rewrites RocksDB's files, so that none has a removed record or payload. */
#ifndef CAIRN_STORAGE_BACKEND_COMPACTION_H
#define CAIRN_STORAGE_BACKEND_COMPACTION_H

#include "storage/backend/database.h"
#include "storage/backend/record_format.h"

/* The keys of one table from `first` up to `end`. */
struct key_range {
    enum table table;
    char first[RECORD_PREFIX_BYTES];
    char end[RECORD_PREFIX_BYTES];
};

struct key_range key_range_of_prefix(enum table table, struct slice prefix);
/* Frees the space of a removed range, unless it is too small to be worth a compaction of its own.
 */
void compaction_reclaim(const struct database *database, const struct key_range *range);

/* These two may run beside a commit. They are false if they failed, or lacked room. The first
 * flushes both tables, after which RocksDB removes its write-ahead log. The second rewrites the
 * files that have removed keys from `first` to `last`. */
bool compaction_end_log(const struct database *database);
bool compaction_erase(const struct database *database, enum table table, struct slice first,
                      struct slice last);

/* Whether the file system has room for what a compaction writes before it frees anything. */
bool compaction_has_room(const struct database *database);
/* First removes the records that the delete log covers. Takes time in proportion to all records. */
enum cairn_status compaction_run(const struct database *database, struct error *error);

#endif
