/*
 * Random operations against a model, with jobs in any order, disk faults and power cuts. Each seed
 * runs with both eviction policies; CAIRN_TEST_SEEDS=N runs more, from CAIRN_TEST_FIRST_SEED.
 */
#include "storage/eviction/tree/internal.h"
#include "storage/store_parts.h"
#include "tests/unit/store_fixture.h"

#define STEPS 2500
#define BLOCKS 5
#define REQUESTS 4
#define WAITS 3
#define STAMPS_MAX (STEPS * BLOCKS)

static const uint32_t PROMPTS[] = {1, 1 + FORK, 2};
#define KEYS (COUNT_OF(PROMPTS) * BLOCKS * SLOT_COUNT)

/* Stamps rise with time, so a stamp also says when its put was committed. */
static struct key {
    uint32_t stamp;     /* of the put that last won; 0 once it is deleted */
    uint32_t floor;     /* older stamps are deleted for good */
    uint32_t deleted;   /* the next stamp at the last delete */
    bool must_be_there; /* it is flushed, and the disk has room for everything */
    bool is_pinned;     /* and on the disk, so that only damage may take it */
    bool is_doomed;     /* a purge of its subtree is under way */
} keys[KEYS];

static struct transfer {
    struct request request;
    struct key keys_before[KEYS];
} transfers[REQUESTS];

static struct pending {
    struct wait wait;
    bool is_active;
    bool is_flush;
    bool is_protecting;    /* until then, eviction may take what the flush would have covered */
    uint32_t stamps[KEYS]; /* what the flush covers, or the floors that the deletes set */
} pendings[WAITS];

/* A purge of a subtree, a pin or an unpin. Until it is applied, each step runs only one turn. */
static struct change_under_way {
    struct pending pending;
    enum change change;
    bool is_moot;          /* the layout has been purged since its start */
    struct node *boundary; /* referenced, if it was linked at the start */
    uint32_t stamps[KEYS]; /* of what a pin must cover, unless it goes meanwhile */
    uint64_t pinned_before;
} job;

static bool has_won[STAMPS_MAX];
/* Each step runs one turn, so that others come between the turns of evictions and long puts. */
static bool always_interleaves;
static bool mostly_cannot_wait;
static bool is_roomy; /* nothing that is flushed may go */
/* Another tenant has the same layout and keys, on a disk that needs to evict nothing. */
static bool has_neighbour;
static uint32_t neighbours_stamp;
static uint64_t quota_bytes = NO_QUOTA;
static uint64_t recovered_bytes; /* may be over the quota, since evictions can be undone */

static struct awaiter {
    struct request request;
    struct await *await;
    bool has_fired;
    bool has_seen[BLOCKS];
} awaiter;

static size_t key_index(struct range range, uint32_t offset)
{
    uint32_t block = range.block + offset;
    size_t prompt = 0;
    while (prompt + 1 < COUNT_OF(PROMPTS) &&
           prompt_hash(PROMPTS[prompt], block) != prompt_hash(range.prompt, block))
        prompt++;
    return (prompt * BLOCKS + block - 1) * SLOT_COUNT + range.slot;
}

static struct range key_range(size_t index)
{
    struct range range = {PROMPTS[index / SLOT_COUNT / BLOCKS], index / SLOT_COUNT % BLOCKS + 1, 1,
                          index % SLOT_COUNT, .bare = true};
    range.bytes = range.slot == BLOB ? 3000 * (range.prompt % FORK) * (range.prompt % FORK) : 0;
    return range;
}

static struct range random_range(void)
{
    struct range range = key_range(random_below(KEYS));
    range.count = 1 + random_below(BLOCKS + 1 - range.block);
    range.bare = one_in(4);
    range.no_wait = one_in(4) != mostly_cannot_wait;
    range.wait_ms = random_below(3000);
    return range;
}

/* An object may be gone again by the end of the step that commits it. */
static void note_seen(size_t index)
{
    for (uint32_t i = 0; awaiter.await && i < awaiter.request.batch.count; i++)
        awaiter.has_seen[i] |= key_index(awaiter.request.range, i) == index;
}

