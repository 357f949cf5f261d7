/*
 * The latest removals of one keyspace, for the clients that follow them (docs/routing.md). A feed
 * is a ring that all its readers share, and each reader keeps its own position. A keyspace has a
 * feed only while somebody reads it. Store thread only.
 *
 * When many objects stop being served at once, or start again, the feed just ends. The next read
 * starts one with another id, which tells the readers that they have lost track.
 */
#ifndef CAIRN_STORAGE_INDEX_REMOVAL_FEED_H
#define CAIRN_STORAGE_INDEX_REMOVAL_FEED_H

#include "storage/index/tree.h"
#include "storage/types/removal_reading.h"

#include <sys/queue.h>

#define FEED_REMOVALS_MAX 16384
#define FEED_PAGE_REMOVALS_MAX 4096
#define FEEDS_MAX 256
#define TENANT_FEEDS_MAX 32
/* So that a few tenants cannot take all feeds, the last are only for a tenant's first ones. */
#define RESERVED_FEEDS 128
#define TENANT_RESERVED_FEEDS 2
#define FEED_IDLE_MS 30000 /* after this time without a read, a feed no longer counts for those */

struct tenant;

/* All zeros has none. */
LIST_HEAD(removal_feeds, removal_feed);

/* Whose feed it is. */
struct feed_source {
    struct removal_feed **feed; /* in the keyspace; it is cleared when the feed ends */
    const struct tenant *tenant;
    const struct layout *layout;
};

/* Starts the feed if there is none. */
enum cairn_status removal_feed_read(struct removal_feeds *feeds, struct feed_source source,
                                    uint64_t now_ns, struct removal_reading *reading,
                                    struct error *error);
/* As store_await_removal(). `feed` may be NULL. */
bool removal_feed_await(struct removal_feed *feed, struct scheduler *scheduler,
                        struct feed_waiter *waiter);
void removal_feed_cancel_await(struct feed_waiter *waiter);
/* For an object that is about to stop being served. */
void removal_feed_add(struct removal_feed *feed, const struct object *object);
/* Takes NULL too. */
void removal_feed_end(struct removal_feed *feed);
void removal_feeds_end(struct removal_feeds *feeds);

#endif
