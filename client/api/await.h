/* What a call waits for before it runs: objects or a hit that are not stored yet. */
#ifndef CAIRN_CLIENT_API_AWAIT_H
#define CAIRN_CLIENT_API_AWAIT_H

#include "base/hashmap.h"
#include "client/api/cache.h"
#include "client/call/call.h"

struct client_await {
    struct call *call;
    /* Runs once, on any thread. With CAIRN_OK the call goes ahead with what is there. */
    void (*done)(struct client_await *await, enum cairn_status status);
    struct cairn_cache *cache; /* NULL for a watch (single/feed_watches.h): no call waits for it */
    const struct cairn_chain *chain; /* NULL: the objects are named by hash */
    enum op op;
    VECTOR(struct request_body) requests; /* awaited one after the other */

    /* These belong to the thread that sends them: */
    uint64_t id;       /* of the request that is on the wire, or 0 */
    size_t done_count; /* of `requests` */
    bool follows_open; /* an OPEN went before that request */
    TAILQ_ENTRY(client_await) entry;
    UT_hash_handle by_id;
};

#endif