static void finish_put(struct request *request)
{
    bool was_present[BLOCKS] = {0};
    for (uint32_t i = 0; i < request->batch.count; i++) {
        was_present[i] = count_present(key_range(key_index(request->range, i)));
        /* A pin may end in the put's own turn, before the key has the new object's stamp. */
        job.stamps[key_index(request->range, i)] *= was_present[i];
    }
    request_finish(request);
    for (uint32_t i = 0; i < request->batch.count; i++) {
        struct key *key = &keys[key_index(request->range, i)];
        if (request->statuses[i] != CAIRN_OK || request->stamps[i] == 0 || was_present[i])
            continue;
        REQUIRE(!key->must_be_there);
        key->stamp = request->stamps[i];
        has_won[key->stamp] = true;
        note_seen((size_t)(key - keys));
    }
}

static void finish_get(struct transfer *transfer)
{
    struct request *request = &transfer->request;
    request_finish(request);
    for (uint32_t i = 0; i < request->batch.count; i++) {
        size_t index = key_index(request->range, i);
        const struct key *before = &transfer->keys_before[index];
        if (request->statuses[i] == CAIRN_OK)
            REQUIRE(has_won[request->stamps[i]] &&
                    request->stamps[i] >= MAX(before->stamp, before->deleted));
        else if (before->must_be_there && before->stamp == keys[index].stamp &&
                 !keys[index].is_doomed)
            REQUIRE(request->statuses[i] == CAIRN_AGAIN || request->statuses[i] == CAIRN_FULL);
        REQUIRE(request->statuses[i] != CAIRN_CORRUPT);
    }
}

static void drop(struct request *request)
{
    if (request->claim)
        claim_drop(request->claim);
    request->claim = NULL;
}

static void step_transfer(struct transfer *transfer)
{
    struct request *request = &transfer->request;
    if (!request->claim) {
        memcpy(transfer->keys_before, keys, sizeof keys);
        request_claim(request, random_range(), !one_in(3));
    } else if (one_in(30)) {
        drop(request);
    } else if (request->ready && request->is_write) {
        finish_put(request);
    } else if (request->ready) {
        finish_get(transfer);
    }
}

static void note_deleted(struct key *key)
{
    *key = (struct key){.floor = key->floor, .deleted = fixture.last_stamp + 1};
}

static void delete_some(void)
{
    struct range range = random_range();
    range.bare |= fixture.config.entries_max != UINT64_MAX; /* or it may be refused */
    delete_objects(range);
    for (uint32_t i = 0; i < range.count; i++)
        note_deleted(&keys[key_index(range, i)]);
}

static void purge(void)
{
    job.is_moot = true;
    purge_layout();
    for (size_t i = 0; i < KEYS; i++)
        note_deleted(&keys[i]);
}

static void note_pins(void)
{
    for (size_t i = 0; i < KEYS; i++) {
        uint32_t flags = count_present(key_range(i)) ? info_of(key_range(i)).flags : 0;
        keys[key_index(key_range(i), 0)].is_pinned =
            (flags & CAIRN_INFO_PINNED) && (flags & CAIRN_INFO_ON_DISK);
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
            REQUIRE(count_present(key_range(i)) == 0);
            note_deleted(&keys[i]);
            job.pending.stamps[i] = keys[i].deleted;
        } else if (count_present(key_range(i)) == 0) {
            keys[i] = (struct key){.floor = keys[i].floor, .deleted = keys[i].deleted};
        }
    }
}

static void check_pinned(void)
{
    for (size_t i = 0; i < KEYS; i++) {
        if (job.stamps[i] != 0 && job.stamps[i] == keys[i].stamp && count_present(key_range(i)))
            REQUIRE(info_of(key_range(i)).flags & CAIRN_INFO_PINNED);
    }
}

static void end_interleaving(void)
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
    end_interleaving();
}

static void begin_change(void)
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
            job.stamps[i] = keys[i].stamp * count_present(key_range(i));
    }
    REQUIRE(change_begin(&job.pending.wait, job.change, kind, hash) == CAIRN_OK);
    job.pending.wait.waiter.applied = on_applied;
    fixture.takes_single_turns = true;
}

/* Lets a purge of a subtree find a tree that shows all its objects. */
static void link_all(void)
{
    for (size_t i = 0; i < COUNT_OF(PROMPTS); i++)
        look_up(PROMPTS[i], 0);
}

