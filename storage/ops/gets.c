/* Gets: takes references to objects, and loads those that are only on the disk. */
#include "storage/ops/gets.h"

#include <inttypes.h>

static enum cairn_status admit_read(const struct claim *claim, const struct claim_item *item,
                                    struct error *reason)
{
    const struct object *object = node_find_available(claim->claims->index, item->node, item->slot);
    if (object && object_plain_bytes(claim->keyspace, object) != item->bytes)
        return FAIL(reason, CAIRN_WRONG_SIZE,
                    "the buffer has %" PRIu64 " bytes, but the object has %" PRIu64, item->bytes,
                    object_plain_bytes(claim->keyspace, object));
    return object ? claim_check_size(claim, object->bytes, reason) : CAIRN_AGAIN;
}

static uint64_t choose_reads(struct claim *claim, bool may_take_ram)
{
    struct claims *claims = claim->claims;
    uint64_t budget = store_claim_bytes_max(claims->config->pool_bytes);
    uint64_t granted = 0;
    uint64_t needed = 0;
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (*item_status(item) != CAIRN_AGAIN)
            continue;
        struct object *object = node_find_available(claims->index, item->node, item->slot);
        if (!object || object_plain_bytes(claim->keyspace, object) != item->bytes) {
            *item_status(item) = object ? CAIRN_WRONG_SIZE : CAIRN_MISS;
            claims->stats->get_misses += !object;
            continue;
        }
        uint64_t need = object->has_ram ? 0 : object_page_bytes(object);
        /* A reference to an idle object puts its RAM out of reach. */
        uint64_t busy = object->ram_class != RAM_BUSY ? object_page_bytes(object) : 0;
        if ((granted > 0 && granted + item->bytes > budget) ||
            (needed + need > 0 &&
             (!may_take_ram || needed + need + busy > evict_reachable_ram_bytes(claims->evictor))))
            continue;
        object_io_ref(claims->index, item->object = object);
        *item_status(item) = CAIRN_PENDING;
        granted += item->bytes;
        needed += need;
    }
    return needed;
}

static void on_loaded(struct load_waiter *waiter, enum cairn_status status)
{
    struct claim_item *item = CONTAINER_OF(waiter, struct claim_item, load_waiter);
    struct claim *claim = item->claim;
    item->awaits_load = false;
    if (status != CAIRN_OK) {
        *item_status(item) = (uint8_t)status;
        object_io_unref(claim->claims->index, item->object);
        item->object = NULL;
    }
    if (--claim->loads_left == 0)
        claim_enter_state(claim, CLAIM_AWAIT_CALLBACK);
}

static bool grant_read(struct claim *claim, struct claim_item *item)
{
    if (!item->object->has_ram && !load_start(claim->claims->loader, item->object))
        return false;
    if (item->object->loading) {
        item->load_waiter.done = on_loaded;
        item->awaits_load = true;
        claim->loads_left++;
        load_add_waiter(claim->claims->loader, item->object, &item->load_waiter);
    }
    return true;
}

/* The drives can read the next claim's objects while the client copies this one's. */
static void read_ahead(struct claim *claim)
{
    struct prefetch prefetch = claims_begin_prefetch(claim->claims);
    uint64_t budget = store_claim_bytes_max(claim->claims->config->pool_bytes);
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (*item_status(item) != CAIRN_AGAIN)
            continue;
        if (prefetch.stopped || item->bytes > budget)
            return;
        budget -= item->bytes;
        struct object *object = node_find_object(item->node, item->slot);
        if (object)
            prefetch_object(&prefetch, object);
    }
}

/* Not at the end of the claim, which a small get's client does not wait for. */
static void count_get(struct claim *claim, struct claim_item *item)
{
    struct object *object = item->object;
    struct claims *claims = claim->claims;
    if (claim->options.skip_lru_touch)
        return;
    object_count_get(claims->index, object);
    write_queue_note_get(&claims->disk->writes, object);
    claims->stats->gets++;
    claims->stats->get_bytes += object->bytes;
}

struct claim *gets_claim(struct claims *claims, struct keyspace *keyspace,
                         const struct batch *batch, const struct claim_options *options,
                         struct batch_results *results)
{
    static const struct claim_kind GET = {.use = USE_GET,
                                          .admit = admit_read,
                                          .choose = choose_reads,
                                          .grant = grant_read,
                                          .look_ahead = read_ahead,
                                          .note_ready = count_get};
    struct claim *claim = claim_create(claims, &GET, keyspace, batch, options, results);
    if (claim)
        claim_start(claim);
    return claim;
}
