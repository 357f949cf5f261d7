/* Chooses which droppable objects are written. */
#include "storage/ops/write_choice.h"

#include "storage/scheduler.h"

#include <math.h>

#define OUTRUN_NS (3 * NS_PER_S)
#define MARK_NS (500 * NS_PER_MS)
#define MARKS_PER_RAM 64 /* so that the snapshots which wait take little of it */
/* What is chosen takes at most half of the RAM, which so stays a cache however slow the disk is. */
#define CHOSEN_RAM_SHARE 2
/* What was written in order before an overload showed is of use only if its prefixes are finished.
 * So until then, whole prefixes may fill this many windows. */
#define FINISHING_WINDOWS 2
#define PASS_NS (10 * NS_PER_MS)
#define IDLE_PASS_NS (250 * NS_PER_MS) /* if nothing has been put since the last */
#define RETRY_DOUBLINGS_MAX 7

/* One call of write_choice_run(). */
struct choice_turn {
    struct write_choice *choice;
    struct write_queue *writes;
    uint64_t window_bytes;
    uint64_t now_ns;
    int64_t units_left;
    bool is_outrun;
    bool has_surplus; /* of the daily budget */
};

static bool is_outrun(struct write_choice *choice, uint64_t now_ns)
{
    const struct write_queue *writes = choice->writes;
    if (writes->outrun_sequence > choice->outrun_sequence) {
        choice->outrun_sequence = writes->outrun_sequence;
        choice->outrun_until_ns = now_ns + OUTRUN_NS;
    } else if (choice->outrun_until_ns != 0 && choice->outrun_until_ns <= now_ns) {
        /* To lose what has piled up meanwhile says nothing about the disk's pace from now on. */
        choice->outrun_sequence = writes->index->sequence;
        choice->outrun_until_ns = 0;
    }
    return choice->outrun_until_ns != 0;
}

static void move_marks(struct write_choice *choice, uint64_t now_ns)
{
    const struct index *index = choice->writes->index;
    if (now_ns < choice->mark_ns + MARK_NS &&
        index->stats->put_bytes <
            choice->mark_put_bytes + index->config->pool_bytes / MARKS_PER_RAM)
        return;
    choice->settled_sequence = choice->mark_sequence;
    choice->mark_sequence = index->sequence;
    choice->mark_ns = now_ns;
    choice->mark_put_bytes = index->stats->put_bytes;
}

static bool takes_all(const struct choice_turn *turn)
{
    return !turn->is_outrun && turn->has_surplus;
}

static bool has_room_for_prefixes(const struct choice_turn *turn)
{
    bool is_finishing = takes_all(turn) && turn->writes->chosen_bytes > 0;
    return turn->writes->required_bytes <
           turn->window_bytes * (is_finishing ? FINISHING_WINDOWS : 1);
}

static double rank_of(const struct choice_turn *turn, const struct pending_prefix *prefix)
{
    struct policy *policy = turn->writes->index->policy;
    /* The oldest may be partly written. Those inside another prefix can wait for it. */
    if (takes_all(turn))
        return (prefix->end->first_child ? -1 : 1) / (double)(prefix->sequence + 1);
    /* Bare objects have no worth to compare, so they go first in every other pass. */
    if (prefix->end->end_token == 0)
        return turn->choice->pass_count % 2 ? INFINITY : -INFINITY;
    return policy->prefix_worth ? policy->prefix_worth(policy, prefix->end) : 0;
}

static void begin_pass(struct choice_turn *turn)
{
    struct write_choice *choice = turn->choice;
    struct pending_prefixes *prefixes = &turn->writes->prefixes;
    choice->pass_count++;
    choice->pass_ns = turn->now_ns;
    choice->pass_sequence = turn->writes->index->sequence;
    choice->pass_end = PASS_FOUND_NONE;
    choice->pass_has_read_withheld = turn->writes->has_read_withheld;
    turn->writes->has_read_withheld = false;
    for (struct pending_prefix *prefix = prefixes->by_end; prefix; prefix = prefix->hh.next) {
        prefix->rank = rank_of(turn, prefix);
        turn->units_left--;
    }
    pending_prefixes_sort(prefixes);
}

