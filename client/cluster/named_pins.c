/*
 * Named pins in a cluster. A prompt's pin lies on the member with its longest hit. A name does not
 * tell which that is, so all else goes to every member. Unlike a delete it need not reach those
 * that are absent, whose pins expire by themselves.
 *
 * A drain may be moving the pin from a member that the call has not reached yet to one that it has
 * passed. So a further round voids or corrects that move (copy/pins.c). It runs even if no member
 * has had the pin, since the source may have retired by then.
 */
#include "client/cluster/admission.h"
#include "client/cluster/operations.h"
#include "client/cluster/probe_chain.h"
#include "client/single/operations.h"

/* A pin that has moved once may be moving again, but calls of other clients could keep this going
 * for ever. */
#define FURTHER_ROUNDS_MAX 2

struct pin_round {
    const struct pin_args *args;
    bool is_on_draining; /* the prompt's pin has been set on a member that is draining */
    bool *has_pin; /* for each slot of the view: the member is known to have it, and keeps it */
    atomic_bool has_found_moved;
    pthread_mutex_t mutex;
    struct cairn_named_pin longest; /* of those that the members have described */
};

static enum cairn_status change_at(struct call *call, struct subrequest *sub, void *context)
{
    struct pin_round *round = context;
    struct cairn_named_pin pin;
    struct pin_args own = *round->args;
    own.pin = &pin;
    enum cairn_status status = server_change_pin(call, &own);
    round->has_pin[sub->slot] = status == CAIRN_OK && own.op != OP_RELEASE_PIN;
    pthread_mutex_lock(&round->mutex);
    if (status == CAIRN_OK && pin.tokens > round->longest.tokens)
        round->longest = pin;
    pthread_mutex_unlock(&round->mutex);
    return status;
}

/* A refusal counts most, then a success, then an absent member that may have the pin, and last the
 * misses. */
static enum cairn_status conclude(const struct fanout *fanout)
{
    const struct subrequest *worst = NULL;
    unsigned worst_rank = 0;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        /* A member that is too old has no named pins. */
        unsigned rank = sub->status == CAIRN_UNSUPPORTED ? 1
                        : sub->status == CAIRN_MISS      ? 2
                        : status_is_absence(sub->status) ? 3
                        : sub->status == CAIRN_OK        ? 4
                                                         : 5;
        if (rank > worst_rank) {
            worst = sub;
            worst_rank = rank;
        }
    }
    if (!worst)
        return fanout_all(fanout);
    fanout->call->error = worst->status == CAIRN_OK ? (struct error){{0}} : worst->error;
    return worst->status;
}

/* It leaves CAIRN_MISS in the subrequests of the other members. */
static enum cairn_status pin_best_hit(struct fanout *fanout, struct pin_round *round, bool *has_hit)
{
    const struct pin_args *args = round->args;
    struct chain_probe probed;
    enum cairn_status status =
        probe_chain(&probed, fanout, PATIENCE_HALF, args->chain, args->tokens, 0, 0);
    if (status != CAIRN_OK)
        return status;
    struct subrequest *best = probed.subs[choose_best_hit(&probed.states)];
    /* Another set there would only begin the same race again. */
    if (round->is_on_draining && member_is_draining(best))
        return CAIRN_AGAIN;
    struct cairn_chain boundaries;
    struct pin_args at_hit;
    status =
        pin_at_hit(args, best->probe->lookup.tokens, &boundaries, &at_hit, &fanout->call->error);
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->status = CAIRN_MISS;
    if (status != CAIRN_OK)
        return status;
    *has_hit = true;
    round->args = &at_hit;
    status = run_admitted_on(fanout, best, PATIENCE_FULL, change_at, round);
    round->args = args;
    round->is_on_draining = status == CAIRN_OK && member_is_draining(best);
    fanout->call->error = best->error;
    return status;
}

/* The name may have pinned another prompt, or this one before it moved. A member with the new pin
 * renews it, since a drain may have made it last as long as the old one. */