static void check_pins(void)
{
    for (size_t i = 0; STATS.damaged_objects == 0 && i < KEYS; i++)
        REQUIRE(!keys[i].is_pinned || (info_of(key_range(i)).flags & CAIRN_INFO_ON_DISK));
}

static void begin_pending(struct pending *pending)
{
    pending->is_active = true;
    pending->is_flush = one_in(2);
    for (size_t i = 0; i < KEYS; i++)
        pending->stamps[i] =
            pending->is_flush ? keys[i].stamp * count_present(key_range(i)) : keys[i].deleted;
    pending->is_protecting = fixture.takes_single_turns && pending->is_flush;
    wait_begin(&pending->wait, pending->is_flush);
}

static void collect_pending(struct pending *pending)
{
    for (size_t i = 0; pending->is_protecting && i < KEYS; i++)
        pending->stamps[i] *= count_present(key_range(i));
    pending->is_protecting &= pending->wait.waiter.protection.is_listed;
    if (!pending->is_active || !pending->wait.done)
        return;
    pending->is_active = false;
    for (size_t i = 0; pending->wait.waiter.status == CAIRN_OK && i < KEYS; i++) {
        if (!pending->is_flush) {
            keys[i].floor = MAX(keys[i].floor, pending->stamps[i]);
        } else if (is_roomy && keys[i].stamp != 0 && keys[i].stamp == pending->stamps[i] &&
                   !keys[i].is_doomed) {
            REQUIRE(info_of(key_range(i)).flags & CAIRN_INFO_ON_DISK);
            keys[i].must_be_there = true;
        }
    }
}

/* 0 on a miss. */
static uint32_t read_stamp(size_t index)
{
    struct request request;
    struct range range = key_range(index);
    range.wait_ms = 1000;
    request_claim(&request, range, false);
    fixture_await(&request.ready);
    request_finish(&request);
    REQUIRE(request.statuses[0] == CAIRN_OK || request.statuses[0] == CAIRN_MISS);
    return request.stamps[0];
}

static void on_fired(void *context)
{
    (void)context;
    REQUIRE(!awaiter.has_fired);
    awaiter.has_fired = true;
}

static void end_await(void)
{
    if (awaiter.await && !awaiter.has_fired)
        store_cancel_await(awaiter.await);
    awaiter = (struct awaiter){0};
}

static void begin_await(void)
{
    end_await();
    struct range range = random_range();
    range.bare = true;
    request_init(&awaiter.request, range);
    for (uint32_t i = 0; i < range.count; i++)
        awaiter.has_seen[i] = count_present(key_range(key_index(range, i)));
    awaiter.await = store_await(fixture.store, fixture.keyspace,
                                &(struct await_options){&awaiter.request.batch, .done = on_fired});
    REQUIRE(awaiter.await);
}

static void check_await(void)
{
    if (!awaiter.await)
        return;
    uint32_t count = awaiter.request.batch.count;
    if (awaiter.has_fired)
        REQUIRE(!memchr(awaiter.has_seen, false, count));
    else if (fixture.wake_ns > fixture.now_ns)
        REQUIRE(count_present(awaiter.request.range) < count);
}

static const struct tenant_info *own_info(void)
{
    return tenant_info(keyspace_info(fixture.keyspace)->tenant);
}

static void as_neighbour(void (*act)(void))
{
    struct keyspace *own = fixture.keyspace;
    struct tenant *tenant =
        store_tenant(fixture.store, (struct slice){(const uint8_t *)"other", 5});
    REQUIRE(fixture_open_layout(tenant, &fixture.keyspace) == CAIRN_OK);
    act();
    fixture.keyspace = own;
}

static void store_first_key(void)
{
    REQUIRE(put(key_range(0)) == CAIRN_OK && flush() == CAIRN_OK);
    neighbours_stamp = fixture.last_stamp;
}

static void check_first_key(void)
{
    REQUIRE(read_stamp(0) == neighbours_stamp && keyspace_info(fixture.keyspace)->objects == 1);
}

static void purge_neighbour(void)
{
    purge_layout();
}

static void apply_quota(void)
{
    store_set_quota(fixture.store, keyspace_info(fixture.keyspace)->tenant, quota_bytes);
    recovered_bytes = own_info()->bytes;
}

static void cancel(struct pending *pending)
{
    if (pending->is_active && !pending->wait.done)
        store_cancel_wait(fixture.store, &pending->wait.waiter);
    pending->is_active = false;
}