static void end_pass(struct choice_turn *turn, enum pass_end end)
{
    turn->choice->pass_end = end;
    turn->writes->prefixes.current = NULL;
    /* It may not have come as far as those. */
    turn->writes->has_read_withheld |= turn->choice->pass_has_read_withheld;
}

/* Whether a walk is not worth its cost: the end has a minor snapshot, or is on the disk. */
static bool is_obsolete(const struct write_queue *writes, const struct node *end)
{
    if (node_keyspace(end)->is_retired)
        return true;
    bool is_durable = true;
    for (uint32_t i = 0; i < end->object_count; i++) {
        if (write_queue_is_minor(writes, node_object(end, i)))
            return true;
        is_durable &= node_object(end, i)->disk_state == DISK_DURABLE;
    }
    uint64_t attention = node_keyspace(end)->groups.attention;
    uint32_t group = attention ? (uint32_t)__builtin_ctzll(attention) : 0;
    /* The snapshot may have come before the blocks, or one rank before the others. */
    return is_durable && (end->end_token == 0 ||
                          end->groups[group].shards == node_keyspace(end)->shards_needed[group]);
}

/* For a prefix that must wait, while a later one may be partly written and so need less. */
static void pass_over(struct choice_turn *turn)
{
    turn->writes->has_read_withheld |= turn->choice->pass_has_read_withheld;
    pending_prefixes_advance(&turn->writes->prefixes);
}

/* After the walk that only counts. */
static void decide(struct choice_turn *turn, struct pending_prefix *prefix)
{
    struct write_queue *writes = turn->writes;
    struct prefix_walk *walk = &turn->choice->walk;
    uint64_t bytes_max = writes->index->config->pool_bytes / CHOSEN_RAM_SHARE;
    bool fits = writes->required_bytes + walk->waiting_bytes <= bytes_max;
    if (walk->waiting_objects == 0 || walk->waiting_bytes > bytes_max)
        pending_prefixes_remove(&writes->prefixes, prefix->end);
    else if (!fits && takes_all(turn))
        pass_over(turn);
    else if (!fits)
        end_pass(turn, PASS_AWAITS_RAM);
    else if (!wear_can_afford(turn->choice->wear, writes->required_bytes + walk->waiting_bytes))
        end_pass(turn, PASS_AWAITS_BUDGET);
    else
        *walk = (struct prefix_walk){.chooses = true};
}

static void walk_current(struct choice_turn *turn)
{
    struct pending_prefixes *prefixes = &turn->writes->prefixes;
    struct pending_prefix *prefix = prefixes->current;
    struct prefix_walk *walk = &turn->choice->walk;
    enum walk_result result = prefix_walk_run(walk, turn->writes, &turn->units_left);
    if (result == WALK_BROKEN) {
        prefix->retry_ns = turn->now_ns + (PASS_NS << prefix->failure_count);
        prefix->failure_count += prefix->failure_count < RETRY_DOUBLINGS_MAX;
        pending_prefixes_advance(prefixes);
    } else if (result == WALK_WHOLE && walk->chooses) {
        pending_prefixes_remove(prefixes, prefix->end);
    } else if (result == WALK_WHOLE) {
        decide(turn, prefix);
        if (walk->chooses)
            walk_current(turn);
    }
}

