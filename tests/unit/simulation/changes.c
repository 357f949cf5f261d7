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
    for (size_t i = 0; i < KEYS; i++) {
        note_deleted(&keys[i]);
        keys[i].is_doomed = false;
    }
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

static void free_report(void)
{
    VECTOR_FOREACH (found, &job.by_tag.layouts)
        layout_free(found->layout);
    VECTOR_FREE(&job.by_tag.layouts);
}

/* It may come in a put's own turn, before the key has the new stamp, so the check comes later. */
static void on_tag_purged(struct flush_waiter *waiter)
{
    REQUIRE(waiter->outcome == CAIRN_OK);
    job.awaits_check = true;
    free_report();
    end_interleaving();
}

/* A put that began after the purge may stay or go. */
void check_tag_purge(void)
{
    if (!job.awaits_check)
        return;
    job.awaits_check = false;
    for (size_t i = 0; i < KEYS; i++) {
        struct key *key = &keys[i];
        if (!key->is_doomed || key_index(key_range(i), 0) != i)
            continue;
        REQUIRE(key->stamp >= job.first_stamp || !object_of(i));
        *key = (struct key){.stamp = object_of(i) ? key->stamp : 0,
                            .floor = key->floor,
                            .deleted = MAX(key->deleted, job.first_stamp)};
        job.pending.stamps[i] = job.first_stamp;
    }
    for (size_t i = 0; i < KEYS; i++)
        keys[i].is_doomed = false;
}

static void on_tag_purge_durable(struct flush_waiter *waiter)
{
    job.pending.wait.waiter.status = waiter->status;
    job.pending.wait.done = true;
}

void begin_tag_purge(void)
{
    if (job.pending.is_active)
        return;
    uint64_t tag = key_range(random_below(KEYS)).origin.tag;
    job = (struct change_under_way){
        .pending.is_active = true,
        .by_tag = {.waiter = {.done = on_tag_purge_durable, .applied = on_tag_purged},
                   .tags = {(uint8_t *)&tag, sizeof tag}},
        .first_stamp = fixture.last_stamp + 1};
    for (size_t i = 0; i < KEYS; i++) {
        keys[i].is_doomed = key_range(i).origin.tag == tag;
        keys[i].is_pinned &= !keys[i].is_doomed;
        keys[i].must_be_there &= !keys[i].is_doomed;
    }
    for (struct transfer *open = transfers; open < transfers + REQUESTS; open++)
        open->is_voided |= open->request.range.origin.tag == tag;
    REQUIRE(store_purge_tenant(fixture.store, keyspace_info(fixture.keyspace)->tenant, &job.by_tag,
                               &(struct error){{0}}) == CAIRN_OK);
    fixture.takes_single_turns = true;
}

void cancel_change(void)
{
    if (job.first_stamp != 0 && job.pending.is_active && !job.pending.wait.done) {
        store_cancel_wait(fixture.store, &job.by_tag.waiter);
        job.pending.is_active = false;
    }
    job.awaits_check = false;
    free_report();
    cancel(&job.pending);
}

/* It needs no commit to last, since a start finds the objects as old. */
void expire_all(void)
{
    struct index *index = &fixture.store->index;
    fixture.calendar_s = (int64_t)index_read_clock(index) - FAKE_UNIX_S + MAX_AGE_S;
    index_read_clock(index);
    for (size_t i = 0; i < KEYS; i++) {
        note_deleted(&keys[i]);
        keys[i].floor = keys[i].deleted;
    }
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
