/*
 * Spreads a lookup's passes over a long chain across turns. The store changes between them, and
 * three rules keep the hit whole until it is answered:
 *
 * 1. A reference to the *anchor* keeps its ancestors alive, and their links never change.
 * 2. The removal of a block takes its group's reach back, so the turn that decides can trust it.
 * 3. After that, each entry is checked as it is held. If one is not whole, a held object is removed
 *    or the hold is broken, the hit is decided again.
 *
 * The shorter resumable boundaries are not held, so they are listed once, before the search.
 *
 * Whatever does not fit these rules, or fails to settle, goes to the lookup of one turn.
 */
#include "storage/ops/long_lookups.h"

/* Of a turn's budget. A chain is long if the store knows more steps than the first allows. */
#define SHORT_STEPS_PER_UNIT 16
#define STEPS_PER_UNIT 4
#define TRIES_MAX 4
#define PASSES_PER_GROUP_MAX 32 /* an undisturbed lookup takes the turns of at most eleven */

static uint32_t steps_per_turn(const struct long_lookups *lookups)
{
    return (uint32_t)lookups->holds->scheduler->turn_units * STEPS_PER_UNIT;
}

/* The spine's node at the token, if that lies up to the anchor. */
static struct node *anchored_node(const struct chain_walk *walk, uint32_t end_token)
{
    uint32_t step = walk->keyspace->layout->step_tokens;
    bool is_anchored = end_token > 0 && end_token % step == 0 && end_token / step <= walk->depth;
    return is_anchored ? walk->spine[end_token / step - 1] : NULL;
}

static void note_removal(struct removal_observer *observer, const struct node *node, uint32_t group)
{
    struct lookup_progress *at = &CONTAINER_OF(observer, struct long_lookups, observer)->progress;
    if (node_keyspace(node) != at->walk.keyspace)
        return;
    if (at->stage >= LOOKUP_HOLDING && node->groups[group].holds > 0) {
        /* Another node at a token of the spine is another prompt's. */
        const struct node *own = anchored_node(&at->walk, node->end_token);
        at->has_lost_held |= !own || own == node;
    }
    if (node->end_token <= at->reach[group] && node == anchored_node(&at->walk, node->end_token)) {
        uint32_t block = at->walk.keyspace->layout->groups[group].block_tokens;
        at->reach[group] = (node->end_token - 1) / block * block;
    }
}

static void enter(struct lookup_progress *at, enum lookup_stage stage)
{
    at->stage = stage;
    at->entry = 0;
}

static void drop_hold(struct long_lookups *lookups)
{
    struct lookup_progress *at = &lookups->progress;
    holds_release(lookups->holds, at->walk.keyspace, at->answer.lookup.hold);
    at->answer.lookup.hold = 0;
}

static void reset(struct long_lookups *lookups)
{
    struct index *index = lookups->holds->index;
    drop_hold(lookups);
    index->removal_observer = NULL;
    node_unref(index, lookups->progress.anchor);
    chain_walk_close(&lookups->progress.walk);
    lookups->progress = (struct lookup_progress){.stage = LOOKUP_QUEUED};
}

/* ---- The stages. Each returns false to leave the lookup to answer_at_once(). ---- */

static bool begin(struct long_lookups *lookups, struct keyspace *keyspace,
                  const struct survey_question *question)
{
    struct lookup_progress *at = &lookups->progress;
    const struct layout *layout = keyspace->layout;
    at->anchor = chain_walk_open_at_last(&at->walk, lookups->holds->index, keyspace,
                                         question->chain, !question->links_nothing);
    if (!at->anchor)
        return false;
    node_ref(at->anchor);
    lookups->holds->index->removal_observer = &lookups->observer;
    at->limit = chain_limit(question->chain, layout->unit_tokens, question->limit_tokens);
    at->settled_tokens = MIN(at->limit, hit_settled_tokens(layout, at->anchor->end_token));
    at->search_tokens = at->settled_tokens;
    resumable_scan_begin(&at->scan, layout, at->limit, 0, at->settled_tokens);
    at->tries_left = TRIES_MAX;
    uint64_t steps = question->chain->count;
    at->turns_left =
        (steps / steps_per_turn(lookups) + 1) * PASSES_PER_GROUP_MAX * layout->group_count;
    enter(at, LOOKUP_FILLING);
    return true;
}

/* False if the steps have run out first. */
static bool check_attention(struct lookup_progress *at, uint32_t steps)
{
    const struct keyspace *keyspace = at->walk.keyspace;
    for (uint32_t group = 0; group < keyspace->layout->group_count; group++) {
        uint32_t block = keyspace->layout->groups[group].block_tokens;
        uint32_t *reach = &at->reach[group];
        while ((keyspace->groups.attention & group_bit(group)) && *reach + block <= at->limit &&
               chain_walk_is_whole(&at->walk, group, *reach + block)) {
            *reach += block;
            /* A put may have filled a hole, behind which the search has already been. */
            at->search_tokens = MAX(at->search_tokens, MIN(*reach, at->settled_tokens));
            if (--steps == 0)
                return false;
        }
    }
    return true;
}

