/* What gets and puts share: the states of a claim, and the queues in which it waits. */
#include "storage/ops/claims.h"

#include "storage/index/chain_walk.h"

#include <inttypes.h>

uint64_t store_claim_bytes_max(uint64_t pool_bytes)
{
    return MIN(CLAIM_BYTES_MAX, pool_bytes / 4);
}

/* Whether it is granted, or a put of what is there already. */
static bool is_new_use(struct claim_item *item)
{
    return !item->is_noted &&
           (*item_status(item) == CAIRN_PENDING || *item_status(item) == CAIRN_OK);
}

static void note_item(struct claim_item *item, enum use_kind kind, bool is_first)
{
    const struct batch *batch = &item->claim->batch;
    index_note_use(item->claim->claims->index,
                   (struct use){.kind = kind,
                                .chain = batch->chained ? &batch->chain : NULL,
                                .node = item->node,
                                .group = item->group,
                                .slot = item->slot,
                                .is_first = is_first});
    item->is_noted = true;
}

/* The deepest goes first, so that the policy walks the prefix once whatever the items' order. */
static void note_uses(struct claim *claim, enum use_kind kind)
{
    struct claim_item *deepest = NULL;
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (is_new_use(item) && (!deepest || item->node->end_token >= deepest->node->end_token))
            deepest = item;
    }
    if (!deepest)
        return;
    note_item(deepest, kind, true);
    for (struct claim_item *item = claim->items + claim->count; item-- > claim->items;) {
        if (is_new_use(item))
            note_item(item, kind, false);
    }
}

/* NULL for a state without one. */
static struct claim_list *list_of(const struct claim *claim)
{
    struct claims *claims = claim->claims;
    struct claim_list *lists[CLAIM_GRANTED + 1] = {[CLAIM_AWAIT_RAM] = &claims->awaiting_ram,
                                                   [CLAIM_AWAIT_WRITES] = &claims->awaiting_writes,
                                                   [CLAIM_AWAIT_QUOTA] = &claims->awaiting_quota,
                                                   [CLAIM_AWAIT_CALLBACK] = &claims->ready};
    return lists[claim->state];
}

void claim_enter_state(struct claim *claim, enum claim_state state)
{
    if (list_of(claim))
        TAILQ_REMOVE(list_of(claim), claim, link);
    claim->state = state;
    if (list_of(claim))
        TAILQ_INSERT_TAIL(list_of(claim), claim, link);
}

static void enter_wait(struct claim *claim)
{
    enum claim_state state = claim->lacks_quota    ? CLAIM_AWAIT_QUOTA
                             : claim->outruns_disk ? CLAIM_AWAIT_WRITES
                                                   : CLAIM_AWAIT_RAM;
    claim->has_waited |= !claim->needs_turn;
    if (claim->state != state)
        claim_enter_state(claim, state);
}

static void fill_items(struct claim *claim)
{
    struct claims *claims = claim->claims;
    struct keyspace *keyspace = claim->keyspace;
    struct batch_results *results = claim->results;
    const struct batch *batch = &claim->batch;
    bool may_create = claim->options.write && claim->refusal == CAIRN_OK;
    struct node **nodes = batch_resolve(claims->index, keyspace, batch, true, may_create, results);
    for (uint32_t i = 0; nodes && i < batch->count; i++) {
        const struct batch_entry *entry = &batch->entries[i];
        if (claim->refusal != CAIRN_OK && results->statuses[i] == CAIRN_MISS)
            results_refuse(results, batch, i, claim->refusal, &claim->refusal_reason);
        claims->stats->get_misses += results->statuses[i] == CAIRN_MISS;
        if (!nodes[i])
            continue;
        uint32_t slot = layout_slot(keyspace->layout, entry->group, entry->shard);
        claim->items[i] =
            (struct claim_item){.claim = claim,
                                .node = nodes[i],
                                .object = NULL,
                                .bytes = entry->packed_bytes ? entry->packed_bytes : entry->bytes,
                                .slot = (uint16_t)slot,
                                .group = (uint8_t)entry->group};
        struct error reason;
        enum cairn_status status = claim->kind->admit(claim, &claim->items[i], &reason);
        results->statuses[i] = (uint8_t)status;
        if (status != CAIRN_AGAIN)
            results_refuse(results, batch, i, status, &reason);
    }
    for (uint32_t i = 0; claim->options.write && i < batch->count; i++) {
        claims->stats->puts_too_large += results->statuses[i] == CAIRN_TOO_LARGE;
        claims->stats->puts_full += results->statuses[i] == CAIRN_FULL;
    }
    free(nodes);
    claim->has_nodes = true;
}

/* So that the claim has nothing while it waits for eviction. */
static void undo_choice(struct claim *claim)
{
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (*item_status(item) == CAIRN_PENDING)
            *item_status(item) = CAIRN_AGAIN;
        if (item->object)
            object_io_unref(claim->claims->index, item->object);
        item->object = NULL;
    }
    claim->tenant->reserved_bytes -= claim->reserved_bytes;
    claim->reserved_bytes = 0;
}