static void cut_power(void)
{
    end_await();
    for (size_t i = 0; i < REQUESTS; i++)
        drop(&transfers[i].request);
    for (size_t i = 0; i < WAITS; i++)
        cancel(&pendings[i]);
    cancel(&job.pending);
    end_interleaving();
    fake_disk_tear(&fake_disk);
    bool takes_single_turns = fixture.takes_single_turns;
    fixture.takes_single_turns = false;
    fixture_restart();
    fixture.takes_single_turns = takes_single_turns;
    apply_quota();
    if (has_neighbour)
        as_neighbour(check_first_key);
    REQUIRE(STATS.damaged_objects == 0);
    for (size_t i = 0; i < KEYS; i++) {
        if (key_index(key_range(i), 0) != i) {
            keys[i].is_doomed = false;
            continue;
        }
        uint32_t stamp = read_stamp(i);
        REQUIRE(stamp == 0 || (has_won[stamp] && stamp >= keys[i].floor));
        REQUIRE(!keys[i].must_be_there || (keys[i].is_doomed && stamp == 0) ||
                stamp == keys[i].stamp);
        keys[i] = (struct key){stamp, keys[i].floor, keys[i].floor, is_roomy && stamp != 0};
    }
}

static void check_lookup(void)
{
    uint32_t prompt = PROMPTS[random_below(COUNT_OF(PROMPTS))];
    uint32_t expected = 0;
    for (uint32_t block = 1; count_present(RANGE(prompt, block)); block++) {
        if (count_present(RANGE(prompt, block, 1, SNAPSHOT_0)) &&
            count_present(RANGE(prompt, block, 1, SNAPSHOT_1)))
            expected = block;
    }
    struct lookup lookup = look_up(prompt, random_below(2000));
    struct diagnosis found = lookup.diagnosis;
    REQUIRE(lookup.hit.tokens == expected * BLOCK_TOKENS);
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++)
        found.hit_tokens += found.lost_tokens[cause];
    REQUIRE(found.hit_tokens == found.possible_tokens);
}

static void hold_some(void)
{
    struct request request;
    request_init(&request, random_range());
    store_exists(fixture.store, fixture.keyspace, &request.batch, random_below(2000),
                 &request.results);
}

static struct ranking *tree_ranking(void)
{
    return CONTAINER_OF(fixture.store->index.policy, struct ranking, policy);
}

static bool is_empty(struct handle_list *list)
{
    return handle_list_next(list, NULL) == NULL;
}

/* What the index and the tree policy have noted of a node must follow from the node's objects and
 * children. */
static void check_node(struct node *node)
{
    const struct policy_entry *entry = &node->policy;
    handle_t node_handle = handle_of(node);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        uint32_t children = 0;
        for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);)
            children += at.node->parent == node_handle && node_is_present(at.node, tier);
        bool is_present = node->tier_objects[tier] > 0 || children > 0;
        REQUIRE(node->children[tier] == children);
        if (fixture.config.eviction != EVICTION_TREE)
            continue;
        REQUIRE(((entry->present & tier_bit(tier)) != 0) == is_present);
        if (node->end_token == 0)
            continue;
        uint32_t slot = entry->slots[tier];
        REQUIRE(slot <= candidate_count(&tree_ranking()->tiers[tier]));
        REQUIRE(slot ? is_present && candidate_at(tree_ranking(), tier, slot - 1) == node
                     : !is_present || children == 1);
    }
}

static void check_children_and_pins(struct node *node)
{
    uint32_t children = 0;
    uint32_t pin_refs = 0;
    for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);)
        children += at.node->parent == handle_of(node);
    for (struct node *child = handle_item(node, node->first_child); child;
         child = handle_item(node, child->next_sibling), children--)
        pin_refs += *node_pin_refs(child) > 0;
    bool has_job = keyspace_has_jobs(fixture.keyspace);
    for (uint32_t i = 0; i < node->object_count; i++) {
        pin_refs += node_object(node, i)->is_pinned;
        REQUIRE(has_job || !node_object(node, i)->is_selected);
    }
    REQUIRE(children == 0 && pin_refs == *node_pin_refs(node));
    REQUIRE(has_job || (!node->is_marked && (!node->has_pin_ends || node_has_pinned_object(node))));
}

