/*
 * Awaits. One that is not true yet leaves a trigger on each hash whose absence decided that, and
 * is looked at again only when one of those gets an object. So a put costs one probe, however
 * many awaits there are.
 */
#include "storage/ops/awaits.h"

#include "base/xxh3.h"
#include "storage/index/chain_walk.h"
#include "storage/index/objects.h"

#include <assert.h>

/* With more to wait for, an await is looked at again after every put in its keyspace. */
#define TRIGGERS_MAX 16
#define HASHES_PER_UNIT 16 /* of a turn's budget */

struct trigger {
    struct await *await;
    struct trigger_list *list;
    LIST_ENTRY(trigger) link;
};

struct trigger_list {
    uint64_t key; /* a collision only costs a second look */
    LIST_HEAD(, trigger) triggers;
    UT_hash_handle by_key;
};

struct await {
    struct awaits *awaits;
    struct keyspace *keyspace;
    struct await_options options;
    uint32_t next_entry; /* the batch's entries before it have been seen */
    bool is_due;
    TAILQ_ENTRY(await) link; /* in the store's due or idle list */
    bool overflowed;
    uint32_t trigger_count;
    struct trigger triggers[TRIGGERS_MAX];
};

/* The empty hash stands for the whole keyspace. */
static uint64_t key_of(const struct awaits *awaits, const struct keyspace *keyspace,
                       struct slice hash)
{
    return XXH3_64bits_withSeed(hash.data, hash.bytes,
                                awaits->index->config->seed + keyspace->info.id);
}

static struct trigger_list *find_list(const struct awaits *awaits, uint64_t key)
{
    struct trigger_list *list;
    HASH_FIND(by_key, awaits->triggers, &key, sizeof key, list);
    return list;
}

static struct trigger_list *get_list(struct awaits *awaits, uint64_t key)
{
    struct trigger_list *list = find_list(awaits, key);
    if (list || !(list = calloc(1, sizeof *list)))
        return list;
    list->key = key;
    HASH_ADD(by_key, awaits->triggers, key, sizeof key, list);
    if (HASH_WAS_ADDED(list->by_key))
        return list;
    free(list);
    return NULL;
}

static void add_trigger(struct await *await, struct slice hash)
{
    struct trigger_list *list =
        await->trigger_count < TRIGGERS_MAX
            ? get_list(await->awaits, key_of(await->awaits, await->keyspace, hash))
            : NULL;
    await->overflowed |= !list;
    if (!list)
        return;
    struct trigger *trigger = &await->triggers[await->trigger_count++];
    *trigger = (struct trigger){.await = await, .list = list};
    LIST_INSERT_HEAD(&list->triggers, trigger, link);
}

static void clear_triggers(struct await *await)
{
    await->overflowed = false;
    while (await->trigger_count > 0) {
        struct trigger *trigger = &await->triggers[--await->trigger_count];
        LIST_REMOVE(trigger, link);
        if (LIST_EMPTY(&trigger->list->triggers)) {
            assert(await->awaits->triggers);
            HASH_DELETE(by_key, await->awaits->triggers, trigger->list);
            free(trigger->list);
        }
    }
}

static struct await_list *list_of(const struct await *await)
{
    return await->is_due ? &await->awaits->due : &await->awaits->idle;
}

static void set_due(struct await *await, bool is_due)
{
    TAILQ_REMOVE(list_of(await), await, link);
    await->is_due = is_due;
    TAILQ_INSERT_TAIL(list_of(await), await, link);
    if (is_due)
        scheduler_add(await->awaits->scheduler, &await->awaits->review);
}

/* An entry that can never be stored is not waited for. */
static bool has_all_objects(struct await *await)
{
    const struct batch *batch = await->options.batch;
    const struct layout *layout = await->keyspace->layout;
    for (; await->next_entry < batch->count; await->next_entry++) {
        const struct batch_entry *entry = &batch->entries[await->next_entry];
        struct error reason;
        scheduler_spend(await->awaits->scheduler, await->next_entry % HASHES_PER_UNIT == 0);
        if (batch_check_entry(layout, batch, entry, &reason) != CAIRN_OK)
            continue;
        struct slice hash = batch_entry_hash(layout, batch, entry);
        const struct node *node = tree_find(&await->keyspace->tree, hash);
        if (!node || !node_find_available(await->awaits->index, node,
                                          layout_slot(layout, entry->group, entry->shard))) {
            add_trigger(await, hash);
            return false;
        }
    }
    return true;
}

struct await_probe {
    struct await *await;
    struct chain_walk walk;
};

static struct slice hash_at(const struct await *await, uint32_t end_token)
{
    return chain_hash_at(await->options.chain, await->keyspace->layout->unit_tokens, end_token);
}

static bool is_whole(void *context, uint32_t group, uint32_t end_token)
{
    struct await_probe *probe = context;
    const struct await *await = probe->await;
    /* An earlier snapshot cannot give the hit that is wanted, and this ends the search there. */
    if (await->keyspace->layout->groups[group].need.form == NEED_SNAPSHOT &&
        end_token < await->options.tokens)
        return true;
    if (chain_walk_is_whole(&probe->walk, group, end_token))
        return true;
    add_trigger(probe->await, hash_at(await, end_token));
    return false;
}

