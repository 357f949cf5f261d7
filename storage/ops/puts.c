/* Puts: reserves RAM and quota for new objects, and publishes them. */
#include "storage/ops/puts.h"

#include "storage/index/budget.h"
#include "storage/index/chain_walk.h"
#include "storage/ops/expiry.h"
#include "storage/ops/prompt_limits.h"

#include <inttypes.h>

#define UNSEEN_SHARE 64
#define SPARSE_SHARE 16 /* of the index, for which a sparse keyspace may evict any other */

static void note_stored(struct claim *claim, struct object *object)
{
    if (!claim->has_stored)
        claim->results->receipt = account_receipt(claim->account);
    claim->has_stored = true;
    put_receipts_add_object(claim->claims->disk->writes.receipts, claim->account, object);
    claim->results->receipt.until = account_receipt(claim->account).until;
}

/* A put of a key that is there makes the same promise of durability as the first one did. */
static void put_again(struct claims *claims, struct object *object, bool no_wait)
{
    claims->stats->puts_present++;
    if (object_is_on_unavailable_drive(claims->index, object))
        disk_tier_drop_copy(claims->disk, object);
    if (config_has_disk(claims->config) && object->disk_state == DISK_NONE)
        write_queue_add(&claims->disk->writes, object, no_wait);
    else if (!no_wait)
        write_queue_require(&claims->disk->writes, object);
}

/* The batch lasts only until the claim is ready, and by then the object has its origin. */
static struct cairn_origin origin_of(const struct claim *claim, const struct claim_item *item)
{
    if (!item->object)
        return batch_origin(&claim->batch, item - claim->items);
    return (struct cairn_origin){.tag = object_tag(item->object),
                                 .stored_at_s = item->object->stored_at_s};
}

static bool is_void(const struct claim *claim, const struct claim_item *item)
{
    const struct index *index = claim->claims->index;
    struct cairn_origin origin = origin_of(claim, item);
    uint64_t start_sequence = claim->options.start_sequence;
    return node_voids_put(item->node, item->slot, start_sequence) ||
           tombstones_void_tag(&claim->tenant->tombstones, origin.tag, start_sequence) ||
           (origin.stored_at_s != 0 && origin.stored_at_s < index->now_s &&
            index_has_outlived(index, claim->tenant, (uint32_t)origin.stored_at_s));
}

/* The status that a write has without moving bytes, or CAIRN_AGAIN. */
static enum cairn_status settle_write(struct claim *claim, const struct claim_item *item)
{
    struct claims *claims = claim->claims;
    if (is_void(claim, item)) {
        claims->stats->puts_voided++;
        return CAIRN_VOIDED;
    }
    struct object *object = node_find_available(claims->index, item->node, item->slot);
    if (!object)
        return CAIRN_AGAIN;
    put_again(claims, object, claim->options.no_wait);
    note_stored(claim, object);
    return CAIRN_OK;
}

/* For the first item that needs any, and a small part of the quota more. */
static enum room free_quota(struct claim *claim)
{
    uint64_t share = MIN(claim->tenant->info.quota_bytes / UNSEEN_SHARE, CLAIM_BYTES_MAX);
    uint64_t wanted = 0;
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        uint64_t charge = quota_charge_bytes(item->bytes);
        bool is_new = *item_status(item) == CAIRN_AGAIN &&
                      !node_find_available(claim->claims->index, item->node, item->slot);
        if (is_new && (wanted == 0 || wanted + charge <= share))
            wanted += charge;
    }
    return evict_for_quota(claim->claims->evictor, claim->tenant, wanted);
}

/* The RAM that the put may take without waiting for the disk. */
static uint64_t unwritten_room_bytes(const struct claim *claim)
{
    const struct claims *claims = claim->claims;
    if (claim->options.no_wait || claims->disk->commits.failing)
        return UINT64_MAX;
    const struct claim *first = TAILQ_FIRST(&claims->awaiting_writes);
    uint64_t room = write_queue_put_room_bytes(&claims->disk->writes, claims->arriving_bytes);
    return first && first != claim && room != UINT64_MAX ? 0 : room;
}

