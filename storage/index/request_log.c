/* The logs of lookups that had a request id. */
#include "storage/index/request_log.h"

#include <stdlib.h>

#define PAGE_RECORDS 256
#define OWN_PAGES 2
/* A log's newest page may be all but empty. */
#define POOL_PAGES ((REQUEST_LOG_LOOKUPS + PAGE_RECORDS - 1) / PAGE_RECORDS + 1 - OWN_PAGES)
/* A record has only the start of a long id, after what the engine has put before it. */
#define COMPARED_BYTES_MAX 96

struct request_log_page {
    struct request_log_page *older;
    struct request_log_page *newer;
    uint64_t first_number;
    struct lookup_record records[PAGE_RECORDS];
};

static struct request_log_page *take_oldest(struct request_log *log)
{
    struct request_log_page *page = log->oldest;
    log->oldest = page->newer;
    *(log->oldest ? &log->oldest->older : &log->newest) = NULL;
    if (log->page_count-- > OWN_PAGES) {
        log->pool->lent_pages--;
        if (log->page_count == OWN_PAGES)
            LIST_REMOVE(log, borrower);
    }
    return page;
}

static struct request_log_page *obtain_page(struct request_log *log)
{
    if (log->page_count < OWN_PAGES || log->pool->lent_pages < POOL_PAGES)
        return malloc(sizeof(struct request_log_page));
    struct request_log *longest = log, *other;
    LIST_FOREACH (other, &log->pool->borrowers, borrower)
        longest = other->page_count > longest->page_count ? other : longest;
    return take_oldest(longest);
}

static bool add_page(struct request_log *log)
{
    struct request_log_page *page = obtain_page(log);
    if (!page)
        return false;
    page->older = log->newest;
    page->newer = NULL;
    page->first_number = log->next_number;
    *(log->newest ? &log->newest->newer : &log->oldest) = page;
    log->newest = page;
    if (log->page_count == OWN_PAGES)
        LIST_INSERT_HEAD(&log->pool->borrowers, log, borrower);
    log->pool->lent_pages += ++log->page_count > OWN_PAGES;
    return true;
}

void request_log_add(struct request_log *log, struct request_log_pool *pool,
                     const struct lookup_record *record)
{
    log->pool = pool;
    bool has_room = log->newest && log->next_number - log->newest->first_number < PAGE_RECORDS;
    if (has_room || add_page(log))
        log->newest->records[log->next_number++ - log->newest->first_number] = *record;
}

void request_log_clear(struct request_log *log)
{
    while (log->oldest)
        free(take_oldest(log));
}

static bool ends_part(char next)
{
    return next == '\0' || next == '-' || next == '_';
}

static bool has_part(const char *whole, const char *part, size_t bytes)
{
    for (const char *at = whole; (at = strstr(at, part)); at++) {
        if ((at == whole || ends_part(at[-1])) &&
            (bytes == COMPARED_BYTES_MAX || ends_part(at[bytes])))
            return true;
    }
    return false;
}

/* A cursor holds the number of the last record that was examined, and the matches so far. */
void request_log_search(const struct request_log *log, struct slice id, uint64_t *cursor,
                        lookup_record_fn *visit, void *context)
{
    char part[COMPARED_BYTES_MAX + 1] = "";
    if (id.bytes > 0)
        memcpy(part, id.data, MIN(id.bytes, COMPARED_BYTES_MAX));
    size_t bytes = strlen(part);
    uint64_t number =
        *cursor ? MIN(*cursor / REQUEST_MATCHES_MAX, log->next_number) : log->next_number;
    uint64_t matches = *cursor % REQUEST_MATCHES_MAX;
    const struct request_log_page *page = bytes > 0 ? log->newest : NULL;
    *cursor = 0;
    for (size_t step = 0; step < REQUEST_SEARCH_STEP_LOOKUPS; step++) {
        while (page && page->first_number >= number)
            page = page->older;
        if (!page)
            return;
        const struct lookup_record *record = &page->records[--number - page->first_number];
        if (!has_part(record->source.request_id, part, bytes))
            continue;
        visit(context, record);
        if (++matches == REQUEST_MATCHES_MAX)
            return;
    }
    *cursor = number > 0 ? number * REQUEST_MATCHES_MAX + matches : 0;
}
