/*
 * A watch is an await that the client leaves with a server, which answers it once a feed of
 * removals has moved on from a cursor. Until then, a reader at that cursor need not ask. A watch
 * belongs to no reader, and ends by itself. Safe on any thread.
 */
#ifndef CAIRN_CLIENT_SINGLE_FEED_WATCHES_H
#define CAIRN_CLIENT_SINGLE_FEED_WATCHES_H

#include "client/api/removal_pages.h"
#include "client/single/awaits.h"

struct feed_watches {
    struct await_thread *awaits;
    /* Under the mutex of that thread's session pool: */
    LIST_HEAD(, feed_watch) unanswered;
    uint64_t paused_until_ns; /* after a watch has failed */
};

/* `boot_id` is of the server that gave the cursor. After a failure there is just no watch. */
void feed_watch_start(struct feed_watches *watches, const struct cairn_cache *cache,
                      struct feed_cursor cursor, uint64_t boot_id);
/* Whether the cursor has an unanswered watch, on a server that is known to be well. */
bool feed_is_idle(const struct feed_watches *watches, struct feed_cursor cursor);

#endif
