/* The result of cairn_read_removals(). */
#include "client/api/removal_pages.h"

struct removal_page {
    struct cairn_removals public;
    size_t cursor_count;
    struct feed_cursor cursors[]; /* the removals follow them */
};

struct feed_cursor removal_page_cursor(const struct cairn_removals *page, uint64_t member_id)
{
    const struct removal_page *whole = (const struct removal_page *)page;
    for (size_t i = 0; whole && i < whole->cursor_count; i++) {
        if (whole->cursors[i].member_id == member_id)
            return whole->cursors[i];
    }
    return (struct feed_cursor){.member_id = member_id};
}

enum cairn_status removal_page_deliver(const struct removals_args *args,
                                       const struct feed_answer *answers, size_t count,
                                       struct error *error)
{
    const struct removal_page *previous = (const struct removal_page *)args->previous;
    /* A server that has come says so itself. One that has gone shows in the count. */
    bool has_lost = !previous || previous->cursor_count != count;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        has_lost |= answers[i].has_lost;
        total += answers[i].removals.count;
    }
    struct removal_page *page =
        malloc(sizeof *page + count * sizeof *page->cursors + total * sizeof(struct cairn_removal));
    if (!page)
        return FAIL_NO_MEMORY(error);
    struct cairn_removal *removals = (struct cairn_removal *)&page->cursors[count];
    page->public =
        (struct cairn_removals){.has_lost = has_lost, .count = total, .removals = removals};
    page->cursor_count = count;
    for (size_t i = 0; i < count; i++) {
        page->cursors[i] = answers[i].cursor;
        VECTOR_FOREACH (removal, &answers[i].removals)
            *removals++ = *removal;
    }
    *args->next = &page->public;
    return CAIRN_OK;
}
