/*
 * The result of cairn_read_removals(). Behind its public fields it has the reader's position in
 * each server's feed, from where the next call goes on. So the client itself keeps no state.
 */
#ifndef CAIRN_CLIENT_API_REMOVAL_PAGES_H
#define CAIRN_CLIENT_API_REMOVAL_PAGES_H

#include "base/error.h"
#include "base/vector.h"

struct removals_args {
    struct cairn_cache *cache;
    const struct cairn_removals *previous; /* may be NULL */
    struct cairn_removals **next;          /* for free(), but only on success */
};

struct feed_cursor {
    uint64_t member_id; /* 0 outside a cluster */
    uint64_t feed_id;   /* 0: the reader is new to this server */
    uint64_t position;
};

/* One server's part of a page. */
struct feed_answer {
    struct feed_cursor cursor;
    bool has_lost;
    VECTOR(struct cairn_removal) removals;
};

/* `page` may be NULL. */
struct feed_cursor removal_page_cursor(const struct cairn_removals *page, uint64_t member_id);
/* Joins the answers of the servers that have given one. */
enum cairn_status removal_page_deliver(const struct removals_args *args,
                                       const struct feed_answer *answers, size_t count,
                                       struct error *error);

#endif