/* The write queue's totals must follow from the objects, and no chosen object may be droppable. */
static void check_write_queue(void)
{
    const struct write_queue *writes = &fixture.store->disk.writes;
    struct write_queue sum = {0};
    if (!TAILQ_EMPTY(&fixture.store->index.keyspaces.retired))
        return;
    for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);) {
        uint32_t on_disk = 0;
        for (uint32_t i = 0; i < at.node->object_count; i++) {
            const struct object *object = node_object(at.node, i);
            uint64_t bytes =
                disk_state_is_unwritten(object->disk_state) * object_page_bytes(object);
            REQUIRE(!object->droppable ||
                    (object->disk_state == DISK_QUEUED && object->write_class != WRITE_CHOSEN));
            on_disk += object_is_in(object, TIER_DISK);
            sum.withheld_objects += object_is_withheld(object);
            sum.waiting_bytes += object->droppable && !object_is_withheld(object) ? bytes : 0;
            sum.required_bytes += object->droppable ? 0 : bytes;
            sum.chosen_bytes += object->write_class == WRITE_CHOSEN ? bytes : 0;
        }
        REQUIRE(on_disk == at.node->tier_objects[TIER_DISK]);
    }
    REQUIRE(sum.withheld_objects == writes->withheld_objects &&
            sum.waiting_bytes == writes->waiting_bytes &&
            sum.required_bytes == writes->required_bytes &&
            sum.chosen_bytes == writes->chosen_bytes);
    for (struct pending_prefix *prefix = writes->prefixes.by_end; prefix; prefix = prefix->hh.next)
        REQUIRE(prefix->end->object_count > 0);
}

static void check_policy(void)
{
    check_write_queue();
    for (struct tree_cursor at = {.tree = &fixture.keyspace->tree}; tree_advance(&at);) {
        check_node(at.node);
        check_children_and_pins(at.node);
    }
    struct evictor *evictor = &fixture.store->evictor;
    for (enum room room = one_in(4) ? ROOM_PENDING : ROOM_MADE; room != ROOM_MADE;) {
        evictor_begin_turn(evictor);
        room = evict_for_ram(evictor, evict_reachable_ram_bytes(evictor), PRESSURE_BREAK_HOLDS);
        REQUIRE(room != ROOM_LACKING);
    }
}

static void check_policy_is_empty(void)
{
    struct ranking *ranking = tree_ranking();
    ck_assert(is_empty(&ranking->fresh) && is_empty(&ranking->useless));
    for (struct tier_ranking *tier = ranking->tiers; tier < ranking->tiers + TIER_COUNT; tier++)
        ck_assert(tier->bytes == 0 && candidate_count(tier) == 0 && is_empty(&tier->bare));
}

static void take_step(uint32_t job_share)
{
    struct pending *pending = &pendings[random_below(WAITS)];
    if (fixture.job_count > 0 && random_below(100) < job_share)
        fixture_step_job(random_below((uint32_t)fixture.job_count));
    else if (!one_in(4))
        step_transfer(&transfers[random_below(REQUESTS)]);
    else if (one_in(5))
        fixture_pass_ms(random_below(800));
    else if (one_in(6))
        delete_some();
    else if (one_in(5) && !pending->is_active)
        begin_pending(pending);
    else if (one_in(6)) /* a read error drops its object by design */
        fake_disk.faults = one_in(3) ? 1U << random_below(has_neighbour ? 5 : 6) : 0;
    else if (one_in(40))
        cut_power();
    else if (one_in(80))
        purge();
    else if (one_in(6))
        begin_change();
    else if (one_in(6))
        link_all();
    else if (one_in(8))
        begin_await();
    else if (one_in(3))
        hold_some();
    else if (one_in(4))
        check_policy();
    else
        check_lookup();
    fixture_run();
    for (size_t i = 0; i < WAITS; i++)
        collect_pending(&pendings[i]);
    collect_pending(&job.pending);
    check_await();
    check_pins();
    REQUIRE(own_info()->bytes <= MAX(quota_bytes, recovered_bytes));
    REQUIRE(STATS.ram_bytes <= fixture.config.pool_bytes &&
            STATS.disk_bytes <= fixture.config.disk_bytes);
    REQUIRE(fake_disk.used_pages * PAGE_BYTES <= STATS.disk_bytes);
}

