/* Deletes, purges, pins and flushes, and what each promises when it ends. */
#include "tests/unit/simulation/model.h"

struct pending pendings[WAITS];
struct change_under_way job;

void delete_some(void)
{
    struct range range = random_range();
    range.bare |= fixture.config.entries_max != UINT64_MAX; /* or it may be refused */
    delete_objects(range);
    for (uint32_t i = 0; i < range.count; i++)
        note_deleted(&keys[key_index(range, i)]);
}

void purge(void)
{
    job.is_moot = true;
    purge_layout();
    for (size_t i = 0; i < KEYS; i++)
        note_deleted(&keys[i]);
}

static void note_pins(void)
{
    for (size_t i = 0; i < KEYS; i++) {
        keys[key_index(key_range(i), 0)].is_pinned = is_durable(i) && object_of(i)->is_pinned;
    }
}

static bool is_in_scope(size_t index, enum cairn_scope kind, struct range boundary)
{
    struct range range = key_range(index);
    uint32_t block = MIN(range.block, boundary.block);
    return prompt_hash(range.prompt, block) == prompt_hash(boundary.prompt, block) &&
           (kind == CAIRN_SCOPE_FROM ? range.block >= boundary.block
                                     : range.block <= boundary.block);
}

static void check_purged(void)
{
    for (size_t i = 0; i < KEYS; i++) {
        if (!keys[i].is_doomed)
            continue;
        /* A blob is in the subtree only if something has linked its node. */
        if (job.boundary && key_range(i).slot != BLOB) {
            REQUIRE(!object_of(i));
            note_deleted(&keys[i]);
            job.pending.stamps[i] = keys[i].deleted;
        } else if (!object_of(i)) {
            keys[i] = (struct key){.floor = keys[i].floor, .deleted = keys[i].deleted};
        }
    }
}

static void check_pinned(void)
{
    for (size_t i = 0; i < KEYS; i++) {
        if (job.stamps[i] != 0 && job.stamps[i] == keys[i].stamp && object_of(i))
            REQUIRE(object_of(i)->is_pinned);
    }
}

void end_interleaving(void)
{
    node_unref(&fixture.store->index, job.boundary);
    job.boundary = NULL;
    fixture.takes_single_turns = always_interleaves;
}

static void on_applied(struct flush_waiter *waiter)
{
    enum cairn_status status = waiter->outcome;
    REQUIRE(status == CAIRN_OK || status == CAIRN_MISS ||
            (job.change != UNPIN && status == (job.change == PIN ? CAIRN_LIMIT : CAIRN_INVALID)));
    uint64_t pinned = status == CAIRN_OK && job.change == PIN ? waiter->tally.objects : 0;
    REQUIRE(STATS.pinned_objects <= job.pinned_before + pinned);
    if (status == CAIRN_OK && !job.is_moot)
        (job.change == PURGE ? check_purged : check_pinned)();
    for (size_t i = 0; i < KEYS; i++)
        keys[i].is_doomed = false;
    note_pins();
    excuse_open_transfers();
    end_interleaving();
}

void begin_change(void)
{
    if (job.pending.is_active)
        return;
    struct range range = key_range(random_below(KEYS));
    uint64_t hash = prompt_hash(range.prompt, range.block);
    job = (struct change_under_way){.pending.is_active = true,
                                    .change = random_below(UNPIN + 1),
                                    .pinned_before = STATS.pinned_objects};
    enum cairn_scope kind =
        job.change == PURGE ? CAIRN_SCOPE_FROM : random_below(CAIRN_SCOPE_TO + 1);
    struct node *node =
        tree_find(&fixture.keyspace->tree, (struct slice){(uint8_t *)&hash, sizeof hash});
    if (node && node->end_token != 0)
        node_ref(job.boundary = node);
    for (size_t i = 0; i < KEYS; i++) {
        keys[i].is_doomed = job.change == PURGE && is_in_scope(i, kind, range);
        keys[i].is_pinned &= job.change != UNPIN && !keys[i].is_doomed;
        if (job.change == PIN &&
            (kind == CAIRN_SCOPE_LAYOUT || (job.boundary && is_in_scope(i, CAIRN_SCOPE_TO, range))))
            job.stamps[i] = keys[i].stamp * (object_of(i) != NULL);
    }
    REQUIRE(change_begin(&job.pending.wait, job.change, kind, hash) == CAIRN_OK);
    job.pending.wait.waiter.applied = on_applied;
    fixture.takes_single_turns = true;
}

void link_all(void)
{
    for (size_t i = 0; i < COUNT_OF(PROMPTS); i++)
        look_up(PROMPTS[i], 0);
}

void check_pins(void)
{
    for (size_t i = 0; STATS.damaged_objects == 0 && i < KEYS; i++)
        REQUIRE(!keys[i].is_pinned || is_durable(i));
}

void begin_pending(struct pending *pending)
{
    pending->is_active = true;
    pending->is_flush = one_in(2);
    for (size_t i = 0; i < KEYS; i++)
        pending->stamps[i] =
            pending->is_flush ? keys[i].stamp * (object_of(i) != NULL) : keys[i].deleted;
    pending->is_protecting = fixture.takes_single_turns && pending->is_flush;
    wait_begin(&pending->wait, pending->is_flush);
}

void collect_pending(struct pending *pending)
{
    for (size_t i = 0; pending->is_protecting && i < KEYS; i++)
        pending->stamps[i] *= (object_of(i) != NULL);
    pending->is_protecting &= pending->wait.waiter.protection.is_listed;
    if (!pending->is_active || !pending->wait.done)
        return;
    pending->is_active = false;
    for (size_t i = 0; pending->wait.waiter.status == CAIRN_OK && i < KEYS; i++) {
        if (!pending->is_flush) {
            keys[i].floor = MAX(keys[i].floor, pending->stamps[i]);
        } else if (is_roomy && keys[i].stamp != 0 && keys[i].stamp == pending->stamps[i] &&
                   !keys[i].is_doomed) {
            REQUIRE(is_durable(i));
            keys[i].must_be_there = true;
        }
    }
}

void cancel(struct pending *pending)
{
    if (pending->is_active && !pending->wait.done)
        store_cancel_wait(fixture.store, &pending->wait.waiter);
    pending->is_active = false;
}