static uint64_t choose_writes(struct claim *claim, bool may_take_ram)
{
    struct claims *claims = claim->claims;
    claim->needs_turn = claim->lacks_quota =
        claim->tenant->info.quota_bytes != NO_QUOTA && free_quota(claim) == ROOM_PENDING;
    if (claim->needs_turn)
        return 0;
    /* The policy can judge objects only once they are in, so a put evicts little ahead of that. */
    uint64_t budget = MIN(
        store_claim_bytes_max(claims->config->pool_bytes),
        MAX(allocator_free_bytes(claims->index->ram), claims->config->pool_bytes / UNSEEN_SHARE));
    uint64_t room = unwritten_room_bytes(claim);
    claim->outruns_disk = false;
    uint64_t granted = 0;
    uint64_t needed = 0;
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (*item_status(item) == CAIRN_AGAIN)
            *item_status(item) = (uint8_t)settle_write(claim, item);
        if (*item_status(item) != CAIRN_AGAIN || (granted > 0 && granted + item->bytes > budget))
            continue;
        uint64_t charge = quota_charge_bytes(item->bytes);
        uint64_t total = needed + round_up(item->bytes, PAGE_BYTES);
        bool fits_quota = charge <= tenant_free_bytes(claim->tenant);
        claim->lacks_quota |= !fits_quota;
        claim->outruns_disk |= total > room;
        if (!fits_quota || total > room ||
            (total > 0 && (!may_take_ram || total > evict_reachable_ram_bytes(claims->evictor))))
            continue;
        *item_status(item) = CAIRN_PENDING;
        claim->reserved_bytes += charge;
        claim->tenant->reserved_bytes += charge;
        granted += item->bytes;
        needed = total;
    }
    return needed;
}

static bool grant_write(struct claim *claim, struct claim_item *item)
{
    item->object = object_create(claim->claims->index, item->group, item->slot, item->bytes,
                                 origin_of(claim, item));
    return item->object && object_take_ram(claim->claims->index, item->object);
}

/* Of the missing ancestors that outnumber the put's objects. 0 if there is room for any number. */
static uint64_t entries_wanted(const struct claim *claim)
{
    const struct layout *layout = claim->keyspace->layout;
    const struct batch *batch = &claim->batch;
    uint64_t each = entries_per_node(layout->group_count, batch->chain.hash_bytes);
    uint32_t depth = batch_depth(layout, batch);
    if (depth <= batch->count || index_has_room(claim->claims->index, depth * each))
        return 0;
    uint32_t known = chain_known_depth(claim->keyspace, &batch->chain, false);
    return (depth - MIN(depth, known + batch->count)) * each;
}

/* Long chains with few objects pay for themselves: the sparsest keyspace gives way first, and a
 * put that would make its own very sparse can evict from no other after that. */
static enum room free_entries(struct claim *claim)
{
    struct claims *claims = claim->claims;
    uint64_t wanted = entries_wanted(claim);
    if (index_has_room(claims->index, wanted))
        return ROOM_MADE;
    int64_t excess = budget_excess_entries(claim->keyspace) + (int64_t)wanted;
    bool is_sparse = excess > (int64_t)(claims->config->entries_max / SPARSE_SHARE);
    const struct keyspace *sparsest =
        claim->spares_others ? NULL : budget_find_sparsest(claims->index, is_sparse ? excess : 0);
    enum room room = sparsest ? evict_for_entries(claims->evictor, sparsest, wanted) : ROOM_LACKING;
    if (room != ROOM_LACKING)
        return room;
    claim->spares_others = sparsest || claim->spares_others;
    return evict_for_entries(claims->evictor, is_sparse ? claim->keyspace : NULL, wanted);
}

/* Entries come free when other puts and their writes end. The put waits without its ancestors,
 * so that puts of long chains cannot block each other. */
static enum room await_entries(struct claim *claim)
{
    struct claims *claims = claim->claims;
    claims->index->quota_has_eased |= claim->prefix_end != NULL;
    node_unref(claims->index, claim->prefix_end);
    claim->prefix_end = NULL;
    claim->spares_others = false;
    if (config_now_ns(claims->config) < claim->deadline_ns &&
        (claims->count > 1 || claims->disk->writes.required_bytes > 0))
        return ROOM_LACKING;
    claim->refusal =
        FAIL(&claim->refusal_reason, CAIRN_FULL, "the index is at its limit, --max-entries");
    return ROOM_MADE;
}

/* One put a turn creates some of its missing ancestors. The policy hears of them as if the prompt
 * came in order. */
