/*
 * uthash, set up so that it never exits: when memory runs out an add does nothing, which
 * HASH_WAS_ADDED() tells.
 */
#ifndef CAIRN_BASE_HASHMAP_H
#define CAIRN_BASE_HASHMAP_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define HASH_WAS_ADDED(handle) ((handle).tbl != NULL)

#endif