/* Blocks mostly come in order, so waiting for the last one first spares a walk for each. */
static bool lacks_last_block(struct await *await)
{
    const struct keyspace *keyspace = await->keyspace;
    for (uint32_t i = 0; i < keyspace->layout->group_count; i++) {
        const struct group *group = &keyspace->layout->groups[i];
        if (group->need.form != NEED_PREFIX || keyspace->shards_needed[i] == 0 ||
            await->options.tokens < group->block_tokens)
            continue;
        struct slice hash =
            hash_at(await, await->options.tokens / group->block_tokens * group->block_tokens);
        const struct node *node = tree_find(&keyspace->tree, hash);
        if (!node || node->groups[i].shards < keyspace->shards_needed[i]) {
            add_trigger(await, hash);
            return true;
        }
    }
    return false;
}

static bool has_hit(struct await *await)
{
    if (lacks_last_block(await))
        return false;
    struct keyspace *keyspace = await->keyspace;
    struct await_probe probe = {.await = await};
    struct hit hit;
    scheduler_spend(await->awaits->scheduler, await->options.chain->count / HASHES_PER_UNIT);
    chain_walk_open(&probe.walk, await->awaits->index, keyspace, await->options.chain, false);
    struct coverage coverage = {
        .layout = keyspace->layout,
        .groups = keyspace->groups.all,
        .chain_tokens = chain_tokens(await->options.chain, keyspace->layout->unit_tokens),
        .present = is_whole,
        .context = &probe};
    hit_find(&coverage, await->options.limit_tokens, &hit);
    chain_walk_close(&probe.walk);
    return hit.tokens >= await->options.tokens;
}

/* Without the memory for a trigger it ends early, which a waiter must expect anyway. */
static bool is_over(struct await *await)
{
    clear_triggers(await);
    if (await->options.batch ? has_all_objects(await) : has_hit(await))
        return true;
    if (await->overflowed) {
        clear_triggers(await);
        add_trigger(await, (struct slice){0});
    }
    return await->overflowed;
}

struct await *awaits_add(struct awaits *awaits, struct keyspace *keyspace,
                         const struct await_options *options)
{
    struct await *await = malloc(sizeof *await);
    if (!await)
        return NULL;
    *await =
        (struct await){.awaits = awaits, .keyspace = keyspace, .options = *options, .is_due = true};
    if (!options->batch) {
        const struct layout *layout = keyspace->layout;
        uint32_t furthest = hit_ceiling(layout, chain_tokens(options->chain, layout->unit_tokens),
                                        options->limit_tokens);
        await->options.tokens =
            options->tokens ? MIN(furthest, round_up(options->tokens, MAX(1, layout->align_tokens)))
                            : furthest;
    }
    TAILQ_INSERT_TAIL(list_of(await), await, link);
    scheduler_add(awaits->scheduler, &awaits->review);
    keyspace->await_count++;
    awaits->count++;
    return await;
}

void awaits_cancel(struct await *await)
{
    scheduler_assert_thread(await->awaits->scheduler);
    clear_triggers(await);
    TAILQ_REMOVE(list_of(await), await, link);
    await->keyspace->await_count--;
    await->awaits->count--;
    free(await);
}

static void pull(struct awaits *awaits, uint64_t key, bool wakes_lookups)
{
    struct trigger_list *list = find_list(awaits, key);
    for (struct trigger *trigger = list ? LIST_FIRST(&list->triggers) : NULL; trigger;
         trigger = LIST_NEXT(trigger, link)) {
        if (wakes_lookups || trigger->await->options.batch)
            set_due(trigger->await, true);
    }
}

void awaits_note_published(struct awaits *awaits, const struct node *node, uint32_t group)
{
    const struct keyspace *keyspace = node_keyspace(node);
    if (keyspace->await_count == 0)
        return;
    bool is_now_whole = node->groups[group].shards == keyspace->shards_needed[group];
    pull(awaits, key_of(awaits, keyspace, node_hash(node)), is_now_whole);
    pull(awaits, key_of(awaits, keyspace, (struct slice){0}), is_now_whole);
}

void awaits_note_keyspace(struct awaits *awaits, const struct keyspace *keyspace)
{
    for (struct await *await = TAILQ_FIRST(&awaits->idle), *next; await; await = next) {
        next = TAILQ_NEXT(await, link);
        if (!keyspace || await->keyspace == keyspace)
            set_due(await, true);
    }
}

void awaits_move(struct awaits *awaits, struct keyspace *old, struct keyspace *replacement)
{
    if (old->await_count == 0)
        return;
    awaits_note_keyspace(awaits, old);
    struct await *await;
    TAILQ_FOREACH (await, &awaits->due, link) {
        if (await->keyspace == old)
            await->keyspace = replacement;
    }
    replacement->await_count = old->await_count;
    old->await_count = 0;
}

static void review_some(struct resumable *job, struct scheduler *scheduler)
{
    struct awaits *awaits = CONTAINER_OF(job, struct awaits, review);
    for (struct await *await;
         scheduler_has_budget(scheduler) && (await = TAILQ_FIRST(&awaits->due));) {
        set_due(await, false);
        assert(await != TAILQ_FIRST(&awaits->due));
        scheduler_spend(scheduler, 1);
        if (!is_over(await))
            continue;
        struct await_options options = await->options;
        awaits_cancel(await);
        options.done(options.context);
    }
    if (!TAILQ_EMPTY(&awaits->due))
        scheduler_add(scheduler, job);
}

void awaits_init(struct awaits *awaits, struct index *index, struct scheduler *scheduler)
{
    *awaits = (struct awaits){.index = index, .scheduler = scheduler, .review.step = review_some};
    TAILQ_INIT(&awaits->due);
    TAILQ_INIT(&awaits->idle);
}
