/* The table of the prefixes that may have objects waiting for the disk. */
#include "storage/disk/pending_prefixes.h"

#include <stdlib.h>

static struct pending_prefix *find(const struct pending_prefixes *prefixes, struct node *end)
{
    struct pending_prefix *prefix;
    HASH_FIND_PTR(prefixes->by_end, &end, prefix);
    return prefix;
}

void pending_prefixes_add(struct pending_prefixes *prefixes, struct node *end, uint64_t sequence)
{
    if (find(prefixes, end))
        return;
    if (HASH_COUNT(prefixes->by_end) == PENDING_PREFIXES_MAX)
        pending_prefixes_remove(prefixes, prefixes->by_end->end);
    struct pending_prefix *prefix = malloc(sizeof *prefix);
    if (!prefix)
        return;
    *prefix = (struct pending_prefix){.end = end, .sequence = sequence};
    HASH_ADD_PTR(prefixes->by_end, end, prefix);
    if (!HASH_WAS_ADDED(prefix->hh))
        free(prefix);
}

void pending_prefixes_remove(struct pending_prefixes *prefixes, struct node *end)
{
    struct pending_prefix *prefix = find(prefixes, end);
    if (!prefix)
        return;
    if (prefix == prefixes->current)
        pending_prefixes_advance(prefixes);
    HASH_DEL(prefixes->by_end, prefix);
    free(prefix);
}

void pending_prefixes_clear(struct pending_prefixes *prefixes)
{
    struct pending_prefix *prefix = prefixes->by_end;
    HASH_CLEAR(hh, prefixes->by_end);
    for (struct pending_prefix *next; prefix; prefix = next) {
        next = prefix->hh.next;
        free(prefix);
    }
    *prefixes = (struct pending_prefixes){0};
}

static int compare_ranks(const struct pending_prefix *a, const struct pending_prefix *b)
{
    if (a->rank != b->rank)
        return a->rank > b->rank ? 1 : -1;
    return a->sequence > b->sequence ? 1 : -1;
}

void pending_prefixes_sort(struct pending_prefixes *prefixes)
{
    HASH_SORT(prefixes->by_end, compare_ranks);
    prefixes->walked_to = NULL;
    prefixes->current = prefixes->by_end;
    while (prefixes->current && prefixes->current->hh.next)
        prefixes->current = prefixes->current->hh.next;
}

void pending_prefixes_advance(struct pending_prefixes *prefixes)
{
    prefixes->current = prefixes->current->hh.prev;
    prefixes->walked_to = NULL;
}
