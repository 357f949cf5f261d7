/*
 * Named pins in a cluster. A prompt's pin lies on the member with its longest hit. A name does not
 * tell which that is, so all else goes to every member. Unlike a delete it need not reach those
 * that are absent, whose pins expire by themselves.
 */
#include "client/cluster/admission.h"
#include "client/cluster/operations.h"
#include "client/cluster/probe_chain.h"
#include "client/single/operations.h"

struct pin_round {
    const struct pin_args *args;
    pthread_mutex_t mutex;
    struct cairn_named_pin longest; /* of those that the members have described */
};

static enum cairn_status change_at(struct call *call, struct subrequest *sub, void *context)
{
    (void)sub;
    struct pin_round *round = context;
    struct cairn_named_pin pin;
    struct pin_args own = *round->args;
    own.pin = &pin;
    enum cairn_status status = server_change_pin(call, &own);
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
    fanout->call->error = best->error;
    return status;
}

/* The name may have pinned another prompt, or this one before it moved. */
static void release_elsewhere(struct fanout *fanout, const struct pin_args *args)
{
    struct pin_args release = {.op = OP_RELEASE_PIN, .cache = args->cache, .name = args->name};
    struct pin_round round = {.args = &release, .mutex = PTHREAD_MUTEX_INITIALIZER};
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = sub->status == CAIRN_MISS;
    fanout_add_first(fanout, fanout->view->serving_count);
    fanout_run(fanout, PATIENCE_BRIEF, change_at, &round);
    fanout->call->error.text[0] = '\0';
}

static enum cairn_status attempt(struct call *call, struct pin_round *round, bool *has_hit)
{
    const struct pin_args *args = round->args;
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, args->cache);
    if (status == CAIRN_OK && args->is_of_prompt) {
        status = pin_best_hit(&fanout, round, has_hit);
    } else if (status == CAIRN_OK) {
        fanout_add_first(&fanout, fanout.view->serving_count);
        run_admitted(&fanout, PATIENCE_HALF, change_at, round);
        status = conclude(&fanout);
    }
    if (status == CAIRN_OK && args->op == OP_SET_PIN && !(call->options.flags & CAIRN_IF_ABSENT))
        release_elsewhere(&fanout, args);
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
    if (status == CAIRN_OK && args->pin)
        *args->pin = round.longest;
    return status;
}