static void continue_pass(struct choice_turn *turn)
{
    struct write_queue *writes = turn->writes;
    struct pending_prefixes *prefixes = &writes->prefixes;
    for (struct pending_prefix *prefix; (prefix = prefixes->current) && turn->units_left > 0;) {
        bool is_unsettled = !turn->has_surplus && prefix->sequence > turn->choice->settled_sequence;
        turn->units_left -= !prefixes->walked_to;
        if (prefixes->walked_to) {
            walk_current(turn);
        } else if (!has_room_for_prefixes(turn)) {
            end_pass(turn, PASS_FILLED_WINDOW);
        } else if (prefix->retry_ns > turn->now_ns || is_unsettled) {
            pending_prefixes_advance(prefixes);
        } else if (is_obsolete(writes, prefix->end)) {
            pending_prefixes_remove(prefixes, prefix->end);
        } else {
            turn->choice->walk = (struct prefix_walk){0};
            walk_current(turn);
        }
    }
}

static uint64_t next_pass_ns(const struct choice_turn *turn)
{
    const struct write_choice *choice = turn->choice;
    if (choice->pass_end == PASS_FILLED_WINDOW)
        return turn->now_ns;
    bool has_news = turn->writes->index->sequence > choice->pass_sequence ||
                    choice->pass_end == PASS_AWAITS_RAM;
    return choice->pass_ns + (has_news ? PASS_NS : IDLE_PASS_NS);
}

static void choose_in_order(struct choice_turn *turn)
{
    struct write_queue *writes = turn->writes;
    for (; turn->units_left > 0; turn->units_left--) {
        struct object *object =
            write_queue_next_droppable(writes, WRITE_SNAPSHOT, turn->choice->settled_sequence);
        if (object && write_queue_is_minor(writes, object)) {
            write_queue_withhold(writes, object);
            continue;
        }
        if (!object && !(object = write_queue_next_droppable(writes, WRITE_ORDINARY, UINT64_MAX)))
            return;
        uint64_t bytes = writes->required_bytes + object_page_bytes(object);
        if (writes->required_bytes > 0 &&
            (bytes > turn->window_bytes || !wear_has_surplus(turn->choice->wear, bytes)))
            return;
        write_queue_choose(writes, object);
    }
}

uint64_t write_choice_run(struct write_choice *choice, uint64_t window_bytes, uint64_t now_ns)
{
    struct write_queue *writes = choice->writes;
    uint32_t turn_units = writes->index->config->turn_units;
    struct choice_turn turn = {.choice = choice,
                               .writes = writes,
                               .window_bytes = window_bytes,
                               .now_ns = now_ns,
                               .units_left = turn_units ? turn_units : TURN_UNITS_DEFAULT,
                               .is_outrun = is_outrun(choice, now_ns),
                               .has_surplus =
                                   wear_has_surplus(choice->wear, writes->required_bytes)};
    move_marks(choice, now_ns);
    bool has_room = has_room_for_prefixes(&turn);
    bool has_work = writes->waiting_objects > 0 || writes->has_read_withheld;
    uint64_t all_bytes = writes->required_bytes + writes->waiting_bytes;
    writes->is_held_by_budget = has_room && !turn.has_surplus;
    writes->keeps_pace =
        !turn.is_outrun && all_bytes <= window_bytes && wear_has_surplus(choice->wear, all_bytes);
    if (!has_room && !writes->prefixes.current)
        choice->pass_end = PASS_FILLED_WINDOW;
    if (!writes->prefixes.current && !(has_room && has_work))
        return NEVER_NS;

    bool must_choose = !writes->keeps_pace || writes->has_read_withheld;
    if (must_choose && !writes->prefixes.current && next_pass_ns(&turn) <= now_ns)
        begin_pass(&turn);

    continue_pass(&turn);
    if (writes->prefixes.current)
        return now_ns;
    if (takes_all(&turn) && (!must_choose || choice->pass_end == PASS_FOUND_NONE))
        choose_in_order(&turn);
    if (turn.units_left <= 0)
        return now_ns;
    if (!has_room_for_prefixes(&turn) ||
        (writes->waiting_objects == 0 && !writes->has_read_withheld))
        return NEVER_NS;
    return must_choose ? next_pass_ns(&turn) : choice->mark_ns + MARK_NS;
}