static enum cairn_status settle_at(struct call *call, struct subrequest *sub, void *context)
{
    const struct pin_round *round = context;
    struct pin_args own = {.op = round->has_pin[sub->slot] ? OP_RENEW_PIN : OP_RELEASE_PIN,
                           .cache = round->args->cache,
                           .name = round->args->name,
                           .duration_s = round->args->duration_s};
    return server_change_pin(call, &own);
}

static void release_elsewhere(struct fanout *fanout, struct pin_round *round)
{
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = sub->status == CAIRN_MISS;
    fanout_add_first(fanout, fanout->view->serving_count);
    fanout_run(fanout, PATIENCE_BRIEF, settle_at, round);
}

static enum cairn_status revisit_at(struct call *call, struct subrequest *sub, void *context)
{
    struct pin_round *round = context;
    bool was_known = round->has_pin[sub->slot];
    enum cairn_status status =
        (round->args->op == OP_SET_PIN ? settle_at : change_at)(call, sub, round);
    if (status == CAIRN_OK && !was_known)
        round->has_found_moved = true;
    return status;
}

/* Returns whether it has found a pin that the earlier rounds had not. */
static bool revisit(struct fanout *fanout, struct pin_round *round)
{
    for (unsigned i = 0; i < FURTHER_ROUNDS_MAX; i++) {
        round->has_found_moved = false;
        FOR_EACH_SUBREQUEST (sub, fanout)
            sub->is_due = sub->status == CAIRN_OK || sub->status == CAIRN_MISS;
        fanout_run(fanout, PATIENCE_BRIEF, revisit_at, round);
        if (!round->has_found_moved)
            return i > 0;
    }
    return true;
}

static enum cairn_status change_everywhere(struct fanout *fanout, struct pin_round *round,
                                           bool *has_hit)
{
    const struct pin_args *args = round->args;
    enum cairn_status status;
    if (args->is_of_prompt) {
        status = pin_best_hit(fanout, round, has_hit);
    } else {
        fanout_add_first(fanout, fanout->view->serving_count);
        run_admitted(fanout, PATIENCE_HALF, change_at, round);
        status = conclude(fanout);
    }
    if (args->op != OP_SET_PIN) {
        /* The source may have retired, and stopped, before the first round reached it. */
        if (revisit(fanout, round) && (status == CAIRN_MISS || status_is_absence(status)))
            status = CAIRN_OK;
    } else if (status == CAIRN_OK && !(fanout->call->options.flags & CAIRN_IF_ABSENT)) {
        release_elsewhere(fanout, round);
        revisit(fanout, round);
    }
    if (status == CAIRN_OK)
        fanout->call->error.text[0] = '\0';
    return status;
}

static enum cairn_status attempt(struct call *call, struct pin_round *round, bool *has_hit)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, round->args->cache);
    if (status == CAIRN_OK) {
        round->has_pin = calloc(fanout.view->count, sizeof *round->has_pin);
        status = round->has_pin ? change_everywhere(&fanout, round, has_hit)
                                : FAIL_NO_MEMORY(&call->error);
        free(round->has_pin);
    }
    fanout_end(&fanout);
    return status;
}

enum cairn_status cluster_change_pin(struct call *call, const struct pin_args *args)
{
    struct pin_round round = {.args = args, .mutex = PTHREAD_MUTEX_INITIALIZER};
    enum cairn_status status = CAIRN_MISS;
    bool has_hit = true;
    for (unsigned i = 0; i < PIN_ATTEMPTS_MAX && status == CAIRN_MISS && has_hit; i++) {
        has_hit = false;
        status = attempt(call, &round, &has_hit);
    }
    /* The drain may have listed the member's pins for the last time, or have moved this one before
     * it was released elsewhere. In both cases a target has the prefix by now, and wins. */
    if (status == CAIRN_OK && round.is_on_draining && !(call->options.flags & CAIRN_IF_ABSENT)) {
        attempt(call, &round, &has_hit);
        call->error.text[0] = '\0';
    }
    if (status == CAIRN_OK && args->pin)
        *args->pin = round.longest;
    return status;
}