static struct hit find_between(const struct lookup_progress *at, struct chain_walk *walk,
                               uint32_t floor, uint32_t ceiling)
{
    struct coverage coverage = chain_walk_coverage(walk);
    struct hit hit = {0};
    memcpy(hit.reach, at->reach, sizeof hit.reach);
    hit_find_between(&coverage, at->limit, floor, ceiling, &hit);
    return hit;
}

/* True once a hit ends near the anchor or shortly before `search_tokens`, or none is left. */
static bool search_upwards(struct lookup_progress *at, uint32_t steps)
{
    uint64_t tokens = (uint64_t)steps * at->walk.keyspace->layout->align_tokens;
    uint32_t floor = at->search_tokens - (uint32_t)MIN(at->search_tokens, tokens);
    if (find_between(at, &at->walk, at->settled_tokens, at->anchor->end_token).tokens > 0 ||
        find_between(at, &at->walk, floor, at->search_tokens).tokens > 0)
        return true;
    at->search_tokens = floor;
    return floor == 0;
}

/* A lookup of one turn, which leaves out what the earlier turns have looked at. */
static bool decide(struct long_lookups *lookups, const struct lookup_waiter *waiter)
{
    struct lookup_progress *at = &lookups->progress;
    struct lookup *lookup = &at->answer.lookup;
    struct chain_walk walk = chain_walk_beyond(&at->walk);
    lookup->hit = find_between(at, &walk, at->settled_tokens, at->limit);
    if (lookup->hit.tokens == 0)
        lookup->hit = find_between(at, &walk, 0, at->search_tokens);
    lookup_describe(&walk, at->limit, lookup);
    if (waiter->is_survey)
        at->answer.known_prefix = lookup_known_prefix(&walk, lookup);
    lookup_list_resumable(&walk, &waiter->question, at->settled_tokens, lookup);
    if (waiter->question.hold_ms == 0 || lookup->run_count == 0) {
        enter(at, LOOKUP_ANSWERED);
        return true;
    }
    if (!waiter->is_survey)
        lookup_note_resume(&walk, lookup);
    lookup->hold = holds_create(lookups->holds, walk.keyspace, lookup_entry_count(lookup),
                                waiter->question.hold_tag);
    at->has_lost_held = false;
    at->prefetch = claims_begin_prefetch(lookups->claims);
    enter(at, LOOKUP_HOLDING);
    return lookup->hold != 0;
}

/* NULL unless the group is whole there. No reference keeps the nodes off the anchored spine. */
static struct node *find_whole(const struct chain_walk *walk, uint32_t group, uint32_t end_token)
{
    const struct keyspace *keyspace = walk->keyspace;
    struct node *node = anchored_node(walk, end_token);
    if (!node)
        node = tree_find(&keyspace->tree,
                         chain_hash_at(walk->chain, keyspace->layout->unit_tokens, end_token));
    return node && node_has_whole_group(walk->index, node, group) ? node : NULL;
}

/* Adds the entries up to `end`. False if one is not whole. */
static bool hold_entries(struct lookup_progress *at, struct hold *hold, size_t end)
{
    size_t first = 0; /* of the run */
    for (const struct run *run = at->answer.lookup.runs; at->entry < end; run++) {
        uint32_t block = at->walk.keyspace->layout->groups[run->group].block_tokens;
        for (; at->entry < MIN(end, first + run->count); at->entry++) {
            uint32_t end_token = run->first_token + (uint32_t)(at->entry - first) * block;
            struct node *node = find_whole(&at->walk, run->group, end_token);
            if (!node)
                return false;
            hold_add_entry(hold, node, run->group);
        }
        first += run->count;
    }
    return true;
}

/* The three stages that each pass over the hold's entries. */
static bool pass_over_hold(struct long_lookups *lookups, const struct lookup_waiter *waiter)
{
    struct lookup_progress *at = &lookups->progress;
    struct holds *holds = lookups->holds;
    uint64_t id = at->answer.lookup.hold;
    struct hold *hold = holds_find(holds, id);
    size_t count = lookup_entry_count(&at->answer.lookup);
    /* A policy may search for each object, so a note costs a whole unit. */
    size_t steps = steps_per_turn(lookups) / (at->stage == LOOKUP_NOTING ? STEPS_PER_UNIT : 1);
    size_t end = MIN(count, at->entry + steps);
    if (!hold || at->has_lost_held ||
        (at->stage == LOOKUP_HOLDING && !hold_entries(at, hold, end))) {
        drop_hold(lookups);
        enter(at, LOOKUP_SEARCHING);
        return --at->tries_left > 0;
    }
    if (at->stage == LOOKUP_NOTING) {
        const struct hold_entry *entries;
        holds_entries(holds, id, &entries);
        lookup_note_hits(holds, entries + count - end, end - at->entry);
    } else if (at->stage == LOOKUP_PREFETCHING) {
        at->prefetch.stopped |= claims_begin_prefetch(lookups->claims).stopped;
        prefetch_hold(&at->prefetch, holds, (struct hold_position){.id = id, .entry = at->entry},
                      end);
    }
    at->entry = end;
    if (end == count)
        enter(at, waiter->is_survey ? LOOKUP_ANSWERED : at->stage + 1);
    if (at->stage == LOOKUP_ANSWERED)
        holds_start_timer(holds, hold, waiter->question.hold_ms);
    return true;
}