static void finish_everything(void)
{
    end_await();
    fake_disk.faults = 0;
    for (size_t i = 0; i < REQUESTS; i++) {
        if (transfers[i].request.claim)
            fixture_await(&transfers[i].request.ready);
        drop(&transfers[i].request);
    }
    for (size_t i = 0; i < WAITS; i++) {
        if (pendings[i].is_active)
            wait_end(&pendings[i].wait);
    }
    if (job.pending.is_active)
        wait_end(&job.pending.wait);
}

static int setting(const char *name, int usual)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : usual;
}

TEST_ROUNDS(random_operations_keep_the_promises, EVICTIONS *setting("CAIRN_TEST_SEEDS", 12))
{
    int seed = setting("CAIRN_TEST_FIRST_SEED", 0) + round / EVICTIONS;
    random_seed((uint64_t)seed);
    is_roomy = seed % 2 == 0;
    has_neighbour = is_roomy || seed % 6 == 1;
    fixture_configure(8 + random_below(60), has_neighbour ? 1024 : 24 + random_below(60));
    fixture.config.eviction = round % EVICTIONS;
    fixture.config.turn_units = seed % 4 == 0 ? 0 : seed % 4;
    if (!has_neighbour && one_in(3))
        fixture.config.entries_max = 10 + random_below(30);
    if (seed % 6 == 1 || seed % 12 == 3)
        quota_bytes = (8 + random_below(40)) * PAGE_BYTES;
    mostly_cannot_wait = seed % 5 >= 3;
    fixture.config.write_bytes_per_day = seed % 5 == 4 ? (uint64_t)(seed % 3 * 64 + 1) * MIB : 0;
    fixture_open();
    apply_quota();
    uint64_t empty_disk_bytes = STATS.disk_bytes * (has_neighbour ? 2 : 1);
    if (has_neighbour)
        as_neighbour(store_first_key);
    uint32_t job_share = 10 + random_below(70);
    fixture.takes_single_turns = always_interleaves = seed % 8 >= 4 || seed % 8 == 1;
    for (int step = 0; step < STEPS; step++)
        take_step(job_share);
    fixture.takes_single_turns = always_interleaves = false;
    ck_assert_uint_gt(fixture.last_stamp, 10);

    finish_everything();
    /* A purge of a tree with nodes removes its records by prefix, which would hide leaked ones. */
    for (size_t i = 0; seed % 3 != 0 && i < KEYS; i++)
        delete_objects(key_range(i));
    fixture_pass_ms(HOLD_MS_MAX);
    purge();
    if (has_neighbour)
        as_neighbour(purge_neighbour);
    fixture_pass_ms(HOLD_MS_MAX);
    fixture_settle();
    fixture_pass_ms(HOLD_MS_MAX);
    ASSERT_OK(flush());
    fixture_settle();
    struct store_stats stats = STATS;
    ck_assert_uint_eq(stats.objects + stats.nodes + stats.holds + stats.claims, 0);
    ck_assert_uint_eq(stats.ram_bytes + stats.unwritten_objects + stats.withheld_objects, 0);
    ck_assert_uint_eq(fixture.store->claims.arriving_bytes, 0);
    ck_assert_ptr_null(fixture.store->disk.writes.prefixes.by_end);
    ck_assert_uint_eq(
        stats.pinned_objects + stats.pinned_bytes + fixture.store->disk.space.pinned_bytes, 0);
    ck_assert_uint_eq(keyspace_info(fixture.keyspace)->objects + fixture.store->index.pinned_nodes,
                      0);
    ck_assert(TAILQ_EMPTY(&fixture.store->index.keyspaces.retired));
    for (uint32_t i = 0; i < LAYOUT_GROUPS_MAX; i++)
        ck_assert_mem_eq(&fixture.keyspace->group_usage[i], &(struct usage){0},
                         sizeof(struct usage));
    ck_assert_uint_eq(stats.disk_bytes, empty_disk_bytes);
    ck_assert_uint_eq(fake_disk.used_pages + fake_disk.tables[TABLE_PAYLOADS].count, 0);
    ck_assert_uint_eq(fake_disk.tables[TABLE_RECORDS].count, 1 + has_neighbour);
    if (fixture.config.eviction == EVICTION_TREE)
        check_policy_is_empty();
    store_destroy(fixture.store);
}
