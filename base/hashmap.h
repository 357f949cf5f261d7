/*
 * uthash, set up so that it never exits: when memory runs out an add does nothing, which
 * HASH_WAS_ADDED() tells.
 */
#ifndef CAIRN_BASE_HASHMAP_H
#define CAIRN_BASE_HASHMAP_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define HASH_WAS_ADDED(handle) ((handle).tbl != NULL)

/* Empties the map, and calls `free_item` on each of its items. */
#define HASH_FREE_ALL(handle, head, free_item)                                                     \
    do {                                                                                           \
        __typeof__(head) item_ = (head);                                                           \
        HASH_CLEAR(handle, head);                                                                  \
        for (__typeof__(head) next_; item_; item_ = next_) {                                       \
            next_ = item_->handle.next;                                                            \
            (free_item)(item_);                                                                    \
        }                                                                                          \
    } while (0)

#endif
