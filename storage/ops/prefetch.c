/* Reads objects from the disk before a client asks for them. */
#include "storage/ops/prefetch.h"

#define PREFETCH_LOADS_MAX 16384
#define REQUEST_LOADS_MAX 2048 /* they all start in one turn */
#define RESUME_LOADS_MAX 256

void prefetch_object(struct prefetch *prefetch, struct object *object)
{
    struct loader *loader = prefetch->loader;
    if (prefetch->stopped || object->has_ram || object_is_unavailable(loader->index, object))
        return;
    uint64_t bytes = object_page_bytes(object);
    prefetch->stopped = loader->loading_bytes + bytes > loader->config->pool_bytes / 4 * 3 ||
                        loader->count >= PREFETCH_LOADS_MAX ||
                        prefetch->load_count++ == REQUEST_LOADS_MAX ||
                        evict_for_ram(prefetch->evictor, bytes, PRESSURE_UNHELD) != ROOM_MADE ||
                        !load_start(loader, object);
}

static bool has_short_queue(const struct loader *loader)
{
    return loader->count <= RESUME_LOADS_MAX &&
           loader->loading_bytes <= loader->config->pool_bytes / 4;
}

void prefetch_hold(struct prefetch *prefetch, struct holds *holds, struct hold_position from,
                   size_t end)
{
    const struct hold_entry *entries;
    size_t count = holds_entries(holds, from.id, &entries);
    for (; from.entry < MIN(count, end) && !prefetch->stopped; from.entry++) {
        struct node *node = hold_entry_node(holds, entries[from.entry]);
        /* Making room may take this node's other objects, so the count is read afresh. */
        for (uint32_t k = 0; k < node->object_count; k++) {
            if (node->tier_objects[TIER_RAM] == node->object_count)
                break;
            if (node_object(node, k)->group == entries[from.entry].group)
                prefetch_object(prefetch, node_object(node, k));
        }
        if (prefetch->stopped && !has_short_queue(prefetch->loader))
            holds->prefetch_from = from;
    }
}

void prefetch_resume(struct prefetch prefetch, struct holds *holds)
{
    struct hold_position from = holds->prefetch_from;
    if (from.id == 0 || !has_short_queue(prefetch.loader))
        return;
    holds->prefetch_from.id = 0;
    prefetch_hold(&prefetch, holds, from, SIZE_MAX);
}
