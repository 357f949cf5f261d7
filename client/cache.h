/* The calls on a whole layout, as a cluster's client needs them for each member. */
#ifndef CAIRN_CLIENT_CACHE_H
#define CAIRN_CLIENT_CACHE_H

#include "client/exchange.h"

struct cache_arguments {
    struct cairn_cache *cache;
    uint64_t *deleted;
};

/* A request with no fields but the layout, which may be NULL. */
enum cairn_status ask_plainly(struct call *call, struct cairn_cache *cache, enum op op);
work_fn flush_cache;
work_fn purge_cache;

#endif