/* False if every item that was undecided still is. */
static bool try_grant(struct claim *claim, bool may_take_ram)
{
    struct claims *claims = claim->claims;
    enum room room =
        !claim->has_nodes && claim->kind->prepare ? claim->kind->prepare(claim) : ROOM_MADE;
    claim->needs_turn = room == ROOM_PENDING;
    claim->lacks_quota = room != ROOM_MADE;
    if (room != ROOM_MADE)
        return false;
    if (!claim->has_nodes)
        fill_items(claim);
    uint64_t needed = claim->kind->choose(claim, may_take_ram);
    /* First, so that making room spares the prefix that this request builds on. */
    if (!claim->options.skip_lru_touch)
        note_uses(claim, claim->kind->use);
    if (needed > 0 &&
        evict_for_ram(claims->evictor, needed, PRESSURE_BREAK_HOLDS) == ROOM_PENDING) {
        undo_choice(claim);
        claim->needs_turn = true;
        claim->lacks_quota = claim->outruns_disk = false;
        return false;
    }
    uint32_t undecided = 0;
    uint32_t granted = 0;
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        undecided += *item_status(item) == CAIRN_AGAIN;
        if (*item_status(item) != CAIRN_PENDING)
            continue;
        granted++;
        if (claim->kind->grant(claim, item))
            continue;
        *item_status(item) = CAIRN_NO_MEMORY;
        if (item->object)
            object_io_unref(claims->index, item->object);
        item->object = NULL;
    }
    if (undecided > 0 && granted == 0)
        return false;
    if (claim->options.write && !claim->options.no_wait)
        claims->arriving_bytes += claim->arriving_bytes = needed;
    if (undecided > 0 && claim->kind->look_ahead)
        claim->kind->look_ahead(claim);
    claim_enter_state(claim, claim->loads_left ? CLAIM_AWAIT_LOADS : CLAIM_AWAIT_CALLBACK);
    return true;
}

static void give_up(struct claim *claim)
{
    /* Asking again for the entries beyond the claim costs a put that does not wait no time. */
    uint32_t count = claim->options.no_wait ? claim->count : claim->batch_count;
    for (uint32_t i = 0; i < count; i++) {
        if (claim->statuses[i] == CAIRN_AGAIN) {
            claim->statuses[i] = CAIRN_FULL;
            claim->claims->stats->puts_full += claim->options.write;
        }
    }
    claim_enter_state(claim, CLAIM_AWAIT_CALLBACK);
}

struct claim *claim_create(struct claims *claims, const struct claim_kind *kind,
                           struct keyspace *keyspace, const struct batch *batch,
                           const struct claim_options *options, struct batch_results *results)
{
    uint32_t count = MIN(batch->count, CLAIM_ITEMS_MAX);
    uint32_t wait_ms = options->no_wait ? 0 : options->wait_ms;
    struct claim *claim = calloc(1, sizeof *claim + count * sizeof(struct claim_item));
    if (!claim)
        return NULL;
    *claim = (struct claim){.claims = claims,
                            .kind = kind,
                            .options = *options,
                            .tenant = keyspace->info.tenant,
                            .keyspace = keyspace,
                            .statuses = results->statuses,
                            .batch = *batch,
                            .batch_count = batch->count,
                            .results = results,
                            .state = CLAIM_GRANTED,
                            .deadline_ns = config_now_ns(claims->config) + wait_ms * NS_PER_MS,
                            .count = count};
    for (uint32_t i = 0; i < count; i++)
        claim->items[i].claim = claim;
    claim->batch.count = count;
    memset(results->statuses, CAIRN_AGAIN, batch->count);
    claims->count++;
    keyspace->claim_count++;
    return claim;
}

void claim_start(struct claim *claim)
{
    if (try_grant(claim, claim->options.no_wait || TAILQ_EMPTY(&claim->claims->awaiting_ram)))
        return;
    if (claim->options.no_wait && !claim->needs_turn)
        give_up(claim);
    else
        enter_wait(claim);
}

enum cairn_status claim_check_size(const struct claim *claim, uint64_t bytes, struct error *reason)
{
    if (bytes <= MIN(OBJECT_BYTES_MAX, claim->claims->config->pool_bytes))
        return CAIRN_AGAIN;
    return FAIL(reason, CAIRN_TOO_LARGE,
                "%" PRIu64 " bytes are more than the server's --ram, or than 4 GiB", bytes);
}

struct prefetch claims_begin_prefetch(const struct claims *claims)
{
    bool stopped = !config_has_disk(claims->config) || !TAILQ_EMPTY(&claims->awaiting_ram);
    return (struct prefetch){
        .loader = claims->loader, .evictor = claims->evictor, .stopped = stopped};
}