static enum room prepare_index(struct claim *claim)
{
    struct claims *claims = claim->claims;
    if (claim->refusal != CAIRN_OK)
        return ROOM_MADE;
    enum room room = free_entries(claim);
    if (room == ROOM_LACKING)
        return await_entries(claim);
    if (room == ROOM_PENDING || (claim->prefix_end && claims->has_extended))
        return ROOM_PENDING;
    struct node *node =
        batch_extend_prefix(claims->index, claim->keyspace, &claim->batch, claim->prefix_end,
                            (uint32_t)claims->scheduler->turn_units);
    if (!node)
        return ROOM_MADE;
    if (node->refs == 1)
        index_note_use(claims->index, (struct use){.kind = USE_PUT,
                                                   .node = node,
                                                   .chain = &claim->batch.chain,
                                                   .is_first = true});
    node_unref(claims->index, claim->prefix_end);
    claim->prefix_end = node;
    claims->has_extended = true;
    return ROOM_PENDING;
}

/* A put that cannot fit beside the pins would evict in vain, and hold up others while it waits. */
static enum cairn_status admit_write(const struct claim *claim, const struct claim_item *item,
                                     struct error *reason)
{
    const struct claims *claims = claim->claims;
    const struct tenant *tenant = claim->tenant;
    uint64_t bytes = item->bytes;
    if (node_find_available(claims->index, item->node, item->slot))
        return CAIRN_AGAIN;
    if (claim_check_size(claim, bytes, reason) != CAIRN_AGAIN)
        return CAIRN_TOO_LARGE;
    bool fits = config_has_disk(claims->config)
                    ? disk_tier_can_fit(claims->disk, bytes)
                    : claims->disk->space.pinned_bytes + round_up(bytes, PAGE_BYTES) <=
                          claims->config->pool_bytes;
    if (!fits)
        return FAIL(reason, CAIRN_TOO_LARGE, "%" PRIu64 " bytes do not fit in the server's %s%s",
                    bytes, config_has_disk(claims->config) ? "--disk" : "--ram",
                    claims->disk->space.pinned_bytes ? " beside its pins" : "");
    if (tenant->pinned_bytes + quota_charge_bytes(bytes) > tenant->info.quota_bytes)
        return FAIL(reason, CAIRN_TOO_LARGE, "%" PRIu64 " bytes are more than the tenant's quota%s",
                    bytes, tenant->pinned_bytes ? " has beside its pins" : "");
    if (claim->refusal == CAIRN_OK)
        return CAIRN_AGAIN;
    *reason = claim->refusal_reason;
    return claim->refusal;
}

static enum cairn_status publish(struct claim *claim, struct claim_item *item)
{
    struct claims *claims = claim->claims;
    struct object *object = item->object;
    enum cairn_status status = settle_write(claim, item);
    if (status != CAIRN_AGAIN)
        return status;
    uint32_t now_s = claims->index->now_s;
    object->stored_at_s = object->stored_at_s ? MIN(object->stored_at_s, now_s) : now_s;
    struct object *unavailable = node_find_object(item->node, item->slot);
    if (unavailable && object_is_expired(claims->index, unavailable)) {
        expiry_remove_object(claims->disk, unavailable);
        unavailable = NULL;
    }
    if (unavailable ? !disk_tier_replace_object(claims->disk, unavailable, object)
                    : !object_insert(claims->index, item->node, object))
        return CAIRN_NO_MEMORY;
    if (config_has_disk(claims->config))
        write_queue_add(&claims->disk->writes, object, claim->options.no_wait);
    note_stored(claim, object);
    awaits_note_published(claims->awaits, item->node, item->group);
    claims->stats->puts++;
    claims->stats->put_bytes += object->bytes;
    return CAIRN_OK;
}

struct claim *puts_claim(struct claims *claims, struct keyspace *keyspace,
                         const struct batch *batch, const struct claim_options *options,
                         struct batch_results *results)
{
    static const struct claim_kind PUT = {.use = USE_PUT,
                                          .prepare = prepare_index,
                                          .admit = admit_write,
                                          .choose = choose_writes,
                                          .grant = grant_write,
                                          .finish = publish};
    struct claim *claim = claim_create(claims, &PUT, keyspace, batch, options, results);
    if (!claim)
        return NULL;
    if (options->start_sequence == 0)
        claim->options.start_sequence = claims->index->sequence;
    disk_tier_add_keyspace(claims->disk, keyspace);
    claim->account =
        put_receipts_get_account(claims->disk->writes.receipts, keyspace, options->client_id);
    claim->refusal =
        prompt_limits_check(claims->disk, keyspace, &claim->batch, &claim->refusal_reason);
    claim_start(claim);
    return claim;
}