static bool advance(struct long_lookups *lookups, struct keyspace *keyspace,
                    const struct lookup_waiter *waiter)
{
    struct lookup_progress *at = &lookups->progress;
    uint32_t steps = steps_per_turn(lookups);
    uint32_t unavailable_drives = lookups->holds->index->unavailable_drives;
    if (at->stage == LOOKUP_QUEUED) {
        bool has_begun = begin(lookups, keyspace, &waiter->question);
        at->unavailable_drives = unavailable_drives;
        return has_begun;
    }
    if (unavailable_drives & ~at->unavailable_drives)
        return false;
    /* Another keyspace has taken the place of a purged one. */
    if (keyspace != at->walk.keyspace || at->turns_left-- == 0)
        return false;
    if (at->stage == LOOKUP_FILLING) {
        bool fits = chain_walk_fill(&at->walk, steps);
        if (at->walk.skipped == 1)
            enter(at, waiter->question.resumable ? LOOKUP_LISTING : LOOKUP_SEARCHING);
        return fits;
    }
    if (at->stage == LOOKUP_LISTING) {
        struct coverage coverage = chain_walk_coverage(&at->walk);
        if (resumable_scan_advance(&at->scan, &coverage, steps, waiter->question.resumable))
            enter(at, LOOKUP_SEARCHING);
        return true;
    }
    if (at->stage != LOOKUP_SEARCHING)
        return pass_over_hold(lookups, waiter);
    if (check_attention(at, steps) && search_upwards(at, steps))
        return decide(lookups, waiter);
    return true;
}

/* ---- The queue ---- */

static enum cairn_status answer_at_once(struct long_lookups *lookups,
                                        const struct lookup_waiter *waiter,
                                        struct lookup_answer *answer)
{
    const struct survey_question *question = &waiter->question;
    if (!answer->keyspace)
        return FAIL(&answer->error, CAIRN_UNKNOWN_LAYOUT, "%s",
                    cairn_status_text(CAIRN_UNKNOWN_LAYOUT));
    if (waiter->is_survey)
        return lookup_survey(lookups->holds, answer->keyspace, question, &answer->lookup,
                             &answer->known_prefix, &answer->error);
    return lookup_run(lookups->holds, claims_begin_prefetch(lookups->claims), answer->keyspace,
                      question, &answer->lookup, &answer->error);
}

static void take_turn(struct resumable *job, struct scheduler *scheduler)
{
    struct long_lookups *lookups = CONTAINER_OF(job, struct long_lookups, job);
    struct lookup_progress *at = &lookups->progress;
    struct lookup_waiter *waiter = TAILQ_FIRST(&lookups->waiters);
    struct keyspace *keyspace =
        keyspaces_find(&lookups->holds->index->keyspaces, waiter->tenant, &waiter->layout);
    scheduler_spend(scheduler, scheduler->turn_units);
    scheduler_add(scheduler, job);
    bool goes_on = keyspace && advance(lookups, keyspace, waiter);
    if (goes_on && at->stage != LOOKUP_ANSWERED)
        return;
    struct lookup_answer answer = at->answer;
    answer.keyspace = keyspace;
    if (goes_on)
        at->answer.lookup.hold = 0; /* it is the caller's */
    long_lookups_cancel(lookups, waiter);
    if (!goes_on)
        answer.status = answer_at_once(lookups, waiter, &answer);
    else if (!waiter->is_survey)
        lookup_count(lookups->holds, keyspace, &answer.lookup.diagnosis);
    waiter->done(waiter, &answer);
}

void long_lookups_init(struct long_lookups *lookups, struct holds *holds,
                       const struct claims *claims)
{
    *lookups = (struct long_lookups){
        .holds = holds, .claims = claims, .job.step = take_turn, .observer.removing = note_removal};
    TAILQ_INIT(&lookups->waiters);
}

bool long_lookups_add(struct long_lookups *lookups, struct keyspace *keyspace,
                      struct lookup_waiter *waiter)
{
    struct scheduler *scheduler = lookups->holds->scheduler;
    uint32_t short_depth = (uint32_t)scheduler->turn_units * SHORT_STEPS_PER_UNIT;
    if (!chain_find_linked(keyspace, waiter->question.chain, short_depth + 1))
        return false;
    waiter->tenant = keyspace->info.tenant;
    waiter->layout = keyspace->layout->fingerprint;
    TAILQ_INSERT_TAIL(&lookups->waiters, waiter, link);
    scheduler_add(scheduler, &lookups->job);
    return true;
}

void long_lookups_cancel(struct long_lookups *lookups, struct lookup_waiter *waiter)
{
    if (waiter == TAILQ_FIRST(&lookups->waiters))
        reset(lookups);
    TAILQ_REMOVE(&lookups->waiters, waiter, link);
    if (TAILQ_EMPTY(&lookups->waiters))
        scheduler_cancel(lookups->holds->scheduler, &lookups->job);
}