static void serve_quota_claims(struct claims *claims, uint64_t now_ns)
{
    bool has_eased = claims->index->quota_has_eased;
    for (struct claim *claim = TAILQ_FIRST(&claims->awaiting_quota), *next; claim; claim = next) {
        next = TAILQ_NEXT(claim, link);
        bool is_due = claim->deadline_ns <= now_ns;
        if (!(has_eased || is_due || claim->needs_turn) ||
            try_grant(claim, is_due || TAILQ_EMPTY(&claims->awaiting_ram)))
            continue;
        if (is_due && !claim->needs_turn)
            give_up(claim);
        else
            enter_wait(claim);
    }
    claims->index->quota_has_eased = false;
    /* The first has used up the turn's budget, so another tenant's put goes first in the next.
     */
    struct claim *first = TAILQ_FIRST(&claims->awaiting_quota);
    if (first && first->needs_turn)
        claim_enter_state(first, CLAIM_AWAIT_QUOTA);
}

/* In order, and only the first is worth a try before its deadline. Returns when the next is due. */
static uint64_t serve_in_order(struct claims *claims, struct claim_list *list, uint64_t now_ns)
{
    uint64_t next_ns = NEVER_NS;
    bool is_first = true;
    for (struct claim *claim = TAILQ_FIRST(list), *next; claim; claim = next) {
        next = TAILQ_NEXT(claim, link);
        bool is_due = claim->deadline_ns <= now_ns;
        bool worth_trying = is_due || (is_first && evict_reachable_ram_bytes(claims->evictor) > 0);
        bool may_take_ram =
            is_due || list == &claims->awaiting_ram || TAILQ_EMPTY(&claims->awaiting_ram);
        if (worth_trying && try_grant(claim, may_take_ram))
            continue;
        if (is_due && !claim->needs_turn) {
            give_up(claim);
            continue;
        }
        enter_wait(claim);
        is_first &= list_of(claim) != list;
        next_ns = MIN(next_ns, claim->deadline_ns);
    }
    return next_ns;
}

uint64_t claims_serve(struct claims *claims, uint64_t now_ns)
{
    serve_quota_claims(claims, now_ns);
    uint64_t next_ns = serve_in_order(claims, &claims->awaiting_ram, now_ns);
    uint64_t writes_ns = serve_in_order(claims, &claims->awaiting_writes, now_ns);
    next_ns = MIN(next_ns, writes_ns);
    if (!TAILQ_EMPTY(&claims->awaiting_writes))
        write_queue_note_throttled(&claims->disk->writes, now_ns);
    const struct claim *claim;
    TAILQ_FOREACH (claim, &claims->awaiting_quota, link)
        next_ns = MIN(next_ns, claim->needs_turn ? now_ns : claim->deadline_ns);
    return next_ns;
}

bool claims_notify(struct claims *claims)
{
    bool any = !TAILQ_EMPTY(&claims->ready);
    for (struct claim *claim; (claim = TAILQ_FIRST(&claims->ready));) {
        claim_enter_state(claim, CLAIM_GRANTED);
        for (uint32_t i = 0; claim->kind->note_ready && i < claim->count; i++) {
            if (claim->items[i].object)
                claim->kind->note_ready(claim, &claim->items[i]);
        }
        claim->options.ready(claim->options.context);
    }
    return any;
}

bool claim_has_waited(const struct claim *claim)
{
    return claim->has_waited;
}

void claim_spans(const struct claim *claim, struct spans *spans)
{
    for (const struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (item->object)
            object_spans(item->object, claim->claims->config->pool, item->object->bytes, spans);
    }
}

void claim_write_packed_sizes(const struct claim *claim, struct writer *out)
{
    if (claim->options.write || !claim->keyspace->layout->has_packed_groups)
        return;
    for (const struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (item->object)
            write_u32(out, object_packed_bytes(claim->keyspace, item->object));
    }
}

void claim_finish(struct claim *claim)
{
    scheduler_assert_thread(claim->claims->scheduler);
    assert(claim->state == CLAIM_GRANTED || claim->state == CLAIM_AWAIT_CALLBACK);
    if (claim->options.write)
        index_read_clock(claim->claims->index);
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (item->object)
            *item_status(item) = claim->kind->finish ? claim->kind->finish(claim, item) : CAIRN_OK;
    }
    claim_drop(claim);
}

void claim_drop(struct claim *claim)
{
    struct claims *claims = claim->claims;
    scheduler_assert_thread(claims->scheduler);
    claim_enter_state(claim, CLAIM_GRANTED);
    for (struct claim_item *item = claim->items; item < claim->items + claim->count; item++) {
        if (item->awaits_load)
            LIST_REMOVE(&item->load_waiter, link);
        if (item->object)
            object_io_unref(claims->index, item->object);
        node_unref(claims->index, item->node);
    }
    node_unref(claims->index, claim->prefix_end);
    put_receipts_unref_account(claims->disk->writes.receipts, claim->account);
    claim->tenant->reserved_bytes -= claim->reserved_bytes;
    claims->arriving_bytes -= claim->arriving_bytes;
    claim->keyspace->claim_count--;
    claims->count--;
    free(claim);
}
