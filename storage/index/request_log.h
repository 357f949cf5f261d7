/*
 * Each tenant's log of the lookups that had a request id, for `cairnctl misses --request`. A log is
 * a queue of pages. Its first two pages are its own, and further ones come from a pool that all
 * tenants share. Once the pool is used up, the longest log gives up its oldest page, so a tenant
 * cannot shorten another's log below the length of its own. Store thread only.
 */
#ifndef CAIRN_STORAGE_INDEX_REQUEST_LOG_H
#define CAIRN_STORAGE_INDEX_REQUEST_LOG_H

#include "storage/types/lookup_record.h"

#define REQUEST_LOG_LOOKUPS 100000 /* that a tenant keeps at least, if it is the only one */
#define REQUEST_SEARCH_STEP_LOOKUPS 1024
#define REQUEST_MATCHES_MAX 256

/* All zeros is an unused one. */
struct request_log_pool {
    LIST_HEAD(, request_log) borrowers;
    size_t lent_pages;
};

/* All zeros is an empty one. */
struct request_log {
    struct request_log_page *newest;
    struct request_log_page *oldest;
    size_t page_count;
    uint64_t next_number; /* of a record */
    struct request_log_pool *pool;
    LIST_ENTRY(request_log) borrower;
};

/* Does nothing without memory. */
void request_log_add(struct request_log *log, struct request_log_pool *pool,
                     const struct lookup_record *record);
void request_log_clear(struct request_log *log);

typedef void lookup_record_fn(void *context, const struct lookup_record *record);

/*
 * One step of a search, from the newest record back. The cursor is 0 at the start and at the end.
 * Engines add to the id that their user knows, as in "0_chatcmpl-ID-8f3a12bc". So a record matches
 * if its id has `id` between its ends, dashes or underscores.
 */
void request_log_search(const struct request_log *log, struct slice id, uint64_t *cursor,
                        lookup_record_fn *visit, void *context);

#endif
