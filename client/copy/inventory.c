/* Lists a layout's boundaries and objects on one server, and links them. */
#include "client/copy/inventory.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

int priority_compare(const struct copy_priority *a, const struct copy_priority *b)
{
    if (a->is_pinned != b->is_pinned)
        return COMPARE(b->is_pinned, a->is_pinned);
    if (a->worth != b->worth)
        return COMPARE(b->worth, a->worth);
    return a->gets != b->gets ? COMPARE(b->gets, a->gets) : COMPARE(b->stored_at_s, a->stored_at_s);
}

static int compare_slices(struct slice a, struct slice b)
{
    return a.bytes != b.bytes ? COMPARE(a.bytes, b.bytes) : memcmp(a.data, b.data, a.bytes);
}

static int compare_hashes(const void *left, const void *right, void *inventory)
{
    return compare_slices(inventory_hash(inventory, *(const uint32_t *)left),
                          inventory_hash(inventory, *(const uint32_t *)right));
}

static int compare_end_tokens(const void *left, const void *right)
{
    return COMPARE(((const struct inventory_node *)left)->end_token,
                   ((const struct inventory_node *)right)->end_token);
}

uint32_t inventory_find(const struct inventory *inventory, struct slice hash)
{
    for (size_t low = 0, high = inventory->nodes.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = compare_slices(inventory_hash(inventory, inventory->by_hash[middle]), hash);
        if (order == 0)
            return inventory->by_hash[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return NO_NODE;
}

static void add_boundaries(struct inventory *inventory, const struct cairn_boundary_page *page)
{
    for (const struct cairn_boundary *one = page->boundaries; one < page->boundaries + page->count;
         one++) {
        VECTOR_PUSH(&inventory->nodes, (struct inventory_node){
                                           .hash_offset = inventory->hashes.bytes,
                                           .priority.worth = one->worth > 0 ? (float)one->worth : 0,
                                           .parent = NO_NODE,
                                           .end_token = one->end_token,
                                           .hash_bytes = one->hash_bytes,
                                           .parent_bytes = one->parent_bytes});
        write_raw(&inventory->hashes, one->hash, one->hash_bytes);
        write_raw(&inventory->hashes, one->parent, one->parent_bytes);
    }
}

/* A node's objects come together, on one page. */
static void add_objects(struct inventory *inventory, const struct cairn_page *page)
{
    for (const struct cairn_info *info = page->infos; info < page->infos + page->count; info++) {
        uint32_t index = inventory_find(inventory, (struct slice){info->hash, info->hash_bytes});
        if (index == NO_NODE)
            continue;
        struct inventory_node *node = &inventory->nodes.items[index];
        struct inventory_object object = {.stored_bytes =
                                              info->packed_bytes ? info->packed_bytes : info->bytes,
                                          .node = index,
                                          .shard = (uint16_t)info->shard,
                                          .group = (uint8_t)info->group};
        if (node->object_count == 0)
            node->first_object = (uint32_t)inventory->objects.count;
        if (node->place == NODE_ORPHANED || !VECTOR_PUSH(&inventory->objects, object))
            continue;
        struct inventory_node *root = &inventory->nodes.items[node->root];
        root->tag = MAX(root->tag, page->tags[info - page->infos]);
        node->object_count++;
        node->priority.is_pinned |= info->flags & (CAIRN_INFO_PINNED | CAIRN_INFO_NAMED_PIN);
        node->priority.gets = MAX(node->priority.gets, info->gets);
        node->priority.stored_at_s = MAX(node->priority.stored_at_s, (uint32_t)info->stored_at_s);
        inventory->stored_bytes += object.stored_bytes;
    }
}

/* Links the node, whose parent has had its turn. A tree that a crash has cut has bare ancestors. */
static enum node_place link_node(struct inventory *inventory, const struct layout *layout,
                                 uint32_t index)
{
    struct inventory_node *node = &inventory->nodes.items[index];
    node->root = index;
    if (node->end_token == 0 || layout->step_tokens == 0 ||
        node->end_token % layout->unit_tokens != 0 ||
        node->end_token / layout->unit_tokens > CHAIN_HASHES_MAX)
        return NODE_BARE;
    uint32_t parent_token = (node->end_token - 1) / layout->step_tokens * layout->step_tokens;
    if (node->parent_bytes == 0)
        return parent_token == 0 ? NODE_LINKED : NODE_BARE;
    struct slice hash = inventory_hash(inventory, index);
    uint32_t found =
        inventory_find(inventory, (struct slice){hash.data + hash.bytes, node->parent_bytes});
    if (found == NO_NODE)
        return NODE_ORPHANED;
    struct inventory_node *parent = &inventory->nodes.items[found];
    if (parent->end_token != parent_token || parent->hash_bytes != node->hash_bytes)
        return NODE_BARE;
    if (parent->place == NODE_LINKED) {
        node->parent = found;
        node->root = parent->root;
        parent->child_count++;
    }
    return parent->place;
}

static bool link_nodes(struct inventory *inventory, const struct layout *layout)
{
    size_t count = inventory->nodes.count;
    inventory->by_hash = calloc(count + 1, sizeof *inventory->by_hash);
    if (!inventory->by_hash || inventory->nodes.failed || inventory->hashes.failed)
        return false;
    if (count > 0)
        qsort(inventory->nodes.items, count, sizeof *inventory->nodes.items, compare_end_tokens);
    for (uint32_t i = 0; i < count; i++)
        inventory->by_hash[i] = i;
    qsort_r(inventory->by_hash, count, sizeof *inventory->by_hash, compare_hashes, inventory);
    for (uint32_t i = 0; i < count; i++)
        inventory->nodes.items[i].place = (uint8_t)link_node(inventory, layout, i);
    return true;
}

static enum cairn_status add_pages(struct inventory *inventory, struct site *site, size_t slot,
                                   struct list_args list)
{
    enum cairn_status status;
    do {
        void *page = NULL;
        list.page = &page;
        if ((status = site_list(site, slot, &list)) != CAIRN_OK)
            return status;
        if (list.op == OP_BOUNDARIES) {
            add_boundaries(inventory, page);
            list.cursor = ((const struct cairn_boundary_page *)page)->cursor;
        } else {
            add_objects(inventory, page);
            list.cursor = ((const struct cairn_page *)page)->cursor;
        }
        free(page);
    } while ((status = job_check(site->job)) == CAIRN_OK && list.cursor != 0);
    return status;
}

enum cairn_status inventory_load(struct inventory *inventory, struct site *site, size_t slot,
                                 struct cairn_cache *cache)
{
    enum cairn_status status =
        add_pages(inventory, site, slot, (struct list_args){.op = OP_BOUNDARIES, .cache = cache});
    if (status != CAIRN_OK)
        return status;
    if (!link_nodes(inventory, cache->layout))
        return FAIL_NO_MEMORY(site->job->error);
    status = add_pages(inventory, site, slot, (struct list_args){.op = OP_LIST, .cache = cache});
    return inventory->objects.failed ? FAIL_NO_MEMORY(site->job->error) : status;
}

void inventory_free(struct inventory *inventory)
{
    VECTOR_FREE(&inventory->nodes);
    VECTOR_FREE(&inventory->objects);
    free(inventory->by_hash);
    writer_free(&inventory->hashes);
}

bool inventory_chain(const struct inventory *inventory, const struct layout *layout, uint32_t index,
                     struct cairn_chain *chain)
{
    const struct inventory_node *nodes = inventory->nodes.items;
    size_t hash_bytes = nodes[index].hash_bytes;
    uint32_t count = nodes[index].end_token / layout->unit_tokens;
    uint8_t *hashes = calloc(count, hash_bytes);
    for (; hashes && index != NO_NODE; index = nodes[index].parent)
        memcpy(hashes + (nodes[index].end_token / layout->unit_tokens - 1) * hash_bytes,
               inventory_hash(inventory, index).data, hash_bytes);
    *chain =
        (struct cairn_chain){.hashes = hashes, .hash_bytes = (uint32_t)hash_bytes, .count = count};
    return hashes != NULL;
}
